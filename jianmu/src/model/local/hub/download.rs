//! Writes a model's files into the cache.
//!
//! A file grows as `blobs/ID.incomplete`, which a later attempt continues. Once the file is complete and checked,
//! it becomes `blobs/ID`, and `snapshots/COMMIT/NAME` links to it. `refs/main` names the commit, and is written last.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::StatusCode;
use sha2::{Digest, Sha256};

use super::api::{HubApi, RepoFile, connection_error};
use crate::model::local::bad_model;
use crate::model::local::folder::{self, CONFIG};
use crate::model::local::notices::Notices;
use crate::model::local::source::is_gguf;
use crate::model::{ModelError, ModelErrorKind};
use crate::text::hex;

/// How often in a row a file's download may break without getting further.
const MAX_FAILURES: u32 = 3;

/// Is told how many bytes of a file have arrived so far.
type OnProgress<'a> = &'a mut dyn FnMut(u64);

/// The download of one model.
pub(super) struct Download<'a> {
    pub api: HubApi<'a>,
    pub cache: &'a Path,
    /// The repository's folder in the cache.
    pub repo_folder: &'a Path,
    pub notices: &'a Notices<'a>,
}

impl Download<'_> {
    /// Downloads the file `gguf`, or else the files of a safetensors model.
    pub async fn model(&self, gguf: Option<&str>) -> Result<(), ModelError> {
        let commit = self.api.main_commit().await?;
        let files = self.api.files(&commit).await?;
        let mut needed = needed_files(&files, gguf)?;
        let snapshot = self.snapshot(&commit);
        let _lock = self.lock(&snapshot).map_err(|error| self.unwritable(error))?;

        // An unsupported model is refused before its weights are downloaded.
        if let Some(config) = needed.iter().find(|file| file.path == CONFIG) {
            self.file(config, &commit, &mut |_| {}).await?;
            folder::shape(&snapshot)?;
        }
        needed.retain(|file| !snapshot.join(&file.path).exists());
        if !needed.is_empty() {
            self.files_with_progress(&needed, &commit).await?;
        }
        self.set_main(&commit).map_err(|error| self.unwritable(error))
    }

    fn snapshot(&self, commit: &str) -> PathBuf {
        self.repo_folder.join("snapshots").join(commit)
    }

    /// Makes the folders, and keeps other processes from downloading the same model.
    fn lock(&self, snapshot: &Path) -> io::Result<File> {
        let locks =
            self.cache.join(".locks").join(self.repo_folder.file_name().unwrap_or_default());
        fs::create_dir_all(snapshot)?;
        fs::create_dir_all(self.repo_folder.join("blobs"))?;
        fs::create_dir_all(self.repo_folder.join("refs"))?;
        fs::create_dir_all(&locks)?;
        let lock = File::create(locks.join("jianmu.lock"))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            self.notices.waiting();
            lock.lock()?;
        }
        Ok(lock)
    }

    /// Writes `refs/main` by a rename, so that no reader sees half of it.
    fn set_main(&self, commit: &str) -> io::Result<()> {
        let temporary = self.repo_folder.join("refs/.main");
        fs::write(&temporary, commit)?;
        fs::rename(temporary, self.repo_folder.join("refs/main"))
    }

    async fn files_with_progress(
        &self,
        files: &[&RepoFile],
        commit: &str,
    ) -> Result<(), ModelError> {
        let total = files.iter().map(|file| file.size).fold(0, u64::saturating_add);
        let mut progress = self.notices.downloading(total, self.cache);
        let mut done: u64 = 0;
        for file in files {
            self.file(file, commit, &mut |bytes| progress.set(done.saturating_add(bytes))).await?;
            done = done.saturating_add(file.size);
        }
        Ok(())
    }

    /// Downloads one file, unless the cache has its blob, and links it into the snapshot.
    async fn file(
        &self,
        file: &RepoFile,
        commit: &str,
        on_progress: OnProgress<'_>,
    ) -> Result<(), ModelError> {
        let blob = self.repo_folder.join("blobs").join(file.blob_name());
        let partial = blob.with_extension("incomplete");
        let partial_length = || partial.metadata().map_or(0, |metadata| metadata.len());
        let mut failures = 0;
        while !blob.exists() {
            let length_before = partial_length();
            let Err(error) = self.continue_file(file, commit, &partial, on_progress).await else {
                self.keep_if_intact(file, &partial, &blob)?;
                continue;
            };
            failures = if partial_length() > length_before { 1 } else { failures + 1 };
            // The API client has already waited for a rate limit as long as it may.
            let is_rate_limited = error.retry_after().is_some();
            if !error.is_transient() || is_rate_limited || failures == MAX_FAILURES {
                return Err(error.noting("what has come is kept, and the next run carries on"));
            }
            tokio::time::sleep(Duration::from_secs(failures.into())).await;
        }
        let link = self.snapshot(commit).join(&file.path);
        let _ = fs::remove_file(&link);
        #[cfg(unix)]
        let linked =
            std::os::unix::fs::symlink(Path::new("../../blobs").join(file.blob_name()), link);
        #[cfg(not(unix))]
        let linked = fs::hard_link(blob, link);
        linked.map_err(|error| self.unwritable(error))
    }

    /// Appends to `partial` the bytes of `file` that it lacks.
    async fn continue_file(
        &self,
        file: &RepoFile,
        commit: &str,
        partial: &Path,
        on_progress: OnProgress<'_>,
    ) -> Result<(), ModelError> {
        let unwritable = |error| self.unwritable(error);
        let mut output =
            File::options().create(true).append(true).open(partial).map_err(unwritable)?;
        let mut length = output.metadata().map_err(unwritable)?.len();
        if length < file.size {
            let mut response = self.api.contents(file, commit, length).await?;
            if response.status() != StatusCode::PARTIAL_CONTENT {
                output.set_len(0).map_err(unwritable)?;
                length = 0;
            }
            while length <= file.size
                && let Some(chunk) = response.chunk().await.map_err(connection_error)?
            {
                output.write_all(&chunk).map_err(unwritable)?;
                length += chunk.len() as u64;
                on_progress(length.min(file.size));
            }
        }
        if length < file.size {
            let message = format!("the download of `{}` ended early", file.path);
            return Err(ModelError::new(ModelErrorKind::Incomplete, message));
        }
        output.sync_all().map_err(unwritable)
    }

    /// Renames a finished download to `blob`, or removes it if it is damaged.
    fn keep_if_intact(
        &self,
        file: &RepoFile,
        partial: &Path,
        blob: &Path,
    ) -> Result<(), ModelError> {
        let unwritable = |error| self.unwritable(error);
        if is_intact(file, partial).map_err(unwritable)? {
            return fs::rename(partial, blob).map_err(unwritable);
        }
        fs::remove_file(partial).map_err(unwritable)?;
        let message = format!("`{}` came damaged, and has been removed; try again", file.path);
        Err(ModelError::new(ModelErrorKind::Protocol, message))
    }

    fn unwritable(&self, error: io::Error) -> ModelError {
        bad_model(format!(
            "cannot write to {}: {error}; HF_HUB_CACHE names another place",
            self.cache.display()
        ))
    }
}

