//! Direct, group and topic mail; requests; full mailboxes; dead letters.

use std::time::Duration;

use jianmu::prelude::*;
use jianmu::swarm::{Address, Restart, Spawn, SwarmError};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{builder, dead_letters, message, named, waits};
use crate::durable::Ledger;

#[role]
async fn crier(to: Address, cx: &Ctx) -> Result<(), SwarmError> {
    cx.me()?.subscribe(to.clone()).await?;
    cx.send(to, "hear").await.map(drop)
}

#[tokio::test(start_paused = true)]
async fn groups_and_topics_reach_their_present_members_but_not_the_sender() {
    let (ledger, group) = (Ledger::default(), Address::group("g"));
    let swarm = builder(&ledger).roles(roles![crier]).start().await.unwrap();
    let a =
        swarm.spawn_with(Spawn::new("echo", ()).id("a").subscribe(group.clone())).await.unwrap();
    let b = named(&swarm, "echo", "b").await;
    let first = swarm.send(group.clone(), "early").await.unwrap();
    b.subscribe(group.clone()).await.unwrap();
    b.subscribe(Address::topic("g")).await.unwrap();
    swarm.spawn("crier", &group).await.unwrap().join::<()>().await.unwrap();
    a.unsubscribe(group.clone()).await.unwrap();
    assert!(swarm.send(group.clone(), "late").await.unwrap() > first);
    swarm.send(Address::topic("g"), "").await.unwrap();
    swarm.send(Address::topic("nobody's"), "lost").await.unwrap();
    waits(&swarm).await;
    let of =
        |id: &str| Vec::from_iter(ledger.lines().into_iter().filter(|line| line.starts_with(id)));
    assert_eq!(
        (of("a"), of("b")),
        (
            vec!["a: early".into(), "a: hear".into()],
            vec!["b: hear".into(), "b: late".into(), "b: ".into()]
        )
    );
    assert!(dead_letters(&swarm).await.is_empty());

    b.kill().await.unwrap();
    assert_eq!(message(swarm.send(group, "x").await), "there is no group `g`");
    assert_eq!(message(swarm.send("b", "x").await), "there is no agent `b` that is alive");
}

