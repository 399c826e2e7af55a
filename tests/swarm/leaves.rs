//! Attempts at the work of a role leaf, each of which has a child of its own.

use std::collections::BTreeSet;
use std::time::Duration;

use jianmu::nodes::wait;
use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::swarm::{Role, SwarmBuilder};
use jianmu::{BoxError, RequestKind};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::{failure, named};
use crate::durable::Ledger;

const SECOND: Duration = Duration::from_secs(1);

#[derive(State, Default, Serialize, Deserialize)]
struct Till {
    tries: u32,
    receipt: Option<usize>,
}

/// What the children have done.
#[derive(Clone, Default)]
struct World {
    starts: Ledger,
    /// The idempotency key of each charge.
    charges: Ledger,
}

impl World {
    /// How many children have started, how many charges there are, and how many keys those have.
    fn counts(&self) -> (usize, usize, usize) {
        let charges = self.charges.lines();
        let children = BTreeSet::from_iter(self.starts.lines());
        (children.len(), charges.len(), BTreeSet::from_iter(&charges).len())
    }
}

/// Charges, and gives the number of the charge. `trouble` says what goes wrong for the first child.
#[role]
async fn billing(trouble: &str, #[bind] world: &World, cx: &Ctx) -> Result<usize, BoxError> {
    world.starts.add(cx.me()?.id());
    let trouble = if world.counts().0 == 1 { trouble } else { "" };
    if trouble == "fails first" {
        return Err("no connection".into());
    }
    let charge = async |key| {
        world.charges.add(key);
        if trouble == "hangs in the charge" {
            std::future::pending::<()>().await;
        }
        Ok::<_, BoxError>(world.charges.lines().len())
    };
    let receipt = cx.step("charge", charge).await?;
    match trouble {
        "fails" => Err("no receipt".into()),
        "hangs" => std::future::pending().await,
        _ => Ok(receipt),
    }
}

#[node]
fn fail_once(tries: &mut u32) -> bool {
    *tries += 1;
    *tries > 1
}

fn builder<N: Node<Till>>(
    world: &World,
    tree: impl Fn(World) -> N + Send + Sync + 'static,
) -> SwarmBuilder {
    let world = world.clone();
    let role = Role::tree("top", move |()| Runner::new(tree(world.clone()), Till::default()));
    Swarm::builder().roles(role)
}

/// A swarm with no store and a swarm with one, each of which has spawned `top`.
async fn both<N: Node<Till>>(
    tree: impl Fn(World) -> N + Clone + Send + Sync + 'static,
) -> Vec<(Swarm, World)> {
    let mut swarms = Vec::new();
    for is_stored in [false, true] {
        let world = World::default();
        let mut builder = builder(&world, tree.clone());
        if is_stored {
            builder = builder.attach(Memory::new(), "s");
        }
        let swarm = builder.start().await.unwrap();
        named(&swarm, "top", "top").await;
        swarms.push((swarm, world));
    }
    swarms
}

async fn receipt(swarm: &Swarm) -> Option<usize> {
    let top = swarm.agent("top").await.unwrap().unwrap();
    let till = tokio::time::timeout(600 * SECOND, top.join::<Till>()).await;
    till.unwrap().unwrap().receipt
}

