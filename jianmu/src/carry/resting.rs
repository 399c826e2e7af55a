//! Every position at which a tree can rest.

use jianmu_rules::{Composite, Decorator};

use super::position::{Instance, Position};
use super::shape::{Form, Shape};
use crate::tree::saga::progress::{Interruption, Phase, SagaProgress};

/// A `parallel` whose branches have more combinations than this has them varied one branch at a time.
const MAX_COMBINATIONS: usize = 256;

#[derive(Default)]
pub(super) struct RestingPositions {
    pub positions: Vec<Position>,
    /// The `parallel`s of which some combinations are left out.
    pub sampled: Vec<usize>,
}

impl RestingPositions {
    /// A `for_each` has one running item, since its items do not affect each other's way on.
    pub fn of(shape: &Shape) -> Self {
        let mut found = Self::default();
        found.positions = found.inside(shape, &Instance::ROOT);
        found
    }

    fn inside(&mut self, shape: &Shape, instance: &Instance) -> Vec<Position> {
        let (node, form) = (&shape.nodes[instance.node], shape.form(instance.node));
        let mut positions = match form {
            _ if node.marks.has_no_rounds => return Vec::new(),
            Form::SideBySide(composite) => self.side_by_side(shape, instance, composite),
            Form::ForEach => {
                let items = [&instance.items[..], &[0]].concat();
                self.inside(shape, &Instance { node: instance.node + 1, items })
            }
            _ => instance.children(shape).flat_map(|child| self.inside(shape, &child)).collect(),
        };
        if shape.is_saga(instance.node) {
            add_saga(shape, instance, &mut positions);
        }
        if form == Form::Decorator(Decorator::Shield) {
            positions.extend(before_start(shape, instance));
        }
        if node.marks.waits || matches!(form, Form::Loop(_)) {
            positions.push(Position::default());
        }
        for position in &mut positions {
            position.running.insert(instance.clone());
        }
        positions
    }

    fn side_by_side(
        &mut self,
        shape: &Shape,
        instance: &Instance,
        composite: Composite,
    ) -> Vec<Position> {
        // How a branch can have ended, with the composite still running.
        let ending = match composite {
            Composite::Parallel => Some(true),
            Composite::ParallelAny => Some(false),
            _ => None,
        };
        let branches = Vec::from_iter(instance.children(shape).map(|child| {
            let mut positions = self.inside(shape, &child);
            let ended = |how| Position { ended: [(child, how)].into(), ..Position::default() };
            positions.extend(ending.map(ended));
            positions
        }));
        let count = branches.iter().fold(1_usize, |count, it| count.saturating_mul(it.len()));
        let choices = if count <= MAX_COMBINATIONS {
            every_choice(&branches, count)
        } else {
            self.sampled.push(instance.node);
            one_at_a_time(&branches)
        };
        let combine = |choice: Vec<usize>| {
            let mut all = Position::default();
            for (positions, index) in branches.iter().zip(choice) {
                all.running.extend(positions[index].running.iter().cloned());
                all.entering.extend(positions[index].entering.iter().cloned());
                all.ended.extend(positions[index].ended.clone());
                all.sagas.extend(positions[index].sagas.clone());
            }
            Some(all).filter(|all| !all.running.is_empty())
        };
        choices.into_iter().filter_map(combine).collect()
    }
}

/// The position of a shield that waits for its guards, if no leaf's is the same: at the start of the first composite in it.
fn before_start(shape: &Shape, shield: &Instance) -> Option<Position> {
    let (mut position, mut inner) = (Position::default(), shield.clone());
    while matches!(shape.form(inner.node), Form::Decorator(_) | Form::Subtree) {
        inner.node = shape.children(inner.node).next()?;
        position.running.insert(inner.clone());
    }
    let has_children = inner.children(shape).next().is_some();
    position.entering.insert(inner);
    has_children.then_some(position)
}

/// Says where the saga stands in each of the `positions` inside it, and adds those at which it waits for the host.
fn add_saga(shape: &Shape, saga: &Instance, positions: &mut Vec<Position>) {
    let children = Vec::from_iter(saga.children(shape));
    let at = |child: usize, forward: Phase, back: Phase| {
        let is_undo = |index: &usize| shape.is_undo(children[*index].node);
        let phase = if is_undo(&child) { back } else { forward };
        SagaProgress { phase, child, undos: (0..child).filter(is_undo).collect() }
    };
    for position in positions.iter_mut() {
        let child = children.iter().position(|child| position.running.contains(child));
        position.sagas.insert(saga.clone(), at(child.unwrap_or(0), Phase::Forward, Phase::Undoing));
    }
    let indices = || (0..children.len()).rev();
    let is_undo = |index: &usize| shape.is_undo(children[*index].node);
    for child in [indices().find(|it| !is_undo(it)), indices().find(is_undo)].into_iter().flatten()
    {
        let waiting = at(child, Phase::Settling(Interruption::Halted), Phase::AskingAboutUndo);
        positions.push(Position { sagas: [(saga.clone(), waiting)].into(), ..Position::default() });
    }
}

/// All `count` ways to take one position of each branch.
fn every_choice(branches: &[Vec<Position>], count: usize) -> Vec<Vec<usize>> {
    let choice = |mut number: usize| {
        Vec::from_iter(branches.iter().map(|positions| {
            let index = number % positions.len();
            number /= positions.len();
            index
        }))
    };
    (0..count).map(choice).collect()
}

/// Each position of each branch, with all other branches at their first, and then at their last.
fn one_at_a_time(branches: &[Vec<Position>]) -> Vec<Vec<usize>> {
    let (firsts, lasts) =
        (vec![0; branches.len()], branches.iter().map(|it| it.len() - 1).collect());
    let mut choices = std::collections::BTreeSet::new();
    for others in [firsts, lasts] {
        for (branch, positions) in branches.iter().enumerate() {
            choices.extend((0..positions.len()).map(|index| {
                let mut choice = others.clone();
                choice[branch] = index;
                choice
            }));
        }
    }
    choices.into_iter().collect()
}
