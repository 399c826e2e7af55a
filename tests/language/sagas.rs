//! `saga` and `shield`, under each thing that can halt them.

use std::pin::Pin;

use jianmu::nodes::{wait, wait_forever};
use jianmu::{FailureKind, NodeId, NodeInfo, Outline, Request, Tick};

use super::*;
use crate::durable::{requests_of, settle};

#[node]
async fn undo(receipt: &str, cx: &Ctx) -> Result<(), StepError> {
    act(&format!("un{receipt}"), cx).await.map(drop)
}

/// It acts at once, and hears back after a minute.
#[node]
async fn act_slowly(what: &str, cx: &Ctx) -> Result<String, StepError> {
    cx.step("act", async |_| {
        ledger(cx).add(what);
        tokio::time::sleep(60 * SECOND).await;
        Ok::<_, String>(what.to_owned())
    })
    .await
}

/// Two steps with undos, and then its child.
#[subtree]
fn order(last: impl Node) {
    tree! { let hold: String; let receipt: String;
        saga {
            act(what = "reserve") -> hold undo { undo(receipt: hold) },
            say(what = "note"),
            act(what = "charge") -> receipt undo { sequence { confirm(), undo(receipt) } },
            last(),
        }
    }
}

const UNDONE: &str = "reserve note charge uncharge unreserve";

async fn answer(runner: &mut Runner<Shop>, answer: Answer) -> Request {
    let request = requests_of(runner).await.remove(0);
    runner.resolve(request.id(), answer).await.unwrap();
    request
}

#[tokio::test]
async fn a_failure_undoes_the_finished_steps_in_reverse_and_keeps_its_cause() {
    let ending = run(|| tree! { <Shop> order() { refuse() } }, shop()).await;
    assert_eq!(
        (&*ending.said, &*ending.failure()),
        (UNDONE, "`order/saga/child/refuse` failed: no")
    );
    assert_eq!(
        run(|| tree! { <Shop> order() { confirm() } }, shop()).await.said,
        "reserve note charge"
    );
}

#[tokio::test]
async fn a_step_that_has_been_undone_is_done_anew_by_a_retry() {
    let tree = || tree! { <Shop> retry(2) { order() { sequence { total = total + 1, check(|s| s.total > 1) } } } };
    assert_eq!(run(tree, shop()).await.said, format!("{UNDONE} reserve note charge"));
}

#[tokio::test(start_paused = true)]
async fn whatever_halts_a_saga_waits_for_its_undos_and_then_goes_on() {
    let withdraw = || tree! { <Shop> sequence { is_withdrawn = true, wait_forever() } };
    let halters: [(&dyn Fn() -> BoxNode<Shop>, &str); 5] = [
        (
            &|| tree! { <Shop> reactive_sequence { check(|s| !s.is_withdrawn), order() { splice(withdraw()) } } },
            "reactive_sequence/check",
        ),
        (
            &|| tree! { <Shop> timeout(SECOND) { selector { order() { wait_forever() }, say(what = "wrong") } } },
            "timeout",
        ),
        (
            &|| tree! { <Shop> parallel { sequence { wait(duration = SECOND), refuse() }, order() { wait_forever() } } },
            "parallel/sequence/refuse",
        ),
        (
            &|| tree! { <Shop> loop_until_success(2, abort = |s| s.is_withdrawn) { order() { splice(withdraw()) } } },
            "loop_until_success",
        ),
        (
            &|| tree! { <Shop> for_each(url in urls, limit = 2) { if url == "a" { order() { wait_forever() } } else { sequence { wait(duration = SECOND), refuse() } } } },
            "for_each/if[1]/sequence/refuse",
        ),
    ];
    for (halter, path) in halters {
        let ending = run(|| tree! { <Shop> selector { splice(halter()), force_failure { say(what = "after") } } }, shop()).await;
        assert_eq!(ending.said, format!("{UNDONE} after"));
        assert_eq!(ending.failure.unwrap().path(), format!("selector/{path}"));
    }
}

#[tokio::test]
async fn the_branch_that_displaces_a_saga_starts_once_that_is_undone() {
    let tree = || {
        tree! { <Shop> reactive_selector {
            sequence { check(|s| s.is_withdrawn), total = total + 1, act(what = "goodbye") -> _ },
            order() { splice(tree! { <Shop> sequence { is_withdrawn = true, wait_forever() } }) },
        } }
    };
    let ending = run(tree, shop()).await;
    assert_eq!((ending.said, ending.shop.total), (format!("{UNDONE} goodbye"), 1));
}

