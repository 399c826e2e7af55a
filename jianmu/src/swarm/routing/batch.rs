//! The mail that an agent has collected and not finished with.
//!
//! Only the last piece is in hand. If the agent ends as failed, the earlier pieces must not vanish with its variables.

use std::sync::Weak;

use serde_json::{Map, Value};

use crate::host::Recorder;
use crate::mail::{Mail, MailId};

/// The mail that a function has taken in a row, with no effect in between, or the last mail of a tree. It is not
/// stored, because a replay takes the same mail again.
#[derive(Default)]
pub(in crate::swarm) struct Batch {
    mail: Vec<Mail>,
    /// The recorder of a function whose `#[carry]` variables may hold the mail of forgotten rounds.
    pub carrier: Weak<Recorder>,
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

    /// The `#[carry]` variables that held a list, a map or a struct when the present round began, by name.
    pub fn carried(carrier: &Weak<Recorder>) -> Map<String, Value> {
        let variables = carrier.upgrade().map(|it| it.carried_variables()).unwrap_or_default();
        let values = variables.into_iter().filter_map(|(name, it)| Some((name, it.decode().ok()?)));
        let may_hold_mail = |(_, value): &(String, Value)| match value {
            Value::Array(items) => !items.is_empty(),
            Value::Object(fields) => !fields.is_empty(),
            _ => false,
        };
        values.filter(may_hold_mail).collect()
    }

    /// The id of the first piece, if more mail has come after it.
    pub fn earlier_mail(&self) -> Option<&MailId> {
        self.mail.split_last()?.1.first().map(Mail::id)
    }
}
