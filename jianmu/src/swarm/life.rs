//! An agent from its start to its end: attaching, running, restarting, and winding up.
//!
//! Whatever is done here after a run has ended is done again if the process dies, so each step either
//! commits with the next run or can be repeated.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;

use serde_json::Value;

use super::core::Core;
use super::delivery::Recipient;
use super::limits::check_depth;
use super::member::{DISOWN, ENDING, KILL, Member, PAUSE, PREEMPT, STILL};
use super::patience::{back_off, patiently};
use super::profile::{Bond, Name};
use super::role::Body;
use super::roster::Ended;
use super::seat::Seat;
use super::{Restart, Role, SwarmError};
use crate::budget::{Budget, Budgets};
use crate::core::event::EventKind;
use crate::core::failure::Failure;
use crate::core::lock;
use crate::journal::shared::Shared;
use crate::mail::{Ending, Kind, Mail};
use crate::run::outcome::{Outcome, RunError};
use crate::store::{Hold, Release, StoreError};

pub(super) struct Life {
    pub core: Arc<Core>,
    pub member: Arc<Member>,
    /// Its claim, in a cluster.
    pub hold: Option<Arc<dyn Hold>>,
}

type End = (Ending, Value);

const KILLED: End = (Ending::Killed, Value::Null);

impl Life {
    /// The rare paths are boxed, so that a waiting agent is small.
    pub async fn live(self, mut role: Option<Box<Role>>, mut body: Option<Box<dyn Body>>) {
        let mut failures = 0;
        loop {
            let error = match Box::pin(self.start(&mut role, body.take())).await {
                Ok(None) => break,
                Ok(Some((mut body, restart))) => match self
                    .supervise(&mut body, restart.as_deref().unwrap_or(&self.core.settings.restart))
                    .await
                {
                    Ok(()) => return,
                    Err(error) => error,
                },
                Err(error) => error.into(),
            };
            failures += 1;
            if !Box::pin(self.wait_out(*error, failures)).await {
                break;
            }
        }
        Box::pin(self.end(KILLED)).await;
    }

    fn emit(&self, kind: impl FnOnce() -> EventKind) {
        self.core.emit(self.member.desk.id.as_ref(), kind);
    }

    /// Polls `work` while the agent is not paused. Gives `None` at one of the orders `stops`.
    fn unless<T>(
        &self,
        stops: u8,
        mut work: impl Future<Output = T> + Unpin,
    ) -> impl Future<Output = Option<T>> {
        poll_fn(move |task| match () {
            () if self.member.has(stops) => Poll::Ready(None),
            () if self.member.has(PAUSE) => {
                self.member.mark(STILL);
                // An order that came in between has missed the mark.
                if !self.member.has(PAUSE) || self.member.has(stops) {
                    self.member.wake();
                }
                Poll::Pending
            }
            () => pin!(&mut work).poll(task).map(Some),
        })
    }

    /// Makes its runner, and attaches that. Gives `None` if it is killed before it has a role.
    async fn start(
        &self,
        role: &mut Option<Box<Role>>,
        body: Option<Box<dyn Body>>,
    ) -> Result<Option<(Box<dyn Body>, Option<Box<Restart>>)>, StoreError> {
        let Self { core, member, .. } = self;
        let brought = poll_fn(|_| {
            member.mark(STILL);
            lock(&member.links).role.take().map_or(Poll::Pending, Poll::Ready)
        });
        if role.is_none() {
            *role = self.unless(KILL, brought).await;
            member.clear(STILL);
        }
        let Some(made_by) = role else { return Ok(None) };
        let restart = made_by.restart.map(Box::new);
        let body = body.map_or_else(|| made_by.body(&member.profile, core), Ok);
        let mut body = body.map_err(|error| StoreError::Value(error.to_string()))?;
        let run = body.host(core.settings.events.clone(), member.profile.name().id.clone());
        core.settings.extensions.iter().for_each(|value| run.set_extension(value.clone()));
        run.set_extension(Arc::new(Seat {
            core: core.clone(),
            desk: member.desk.clone(),
            profile: Some(member.profile.clone()),
        }));
        lock(&member.links).spawner.take().into_iter().for_each(|span| run.set_extension(span));
        self.renew_budgets(&run);
        if core.settings.is_durable {
            let (store, id) = (core.settings.store.clone(), core.run_id(member.profile.name()));
            let hold = match &self.hold {
                Some(hold) => hold.clone(),
                None => store.hold(&id).await?.into(),
            };
            body = body.attach(store, id, hold).await?;
            member.desk.load(&run)?;
        } else {
            *role = None;
        }
        let links = &mut *lock(&member.links);
        (links.run, links.role) = (Arc::downgrade(&run), None);
        Ok(Some((body, restart)))
    }

    fn renew_budgets(&self, run: &Shared) {
        let own = self.member.profile.0.budget.as_deref().map(Budget::from_limits);
        let budgets = Vec::from_iter(own.into_iter().chain(self.core.settings.budget.clone()));
        if !budgets.is_empty() {
            run.set_extension(Arc::new(Budgets(budgets)));
        }
    }

