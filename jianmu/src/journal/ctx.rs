//! What a node or a tool can learn of the run that it is in.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use tokio::time::Instant;

use super::callers::Caller;
use super::handlers::FailedSteps;
use super::hidden::RunningLeaf;
use super::record::Seed;
use super::recorder::Recorder;
use super::shared::{Inherited, Shared, Within};
use super::work::Frame;
use crate::core::description::{Description, Item};
use crate::core::event::{Event, EventKind};
use crate::core::lock;
use crate::core::safety::Safety;

/// A node's or a tool's link to its run. Declare a `&Ctx` parameter to get one.
pub struct Ctx {
    pub(crate) shared: Arc<Shared>,
    pub(crate) node: u32,
    pub(crate) items: Vec<Item>,
    /// The journal's number for this entry of the node.
    pub(crate) entry: u64,
    /// The effects that this code is inside, each followed by `/`.
    pub(crate) scope: String,
    /// The names of the agents that this code is inside, each after a `/`.
    pub(super) nesting: String,
    within: Option<Arc<Within>>,
    pub(crate) inherited: Inherited,
    /// Where its leaf is, for later attempts to find its entry by. It is empty inside an effect.
    pub(crate) place: Vec<Frame>,
    /// A digest of the keys that its node only reads, or of the arguments of the tool that it is inside.
    pub(crate) inferred_input: u64,
    /// Whether its node reads a key that the tree writes, and whose generic type gives no digest.
    pub(crate) has_unseen_input: bool,
    /// What the tree says of the node's effects.
    pub(crate) marking: Option<Safety>,
    /// When the soonest `deadline` around it ends, in milliseconds since 1970.
    pub(crate) deadline: Option<u64>,
    /// The idempotency key of the effect that it is inside, and the number of that effect's claim.
    pub(crate) seed: Option<Seed>,
    pub(crate) outer: Option<u64>,
    /// A digest of the `for_each` items that it is inside.
    pub(crate) items_identity: Option<u64>,
    /// The entry of the innermost step of a saga that it is inside.
    pub(crate) saga_step: Option<u64>,
    /// Whether it is inside a tool call that a model has made.
    pub(super) is_in_models_call: bool,
    /// Who has made that call, or the call that is about to run here.
    pub(crate) caller: Caller,
    attempt: Attempt,
}

/// What one run of the code from its top has come to.
#[derive(Default)]
struct Attempt {
    uses: Mutex<BTreeMap<String, Uses>>,
    failed_steps: Mutex<FailedSteps>,
    work: Mutex<PresentWork>,
    /// Made at the code's first operation, such as a send. From then on, it counts the effects too.
    recorder: OnceLock<Arc<Recorder>>,
    /// The extension that the code asks for at every operation.
    extension: OnceLock<Arc<dyn Any + Send + Sync>>,
}

/// What the code has done with its present mail, or in its present round.
#[derive(Default)]
struct PresentWork {
    /// The [prefix](Ctx::prefix) of that work.
    prefix: String,
    /// A digest of its questions and their answers.
    answers: u64,
    /// When it came to its first effect or question.
    start: Option<Instant>,
}

/// How often effects of one name have come up.
#[derive(Clone, Copy, Default)]
pub(crate) struct Uses {
    pub count: u32,
    /// How many have failed since the last one that was counted. Those are not in `count`.
    pub failures: u64,
}

impl Ctx {
    /// The inferred input of a node that reads no key.
    pub(crate) const NO_INPUT: u64 = 0;

    fn new(shared: Arc<Shared>, node: u32, entry: u64) -> Self {
        Self {
            shared,
            node,
            items: Vec::new(),
            entry,
            scope: String::new(),
            nesting: String::new(),
            within: None,
            inherited: Vec::new(),
            place: Vec::new(),
            inferred_input: Self::NO_INPUT,
            has_unseen_input: false,
            marking: None,
            deadline: None,
            seed: None,
            outer: None,
            items_identity: None,
            saga_step: None,
            is_in_models_call: false,
            caller: Caller::default(),
            attempt: Attempt::default(),
        }
    }

    /// The context of the leaf `node`, of the run's own tree or of one `within` it.
    pub(crate) fn of_leaf(shared: Arc<Shared>, within: Option<Arc<Within>>, node: u32) -> Self {
        let inherited = within.iter().flat_map(|within| within.inherited.clone()).collect();
        let mut cx = Self { within, inherited, ..Self::new(shared, node, 0) };
        cx.marking = cx.tree().and_then(|tree| tree.marking(node));
        cx
    }

    /// Readies it for another run of its leaf's code, from the top.
    pub(crate) fn begin_attempt(&mut self) {
        self.attempt = Attempt::default();
    }

