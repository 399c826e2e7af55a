//! Who holds a run, as the operating system knows it, so that no lease has to run out.
//!
//! An open store locks one file, and makes an empty marker for each hold. The database names a run's
//! marker. The hold stands while that marker exists and its store's file is locked. No name is used
//! twice, and a hold needs no file descriptor.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::PathBuf;

pub(super) struct Holds {
    folder: PathBuf,
    owner: String,
    _lock: File,
    given: u64,
}

/// One hold. Dropping it frees the run.
pub(super) struct Marker {
    name: String,
    path: PathBuf,
}

/// The name of the store that a marker belongs to.
fn owner_of(marker: &str) -> &str {
    marker.split('.').next().unwrap_or_default()
}

impl Holds {
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&folder)?;
        let owner = format!("{:016x}", crate::core::unique());
        // It takes its name only once it is locked, so that nobody takes it for a dead store's.
        let unnamed = folder.join(format!(".{owner}"));
        let lock = File::create_new(&unnamed)?;
        lock.lock()?;
        fs::rename(unnamed, folder.join(&owner))?;
        let holds = Self { folder, owner, _lock: lock, given: 0 };
        holds.sweep()?;
        Ok(holds)
    }

    pub fn mark(&mut self) -> io::Result<Marker> {
        self.given += 1;
        let name = format!("{}.{}", self.owner, self.given);
        let path = self.folder.join(&name);
        File::create_new(&path)?;
        Ok(Marker { name, path })
    }

    /// Whether the marker or the lock file of this name belongs to a store that is open.
    pub fn stands(&self, name: &str) -> io::Result<bool> {
        Ok(self.is_open(owner_of(name))? && self.folder.join(name).try_exists()?)
    }

    /// Those of the `held` runs whose holds do not stand. Each run is given as its key and the name of its marker.
    pub fn fallen(&self, held: Vec<(i64, String)>) -> io::Result<Vec<(i64, String)>> {
        let mut is_open = HashMap::from([(self.owner.clone(), true)]);
        let mut fallen = Vec::new();
        for (key, name) in held {
            let owner = owner_of(&name);
            if !is_open.contains_key(owner) {
                is_open.insert(owner.to_owned(), !owner.is_empty() && self.is_open(owner)?);
            }
            if !(is_open[owner] && self.folder.join(&name).try_exists()?) {
                fallen.push((key, name));
            }
        }
        Ok(fallen)
    }

    /// Whether the store of this name is open, in any process.
    fn is_open(&self, owner: &str) -> io::Result<bool> {
        match File::open(self.folder.join(owner)).map(|file| file.try_lock_shared()) {
            Ok(Err(TryLockError::WouldBlock)) => Ok(true),
            Ok(Ok(())) => Ok(false),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Ok(Err(TryLockError::Error(error))) | Err(error) => Err(error),
        }
    }

    /// Removes what killed processes left.
    fn sweep(&self) -> io::Result<()> {
        let is_ours = |name: &String| {
            name.split('.').next().is_some_and(|owner| {
                owner.len() == self.owner.len() && u64::from_str_radix(owner, 16).is_ok()
            })
        };
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            if let Some(name) = entry.file_name().into_string().ok().filter(is_ours)
                && !self.stands(&name)?
            {
                // Another process may be sweeping too.
                let _ = fs::remove_file(entry.path());
            }
        }
        Ok(())
    }
}

impl Drop for Holds {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.folder.join(&self.owner));
    }
}

impl Marker {
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
