//! What a test tells the explorer.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::choices::Disturbance;
use super::one_run::OneRun;
use super::order::{Happening, Rule};
use super::report::{Counterexample, Report};
use super::search::{Bounds, Search};
use super::storage::now_or_error;
use crate::store::StoreError;
use crate::{Answer, Handle, Outcome, Request, Runner, Signal, State};

type Named<T> = Vec<(String, T)>;
type MakeRunner<'a, W, S> = Box<dyn Fn(&W) -> Runner<S> + 'a>;
type Invariant<'a, W, S> = Box<dyn Fn(&W, &S) -> bool + 'a>;
type FinalProperty<'a, W, S> = Box<dyn Fn(&W, &S, &Outcome) -> bool + 'a>;

type Decider<'a> = Box<dyn Fn(&Request) -> Answer + 'a>;
type SendSignal<S> = Box<dyn Fn(Handle<S>) -> Result<(), StoreError>>;

/// Something that the host may do to the run.
pub(super) enum Change<S> {
    /// A crash can lose it.
    Update(Arc<dyn Fn(&mut S) + Send + Sync>),
    /// It is stored at once.
    Signal(SendSignal<S>),
}

/// Starts a search of the ways in which a run can go.
///
/// `W` is the outside world, such as a bank that counts its charges. Each schedule gets a new one, which
/// outlives that schedule's crashes. `make_runner` is called at the start, and again after each crash.
/// The explorer attaches the runner to a store of its own.
pub fn explore<'a, W, S>(make_runner: impl Fn(&W) -> Runner<S> + 'a) -> Explorer<'a, W, S>
where
    W: Default,
    S: State + Serialize + DeserializeOwned,
{
    Explorer {
        make_runner: Box::new(make_runner),
        make_next_runner: None,
        changes: Vec::new(),
        answers: Vec::new(),
        decide: None,
        invariants: Vec::new(),
        final_properties: Vec::new(),
        rules: Vec::new(),
        bounds: Bounds::default(),
        max_ticks: 1000,
        is_endless: false,
    }
}

/// The settings of a search, from [`explore`]. Say what may happen with the `may` methods, and what must hold
/// with [`always`](Self::always) and [`at_end`](Self::at_end). Then call [`run`](Self::run).
#[must_use = "nothing is explored until `run` is called"]
pub struct Explorer<'a, W, S: 'static> {
    pub(super) make_runner: MakeRunner<'a, W, S>,
    pub(super) make_next_runner: Option<MakeRunner<'a, W, S>>,
    pub(super) changes: Named<Change<S>>,
    pub(super) answers: Named<Value>,
    pub(super) decide: Option<Decider<'a>>,
    pub(super) invariants: Named<Invariant<'a, W, S>>,
    pub(super) final_properties: Named<FinalProperty<'a, W, S>>,
    pub(super) rules: Vec<Rule>,
    bounds: Bounds,
    pub(super) max_ticks: u64,
    pub(super) is_endless: bool,
}

impl<'a, W: Default, S: State + Serialize + DeserializeOwned> Explorer<'a, W, S> {
    /// Says that the host may make this change to the state, at any tick, at most once.
    pub fn may(mut self, name: &str, change: impl Fn(&mut S) + Send + Sync + 'static) -> Self {
        self.changes.push((name.to_owned(), Change::Update(Arc::new(change))));
        self
    }

    /// Says that this signal may be sent to the run, at any tick, at most once. It is sent in any case to a run that
    /// waits for nothing else. While the run waits only for a timer, the signal may come first or not, and neither counts as
    /// a disturbance.
    pub fn may_send(mut self, name: &str, signal: impl Signal + Clone) -> Self {
        let send = move |run: Handle<S>| now_or_error(run.send(signal.clone()));
        self.changes.push((name.to_owned(), Change::Signal(Box::new(send))));
        self
    }

    /// Says that a release with this runner may be deployed, after any commit, at most once. A run that it
    /// [refuses](crate::deploy) is a counterexample.
    pub fn may_deploy(mut self, make_runner: impl Fn(&W) -> Runner<S> + 'a) -> Self {
        self.make_next_runner = Some(Box::new(make_runner));
        self
    }

    /// Lists the answers that the question of this name may get. It may also be declined.
    pub fn answers(
        mut self,
        question: &str,
        answers: impl IntoIterator<Item: Into<Value>>,
    ) -> Self {
        self.answers.extend(answers.into_iter().map(|it| (question.to_owned(), it.into())));
        self
    }

    /// Says how the host answers each [`Decision`](crate::RequestKind::Decision). By default, an effect that has
    /// happened stands, and any other may run.
    pub fn decides(mut self, decide: impl Fn(&Request) -> Answer + 'a) -> Self {
        self.decide = Some(Box::new(decide));
        self
    }

    /// Adds a property that must hold after every tick.
    pub fn always(mut self, name: &str, holds: impl Fn(&W, &S) -> bool + 'a) -> Self {
        self.invariants.push((name.to_owned(), Box::new(holds)));
        self
    }

    /// Adds a property that must hold when the run has ended.
    pub fn at_end(mut self, name: &str, holds: impl Fn(&W, &S, &Outcome) -> bool + 'a) -> Self {
        self.final_properties.push((name.to_owned(), Box::new(holds)));
        self
    }

    /// Adds the rule that `later` never happens before `earlier`. Each `later` needs an `earlier` of its own.
    pub fn never_before(mut self, later: Happening, earlier: Happening) -> Self {
        self.rules.push(Rule::NeverBefore { later, earlier });
        self
    }

    /// Adds the rule that, by the run's end, each `first` is followed by one of the `sequels`. An effect that
    /// failed does not count, as a `first` or as a sequel.
    pub fn followed_by(
        mut self,
        first: Happening,
        sequels: impl IntoIterator<Item = Happening>,
    ) -> Self {
        self.rules.push(Rule::FollowedBy { first, sequels: sequels.into_iter().collect() });
        self
    }

    /// Leaves one sort of disturbance out. The report says so.
    pub fn without(mut self, disturbance: Disturbance) -> Self {
        self.bounds.left_out.push(disturbance);
        self
    }

    /// Tries every schedule with up to this many disturbances. Default: 2.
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

    /// Sets how many ticks a schedule may take before its run counts as never ending. Default: 1,000.
    pub fn max_ticks(mut self, ticks: u64) -> Self {
        self.max_ticks = ticks;
        self
    }

    /// Says that the run need not end. A schedule is then cut off at [`max_ticks`](Self::max_ticks), or
    /// when the run only waits.
    pub fn endless(mut self) -> Self {
        self.is_endless = true;
        self
    }

    /// Sets the seed of the run's ids, and of the random schedules. Default: 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.bounds.seed = seed;
        self
    }

    /// Explores, fewest disturbances first. Call it from a plain `#[test]`: it has runtimes of its own.
    ///
    /// # Errors
    ///
    /// The first schedule that breaks a rule, made as short as possible.
    pub fn run(self) -> Result<Report, Counterexample> {
        Search::new(&mut OneRun::new(&self), &self.bounds).explore()
    }

    /// Runs the one schedule that a [`Counterexample::token`] names.
    ///
    /// # Errors
    ///
    /// If the schedule breaks a rule, or the token does not fit this tree and these settings.
    pub fn replay(self, token: &str) -> Result<Report, Counterexample> {
        Search::new(&mut OneRun::new(&self), &self.bounds).replay(token)
    }
}

impl<W, S> fmt::Debug for Explorer<'_, W, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Explorer")
            .field("max_disturbances", &self.bounds.max_disturbances)
            .finish_non_exhaustive()
    }
}
