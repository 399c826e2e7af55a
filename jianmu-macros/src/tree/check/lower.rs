//! Turns a parsed tree into the lists of a `Shape`.

use std::collections::{HashMap, HashSet};

use jianmu_rules::saga::{self, Part};
use jianmu_rules::{self as rules, Composite, Count, Form, Meta, NONE};
use proc_macro2::{Ident, Span};
use syn::{Expr, ExprLit, Lit};

use super::Findings;
use crate::tree::ast::{
    Amount, Body, Call, Decorator, Key, Keyword, Kind, Loop, LoopKind, Mode, Node, OnFailure,
    Output, SlotKind,
};

/// The form of a node that only moves a value, and neither waits nor fails.
const ASSIGNMENT: Form<'static> = Form::Call { meta: Meta::ASSIGNMENT, has_verdict: false };

pub struct LoweredNode<'a> {
    /// `None` for a call.
    pub form: Option<Form<'static>>,
    /// The call that it is, and whether that has no `->`.
    pub call: Option<(&'a Call, bool)>,
    pub name: String,
    pub span: Span,
    pub depth: usize,
    pub uses: usize,
    pub proves_key: bool,
    pub around: Around,
}

/// What a node is inside.
#[derive(Clone, Copy, Default)]
pub struct Around {
    pub is_in_loop: bool,
    /// A composite whose other children can be ticked while it runs.
    pub has_rivals: bool,
    /// A child of a reactive composite, but not the last.
    pub is_in_guard: bool,
}

pub struct LoweredUse<'a> {
    /// `None` if the node may read any key.
    pub source: Option<&'a Key>,
    pub span: Span,
    pub key: usize,
    pub mode: Mode,
    pub port: Option<(&'a Call, &'a Ident)>,
    pub around: Around,
}

pub struct LoweredKey<'a> {
    /// A key that starts with it, and how many of that key's fields it has.
    pub source: (&'a Key, usize),
    pub parent: usize,
    pub root: usize,
}

pub struct Lowered<'a> {
    pub nodes: Vec<LoweredNode<'a>>,
    pub uses: Vec<LoweredUse<'a>>,
    pub keys: Vec<LoweredKey<'a>>,
    /// The result of each `for_each` whose body is a tree. It is read at the end of that body.
    pub item_results: Vec<&'a Key>,
    numbers: HashMap<String, usize>,
    /// Every key that a node writes.
    written: Vec<&'a Key>,
}

impl<'a> Lowered<'a> {
    pub fn new(root: &'a Node, findings: &Findings) -> Self {
        let mut seen = HashSet::new();
        let written = root.uses().into_iter().filter(|used| used.writes()).map(|used| used.key);
        let written =
            written.filter(|key| key.slot.is_none() && seen.insert(key.to_string())).collect();
        let (nodes, uses, keys, item_results, numbers) = Default::default();
        let mut tree = Self { nodes, uses, keys, item_results, numbers, written };
        tree.add(root, 0, Around::default(), findings);
        tree
    }

    pub fn number(&self, key: &str) -> Option<usize> {
        self.numbers.get(key).copied()
    }

    fn open(
        &mut self,
        form: Option<Form<'static>>,
        (name, span): (String, Span),
        depth: usize,
        around: Around,
    ) {
        self.nodes.push(LoweredNode {
            form,
            call: None,
            name,
            span,
            depth,
            uses: 0,
            proves_key: false,
            around,
        });
    }

    fn open_call(&mut self, call: &'a Call, has_verdict: bool, depth: usize, around: Around) {
        self.open(None, (call.name(), call.span()), depth, around);
        let last = self.nodes.len() - 1;
        self.nodes[last].call = Some((call, has_verdict));
    }

