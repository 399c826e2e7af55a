//! A tree that runs inside a node or a tool, and is known only then.
//!
//! It shares its run's journal, so its effects and requests are the run's own. Its state and progress
//! are one record there, written in the tick that changes them, and so committed with them.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::Sleep;

use super::carrying::{Carrying, NotCarried};
use super::drive::Options;
use super::skipped;
use crate::carry::counters::{OuterAttempts, loops_of};
use crate::carry::plan::Advice;
use crate::carry::shape::Shape;
use crate::core::encoding::document::Document;
use crate::core::encoding::json::Json;
use crate::core::failure::{Failure, Reason};
use crate::core::outline::Outline;
use crate::core::state::{Scope, State};
use crate::core::status::Status;
use crate::core::store_error::StoreError;
use crate::journal::ctx::Ctx;
use crate::journal::shared::Within;
use crate::journal::slot::{InnerTree, Slot, TreeWaits};
use crate::journal::work::Frame;
use crate::tick::node::{BoxNode, Node};
use crate::tick::progress::{Progress, Saved};
use crate::tick::root::RootTree;
use crate::tick::watch::spans::is_traced;
use crate::tick::work::Work;
use crate::tick::{RunState, TickFlags};

type Ending = Result<(), Failure>;

#[derive(Serialize, Deserialize)]
struct Stored {
    /// Version 1 of the format has the shape here. Later ones keep it for as long as the tree's work.
    #[serde(default, skip_serializing)]
    tree: Option<Json>,
    end: Option<Ending>,
    progress: BTreeMap<String, Json>,
    state: Json,
}

struct Nested<'a, S: 'static> {
    tree: RootTree<S>,
    state: S,
    within: Arc<Within>,
    slot: Slot<'a>,
    in_journal: InnerTree<'a>,
    /// The progress as last stored, less what changes as time passes.
    saved: Option<Vec<(String, Vec<u8>)>>,
    sleep: Option<Pin<Box<Sleep>>>,
    was_idle: bool,
}

impl Ctx {
    /// Runs `root` to its end, and gives its state. After a resume it carries on where it was.
    pub(crate) async fn run_tree<S: State + Serialize + DeserializeOwned>(
        &self,
        root: BoxNode<S>,
        state: S,
    ) -> Result<S, Failure> {
        let mut nested = Nested::new(self, root, state);
        let ending = match nested.resume() {
            Ok(Some(ending)) => ending,
            Ok(None) => poll_fn(|task| nested.poll(task)).await,
            Err(error) => {
                nested.slot.refuse(error);
                std::future::pending().await
            }
        };
        ending.map(|()| nested.state)
    }
}

impl<'a, S: State + Serialize + DeserializeOwned> Nested<'a, S> {
    fn new(cx: &'a Ctx, root: BoxNode<S>, state: S) -> Self {
        Outline::number(0, |outline| root.describe(outline));
        let tree = Outline::describe(false, |outline| root.describe(outline));
        let call_reset = S::__HAS_CALL_KEYS.then(Default::default);
        let within = Arc::new(Within {
            path: cx.path(),
            outer_leaf: cx.running_leaf(),
            tree,
            inherited: cx.inherited.clone(),
            items_identity: cx.items_identity(),
            call_reset,
        });
        let slot = cx.slot("tree");
        let in_journal = InnerTree::new(&slot, cx);
        let frames = vec![Frame::of_tree(in_journal.number)];
        // The time limits around the leaf that it runs in are around its own leaves too.
        let (deadline, saga_step) = (cx.deadline, cx.saga_step);
        let work = Work {
            frames,
            time_limits: 1,
            deadline,
            saga_step,
            loops: loops_of(&within.tree, OuterAttempts::Possible),
            ..Work::default()
        };
        let mut run = RunState {
            work: Some(Box::new(work)),
            has_listeners: true.into(),
            shared: cx.shared.clone().into(),
            within: Some(within.clone()),
            time: cx.shared.time.get().cloned().unwrap_or_default(),
            ..RunState::default()
        };
        if is_traced() {
            run.watch();
        }
        let tree = RootTree { root, run };
        Self { tree, state, within, slot, in_journal, saved: None, sleep: None, was_idle: false }
    }

    /// Takes up what is stored. Says how the tree ended, if it has.
    fn resume(&mut self) -> Result<Option<Ending>, StoreError> {
        let path = self.within.path.clone();
        let refuse = |why: String| StoreError::Value(format!("the tree in `{path}` {why}"));
        let tree = Some(&self.within.tree).filter(|_| self.slot.is_stored());
        if let Some(lack) = tree.and_then(|it| it.unsaved().or_else(|| skipped::find::<S>(it))) {
            return Err(refuse(format!("cannot be stored: {lack}")));
        }
        let unreadable = |error| refuse(format!("cannot be restored: {error}"));
        let stored = self.slot.read().map(|stored| serde_json::from_str::<Stored>(stored.text()));
        let Some(stored) = stored.transpose().map_err(unreadable)? else {
            self.state.__reset(Scope::Run);
            return self.carry_over(None, None).map(|_| None);
        };
        let mut state: S = stored.state.decode().map_err(unreadable)?;
        state.__swap_unstored(&mut self.state);
        self.state = state;
        let part = |(name, json): (String, Json)| (name, json.text().as_bytes().to_vec().into());
        let parts =
            stored.end.is_none().then(|| Document::of(stored.progress.into_iter().map(part)));
        if let Some(parts) = self.carry_over(stored.tree, parts)? {
            let RootTree { root, run } = &mut self.tree;
            run.status = Some(Status::Running);
            let parked = run.shared().parked_for.get().copied().unwrap_or_default();
            Progress::restore(&parts, run, |progress| {
                progress.parked = parked;
                Pin::new(root).persist(progress);
            })?;
        }
        Ok(stored.end)
    }

