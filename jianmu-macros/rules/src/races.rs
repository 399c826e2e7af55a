//! Branches that run together must not touch a key that one of them writes.

use crate::NONE;
use crate::findings::{Place, Report};
use crate::flat::Flat;
use crate::marks::{Touch, earlier};
use crate::messages;
use crate::shape::{Composite, Form, Mode};

pub(crate) const fn check(tree: &mut Flat<'_, '_>, report: &mut Report<'_>) {
    let mut node = 0;
    while node < tree.nodes.len() {
        match tree.nodes[node].form {
            _ if tree.nodes[node].is_checked => {}
            Form::Composite(composite) => {
                tree.share_keys_of(node);
                if composite.goes_on_success().is_none() {
                    branches(tree, node, report);
                }
            }
            Form::ForEach { is_concurrent: true, .. } if tree.nodes[node].ways.waits => {
                items(tree, node + 1, report);
            }
            _ => {}
        }
        node += 1;
    }
}

/// The items of a `for_each` that wait side by side all have the same keys, but for those of the body.
const fn items(tree: &Flat<'_, '_>, body: usize, report: &mut Report<'_>) {
    let mut used = tree.nodes[body].first_use;
    while used < tree.nodes[body].uses_end {
        if tree.uses[used].writes()
            && let owner = tree.keys[tree.keys[tree.uses[used].key].root].owner
            && (owner == NONE || owner < body)
        {
            report.add(Place::Use(tree.uses[used].origin), &messages::racing_items(tree, used));
        }
        used += 1;
    }
}

const fn branches(tree: &mut Flat<'_, '_>, composite: usize, report: &mut Report<'_>) {
    let mut branch = composite + 1;
    while branch < tree.nodes[composite].end {
        let (first, end) = (tree.nodes[branch].first_use, tree.nodes[branch].uses_end);
        let mut used = first;
        while used < end {
            if tree.uses[used].touches() {
                compare_with_earlier(tree, used, branch, report);
            }
            used += 1;
        }
        used = first;
        while used < end {
            if tree.uses[used].touches() {
                tree.mark(used, touch(tree, used, branch), composite);
                if overwrites(tree, used) {
                    tree.mark(used, Touch::Overwrite, composite);
                }
                if tree.uses[used].port.answers_calls {
                    tree.mark(used, Touch::AnswerCalls, composite);
                }
            }
            used += 1;
        }
        branch = tree.nodes[branch].end;
    }
}

const fn compare_with_earlier(
    tree: &mut Flat<'_, '_>,
    used: usize,
    branch: usize,
    report: &mut Report<'_>,
) {
    let composite = tree.nodes[branch].parent;
    let read = tree.marked(used, Touch::Read, composite);
    let write = tree.marked(used, Touch::Write, composite);
    let win = tree.marked(used, Touch::Win, composite);
    let rival_write = match touch(tree, used, branch) {
        // Two results that each win the race are alternatives, not a conflict.
        Touch::Win => write,
        _ => earlier(write, win),
    };
    let writes = tree.uses[used].writes();
    let mut loses_write = false;
    let mut rival = if writes { earlier(read, rival_write) } else { rival_write };
    if writes && rival_write != NONE {
        let holder = tree.marked(used, Touch::Overwrite, composite);
        loses_write = holder != NONE || overwrites(tree, used);
        if loses_write {
            rival = if holder != NONE { holder } else { rival_write };
        }
    }
    if tree.uses[used].port.answers_calls
        && !loses_write
        && tree.is_shared(used, composite)
        && let other_agent = tree.marked(used, Touch::AnswerCalls, composite)
        && other_agent != NONE
    {
        let text = messages::two_agents(tree, [used, other_agent], composite);
        return report.add(Place::Use(tree.uses[used].origin), &text);
    }
    if rival == NONE || (!loses_write && tree.is_shared(used, composite)) {
        return;
    }
    if !loses_write && tree.is_shared(rival, composite) {
        return;
    }
    let root = tree.keys[tree.uses[used].key].root;
    if std::mem::replace(&mut tree.keys[root].marks.reported_in, branch) != branch {
        let text = messages::race(tree, [used, rival], composite, loses_write, report.dialect);
        report.add(Place::Use(tree.uses[used].origin), &text);
    }
    // That a racing read may come before the write is the same mistake.
    report.uses[tree.uses[used].origin].is_reported = true;
    report.uses[tree.uses[rival].origin].is_reported = true;
}

const fn overwrites(tree: &Flat<'_, '_>, used: usize) -> bool {
    tree.holds_copy(used) && !tree.uses[used].port.merges
}

const fn touch(tree: &Flat<'_, '_>, used: usize, branch: usize) -> Touch {
    match tree.uses[used].mode {
        Mode::Store if wins(tree, tree.uses[used].node, branch) => Touch::Win,
        Mode::Store | Mode::Hold => Touch::Write,
        _ => Touch::Read,
    }
}

/// Whether the success of `node` ends `branch`, and with it the composite around that.
const fn wins(tree: &Flat<'_, '_>, mut node: usize, branch: usize) -> bool {
    if matches!(tree.nodes[tree.nodes[branch].parent].form, Form::Composite(Composite::Parallel)) {
        return false;
    }
    while node != branch {
        let parent = tree.nodes[node].parent;
        let is_last = tree.nodes[node].end == tree.nodes[parent].end;
        if !tree.nodes[parent].form.succeeds_with_child(node == parent + 1, is_last) {
            return false;
        }
        node = parent;
    }
    true
}