    fn add(&mut self, node: &'a Node, depth: usize, mut around: Around, findings: &Findings) {
        let form = if findings.is_refused(node) { Some(Form::Refused) } else { form(node) };
        match (&node.kind, form) {
            (_, Some(Form::Refused)) => {
                return self.open(form, (name(node), node.span), depth, around);
            }
            (Kind::Saga(children, are_undos), _) => {
                around.has_rivals = true;
                for (part, below) in saga::layout(are_undos.iter().copied()) {
                    match part {
                        Part::Form(form) => {
                            self.open(Some(form), ("saga".into(), node.span), depth + below, around)
                        }
                        Part::Child(index) => {
                            self.add(&children[index], depth + below, around, findings)
                        }
                    }
                }
                return;
            }
            (Kind::Call(call), _) => {
                // Only rustc knows what a subtree puts around its child.
                if call.child.is_some() {
                    around = Around { is_in_loop: true, has_rivals: true, is_in_guard: true };
                }
                self.open_call(call, matches!(call.output, Output::Verdict), depth, around);
            }
            _ => self.open(form, (name(node), node.span), depth, around),
        }
        around.is_in_loop |=
            matches!(form, Some(Form::Decorator(it)) if it.goes_round_on_success().is_some());
        let (ports, others): (Vec<_>, Vec<_>) =
            node.own_uses().into_iter().partition(|used| used.port.is_some() && form.is_some());
        for key in &node.shared {
            self.add_use(key, Mode::Share, None, around);
        }
        if matches!(form, Some(Form::Composite(_))) {
            for key in node.owned.iter().filter(|key| key.has_slot(SlotKind::Let)) {
                self.add_use(key, Mode::Declare, None, around);
            }
        }
        if let Some(span) =
            node.predicates().find_map(|it| it.whole_use).filter(|_| around.has_rivals)
        {
            for key in self.written.clone() {
                self.add_use(key, Mode::Glance, None, around);
                let last = self.uses.len() - 1;
                (self.uses[last].source, self.uses[last].span) = (None, span);
            }
        }
        for used in others {
            self.add_use(used.key, used.mode, used.port, around);
        }
        let Kind::ForEach(each) = &node.kind else {
            return self.add_children(node, depth + 1, around, findings);
        };
        around.is_in_loop = true;
        match &each.body {
            Body::Call(call) => {
                self.open_call(call, each.has_verdict(), depth + 1, around);
                ports
                    .into_iter()
                    .for_each(|used| self.add_use(used.key, used.mode, used.port, around));
            }
            Body::Tree(body, None) => self.add(body, depth + 1, around, findings),
            Body::Tree(body, Some(result)) => {
                let name = || ("for_each".to_owned(), body.span);
                self.open(Some(Form::Composite(Composite::Sequence)), name(), depth + 1, around);
                self.add_use(result, Mode::Declare, None, around);
                self.add(body, depth + 2, around, findings);
                self.open(Some(ASSIGNMENT), name(), depth + 2, around);
                self.add_use(result, Mode::Read, None, around);
                self.item_results.push(result);
            }
        }
    }

    fn add_children(&mut self, node: &'a Node, depth: usize, around: Around, findings: &Findings) {
        let children = node.children();
        let proving =
            if let Kind::Choice(choice) = &node.kind { choice.proving_arms() } else { Vec::new() };
        for (index, child) in children.iter().enumerate() {
            let (number, mut around) = (self.nodes.len(), around);
            if let Kind::Composite(composite, _) = node.kind {
                around.has_rivals |=
                    composite.is_reactive() || composite.goes_on_success().is_none();
                around.is_in_guard |= composite.is_reactive() && index + 1 < children.len();
            }
            self.add(child, depth, around, findings);
            self.nodes[number].proves_key = proving.get(index) == Some(&true);
        }
    }

