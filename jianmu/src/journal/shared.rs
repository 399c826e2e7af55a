//! What a runner shares with its nodes' futures.

use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Waker;
use std::time::Duration;

use super::Journal;
use super::hidden::RunningLeaf;
use super::inbox::{Added, Inbox};
use crate::core::board::Board;
use crate::core::clock::Time;
use crate::core::description::{Description, Item};
use crate::core::hub::Hub;
use crate::core::lock;
use crate::core::signal::{SentSignal, SignalError, check_key};
use crate::core::store_error::StoreError;
use crate::core::wake::WakeFlag;

/// What the code around a node or a tool passes down to it, outermost first.
pub(crate) type Inherited = Vec<Arc<dyn Any + Send + Sync>>;

/// A tree that runs inside a node or a tool of the run.
pub(crate) struct Within {
    /// The path of that node.
    pub path: String,
    pub outer_leaf: RunningLeaf,
    pub tree: Description,
    pub inherited: Inherited,
    /// A digest of the `for_each` items that that node is inside.
    pub items_identity: Option<u64>,
    /// As that of `Shared`, for its own state.
    pub call_reset: Option<AtomicBool>,
}

/// Made on first need, so that a tree of sync nodes never has one.
pub(crate) struct Shared {
    pub wake_flag: Arc<WakeFlag>,
    pub waker: Waker,
    /// Set before any node gets a `Ctx`.
    pub tree: OnceLock<Description>,
    extensions: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
    pub events: Arc<Hub>,
    pub journal: Journal,
    /// For how long the run has been paused, in all. Its timeouts leave that out.
    paused_nanos: AtomicU64,
    /// Present if the state has keys to reset for each model call; true while a reset is due.
    pub call_reset: OnceLock<AtomicBool>,
    inbox: Mutex<Option<Box<Inbox>>>,
    /// Whether the inbox has entries that the runner has not looked at. It spares a tick the lock.
    pub has_arrivals: AtomicBool,
    /// The runner's clock, for the trees that run inside its leaves. Set before any node gets a `Ctx`.
    pub time: OnceLock<Time>,
    /// How long the run had waited in its store when it was attached.
    pub parked_for: OnceLock<Duration>,
    /// Set from the restart of a stored run until its next end.
    pub is_restarted: AtomicBool,
    /// Set when the tree is halted and that will not be stored, so that a resume finds it running.
    pub is_abandoned: AtomicBool,
    /// Set from a handle's cancel until the tick that acts on it.
    pub is_cancel_pending: AtomicBool,
    /// Set while a branch is ticked that has lost its race.
    pub is_beaten: AtomicBool,
    /// The keys of the state that serde skips, once the run is attached.
    pub unstored_keys: OnceLock<&'static [&'static str]>,
    /// Where the run is stored, once it is. Only the runner's floor knows the type.
    pub home: OnceLock<Arc<dyn Any + Send + Sync>>,
    /// Set by the first viewer.
    pub board: OnceLock<Arc<Board>>,
}

impl Shared {
    pub fn new() -> Arc<Self> {
        let wake_flag = Arc::new(WakeFlag::default());
        let events = Arc::new(Hub::default());
        Arc::new(Self {
            waker: Waker::from(wake_flag.clone()),
            wake_flag,
            tree: OnceLock::new(),
            unstored_keys: OnceLock::new(),
            extensions: Mutex::default(),
            journal: Journal::new(events.clone()),
            events,
            paused_nanos: 0.into(),
            call_reset: OnceLock::new(),
            inbox: Mutex::default(),
            has_arrivals: false.into(),
            time: OnceLock::new(),
            parked_for: OnceLock::new(),
            is_restarted: false.into(),
            is_abandoned: false.into(),
            is_cancel_pending: false.into(),
            is_beaten: false.into(),
            home: OnceLock::new(),
            board: OnceLock::new(),
        })
    }

    #[inline]
    pub fn paused_time(&self) -> Duration {
        Duration::from_nanos(self.paused_nanos.load(Ordering::Relaxed))
    }

    pub fn add_paused_time(&self, time: Duration) {
        let total = self.paused_time().saturating_add(time).as_nanos();
        self.paused_nanos.store(total.try_into().unwrap_or(u64::MAX), Ordering::Relaxed);
    }

    /// Reads or changes the inbox, which is made on first need.
    pub fn with_inbox<T>(&self, work: impl FnOnce(&mut Inbox) -> T) -> T {
        work(lock(&self.inbox).get_or_insert_default())
    }

    /// Gives a signal to a run that is in no store. Gives `false` if `key` has been used before.
    pub fn add_signal(&self, signal: SentSignal, key: Option<&str>) -> Result<bool, StoreError> {
        key.map_or(Ok(()), check_key)?;
        match self.with_inbox(|inbox| inbox.add(signal, key)) {
            Added::Full => Err(SignalError::InboxFull(String::new()).into()),
            Added::Duplicate => Ok(false),
            Added::New => {
                self.has_arrivals.store(true, Ordering::Release);
                self.waker.wake_by_ref();
                Ok(true)
            }
        }
    }

    /// Whether entries have come to the inbox since this was last asked.
    #[inline]
    pub fn take_has_arrivals(&self) -> bool {
        self.has_arrivals.load(Ordering::Relaxed) && self.has_arrivals.swap(false, Ordering::AcqRel)
    }

    pub fn extension<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        lock(&self.extensions).iter().find(|value| value.is::<T>())?.clone().downcast().ok()
    }

    pub fn set_extension(&self, value: Arc<dyn Any + Send + Sync>) {
        let extensions = &mut *lock(&self.extensions);
        extensions.retain(|other| (**other).type_id() != (*value).type_id());
        extensions.reserve_exact(1);
        extensions.push(value);
    }

    pub fn path(&self, within: Option<&Within>, node: u32, items: &[Item]) -> String {
        match within {
            Some(Within { path, tree, .. }) => format!("{path}/{}", tree.path(node, items)),
            None => self.tree.get().map(|tree| tree.path(node, items)).unwrap_or_default(),
        }
    }
}
