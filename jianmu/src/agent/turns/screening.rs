//! Whether a steering message would skip a node that checks the turn's messages.
//!
//! A steering message joins the chat inside the agent's loop, so no node before or beside that loop ever sees it. The
//! tree does not say which nodes are checks. So every node that is given the chat counts as one.

use jianmu_rules::Meta;

use super::conversation;
use crate::agent::{
    begin_turn, call_model, call_model_for, plan_execute, react, respond, respond_as_team,
    run_tools, take_answer,
};
use crate::core::description::{CHILD, DescribedNode, Description, own_lineage};

/// The nodes that make up an agent's loop. They pass the chat on to the model, and check nothing.
const LOOP_NODES: [&Meta<'static>; 9] = [
    begin_turn::__META,
    call_model::__META,
    call_model_for::__META,
    plan_execute::__META,
    react::__META,
    respond::__META,
    respond_as_team::__META,
    run_tools::__META,
    take_answer::__META,
];

/// The first node that a steering message would skip, in the conversation around the node `id`.
pub(super) fn skipped_node(tree: &Description, id: u32) -> Option<u32> {
    let is_conversation =
        |id: &u32| tree.get(*id).is_some_and(|it| calls(it, conversation::__META));
    // Inside a tree skill the turn's own tree is out of sight, so it may have any check.
    let Some(conversation) = lineage(tree, id).find(is_conversation) else { return Some(id) };
    let chat = tree.get(conversation)?.info.wires.iter().find(|wire| wire.port == "chat")?;
    let chat = outermost_key(tree, conversation, chat.key);
    let mut nodes = (0..).zip(tree.entries()).skip(conversation as usize);
    let (turn_id, turn) =
        nodes.find(|(_, node)| !node.info.is_function && node.info.kind == CHILD)?;

    let mut readers = Vec::new();
    let mut last_loop_node = None;
    let mut id = turn_id;
    while id < turn.end {
        let node = tree.get(id)?;
        let is_chat = |key: &str| overlap(&outermost_key(tree, id, key), &chat);
        let is_loop_node = LOOP_NODES.iter().any(|meta| calls(node, meta));
        let is_subtree = node.info.is_function && node.end > id + 1;
        let mut reads_chat = node.info.is_hand_written()
            || node.written.is_some_and(|it| it.tests.iter().any(|(key, _)| is_chat(key)));
        for wire in node.info.wires.iter().filter(|wire| is_chat(wire.key)) {
            // A wire with no port is a key that an expression reads, or that gets the node's result.
            let is_passed_on = !wire.port.is_empty() && (is_loop_node || is_subtree);
            if !is_passed_on {
                reads_chat = true;
            } else if is_loop_node {
                last_loop_node = Some(id);
            }
        }
        if reads_chat {
            readers.push(id);
        }
        id = if is_loop_node { node.end } else { id + 1 };
    }
    // A node that runs after the loop finds the steering messages in the chat.
    readers
        .into_iter()
        .find(|reader| !last_loop_node.is_some_and(|last| follows(tree, *reader, last)))
}

/// Whether `node` is a call of this function, and not of another that has the same name.
fn calls(node: &DescribedNode, function: &Meta<'_>) -> bool {
    let site = node.written.and_then(|written| written.site);
    site.is_some_and(|site| site.meta.name == function.name && site.meta.doc == function.doc)
}

/// The node `id`, and then the nodes around it.
fn lineage(tree: &Description, id: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(id), |id| tree.get(*id)?.parent)
}

/// Whether a sequence runs the node `later` after the node `earlier`.
fn follows(tree: &Description, later: u32, earlier: u32) -> bool {
    let around_both = lineage(tree, later).find(|id| *id <= earlier).and_then(|id| tree.get(id));
    later > earlier
        && around_both.is_some_and(|it| !it.info.is_function && it.info.kind == "sequence")
}

/// The name that the node `id`'s `key` has outside all the subtrees whose ports it comes through.
fn outermost_key(tree: &Description, id: u32, key: &str) -> String {
    let nodes = lineage(tree, id).filter_map(|id| tree.get(id));
    let scopes = own_lineage(nodes, |node| (node.info.is_function, node.info.kind));
    let mut key = key.to_owned();
    for subtree in scopes.skip(1).filter(|node| node.info.is_function) {
        let (port, fields) = key.split_at(key.find('.').unwrap_or(key.len()));
        let wire = subtree.info.wires.iter().find(|wire| !port.is_empty() && wire.port == port);
        let Some(wire) = wire else { break };
        key = format!("{}{fields}", wire.key);
    }
    key
}

/// Whether two keys are the same, or one is a field of the other.
fn overlap(a: &str, b: &str) -> bool {
    a.split('.').zip(b.split('.')).all(|(a, b)| a == b)
}
