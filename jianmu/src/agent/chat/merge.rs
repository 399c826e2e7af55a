//! Keeping what the host adds to a chat while an async node works on a copy of it.

use super::Chat;
use crate::model::{Message, Role};
use crate::wiring::changes::Merge;

impl Chat {
    /// The messages that it has after those of `original`, unless it lacks some of those.
    fn added_to(&self, original: &Self) -> Option<&[Message]> {
        let (earlier, added) = self.messages.split_at_checked(original.messages.len())?;
        let is_copy = original.memo.inherited(&self.memo) == Some(earlier.len());
        (is_copy || earlier == original.messages()).then_some(added)
    }

    fn has_same_turn(&self, other: &Self) -> bool {
        let Self {
            notes: _,
            messages: _,
            memo: _,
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
        } = self;
        (open, prompt, effects, stop) == (&other.open, &other.prompt, &other.effects, &other.stop)
            && (handoff, context, conversing) == (&other.handoff, &other.context, &other.conversing)
            && (undoable, marks) == (&other.undoable, &other.marks)
            && (*rounds, *repairs, *usage) == (other.rounds, other.repairs, other.usage)
            && (*earlier_tokens, *cut_short) == (other.earlier_tokens, other.cut_short)
    }
}

impl Merge for Chat {
    fn is_unchanged(original: &Self, now: &Self) -> bool {
        now.added_to(original).is_some_and(<[_]>::is_empty)
            && now.notes == original.notes
            && now.has_same_turn(original)
    }

    /// The host's messages come before the node's, as they did in time.
    fn merge(&mut self, original: &Self, now: &Self) -> bool {
        let (Some(ours), Some(_)) = (self.added_to(original), now.added_to(original)) else {
            return false;
        };
        let has_notes = self.notes != original.notes;
        if has_notes && now.notes != original.notes && now.notes != self.notes {
            return false;
        }
        let mut merged = now.clone();
        if has_notes {
            merged.notes.clone_from(&self.notes);
        }
        for (index, message) in (original.messages.len()..).zip(ours) {
            let is_awaited =
                merged.pending_calls().any(|call| message.call_id() == Some(call.id()));
            if self.prompt == Some(index) {
                merged.begin_turn(message.clone());
            } else if is_awaited || message.role() != Role::Tool {
                merged.push(message.clone());
            }
        }
        if self.prompt.is_none() && merged.prompt == original.prompt {
            merged.prompt = None;
        }
        if now.prompt == original.prompt {
            (merged.rounds, merged.repairs) = (self.rounds, self.repairs);
            (merged.earlier_tokens, merged.cut_short) = (self.earlier_tokens, self.cut_short);
            merged.effects = std::mem::take(&mut self.effects);
            merged.stop = self.stop.take();
        }
        merged.undoable.retain(|it| self.undoable.contains(it) || !original.undoable.contains(it));
        if self.handoff != original.handoff {
            merged.handoff = self.handoff.take();
        }
        if self.conversing != original.conversing {
            merged.conversing = std::mem::take(&mut self.conversing);
        }
        // A view knows messages by their positions, and the host's messages may have moved the node's.
        if self.context != original.context
            && self.context.end() <= original.archived() + original.messages.len()
        {
            merged.set_context(std::mem::take(&mut self.context));
        }
        // If both have called a model, neither count of tokens holds the other.
        if self.usage != original.usage {
            if now.usage != original.usage {
                return false;
            }
            merged.usage = self.usage;
        }
        *self = merged;
        true
    }
}
