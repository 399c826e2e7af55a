//! Numbering events, and passing them on to their readers and to the store.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use tokio::sync::broadcast;
use tokio::sync::broadcast::error::{RecvError, TryRecvError};

use super::clock::unix_millis;
use super::event::{Event, EventKind};
use super::lock;
use super::simulation::wall_time;

/// How many events a reader may fall behind before it misses some.
const BACKLOG: usize = 4096;

/// The sending side.
#[derive(Debug, Default)]
pub(crate) struct Hub {
    channel: OnceLock<Channel>,
    /// An agent's events go to its swarm's hub instead, under its id.
    outer: OnceLock<(Arc<Hub>, Arc<str>)>,
    last_number: AtomicU64,
    log: OnceLock<Box<Log>>,
}

#[derive(Debug)]
struct Channel {
    sender: broadcast::Sender<Event>,
    /// Each reader that wants models' requests holds a clone.
    request_interest: Arc<()>,
}

/// What a stored run's events need.
#[derive(Debug)]
struct Log {
    run: Arc<str>,
    /// Whether all events are stored. A reply to a signal always is.
    keeps_all: bool,
    has_unstored: AtomicBool,
    unstored: Mutex<Vec<Event>>,
}

impl Hub {
    pub fn subscribe(&self) -> Events {
        let channel = self.channel.get_or_init(|| Channel {
            sender: broadcast::Sender::new(BACKLOG),
            request_interest: Arc::default(),
        });
        Events {
            receiver: channel.sender.subscribe(),
            offer: Arc::downgrade(&channel.request_interest),
            request_interest: None,
        }
    }

    pub fn forward(&self, outer: Arc<Self>, agent: Arc<str>) {
        let _ = self.outer.set((outer, agent));
    }

    /// The id of the agent whose events these are.
    pub fn agent(&self) -> Option<&str> {
        self.outer.get().map(|(_, agent)| &**agent)
    }

    /// Makes these the events of the stored run `run`, whose stored events end at `last_number`.
    pub fn attach(&self, run: &str, last_number: u64, keeps_all: bool) {
        self.last_number.fetch_max(last_number, Ordering::Relaxed);
        let (has_unstored, unstored) = Default::default();
        self.log.get_or_init(|| Log { run: run.into(), keeps_all, has_unstored, unstored }.into());
    }

    pub fn last_number(&self) -> u64 {
        self.last_number.load(Ordering::Relaxed)
    }

    pub fn has_unstored(&self) -> bool {
        self.log.get().is_some_and(|log| log.has_unstored.load(Ordering::Acquire))
    }

    pub fn take_unstored(&self) -> Vec<Event> {
        let Some(log) = self.log.get().filter(|_| self.has_unstored()) else { return Vec::new() };
        let unstored = &mut *lock(&log.unstored);
        log.has_unstored.store(false, Ordering::Release);
        std::mem::take(unstored)
    }

    /// The channel, if anyone reads it.
    fn listened_channel(&self) -> Option<&Channel> {
        let hub = self.outer.get().map_or(self, |(hub, _)| hub);
        hub.channel.get().filter(|channel| channel.sender.receiver_count() > 0)
    }

    pub fn has_readers(&self) -> bool {
        self.listened_channel().is_some()
    }

    /// Builds the event only if someone reads it, or it is to be stored.
    pub fn send(&self, event: impl FnOnce() -> Event) {
        let is_stored = self.log.get().is_some_and(|log| log.keeps_all);
        if is_stored || self.has_readers() {
            self.publish(event(), is_stored);
        }
    }

    /// Sends an event that a stored run stores, whatever its settings.
    pub fn send_stored(&self, event: Event) {
        self.publish(event, true);
    }

    /// Sends a model's request, which is as long as its chat, only if some reader wants it.
    pub fn send_request(&self, event: impl FnOnce() -> Event) {
        if self.listened_channel().is_some_and(|it| Arc::strong_count(&it.request_interest) > 1) {
            let mut event = event();
            event.number = self.last_number.load(Ordering::Relaxed);
            event.time = unix_millis(wall_time());
            self.broadcast(event);
        }
    }

    fn publish(&self, mut event: Event, is_stored: bool) {
        let log = self.log.get().filter(|_| is_stored);
        // The lock keeps the stored events in the order of their numbers.
        let unstored = log.map(|log| lock(&log.unstored));
        event.number = self.last_number.fetch_add(1, Ordering::Relaxed) + 1;
        event.time = unix_millis(wall_time());
        let Some((log, mut unstored)) = log.zip(unstored) else { return self.broadcast(event) };
        if self.has_readers() {
            self.broadcast(event.clone());
        }
        unstored.push(event);
        log.has_unstored.store(true, Ordering::Release);
    }

    fn broadcast(&self, mut event: Event) {
        event.run = self.log.get().map(|log| log.run.clone());
        if let Some((_, agent)) = self.outer.get() {
            event = event.of(Some(agent.clone()));
        }
        if let Some(channel) = self.listened_channel() {
            // The last reader may have left since the check.
            let _ = channel.sender.send(event);
        }
    }
}

/// A reader of a runner's events, from [`Runner::events`](crate::Runner::events).
///
/// The run never waits for it. If it falls more than 4,096 events behind, it gets
/// [`EventKind::Missed`] in place of the oldest.
#[derive(Debug)]
pub struct Events {
    receiver: broadcast::Receiver<Event>,
    /// What [`Self::with_requests`] takes up.
    offer: Weak<()>,
    request_interest: Option<Arc<()>>,
}

impl Events {
    /// Makes this reader also get [`EventKind::ModelRequest`], with all the messages of each model call.
    #[must_use]
    pub fn with_requests(self) -> Self {
        Self { request_interest: self.offer.upgrade(), ..self }
    }

    /// Waits for the next event. Gives `None` once the runner is dropped and all are read.
    pub async fn recv(&mut self) -> Option<Event> {
        loop {
            match self.receiver.recv().await {
                Ok(event) if self.wants(&event) => return Some(event),
                Ok(_) => {}
                Err(RecvError::Lagged(count)) => return Some(Event::missed(count)),
                Err(RecvError::Closed) => return None,
            }
        }
    }

    /// The next event, if one has already happened.
    pub fn try_recv(&mut self) -> Option<Event> {
        loop {
            match self.receiver.try_recv() {
                Ok(event) if self.wants(&event) => return Some(event),
                Ok(_) => {}
                Err(TryRecvError::Lagged(count)) => return Some(Event::missed(count)),
                Err(TryRecvError::Empty | TryRecvError::Closed) => return None,
            }
        }
    }

    fn wants(&self, event: &Event) -> bool {
        self.request_interest.is_some() || !matches!(event.kind(), EventKind::ModelRequest { .. })
    }
}
