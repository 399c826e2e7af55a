//! What `#[role]` puts around a function's main loop, so that the rounds that are over can be forgotten.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::typed::{RoleHandle, TypedRole};
use crate::Ctx;
use crate::agent::Agent;
use crate::core::encoding::json::Json;
use crate::host::{Recorder, Variables};
use crate::model::Model;
use crate::swarm::routing::ledger::MailPattern;
use crate::swarm::routing::mailbox::Mailbox;
use crate::swarm::{AgentHandle, Profile};

/// The type of a `#[carry]` variable.
#[diagnostic::on_unimplemented(
    message = "a `#[carry]` variable is stored after each round, and `{Self}` cannot be",
    label = "must be `Serialize + Deserialize + PartialEq`",
    note = "derive all three for it; or remove every `#[carry]`, and the role is replayed from its first mail"
)]
pub trait Carried: Serialize + DeserializeOwned + PartialEq {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned + PartialEq> Carried for T {}

/// The rounds of one loop. It does nothing unless the function is the whole of its agent.
pub struct MailRounds {
    active: Option<(Arc<Recorder>, Arc<Mailbox>)>,
    /// Whether a replay from the present round gives every variable its value.
    may_forget: bool,
    has_begun: bool,
    /// Whether a variable would come back from the store as another value, so that this round must be kept.
    is_variable_lossy: bool,
    /// Until the first round, those that are stored; afterwards, those of the round that is ending.
    variables: Variables,
    task_digests: BTreeMap<usize, Option<u64>>,
    fault: Option<String>,
}

impl MailRounds {
    /// Enters the loop of the role `name`. It `is_stateless` if it carries no variables.
    pub fn enter(cx: &Ctx, name: &str, may_forget: bool, is_stateless: bool) -> Self {
        let mut rounds = Self {
            active: None,
            may_forget,
            has_begun: false,
            is_variable_lossy: false,
            variables: Variables::new(),
            task_digests: BTreeMap::new(),
            fault: None,
        };
        let recorder = cx.recorder_in_use().filter(|_| cx.is_leaf(name));
        let Some((recorder, agent)) = recorder.zip(cx.agent_participant().ok()) else {
            return rounds;
        };
        match recorder.enter_rounds() {
            Ok(None) => return rounds,
            Ok(Some(variables)) => rounds.variables = variables,
            Err(why) => rounds.fault = Some(why),
        }
        if may_forget && is_stateless {
            agent.mailbox.state().mail_pattern = Some(MailPattern::Serves);
        }
        agent.mailbox.state().batch.carrier = Arc::downgrade(&recorder);
        Self { active: Some((recorder, agent.mailbox.clone())), ..rounds }
    }

    /// Gives a variable the value that it had when the present round began.
    pub fn restore<T: Carried>(&mut self, name: &str, variable: &mut T) {
        match self.variables.remove(name).map(|stored| stored.decode()) {
            Some(Ok(value)) => *variable = value,
            Some(Err(error)) => {
                self.fault = Some(format!("its stored variable `{name}` does not fit: {error}"))
            }
            None => {}
        }
    }

    /// Notes a variable's value at the end of a round.
    pub fn carry<T: Carried>(&mut self, name: &str, variable: &T) {
        if self.active.is_some() && self.has_begun {
            match Json::of(variable).and_then(|json| Ok((json.decode::<T>()?, json))) {
                Ok((read_back, json)) => {
                    self.is_variable_lossy |= read_back != *variable;
                    self.variables.insert(name.to_owned(), json);
                }
                Err(error) => {
                    self.fault = Some(format!("its variable `{name}` cannot be stored: {error}"))
                }
            }
        }
    }

    /// Keeps the round if the task's parameter of this `index` has changed from inside. One with no `digest` shows no
    /// change.
    pub fn watch(&mut self, index: usize, digest: Option<u64>) {
        self.is_variable_lossy |= *self.task_digests.entry(index).or_insert(digest) != digest;
    }

