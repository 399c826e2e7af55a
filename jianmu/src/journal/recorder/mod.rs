//! What code does beside its effects, such as taking and sending mail, recorded so that it can be replayed.
//!
//! A function keeps its variables nowhere but in its future. To get them back after a resume or a restart, it
//! runs again from its top, and each operation gives what it gave before.
//!
//! All that the code does after it has taken one piece of mail has a *scope* of its own in the journal, and so has each
//! round of a role's main loop. After a failure, only the last scope gets another attempt. The earlier ones are history.

mod doubts;
mod earlier;
mod listen;
mod log;
mod operation;
mod replay;
mod rewritten;
mod rounds;
mod waits;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

pub(super) use self::earlier::is_reserved_reply;
pub(super) use self::log::MARK;
use self::log::{Counts, Log};
pub(crate) use self::operation::{Action, Operation};
pub(super) use self::replay::time_to_sit_out;
pub(crate) use self::rounds::Variables;
use super::ctx::Uses;
use super::handlers::FailedSteps;
use super::hidden::RunningLeaf;
use super::shared::Shared;
use super::work::Frame;
use crate::core::lock;
use crate::core::store_error::StoreError;

/// The name of the lasting value that says which scope the last failure has given another attempt.
const RETRIED_SCOPE: &str = "retried";

/// A function with more operations than this to replay stays in memory while it waits.
const MAX_CHEAP_REPLAY: u32 = 256;

thread_local! {
    /// A digest of the step whose body is being polled.
    static STEP: Cell<Option<u64>> = const { Cell::new(None) };
}

/// Polls the body of the step `step`. A replay passes over that body, so its operations are counted apart.
pub(super) fn inside_step<T>(step: u64, poll: impl FnOnce() -> T) -> T {
    struct Restore(Option<u64>);
    impl Drop for Restore {
        fn drop(&mut self) {
            STEP.set(self.0);
        }
    }
    let _restore = Restore(STEP.replace(Some(step)));
    poll()
}

/// What the code has last waited for, in its present round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum After {
    #[default]
    Nothing,
    /// The mail whose id has this digest.
    Mail(u64),
    /// The wait of this number, which it gave up.
    Wait(u32),
}

/// Where in its code an attempt stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Scope {
    round: Option<u64>,
    after: After,
}

impl Scope {
    fn of_round(self) -> Self {
        Self { after: After::Nothing, ..self }
    }

    /// What the names of its records start with.
    fn prefix(self) -> String {
        let mut prefix = self.round.map(|round| format!("round {round}/")).unwrap_or_default();
        let _ = match self.after {
            After::Nothing => Ok(()),
            After::Mail(digest) => write!(prefix, "mail {digest:016x}/"),
            After::Wait(number) => write!(prefix, "wait {number}/"),
        };
        prefix
    }
}

/// One run of the code from its top.
#[derive(Default)]
struct Attempt {
    scope: Scope,
    /// How often each effect has come up, by its scope and name.
    effects: BTreeMap<String, Uses>,
    /// How often each operation has come up in the present scope.
    operations: Counts,
    /// How many operations have come up and not ended.
    open_operations: u32,
    /// How often it has waited for mail in this round.
    receives: u32,
    failed_steps: FailedSteps,
    /// Whether it has had no effect, and made no write, since it last took mail in this round.
    is_collecting: bool,
    has_had_mail: bool,
    /// Whether its variables may hold mail that it has taken.
    may_hold_mail: bool,
    is_receiving: bool,
    /// Whether it is a node whose next attempt gets all of its mail again.
    keeps_mail: bool,
    /// The numbers of the waits in which a node's earlier attempts have taken mail that this attempt has not got yet.
    earlier_mail: BTreeSet<u32>,
    /// The waits that it has given up since the last recorded one, with nothing done in between; and the
    /// longest of them. It is `None` unless the last thing that it did was to give up a wait.
    idle_waits: Option<(u32, Duration)>,
    /// How many recorded operations the replay has not reached, and how many of those are waits for mail.
    unreplayed: (u32, u32),
    /// How many operations a replay would go through, and whether it would have to sit out a wait.
    replay_cost: (u32, bool),
    rounds: rounds::Stage,
    /// Set while the function's future is dropped, when no operation counts as given up.
    is_ending: bool,
    /// Why a function with no store cannot go on.
    fault: Option<String>,
}

struct State {
    attempt: Attempt,
    log: Log,
    rounds: rounds::Memory,
}

/// Records the operations of one leaf, or of the code inside one effect.
pub(crate) struct Recorder {
    shared: Arc<Shared>,
    pub entry: u64,
    /// Its leaf, whose path the host is shown.
    leaf: RunningLeaf,
    /// The number of the claim of the effect that it is inside.
    outer: Option<u64>,
    /// What the names of all its records start with.
    base: String,
    place: Vec<Frame>,
    /// Whether what has been sent stays sent in later attempts at the same work.
    is_at_most_once: bool,
    /// Whether it is the whole of a run, which is replayed after a restart too.
    is_whole_run: bool,
    /// Whether its entry began in version 1 of the format, which has no scopes and names records by their order.
    is_v1: bool,
    state: Mutex<State>,
}

