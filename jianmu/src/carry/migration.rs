//! What a user tells a deploy that the engine cannot work out.

use std::borrow::Cow;
use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::plan::Advice;
use crate::core::encoding::codec::{decode, encode};

type Edit<S> = Box<dyn Fn(&mut S) + Send + Sync>;
type Conversion = Box<dyn Fn(&[u8]) -> serde_json::Result<Vec<u8>> + Send + Sync>;

/// A change to a stored state, before it is read as its present type.
pub(crate) enum Reshaping {
    RenameKey { from: String, to: String },
    Convert(Conversion),
}

/// Helps stored runs into a changed tree or state. Give it to [`Runner::migrate`](crate::Runner::migrate).
///
/// It is applied when a run is attached, and stored in one commit with the run's move to the new tree. A run that is
/// refused all the same stays as it was. Its functions may be called for a run that is only checked, so they should
/// change nothing but the state.
///
/// ```
/// use jianmu::deploy::Migration;
///
/// struct Order { amount: u32, quote: Option<u32> }
///
/// let migration = Migration::new("2027-01 quotes")
///     .rename_key("cents", "amount")
///     .supply("quote", |order: &mut Order| order.quote = Some(order.amount))
///     .go_on("ask_manager", "ask_team");
/// ```
#[must_use]
pub struct Migration<S> {
    pub(crate) name: Cow<'static, str>,
    pub(crate) reshapings: Vec<Reshaping>,
    pub(crate) changes: Vec<Edit<S>>,
    pub(crate) supplies: Vec<(String, Edit<S>)>,
    moves: Vec<(String, String)>,
}

impl<S> Migration<S> {
    /// One that does nothing yet. A run remembers the `name`, so never change it.
    pub fn new(name: impl Into<Cow<'static, str>>) -> Self {
        let (reshapings, changes, supplies, moves) = Default::default();
        Self { name: name.into(), reshapings, changes, supplies, moves }
    }

    /// Changes the state of each run that a release without this migration has made, once.
    pub fn change(mut self, change: impl Fn(&mut S) + Send + Sync + 'static) -> Self {
        self.changes.push(Box::new(change));
        self
    }

    /// As [`change`](Self::change), for a stored state that does not fit `S`. `Old` is the type that it was stored as.
    /// Give an `S`, or the type that the next migration converts from.
    ///
    /// The conversions and renamings of all migrations come before their changes.
    pub fn convert<Old: DeserializeOwned, New: Serialize>(
        mut self,
        convert: impl Fn(Old) -> New + Send + Sync + 'static,
    ) -> Self {
        let convert = move |stored: &[u8]| Ok(encode(&convert(decode(stored)?))?.bytes);
        self.reshapings.push(Reshaping::Convert(Box::new(convert)));
        self
    }

    /// Moves the stored value of the state's key `from` to the key `to`, once.
    pub fn rename_key(mut self, from: &str, to: &str) -> Self {
        self.reshapings.push(Reshaping::RenameKey { from: from.to_owned(), to: to.to_owned() });
        self
    }

    /// Has `write` set `key`, in each run that needs the key and is past the node that writes it. Other runs are left
    /// alone.
    pub fn supply(mut self, key: &str, write: impl Fn(&mut S) + Send + Sync + 'static) -> Self {
        self.supplies.push((key.to_owned(), Box::new(write)));
        self
    }

    /// Sends a run that rests at or inside the old node `from`, and cannot go on there, to the new node `at`.
    ///
    /// Each is a path, or the end of one, such as `"charge"` or `"retry#2/charge"`. The old node is halted: its
    /// approvals and questions are withdrawn, and its unknown outcomes stay open. If the two are one leaf, the run
    /// stays in that, and its requests stay open. Nodes before `at` are passed over, and so are finished ones after it.
    pub fn go_on(mut self, from: &str, at: &str) -> Self {
        self.moves.push((from.to_owned(), at.to_owned()));
        self
    }

    pub(crate) fn add_to(&self, advice: &mut Advice) {
        advice.moves.extend(self.moves.iter().cloned());
        advice.supplies.extend(self.supplies.iter().map(|(key, _)| key.clone()));
    }

    pub(crate) fn renamed_keys(&self) -> impl Iterator<Item = (&str, &str)> {
        self.reshapings.iter().filter_map(|reshaping| match reshaping {
            Reshaping::RenameKey { from, to } => Some((&**from, &**to)),
            Reshaping::Convert(_) => None,
        })
    }
}

impl<S> fmt::Debug for Migration<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Migration").field("name", &self.name).finish_non_exhaustive()
    }
}
