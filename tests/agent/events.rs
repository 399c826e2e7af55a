//! The stream of events.

use jianmu::model::{ModelError, ModelErrorKind, Scripted, ToolCall};
use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::tool::{ToolPolicy, Verdict};
use jianmu::{Event, EventKind, Events};
use serde_json::{Value, json};

use super::{Talk, calls_then_reports, failure_of, succeed, talk};

#[tool]
fn add(a: i32, b: i32) -> i32 {
    a + b
}

fn as_json(events: &mut Events) -> Vec<Value> {
    let checked = |event: Event| {
        let json = serde_json::to_value(&event).unwrap();
        assert_eq!(serde_json::from_value::<Event>(json.clone()).unwrap(), event);
        json
    };
    std::iter::from_fn(|| events.try_recv()).map(checked).collect()
}

#[tokio::test]
async fn a_turn_is_told_in_order_with_paths_and_usage() {
    let mut runner = talk(
        Agent::new(calls_then_reports(vec![("add", json!({ "a": 2, "b": 3 }))])).tools(tools![add]),
    );
    let mut events = runner.events();
    succeed(&mut runner).await;
    let (nodes, events): (Vec<_>, Vec<_>) =
        as_json(&mut events).into_iter().partition(|event| event["type"] == "node_finished");
    let kinds: Vec<_> = events.iter().map(|event| event["type"].as_str().unwrap()).collect();
    assert_eq!(
        kinds.join(" "),
        "model_started model_finished tool_started tool_finished model_started text model_finished run_finished"
    );
    assert_eq!(
        (&events[1]["input_tokens"], &events[1]["calls"], &events[2]["arguments"]["b"]),
        (&json!(7), &json!(1), &json!(3))
    );
    assert_eq!(
        (&events[3]["result"], &events[3]["path"]),
        (&json!("5"), &json!("reactive_sequence/react/sequence/rounds/sequence/run_tools"))
    );
    assert_eq!(
        nodes.last().map(|last| json!([last["type"], last["path"], last["status"]])),
        Some(json!(["node_finished", "reactive_sequence/react", "success"]))
    );
}

#[tokio::test]
async fn a_denial_is_told_with_its_reason_whoever_gave_it() {
    for verdict in [Verdict::Deny("not today".into()), Verdict::Ask("are you sure?".into())] {
        let model = calls_then_reports(vec![("add", json!({ "a": 2, "b": 3 }))]);
        let policy = ToolPolicy::new().guard(move |_: &ToolCall| verdict.clone());
        let agent = Agent::new(model).tools(tools![add]).tool_policy(policy);
        let mut runner = talk(agent).attach(Memory::new(), "run").await.unwrap();
        let mut events = runner.events();
        if let Outcome::Suspended(requests) = runner.run().await.unwrap() {
            runner.resolve(requests[0].id(), Answer::Deny("not today".into())).await.unwrap();
            succeed(&mut runner).await;
        }
        let told: Vec<_> =
            as_json(&mut events).into_iter().filter(|event| event["tool"] == "add").collect();
        let [denied, finished] = &told[..] else { panic!("{told:?}") };
        assert_eq!([&denied["type"], &denied["reason"]], ["tool_denied", "not today"]);
        assert_eq!((&finished["call"], &finished["is_error"]), (&denied["call"], &json!(true)));
    }
}

#[tokio::test]
async fn a_failed_call_is_told_so_that_its_text_can_be_dropped() {
    let mut runner =
        talk(Agent::new(Scripted::new().fail(ModelError::new(ModelErrorKind::Auth, "no key"))));
    let mut events = runner.events();
    failure_of(&mut runner).await;
    assert!(
        as_json(&mut events)
            .iter()
            .any(|event| event["type"] == "model_failed" && event["error"] == "no key")
    );
}

#[tokio::test]
async fn a_reader_that_never_reads_stalls_nothing_and_is_told_what_it_missed() {
    let mut runner =
        Runner::new(tree! { <Talk> repeat(5000) { invert { check(|_| false) } } }, Talk::default());
    let mut events = runner.events();
    succeed(&mut runner).await;
    drop(runner);
    let EventKind::Missed { count, .. } = *events.recv().await.unwrap().kind() else {
        panic!("it fell behind")
    };
    assert_eq!((count as usize + as_json(&mut events).len(), events.recv().await), (5001, None));
}
