//! Acting on what has come to a run's inbox: orders, and signals that set keys.

use std::collections::BTreeSet;

use super::handle::Pace;
use super::header::InboxProgress;
use super::runner::Runner;
use crate::core::event::{Event, EventKind};
use crate::core::signal::{InboxEntry, SentSignal, SignalType};
use crate::core::state::State;
use crate::journal::shared::Shared;

impl Shared {
    /// Tells of a signal that is passed over because it does not fit its type.
    pub fn report_unreadable(&self, signal: &str, error: &serde_json::Error) {
        tracing::warn!(run = self.journal.run_id(), signal, "a signal does not fit its type");
        let kind =
            || EventKind::SignalUnreadable { signal: signal.to_owned(), error: error.to_string() };
        self.events.send(|| Event::new(String::new(), kind()));
    }
}

impl<S: State> Runner<S> {
    /// The names of the signals that it takes, sorted. A name that two types share is there twice.
    pub(crate) fn signals(&self) -> Vec<&'static str> {
        let tree = self.tree.run.shared.get().and_then(|shared| shared.tree.get());
        let types = S::__SIGNALS.iter().chain(tree.iter().flat_map(|tree| &tree.signals));
        let distinct = BTreeSet::from_iter(types.map(|signal| (signal.name, (signal.id)())));
        distinct.into_iter().map(|(name, _)| name).collect()
    }

    /// Goes through the new entries of the inbox, in order.
    #[cold]
    pub(super) fn sort_arrivals(&mut self) {
        let shared = self.tree.run.shared().clone();
        let arrived = shared.with_inbox(|inbox| std::mem::take(&mut inbox.arrived));
        for (position, entry) in arrived {
            match entry {
                InboxEntry::Signal(signal) => {
                    self.sort_signal(position, signal, &shared);
                    continue;
                }
                InboxEntry::Cancel => self.controls().cancel(),
                InboxEntry::Pause => self.set_stored_pause(true),
                InboxEntry::Resume => self.set_stored_pause(false),
            }
            shared.with_inbox(|inbox| inbox.mark_taken(position));
        }
    }

    fn inbox_progress(&mut self) -> Option<&mut InboxProgress> {
        self.attachment.as_mut().map(|attachment| &mut attachment.inbox)
    }

    pub(super) fn set_stored_pause(&mut self, is_paused: bool) {
        self.controls().set_pace(if is_paused { Pace::Paused } else { Pace::Free });
        if let Some(progress) = self.inbox_progress() {
            progress.is_paused = is_paused;
        }
    }

    fn sort_signal(&mut self, position: u64, signal: SentSignal, shared: &Shared) {
        let name = signal.name.as_str();
        let is_among = |types: &[SignalType]| types.iter().any(|it| it.name == name);
        let sets_key = is_among(S::__SIGNALS);
        let has_node = shared.tree.get().is_some_and(|tree| is_among(&tree.signals));
        let has_set_key = self.inbox_progress().is_some_and(|it| position <= it.last_applied);
        if sets_key && !has_set_key {
            if let Err(error) =
                self.state_mut().__set_by_signal(name, signal.value.text(), signal.request)
            {
                return shared.report_unreadable(name, &error);
            }
            // A signal that waits for a `receive` too must not set its key again after a resume.
            if let Some(progress) = self.inbox_progress().filter(|_| has_node) {
                progress.last_applied = position;
            }
        }
        if sets_key && !has_node {
            shared.with_inbox(|inbox| inbox.mark_taken(position));
            shared
                .events
                .send(|| Event::new(String::new(), EventKind::SignalTaken { signal: signal.name }));
        } else {
            shared.with_inbox(|inbox| inbox.keep(position, signal));
        }
    }
}
