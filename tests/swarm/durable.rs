//! Swarms on the memory store. A crash here is a swarm that is dropped.

use std::time::Duration;

use jianmu::nodes::wait_forever;
use jianmu::prelude::*;
use jianmu::store::{Memory, RunStatus, StoreError, Swap};
use jianmu::swarm::{
    Address, Role, Spawn, SwarmBuilder, SwarmError, request_reply, send_mail, spawn_agent,
};
use jianmu::{RequestKind, StepError};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{builder, dead_letters, failure, ids, lifecycle, message, named, waits};
use crate::agent::succeed;
use crate::durable::{Ledger, requests_of};

#[role]
async fn lead(cx: &Ctx) -> Result<Vec<String>, SwarmError> {
    let (mut replies, group) = (Vec::new(), Address::group("all"));
    let helpers = [
        cx.spawn_with(Spawn::new("echo", ()).subscribe(group.clone())).await?,
        cx.spawn_with(Spawn::new("echo", ()).subscribe(group.clone())).await?,
    ];
    cx.send(group.clone(), "start").await?;
    for helper in &helpers {
        replies.push(cx.request(helper.id(), "work").await?);
    }
    cx.send(group, "stop").await?;
    replies.push(helpers[0].join().await?);
    replies.push(cx.receive().await?.ending().unwrap().to_string());
    Ok(replies)
}

#[role]
async fn sizer(cx: &Ctx) -> Result<u32, StepError> {
    cx.question("size", "Which?").await
}

fn stored(ledger: &Ledger, store: &Memory) -> SwarmBuilder {
    builder(ledger).roles(roles![lead, sizer]).attach(store.clone(), "s")
}

/// Takes the steps that a crash left in doubt as done, and counts them.
async fn settle_doubts(swarm: &Swarm) -> usize {
    let mut doubts = 0;
    while !waits(swarm).await.is_empty() {
        let before = doubts;
        for agent in swarm.agents().await.unwrap() {
            for request in agent.requests().await.unwrap() {
                assert_eq!(request.kind(), RequestKind::UnknownOutcome);
                agent.resolve(request.id(), Answer::Value(Value::Null)).await.unwrap();
                doubts += 1;
            }
        }
        assert!(doubts > before, "{:?}", waits(swarm).await);
    }
    doubts
}

fn assert_done_once(replies: Vec<String>, ledger: &Ledger, doubts: usize) {
    assert_eq!(replies, ["work", "work", "stopped", "succeeded"]);
    let mut lines = ledger.lines();
    lines.sort();
    let count = lines.len();
    lines.dedup();
    // A step in doubt is not run again, so it may be missing; none is there twice.
    assert!(
        count == lines.len() && (6 - doubts.min(6)..=6).contains(&count),
        "{:?}",
        ledger.lines()
    );
}