/// The files that the model needs, the smallest first.
fn needed_files<'a>(
    files: &'a [RepoFile],
    gguf: Option<&str>,
) -> Result<Vec<&'a RepoFile>, ModelError> {
    let is_needed = |file: &&RepoFile| match gguf {
        Some(name) => file.path == name,
        None => folder::is_needed(&file.path),
    };
    let mut needed: Vec<_> = files.iter().filter(is_needed).collect();
    needed.sort_by_key(|file| file.size);
    let has_weights =
        needed.iter().any(|file| gguf.is_some() || file.path.ends_with(".safetensors"));
    if has_weights {
        return Ok(needed);
    }
    let mut message = format!("its repository has no `{}`", gguf.unwrap_or("model.safetensors"));
    let others: Vec<_> =
        files.iter().map(|file| &*file.path).filter(|name| is_gguf(name)).collect();
    if !others.is_empty() {
        message += &format!("; write `OWNER/REPO/FILE` with one of: {}", others.join(", "));
    }
    Err(bad_model(message))
}

/// Whether the download at `path` has the size, and any checksum, that the listing gives for `file`.
fn is_intact(file: &RepoFile, path: &Path) -> io::Result<bool> {
    if path.metadata()?.len() != file.size {
        return Ok(false);
    }
    match file.sha256() {
        Some(expected) => Ok(sha256(path)? == expected),
        None => Ok(true),
    }
}

fn sha256(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?;
    let mut hash = Sha256::new();
    let mut buffer = vec![0; 1 << 20];
    loop {
        let count = file.read(&mut buffer)?;
        if count == 0 {
            return Ok(hex(&hash.finalize()));
        }
        hash.update(&buffer[..count]);
    }
}
