//! Restarts, kills, pauses, pre-emption, and the events that tell of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jianmu::EventKind;
use jianmu::prelude::*;
use jianmu::swarm::{Restart, Role, Spawn, SwarmError};
use tokio::time::Instant;

use super::{builder, failure, ids, kinds, lifecycle, message, named, waits};
use crate::durable::Ledger;

#[role]
fn flaky(outcome: &str, #[bind] ledger: &Ledger) -> Result<(), &'static str> {
    ledger.add("ran");
    match outcome {
        "panic" => panic!("boom"),
        "fail" => Err("no luck"),
        _ => Ok(()),
    }
}

#[tokio::test(start_paused = true)]
async fn restarts_follow_the_policy_and_back_off() {
    let cases = [
        (Restart::default(), "fail", 4, 1400, Some("failed: no luck")),
        (Restart::on_failure().max(1), "panic", 2, 200, Some("failed: it panicked: boom")),
        (Restart::on_failure(), "fine", 1, 0, None),
        (Restart::never(), "fail", 1, 0, Some("failed: no luck")),
        (Restart::always().max(2).backoff(Duration::ZERO), "fine", 3, 0, None),
    ];
    for (restart, outcome, runs, millis, error) in cases {
        let (ledger, start) = (Ledger::default(), Instant::now());
        let swarm = builder(&ledger)
            .roles(roles![flaky(ledger = ledger.clone())].restart(restart))
            .start()
            .await
            .unwrap();
        named(&swarm, "echo", "other").await;
        let result = swarm.spawn("flaky", outcome).await.unwrap().join::<()>().await;
        assert_eq!(
            result.err().map(|error| error.to_string()),
            error.map(|error| format!("the agent `flaky-1` {error}"))
        );
        assert_eq!((ledger.lines().len(), start.elapsed().as_millis()), (runs, millis));
        assert_eq!(swarm.request::<String>("other", "well").await.unwrap(), "well");
    }
}

#[role]
async fn parent(cx: &Ctx) -> Result<Vec<String>, SwarmError> {
    cx.spawn("flaky", "fine").await?.join::<()>().await?;
    cx.spawn("flaky", "fine").await?;
    cx.spawn("flaky", "fail").await?;
    let mut told = Vec::new();
    for _ in 0..2 {
        let mail = cx.receive().await?;
        told.push(format!("{} {}", mail.from().unwrap(), mail.ending().unwrap()));
    }
    Ok(told)
}

#[tokio::test(start_paused = true)]
async fn a_parent_is_told_of_each_child_that_it_does_not_join() {
    let swarm = Swarm::builder()
        .roles(roles![parent, flaky(ledger = Ledger::default())])
        .start()
        .await
        .unwrap();
    let told: Vec<String> = named(&swarm, "parent", "p").await.join().await.unwrap();
    assert_eq!(told, ["flaky-2 succeeded", "flaky-3 failed: no luck"]);
}

#[role]
async fn ancestor(generations: u32, cx: &Ctx) -> Result<(), SwarmError> {
    if generations > 0 {
        cx.spawn_with(Spawn::new("ancestor", generations - 1).attached()).await?;
    } else {
        cx.spawn("deaf", ()).await?;
    }
    cx.receive().await.map(drop)
}

#[tokio::test(start_paused = true)]
async fn a_kill_takes_attached_descendants_first_and_spares_the_detached() {
    let swarm = builder(&Ledger::default()).roles(roles![ancestor]).start().await.unwrap();
    let mut events = swarm.events();
    let root = swarm.spawn("ancestor", 2).await.unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    let orphan = swarm.agent("deaf-4").await.unwrap().unwrap();
    assert_eq!(
        (orphan.profile().parent(), orphan.profile().depth(), orphan.profile().is_attached()),
        (Some("ancestor-3"), 3, false)
    );
    root.kill().await.unwrap();
    assert_eq!(
        lifecycle(&mut events)[4..],
        ["ancestor-3 killed", "ancestor-2 killed", "ancestor-1 killed"]
    );
    assert_eq!(ids(&swarm).await, ["deaf-4"]);
}

#[tokio::test(start_paused = true)]
async fn a_pre_emption_keeps_attached_children() {
    let swarm = builder(&Ledger::default()).roles(roles![ancestor]).start().await.unwrap();
    let root = swarm.spawn("ancestor", 1).await.unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    root.preempt("again").await.unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(ids(&swarm).await, ["ancestor-1", "ancestor-2", "deaf-3"]);
}

#[tokio::test(start_paused = true)]
async fn starting_afresh_kills_attached_children_without_a_notice() {
    let always = builder(&Ledger::default()).restart(Restart::always());
    let swarm = always.roles(roles![ancestor]).start().await.unwrap();
    let root = swarm.spawn("ancestor", 1).await.unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    swarm.send(root.id(), "again").await.unwrap();
    tokio::time::sleep(Duration::from_secs(9)).await;
    assert_eq!(ids(&swarm).await, ["ancestor-1", "deaf-3", "ancestor-4", "deaf-5"]);
}

