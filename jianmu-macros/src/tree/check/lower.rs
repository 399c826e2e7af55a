//! Turns a parsed tree into the outline that the rules read.

use std::collections::HashSet;

use proc_macro2::TokenTree;
use quote::ToTokens;

use crate::rules::outline::{self, Form, Outline, Port};
use crate::tree::ast::{Arm, Call, Decorator, Kind, LoopKind, Mode, Node, Use};

/// An outline, and what each of its numbers stands for.
pub struct Lowered<'a> {
    pub outline: Outline,
    pub nodes: Vec<&'a Node>,
    pub uses: Vec<Use<'a>>,
}

impl<'a> Lowered<'a> {
    pub fn new(root: &'a Node) -> Self {
        let mut tree =
            Self { outline: Outline::new(usize::MAX), nodes: Vec::new(), uses: Vec::new() };
        tree.add(root);
        tree
    }

    fn add(&mut self, node: &'a Node) -> usize {
        let number = self.outline.open(form(node), node.name(), node.call().map(Call::name));
        self.nodes.push(node);
        self.outline.nodes[number].shared =
            node.shared.iter().map(|key| self.outline.number(&key.to_string())).collect();
        for used in node.own_uses() {
            let port = used.port.map(|(call, port)| {
                let owner =
                    (used.mode == Mode::Hold).then(|| call.path.to_token_stream().to_string());
                Port { name: port.to_string(), owner: owner.unwrap_or_default(), may_clear: true }
            });
            self.outline.add_use(number, &used.key.to_string(), used.mode, port);
            self.uses.push(used);
        }
        let children: Vec<_> = node.children().into_iter().map(|child| self.add(child)).collect();
        if let Kind::Match(switch) = &node.kind {
            for (arm, child) in switch.arms.iter().zip(&children) {
                self.outline.nodes[*child].proves_key = matches_only_some(arm);
            }
        }
        self.outline.close(number, children);
        number
    }
}

impl Node {
    /// The nodes whose success is, in the same tick, this one's.
    pub fn last_nodes(&self) -> HashSet<*const Node> {
        let tree = Lowered::new(self);
        tree.outline
            .last_nodes(0)
            .into_iter()
            .map(|node| std::ptr::from_ref(tree.nodes[node]))
            .collect()
    }
}

fn form(node: &Node) -> Form {
    match &node.kind {
        Kind::Composite(composite, _) => Form::Composite(*composite),
        Kind::Decorator(decorator, _) => Form::Decorator(match decorator {
            Decorator::Invert => outline::Decorator::Invert,
            Decorator::ForceSuccess => outline::Decorator::ForceSuccess,
            Decorator::ForceFailure => outline::Decorator::ForceFailure,
            Decorator::Loop(looping) => match looping.kind {
                LoopKind::Retry => outline::Decorator::Retry,
                LoopKind::Repeat => outline::Decorator::Repeat,
                LoopKind::Forever => outline::Decorator::Forever,
                LoopKind::UntilSuccess => outline::Decorator::UntilSuccess,
            },
            Decorator::Timeout(_) | Decorator::Deadline(_) => outline::Decorator::TimeLimit,
        }),
        Kind::Match(_) => Form::Match { exhaustive: true },
        Kind::Has(_) => Form::Has,
        Kind::Call(_) => Form::Call,
        Kind::ForEach(_) => Form::ForEach,
        Kind::Check(_) | Kind::Splice(_) | Kind::Invalid => Form::Opaque,
    }
}

/// Whether every alternative of the arm's pattern is a `Some`, as in `Some(1) | Some(2) if …`.
fn matches_only_some(arm: &Arm) -> bool {
    let is = |token: &TokenTree, text: &str| token.to_string() == text;
    let pattern: Vec<_> =
        arm.pattern.clone().into_iter().take_while(|token| !is(token, "if")).collect();
    let mut alternatives = pattern.split(|token| is(token, "|")).filter_map(<[_]>::first);
    alternatives.all(|first| is(first, "Some"))
}
