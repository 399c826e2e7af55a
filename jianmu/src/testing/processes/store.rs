//! One process's connection to the store of a schedule. Each write is a chance for something to go wrong.

use std::fmt;
use std::sync::{Arc, Mutex, Weak};
use std::task::Waker;
use std::time::Duration;

use async_trait::async_trait;
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::core::lock;
use crate::store::{
    Claim, Commit, Delivered, Delivery, EventBatch, Hold, Memory, Release, RunInfo, Step, StepInfo,
    Store, StoreError, Subscription, Swap, Topic,
};
use crate::testing::choices::{Disturbance, Site};
use crate::testing::storage::now_or_error;
use crate::testing::world::World;
use crate::{Answer, Request, RequestKind};

const OUTAGE: Duration = Duration::from_secs(2);

const CRASH_BEFORE: usize = 1;
const CRASH_AFTER: usize = 2;
const FREEZE: usize = 3;
const OUTAGE_BEFORE: usize = 4;
const OUTAGE_AFTER: usize = 5;

/// The store that all processes share.
pub(super) struct Server {
    pub memory: Memory,
    /// It is weak, since the world has a runtime, which no task may drop.
    world: Weak<World>,
    /// The runtime whose clock says when a run is due.
    clock: Handle,
    away_until: Mutex<Duration>,
}

impl Server {
    pub fn new(world: &Arc<World>, clock: Handle) -> Self {
        Self {
            memory: Memory::new(),
            world: Arc::downgrade(world),
            clock,
            away_until: Mutex::default(),
        }
    }

    fn now(&self) -> Duration {
        self.world.upgrade().map(|world| world.time()).unwrap_or_default()
    }

    fn call<T>(&self, call: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
        let _on_own_clock = self.clock.enter();
        now_or_error(call)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Condition {
    Running,
    Frozen { since: Duration },
    Killed,
}

/// The store that [`explore_processes`](crate::testing::explore_processes) gives a process. It keeps mail too.
#[derive(Clone)]
pub struct SimulatedStore(Arc<Connection>);

struct Connection {
    server: Arc<Server>,
    /// The number of its process. The client has none, and is never disturbed.
    process: Option<usize>,
    condition: watch::Sender<Condition>,
    holds: Mutex<Vec<(String, Weak<dyn Hold>)>>,
}

fn away() -> StoreError {
    StoreError::backend("the explorer has taken the store away")
}

impl SimulatedStore {
    pub(super) fn connect(server: &Arc<Server>, process: Option<usize>) -> Self {
        let condition = watch::Sender::new(Condition::Running);
        Self(Arc::new(Connection {
            server: server.clone(),
            process,
            condition,
            holds: Mutex::default(),
        }))
    }

    pub(super) fn condition(&self) -> Condition {
        *self.0.condition.borrow()
    }

    pub(super) fn thaw(&self) {
        self.0.condition.send_replace(Condition::Running);
    }

    /// Takes its runs away, as the end of a lease does.
    pub(super) fn lose_holds(&self) {
        for (run, hold) in std::mem::take(&mut *lock(&self.0.holds)) {
            if hold.upgrade().is_some_and(|hold| hold.stands()) {
                self.memory().revoke(&run);
            }
        }
    }

    fn memory(&self) -> &Memory {
        &self.0.server.memory
    }

    /// Waits while the process is frozen, and for ever once it is killed.
    async fn reach(&self) -> Result<(), StoreError> {
        let Connection { server, process, condition, .. } = &*self.0;
        if self.condition() != Condition::Running {
            let _ =
                condition.subscribe().wait_for(|condition| *condition == Condition::Running).await;
        }
        let is_away = process.is_some() && server.now() < *lock(&server.away_until);
        if is_away { Err(away()) } else { Ok(()) }
    }

    async fn look<T>(
        &self,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        self.reach().await?;
        self.0.server.call(call)
    }

    /// `what` says what is written, for the story.
    async fn write<T>(
        &self,
        what: &str,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        self.reach().await?;
        let option = self.disturb(what);
        if matches!(option, CRASH_BEFORE | FREEZE | OUTAGE_BEFORE) {
            self.reach().await?;
        }
        let result = self.0.server.call(call);
        self.reach().await?;
        result
    }

    fn disturb(&self, what: &str) -> usize {
        let Connection { server, process, condition, .. } = &*self.0;
        let Some((world, number)) = server.world.upgrade().zip(*process) else { return 0 };
        let options = [
            (CRASH_BEFORE, Disturbance::Crash),
            (CRASH_AFTER, Disturbance::Crash),
            (FREEZE, Disturbance::Freeze),
            (OUTAGE_BEFORE, Disturbance::Outage),
            (OUTAGE_AFTER, Disturbance::Outage),
        ];
        let option = world.choose(Site::Commit, options.map(|(option, sort)| (option, Some(sort))));
        let when =
            if matches!(option, CRASH_AFTER | OUTAGE_AFTER) { "just after" } else { "before" };
        match option {
            CRASH_BEFORE | CRASH_AFTER => {
                world.tell(|| format!("* process {number} is killed {when} it stores {what}"));
                condition.send_replace(Condition::Killed);
            }
            FREEZE => {
                world.tell(|| format!("* process {number} is frozen before it stores {what}"));
                condition.send_replace(Condition::Frozen { since: world.time() });
            }
            OUTAGE_BEFORE | OUTAGE_AFTER => {
                world.tell(|| {
                    format!("* the store goes away {when} process {number} stores {what}")
                });
                *lock(&server.away_until) = world.time() + OUTAGE;
            }
            _ => {}
        }
        option
    }

    fn wrap(&self, run: &str, hold: Box<dyn Hold>) -> Box<dyn Hold> {
        let hold = Arc::<dyn Hold>::from(hold);
        lock(&self.0.holds).push((run.to_owned(), Arc::downgrade(&hold)));
        Box::new(SimulatedHold { store: self.clone(), run: run.to_owned(), hold })
    }
}

impl fmt::Debug for SimulatedStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SimulatedStore").field("process", &self.0.process).finish_non_exhaustive()
    }
}

