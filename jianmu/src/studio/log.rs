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
/// Of one field of an event, and of a text that is being written.
const MAX_CHARS: usize = 4000;
const MAX_WRITERS: usize = 64;

#[derive(Clone, Serialize)]
struct Entry {
    number: u64,
    time: u64,
    event: Arc<Value>,
    /// The event's number in its run.
    #[serde(skip)]
    in_run: u64,
    /// The tokens that all events up to this one have read and written.
    #[serde(skip)]
    tokens: [u64; 2],
}

#[derive(Default)]
struct Entries {
    latest: VecDeque<Entry>,
    count: u64,
    /// What models are writing, by agent and path.
    writing: BTreeMap<(Option<String>, String), String>,
    tokens: [u64; 2],
    /// The number of the last event that has been read from a store.
    last_stored: u64,
}

#[derive(Clone, Default)]
pub(super) struct Log(Arc<Mutex<Entries>>);

/// What a page has not seen.
#[derive(Default, Serialize)]
pub(super) struct News {
    entries: Vec<Entry>,
    count: u64,
    writing: Vec<(String, String)>,
    /// Read and written, unless this is one agent's part of a log.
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

    /// Adds the events of a stored run that it does not have yet.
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

    /// The latest entries up to a step that was stored at `time`, after the event `last_event`. A step of release 0.1.0
    /// has 0 for that.
    pub fn up_to(&self, time: u64, last_event: u64, agent: Option<&str>) -> News {
        let entries = lock(&self.0);
        let is_before =
            |entry: &&Entry| entry.time <= time && (last_event == 0 || entry.in_run <= last_event);
        let is_wanted = |entry: &&Entry| agent.is_none() || entry.event["agent"].as_str() == agent;
        let earlier = entries.latest.iter().rev().filter(is_before).filter(is_wanted);
        let mut earlier = Vec::from_iter(earlier.take(MAX_SHOWN).cloned());
        earlier.reverse();
        let tokens = earlier.last().filter(|_| agent.is_none()).map(|last| last.tokens);
        News {
            count: earlier.last().map_or(0, |last| last.number),
            entries: earlier,
            writing: Vec::new(),
            tokens,
        }
    }

    /// What has come after the entry `seen`, from one agent or from all.
    pub fn news(&self, seen: u64, agent: Option<&str>) -> News {
        let Entries { latest, count, writing, tokens, .. } = &*lock(&self.0);
        let is_wanted = |by: Option<&str>| agent.is_none() || by == agent;
        let new =
            latest.iter().filter(|it| it.number > seen && is_wanted(it.event["agent"].as_str()));
        let writing = writing.iter().filter(|((by, _), _)| is_wanted(by.as_deref()));
        News {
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
            EventKind::Discard {} => return drop(self.writing.remove(&writer)),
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
        let (in_run, time) = (event.number(), unix_millis(event.time()));
        let mut event = serde_json::to_value(event).unwrap_or_default();
        event.as_object_mut().into_iter().flat_map(|fields| fields.values_mut()).for_each(clip);
        self.count += 1;
        self.latest.drain(..(self.latest.len() + 1).saturating_sub(MAX_ENTRIES));
        // A `Missed` has no time of its own.
        let time = time.max(self.latest.back().map_or(0, |last| last.time));
        self.latest.push_back(Entry {
            number: self.count,
            time,
            event: event.into(),
            in_run,
            tokens: self.tokens,
        });
    }

    fn write(&mut self, writer: (Option<String>, String), piece: &str) {
        // A halted call says no more, so its text has to be pushed out.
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

fn clip(field: &mut Value) {
    let text = field.as_str().map_or_else(|| field.to_string(), String::from);
    if let std::borrow::Cow::Owned(start) = crate::text::shorten(&text, MAX_CHARS) {
        *field = format!("{start} ({} bytes in all)", text.len()).into();
    }
}
