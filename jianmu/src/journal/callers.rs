//! Who has made a model's tool call.
//!
//! Two calls with the same name and arguments need not be the same work, because two agents may serve two customers. So a
//! call can be a repeat only of a call in the same chat, in another attempt at the same turn, or in
//! [another branch](super::neighbours) of a `selector`.

use serde::{Deserialize, Serialize};

use super::ctx::Ctx;
use super::places::Acts;
use super::work::Frame;
use crate::core::description::neighbours::Composite;
use crate::core::digest::digest;

/// The chat and the work that a model's call belongs to. A field that does not apply is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Caller {
    /// The number of the chat. A private chat has the number of the chat that has called its agent.
    pub chat: u64,
    /// An entry that every attempt at the turn gets.
    #[serde(skip_serializing_if = "is_zero")]
    pub(super) work: u64,
    /// For a private chat, a digest of the names of the agents that it is inside.
    #[serde(skip_serializing_if = "is_zero")]
    pub(super) agents: u64,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl Caller {
    /// Whether the record is not of a model's call, or is of a format that does not name the caller.
    pub(super) fn is_unstated(&self) -> bool {
        *self == Self::default()
    }

    /// Whether this caller's call is another attempt at the same call of `earlier`.
    pub(super) fn continues(self, earlier: Self) -> bool {
        let is_same_chat = self.chat != 0 && self.chat == earlier.chat;
        let is_same_work = self.work != 0 && self.work == earlier.work;
        earlier.is_unstated() || (self.agents == earlier.agents && (is_same_chat || is_same_work))
    }
}

/// How the tree can make another attempt at the turn that a leaf runs tools for.
#[derive(Clone, Copy, Default)]
pub(crate) struct TurnAttempts {
    /// The node that lasts for the whole turn: the loop of its rounds, or else the leaf. It is `None` if the turn gets
    /// only one attempt, and no other agent can take it over.
    node: Option<u32>,
}

impl TurnAttempts {
    /// Whether the journal must keep the turn's finished calls, because the next attempt may have a chat that lacks them.
    pub fn keeps_calls(self) -> bool {
        self.node.is_some()
    }
}

impl Ctx {
    /// How the turn of this leaf can get another attempt.
    pub(crate) fn turn_attempts(&self) -> TurnAttempts {
        let Some(tree) = self.tree() else { return TurnAttempts::default() };
        let is_tree_attempted = self.running_leaf().within.is_some() || {
            let table = self.shared.journal.table();
            table.hands_over || table.failed_rounds.is_some()
        };
        let choices =
            tree.neighbours_of(self.node).filter(|it| it.composite == Composite::Fallbacks);
        let mut other_branches = choices.flat_map(|it| it.before.chain(it.after));
        let is_attempted = is_tree_attempted
            || tree.attempted_with(self.node).is_some()
            || other_branches.any(|id| tree.get(id).is_some_and(|node| node.info.uses_ctx));
        TurnAttempts {
            node: is_attempted.then(|| tree.loop_of_turn(self.node).unwrap_or(self.node)),
        }
    }

    /// The caller for a chat that is in a key. `chat` is the chat's number, or 0 if it needs a new one.
    pub(crate) fn caller_in_chat(&self, chat: u64, attempts: TurnAttempts) -> Caller {
        let table = &mut *self.shared.journal.table();
        // A chat can move to another run, whose entries have the same numbers.
        let chat = if chat == 0 { table.counters.nonce.wrapping_add(self.entry) } else { chat };
        let Some(node) = attempts.node.filter(|_| !self.place.is_empty()) else {
            return Caller { chat, ..Caller::default() };
        };
        let is_around_turn = |Frame(id, _): &Frame| {
            !(node..=self.node).contains(id)
                || (*id == node && self.items.iter().any(|item| item.body == node))
        };
        let frames = self.place[..self.place.len() - 1].iter().copied().filter(is_around_turn);
        let place = Vec::from_iter(frames.chain([Frame(node, 0)]));
        let work = match table.places.entry_at(&place) {
            Some(work) => work,
            None if node == self.node => self.entry,
            None => table.new_entry(),
        };
        table.remember_as(work, &place, Acts::Never);
        table.reach(work, self.tree());
        Caller { chat, work, agents: 0 }
    }

    /// The caller for a chat that ends with this code.
    pub(crate) fn caller_in_private_chat(&self) -> Caller {
        if !self.caller.is_unstated() {
            return Caller { agents: digest([self.nesting.as_bytes()]), ..self.caller };
        }
        let agents = digest([&self.scope, &self.prefix(), &self.nesting].map(String::as_bytes));
        self.shared.journal.table().remember_as(self.entry, &self.place, Acts::Never);
        Caller { chat: 0, work: self.entry, agents }
    }

    /// Whether a call of the chat with this number has been set aside.
    pub(crate) fn has_set_aside_call_of(&self, chat: u64) -> bool {
        let table = self.shared.journal.table();
        let mut calls = table.interrupted.iter().filter_map(|key| table.records.get(key));
        calls.any(|call| call.caller.chat == chat)
    }
}
