//! Running tools.

use std::sync::Arc;

use jianmu::EventKind;
use jianmu::agent::run_tools;
use jianmu::model::{Message, Scripted, ToolCall};
use jianmu::prelude::*;
use jianmu::tool::{ToolPolicy, Verdict};
use serde_json::json;

use crate::agent::{Talk, calls_then_reports, succeed, talk, tool_results};
use crate::durable::settle;

#[tool]
fn halve(number: u32) -> Result<u32, &'static str> {
    if number.is_multiple_of(2) { Ok(number / 2) } else { Err("it is odd") }
}

/// Holds a clone of `token` for as long as it runs.
#[tool(read_only)]
async fn hang(#[bind] token: &Arc<()>) {
    let _held = token.clone();
    std::future::pending().await
}

#[tokio::test]
async fn running_tools_succeeds_and_adds_nothing_when_no_call_is_pending() {
    let tree = tree! { <Talk> run_tools(&mut chat, agent = Agent::new(Scripted::new())) };
    let mut runner = Runner::new(tree, Talk::default());
    runner.state_mut().chat.begin_turn(Message::user("Hi"));
    succeed(&mut runner).await;
    assert_eq!(runner.state().chat.messages().len(), 1);
}

#[tokio::test]
async fn an_agents_own_guard_does_not_replace_the_runs() {
    let model = calls_then_reports(vec![("halve", json!({ "number": 4 }))]);
    let lax = ToolPolicy::new().guard(|_: &ToolCall| Verdict::Allow);
    let strict = ToolPolicy::new().guard(|_: &ToolCall| Verdict::Deny("closed".into()));
    let mut runner =
        talk(Agent::new(model).tools(tools![halve]).tool_policy(lax)).extension(strict);
    succeed(&mut runner).await;
    assert_eq!(tool_results(&runner.state().chat), ["Error: denied by policy: closed"]);
}

#[tokio::test]
async fn a_cancel_drops_every_call_in_flight() {
    let token = Arc::new(());
    let model = calls_then_reports(vec![("hang", json!({})); 3]);
    let mut runner = talk(Agent::new(model).tools(tools![hang(token = token.clone())]));
    let holders_before = Arc::strong_count(&token);
    assert_eq!(settle(&mut runner), Status::Running);
    assert_eq!(Arc::strong_count(&token), holders_before + 3);

    runner.handle().cancel();
    assert!(matches!(runner.run().await, Ok(Outcome::Cancelled)));
    assert_eq!(Arc::strong_count(&token), holders_before);
}

#[tokio::test]
async fn a_tool_that_is_a_leaf_has_events_for_its_start_and_its_result_or_error() {
    let tree = tree! { <Talk> sequence { halve(number = 4) -> _, halve(number = 3) -> _ } };
    let mut runner = Runner::new(tree, Talk::default());
    let mut events = runner.events();
    assert!(matches!(runner.run().await, Ok(Outcome::Failed(_))));

    let mut told = Vec::new();
    while let Some(event) = events.try_recv() {
        match event.kind() {
            EventKind::ToolStarted { tool, arguments, .. } => {
                told.push(format!("{tool} {arguments}"))
            }
            EventKind::ToolFinished { result, is_error, .. } => {
                told.push(format!("{is_error} {result}"))
            }
            _ => {}
        }
    }
    let expected = [r#"halve {"number":4}"#, "false 2", r#"halve {"number":3}"#, "true it is odd"];
    assert_eq!(told, expected);
}