    /// A context that belongs to no run, for calling a node or a tool from a unit test. Its steps
    /// simply run.
    pub fn for_test() -> Self {
        let shared = Shared::new();
        let entry = shared.journal.new_entry();
        Self::new(shared, 0, entry)
    }

    /// The id under which the run is attached to a store, if it is.
    pub fn run_id(&self) -> Option<&str> {
        self.shared.journal.run_id()
    }

    /// The path of this node, such as `sequence/retry/fetch`.
    pub fn path(&self) -> String {
        self.shared.path(self.within.as_deref(), self.node, &self.items) + &self.nesting
    }

    /// The value of type `T` that the host gave to [`Runner::extension`](crate::Runner::extension).
    pub fn extension<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.shared.extension()
    }

    /// As [`extension`](Self::extension), with no lock after the first call. It serves one type, whose value is
    /// never replaced.
    pub(crate) fn frequent_extension<T: Any + Send + Sync>(&self) -> Option<&T> {
        let value = match self.attempt.extension.get() {
            Some(value) => value,
            None => {
                let found = self.extension::<T>()?;
                self.attempt.extension.get_or_init(|| found)
            }
        };
        value.downcast_ref()
    }

    /// Tells the run's listeners something of your own, as [`EventKind::Custom`].
    pub fn announce(&self, name: &str, payload: impl Into<serde_json::Value>) {
        self.emit(|| EventKind::Custom { name: name.to_owned(), payload: payload.into() });
    }

    /// The innermost value of type `T` that the code around this has passed down.
    pub(crate) fn inherited<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.inherited.iter().rfind(|value| value.is::<T>())?.clone().downcast().ok()
    }

    /// The same place, for a future that must own its context. It counts its effects afresh.
    pub(crate) fn copy(&self) -> Self {
        Self {
            scope: self.scope.clone() + &self.prefix(),
            place: self.place.clone(),
            ..self.copy_outline()
        }
    }

    /// The same place, for a value that must own its context. Both count their effects together.
    pub(crate) fn alias(&self) -> Self {
        let attempt = Attempt { recorder: self.recorder().clone().into(), ..Attempt::default() };
        Self {
            scope: self.scope.clone(),
            place: self.place.clone(),
            attempt,
            ..self.copy_outline()
        }
    }

    /// A copy with no scope and no place.
    fn copy_outline(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            items: self.items.clone(),
            scope: String::new(),
            nesting: self.nesting.clone(),
            within: self.within.clone(),
            inherited: self.inherited.clone(),
            place: Vec::new(),
            attempt: Attempt::default(),
            ..*self
        }
    }

    /// The context of the code inside an effect.
    pub(crate) fn inside(
        &self,
        scope: String,
        seed: Seed,
        outer: Option<u64>,
        input: Option<u64>,
    ) -> Self {
        let inferred_input = input.unwrap_or(Self::NO_INPUT);
        Self {
            scope,
            seed: Some(seed),
            outer,
            inferred_input,
            has_unseen_input: false,
            marking: None,
            ..self.copy_outline()
        }
    }

    /// Whether this is the context of a leaf that calls the function `name`, and of nothing inside that.
    pub(crate) fn is_leaf(&self, name: &str) -> bool {
        self.scope.is_empty()
            && self.tree().and_then(|tree| tree.get(self.node)).is_some_and(|node| {
                node.info.kind == name || (node.loaded.is_some() && node.name == name)
            })
    }

    pub(crate) fn running_leaf(&self) -> RunningLeaf {
        let Self { entry, node, is_in_models_call, .. } = *self;
        RunningLeaf { entry, node, within: self.within.clone(), is_in_models_call }
    }

    /// Whether its leaf's `port` is given a constant.
    pub(crate) fn has_constant(&self, port: &str) -> bool {
        self.tree().is_some_and(|tree| tree.is_constant(self.node, port))
    }

    pub(crate) fn tree(&self) -> Option<&Description> {
        self.within.as_ref().map(|within| &within.tree).or_else(|| self.shared.tree.get())
    }

    /// The context of an agent of this name that is called from here.
    pub(crate) fn nested(&self, name: &str) -> Self {
        Self { nesting: format!("{}/{name}", self.nesting), ..self.copy() }
    }

    fn with_uses<T>(&self, name: &str, change: impl FnOnce(&mut Uses) -> T) -> T {
        let uses = &mut *lock(&self.attempt.uses);
        match self.attempt.recorder.get() {
            Some(recorder) => recorder.with_uses(name, change),
            None => change(uses.entry(name.to_owned()).or_default()),
        }
    }

    /// Counts one more effect of this name, from 1.
    pub(crate) fn count_use(&self, name: &str) -> Uses {
        self.with_uses(name, |uses| {
            uses.count = uses.count.saturating_add(1);
            Uses { count: uses.count, failures: std::mem::take(&mut uses.failures) }
        })
    }

    /// Takes back the last use of this name, which has failed after so many earlier `failures`.
    pub(crate) fn uncount_use(&self, name: &str, failures: u64) {
        self.with_uses(name, |uses| {
            *uses =
                Uses { count: uses.count.saturating_sub(1), failures: failures.saturating_add(1) };
        });
    }

    fn present_work(&self) -> MutexGuard<'_, PresentWork> {
        let (prefix, mut work) = (self.prefix(), lock(&self.attempt.work));
        if work.prefix != prefix {
            *work = PresentWork { prefix, ..PresentWork::default() };
        }
        work
    }

    /// A digest of the questions of the code's present work and of their answers, in any order. It is 0 if there are none.
    pub(super) fn answers(&self) -> u64 {
        self.present_work().answers
    }

    pub(super) fn add_to_answers(&self, digest: u64) {
        let mut work = self.present_work();
        work.answers = work.answers.wrapping_add(digest);
    }

    pub(super) fn start_of_work(&self) -> Instant {
        *self.present_work().start.get_or_insert_with(Instant::now)
    }

    /// Takes the effects that have just failed, for an effect of this `safety` that may handle them.
    pub(crate) fn take_failures_before(&self, safety: Safety) -> FailedSteps {
        let none = FailedSteps::default();
        if safety == Safety::Harmless { none } else { self.replace_failed_steps(none) }
    }

    /// Notes that the effect `name` has failed too, after those `before` it.
    pub(crate) fn note_failure_after(&self, before: FailedSteps, name: &str) {
        let mut failed = if before.is_empty() { self.replace_failed_steps(before) } else { before };
        failed.add(name.to_owned());
        self.replace_failed_steps(failed);
    }

    /// Notes how a model call has ended. One that succeeds makes up for the model calls that have failed.
    pub(crate) fn note_model_call(&self, has_failed: bool) {
        const NAME: &str = "a model call";
        let mut failed = self.replace_failed_steps(FailedSteps::default());
        if has_failed {
            failed.add(NAME.to_owned())
        } else {
            failed.remove(NAME)
        }
        self.replace_failed_steps(failed);
    }

    /// Sets the steps that have just failed. Gives those that were set before.
    fn replace_failed_steps(&self, steps: FailedSteps) -> FailedSteps {
        match self.attempt.recorder.get() {
            Some(recorder) => recorder.replace_failed_steps(steps),
            None => std::mem::replace(&mut lock(&self.attempt.failed_steps), steps),
        }
    }

    /// The recorder of this attempt's operations.
    pub(crate) fn recorder(&self) -> &Arc<Recorder> {
        self.attempt.recorder.get().unwrap_or_else(|| {
            let uses = &mut *lock(&self.attempt.uses);
            self.attempt.recorder.get_or_init(|| {
                let recorder = Recorder::new(self, std::mem::take(uses), false);
                recorder
                    .replace_failed_steps(std::mem::take(&mut lock(&self.attempt.failed_steps)));
                recorder
            })
        })
    }

    /// The recorder, if the code has made an operation.
    pub(crate) fn recorder_in_use(&self) -> Option<Arc<Recorder>> {
        self.attempt.recorder.get().cloned()
    }

    /// Makes this the context of a function that is the whole of its run. `earlier` is the recorder of the last
    /// attempt, which is kept if that attempt was at the same work.
    pub(crate) fn record_whole_run(&mut self, earlier: Option<Arc<Recorder>>) -> Arc<Recorder> {
        let recorder = earlier.filter(|earlier| earlier.entry == self.entry);
        let recorder = recorder.unwrap_or_else(|| Recorder::new(self, BTreeMap::new(), true));
        self.attempt.recorder = recorder.clone().into();
        recorder
    }

    /// What sets the effects of the present mail, or of the present round, apart from the others.
    pub(super) fn prefix(&self) -> String {
        self.attempt.recorder.get().map(|it| it.prefix()).unwrap_or_default()
    }

    pub(crate) fn items_identity(&self) -> Option<u64> {
        self.items_identity
    }

    pub(crate) fn emit(&self, kind: impl FnOnce() -> EventKind) {
        self.shared.events.send(|| Event::new(self.path(), kind()));
    }

    /// Returns once the keys marked `reset = "call"` have been reset, which takes a tick.
    pub(crate) async fn reset_call_keys(&self) {
        let nested = self.within.as_ref().and_then(|within| within.call_reset.as_ref());
        let flags = [self.shared.call_reset.get(), nested];
        flags
            .iter()
            .flatten()
            .for_each(|due| due.store(true, std::sync::atomic::Ordering::Relaxed));
        if flags.iter().any(Option::is_some) {
            crate::core::future::yield_once().await;
        }
    }
}

impl fmt::Debug for Ctx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ctx").field("path", &self.path()).finish_non_exhaustive()
    }
}
