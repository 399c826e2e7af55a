//! Profiles, parents, starting again, and steps with an observation.

use jianmu::agent::Budget;
use jianmu::model::{Message, Reply};
use jianmu::prelude::*;
use jianmu::skill::{Skill, SkillSet};
use jianmu::store::Memory;
use jianmu::swarm::{Address, Role, Spawn};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{builder, ids, message, named, waits};
use crate::durable::Ledger;

#[tokio::test]
async fn a_group_and_an_agent_have_profiles() {
    let swarm = builder(&Ledger::default()).start().await.unwrap();
    let order = Spawn::new("deaf", ())
        .id("d")
        .subscribe(Address::group("g"))
        .own_budget(&Budget::new("own").max_tokens(9));
    let agent = swarm.spawn_with(order).await.unwrap();
    let metadata = json!({ "topic": "tides" }).as_object().unwrap().clone();
    swarm.set_group_metadata("g", metadata.clone()).await.unwrap();
    let group = swarm.group("g").await.unwrap().unwrap();
    assert_eq!((&*group.id, group.members, group.metadata), ("g", vec!["d".into()], metadata));
    assert_eq!(swarm.group("other").await.unwrap(), None);
    assert_eq!(agent.profile().budget().map(|budget| budget.tokens_used()), Some(0));
}

#[tokio::test]
async fn a_swarm_starts_again_after_it_is_closed() {
    let builder = builder(&Ledger::default());
    for _ in 0..2 {
        let swarm = builder.clone().start().await.unwrap();
        named(&swarm, "echo", "e").await;
        swarm.request::<String>("e", "hi").await.unwrap();
        swarm.close().await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_host_gives_a_child_its_parent() {
    let ledger = Ledger::default();
    let swarm = builder(&ledger).start().await.unwrap();
    let order = || Spawn::new("deaf", ()).attached();
    assert!(
        message(swarm.spawn_with(order()).await).ends_with("name that agent with `Spawn::parent`")
    );
    assert_eq!(
        message(swarm.spawn_with(order().parent("p")).await),
        "there is no agent `p` that is alive"
    );
    let parent = named(&swarm, "echo", "p").await;
    swarm.spawn_with(order().parent("p")).await.unwrap().kill().await.unwrap();
    swarm.spawn_with(order().parent("p")).await.unwrap();
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    parent.kill().await.unwrap();
    assert_eq!((ledger.lines(), ids(&swarm).await), (vec!["p: was killed".into()], vec![]));
}

#[derive(State, Default, Serialize, Deserialize)]
struct Robot {
    #[state(reset = "step")]
    seen: u32,
    #[state(reset = "step")]
    actions: Vec<u32>,
}

#[node]
fn act(seen: u32, actions: &mut Vec<u32>) -> Status {
    actions.push(seen * 2);
    Status::Running
}

#[tokio::test]
async fn a_step_takes_an_observation_and_its_actions_are_read() {
    let robot = Role::tree("robot", |()| {
        Runner::new(tree! { <Robot> act(seen, &mut actions) }, Robot::default())
    });
    let swarm = Swarm::builder().manual().start().await.unwrap();
    let agent = swarm.spawn_with(Spawn::of(robot.clone(), ()).id("r")).await.unwrap();
    for seen in [1, 4] {
        assert_eq!(
            swarm.step_agent_with("r", move |robot: &mut Robot| robot.seen = seen).unwrap(),
            Status::Running
        );
        assert_eq!(agent.state::<Robot>().await.unwrap().unwrap().actions, [seen * 2]);
    }
    assert!(message(swarm.step_agent_with("r", |(): &mut ()| {})).contains("is no `()`"));
    let stored = Swarm::builder().attach(Memory::new(), "s").start().await.unwrap();
    assert!(message(stored.spawn_with(Spawn::of(robot, ())).await).ends_with("spawn it by name"));
    assert!(waits(&stored).await.is_empty());
}

#[tokio::test]
async fn a_skill_goes_to_the_role_that_it_names() {
    let folder = tempfile::tempdir().unwrap();
    let skills = [("audit", "role: clerk\n"), ("greet", "")].map(|(name, role)| {
        let path = folder.path().join(format!("{name}.md"));
        std::fs::write(
            &path,
            format!("---\nname: {name}\ndescription: About {name}s.\n{role}---\nDo it.\n"),
        )
        .unwrap();
        Skill::load(path).unwrap()
    });
    let model = Model::from_fn(|request| {
        let shown = format!("{request:?}");
        Ok(Reply::new(Message::assistant(
            json!([shown.contains("About audits"), shown.contains("About greets")]).to_string(),
        )))
    });
    let role = |name| Role::agent(name, Agent::new(model.clone()));
    let swarm = Swarm::builder()
        .roles(role("clerk"))
        .roles(role("porter"))
        .skills(SkillSet::from_iter(skills))
        .start()
        .await
        .unwrap();
    for (role, sees) in [("clerk", "[true,true]"), ("porter", "[false,true]")] {
        assert_eq!(swarm.spawn(role, "Go.").await.unwrap().join::<String>().await.unwrap(), sees);
    }
}
