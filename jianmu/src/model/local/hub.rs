//! Downloads from Hugging Face, into the cache that its other clients use.
//!
//! A file is `blobs/ID`, and `snapshots/COMMIT/NAME` links to it once it is whole and checked. Until then it
//! is `blobs/ID.incomplete`, which the next attempt carries on.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::{Client, Response, StatusCode, header};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::folder::{self, CONFIG};
use super::notices::Notices;
use super::source::{is_gguf, is_plain};
use super::unfit;
use crate::core::failure::error_chain;
use crate::model::{ModelError, ModelErrorKind};

/// How often in a row a file's download may break without getting further.
const ATTEMPTS: u32 = 3;

pub(super) struct Hub {
    endpoint: String,
    cache: PathBuf,
    token: Option<SecretString>,
    is_offline: bool,
    patience: Duration,
}

#[derive(Deserialize)]
struct Revision {
    sha: String,
}

#[derive(Deserialize)]
struct Listed {
    path: String,
    oid: String,
    #[serde(default)]
    size: u64,
    lfs: Option<Large>,
}

#[derive(Deserialize)]
struct Large {
    /// Its SHA-256.
    oid: String,
}

impl Hub {
    pub fn new(variable: &dyn Fn(&str) -> Option<String>) -> Self {
        let path = |name| variable(name).map(PathBuf::from);
        let caches = || {
            path("XDG_CACHE_HOME")
                .unwrap_or(std::env::home_dir().unwrap_or_default().join(".cache"))
        };
        let home = path("HF_HOME").unwrap_or_else(|| caches().join("huggingface"));
        let token = variable("HF_TOKEN").or_else(|| fs::read_to_string(home.join("token")).ok());
        let is_true =
            |value: String| ["1", "true", "yes", "on"].contains(&&*value.trim().to_lowercase());
        let seconds =
            variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|it| it.trim().parse::<u32>().ok());
        Self {
            endpoint: variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into()),
            cache: path("HF_HUB_CACHE").unwrap_or_else(|| home.join("hub")),
            token: token.map(|token| token.trim().into()),
            is_offline: variable("HF_HUB_OFFLINE").is_some_and(is_true),
            patience: Duration::from_secs(seconds.unwrap_or(30).into()),
        }
    }

    /// The model's folder or file. One that is whole in the cache needs no network.
    pub fn fetch(
        &self,
        repo: &str,
        gguf: Option<&str>,
        notices: &Notices,
    ) -> Result<PathBuf, ModelError> {
        let root = self.cache.join(format!("models--{}", repo.replace('/', "--")));
        let cached = || {
            let commit = fs::read_to_string(root.join("refs/main")).ok()?;
            let snapshot = root.join("snapshots").join(commit.trim());
            match gguf {
                Some(file) => Some(snapshot.join(file)).filter(|file| file.exists()),
                None => Some(snapshot).filter(|snapshot| folder::is_whole(snapshot)),
            }
        };
        if let Some(path) = cached() {
            return Ok(path);
        }
        if self.is_offline {
            return Err(unfit(format!(
                "it is not in {}, and HF_HUB_OFFLINE is set",
                self.cache.display()
            )));
        }
        let client = Client::builder().connect_timeout(self.patience).read_timeout(self.patience);
        let transfer =
            Transfer { hub: self, client: client.build().map_err(broken)?, repo, root: &root };
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(unfit)?;
        runtime.block_on(transfer.model(gguf, notices))?;
        cached().ok_or_else(|| unfit("its repository lacks a tokenizer, or some of its weights"))
    }
}

struct Transfer<'a> {
    hub: &'a Hub,
    client: Client,
    repo: &'a str,
    root: &'a Path,
}

