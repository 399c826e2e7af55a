//! Follows the facts on keys through a tree.
//!
//! Each node turns the facts on its entry into those on its success and on its failure. A fact can also be lost:
//! writing `user` says nothing of `user.nick`, and a `&mut Option<T>` port can clear its key. A guard or another
//! branch can make such a write whenever a node waits.

use crate::NONE;
use crate::facts::{Facts, Wait};
use crate::findings::Report;
use crate::flat::Flat;
use crate::meta::Meta;
use crate::reads;
use crate::shape::{Composite, Count, Decorator, Form, Mode};

#[derive(Clone, Copy)]
pub(crate) struct NodeFlow {
    /// The keys that a node of its branch may make absent, and those that one stores a result in.
    hazards: u128,
    stores: u128,
    /// The hazards of its earlier siblings, and of its later ones.
    hazards_before: u128,
    hazards_after: u128,
    /// If a halt may have to wait for a `shield` or a `saga` in its branch, the hazards of those; and the same for its
    /// later siblings.
    lingering: Option<u128>,
    lingering_after: Option<u128>,
    /// For a loop: the keys that one round may write for the next.
    carried: u128,
    wait: Wait,
    entry: Facts,
    /// What its next child starts with.
    next: Facts,
    success: Facts,
    failure: Facts,
}

impl NodeFlow {
    pub const EMPTY: Self = Self {
        hazards: 0,
        stores: 0,
        hazards_before: 0,
        hazards_after: 0,
        lingering: None,
        lingering_after: None,
        carried: 0,
        wait: Wait::UNDISTURBED,
        entry: Facts::UNREACHED,
        next: Facts::UNREACHED,
        success: Facts::UNREACHED,
        failure: Facts::UNREACHED,
    };

    /// What is left if the node is stopped, or starts again, at any point.
    const fn interrupted(&self, waits: bool) -> Facts {
        let mut facts = self.entry;
        facts.written &= !self.hazards;
        if waits {
            facts.wait(&self.wait);
        }
        facts
    }
}

struct Flow<'f, 's, 'a, 'r> {
    tree: &'f Flat<'s, 'a>,
    nodes: &'f mut [NodeFlow],
    report: &'f mut Report<'r>,
    /// Whether a loop has been found to carry a key that it was not yet known to.
    has_learnt: bool,
}

/// Checks every read, and says whether the tree can succeed.
pub(crate) const fn check(
    tree: &mut Flat<'_, '_>,
    nodes: &mut [NodeFlow],
    report: &mut Report<'_>,
) -> bool {
    let mut first_bit = 0;
    find_late_stores(tree, report);
    while first_bit == 0 || first_bit < tree.bits {
        let given = choose_keys(tree, first_bit);
        let mut flow = Flow { tree, nodes, report, has_learnt: false };
        flow.find_writes();
        flow.walk(given);
        if flow.has_learnt {
            flow.walk(given);
        }
        flow.note_end();
        first_bit += 128;
    }
    nodes[0].success.is_reached
}

/// Follows the 128 keys from `first_bit` on. Gives those of them that are written on entry.
const fn choose_keys(tree: &mut Flat<'_, '_>, first_bit: usize) -> u128 {
    let (mut number, mut given) = (0, 0);
    while number < tree.keys.len() {
        let parent = tree.keys[number].parent;
        let around = if parent == NONE { 0 } else { tree.keys[parent].path };
        let key = &mut tree.keys[number];
        let place = key.bit.wrapping_sub(first_bit);
        key.own = if place < 128 { 1 << place } else { 0 };
        (key.path, key.inside) = (around | key.own, 0);
        given |= if key.is_given { key.own } else { 0 };
        number += 1;
    }
    while number > 0 {
        number -= 1;
        let key = &tree.keys[number];
        if key.parent != NONE {
            let (parent, bits) = (key.parent, key.own | key.inside);
            tree.keys[parent].inside |= bits;
        }
    }
    given
}

