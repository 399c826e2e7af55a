//! Whether a `while` starts over when a `retry`, a guard or a saga enters it again, or goes on where it was.
//!
//! It starts over if each attempt sets its counter afresh, from nothing that an earlier attempt has left. The engine then
//! remembers its rounds by their numbers. Keys are followed through subtrees, so the counter may be the caller's.
//!
//! One loop can do both: it goes on after a guard just around it, and starts over under a `retry` further out.
//!
//! The tree does not always show a reset: a node may hold the counter as `&mut`, or an `if` may skip the assignment. The
//! engine then compares the counter's value with those at which the earlier rounds began.

mod early_ends;
mod flow;
pub(crate) mod memory;
pub(super) mod windows;

use std::collections::BTreeSet;

use jianmu_rules::{Decorator, Mode};

use self::early_ends::early_end_of;
use self::flow::{Loop, Write, is_among, with_origins};
use self::windows::{Entering, window_at};
use super::matching::Matching;
use super::shape::{Form, FullKey, Shape};
use crate::core::description::binding::{Binding, Name};
use crate::core::description::writers::ATTEMPTERS;
use crate::core::description::{DescribedNode, Description};
use crate::tick::counted::{CountedLoop, Loops, UnclearCounter};

/// Whether something outside a tree can make another attempt at the tree's work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OuterAttempts {
    Never,
    /// A swarm restarts the tree with its state kept, or the tree runs inside a leaf and gets a new state.
    Possible,
}

/// What the engine must know of the loops of `tree` that keys steer.
pub(crate) fn loops_of(tree: &Description, outer: OuterAttempts) -> Loops {
    let tests_keys = |node: &DescribedNode| match node.info.kind {
        "while" => true,
        "repeat" => node.written.is_some_and(|written| !written.tests.is_empty()),
        _ => false,
    };
    let has = |kinds: &[&str]| tree.entries().iter().any(|node| kinds.contains(&node.info.kind));
    let is_fresh = |node: &DescribedNode| {
        node.info.tries_afresh || node.is_one_of(&["repeat_forever", "loop_until_success"])
    };
    let may_have_window = || {
        tree.entries().iter().any(is_fresh)
            && (has(&["receive", "receive_mail"]) || has(&ATTEMPTERS))
    };
    if !(tree.entries().iter().any(tests_keys) || may_have_window()) {
        return Loops::default();
    }
    let shape = Shape::of(tree);
    let mut counted = counted_loops_of(&shape, outer);
    let ports = |id| Loop { shape: &shape, id, attempter: 0 }.counter_ports(&counted);
    let is_loop =
        |id: &usize| matches!(shape.form(*id), Form::Loop(Decorator::While | Decorator::Repeat(_)));
    let counter_ports = shape.branch(0).filter(is_loop).flat_map(ports).collect();
    let mut windows = Vec::new();
    for (id, window) in shape.branch(0).filter_map(|id| Some((id as u32, window_at(&shape, id)?))) {
        windows.push(id);
        if let Entering::ComparesKeys(compared_keys) = window {
            counted.push(CountedLoop {
                id,
                can_go_on: true,
                compared_keys,
                starts_over_if_unsure: true,
                ..CountedLoop::default()
            });
        }
    }
    let early_ends = whiles(&shape).filter_map(|id| early_end_of(&shape, id)).collect();
    Loops { windows, early_ends, counter_ports, counted }
}

/// The nearest `retry`, reactive composite or saga around the node `id`, which can enter it again for the same work.
pub(super) fn attempter_of(shape: &Shape, id: usize) -> Option<usize> {
    let mut around = shape.ancestors(id);
    around.find(|it| !shape.nodes[*it].is_function && ATTEMPTERS.contains(&&*shape.nodes[*it].kind))
}

/// The keys that one round or item of the loop `id` leaves for the next.
pub(super) fn carried_keys(shape: &Shape, id: usize) -> Vec<FullKey> {
    let looping = Loop { shape, id, attempter: 0 };
    let written = shape.branch(id).flat_map(|node| looping.writes(node)).map(|write| write.key);
    written.filter(|key| key.subtree != Some(id) && looping.outlasts_round(key)).collect()
}

/// The `while`s with effects whose rounds one of the two trees remembers and the other does not: each old loop, with
/// its new one.
pub(super) fn recounted_loops(matching: &Matching<'_>) -> Vec<(usize, usize)> {
    let Matching { old, new, .. } = matching;
    let [old_counted, new_counted] = [old, new].map(|shape| {
        let counted = counted_loops_of(shape, OuterAttempts::Never);
        BTreeSet::from_iter(counted.iter().map(|it| it.id as usize))
    });
    let pairs = whiles(old).filter_map(|was| Some((was, matching.counterpart(was)?)));
    let differs = |(was, is): &(usize, usize)| {
        old.branch(*was).any(|id| old.nodes[id].marks.has_effects)
            && new.form(*is) == old.form(*was)
            && old_counted.contains(was) != new_counted.contains(is)
    };
    pairs.filter(differs).collect()
}

