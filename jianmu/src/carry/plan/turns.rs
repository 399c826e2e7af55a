//! Agents' turns that only the new tree can try again.
//!
//! The journal keeps a model's finished calls only if the tree can make another attempt at the turn, or has a fallback for
//! it. So a run cannot move to a tree that adds either around a turn that it has begun.

use crate::carry::matching::Matching;
use crate::carry::shape::Shape;
use crate::core::description::writers::ATTEMPTERS;

/// The leaf that runs a model's calls.
const RUNS_TOOLS: &str = "run_tools";

/// The nodes around `id` that can have its work done again: by another attempt, or by an agent in another branch.
pub(super) fn retriers_of(shape: &Shape, id: usize) -> impl Iterator<Item = usize> {
    let children = [id].into_iter().chain(shape.ancestors(id));
    let is_retrier = |(outer, child): &(usize, usize)| {
        let node = &shape.nodes[*outer];
        let mut others = (outer + 1..node.end).filter(|it| !shape.branch(*child).contains(it));
        let has_fallback = ["selector", "catch"].contains(&&*node.kind)
            && others.any(|other| shape.nodes[other].kind == RUNS_TOOLS);
        !node.is_function && (has_fallback || ATTEMPTERS.contains(&&*node.kind))
    };
    shape.ancestors(id).zip(children).filter(is_retrier).map(|(outer, _)| outer)
}

/// The turns whose calls the old tree does not keep: each old agent, or loop of rounds, with its new one.
pub(super) fn unkept_turns(matching: &Matching<'_>) -> Vec<(usize, usize)> {
    let old = matching.old;
    let is_unkept =
        |id: &usize| old.nodes[*id].kind == RUNS_TOOLS && retriers_of(old, *id).next().is_none();
    let turn_of = |leaf: usize| {
        let was = old.ancestors(leaf).find(|it| old.nodes[*it].kind == "loop_until_success");
        let was = was.unwrap_or(leaf);
        // A node inside the agent's own subtree continues the same chat, which holds the finished calls.
        let is_agent = |id: &usize| ["react", "respond"].contains(&&*old.nodes[*id].kind);
        let was = old.ancestors(was).find(is_agent).unwrap_or(was);
        Some((was, matching.counterpart(was)?))
    };
    old.branch(0).filter(is_unkept).filter_map(turn_of).collect()
}
