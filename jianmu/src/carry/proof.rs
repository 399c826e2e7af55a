//! Asking the checker about a run that is under way.
//!
//! The checker knows only whole trees. So what is left of a run is written down as a tree of its own, and so is what
//! the run has done.

use std::collections::{BTreeMap, BTreeSet};

use jianmu_rules::{self as rules, Composite, Decorator, Meta, Mode, NONE, PortMeta, When};

use jianmu_rules::saga::{self, Part};

use super::position::{Instance, Position};
use super::shape::{Form, FullKey, Shape};
use crate::core::description::binding::KeyUse;
use crate::core::local_key::ITEM_RESULT;
use crate::tree::saga::progress::SagaProgress;

const fn call(can_wait: When) -> Meta<'static> {
    let (name, doc, ports, body) = ("", "", &[], None);
    Meta {
        name,
        doc,
        ports,
        is_async: false,
        can_wait,
        can_fail: When::Always,
        uses_ctx: false,
        body,
    }
}

const INSTANT_CALL: rules::Form<'static> =
    rules::Form::Call { meta: &call(When::Never), has_verdict: false };
const WAITING_CALL: rules::Form<'static> =
    rules::Form::Call { meta: &call(When::Always), has_verdict: false };
const SEQUENCE: rules::Form<'static> = rules::Form::Composite(Composite::Sequence);
const SELECTOR: rules::Form<'static> = rules::Form::Composite(Composite::Selector);
/// It runs any one of its children.
const ANY_ONE: rules::Form<'static> = rules::Form::Match { is_exhaustive: true };
/// It runs its child any number of times, or never.
const ANY_TIMES: rules::Form<'static> =
    rules::Form::ForEach { forgives: true, is_concurrent: false };

/// A key that some node needs, and that nothing before it certainly writes.
#[derive(Clone, Debug)]
pub(crate) struct Need {
    pub key: FullKey,
    pub reader: Instance,
    /// Whether the node can do without it. A plain key would give it a value all the same.
    pub is_optional: bool,
}

/// The keys that the rest of a run needs to have been written already. What is [`unproven`] in any run is left out.
pub(super) fn needs(
    shape: &Shape,
    position: &Position,
    unproven: &BTreeSet<(usize, FullKey)>,
) -> Vec<Need> {
    let mut draft = CheckerTree::new(shape, position);
    draft.rest(&Instance::ROOT);
    draft
        .unwritten()
        .into_iter()
        .filter(|need| !unproven.contains(&(need.reader.node, need.key.clone())))
        .collect()
}

/// The nodes that read a key before the tree has written it, each with that key. The tree has compiled, so such a key
/// is one that it is given, or one that the node can do without.
pub(super) fn unproven(shape: &Shape) -> BTreeSet<(usize, FullKey)> {
    let idle = Position::default();
    let mut draft = CheckerTree::new(shape, &idle);
    draft.whole(&Instance::ROOT, Passing::Nothing);
    draft.unwritten().into_iter().map(|need| (need.reader.node, need.key)).collect()
}

/// Whether a node that uses `used` counts on the key `written` being still so after a wait.
pub(crate) fn outlives_a_wait(shape: &Shape, written: &FullKey, used: &FullKey) -> bool {
    let idle = Position::default();
    let mut draft = CheckerTree { needs_optional_keys: false, ..CheckerTree::new(shape, &idle) };
    draft.whole(&Instance::ROOT, Passing::Nothing);
    let (found, depth) = (draft.follow_keys(), written.name.matches('.').count());
    let mut uses = found.uses.iter().zip(&draft.origins);
    uses.any(|(found, origin)| origin.key == *used && found.outlives_a_wait(depth))
}

/// The keys that every run has written when it rests at `position`, or `None` if no run gets there.
pub(super) fn written(shape: &Shape, position: &Position) -> Option<BTreeSet<FullKey>> {
    let mut draft = CheckerTree::new(shape, position);
    draft.past(&Instance::ROOT);
    let unused = draft.key_number(&FullKey { subtree: Some(usize::MAX), name: String::new() });
    let found = draft.follow_keys();
    let is_written = |number: usize| found.keys[number].is_written_at_end;
    let written = draft.numbers.iter().filter(|(_, number)| is_written(**number));
    (!is_written(unused)).then(|| written.map(|(key, _)| key.clone()).collect())
}

/// Whether the nodes that the position calls ended are left out. A loop's later rounds run them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Passing {
    Ended,
    Nothing,
}

