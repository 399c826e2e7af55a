//! Skills: instructions for an agent, each in a folder with a `SKILL.md`.
//!
//! [`Skill::load`] reads one. A [`Catalog`] finds all that some folders hold, and a [`SkillSet`] is
//! a choice of them. [`Agent::skills`](crate::agent::Agent::skills) gives them to an agent, and
//! [`run_skill`](fn@run_skill) runs them as a node. A skill that is a tree calls what is in a [`Registry`].

mod builtin;
mod catalog;
mod constraints;
mod definition;
mod discover;
mod duration;
mod error;
mod front_matter;
mod input_files;
mod job;
mod link;
mod load;
mod offer;
mod patterns;
mod program;
pub(crate) mod registry;
mod requirements;
mod restrictions;
mod schema;
mod set;
mod snapshot;
mod state_keys;
mod summary;
mod tool_list;
mod tools;
pub(crate) mod tree;
mod values;
mod yaml;

pub use catalog::{Catalog, CatalogBuilder};
pub use constraints::Constraints;
pub use definition::{Execution, Orchestration, Skill, Source};
pub use error::{SkillError, Warning};
pub use job::{JobError, SkillJob, run_skill};
pub use offer::SkillOffer;
pub use registry::{NodeSet, Registry};
pub use requirements::Requirements;
pub use set::SkillSet;
pub use snapshot::{Snapshot, SnapshotRow};
pub use summary::RoutingSummary;