#[tokio::test]
async fn a_cancel_is_stored_and_ends_the_run_after_the_undos() {
    let (store, ledger) = (Memory::new(), Ledger::default());
    let attach = async || {
        let runner =
            Runner::new(tree! { <Shop> order() { confirm() } }, shop()).extension(ledger.clone());
        runner.attach(store.clone(), "run").await.unwrap()
    };
    let mut runner = attach().await;
    requests_of(&mut runner).await;
    runner.handle().cancel();
    assert_eq!(requests_of(&mut runner).await[0].path(), "order/saga/sequence/confirm");
    drop(runner);
    let mut runner = attach().await;
    answer(&mut runner, Answer::Value(true.into())).await;
    assert!(matches!(runner.run().await.unwrap(), Outcome::Cancelled));
    assert_eq!(ledger.lines().join(" "), UNDONE);
}

#[tokio::test(start_paused = true)]
async fn a_runners_limit_and_a_restart_wait_for_the_undos() {
    let (runner, ledger) = runner(tree! { <Shop> order() { wait_forever() } }, shop());
    let mut runner = runner.timeout(SECOND);
    answer(&mut runner, Answer::Value(true.into())).await;
    let _ = runner.run().await.unwrap();
    assert_eq!(
        (runner.failure().unwrap().kind(), ledger.lines().join(" ")),
        (FailureKind::TimedOut, UNDONE.into())
    );

    settle(&mut runner);
    assert!(runner.restart_with(shop()).is_err());
    runner.restart();
    answer(&mut runner, Answer::Value(true.into())).await;
    settle(&mut runner);
    assert_eq!(ledger.lines().join(" "), format!("{UNDONE} {UNDONE} reserve note charge"));
}

