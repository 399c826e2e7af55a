//! Changing a file in one step, so that a reader or a crash finds the old file or the new.
//!
//! The new text goes into a draft, which then takes the file's name. Where that would lose the file's hard links, owner
//! or extended attributes, the file is overwritten in place instead, and the draft is the copy that survives a crash.

use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use cap_std::fs::{File, OpenOptions};

use super::attributes::make_alike;
use super::edit::replace_once;
use super::encoding::{Encoding, MARK_BYTES};
use super::folder::Folder;
use crate::core::digest::digest;
use crate::core::{lock, unique};
use crate::text::decode;

const MAX_EDITED_BYTES: u64 = 16 << 20;
/// As in Linux.
const MAX_LINKS: usize = 40;

/// Keeps two calls in this process from changing one file at once, which would lose the first's change.
fn lock_file(path: &Path) -> MutexGuard<'static, ()> {
    static LOCKS: [Mutex<()>; 16] = [const { Mutex::new(()) }; 16];
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    lock(&LOCKS[digest([name.as_bytes()]) as usize % LOCKS.len()])
}

impl Folder {
    /// A file that it replaces keeps its encoding, since `read` did not show that.
    pub fn write(&self, path: &str, content: &str) -> io::Result<String> {
        if path.ends_with(std::path::is_separator) {
            return Err(io::Error::other("it is the name of a folder"));
        }
        let path = self.past_links(path.as_ref())?;
        let _lock = lock_file(&path);
        let mut head = Vec::new();
        let old = match self.open_to_change(&path) {
            Ok(file) => {
                (&file).take(MARK_BYTES as u64).read_to_end(&mut head)?;
                Some(file)
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.dir.create_dir_all(parent_of(&path))?;
                None
            }
            Err(error) => return Err(error),
        };
        let bytes = Encoding::of(&head).encode(content);
        self.replace(&path, &bytes, old.as_ref())?;
        Ok(format!("Wrote {} bytes.", bytes.len()))
    }

    pub fn edit(&self, path: &str, old_text: &str, new_text: &str) -> io::Result<String> {
        let path = self.past_links(path.as_ref())?;
        let _lock = lock_file(&path);
        let old = self.open_to_change(&path)?;
        let mut bytes = Vec::new();
        if (&old).take(MAX_EDITED_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_EDITED_BYTES {
            return Err(io::Error::other("it is over the limit of 16 MiB for an edit"));
        }
        let text = decode(&bytes).map_err(io::Error::other)?;
        let (text, line) = replace_once(&text, old_text, new_text).map_err(io::Error::other)?;
        self.replace(&path, &Encoding::of(&bytes).encode(&text), Some(&old))?;
        Ok(format!("Replaced the text at line {line}."))
    }

    /// A rename needs no right to write the file, so opening it for writing is what respects a read-only one.
    fn open_to_change(&self, path: &Path) -> io::Result<File> {
        self.file(path, OpenOptions::new().read(true).write(true))
    }

    /// What `path` links to, since a rename would replace the link itself.
    fn past_links(&self, path: &Path) -> io::Result<PathBuf> {
        let mut path = path.to_owned();
        for _ in 0..MAX_LINKS {
            if !self.dir.symlink_metadata(&path).is_ok_and(|found| found.is_symlink()) {
                return Ok(path);
            }
            path = parent_of(&path).join(self.dir.read_link(&path)?);
        }
        Err(io::Error::other("its links form a loop"))
    }

    /// Gives the file at `path` these `bytes`. `old` is that file, if it exists.
    fn replace(&self, path: &Path, bytes: &[u8], old: Option<&File>) -> io::Result<()> {
        let name = path.file_name().ok_or_else(|| io::Error::other("it is not a regular file"))?;
        let folder = self.dir.open_dir(parent_of(path))?;
        let draft_name = format!(".jianmu-{:016x}.tmp", unique());
        let mut options = OpenOptions::new();
        // The old file may be private, and what opens the draft now could read it later.
        #[cfg(unix)]
        if old.is_some() {
            cap_std::fs::OpenOptionsExt::mode(&mut options, 0o600);
        }
        let draft = folder.open_with(&draft_name, options.write(true).create_new(true))?;
        let remove_draft = |_: &io::Error| _ = folder.remove_file(&draft_name);
        let can_replace = fill(draft, bytes, old).inspect_err(remove_draft)?;
        if let Some(old) = old.filter(|_| !can_replace) {
            overwrite(old, bytes).map_err(|error| {
                let advice =
                    format!("it may be half written, and its whole new text is in `{draft_name}`");
                io::Error::other(format!("{error}; {advice}"))
            })?;
            // The file has its new text, so a draft that stays behind is no reason to fail.
            let _ = folder.remove_file(&draft_name);
            return Ok(());
        }
        folder.rename(&draft_name, &folder, name).inspect_err(remove_draft)?;
        // The file has been replaced, so a system that cannot flush a folder is no reason to fail.
        let _ = folder.open(".").and_then(|folder| folder.sync_all());
        Ok(())
    }
}

/// Writes the draft to the disk. Says whether it can take the place of `old` with nothing lost.
fn fill(mut draft: File, bytes: &[u8], old: Option<&File>) -> io::Result<bool> {
    draft.write_all(bytes)?;
    let can_replace = match old {
        Some(old) => make_alike(&draft, old)?,
        None => true,
    };
    draft.sync_all()?;
    Ok(can_replace)
}

fn overwrite(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    file.rewind()?;
    file.write_all(bytes)?;
    file.set_len(bytes.len() as u64)?;
    file.sync_all()
}

fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
