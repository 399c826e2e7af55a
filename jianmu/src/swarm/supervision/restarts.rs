//! What follows when an agent's tree has ended or been pre-empted: another attempt at the same work, or the end.

use std::future::poll_fn;
use std::task::Poll;

use serde_json::Value;

use super::ending::{End, KILLED};
use super::local::Phase;
use super::supervisor::Supervisor;
use crate::Outcome;
use crate::core::event::EventKind;
use crate::core::failure::Failure;
use crate::core::future::{first, yield_once};
use crate::host::HostedRun;
use crate::mail::{Ending, Kind};
use crate::swarm::limits::check_depth;
use crate::swarm::profile::ParentsWork;
use crate::swarm::retry::retry_store;
use crate::swarm::routing::delivery::Recipient;
use crate::swarm::routing::ledger::InHand;
use crate::swarm::routing::receiving::digest_of;
use crate::swarm::{Restart, SwarmError};

/// How many pieces of mail can become dead letters behind the same earlier mail, before the agent ends as failed.
const MAX_DEAD_LETTERS_OF_BATCH: u32 = 10;

fn is_final(failure: &Failure) -> bool {
    let is_limit_or_denial = |cause: &(dyn std::error::Error + 'static)| {
        matches!(cause.downcast_ref(), Some(SwarmError::Limit { .. } | SwarmError::Denied(_)))
    };
    failure.stops_retries() || failure.causes().any(is_limit_or_denial)
}

impl Supervisor {
    /// Decides what follows the tree's `outcome`. Gives the agent's end, or `None` once the agent has been restarted.
    pub async fn conclude(&self, run: &HostedRun, outcome: Outcome) -> Option<End> {
        let failure = match outcome {
            Outcome::Succeeded => None,
            Outcome::Failed(failure) => Some(failure),
            _ => return Some(KILLED),
        };
        if failure.is_none() {
            self.agent.mailbox.settle();
        }
        self.settle_ended_round(run);
        let restart = self.role.restart.unwrap_or(self.core.settings.restart);
        let Some(attempt) = self.count_failure(run, failure.as_ref(), restart).await else {
            return Some(
                failure.map_or_else(
                    || result_of(run),
                    |failure| (Ending::Failed(failure), Value::Null),
                ),
            );
        };
        self.emit(|| EventKind::AgentRestarting {
            error: failure.as_ref().map(Failure::to_string),
        });
        if failure.is_some() {
            self.begin_attempt(run).await;
        } else {
            self.start_afresh(run).await;
        }
        // Even with no back-off, other agents get a turn.
        yield_once().await;
        let pause = restart.backoff.after(attempt.into());
        if !pause.is_zero() {
            let is_ordered = || self.agent.orders().killed.is_some() || self.is_preemption_due();
            let ordered = poll_fn(|_| if is_ordered() { Poll::Ready(()) } else { Poll::Pending });
            self.agent.status().phase = Phase::BackingOff;
            first(first(ordered, self.core.host.stopping()), tokio::time::sleep(pause)).await;
        }
        self.count_preemptions();
        None
    }

    pub async fn preempt(&self, run: &HostedRun) {
        self.count_preemptions();
        self.begin_attempt(run).await;
        self.settle_ended_round(run);
        self.agent.mailbox.write(|ledger| {
            if let Some(held) = &mut ledger.in_hand {
                held.is_returned = true;
            }
        });
    }

    /// Notes that the tree starts afresh after all the pre-emptions so far.
    fn count_preemptions(&self) {
        let preemptions = self.agent.orders().preemptions;
        self.agent.mailbox.write(|ledger| ledger.preemptions = preemptions);
    }

    /// A tree has finished with its mail once the round that received it has ended.
    fn settle_ended_round(&self, run: &HostedRun) {
        let mailbox = &self.agent.mailbox;
        let work = mailbox.state().ledger.in_hand.as_ref().and_then(|held| held.work.clone());
        if work.is_some_and(|work| run.link().has_work_ended(&work)) {
            mailbox.settle();
        }
    }

    /// Halts the tree. Its next tick makes another attempt at the work that was under way.
    async fn begin_attempt(&self, run: &HostedRun) {
        run.with(|runner| runner.begin_attempt());
        self.clean_up_attempt(run).await;
        if let Some(scope) = run.link().retried_scope() {
            self.kill_children(|work| work.is_for_one_attempt && work.scope.starts_with(&scope))
                .await;
        }
    }

    /// Begins new work, after a success.
    async fn start_afresh(&self, run: &HostedRun) {
        run.with(|runner| runner.restart());
        self.renew_budgets(run.link());
        self.clean_up_attempt(run).await;
        self.agent.mailbox.write(|ledger| ledger.halted.extend(&ledger.awaited));
        self.kill_children(|_| true).await;
    }

