//! An error handler may undo a send, so the next attempt does not rely on that send without asking.

use std::time::Duration;

use jianmu::BoxError;
use jianmu::prelude::*;
use jianmu::swarm::{Role, SwarmError};
use serde::{Deserialize, Serialize};

use super::attempts::both;
use super::{builder, failure, named};
use crate::durable::Ledger;

#[derive(State, Default, Serialize, Deserialize)]
struct Nothing {}

#[node]
async fn ask_bank(what: &str, cx: &Ctx) -> Result<(), SwarmError> {
    cx.request::<String>("bank", what).await.map(drop)
}

/// Fails until there have been three charges.
#[node]
async fn ship(ledger: &Ledger, cx: &Ctx) -> Result<(), BoxError> {
    let charges = ledger.lines().iter().filter(|line| line.ends_with("charge")).count();
    Ok(cx.step("ship", async |_| if charges < 3 { Err("no carrier") } else { Ok(()) }).await?)
}

#[role]
async fn function(#[bind] ledger: &Ledger, cx: &Ctx) -> Result<(), BoxError> {
    ask_bank("charge", cx).await?;
    if let Err(error) = ship(ledger, cx).await {
        let refund = async |_| {
            ledger.add("bank: refund");
            Ok::<_, String>(())
        };
        cx.step("refund", refund).await?;
        return Err(error);
    }
    Ok(())
}

async fn shops() -> [(Swarm, Ledger); 2] {
    both(|ledger| {
        let own = ledger.clone();
        let tree = Role::tree("tree", move |()| {
            let tree = tree! { <Nothing> catch {
                sequence { ask_bank(what = "charge"), ship(ledger = own.clone()) },
                _ => force_failure { ask_bank(what = "refund") },
            } };
            Runner::new(tree, Nothing {})
        });
        builder(ledger).roles(tree).roles(roles![function(ledger = ledger.clone())])
    })
    .await
}

/// Answers the one open request, and gives it as text.
async fn answer(swarm: &Swarm, answer: Answer) -> String {
    tokio::time::sleep(Duration::from_secs(9)).await;
    let [(agent, request)] = swarm.requests().await.unwrap().try_into().unwrap();
    agent.resolve(request.id(), answer).await.unwrap();
    format!("{} {}", request.name(), request.details())
}

#[tokio::test(start_paused = true)]
async fn a_request_that_a_handler_has_undone_is_put_to_the_host() {
    for role in ["tree", "function"] {
        for (swarm, ledger) in shops().await {
            named(&swarm, "echo", "bank").await;
            let shop = named(&swarm, role, "shop").await;
            for what in ["charge", "refund", "charge"] {
                let asked = answer(&swarm, Answer::Approve).await;
                assert!(asked.contains(what), "{role}: {asked}");
            }
            shop.join::<serde_json::Value>().await.unwrap();
            let done = ["charge", "refund", "charge", "refund", "charge"];
            assert_eq!(ledger.lines(), done.map(|what| format!("bank: {what}")), "{role}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_the_host_lets_stand_or_denies_is_not_sent_again() {
    for role in ["tree", "function"] {
        for reply in [Answer::Value(true.into()), Answer::Deny("closed".into())] {
            for (swarm, ledger) in shops().await {
                named(&swarm, "echo", "bank").await;
                let shop = named(&swarm, role, "shop").await;
                answer(&swarm, reply.clone()).await;
                failure(&shop).await;
                assert_eq!(ledger.lines(), ["bank: charge", "bank: refund"], "{role}");
            }
        }
    }
}
