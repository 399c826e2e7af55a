//! Carrying a stored run over to a changed tree. All of it works on plain data, so a test needs no run.
//!
//! 1. [`shape`]: each tree is a [`Shape`](shape::Shape).
//! 2. [`matching`]: each old node is found again in the new shape, by what it is.
//! 3. [`position`]: the stored progress says where the run rests in the old shape.
//! 4. [`plan`]: that place is found in the new shape, [`route`] sees what lies behind and ahead of it, and
//!    [`proof`] has the checker go over the rest of the run.
//! 5. [`rewrite`] and [`places`]: the progress and the journal's places get the new shape's ids.

pub(crate) mod counters;
mod matching;
pub(crate) mod migration;
pub(crate) mod places;
pub(crate) mod plan;
pub(crate) mod position;
pub(crate) mod proof;
pub(crate) mod refusal;
pub(crate) mod report;
mod resting;
pub(crate) mod rewrite;
mod route;
pub(crate) mod shape;
