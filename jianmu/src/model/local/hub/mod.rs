//! Downloads models from the Hugging Face Hub, into the cache that the Hub's other clients use.
//!
//! This file reads the settings and looks in the cache. `api` talks to the Hub, and `download` writes the cache.
//! The `hf-hub` crate is not used, because it would bring a second transfer stack to build.

mod api;
mod download;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use secrecy::SecretString;

use self::api::HubApi;
use self::download::Download;
use super::notices::Notices;
use super::{bad_model, folder};
use crate::model::ModelError;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_TIMEOUT_SECONDS: u32 = 30;

/// Where the Hub and its cache are. The settings come from the variables that the Hub's own client reads.
pub(super) struct Hub {
    endpoint: String,
    cache: PathBuf,
    token: Option<SecretString>,
    is_offline: bool,
    /// How long a connection may stay silent.
    timeout: Duration,
}

impl Hub {
    /// Reads the settings. `variable` looks up an environment variable.
    pub fn new(variable: &dyn Fn(&str) -> Option<String>) -> Self {
        let path = |name| variable(name).map(|path| expand_home(&path));
        let caches = path("XDG_CACHE_HOME").unwrap_or_else(|| expand_home("~/.cache"));
        let home = path("HF_HOME").unwrap_or_else(|| caches.join("huggingface"));

        let token_file = path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"));
        let token = variable("HF_TOKEN").or_else(|| fs::read_to_string(token_file).ok());
        let token = token.as_deref().map(str::trim).filter(|token| !token.is_empty());

        let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.trim().parse().ok());
        Self {
            endpoint: variable("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.into()),
            cache: path("HF_HUB_CACHE").unwrap_or_else(|| home.join("hub")),
            token: token.map(SecretString::from),
            is_offline: variable("HF_HUB_OFFLINE").is_some_and(|value| is_true(&value)),
            timeout: Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).into()),
        }
    }

    /// Gives the path of the model's folder, or of its file `gguf`. The model is downloaded first, unless the cache
    /// has all of it.
    pub fn fetch(
        &self,
        repo: &str,
        gguf: Option<&str>,
        notices: &Notices,
    ) -> Result<PathBuf, ModelError> {
        let repo_folder = self.cache.join(format!("models--{}", repo.replace('/', "--")));
        if let Some(path) = find_cached(&repo_folder, gguf) {
            return Ok(path);
        }
        if self.is_offline {
            return Err(bad_model(format!(
                "it is not in {}, and HF_HUB_OFFLINE is set",
                self.cache.display()
            )));
        }
        let api = HubApi::new(self, repo, notices)?;
        let download = Download { api, cache: &self.cache, repo_folder: &repo_folder, notices };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(bad_model)?;
        runtime.block_on(download.model(gguf))?;
        find_cached(&repo_folder, gguf)
            .ok_or_else(|| bad_model("its repository lacks a tokenizer, or some of its weights"))
    }
}

/// The path of the model in the cache, if none of its files is missing there.
fn find_cached(repo_folder: &Path, gguf: Option<&str>) -> Option<PathBuf> {
    let commit = fs::read_to_string(repo_folder.join("refs/main")).ok()?;
    let snapshot = repo_folder.join("snapshots").join(commit.trim());
    match gguf {
        Some(name) => Some(snapshot.join(name)).filter(|file| file.exists()),
        None => folder::is_complete(&snapshot).then_some(snapshot),
    }
}

/// Replaces a leading `~` with the user's home folder, as the Hub's own client does.
fn expand_home(path: &str) -> PathBuf {
    match Path::new(path).strip_prefix("~") {
        Ok(rest) => std::env::home_dir().unwrap_or_default().join(rest),
        Err(_) => PathBuf::from(path),
    }
}

fn is_true(value: &str) -> bool {
    matches!(value.trim().to_lowercase().as_str(), "1" | "true" | "yes" | "on")
}
