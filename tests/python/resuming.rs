//! What a resume keeps and what it repeats. A crash here is a runner that is dropped.

use std::pin::Pin;

use jianmu::model::Scripted;
use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::{BoxError, EventKind, FailureKind, NodeId, NodeInfo, Outline, Progress, Tick};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::agent::{Talk, failure_of, succeed};
use crate::durable::{attached, requests_of, settle};

#[tokio::test]
async fn a_loop_until_success_keeps_its_count_of_rounds() {
    #[derive(State, Default, Serialize, Deserialize)]
    struct Keys {
        tries: u32,
    }
    #[node]
    fn miss(tries: &mut u32, stalls_after: u32) -> Status {
        if *tries == stalls_after {
            return Status::Running;
        }
        *tries += 1;
        Status::Failure
    }
    let tree = |stalls_after: u32| {
        tree! { <Keys> loop_until_success(5) { miss(&mut tries, stalls_after = stalls_after) } }
    };
    let store = Memory::new();
    assert_eq!(settle(&mut attached(tree(3), &store).await), Status::Running);

    let mut runner = attached(tree(u32::MAX), &store).await;
    assert_eq!(runner.state().tries, 3);
    assert_eq!(failure_of(&mut runner).await.kind(), FailureKind::RoundLimit);
    assert_eq!(runner.state().tries, 5);
}

#[node]
async fn draft(prompt: &str, agent: &Agent, cx: &Ctx) -> Result<String, BoxError> {
    let text: String = ask(prompt, agent, cx).await?;
    cx.question::<bool>("send", "Send it?").await?;
    Ok(text)
}

fn drafting(prompt: &'static str, script: &Scripted) -> impl Node<Talk> + use<> {
    tree! { <Talk> draft(prompt = prompt, agent = Agent::new(script.clone())) -> answer }
}

/// A store whose run has called the model with the prompt "Greet.", and has the host's answer.
async fn drafted(script: &Scripted) -> Memory {
    let store = Memory::new();
    let request =
        requests_of(&mut attached(drafting("Greet.", script), &store).await).await.remove(0);
    store.resolve("run", request.id(), Answer::Value(json!(true))).await.unwrap();
    store
}

#[tokio::test]
async fn a_replayed_model_call_has_its_events_again() {
    let script = Scripted::new().text("Hello.");
    let store = drafted(&script).await;
    let mut runner = attached(drafting("Greet.", &script), &store).await;
    let mut events = runner.events();
    succeed(&mut runner).await;

    let mut told = Vec::new();
    while let Some(event) = events.try_recv() {
        match event.kind() {
            EventKind::ModelStarted { .. } => told.push("started".to_owned()),
            EventKind::ModelFinished { text, .. } => told.push(text.clone()),
            _ => {}
        }
    }
    assert_eq!(told, ["started", "Hello."]);
    assert_eq!(script.requests().len(), 1);
}

#[tokio::test]
async fn a_model_call_whose_prompt_has_changed_is_made_again() {
    let script = Scripted::new().text("Hello.").text("Goodbye.");
    let store = drafted(&script).await;
    let mut runner = attached(drafting("Take leave.", &script), &store).await;
    succeed(&mut runner).await;
    assert_eq!(runner.state().answer.as_deref(), Some("Goodbye."));
}

#[tokio::test]
async fn a_model_call_that_a_crash_cut_off_is_made_again_without_asking_the_host() {
    let script = Scripted::new().stall().text("Hello.");
    let tree =
        || tree! { <Talk> ask(prompt = "Greet.", agent = Agent::new(script.clone())) -> answer };
    let store = Memory::new();
    assert_eq!(settle(&mut attached(tree(), &store).await), Status::Running);
    assert_eq!(script.requests().len(), 1);

    let mut runner = attached(tree(), &store).await;
    succeed(&mut runner).await;
    assert_eq!(runner.state().answer.as_deref(), Some("Hello."));
}

/// Runs for ever when it is entered, and succeeds once it has been restored.
struct UntilRestored {
    id: NodeId,
    was_restored: bool,
}

impl Node<Talk> for UntilRestored {
    fn tick(self: Pin<&mut Self>, _: &mut Talk, _: &mut Tick<'_>) -> Status {
        if self.was_restored { Status::Success } else { Status::Running }
    }

    fn halt(self: Pin<&mut Self>, _: &mut Tick<'_>) {}

    fn describe(&self, outline: &mut Outline) {
        outline.node(NodeInfo::new("until_restored"), &self.id, |_| {});
    }

    fn persist(mut self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        self.was_restored |= progress.is_restoring();
    }
}

#[tokio::test]
async fn a_node_can_tell_a_restore_from_a_fresh_entry() {
    let node = || UntilRestored { id: NodeId::new(), was_restored: false };
    let tree = || tree! { <Talk> sequence { splice(node()) } };
    let store = Memory::new();
    assert_eq!(settle(&mut attached(tree(), &store).await), Status::Running);
    assert_eq!(settle(&mut attached(tree(), &store).await), Status::Success);
}
