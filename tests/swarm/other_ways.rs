//! A restarted agent does not pay by card after it has paid by bank, whether it pays with mail or with children.

use std::time::Duration;

use jianmu::BoxError;
use jianmu::prelude::*;
use jianmu::swarm::{Restart, Role, Spawn};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::attempts::both;
use super::handlers::answer;
use super::{failure, named};
use crate::durable::Ledger;

#[derive(State, Default, Serialize, Deserialize)]
struct Nothing {}

/// Does `what`. A card and a shipment fail the first time.
#[node]
async fn act(what: &str, ledger: &Ledger, cx: &Ctx) -> Result<(), BoxError> {
    let failure = format!("no {what}");
    let work = async |_| {
        let fails = what != "bank" && !ledger.lines().contains(&failure);
        ledger.add(if fails { &failure } else { what });
        if fails { Err("down") } else { Ok(()) }
    };
    Ok(cx.step(what, work).await?)
}

#[role]
async fn pay(how: String, #[bind] ledger: &Ledger, cx: &Ctx) -> Result<(), BoxError> {
    act(&how, ledger, cx).await
}

#[role]
async fn till(#[bind] ledger: &Ledger, cx: &Ctx) -> Result<(), BoxError> {
    loop {
        let mail = cx.receive().await?;
        act(&mail.payload::<String>()?, ledger, cx).await?;
        if mail.is_request() {
            cx.reply(&mail, ()).await?;
        }
    }
}

/// Pays by card in the way `first`, or else by bank in the way `second`, and ships.
#[role]
async fn shop(
    first: String,
    second: String,
    #[bind] ledger: &Ledger,
    cx: &Ctx,
) -> Result<(), BoxError> {
    let has_paid = match &*first {
        "step" => act("card", ledger, cx).await.is_ok(),
        "request" => cx.request::<()>("till", "card").await.is_ok(),
        _ => cx.spawn_with(Spawn::new("pay", "card").attached()).await?.join::<()>().await.is_ok(),
    };
    match &*second {
        _ if has_paid => {}
        "step" => act("bank", ledger, cx).await?,
        "request" => cx.request("till", "bank").await?,
        _ => cx.spawn_with(Spawn::new("pay", "card").attached()).await?.join().await?,
    }
    act("ship", ledger, cx).await
}

#[role]
async fn collector(cx: &Ctx) -> Result<(), BoxError> {
    #[carry]
    let mut batch = Vec::<u32>::new();
    loop {
        match cx.receive_within(Duration::from_secs(1)).await? {
            Some(mail) => batch.push(mail.payload()?),
            None if batch.is_empty() => {}
            None => return Err("bad mail".into()),
        }
    }
}

async fn swarms() -> [(Swarm, Ledger); 2] {
    both(|ledger| {
        let own = ledger.clone();
        let leaves = Role::tree("leaves", move |_: Value| {
            let tree = tree! { <Nothing> sequence {
                selector { pay(how = "card".to_owned(), ledger = own.clone()), pay(how = "bank".to_owned(), ledger = own.clone()) },
                act(what = "ship", ledger = own.clone()),
            } };
            Runner::new(tree, Nothing {})
        });
        let pay = roles![pay(ledger = ledger.clone())].restart(Restart::never());
        let roles = roles![till(ledger = ledger.clone()), shop(ledger = ledger.clone()), collector];
        Swarm::builder().max_deliveries(1).roles(leaves).roles(pay).roles(roles)
    })
    .await
}

#[tokio::test(start_paused = true)]
async fn any_first_choice_asks_once_and_pays_only_if_the_host_approves() {
    let ways = [
        ("shop", "step", "request"),
        ("shop", "request", "step"),
        ("shop", "request", "request"),
        ("shop", "spawn", "step"),
        ("leaves", "", ""),
    ];
    for (role, first, second) in ways {
        for reply in [Answer::Approve, Answer::Value(Value::Null)] {
            for (swarm, ledger) in swarms().await {
                named(&swarm, "till", "till").await;
                let shop =
                    swarm.spawn(role, json!({ "first": first, "second": second })).await.unwrap();
                let asked = answer(&swarm, reply.clone()).await;
                tokio::time::sleep(Duration::from_secs(9)).await;
                let paid = if reply == Answer::Approve { "card, " } else { "" };
                let story = format!("no card, bank, no ship, {paid}ship");
                assert_eq!(ledger.lines().join(", "), story, "{role} {first} {second}: {asked}");
                shop.join::<Value>().await.unwrap();
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_child_is_not_replaced_unasked_once_a_second_child_has_done_its_job() {
    for (swarm, ledger) in swarms().await {
        let shop =
            swarm.spawn("shop", json!({ "first": "spawn", "second": "spawn" })).await.unwrap();
        answer(&swarm, Answer::Value(Value::Null)).await;
        shop.join::<()>().await.unwrap();
        assert_eq!(ledger.lines(), ["no card", "card", "no ship", "ship"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_denied_spawn_does_not_run_after_a_pre_emption() {
    for (swarm, ledger) in swarms().await {
        let shop =
            swarm.spawn("shop", json!({ "first": "spawn", "second": "step" })).await.unwrap();
        tokio::time::sleep(Duration::from_secs(9)).await;
        shop.pause().await.unwrap();
        answer(&swarm, Answer::Deny("it is paid".into())).await;
        shop.preempt("news").await.unwrap();
        shop.resume().await.unwrap();
        assert!(failure(&shop).await.contains("it is paid"));
        assert_eq!(ledger.lines(), ["no card", "bank", "no ship"]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_carried_batch_of_a_failed_function_becomes_a_dead_letter() {
    for (swarm, _) in swarms().await {
        let agent = named(&swarm, "collector", "collector").await;
        for number in [1, 2] {
            swarm.send("collector", number).await.unwrap();
        }
        failure(&agent).await;
        let [letter] = swarm.dead_letters(None, 9).await.unwrap().try_into().unwrap();
        assert_eq!(*letter.mail.json(), json!({ "batch": [1, 2] }));
    }
}
