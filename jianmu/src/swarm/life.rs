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

use super::core::{Core, back_off, check_depth, patiently};
use super::delivery::Recipient;
use super::member::{KILL, Member, PAUSE, PREEMPT, STILL};
use super::profile::Bond;
use super::role::Body;
use super::roster::Ended;
use super::seat::Seat;
use super::{Restart, Role, SwarmError};
use crate::budget::{Budget, BudgetSpent, Budgets};
use crate::engine::event::EventKind;
use crate::engine::failure::Failure;
use crate::engine::lock;
use crate::engine::outcome::{Outcome, RunError};
use crate::engine::shared::Shared;
use crate::mail::{Ending, Kind, Mail};
use crate::store::StoreError;

pub(super) struct Life {
    pub core: Arc<Core>,
    pub member: Arc<Member>,
}

type End = (Ending, Value);

const KILLED: End = (Ending::Killed, Value::Null);

impl Life {
    /// The rare paths are boxed, so that a waiting agent is small.
    pub async fn live(self, mut role: Option<Box<Role>>, mut body: Option<Box<dyn Body>>) {
        let mut failures = 0;
        let end = loop {
            let error = match Box::pin(self.start(&mut role, body.take())).await {
                Ok(None) => break KILLED,
                Ok(Some((mut body, restart))) => match self.supervise(&mut body, &restart).await {
                    Ok(end) => break Box::pin(self.wind_up(end)).await,
                    Err(error) => error,
                },
                Err(error) => error,
            };
            failures += 1;
            if !Box::pin(self.wait_out(error, failures)).await {
                break KILLED;
            }
        };
        Box::pin(self.end(end)).await;
    }

    fn emit(&self, kind: impl FnOnce() -> EventKind) {
        self.core.emit(self.member.desk.id.as_ref(), kind);
    }

