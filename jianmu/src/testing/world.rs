//! One schedule's simulation: its time, its choices and its record, which outlive the run's crashes.

use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, SystemTime};

use serde_json::Value;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::time::{Instant, sleep};

use super::choices::{Chooser, Disturbance, Random, Site};
use super::ledger::Ledger;
use super::report::{Fault, Violation};
use super::story::Story;
use crate::core::failure::Failure;
use crate::core::future::{Boxed, yield_once};
use crate::core::lock;
use crate::core::simulation::{Body, BodyError, Simulation};

/// A run that has waited for this long is taken to wait for ever.
pub(super) const HORIZON: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// How long a late result or a slow commit takes, if the run has no timer.
const LONG_DELAY: Duration = Duration::from_secs(60 * 60);

/// The least time that Tokio's timers tell apart.
pub(super) const INSTANT: Duration = Duration::from_millis(1);

/// The wall time at which every schedule begins: the start of 2030.
const EPOCH: Duration = Duration::from_secs(1_893_456_000);

pub(super) struct World {
    this: Weak<Self>,
    /// The runtime whose clock the run follows.
    runtime: Handle,
    start: Instant,
    /// Effects' bodies run here, on a clock of its own, so that no timer of the run fires in the middle of one.
    body_runtime: Runtime,
    /// Whether a body is running on `body_runtime`, and has not yet waited for the run's store or host.
    is_in_body: AtomicBool,
    record: Mutex<Record>,
}

/// Which code a new process of the run has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Release {
    /// The test has no deploy.
    Only,
    BeforeDeploy,
    Deployed,
}

/// What has happened in the schedule so far.
pub(super) struct Record {
    pub chooser: Chooser,
    pub ledger: Ledger,
    ids: Random,
    /// `None` for a schedule that is only checked, and not shown.
    pub story: Option<Story>,
    /// How many lines the story would have, even if no story is kept.
    pub story_lines: u64,
    /// The first rule that was broken.
    pub violation: Option<Violation>,
    /// Whether the process has been killed. Until the next one starts, nothing more happens.
    pub is_killed: bool,
    /// Whether several processes are explored, and not one run. Only their writes to the store are disturbed.
    pub has_processes: bool,
    pub release: Release,
    /// How many commits the run has begun.
    pub commits: u64,
    /// When the run's next timer is due, as of its last tick.
    pub next_timer: Option<Instant>,
}

/// A runtime whose clock jumps to the next timer whenever all wait. It has no sockets.
pub(super) fn simulated_runtime() -> std::io::Result<Runtime> {
    Builder::new_current_thread().enable_time().start_paused(true).build()
}

impl World {
    /// The world of a run on `runtime`.
    pub fn new(
        runtime: &Runtime,
        chooser: Chooser,
        seed: u64,
        tells: bool,
    ) -> std::io::Result<Arc<Self>> {
        let body_runtime = simulated_runtime()?;
        let record = Record {
            chooser,
            ledger: Ledger::default(),
            ids: Random(seed),
            story: tells.then(Story::default),
            story_lines: 0,
            violation: None,
            is_killed: false,
            has_processes: false,
            release: Release::Only,
            commits: 0,
            next_timer: None,
        };
        let _in_runtime = runtime.enter();
        Ok(Arc::new_cyclic(|this| Self {
            this: this.clone(),
            runtime: runtime.handle().clone(),
            start: Instant::now(),
            body_runtime,
            is_in_body: false.into(),
            record: Mutex::new(record),
        }))
    }

    pub fn record(&self) -> MutexGuard<'_, Record> {
        lock(&self.record)
    }

    /// The time since the schedule began, on the run's clock.
    pub fn time(&self) -> Duration {
        let _in_runtime = self.runtime.enter();
        self.start.elapsed()
    }

    pub fn choose(
        &self,
        site: Site,
        options: impl IntoIterator<Item = (usize, Option<Disturbance>)>,
    ) -> usize {
        self.record().chooser.choose(site, options)
    }

    /// Adds a line to the story. `text` is called only if there is one, and must not use the record.
    pub fn tell(&self, text: impl FnOnce() -> String) {
        self.add_to_story(|story, time| story.tell(time, text()));
    }

    fn add_to_story(&self, add: impl FnOnce(&mut Story, Duration)) {
        let record = &mut *self.record();
        record.story_lines += 1;
        if let Some(story) = record.story.as_mut().filter(|_| !record.is_killed) {
            add(story, self.time());
        }
    }

    pub fn report(&self, violation: Option<Violation>) {
        let record = &mut *self.record();
        record.violation = record.violation.take().or(violation);
    }

    /// Kills the process, and so never returns.
    pub async fn kill<T>(&self, text: impl FnOnce() -> String) -> T {
        self.tell(text);
        self.record().is_killed = true;
        pending().await
    }

    /// Waits until just after the run's next timer is due, or for [`LONG_DELAY`] if the run has no timer.
    pub async fn sleep_past_next_timer(&self) {
        // The timers around the code that waits are set only as this tick ends.
        yield_once().await;
        let timer = self.record().next_timer;
        sleep(timer.map_or(LONG_DELAY, |due| due - Instant::now() + INSTANT)).await;
    }

    /// Withholds an effect's result for as long as its body `took`, and perhaps for longer.
    async fn deliver(&self, number: usize, took: Duration) {
        const CRASH: usize = 1;
        const LATE: usize = 2;
        let name = self.record().ledger.effect(number).body.name.clone();
        // If the result comes at once, a crash before the next commit is the same.
        let crash = (!took.is_zero()).then_some((CRASH, Some(Disturbance::Crash)));
        let mut halt = HaltNotice { world: self, number, name: Some(&name) };
        let late = (!self.record().has_processes).then_some((LATE, Some(Disturbance::LateResult)));
        match self.choose(Site::Result, crash.into_iter().chain(late)) {
            CRASH => {
                self.kill(|| {
                    format!("* the process is killed before it has the result of `{name}`")
                })
                .await
            }
            LATE => {
                self.tell(|| format!("* the result of `{name}` is late"));
                self.sleep_past_next_timer().await;
            }
            _ if took.is_zero() => {}
            _ => sleep(took).await,
        }
        halt.name = None;
        let record = &mut *self.record();
        record.ledger.deliver(number, record.commits);
    }
}