/// A tree for the checker, as it is put together.
struct CheckerTree<'a> {
    shape: &'a Shape,
    position: &'a Position,
    nodes: Vec<rules::Node<'static>>,
    uses: Vec<rules::Use>,
    /// The node of each use, and its key.
    origins: Vec<Need>,
    keys: Vec<rules::Key<'static>>,
    numbers: BTreeMap<FullKey, usize>,
    depth: usize,
    needs_optional_keys: bool,
}

impl<'a> CheckerTree<'a> {
    fn new(shape: &'a Shape, position: &'a Position) -> Self {
        let (nodes, uses, origins, keys, numbers) = Default::default();
        Self {
            shape,
            position,
            nodes,
            uses,
            origins,
            keys,
            numbers,
            depth: 0,
            needs_optional_keys: true,
        }
    }

    fn follow_keys(&self) -> rules::Findings {
        let port = |(optional, whole)| PortMeta { optional, whole, ..PortMeta::PLAIN };
        let ports = [(false, false), (true, false), (false, true), (true, true)].map(port);
        rules::follow_keys(&rules::Shape::new(&self.nodes, &self.uses, &self.keys, &ports))
    }

    fn unwritten(&self) -> Vec<Need> {
        let mut needs = Vec::new();
        for (found, origin) in self.follow_keys().uses.iter().zip(&self.origins) {
            let unwritten =
                prefixes(&origin.key).enumerate().filter(|(depth, _)| found.is_unwritten(*depth));
            needs.extend(unwritten.map(|(_, key)| Need { key, ..origin.clone() }));
        }
        needs
    }

    fn key_number(&mut self, key: &FullKey) -> usize {
        prefixes(key).fold(NONE, |parent, prefix| {
            *self.numbers.entry(prefix).or_insert_with(|| {
                let (name, is_given, is_option, is_lent) = ("", false, false, false);
                self.keys.push(rules::Key {
                    name,
                    parent,
                    port: NONE,
                    is_given,
                    is_option,
                    is_lent,
                });
                self.keys.len() - 1
            })
        })
    }

    /// Adds a node. `inside` adds its uses, and then its children.
    fn node(&mut self, form: rules::Form<'static>, inside: impl FnOnce(&mut Self)) {
        self.nodes.push(rules::Node {
            form,
            name: "",
            depth: self.depth,
            uses: 0,
            proves_key: false,
        });
        self.depth += 1;
        inside(self);
        self.depth -= 1;
    }

    /// Gives a use to the last node.
    fn add_use(&mut self, key: FullKey, used: &KeyUse, reader: &Instance) {
        let is_needed = self.needs_optional_keys && used.mode == Mode::Read;
        let port = usize::from(used.is_optional && !is_needed) + 2 * usize::from(used.is_whole);
        let number = self.key_number(&key);
        self.uses.push(rules::Use { key: number, mode: used.mode, port });
        self.origins.push(Need { key, reader: reader.clone(), is_optional: used.is_optional });
        self.nodes.last_mut().into_iter().for_each(|node| node.uses += 1);
    }

    /// Gives the last node those uses of `instance` that `is_wanted` picks.
    fn add_uses(&mut self, instance: &Instance, is_wanted: fn(Mode) -> bool) {
        let shape = self.shape;
        for used in shape.nodes[instance.node].key_uses().filter(|used| is_wanted(used.mode)) {
            // A subtree only lends a key. Its own nodes say what becomes of that.
            let is_lent = used.mode == Mode::Hold && shape.form(instance.node) == Form::Subtree;
            // A condition counts on a key that it looks at, unless it asks whether that is set.
            let is_test = |other: &KeyUse| {
                other.key == used.key && matches!(other.mode, Mode::TestIsSet | Mode::TestIsAbsent)
            };
            let is_read =
                used.mode == Mode::Look && !shape.nodes[instance.node].key_uses().any(is_test);
            let used = KeyUse {
                mode: if is_lent || is_read { Mode::Read } else { used.mode },
                ..used.clone()
            };
            if let Ok(key) = shape.follow(instance.node, &used.key) {
                self.add_use(key, &used, instance);
            }
        }
    }

    /// A node that only succeeds, or only fails.
    fn ending(&mut self, has_succeeded: bool) {
        self.node(if has_succeeded { SEQUENCE } else { SELECTOR }, |_| {});
    }