/// Asserts the last receipt and the [`World::counts`], with and without a store.
async fn assert_ends<N: Node<Till>>(
    tree: impl Fn(World) -> N + Clone + Send + Sync + 'static,
    last_receipt: usize,
    counts: (usize, usize, usize),
) {
    for (swarm, world) in both(tree).await {
        assert_eq!((receipt(&swarm).await, world.counts()), (Some(last_receipt), counts));
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_and_a_restart_use_the_result_of_a_child_that_has_succeeded() {
    let retried = |world: World| {
        tree! { <Till> retry(2) { sequence { billing(trouble = "", world = world) -> receipt, fail_once(&mut tries) } } }
    };
    assert_ends(retried, 1, (1, 1, 1)).await;
    let restarted = |world: World| {
        tree! { <Till> sequence { billing(trouble = "", world = world) -> receipt, fail_once(&mut tries) } }
    };
    assert_ends(restarted, 1, (1, 1, 1)).await;
}

#[tokio::test(start_paused = true)]
async fn a_new_child_takes_over_from_one_that_has_failed_or_been_halted() {
    for trouble in ["fails first", "fails", "hangs"] {
        let retried = move |world: World| {
            tree! { <Till> retry(2) { timeout(SECOND) { billing(trouble = trouble, world = world) -> receipt } } }
        };
        assert_ends(retried, 1, (2, 1, 1)).await;
        let restarted = move |world: World| {
            tree! { <Till> timeout(SECOND) { billing(trouble = trouble, world = world) -> receipt } }
        };
        assert_ends(restarted, 1, (2, 1, 1)).await;
    }
}

#[node]
fn count(tries: &mut u32) {
    *tries += 1;
}

#[tokio::test(start_paused = true)]
async fn a_guard_that_lets_the_leaf_run_again_repeats_no_charge() {
    let guarded = |world: World| {
        tree! { <Till> #[shared(tries)] parallel {
            sequence { wait(duration = SECOND), count(&mut tries), wait(duration = SECOND), count(&mut tries) },
            reactive_selector {
                reactive_sequence { check(|s| s.tries == 1), wait(duration = 9 * SECOND) },
                billing(trouble = "hangs", world = world) -> receipt,
            },
        } }
    };
    assert_ends(guarded, 1, (2, 1, 1)).await;
}

#[tokio::test(start_paused = true)]
async fn new_work_and_a_marked_leaf_charge_again() {
    let afresh = |world: World| {
        tree! { <Till> retry(2, afresh) { billing(trouble = "fails", world = world) -> receipt } }
    };
    assert_ends(afresh, 2, (2, 2, 2)).await;
    let rounds = |world: World| {
        tree! { <Till> repeat(3) { billing(trouble = "", world = world) -> receipt } }
    };
    assert_ends(rounds, 3, (3, 3, 3)).await;
    let marked = |world: World| {
        tree! { <Till> retry(2) { sequence {
            #[idempotent] billing(trouble = "", world = world) -> receipt,
            fail_once(&mut tries),
        } } }
    };
    assert_ends(marked, 2, (2, 2, 1)).await;
}

/// Tells the second child that its charge has happened, and has the number 7.
async fn settle_charge(swarm: &Swarm) {
    sleep(9 * SECOND).await;
    let child = swarm.agent("billing-2").await.unwrap().unwrap();
    let [request] = child.requests().await.unwrap().try_into().unwrap();
    assert_eq!((request.kind(), request.name()), (RequestKind::UnknownOutcome, "charge"));
    assert_eq!(swarm.requests().await.unwrap().len(), 1, "the first child asks no more");
    child.resolve(request.id(), Answer::Value(7.into())).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_charge_that_was_cut_off_is_put_to_the_host() {
    let tree = |world: World| {
        tree! { <Till> billing(trouble = "hangs in the charge", world = world) -> receipt }
    };
    for (swarm, world) in both(tree).await {
        sleep(SECOND).await;
        swarm.agent("billing-1").await.unwrap().unwrap().kill().await.unwrap();
        settle_charge(&swarm).await;
        assert_eq!((receipt(&swarm).await, world.counts()), (Some(7), (2, 1, 1)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_finished_charge_is_put_to_the_host_if_the_arguments_have_changed() {
    let tree = |world: World| {
        tree! { <Till> retry(2) { sequence {
            billing(trouble: tries.to_string(), world = world) -> receipt,
            fail_once(&mut tries),
        } } }
    };
    for (swarm, world) in both(tree).await {
        settle_charge(&swarm).await;
        assert_eq!((receipt(&swarm).await, world.counts()), (Some(7), (2, 1, 1)));
    }
}

fn slow_retry(trouble: &'static str, world: World) -> BoxNode<Till> {
    tree! { <Till> retry(3) { sequence {
        wait(duration = 2 * SECOND),
        timeout(2 * SECOND) { billing(trouble = trouble, world = world) -> receipt },
        wait(duration = 2 * SECOND),
        fail_once(&mut tries),
    } } }
    .boxed()
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_time_repeats_no_charge() {
    for (trouble, children) in [("", 1), ("fails", 2), ("hangs", 2)] {
        for half_seconds in 0..24 {
            let world = World::default();
            let stored = builder(&world, move |world| slow_retry(trouble, world));
            let stored = stored.attach(Memory::new(), "s");
            let swarm = stored.clone().start().await.unwrap();
            named(&swarm, "top", "top").await;
            sleep(half_seconds * SECOND / 2 + SECOND / 4).await;
            drop(swarm);
            let swarm = stored.start().await.unwrap();
            let ending = (receipt(&swarm).await, world.counts());
            assert_eq!(ending, (Some(1), (children, 1, 1)), "{trouble:?} at {half_seconds}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_leaf_whose_halted_child_is_forgotten_fails_fatally() {
    let world = World::default();
    let swarm = builder(&world, |world| slow_retry("hangs", world)).start().await.unwrap();
    let top = named(&swarm, "top", "top").await;
    sleep(5 * SECOND).await;
    assert!(swarm.forget("billing-1").await.unwrap());
    let error = failure(&top).await;
    assert!(error.contains("the records of its earlier agent `billing-1` are gone"), "{error}");
    assert_eq!(world.counts(), (1, 1, 1));
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_the_first_child_gets_after_its_end_is_used_by_the_second() {
    for (swarm, world) in both(|world| slow_retry("hangs in the charge", world)).await {
        let (child, request) = loop {
            match swarm.requests().await.unwrap().pop() {
                Some(open) => break open,
                None => sleep(SECOND / 4).await,
            }
        };
        child.resolve(request.id(), Answer::Value(7.into())).await.unwrap();
        assert!(swarm.requests().await.unwrap().is_empty());
        assert_eq!((receipt(&swarm).await, world.counts().1), (Some(7), 1));
    }
}

/// Notes each piece of mail, and replies to it with its length.
#[role]
async fn clerk(#[bind] notes: &Ledger, cx: &Ctx) -> Result<(), BoxError> {
    loop {
        let mail = cx.receive().await?;
        let text: String = mail.payload()?;
        let note = async |_| {
            notes.add(&text);
            Ok::<_, BoxError>(())
        };
        cx.step("note", note).await?;
        if text != "hello" {
            cx.reply(&mail, text.len()).await?;
        }
    }
}

/// Sends, asks and spawns. The first child then fails, before or after it has had the answer to its last mail.
#[role]
async fn talker(fails_early: bool, #[bind] world: &World, cx: &Ctx) -> Result<usize, BoxError> {
    world.starts.add(cx.me()?.id());
    let is_first = world.counts().0 == 1;
    cx.send("clerk", "hello").await?;
    let asked: usize = cx.request("clerk", "ask").await?;
    cx.spawn("deaf", ()).await?;
    cx.send("clerk", "answer me").await?;
    if is_first && fails_early {
        return Err("no receipt".into());
    }
    let answered: usize = cx.receive().await?.payload()?;
    if is_first {
        return Err("no receipt".into());
    }
    Ok(asked + answered + cx.request::<usize>("clerk", "z").await?)
}

#[tokio::test(start_paused = true)]
async fn a_new_child_repeats_no_send_request_or_spawn() {
    for (is_stored, fails_early) in [(false, false), (true, false), (false, true), (true, true)] {
        let (world, notes) = (World::default(), Ledger::default());
        let tree = move |world: World| {
            tree! { <Till> retry(2) { talker(fails_early = fails_early, world = world) -> receipt } }
        };
        let mut builder =
            builder(&world, tree).roles(roles![clerk(notes = notes.clone()), super::deaf]);
        if is_stored {
            builder = builder.attach(Memory::new(), "s");
        }
        let swarm = builder.start().await.unwrap();
        named(&swarm, "clerk", "clerk").await;
        let top = named(&swarm, "top", "top").await;
        if fails_early {
            let error = failure(&top).await;
            assert!(error.contains("any answer goes to an agent that has ended"), "{error}");
            assert_eq!(notes.lines(), ["hello", "ask", "answer me"]);
        } else {
            assert_eq!(receipt(&swarm).await, Some(3 + 9 + 1));
            assert_eq!(notes.lines(), ["hello", "ask", "answer me", "z"]);
        }
        assert_eq!(super::ids(&swarm).await.len(), 2, "the clerk, and one spawned agent");
    }
}
