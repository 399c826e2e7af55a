//! An agent as a tool.

use jianmu::agent::Budget;
use jianmu::model::Scripted;
use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::{EventKind, RequestKind};
use serde_json::json;

use super::{calls_then_reports, failure_of, succeed, talk};
use crate::durable::{Ledger, requests_of};

#[tool]
fn note(#[bind] ledger: &Ledger) -> &'static str {
    ledger.add("note");
    "noted"
}

#[tool(approval)]
fn send(#[bind] ledger: &Ledger) -> &'static str {
    ledger.add("send");
    "sent"
}

fn boss(clerk: Agent) -> Agent {
    Agent::new(calls_then_reports(vec![("clerk", json!({ "task": "Do it." }))]))
        .tools(clerk.into_tool("clerk", "Does things."))
}

fn clerk(calls: &[&'static str], ledger: &Ledger) -> Agent {
    let model = calls_then_reports(calls.iter().map(|name| (*name, json!({}))).collect());
    Agent::new(model).tools(tools![note(ledger = ledger.clone()), send(ledger = ledger.clone())])
}

#[tokio::test]
async fn its_approval_suspends_the_whole_run_which_resumes_at_the_same_place() {
    let (store, ledger) = (Memory::new(), Ledger::default());
    let attach = |budget: &Budget| {
        talk(boss(clerk(&["note", "send"], &ledger)).budget(budget.clone()))
            .attach(store.clone(), "run")
    };
    let request = requests_of(&mut attach(&Budget::new("all")).await.unwrap()).await.remove(0);
    assert!(
        request.kind() == RequestKind::Approval && request.path().ends_with("/run_tools/clerk"),
        "{request:?}"
    );
    store.resolve("run", request.id(), Answer::Approve).await.unwrap();

    let budget = Budget::new("all");
    let mut runner = attach(&budget).await.unwrap();
    succeed(&mut runner).await;
    assert_eq!(
        (runner.state().answer.as_deref(), ledger.lines().join(" ")),
        (Some("noted | sent"), "note send".into())
    );
    assert_eq!(
        (budget.tokens_used(), budget.tool_calls_used()),
        (40, 3),
        "nothing was paid for twice, and nothing forgotten"
    );
}

#[tokio::test]
async fn a_crash_at_any_write_repeats_none_of_its_effects() {
    let finish = async |store: Memory| {
        let ledger = Ledger::default();
        loop {
            let Ok(mut runner) =
                talk(boss(clerk(&["note", "send"], &ledger))).attach(store.clone(), "run").await
            else {
                continue;
            };
            while let Ok(outcome) = runner.run().await {
                let Outcome::Suspended(requests) = outcome else { return ledger.lines().join(" ") };
                for request in requests {
                    let happened = ledger.lines().iter().any(|line| line == request.name());
                    runner
                        .resolve(
                            request.id(),
                            if happened { Answer::Value(json!("done")) } else { Answer::Approve },
                        )
                        .await
                        .unwrap();
                }
            }
        }
    };
    let whole = Memory::new();
    assert_eq!(finish(whole.clone()).await, "note send");
    for (write, fail) in (1..=whole.commits()).flat_map(|write| {
        [Memory::fail_commit, Memory::fail_after_commit].map(|fail| (write, fail))
    }) {
        let store = Memory::new();
        fail(&store, write);
        assert_eq!(finish(store).await, "note send", "write {write}");
    }
}

#[tokio::test]
async fn its_text_streams_under_its_own_path() {
    let mut runner = talk(boss(Agent::new(Scripted::new().text("Done."))));
    let mut events = runner.events();
    succeed(&mut runner).await;
    let speakers: Vec<_> = std::iter::from_fn(|| events.try_recv())
        .filter(|event| matches!(event.kind(), EventKind::Text { .. }))
        .map(|event| event.path().rsplit('/').next().unwrap().to_owned())
        .collect();
    assert_eq!(speakers, ["clerk", "call_model"]);
}

#[tokio::test]
async fn its_failure_is_a_result_and_a_halt_reaches_it() {
    let mut runner = talk(boss(clerk(&["note"], &Ledger::default()).max_rounds(1)));
    succeed(&mut runner).await;
    assert!(
        runner
            .state()
            .answer
            .as_ref()
            .unwrap()
            .starts_with("Error: the model gave no answer in 1 rounds")
    );

    let mut runner = talk(boss(clerk(&["send"], &Ledger::default())));
    requests_of(&mut runner).await;
    runner.state_mut().stop = true;
    failure_of(&mut runner).await;
    assert!(runner.requests().is_empty());
}
