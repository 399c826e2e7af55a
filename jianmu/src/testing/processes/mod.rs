//! Exploring several processes on one store: workers, or a swarm.

mod machine;
mod store;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Runtime;

use self::machine::{Machines, Program};
pub use self::store::SimulatedStore;
use super::choices::Disturbance;
use super::report::{Counterexample, Report, Violation};
use super::search::{Bounds, ScheduleEnd, Search, Subject};
use super::world::World;
use crate::BoxError;
use crate::store::Commit;

/// Starts a search of the ways in which `count` processes on one store can go.
///
/// Each runs `process`, such as a [`Worker`](crate::Worker) or a clustered swarm, on a runtime of its own. At any
/// write to the store, it may be killed and started again, or frozen until it has lost its runs; or the store may go
/// away for a while. One that returns is started again too.
///
/// `client` is never disturbed. It gives the processes work, waits for that, and returns an error if what they have
/// done is wrong. The explorer settles unknown outcomes truthfully, and watches that no at-most-once effect is
/// repeated. Both get a clone of `W`, the outside world, which is new for each schedule.
///
/// ```
/// use jianmu::prelude::*;
/// use jianmu::testing::{SimulatedStore, explore_processes};
///
/// #[derive(State, Default, serde::Serialize, serde::Deserialize)]
/// struct Order { cents: u32 }
///
/// #[node]
/// fn add_tax(cents: &mut u32) { *cents += *cents / 10; }
///
/// fn worker(store: SimulatedStore) -> jianmu::Worker {
///     jianmu::Worker::new(store).tree("bill", || Runner::new(tree! { <Order> add_tax(&mut cents) }, Order::default()))
/// }
///
/// let process = async |store, ()| worker(store).run(std::future::pending()).await;
/// let client = async |store, ()| {
///     let worker = worker(store);
///     worker.submit("bill", "a", Order { cents: 100 }).await?;
///     worker.join("a").await?;
///     let cents = worker.handle("a").state::<Order>().await?.cents;
///     if cents == 110 { Ok(()) } else { Err("the tax is added once".into()) }
/// };
/// explore_processes(2, process, client).random_schedules(10).run().unwrap();
/// ```
pub fn explore_processes<'a, W, P, C>(
    count: usize,
    process: impl Fn(SimulatedStore, W) -> P + 'a,
    client: impl Fn(SimulatedStore, W) -> C + 'a,
) -> ProcessExplorer<'a, W>
where
    W: Default + Clone,
    P: Future<Output = Result<(), BoxError>> + Send + 'static,
    C: Future<Output = Result<(), BoxError>> + Send + 'static,
{
    let programs = Programs {
        count: count.max(1),
        process: Box::new(move |store, outside| Box::pin(process(store, outside))),
        client: Box::new(move |store, outside| Box::pin(client(store, outside))),
        time_limit: Duration::from_secs(120),
    };
    ProcessExplorer { programs, bounds: Bounds { max_disturbances: 1, ..Bounds::default() } }
}

/// The settings of a search, from [`explore_processes`]. Call [`run`](Self::run) to start it.
#[must_use = "nothing is explored until `run` is called"]
pub struct ProcessExplorer<'a, W> {
    programs: Programs<'a, W>,
    bounds: Bounds,
}

struct Programs<'a, W> {
    count: usize,
    process: Program<'a, W>,
    client: Program<'a, W>,
    time_limit: Duration,
}

impl<W: Default + Clone> Subject for Programs<'_, W> {
    fn run(
        &mut self,
        runtime: &Runtime,
        world: &Arc<World>,
    ) -> (Result<ScheduleEnd, Violation>, Vec<Commit>) {
        (Machines::new(self, runtime, world).run(), Vec::new())
    }
}

impl<W: Default + Clone> ProcessExplorer<'_, W> {
    /// Leaves one sort of disturbance out. The report says so.
    pub fn without(mut self, disturbance: Disturbance) -> Self {
        self.bounds.left_out.push(disturbance);
        self
    }

    /// Tries every schedule with up to this many disturbances. Default: 1.
    pub fn max_disturbances(mut self, count: usize) -> Self {
        self.bounds.max_disturbances = count;
        self
    }

    /// Sets how many schedules the exhaustive search may try before it gives up. Default: 50,000.
    pub fn max_schedules(mut self, count: usize) -> Self {
        self.bounds.max_schedules = count.max(1);
        self
    }

    /// Sets how many random schedules are tried after the exhaustive search. They have more disturbances than
    /// its bound. Default: 200.
    pub fn random_schedules(mut self, count: usize) -> Self {
        self.bounds.random_schedules = count;
        self
    }

    /// Sets how much simulated time the client may take before it counts as never ending. Default: 2 minutes.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.programs.time_limit = limit;
        self
    }

    /// Sets the seed of the ids, and of the random schedules. Default: 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.bounds.seed = seed;
        self
    }

    /// As [`Explorer::run`](super::Explorer::run).
    ///
    /// # Errors
    ///
    /// The first schedule that breaks a rule, made as short as possible.
    pub fn run(mut self) -> Result<Report, Counterexample> {
        Search::new(&mut self.programs, &self.bounds).explore()
    }

    /// As [`Explorer::replay`](super::Explorer::replay).
    ///
    /// # Errors
    ///
    /// As [`Explorer::replay`](super::Explorer::replay).
    pub fn replay(mut self, token: &str) -> Result<Report, Counterexample> {
        Search::new(&mut self.programs, &self.bounds).replay(token)
    }
}

impl<W> fmt::Debug for ProcessExplorer<'_, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProcessExplorer").field("bounds", &self.bounds).finish_non_exhaustive()
    }
}
