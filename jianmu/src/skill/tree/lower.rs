//! Turns a parsed tree into the lists of a `Shape`, checking each call on the way.

use std::collections::{BTreeMap, HashMap, HashSet};

use jianmu_rules::saga::{self, Part};
use jianmu_rules::spelling::{near_miss, suggest};
use jianmu_rules::{self as rules, Count, Mode, NONE, PortMeta};

use super::ast::{Call, Condition, Decorator, Key, NodeKind, PortSource, YamlNode};
use super::check::{Contract, Signature};
use super::mistake::{Mistakes, not_a_node};

/// Where a use of a key is written.
pub(super) struct UseSite<'a> {
    pub line: u64,
    pub key: &'a Key,
    /// The number of its node.
    pub node: usize,
}

/// The lists of a shape, and what their entries stand for.
#[derive(Default)]
pub(super) struct Lowered<'a> {
    pub nodes: Vec<rules::Node<'a>>,
    pub uses: Vec<rules::Use>,
    pub keys: Vec<rules::Key<'a>>,
    pub ports: Vec<PortMeta<'a>>,
    /// The line of each node.
    pub lines: Vec<u64>,
    pub places: Vec<UseSite<'a>>,
    numbers: HashMap<(usize, &'a str), usize>,
}

impl<'a> Lowered<'a> {
    pub fn new(root: &'a YamlNode, contract: &Contract<'a>, mistakes: &mut Mistakes) -> Self {
        let mut tree = Self::default();
        for key in contract.given {
            let number = tree.number(NONE, key);
            tree.keys[number].is_given = true;
        }
        tree.add(root, 0, contract.nodes, mistakes);
        tree
    }

    /// The number of a key that lies in no other, if the tree has it.
    pub fn root(&self, key: &str) -> Option<usize> {
        self.numbers.get(&(NONE, key)).copied()
    }

