//! A record of a catalog, for noticing that it changed.

use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use super::definition::name_key;
use super::{SkillSet, Source};
use crate::core::digest::{canonical, digest};

/// What a catalog held at one time, unavailable skills included.
/// [`Catalog::snapshot`](super::Catalog::snapshot) makes one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    rows: Vec<SnapshotRow>,
    version: String,
}

/// One skill of a [`Snapshot`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SnapshotRow {
    /// The skill's name.
    pub name: String,
    /// Its file, if it has one.
    pub path: Option<PathBuf>,
    /// Where it came from.
    pub source: Source,
    /// Whether it could run here.
    pub available: bool,
    /// Whether it belongs in every conversation.
    pub always: bool,
    /// When its file was last changed.
    pub modified: Option<SystemTime>,
}

impl Snapshot {
    pub(super) fn of(skills: &SkillSet) -> Self {
        let mut skills: Vec<_> = skills.iter().collect();
        skills.sort_by_cached_key(|skill| name_key(skill.name()));
        let mut rows = Vec::new();
        let mut digests = Vec::new();
        for skill in skills {
            let row = SnapshotRow {
                name: skill.name().into(),
                path: skill.path().map(Into::into),
                source: skill.source(),
                available: skill.is_available(),
                always: skill.is_always(),
                modified: skill.0.modified,
            };
            let age = row.modified.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
            let (path, source) = (skill.location().to_string_lossy(), row.source.to_string());
            // The content is hashed too, because some edits keep a file's time, and built-in skills have no
            // file.
            let head = json!([row.name, path, source, row.available, age, skill.metadata()]);
            let pieces = [&canonical(&head), skill.prompt()];
            digests.extend(digest(pieces.map(str::as_bytes)).to_le_bytes());
            rows.push(row);
        }
        Self { rows, version: format!("{:016x}", digest([&digests[..]])) }
    }

    /// The skills, sorted by name in lower case.
    pub fn rows(&self) -> &[SnapshotRow] {
        &self.rows
    }

    /// A digest that changes with any row, and with the content of any SKILL.md.
    pub fn version(&self) -> &str {
        &self.version
    }
}