    /// Begins a round. If a variable would be lost, it stops the agent instead, and never returns.
    pub async fn begin(&mut self) {
        let Some((recorder, mailbox)) = &self.active else { return };
        let may_forget = !std::mem::take(&mut self.is_variable_lossy) && self.may_forget;
        if !std::mem::replace(&mut self.has_begun, true) {
            if let Some(name) = self.variables.keys().next() {
                self.fault = Some(format!(
                    "it has stored the variable `{name}`, which is no longer marked `#[carry]`"
                ));
            }
        } else if may_forget && self.fault.is_none() {
            match recorder.end_round(std::mem::take(&mut self.variables)) {
                Ok(true) => mailbox.settle(),
                Ok(false) => {}
                Err(why) => self.fault = Some(why),
            }
        }
        if let Some(why) = self.fault.take() {
            Box::pin(recorder.stop::<()>(why)).await;
        }
    }
}

/// Whether a variable that is not `mut` always keeps its value.
pub trait Constancy {
    /// The answer.
    const IS_CONSTANT: bool;
}

/// The variable cannot change.
pub enum StaysSame {}

/// The variable may be a cell, a lock or a channel.
pub enum MayChange {}

impl Constancy for StaysSame {
    const IS_CONSTANT: bool = true;
}

impl Constancy for MayChange {
    const IS_CONSTANT: bool = false;
}

/// The verdict `C`. Code after the call may be what settles its type.
pub fn is_constant<C: Constancy>(_: PhantomData<C>) -> bool {
    C::IS_CONSTANT
}

/// Makes two verdicts one.
pub fn same_verdict<C>(_: PhantomData<C>, _: PhantomData<C>) {}

/// A variable of type `T`. Call `__constancy` on `&&&&VariableOf<T>`.
pub struct VariableOf<T: ?Sized>(PhantomData<fn(&T)>);

/// The type of `variable`. It borrows nothing.
pub fn variable_of<T: ?Sized>(_variable: &T) -> VariableOf<T> {
    VariableOf(PhantomData)
}

/// A type of ours that holds nothing which a loop could change.
pub trait Fixed {}

impl Fixed for AgentHandle {}
impl Fixed for Agent {}
impl Fixed for Ctx {}
impl Fixed for Model {}
impl Fixed for Profile {}
impl<R: TypedRole> Fixed for RoleHandle<R> {}
impl<T: Fixed + ?Sized> Fixed for &T {}
impl<T: Fixed> Fixed for Option<T> {}
impl<T: Fixed> Fixed for Vec<T> {}
impl<T: Fixed, const N: usize> Fixed for [T; N] {}

/// The first choice.
#[allow(missing_docs)]
pub trait IsFixed {
    fn __constancy(&self) -> PhantomData<StaysSame> {
        PhantomData
    }
}

impl<T: Fixed + ?Sized> IsFixed for &&&VariableOf<T> {}

/// Plain data. No lock or atomic is `PartialEq`, no cell is `RefUnwindSafe`, no `&mut` is `Clone`, and no `OnceLock`
/// is `Serialize`.
#[allow(missing_docs)]
pub trait IsPlainData {
    fn __constancy(&self) -> PhantomData<StaysSame> {
        PhantomData
    }
}

impl<T: Clone + PartialEq + RefUnwindSafe + Serialize> IsPlainData for &&VariableOf<T> {}

/// Plain data that has no serde. No `OnceLock` is `Hash` either.
#[allow(missing_docs)]
pub trait IsHashedData {
    fn __constancy(&self) -> PhantomData<StaysSame> {
        PhantomData
    }
}

impl<T: Clone + PartialEq + RefUnwindSafe + std::hash::Hash> IsHashedData for &VariableOf<T> {}

/// Anything else.
#[allow(missing_docs)]
pub trait IsOpaque {
    fn __constancy(&self) -> PhantomData<MayChange> {
        PhantomData
    }
}

impl<T: ?Sized> IsOpaque for VariableOf<T> {}
