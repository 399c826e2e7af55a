//! Agents and tools. Unless a test names a server, its model is a script.

mod over_http;
mod quickstart;
mod tools;
mod turns;

use jianmu::Failure;
use jianmu::model::Role;
use jianmu::prelude::*;

#[derive(State, Default)]
pub struct Talk {
    pub chat: Chat,
    pub answer: Option<String>,
    pub stop: bool,
}

/// A runner of `react` under a guard.
pub fn talk(agent: Agent) -> Runner<Talk> {
    let tree = tree! { <Talk>
        reactive_sequence { check(|s| !s.stop), react(&mut chat, prompt = "question", agent = agent) -> answer }
    };
    Runner::new(tree, Talk::default())
}

pub async fn failure_of<S: State>(runner: &mut Runner<S>) -> Failure {
    match runner.run().await {
        Ok(Outcome::Failed(failure)) => failure,
        other => panic!("expected a failure, got {other:?}"),
    }
}

pub async fn succeed<S: State>(runner: &mut Runner<S>) {
    let outcome = runner.run().await;
    assert!(matches!(outcome, Ok(Outcome::Succeeded)), "{outcome:?}");
}

pub fn tool_results(chat: &Chat) -> Vec<&str> {
    chat.messages()
        .iter()
        .filter(|message| message.role() == Role::Tool)
        .map(|message| message.text())
        .collect()
}