    /// Tidies up after the attempt that has ended, and delivers its last mail.
    async fn clean_up_attempt(&self, run: &HostedRun) {
        run.link().drop_handover();
        self.agent.mailbox.empty_outbox(&self.core).await;
    }

    /// Kills the attached children that were spawned in work which `has_ended`.
    async fn kill_children(&self, has_ended: impl Fn(&ParentsWork) -> bool) {
        let parent = self.agent.profile.name();
        self.core.kill_children(parent, |child| has_ended(&child.spawned_in)).await;
    }

    /// Counts a failure against the mail in hand, or else counts a restart of the agent. Gives that count, or `None` if
    /// the agent is not to be restarted.
    async fn count_failure(
        &self,
        run: &HostedRun,
        failure: Option<&Failure>,
        restart: Restart,
    ) -> Option<u32> {
        let is_wanted = failure
            .map_or(restart.after_success, |failure| restart.after_failure && !is_final(failure));
        if !is_wanted {
            return None;
        }
        let mailbox = &self.agent.mailbox;
        let failures = mailbox.write(|ledger| {
            let held = ledger.in_hand.as_mut().filter(|held| !held.is_returned)?;
            held.failures += 1;
            held.is_returned = true;
            Some(held.failures)
        });
        let Some((failures, failure)) = failures.zip(failure) else {
            return mailbox.write(|ledger| {
                (ledger.restarts < restart.max).then(|| ledger.restarts += 1)?;
                Some(ledger.restarts)
            });
        };
        if failures < self.core.settings.max_deliveries {
            return Some(failures);
        }
        // The fault may lie in earlier mail of the same batch, which would turn all later mail into dead letters.
        let first = mailbox.state().batch.earlier_mail().cloned();
        let count = |first| mailbox.write(|ledger| ledger.count_dead_letter_behind(first));
        if first.map(count) > Some(MAX_DEAD_LETTERS_OF_BATCH) {
            return None;
        }
        self.make_dead_letter(
            run,
            &format!("it failed {failures} times on this mail: {}", failure.message()),
        )
        .await;
        Some(1)
    }

    /// Makes the mail in hand a dead letter, for an agent that has crashed too often. Gives `None` if there is no such mail.
    pub async fn blame_crashes_on_mail(&self, run: &HostedRun, why: &str) -> Option<()> {
        self.settle_ended_round(run);
        self.agent.mailbox.state().ledger.in_hand.as_ref()?;
        // A function's replay passes over the mail, and so needs no restart.
        if !self.role.is_function {
            self.begin_attempt(run).await;
        }
        self.make_dead_letter(run, &format!("with this mail in hand, {why}")).await;
        Some(())
    }

    /// Makes the mail in hand a dead letter, and forgets the work on it.
    async fn make_dead_letter(&self, run: &HostedRun, reason: &str) {
        let (core, mailbox) = (&self.core, &self.agent.mailbox);
        let in_hand = mailbox.state().ledger.in_hand.clone();
        let Some(InHand { mail, work, follows_mail, .. }) = in_hand else { return };
        retry_store(|| core.set_aside(&mail, &self.agent.profile.name().id, reason)).await;
        if mail.is_request() {
            let asker = Recipient::sender_of(&mail);
            let refusal = mailbox.stamp(
                asker.address(),
                Kind::Refusal(mail.id().clone()),
                reason.into(),
                None,
            );
            retry_store(|| core.deliver(&refusal, &asker, mailbox, true)).await;
        }
        // A function deals with its own records, when its replay comes to the mail.
        let link = run.link();
        let letter = work.as_ref().map(|it| link.dead_letter(it, digest_of(&mail), follows_mail));
        let may_need_children =
            letter.as_ref().map_or(follows_mail, |letter| link.has_shared_operations(letter));
        if !may_need_children {
            self.kill_children(|work| work.mail.as_ref() == Some(mail.id())).await;
        }
        mailbox.write(|ledger| {
            ledger.dropped = Some(mail.id().clone());
            ledger.in_hand = None;
        });
        if let Some(letter) = &letter {
            link.end_work_on(letter);
        }
    }
}

/// The end of an agent whose tree has succeeded.
fn result_of(run: &HostedRun) -> End {
    let end = run.with(|runner| {
        let result = runner.result().map_err(|error| format!("its result cannot be kept: {error}"));
        let checked = |result| {
            check_depth("its result", &result).map(|()| result).map_err(|error| error.to_string())
        };
        Some(match result.and_then(checked) {
            Ok(result) => (Ending::Succeeded, result),
            Err(why) => (Ending::Failed(runner.failure(why)), Value::Null),
        })
    });
    end.unwrap_or(KILLED)
}
