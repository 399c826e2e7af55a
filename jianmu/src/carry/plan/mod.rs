//! Deciding where a run goes on in a new tree, or why it cannot.

mod arms;
mod keys;
mod locals;
mod moved_work;
mod placing;
mod sagas;
mod turns;

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use jianmu_rules::Mode;

pub(crate) use self::keys::Keys;
use self::turns::{retriers_of, unkept_turns};
use super::counters::{attempter_of, recounted_loops};
use super::matching::Matching;
use super::places::replaced_loops;
use super::position::{Fate, Instance, Position};
use super::proof;
use super::refusal::Refusal;
use super::route::{Route, Survey};
use super::shape::{Form, FullKey, Shape};
use crate::core::description::binding::Name;
use crate::tick::watch::passed::AwayBranch;

/// Deeper trees are not compared, since that recurses.
const MAX_DEPTH: usize = 256;

/// What the user has said about changes, beside the new tree.
#[derive(Default)]
pub(crate) struct Advice {
    /// The paths of [`Migration::go_on`](super::migration::Migration::go_on).
    pub moves: Vec<(String, String)>,
    /// The keys that a migration can supply.
    pub supplies: Vec<String>,
    pub may_restart: bool,
}

/// How much may differ between the old tree and the new.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Strictness {
    Strict,
    /// A migration has said where to go on.
    AsTold,
    /// A finished node may make another attempt at its work.
    Restarting,
}

/// How a run goes on.
pub(crate) struct Plan {
    /// In the new shape.
    pub position: Position,
    /// For a running node, the old one whose progress it takes.
    pub inherited: BTreeMap<Instance, Instance>,
    /// For each own key of a running node, the old node whose value it takes.
    pub locals: BTreeMap<(Instance, Name), Instance>,
    /// The new nodes that the run is past, and has never come to.
    pub passed_over: BTreeSet<usize>,
    /// The nodes that a migration or a restart has sent it to.
    pub moved_to: BTreeSet<usize>,
    /// For an old leaf that is gone, the new one that gets its finished effects, in case it is the same.
    pub renamed: BTreeMap<usize, usize>,
    /// The keys that migrations must supply.
    pub supplied: BTreeSet<String>,
    /// What [`Keys::unwritten`] is to give from now on.
    pub unwritten: Vec<String>,
}

/// Sends the run from an old node, or from anywhere inside that, to a new one.
#[derive(Clone, Copy)]
struct Jump {
    from: usize,
    to: usize,
}

/// One change of a tree, for any number of its runs.
pub(crate) struct Change<'a> {
    pub matching: Matching<'a>,
    advice: &'a Advice,
    jumps: Vec<Jump>,
    /// A migration's node that the new tree lacks, and the old node that it is for.
    bad_jumps: Vec<(usize, Refusal)>,
    old_inputs: OnceCell<BTreeSet<FullKey>>,
    new_inputs: BTreeSet<(usize, FullKey)>,
    recounted_loops: Vec<(usize, usize)>,
    replaced_loops: BTreeSet<(usize, usize)>,
    unkept_turns: Vec<(usize, usize)>,
}

/// One run, in the old tree.
struct Run<'a> {
    position: &'a Position,
    fates: BTreeMap<Instance, Fate>,
    keys: &'a dyn Keys,
    written: OnceCell<BTreeSet<FullKey>>,
}

