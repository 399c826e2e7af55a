//! The functions that build a tree at run time.

use std::borrow::Cow;
use std::time::Duration;

use super::backoff::Backoff;
use super::chain::{Chain, Selector, Sequence};
use super::inline::{Inline, Stop};
use super::labelled::Labelled;
use super::looping::{Count, Loop, NeverAbort, Rounds, count};
use super::parallel::{Mark, Parallel, Policy};
use super::reactive::Reactive;
use super::remap::{CleanUp, ForceFailure, ForceSuccess, Invert, Remap};
use super::saga::Saga;
use super::shield::Shield;
use super::timeout::{Downtime, Timeout};
use crate::core::failure::Reason;
use crate::core::safety::Safety;
use crate::core::status::Status;
use crate::tick::Tick;
use crate::tick::node::{BoxNode, Node};

/// Ticks children in order until one fails, carrying on at the running one.
pub fn sequence<S: 'static>(children: impl IntoIterator<Item = BoxNode<S>>) -> BoxNode<S> {
    Chain::new(Sequence, Vec::from_iter(children)).boxed()
}

/// Ticks children in order until one succeeds, carrying on at the running one.
pub fn selector<S: 'static>(children: impl IntoIterator<Item = BoxNode<S>>) -> BoxNode<S> {
    Chain::new(Selector, Vec::from_iter(children)).boxed()
}

/// As [`sequence`], but every tick starts at the first child, and a displaced child is halted.
pub fn reactive_sequence<S: 'static>(children: impl IntoIterator<Item = BoxNode<S>>) -> BoxNode<S> {
    Reactive::new(Sequence, Vec::from_iter(children)).boxed()
}

/// As [`selector`], but every tick starts at the first child, and a displaced child is halted.
pub fn reactive_selector<S: 'static>(children: impl IntoIterator<Item = BoxNode<S>>) -> BoxNode<S> {
    Reactive::new(Selector, Vec::from_iter(children)).boxed()
}

/// Runs children together. Fails when one fails, and succeeds when all have.
pub fn parallel<S: 'static>(children: impl IntoIterator<Item = BoxNode<S>>) -> BoxNode<S> {
    together(Policy::All, Vec::from_iter(children))
}

/// Runs children together. Succeeds when one succeeds, and fails when all have.
pub fn parallel_any<S: 'static>(children: impl IntoIterator<Item = BoxNode<S>>) -> BoxNode<S> {
    together(Policy::Any, Vec::from_iter(children))
}

/// Runs children together. The first to finish decides, and a failure wins a tie.
pub fn race<S: 'static>(children: impl IntoIterator<Item = BoxNode<S>>) -> BoxNode<S> {
    together(Policy::Race, Vec::from_iter(children))
}

fn together<S: 'static>(policy: Policy, children: Vec<BoxNode<S>>) -> BoxNode<S> {
    Parallel::new(policy, vec![Mark::Idle; children.len()], children).boxed()
}

/// Swaps the child's success and failure.
pub fn invert<S: 'static>(child: impl Node<S>) -> BoxNode<S> {
    Remap::new(Invert, child.boxed()).boxed()
}

/// Turns the child's failure into success.
pub fn force_success<S: 'static>(child: impl Node<S>) -> BoxNode<S> {
    Remap::new(ForceSuccess, child.boxed()).boxed()
}

/// Turns the child's success into failure.
pub fn force_failure<S: 'static>(child: impl Node<S>) -> BoxNode<S> {
    CleanUp::new(ForceFailure, child.boxed()).boxed()
}

/// Runs the child until it succeeds or fails [fatally](crate::Fatal), `attempts` times at most and at least once.
pub fn retry<S: 'static>(attempts: impl Count, child: impl Node<S>) -> BoxNode<S> {
    retry_with_backoff(attempts, Backoff::default(), child)
}

/// As [`retry`], with a pause after each failure.
pub fn retry_with_backoff<S: 'static>(
    attempts: impl Count,
    backoff: impl Into<Backoff>,
    child: impl Node<S>,
) -> BoxNode<S> {
    Loop::new(Rounds::Retry(count(attempts)), backoff.into(), NeverAbort, child.boxed()).boxed()
}

