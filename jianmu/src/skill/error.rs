//! Why a skill could not be loaded, and the warnings about a skill that could.

use std::path::{Path, PathBuf};
use std::{fmt, io};

/// Why a file, a folder or a name gave no skill.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SkillError {
    /// A file or folder cannot be read.
    #[error("{}: {source}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// A folder holds no skill.
    #[error("{}: no SKILL.md in this folder", path.display())]
    #[non_exhaustive]
    NoSkill {
        /// The folder.
        path: PathBuf,
    },
    /// A file or folder was not read: it is over a limit, of the wrong kind, or in a loop.
    #[error("{}: {reason}", path.display())]
    #[non_exhaustive]
    Refused {
        /// The file or folder.
        path: PathBuf,
        /// The limit or the cause.
        reason: String,
    },
    /// A file's content cannot be made into a skill.
    #[error("{}:{line}: {message}", path.display())]
    #[non_exhaustive]
    Invalid {
        /// The file.
        path: PathBuf,
        /// The line, from 1.
        line: usize,
        /// What is wrong.
        message: String,
    },
    /// An earlier skill has the same name.
    #[error("{}: the skill `{name}` is shadowed by {}", path.display(), by.display())]
    #[non_exhaustive]
    Shadowed {
        /// The name they share.
        name: String,
        /// The file that was left out.
        path: PathBuf,
        /// The file that is used.
        by: PathBuf,
    },
    /// No skill has this name.
    #[error("no skill is named `{name}`")]
    #[non_exhaustive]
    Unknown {
        /// The name that was asked for.
        name: String,
    },
    /// The skill cannot run here.
    #[error("the skill `{name}` is unavailable: {missing}")]
    #[non_exhaustive]
    Unavailable {
        /// The skill.
        name: String,
        /// What it lacks.
        missing: String,
    },
}

impl SkillError {
    pub(super) fn io(path: &Path, source: io::Error) -> Self {
        Self::Io { path: path.into(), source }
    }

    pub(super) fn refused(path: &Path, reason: impl Into<String>) -> Self {
        Self::Refused { path: path.into(), reason: reason.into() }
    }

    pub(super) fn invalid(path: &Path, line: usize, message: impl Into<String>) -> Self {
        Self::Invalid { path: path.into(), line, message: message.into() }
    }
}

/// A mistake in a skill's file that the loader worked around. It displays as `file:line: message`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    path: PathBuf,
    line: usize,
    message: String,
}

impl Warning {
    pub(super) fn new(path: &Path, line: usize, message: impl Into<String>) -> Self {
        Self { path: path.into(), line, message: message.into() }
    }

    /// The line of the mistake, counted from 1. For a nested value, it is the line of the top-level key.
    pub fn line(&self) -> usize {
        self.line
    }

    /// What the mistake is, and what the loader did about it.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}", self.path.display(), self.line, self.message)
    }
}
