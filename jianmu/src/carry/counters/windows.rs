//! A window: a loop whose rounds build up a key, which another attempt may empty first. It is a `loop_until_success`, a
//! `retry(n, afresh)`, or a `repeat_forever` that runs only for a while.
//!
//! If the loop collects signals or mail, only the same messages can fill that key again. If the key is a counter that its
//! effects read, it would repeat them. So the engine remembers its rounds by their numbers, as it does those of a `repeat(n)`.

use jianmu_rules::{Composite, Decorator, Mode};

use super::flow::{Loop, is_among, with_origins};
use super::{attempter_of, carried_keys};
use crate::carry::shape::{Form, FullKey, Shape};

/// How an attempt knows where to enter a window.
pub(in crate::carry) enum Entering {
    /// Each attempt empties the key first, and so starts at the first round.
    StartsOver,
    /// Only the values of these keys show whether they have been emptied.
    ComparesKeys(Vec<String>),
}

/// Gives `None` if the node `id` is no window.
pub(in crate::carry) fn window_at(shape: &Shape, id: usize) -> Option<Entering> {
    let in_tree = Loop { shape, id, attempter: 0 };
    let has_fresh_rounds =
        matches!(shape.form(id), Form::Loop(Decorator::Forever | Decorator::UntilSuccess { .. }));
    if !(has_fresh_rounds || shape.nodes[id].marks.tries_afresh) {
        None
    } else if in_tree.takes_messages() {
        collecting_window(in_tree)
    } else {
        counting_window(in_tree)
    }
}

/// A loop whose effects read a counter that may be set back, and which ends because of its keys or its count.
fn counting_window(in_tree: Loop<'_>) -> Option<Entering> {
    let Loop { shape, id, .. } = in_tree;
    attempter_of(shape, id)?;
    let totals = in_tree.running_totals();
    let checks_total = |node: usize| {
        shape.nodes[node].kind == "check"
            && in_tree.tests(node).iter().any(|key| is_among(key, &totals))
    };
    let limit = match shape.form(id) {
        Form::Loop(Decorator::Forever) if !shape.branch(id).any(checks_total) => {
            shape.ancestors(id).find(|it| is_guarded_by(shape, *it, id, &totals))?
        }
        _ => id,
    };
    let outermost =
        std::iter::successors(attempter_of(shape, limit), |it| attempter_of(shape, *it)).last()?;
    let mut counters = in_tree.counters()?.of_effects;
    counters.retain(|key| {
        is_among(key, &totals) && Loop { attempter: outermost, ..in_tree }.may_be_reset(key)
    });
    compared(&in_tree, &counters)
}

fn compared(looping: &Loop<'_>, keys: &[FullKey]) -> Option<Entering> {
    Some(looping.names_of(keys)).filter(|names| !names.is_empty()).map(Entering::ComparesKeys)
}

fn collecting_window(in_tree: Loop<'_>) -> Option<Entering> {
    let Loop { shape, id, .. } = in_tree;
    let mut totals = carried_keys(shape, id);
    let limit = limit_of(shape, id, &totals)?;
    let writes = Vec::from_iter(shape.branch(id).flat_map(|node| in_tree.writes(node)));
    let holds_messages = |key: &FullKey| {
        let origins =
            with_origins(vec![key.clone()], &writes, |write| write.reads.iter().collect());
        writes
            .iter()
            .any(|write| shape.nodes[write.node].takes_message() && is_among(&write.key, &origins))
    };
    // The host may read the key. A count of tries is left out, so that the next attempt can get other messages.
    let is_needed = |key: &FullKey, attempter: usize| {
        let mut uses =
            (shape.nodes[limit].end..shape.nodes[attempter].end).flat_map(|id| shape.full_keys(id));
        uses.any(|(used, mode)| mode != Mode::Store && used.overlaps(key))
            || (shape.form(id) != Form::Loop(Decorator::Forever) && holds_messages(key))
    };
    let attempter = attempter_of(shape, id).unwrap_or(0);
    let is_reset = |key: &FullKey| Loop { shape, id, attempter }.is_set_afresh(key, id);
    if limit > attempter && totals.iter().any(|key| is_reset(key) && is_needed(key, attempter)) {
        return Some(Entering::StartsOver);
    }
    totals.retain(|key| in_tree.may_be_reset(key) && is_needed(key, 0));
    compared(&in_tree, &totals)
}

/// Whether `outer` is a `reactive_selector` that ends the loop `id` by a test of its `totals`.
fn is_guarded_by(shape: &Shape, outer: usize, id: usize, totals: &[FullKey]) -> bool {
    let mut guards = shape.children(outer).take_while(|guard| shape.nodes[*guard].end <= id);
    matches!(shape.form(outer), Form::InTurn { composite: Composite::ReactiveSelector, .. })
        && guards.any(|guard| shape.full_keys(guard).any(|(key, _)| is_among(&key, totals)))
}

/// The node with which the loop `id` ends, so that the tree goes on to use its `totals`.
fn limit_of(shape: &Shape, id: usize, totals: &[FullKey]) -> Option<usize> {
    let lets_it_end = |outer: &usize| match shape.form(*outer) {
        // The loop may also end by failing, as when a time limit inside it finds no more messages.
        Form::Decorator(Decorator::TimeLimit | Decorator::ForceSuccess | Decorator::Invert) => true,
        Form::InTurn { composite: Composite::Selector, .. } => true,

        Form::SideBySide(Composite::Race | Composite::ParallelAny) => {
            shape.children(*outer).any(|child| shape.nodes[child].kind == "wait")
        }
        _ => is_guarded_by(shape, *outer, id, totals),
    };
    match shape.form(id) {
        Form::Loop(Decorator::Forever) => shape.ancestors(id).find(lets_it_end),
        _ => Some(id),
    }
}
