//! The nodes beside a leaf, whose effects an attempt can have in place of the leaf's own.

use std::ops::Range;

use super::writers::root_of;
use super::{DescribedNode, Description};

/// The nodes that halt a child for good.
const LIMITS: [&str; 4] = ["timeout", "deadline", "race", "parallel_any"];

/// How a composite runs its children.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Composite {
    /// A `selector` or a `catch` runs a child if the earlier children have failed.
    Fallbacks,
    /// An `if` or a `match` runs one child.
    Arms,
    /// A `sequence` runs a child if the earlier children have succeeded.
    Sequence,
}

/// The other children of a composite around a leaf.
pub(crate) struct Neighbours {
    pub parent: u32,
    pub composite: Composite,
    /// The ids of the nodes before the child that holds the leaf.
    pub before: Range<u32>,
    /// The ids of the nodes after that child.
    pub after: Range<u32>,
}

impl DescribedNode {
    pub fn is_one_of(&self, built_ins: &[&str]) -> bool {
        !self.info.is_function && built_ins.contains(&self.info.kind)
    }

    fn composite(&self) -> Option<Composite> {
        match self.info.kind {
            _ if self.info.is_function => None,
            "selector" | "catch" => Some(Composite::Fallbacks),
            "if" | "match" => Some(Composite::Arms),
            "sequence" => Some(Composite::Sequence),
            _ => None,
        }
    }
}

impl Description {
    /// The neighbours of the node `id`, innermost first.
    pub fn neighbours_of(&self, id: u32) -> impl Iterator<Item = Neighbours> {
        self.ways_down_to(id, None).filter_map(|(parent, node, child)| {
            let composite = node.composite()?;
            let after = self.get(child)?.end..node.end;
            Some(Neighbours { parent, composite, before: parent + 1..child, after })
        })
    }

    /// Each node around the node `id` and below the node `top`: its id, itself, and the id of its child that holds `id`.
    fn ways_down_to(
        &self,
        id: u32,
        top: Option<u32>,
    ) -> impl Iterator<Item = (u32, &DescribedNode, u32)> {
        let children = std::iter::successors(Some(id), |id| self.get(*id)?.parent);
        children.map_while(move |child| {
            let parent = self.get(child)?.parent.filter(|parent| Some(*parent) != top)?;
            Some((parent, self.get(parent)?, child))
        })
    }

    /// Whether the `sequence` goes on only if the leaf `id` has failed.
    pub fn is_inverted_in(&self, sequence: u32, id: u32) -> bool {
        self.ways_down_to(id, Some(sequence)).any(|(_, node, _)| node.is_one_of(&["invert"]))
    }

    /// Whether the `sequence` can go on though the leaf `id` has failed, or has not run.
    pub fn is_optional_in(&self, sequence: u32, id: u32) -> bool {
        const LENIENT: [&str; 8] =
            ["selector", "catch", "if", "match", "force_success", "invert", "parallel_any", "race"];
        self.ways_down_to(id, Some(sequence)).any(|(_, node, _)| node.is_one_of(&LENIENT))
    }

    /// Whether the `sequence` runs the leaf `id` only under a condition, or only after another node has failed.
    pub fn is_conditional_in(&self, sequence: u32, id: u32) -> bool {
        self.conditions_in(sequence, id).next().is_some()
    }

    /// The nodes below the `sequence` that make the leaf `id` conditional.
    fn conditions_in(&self, sequence: u32, id: u32) -> impl Iterator<Item = (u32, &DescribedNode)> {
        let is_condition =
            |(parent, node, child): &(u32, &DescribedNode, u32)| match node.composite() {
                Some(Composite::Arms) => true,
                Some(Composite::Fallbacks) => *child > parent + 1,
                Some(Composite::Sequence) => self
                    .nodes_in(parent + 1..*child)
                    .iter()
                    .any(|it| it.is_one_of(&["check", "invert"])),
                None => false,
            };
        self.ways_down_to(id, Some(sequence))
            .filter(is_condition)
            .map(|(outer, node, _)| (outer, node))
    }