fn whiles(shape: &Shape) -> impl Iterator<Item = usize> {
    shape.branch(0).filter(|id| shape.form(*id) == Form::Loop(Decorator::While))
}

fn counted_loops_of(shape: &Shape, outer: OuterAttempts) -> Vec<CountedLoop> {
    let has_outer_attempts = outer == OuterAttempts::Possible;
    let counted = |id: usize| {
        let under = |attempter: usize| Loop { shape, id, attempter };
        let nearest = attempter_of(shape, id);
        let attempters = || std::iter::successors(nearest, |it| attempter_of(shape, *it));
        let restarted_by = attempters().find(|attempter| under(*attempter).starts_over());
        let outermost_unsure = attempters().take_while(|it| Some(*it) != restarted_by).last();
        let compared_keys = match outermost_unsure.map(under) {
            _ if has_outer_attempts && restarted_by.is_none() && under(0).may_start_over() => {
                under(0).compared_keys(&|_| true)
            }
            Some(looping) => looping.compared_keys(&|key| looping.may_be_reset(key)),
            None => Vec::new(),
        };
        let whole_tree = (has_outer_attempts && restarted_by.is_none()).then_some(0);
        let mut unsure = outermost_unsure.into_iter().chain(whole_tree);
        let unclear_counter = unsure.find_map(|it| under(it).unclear_counter());
        let can_go_on = restarted_by.is_none() || restarted_by != nearest;
        let starts_over_with_tree =
            has_outer_attempts && (restarted_by.is_some() || under(0).starts_over());
        let (id, restarted_by) = (id as u32, restarted_by.map(|it| it as u32));
        (restarted_by.is_some() || !compared_keys.is_empty()).then_some(CountedLoop {
            id,
            restarted_by,
            starts_over_with_tree,
            can_go_on,
            compared_keys,
            starts_over_if_unsure: false,
            unclear_counter,
        })
    };
    whiles(shape).filter_map(counted).collect()
}

/// The keys that a loop's rounds change, and hand on to the next round.
struct Counters {
    /// Those that the effects read.
    of_effects: Vec<FullKey>,
    /// Those on which the condition depends.
    of_condition: Vec<FullKey>,
    /// Those of the condition that a node with effects holds as `&mut`.
    held: Vec<FullKey>,
}

