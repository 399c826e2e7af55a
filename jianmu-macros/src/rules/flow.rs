//! Read before write: which keys are certainly written where.
//!
//! Each node turns the facts on its entry into those on its success and on its failure. A fact can
//! also be lost: writing `user` says nothing of `user.nick`, and a `&mut Option<T>` port can clear
//! its key. Only rustc may know which ports those are, so each leaves a doubt on the fact, for the
//! caller to settle.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use super::outline::{Composite, Decorator, Form, Mode, Outline, Use};

/// The keys that are certainly written, by number.
#[derive(Clone, Default)]
struct Known {
    written: Vec<u64>,
    /// A key, and a hazard that may have cleared it.
    doubts: BTreeSet<(usize, usize)>,
}

/// `None` is for what cannot happen, where everything holds.
type Facts = Option<Known>;

impl Known {
    fn has(&self, key: usize) -> bool {
        self.written.get(key / 64).is_some_and(|word| word >> (key % 64) & 1 == 1)
    }

    fn doubts_on(&self, key: usize) -> impl Iterator<Item = usize> {
        self.doubts.range((key, 0)..(key + 1, 0)).map(|(_, hazard)| *hazard)
    }

    fn set(&mut self, key: usize, written: bool) {
        self.written[key / 64] =
            self.written[key / 64] & !(1 << (key % 64)) | u64::from(written) << (key % 64);
        for hazard in self.doubts_on(key).collect::<Vec<_>>() {
            self.doubts.remove(&(key, hazard));
        }
    }

    fn combine(mut self, other: Self, word: fn(u64, u64) -> u64) -> Self {
        self.written
            .iter_mut()
            .zip(other.written)
            .for_each(|(ours, theirs)| *ours = word(*ours, theirs));
        self.doubts.extend(other.doubts);
        self
    }
}

/// What holds after one or the other.
fn either(a: Facts, b: Facts) -> Facts {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.combine(b, |a, b| a & b)),
        (a, b) => a.or(b),
    }
}

/// What holds after both.
fn both(a: Facts, b: Facts) -> Facts {
    Some(a?.combine(b?, |a, b| a | b))
}

/// A write that can undo facts.
struct Hazard {
    used: usize,
    /// The facts about keys inside the written one.
    undoes: Vec<usize>,
    /// The written key itself, if the port may clear it.
    may_clear: Option<usize>,
}

/// What is known of a key at one place.
pub struct Fact {
    pub written: bool,
    /// The uses that may have cleared it since.
    pub clearers: Vec<usize>,
}

pub struct Findings {
    /// For each use: a fact for each followed prefix of its key, shortest first.
    pub uses: Vec<Vec<Fact>>,
    /// A fact for each wanted key, when the root succeeds.
    pub wanted: Vec<Fact>,
}

/// Follows the first `depth` parts of each key, from an entry on which `given` are written.
pub fn follow(outline: &Outline, depth: usize, given: &[usize], wanted: &[usize]) -> Findings {
    let mut flow = Flow::new(outline, depth, given);
    let mut entry =
        Known { written: vec![0; flow.numbers.len().div_ceil(64)], doubts: BTreeSet::new() };
    given.iter().for_each(|key| entry.set(flow.numbers[key], true));
    let (success, _) = flow.node(0, Some(entry), &[]);
    let wanted = wanted.iter().map(|key| flow.fact(*key, &success)).collect();
    Findings { uses: flow.found, wanted }
}

struct Flow<'a> {
    outline: &'a Outline,
    depth: usize,
    /// The place in `Known` of each key that something establishes.
    numbers: HashMap<usize, usize>,
    /// In the order of their uses.
    hazards: Vec<Hazard>,
    found: Vec<Vec<Fact>>,
}

