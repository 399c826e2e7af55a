//! Finding the `while`s that have an [`EarlyEnd`].

use jianmu_rules::{Composite, Decorator};

use super::flow::{Loop, is_among};
use crate::carry::shape::{Form, Shape};
use crate::tick::counted::EarlyEnd;

pub(super) fn early_end_of(shape: &Shape, id: usize) -> Option<EarlyEnd> {
    let looping = Loop { shape, id, attempter: 0 };
    let tested = looping.tests(id);
    let mut writes = Vec::from_iter(shape.branch(id).skip(1).flat_map(|node| looping.writes(node)));
    writes.retain(|write| is_among(&write.key, &tested));
    let first = writes.first()?.node;
    // A `for_each` writes its result when all its nodes have run.
    let writer = shape.nodes[first].end - 1;
    let last_effect = shape.branch(id).rfind(|node| shape.nodes[*node].marks.has_effects)?;
    let runs_in_order = |outer: usize| {
        matches!(
            shape.form(outer),
            Form::InTurn { composite: Composite::Sequence, .. }
                | Form::Match
                | Form::Subtree
                | Form::Decorator(Decorator::Plain | Decorator::TimeLimit | Decorator::Shield)
        )
    };
    let mut around_both =
        shape.ancestors(first).filter(|outer| *outer > id && *outer < last_effect);
    let goes_on = writer + 1 < shape.nodes[id].end;
    let keys = looping.names_of(&Vec::from_iter(writes.into_iter().map(|write| write.key)));
    (goes_on && last_effect <= writer && around_both.all(runs_in_order)).then_some(EarlyEnd {
        id: id as u32,
        writer: writer as u32,
        keys,
    })
}