impl Loop<'_> {
    fn starts_over(&self) -> bool {
        let before = Vec::from_iter((self.attempter + 1..self.id).flat_map(|id| self.writes(id)));
        let body = Vec::from_iter(self.shape.branch(self.id).flat_map(|id| self.writes(id)));
        let written = Vec::from_iter(body.iter().map(|write| write.key.clone()));
        // What an earlier attempt leaves, and then all that is made of that.
        let after = self.shape.nodes[self.id].end..self.shape.nodes[self.attempter].end;
        let mut left = written.clone();
        left.extend(after.flat_map(|id| self.writes(id)).map(|write| write.key));
        left.retain(|key| !self.is_set_afresh(key, self.id));
        let builds_on_itself = |write: &&Write| {
            is_among(&write.key, write.sources()) && !self.is_set_afresh(&write.key, write.node)
        };
        left.extend(before.iter().filter(builds_on_itself).map(|write| write.key.clone()));
        while let Some(write) = before.iter().chain(&body).find(|write| {
            !is_among(&write.key, &left) && write.sources().any(|it| is_among(it, &left))
        }) {
            left.push(write.key.clone());
        }
        let tested = self.tests(self.id);
        tested.iter().any(|key| is_among(key, &written))
            && !tested.iter().any(|key| is_among(key, &left))
    }

    /// Each round of a loop that takes messages works on a new one, unless the tree resets the counter or a total.
    fn may_start_over(&self) -> bool {
        !self.takes_messages() || self.starts_over() || !self.reset_totals().is_empty()
    }

    /// Gives `None` if the loop has no effects.
    fn counters(&self) -> Option<Counters> {
        let shape = self.shape;
        let effects = shape.branch(self.id).filter(|id| shape.nodes[*id].marks.has_effects);
        let effects = Some(Vec::from_iter(effects)).filter(|it| !it.is_empty())?;
        let body = Vec::from_iter(shape.branch(self.id).flat_map(|id| self.writes(id)));
        let counters_among = |mut keys: Vec<FullKey>| {
            keys.retain(|key| {
                is_among(key, body.iter().map(|write| &write.key)) && self.outlasts_round(key)
            });
            keys
        };
        let inputs = effects.iter().flat_map(|id| shape.full_keys(*id));
        let inputs = inputs.filter(|(_, mode)| !mode.writes()).map(|(key, _)| key).collect();
        let of_effects =
            counters_among(with_origins(inputs, &body, |write| write.reads.iter().collect()));
        // A bound that is worked out before the loop may come from a key that the loop changes.
        let before = Vec::from_iter((self.attempter + 1..self.id).flat_map(|id| self.writes(id)));
        let tested = with_origins(self.tests(self.id), &before, |it| it.reads.iter().collect());
        let of_condition = counters_among(with_origins(tested, &body, |it| it.sources().collect()));
        let held = effects.iter().flat_map(|id| shape.full_keys(*id));
        let mut held =
            counters_among(held.filter(|it| it.1 == Mode::Hold).map(|it| it.0).collect());
        held.retain(|key| is_among(key, &of_condition));
        Some(Counters { of_effects, of_condition, held })
    }

    /// The keys whose values show at which round an attempt enters the loop. There are none if nothing can set the loop
    /// back, or if it has no effects.
    fn compared_keys(&self, may_be_reset: &dyn Fn(&FullKey) -> bool) -> Vec<String> {
        let Some(Counters { mut of_effects, of_condition, held }) = self.counters() else {
            return Vec::new();
        };
        // What the effects are given says best which work a round is. A count of failures or a total does not.
        let mut cursors = [&of_effects[..], &held].concat();
        cursors.retain(|key| may_be_reset(key) && is_among(key, &of_condition));
        let mut compared = if !cursors.is_empty() {
            cursors
        } else if of_effects.iter().any(may_be_reset) {
            of_effects.retain(|key| may_be_reset(key) || is_among(key, &of_condition));
            of_effects
        } else if of_condition.iter().any(may_be_reset) {
            of_condition
        } else {
            return Vec::new();
        };
        // A flag, or the last message, can be the same in many rounds. Then the totals tell the rounds apart.
        if !compared.iter().any(|key| is_among(key, &self.running_totals())) {
            compared.extend(self.reset_totals());
        }
        self.names_of(&compared)
    }

    /// The keys that a round works out from their own earlier values.
    fn running_totals(&self) -> Vec<FullKey> {
        let body = self.shape.branch(self.id).flat_map(|id| self.writes(id));
        body.filter(|write| is_among(&write.key, &write.reads)).map(|write| write.key).collect()
    }

    /// Those of them that each attempt sets afresh, so that only doing the rounds again can restore them.
    fn reset_totals(&self) -> Vec<FullKey> {
        let mut totals = self.running_totals();
        totals.retain(|key| self.outlasts_round(key) && self.is_set_afresh(key, self.id));
        totals
    }

    /// Gives `Some` if an attempt may reset only a part of what the condition tests, and the effects read no counter.
    fn unclear_counter(&self) -> Option<UnclearCounter> {
        let Counters { of_effects, of_condition, held } = self.counters()?;
        let (reset, kept) =
            of_condition.into_iter().partition::<Vec<_>, _>(|it| self.may_be_reset(it));
        let has_cursor = !of_effects.is_empty() || held.iter().any(|key| is_among(key, &reset));
        let (reset_keys, kept_keys) = (self.names_of(&reset), self.names_of(&kept));
        (!(has_cursor || reset_keys.is_empty() || kept_keys.is_empty() || self.takes_messages()))
            .then_some(UnclearCounter { reset_keys, kept_keys, trusts_step_keys: !held.is_empty() })
    }

    /// The `&mut` ports through which the loop's leaves hold its counter, unless its rounds are known in another way.
    fn counter_ports(&self, counted: &[CountedLoop]) -> Vec<(u32, Name)> {
        let shape = self.shape;
        let mut held = self.counters().map_or(Vec::new(), |counters| counters.held);
        if let Some(counted) = counted.iter().find(|it| it.id as usize == self.id) {
            let is_compared = |name: &String| counted.compared_keys.contains(name);
            held.retain(|key| self.names_of(std::slice::from_ref(key)).iter().any(is_compared));
        }
        let bindings = shape
            .branch(self.id)
            .flat_map(|id| shape.nodes[id].bindings.iter().map(move |it| (id, it)));
        let holds_counter = |(id, binding): &(usize, &Binding)| {
            let used = binding.key_use().filter(|used| used.mode == Mode::Hold);
            used.and_then(|used| shape.follow(*id, &used.key).ok())
                .is_some_and(|key| held.contains(&key))
        };
        bindings
            .filter(holds_counter)
            .map(|(id, binding)| (id as u32, binding.port.clone()))
            .collect()
    }

    /// The names that the loop has for `keys`.
    fn names_of(&self, keys: &[FullKey]) -> Vec<String> {
        let shape = self.shape;
        let uses = shape.branch(self.id).flat_map(|id| shape.nodes[id].key_uses());
        let names = BTreeSet::from_iter(uses.map(|used| used.key.to_string()));
        let is_wanted =
            |name: &String| shape.follow(self.id, name).is_ok_and(|key| keys.contains(&key));
        names.into_iter().filter(is_wanted).collect()
    }
}