/// Finds the keys that one node works on while it waits, and that a later node stores over.
const fn find_late_stores(tree: &Flat<'_, '_>, report: &mut Report<'_>) {
    let mut index = 0;
    while index < tree.uses.len() {
        let used = &tree.uses[index];
        if used.key != NONE {
            let (node, key) = (&tree.nodes[used.node], &mut report.keys[tree.keys[used.key].root]);
            let works_on_it = matches!(
                node.form,
                Form::ForEach { .. }
                    | Form::Call { meta: Meta { is_async: true, body: None, .. }, .. }
            );
            match used.mode {
                Mode::Read => key.is_read_across_wait |= works_on_it && node.ways.waits,
                Mode::Store => key.is_held |= key.is_read_across_wait,
                _ => {}
            }
        }
        index += 1;
    }
}

impl Flow<'_, '_, '_, '_> {
    const fn find_writes(&mut self) {
        let (tree, mut number) = (self.tree, self.nodes.len());
        while number > 0 {
            number -= 1;
            let (node, mut flow) = (&tree.nodes[number], NodeFlow::EMPTY);
            let mut index = node.first_use;
            while index < node.own_uses_end {
                let used = &tree.uses[index];
                if used.writes() {
                    let key = &tree.keys[used.key];
                    let is_store = matches!(used.mode, Mode::Store);
                    flow.hazards |= key.inside | if used.port.whole { key.own } else { 0 };
                    flow.stores |= if is_store { key.own } else { 0 };
                    self.report.keys[key.root].is_held |= tree.holds_copy(index);
                }
                index += 1;
            }
            let (mut child, mut before) = (number + 1, 0);
            while child < node.end {
                self.nodes[child].hazards_before = before;
                before |= self.nodes[child].hazards;
                flow.stores |= self.nodes[child].stores;
                flow.lingering = union(flow.lingering, self.nodes[child].lingering);
                child = tree.nodes[child].end;
            }
            flow.hazards |= before;
            if matches!(node.form, Form::Decorator(Decorator::Shield | Decorator::Saga)) {
                flow.lingering = Some(flow.hazards);
            }
            if number > 0 && node.end < tree.nodes[node.parent].end {
                let next = &self.nodes[node.end];
                flow.hazards_after = next.hazards | next.hazards_after;
                flow.lingering_after = union(next.lingering, next.lingering_after);
            }
            self.nodes[number] = flow;
        }
    }

    /// Enters each node in order, and leaves it after the last node of its branch.
    const fn walk(&mut self, given: u128) {
        let (tree, mut number) = (self.tree, 0);
        self.nodes[0].entry = Facts::on_entry(given);
        while number < tree.nodes.len() {
            if number > 0 {
                self.hand_down(tree.nodes[number].parent, number);
            }
            self.enter(number);
            let mut open = number;
            while open != NONE && tree.nodes[open].end == number + 1 {
                self.leave(open);
                let parent = tree.nodes[open].parent;
                if parent != NONE {
                    self.hand_up(parent, open);
                }
                open = parent;
            }
            number += 1;
        }
    }

    /// Sets what `child` starts with, and what happens while it waits.
    const fn hand_down(&mut self, parent: usize, child: usize) {
        let NodeFlow { next: mut entry, mut wait, .. } = self.nodes[parent];
        let flow = &mut self.nodes[child];
        match self.tree.nodes[parent].form {
            // What holds on its entry holds again on every tick, since the guards run first.
            Form::Composite(composite) if composite.is_reactive() => {
                let mut hazards = flow.hazards_before;
                if let Some(of_halted_child) = flow.lingering_after {
                    hazards |= of_halted_child;
                }
                wait = Wait {
                    threats: (wait.threats | hazards) & !entry.written,
                    unguarded_threats: wait.unguarded_threats | hazards,
                    recent: entry.recent,
                    of_this_tick: entry.of_this_tick,
                    is_guarded: true,
                };
            }
            Form::Composite(composite) if composite.goes_on_success().is_none() => {
                entry.written &= !flow.hazards_before;
                wait.threats |= flow.hazards_before | flow.hazards_after;
                wait.unguarded_threats |= wait.threats;
            }
            Form::Match { .. } | Form::Decorator(Decorator::While) => {
                if self.tree.nodes[child].proves_key {
                    reads::apply_uses(self.tree, parent, Mode::MatchOption, &mut entry);
                }
                // A condition leads to the first child if it holds.
                let proof = if child == parent + 1 { Mode::TestIsSet } else { Mode::TestIsAbsent };
                reads::apply_uses(self.tree, parent, proof, &mut entry);
            }
            // These go on after a guard has failed, so no guard renews anything for them.
            Form::Decorator(decorator @ (Decorator::Shield | Decorator::Saga)) => {
                if wait.is_guarded && matches!(decorator, Decorator::Shield) {
                    entry.wait(&wait);
                    wait.is_guarded = false;
                }
                wait.threats |= wait.unguarded_threats;
                (wait.recent, wait.of_this_tick) = (0, 0);
            }
            _ => {}
        }
        (flow.entry, flow.wait) = (entry, wait);
    }

