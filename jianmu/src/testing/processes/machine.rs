//! Running the processes of one schedule in turn, each for a slice of simulated time.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::task::{JoinError, JoinHandle};
use tokio::time::sleep;

use super::Programs;
use super::store::{Condition, Server, SimulatedStore};
use crate::BoxError;
use crate::core::failure::error_chain;
use crate::core::future::Boxed;
use crate::store::Store;
use crate::testing::report::{Fault, Violation};
use crate::testing::search::ScheduleEnd;
use crate::testing::storage::now_or_error;
use crate::testing::world::{World, simulated_runtime};

const SLICE: Duration = Duration::from_millis(20);
/// How long a process that has gone takes to start again.
const DOWNTIME: Duration = Duration::from_millis(300);
/// How long a frozen process keeps its runs, and how long it stands still.
const LEASE: Duration = Duration::from_secs(1);
const FREEZE: Duration = Duration::from_secs(3);
/// How often unknown outcomes are looked for.
const SETTLE_INTERVAL: Duration = Duration::from_millis(200);

type Exit = Result<(), BoxError>;
pub(super) type Program<'a, W> = Box<dyn Fn(SimulatedStore, W) -> Boxed<'static, Exit> + 'a>;

enum Machine {
    Down { until: Duration },
    Up(Process),
}

struct Process {
    runtime: Runtime,
    main: JoinHandle<Exit>,
    store: SimulatedStore,
    /// The time that its own clock has come to.
    clock: Duration,
}

pub(super) struct Machines<'a, 'p, W> {
    programs: &'a Programs<'p, W>,
    /// The client's, whose clock is the schedule's.
    runtime: &'a Runtime,
    world: &'a World,
    server: Arc<Server>,
    outside: W,
}

impl<'a, 'p, W: Default + Clone> Machines<'a, 'p, W> {
    pub fn new(programs: &'a Programs<'p, W>, runtime: &'a Runtime, world: &'a Arc<World>) -> Self {
        world.record().has_processes = true;
        let server = Arc::new(Server::new(world, runtime.handle().clone()));
        Self { programs, runtime, world, server, outside: W::default() }
    }

    pub fn run(&self) -> Result<ScheduleEnd, Violation> {
        let store = SimulatedStore::connect(&self.server, None);
        let client = self.runtime.spawn((self.programs.client)(store, self.outside.clone()));
        let mut machines = Vec::from_iter(
            (0..self.programs.count).map(|_| Machine::Down { until: Duration::ZERO }),
        );
        let mut next_settling = Duration::ZERO;
        while !client.is_finished() {
            let now = self.world.time();
            if now > self.programs.time_limit {
                return Err(Fault::NoEnd.because(format!(
                    "the client is still waiting after {:?}",
                    self.programs.time_limit
                )));
            }
            for (index, machine) in machines.iter_mut().enumerate() {
                self.step(machine, index + 1, now)?;
            }
            let is_frozen = |machine: &Machine| matches!(machine, Machine::Up(it) if it.store.condition() != Condition::Running);
            // What a frozen process was about to do is not known until it has gone on.
            if machines.iter().any(is_frozen) {
                next_settling = now + SETTLE_INTERVAL;
            } else if now >= next_settling {
                next_settling = now + SETTLE_INTERVAL;
                self.settle_unknown_outcomes()?;
            }
            self.runtime.block_on(async { sleep(SLICE).await });
            self.world.record().violation.take().map_or(Ok(()), Err)?;
        }
        let exit = self.runtime.block_on(client).map_err(panic_fault)?;
        exit.map(|()| ScheduleEnd::Finished)
            .map_err(|error| Fault::Property.because(error_chain(&*error)))
    }

    fn step(&self, machine: &mut Machine, number: usize, now: Duration) -> Result<(), Violation> {
        let process = match machine {
            Machine::Up(process) => process,
            Machine::Down { until } if now < *until => return Ok(()),
            Machine::Down { .. } => {
                *machine = Machine::Up(self.start(number, now)?);
                return Ok(());
            }
        };
        if let Condition::Frozen { since } = process.store.condition() {
            if now >= since + LEASE {
                process.store.lose_holds();
            }
            if now < since + FREEZE {
                return Ok(());
            }
            self.world.tell(|| format!("process {number} goes on"));
            process.store.thaw();
        }
        let lag = now.saturating_sub(std::mem::replace(&mut process.clock, now));
        process.runtime.block_on(async {
            tokio::time::advance(lag.saturating_sub(SLICE)).await;
            sleep(SLICE).await;
        });
        if process.main.is_finished() {
            let exit = process.runtime.block_on(&mut process.main).map_err(panic_fault)?;
            self.world.tell(|| match exit {
                Ok(()) => format!("process {number} returns"),
                Err(error) => format!("process {number} fails: {error}"),
            });
        } else if process.store.condition() != Condition::Killed {
            return Ok(());
        }
        *machine = Machine::Down { until: now + DOWNTIME };
        Ok(())
    }

    fn start(&self, number: usize, now: Duration) -> Result<Process, Violation> {
        let runtime =
            simulated_runtime().map_err(|error| Fault::Setup.because(error.to_string()))?;
        let store = SimulatedStore::connect(&self.server, Some(number));
        self.world.tell(|| format!("process {number} starts"));
        let main = {
            let _in_runtime = runtime.enter();
            runtime.spawn((self.programs.process)(store.clone(), self.outside.clone()))
        };
        Ok(Process { runtime, main, store, clock: now })
    }

    fn settle_unknown_outcomes(&self) -> Result<(), Violation> {
        let (store, fault) = (&self.server.memory, |error: crate::store::StoreError| {
            Fault::Store.because(error.to_string())
        });
        for run in now_or_error(store.runs()).map_err(fault)? {
            let requests = now_or_error(store.requests(&run.id)).map_err(fault)?;
            for request in requests.iter().filter(|request| request.kind().settles_effect()) {
                let answer = self.world.record().ledger.truth(request);
                self.world.tell(|| format!("asked \"{request}\", the host answers {answer:?}"));
                now_or_error(store.resolve(&run.id, request.id(), answer)).map_err(fault)?;
            }
        }
        Ok(())
    }
}

fn panic_fault(error: JoinError) -> Violation {
    let message =
        error.try_into_panic().map(|panic| crate::core::failure::panic_message(&*panic).to_owned());
    Fault::Panic.because(message.unwrap_or_else(|error| error.to_string()))
}
