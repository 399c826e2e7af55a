//! `react` is halted at every tick in turn, and what it sends next is always a valid history.

use std::task::Poll;

use jianmu::model::{Message, Role, Scripted};
use jianmu::prelude::*;
use jianmu::tool::{Batching, ToolPolicy};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::{calling, talk};
use crate::durable::Ledger;

/// Takes this many ticks, and writes its start and its end.
async fn work(id: usize, mut ticks: u8, ledger: &Ledger) -> String {
    ledger.add(format!("start {id}"));
    std::future::poll_fn(|_| {
        ticks.checked_sub(1).map_or(Poll::Ready(()), |left| (ticks = left, Poll::Pending).1)
    })
    .await;
    ledger.add(format!("end {id}"));
    format!("result {id}")
}

#[tool(read_only)]
async fn read(id: usize, ticks: u8, #[bind] ledger: &Ledger) -> String {
    work(id, ticks, ledger).await
}

#[tool]
async fn write(id: usize, ticks: u8, #[bind] ledger: &Ledger) -> String {
    work(id, ticks, ledger).await
}

#[tool(approval)]
async fn pay(id: usize, ticks: u8, #[bind] ledger: &Ledger) -> String {
    work(id, ticks, ledger).await
}

/// Each call has one result, directly after its reply, and the result tells the truth.
fn check(history: &[Message], ledger: &[String]) {
    let mut messages = history.iter();
    while let Some(message) = messages.next() {
        assert_ne!(message.role(), Role::Tool, "a result without a call");
        for call in message.tool_calls() {
            let (result, id) =
                (messages.next().expect("a call without a result"), &call.arguments()["id"]);
            let expected = match ["start", "end"]
                .map(|edge| ledger.iter().filter(|line| **line == format!("{edge} {id}")).count())
            {
                [1, 1] => format!("result {id}"),
                [1, 0] => "outcome is unknown".into(),
                [0, 0] if call.name() == "missing" && result.text().contains("no tool") => {
                    "no tool".into()
                }
                [0, 0] => "not run".into(),
                counts => panic!("call {id} ran {counts:?} times"),
            };
            assert!(
                result.call_id() == Some(call.id()) && result.text().contains(&expected),
                "{result:?} should say {expected:?}"
            );
        }
    }
    assert_eq!(history.iter().filter(|message| message.role() == Role::User).count(), 1);
}

/// Halts after `halt_at` ticks, and then runs to the end. Says whether there was anything to halt.
async fn halt_once(replies: &[Vec<(&str, u8)>], batching: Batching, halt_at: usize) -> bool {
    let (ledger, mut ids) = (Ledger::default(), 0..);
    let mut reply = |calls: &[(&str, u8)]| {
        calling(
            calls.iter().map(|(name, ticks)| (*name, json!({ "id": ids.next(), "ticks": ticks }))),
        )
    };
    let script = replies
        .iter()
        .fold(Scripted::new(), |script, calls| script.reply(reply(calls)))
        .text("done")
        .text("done");
    let tools = tools![
        read(ledger = ledger.clone()),
        write(ledger = ledger.clone()),
        pay(ledger = ledger.clone())
    ];
    let mut runner = talk(
        Agent::new(script.clone()).tools(tools).tool_policy(ToolPolicy::new().batching(batching)),
    );
    for tick in 0..1000 {
        runner.state_mut().stop = tick == halt_at;
        if runner.tick() == Status::Success {
            script.requests().iter().for_each(|request| check(request.messages(), &ledger.lines()));
            return tick > halt_at;
        }
        if let Some(request) = runner.requests().pop() {
            runner.resolve(request.id(), Answer::Approve).await.unwrap();
        }
    }
    panic!("it never finished");
}

proptest! {
    #![proptest_config(Config { cases: 60, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn after_a_halt_at_any_tick_each_call_has_one_truthful_result(
        replies in prop::collection::vec(prop::collection::vec((prop::sample::select(vec!["read", "write", "pay", "missing"]), 0..3_u8), 1..5), 1..4),
        batching in prop::sample::select(vec![Batching::Auto, Batching::Serial, Batching::Parallel]),
    ) {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            let mut halt_at = 0;
            while halt_once(&replies, batching, halt_at).await {
                halt_at += 1;
            }
            assert!(halt_at > 3);
        });
    }
}
