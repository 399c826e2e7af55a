//! Seeded pairs of a random tree and a random edit, deployed after every commit of the old tree.
//!
//! `JIANMU_DEPLOYS` sets their seeds, as in `0..10000`. The oracle is what each of the two trees does alone.

use std::collections::{BTreeMap, BTreeSet};

use jianmu::deploy::{self, Report, Verdict};
use jianmu::prelude::*;
use jianmu::store::{Memory, StoreError};
use jianmu::{ManualClock, NodeStatus, RequestKind};

use super::grow::{Edit, Form, Grower, Leaf, Tree};
use super::world::{Deeds, Job, KEYS, World};

type Checked<T = ()> = Result<T, String>;

fn require(holds: bool, fault: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(fault()) }
}

/// One run and its surroundings.
#[derive(Default)]
struct Site {
    store: Memory,
    world: World,
    clock: ManualClock,
}

impl Site {
    fn runner(&self, tree: &Tree) -> Runner<Job> {
        Runner::new(tree.build(&self.world), Job::new())
            .extension(self.world.clone())
            .clock(self.clock.clone())
    }

    async fn attach(&self, runner: Runner<Job>) -> Result<Runner<Job>, StoreError> {
        runner.attach(self.store.clone(), "run").await
    }

    fn deeds(&self) -> Deeds {
        self.world.0.lock().unwrap().clone()
    }

    /// Goes on until the run has made so many commits or had so many answers, or has ended.
    async fn advance(&self, runner: &mut Runner<Job>, mut moves: usize) -> Checked<Status> {
        let mut idle_ticks = 0;
        while moves > 0 {
            let commits = self.store.commits();
            let status = runner.tick();
            if status != Status::Running {
                return Ok(status);
            }
            idle_ticks += 1;
            if self.store.commits() > commits || (idle_ticks > 6 && self.answer(runner).await) {
                (moves, idle_ticks) = (moves - 1, 0);
            } else if idle_ticks == 7 {
                self.clock.advance(runner.next_timer().unwrap_or_default());
            }
            require(idle_ticks < 50, || format!("it is stuck at {:?}", runner.running()))?;
        }
        Ok(Status::Running)
    }

    /// Gives one request its answer, which for an unknown outcome is the truth.
    async fn answer(&self, runner: &Runner<Job>) -> bool {
        let Some(request) = runner.requests().pop() else { return false };
        let answer = {
            let deeds = &mut *self.world.0.lock().unwrap();
            match request.kind() {
                RequestKind::Question => Answer::Value(true.into()),
                RequestKind::Approval => {
                    *deeds
                        .approved
                        .entry(request.details()["number"].as_u64().unwrap() as u32)
                        .or_default() += 1;
                    Answer::Approve
                }
                _ if deeds.idempotency_keys.contains(request.idempotency_key()) => {
                    Answer::Value(().into())
                }
                _ => Answer::Approve,
            }
        };
        runner.resolve(request.id(), answer).await.is_ok()
    }

    async fn finish(&self, mut runner: Runner<Job>) -> Checked<(Status, Deeds)> {
        let status = self.advance(&mut runner, usize::MAX).await?;
        let deeds = self.deeds();
        require(deeds.faults.is_empty(), || deeds.faults.join("; "))?;
        Ok((status, deeds))
    }

    /// A run of `tree` that has made so many moves, unless it ends first. Gives its running leaves too.
    async fn after(tree: &Tree, moves: usize) -> Checked<Option<(Self, Vec<u32>)>> {
        let site = Self::default();
        let mut runner = site.attach(site.runner(tree)).await.unwrap();
        if site.advance(&mut runner, moves).await? != Status::Running {
            return Ok(None);
        }
        let is_leaf =
            |name: &str| ["charge", "consult"].contains(&name) || name[1..].parse::<u32>().is_ok();
        let nodes = runner.describe();
        let is_running = |id: usize| nodes[id].status() == NodeStatus::Running;
        let has_running_child =
            |id| (0..nodes.len()).any(|it| nodes[it].parent() == Some(id) && is_running(it));
        // All inside a loop that is between two rounds counts as running.
        let is_on_path = |id: usize| {
            let mut around = std::iter::successors(nodes[id].parent(), |it| nodes[*it].parent());
            is_running(id) || around.any(|outer| is_running(outer) && !has_running_child(outer))
        };
        let leaves = (0..nodes.len()).filter(|id| is_leaf(nodes[*id].name())).zip(tree.leaves());
        let undos = (0..nodes.len())
            .filter_map(|id| Some((id, nodes[id].name().strip_prefix("back")?.parse().ok()?)));
        let running =
            leaves.chain(undos).filter(|(id, _)| is_on_path(*id)).map(|it| it.1).collect();
        drop(runner);
        Ok(Some((site, running)))
    }
}

struct Pair {
    old: Tree,
    new: Tree,
    edit: Edit,
    foreseen: Report,
    /// What each tree does alone.
    alone: [(Status, Deeds); 2],
}

type Tally = BTreeMap<&'static str, u64>;