impl Transfer<'_> {
    async fn model(&self, gguf: Option<&str>, notices: &Notices<'_>) -> Result<(), ModelError> {
        let api = format!("api/models/{}", self.repo);
        let Revision { sha } =
            self.get(&format!("{api}/revision/main"), 0).await?.json().await.map_err(broken)?;
        let mut files: Vec<Listed> =
            self.get(&format!("{api}/tree/main"), 0).await?.json().await.map_err(broken)?;
        files.retain(|file| is_plain(&sha) && is_plain(&file.path) && is_plain(file.id()));
        let (snapshot, wanted) = (self.root.join("snapshots").join(&sha), choose(&files, gguf)?);
        let _lock = self.lock(&snapshot, notices).map_err(|error| self.unwritable(error))?;

        // An unsupported model is refused before its weights come.
        if let Some(config) = wanted.iter().find(|file| file.path == CONFIG) {
            self.file(config, &sha, &mut |_| {}).await?;
            folder::shape(&snapshot)?;
        }
        let missing =
            Vec::from_iter(wanted.into_iter().filter(|file| !snapshot.join(&file.path).exists()));
        if !missing.is_empty() {
            let total = missing.iter().fold(0, |sum: u64, file| sum.saturating_add(file.size));
            let (mut progress, mut done) = (notices.downloading(total, &self.hub.cache), 0);
            for file in missing {
                self.file(file, &sha, &mut |bytes| {
                    progress.reach(u64::saturating_add(done, bytes))
                })
                .await?;
                done = u64::saturating_add(done, file.size);
            }
        }
        let (new, main) = (self.root.join("refs/.main"), self.root.join("refs/main"));
        fs::write(&new, sha)
            .and_then(|()| fs::rename(new, main))
            .map_err(|error| self.unwritable(error))
    }

    /// Makes the folders, and keeps other processes from downloading the same model.
    fn lock(&self, snapshot: &Path, notices: &Notices) -> io::Result<File> {
        let locks = self.hub.cache.join(".locks").join(self.root.file_name().unwrap_or_default());
        [snapshot, &self.root.join("blobs"), &self.root.join("refs"), &locks]
            .into_iter()
            .try_for_each(fs::create_dir_all)?;
        let lock = File::create(locks.join("jianmu.lock"))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            notices.waiting();
            lock.lock()?;
        }
        Ok(lock)
    }

    async fn file(
        &self,
        file: &Listed,
        commit: &str,
        reach: &mut dyn FnMut(u64),
    ) -> Result<(), ModelError> {
        let blob = self.root.join("blobs").join(file.id());
        let partial = blob.with_extension("incomplete");
        let length = || partial.metadata().map_or(0, |it| it.len());
        let mut failures = 0;
        while !blob.exists() {
            let had = length();
            match self.carry_on(file, commit, &partial, reach).await {
                Ok(()) => self.settle(file, &partial, &blob)?,
                Err(error) => {
                    failures = if length() > had { 1 } else { failures + 1 };
                    if !error.is_transient() || failures == ATTEMPTS {
                        return Err(
                            error.noting("what has come is kept, and the next run carries on")
                        );
                    }
                    tokio::time::sleep(Duration::from_secs(failures.into())).await;
                }
            }
        }
        let link = self.root.join("snapshots").join(commit).join(&file.path);
        let _ = fs::remove_file(&link);
        #[cfg(unix)]
        let linked = std::os::unix::fs::symlink(Path::new("../../blobs").join(file.id()), link);
        #[cfg(not(unix))]
        let linked = fs::hard_link(blob, link);
        linked.map_err(|error| self.unwritable(error))
    }

    async fn carry_on(
        &self,
        file: &Listed,
        commit: &str,
        partial: &Path,
        reach: &mut dyn FnMut(u64),
    ) -> Result<(), ModelError> {
        let unwritable = |error| self.unwritable(error);
        let mut output =
            File::options().create(true).append(true).open(partial).map_err(unwritable)?;
        let mut length = output.metadata().map_err(unwritable)?.len();
        if length < file.size {
            let mut response =
                self.get(&format!("{}/resolve/{commit}/{}", self.repo, file.path), length).await?;
            if response.status() != StatusCode::PARTIAL_CONTENT {
                length = output.set_len(0).map(|()| 0).map_err(unwritable)?;
            }
            while length <= file.size
                && let Some(chunk) = response.chunk().await.map_err(broken)?
            {
                output.write_all(&chunk).map_err(unwritable)?;
                length += chunk.len() as u64;
                reach(length.min(file.size));
            }
        }
        if length < file.size {
            let message = format!("the download of `{}` ended early", file.path);
            return Err(ModelError::new(ModelErrorKind::Incomplete, message));
        }
        output.sync_all().map_err(unwritable)
    }

    /// Makes a download the file, or removes it.
    fn settle(&self, file: &Listed, partial: &Path, blob: &Path) -> Result<(), ModelError> {
        let settle = || {
            let is_sound = partial.metadata()?.len() == file.size
                && (file.lfs.is_none() || sha256(partial)? == file.id());
            if is_sound { fs::rename(partial, blob) } else { fs::remove_file(partial) }
                .map(|()| is_sound)
        };
        let damaged = format!("`{}` came damaged, and has been removed; try again", file.path);
        match settle().map_err(|error| self.unwritable(error))? {
            true => Ok(()),
            false => Err(ModelError::new(ModelErrorKind::Protocol, damaged)),
        }
    }

    async fn get(&self, path: &str, from: u64) -> Result<Response, ModelError> {
        let mut request =
            self.client.get(format!("{}/{path}", self.hub.endpoint.trim_end_matches('/')));
        if let Some(token) = &self.hub.token {
            request = request.bearer_auth(token.expose_secret());
        }
        if from > 0 {
            request = request.header(header::RANGE, format!("bytes={from}-"));
        }
        let response = request.send().await.map_err(broken)?;
        let (status, repo) = (response.status(), self.repo);
        let (kind, advice) = match status.as_u16() {
            200..300 => return Ok(response),
            401 | 403 | 404 => (
                ModelErrorKind::Config,
                "check the name, and set HF_TOKEN if it is private or gated",
            ),
            _ => (ModelErrorKind::Provider, "try again later"),
        };
        let message = format!("Hugging Face does not give `{repo}` ({status}); {advice}");
        Err(ModelError::new(kind, message).with_status(status.as_u16()))
    }

    fn unwritable(&self, error: io::Error) -> ModelError {
        unfit(format!(
            "cannot write to {}: {error}; HF_HUB_CACHE names another place",
            self.hub.cache.display()
        ))
    }
}

