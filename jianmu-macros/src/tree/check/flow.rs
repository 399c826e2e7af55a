//! Read before write: which keys are certainly written where.
//!
//! Each node turns the facts on its entry into those on its success and on its failure. A fact can
//! also be lost: writing `user` says nothing of `user.nick`, and a `&mut Option<T>` port can clear
//! its key. Only rustc knows which ports those are, so each `&mut` leaves a doubt on the fact, and a
//! later read turns the doubt into a `const` check.

use std::collections::{BTreeSet, HashMap};

use proc_macro2::{Ident, TokenTree};
use quote::quote;
use syn::spanned::Spanned;

use super::Checker;
use crate::function::types::{Need, is_unit};
use crate::tokens::refuse_if;
use crate::tree::ast::{
    Arm, Call, Composite, Decorator, Key, Kind, LoopKind, Match, Mode, Node, RETURN, Use,
};
use crate::tree::scope::{Root, Scope};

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

    fn set(&mut self, key: usize, written: bool) {
        self.written[key / 64] =
            self.written[key / 64] & !(1 << (key % 64)) | u64::from(written) << (key % 64);
        for doubt in self.doubts.range((key, 0)..(key + 1, 0)).copied().collect::<Vec<_>>() {
            self.doubts.remove(&doubt);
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

/// Whether every alternative of the arm's pattern is a `Some`, as in `Some(1) | Some(2) if …`.
fn matches_only_some(arm: &Arm) -> bool {
    let is = |token: &TokenTree, text: &str| token.to_string() == text;
    let pattern: Vec<_> =
        arm.pattern.clone().into_iter().take_while(|token| !is(token, "if")).collect();
    let mut alternatives = pattern.split(|token| is(token, "|")).filter_map(<[_]>::first);
    alternatives.all(|first| is(first, "Some"))
}

/// A write that can undo facts.
struct Hazard<'a> {
    /// The facts about keys inside the written one.
    undoes: Vec<usize>,
    /// The written key itself, and the `&mut` port that may clear it.
    may_clear: Option<(usize, &'a Call, &'a Ident)>,
}

struct Flow<'c, 's, 'a> {
    checker: &'c mut Checker<'s>,
    /// The keys that some node establishes.
    numbers: HashMap<String, usize>,
    hazards: Vec<Hazard<'a>>,
    /// The hazards of each node itself.
    own_hazards: HashMap<*const Node, Vec<usize>>,
}

impl Checker<'_> {
    pub(super) fn flow(&mut self, root: &Node) {
        let mut flow = Flow::new(self, root);
        let entry =
            Known { written: vec![0; flow.numbers.len().div_ceil(64)], doubts: BTreeSet::new() };
        let (success, _) = flow.node(root, Some(entry), &[]);
        let result = flow.numbers.get(RETURN).copied();
        if let (Scope::Subtree(function, _), Some(success)) = (self.scope, success)
            && !is_unit(&function.output)
            && !result.is_some_and(|result| success.has(result))
        {
            let advice = "every way to succeed must pass a node with `-> return`";
            self.errors.add(
                function.output.span(),
                format!("`{}` can succeed without a result: {advice}", function.ident()),
            );
        }
    }
}

