//! How far an agent has come with its mail. In a stored run, this commits with the state.

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::sending::Outgoing;
use crate::host::WorkMark;
use crate::mail::{Mail, MailId};

/// The names under which a run keeps its ledger, and the mail that it has passed over.
pub(in crate::swarm) const LEDGER: &str = "ledger";
pub(in crate::swarm) const KEPT: &str = "kept/";

/// The name under which a run keeps the highest number that has come from the sender `origin`.
pub(in crate::swarm) fn highest_name(origin: &str) -> String {
    format!("from/{origin}")
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::swarm) struct Ledger {
    /// The position of the last mail that has been taken, kept or dropped.
    pub cursor: u64,
    /// When the latest such mail was sent, in milliseconds since 1970. It is 0 if that is not known.
    #[serde(skip_serializing_if = "is_default")]
    pub latest_time: u64,
    /// The length of the chain that the agent's own mail continues.
    pub hops: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub opening: Opening,
    pub sent: u64,
    pub spawned: u64,
    pub restarts: u32,
    /// How many pre-emptions it has acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub preemptions: u64,
    /// The numbers of the requests whose replies are waited for.
    pub awaited: Vec<u64>,
    /// Those of `awaited` whose waits have been halted, and whose replies are reserved for another attempt.
    #[serde(skip_serializing_if = "is_default")]
    pub halted: BTreeSet<u64>,
    /// Whether it has received any mail.
    #[serde(skip_serializing_if = "is_default")]
    pub has_had_mail: bool,
    pub in_hand: Option<InHand>,
    /// The last mail in hand that became a dead letter. A replay passes over it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dropped: Option<MailId>,
    /// The first piece of the last batch in which mail has become a dead letter, and how often that has happened there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failing_batch: Option<Box<(MailId, u32)>>,
    pub outbox: VecDeque<Outgoing>,
}

/// The mail that was received last. Waiting for the next settles it.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::swarm) struct InHand {
    pub mail: Mail,
    pub failures: u32,
    /// Whether the agent is to receive it again.
    pub is_returned: bool,
    pub is_answered: bool,
    /// Whether a tree has had mail before it, or a function may still hold earlier mail in its variables.
    #[serde(default, skip_serializing_if = "is_default")]
    pub follows_mail: bool,
    /// The idempotency key of the tool call by which a model has read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub read_by: Option<String>,
    /// Where a tree's work on it began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub work: Option<Box<WorkMark>>,
}

/// The code that waits for mail.
#[derive(Clone, Copy)]
pub(in crate::swarm) enum Receiver<'a> {
    /// A node of a tree, whose work on the mail begins at this mark.
    Node(&'a WorkMark),
    Function {
        may_hold_mail: bool,
    },
}

/// What an agent did first.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::swarm) enum Opening {
    #[default]
    Nothing,
    Sent,
    Received,
}

/// How code goes through its mail. It decides whether what the code sends next continues a chain of hops, which
/// is capped so that agents cannot answer each other for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::swarm) enum MailPattern {
    /// It answers whatever comes, and nothing but its mail can end that.
    Serves,
    /// It loops, and may be handing out jobs: that is taken to be so if it spoke first, or hears from its child.
    Loops,
    /// It takes a bounded amount of mail, so it cannot keep an exchange going.
    Finite,
}

impl Ledger {
    /// Puts new mail in hand.
    pub fn take_in_hand(&mut self, mail: &Mail, mail_pattern: MailPattern, receiver: Receiver<'_>) {
        let (work, follows_mail) = match receiver {
            Receiver::Node(work) => (Some(Box::new(work.clone())), self.has_had_mail),
            Receiver::Function { may_hold_mail } => (None, may_hold_mail),
        };
        self.has_had_mail = true;
        let is_first = self.opening == Opening::Nothing;
        if is_first {
            self.opening = Opening::Received;
        }
        let is_leading = match mail_pattern {
            MailPattern::Serves => false,
            MailPattern::Loops => self.opening == Opening::Sent || mail.0.is_to_parent,
            MailPattern::Finite => !is_first,
        };
        if !is_leading {
            self.hops = mail.hops();
        }
        self.in_hand = Some(InHand {
            mail: mail.clone(),
            failures: 0,
            is_returned: false,
            is_answered: false,
            read_by: None,
            follows_mail,
            work,
        });
    }

    /// Counts a dead letter behind the mail `first` of the same batch, and gives the count.
    pub fn count_dead_letter_behind(&mut self, first: MailId) -> u32 {
        let earlier = self.failing_batch.take().filter(|batch| batch.0 == first);
        let count = earlier.map_or(1, |batch| batch.1.saturating_add(1));
        self.failing_batch = Some(Box::new((first, count)));
        count
    }

    pub fn stop_awaiting(&mut self, request: u64) {
        self.awaited.retain(|other| *other != request);
        self.halted.remove(&request);
    }

    /// Ends the work on the mail in hand. Says whether there was any.
    pub fn settle(&mut self) -> bool {
        self.in_hand.take_if(|held| !held.is_returned).is_some()
    }

    /// Whether the mail at `position` lies behind the cursor. After a power cut, a store that `gives_positions_again`
    /// can have new mail there. `highest` is the highest number that has come from the mail's sender.
    pub fn has_passed(
        &self,
        position: u64,
        mail: &Mail,
        gives_positions_again: bool,
        highest: impl FnOnce() -> Option<u64>,
    ) -> bool {
        let is_new = || {
            (self.latest_time > 0 && mail.0.time > self.latest_time)
                || (mail.0.may_repeat && Some(mail.id().number) > highest())
        };
        position <= self.cursor && !(gives_positions_again && is_new())
    }
}