#[tokio::test(start_paused = true)]
async fn an_oversized_or_deep_message_is_refused_and_not_sent() {
    let ledger = Ledger::default();
    let swarm = builder(&ledger).start().await.unwrap();
    named(&swarm, "echo", "a").await;
    assert!(matches!(
        swarm.send("a", "x".repeat(256 << 10)).await,
        Err(SwarmError::TooLarge { .. })
    ));
    let deep = (0..65).fold(Value::Null, |inner, _| json!([inner]));
    assert_eq!(message(swarm.send("a", deep).await), "the message nests more than 64 levels deep");
    waits(&swarm).await;
    assert!(ledger.lines().is_empty());
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Quote {
    cents: u32,
}

#[role]
async fn seller(cx: &Ctx) -> Result<(), jianmu::BoxError> {
    let (first, second) = (cx.receive().await?, cx.receive().await?);
    cx.send(first.from().unwrap(), "an aside").await?;
    for mail in [second, first] {
        cx.reply(&mail, Quote { cents: mail.payload::<u32>()? * 10 }).await?;
    }
    Ok(())
}

#[role]
async fn buyer(cx: &Ctx) -> Result<(Quote, Quote, String), jianmu::BoxError> {
    let (one, two) = tokio::try_join!(cx.request("seller", 1), cx.request("seller", 2))?;
    Ok((one, two, cx.receive().await?.payload()?))
}

#[tokio::test(flavor = "multi_thread")]
async fn replies_find_their_requests_in_any_order_and_other_mail_waits() {
    let swarm =
        Swarm::builder().roles(roles![seller, buyer]).mailbox_capacity(2).start().await.unwrap();
    named(&swarm, "seller", "seller").await;
    let got: (Quote, Quote, String) = named(&swarm, "buyer", "buyer").await.join().await.unwrap();
    assert_eq!(got, (Quote { cents: 10 }, Quote { cents: 20 }, "an aside".into()));
}

#[role]
async fn counter(to: &str, count: u32, cx: &Ctx) -> Result<(), SwarmError> {
    for number in 0..count {
        cx.send(to, number.to_string()).await?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_sender_that_collects_its_replies_later_does_not_deadlock() {
    #[role]
    async fn mirror(cx: &Ctx) -> Result<(), SwarmError> {
        loop {
            cx.reply(&cx.receive().await?, ()).await?;
        }
    }
    let roles = roles![counter, mirror];
    let swarm = Swarm::builder().roles(roles).mailbox_capacity(2).start().await.unwrap();
    named(&swarm, "mirror", "mirror").await;
    let sender = swarm.spawn("counter", json!({ "to": "mirror", "count": 9 })).await.unwrap();
    tokio::time::timeout(Duration::from_secs(9), sender.join::<()>()).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_full_mailbox_holds_its_sender_back_and_loses_nothing() {
    let ledger = Ledger::default();
    let swarm = builder(&ledger).roles(roles![counter]).mailbox_capacity(3).start().await.unwrap();
    let reader = named(&swarm, "echo", "r").await;
    reader.pause().await.unwrap();
    let writer = swarm
        .spawn_with(Spawn::new("counter", json!({ "to": "r", "count": 250 })).id("w"))
        .await
        .unwrap();
    assert_eq!(
        waits(&swarm).await,
        ["`r` waits for the host to resume it", "`w` waits for room in the mailbox of `r`"]
    );
    assert!(tokio::time::timeout(Duration::from_secs(1), swarm.send("r", "host")).await.is_err());
    reader.resume().await.unwrap();
    writer.join::<()>().await.unwrap();
    waits(&swarm).await;
    assert_eq!(ledger.lines(), Vec::from_iter((0..250).map(|number| format!("r: {number}"))));
}

#[role]
async fn tally(senders: usize, count: u32, cx: &Ctx) -> Result<(), jianmu::BoxError> {
    let mut next = std::collections::HashMap::<String, u32>::new();
    for _ in 0..senders * count as usize {
        let mail = cx.receive().await?;
        let expected = next.entry(mail.from().unwrap().into()).or_default();
        assert_eq!(mail.payload::<String>()?, expected.to_string());
        *expected += 1;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn many_senders_keep_their_order_across_threads() {
    let swarm = Swarm::builder()
        .roles(roles![counter, tally])
        .restart(Restart::never())
        .mailbox_capacity(8)
        .start()
        .await
        .unwrap();
    let reader = swarm.spawn("tally", json!({ "senders": 20, "count": 500 })).await.unwrap();
    for _ in 0..20 {
        swarm.spawn("counter", json!({ "to": reader.id(), "count": 500 })).await.unwrap();
    }
    reader.join::<()>().await.unwrap();
    assert!(waits(&swarm).await.is_empty() && dead_letters(&swarm).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn mail_that_keeps_failing_is_set_aside_and_blocks_no_other() {
    let ledger = Ledger::default();
    let swarm = builder(&ledger).restart(Restart::on_failure().max(0)).start().await.unwrap();
    named(&swarm, "echo", "a").await;
    swarm.send("a", "boom").await.unwrap();
    assert_eq!(
        message(swarm.request::<String>("a", "bad").await),
        "the agent `a` did not reply: it failed 3 times on this mail: cannot read it"
    );
    assert_eq!(swarm.request::<String>("a", "fine").await.unwrap(), "fine");
    assert_eq!(ledger.lines().join(" ").replace("a: ", ""), "boom bad fine");
    assert_eq!(
        dead_letters(&swarm).await,
        [
            "a \"boom\": it failed 3 times on this mail: it panicked: it blew up",
            "a \"bad\": it failed 3 times on this mail: cannot read it"
        ]
    );
    assert_eq!(swarm.dead_letters(Some("a"), 1).await.unwrap()[0].mail.json(), "bad");
    assert!(swarm.dead_letters(Some("b"), 9).await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn mail_that_an_agent_leaves_becomes_dead_letters_and_ends_its_requests() {
    let swarm = builder(&Ledger::default()).start().await.unwrap();
    let agent = named(&swarm, "echo", "a").await;
    swarm.send("a", "stall").await.unwrap();
    let kill = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        agent.kill().await.unwrap();
    };
    let (asked, ()) = tokio::join!(swarm.request::<String>("a", "unread"), kill);
    assert_eq!(message(asked), "the agent `a` did not reply: it was killed");
    assert_eq!(
        dead_letters(&swarm).await,
        ["a \"stall\": its recipient was killed", "a \"unread\": its recipient was killed"]
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn mail_that_races_an_agents_end_is_handled_refused_or_set_aside_once() {
    let ledger = Ledger::default();
    let swarm = builder(&ledger).start().await.unwrap();
    for round in 0..200 {
        let (id, before) = (format!("a{round}"), ledger.lines().len());
        let agent = named(&swarm, "echo", &id).await;
        let mut accepted = 0;
        while swarm.send(&id, if accepted == 2 { "stop" } else { "x" }).await.is_ok() {
            accepted += 1;
        }
        agent.join::<String>().await.unwrap();
        let dead = swarm.dead_letters(Some(&id), usize::MAX).await.unwrap().len();
        assert_eq!((ledger.lines().len() - before, dead), (3, accepted - 3));
    }
}
