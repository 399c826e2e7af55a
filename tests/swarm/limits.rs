//! The caps, the shared budget, and saying who waits for whom.

use std::time::Duration;

use jianmu::EventKind;
use jianmu::agent::Budget;
use jianmu::model::{Message, Reply};
use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::swarm::{Mail, Restart, Role, Spawn, SwarmError, receive_mail};
use serde::{Deserialize, Serialize};

use super::{builder, failure, kinds, message, named, waits};
use crate::agent::usage;
use crate::durable::Ledger;

#[role]
async fn polite(greets: Option<String>, cx: &Ctx) -> Result<(), SwarmError> {
    if let Some(other) = greets {
        cx.send(other, "hello").await?;
    }
    loop {
        cx.reply(&cx.receive().await?, "thank you").await?;
    }
}

#[tokio::test]
async fn two_agents_that_answer_each_other_for_ever_meet_max_hops() {
    let swarm = Swarm::builder().roles(roles![polite]).start().await.unwrap();
    let mut events = swarm.events();
    named(&swarm, "polite", "a").await;
    let b = swarm.spawn("polite", "a").await.unwrap();
    assert_eq!(
        failure(&b).await,
        "the agent `polite-1` failed: the swarm's limit `max_hops` of 100 is reached"
    );
    let kinds = kinds(&mut events);
    assert_eq!(kinds.iter().filter(|kind| matches!(kind, EventKind::MailSent { .. })).count(), 100);
    assert!(
        kinds.iter().any(
            |kind| matches!(kind, EventKind::LimitReached { limit, .. } if limit == "max_hops")
        )
    );
}

#[role]
async fn patient(cx: &Ctx) -> Result<(), SwarmError> {
    for _ in 0..10 {
        cx.request::<String>("e", "next").await?;
    }
    Ok(())
}

#[tokio::test]
async fn awaited_replies_add_no_hops() {
    let ledger = Ledger::default();
    let swarm = builder(&ledger).roles(roles![patient]).max_hops(2).start().await.unwrap();
    named(&swarm, "echo", "e").await;
    named(&swarm, "patient", "p").await.join::<()>().await.unwrap();
    assert_eq!(ledger.lines().len(), 10);
}

#[role]
async fn breeder(way: &str, cx: &Ctx) -> Result<(), SwarmError> {
    loop {
        match way {
            "deep" => cx.spawn("breeder", way).await?.join().await?,
            "wide" => drop(cx.spawn("deaf", ()).await?),
            "long" => cx.spawn("breeder", "end").await?.join().await?,
            _ => return Ok(()),
        }
    }
}

#[tokio::test]
async fn an_agent_that_spawns_for_ever_meets_a_named_limit() {
    for (way, limit) in [
        ("deep", "`max_depth` of 16"),
        ("wide", "`max_agents` of 50"),
        ("long", "`max_spawns` of 200"),
    ] {
        let swarm = builder(&Ledger::default())
            .roles(roles![breeder])
            .max_agents(50)
            .max_spawns(200)
            .start()
            .await
            .unwrap();
        let mut events = swarm.events();
        let said = failure(&swarm.spawn("breeder", way).await.unwrap()).await;
        assert!(said.ends_with(&format!("the swarm's limit {limit} is reached")), "{said}");
        assert!(
            !kinds(&mut events)
                .iter()
                .any(|kind| matches!(kind, EventKind::AgentRestarting { .. }))
        );
    }
}

fn thinker() -> Role {
    Role::agent(
        "thinker",
        Agent::new(Model::from_fn(|_| {
            Ok(Reply::new(Message::assistant("hm")).with_usage(usage(7, 3)))
        })),
    )
}

