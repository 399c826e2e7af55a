//! What a search has found.

use std::fmt;

use super::choices::{Disturbance, Token};
use super::story::Story;
use crate::store::{Commit, Store, StoreError};

/// The sort of rule that a [`Counterexample`] breaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// One of the test's own properties, or rules of order.
    Property,
    /// An at-most-once effect that had succeeded ran again, under the same key.
    RepeatedEffect,
    /// A tool that needs approval ran without it.
    UnapprovedEffect,
    /// An at-most-once effect happened, and the run ended with neither its result nor a request about it.
    DiscardedOutcome,
    /// An answer, a stored result or the run's end was lost.
    LostWork,
    /// A node read a key that was absent.
    AbsentKey,
    /// A node panicked.
    Panic,
    /// The run neither ends, nor waits for something that can come.
    NoEnd,
    /// The run could not be stored, or loaded again.
    Store,
    /// Two runs of one schedule went differently, so nothing can be said of the tree.
    NotDeterministic,
    /// The test cannot be run as it is written.
    Setup,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Violation {
    pub fault: Fault,
    why: String,
}

impl Fault {
    pub(super) fn because(self, why: String) -> Violation {
        Violation { fault: self, why }
    }
}

/// A schedule that breaks a rule. It prints what happened, step by step. Its `Debug` form does too, so
/// `unwrap` in a test shows it.
#[derive(Clone)]
pub struct Counterexample(Box<Details>);

#[derive(Clone)]
struct Details {
    violation: Violation,
    token: String,
    schedules: usize,
    disturbances: usize,
    story: String,
    commits: Vec<Commit>,
}

impl Counterexample {
    pub(super) fn new(
        violation: Violation,
        token: &Token,
        (schedules, disturbances): (usize, usize),
        story: &Story,
        commits: Vec<Commit>,
    ) -> Self {
        let (token, story) = (token.to_string(), story.to_string());
        Self(Box::new(Details { violation, token, schedules, disturbances, story, commits }))
    }

    /// The sort of rule that it breaks.
    pub fn fault(&self) -> Fault {
        self.0.violation.fault
    }

    /// The property's name, or else what went wrong.
    pub fn reason(&self) -> &str {
        &self.0.violation.why
    }

    /// The text to give to [`Explorer::replay`](super::Explorer::replay), to run this schedule again.
    pub fn token(&self) -> &str {
        &self.0.token
    }

    /// How many schedules had been tried when it was found.
    pub fn schedules(&self) -> usize {
        self.0.schedules
    }

    /// How many disturbances it has.
    pub fn disturbances(&self) -> usize {
        self.0.disturbances
    }

    /// Copies the steps that this schedule's run stored to `store`, as the new run `id`, so that you can step
    /// through them in Studio.
    ///
    /// # Errors
    ///
    /// If there is a run of that id, or the store fails.
    pub async fn write_to(&self, store: &impl Store, id: &str) -> Result<(), StoreError> {
        crate::run::attach::check_id(id)?;
        let hold = store.hold(id).await?;
        if store.run(id).await?.is_some() {
            return Err(StoreError::Exists(id.to_owned()));
        }
        for commit in &self.0.commits {
            hold.commit(commit.clone()).await?;
        }
        Ok(())
    }
}

impl fmt::Display for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details {
            violation: Violation { fault, why },
            token,
            schedules,
            disturbances,
            story,
            ..
        } = &*self.0;
        match fault {
            Fault::Property => writeln!(f, "\"{why}\" does not hold")?,
            Fault::NotDeterministic => writeln!(f, "the program is not deterministic: {why}")?,
            Fault::Setup if story.is_empty() => return f.write_str(why),
            _ => writeln!(f, "{why}")?,
        }
        write!(f, "\n{story}\n")?;
        let disturbances = counted(*disturbances, "disturbance");
        write!(
            f,
            "This has {disturbances} (*), and was found after {}. ",
            counted(*schedules, "schedule")
        )?;
        write!(f, "To run it again, call `.replay(\"{token}\")` in place of `.run()`.")
    }
}

impl fmt::Debug for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Counterexample {}

/// How far a search got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Coverage {
    /// It tried every schedule with up to so many disturbances.
    Complete {
        disturbances: usize,
    },
    /// It stopped among the schedules with so many.
    OutOfBudget {
        disturbances: usize,
    },
    Replayed,
}

/// The result of a search that found no counterexample. That is not a proof, so the report prints how far the
/// search went.
#[derive(Clone, Debug)]
pub struct Report {
    pub(super) coverage: Coverage,
    pub(super) schedules: usize,
    pub(super) random_schedules: usize,
    pub(super) cut_off: usize,
    pub(super) left_out: Vec<Disturbance>,
    pub(super) unreached: Vec<String>,
    pub(super) idle_rules: Vec<String>,
}

impl Report {
    /// Whether every schedule within the bound was tried, and each rule of order was put to the test. A rule is not if what
    /// it is about never happened, as when its name is misspelt.
    pub fn is_complete(&self) -> bool {
        matches!(self.coverage, Coverage::Complete { .. }) && self.idle_rules.is_empty()
    }

    /// How many schedules were tried, random ones included.
    pub fn schedules(&self) -> usize {
        self.schedules
    }

    /// The paths of the nodes that no schedule ticked.
    pub fn unreached(&self) -> &[String] {
        &self.unreached
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Explored {}, and found no fault: ", counted(self.schedules, "schedule"))?;
        let random = self.random_schedules;
        match self.coverage {
            Coverage::Replayed => write!(f, "only the one that was replayed.")?,
            Coverage::Complete { disturbances } => {
                let bound = counted(disturbances, "disturbance");
                write!(f, "every one with up to {bound}, and {random} random ones.")?;
            }
            Coverage::OutOfBudget { disturbances } => {
                let reached = counted(disturbances, "disturbance");
                write!(
                    f,
                    "some of those with {reached}, any with fewer, and {random} random ones."
                )?;
                write!(
                    f,
                    "\nThe search is NOT complete: it ran out of its budget. Raise `max_schedules`."
                )?;
            }
        }
        if !self.left_out.is_empty() {
            write!(f, "\nThese disturbances were left out: {:?}.", self.left_out)?;
        }
        if self.cut_off > 0 {
            write!(
                f,
                "\nIn {}, the run was cut off before any end.",
                counted(self.cut_off, "schedule")
            )?;
        }
        for path in &self.unreached {
            write!(f, "\nNo schedule reached `{path}`.")?;
        }
        for rule in &self.idle_rules {
            write!(f, "\nNo schedule put the rule \"{rule}\" to the test.")?;
        }
        Ok(())
    }
}

fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}
