//! Deploying a changed tree under stored runs.
//!
//! [`Runner::attach`] carries a stored run over to the runner's tree. The run goes on at the node where it rested,
//! whatever has changed around that. It is refused, and stays untouched, if that node is gone, or if a later node would
//! lack a key. A [`Migration`] says what to do then.
//!
//! [`check`] finds all this out before the deploy, from the [`Shape`] of the released tree:
//!
//! ```
//! use jianmu::deploy::{self, Migration};
//! use jianmu::nodes::wait;
//! use jianmu::prelude::*;
//! # const DAY: std::time::Duration = std::time::Duration::from_secs(86_400);
//!
//! #[derive(State, Default, serde::Serialize, serde::Deserialize)]
//! struct Order { quote: Option<u32> }
//!
//! #[node] fn price() -> u32 { 500 }
//! #[node] fn bill(quote: u32) {}
//!
//! let released = Runner::new(tree! { <Order> wait(duration = DAY) }, Order::default()).shape();
//! let next = || {
//!     let tree = tree! { <Order> sequence { price() -> quote, wait(duration = DAY), bill(quote) } };
//!     Runner::new(tree, Order::default())
//! };
//! // A run that waits is past `price`, so `bill` would have no quote.
//! assert!(!deploy::check(&released, &next()).is_safe());
//!
//! let quotes = Migration::new("quotes").supply("quote", |order: &mut Order| order.quote = Some(450));
//! assert!(deploy::check(&released, &next().migrate(quotes)).is_safe());
//! ```

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use crate::carry::migration::Migration;
pub use crate::carry::report::{Finding, Report, Verdict};
pub use crate::carry::shape::{Shape, ShapeError};
use crate::core::encoding::document::Document;
use crate::core::state::State;
use crate::core::store_error::StoreError;
use crate::run::archive::document;
use crate::run::runner::Runner;
use crate::run::store::{RunInfo, Store};

/// Checks whether every run of the tree `old` could be carried over to `new`. It tries `new`, with its
/// migrations, at each position at which such a run can wait.
///
/// This needs no stored run, so it suits a unit test. It assumes that a run has only the keys that the old
/// tree has certainly written. It does not see the types of keys, or the trees of skills; [`check_store`]
/// tries real runs.
pub fn check<S: State>(old: &Shape, new: &Runner<S>) -> Report {
    new.check_against(old)
}

/// Tries a deploy on a copy of each run in `store`, and changes nothing.
///
/// `make` gives the new runner for a run, not attached, or `None` to leave the run out. For a worker's runs, there is
/// [`Worker::check_deploy`](crate::Worker::check_deploy).
///
/// # Errors
///
/// If the store fails.
pub async fn check_store<S: State + Serialize + DeserializeOwned>(
    store: &(impl Store + ?Sized),
    make: impl Fn(&RunInfo) -> Option<Runner<S>>,
) -> Result<Report, StoreError> {
    check_runs(store, |run| make(run).map(|runner| move |stored| runner.rehearse(stored))).await
}

/// `rehearsal` gives what tries the deploy on one run, unless that is left out.
pub(crate) async fn check_runs<F: FnOnce(Document) -> (String, Verdict)>(
    store: &(impl Store + ?Sized),
    rehearsal: impl Fn(&RunInfo) -> Option<F>,
) -> Result<Report, StoreError> {
    let mut findings = BTreeMap::new();
    for run in store.runs().await? {
        let Some(rehearse) = rehearsal(&run) else { continue };
        let (position, verdict) = match document(store, &run.id, None).await {
            Ok(stored) => rehearse(stored),
            // It has been deleted since it was listed.
            Err(StoreError::NotFound(_)) => continue,
            Err(error) if error.may_pass() => return Err(error),
            Err(error) => ("unreadable".to_owned(), Verdict::refused(error.to_string())),
        };
        let line = (position.clone(), verdict.to_string());
        let finding =
            findings.entry(line).or_insert(Finding { position, verdict, runs: Vec::new() });
        finding.runs.push(run.id);
    }
    Ok(Report::of_findings(findings.into_values().collect()))
}
