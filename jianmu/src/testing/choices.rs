//! The choices that make up a schedule.

use std::fmt;

use crate::core::digest::digest;

/// A way in which the outside world can upset a run. [`Explorer::without`](super::Explorer::without)
/// leaves one out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Disturbance {
    /// The process is killed: before or after a commit, or once an effect has happened.
    Crash,
    /// The same, and the commits since the last synced one are lost.
    PowerCut,
    /// A commit fails, and the host attaches the run again.
    FailedCommit,
    /// A commit takes until the next timer is due, or else an hour.
    SlowCommit,
    /// An effect's result or a model's reply takes that long.
    LateResult,
    /// The host answers while other branches are at work, or only after the next timer is due.
    AnswerTiming,
    /// The host pauses the run until the next timer is due.
    Pause,
    /// The host cancels the run.
    Cancel,
    /// One of the test's [`may`](super::Explorer::may) changes is made, or one of its signals is sent while the run
    /// is at work.
    Change,
    /// The process is replaced, just after a commit, by the release of [`may_deploy`](super::Explorer::may_deploy).
    Deploy,
    /// The stand-in model fails or stalls.
    ModelFailure,
    /// One of several processes stands still until it has lost its runs, and then goes on.
    Freeze,
    /// The store of several processes is away for two seconds. The write that it goes at may have been stored.
    Outage,
}

/// A kind of place at which there is a choice. Each has a letter in a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Site {
    Commit,
    Result,
    Tick,
    Answer,
    AnswerTime,
    Downtime,
    Model,
    Reply,
    Signal,
}

const SITES: [(Site, char); 9] = [
    (Site::Commit, 'c'),
    (Site::Result, 'r'),
    (Site::Tick, 't'),
    (Site::Answer, 'a'),
    (Site::AnswerTime, 'w'),
    (Site::Downtime, 'd'),
    (Site::Model, 'm'),
    (Site::Reply, 'y'),
    (Site::Signal, 's'),
];

/// An option other than the first, at the `nth` site of its kind. A schedule is a list of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Choice {
    pub site: Site,
    pub nth: u32,
    pub option: usize,
}

/// A choice that a schedule has made or could have made. One that it did not make is the start of another schedule.
#[derive(Clone, Copy)]
pub(super) struct Branch {
    pub choice: Choice,
    pub is_disturbance: bool,
    /// A digest of all that happened in the schedule before this choice.
    pub history: u64,
}

/// What names a schedule, such as `0:c3.1-t7.4`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Token {
    pub seed: u64,
    pub choices: Vec<Choice>,
}

impl Token {
    pub fn parse(text: &str) -> Option<Self> {
        let (seed, choices) = text.trim().split_once(':')?;
        let choice = |text: &str| {
            let &(site, letter) = SITES.iter().find(|(_, letter)| text.starts_with(*letter))?;
            let (nth, option) = text.strip_prefix(letter)?.split_once('.')?;
            Some(Choice { site, nth: nth.parse().ok()?, option: option.parse().ok()? })
        };
        let choices = choices.split_terminator('-').map(choice).collect::<Option<_>>()?;
        Some(Self { seed: seed.parse().ok()?, choices })
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:", self.seed)?;
        for (index, Choice { site, nth, option }) in self.choices.iter().enumerate() {
            let dash = if index == 0 { "" } else { "-" };
            write!(f, "{dash}{}{nth}.{option}", SITES[*site as usize].1)?;
        }
        Ok(())
    }
}

/// SplitMix64: a series that is the same on every machine and in every release.
#[derive(Clone, Copy)]
pub(super) struct Random(pub u64);

impl Random {
    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    fn below(&mut self, bound: usize) -> usize {
        (self.next() % bound.max(1) as u64) as usize
    }
}

/// How one schedule's choices are made.
#[derive(Clone, Default)]
pub(super) struct Plan {
    pub token: Token,
    /// Makes random choices too: a disturbance at one in so many sites.
    pub random: Option<(Random, usize)>,
    /// Whether to list the disturbances that the schedule does not choose. Its other unchosen options are always listed.
    pub lists_disturbances: bool,
}

/// Makes a schedule's choices, and keeps account of them.
pub(super) struct Chooser {
    plan: Plan,
    left_out: Vec<Disturbance>,
    counts: [u32; SITES.len()],
    history: u64,
    /// The choices that were made, each with what came before it.
    pub taken: Vec<Branch>,
    /// The options that were not chosen, at the sites after the plan's last choice.
    pub branches: Vec<Branch>,
}

impl Chooser {
    pub fn new(plan: Plan, left_out: &[Disturbance]) -> Self {
        let (left_out, taken, branches) = (left_out.to_vec(), Vec::new(), Vec::new());
        Self { plan, left_out, counts: [0; SITES.len()], history: 0, taken, branches }
    }

    /// Adds something that has happened to the digest by which two runs of a schedule are compared.
    pub fn note(&mut self, happening: &[u8]) {
        self.history = digest([&self.history.to_le_bytes()[..], happening]);
    }

    /// How many sites there have been.
    pub fn sites(&self) -> usize {
        self.counts.iter().sum::<u32>() as usize
    }

    /// Gives the number of the chosen option, or 0 for the ordinary course. Each of the `options` is a number, and the
    /// sort of disturbance that the option is, if any.
    pub fn choose(
        &mut self,
        site: Site,
        options: impl IntoIterator<Item = (usize, Option<Disturbance>)>,
    ) -> usize {
        self.counts[site as usize] += 1;
        self.note(&[site as u8]);
        let (nth, history) = (self.counts[site as usize], self.history);
        let allowed = options
            .into_iter()
            .filter(|(_, sort)| sort.is_none_or(|it| !self.left_out.contains(&it)));
        let branches = Vec::from_iter(allowed.map(|(option, sort)| Branch {
            choice: Choice { site, nth, option },
            is_disturbance: sort.is_some(),
            history,
        }));
        let planned =
            branches.iter().find(|branch| self.plan.token.choices.contains(&branch.choice));
        if let Some(branch) = planned.copied().or_else(|| self.at_random(&branches)) {
            self.taken.push(branch);
            return branch.choice.option;
        }
        if self.taken.len() == self.plan.token.choices.len() {
            let is_listed =
                |branch: &Branch| self.plan.lists_disturbances || !branch.is_disturbance;
            self.branches.extend(branches.into_iter().filter(is_listed));
        }
        0
    }

    fn at_random(&mut self, branches: &[Branch]) -> Option<Branch> {
        let (random, one_in) = self.plan.random.as_mut()?;
        let disturbs = random.below(*one_in) == 0;
        let fitting = Vec::from_iter(branches.iter().filter(|it| it.is_disturbance == disturbs));
        // Unless this is to be a disturbance, the first option is as likely as any.
        fitting.get(random.below(fitting.len() + usize::from(!disturbs))).map(|branch| **branch)
    }
}
