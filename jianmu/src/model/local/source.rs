//! Where a model is, and what its files give.

use std::path::{Path, PathBuf};

use tokenizers::Tokenizer;

use super::hub::Hub;
use super::network::Network;
use super::notices::Notices;
use super::{bad_model, folder, gguf};
use crate::model::ModelError;
use crate::model::error::excerpt;

pub(super) enum Source {
    Path(PathBuf),
    Hub { repo: String, gguf: Option<String> },
}

/// A loaded model, whether it came from a folder or from a GGUF file.
pub(super) struct Parts {
    pub network: Network,
    pub tokenizer: Tokenizer,
    pub template: Option<String>,
    pub start_token: Option<String>,
    pub end_token: Option<String>,
}

impl Source {
    pub fn named(name: &str) -> Result<Self, ModelError> {
        if Path::new(name).exists() {
            return Ok(Self::Path(name.into()));
        }
        let parts = Vec::from_iter(name.split('/'));
        let (repo, gguf) = match parts[..] {
            _ if !parts.iter().all(|part| is_safe_name(part)) => (None, None),
            [owner, repo] if !is_gguf(repo) => (Some(format!("{owner}/{repo}")), None),
            [owner, repo, file] if is_gguf(file) => {
                (Some(format!("{owner}/{repo}")), Some(file.into()))
            }
            _ => (None, None),
        };
        repo.map(|repo| Self::Hub { repo, gguf }).ok_or_else(|| {
            bad_model(format!(
                "there is no folder or file `{}`, and that is no `OWNER/REPO` or `OWNER/REPO/FILE.gguf` for Hugging Face",
                excerpt(name)
            ))
        })
    }

    pub fn open(&self, hub: &Hub, notices: &Notices) -> Result<Parts, ModelError> {
        let path = match self {
            Self::Path(path) => path.clone(),
            Self::Hub { repo, gguf } => hub.fetch(repo, gguf.as_deref(), notices)?,
        };
        notices.loading();
        if path.is_dir() { folder::open(&path) } else { gguf::open(&path) }
    }
}

/// Whether `name` is safe as one segment of a path or a URL: it cannot lead anywhere else.
pub(super) fn is_safe_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.'))
}

pub(super) fn is_gguf(name: &str) -> bool {
    name.to_ascii_lowercase().ends_with(".gguf")
}