impl Pair {
    async fn new(seed: u64) -> Checked<Self> {
        let (old, new, edit) = Grower::new(seed).pair();
        let mut alone = Vec::new();
        for tree in [&old, &new] {
            let site = Site::default();
            alone.push(site.finish(site.attach(site.runner(tree)).await.unwrap()).await?);
        }
        let site = Site::default();
        let shape = site.runner(&old).shape().to_string().parse().unwrap();
        let foreseen = deploy::check(&shape, &site.runner(&new));
        Ok(Self { old, new, edit, foreseen, alone: alone.try_into().unwrap() })
    }

    /// Holds what has happened to what the two trees do alone: no more than one of them, and no less than both.
    fn check_counts(
        &self,
        of: fn(&Deeds) -> &BTreeMap<u32, u32>,
        deeds: &Deeds,
        may_be_fewer: bool,
    ) -> Checked {
        let [old, new] = self.alone.each_ref().map(|(_, alone)| of(alone));
        for number in BTreeSet::from_iter(old.keys().chain(new.keys()).chain(of(deeds).keys())) {
            let [old, new, now] =
                [old, new, of(deeds)].map(|counts| counts.get(number).copied().unwrap_or(0));
            require(now <= old.max(new) && (may_be_fewer || now >= old.min(new)), || {
                format!("{number} happened {now} times, and in the two trees alone {old} and {new}")
            })?;
        }
        Ok(())
    }

    /// Whether the edit changes which nodes come after a failure. Then a run that is half of each tree can take a way
    /// that neither takes alone.
    fn changes_the_way(&self) -> bool {
        let fails = |form| matches!(form, Form::Leaf(Leaf::Flaky | Leaf::Decline, _));
        matches!(self.edit, Edit::Move(_)) && self.old.has(&fails)
    }

    /// Whether the edit may be refused for a run whose `running` leaves are these, though it lacks no key.
    fn touches(&self, running: &[u32]) -> bool {
        let place = |tree: &Tree, leaf: &u32| tree.leaves().iter().position(|it| it == leaf);
        let is_before = |tree: &Tree, one: &u32, other: &u32| place(tree, one) < place(tree, other);
        let holds_run = |leaves: &[u32]| running.iter().any(|it| leaves.contains(it));
        let is_in_saga = self.old.has_in_saga(running);
        match &self.edit {
            _ if is_in_saga
                && self.old.undoable().iter().any(|it| !self.new.undoable().contains(it)) =>
            {
                true
            }
            Edit::Move(moved) if is_in_saga && self.old.has_in_saga(moved) => true,
            Edit::Add | Edit::Wrap(_) | Edit::Rework => false,
            Edit::Remove(leaves) => holds_run(leaves),
            Edit::Unwrap(form) => *form == Form::Repeat,
            Edit::Move(moved) => {
                let crosses = |it: &u32| {
                    is_before(&self.old, &moved[0], it) != is_before(&self.new, &moved[0], it)
                };
                holds_run(moved)
                    || running.iter().any(crosses)
                    || [&self.old, &self.new]
                        .iter()
                        .any(|tree| tree.runs_side_by_side(moved[0], running))
            }
        }
    }

    /// Whether the edit may put a `while` under a node that makes attempts, or take it from there.
    fn changes_attempts(&self) -> bool {
        self.old.has(&|form| form == Form::While)
            && matches!(self.edit, Edit::Wrap(_) | Edit::Unwrap(_) | Edit::Move(_))
    }

    fn has_loops(&self) -> bool {
        self.old.has(&|form| {
            matches!(form, Form::Repeat | Form::While | Form::Retry | Form::Leaf(Leaf::React, _))
        })
    }

