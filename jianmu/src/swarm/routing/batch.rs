//! The mail that an agent has collected and not finished with.
//!
//! Only the last piece is in hand. If the agent ends as failed, the earlier pieces must not vanish with its variables.

use crate::mail::{Mail, MailId};

/// The mail that a function has taken in a row, with no effect in between, or the last mail of a tree. It is not
/// stored, because a replay takes the same mail again.
#[derive(Default)]
pub(in crate::swarm) struct Batch {
    mail: Vec<Mail>,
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

    /// The id of the first piece, if more mail has come after it.
    pub fn earlier_mail(&self) -> Option<&MailId> {
        self.mail.split_last()?.1.first().map(Mail::id)
    }
}
