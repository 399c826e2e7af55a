//! Which schedules are tried, and in what order.

use std::collections::VecDeque;
use std::rc::Rc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::choices::{Branch, Choice, Chooser, Plan, Random, Token};
use super::explorer::Explorer;
use super::host::{Ending, Host};
use super::report::{Counterexample, Coverage, Fault, Report, Violation};
use super::storage::Storage;
use super::story::Story;
use super::world::{World, simulated_runtime};
use crate::State;
use crate::core::simulation;
use crate::store::Commit;

/// One run of a schedule.
struct Trial {
    result: Result<Ending, Violation>,
    taken: Vec<Branch>,
    branches: Vec<Branch>,
    sites: usize,
    /// These two are empty unless the schedule was to be shown.
    story: Story,
    commits: Vec<Commit>,
}

impl Trial {
    fn choices(&self) -> Vec<Choice> {
        self.taken.iter().map(|branch| branch.choice).collect()
    }
}

/// A schedule that waits to be tried: another's choices, and one more.
type Waiting = (Rc<[Choice]>, Option<Branch>);

pub(super) struct Search<'a, 'e, W, S: 'static> {
    explorer: &'a Explorer<'e, W, S>,
    seed: u64,
    schedules: usize,
    cut_off: usize,
    /// For each node, whether any schedule has ticked it.
    reached: Vec<bool>,
    /// For each rule of order, whether what it is about has ever happened.
    exercised: Vec<bool>,
}

impl<'a, 'e, W: Default, S: State + Serialize + DeserializeOwned> Search<'a, 'e, W, S> {
    pub fn new(explorer: &'a Explorer<'e, W, S>) -> Self {
        let exercised = vec![false; explorer.rules.len()];
        Self {
            explorer,
            seed: explorer.seed,
            schedules: 0,
            cut_off: 0,
            reached: Vec::new(),
            exercised,
        }
    }

    pub fn explore(mut self) -> Result<Report, Counterexample> {
        let sites = self.show(Vec::new())?.sites;
        let coverage = self.try_every_schedule()?;
        let mut seeds = Random(self.seed);
        for _ in 0..self.explorer.random_schedules {
            // On average, two disturbances more than every schedule has been tried with.
            let one_in = (sites / (self.explorer.max_disturbances.saturating_add(2))).max(4);
            self.try_one(Plan {
                random: Some((Random(seeds.next()), one_in)),
                ..self.plan(Vec::new())
            })?;
        }
        Ok(self.report(coverage, self.explorer.random_schedules))
    }

    pub fn replay(mut self, token: &str) -> Result<Report, Counterexample> {
        let Some(Token { seed, choices }) = Token::parse(token) else {
            return Err(self.refusal(format!("`{token}` is not a token, such as `0:c3.1-t7.4`")));
        };
        self.seed = seed;
        self.schedules = 1;
        let trial = self.show(choices.clone())?;
        if trial.choices() != choices {
            let why =
                format!("the schedule `{token}` cannot happen to this tree, with these settings");
            return Err(self.refusal(why));
        }
        match trial.result.clone() {
            Ok(_) => Ok(self.report(Coverage::Replayed, 0)),
            Err(violation) => Err(self.counterexample(violation, trial)),
        }
    }

    /// Tries the schedules with no disturbance, then those with one, and so on, within the budget.
    fn try_every_schedule(&mut self) -> Result<Coverage, Counterexample> {
        let Explorer { max_disturbances, max_schedules, .. } = *self.explorer;
        let mut level = VecDeque::<Waiting>::from([(Rc::from([]), None)]);
        for disturbances in 0..=max_disturbances {
            let mut next_level = VecDeque::new();
            while let Some((earlier, branch)) = level.pop_front() {
                if self.schedules == max_schedules {
                    return Ok(Coverage::OutOfBudget { disturbances });
                }
                let choices =
                    Vec::from_iter(earlier.iter().copied().chain(branch.map(|it| it.choice)));
                let lists_disturbances = disturbances < max_disturbances;
                let trial = self.try_one(Plan { lists_disturbances, ..self.plan(choices) })?;
                if trial.taken.last().map(|it| it.history) != branch.map(|it| it.history) {
                    return Err(self.nondeterminism(earlier.to_vec()));
                }
                let choices = Rc::<[Choice]>::from(trial.choices());
                for branch in trial.branches {
                    let queue = if branch.is_disturbance { &mut next_level } else { &mut level };
                    // More would never be reached, and those that are kept already exceed the budget.
                    if queue.len() <= max_schedules {
                        queue.push_back((choices.clone(), Some(branch)));
                    }
                }
            }
            if next_level.is_empty() {
                break;
            }
            level = next_level;
        }
        Ok(Coverage::Complete { disturbances: max_disturbances })
    }

