//! What an attempt leaves for the next one, beside the results of its operations: the mail that a node has taken, and the
//! replies that it has stopped waiting for.

use std::collections::BTreeSet;

use super::log::{Address, Log, MARK, MAX_IN_MEMORY, RECEIVE, Value};
use super::{Recorder, Scope, State};
use crate::core::encoding::json::Json;
use crate::journal::record::{Key, Lifetime, Record, Stage};

/// The start of the name of a record which says that a later attempt may wait for the reply to a request.
const RESERVED_REPLY: &str = "%reply ";

fn reserved_number(key: &Key) -> Option<u64> {
    key.name.rsplit('/').next()?.strip_prefix(RESERVED_REPLY)?.parse().ok()
}

/// Whether the record at `key` reserves a reply.
pub(in crate::journal) fn is_reserved_reply(key: &Key) -> bool {
    reserved_number(key).is_some()
}

impl Recorder {
    /// Whether later attempts at the same work use the results of its writes.
    pub fn is_at_most_once(&self) -> bool {
        self.is_at_most_once
    }

    /// The results of the earlier attempts' operations of this `name`, which this attempt has not come to.
    pub fn earlier_results<T: Value>(&self, name: &str) -> Vec<T> {
        self.state().log.earlier_results(self, name)
    }

    /// The numbers of the waits in which earlier attempts of a node have taken mail.
    pub(super) fn find_earlier_mail(&self) -> BTreeSet<u32> {
        let prefix = format!("{}{MARK}{RECEIVE}#", self.base);
        let table = self.shared.journal.table();
        let earlier = table.within(self.entry, &prefix).filter(|(_, record)| record.is_earlier);
        earlier.filter_map(|(key, _)| key.name[prefix.len()..].parse().ok()).collect()
    }

    /// Gives the wait at `address` the next mail that an earlier attempt has taken. That attempt may have got the mail in
    /// a later wait, after some waits had timed out.
    pub(super) fn move_earlier_mail_to(&self, state: &mut State, address: &Address) {
        let key = address.key(self);
        self.shared.journal.change(|table| {
            let earlier_mail = &mut state.attempt.earlier_mail;
            if !earlier_mail.remove(&address.count)
                && !table.records.contains_key(&key)
                && let Some(count) = earlier_mail.pop_first()
            {
                table.rename(&Address { count, ..*address }.key(self), &key);
            }
        });
    }

    /// Says whether a node's wait of this number may keep its mail. A node with no store that has waited very often is
    /// taken to loop for ever, and forgets the mail that it has finished with.
    pub(super) fn may_keep_mail(&self, state: &mut State, count: u32) -> bool {
        let journal = &self.shared.journal;
        if journal.is_replayed() || count as usize <= MAX_IN_MEMORY {
            return self.is_at_most_once;
        }
        if state.attempt.keeps_mail && matches!(state.log, Log::Journal) {
            journal.change(|table| {
                for start in ["mail ", "wait ", &format!("{MARK}{RECEIVE}#")] {
                    table.end_work(self.entry, &format!("{}{start}", self.base));
                }
            });
        }
        false
    }

    pub(super) fn reserved_reply_key(&self, scope: Scope, request: u64) -> Key {
        let name = format!("{}{}{RESERVED_REPLY}{request}", self.base, scope.prefix());
        Key { entry: self.entry, name }
    }

    /// Notes, until the present work ends, that its next attempt may wait for the reply to the request of this number.
    pub fn reserve_reply(&self, request: u64) {
        let record = Record { lifetime: Lifetime::Work, ..Record::new(Stage::Done(Json::null())) };
        let key = self.reserved_reply_key(self.state().attempt.scope, request);
        self.shared.journal.change(|table| table.put(key, record));
    }

    /// Undoes [`reserve_reply`](Self::reserve_reply).
    pub fn release_reply(&self, request: u64) {
        let key = self.reserved_reply_key(self.state().attempt.scope, request);
        self.shared.journal.change(|table| table.remove(&key));
    }

    /// Undoes every [`reserve_reply`](Self::reserve_reply) of this leaf or function.
    pub fn release_replies(&self) {
        self.shared.journal.change(|table| {
            for key in table.keys_within(self.entry, &self.base) {
                if is_reserved_reply(&key) {
                    table.remove(&key);
                }
            }
        });
    }

    /// The numbers of the requests whose replies are reserved, anywhere in the run.
    pub fn reserved_replies(&self) -> BTreeSet<u64> {
        self.shared.journal.table().records.keys().filter_map(reserved_number).collect()
    }
}
