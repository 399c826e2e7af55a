//! Manual mode.

use std::collections::BTreeMap;

use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::swarm::{Role, SwarmError};

use super::{builder, failure, message, named};
use crate::durable::Ledger;

fn statuses<const N: usize>(pairs: [(&str, Status); N]) -> BTreeMap<String, Status> {
    pairs.into_iter().map(|(id, status)| (id.to_owned(), status)).collect()
}

#[tokio::test]
async fn a_step_is_one_tick_and_nothing_runs_between_steps() {
    let ledger = Ledger::default();
    let noted = ledger.clone();
    let laps = Role::tree("laps", move |()| {
        let noted = noted.clone();
        let lap = jianmu::tree::leaf("lap", move |(): &mut ()| {
            noted.add("lap");
            Status::Success
        });
        Runner::new(jianmu::tree::repeat(3, lap), ())
    });
    let swarm = builder(&ledger).roles(laps).manual().start().await.unwrap();
    named(&swarm, "laps", "l").await;
    let echo = named(&swarm, "echo", "e").await;
    swarm.send("e", "hi").await.unwrap();
    tokio::task::yield_now().await;
    assert!(ledger.lines().is_empty());
    assert_eq!(swarm.step_agent("l").unwrap(), Status::Running);
    assert_eq!(
        swarm.step_all().unwrap(),
        statuses([("e", Status::Running), ("l", Status::Running)])
    );
    assert_eq!(swarm.step_agent("l").unwrap(), Status::Success);
    assert_eq!(ledger.lines(), ["lap", "lap", "e: hi", "lap"]);
    assert_eq!(message(swarm.step_agent("l")), "there is no agent `l` that is alive");
    echo.kill().await.unwrap();
    assert_eq!(failure(&echo).await, "the agent `e` was killed");
}

#[role]
async fn caller(cx: &Ctx) -> Result<(), SwarmError> {
    let helper = cx.spawn("echo", ()).await?;
    for word in ["one", "two"] {
        cx.request::<String>(helper.id(), word).await?;
    }
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn running_until_idle_gives_the_same_order_each_time() {
    for store in [None, None, Some(Memory::new())] {
        let ledger = Ledger::default();
        let builder = builder(&ledger).roles(roles![caller]).manual();
        let is_stored = store.is_some();
        let swarm = store
            .into_iter()
            .fold(builder, |builder, store| builder.attach(store, "s"))
            .start()
            .await
            .unwrap();
        named(&swarm, "caller", "a").await;
        named(&swarm, "caller", "b").await;
        assert_eq!(
            swarm.run_until_idle(1).await.unwrap(),
            statuses([("a", Status::Running), ("b", Status::Running)])
        );
        assert!(ledger.lines().is_empty());
        let last = swarm.run_until_idle(200).await.unwrap();
        assert_eq!(
            last,
            statuses([
                ("a", Status::Success),
                ("b", Status::Success),
                ("echo-1", Status::Running),
                ("echo-2", Status::Running)
            ])
        );
        assert_eq!(
            ledger.lines(),
            ["echo-1: one", "echo-2: one", "echo-1: two", "echo-2: two"],
            "stored: {is_stored}"
        );
    }
}

#[tokio::test]
async fn starting_all_ends_manual_mode() {
    let swarm = builder(&Ledger::default()).manual().start().await.unwrap();
    named(&swarm, "echo", "e").await;
    swarm.run_until_idle(9).await.unwrap();
    swarm.start_all().unwrap();
    assert_eq!(swarm.request::<String>("e", "hi").await.unwrap(), "hi");
    assert!(message(swarm.step_agent("e")).contains("run in the background"));
    assert!(swarm.step_all().is_err() && swarm.run_until_idle(1).await.is_err());
    swarm.kill_all().await.unwrap();
    assert!(swarm.agents().await.unwrap().is_empty());
}
