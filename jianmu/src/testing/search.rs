//! Which schedules are tried, and in what order.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use tokio::runtime::Runtime;

use super::choices::{Branch, Choice, Chooser, Disturbance, Plan, Random, Token};
use super::report::{Counterexample, Coverage, Fault, Report, Violation};
use super::story::Story;
use super::world::{World, simulated_runtime};
use crate::core::simulation;
use crate::store::Commit;

/// How far a search goes.
#[derive(Clone, Debug)]
pub(super) struct Bounds {
    pub left_out: Vec<Disturbance>,
    pub max_disturbances: usize,
    pub max_schedules: usize,
    pub random_schedules: usize,
    pub seed: u64,
}

impl Default for Bounds {
    fn default() -> Self {
        Self {
            left_out: Vec::new(),
            max_disturbances: 2,
            max_schedules: 50_000,
            random_schedules: 200,
            seed: 0,
        }
    }
}

/// How a schedule that broke no rule ended.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ScheduleEnd {
    Finished,
    /// The run was still going, and the test has said that it may.
    CutOff,
}

/// What is explored: one run, or several processes.
pub(super) trait Subject {
    /// Runs one schedule. Also gives the commits of its run, if its story is told.
    fn run(
        &mut self,
        runtime: &Runtime,
        world: &Arc<World>,
    ) -> (Result<ScheduleEnd, Violation>, Vec<Commit>);

    /// Adds to the report the nodes and rules that no schedule has reached.
    fn add_gaps(&self, _: &mut Report) {}
}

/// One run of a schedule.
struct Trial {
    result: Result<ScheduleEnd, Violation>,
    taken: Vec<Branch>,
    branches: Vec<Branch>,
    sites: usize,
    /// `story` and `commits` are empty unless the trial was asked to keep its story.
    story: Story,
    commits: Vec<Commit>,
}

impl Trial {
    fn choices(&self) -> Vec<Choice> {
        self.taken.iter().map(|branch| branch.choice).collect()
    }
}

/// A schedule that has not been tried yet: the choices of an earlier schedule, and one more choice.
type QueuedSchedule = (Rc<[Choice]>, Option<Branch>);

pub(super) struct Search<'a> {
    subject: &'a mut dyn Subject,
    bounds: &'a Bounds,
    seed: u64,
    schedules: usize,
    cut_off: usize,
}

impl<'a> Search<'a> {
    pub fn new(subject: &'a mut dyn Subject, bounds: &'a Bounds) -> Self {
        Self { subject, bounds, seed: bounds.seed, schedules: 0, cut_off: 0 }
    }

    pub fn explore(mut self) -> Result<Report, Counterexample> {
        let sites = self.run_with_story(Vec::new())?.sites;
        let coverage = self.try_every_schedule()?;
        let mut seeds = Random(self.seed);
        for _ in 0..self.bounds.random_schedules {
            // On average, two disturbances more than every schedule has been tried with.
            let one_in = (sites / (self.bounds.max_disturbances.saturating_add(2))).max(4);
            self.try_one(Plan {
                random: Some((Random(seeds.next()), one_in)),
                ..self.plan(Vec::new())
            })?;
        }
        Ok(self.report(coverage, self.bounds.random_schedules))
    }

    pub fn replay(mut self, token: &str) -> Result<Report, Counterexample> {
        let Some(Token { seed, choices }) = Token::parse(token) else {
            return Err(
                self.setup_error(format!("`{token}` is not a token, such as `0:c3.1-t7.4`"))
            );
        };
        self.seed = seed;
        self.schedules = 1;
        let trial = self.run_with_story(choices.clone())?;
        if trial.choices() != choices {
            let why =
                format!("the schedule `{token}` cannot happen to this tree, with these settings");
            return Err(self.setup_error(why));
        }
        match trial.result.clone() {
            Ok(_) => Ok(self.report(Coverage::Replayed, 0)),
            Err(violation) => Err(self.counterexample(violation, trial)),
        }
    }

    /// Tries the schedules with no disturbance, then those with one, and so on, within the budget.
    fn try_every_schedule(&mut self) -> Result<Coverage, Counterexample> {
        let Bounds { max_disturbances, max_schedules, .. } = *self.bounds;
        let mut level = VecDeque::<QueuedSchedule>::from([(Rc::from([]), None)]);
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
                    // A longer queue would only hold schedules that `max_schedules` leaves untried.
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
            self.cut_off += usize::from(trial.result == Ok(ScheduleEnd::CutOff));
            return Ok(trial);
        };
        let choices = self.shrink(trial.choices(), violation.fault)?;
        let shown = self.run_with_story(choices.clone())?;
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
    fn run_with_story(&mut self, choices: Vec<Choice>) -> Result<Trial, Counterexample> {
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
            match self.run_with_story(choices.clone()) {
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
            None => self.setup_error(why),
        }
    }

    fn trial(&mut self, plan: Plan, tells_story: bool) -> Result<Trial, Counterexample> {
        if tokio::runtime::Handle::try_current().is_ok() {
            let why = "the explorer has runtimes of its own; call it from a `#[test]`, not a `#[tokio::test]`";
            return Err(self.setup_error(why.to_owned()));
        }
        let cannot_start = |error: &dyn std::error::Error| {
            self.setup_error(format!("the explorer cannot start: {error}"))
        };
        let runtime = simulated_runtime().map_err(|error| cannot_start(&error))?;
        let chooser = Chooser::new(plan, &self.bounds.left_out);
        let world = World::new(&runtime, chooser, self.seed, tells_story)
            .map_err(|error| cannot_start(&error))?;
        let (result, commits) = {
            let _in_simulation = simulation::enter(world.clone());
            let _in_runtime = runtime.enter();
            self.subject.run(&runtime, &world)
        };
        // Tasks that the run spawned may hold the world, whose own runtime must not be dropped inside this one.
        drop(runtime);
        let record = &mut *world.record();
        Ok(Trial {
            result,
            taken: std::mem::take(&mut record.chooser.taken),
            branches: std::mem::take(&mut record.chooser.branches),
            sites: record.chooser.sites(),
            story: record.story.take().unwrap_or_default(),
            commits,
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

    /// The error for a test that cannot be run as it is written.
    fn setup_error(&self, why: String) -> Counterexample {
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
        let mut report = Report {
            coverage,
            schedules: self.schedules,
            random_schedules,
            cut_off: self.cut_off,
            left_out: self.bounds.left_out.clone(),
            unreached: Vec::new(),
            idle_rules: Vec::new(),
        };
        self.subject.add_gaps(&mut report);
        report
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
