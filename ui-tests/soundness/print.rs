//! A random tree as Rust, with some of its parts moved into subtrees.

use std::collections::BTreeSet;

use super::grow::{Act, Key, Leaf, Spec, Spelling, is_option};

/// How a subtree takes an `Option` key.
#[derive(Clone, Copy, PartialEq)]
pub enum Signature {
    /// As it is.
    Whole,
    /// As a required port, unless the part clears or tests it.
    Contents,
}

pub struct Case {
    number: u64,
    pub signature: Signature,
    pub subtrees: String,
    pub tree: String,
    must_end: bool,
    /// The nodes that become subtrees.
    parts: Vec<*const Spec>,
}

fn root(key: Key) -> Key {
    key.split('.').next().unwrap_or(key)
}

impl Case {
    /// `parts` are the numbers of the nodes to move. One past the last node is left out.
    pub fn new(number: u64, spec: &Spec, parts: &[usize], signature: Signature) -> Self {
        let nodes = spec.walk();
        let parts =
            parts.iter().filter_map(|part| Some(std::ptr::from_ref(*nodes.get(*part)?))).collect();
        let (subtrees, tree, must_end) = (String::new(), String::new(), !spec.has_guard_on_state());
        let mut case = Self { number, signature, subtrees, tree, must_end, parts };
        case.tree = case.node(spec);
        case
    }

    /// A line for its subtrees, and one for its tree.
    pub fn lines(&self) -> [String; 2] {
        let Self { number, subtrees, tree, .. } = self;
        [
            subtrees.clone(),
            format!("fn tree{number}() -> BoxNode<Keys> {{ tree! {{ <Keys> {tree} }} }}"),
        ]
    }

    pub fn exploration(&self) -> String {
        format!("explore_tree(tree{}, {});", self.number, self.must_end)
    }

    fn node(&mut self, spec: &Spec) -> String {
        let body = self.in_place(spec);
        let Some(part) = self.parts.iter().position(|part| std::ptr::eq(*part, spec)) else {
            return body;
        };
        let (uses, name) = (spec.uses(), format!("part{}_{part}", self.number));
        let (mut ports, mut arguments) = (Vec::new(), Vec::new());
        for key in BTreeSet::from_iter(uses.iter().map(|(key, _)| root(key))) {
            let writes = |(used, act): &(Key, Act)| {
                root(used) == key && !matches!(act, Act::Read | Act::Peek)
            };
            let needs_option =
                |(used, act): &(Key, Act)| *used == key && matches!(act, Act::Take | Act::Peek);
            let is_whole = self.signature == Signature::Whole || uses.iter().any(needs_option);
            let contents = match key {
                "list" => "Vec<u32>",
                "u" | "p" | "t" => "Outer",
                _ => "Log",
            };
            let ty = if key != "list" && is_option(key) && is_whole {
                format!("Option<{contents}>")
            } else {
                contents.into()
            };
            let borrow = if uses.iter().any(writes) { "&mut " } else { "" };
            ports.push(format!("{key}: &{}{ty}", borrow.trim_start_matches('&')));
            arguments.push(format!("{borrow}{key}"));
        }
        self.subtrees +=
            &format!("#[subtree] fn {name}({}) {{ tree! {{ {body} }} }} ", ports.join(", "));
        format!("{name}({})", arguments.join(", "))
    }

    fn in_place(&mut self, spec: &Spec) -> String {
        let children = Vec::from_iter(spec.children().iter().map(|child| self.node(child)));
        match *spec {
            Spec::Leaf(Leaf { act, key, is_async, is_computed }) => {
                let slow = if is_async { "slow_" } else { "" };
                let copy = if is_computed { ".clone()" } else { "" };
                match act {
                    Act::Make if is_computed && !is_async => format!("{key} = made({key:?})"),
                    Act::Bump if is_computed && !is_async => {
                        format!("{key} = bumped({key:?}, &{key})")
                    }
                    Act::Nothing => format!("{slow}act()"),
                    Act::Make => format!("{slow}make(key = {key:?}) -> {key}"),
                    Act::Read => format!("{slow}read(value: {key}{copy})"),
                    Act::Peek => format!("{slow}peek(value: {key})"),
                    Act::Add => format!("{slow}add(key = {key:?}, value: &mut {key})"),
                    Act::Take => format!("{slow}take(key = {key:?}, value: &mut {key})"),
                    Act::Bump => format!("{slow}bump(key = {key:?}, value: {key}{copy}) -> {key}"),
                }
            }
            Spec::Has(key, false) => format!("has({key})"),
            Spec::Has(key, true) => format!("check(|s| s.{key}.is_some())"),
            Spec::Match(key, spelling, _) => {
                let (none, some) = (&children[0], &children[1]);
                match spelling {
                    Spelling::Match => format!("match {key} {{ None => {none}, _ => {some} }}"),
                    Spelling::IfNone => {
                        format!("if {key}.is_none() {{ {none} }} else {{ {some} }}")
                    }
                    Spelling::IfSome => {
                        format!("if {key}.is_some() {{ {some} }} else {{ {none} }}")
                    }
                    Spelling::IfLet => format!(
                        "if let Some(bound) = {key} {{ sequence {{ {some}, look(value: bound) }} }} else {{ {none} }}"
                    ),
                }
            }
            Spec::While(key, is_set, _) => {
                format!(
                    "while {key}.{}() {{ {} }}",
                    if is_set { "is_some" } else { "is_none" },
                    children[0]
                )
            }
            Spec::Let(key, _) => {
                let copy = format!("copy{}", spec.walk().len());
                format!("sequence {{ let {copy} = {key}; {}, look(value: {copy}) }}", children[0])
            }
            Spec::Form { head: "saga", .. } => {
                let step = |pair: &[String]| {
                    pair.get(1).map_or(pair[0].clone(), |undo| {
                        format!("sequence {{ {} }} undo {{ {undo} }}", pair[0])
                    })
                };
                format!("saga {{ {} }}", Vec::from_iter(children.chunks(2).map(step)).join(", "))
            }
            Spec::Form { head: "catch", .. } => {
                let patterns = ["_ if toss()", "FailureKind::Condition"].iter().cycle();
                let arms = patterns
                    .zip(&children[2..])
                    .map(|(pattern, arm)| format!("{pattern} => {arm}, "));
                let last = if spec.walk().len().is_multiple_of(2) { "_" } else { "_ if toss()" };
                format!(
                    "catch {{ {}, {}{last} => {} }}",
                    children[0],
                    String::from_iter(arms),
                    children[1]
                )
            }
            Spec::ForEach(_, limit) => {
                format!("for_each(item in list, limit = {limit}) {{ {} }}", children[0])
            }
            Spec::Form { head, is_shared, .. } => {
                let roots = BTreeSet::from_iter(spec.uses().into_iter().map(|(key, _)| root(key)));
                let shared =
                    roots.iter().filter(|_| is_shared).map(|root| format!("#[shared({root})] "));
                format!("{}{head} {{ {} }}", String::from_iter(shared), children.join(", "))
            }
        }
    }
}
