//! An agent that keeps killing its process, and one whose replay fails where it had not.

use std::time::Duration;

use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::{BoxError, StepError};
use tokio::time::sleep;

use super::{builder, dead_letters, failure, named};
use crate::durable::Ledger;

const SECOND: Duration = Duration::from_secs(1);

/// Stands for mail that kills its process: the test drops the swarm whenever this is reached.
#[role]
async fn bomb(#[bind] ledger: &Ledger, cx: &Ctx) -> Result<(), BoxError> {
    let mut seen = Vec::new();
    loop {
        let mail = cx.receive().await?;
        if mail.json() == "poison" {
            ledger.add("died");
            std::future::pending::<()>().await;
        }
        seen.push(mail.json().clone());
        cx.reply(&mail, &seen).await?;
    }
}

#[tokio::test(start_paused = true)]
async fn mail_that_keeps_killing_the_process_becomes_a_dead_letter() {
    let (ledger, store) = (Ledger::default(), Memory::new());
    let stored = Swarm::builder().roles(roles![bomb(ledger = ledger.clone())]).attach(store, "s");
    let mut swarm = stored.clone().start().await.unwrap();
    named(&swarm, "bomb", "b").await;
    for text in ["first", "poison"] {
        swarm.send("b", text).await.unwrap();
    }
    for start in 1.. {
        sleep(SECOND).await;
        if ledger.lines().len() < start {
            break;
        }
        assert!(start < 9, "it dies at every start");
        drop(swarm);
        swarm = stored.clone().start().await.unwrap();
    }
    assert_eq!(
        dead_letters(&swarm).await,
        ["b \"poison\": with this mail in hand, it crashed 5 times in a row; its process died"]
    );
    assert_eq!(swarm.request::<Vec<String>>("b", "last").await.unwrap(), ["first", "last"]);
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_keeps_killing_the_process_is_stuck_until_it_is_resumed() {
    let stored = builder(&Ledger::default()).attach(Memory::new(), "s").max_crashes(2);
    named(&stored.clone().start().await.unwrap(), "deaf", "d").await;
    for _ in 0..5 {
        let _swarm = stored.clone().start().await.unwrap();
        sleep(SECOND).await;
    }
    let swarm = stored.start().await.unwrap();
    let agent = swarm.agent("d").await.unwrap().unwrap();
    assert_eq!(failure(&agent).await, "it crashed 2 times in a row; its process died");
    agent.resume().await.unwrap();
    assert!(tokio::time::timeout(SECOND, agent.join::<()>()).await.is_err());
    agent.kill().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_replay_keeps_an_errors_type_and_blames_no_mail_for_its_lost_source() {
    #[derive(Debug, thiserror::Error)]
    #[error("declined")]
    struct Declined;
    #[role]
    async fn cashier(tests_source: bool, cx: &Ctx) -> Result<(), BoxError> {
        let is_declined = |error: &jianmu::StepFailure| match tests_source {
            true => std::error::Error::source(error).is_some_and(|it| it.is::<Declined>()),
            false => error.is::<Declined>(),
        };
        let mut declined = 0;
        loop {
            let mail = cx.receive().await?;
            match cx.step("card", async |_| Err::<(), BoxError>(Declined.into())).await {
                Err(StepError::Failed(error)) if is_declined(&error) => declined += 1,
                other => other?,
            }
            cx.reply(&mail, declined).await?;
        }
    }
    let stored = Swarm::builder().roles(roles![cashier]).attach(Memory::new(), "s");
    let swarm = stored.clone().start().await.unwrap();
    for (id, tests_source) in [("by-type", false), ("by-source", true)] {
        swarm.spawn_with(jianmu::swarm::Spawn::new("cashier", tests_source).id(id)).await.unwrap();
        for count in 1..=2 {
            assert_eq!(swarm.request::<u32>(id, "pay").await.unwrap(), count);
        }
    }
    swarm.close().await;
    let swarm = stored.start().await.unwrap();
    assert_eq!(swarm.request::<u32>("by-type", "pay").await.unwrap(), 3);
    swarm.send("by-source", "pay").await.unwrap();
    let stuck = swarm.agent("by-source").await.unwrap().unwrap();
    assert!(failure(&stuck).await.contains("it fails at an error that it had handled"));
    assert!(dead_letters(&swarm).await.is_empty());
}