    /// The port of a use, if it has one.
    pub fn port(&self, used: usize) -> Option<&PortMeta<'a>> {
        self.ports.get(self.uses[used].port)
    }

    fn number(&mut self, parent: usize, name: &'a str) -> usize {
        *self.numbers.entry((parent, name)).or_insert_with(|| {
            let (is_given, is_option, is_lent) = (false, false, false);
            self.keys.push(rules::Key { name, parent, port: NONE, is_given, is_option, is_lent });
            self.keys.len() - 1
        })
    }

    fn open(&mut self, form: rules::Form<'a>, name: &'a str, depth: usize, line: u64) {
        self.nodes.push(rules::Node { form, name, depth, uses: 0, proves_key: false });
        self.lines.push(line);
    }

    /// Gives a use to the last node.
    fn add_use(&mut self, key: &'a Key, mode: Mode, port: Option<PortMeta<'a>>, line: u64) {
        let number = key.0.iter().fold(NONE, |parent, name| self.number(parent, name));
        let node = self.nodes.len() - 1;
        self.uses.push(rules::Use {
            key: number,
            mode,
            port: port.map_or(NONE, |_| self.ports.len()),
        });
        self.ports.extend(port);
        self.places.push(UseSite { line, key, node });
        self.nodes[node].uses += 1;
    }

    fn add(
        &mut self,
        step: &'a YamlNode,
        depth: usize,
        known: &'a BTreeMap<String, Signature>,
        mistakes: &mut Mistakes,
    ) {
        let ((form, name), line) = (describe(step, known), step.line);
        if let NodeKind::Saga(children, are_undos) = &step.form {
            for (part, below) in saga::layout(are_undos.iter().copied()) {
                match part {
                    Part::Form(form) => self.open(form, name, depth + below, line),
                    Part::Child(index) => {
                        self.add(&children[index], depth + below, known, mistakes)
                    }
                }
            }
            return;
        }
        self.open(form, name, depth, line);
        step.shared.iter().for_each(|key| self.add_use(key, Mode::Share, None, line));
        match &step.form {
            NodeKind::Has(key) => self.add_use(key, Mode::TestIsSet, None, line),
            NodeKind::Match { key, .. }
            | NodeKind::If(Condition { key, .. }, _)
            | NodeKind::While(Condition { key, .. }, _) => {
                self.add_use(key, Mode::Read, None, line);
            }
            NodeKind::KeepFailure(key) => self.add_use(key, Mode::Store, None, line),
            NodeKind::Call(call) => {
                self.call(call, None, known, mistakes);
                call.to.iter().for_each(|key| self.add_use(key, Mode::Store, None, line));
            }
            NodeKind::ForEach { list, item, body, to, .. } => {
                self.add_use(list, Mode::Read, None, line);
                to.iter().for_each(|key| self.add_use(key, Mode::Store, None, line));
                self.open(call_form(body, known), &body.name, depth + 1, body.line);
                self.call(body, Some(item), known, mistakes);
            }
            NodeKind::Composite(..)
            | NodeKind::Decorator(..)
            | NodeKind::Catch(_)
            | NodeKind::OnFailure(_)
            | NodeKind::Saga(..) => {}
        }
        let mut ids = HashSet::new();
        for child in step.children() {
            if let Some(id) = child.id.as_ref().filter(|id| !ids.insert(*id)) {
                mistakes.add(child.line, || {
                    format!("a sibling already has the id `{id}`; give this one another")
                });
            }
            self.add(child, depth + 1, known, mistakes);
        }
    }

    /// `item` is that of the `for_each` whose body this is.
    fn call(
        &mut self,
        call: &'a Call,
        item: Option<&str>,
        known: &'a BTreeMap<String, Signature>,
        mistakes: &mut Mistakes,
    ) {
        let (name, first_use) = (&call.name, self.uses.len());
        let Some(signature) = known.get(name) else {
            return mistakes.add(call.line, || not_a_node(name, known.keys().map(String::as_str)));
        };
        let (names, mut misspelt) = (signature.ports.iter().map(|rule| rule.name.as_str()), None);
        for ((port, source), &line) in call.ports.iter().zip(&call.port_lines) {
            let rule = signature.ports.iter().find(|rule| rule.name == *port);
            let meta = PortMeta { name: port, ..rule.map_or(PortMeta::PLAIN, |rule| rule.meta) };
            match source {
                _ if rule.is_none() && !signature.takes_any_port => mistakes.add(line, || {
                    if ["to", "id"].contains(&port.as_str()) {
                        return format!("`{name}` has no port `{port}`; outdent `{port}:`, so that it stands beside `{name}:`");
                    }
                    misspelt = near_miss(port, names.clone()).or(misspelt);
                    format!("`{name}` has no port `{port}`; {}", suggest(port, names.clone(), "ports"))
                }),
                _ if meta.mutable && item.is_some() => mistakes.add(line, || {
                    format!("`{name}` writes its port `{port}`, which the body of a `for_each` cannot do; collect results with `to`")
                }),
                PortSource::Constant(_) if meta.mutable => mistakes.add(line, || {
                    format!("`{name}` writes its port `{port}`, so it needs a key, not a constant: write `{port}: $key`")
                }),
                PortSource::Key(key) if item != Some(key.root()) => {
                    // Even an optional port needs the value that its field is in.
                    let meta = PortMeta { optional: meta.optional && key.0.len() == 1, ..meta };
                    self.add_use(key, if meta.mutable { Mode::Hold } else { Mode::Read }, Some(meta), line);
                }
                _ => {}
            }
        }
        for port in signature.ports.iter().filter(|rule| !rule.meta.optional).map(|rule| &rule.name)
        {
            if misspelt != Some(port) && !call.ports.iter().any(|(given, _)| given == port) {
                mistakes.add(call.line, || {
                    format!("`{name}` needs its port `{port}`: add `{port}: $key`, or a constant")
                });
            }
        }
        self.lent_once(name, first_use, mistakes);
    }

    fn lent_once(&self, node: &str, first_use: usize, mistakes: &mut Mistakes) {
        let own = first_use..self.uses.len();
        for held in own.clone().filter(|used| self.uses[*used].mode == Mode::Hold) {
            let UseSite { line, key, .. } = self.places[held];
            let overlaps =
                |other: &usize| key.0.iter().zip(&self.places[*other].key.0).all(|(a, b)| a == b);
            // A pair of mutable ports is met twice, and reported once.
            let mut others =
                own.clone().filter(|other| *other > held || self.uses[*other].mode != Mode::Hold);
            if let Some((port, other)) =
                self.port(held).zip(others.find(overlaps).and_then(|it| self.port(it)))
            {
                mistakes.add(line, || {
                    format!(
                        "ports `{0}` and `{1}` of `{node}` both get `{key}`, and it writes `{0}`; lend the key to one port only",
                        port.name, other.name,
                    )
                });
            }
        }
    }
}