    /// Says whether to attach again. A fault that will not pass leaves the agent stuck until it is killed.
    async fn wait_out(&self, error: StoreError, failures: u64) -> bool {
        if matches!(error, StoreError::Lost(_)) && self.hold.is_some() {
            self.core.give_up(&self.member);
            return std::future::pending().await;
        }
        if error.is_transient() {
            back_off(&error, failures).await;
            return true;
        }
        tracing::error!(agent = self.member.profile.id(), %error, "an agent is stuck");
        self.emit(|| EventKind::AgentStuck { error: error.to_string() });
        lock(&self.member.links).fault = Some(error.into());
        self.member.changed.notify_waiters();
        let still = poll_fn(|_| {
            self.member.mark(STILL);
            Poll::<()>::Pending
        });
        self.unless(KILL, still).await;
        false
    }

    /// Runs and restarts it until it has ended.
    async fn supervise(
        &self,
        body: &mut Box<dyn Body>,
        restart: &Restart,
    ) -> Result<(), Box<StoreError>> {
        loop {
            let outcome = self.unless(KILL | PREEMPT, body.run()).await;
            if Box::pin(self.follow(outcome, body, restart)).await? {
                return Ok(());
            }
        }
    }

    /// Acts on the end of a run, or on the order that stopped it. Says whether the agent has ended.
    async fn follow(
        &self,
        outcome: Option<Box<Result<Outcome, RunError>>>,
        body: &mut Box<dyn Body>,
        restart: &Restart,
    ) -> Result<bool, StoreError> {
        let outcome = match outcome {
            Some(outcome) => outcome,
            None if self.member.has(KILL) => {
                body.cancel();
                body.run().await
            }
            None => {
                self.member.desk.write(|ledger| {
                    ledger.in_hand.iter_mut().for_each(|held| held.is_returned = true)
                });
                self.start_afresh(body).await;
                return Ok(false);
            }
        };
        let Some(end) = self.conclude(*outcome, body, restart).await? else { return Ok(false) };
        self.end(self.wind_up(end).await).await;
        Ok(true)
    }

    async fn start_afresh(&self, body: &mut Box<dyn Body>) {
        self.member.clear(PREEMPT);
        body.restart();
        self.member.run().inspect(|run| {
            run.pending.store(u32::MAX, Ordering::Relaxed);
            self.renew_budgets(run);
        });
        self.member.desk.write(|ledger| (ledger.awaited, ledger.outbox) = Default::default());
        self.core.kill_children(self.member.profile.name()).await;
    }

    /// How the agent ends, unless it has been restarted.
    async fn conclude(
        &self,
        outcome: Result<Outcome, RunError>,
        body: &mut Box<dyn Body>,
        restart: &Restart,
    ) -> Result<Option<End>, StoreError> {
        let failure = match outcome {
            Ok(Outcome::Succeeded) => None,
            Ok(Outcome::Failed(failure)) => Some(failure),
            Ok(_) => return Ok(Some(KILLED)),
            Err(RunError::Store(error)) => return Err(error),
            Err(other) => return Err(StoreError::Value(other.to_string())),
        };
        if failure.is_none() {
            self.member.desk.write(|ledger| ledger.in_hand.take_if(|held| !held.is_returned));
        }
        let Some(attempt) = self.charge(failure.as_ref(), restart).await else {
            let Some(failure) = failure else {
                let result = body.result().map_err(|error| {
                    StoreError::Value(format!("its result cannot be kept: {error}"))
                })?;
                check_depth("its result", &result)
                    .map_err(|error| StoreError::Value(error.to_string()))?;
                return Ok(Some((Ending::Succeeded, result)));
            };
            return Ok(Some((Ending::Failed(failure), Value::Null)));
        };
        self.emit(|| EventKind::AgentRestarting {
            error: failure.map(|failure| failure.to_string()),
        });
        self.start_afresh(body).await;
        // Even with no back-off, other agents get a turn.
        crate::core::future::yield_once().await;
        let pause = restart.backoff.after(attempt.into());
        if !pause.is_zero() {
            lock(&self.member.links).is_resting = true;
            self.unless(KILL | PREEMPT, pin!(tokio::time::sleep(pause))).await;
            lock(&self.member.links).is_resting = false;
        }
        Ok(None)
    }

    /// Counts the end of a run against the mail in hand, or else the agent. Gives that count, if the agent
    /// is to be restarted.
    async fn charge(&self, failure: Option<&Failure>, restart: &Restart) -> Option<u32> {
        let is_final = |failure: &Failure| {
            failure.stops_retries()
                || failure
                    .causes()
                    .any(|cause| matches!(cause.downcast_ref(), Some(SwarmError::Limit { .. })))
        };
        if !failure
            .map_or(restart.after_success, |failure| restart.after_failure && !is_final(failure))
        {
            return None;
        }
        let desk = &self.member.desk;
        let blamed = desk.write(|ledger| {
            let held = ledger.in_hand.as_mut().filter(|held| !held.is_returned)?;
            (held.failures, held.is_returned) = (held.failures + 1, true);
            Some((held.mail.clone(), held.failures))
        });
        let Some(((mail, failures), failure)) = blamed.zip(failure) else {
            return desk.write(|ledger| {
                (ledger.restarts < restart.max).then(|| ledger.restarts += 1)?;
                Some(ledger.restarts)
            });
        };
        if failures >= self.core.settings.max_deliveries {
            self.refuse(
                &mail,
                &format!("it failed {failures} times on this mail: {}", failure.message()),
            )
            .await;
            desk.write(|ledger| ledger.in_hand = None);
            return Some(1);
        }
        Some(failures)
    }