    /// Deploys after so many moves. Gives `false` if the old tree ends first.
    async fn deploy_after(&self, moves: usize, tally: &mut Tally) -> Checked<bool> {
        let Some((site, running)) = Site::after(&self.old, moves).await? else { return Ok(false) };
        let rehearsed =
            deploy::check_store(&site.store, |_| Some(site.runner(&self.new))).await.unwrap();
        let found = &rehearsed.findings()[0];
        let state: Job =
            serde_json::from_value(site.store.state_at("run", None).await.unwrap()).unwrap();
        self.check_foreseen(&found.position, &found.verdict, &state)?;

        let (commits, requests) = (site.store.commits(), site.store.requests("run").await.unwrap());
        let mut count = |what| *tally.entry(what).or_default() += 1;
        count("deploys");
        match (site.attach(site.runner(&self.new)).await, &found.verdict) {
            (Ok(runner), Verdict::CarriesOn { .. }) => {
                count("carried on");
                let open = runner.requests();
                require(requests.iter().all(|it| open.contains(it)), || {
                    "a request was dropped".into()
                })?;
                let (status, deeds) = site.finish(runner).await?;
                if !self.changes_the_way() {
                    require(self.alone.iter().any(|it| it.0 == status), || {
                        format!("it came to {status:?}")
                    })?;
                    // A failure halts the branches beside it, however far they have come.
                    let has_failed = status == Status::Failure;
                    self.check_counts(|deeds| &deeds.effects, &deeds, has_failed)?;
                    self.check_counts(|deeds| &deeds.undos, &deeds, has_failed)?;
                    self.check_counts(
                        |deeds| &deeds.calls,
                        &deeds,
                        has_failed || self.has_loops(),
                    )?;
                }
                self.roll_back_and_forth(moves).await?;
            }
            (Err(StoreError::TreeChanged { .. }), Verdict::Refused { missing_keys, why, .. }) => {
                count(if missing_keys.is_empty() {
                    "refused for the running path"
                } else {
                    "refused for a key"
                });
                let recounts_loop = self.changes_attempts() && why.contains("starts the loop over");
                require(
                    !missing_keys.is_empty() || recounts_loop || self.touches(&running),
                    || format!("needlessly {why}"),
                )?;
                require(site.store.commits() == commits, || "a refused run was changed".into())?;
                match site.attach(site.runner(&self.new).restart_if_changed()).await {
                    Ok(runner) => {
                        count("restarted");
                        let (_, deeds) = site.finish(runner).await?;
                        if !self.changes_the_way() {
                            self.check_counts(|deeds| &deeds.effects, &deeds, true)
                                .map_err(|it| it + ", by a restart")?;
                        }
                    }
                    Err(_) => count("refused a restart"),
                }
            }
            (attached, verdict) => {
                return Err(format!("it {verdict}, and yet {:?}", attached.map(drop)));
            }
        }
        Ok(true)
    }

    /// Holds the verdict on a stored run to that of the check, which had only the two shapes.
    fn check_foreseen(&self, position: &str, verdict: &Verdict, state: &Job) -> Checked {
        if position == "not started" {
            return Ok(());
        }
        let foreseen = self.foreseen.findings().iter().find(|it| it.position == position);
        if foreseen.is_none() && self.foreseen.to_string().contains("too many combinations") {
            return Ok(());
        }
        let foreseen =
            &foreseen.ok_or_else(|| format!("the check does not list {position}"))?.verdict;
        let has = |key: &String| {
            KEYS[..2].iter().position(|it| it == key).is_some_and(|it| state.has(it))
        };
        let is_right = match (foreseen, verdict) {
            (Verdict::Refused { missing_keys, .. }, _) if !missing_keys.is_empty() => {
                missing_keys.iter().all(has) == matches!(verdict, Verdict::CarriesOn { .. })
            }
            _ => foreseen == verdict,
        };
        require(is_right, || {
            format!("at {position} the check says that it {foreseen}, but it {verdict}")
        })
    }

    /// The same run goes to the new release and back, a few moves at a time, and stays where it is refused.
    async fn roll_back_and_forth(&self, moves: usize) -> Checked {
        let Some((site, _)) = Site::after(&self.old, moves).await? else { return Ok(()) };
        let (mut trees, mut turns) = ([&self.new, &self.old], 0);
        loop {
            if let Ok(mut runner) = site.attach(site.runner(trees[0])).await {
                turns += 1;
                if turns > 3
                    || site.advance(&mut runner, 1 + (moves + turns) % 4).await? != Status::Running
                {
                    let (_, deeds) =
                        site.finish(runner).await.map_err(|it| it + ", in a rollback")?;
                    // A node that comes back into a `repeat` has rounds to go that are new work.
                    let changes_rounds = match self.edit {
                        Edit::Wrap(form) | Edit::Unwrap(form) => form == Form::Repeat,
                        Edit::Move(_) => self.old.has(&|form| form == Form::Repeat),
                        _ => false,
                    };
                    let is_comparable = !self.changes_the_way() && !changes_rounds;
                    let counted = is_comparable
                        .then(|| self.check_counts(|deeds| &deeds.effects, &deeds, true));
                    return counted.unwrap_or(Ok(())).map_err(|it| it + ", in a rollback");
                }
            }
            trees.reverse();
        }
    }
}

async fn try_pair(seed: u64, tally: &mut Tally) -> Checked {
    let pair = Pair::new(seed).await?;
    for moves in 0.. {
        let at = |fault| {
            format!("after {moves} moves, {fault}\n{}\n{}\n{:?}", pair.old, pair.new, pair.edit)
        };
        if !pair.deploy_after(moves, tally).await.map_err(at)? {
            break;
        }
    }
    Ok(())
}

#[tokio::test]
async fn random_edits_repeat_and_lose_nothing_and_the_check_foresees_them() {
    let seeds = std::env::var("JIANMU_DEPLOYS").unwrap_or("0..16".to_owned());
    let (first, end) = seeds.split_once("..").expect("a range of seeds");
    let (mut tally, mut faults) = (Tally::new(), Vec::new());
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        *tally.entry("pairs").or_default() += 1;
        faults.extend(
            try_pair(seed, &mut tally).await.err().map(|fault| format!("pair {seed}: {fault}")),
        );
    }
    println!("{tally:?}, {} faults", faults.len());
    faults.sort_by_key(String::len);
    assert!(faults.is_empty(), "{}", faults[..faults.len().min(12)].join("\n\n"));
}
