//! Where a run rests in its tree, and what that says of the other nodes.

use std::collections::{BTreeMap, BTreeSet};

use jianmu_rules::{Composite, Decorator};

use super::shape::{Form, Shape};
use crate::core::encoding::document::Document;
use crate::core::store_error::StoreError;
use crate::tick::progress::{NODE, PASSED, part_name};
use crate::tick::watch::passed::{AwayBranch, Passed, PassedNode};
use crate::tree::parallel::Mark;
use crate::tree::saga::progress::{Phase, SagaProgress};

/// A node, in one item of each `for_each` around it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Instance {
    pub node: usize,
    /// Outermost first.
    pub items: Vec<usize>,
}

impl Instance {
    pub const ROOT: Self = Self { node: 0, items: Vec::new() };

    /// Another node in the same items, or in as many of them as are around it.
    pub fn at(&self, shape: &Shape, node: usize) -> Self {
        let lists = if self.items.is_empty() { 0 } else { shape.lists_around(node).count() };
        Self { node, items: self.items.iter().copied().take(lists).collect() }
    }

    /// Its children. The body of a `for_each` is in no item yet, and so is no instance that has ever run.
    pub fn children(&self, shape: &Shape) -> impl Iterator<Item = Self> {
        shape.children(self.node).map(|node| Self { node, items: self.items.clone() })
    }

    pub fn holds(&self, shape: &Shape, other: &Self) -> bool {
        shape.branch(self.node).contains(&other.node) && other.items.starts_with(&self.items)
    }

    pub fn part_name(&self, field: &str) -> String {
        part_name(self.node, self.items.iter().copied(), field)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Position {
    /// With each node, all around it are running too.
    pub running: BTreeSet<Instance>,
    /// Those of them whose next tick is their first.
    pub entering: BTreeSet<Instance>,
    /// Nodes that are not to run again though they are not behind the run, and whether each has succeeded: the
    /// ended branches of a `parallel`, and what an earlier deploy has moved ahead.
    pub ended: BTreeMap<Instance, bool>,
    pub away: Vec<AwayBranch>,
    /// Where each running saga stands.
    pub sagas: BTreeMap<Instance, SagaProgress>,
}

/// What has become of a node in the present round of each loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Running,
    Ended {
        has_succeeded: bool,
    },
    /// It is behind the run, and the progress does not show whether it has run, or how it ended.
    MayHaveRun,
    /// The run may yet come to it.
    Ahead,
}

impl Position {
    /// Reads the progress of a running tree.
    pub fn read(shape: &Shape, progress: &Document) -> Result<Self, StoreError> {
        let (mut position, mut open) = (Self::default(), vec![Instance::ROOT]);
        while let Some(instance) = open.pop() {
            open.extend(position.read_node(shape, &instance, progress)?);
            position.running.insert(instance);
        }
        if progress.get(PASSED).is_some() {
            let Passed { nodes, away } = progress.read(PASSED)?;
            position.away = away;
            position.away.retain(|branch| branch.within < shape.nodes.len());
            for PassedNode { node, items, has_succeeded, .. } in nodes {
                if node < shape.nodes.len() {
                    position.ended.insert(Instance { node, items }, has_succeeded);
                }
            }
        }
        Ok(position)
    }

    /// Gives the running children of a running node.
    fn read_node(
        &mut self,
        shape: &Shape,
        instance: &Instance,
        progress: &Document,
    ) -> Result<Vec<Instance>, StoreError> {
        let (form, name) = (shape.form(instance.node), instance.part_name(""));
        let mut children = Vec::from_iter(instance.children(shape));
        match form {
            Form::Leaf | Form::Condition | Form::Decorator(_) | Form::Subtree => {}
            Form::HandWritten if children.len() == 1 => {}
            Form::HandWritten => children.retain(|child| may_be_running(shape, child, progress)),
            _ if progress.get(&name).is_none() => {
                self.entering.insert(instance.clone());
                children.clear();
            }
            _ if shape.is_saga(instance.node) => {
                let saga: SagaProgress = progress.read(&name)?;
                children =
                    Vec::from_iter(saga.running_child().and_then(|it| children.get(it).cloned()));
                self.sagas.insert(instance.clone(), saga);
            }
            Form::InTurn { .. } | Form::Match => {
                let child = children.get(progress.read::<usize>(&name)?).cloned();
                let unfit = || StoreError::Corrupt(format!("the part `{name}` names no child"));
                children = vec![child.ok_or_else(unfit)?];
            }
            Form::Loop(_) => {
                let (_, is_in_round): (u64, bool) = progress.read(&name)?;
                children.retain(|_| is_in_round);
            }
            Form::SideBySide(_) => {
                let marks: Vec<Mark> = progress.read(&name)?;
                for (child, mark) in std::mem::take(&mut children).into_iter().zip(marks) {
                    match mark {
                        Mark::Idle => {}
                        Mark::Running | Mark::Deferred => children.push(child),
                        ended => _ = self.ended.insert(child, ended == Mark::Succeeded),
                    }
                }
            }
            Form::ForEach => {
                let (_, _, busy): (usize, usize, BTreeSet<usize>) = progress.read(&name)?;
                let in_item = |item| Instance {
                    node: instance.node + 1,
                    items: [&instance.items[..], &[item]].concat(),
                };
                children = busy.into_iter().map(in_item).collect();
            }
        }
        Ok(children)
    }