    const fn enter(&mut self, number: usize) {
        let (node, flow) = (&self.tree.nodes[number], &mut self.nodes[number]);
        (flow.next, flow.success, flow.failure) = (flow.entry, Facts::UNREACHED, Facts::UNREACHED);
        match node.form {
            Form::Refused => {}
            Form::Composite(composite) => {
                if composite.is_reactive() && node.ways.waits {
                    flow.next = flow.interrupted(true);
                }
                match composite {
                    Composite::Parallel => flow.success = flow.interrupted(node.ways.waits),
                    Composite::ParallelAny => flow.failure = flow.interrupted(node.ways.waits),
                    Composite::Race if node.end == number + 1 => flow.success = flow.entry,
                    _ => reads::apply_uses(self.tree, number, Mode::Declare, &mut flow.next),
                }
            }
            // The host may have it tried again, at any time.
            Form::Decorator(Decorator::Undo) => flow.next = flow.interrupted(true),
            Form::Decorator(decorator) if decorator.goes_round_on_success().is_none() => {
                reads::check_on_entry(self.tree, number, &mut flow.next, self.report);
            }
            Form::Decorator(_) | Form::ForEach { .. } => {
                flow.next = flow.interrupted(node.ways.waits);
                // A list is read on entry, and a condition at any point.
                let is_for_each = matches!(node.form, Form::ForEach { .. });
                let mut facts = if is_for_each { flow.entry } else { flow.next };
                reads::check_on_entry(self.tree, number, &mut facts, self.report);
                flow.next.passed &= flow.next.old;
                flow.next.stored &= flow.next.old;
                flow.next.old |= flow.carried;
            }
            _ if node.end > number + 1 || matches!(node.form, Form::Match { .. }) => {
                reads::check_on_entry(self.tree, number, &mut flow.next, self.report);
                if matches!(node.form, Form::Match { is_exhaustive: false }) {
                    flow.failure = flow.next;
                }
            }
            _ => {
                (flow.success, flow.failure) =
                    reads::check_leaf(self.tree, number, flow.entry, &flow.wait, self.report);
            }
        }
    }

    /// Takes in how `child` can end.
    const fn hand_up(&mut self, parent: usize, child: usize) {
        let NodeFlow { mut success, mut failure, hazards_before, hazards_after, .. } =
            self.nodes[child];
        // A child that ends a reactive composite may first have to wait for the later child that it halts.
        if let Form::Composite(composite) = self.tree.nodes[parent].form
            && composite.is_reactive()
            && let Some(hazards) = self.nodes[child].lingering_after
        {
            let is_sequence = matches!(composite, Composite::ReactiveSequence);
            let ending = if is_sequence { &mut failure } else { &mut success };
            if ending.is_reached {
                ending.written &= !hazards;
                ending.wait(&self.nodes[parent].wait);
            }
        }
        let (node, flow) = (&self.tree.nodes[parent], &mut self.nodes[parent]);
        match node.form {
            Form::Composite(Composite::Sequence | Composite::ReactiveSequence) => {
                flow.next = success;
                flow.failure.or(&failure);
            }
            Form::Composite(Composite::Selector | Composite::ReactiveSelector) => {
                flow.next = failure;
                flow.success.or(&success);
            }
            Form::Composite(composite) => {
                success.written &= !(hazards_before | hazards_after);
                failure.written &= !(hazards_before | hazards_after);
                if matches!(composite, Composite::Parallel) {
                    if node.ways.waits {
                        success.wait(&flow.wait);
                    }
                    flow.success.and(&success);
                } else {
                    flow.success.or(&success);
                }
                if matches!(composite, Composite::ParallelAny) {
                    if node.ways.waits {
                        failure.wait(&flow.wait);
                    }
                    flow.failure.and(&failure);
                } else {
                    flow.failure.or(&failure);
                }
            }
            _ => {
                flow.success.or(&success);
                flow.failure.or(&failure);
            }
        }
    }

