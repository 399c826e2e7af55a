//! Whether a part of a tree can end on the tick that enters it, and whether it can wait.

use crate::flat::Flat;
use crate::shape::{Composite, Count, Decorator, Form};

/// What a node can do on the tick that enters it.
#[derive(Clone, Copy)]
pub(crate) struct Ways {
    pub succeeds: bool,
    pub fails: bool,
    /// Whether it can return `Running`, on that tick or a later one.
    pub waits: bool,
}

impl Ways {
    pub const ANY_END: Self = Self { succeeds: true, fails: true, waits: false };

    pub const fn ends_in(self, success: bool) -> bool {
        if success { self.succeeds } else { self.fails }
    }

    /// What a sequence or a selector can do, given that a child at `position` can do this.
    pub const fn in_turn(self, position: Position, goes_on_success: bool) -> Self {
        let goes_on = self.ends_in(goes_on_success);
        let exhausts = goes_on && position.rest_goes_on;
        let stops = self.ends_in(!goes_on_success) || (goes_on && position.rest_stops);
        let (succeeds, fails) = if goes_on_success { (exhausts, stops) } else { (stops, exhausts) };
        Self { succeeds, fails, waits: self.waits || position.rest_waits }
    }

    /// What the parent can do, if it has one child, given that the child can do this.
    pub const fn below(self, parent: Form<'_>) -> Self {
        let Self { succeeds, fails, waits } = self;
        let ends = succeeds || fails;
        match parent {
            Form::ForEach { forgives: true, .. } => Self { succeeds: ends, ..self },
            Form::Decorator(decorator) => match decorator {
                Decorator::Invert => Self { succeeds: fails, fails: succeeds, waits },
                Decorator::ForceSuccess => Self { succeeds: ends, fails: false, waits },
                Decorator::ForceFailure | Decorator::Undo => {
                    Self { succeeds: false, fails: ends, waits }
                }
                // Below a guard, it takes a tick to start, as an async node does.
                Decorator::Shield => Self { succeeds: false, fails: false, waits: true },
                Decorator::TimeLimit
                | Decorator::Saga
                | Decorator::Plain
                | Decorator::Retry(Count::Zero | Count::One)
                | Decorator::Repeat(Count::One) => self,
                Decorator::Repeat(Count::Zero) => {
                    Self { succeeds: true, fails: false, waits: false }
                }
                Decorator::Repeat(Count::Unknown) | Decorator::While => {
                    Self { succeeds: true, fails, waits: true }
                }
                Decorator::Repeat(Count::Several) | Decorator::Forever => {
                    Self { succeeds: false, fails, waits: true }
                }
                Decorator::UntilSuccess { can_abort: true, .. } => {
                    Self { succeeds, fails: true, waits: true }
                }
                Decorator::Retry(count) | Decorator::UntilSuccess { count, .. } => {
                    Self { succeeds, fails: fails && !matches!(count, Count::Several), waits: true }
                }
            },
            _ => self,
        }
    }
}

/// What the siblings of a child of a sequence or a selector can do within one tick.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    /// Whether the earlier ones can all go on.
    pub is_reached: bool,
    /// Whether the later ones can all go on, whether one of them can stop the walk, and whether one can wait.
    rest_goes_on: bool,
    rest_stops: bool,
    pub rest_waits: bool,
}

impl Position {
    pub const ALONE: Self =
        Self { is_reached: true, rest_goes_on: true, rest_stops: false, rest_waits: false };
}

/// Fills in the ways and the position of each node, from the last to the first.
///
/// A loop whose count is not known is taken to have the count `unknown`. Says whether there is such a loop.
pub(crate) const fn find_ways(tree: &mut Flat<'_, '_>, unknown: Count) -> bool {
    let (mut node, mut has_unknown) = (tree.nodes.len(), false);
    while node > 0 {
        node -= 1;
        let mut form = tree.nodes[node].form;
        if let Form::Decorator(
            Decorator::Retry(count)
            | Decorator::Repeat(count)
            | Decorator::UntilSuccess { count, .. },
        ) = &mut form
            && matches!(count, Count::Unknown)
        {
            (*count, has_unknown) = (unknown, true);
        }
        tree.nodes[node].ways = match form {
            Form::Composite(composite) => match composite.goes_on_success() {
                Some(on_success) => in_turn(tree, node, on_success),
                None => together(tree, node),
            },
            Form::Match { .. } => together(tree, node),
            _ if tree.nodes[node].end > node + 1 => tree.nodes[node + 1].ways.below(form),
            Form::Call { meta, has_verdict } => Ways {
                succeeds: !meta.is_async,
                fails: !meta.is_async && meta.can_fail.applies(has_verdict),
                waits: meta.can_wait.applies(has_verdict),
            },
            Form::Splice | Form::Child => Ways { waits: true, ..Ways::ANY_END },
            _ => Ways::ANY_END,
        };
        place_before_next_sibling(tree, node);
    }
    has_unknown
}

const fn place_before_next_sibling(tree: &mut Flat<'_, '_>, node: usize) {
    let (parent, next) = (tree.nodes[node].parent, tree.nodes[node].end);
    if node > 0
        && next < tree.nodes[parent].end
        && let Form::Composite(composite) = tree.nodes[parent].form
        && let Some(on_success) = composite.goes_on_success()
    {
        let rest = tree.nodes[next].ways.in_turn(tree.nodes[next].position, on_success);
        tree.nodes[node].position = Position {
            is_reached: true,
            rest_goes_on: rest.ends_in(on_success),
            rest_stops: rest.ends_in(!on_success),
            rest_waits: rest.waits,
        };
    }
}

const fn in_turn(tree: &mut Flat<'_, '_>, node: usize, on_success: bool) -> Ways {
    let (mut child, end, mut is_reached) = (node + 1, tree.nodes[node].end, true);
    if child == end {
        return Ways { succeeds: on_success, fails: !on_success, waits: false };
    }
    while child < end {
        tree.nodes[child].position.is_reached = is_reached;
        is_reached &= tree.nodes[child].ways.ends_in(on_success);
        child = tree.nodes[child].end;
    }
    tree.nodes[node + 1].ways.in_turn(tree.nodes[node + 1].position, on_success)
}

/// For a node that ticks all its children, or any one of them.
const fn together(tree: &Flat<'_, '_>, node: usize) -> Ways {
    let (mut child, end) = (node + 1, tree.nodes[node].end);
    let mut any = Ways { succeeds: false, fails: false, waits: false };
    let mut all = Ways::ANY_END;
    while child < end {
        let Ways { succeeds, fails, waits } = tree.nodes[child].ways;
        any.succeeds |= succeeds;
        any.fails |= fails;
        any.waits |= waits;
        all.succeeds &= succeeds;
        all.fails &= fails;
        child = tree.nodes[child].end;
    }
    match tree.nodes[node].form {
        Form::Composite(Composite::Parallel) => Ways { succeeds: all.succeeds, ..any },
        Form::Composite(Composite::ParallelAny) => Ways { fails: all.fails, ..any },
        Form::Composite(_) => Ways { succeeds: any.succeeds || all.succeeds, ..any },
        Form::Match { is_exhaustive: false } => Ways { fails: true, ..any },
        _ => any,
    }
}