#[tokio::test(start_paused = true)]
async fn a_crash_after_any_round_repeats_no_send_and_no_spawn() {
    for rounds in 1.. {
        let (ledger, store) = (Ledger::default(), Memory::new());
        let swarm = stored(&ledger, &store).manual().start().await.unwrap();
        named(&swarm, "lead", "lead").await;
        let has_ended = swarm.run_until_idle(rounds).await.unwrap()["lead"] == Status::Success;
        drop(swarm);

        let swarm = stored(&ledger, &store).start().await.unwrap();
        let doubts = settle_doubts(&swarm).await;
        assert_done_once(
            swarm.agent("lead").await.unwrap().unwrap().join().await.unwrap(),
            &ledger,
            doubts,
        );
        assert_eq!(
            (store.runs().await.unwrap().len(), dead_letters(&swarm).await),
            (3, vec![]),
            "after {rounds} rounds"
        );
        if has_ended {
            return assert!(rounds > 10);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_commit_pauses_one_agent_and_loses_nothing() {
    for commit in 1.. {
        for is_stored in [false, true] {
            let (ledger, store) = (Ledger::default(), Memory::new());
            if is_stored {
                store.fail_after_commit(commit)
            } else {
                store.fail_commit(commit)
            }
            let swarm = stored(&ledger, &store).start().await.unwrap();
            let lead = named(&swarm, "lead", "lead").await;
            let doubts = settle_doubts(&swarm).await;
            assert_done_once(lead.join().await.unwrap(), &ledger, doubts);
            assert_eq!(
                (store.runs().await.unwrap().len(), dead_letters(&swarm).await),
                (3, vec![]),
                "at commit {commit}"
            );
            if store.commits() < commit {
                return assert!(commit > 10);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_approval_is_answered_through_the_store_while_the_swarm_is_down() {
    let (ledger, store) = (Ledger::default(), Memory::new());
    let swarm = stored(&ledger, &store).start().await.unwrap();
    let run = named(&swarm, "sizer", "a").await.run_id().unwrap();
    assert_eq!(waits(&swarm).await, ["`a` waits for the host's answer"]);
    assert!(matches!(
        stored(&ledger, &store).start().await,
        Err(SwarmError::Store(StoreError::Held(_)))
    ));
    swarm.close().await;

    assert_eq!(store.runs().await.unwrap()[0].status, RunStatus::Suspended);
    store
        .resolve(&run, store.requests(&run).await.unwrap()[0].id(), Answer::Value(9.into()))
        .await
        .unwrap();
    assert_eq!(
        message(builder(&ledger).attach(store.clone(), "s").start().await),
        "there is no role `sizer`; the roles are: deaf, echo"
    );
    let swarm = stored(&ledger, &store).start().await.unwrap();
    assert_eq!(swarm.agent("a").await.unwrap().unwrap().join::<u32>().await.unwrap(), 9);
    assert!(swarm.forget("a").await.unwrap() && store.runs().await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn pauses_groups_and_failure_counts_outlast_the_process() {
    let (ledger, store) = (Ledger::default(), Memory::new());
    let swarm = stored(&ledger, &store).start().await.unwrap();
    let paused = named(&swarm, "echo", "p").await;
    paused.subscribe(Address::topic("t")).await.unwrap();
    paused.pause().await.unwrap();
    named(&swarm, "echo", "b").await;
    swarm.send("b", "boom").await.unwrap();
    tokio::time::sleep(Duration::from_millis(300)).await;
    drop((swarm, paused));

    let swarm = stored(&ledger, &store).start().await.unwrap();
    swarm.send(Address::topic("t"), "news").await.unwrap();
    assert_eq!(waits(&swarm).await, ["`p` waits for the host to resume it", "`b` waits for mail"]);
    swarm.agent("p").await.unwrap().unwrap().resume().await.unwrap();
    waits(&swarm).await;
    assert_eq!(
        (ledger.lines().join(", "), dead_letters(&swarm).await.len()),
        ("b: boom, p: news".into(), 1)
    );
}

#[role]
async fn asks_outer(cx: &Ctx) -> String {
    message(cx.request::<String>("o", "hello").await)
}

#[derive(State, Default, Serialize, Deserialize)]
struct Sized {
    size: Option<u32>,
    text: Option<String>,
}

#[tokio::test(start_paused = true)]
async fn a_leafs_agent_carries_on_and_a_changed_tree_is_stuck_but_kept() {
    let store = Memory::new();
    let start = async |is_changed: bool| {
        let role = Role::tree("outer", move |()| match is_changed {
            true => Runner::new(tree! { <Sized> wait_forever() }, Sized::default()),
            false => Runner::new(tree! { <Sized> sizer() -> size }, Sized::default()),
        });
        let swarm = Swarm::builder().roles(role).roles(roles![asks_outer]);
        swarm.attach(store.clone(), "s").start().await.unwrap()
    };
    let swarm = start(false).await;
    named(&swarm, "outer", "o").await;
    assert_eq!(
        waits(&swarm).await,
        ["`o` waits for `sizer-1` to end", "`sizer-1` waits for the host's answer"]
    );
    drop(swarm);

    let swarm = start(true).await;
    assert!(
        failure(&swarm.agent("o").await.unwrap().unwrap())
            .await
            .starts_with("the tree has changed")
    );
    let refusal = named(&swarm, "asks_outer", "asker").await.join::<String>().await.unwrap();
    assert!(refusal.contains("it is stuck: the tree has changed"), "{refusal}");
    drop(swarm);

    let swarm = start(false).await;
    waits(&swarm).await;
    let [outer, inner] = swarm.agents().await.unwrap().try_into().unwrap();
    inner.resolve(inner.requests().await.unwrap()[0].id(), Answer::Value(4.into())).await.unwrap();
    assert_eq!(outer.join::<Sized>().await.unwrap().size, Some(4));
}

#[tokio::test(start_paused = true)]
async fn a_stored_run_that_is_no_agent_sends_and_spawns_once() {
    let (ledger, store) = (Ledger::default(), Memory::new());
    #[node]
    async fn send_and_ask(cx: &Ctx) -> Result<u32, jianmu::BoxError> {
        cx.send("e", "once").await?;
        cx.spawn("deaf", ()).await?;
        Ok(cx.question("size", "Which?").await?)
    }
    let start = async || {
        let swarm = stored(&ledger, &store).start().await.unwrap();
        let _ = swarm.spawn_with(Spawn::new("echo", ()).id("e")).await;
        let tree = tree! { <Sized>
            sequence { spawn_agent(role = "deaf", task = ()) -> _, send_and_ask() -> size, send_mail(to = "e", payload = "then"), request_reply(agent = "e", payload = "last") -> text }
        };
        (
            Runner::new(tree, Sized::default())
                .extension(swarm.clone())
                .attach(store.clone(), "guest")
                .await
                .unwrap(),
            swarm,
        )
    };
    let (mut runner, swarm) = start().await;
    let request = requests_of(&mut runner).await.remove(0);
    tokio::time::sleep(Duration::from_secs(1)).await;
    drop((runner, swarm));
    let (mut runner, swarm) = start().await;
    runner.resolve(request.id(), Answer::Value(1.into())).await.unwrap();
    succeed(&mut runner).await;
    assert_eq!(
        (ledger.lines().join(", "), ids(&swarm).await.len()),
        ("e: once, e: then, e: last".into(), 3)
    );
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_brings_back_agents_positions_groups_and_mail() {
    let (ledger, store, group) = (Ledger::default(), Memory::new(), Address::group("g"));
    let swarm = stored(&ledger, &store).start().await.unwrap();
    let a =
        swarm.spawn_with(Spawn::new("echo", ()).id("a").subscribe(group.clone())).await.unwrap();
    swarm.request::<String>("a", "handled").await.unwrap();
    waits(&swarm).await;
    a.pause().await.unwrap();
    swarm.send("a", "unread").await.unwrap();
    let sizer = named(&swarm, "sizer", "s").await;
    waits(&swarm).await;
    assert!(!swarm.restore_snapshot("before").await.unwrap());
    swarm.save_snapshot("before").await.unwrap();
    let runs = store.runs().await.unwrap().len();
    swarm.save_snapshot("before").await.unwrap();
    assert_eq!(
        store.runs().await.unwrap().len(),
        runs,
        "a snapshot that is replaced leaves nothing"
    );

    for _ in 0..2 {
        a.kill().await.unwrap();
        sizer.kill().await.unwrap();
        named(&swarm, "deaf", "later").await;
        let mut events = swarm.events();
        assert!(swarm.restore_snapshot("before").await.unwrap());
        assert_eq!(
            waits(&swarm).await,
            ["`a` waits for the host to resume it", "`s` waits for the host's answer"]
        );
        assert!(
            matches!(events.try_recv().unwrap().kind(), jianmu::EventKind::SwarmRestored { .. })
                && lifecycle(&mut events).is_empty()
        );
        a.resume().await.unwrap();
        swarm.send(group.clone(), "new").await.unwrap();
        waits(&swarm).await;
    }
    assert_eq!(ledger.lines().join(" ").replace("a: ", ""), "handled unread new unread new");
    assert!(
        message(builder(&ledger).start().await.unwrap().save_snapshot("x").await)
            .contains("attached to a store")
    );
}

#[tokio::test]
async fn a_swarm_of_a_later_release_is_refused() {
    let store = Memory::new();
    let head = br#"{"format":3,"alive":0,"spawned":0}"#.to_vec();
    store.swap_records(vec![Swap::new(r#"swarm/"s"/head/"""#, None, Some(head))]).await.unwrap();
    assert!(matches!(
        stored(&Ledger::default(), &store).start().await,
        Err(SwarmError::Store(StoreError::Newer { found: 3, .. }))
    ));
}