    /// Moves the tree's work, and its `progress` if it is running, to its present shape. Gives that progress.
    fn carry_over(
        &mut self,
        v1_shape: Option<Json>,
        progress: Option<Document>,
    ) -> Result<Option<Document>, StoreError> {
        if !self.slot.is_stored() {
            return Ok(progress);
        }
        let new = Shape::of(&self.within.tree);
        let new_json = Json::of(&new.to_string()).map_err(StoreError::unencodable)?;
        let mut moved = None;
        match self.in_journal.shape().or(v1_shape) {
            Some(old) if old.text() == new_json.text() => return Ok(progress),
            Some(old) => {
                let carrying = Carrying {
                    old: &Shape::from_stored(old.text().as_bytes())?,
                    new: &new,
                    advice: &Advice::default(),
                    journal: &self.tree.run.shared().journal,
                    nested: Some(self.in_journal.number),
                    progress: progress.as_ref(),
                };
                moved = match carrying.carry(&mut self.state, |_, _| {}) {
                    Ok(carried) => carried.progress,
                    Err(NotCarried::Unfit(error)) => return Err(error),
                    Err(NotCarried::Refused(refusal)) => {
                        return Err(refusal.inside_skill(&self.within.path).into());
                    }
                };
            }
            None => {}
        }
        self.in_journal.set_shape(new_json);
        Ok(moved.map(|moved| Document::of(moved.parts.into_iter())).or(progress))
    }

    fn poll(&mut self, task: &mut Context<'_>) -> Poll<Ending> {
        let (status, flags) = self.tick();
        let ending = match status {
            Status::Running => None,
            Status::Success => Some(Ok(())),
            Status::Failure => Some(Err(self.tree.run.cause.to_failure(&self.within.tree))),
        };
        if let Err(error) = self.save(flags, &ending) {
            self.slot.refuse(error);
        }
        if let Some(ending) = ending {
            return Poll::Ready(ending);
        }
        let asking = self.tree.run.work.as_mut().map(|work| std::mem::take(&mut work.asking));
        let nap = self.tree.nap(flags, Options::default().frame, None);
        self.sleep = None;
        if nap.is_some_and(|nap| nap.is_zero() || self.has_slept(nap, task)) {
            task.waker().wake_by_ref();
        }
        self.in_journal.set_waiting(TreeWaits {
            is_idle: flags.is_idle(),
            is_held: flags.is_held,
            asking: asking.unwrap_or_default(),
            alarm: self.tree.run.wake_at,
            timer_waker: self.sleep.as_ref().map_or(0, |_| task.waker().data().addr()),
            lingering: self.tree.run.lingering_in(0..u32::MAX).max(),
        });
        Poll::Pending
    }

    fn has_slept(&mut self, nap: Duration, task: &mut Context<'_>) -> bool {
        self.sleep.insert(Box::pin(tokio::time::sleep(nap))).as_mut().poll(task).is_ready()
    }

    fn tick(&mut self) -> (Status, TickFlags) {
        self.state.__reset(Scope::Step);
        if self.within.call_reset.as_ref().is_some_and(|due| due.swap(false, Ordering::Relaxed)) {
            self.state.__reset(Scope::Call);
        }
        let is_stopping = self.in_journal.is_stopping();
        let ticked = catch_unwind(AssertUnwindSafe(|| {
            self.tree.tick(&mut self.state, None, |root, state, tick| {
                if !is_stopping {
                    return Pin::new(root).tick(state, tick);
                }
                tick.stop_branch(0, |tick| Pin::new(root).tick(state, tick));
                Status::Running
            })
        }));
        let (status, flags) = ticked.unwrap_or_else(|panic| {
            self.tree.run.cause.reason = Reason::panic(&*panic);
            self.tree.halt(true);
            resume_unwind(panic)
        });
        self.tree.run.status = Some(status);
        (status, flags)
    }

    fn save(&mut self, flags: TickFlags, end: &Option<Ending>) -> Result<(), StoreError> {
        if !self.slot.is_stored() {
            return Ok(());
        }
        let RootTree { root, run } = &mut self.tree;
        let Saved { parts, ticking, entries } = match end {
            None => Progress::save(run, |progress| Pin::new(root).persist(progress))?,
            Some(_) => Saved::default(),
        };
        let steady = parts.iter().filter(|(name, _)| !ticking.contains(name));
        let steady = Some(steady.map(|(name, part)| (name.clone(), part.bytes.clone())).collect());
        // The run may be parked next, so the time that is left of its timeouts must be fresh then.
        let was_idle = std::mem::replace(&mut self.was_idle, flags.is_idle());
        let comes_to_rest = flags.is_idle() && !was_idle;
        if !flags.has_changed && end.is_none() && steady == self.saved && !comes_to_rest {
            return Ok(());
        }
        self.saved = steady;
        let progress = parts.into_iter().map(|(name, part)| (name, part.into())).collect();
        let stored = Json::readable(&self.state)
            .and_then(|state| Json::of(&Stored { tree: None, end: end.clone(), progress, state }));
        let path = &self.within.path;
        let refuse =
            |error| StoreError::Value(format!("the tree in `{path}` cannot be stored: {error}"));
        self.slot.write(stored.map_err(refuse)?, entries);
        Ok(())
    }
}