    /// Gives a use to the last node.
    fn add_use(
        &mut self,
        source: &'a Key,
        mode: Mode,
        port: Option<(&'a Call, &'a Ident)>,
        around: Around,
    ) {
        let mut key = NONE;
        for depth in 0..=source.fields.len() {
            let (parent, next) = (key, self.keys.len());
            key = *self.numbers.entry(source.identity(depth)).or_insert(next);
            if key == next {
                let root = self.keys.get(parent).map_or(key, |parent| parent.root);
                self.keys.push(LoweredKey { source: (source, depth), parent, root });
            }
        }
        self.uses.push(LoweredUse {
            source: Some(source),
            span: source.span(),
            key,
            mode,
            port,
            around,
        });
        self.nodes.last_mut().into_iter().for_each(|node| node.uses += 1);
    }
}

impl Node {
    /// The nodes whose success is, in the same tick, this one's.
    pub fn last_nodes(&self) -> HashSet<*const Node> {
        let (mut last, children) = (HashSet::from([std::ptr::from_ref(self)]), self.children());
        for (index, child) in children.iter().enumerate() {
            if form(self).is_some_and(|form| {
                form.succeeds_with_child(index == 0, index + 1 == children.len())
            }) {
                last.extend(child.last_nodes());
            }
        }
        last
    }
}

fn name(node: &Node) -> String {
    match &node.kind {
        Kind::Composite(composite, _) => composite.name().into(),
        Kind::Decorator(Decorator::Loop(looping), _) => looping.kind.name().into(),
        Kind::Decorator(Decorator::Shield, _) => "shield".into(),
        _ => node.name(),
    }
}

fn count(count: &Amount) -> Count {
    match count {
        Amount::Fixed(count) => fixed_count(count),
        Amount::FromState(_) => Count::Unknown,
    }
}

fn fixed_count(count: &Expr) -> Count {
    match count {
        Expr::Lit(ExprLit { lit: Lit::Int(rounds), .. }) => {
            rounds.base10_parse().map_or(Count::Unknown, Count::of)
        }
        Expr::Group(inner) => fixed_count(&inner.expr),
        _ => Count::Unknown,
    }
}

fn decorator(decorator: &Decorator) -> rules::Decorator {
    match decorator {
        Decorator::Invert => rules::Decorator::Invert,
        Decorator::ForceSuccess => rules::Decorator::ForceSuccess,
        Decorator::ForceFailure => rules::Decorator::ForceFailure,
        Decorator::Timeout(_) | Decorator::Deadline(_) => rules::Decorator::TimeLimit,
        Decorator::Shield => rules::Decorator::Shield,
        Decorator::Loop(looping) => {
            let Loop { kind, abort, .. } = &**looping;
            let count = looping.count.as_ref().map_or(Count::One, count);
            match kind {
                LoopKind::Retry => rules::Decorator::Retry(count),
                LoopKind::Repeat => rules::Decorator::Repeat(count),
                LoopKind::Forever => rules::Decorator::Forever,
                LoopKind::UntilSuccess => {
                    rules::Decorator::UntilSuccess { count, can_abort: abort.is_some() }
                }
            }
        }
    }
}

fn form(node: &Node) -> Option<Form<'static>> {
    Some(match &node.kind {
        Kind::Composite(composite, _) => Form::Composite(*composite),
        Kind::Decorator(kind, _) => Form::Decorator(decorator(kind)),
        Kind::Choice(choice) if choice.keyword == Keyword::While => {
            Form::Decorator(rules::Decorator::While)
        }
        Kind::Choice(choice) => Form::Match { is_exhaustive: choice.is_exhaustive() },
        Kind::Catch(_) => Form::Composite(Composite::Selector),
        Kind::Saga(..) => Form::Decorator(rules::Decorator::Saga),
        Kind::Assign(..) => ASSIGNMENT,
        Kind::Child => Form::Child,
        Kind::ForEach(each) => Form::ForEach {
            forgives: each.on_failure != OnFailure::Fail,
            is_concurrent: each.limit.as_ref().is_some_and(|limit| count(limit) != Count::One),
        },
        Kind::Has(_) | Kind::Check(_) => Form::Condition,
        Kind::Splice(_) => Form::Splice,
        Kind::Let(_) | Kind::Invalid => Form::Refused,
        Kind::Call(_) => return None,
    })
}
