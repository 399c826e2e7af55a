//! Copying a chat at the cost of its new messages, since an async node works on a copy in every round.

use std::sync::atomic::{AtomicU64, Ordering};

use super::Chat;
use crate::model::size::Size;

/// Cached facts about the messages, which spare each round a walk over the whole history. They are not
/// stored.
#[derive(Debug)]
pub(in crate::agent) struct Memo {
    /// How many messages were in the last request that the model answered.
    pub answered: usize,
    /// How many messages of the model's view have been measured, and their size.
    pub measured: (usize, Size),
    /// Identifies this copy of the chat. While the id stays the same, messages are only appended.
    branch: u64,
    /// The branch that this chat was copied from, and how many messages that branch had then.
    fork: Option<(u64, usize)>,
}

impl Default for Memo {
    fn default() -> Self {
        static BRANCHES: AtomicU64 = AtomicU64::new(0);
        Self {
            answered: 0,
            measured: Default::default(),
            branch: BRANCHES.fetch_add(1, Ordering::Relaxed),
            fork: None,
        }
    }
}

impl Memo {
    /// How many messages this chat copied from the chat of `other`, if it is a copy of that chat.
    pub(super) fn inherited(&self, other: &Self) -> Option<usize> {
        self.fork.filter(|(branch, _)| *branch == other.branch).map(|(_, count)| count)
    }
}

impl PartialEq for Memo {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Clone for Chat {
    fn clone(&self) -> Self {
        let mut copy = Self::new();
        copy.clone_from(self);
        copy
    }

    /// An async node's buffer is an earlier copy of the same chat, so only the new messages are copied.
    fn clone_from(&mut self, source: &Self) {
        let Self {
            notes,
            messages,
            open,
            prompt,
            effects,
            undoable,
            marks,
            rounds,
            repairs,
            usage,
            earlier_tokens,
            cut_short,
            stop,
            handoff,
            context,
            conversing,
            memo,
        } = source;
        let known = self.memo.inherited(memo).or(memo.inherited(&self.memo)).unwrap_or(0);
        let rest = self.messages[known..].iter().zip(&messages[known..]);
        let shared = known + rest.take_while(|(ours, theirs)| ours.ptr_eq(theirs)).count();
        let fork = Some((memo.branch, messages.len()));
        self.memo =
            Memo { answered: memo.answered, measured: memo.measured, fork, ..Memo::default() };
        self.messages.catch_up(messages, shared);
        self.open.clone_from(open);
        self.notes.clone_from(notes);
        self.handoff.clone_from(handoff);
        if self.context != *context {
            self.context.clone_from(context);
        }
        if self.conversing != *conversing {
            self.conversing.clone_from(conversing);
        }
        if self.effects != *effects {
            self.effects.clone_from(effects);
        }
        if self.undoable != *undoable {
            self.undoable.clone_from(undoable);
        }
        if self.marks != *marks {
            self.marks.clone_from(marks);
        }
        self.stop.clone_from(stop);
        self.earlier_tokens = *earlier_tokens;
        self.cut_short = *cut_short;
        self.prompt = *prompt;
        self.rounds = *rounds;
        self.repairs = *repairs;
        self.usage = *usage;
    }
}