    /// Whether the `sequence` can leave out the leaf `id` for any reason but that its job is done.
    pub fn can_be_left_out_of(&self, sequence: u32, id: u32) -> bool {
        // A loop does not come back to its finished rounds.
        const LOOPS: [&str; 4] = ["while", "repeat_forever", "loop_until_success", "for_each"];
        let is_skipped_when_done =
            |(parent, node, child): (u32, &DescribedNode, u32)| match node.composite() {
                Some(Composite::Arms) => self.settles_own_condition(parent, id),
                Some(Composite::Fallbacks) => child > parent + 1,
                _ => node.is_one_of(&LOOPS),
            };
        let is_leaf = self.get(id).is_some_and(|node| node.end == id + 1);
        is_leaf && !self.ways_down_to(id, Some(sequence)).any(is_skipped_when_done)
    }

    /// How many leaves that can wait the node `id` may run on its way to a success, if each loop counts once.
    pub fn waits_in_a_row(&self, id: u32) -> usize {
        let Some(node) = self.get(id) else { return 0 };
        if node.end == id + 1 {
            return node.info.can_wait.into();
        }
        let children = std::iter::successors(Some(id + 1), |child| Some(self.get(*child)?.end));
        let waits =
            children.take_while(|child| *child < node.end).map(|child| self.waits_in_a_row(child));
        match node.composite() {
            Some(Composite::Fallbacks | Composite::Arms) => waits.max().unwrap_or(0),
            _ => waits.sum(),
        }
    }

    /// Whether the node `reader` reads a key that one of the nodes `writers` writes.
    fn reads_from(&self, reader: u32, writers: Range<u32>) -> bool {
        let reads = self.get(reader).map(|node| node.info.wires).unwrap_or_default();
        let writes = self.nodes_in(writers).iter().flat_map(|node| node.info.wires);
        writes.filter(|wire| wire.writes).any(|write| {
            reads.iter().any(|wire| !wire.writes && self.names_key(reader, wire, root_of(write)))
        })
    }

    /// Tells of a later leaf of the `sequence` whether its input may show that the leaf `id` has failed. Such an input comes,
    /// through any nodes between, from the results of `id` or from what is written only if it fails, or only if it succeeds. A list of the items that have
    /// failed is an example.
    pub fn sees_failure_of(&self, sequence: u32, id: u32) -> impl Fn(u32) -> bool {
        let mut sources = vec![id];
        let mut end = id + 1;
        for (outer, node, child) in self.ways_down_to(id, Some(sequence)) {
            if node.info.is_function || (node.is_one_of(&["for_each"]) && !node.info.skips_failures)
            {
                sources.push(outer);
            } else if node.composite().is_some_and(|it| it != Composite::Arms) {
                sources.extend(self.get(child).map_or(node.end, |child| child.end)..node.end);
            }
            end = node.end;
        }
        for later in end..self.get(sequence).map_or(end, |sequence| sequence.end) {
            let is_in_source =
                self.get(later).and_then(|it| it.parent).is_some_and(|it| sources.contains(&it));
            if is_in_source
                || sources.iter().any(|source| self.reads_from(later, *source..source + 1))
            {
                sources.push(later);
            }
        }
        move |leaf| sources.contains(&leaf)
    }

    /// Whether the `sequence` runs the leaf `id` under a condition that the earlier leaf `cause` may have changed. An `if` on
    /// keys that nothing has written since `cause` began is no such condition.
    pub fn is_conditional_on(&self, sequence: u32, id: u32, cause: u32) -> bool {
        let start =
            self.ways_down_to(cause, Some(sequence)).last().map_or(cause, |(outer, ..)| outer);
        let may_have_changed = |choice: u32, node: &DescribedNode| {
            node.info.wires.is_empty()
                || self.nodes_in(start..choice).iter().any(|it| it.info.is_hand_written())
                || self.reads_from(choice, start..choice)
        };
        let mut conditions = self.conditions_in(sequence, id);
        conditions.any(|(choice, node)| {
            node.composite() != Some(Composite::Arms) || may_have_changed(choice, node)
        })
    }

    /// Whether a success of the leaf `id`, in this `body` of a `for_each`, can keep the leaf from running for later items:
    /// it ends the loop, or a test before the leaf reads what comes of it.
    pub fn may_skip_items_after(&self, body: u32, id: u32) -> bool {
        let is_list = |list: &u32| self.get(*list).is_some_and(|it| it.is_one_of(&["for_each"]));
        let Some(list) = self.get(body).and_then(|body| body.parent).filter(is_list) else {
            return false;
        };
        let end = self.get(body).map_or(id, |body| body.end);
        self.is_inverted_in(list, id) || (body..id).any(|test| self.reads_from(test, id..end))
    }