impl<'a> Change<'a> {
    pub fn new(old: &'a Shape, new: &'a Shape, advice: &'a Advice) -> Result<Self, Refusal> {
        if old.depth().max(new.depth()) > MAX_DEPTH {
            let why =
                format!("a tree of more than {MAX_DEPTH} levels cannot change under a stored run");
            return Err(Refusal::new(new, 0, why));
        }
        let (mut jumps, mut bad_jumps) = (Vec::new(), Vec::new());
        for (from, path) in &advice.moves {
            for from in old.find(from) {
                match new.find(path)[..] {
                    [to] => jumps.push(Jump { from, to }),
                    ref found => {
                        let count = found.len();
                        let why = format!(
                            "a migration says to go on at `{path}`, which names {count} nodes of the new tree; give it the path of one"
                        );
                        bad_jumps.push((from, Refusal::new(old, from, why)));
                    }
                }
            }
        }
        let is_same_node = |jump: &&Jump| {
            let (form, name) = (old.form(jump.from), &old.nodes[jump.from].name);
            form == Form::Leaf && form == new.form(jump.to) && *name == new.nodes[jump.to].name
        };
        let mut matching = Matching::new(old, new, &[]);
        let is_open = |jump: &&Jump| {
            matching.is_doubtful(jump.from) && matching.are_in_same_lists(jump.from, jump.to)
        };
        let known = Vec::from_iter(
            jumps.iter().filter(is_same_node).filter(is_open).map(|it| (it.from, it.to)),
        );
        if !known.is_empty() {
            matching = Matching::new(old, new, &known);
        }
        let (old_inputs, new_inputs) = (OnceCell::new(), proof::unproven(new));
        let recounted_loops = recounted_loops(&matching);
        let replaced_loops = replaced_loops(&matching);
        let unkept_turns = unkept_turns(&matching);
        Ok(Self {
            matching,
            advice,
            jumps,
            bad_jumps,
            old_inputs,
            new_inputs,
            recounted_loops,
            replaced_loops,
            unkept_turns,
        })
    }

    /// Leaves the run where it is, if it can. Or else it follows the migrations, or else it restarts what it must.
    pub fn plan(&self, position: &Position, keys: &dyn Keys) -> Result<Plan, Refusal> {
        let fates = position.fates(self.matching.old);
        let run = Run { position, fates, keys, written: OnceCell::new() };
        let is_running = |node: usize| position.running.iter().any(|it| it.node == node);
        let mut planned = self.attempt(&run, &[], Strictness::Strict);
        if planned.is_err() {
            if let Some((_, refusal)) = self.bad_jumps.iter().find(|(from, _)| is_running(*from)) {
                return Err(refusal.clone());
            }
            let jumps = Vec::from_iter(self.jumps.iter().copied().filter(|it| is_running(it.from)));
            if !jumps.is_empty() {
                planned = self.attempt(&run, &jumps, Strictness::AsTold);
            }
        }
        match planned {
            Err(refusal) if self.advice.may_restart => self.restart(&run).map_err(|obstacle| {
                let why = format!(
                    "{}; no restart helps, since at `{}`, {}",
                    refusal.why,
                    obstacle.path,
                    obstacle.cause()
                );
                Refusal { why, ..refusal }
            }),
            planned => planned,
        }
    }

    /// Starts the smallest running branch afresh that lets the run go on.
    fn restart(&self, run: &Run<'_>) -> Result<Plan, Refusal> {
        let mut running = Vec::from_iter(run.position.running.iter().map(|it| it.node));
        running.dedup();
        running.sort_by_key(|node| self.matching.old.branch(*node).len());
        let jump = |from: usize| Some(Jump { from, to: self.matching.counterpart(from)? });
        let mut attempts = running.into_iter().filter_map(jump);
        attempts
            .find_map(|jump| self.attempt(run, &[jump], Strictness::Restarting).ok())
            .map_or_else(
                || self.attempt(run, &[Jump { from: 0, to: 0 }], Strictness::Restarting),
                Ok,
            )
    }

