//! A stored agent that only waits leaves memory, and comes back for what it waits for.

use std::sync::Arc;
use std::time::Duration;

use jianmu::BoxError;
use jianmu::nodes::wait;
use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::swarm::{Role, Spawn};
use tokio::time::{Instant, sleep};

use super::{builder, named, waits};
use crate::durable::Ledger;

const SECOND: Duration = Duration::from_secs(1);

/// Has a clone of `token` while it is in memory.
#[role]
async fn waiter(what: &str, #[bind] token: &Arc<()>, cx: &Ctx) -> Result<String, BoxError> {
    let _token = token.clone();
    Ok(match what {
        "mail" => cx.receive().await?.payload()?,
        "reply" => cx.request("e", "a reply").await?,
        "end" => cx.agent("e").await?.unwrap().join().await?,
        _ => cx.question("word", "Which?").await?,
    })
}

#[tokio::test(start_paused = true)]
async fn whatever_it_waits_for_it_leaves_memory_and_is_woken() {
    let token = Arc::new(());
    let stored = builder(&Ledger::default())
        .roles(roles![waiter(token = token.clone())])
        .attach(Memory::new(), "s");
    let swarm = stored.clone().start().await.unwrap();
    named(&swarm, "echo", "e").await.pause().await.unwrap();
    let (kinds, in_roles) = (["mail", "reply", "end", "answer"], Arc::strong_count(&token));
    for what in kinds {
        swarm.spawn_with(Spawn::new("waiter", what).id(what)).await.unwrap();
    }
    let before = waits(&swarm).await;
    assert_eq!(Arc::strong_count(&token), in_roles + kinds.len());
    sleep(2 * SECOND).await;
    assert_eq!((Arc::strong_count(&token), &waits(&swarm).await), (in_roles, &before));
    drop(swarm);

    let swarm = stored.start().await.unwrap();
    assert_eq!(waits(&swarm).await, before);
    let agent = async |id| swarm.agent(id).await.unwrap().unwrap();
    let [(asker, request)] = swarm.requests().await.unwrap().try_into().unwrap();
    asker.resolve(request.id(), Answer::Value("a word".into())).await.unwrap();
    swarm.send("mail", "a letter").await.unwrap();
    swarm.send("e", "stop").await.unwrap();
    agent("e").await.resume().await.unwrap();
    for (id, result) in kinds.into_iter().zip(["a letter", "a reply", "stopped", "a word"]) {
        assert_eq!(agent(id).await.join::<String>().await.unwrap(), result);
    }
}

#[tokio::test(start_paused = true)]
async fn a_timer_wakes_a_parked_agent() {
    let (store, start) = (Memory::new(), Instant::now());
    let sleeper =
        Role::tree("sleeper", |()| Runner::new(tree! { <()> wait(duration = 3600 * SECOND) }, ()));
    let swarm = Swarm::builder().roles(sleeper).attach(store.clone(), "s").start().await.unwrap();
    let agent = named(&swarm, "sleeper", "a").await;
    sleep(2 * SECOND).await;
    drop(store.hold(&agent.run_id().unwrap()).await.expect("it is parked"));
    assert!(waits(&swarm).await.is_empty());
    assert_eq!((start.elapsed().as_secs() + 30) / 60, 60);
}

#[tokio::test(start_paused = true)]
async fn a_parked_agent_is_pre_empted_and_killed() {
    let (ledger, store) = (Ledger::default(), Memory::new());
    let swarm = builder(&ledger).attach(store.clone(), "s").start().await.unwrap();
    let agent = named(&swarm, "echo", "e").await;
    swarm.send("e", "once").await.unwrap();
    sleep(2 * SECOND).await;
    assert!(agent.preempt("why not").await.unwrap());
    sleep(2 * SECOND).await;
    agent.kill().await.unwrap();
    assert_eq!(ledger.lines(), ["e: once"]);
    let records = store.records("swarm/").await.unwrap();
    assert_eq!(
        Vec::from_iter(records.iter().map(|(key, _)| key)),
        [r#"swarm/"s"/ended/"e""#, r#"swarm/"s"/head/"""#]
    );
}
