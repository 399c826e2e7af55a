//! The rounds of a role's main loop. A round that has ended is forgotten, and a replay starts at the present one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::log::{Address, Log, RECEIVE};
use super::{After, Attempt, Recorder, Scope, State, differs};
use crate::core::encoding::json::Json;
use crate::core::store_error::StoreError;
use crate::journal::record::{Key, Stage as RecordStage};

/// The name of the record of the present round.
const ROUND: &str = "round";

/// The variables that are carried from round to round, by name.
pub(crate) type Variables = BTreeMap<String, Json>;

/// Where a round begins.
#[derive(Default, Serialize, Deserialize)]
struct Start {
    number: u64,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    variables: Variables,
}

/// How far an attempt has come with its loop.
#[derive(Default)]
pub(super) enum Stage {
    #[default]
    Unclaimed,
    /// It has entered the loop. The fields are those that its attempt had then.
    Entered { replay_cost: (u32, bool), may_hold_mail: bool },
}

/// What outlasts an attempt.
#[derive(Default)]
pub(super) struct Memory {
    start: Start,
    /// Whether the present round has come to an effect.
    pub has_effects: bool,
    /// Whether it has taken mail, or come to another operation.
    pub has_operations: bool,
}

impl Recorder {
    fn round_key(&self) -> Key {
        Key { entry: self.entry, name: ROUND.to_owned() }
    }

    /// Whether any attempt has ended a round.
    pub(super) fn has_gone_round(&self, state: &State) -> bool {
        state.rounds.start.number > 0
            || self.shared.journal.table().records.contains_key(&self.round_key())
    }

    /// Whether an earlier release has stored variables for a loop that this attempt has not entered.
    pub(super) fn has_lost_its_loop(&self, state: &State) -> bool {
        if !(self.is_whole_run && matches!(state.attempt.rounds, Stage::Unclaimed)) {
            return false;
        }
        let table = self.shared.journal.table();
        let start = table.records.get(&self.round_key()).and_then(|record| record.result());
        start.and_then(|it| it.decode::<Start>().ok()).is_some_and(|it| !it.variables.is_empty())
    }

    /// Enters the loop, and gives the variables of the round that is under way. Gives `None` if the function is
    /// not the whole of its run, or has entered a loop before; that loop then has no rounds.
    pub fn enter_rounds(&self) -> Result<Option<Variables>, String> {
        let state = &mut *self.state();
        if !self.is_whole_run || matches!(state.attempt.rounds, Stage::Entered { .. }) {
            return Ok(None);
        }
        let Attempt { replay_cost, may_hold_mail, .. } = state.attempt;
        state.attempt.rounds = Stage::Entered { replay_cost, may_hold_mail };
        if let Log::Journal = state.log {
            let table = self.shared.journal.table();
            if let Some(RecordStage::Done(start)) =
                table.records.get(&self.round_key()).map(|it| &it.stage)
            {
                state.rounds.start =
                    start.decode().map_err(|error| format!("its round is unreadable: {error}"))?;
            }
        }
        let number = state.rounds.start.number;
        // What version 1 of the format has recorded is replayed to its end first.
        if number > 0 || !self.is_v1 {
            begin_round(state, number);
        }
        Ok(Some(state.rounds.start.variables.clone()))
    }

    /// The variables with which the present round has begun.
    pub fn carried_variables(&self) -> Variables {
        self.state().rounds.start.variables.clone()
    }

    /// Ends a round, and says whether its work is over. If not, the replay is still on its way.
    pub fn end_round(&self, variables: Variables) -> Result<bool, String> {
        let state = &mut *self.state();
        let journal = &self.shared.journal;
        let scope = state.attempt.scope;
        if scope.round.is_none() {
            if self.has_more_v1_mail(state) {
                return Ok(false);
            }
            state.attempt.unreplayed = (0, 0);
        }
        // A release whose loop had no rounds has taken more mail in this one.
        if state.attempt.unreplayed.1 > 0 {
            return Ok(false);
        }
        if state.attempt.unreplayed.0 > 0 {
            return Err(differs("its loop goes round before it has done all that it had done"));
        }
        let rounds = &mut state.rounds;
        let is_same = |((old_name, old), (name, new)): ((&String, &Json), (&String, &Json))| {
            old_name == name && old.text() == new.text()
        };
        let has_changed = rounds.start.variables.len() != variables.len()
            || !rounds.start.variables.iter().zip(&variables).all(is_same);
        let has_effects = std::mem::take(&mut rounds.has_effects);
        let is_stored = matches!(state.log, Log::Journal);
        if scope.round.is_some() && (has_effects || is_stored) {
            journal.change(|table| table.end_work(self.entry, &scope.of_round().prefix()));
        }
        // A round that has only waited in vain is no reason for a commit.
        if std::mem::take(&mut rounds.has_operations)
            || has_effects
            || has_changed
            || scope.round.is_none()
        {
            rounds.start = Start { number: rounds.start.number + 1, variables };
            if is_stored {
                let start = Json::of(&rounds.start).map_err(StoreError::unencodable);
                journal.keep(self.entry, ROUND.to_owned(), start);
            }
        }
        let number = rounds.start.number;
        state.log.end_round();
        begin_round(state, number);
        Ok(true)
    }

    fn has_more_v1_mail(&self, state: &State) -> bool {
        let count = state.attempt.effects.get(RECEIVE).map_or(0, |uses| uses.count);
        let last =
            Address { scope: Scope::default(), step: None, name: RECEIVE, subject: None, count };
        let next = Address { count: count + 1, ..last };
        // The first look is the quick one.
        !matches!(state.log.read::<serde_json::Value>(self, &next), Ok(None))
            || state.log.has_later(self, &last)
    }
}

fn begin_round(state: &mut State, number: u64) {
    let attempt = &mut state.attempt;
    attempt.scope.round = Some(number);
    attempt.enter(After::Nothing);
    attempt.effects.clear();
    attempt.receives = 0;
    attempt.is_collecting = false;
    attempt.idle_waits = None;
    if let Stage::Entered { replay_cost, may_hold_mail } = attempt.rounds {
        attempt.replay_cost = replay_cost;
        // Only its variables can bring the mail of a forgotten round into this one.
        attempt.may_hold_mail = may_hold_mail || !state.rounds.start.variables.is_empty();
    }
}