#[tokio::test(start_paused = true)]
async fn the_undos_wait_for_an_unknown_outcome_and_a_step_that_happened_is_undone_too() {
    let inside = || {
        tree! { <Shop> saga {
            act(what = "reserve") -> coupon undo { undo(receipt: coupon) },
            timeout(SECOND) { act_slowly(what = "charge") -> receipt } undo { undo(receipt) },
        } }
    };
    let outside = || {
        tree! { <Shop> timeout(SECOND) { saga {
            act(what = "reserve") -> coupon undo { undo(receipt: coupon) },
            act_slowly(what = "charge") -> receipt undo { undo(receipt) },
        } } }
    };
    for tree in [&inside as &dyn Fn() -> BoxNode<Shop>, &outside] {
        for (truth, undone) in
            [(Answer::Value("R".into()), "unR unreserve"), (Answer::Approve, "unreserve")]
        {
            let (mut runner, ledger) = runner(tree(), shop());
            let request = answer(&mut runner, truth).await;
            assert_eq!(
                (request.kind(), ledger.lines().join(" ")),
                (RequestKind::UnknownOutcome, "reserve charge".into())
            );
            let _ = runner.run().await.unwrap();
            assert_eq!(ledger.lines()[2..].join(" "), undone);
            assert_eq!(runner.failure().unwrap().kind(), FailureKind::TimedOut);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_last_step_that_turns_out_to_have_happened_completes_the_saga() {
    let (mut runner, ledger) = runner(
        tree! { <Shop> order() { timeout(SECOND) { act_slowly(what = "ship") -> _ } } },
        shop(),
    );
    answer(&mut runner, Answer::Value("T".into())).await;
    assert!(matches!(runner.run().await.unwrap(), Outcome::Succeeded));
    assert_eq!(ledger.lines().join(" "), "reserve note charge ship");
}

#[tokio::test(start_paused = true)]
async fn an_idempotent_step_that_never_hears_back_is_put_to_the_host() {
    let tree = tree! { <Shop> saga { #[idempotent] timeout(SECOND) { act_slowly(what = "charge") -> receipt } undo { undo(receipt) } } };
    let (mut runner, ledger) = runner(tree, shop());
    let request = answer(&mut runner, Answer::Deny("I will look".into())).await;
    assert_eq!((request.kind(), request.path()), (RequestKind::FailedUndo, "saga/timeout"));
    assert!(matches!(runner.run().await.unwrap(), Outcome::Failed(_)));
    assert_eq!(ledger.lines(), ["charge", "charge"]);
}

#[tokio::test(start_paused = true)]
async fn a_step_that_has_acted_and_does_not_end_is_put_to_the_host() {
    let steps: [&dyn Fn() -> BoxNode<Shop>; 5] = [
        &|| tree! { <Shop> sequence { act(what = "charge") -> _, refuse() } },
        &|| tree! { <Shop> sequence { act(what = "charge") -> _, saga { wait(duration = 2 * SECOND), say(what = "wrong") } } },
        &|| tree! { <Shop> sequence { act(what = "charge") -> _, wait_forever() } },
        &|| tree! { <Shop> timeout(SECOND / 2) { sequence { act(what = "charge") -> _, wait(duration = SECOND) } } },
        &|| tree! { <Shop> while true { sequence { act(what = "charge") -> _, wait(duration = 2 * SECOND) } } },
    ];
    for step in steps {
        for (word, undone) in
            [(Answer::Approve, "uncharge unreserve"), (Answer::Deny("no".into()), "unreserve")]
        {
            let tree = tree! { <Shop> deadline(SECOND) { saga {
                act(what = "reserve") -> coupon undo { undo(receipt: coupon) },
                splice(step()) undo { undo(receipt = "charge") },
                say(what = "wrong"),
            } } };
            let (mut runner, ledger) = runner(tree, shop());
            let request = answer(&mut runner, word).await;
            assert!(
                request.kind() == RequestKind::FailedUndo && request.note().contains("has acted"),
                "{request:?}"
            );
            assert!(matches!(runner.run().await.unwrap(), Outcome::Failed(_)));
            assert_eq!(ledger.lines().join(" "), format!("reserve charge {undone}"));
            assert_eq!(runner.requests(), []);
        }
    }
}

#[tokio::test]
async fn a_saga_that_has_succeeded_is_not_half_undone_by_another_attempt() {
    let tree = || {
        tree! { <Shop> retry(2) { sequence {
            saga {
                act(what = "reserve") -> coupon undo { undo(receipt: coupon) },
                #[idempotent] act(what = "mail") -> _ undo { say(what = "unmail") },
                check(|s| s.total == 0),
                act(what = "charge") -> receipt undo { undo(receipt) },
            },
            total = 1,
            refuse(),
        } } }
    };
    let (mut runner, ledger) = runner(tree(), shop());
    assert!(matches!(runner.run().await.unwrap(), Outcome::Failed(_)));
    assert_eq!(ledger.lines().join(" "), "reserve mail charge mail");
}

#[tokio::test]
async fn what_a_saga_may_undo_cannot_be_once_per_run() {
    #[node]
    async fn join(cx: &Ctx) -> Result<(), StepError> {
        let note = async |_| {
            ledger(cx).add("join");
            Ok::<_, String>(())
        };
        cx.step("join", note).once_per_run().await
    }
    let ending =
        run(|| tree! { <Shop> saga { join(), join() undo { say(what = "leave") } } }, shop()).await;
    assert!(
        ending.failure().ends_with("cannot be `once_per_run`") && ending.said == "join",
        "{ending:?}"
    );
}

#[tokio::test]
async fn an_undo_that_fails_is_put_to_the_host() {
    let (store, ledger) = (Memory::new(), Ledger::default());
    let attach = async || {
        let tree = tree! { <Shop> saga {
            act(what = "reserve") -> coupon undo { undo(receipt: coupon) },
            #[id("payment")] act(what = "charge") -> receipt undo { sequence { say(what = "try"), refuse() } },
            check(|_| false),
        } };
        Runner::new(tree, shop())
            .extension(ledger.clone())
            .attach(store.clone(), "run")
            .await
            .unwrap()
    };
    let request = answer(&mut attach().await, Answer::Approve).await;
    assert_eq!(request.to_string(), "undo payment?");
    assert_eq!(request.note(), "`saga/sequence/refuse` failed: no");
    answer(&mut attach().await, Answer::Deny("refunded by hand".into())).await;
    let Outcome::Failed(failure) = attach().await.run().await.unwrap() else {
        panic!("it has not failed")
    };
    assert_eq!(
        (failure.path(), ledger.lines().join(" ")),
        ("saga/check", "reserve charge try try unreserve".into())
    );
    assert_eq!(store.requests("run").await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn an_inner_saga_is_undone_before_the_outer() {
    let tree = || {
        tree! { <Shop> timeout(SECOND) { saga {
            act(what = "open") -> coupon undo { undo(receipt: coupon) },
            order() { wait_forever() } undo { say(what = "wrong") },
        } } }
    };
    assert_eq!(run(tree, shop()).await.said, format!("open {UNDONE} unopen"));
}

#[tokio::test(start_paused = true)]
async fn a_halt_waits_for_a_shield_and_nothing_after_it_runs() {
    let tree = || {
        tree! { <Shop> race {
            wait(duration = SECOND),
            sequence { shield { sequence { wait(duration = 5 * SECOND), act(what = "ship") -> receipt } }, say(what = "wrong") },
        } }
    };
    let ending = run(tree, shop()).await;
    assert_eq!(
        (&*ending.said, ending.shop.receipt.as_deref(), ending.failure.is_none()),
        ("ship", Some("ship"), true)
    );
}

#[tokio::test(start_paused = true)]
async fn a_shielded_last_step_completes_a_saga_that_is_halted_meanwhile() {
    let tree = || tree! { <Shop> deadline(SECOND) { order() { shield { sequence { wait(duration = 5 * SECOND), confirm(), say(what = "ship") } } } } };
    assert_eq!(run(tree, shop()).await.said, "reserve note charge ship");
}

#[test]
fn a_shield_does_not_start_once_its_guard_has_failed() {
    let tree =
        tree! { <Shop> reactive_sequence { check(|s| !s.is_withdrawn), shield { total = 1 } } };
    let mut runner = Runner::new(tree, shop());
    runner.tick();
    runner.state_mut().is_withdrawn = true;
    assert_eq!((runner.tick(), runner.state().total), (Status::Failure, 0));
}

/// Halts its child once the order is withdrawn.
struct Watchdog {
    id: NodeId,
    waits: bool,
    child: BoxNode<Shop>,
}

impl Node<Shop> for Watchdog {
    fn tick(self: Pin<&mut Self>, shop: &mut Shop, tick: &mut Tick<'_>) -> Status {
        let Self { id, waits, child } = self.get_mut();
        if !shop.is_withdrawn || tick.is_stopping() {
            return Pin::new(child).tick(shop, tick);
        }
        if *waits && !tick.stop_child(id, 0, |tick| Pin::new(&mut *child).tick(shop, tick)) {
            return Status::Running;
        }
        Pin::new(child).halt(tick);
        Status::Success
    }

    fn halt(mut self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        Pin::new(&mut self.child).halt(tick);
    }

    fn describe(&self, outline: &mut Outline) {
        outline.node(NodeInfo::new("watchdog"), &self.id, |outline| self.child.describe(outline));
    }
}

#[tokio::test]
async fn a_hand_written_node_can_wait_for_a_saga_and_the_host_hears_of_one_that_does_not() {
    let withdrawn = |waits| {
        let child = tree! { <Shop> order() { wait_forever() } };
        let (mut runner, ledger) = runner(Watchdog { id: NodeId::new(), waits, child }, shop());
        settle(&mut runner);
        runner.state_mut().is_withdrawn = true;
        (runner, ledger)
    };
    let (mut runner, ledger) = withdrawn(true);
    answer(&mut runner, Answer::Value(true.into())).await;
    assert_eq!((settle(&mut runner), ledger.lines().join(" ")), (Status::Success, UNDONE.into()));

    let (mut runner, _) = withdrawn(false);
    assert_eq!(runner.tick(), Status::Success);
    assert!(runner.requests()[0].note().ends_with("so it has not undone `act` and `act`"));
}

#[tokio::test(start_paused = true)]
async fn an_undone_step_gets_its_signal_again() {
    #[derive(Signal, Clone, Serialize, Deserialize)]
    struct Order(u32);
    #[derive(State, Default, Serialize, Deserialize)]
    struct Desk {
        order: Option<Order>,
        tries: u32,
    }
    let tree = tree! { <Desk> retry(2) { saga {
        sequence { jianmu::nodes::receive() -> order, act(what: format!("reserve{}", order.0)) -> _ }
            undo { act(what: format!("release{}", order.0)) -> _ },
        sequence { tries = tries + 1, if tries == 1 { refuse() } },
    } } };
    let ledger = Ledger::default();
    let mut runner = Runner::new(tree, Desk::default()).extension(ledger.clone());
    runner.send(Order(7)).await.unwrap();
    runner.send(Order(8)).await.unwrap();
    assert!(matches!(runner.run().await.unwrap(), Outcome::Succeeded));
    assert_eq!(ledger.lines(), ["reserve7", "release7", "reserve7"]);
}
