//! Skills: instructions for an agent, each in a folder with a `SKILL.md`.
//!
//! [`Skill::load`] reads one. A [`Catalog`] finds all that some folders hold, and a [`SkillSet`] is
//! a choice of them.

mod builtin;
mod catalog;
mod constraints;
mod definition;
mod discover;
mod error;
mod front_matter;
mod load;
mod requirements;
mod schema;
mod set;
mod snapshot;
mod summary;
mod tree;
mod yaml;

pub use catalog::{Catalog, CatalogBuilder};
pub use constraints::Constraints;
pub use definition::{Execution, Orchestration, Skill, Source};
pub use error::{SkillError, Warning};
pub use requirements::Requirements;
pub use set::SkillSet;
pub use snapshot::{Snapshot, SnapshotRow};
pub use summary::RoutingSummary;
