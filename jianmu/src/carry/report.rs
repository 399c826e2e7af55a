//! What a deploy would do to the runs at each position.

use std::fmt;

use super::plan::{Advice, Change, Keys, Plan};
use super::position::Instance;
use super::proof;
use super::refusal::Refusal;
use super::resting::RestingPositions;
use super::shape::Shape;
use crate::core::state::Presence;

/// What a deploy does to a run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The run goes on from where it is.
    #[non_exhaustive]
    CarriesOn {
        /// The paths of the new nodes that it is past, and so does not run.
        passed_over: Vec<String>,
    },
    /// A migration or `restart_if_changed` moves the run to another position.
    #[non_exhaustive]
    Moves {
        /// The paths of the nodes that it enters.
        to: Vec<String>,
        /// The paths of the new nodes that it is then past.
        passed_over: Vec<String>,
    },
    /// The run cannot go on in the new tree. It stays in its store, untouched.
    #[non_exhaustive]
    Refused {
        /// The node, the cause, and what would mend it.
        why: String,
        /// The keys that it lacks, if that is the cause. A run that happens to have them all carries on.
        missing_keys: Vec<String>,
    },
}

impl Verdict {
    pub(crate) const UNCHANGED: Self = Self::CarriesOn { passed_over: Vec::new() };

    pub(crate) fn of_plan(plan: &Plan, new: &Shape) -> Self {
        let passed_over = plan.passed_over.iter().map(|id| new.path(*id)).collect();
        match Vec::from_iter(plan.moved_to.iter().map(|id| new.path(*id))) {
            to if to.is_empty() => Self::CarriesOn { passed_over },
            to => Self::Moves { to, passed_over },
        }
    }

    pub(crate) fn refused(why: String) -> Self {
        Self::Refused { why, missing_keys: Vec::new() }
    }
}

impl From<Refusal> for Verdict {
    fn from(Refusal { path, why, missing_keys }: Refusal) -> Self {
        Self::Refused { why: format!("at `{path}`, {why}"), missing_keys }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let passed_over = match self {
            Self::Refused { why, .. } => return write!(f, "is refused: {why}"),
            Self::CarriesOn { passed_over } => f.write_str("carries on").map(|()| passed_over)?,
            Self::Moves { to, passed_over } => {
                write!(f, "goes on at `{}`", to.join("` and `")).map(|()| passed_over)?
            }
        };
        if passed_over.is_empty() {
            return Ok(());
        }
        write!(f, ", and passes over `{}`", passed_over.join("`, `"))
    }
}

/// One line of a [`Report`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The paths of the old nodes at which the runs rest, or else `not started`, `finished` or `unreadable`.
    pub position: String,
    /// What becomes of them.
    pub verdict: Verdict,
    /// The ids of those runs, if a store was checked.
    pub runs: Vec<String>,
}

/// What a deploy would do to the runs at each position of the old tree. Assert [`is_safe`](Self::is_safe) in
/// a test, and print the report if that fails.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use = "ask it whether the deploy `is_safe`"]
pub struct Report {
    findings: Vec<Finding>,
    /// The paths of the `parallel`s of which some combinations are left out.
    sampled: Vec<String>,
}

/// A run of which nothing is known, but which of its keys are no `Option`s.
struct AnyRun<F>(F);

impl<F: Fn(&str) -> Option<Presence>> Keys for AnyRun<F> {
    fn of_state(&self, key: &str) -> Option<Presence> {
        (self.0)(key).filter(|presence| *presence == Presence::Plain)
    }

    fn is_in_state(&self, root: &str) -> bool {
        (self.0)(root).is_some()
    }

    fn of_subtree(&self, _: &Instance, _: &str) -> Option<Presence> {
        None
    }

    fn unwritten(&self) -> &[String] {
        &[]
    }
}

impl Report {
    pub(crate) fn refusing_all(verdict: Verdict) -> Self {
        Self::of_findings(vec![Finding {
            position: "anywhere".to_owned(),
            verdict,
            runs: Vec::new(),
        }])
    }

    pub(crate) fn of_findings(findings: Vec<Finding>) -> Self {
        Self { findings, sampled: Vec::new() }
    }

    /// `presence` is that of a key in any state of the new type.
    pub(crate) fn of_shapes(
        old: &Shape,
        new: &Shape,
        advice: &Advice,
        presence: impl Fn(&str) -> Option<Presence>,
    ) -> Self {
        let finding = |position, verdict| Finding { position, verdict, runs: Vec::new() };
        let change = match Change::new(old, new, advice) {
            Ok(change) => change,
            Err(refusal) => return Self::refusing_all(refusal.into()),
        };
        let (RestingPositions { positions, sampled }, keys) =
            (RestingPositions::of(old), AnyRun(presence));
        let reachable = positions.iter().filter(|position| proof::written(old, position).is_some());
        let findings = reachable.map(|position| {
            let verdict = match old == new {
                true => Verdict::UNCHANGED,
                false => change
                    .plan(position, &keys)
                    .map_or_else(Verdict::from, |it| Verdict::of_plan(&it, new)),
            };
            finding(position.describe(old), verdict)
        });
        Self {
            findings: findings.collect(),
            sampled: sampled.iter().map(|id| old.path(*id)).collect(),
        }
    }

    /// Whether no run would be refused.
    pub fn is_safe(&self) -> bool {
        self.findings.iter().all(|finding| !matches!(finding.verdict, Verdict::Refused { .. }))
    }

    /// One finding for each position.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.findings.is_empty() {
            writeln!(
                f,
                "There is nothing to check: no run is stored, or the old tree never waits."
            )?;
        }
        for Finding { position, verdict, runs } in &self.findings {
            match &runs[..] {
                [] => writeln!(f, "{position}")?,
                [only] => writeln!(f, "{position} (the run `{only}`)")?,
                [first, ..] => writeln!(f, "{position} ({} runs, such as `{first}`)", runs.len())?,
            }
            writeln!(f, "  {verdict}")?;
        }
        for path in &self.sampled {
            writeln!(
                f,
                "`{path}` has too many combinations, so its branches were varied one at a time"
            )?;
        }
        Ok(())
    }
}