#[tokio::test(start_paused = true)]
async fn a_paused_agent_takes_no_work_and_a_pre_empted_one_gets_its_mail_again() {
    let ledger = Ledger::default();
    let swarm = builder(&ledger).start().await.unwrap();
    let (mut events, agent) = (swarm.events(), named(&swarm, "echo", "a").await);
    let settle = || tokio::time::sleep(Duration::from_secs(1));
    swarm.request::<String>("a", "done").await.unwrap();
    assert!(agent.preempt("idle").await.unwrap());
    settle().await;
    agent.pause().await.unwrap();
    swarm.send("a", "stall").await.unwrap();
    settle().await;
    assert_eq!(
        (ledger.lines(), agent.preempt("paused").await.unwrap()),
        (vec!["a: done".into()], false)
    );
    agent.resume().await.unwrap();
    settle().await;
    assert!(agent.preempt("stuck").await.unwrap());
    settle().await;
    assert_eq!(
        (ledger.lines(), agent.inbox().await.unwrap()),
        (vec!["a: done".into(), "a: stall".into()], vec![])
    );
    assert!(
        tokio::time::timeout(Duration::from_secs(1), swarm.idle()).await.is_err(),
        "it stalls again"
    );
    agent.pause().await.unwrap();
    agent.kill().await.unwrap();
    assert!(!agent.preempt("gone").await.unwrap());
    agent.resume().await.unwrap();
    assert_eq!(
        lifecycle(&mut events).join(" ").replace("a ", ""),
        "spawned preempted paused resumed preempted paused killed"
    );
}

#[tokio::test(start_paused = true)]
async fn waking_makes_guards_look_again() {
    #[node]
    fn is_calm(alarm: &AtomicBool) -> bool {
        !alarm.load(Ordering::Relaxed)
    }
    let alarm = Arc::new(AtomicBool::new(false));
    let heard = alarm.clone();
    let guard = Role::tree("guard", move |()| {
        Runner::new(
            tree! { <()> invert { reactive_sequence { is_calm(alarm = heard.clone()), jianmu::nodes::wait_forever() } } },
            (),
        )
    });
    let swarm = Swarm::builder().roles(guard).start().await.unwrap();
    let agent = named(&swarm, "guard", "g").await;
    assert_eq!(waits(&swarm).await, ["`g` waits for nothing that the swarm can bring"]);
    alarm.store(true, Ordering::Relaxed);
    assert_eq!(waits(&swarm).await.len(), 1);
    agent.wake("alarm").await.unwrap();
    agent.join::<()>().await.unwrap();
}

#[role]
fn herald(cx: &Ctx) {
    cx.announce("news", 7);
}

#[tokio::test]
async fn one_stream_has_the_swarms_events_and_its_runners() {
    let swarm = builder(&Ledger::default()).roles(roles![herald]).start().await.unwrap();
    let (mut events, mut other) = (swarm.events(), swarm.events());
    named(&swarm, "herald", "h").await.join::<()>().await.unwrap();
    swarm.announce("own", "x");
    let told = Vec::from_iter(
        std::iter::from_fn(|| events.try_recv()).map(|event| crate::support::untimed(&event)),
    );
    assert_eq!(
        told,
        [
            r#"{"agent":"h","path":"","type":"agent_spawned","role":"herald","parent":null}"#,
            r#"{"agent":"h","path":"herald","type":"custom","name":"news","payload":7}"#,
            r#"{"agent":"h","path":"herald","type":"run_finished","status":"success"}"#,
            r#"{"agent":"h","path":"","type":"agent_ended","error":null}"#,
            r#"{"path":"","type":"custom","name":"own","payload":"x"}"#,
        ]
    );
    drop(events);
    named(&swarm, "deaf", "d").await;
    swarm.send("d", 1).await.unwrap();
    assert!(
        matches!(kinds(&mut other).last(), Some(EventKind::MailSent { to, payload, .. }) if to == "agent `d`" && payload == 1)
    );
}

#[role]
async fn holder(#[bind] token: &Arc<()>) {
    let _held = token.clone();
    std::future::pending().await
}

#[tokio::test(start_paused = true)]
async fn closing_or_dropping_the_swarm_stops_its_agents() {
    for closes in [true, false] {
        let token = Arc::new(());
        let swarm =
            Swarm::builder().roles(roles![holder(token = token.clone())]).start().await.unwrap();
        let agent = named(&swarm, "holder", "h").await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!(Arc::strong_count(&token), 3);
        if closes {
            swarm.close().await;
            assert_eq!(
                (failure(&agent).await, Arc::strong_count(&token)),
                ("the agent `h` was killed".into(), 2)
            );
            assert_eq!(message(swarm.spawn("holder", ()).await), "the swarm is closed");
        }
        drop((swarm, agent));
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!(Arc::strong_count(&token), 1, "nothing of the swarm is left");
    }
}
