//! Swarms.

use jianmu::EventKind;
use jianmu::model::Scripted;
use jianmu::prelude::*;
use jianmu::swarm::Role;

#[role]
async fn sleeper() {
    std::future::pending().await
}

#[tokio::test]
async fn an_empty_list_of_given_tools_gives_a_role_none() {
    let script = Scripted::new().text("Done.");
    let role = Role::agent("clerk", Agent::new(script.clone())).given_tools(&[]);
    let swarm = Swarm::builder().roles(role).start().await.unwrap();
    swarm.spawn("clerk", "File it.").await.unwrap().join::<String>().await.unwrap();
    assert!(script.requests()[0].tools().is_empty());
}

#[tokio::test(start_paused = true)]
async fn waking_and_pre_empting_are_events_with_the_hosts_reason() {
    let swarm = Swarm::builder().roles(roles![sleeper]).start().await.unwrap();
    let agent = swarm.spawn("sleeper", ()).await.unwrap();
    let mut events = swarm.events();
    agent.wake("morning").await.unwrap();
    agent.preempt("new orders").await.unwrap();
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;

    let mut told = Vec::new();
    while let Some(event) = events.try_recv() {
        match event.kind() {
            EventKind::AgentWoken { reason, .. } => told.push(format!("woken: {reason}")),
            EventKind::AgentPreempted { reason, .. } => told.push(format!("pre-empted: {reason}")),
            _ => {}
        }
    }
    assert_eq!(told, ["woken: morning", "pre-empted: new orders"]);
}

#[tokio::test]
async fn restoring_a_snapshot_with_no_store_gives_false_and_keeps_the_agents() {
    let swarm = Swarm::builder().roles(roles![sleeper]).start().await.unwrap();
    let agent = swarm.spawn("sleeper", ()).await.unwrap();
    assert!(!swarm.restore_snapshot("before").await.unwrap());
    assert!(agent.is_alive().await.unwrap());
}