#[tokio::test(start_paused = true)]
async fn neither_spawning_nor_restarting_nor_a_new_process_refills_the_budget() {
    let store = Memory::new();
    let start = async || {
        let budget = Budget::new("team").max_tokens(30);
        (
            Swarm::builder()
                .roles(thinker())
                .budget(budget.clone())
                .attach(store.clone(), "s")
                .start()
                .await
                .unwrap(),
            budget,
        )
    };
    let (swarm, _) = start().await;
    for _ in 0..2 {
        swarm.spawn("thinker", "why?").await.unwrap().join::<String>().await.unwrap();
    }
    drop(swarm);
    let (swarm, budget) = start().await;
    assert_eq!(budget.tokens_used(), 20);
    swarm.spawn("thinker", "why?").await.unwrap().join::<String>().await.unwrap();
    assert!(
        failure(&swarm.spawn("thinker", "why?").await.unwrap())
            .await
            .ends_with("the budget `team` is spent: 30 of 30 tokens")
    );
}

#[tokio::test(start_paused = true)]
async fn what_an_agent_has_spent_is_stored_before_its_next_effect() {
    /// Notes what the store says that the swarm has spent.
    #[tool]
    async fn audit(#[bind] store: &Memory, #[bind] ledger: &Ledger) {
        for (_, spent) in store.records(r#"swarm/"s"/budget/"#).await.unwrap() {
            ledger.add(String::from_utf8(spent).unwrap());
        }
    }
    let (store, ledger) = (Memory::new(), Ledger::default());
    let model = Model::from_fn(|_| {
        Ok(crate::agent::calling([("audit", serde_json::json!({}))]).with_usage(usage(7, 3)))
    });
    let agent =
        Agent::new(model).tools(tools![audit(store = store.clone(), ledger = ledger.clone())]);
    let builder = Swarm::builder().roles(Role::agent("busy", agent));
    let builder = builder.budget(Budget::new("team").max_tokens(10)).attach(store, "s");
    let swarm = builder.start().await.unwrap();
    failure(&swarm.spawn("busy", "go").await.unwrap()).await;
    assert_eq!(ledger.lines(), [r#"{"input":7,"output":3,"tool_calls":1}"#]);
}

#[tokio::test(start_paused = true)]
async fn an_agents_own_budget_is_for_each_of_its_runs() {
    let model = Model::from_fn(|_| {
        Ok(crate::agent::calling([("list_agents", serde_json::json!({}))]).with_usage(usage(7, 3)))
    });
    let swarm =
        Swarm::builder().roles(Role::agent("busy", Agent::new(model))).start().await.unwrap();
    let order = Spawn::new("busy", "go").own_budget(&Budget::new("own").max_tokens(20));
    for _ in 0..2 {
        assert!(
            failure(&swarm.spawn_with(order.clone()).await.unwrap())
                .await
                .ends_with("the budget `own` is spent: 20 of 20 tokens")
        );
    }
}

#[role]
async fn stubborn(other: &str, cx: &Ctx) -> Result<(), SwarmError> {
    cx.receive().await?;
    cx.request(other, "you first").await
}

#[tokio::test(start_paused = true)]
async fn a_deadlock_is_told_with_who_waits_for_whom() {
    let swarm = Swarm::builder().roles(roles![stubborn]).start().await.unwrap();
    for (id, other) in [("a", "b"), ("b", "a")] {
        swarm.spawn_with(Spawn::new("stubborn", other).id(id)).await.unwrap();
    }
    assert_eq!(waits(&swarm).await, ["`a` waits for mail", "`b` waits for mail"]);
    let mut events = swarm.events();
    swarm.send("a", "go").await.unwrap();
    let told = loop {
        if let EventKind::SwarmIdle { waits, .. } = events.recv().await.unwrap().kind() {
            break waits.clone();
        }
    };
    assert_eq!(told, ["`a` waits for a reply from `b`", "`b` waits for a reply from `a`"]);
}

#[tokio::test(start_paused = true)]
async fn a_timer_or_other_work_beside_a_wait_is_not_idle() {
    #[derive(State, Default, Serialize, Deserialize)]
    struct Post {
        mail: Option<Mail>,
    }
    #[node]
    async fn work() {
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
    let timed = Role::tree("timed", |()| {
        Runner::new(
            tree! { <Post> force_success { timeout(Duration::from_secs(5)) { receive_mail() -> mail } } },
            Post::default(),
        )
    });
    let busy = Role::tree("busy", |()| {
        Runner::new(tree! { <Post> parallel { receive_mail() -> mail, work() } }, Post::default())
    });
    for (role, left) in [("timed", 0), ("busy", 1)] {
        let swarm = Swarm::builder()
            .roles(timed.clone())
            .roles(busy.clone())
            .restart(Restart::never())
            .start()
            .await
            .unwrap();
        let start = tokio::time::Instant::now();
        named(&swarm, role, "a").await;
        assert_eq!((waits(&swarm).await.len(), start.elapsed().as_secs()), (left, 5));
    }
}

#[tokio::test]
async fn settings_are_checked_at_the_start() {
    assert!(
        message(Swarm::builder().mailbox_capacity(0).start().await)
            .contains("`mailbox_capacity` must be at least 1")
    );
    assert!(message(Swarm::builder().max_deliveries(0).start().await).contains("`max_deliveries`"));
    assert!(
        message(Swarm::builder().swarm_tools(&["send"]).start().await)
            .starts_with("there is no tool named `send`")
    );
}

#[tokio::test]
async fn a_request_to_oneself_is_refused() {
    let swarm =
        Swarm::builder().roles(roles![patient]).restart(Restart::never()).start().await.unwrap();
    assert!(
        failure(&named(&swarm, "patient", "e").await)
            .await
            .ends_with("`e` cannot wait for its own reply")
    );
}

#[tokio::test(start_paused = true)]
async fn a_tool_call_whose_commit_fails_counts_once_against_the_swarms_budget() {
    /// Pays.
    #[tool(idempotent)]
    fn pay(#[bind] ledger: &Ledger) {
        ledger.add("paid");
    }
    #[derive(State, Default, Serialize, Deserialize)]
    struct Empty {}
    for commit in 2..=5 {
        let (store, ledger) = (Memory::new(), Ledger::default());
        let start = async || {
            let (budget, ledger) = (Budget::new("team").max_tool_calls(2), ledger.clone());
            let tree = move |()| {
                Runner::new(tree! { <Empty> repeat(2) { pay(ledger = ledger.clone()) } }, Empty {})
            };
            let builder = Swarm::builder().roles(Role::tree("payer", tree)).budget(budget.clone());
            (builder.attach(store.clone(), "s").start().await.unwrap(), budget)
        };
        let (swarm, _) = start().await;
        store.fail_commit(commit);
        swarm.spawn_with(Spawn::new("payer", ()).id("p")).await.unwrap();
        tokio::time::sleep(Duration::from_millis(1)).await;
        drop(swarm);
        let (swarm, budget) = start().await;
        swarm.agent("p").await.unwrap().unwrap().join::<serde_json::Value>().await.unwrap();
        assert_eq!(budget.tool_calls_used(), 2, "commit {commit}");
    }
}

#[role]
async fn mirror(cx: &Ctx) -> Result<(), SwarmError> {
    loop {
        let mail = cx.receive().await?;
        cx.send(mail.from().unwrap_or("m2"), mail.json()).await?;
    }
}

#[role]
async fn boss(cx: &Ctx) -> Result<(), SwarmError> {
    cx.receive().await?;
    for job in 0..200 {
        cx.send("m1", job).await?;
        cx.receive().await?;
    }
    Ok(())
}

#[role]
async fn foreman(cx: &Ctx) -> Result<(), SwarmError> {
    cx.receive().await?;
    let (helper, mut jobs) = (cx.spawn("mirror", ()).await?, vec![(); 200]);
    while let Some(job) = jobs.pop() {
        cx.send(helper.id(), job).await?;
        cx.receive().await?;
    }
    Ok(())
}

#[tokio::test]
async fn handing_out_jobs_is_no_chain_of_hops_and_an_echo_is() {
    let swarm = Swarm::builder().roles(roles![mirror, boss, foreman]).start().await.unwrap();
    let mirrors = [named(&swarm, "mirror", "m1").await, named(&swarm, "mirror", "m2").await];
    for role in ["boss", "foreman"] {
        let lead = named(&swarm, role, role).await;
        swarm.send(role, "go").await.unwrap();
        lead.join::<()>().await.unwrap();
    }
    swarm.send("m1", "for ever").await.unwrap();
    assert!(failure(&mirrors[1]).await.ends_with("`max_hops` of 100 is reached"));
}