    /// Whether `looping` is a loop with numbered rounds, in which a time limit or a race can end the wait of the leaf `id`.
    pub fn may_give_up_in(&self, looping: u32, id: u32) -> bool {
        const LOOPS: [&str; 5] =
            ["while", "repeat", "repeat_forever", "loop_until_success", "retry"];

        // The frame of an item has the id of its body.
        let is_body = |node: &DescribedNode| {
            node.parent.and_then(|it| self.get(it)).is_some_and(|it| it.is_one_of(&["for_each"]))
        };
        self.get(looping).is_some_and(|node| node.is_one_of(&LOOPS) && !is_body(node))
            && self.ways_down_to(id, Some(looping)).any(|(_, node, _)| node.is_one_of(&LIMITS))
    }

    /// Whether the `sequence` runs the leaf `id` in an arm whose condition may change with the world. It does not if only
    /// later nodes write what is tested, as in `if !is_open { open() }, is_open = true`.
    pub fn is_in_changing_arm(&self, sequence: u32, id: u32) -> bool {
        let end = self.get(sequence).map_or(id, |node| node.end);
        self.ways_down_to(id, Some(sequence)).any(|(choice, node, _)| {
            node.composite() == Some(Composite::Arms)
                && (self.reads_from(choice, sequence..choice)
                    || !self.reads_from(choice, node.end..end))
        })
    }

    /// Whether `parent` is a `catch`, with a time limit between it and the leaf `id`.
    pub fn has_time_limit_in_catch(&self, parent: u32, id: u32) -> bool {
        self.get(parent).is_some_and(|node| node.is_one_of(&["catch"]))
            && self
                .ways_down_to(id, Some(parent))
                .any(|(_, node, _)| node.is_one_of(&["timeout", "deadline"]))
    }

    /// Whether a time limit or a race can halt the node `id`.
    pub fn is_below_limit(&self, id: u32) -> bool {
        self.ways_down_to(id, None).any(|(_, node, _)| node.is_one_of(&LIMITS))
    }

    /// The arm of an `if` or a `match` that holds the leaf `id`, if the tree has gone on to give up at the node `failed`
    /// for the same reason: that node is in the arm and reads no key, or is a `check` of what the arm's condition tests. The
    /// arm may then be an undo.
    pub fn arm_before_failure(&self, id: u32, failed: u32) -> Option<Range<u32>> {
        let mut around = self.ways_down_to(id, None);
        let (choice, node, arm) =
            around.find(|(_, node, _)| node.composite() == Some(Composite::Arms))?;
        let (arm, failing) = (arm..self.get(arm)?.end, self.get(failed)?);
        let tests_same_key = || {
            let mut reads = failing.info.wires.iter();
            reads.any(|read| {
                node.info.wires.iter().any(|tested| self.names_key(failed, read, root_of(tested)))
            })
        };
        // A function that looks at a key may fail for any reason.
        let gives_up = if arm.contains(&failed) {
            failing.info.wires.is_empty() && !(failing.info.can_wait || self.uses_ctx(failed))
        } else {
            failing.is_one_of(&["check"]) && tests_same_key()
        };
        let is_undo = failed > id
            && gives_up
            && !self.reads_from(failed, arm.start..failed.min(arm.end))
            && !self.settles_own_condition(choice, id)
            && !around.next().is_some_and(|(_, node, _)| node.is_one_of(&["catch"]));
        is_undo.then_some(arm)
    }

    /// Whether the node `id` is in a `selector`, a `catch`, an `if` or a `match`.
    pub fn is_in_choice(&self, id: u32) -> bool {
        self.neighbours_of(id).any(|it| it.composite != Composite::Sequence)
    }

    /// Whether the arm of `choice` that holds the leaf `id` writes a key that `choice` tests, as in
    /// `if ticket.is_none() { open_ticket() -> ticket }`. The next attempt is then meant to take another arm.
    pub fn settles_own_condition(&self, choice: u32, id: u32) -> bool {
        let mut around = self.ways_down_to(id, None);
        let Some((_, node, arm)) = around.find(|(parent, ..)| *parent == choice) else {
            return false;
        };
        let arm = arm..self.get(arm).map_or(arm, |arm| arm.end);
        arm.clone().zip(self.nodes_in(arm)).any(|(writer, writing)| {
            let mut writes = writing.info.wires.iter().filter(|wire| wire.writes);
            writes.any(|write| {
                node.info.wires.iter().any(|tested| self.names_key(writer, write, root_of(tested)))
            })
        })
    }
}