#[async_trait]
impl Store for SimulatedStore {
    async fn hold(&self, run: &str) -> Result<Box<dyn Hold>, StoreError> {
        Ok(self.wrap(run, self.look(self.memory().hold(run)).await?))
    }

    async fn runs(&self) -> Result<Vec<RunInfo>, StoreError> {
        self.look(self.memory().runs()).await
    }

    async fn run(&self, run: &str) -> Result<Option<RunInfo>, StoreError> {
        self.look(self.memory().run(run)).await
    }

    async fn history(&self, run: &str) -> Result<Vec<StepInfo>, StoreError> {
        self.look(self.memory().history(run)).await
    }

    async fn load(&self, run: &str, step: Option<u64>) -> Result<Vec<Step>, StoreError> {
        self.look(self.memory().load(run, step)).await
    }

    async fn compact(&self, run: &str, snapshot: Step) -> Result<(), StoreError> {
        self.write(&format!("a snapshot of `{run}`"), self.memory().compact(run, snapshot)).await
    }

    async fn requests(&self, run: &str) -> Result<Vec<Request>, StoreError> {
        self.look(self.memory().requests(run)).await
    }

    async fn resolve(&self, run: &str, request: &str, answer: Answer) -> Result<(), StoreError> {
        let open = self.0.server.call(self.memory().requests(run)).unwrap_or_default();
        let approval =
            open.iter().find(|it| it.id() == request && it.kind() == RequestKind::Approval);
        if let Some(approval) = approval
            && !matches!(answer, Answer::Deny(_))
            && let Some(world) = self.0.server.world.upgrade()
        {
            world.record().ledger.approve(approval);
        }
        self.write(&format!("an answer for `{run}`"), self.memory().resolve(run, request, answer))
            .await
    }

    async fn deliver(&self, run: &str, delivery: Delivery) -> Result<Delivered, StoreError> {
        self.write(&format!("a signal for `{run}`"), self.memory().deliver(run, delivery)).await
    }

    async fn inbox(&self, run: &str, after: u64) -> Result<Vec<(u64, Vec<u8>)>, StoreError> {
        self.look(self.memory().inbox(run, after)).await
    }

    async fn events(
        &self,
        run: &str,
        after: u64,
        limit: usize,
    ) -> Result<Vec<EventBatch>, StoreError> {
        self.look(self.memory().events(run, after, limit)).await
    }

    async fn wake(&self, run: &str, tells_owner: bool) -> Result<(), StoreError> {
        self.write(&format!("that `{run}` is due"), self.memory().wake(run, tells_owner)).await
    }

