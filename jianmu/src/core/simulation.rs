//! Where the engine meets the outside world, and a test can stand in for it.
//!
//! A simulation belongs to a thread. With none, each function here does the real thing.

use std::any::Any;
use std::cell::RefCell;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::BoxError;
use super::failure::{Failure, MayHaveActed, error_chain};
use super::future::Boxed;
use super::safety::Safety;

thread_local! {
    static CURRENT: RefCell<Option<Arc<dyn Simulation>>> = const { RefCell::new(None) };
}

/// The body of a step or of a tool call, as it is about to run.
pub(crate) struct Body {
    pub name: String,
    pub path: String,
    pub idempotency_key: String,
    /// A tool's arguments.
    pub input: Value,
    /// A digest of its name and of what it acts on.
    pub identity: Option<u64>,
    pub safety: Safety,
    pub needs_approval: bool,
}

/// The error of a body.
pub(crate) struct BodyError {
    pub message: String,
    pub may_have_acted: bool,
}

pub(crate) trait Simulation: Any + Send + Sync {
    /// The next of a seeded series of numbers.
    fn unique(&self) -> u64;

    fn wall_time(&self) -> SystemTime;

    /// Notes that a body begins, and numbers it. Gives `None` if the process has been killed.
    fn body_begins(&self, body: Body) -> Option<usize>;

    /// Runs `body` to its end while the run's time stands still, and says how long it took.
    /// Gives `None` if it waits for something outside itself.
    fn run_whole(&self, body: Pin<&mut dyn Future<Output = ()>>) -> Option<Duration>;

    /// Notes a body's result. The future ends when the run is to have that result.
    fn body_ends(
        &self,
        number: usize,
        result: Result<Value, BodyError>,
        took: Duration,
    ) -> Boxed<'static, ()>;

    /// Notes that the code being polled waits for the run's store or host.
    fn waits_for_run(&self);

    /// Notes a node's own failure.
    fn node_fails(&self, is_absent_key: bool, failure: &dyn Fn() -> Failure);
}

pub(crate) fn current() -> Option<Arc<dyn Simulation>> {
    CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
}

/// Makes `simulation` this thread's until the guard is dropped.
pub(crate) fn enter(simulation: Arc<dyn Simulation>) -> impl Drop {
    struct Guard(Option<Arc<dyn Simulation>>);
    impl Drop for Guard {
        fn drop(&mut self) {
            CURRENT.set(self.0.take());
        }
    }
    Guard(CURRENT.replace(Some(simulation)))
}

/// A number that no other call, in this process or another, will give. It is no secret.
pub(crate) fn unique() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    current().map_or_else(|| RandomState::new().hash_one(std::process::id()), |it| it.unique())
}

pub(crate) fn wall_time() -> SystemTime {
    current().map_or_else(tokio_wall_time, |simulation| simulation.wall_time())
}

/// The system's time, moved by as much as a test has moved Tokio's clock. A run that waits in its store then
/// follows that clock, as one in memory does.
fn tokio_wall_time() -> SystemTime {
    let (tokios, real) = (tokio::time::Instant::now().into_std(), std::time::Instant::now());
    let now = SystemTime::now();
    now.checked_add(tokios.saturating_duration_since(real)).unwrap_or(now)
}

/// Runs an effect's `work` so that a crash or a halt comes before all of it or after all of it.
///
/// `encode` gives the result as the journal would store it.
pub(crate) async fn run_body<T>(
    simulation: Arc<dyn Simulation>,
    body: Body,
    work: impl Future<Output = Result<T, BoxError>>,
    encode: impl FnOnce(&T) -> Value,
) -> Result<T, BoxError> {
    let Some(number) = simulation.body_begins(body) else { return std::future::pending().await };
    let mut work = pin!(work);
    let mut finished = None;
    let took = simulation.run_whole(pin!(async { finished = Some(work.as_mut().await) }));
    let result = match finished {
        Some(result) => result,
        None => work.await,
    };
    let encoded = result.as_ref().map(encode).map_err(|error| BodyError {
        message: error_chain(&**error),
        may_have_acted: MayHaveActed::marks(&**error),
    });
    simulation.body_ends(number, encoded, took.unwrap_or_default()).await;
    result
}