impl<'a> Flow<'a> {
    fn new(outline: &'a Outline, depth: usize, given: &[usize]) -> Self {
        let (mut numbers, mut inside) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        let establishes = |used: &&Use| {
            used.mode == Mode::Store
                || matches!(outline.nodes[used.node].form, Form::Has | Form::Match { .. })
        };
        let paths = outline.uses.iter().filter(establishes).map(|used| &used.path[..]);
        for path in paths.chain(given.chunks(1)) {
            for (index, key) in path.iter().enumerate().take(depth) {
                let next = numbers.len();
                if *numbers.entry(*key).or_insert(next) == next {
                    path[..index]
                        .iter()
                        .for_each(|outer| inside.entry(*outer).or_default().push(next));
                }
            }
        }
        let mut hazards = Vec::new();
        for (index, used) in outline.uses.iter().enumerate().filter(|(_, used)| used.mode.writes())
        {
            let undoes = inside.get(&used.key()).cloned().unwrap_or_default();
            let clears = used.port.as_ref().is_some_and(|port| port.may_clear);
            let may_clear = numbers.get(&used.key()).copied().filter(|_| clears);
            if !undoes.is_empty() || may_clear.is_some() {
                hazards.push(Hazard { used: index, undoes, may_clear });
            }
        }
        Self { outline, depth, numbers, hazards, found: Vec::new() }
    }

    fn hazards_in(&self, node: usize) -> Range<usize> {
        let uses = self.outline.uses_in(node);
        let first_from = |used| self.hazards.partition_point(|hazard| hazard.used < used);
        first_from(uses.start)..first_from(uses.end)
    }

    fn after(&self, hazards: impl IntoIterator<Item = usize>, facts: Facts) -> Facts {
        let mut known = facts?;
        for number in hazards {
            self.outline.spend(1);
            let Hazard { undoes, may_clear, .. } = &self.hazards[number];
            undoes.iter().for_each(|key| known.set(*key, false));
            if let Some(key) = may_clear.filter(|key| known.has(*key)) {
                known.doubts.insert((key, number));
            }
        }
        Some(known)
    }

    fn with(&self, used: usize, facts: Facts) -> Facts {
        let mut known = facts?;
        let path = self.outline.uses[used].path.iter();
        path.filter_map(|key| self.numbers.get(key)).for_each(|key| known.set(*key, true));
        Some(known)
    }

    fn fact(&self, key: usize, facts: &Facts) -> Fact {
        match facts.as_ref().zip(self.numbers.get(&key)) {
            Some((known, &key)) if known.has(key) && !self.outline.is_spent() => {
                let clearers: Vec<_> =
                    known.doubts_on(key).map(|hazard| self.hazards[hazard].used).collect();
                self.outline.spend(clearers.len());
                Fact { written: true, clearers }
            }
            _ => Fact { written: facts.is_none(), clearers: Vec::new() },
        }
    }

    /// The facts on success and on failure. `beside` are the hazards that can strike between ticks.
    fn node(&mut self, number: usize, entry: Facts, beside: &[usize]) -> (Facts, Facts) {
        let (outline, node) = (self.outline, &self.outline.nodes[number]);
        if outline.is_spent() {
            return (None, None);
        }
        let entry = self.after(beside.iter().copied(), entry);
        outline.spend(beside.len() + entry.as_ref().map_or(0, |known| known.doubts.len()));
        for used in &outline.uses[node.uses.clone()] {
            let facts = used.path.iter().take(self.depth).map(|key| self.fact(*key, &entry));
            self.found.push(facts.collect());
        }
        match node.form {
            Form::Composite(composite) => match composite.goes_on_success() {
                Some(on_success) => {
                    self.in_turn(number, on_success, composite.is_reactive(), entry, beside)
                }
                None => self.together(number, composite, &entry, beside),
            },
            Form::Decorator(decorator) => self.decorator(decorator, number + 1, entry, beside),
            Form::Match { exhaustive } => self.arms(number, exhaustive, &entry, beside),
            _ if node.refused => (None, None),
            Form::Has => (self.with(node.uses.start, entry.clone()), entry),
            _ => {
                let failure = self.after(self.hazards_in(number), entry);
                let stores =
                    node.uses.clone().filter(|used| outline.uses[*used].mode == Mode::Store);
                (stores.fold(failure.clone(), |facts, used| self.with(used, facts)), failure)
            }
        }
    }