    /// Polls `work` while the agent is not paused. Gives `None` at one of the orders `stops`.
    async fn unless<T>(&self, stops: u8, mut work: impl Future<Output = T> + Unpin) -> Option<T> {
        poll_fn(|task| match () {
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
        .await
    }

    /// Makes its runner, and attaches that. Gives `None` if it is killed before it has a role.
    async fn start(
        &self,
        role: &mut Option<Box<Role>>,
        body: Option<Box<dyn Body>>,
    ) -> Result<Option<(Box<dyn Body>, Box<Restart>)>, StoreError> {
        let Self { core, member } = self;
        let brought = poll_fn(|_| {
            member.mark(STILL);
            lock(&member.links).role.take().map_or(Poll::Pending, Poll::Ready)
        });
        if role.is_none() {
            *role = self.unless(KILL, brought).await;
            member.clear(STILL);
        }
        let Some(made_by) = role else { return Ok(None) };
        let restart = Box::new(made_by.restart.unwrap_or(core.settings.restart));
        let body = body.map_or_else(|| made_by.body(&member.profile, core), Ok);
        let mut body = body.map_err(|error| StoreError::Value(error.to_string()))?;
        let run = body.host(core.events.clone(), member.profile.name().id.clone());
        core.settings.extensions.iter().for_each(|value| run.set_extension(value.clone()));
        run.set_extension(Arc::new(Seat {
            core: core.clone(),
            desk: member.desk.clone(),
            profile: Some(member.profile.clone()),
        }));
        self.renew_budgets(&run);
        if core.settings.is_durable {
            body = body
                .attach(core.settings.store.clone(), core.run_id(member.profile.name()))
                .await?;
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
        if matches!(error, StoreError::Backend(_) | StoreError::Held(_) | StoreError::Lost(_)) {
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

    async fn supervise(
        &self,
        body: &mut Box<dyn Body>,
        restart: &Restart,
    ) -> Result<End, StoreError> {
        loop {
            let outcome = match self.unless(KILL | PREEMPT, body.run()).await {
                Some(outcome) => outcome,
                None if self.member.has(KILL) => {
                    body.cancel();
                    body.run().await
                }
                None => {
                    self.member.desk.write(|ledger| {
                        ledger.in_hand.iter_mut().for_each(|held| held.is_returned = true)
                    });
                    Box::pin(self.start_afresh(body)).await;
                    continue;
                }
            };
            if let Some(end) = Box::pin(self.conclude(outcome, body, restart)).await? {
                return Ok(end);
            }
        }
    }

    async fn start_afresh(&self, body: &mut Box<dyn Body>) {
        self.member.clear(PREEMPT);
        body.restart();
        self.member.run().inspect(|run| {
            run.pending.store(u32::MAX, Ordering::Relaxed);
            self.renew_budgets(run);
        });
        self.member.desk.write(|ledger| (ledger.awaited, ledger.outbox) = Default::default());
        self.kill_children().await;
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
        crate::engine::ctx::yield_once().await;
        let pause = restart.backoff.after(attempt.into());
        if !pause.is_zero() {
            self.unless(KILL | PREEMPT, pin!(tokio::time::sleep(pause))).await;
        }
        Ok(None)
    }

    /// Counts the end of a run against the mail in hand, or else the agent. Gives that count, if the agent
    /// is to be restarted.
    async fn charge(&self, failure: Option<&Failure>, restart: &Restart) -> Option<u32> {
        let is_final = |failure: &Failure| {
            failure.downcast_ref::<BudgetSpent>().is_some()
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

    /// Their notices are dropped: the agent that they would go to is the cause.
    async fn kill_children(&self) {
        let ids = std::mem::take(&mut lock(&self.member.links).children);
        let mut children =
            Vec::from_iter(ids.iter().filter_map(|id| lock(&self.core.members).get(id).cloned()));
        children.sort_by_key(|child| child.profile.0.serial);
        children.iter().for_each(|child| child.order(KILL));
        for child in children {
            let _ = child.ending().await;
        }
    }

    /// What needs its runner: the mail that is left, and the notice to its parent.
    async fn wind_up(&self, end: End) -> End {
        let Self { core, member } = self;
        let desk = &member.desk;
        self.shut().await;
        let reason = format!("its recipient {}", end.0);
        let held = desk.write(|ledger| {
            ledger.awaited.clear();
            ledger.in_hand.take()
        });
        let mut left = held.map(|held| held.mail);
        desk.has_news.store(true, Ordering::Release);
        while let Some(mail) = match left.take() {
            None => desk.sweep(core).await,
            held => held,
        } {
            patiently(|| core.bury(&mail, &member.profile.name().id, &reason)).await;
        }
        if let Some(parent) =
            member.profile.0.parent.as_ref().filter(|_| member.profile.0.bond != Bond::Leaf)
            && !self.is_disowned()
        {
            let parent = Recipient::Agent(parent.clone());
            let notice = desk.stamp(
                parent.address(),
                Kind::Notice,
                serde_json::to_value(&end.0).unwrap_or_default(),
            );
            patiently(|| core.deliver(&notice, &parent, desk, true)).await;
        }
        end
    }

    fn is_disowned(&self) -> bool {
        let profile = &self.member.profile;
        let parent = profile
            .0
            .parent
            .as_ref()
            .filter(|_| profile.is_attached())
            .and_then(|parent| self.core.member(parent));
        parent.is_some_and(|parent| !lock(&parent.links).children.contains(profile.id()))
    }

    async fn shut(&self) {
        self.member.clear(STILL);
        self.member.desk.is_shut.store(true, Ordering::Release);
        self.member.desk.room.notify_waiters();
        self.kill_children().await;
    }

    async fn end(&self, (ending, result): End) {
        let Self { core, member } = self;
        self.shut().await;
        let (name, envelopes) = (member.profile.name(), &core.settings.envelopes);
        if let Some(budget) = &core.settings.budget {
            patiently(|| core.roster.share_spending(budget)).await;
        }
        patiently(|| envelopes.prune(&member.desk.mailbox, u64::MAX)).await;
        let ended = Arc::new(Ended { profile: member.profile.clone(), ending, result });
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
            let _ = member.ended.set(ended);
            lock(&core.members).remove(&name.id);
        }
        if let Some(parent) =
            member.profile.0.parent.as_ref().and_then(|parent| core.member(parent))
        {
            lock(&parent.links).children.remove(&name.id);
        }
        member.changed.notify_waiters();
        // For what was appended while it wound up.
        let _ = envelopes.prune(&member.desk.mailbox, u64::MAX).await;
    }
}
