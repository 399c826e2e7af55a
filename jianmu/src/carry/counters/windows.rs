//! A loop that collects signals or mail, into a key that each attempt empties first: a `loop_until_success`, or a
//! `repeat_forever` that runs only for a while.
//!
//! Only the same messages can fill that key again. So the engine remembers the rounds of such a loop by their numbers, as
//! it does those of a `repeat(n)`.

use jianmu_rules::{Composite, Decorator, Mode};

use super::attempter_of;
use super::flow::Loop;
use crate::carry::shape::{Form, FullKey, Shape};

/// Whether the node `id` is such a loop.
pub(in crate::carry) fn is_window(shape: &Shape, id: usize) -> bool {
    let Form::Loop(kind @ (Decorator::Forever | Decorator::UntilSuccess { .. })) = shape.form(id)
    else {
        return false;
    };
    let looping = Loop { shape, id, attempter: attempter_of(shape, id).unwrap_or(0) };
    let lets_it_end = |outer: usize| match shape.form(outer) {
        // The loop may also end by failing, as when a time limit inside it finds no more messages.
        Form::Decorator(Decorator::TimeLimit | Decorator::ForceSuccess) => true,
        Form::InTurn { composite: Composite::Selector, .. } => true,
        Form::SideBySide(Composite::Race | Composite::ParallelAny) => {
            shape.children(outer).any(|child| shape.nodes[child].kind == "wait")
        }
        _ => false,
    };
    let mut around = shape.ancestors(id).take_while(|outer| *outer > looping.attempter);
    let limit = if kind == Decorator::Forever {
        around.find(|outer| lets_it_end(*outer))
    } else {
        Some(id)
    };
    let Some(limit) = limit else { return false };
    let is_read_later = |key: &FullKey| {
        let later = shape.nodes[limit].end..shape.nodes[looping.attempter].end;
        let mut uses = later.flat_map(|id| shape.full_keys(id));
        uses.any(|(used, mode)| mode != Mode::Store && used.overlaps(key))
    };
    looping.takes_messages() && looping.reset_totals().iter().any(is_read_later)
}
