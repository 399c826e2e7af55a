//! The checks on a reactive composite, whose earlier children run again on every tick.

use crate::NONE;
use crate::findings::{Place, Report};
use crate::flat::Flat;
use crate::marks::Touch;
use crate::messages;
use crate::meta::Meta;
use crate::saga::first_use;
use crate::shape::{Decorator, Form, Mode};
use crate::timing::Ways;

/// Refuses each guard that would start afresh, and halt the work after it, on every tick.
pub(crate) const fn refuse_starving(tree: &Flat<'_, '_>, report: &mut Report<'_>) {
    let mut child = 1;
    while child < tree.nodes.len() {
        let guard = &tree.nodes[child];
        if guard.position.rest_waits
            && guard.ways.waits
            && !tree.nodes[guard.parent].is_checked
            && let Form::Composite(composite) = tree.nodes[guard.parent].form
            && composite.is_reactive()
            && let Some(on_success) = composite.goes_on_success()
            && !guard.ways.ends_in(on_success)
        {
            let waiter = first_waiter(tree, child);
            if waiter != NONE {
                let text = messages::starving_guard(tree, waiter, guard.parent);
                report.add(Place::Node(tree.nodes[waiter].site), &text);
            }
        }
        child += 1;
    }
}

pub(crate) const fn check(tree: &mut Flat<'_, '_>, report: &mut Report<'_>) {
    tree.clear_marks();
    let mut node = 0;
    while node < tree.nodes.len() {
        if let Form::Composite(composite) = tree.nodes[node].form
            && !tree.nodes[node].is_checked
        {
            tree.share_keys_of(node);
            if composite.is_reactive()
                && let Some(on_success) = composite.goes_on_success()
            {
                children(tree, node, on_success, report);
            }
        }
        node += 1;
    }
}

const fn children(
    tree: &mut Flat<'_, '_>,
    composite: usize,
    on_success: bool,
    report: &mut Report<'_>,
) {
    let mut child = composite + 1;
    while child < tree.nodes[composite].end {
        let guard = &tree.nodes[child];
        let (first, end) = (guard.first_use, guard.uses_end);
        let mut used = first;
        while used < end {
            if tree.holds_copy(used) {
                refuse_lost_write(tree, used, composite, report);
            }
            if tree.uses[used].touches() {
                refuse_write_before_halt(tree, used, composite, report);
            }
            used += 1;
        }
        used = first;
        while used < end {
            if tree.uses[used].writes() {
                let ways = ways_after(tree, used, child);
                if ways.ends_in(on_success) {
                    tree.mark(used, Touch::Write, composite);
                }
                if ways.succeeds || ways.fails || ways.waits {
                    tree.mark(used, Touch::WriteBeforeHalt, composite);
                    if matches!(tree.uses[used].mode, Mode::Store) {
                        tree.mark(used, Touch::StoreBeforeHalt, composite);
                    }
                }
            }
            used += 1;
        }
        child = tree.nodes[child].end;
    }
}

/// `holder` would write its copy back over whatever a guard has written meanwhile.
const fn refuse_lost_write(
    tree: &Flat<'_, '_>,
    holder: usize,
    composite: usize,
    report: &mut Report<'_>,
) {
    let writer = tree.marked(holder, Touch::Write, composite);
    if writer != NONE && !(tree.uses[holder].port.merges && tree.is_shared(holder, composite)) {
        let text = messages::lost_write(tree, writer, holder, composite, report.dialect);
        report.add(Place::Use(tree.uses[writer].origin), &text);
    }
}