/// Tells of an effect whose result is dropped on its way.
struct HaltNotice<'a> {
    world: &'a World,
    number: usize,
    name: Option<&'a str>,
}

impl Drop for HaltNotice<'_> {
    fn drop(&mut self) {
        if let Some(name) = self.name {
            self.world.record().ledger.halt(self.number);
            self.world.tell(|| format!("`{name}` is halted before it has its result"));
        }
    }
}

/// Marks the time for which a body is being run whole, which a panic in it ends too.
struct InBody<'a>(&'a AtomicBool);

impl Drop for InBody<'_> {
    fn drop(&mut self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

impl Simulation for World {
    fn unique(&self) -> u64 {
        self.record().ids.next()
    }

    fn wall_time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + EPOCH + self.time()
    }

    fn body_begins(&self, body: Body) -> Option<usize> {
        if self.record().is_killed {
            return None;
        }
        self.record().chooser.note(body.path.as_bytes());
        self.add_to_story(|story, time| match &body.input {
            Value::Null => story.tell(time, format!("`{}` runs at `{}`", body.name, body.path)),
            input => story.tell_value(
                time,
                &format!("`{}` runs at `{}` with", body.name, body.path),
                input,
            ),
        });
        let (number, violation) = self.record().ledger.begin(body);
        self.report(violation);
        Some(number)
    }

    fn run_whole(&self, mut body: Pin<&mut dyn Future<Output = ()>>) -> Option<Duration> {
        // A body inside a body, or one in a task that the run has spawned, cannot block.
        if self.is_in_body.swap(true, Ordering::Relaxed) || tokio::task::try_id().is_some() {
            return None;
        }
        let _in_body = InBody(&self.is_in_body);
        let _in_runtime = self.body_runtime.enter();
        if body.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready() {
            return Some(Duration::ZERO);
        }
        let (start, mut horizon) = (Instant::now(), pin!(sleep(HORIZON)));
        self.body_runtime.block_on(poll_fn(|task| {
            if self.is_in_body.load(Ordering::Relaxed) && body.as_mut().poll(task).is_ready() {
                Poll::Ready(Some(start.elapsed()))
            } else if self.is_in_body.load(Ordering::Relaxed) {
                horizon.as_mut().poll(task).map(|()| None)
            } else {
                Poll::Ready(None)
            }
        }))
    }

    fn body_ends(
        &self,
        number: usize,
        result: Result<Value, BodyError>,
        took: Duration,
    ) -> Boxed<'static, ()> {
        let name = self.record().ledger.effect(number).body.name.clone();
        self.add_to_story(|story, time| match &result {
            Ok(value) => {
                story.tell_value(time, &format!("`{name}` has happened, and gives"), value)
            }
            Err(error) => story.tell(time, format!("`{name}` fails: {}", error.message)),
        });
        self.record().ledger.end(number, result);
        let world = self.this.upgrade();
        Box::pin(async move {
            if let Some(world) = world {
                world.deliver(number, took).await;
            }
        })
    }

    fn waits_for_run(&self) {
        self.is_in_body.store(false, Ordering::Relaxed);
    }

    fn node_fails(&self, is_absent_key: bool, failure: &dyn Fn() -> Failure) {
        if is_absent_key {
            self.report(Some(Fault::AbsentKey.because(failure().to_string())));
        }
        // `story_lines` does not count this line, because a guard may fail on every tick.
        let record = &mut *self.record();
        if let Some(story) = record.story.as_mut().filter(|_| !record.is_killed) {
            story.tell(self.time(), failure().to_string());
        }
    }
}