    fn plan(&self, choices: Vec<Choice>) -> Plan {
        Plan { token: Token { seed: self.seed, choices }, ..Plan::default() }
    }

    /// Counts and runs a schedule, and fails if that breaks a rule.
    fn try_one(&mut self, plan: Plan) -> Result<Trial, Counterexample> {
        self.schedules += 1;
        let trial = self.trial(plan, false)?;
        let Err(violation) = &trial.result else {
            self.cut_off += usize::from(trial.result == Ok(Ending::CutOff));
            return Ok(trial);
        };
        let choices = self.shrink(trial.choices(), violation.fault)?;
        let shown = self.show(choices.clone())?;
        Err(match shown.result.clone() {
            Err(violation) => self.counterexample(violation, shown),
            Ok(_) => self.nondeterminism(choices),
        })
    }

    /// Leaves out each choice that the fault does not need, and moves the others as early as they can go.
    fn shrink(
        &mut self,
        mut choices: Vec<Choice>,
        fault: Fault,
    ) -> Result<Vec<Choice>, Counterexample> {
        'shrunk: loop {
            for simpler in simpler_schedules(&choices) {
                let trial = self.trial(self.plan(simpler), false)?;
                let size = |choices: &[Choice]| {
                    (choices.len(), choices.iter().map(|it| it.nth).sum::<u32>())
                };
                if trial.result.as_ref().is_err_and(|it| it.fault == fault)
                    && size(&trial.choices()) < size(&choices)
                {
                    choices = trial.choices();
                    continue 'shrunk;
                }
            }
            return Ok(choices);
        }
    }

    /// Runs a schedule with its story, twice, and fails unless the two are the same.
    fn show(&mut self, choices: Vec<Choice>) -> Result<Trial, Counterexample> {
        let first = self.trial(self.plan(choices.clone()), true)?;
        let second = self.trial(self.plan(choices), true)?;
        match first.story.difference(&second.story) {
            None => Ok(first),
            Some(difference) => {
                let why = format!("two runs of one schedule went differently; {difference}");
                Err(self.counterexample(Fault::NotDeterministic.because(why), first))
            }
        }
    }

    /// The counterexample for a schedule that has gone two ways.
    fn nondeterminism(&mut self, choices: Vec<Choice>) -> Counterexample {
        const TRIES: usize = 20;
        let mut last = None;
        for _ in 0..TRIES {
            match self.show(choices.clone()) {
                Ok(trial) => last = Some(trial),
                Err(difference) => return difference,
            }
        }
        let why = format!(
            "this schedule once went another way, and now goes the same way {TRIES} times over; \
             something may outlive a schedule, such as a static or a `Scripted` model made outside the closure"
        );
        match last {
            Some(trial) => self.counterexample(Fault::NotDeterministic.because(why), trial),
            None => self.refusal(why),
        }
    }

    fn trial(&mut self, plan: Plan, tells_story: bool) -> Result<Trial, Counterexample> {
        if tokio::runtime::Handle::try_current().is_ok() {
            let why = "the explorer has runtimes of its own; call it from a `#[test]`, not a `#[tokio::test]`";
            return Err(self.refusal(why.to_owned()));
        }
        let cannot_start = |error: &dyn std::error::Error| {
            self.refusal(format!("the explorer cannot start: {error}"))
        };
        let runtime = simulated_runtime().map_err(|error| cannot_start(&error))?;
        let chooser = Chooser::new(plan, &self.explorer.left_out);
        let world = World::new(&runtime, chooser, self.seed, tells_story)
            .map_err(|error| cannot_start(&error))?;
        let storage = Storage::new(world.clone()).map_err(|error| cannot_start(&error))?;
        let result = {
            let _in_simulation = simulation::enter(world.clone());
            let _in_runtime = runtime.enter();
            Host::new(self.explorer, &runtime, &world, &storage, &mut self.reached).run()
        };
        // Tasks that the run spawned may hold the world, whose own runtime must not be dropped inside this one.
        drop(runtime);
        let result =
            storage.sync().map_err(|error| Fault::Store.because(error.to_string())).and(result);
        let record = &mut *world.record();
        for (rule, is_exercised) in self.explorer.rules.iter().zip(&mut self.exercised) {
            *is_exercised |= record.ledger.history.iter().any(|it| it.what == *rule.subject());
        }
        Ok(Trial {
            result,
            taken: std::mem::take(&mut record.chooser.taken),
            branches: std::mem::take(&mut record.chooser.branches),
            sites: record.chooser.sites(),
            story: record.story.take().unwrap_or_default(),
            commits: storage.take_log(),
        })
    }

    fn counterexample(&self, violation: Violation, trial: Trial) -> Counterexample {
        let token = Token { seed: self.seed, choices: trial.choices() };
        let disturbances = trial.taken.iter().filter(|branch| branch.is_disturbance).count();
        Counterexample::new(
            violation,
            &token,
            (self.schedules, disturbances),
            &trial.story,
            trial.commits,
        )
    }

    /// The test cannot be run as it is written.
    fn refusal(&self, why: String) -> Counterexample {
        let token = self.plan(Vec::new()).token;
        Counterexample::new(
            Fault::Setup.because(why),
            &token,
            (0, 0),
            &Story::default(),
            Vec::new(),
        )
    }

    fn report(&self, coverage: Coverage, random_schedules: usize) -> Report {
        let paths = {
            // Making a runner may need a runtime, as it may in a schedule.
            let runtime = simulated_runtime();
            let _in_runtime = runtime.as_ref().map(|runtime| runtime.enter());
            let runner = (self.explorer.make_runner)(&W::default());
            let tree = runner.description();
            Vec::from_iter(tree.infos().map(|(id, _)| tree.path(id, &[])))
        };
        let unreached =
            paths.into_iter().zip(&self.reached).filter(|(_, is_reached)| !**is_reached);
        let rules = self.explorer.rules.iter().zip(&self.exercised);
        Report {
            coverage,
            schedules: self.schedules,
            random_schedules,
            cut_off: self.cut_off,
            left_out: self.explorer.left_out.clone(),
            unreached: unreached.map(|(path, _)| path).collect(),
            idle_rules: rules
                .filter(|(_, is_exercised)| !**is_exercised)
                .map(|(it, _)| it.to_string())
                .collect(),
        }
    }
}

/// Schedules that are like `choices`, less one of them, or with one made a site earlier. To leave a crash out
/// removes the sites that it added, so the choices after it are also tried a few sites earlier.
fn simpler_schedules(choices: &[Choice]) -> Vec<Vec<Choice>> {
    let earlier =
        |choice: &Choice, by: u32| Choice { nth: choice.nth.saturating_sub(by), ..*choice };
    let mut schedules = Vec::new();
    for index in 0..choices.len() {
        let (before, after) = (&choices[..index], &choices[index + 1..]);
        for by in 0..4 {
            schedules.push(
                before.iter().copied().chain(after.iter().map(|it| earlier(it, by))).collect(),
            );
        }
    }
    for (index, choice) in choices.iter().enumerate() {
        let mut moved = choices.to_vec();
        moved[index] = earlier(choice, 1);
        schedules.push(moved);
    }
    schedules
}
