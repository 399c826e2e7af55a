//! A saga in terms of the other forms, and the one rule that is its own.

use core::ops::Range;

use crate::NONE;
use crate::findings::{Place, Report};
use crate::flat::Flat;
use crate::messages;
use crate::shape::{Composite, Count, Decorator, Form, Mode};

/// One node of a saga, as the rules see it.
#[derive(Clone, Copy, Debug)]
pub enum Part {
    /// A node that the saga does not have as it is written.
    Form(Form<'static>),
    /// The saga's child of this index.
    Child(usize),
}

/// The nodes of a saga, depth first, each with its depth below the first. `are_undos` says of each child whether it is
/// the undo of the child before it.
///
/// A step may be entered again, as by a `retry`. After a step that has an undo comes
/// `selector { timeout { the later steps }, force_failure { the undo } }`.
pub fn layout(are_undos: impl IntoIterator<Item = bool>) -> Vec<(Part, usize)> {
    let decorator = |decorator| Part::Form(Form::Decorator(decorator));
    let sequence = Part::Form(Form::Composite(Composite::Sequence));
    let mut parts = vec![(decorator(Decorator::Saga), 0), (sequence, 1)];
    let (mut undos, mut depth) = (Vec::new(), 2);
    for (index, is_undo) in are_undos.into_iter().enumerate() {
        if is_undo {
            parts.push((Part::Form(Form::Composite(Composite::Selector)), depth));
            parts.extend([(decorator(Decorator::TimeLimit), depth + 1), (sequence, depth + 2)]);
            undos.push([(decorator(Decorator::Undo), depth + 1), (Part::Child(index), depth + 2)]);
            depth += 3;
        } else {
            parts.push((decorator(Decorator::Retry(Count::One)), depth));
            parts.push((Part::Child(index), depth + 1));
        }
    }
    parts.extend(undos.into_iter().rev().flatten());
    parts
}

/// Refuses a step that stores over an earlier step's input or result, if an undo needs that.
pub(crate) const fn check(tree: &Flat<'_, '_>, report: &mut Report<'_>) {
    let mut node = 0;
    while node < tree.nodes.len() {
        if matches!(tree.nodes[node].form, Form::Decorator(Decorator::Undo))
            && !tree.nodes[node].is_checked
        {
            check_undo(tree, node, report);
        }
        node += 1;
    }
}

const fn check_undo(tree: &Flat<'_, '_>, undo: usize, report: &mut Report<'_>) {
    let mut saga = undo;
    while !matches!(tree.nodes[saga].form, Form::Decorator(Decorator::Saga)) {
        saga = tree.nodes[saga].parent;
    }
    let (earlier, later) =
        (tree.nodes[saga].first_use, tree.nodes[tree.nodes[undo].parent].first_use);
    let mut read = tree.nodes[undo].first_use;
    while read < tree.nodes[undo].uses_end {
        if tree.uses[read].touches()
            && !tree.uses[read].writes()
            && first_use(tree, read, earlier..later, false) != NONE
            && let store = first_use(tree, read, later..tree.nodes[undo].first_use, true)
            && store != NONE
        {
            let text = messages::overwritten_before_undo(tree, store, read);
            report.add(Place::Use(tree.uses[store].origin), &text);
        }
        read += 1;
    }
}

/// The first of `uses` that touches the key of `read`, or with `must_store` stores in it; or else `NONE`.
pub(crate) const fn first_use(
    tree: &Flat<'_, '_>,
    read: usize,
    uses: Range<usize>,
    must_store: bool,
) -> usize {
    let mut index = uses.start;
    while index < uses.end {
        let used = &tree.uses[index];
        if (!must_store || matches!(used.mode, Mode::Store))
            && used.touches()
            && tree.overlap(used.key, tree.uses[read].key)
        {
            return index;
        }
        index += 1;
    }
    NONE
}
