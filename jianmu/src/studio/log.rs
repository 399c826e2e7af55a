//! The latest events of a runner, a swarm or a stored run.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use serde::Serialize;
use serde_json::Value;

use crate::core::clock::unix_millis;
use crate::core::event::{Event, EventKind};
use crate::core::hub::Events;
use crate::core::lock;
use crate::host::handle::RunHandle;
use crate::store::StoreError;

const MAX_ENTRIES: usize = 2000;
/// How many entries the page shows.
const MAX_SHOWN: usize = 300;
/// The limit on one field of an event, and on a text that a model is writing.
const MAX_CHARS: usize = 4000;
const MAX_WRITERS: usize = 64;

#[derive(Clone, Serialize)]
struct LogEntry {
    /// The entry's position in this log, from 1.
    number: u64,
    time: u64,
    event: Arc<Value>,
    /// The event's number in its run.
    #[serde(skip)]
    in_run: u64,
    /// The input and output tokens of all events up to this one.
    #[serde(skip)]
    tokens: [u64; 2],
}

#[derive(Default)]
struct Entries {
    latest: VecDeque<LogEntry>,
    count: u64,
    /// What models are writing, by agent and path.
    writing: BTreeMap<(Option<String>, String), String>,
    tokens: [u64; 2],
    /// The number of the last event that has been read from a store.
    last_stored: u64,
}

#[derive(Clone, Default)]
pub(super) struct Log(Arc<Mutex<Entries>>);

/// The entries that the page has not seen yet.
#[derive(Default, Serialize)]
pub(super) struct LogUpdate {
    entries: Vec<LogEntry>,
    count: u64,
    writing: Vec<(String, String)>,
    /// The input and output tokens so far, unless this is one agent's part of a log.
    tokens: Option<[u64; 2]>,
}

impl Log {
    pub fn of(mut events: Events, runtime: &tokio::runtime::Handle) -> Self {
        let log = Self::default();
        let entries = log.0.clone();
        runtime.spawn(async move {
            while let Some(event) = events.recv().await {
                lock(&entries).add(&event);
                tokio::task::coop::consume_budget().await;
            }
        });
        log
    }

    /// Reads the events of a stored run that the log does not have yet.
    pub async fn read_stored(&self, run: &RunHandle) -> Result<(), StoreError> {
        let last = run.info().await?.last_event;
        let after = lock(&self.0).last_stored;
        let mut events = run.events(after);
        while let Some(event) = events.recv_up_to(last).await? {
            let entries = &mut *lock(&self.0);
            // Another page may be reading the same events.
            if event.number() > entries.last_stored {
                entries.last_stored = event.number();
                entries.add(&event);
            }
        }
        Ok(())
    }

    /// The latest entries up to a stored step. `time` is when the step was stored, and `last_event` is the
    /// number of the last event before it. A step from release 0.1.0 has 0 for that.
    pub fn up_to(&self, time: u64, last_event: u64, agent: Option<&str>) -> LogUpdate {
        let entries = lock(&self.0);
        let is_before = |entry: &&LogEntry| {
            entry.time <= time && (last_event == 0 || entry.in_run <= last_event)
        };
        let is_wanted =
            |entry: &&LogEntry| agent.is_none() || entry.event["agent"].as_str() == agent;
        let earlier = entries.latest.iter().rev().filter(is_before).filter(is_wanted);
        let mut earlier = Vec::from_iter(earlier.take(MAX_SHOWN).cloned());
        earlier.reverse();
        let tokens = earlier.last().filter(|_| agent.is_none()).map(|last| last.tokens);
        LogUpdate {
            count: earlier.last().map_or(0, |last| last.number),
            entries: earlier,
            writing: Vec::new(),
            tokens,
        }
    }

    /// What has come after the entry `seen`, from one agent or from all.
    pub fn news(&self, seen: u64, agent: Option<&str>) -> LogUpdate {
        let Entries { latest, count, writing, tokens, .. } = &*lock(&self.0);
        let is_wanted = |by: Option<&str>| agent.is_none() || by == agent;
        let new =
            latest.iter().filter(|it| it.number > seen && is_wanted(it.event["agent"].as_str()));
        let writing = writing.iter().filter(|((by, _), _)| is_wanted(by.as_deref()));
        LogUpdate {
            entries: new.cloned().collect(),
            count: *count,
            writing: writing.map(|((_, path), text)| (path.clone(), text.clone())).collect(),
            tokens: agent.is_none().then_some(*tokens),
        }
    }
}

impl Entries {
    fn add(&mut self, event: &Event) {
        let writer = (event.agent().map(String::from), event.path().to_owned());
        match event.kind() {
            EventKind::Text { text } | EventKind::Reasoning { text } => {
                return self.write(writer, text);
            }
            EventKind::NodeFinished { .. } => return,
            EventKind::Discard {} => {
                self.writing.remove(&writer);
                return;
            }
            EventKind::ModelStarted { .. } | EventKind::ModelFailed { .. } => {
                self.writing.remove(&writer);
            }
            EventKind::ModelFinished { input_tokens, output_tokens, .. } => {
                self.writing.remove(&writer);
                for (sum, tokens) in self.tokens.iter_mut().zip([input_tokens, output_tokens]) {
                    *sum = sum.saturating_add(tokens.unwrap_or(0));
                }
            }
            EventKind::RunFinished { .. } => {
                self.writing.retain(|(agent, _), _| *agent != writer.0)
            }
            _ => {}
        }
        let in_run = event.number();
        let time = unix_millis(event.time());
        let mut event = serde_json::to_value(event).unwrap_or_default();
        if let Some(fields) = event.as_object_mut() {
            for field in fields.values_mut() {
                clip(field);
            }
        }
        self.count += 1;
        self.latest.drain(..(self.latest.len() + 1).saturating_sub(MAX_ENTRIES));
        // A `Missed` has no time of its own.
        let time = time.max(self.latest.back().map_or(0, |last| last.time));
        self.latest.push_back(LogEntry {
            number: self.count,
            time,
            event: event.into(),
            in_run,
            tokens: self.tokens,
        });
    }

    fn write(&mut self, writer: (Option<String>, String), piece: &str) {
        // A halted call sends no last event, so its text stays until newer texts push it out.
        if self.writing.len() >= MAX_WRITERS && !self.writing.contains_key(&writer) {
            self.writing.pop_first();
        }
        let text = self.writing.entry(writer).or_default();
        text.push_str(piece);
        if text.len() > 8 * MAX_CHARS {
            let start = text.char_indices().nth_back(MAX_CHARS).map_or(0, |(start, _)| start);
            *text = format!("…{}", &text[start..]);
        }
    }
}

/// Shortens a field that is longer than [`MAX_CHARS`].
fn clip(field: &mut Value) {
    let text = field.as_str().map_or_else(|| field.to_string(), String::from);
    if let std::borrow::Cow::Owned(start) = crate::text::shorten(&text, MAX_CHARS) {
        *field = format!("{start} ({} bytes in all)", text.len()).into();
    }
}