    /// Turns how the children of a node can end into how it can.
    const fn leave(&mut self, number: usize) {
        let (node, flow) = (&self.tree.nodes[number], &mut self.nodes[number]);
        match node.form {
            Form::Composite(composite) => match composite.goes_on_success() {
                Some(true) => flow.success = flow.next,
                Some(false) => flow.failure = flow.next,
                // A branch that is halted may have stored a result.
                None => {
                    flow.success.stored |= flow.stores;
                    flow.failure.stored |= flow.stores;
                }
            },
            Form::Decorator(decorator) => {
                if let Some(on_success) = decorator.goes_round_on_success() {
                    let round = if on_success { flow.success } else { flow.failure };
                    self.has_learnt |= end_loop(flow, &round);
                }
                decorate(flow, decorator, node.ways.waits);
                if matches!(decorator, Decorator::While) {
                    reads::apply_uses(self.tree, number, Mode::TestIsAbsent, &mut flow.success);
                }
            }
            Form::ForEach { forgives, .. } => {
                if forgives {
                    flow.success.or(&{ flow.failure });
                }
                self.has_learnt |= end_loop(flow, &{ flow.success });
                flow.success.or(&{ flow.entry });
                if node.ways.waits {
                    flow.success.wait(&flow.wait);
                }
            }
            _ => {}
        }
        let flow = &mut self.nodes[number];
        if let Form::Call { .. } | Form::ForEach { .. } = node.form {
            reads::store_results(self.tree, number, &mut flow.success, self.report);
        }
        flow.success.passed |= flow.stores;
        flow.failure.passed |= flow.stores;
    }

    const fn note_end(&mut self) {
        let (success, mut key) = (&self.nodes[0].success, 0);
        while key < self.tree.keys.len() {
            let own = self.tree.keys[key].own;
            self.report.keys[key].is_written_at_end |=
                own != 0 && (!success.is_reached || success.written & own != 0);
            key += 1;
        }
    }
}

const fn union(one: Option<u128>, other: Option<u128>) -> Option<u128> {
    match (one, other) {
        (Some(one), Some(other)) => Some(one | other),
        (either, None) | (None, either) => either,
    }
}

/// Takes the marks of a loop's rounds off its ends. `round` is how a round ends that leads to another.
/// Says whether that carries more than was known.
const fn end_loop(flow: &mut NodeFlow, round: &Facts) -> bool {
    let carried = if round.is_reached { round.stored & flow.stores } else { 0 };
    let has_learnt = carried & !flow.carried != 0;
    flow.carried |= carried;
    let Facts { old, passed, stored, .. } = flow.entry;
    flow.success.old &= old;
    flow.failure.old &= old;
    flow.success.passed |= passed;
    flow.failure.passed |= passed;
    flow.success.stored |= stored | carried;
    flow.failure.stored |= stored | carried;
    has_learnt
}

const fn decorate(flow: &mut NodeFlow, decorator: Decorator, waits: bool) {
    let (success, failure) = (flow.success, flow.failure);
    match decorator {
        Decorator::Invert => (flow.success, flow.failure) = (failure, success),
        Decorator::ForceSuccess => {
            flow.success.or(&failure);
            flow.failure = Facts::UNREACHED;
        }
        Decorator::ForceFailure | Decorator::Undo => {
            flow.failure.or(&success);
            flow.success = Facts::UNREACHED;
        }
        Decorator::Retry(_)
        | Decorator::Repeat(Count::One | Count::Several)
        | Decorator::Shield
        | Decorator::Saga
        | Decorator::Plain => {}
        Decorator::While => {
            // The condition of a `tree.yaml` can fail, before the first round too.
            flow.failure.or(&flow.interrupted(true));
            flow.success.wait(&flow.wait);
            flow.success.or(&{ flow.entry });
        }
        Decorator::Repeat(Count::Zero | Count::Unknown) => flow.success.or(&{ flow.entry }),
        Decorator::Forever => flow.success = Facts::UNREACHED,
        Decorator::UntilSuccess { .. } | Decorator::TimeLimit => {
            let mut halted = flow.interrupted(waits);
            halted.stored |= flow.stores;
            flow.failure.or(&halted);
        }
    }
}
