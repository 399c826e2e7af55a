//! Opening a request, and taking the host's answer to it.

use std::sync::atomic::Ordering;

use super::Journal;
use super::record::{Key, Stage, Subject};
use super::table::Table;
use crate::core::clock::Moment;
use crate::core::event::{Event, EventKind};
use crate::core::request::{Answer, AnswerError, Request, RequestKind};

/// A request that is about to be opened.
pub(super) struct Asking<'a> {
    pub kind: RequestKind,
    pub subject: Subject,
    pub note: &'a str,
    /// When a `deadline` around it ends, in milliseconds since 1970.
    pub deadline: Option<u64>,
    /// Whether its node is inside a `shield` or a `saga`.
    pub may_delay_cancel: bool,
}

impl Table {
    /// Makes the record at `key` wait for the host. Listeners are told once the request is stored.
    pub fn open_request(&mut self, key: &Key, asking: Asking<'_>) {
        let Asking { kind, subject, note, deadline, may_delay_cancel } = asking;
        let Subject { path, name, details } = subject;
        self.counters.requests += 1;
        let request = Request {
            id: format!("{:08x}-{}", self.counters.nonce as u32, self.counters.requests),
            kind,
            path,
            name,
            details,
            key: self.seed_of(key).to_key(self.counters.nonce),
            note: note.to_owned(),
            deadline,
            may_delay_cancel,
        };
        let stage = self.announce_request(request);
        self.set_stage(key, stage);
    }

    /// Tells the listeners of `request` once it is stored. Gives the stage of a record that waits for its answer.
    pub fn announce_request(&mut self, request: Request) -> Stage {
        let flush = self.flush(true);
        let event = EventKind::Requested { request: request.clone() };
        self.events.push((flush, Event::new(request.path.clone(), event)));
        Stage::Asked { request: Box::new(request), answer: None, flush }
    }

    /// The requests that have no answer, each with the flush that stores it.
    fn unanswered(&self) -> impl Iterator<Item = (&Request, u64)> {
        self.requests.values().filter_map(|key| match &self.records.get(key)?.stage {
            Stage::Asked { request, answer: None, flush } => Some((&**request, *flush)),
            _ => None,
        })
    }

    /// Whether a time limit around this request has run out, though no tick has withdrawn it yet.
    fn is_late(&self, id: &str) -> bool {
        let Some(key) = self.requests.get(id).filter(|key| !self.unknown.contains(key)) else {
            return false;
        };
        let is_open = matches!(self.records[key].stage, Stage::Asked { answer: None, .. });
        is_open && self.expiries.get(&key.entry).is_some_and(Moment::has_passed)
    }

    /// Records an answer. Says whether it is new.
    fn answer(&mut self, id: &str, answer: Answer) -> Result<bool, AnswerError> {
        let key = self.requests.get(id).cloned();
        let stage = key.as_ref().and_then(|key| Some(&mut self.records.get_mut(key)?.stage));
        let (Some(key), Some(Stage::Asked { request, answer: earlier, .. })) = (&key, stage) else {
            return match self.answered.iter().find(|(request, _)| request.id == id) {
                Some((request, earlier)) => request.admit(&answer, Some(earlier), false),
                None => Err(AnswerError::NotOpen(id.to_owned())),
            };
        };
        if !request.takes(&answer, earlier.as_ref(), true)? {
            return Ok(false);
        }
        *earlier = Some(answer.clone());
        self.must_wake = true;
        if request.kind.settles_effect() {
            let event = EventKind::answered(request, &answer);
            self.events.push((0, Event::new(request.path.clone(), event)));
            self.report_dropped_signal(key, &answer);
            self.settle(key, answer);
        }
        Ok(true)
    }
}

impl Journal {
    /// Whether any request has no answer.
    pub fn has_open_requests(&self) -> bool {
        self.has_asked.load(Ordering::Relaxed) && self.table().unanswered().next().is_some()
    }

    /// The requests that have no answer, oldest first. One is shown only once it is stored.
    pub fn open_requests(&self) -> Vec<Request> {
        let table = self.table();
        let stored = table.unanswered().filter(|(_, flush)| *flush <= table.flushes.stored);
        let mut open = Vec::from_iter(stored.map(|(request, _)| request.clone()));
        sort_by_age(&mut open);
        open
    }

    /// Refuses an answer that comes after a time limit around its request has run out.
    pub fn check_in_time(&self, id: &str) -> Result<(), AnswerError> {
        if self.table().is_late(id) { Err(AnswerError::NotOpen(id.to_owned())) } else { Ok(()) }
    }

    /// The latest answers that the run has acted on, by the ids of their requests.
    pub fn used_answers(&self) -> Vec<(String, Answer)> {
        let table = self.table();
        table
            .answered
            .iter()
            .map(|(request, answer)| (request.id.clone(), answer.clone()))
            .collect()
    }

    /// Takes an answer to a run that has no store.
    pub fn answer(&self, id: &str, answer: Answer) -> Result<(), AnswerError> {
        self.change(|table| table.answer(id, answer)).map(drop)
    }

    /// Takes answers that the store has accepted. Says whether a time limit had run out around any.
    pub fn take_answers(&self, answers: impl IntoIterator<Item = (String, Answer)>) -> bool {
        self.change(|table| {
            let mut was_any_late = false;
            for (id, answer) in answers {
                let is_late = table.is_late(&id);
                // One that is refused here is for a request that has since been acted on or withdrawn.
                was_any_late |= table.answer(&id, answer) == Ok(true) && is_late;
            }
            was_any_late
        })
    }

    /// Notes that the requests of these entries are withdrawn at `moment`, unless they are sooner.
    pub fn expire_at(&self, entries: &[u64], moment: &Moment) {
        let expiries = &mut self.table().expiries;
        for entry in entries {
            if expiries.get(entry).is_none_or(|other| moment.is_before(other)) {
                expiries.insert(*entry, moment.clone());
            }
        }
    }

    /// Forgets when requests expire, because the run's timeouts stand still.
    pub fn clear_expiries(&self) {
        self.table().expiries.clear();
    }

    /// Whether the next tick may withdraw a request because its time is up.
    pub fn has_expired_requests(&self) -> bool {
        self.has_open_requests() && self.table().expiries.values().any(Moment::has_passed)
    }
}

/// An id ends in a rising number.
pub(super) fn sort_by_age(requests: &mut [Request]) {
    requests.sort_by_key(|request| {
        request.id.rsplit('-').next().and_then(|number| number.parse::<u64>().ok())
    });
}