/// A halt waits for a `shield` or a `saga`, so what is in those goes on after the guard that halts them has written.
const fn refuse_write_before_halt(
    tree: &Flat<'_, '_>,
    late: usize,
    composite: usize,
    report: &mut Report<'_>,
) {
    let writer = tree.marked(late, Touch::WriteBeforeHalt, composite);
    if writer == NONE {
        return;
    }
    let used = &tree.uses[late];
    let (mut node, mut lingerer, mut is_undo, mut is_shielded) = (used.node, NONE, false, false);
    while node != composite {
        match tree.nodes[node].form {
            Form::Decorator(Decorator::Undo) => is_undo = true,
            Form::Decorator(Decorator::Shield) => (lingerer, is_shielded) = (node, true),
            Form::Decorator(Decorator::Saga) => lingerer = node,
            _ => {}
        }
        node = tree.nodes[node].parent;
    }
    let is_shared = tree.is_shared(late, composite);
    let writer = if lingerer == NONE {
        NONE
    } else if tree.holds_copy(late) {
        // A guard that lets the node go on has been reported as a lost write.
        let is_reported = tree.marked(late, Touch::Write, composite) != NONE;
        if is_reported || (used.port.merges && is_shared) { NONE } else { writer }
    } else if !is_shared
        && match used.mode {
            Mode::Store => is_undo || is_shielded,
            Mode::Hold => false,
            _ => is_undo && is_used_by_step(tree, late, lingerer),
        }
    {
        tree.marked(late, Touch::StoreBeforeHalt, composite)
    } else {
        NONE
    };
    if writer != NONE {
        let text = messages::write_before_halt(tree, [writer, late], lingerer);
        report.add(Place::Use(tree.uses[writer].origin), &text);
    }
}

/// Whether a node of `saga` before the undo's `read` touches the same key.
const fn is_used_by_step(tree: &Flat<'_, '_>, read: usize, saga: usize) -> bool {
    let mut undo = tree.uses[read].node;
    while !matches!(tree.nodes[undo].form, Form::Decorator(Decorator::Undo)) {
        undo = tree.nodes[undo].parent;
    }
    let steps = tree.nodes[saga].first_use..tree.nodes[tree.nodes[undo].parent].first_use;
    first_use(tree, read, steps, false) != NONE
}

/// The node that a message blames for a guard's wait: its first async call, or else its first loop or `shield`. With
/// neither, the guard never goes on at all.
const fn first_waiter(tree: &Flat<'_, '_>, guard: usize) -> usize {
    let (mut node, mut first_loop) = (guard, NONE);
    while node < tree.nodes[guard].end {
        match tree.nodes[node].form {
            Form::Call { meta: Meta { is_async: true, .. }, .. } => return node,
            Form::Decorator(decorator)
                if first_loop == NONE
                    && (decorator.goes_round_on_success().is_some()
                        || matches!(decorator, Decorator::Shield)) =>
            {
                first_loop = node;
            }
            _ => {}
        }
        node += 1;
    }
    first_loop
}

/// How `guard` can end on a tick that enters it and makes the write `used`. If it cannot go on, it halts the
/// later child whenever it writes, and a halted node writes nothing back.
const fn ways_after(tree: &Flat<'_, '_>, used: usize, guard: usize) -> Ways {
    const NO_WAY: Ways = Ways { succeeds: false, fails: false, waits: false };
    let mut node = tree.uses[used].node;
    let mut ways = tree.nodes[node].ways;
    ways.fails &= !matches!(tree.uses[used].mode, Mode::Store);
    if !ways.succeeds && !ways.fails {
        return NO_WAY;
    }
    while node != guard {
        let (position, parent) = (tree.nodes[node].position, &tree.nodes[tree.nodes[node].parent]);
        ways = match parent.form {
            _ if !position.is_reached => return NO_WAY,
            // It takes a tick to start.
            Form::Decorator(Decorator::Shield) => return NO_WAY,
            Form::Composite(composite) => match composite.goes_on_success() {
                Some(on_success) => ways.in_turn(position, on_success),
                None => parent.ways,
            },
            // Another item can end it in another way.
            Form::ForEach { .. } => parent.ways,
            form => ways.below(form),
        };
        node = tree.nodes[node].parent;
    }
    ways
}