    fn subscribe(&self, run: &str, topic: Topic, waker: Waker) -> Option<Subscription> {
        self.memory().subscribe(run, topic, waker)
    }

    async fn count_active(&self, queues: &[String], limit: u64) -> Result<u64, StoreError> {
        self.look(self.memory().count_active(queues, limit)).await
    }

    async fn records(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        self.look(self.memory().records(prefix)).await
    }

    async fn swap_records(&self, swaps: Vec<Swap>) -> Result<bool, StoreError> {
        let what = format!("the record {}", swaps.first().map_or("", |swap| &swap.key));
        self.write(&what, self.memory().swap_records(swaps)).await
    }

    async fn enqueue(&self, run: &str, queue: &str) -> Result<(), StoreError> {
        self.write(&format!("that `{run}` is queued"), self.memory().enqueue(run, queue)).await
    }

    async fn claim(
        &self,
        queues: &[String],
        limit: usize,
        max_crashes: u32,
    ) -> Result<Vec<Claim>, StoreError> {
        let claims = self.look(self.memory().claim(queues, limit, max_crashes)).await?;
        let wrap = |Claim { run, queue, crashes, reason, hold }| {
            let hold = self.wrap(&run, hold);
            Claim::new(run, queue, crashes, reason, hold)
        };
        Ok(claims.into_iter().map(wrap).collect())
    }

    async fn wait_for_work(&self, seen: u64) -> u64 {
        self.memory().wait_for_work(seen).await
    }
}

struct SimulatedHold {
    store: SimulatedStore,
    run: String,
    hold: Arc<dyn Hold>,
}

#[async_trait]
impl Hold for SimulatedHold {
    async fn commit(&self, commit: Commit) -> Result<(), StoreError> {
        self.store
            .write(
                &format!("step {} of `{}`", commit.step.number, self.run),
                self.hold.commit(commit),
            )
            .await
    }

    async fn answers(&self) -> Result<Vec<(String, Answer)>, StoreError> {
        self.store.look(self.hold.answers()).await
    }

    async fn add_events(&self, events: EventBatch) -> Result<(), StoreError> {
        self.store.write(&format!("events of `{}`", self.run), self.hold.add_events(events)).await
    }

    async fn delete(&self) -> Result<(), StoreError> {
        self.store.write(&format!("that `{}` is deleted", self.run), self.hold.delete()).await
    }

    async fn release(&self, how: Release) -> Result<(), StoreError> {
        self.store.write(&format!("that `{}` is released", self.run), self.hold.release(how)).await
    }

    fn stands(&self) -> bool {
        self.hold.stands()
    }
}

#[cfg(feature = "swarm")]
mod mail {
    use super::{SimulatedStore, StoreError, async_trait};
    use crate::mail::{DeadLetter, Mail};
    use crate::store::{Appended, MailStore};

    #[async_trait]
    impl MailStore for SimulatedStore {
        async fn append(
            &self,
            mailbox: &str,
            mail: &Mail,
            capacity: usize,
        ) -> Result<Option<u64>, StoreError> {
            self.write(
                &format!("mail for {}", mail.to()),
                self.memory().append(mailbox, mail, capacity),
            )
            .await
        }

        async fn append_for(
            &self,
            run: &str,
            mailbox: &str,
            mail: &Mail,
            capacity: usize,
        ) -> Result<Appended, StoreError> {
            self.write(
                &format!("mail for {}", mail.to()),
                self.memory().append_for(run, mailbox, mail, capacity),
            )
            .await
        }

        async fn read(
            &self,
            mailbox: &str,
            after: u64,
            limit: usize,
        ) -> Result<Vec<(u64, Mail)>, StoreError> {
            self.look(self.memory().read(mailbox, after, limit)).await
        }

        async fn remove_through(&self, mailbox: &str, through: u64) -> Result<(), StoreError> {
            self.write("that mail is handled", self.memory().remove_through(mailbox, through)).await
        }

        async fn set_aside(&self, swarm: &str, letter: &DeadLetter) -> Result<(), StoreError> {
            self.write("a dead letter", self.memory().set_aside(swarm, letter)).await
        }

        async fn dead_letters(
            &self,
            swarm: &str,
            agent: Option<&str>,
            limit: usize,
        ) -> Result<Vec<DeadLetter>, StoreError> {
            self.look(self.memory().dead_letters(swarm, agent, limit)).await
        }
    }
}