impl Listed {
    fn id(&self) -> &str {
        self.lfs.as_ref().map_or(&self.oid, |large| &large.oid)
    }
}

/// The files that are needed, the smallest first.
fn choose<'a>(files: &'a [Listed], gguf: Option<&str>) -> Result<Vec<&'a Listed>, ModelError> {
    let is_wanted = |name: &str| gguf.map_or_else(|| folder::is_needed(name), |gguf| gguf == name);
    let mut wanted = Vec::from_iter(files.iter().filter(|file| is_wanted(&file.path)));
    wanted.sort_by_key(|file| file.size);
    if wanted.iter().any(|file| gguf.is_some() || file.path.ends_with(".safetensors")) {
        return Ok(wanted);
    }
    let others = Vec::from_iter(files.iter().map(|file| &*file.path).filter(|name| is_gguf(name)));
    let lacked = gguf.unwrap_or("model.safetensors");
    Err(unfit(match others[..] {
        [] => format!("its repository has no `{lacked}`"),
        _ => format!(
            "its repository has no `{lacked}`; write `OWNER/REPO/FILE` with one of: {}",
            others.join(", ")
        ),
    }))
}

fn sha256(path: &Path) -> io::Result<String> {
    let (mut file, mut hash, mut buffer) = (File::open(path)?, Sha256::new(), vec![0; 1 << 20]);
    while let count @ 1.. = file.read(&mut buffer)? {
        hash.update(&buffer[..count]);
    }
    Ok(hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}

/// The address is left out, since a signed one holds a secret.
fn broken(error: reqwest::Error) -> ModelError {
    let message =
        format!("cannot download it from Hugging Face: {}", error_chain(&error.without_url()));
    ModelError::new(ModelErrorKind::Connection, message)
}