/// As [`retry_with_backoff`], but each try is new work, whose steps run again even if they have succeeded.
pub fn retry_afresh<S: 'static>(
    attempts: impl Count,
    backoff: impl Into<Backoff>,
    child: impl Node<S>,
) -> BoxNode<S> {
    let rounds = Rounds::RetryAfresh(count(attempts));
    Loop::new(rounds, backoff.into(), NeverAbort, child.boxed()).boxed()
}

/// Runs the child until it has succeeded `times` times, or fails. With 0 it succeeds at once.
pub fn repeat<S: 'static>(times: impl Count, child: impl Node<S>) -> BoxNode<S> {
    Loop::new(Rounds::Repeat(count(times)), Backoff::default(), NeverAbort, child.boxed()).boxed()
}

/// Runs the child until it fails.
pub fn repeat_forever<S: 'static>(child: impl Node<S>) -> BoxNode<S> {
    Loop::new(Rounds::Forever, Backoff::default(), NeverAbort, child.boxed()).boxed()
}

/// As [`retry`], but each round is new work, an agent's error stops it, and it fails when `abort` holds.
pub fn loop_until_success<S: 'static>(
    rounds: impl Count,
    abort: impl Fn(&S) -> bool + Send + 'static,
    child: impl Node<S>,
) -> BoxNode<S> {
    let abort = move |state: &mut S| abort(state);
    Loop::new(Rounds::UntilSuccess(count(rounds)), Backoff::default(), abort, child.boxed()).boxed()
}

/// Halts the child and fails if it is still running after `limit`.
pub fn timeout<S: 'static>(limit: Duration, child: impl Node<S>) -> BoxNode<S> {
    Timeout::new(Downtime::Free, limit, child.boxed()).boxed()
}

/// As [`timeout`], but the time in which the run cannot act counts too.
pub fn deadline<S: 'static>(limit: Duration, child: impl Node<S>) -> BoxNode<S> {
    Timeout::new(Downtime::Counts, limit, child.boxed()).boxed()
}

/// Makes a halt wait until the child has ended.
pub fn shield<S: 'static>(child: impl Node<S>) -> BoxNode<S> {
    Shield::new(child.boxed()).boxed()
}

/// Runs steps in order, each with an undo or none. If one fails, or the saga is halted, the finished steps are undone,
/// the last one first.
pub fn saga<S: 'static>(
    steps: impl IntoIterator<Item = (BoxNode<S>, Option<BoxNode<S>>)>,
) -> BoxNode<S> {
    let children = steps.into_iter().flat_map(|(step, undo)| [(false, Some(step)), (true, undo)]);
    let (are_undos, children): (Vec<_>, Vec<_>) =
        children.filter_map(|(is_undo, node)| Some((is_undo, node?))).unzip();
    Saga::new(are_undos, children).boxed()
}

/// Gives `node` another name in paths, as `#[id]` does.
pub fn named<S: 'static>(name: impl Into<Cow<'static, str>>, node: impl Node<S>) -> BoxNode<S> {
    Labelled::new(name, "", node).boxed()
}

/// Says that the steps and tool leaves in `node` change nothing, as `#[read_only]` does.
pub fn read_only<S: 'static>(node: impl Node<S>) -> BoxNode<S> {
    Labelled::marked(Safety::Harmless, node).boxed()
}

/// Says that the steps and tool leaves in `node` may be repeated under one key, as `#[idempotent]` does.
pub fn idempotent<S: 'static>(node: impl Node<S>) -> BoxNode<S> {
    Labelled::marked(Safety::Idempotent, node).boxed()
}

/// A sync leaf that may change the state. While it returns `Running`, it is polled.
pub fn leaf<S: 'static>(
    name: impl Into<Cow<'static, str>>,
    mut work: impl FnMut(&mut S) -> Status + Send + 'static,
) -> BoxNode<S> {
    let work = move |state: &mut S, tick: &mut Tick<'_>| {
        tick.state_changed();
        match work(state) {
            Status::Success => Ok(()),
            Status::Failure => Err(Stop::Failed(Reason::Status)),
            Status::Running => Err(Stop::Polling),
        }
    };
    named(name, Inline::new("leaf", &[], work))
}

/// A leaf that succeeds if `holds` does.
pub fn condition<S: 'static>(
    name: impl Into<Cow<'static, str>>,
    holds: impl Fn(&S) -> bool + Send + 'static,
) -> BoxNode<S> {
    let work = move |state: &mut S, _: &mut Tick<'_>| Stop::unless(holds(state), Reason::False);
    named(name, Inline::new("check", &[], work))
}
