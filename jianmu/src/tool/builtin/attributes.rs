//! What a file has beside its text: its mode, owner, links and extended attributes.

use std::io;

use cap_std::fs::File;

/// Gives `draft` the attributes of `old`. Gives `false` if `old` has something that `draft` cannot be given.
pub(super) fn make_alike(draft: &File, old: &File) -> io::Result<bool> {
    let metadata = old.metadata()?;
    #[cfg(unix)]
    {
        use cap_std::fs::MetadataExt;
        if metadata.nlink() > 1 {
            return Ok(false);
        }
        let new = draft.metadata()?;
        let has_same_owner = new.uid() == metadata.uid() && new.gid() == metadata.gid();
        // Only root may give a file away.
        let set_owner =
            || std::os::unix::fs::fchown(draft, Some(metadata.uid()), Some(metadata.gid()));
        if !has_same_owner && set_owner().is_err() {
            return Ok(false);
        }
    }
    #[cfg(any(target_os = "linux", target_vendor = "apple"))]
    if extended::copy(old, draft).is_err() {
        return Ok(false);
    }
    if draft.metadata()?.permissions() != metadata.permissions() {
        draft.set_permissions(metadata.permissions())?;
    }
    Ok(true)
}

#[cfg(any(target_os = "linux", target_vendor = "apple"))]
mod extended {
    use std::collections::BTreeMap;

    use cap_std::fs::File;
    use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fremovexattr, fsetxattr};
    use rustix::io::{Errno, Result};

    /// Linux's limit on the list of names, and on each value.
    const MAX_BYTES: usize = 64 << 10;

    /// These vouch for the old text, so Linux itself drops or renews them when a file is written.
    const TIED_TO_THE_TEXT: [&[u8]; 3] = [b"security.capability", b"security.evm", b"security.ima"];

    /// Makes the extended attributes of `to` those of `from`. On Linux they include the access control list.
    pub fn copy(from: &File, to: &File) -> Result<()> {
        let wanted = read(from)?;
        // A new file may inherit attributes from its folder.
        let inherited = read(to)?;
        for name in inherited.keys().filter(|name| !wanted.contains_key(*name)) {
            fremovexattr(to, &name[..])?;
        }
        for (name, value) in &wanted {
            if inherited.get(name) != Some(value) {
                fsetxattr(to, &name[..], value, XattrFlags::empty())?;
            }
        }
        Ok(())
    }

    fn read(file: &File) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        let mut names = vec![0; MAX_BYTES];
        let length = match flistxattr(file, &mut names[..]) {
            Err(Errno::NOTSUP) => 0,
            other => other?,
        };
        let mut attributes = BTreeMap::new();
        for name in names[..length].split(|byte| *byte == 0) {
            if !name.is_empty() && !TIED_TO_THE_TEXT.contains(&name) {
                let mut value = vec![0; MAX_BYTES];
                let length = fgetxattr(file, name, &mut value[..])?;
                value.truncate(length);
                attributes.insert(name.to_vec(), value);
            }
        }
        Ok(attributes)
    }
}
