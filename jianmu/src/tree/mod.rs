//! Composites and decorators, for trees that are built at run time.
//!
//! These are the very nodes that [`tree!`](macro@crate::tree) uses, over boxed children. The
//! compile-time checks cannot see into such a tree.
//!
//! ```
//! use jianmu::prelude::*;
//! use jianmu::tree::{leaf, retry, sequence};
//!
//! #[derive(State, Default)]
//! struct Log { lines: Vec<String> }
//!
//! let steps = ["wash", "dry"].map(|step| {
//!     leaf(step, move |log: &mut Log| {
//!         log.lines.push(step.to_owned());
//!         Status::Success
//!     })
//! });
//! let mut runner = Runner::new(retry(3, sequence(steps)), Log::default());
//! assert_eq!(runner.tick(), Status::Success);
//! assert_eq!(runner.state().lines, ["wash", "dry"]);
//! ```

pub(crate) mod backoff;
mod build;
pub(crate) mod catch;
pub(crate) mod chain;
pub(crate) mod children;
pub(crate) mod inline;
pub(crate) mod labelled;
pub(crate) mod limit;
pub(crate) mod looping;
pub(crate) mod parallel;
pub(crate) mod reactive;
pub(crate) mod remap;
pub(crate) mod saga;
pub(crate) mod shield;
pub(crate) mod switch;
pub(crate) mod timeout;
pub(crate) mod while_loop;

pub use backoff::Backoff;
pub use build::*;
pub use looping::Count;