impl<'c, 's, 'a> Flow<'c, 's, 'a> {
    fn new(checker: &'c mut Checker<'s>, root: &'a Node) -> Self {
        let uses = root.uses();
        let (mut numbers, mut inside) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        let establishes = |used: &&Use<'_>| {
            used.mode == Mode::Store || matches!(used.node.kind, Kind::Has(_) | Kind::Match(_))
        };
        for key in uses.iter().filter(establishes).map(|used| used.key) {
            for depth in 0..=key.fields.len() {
                let next = numbers.len();
                if *numbers.entry(key.prefix(depth)).or_insert(next) == next {
                    (0..depth)
                        .for_each(|outer| inside.entry(key.prefix(outer)).or_default().push(next));
                }
            }
        }
        let (mut hazards, mut own_hazards) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for used in uses.iter().filter(|used| used.writes()) {
            let undoes = inside.get(&used.key.to_string()).cloned().unwrap_or_default();
            let may_clear = numbers
                .get(&used.key.to_string())
                .zip(used.port)
                .map(|(key, (call, port))| (*key, call, port));
            if !undoes.is_empty() || may_clear.is_some() {
                own_hazards.entry(std::ptr::from_ref(used.node)).or_default().push(hazards.len());
                hazards.push(Hazard { undoes, may_clear });
            }
        }
        Self { checker, numbers, hazards, own_hazards }
    }

    fn hazards_in<'n>(&self, nodes: impl IntoIterator<Item = &'n Node>) -> Vec<usize> {
        if self.hazards.is_empty() {
            return Vec::new();
        }
        let all = nodes.into_iter().flat_map(Node::descendants);
        all.filter_map(|node| self.own_hazards.get(&std::ptr::from_ref(node)))
            .flatten()
            .copied()
            .collect()
    }

    fn after(&self, hazards: &[usize], facts: Facts) -> Facts {
        let mut known = facts?;
        for &number in hazards {
            let Hazard { undoes, may_clear } = &self.hazards[number];
            undoes.iter().for_each(|key| known.set(*key, false));
            if let Some((key, ..)) = may_clear.filter(|(key, ..)| known.has(*key)) {
                known.doubts.insert((key, number));
            }
        }
        Some(known)
    }

    fn with(&self, key: &Key, facts: Facts) -> Facts {
        let mut known = facts?;
        (0..=key.fields.len())
            .filter_map(|depth| self.numbers.get(&key.prefix(depth)))
            .for_each(|key| known.set(*key, true));
        Some(known)
    }

    /// The facts on success and on failure. `beside` are the hazards that can strike between ticks.
    fn node(&mut self, node: &Node, entry: Facts, beside: &[usize]) -> (Facts, Facts) {
        let entry = self.after(beside, entry);
        for used in node.own_uses() {
            self.record(&used, entry.as_ref());
        }
        match &node.kind {
            Kind::Composite(composite, children) => match composite.goes_on_success() {
                Some(on_success) => {
                    self.in_turn(children, on_success, composite.is_reactive(), entry, beside)
                }
                None => self.together(*composite, children, &entry, beside),
            },
            Kind::Decorator(decorator, child) => self.decorator(decorator, child, entry, beside),
            Kind::Match(switch) => self.arms(switch, &entry, beside),
            _ if self.checker.findings.is_refused(node) => (None, None),
            Kind::Has(key) => (self.with(key, entry.clone()), entry),
            _ => {
                let failure = self.after(&self.hazards_in([node]), entry);
                let stores = node.own_uses().into_iter().filter(|used| used.mode == Mode::Store);
                (stores.fold(failure.clone(), |facts, used| self.with(used.key, facts)), failure)
            }
        }
    }

    fn in_turn(
        &mut self,
        children: &[Node],
        on_success: bool,
        reactive: bool,
        mut next: Facts,
        beside: &[usize],
    ) -> (Facts, Facts) {
        let (mut stopped, mut beside) = (None, beside.to_vec());
        if reactive {
            // The first child is ticked again after any of them has run.
            next = self.after(&self.hazards_in(children), next);
        }
        for child in children {
            let (success, failure) = self.node(child, next, &beside);
            let (goes_on, stops) = if on_success { (success, failure) } else { (failure, success) };
            (next, stopped) = (goes_on, either(stopped, stops));
            if reactive {
                beside.extend(self.hazards_in([child]));
            }
        }
        if on_success { (next, stopped) } else { (stopped, next) }
    }

    fn together(
        &mut self,
        composite: Composite,
        children: &[Node],
        entry: &Facts,
        beside: &[usize],
    ) -> (Facts, Facts) {
        let all = self.hazards_in(children);
        let start = self.after(&all, entry.clone());
        let (mut success, mut failure) = match composite {
            Composite::Parallel => (start, None),
            Composite::ParallelAny => (None, start),
            _ => (start.filter(|_| children.is_empty()), None),
        };
        for child in children {
            let own: BTreeSet<_> = self.hazards_in([child]).into_iter().collect();
            let others: Vec<_> =
                all.iter().filter(|hazard| !own.contains(hazard)).chain(beside).copied().collect();
            let (its_success, its_failure) = self.node(child, entry.clone(), &others);
            let (its_success, its_failure) =
                (self.after(&others, its_success), self.after(&others, its_failure));
            success =
                if composite == Composite::Parallel { both } else { either }(success, its_success);
            failure = if composite == Composite::ParallelAny { both } else { either }(
                failure,
                its_failure,
            );
        }
        (success, failure)
    }

    fn decorator(
        &mut self,
        decorator: &Decorator,
        child: &Node,
        entry: Facts,
        beside: &[usize],
    ) -> (Facts, Facts) {
        // What is left if the child stops at any point, which is also what a later round starts with.
        let interrupted = |flow: &Self| flow.after(&flow.hazards_in([child]), entry.clone());
        let start =
            if matches!(decorator, Decorator::Loop(_)) { interrupted(self) } else { entry.clone() };
        let (success, failure) = self.node(child, start, beside);
        match decorator {
            Decorator::Invert => (failure, success),
            Decorator::ForceSuccess => (either(success, failure), None),
            Decorator::ForceFailure => (None, either(success, failure)),
            Decorator::Loop(looping) => match looping.kind {
                LoopKind::Retry | LoopKind::Repeat => (success, failure),
                LoopKind::Forever => (None, failure),
                LoopKind::UntilSuccess => (success, interrupted(self)),
            },
            _ => (success, interrupted(self)),
        }
    }

    fn arms(&mut self, switch: &Match, entry: &Facts, beside: &[usize]) -> (Facts, Facts) {
        switch.arms.iter().fold((None, None), |(success, failure), arm| {
            let entry = if matches_only_some(arm) {
                self.with(&switch.key, entry.clone())
            } else {
                entry.clone()
            };
            let (its_success, its_failure) = self.node(&arm.node, entry, beside);
            (either(success, its_success), either(failure, its_failure))
        })
    }

    fn record(&mut self, used: &Use<'_>, facts: Option<&Known>) {
        let key = used.key;
        let numbers: Vec<_> = (0..=key.fields.len())
            .map(|depth| self.numbers.get(&key.prefix(depth)).copied())
            .collect();
        let written: Vec<_> = numbers
            .iter()
            .map(|key| facts.is_none_or(|known| key.is_some_and(|key| known.has(key))))
            .collect();
        let needed = match (used.mode, &used.node.kind) {
            (Mode::Look, _) => 0,
            (Mode::Store, _) => key.fields.len(),
            (_, Kind::Match(switch)) if switch.is_on_option() => key.fields.len(),
            _ => key.fields.len() + 1,
        };
        for (depth, number) in
            numbers.iter().enumerate().take(needed).filter(|(depth, _)| written[*depth])
        {
            let doubts = facts
                .zip(*number)
                .into_iter()
                .flat_map(|(known, key)| known.doubts.range((key, 0)..(key + 1, 0)));
            self.refuse_if_cleared(
                used,
                depth,
                &doubts.map(|(_, hazard)| *hazard).collect::<Vec<_>>(),
            );
        }
        if let Some(Root::Port(_, port)) = self.checker.scope.find(&key.root)
            && (used.mode, port.ty.need, needed, written[0])
                == (Mode::Store, Need::Optional, 0, false)
        {
            let advice =
                format!("test it with `has({key})` first, or declare the port as `&mut Option<…>`");
            self.checker.errors.add(
                key.span(),
                format!(
                    "the port `{key}` may be absent, and then `{}` has nowhere to write; {advice}",
                    used.node.name()
                ),
            );
        }
        self.checker.findings.written.insert(key, written);
    }

    fn refuse_if_cleared(&mut self, used: &Use<'_>, depth: usize, hazards: &[usize]) {
        let (aliases, key, reader) =
            (self.checker.aliases, used.key.prefix(depth), used.node.name());
        let mut seen = BTreeSet::new();
        for (_, call, port) in hazards.iter().filter_map(|hazard| self.hazards[*hazard].may_clear) {
            if !seen.insert((aliases.of(call), port)) {
                continue;
            }
            let clearer = aliases.port(call, port);
            let mistake = match used.port.map(|(call, port)| aliases.port(call, port)) {
                Some(reader) if depth == used.key.fields.len() => {
                    quote!(#clearer.clears && !#reader.optional)
                }
                _ => quote!(#clearer.clears),
            };
            let message = format!(
                "`{}` may have cleared `{key}`, through its port `{port}: &mut Option<…>`, when `{reader}` reads it; test it with `has({key})` in between",
                call.name()
            );
            self.checker.findings.items.extend(refuse_if(used.key.span(), &mistake, &message));
        }
    }
}