    pub fn running_children(&self, shape: &Shape, parent: &Instance) -> Vec<Instance> {
        let of_child = |node| {
            let from = Instance { node, items: parent.items.clone() };
            let is_inside =
                move |it: &&Instance| it.node == node && it.items.starts_with(&parent.items);
            self.running.range(from..).take_while(is_inside).cloned()
        };
        shape.children(parent.node).flat_map(of_child).collect()
    }

    /// The running nodes that have no running child.
    pub fn tips(&self, shape: &Shape) -> Vec<Instance> {
        let tips = self.running.iter().filter(|it| self.running_children(shape, it).is_empty());
        tips.cloned().collect()
    }

    /// Makes a node run, and those around it.
    pub fn add(&mut self, shape: &Shape, tip: &Instance) {
        self.running.insert(tip.clone());
        self.running.extend(shape.ancestors(tip.node).map(|outer| tip.at(shape, outer)));
    }

    /// The paths of the running nodes and of the ended branches beside them, whatever the items.
    pub fn describe(&self, shape: &Shape) -> String {
        let tips = self.tips(shape).into_iter().map(|tip| match shape.form(tip.node) {
            _ if self.sagas.get(&tip).is_some_and(|saga| saga.phase == Phase::AskingAboutUndo) => {
                (tip.node, " asking about an undo")
            }
            _ if self.sagas.contains_key(&tip) => (tip.node, " waiting for the host"),
            Form::Loop(_) if !self.entering.contains(&tip) => (tip.node, " between two rounds"),
            _ => (tip.node, ""),
        });
        let ended = self.ended.iter().map(|(branch, has_succeeded)| {
            (branch.node, if *has_succeeded { " has succeeded" } else { " has failed" })
        });
        let words = BTreeSet::from_iter(tips.chain(ended)).into_iter();
        Vec::from_iter(words.map(|(node, how)| format!("{}{how}", shape.path(node)))).join(", ")
    }

    /// The fate of each node. One in an arm that was not chosen has none, nor has one in an item that is not running.
    pub fn fates(&self, shape: &Shape) -> BTreeMap<Instance, Fate> {
        let mut fates = BTreeMap::new();
        for instance in &self.running {
            let (form, running) =
                (shape.form(instance.node), self.running_children(shape, instance));
            let is_entering = self.entering.contains(instance);
            fates.insert(instance.clone(), if is_entering { Fate::Ahead } else { Fate::Running });
            for child in instance.children(shape).filter(|child| !running.contains(child)) {
                let fate = match form {
                    _ if shape.is_undo(child.node) => continue,
                    // No step of a saga that has turned back is still to come.
                    _ if self.sagas.get(instance).is_some_and(|saga| !saga.goes_forward()) => {
                        Fate::MayHaveRun
                    }
                    Form::ForEach => continue,
                    Form::Match if !is_entering => continue,
                    Form::HandWritten => Fate::MayHaveRun,
                    Form::InTurn { goes_on_success, .. }
                        if running.first().is_some_and(|running| child < *running) =>
                    {
                        Fate::Ended { has_succeeded: goes_on_success }
                    }
                    _ => Fate::Ahead,
                };
                spread(shape, child, fate, &mut fates);
            }
        }
        for (instance, &has_succeeded) in &self.ended {
            spread(shape, instance.clone(), Fate::Ended { has_succeeded }, &mut fates);
        }
        fates
    }
}

/// Whether a child of a hand-written composite has progress, or is a leaf that can wait, which need not have any.
fn may_be_running(shape: &Shape, child: &Instance, progress: &Document) -> bool {
    let is_of_branch = |name: &str| {
        let digits = name[NODE.len()..].split(['[', '/']).next();
        digits
            .and_then(|it| it.parse().ok())
            .is_some_and(|id| shape.branch(child.node).contains(&id))
    };
    shape.nodes[child.node].marks.waits || progress.names(NODE).any(is_of_branch)
}

/// Gives a node its fate, and those below it what follows from that.
fn spread(shape: &Shape, top: Instance, fate: Fate, fates: &mut BTreeMap<Instance, Fate>) {
    let mut open = vec![(top, fate)];
    while let Some((instance, fate)) = open.pop() {
        let is_only_child = shape.children(instance.node).nth(1).is_none();
        let of_children = match (fate, shape.form(instance.node)) {
            (_, Form::ForEach) => None,
            (Fate::Ended { has_succeeded }, form) => Some(match form {
                Form::InTurn { goes_on_success, .. } if goes_on_success == has_succeeded => fate,
                Form::InTurn { .. } | Form::SideBySide(_) if is_only_child => fate,
                Form::SideBySide(Composite::Parallel) if has_succeeded => fate,
                Form::SideBySide(Composite::ParallelAny) if !has_succeeded => fate,
                Form::Decorator(Decorator::Invert) => Fate::Ended { has_succeeded: !has_succeeded },
                Form::Loop(Decorator::While) => Fate::MayHaveRun,
                Form::Decorator(Decorator::TimeLimit) | Form::Loop(_) if has_succeeded => fate,
                Form::Subtree
                | Form::Loop(Decorator::Retry(_))
                | Form::Decorator(Decorator::Shield | Decorator::Plain) => fate,
                _ => Fate::MayHaveRun,
            }),
            _ => Some(fate),
        };
        if let Some(of_children) = of_children {
            let steps = instance.children(shape).filter(|child| !shape.is_undo(child.node));
            open.extend(steps.map(|child| (child, of_children)));
        }
        fates.insert(instance, fate);
    }
}
