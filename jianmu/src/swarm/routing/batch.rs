//! The mail that an agent has collected and not finished with.
//!
//! Only the last piece is in hand. If the agent ends as failed, the earlier pieces must not vanish with its variables.

use crate::mail::{Mail, MailId};

/// The mail that a function has taken in a row, with no effect in between, or the last mail of a tree. It is not
/// stored, because a replay takes the same mail again.
#[derive(Default)]
pub(in crate::swarm) struct Batch {
    mail: Vec<Mail>,
    /// The first piece of the batch in which mail last became a dead letter, and how often that has happened in that batch.
    dead_letters: Option<(MailId, u32)>,
}

impl Batch {
    /// Notes a wait for mail, which `continues` the batch or begins a new one.
    pub fn begin_wait(&mut self, continues: bool) {
        if !continues {
            self.mail.clear();
        }
    }

    pub fn add(&mut self, mail: Option<&Mail>) {
        self.mail.extend(mail.cloned());
    }

    pub fn take(&mut self) -> Vec<Mail> {
        std::mem::take(&mut self.mail)
    }

    /// Notes that the last piece is to become a dead letter. Gives how many pieces have now failed behind the same earlier
    /// mail, or 0 if there is no earlier mail.
    pub fn count_dead_letter(&mut self) -> u32 {
        let [first, _, ..] = &self.mail[..] else { return 0 };
        let earlier = self.dead_letters.take().filter(|(id, _)| id == first.id());
        let count = earlier.map_or(1, |(_, count)| count + 1);
        self.dead_letters = Some((first.id().clone(), count));
        count
    }
}