    fn in_turn(
        &mut self,
        node: usize,
        on_success: bool,
        reactive: bool,
        mut next: Facts,
        beside: &[usize],
    ) -> (Facts, Facts) {
        let (mut stopped, mut beside) = (None, beside.to_vec());
        if reactive {
            // The first child is ticked again after any of them has run.
            next = self.after(self.hazards_in(node), next);
        }
        for &child in &self.outline.nodes[node].children {
            let (success, failure) = self.node(child, next, &beside);
            let (goes_on, stops) = if on_success { (success, failure) } else { (failure, success) };
            (next, stopped) = (goes_on, either(stopped, stops));
            if reactive {
                beside.extend(self.hazards_in(child));
            }
        }
        if on_success { (next, stopped) } else { (stopped, next) }
    }

    fn together(
        &mut self,
        node: usize,
        composite: Composite,
        entry: &Facts,
        beside: &[usize],
    ) -> (Facts, Facts) {
        let (outline, all) = (self.outline, self.hazards_in(node));
        let (children, start) =
            (&outline.nodes[node].children, self.after(all.clone(), entry.clone()));
        let (mut success, mut failure) = match composite {
            Composite::Parallel => (start, None),
            Composite::ParallelAny => (None, start),
            _ => (start.filter(|_| children.is_empty()), None),
        };
        for &child in children.iter().take_while(|_| !outline.is_spent()) {
            let own = self.hazards_in(child);
            let others: Vec<_> = (all.start..own.start)
                .chain(own.end..all.end)
                .chain(beside.iter().copied())
                .collect();
            let (its_success, its_failure) = self.node(child, entry.clone(), &others);
            let disturbed = |facts| self.after(others.iter().copied(), facts);
            let on_success = if composite == Composite::Parallel { both } else { either };
            let on_failure = if composite == Composite::ParallelAny { both } else { either };
            success = on_success(success, disturbed(its_success));
            failure = on_failure(failure, disturbed(its_failure));
        }
        (success, failure)
    }

    fn decorator(
        &mut self,
        decorator: Decorator,
        child: usize,
        entry: Facts,
        beside: &[usize],
    ) -> (Facts, Facts) {
        // What is left if the child stops at any point, which is also what a later round starts with.
        let interrupted = |flow: &Self| flow.after(flow.hazards_in(child), entry.clone());
        let start = if decorator.loops() { interrupted(self) } else { entry.clone() };
        let (success, failure) = self.node(child, start, beside);
        match decorator {
            Decorator::Invert => (failure, success),
            Decorator::ForceSuccess => (either(success, failure), None),
            Decorator::ForceFailure => (None, either(success, failure)),
            Decorator::Retry | Decorator::Repeat => (success, failure),
            Decorator::Forever => (None, failure),
            Decorator::UntilSuccess | Decorator::TimeLimit => (success, interrupted(self)),
        }
    }

    fn arms(
        &mut self,
        node: usize,
        exhaustive: bool,
        entry: &Facts,
        beside: &[usize],
    ) -> (Facts, Facts) {
        let (outline, node) = (self.outline, &self.outline.nodes[node]);
        let (mut success, mut failure) = (None, entry.clone().filter(|_| !exhaustive));
        for &arm in node.children.iter().take_while(|_| !outline.is_spent()) {
            let entry = match outline.nodes[arm].proves_key {
                true => self.with(node.uses.start, entry.clone()),
                false => entry.clone(),
            };
            let (its_success, its_failure) = self.node(arm, entry, beside);
            (success, failure) = (either(success, its_success), either(failure, its_failure));
        }
        (success, failure)
    }
}