    fn attempt(
        &self,
        run: &Run<'_>,
        jumps: &[Jump],
        strictness: Strictness,
    ) -> Result<Plan, Refusal> {
        let new = self.matching.new;
        let mut plan = self.place(run.position, jumps, strictness)?;
        if strictness != Strictness::AsTold {
            self.check_loops(run, &plan)?;
        }
        plan.locals = self.find_locals(run.position, &plan)?;
        plan.position.sagas = self.find_sagas(run, &plan)?;
        let mut repeated = BTreeSet::new();
        loop {
            let route = Route {
                matching: &self.matching,
                fates: &run.fates,
                away: &run.position.away,
                strictness,
                repeated: &repeated,
            };
            let Survey { ended, passed_over } = route.survey(&plan.position)?;
            (plan.position.ended, plan.passed_over) = (ended, passed_over);
            let mut missing = proof::needs(new, &plan.position, &self.new_inputs);
            missing.retain(|need| !self.has_key(run, &plan, need));
            missing.extend(self.moved_work(run, &plan));
            let can_supply =
                |key: &FullKey| key.subtree.is_none() && self.advice.supplies.contains(&key.name);
            plan.supplied = missing
                .extract_if(.., |need| can_supply(&need.key))
                .map(|it| it.key.name)
                .collect();
            if missing.is_empty() {
                plan.unwritten = self.unwritten_after(run, &plan);
                plan.position.away = self.away_after(run.position, &plan);
                return Ok(plan);
            }
            let mut writers = Vec::from_iter(plan.position.ended.keys().flat_map(|ended| {
                let writes_missing = |node: &usize| {
                    let mut stores = new.full_keys(*node).filter(|(_, mode)| *mode == Mode::Store);
                    stores.any(|(key, _)| missing.iter().any(|need| need.key.overlaps(&key)))
                };
                new.branch(ended.node).filter(writes_missing).map(|node| ended.at(new, node))
            }));
            writers.retain(|writer| !repeated.contains(writer));
            if strictness != Strictness::Restarting || writers.is_empty() {
                return Err(Refusal::lacking(new, &missing));
            }
            repeated.extend(writers);
        }
    }

    /// Refuses a run that has had rounds of a loop or of an agent's turn, if the new tree could come to those rounds and not find them.
    fn check_loops(&self, run: &Run<'_>, plan: &Plan) -> Result<(), Refusal> {
        let new = self.matching.new;
        let has_run =
            |was| run.fates.iter().any(|(it, fate)| it.node == was && *fate != Fate::Ahead);
        let is_running = |is| plan.position.running.iter().any(|it| it.node == is);
        let may_enter_again = |is| {
            std::iter::successors(attempter_of(new, is), |it| attempter_of(new, *it))
                .any(is_running)
        };
        for &(was, is) in &self.recounted_loops {
            if has_run(was) && may_enter_again(is) {
                return Err(Refusal::loop_recounted(new, is));
            }
        }
        for &(was, is) in &self.replaced_loops {
            if has_run(was) && (is_running(is) || may_enter_again(is)) {
                return Err(Refusal::loop_replaced(new, is, &self.matching.old.nodes[was].kind));
            }
        }
        for &(was, is) in &self.unkept_turns {
            if has_run(was) && retriers_of(new, is).any(is_running) {
                return Err(Refusal::turn_retried(new, is));
            }
        }
        Ok(())
    }

    /// The ended branches that the new tree lacks.
    fn away_after(&self, position: &Position, plan: &Plan) -> Vec<AwayBranch> {
        let (matching, old) = (&self.matching, self.matching.old);
        let gone = position
            .ended
            .iter()
            .filter(|(it, _)| old.branch(it.node).all(|id| matching.new_of(id).is_none()));
        let gone = gone.map(|(branch, &has_succeeded)| AwayBranch {
            digest: matching.digest_of(old, branch.node),
            items: branch.items.clone(),
            within: old.nodes[branch.node].parent.unwrap_or_default(),
            has_succeeded,
        });
        let is_back = |branch: &AwayBranch| {
            let mut ended = plan.position.ended.keys().filter(|it| it.items == branch.items);
            ended.any(|it| matching.digest_of(matching.new, it.node) == branch.digest)
        };
        let moved = |branch: AwayBranch| {
            let heir =
                |was| plan.inherited.iter().find(|(_, it)| it.node == was).map(|(new, _)| new.node);
            let mut around = [branch.within].into_iter().chain(old.ancestors(branch.within));
            // A loop's next round is new work, so the branch is kept only within its present one.
            let within = around.find_map(heir).map_or(0, |it| {
                it + usize::from(matches!(matching.new.form(it), Form::Loop(_) | Form::ForEach))
            });
            AwayBranch { within, ..branch }
        };
        position.away.iter().filter(|it| !is_back(it)).cloned().chain(gone).map(moved).collect()
    }
}
