//! Holds each use of a key to the facts at its place.

use crate::NONE;
use crate::facts::{Facts, Wait};
use crate::findings::{Place, Report, depth_bit};
use crate::flat::{Flat, Use};
use crate::messages;
use crate::shape::{Form, Mode};

/// Checks the reads of a leaf. Gives the facts on its success, before it stores its result, and on its failure.
pub(crate) const fn check_leaf(
    tree: &Flat<'_, '_>,
    number: usize,
    entry: Facts,
    wait: &Wait,
    report: &mut Report<'_>,
) -> (Facts, Facts) {
    let (node, mut facts) = (&tree.nodes[number], entry);
    let is_async = matches!(node.form, Form::Call { meta, .. } if meta.is_async);
    // Below a guard, an async node copies its ports a tick after its entry. After a resume, any does so again.
    if node.ways.waits {
        facts.wait(wait);
    }
    let copied = if is_async && !wait.is_guarded { entry } else { facts };
    let written_for_it = entry.assigned | if is_async { entry.of_this_tick } else { 0 };
    check(tree, number, written_for_it & !copied.of_this_tick, &mut facts, report);

    let (mut success, mut failure, mut index) = (facts, facts, node.first_use);
    while index < node.own_uses_end {
        let used = &tree.uses[index];
        index += 1;
        if used.key == NONE {
            continue;
        }
        let key = &tree.keys[used.key];
        match used.mode {
            Mode::Hold => {
                let kept = !(key.inside | if used.port.whole { key.own } else { 0 });
                success.written &= kept;
                failure.written &= kept;
                success.of_this_tick |= key.own | key.inside;
                failure.of_this_tick |= key.own | key.inside;
            }
            Mode::TestIsSet => {
                success.prove(key);
                failure.stored &= !key.own;
            }
            Mode::TestIsAbsent => {
                failure.prove(key);
                success.stored &= !key.own;
            }
            _ => {}
        }
    }
    (success, failure)
}

/// Checks the reads of a node that has children.
pub(crate) const fn check_on_entry(
    tree: &Flat<'_, '_>,
    node: usize,
    facts: &mut Facts,
    report: &mut Report<'_>,
) {
    check(tree, node, facts.assigned & !facts.of_this_tick, facts, report);
}

/// Adds to the facts each key that `node` uses in this `mode`.
pub(crate) const fn apply_uses(tree: &Flat<'_, '_>, node: usize, mode: Mode, facts: &mut Facts) {
    let mut index = tree.nodes[node].first_use;
    while index < tree.nodes[node].own_uses_end {
        let used = &tree.uses[index];
        if used.key != NONE && used.mode as u8 == mode as u8 {
            match mode {
                Mode::Declare => facts.declare(&tree.keys[used.key]),
                _ => facts.prove(&tree.keys[used.key]),
            }
        }
        index += 1;
    }
}

/// Checks the uses of a node, but for its stores. The `late` keys were written for it on an earlier tick.
const fn check(
    tree: &Flat<'_, '_>,
    node: usize,
    late: u128,
    facts: &mut Facts,
    report: &mut Report<'_>,
) {
    let (mut index, mut settled) = (tree.nodes[node].first_use, 0);
    while index < tree.nodes[node].own_uses_end && facts.is_reached {
        let used = &tree.uses[index];
        if used.key != NONE && !matches!(used.mode, Mode::Store) {
            let key = &tree.keys[used.key];
            if late & (key.own | key.inside) != 0 && used.touches() {
                report.keys[key.root].is_read_late |= !matches!(used.mode, Mode::Glance);
            }
            let (needed, stale) = match used.mode {
                Mode::Read | Mode::Hold if !used.port.optional => (key.path, 0),
                Mode::Read | Mode::Hold => {
                    let needed = if used.port.whole { key.path & !key.own } else { 0 };
                    (needed, if used.is_passed_on || used.clears() { 0 } else { facts.passed })
                }
                // A test that only a missed write leads to asks for the old value on purpose.
                Mode::MatchOption | Mode::Peek => (key.path & !key.own, facts.stored),
                Mode::Look | Mode::TestIsSet | Mode::TestIsAbsent => (0, facts.stored),
                Mode::Store | Mode::Glance | Mode::Share | Mode::Declare => (0, 0),
            };
            hold_to(tree, index, needed, stale & facts.old & key.path, facts, report);
            // A test, or a port that can clear the key, makes whatever is in it this round's value.
            if matches!(used.mode, Mode::TestIsSet | Mode::TestIsAbsent | Mode::MatchOption) {
                settled |= key.path;
            } else if used.port.whole && used.clears() {
                settled |= key.own | key.inside;
            }
        }
        index += 1;
    }
    facts.old &= !settled;
}

/// Checks the stores of a node that has succeeded, and adds them to the facts.
pub(crate) const fn store_results(
    tree: &Flat<'_, '_>,
    node: usize,
    facts: &mut Facts,
    report: &mut Report<'_>,
) {
    let mut index = tree.nodes[node].first_use;
    while index < tree.nodes[node].own_uses_end && facts.is_reached {
        let used = &tree.uses[index];
        if used.key != NONE && matches!(used.mode, Mode::Store) {
            let key = &tree.keys[used.key];
            let needed = if used.overwrites { key.path } else { key.path & !key.own };
            hold_to(tree, index, needed, 0, facts, report);
            facts.store(key);
        }
        index += 1;
    }
}

/// Reports which of the keys that a use has `needed` may be absent, and the `stale` ones.
const fn hold_to(
    tree: &Flat<'_, '_>,
    index: usize,
    needed: u128,
    stale: u128,
    facts: &Facts,
    report: &mut Report<'_>,
) {
    let Use { key: mut number, origin, origin_depth, .. } = tree.uses[index];
    let (absent, lasting) = (needed & !facts.written, needed & facts.written & !facts.recent);
    // A subtree that lacks a key of its own accord has been refused already.
    let is_own = !tree.nodes[tree.uses[index].node].is_in_subtree;
    while number != NONE && absent | lasting | stale != 0 {
        let key = &tree.keys[number];
        if lasting & key.own != 0 {
            report.uses[origin].lasting |= depth_bit(key.depth);
            report.keys[key.root].part_outlives_a_wait |= key.depth > 0;
        }
        let (is_absent, is_stale) = (absent & key.own != 0, stale & key.own != 0);
        let was_written = facts.once_written & key.own != 0;
        if is_absent && was_written && key.clearer != NONE {
            report.add(Place::Use(origin), &messages::cleared(tree, index, number, report.dialect));
        } else if key.depth <= origin_depth {
            let (finding, bit) = (&mut report.uses[origin], depth_bit(key.depth));
            finding.unwritten |= if is_absent && !was_written && is_own { bit } else { 0 };
            finding.replaced |= if is_absent && was_written { bit } else { 0 };
            finding.stale |= if is_stale { bit } else { 0 };
        } else if key.is_option && is_absent && was_written {
            report.add(Place::Use(origin), &messages::replaced(tree, index, number));
        } else if key.is_option && is_stale {
            report.add(Place::Use(origin), &messages::stale(tree, index, number));
        }
        number = key.parent;
    }
}