    fn form_of(&self, instance: &Instance) -> rules::Form<'static> {
        match self.shape.form(instance.node) {
            Form::InTurn { composite, .. } | Form::SideBySide(composite) => {
                rules::Form::Composite(composite)
            }
            Form::Loop(decorator) | Form::Decorator(decorator) => rules::Form::Decorator(decorator),
            // The arms of a `catch` need not take every failure.
            Form::Match => {
                let parent = self.shape.nodes[instance.node].parent.map(|it| &self.shape.nodes[it]);
                rules::Form::Match { is_exhaustive: parent.is_none_or(|it| it.kind != "catch") }
            }
            Form::ForEach | Form::HandWritten => ANY_TIMES,
            Form::Leaf if self.shape.nodes[instance.node].marks.waits => WAITING_CALL,
            Form::Leaf | Form::Subtree => INSTANT_CALL,
            Form::Condition => rules::Form::Condition,
        }
    }

    /// A node from its start.
    fn whole(&mut self, instance: &Instance, passing: Passing) {
        let (shape, position) = (self.shape, self.position);
        if passing == Passing::Ended
            && let Some(&has_succeeded) = position.ended.get(instance)
        {
            return self.ending(has_succeeded);
        }
        let form = shape.form(instance.node);
        let passes_inside = || position.ended.keys().any(|ended| instance.holds(shape, ended));
        if passing == Passing::Ended && matches!(form, Form::Loop(_)) && passes_inside() {
            return self.node(ANY_ONE, |draft| {
                draft.whole_as_it_is(instance, Passing::Ended);
                draft.whole_as_it_is(instance, Passing::Nothing);
            });
        }
        self.whole_as_it_is(instance, passing);
    }

    fn whole_as_it_is(&mut self, instance: &Instance, passing: Passing) {
        let shape = self.shape;
        if shape.is_saga(instance.node) {
            let children = Vec::from_iter(instance.children(shape));
            return self.saga(&children, |draft, child| draft.whole(child, passing));
        }
        let children = |draft: &mut Self| {
            for child in instance.children(shape) {
                let first = draft.nodes.len();
                draft.whole(&child, passing);
                draft.nodes[first].proves_key = shape.nodes[child.node].marks.proves_key;
            }
        };
        self.node(self.form_of(instance), |draft| {
            draft.add_uses(instance, |_| true);
            match shape.form(instance.node) {
                Form::HandWritten => draft.node(ANY_ONE, children),
                _ => children(draft),
            }
        });
    }

    /// A saga of these steps and undos, each of which `add` adds.
    fn saga(&mut self, children: &[Instance], add: impl Fn(&mut Self, &Instance)) {
        let outer = self.depth;
        for (part, depth) in saga::layout(children.iter().map(|it| self.shape.is_undo(it.node))) {
            self.depth = outer + depth;
            match part {
                Part::Form(form) => self.node(form, |_| {}),
                Part::Child(index) => add(self, &children[index]),
            }
        }
        self.depth = outer;
    }

    /// What is left of a running saga: the undos of its finished steps, and any steps that may still run.
    fn rest_of_saga(&mut self, instance: &Instance, progress: &SagaProgress) {
        let (shape, position) = (self.shape, self.position);
        let children = Vec::from_iter(instance.children(shape));
        let own_undo = children.get(progress.child + 1).filter(|it| shape.is_undo(it.node));
        let end = match progress.goes_forward() {
            true => children.len(),
            false => progress.child + 1 + usize::from(own_undo.is_some()),
        };
        let finished = progress.undos.iter().filter(|undo| **undo < progress.child).copied();
        let left = finished.chain(progress.child..end).filter_map(|it| children.get(it).cloned());
        self.saga(&Vec::from_iter(left), |draft, child| match position.running.contains(child) {
            true => draft.rest(child),
            false => draft.whole(child, Passing::Ended),
        });
    }

    /// What is left of a running node.
    fn rest(&mut self, instance: &Instance) {
        if let Some(progress) = self.position.sagas.get(instance) {
            let must_fail = progress.must_fail(self.shape.children(instance.node).count());
            let around = if must_fail { Decorator::ForceFailure } else { Decorator::Plain };
            return self.node(rules::Form::Decorator(around), |draft| {
                draft.rest_of_saga(instance, progress)
            });
        }
        let (shape, form) = (self.shape, self.shape.form(instance.node));
        let running = self.position.running_children(shape, instance);
        let Some(first) = running.first() else { return self.whole(instance, Passing::Ended) };
        let mut may_start_again = matches!(form, Form::Loop(_));
        let mut children = Vec::from_iter(instance.children(shape));
        match form {
            Form::InTurn { composite, .. } if composite.is_reactive() => may_start_again = true,
            Form::InTurn { .. } => children.retain(|child| child >= first),
            Form::Match => children.retain(|child| child == first),
            _ => {}
        }
        let going_on = |draft: &mut Self| {
            draft.node(draft.form_of(instance), |draft| {
                match form {
                    Form::Loop(Decorator::While) => {
                        draft.add_uses(instance, |it| it == Mode::TestIsAbsent)
                    }
                    _ => draft.add_uses(instance, |mode| mode == Mode::Store),
                }
                match form {
                    Form::Subtree => draft.rest_of_body(first, (instance, "return")),
                    Form::ForEach | Form::HandWritten => draft.node(ANY_ONE, |draft| {
                        running
                            .iter()
                            .for_each(|child| draft.rest_of_body(child, (child, ITEM_RESULT)));
                        children.iter().for_each(|child| draft.whole(child, Passing::Nothing));
                    }),
                    _ => {
                        for child in &children {
                            match running.contains(child) {
                                true => draft.rest(child),
                                false => draft.whole(child, Passing::Ended),
                            }
                        }
                    }
                }
            });
        };
        if !may_start_again {
            return going_on(self);
        }
        self.node(ANY_ONE, |draft| {
            going_on(draft);
            draft.whole(instance, Passing::Nothing);
        });
    }

    /// What is left of the body of a subtree or an item, after which it must have its result: the key `name` of `call`.
    fn rest_of_body(&mut self, body: &Instance, (call, name): (&Instance, &str)) {
        let shape = self.shape;
        let result = FullKey { subtree: Some(call.node), name: name.to_owned() };
        let mut keys = shape.branch(body.node).flat_map(|id| shape.full_keys(id));
        let has_result = keys.any(|(key, _)| key == result);
        self.node(SEQUENCE, |draft| {
            draft.rest(body);
            if has_result {
                let read = KeyUse {
                    key: "".into(),
                    mode: Mode::Read,
                    is_optional: false,
                    is_whole: false,
                };
                draft.node(rules::Form::Decorator(Decorator::ForceSuccess), |draft| {
                    draft.node(INSTANT_CALL, |draft| draft.add_use(result, &read, call));
                });
            }
        });
    }

    /// What has happened inside a running node, as a tree that succeeds.
    fn past(&mut self, instance: &Instance) {
        let (shape, position) = (self.shape, self.position);
        let (form, running) =
            (shape.form(instance.node), position.running_children(shape, instance));
        self.node(SEQUENCE, |draft| {
            let has_rivals = match form {
                Form::InTurn { composite, .. } => {
                    composite.is_reactive() || shape.is_saga(instance.node)
                }
                Form::Match | Form::Decorator(_) | Form::Subtree | Form::Condition => false,
                _ => true,
            };
            // An earlier round, a guard or another branch may have cleared a key.
            if has_rivals {
                draft.node(ANY_TIMES, |draft| draft.whole(instance, Passing::Nothing));
            }
            let saga = position.sagas.get(instance);
            for (index, child) in instance.children(shape).enumerate() {
                let ending = match form {
                    _ if shape.is_undo(child.node) => None,
                    _ if saga.is_some() => saga.filter(|saga| index < saga.child).map(|_| true),
                    Form::InTurn { goes_on_success, .. } => {
                        running.first().filter(|running| child < **running).map(|_| goes_on_success)
                    }
                    _ => position.ended.get(&child).copied(),
                };
                match ending {
                    Some(true) => draft.whole(&child, Passing::Nothing),
                    Some(false) => draft.node(rules::Form::Decorator(Decorator::Invert), |draft| {
                        draft.whole(&child, Passing::Nothing);
                    }),
                    None => {}
                }
            }
            for child in &running {
                if form == Form::Match && shape.nodes[child.node].marks.proves_key {
                    draft.node(ANY_ONE, |draft| {
                        draft.add_uses(instance, |_| true);
                        draft.ending(true);
                        draft.nodes.last_mut().into_iter().for_each(|arm| arm.proves_key = true);
                    });
                }
                draft.past(child);
            }
        });
    }
}

/// `order`, `order.address` and `order.address.zip`, for the last of these.
fn prefixes(key: &FullKey) -> impl Iterator<Item = FullKey> {
    let ends = key.name.match_indices('.').map(|(dot, _)| dot).chain([key.name.len()]);
    ends.map(|end| FullKey { subtree: key.subtree, name: key.name[..end].to_owned() })
}
