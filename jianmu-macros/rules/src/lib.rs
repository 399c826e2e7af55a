//! The rules of wiring, which `tree!` applies at compile time and a `tree.yaml` meets at load. Depend on
//! `jianmu`: nothing here is public API.
//!
//! A macro sees only tokens, so it cannot tell a node from a subtree. It therefore writes its tree down as a
//! constant, a [`Shape`], and rustc runs [`check`] on that. A subtree exports its own `Shape`, and the rules
//! put that in the place of each call. So a tree and the same tree in parts get one verdict, across crates too.
//!
//! To run in a constant, the rules use `while` loops over slices that the caller lends them, and never recurse.

mod facts;
mod findings;
mod flat;
mod flow;
mod guards;
mod marks;
mod messages;
mod meta;
mod races;
mod reads;
pub mod saga;
mod shape;
pub mod spelling;
mod text;
mod timing;

pub use findings::{Findings, FixedFindings, KeyFinding, Mistake, Place, UseFinding};
use findings::{MAX_FIXED_MISTAKES, Report};
use flat::Flat;
pub use messages::Dialect;
pub use meta::{Binding, Meta, PortMeta, When};
pub use shape::{Composite, Count, Decorator, Form, Key, Mode, Node, Shape, Size, Use};
pub use text::Text;

/// Stands for no node, no use, no key or no port.
pub const NONE: usize = usize::MAX;

/// Applies every rule, and says whether the tree can wait, and whether it can succeed.
const fn apply<'a>(
    shape: &Shape<'a>,
    tree: &mut Flat<'_, 'a>,
    flow: &mut [flow::NodeFlow],
    report: &mut Report<'_>,
) -> (bool, bool) {
    tree.fill(shape);
    // No guard may count on a loop's having one round, and no other rule on its having more.
    let has_unknown_count = timing::find_ways(tree, Count::Several);
    guards::refuse_starving(tree, report);
    if has_unknown_count {
        timing::find_ways(tree, Count::Unknown);
    }
    races::check(tree, report);
    guards::check(tree, report);
    saga::check(tree, report);
    let can_succeed = flow::check(tree, flow, report);
    (tree.nodes[0].ways.waits, can_succeed)
}

/// Checks a tree at run time, and keeps its first `max_mistakes` mistakes.
pub fn check(shape: &Shape<'_>, dialect: Dialect, max_mistakes: usize) -> Findings {
    find(shape, dialect, max_mistakes, |tree, flow, report| {
        apply(shape, tree, flow, report);
    })
}

/// Only follows the keys through a tree: which may be unwritten at each use, and which are written at the end.
pub fn follow_keys(shape: &Shape<'_>) -> Findings {
    find(shape, Dialect::Macro, 0, |tree, flow, report| {
        tree.fill(shape);
        timing::find_ways(tree, Count::Unknown);
        flow::check(tree, flow, report);
    })
}

fn find<'a>(
    shape: &Shape<'a>,
    dialect: Dialect,
    max_mistakes: usize,
    rules: impl FnOnce(&mut Flat<'_, 'a>, &mut [flow::NodeFlow], &mut Report<'_>),
) -> Findings {
    let Size { nodes, uses, keys } = shape.size;
    let mut findings = Findings {
        uses: vec![UseFinding::SOUND; uses],
        keys: vec![KeyFinding::UNUSED; keys],
        mistakes: vec![Mistake::NONE; max_mistakes],
    };
    let mut report =
        Report::new(dialect, &mut findings.uses, &mut findings.keys, &mut findings.mistakes);
    let mut tree = Flat {
        nodes: &mut vec![flat::Node::EMPTY; nodes],
        uses: &mut vec![flat::Use::EMPTY; uses],
        keys: &mut vec![flat::Key::EMPTY; keys],
        bits: 0,
    };
    rules(&mut tree, &mut vec![flow::NodeFlow::EMPTY; nodes], &mut report);
    let count = report.count;
    findings.mistakes.truncate(count);
    findings
}

/// Checks a `tree!` in a constant. The three numbers are those of the shape's [`Size`].
pub const fn check_fixed<const NODES: usize, const USES: usize, const KEYS: usize>(
    shape: &Shape<'_>,
) -> FixedFindings<USES, KEYS> {
    let mut uses = [UseFinding::SOUND; USES];
    let mut keys = [KeyFinding::UNUSED; KEYS];
    let mut mistakes = [Mistake::NONE; MAX_FIXED_MISTAKES];
    let mut report = Report::new(Dialect::Macro, &mut uses, &mut keys, &mut mistakes);
    let mut tree = Flat {
        nodes: &mut [flat::Node::EMPTY; NODES],
        uses: &mut [flat::Use::EMPTY; USES],
        keys: &mut [flat::Key::EMPTY; KEYS],
        bits: 0,
    };
    let (can_wait, can_succeed) =
        apply(shape, &mut tree, &mut [flow::NodeFlow::EMPTY; NODES], &mut report);
    let (count, mut used) = (report.count, 0);
    while used < USES && !tree.holds_copy(used) {
        used += 1;
    }
    FixedFindings { uses, keys, has_holder: used < USES, can_wait, can_succeed, mistakes, count }
}