impl Recorder {
    pub(super) fn new(
        cx: &super::ctx::Ctx,
        effects: BTreeMap<String, Uses>,
        is_whole_run: bool,
    ) -> Arc<Self> {
        let journal = &cx.shared.journal;
        let has_no_store = is_whole_run && !journal.is_attached();
        if has_no_store {
            journal.is_replayed.store(true, Ordering::Relaxed);
        }
        // Only the journal's records can be handed over to another run.
        let is_in_memory = has_no_store && !journal.table().hands_over;
        let state = State {
            attempt: Attempt { effects, ..Attempt::default() },
            log: if is_in_memory { Log::Memory(Default::default()) } else { Log::Journal },
            rounds: rounds::Memory::default(),
        };
        let recorder = Self {
            shared: cx.shared.clone(),
            entry: cx.entry,
            leaf: cx.running_leaf(),
            outer: cx.outer,
            base: cx.scope.clone(),
            place: cx.place.clone(),
            is_at_most_once: cx.marking.is_none(),
            is_whole_run,
            is_v1: journal.is_attached() && journal.table().is_v1_entry(cx.entry),
            state: Mutex::new(state),
        };
        recorder.count_unreplayed(&mut recorder.state());
        if !is_whole_run {
            recorder.state().attempt.earlier_mail = recorder.find_earlier_mail();
        }
        Arc::new(recorder)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn count_unreplayed(&self, state: &mut State) {
        state.attempt.unreplayed = state.log.count_history(self);
    }

    /// What the names of the records that are made now start with, after those of the effects around them.
    pub(super) fn prefix(&self) -> String {
        self.state().attempt.scope.prefix()
    }

    /// The same, with those of the effects around them.
    pub fn scope_name(&self) -> String {
        self.base.clone() + &self.prefix()
    }

    pub fn is_whole_run(&self) -> bool {
        self.is_whole_run
    }

    /// Whether it is a function with no store that has outgrown its log, and so will never be replayed.
    pub fn has_dropped_log(&self) -> bool {
        self.is_whole_run && !self.shared.journal.is_replayed()
    }

    /// Lends the count of the effects of this name in the present scope.
    pub(super) fn with_uses<T>(&self, name: &str, change: impl FnOnce(&mut Uses) -> T) -> T {
        let state = &mut *self.state();
        self.record_idle_waits(state);
        state.rounds.has_effects = true;
        state.attempt.is_collecting = false;
        let name = state.attempt.scope.prefix() + name;
        change(state.attempt.effects.entry(name).or_default())
    }

    /// Sets the steps and operations that have just failed. Gives those that were set before.
    pub fn replace_failed_steps(&self, steps: FailedSteps) -> FailedSteps {
        std::mem::replace(&mut self.state().attempt.failed_steps, steps)
    }

    /// Notes it if `result`, of the operation `name`, is an error, so that what the code does next counts as a handler.
    pub fn note_result<T, E>(&self, name: &str, result: &Result<T, E>) {
        if result.is_err() {
            self.state().attempt.failed_steps.add(name.to_owned());
        }
    }

    /// Whether the replay has yet to reach mail that was taken before, so that nothing new may happen.
    pub(super) fn is_in_history(&self) -> bool {
        self.state().attempt.unreplayed.1 > 0
    }

    /// Notes that the code waits, and says whether a replay takes too long to be the price of every wake.
    pub fn note_wait(&self) -> bool {
        let is_in_effect = self.shared.journal.table().claims.has_any(self.entry);
        let attempt = &mut self.state().attempt;
        // A replay would wait for the same again, such as a timer of the code's own.
        attempt.replay_cost.1 |= attempt.open_operations == 0 && !is_in_effect;
        attempt.replay_cost.0 > MAX_CHEAP_REPLAY || attempt.replay_cost.1
    }

    /// Stops the run, and so never returns. A stored run stays as it was last committed.
    pub async fn stop<T>(&self, why: String) -> T {
        self.refuse(why);
        std::future::pending().await
    }

    fn refuse(&self, why: String) {
        if self.shared.journal.is_attached() {
            self.shared.journal.refuse(StoreError::Value(why));
        } else {
            self.state().attempt.fault.get_or_insert(why);
        }
        self.shared.waker.wake_by_ref();
    }

    /// Why a function with no store cannot go on, if it cannot.
    pub fn take_fault(&self) -> Option<String> {
        self.state().attempt.fault.take()
    }

    /// Refuses the end of a function that has not come as far as its record. Says whether the end stands.
    pub fn admit_end(&self) -> bool {
        let is_early = self.state().attempt.unreplayed.0 > 0;
        if is_early {
            self.refuse(differs("it has returned before it did all that it had done"));
        }
        !is_early
    }

    /// Refuses the failure of a function at a recorded error that it had got past. The mail in hand is not to blame for
    /// that. Says whether the failure stands.
    pub fn admit_failure(&self) -> bool {
        let differs = self.is_in_history() && !self.state().attempt.failed_steps.is_empty();
        if differs {
            self.refuse(
                "the replay differs from its record: it fails at an error that it had handled; test a step's error with \
                `StepFailure::is` or `downcast_ref`, right after the step, and a tool's error by its message"
                    .to_owned(),
            );
        }
        !differs
    }

    /// Says that the function's future is about to be dropped.
    pub fn begin_ending(&self) {
        self.state().attempt.is_ending = true;
    }

    /// Notes that a replay would have to sit out a wait.
    pub(super) fn note_slow_replay(&self) {
        self.state().attempt.replay_cost.1 = true;
    }

    pub(super) fn is_ending(&self) -> bool {
        self.state().attempt.is_ending
    }

    /// Ends a failed or halted attempt of a whole function. The next one replays all but its last scope.
    pub fn end_attempt(&self) {
        let state = &mut *self.state();
        let Attempt { scope, has_had_mail, is_receiving, unreplayed, .. } =
            std::mem::take(&mut state.attempt);
        let is_replaying =
            unreplayed.1 > 0 || (scope.round.is_none() && self.has_gone_round(state));
        let retried = match scope.round {
            _ if is_replaying => None,
            None | Some(0) if !has_had_mail && scope.after == After::Nothing => {
                Some(Scope::default())
            }
            // A piece of mail that version 1 recorded has no scope to end.
            _ if is_receiving || scope == Scope::default() => None,
            _ => Some(scope),
        };
        state.log.end_attempt(retried);
        // The journal must see the writes that the next attempt could leave behind.
        if retried.is_some_and(|scope| state.log.has_writes_in_memory(scope)) {
            state.log.move_to_journal(self);
        }
        let (journal, retried) = (&self.shared.journal, retried.map(Scope::prefix));
        journal.change(|table| {
            table.remember(self.entry, &self.place);
            table.claims.forget_entry(self.entry);
            table.has_other_attempts = true;
            if let Some(prefix) = &retried {
                table.end_attempt(self.entry, prefix);
            }
        });
        journal.set_lasting(RETRIED_SCOPE.to_owned(), &retried);
        self.count_unreplayed(state);
        if state.log.is_incomplete() {
            state.attempt.fault = Some(format!(
                "it cannot be restarted, since its variables come from more than {} operations, which a swarm with \
                no store does not keep; mark them `#[carry]`, or attach the swarm to a store",
                log::MAX_IN_MEMORY
            ));
        }
    }
}

impl super::Journal {
    /// What the names of the scopes start with that the last failure has given another attempt, if there are any.
    pub fn retried_scope(&self) -> Option<String> {
        self.lasting(RETRIED_SCOPE).ok().flatten().unwrap_or(Some(String::new()))
    }
}

/// Whether the record of this name is that of an operation, such as a send.
pub(super) fn is_operation(name: &str) -> bool {
    name.contains(log::MARK)
}

/// Whether the record of this name is that of a wait for mail.
pub(super) fn is_receive(name: &str) -> bool {
    name.rsplit_once(log::MARK).is_some_and(|(_, own)| own.starts_with(log::RECEIVE))
}

/// The name of a record, less all that depends on the mail in hand or on how an attempt has ended.
pub(super) fn lasting_name(name: &str) -> String {
    let (scopes, own) = name.rsplit_once('/').unwrap_or(("", name));
    // The name of an effect has a `#`. The scope of a step's body is named after the step's idempotency key.
    let effects = scopes.split('/').filter(|it| it.contains('#') && !it.starts_with("step@"));
    Vec::from_iter(effects.chain([own.trim_end_matches(log::HALTED)])).join("/")
}

/// Whether the record of this name is of the work on the mail whose id has this digest.
pub(super) fn is_of_mail(name: &str, mail: u64) -> bool {
    name.contains(&Scope { round: None, after: After::Mail(mail) }.prefix())
}

/// Whether the record of this name is in a round of the main loop after the first. Only the agent that took the mail
/// of the earlier rounds can reach that round.
pub(super) fn is_in_later_round(name: &str) -> bool {
    let scope = name.strip_prefix("round ").and_then(|rest| rest.split_once('/'));
    let round = scope.and_then(|(round, _)| round.parse::<u64>().ok());
    round.is_some_and(|round| round > 0)
}

/// The message for a replay that has gone another way.
pub(super) fn differs(how: &str) -> String {
    format!(
        "the replay differs from its record: {how}; code that runs again after a wait must do the same again, so \
        get times, random values and the order of a `HashMap` in a step"
    )
}
