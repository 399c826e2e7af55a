//! An error handler may undo a send, so the next attempt does not rely on that send without asking.

use std::time::Duration;

use jianmu::BoxError;
use jianmu::prelude::*;
use jianmu::swarm::{Role, SwarmError};
use serde::{Deserialize, Serialize};

use super::attempts::both;
use super::{builder, dead_letters, failure, named};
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

#[role]
async fn sender(#[bind] ledger: &Ledger, cx: &Ctx) -> Result<(), BoxError> {
    ask_bank("charge", cx).await?;
    if let Err(error) = ship(ledger, cx).await {
        ask_bank("refund", cx).await?;
        return Err(error);
    }
    Ok(())
}

#[role]
async fn billing(cx: &Ctx) -> Result<(), SwarmError> {
    ask_bank("charge", cx).await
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
        let own = ledger.clone();
        let leaf = Role::tree("leaf", move |()| {
            let tree = tree! { <Nothing> catch {
                sequence { billing(), ship(ledger = own.clone()) },
                _ => force_failure { ask_bank(what = "refund") },
            } };
            Runner::new(tree, Nothing {})
        });
        builder(ledger).roles(tree).roles(leaf).roles(roles![
            function(ledger = ledger.clone()),
            sender(ledger = ledger.clone()),
            joiner,
            carrier,
            collector
        ])
    })
    .await
}

/// Answers the one open request, and gives it as text.
pub(super) async fn answer(swarm: &Swarm, answer: Answer) -> String {
    tokio::time::sleep(Duration::from_secs(9)).await;
    let [(agent, request)] = swarm.requests().await.unwrap().try_into().unwrap();
    agent.resolve(request.id(), answer).await.unwrap();
    format!("{} {}", request.name(), request.details())
}

#[tokio::test(start_paused = true)]
async fn a_request_that_a_handler_has_undone_is_put_to_the_host() {
    for role in ["tree", "function", "leaf", "sender"] {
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
async fn a_pre_emption_does_not_answer_for_the_host() {
    for role in ["tree", "function"] {
        for (swarm, ledger) in shops().await {
            named(&swarm, "echo", "bank").await;
            let shop = named(&swarm, role, "shop").await;
            tokio::time::sleep(Duration::from_secs(9)).await;
            shop.preempt("news").await.unwrap();
            answer(&swarm, Answer::Approve).await;
            assert_eq!(ledger.lines(), ["bank: charge", "bank: refund"], "{role}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_the_host_lets_stand_or_denies_is_not_sent_again() {
    for role in ["tree", "function", "leaf", "sender"] {
        for reply in [Answer::Value(true.into()), Answer::Deny("closed".into())] {
            for (swarm, ledger) in shops().await {
                named(&swarm, "echo", "bank").await;
                named(&swarm, role, "shop").await;
                answer(&swarm, reply.clone()).await;
                tokio::time::sleep(Duration::from_secs(9)).await;
                assert_eq!(ledger.lines(), ["bank: charge", "bank: refund"], "{role}");
            }
        }
    }
}

#[role]
async fn carrier() -> Result<(), BoxError> {
    Err(jianmu::Fatal::new("no lorry").into())
}

#[role]
async fn joiner(cx: &Ctx) -> Result<(), BoxError> {
    ask_bank("charge", cx).await?;
    let shipped = cx.spawn("carrier", ()).await?.join::<()>().await;
    ask_bank("refund", cx).await?;
    Ok(shipped.map_err(|error| error.to_string())?)
}

#[tokio::test(start_paused = true)]
async fn what_follows_a_failed_join_is_a_handler() {
    for (swarm, _) in shops().await {
        named(&swarm, "echo", "bank").await;
        named(&swarm, "joiner", "shop").await;
        assert!(answer(&swarm, Answer::Approve).await.contains("charge"));
    }
}

/// Takes up to two pieces at a time, and fails if either is bad.
#[role]
async fn collector(cx: &Ctx) -> Result<(), BoxError> {
    loop {
        let first = cx.receive().await?;
        let second = cx.receive_within(Duration::from_millis(50)).await?;
        if [Some(first), second].iter().flatten().any(|mail| mail.json() == "bad") {
            return Err("bad mail".into());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_keeps_failing_ends_its_agent_and_no_mail_vanishes() {
    for mail in [vec!["a", "b", "bad"], [&["bad"][..], &["a"; 13]].concat()] {
        for (swarm, _) in shops().await {
            let agent = named(&swarm, "collector", "shop").await;
            for text in &mail {
                swarm.send("shop", text).await.unwrap();
            }
            assert!(failure(&agent).await.contains("bad mail"));
            let unfinished = if mail[0] == "bad" { mail.len() } else { 1 };
            assert_eq!(dead_letters(&swarm).await.len(), unfinished);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_mail_of_a_while_that_a_restart_starts_over_stays_in_hand() {
    #[derive(State, Default, Serialize, Deserialize)]
    struct Pair {
        texts: Vec<String>,
    }
    #[node]
    async fn take(texts: &mut Vec<String>, cx: &Ctx) -> Result<(), BoxError> {
        texts.push(cx.receive().await?.payload()?);
        Ok(())
    }
    let role = || {
        Role::tree("pair", |()| {
            let tree = tree! { <Pair> sequence {
                texts = vec![], while texts.len() < 2 { take(&mut texts) }, check(|s| s.texts[1] != "bad"),
            } };
            Runner::new(tree, Pair::default())
        })
    };
    for (swarm, _) in both(|_| Swarm::builder().roles(role())).await {
        let agent = named(&swarm, "pair", "pair").await;
        for text in ["a", "bad", "b"] {
            swarm.send("pair", text).await.unwrap();
        }
        assert_eq!(agent.join::<Pair>().await.unwrap().texts, ["a", "b"]);
        assert_eq!(dead_letters(&swarm).await.len(), 1);
    }
}
