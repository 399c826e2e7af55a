//! Model nodes and the loops that are built from them.

use jianmu::agent::{AgentError, Crew, begin_turn, call_model, plan_execute, take_answer};
use jianmu::model::{Message, ModelError, ModelErrorKind, Reply, Scripted};
use jianmu::prelude::*;
use serde_json::json;

use crate::agent::{Talk, failure_of, succeed, talk, usage};

#[tool]
fn ping() {}

fn busy() -> ModelError {
    ModelError::new(ModelErrorKind::Provider, "busy")
}

#[tokio::test]
async fn one_model_call_adds_its_reply_and_its_usage_to_the_chat() {
    let reply = |text| Reply::new(Message::assistant(text)).with_usage(usage(4, 1));
    let agent = Agent::new(Scripted::new().reply(reply("Rain.")).reply(reply("Sun.")));
    let tree = tree! { <Talk>
        sequence {
            begin_turn(&mut chat, prompt = "Weather?"),
            call_model(&mut chat, agent = agent.clone()),
            take_answer(&mut chat, agent = agent) -> answer,
        }
    };
    let mut runner = Runner::new(tree, Talk::default());
    for expected in ["Rain.", "Sun."] {
        succeed(&mut runner).await;
        assert_eq!(runner.state().answer.as_deref(), Some(expected));
    }
    assert_eq!(runner.state().chat.messages().len(), 4);
    assert_eq!(runner.state().chat.usage(), usage(8, 2));
}

#[tokio::test]
async fn a_model_call_that_asks_for_a_tool_succeeds_and_leaves_the_call_pending() {
    let script = Scripted::new().call("ping", json!({}));
    let agent = Agent::new(script.clone()).tools(tools![ping]);
    let tree = tree! { <Talk> call_model(&mut chat, agent = agent) };
    let mut runner = Runner::new(tree, Talk::default());
    runner.state_mut().chat.begin_turn(Message::user("Ping."));
    succeed(&mut runner).await;

    let pending = Vec::from_iter(runner.state().chat.pending_calls().map(|call| call.name()));
    assert_eq!(pending, ["ping"]);
    assert_eq!(script.requests()[0].tools()[0].name(), "ping");
}

#[tokio::test]
async fn a_failed_model_call_ends_a_loop_until_success() {
    let script = Scripted::new().fail(busy()).text("unused");
    let agent = Agent::new(script.clone());
    let tree =
        tree! { <Talk> loop_until_success(5) { ask(prompt = "Hi", agent = agent) -> answer } };
    let failure = failure_of(&mut Runner::new(tree, Talk::default())).await;
    assert!(matches!(failure.downcast_ref(), Some(AgentError::Model(_))), "{failure}");
    assert_eq!(script.requests().len(), 1);
}

#[tokio::test]
async fn a_failed_model_call_gets_no_soft_landing() {
    let script = Scripted::new().call("ping", json!({})).fail(busy()).text("unused");
    let agent = Agent::new(script.clone()).tools(tools![ping]).soft_landing();
    let failure = failure_of(&mut talk(agent)).await;
    assert!(matches!(failure.downcast_ref(), Some(AgentError::Model(_))), "{failure}");
    assert_eq!(script.requests().len(), 2);
}

#[tokio::test]
async fn a_turn_has_25_rounds_by_default() {
    let script = (0..30).fold(Scripted::new(), |script, _| script.call("ping", json!({})));
    let failure = failure_of(&mut talk(Agent::new(script.clone()).tools(tools![ping]))).await;
    assert!(matches!(failure.downcast_ref(), Some(AgentError::RoundLimit(25))), "{failure}");
    assert_eq!(script.requests().len(), 25);
}

#[tokio::test]
async fn a_prompt_is_built_from_the_keys_of_the_state() {
    #[derive(State, Default)]
    struct Trip {
        city: String,
        chat: Chat,
    }
    let script = Scripted::new().text("Take a coat.");
    let agent = Agent::new(script.clone());
    let tree =
        tree! { <Trip> react(&mut chat, prompt: format!("Pack for {city}."), agent = agent) -> _ };
    succeed(&mut Runner::new(tree, Trip { city: "Oslo".into(), ..Trip::default() })).await;
    assert_eq!(script.requests()[0].messages()[0].text(), "Pack for Oslo.");
}

#[tokio::test]
async fn the_planner_the_executor_and_the_reviewer_each_have_their_own_instructions() {
    let planner = Scripted::new().text("1. Answer.");
    let executor = Scripted::new().text("Four.");
    let reviewer = Scripted::new().text(r#"{"score": 9, "reflection": "Right."}"#);
    let crew = Crew::new(Agent::new(executor.clone()).instructions("Act."))
        .planner(Agent::new(planner.clone()).instructions("Plan."))
        .reviewer(Agent::new(reviewer.clone()).instructions("Judge."), 7.0);
    let tree = tree! { <Talk> plan_execute(&mut chat, prompt = "2 + 2?", crew = crew) -> answer };
    succeed(&mut Runner::new(tree, Talk::default())).await;

    for (script, instructions) in [(planner, "Plan."), (executor, "Act."), (reviewer, "Judge.")] {
        assert!(script.requests()[0].instructions().unwrap().starts_with(instructions));
    }
}