    async fn refuse(&self, mail: &Mail, reason: &str) {
        let (core, desk) = (&self.core, &self.member.desk);
        patiently(|| core.bury(mail, &self.member.profile.name().id, reason)).await;
        if mail.is_request() {
            let asker = Recipient::sender_of(mail);
            let refusal =
                desk.stamp(asker.address(), Kind::Refusal(mail.id().clone()), reason.into());
            patiently(|| core.deliver(&refusal, &asker, desk, true)).await;
        }
    }

    /// What needs its runner: the mail that is left.
    async fn wind_up(&self, end: End) -> End {
        let Self { core, member, .. } = self;
        let desk = &member.desk;
        self.begin_ending().await;
        let reason = format!("its recipient {}", end.0);
        let mut left = desk.write(|ledger| {
            ledger.awaited.clear();
            ledger.in_hand.take().map(|held| held.mail)
        });
        desk.has_news.store(core.settings.is_durable, Ordering::Release);
        while let Some(mail) = match left.take() {
            None => desk.sweep(core).await,
            held => held,
        } {
            patiently(|| core.bury(&mail, &member.profile.name().id, &reason)).await;
        }
        end
    }

    async fn begin_ending(&self) {
        self.member.mark(ENDING);
        self.member.clear(STILL);
        // In a store, mail can come until the roster says that it has ended.
        if !self.core.settings.is_durable {
            self.member.desk.shut();
        }
        self.core.kill_children(self.member.profile.name()).await;
    }

    async fn tell_parent(&self, ending: &Ending) {
        let Self { core, member, .. } = self;
        let is_wanted = member.profile.0.bond != Bond::Leaf && !member.has(DISOWN);
        let Some(parent) =
            member.profile.0.parent.clone().filter(|_| is_wanted).map(Recipient::Agent)
        else {
            return;
        };
        let notice = member.desk.stamp(
            parent.address(),
            Kind::Notice,
            serde_json::to_value(ending).unwrap_or_default(),
        );
        patiently(|| core.deliver(&notice, &parent, &member.desk, true)).await;
    }

    async fn end(&self, (ending, result): End) {
        let Self { core, member, .. } = self;
        let (name, desk) = (member.profile.name(), &member.desk);
        if !member.has(ENDING) {
            self.begin_ending().await;
        }
        self.tell_parent(&ending).await;
        if let Some(budget) = &core.settings.budget {
            patiently(|| core.roster.share_spending(budget)).await;
        }
        let cursor = desk.papers().ledger.cursor;
        if cursor > 0 {
            patiently(|| core.settings.mailboxes.remove_through(&desk.mailbox, cursor)).await;
        }
        let ended = Arc::new(Ended { profile: member.profile.clone(), ending, result, cursor });
        {
            let _turn = core.roster.writing.lock().await;
            patiently(|| core.roster.end(&ended)).await;
            self.emit(|| match &ended.ending {
                Ending::Succeeded => EventKind::AgentEnded { error: None },
                Ending::Failed(failure) => {
                    EventKind::AgentEnded { error: Some(failure.to_string()) }
                }
                Ending::Killed => EventKind::AgentKilled {},
            });
            desk.shut();
        }
        if core.settings.is_durable {
            core.tidy_after(name).await;
        }
        if let Some(hold) = &self.hold {
            // If this fails, the next to claim it finds that it has ended.
            let _ = hold.release(Release::Done).await;
        }
        let _ = member.ended.set(ended);
        core.dismiss(member);
        member.changed.notify_waiters();
    }
}

impl Core {
    /// Waits until the agent's attached children have ended.
    async fn kill_children(self: &Arc<Self>, parent: &Name) {
        let children = patiently(|| self.roster.children(parent)).await;
        for child in &children {
            if self.settings.is_clustered && self.member(&child.name).is_none() {
                // A leaf's child has no host until its leaf runs again.
                let live = patiently(|| self.roster.live(&child.name.id)).await;
                live.filter(|live| !self.is_roaming(&live.profile))
                    .into_iter()
                    .for_each(|live| self.host(live, None, None, None));
            }
            patiently(|| self.order(&child.name, KILL | DISOWN)).await;
        }
        for child in &children {
            let _ = self.ending_of(&child.name).await;
        }
    }

    /// Deals with the mail and the children that came while an agent wound up.
    pub async fn tidy_after(self: &Arc<Self>, agent: &Name) {
        patiently(|| self.bury_rest(agent)).await;
        self.kill_children(agent).await;
    }
}