fn call_form<'a>(call: &Call, known: &BTreeMap<String, Signature>) -> rules::Form<'a> {
    // A `Status` stands for itself, even where the result is stored.
    let form =
        |signature: &Signature| rules::Form::Call { meta: signature.meta, has_verdict: true };
    // The checks go on past an unknown node, unless later nodes may count on its result.
    let unknown = if call.to.is_some() { rules::Form::Refused } else { rules::Form::Condition };
    known.get(&call.name).map_or(unknown, form)
}

fn describe<'a>(
    step: &'a YamlNode,
    known: &BTreeMap<String, Signature>,
) -> (rules::Form<'a>, &'a str) {
    use rules::Decorator as Rule;
    let (decorator, name) = match &step.form {
        NodeKind::Composite(composite, _) => {
            return (rules::Form::Composite(*composite), composite.name());
        }
        NodeKind::Has(_) => return (rules::Form::Condition, "has"),
        NodeKind::Match { key, otherwise, .. } => {
            // A field can be missing, which fails the node before any case.
            let is_exhaustive = otherwise.is_some() && key.0.len() == 1;
            return (rules::Form::Match { is_exhaustive }, "match");
        }
        // A key that is missing, or is no `true` or `false`, fails these before any child.
        NodeKind::If(..) => return (rules::Form::Match { is_exhaustive: false }, "if"),
        NodeKind::While(..) => (Rule::While, "while"),
        NodeKind::Catch(_) => {
            return (rules::Form::Composite(rules::Composite::Selector), "catch");
        }
        NodeKind::OnFailure(arms) => {
            let is_exhaustive = arms.iter().any(|(kind, _)| kind.is_none());
            return (rules::Form::Match { is_exhaustive }, "catch");
        }
        NodeKind::KeepFailure(_) => {
            return (
                rules::Form::Call { meta: rules::Meta::ASSIGNMENT, has_verdict: false },
                "catch",
            );
        }
        NodeKind::Saga(..) => (Rule::Saga, "saga"),
        NodeKind::ForEach { limit, skip_failed, .. } => {
            let is_concurrent = limit.is_some_and(|limit| limit > 1);
            return (rules::Form::ForEach { forgives: *skip_failed, is_concurrent }, "for_each");
        }
        NodeKind::Call(call) => return (call_form(call, known), &call.name),
        NodeKind::Decorator(decorator, _) => match *decorator {
            Decorator::Shield => (Rule::Shield, "shield"),
            Decorator::Invert => (Rule::Invert, "invert"),
            Decorator::ForceSuccess => (Rule::ForceSuccess, "force_success"),
            Decorator::ForceFailure => (Rule::ForceFailure, "force_failure"),
            Decorator::Retry { attempts, .. } => (Rule::Retry(Count::of(attempts)), "retry"),
            Decorator::Repeat(times) => (Rule::Repeat(Count::of(times)), "repeat"),
            Decorator::RepeatForever => (Rule::Forever, "repeat_forever"),
            Decorator::LoopUntilSuccess(rounds) => (
                Rule::UntilSuccess { count: Count::of(rounds), can_abort: false },
                "loop_until_success",
            ),
            Decorator::Timeout(_) => (Rule::TimeLimit, "timeout"),
            Decorator::Deadline(_) => (Rule::TimeLimit, "deadline"),
        },
    };
    (rules::Form::Decorator(decorator), name)
}
