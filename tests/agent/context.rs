//! What is sent to the model: context building, hooks and forced tools.

use jianmu::BoxError;
use jianmu::agent::{AgentError, ModelHook, Prompt};
use jianmu::async_trait;
use jianmu::model::{Message, ModelError, ModelErrorKind, Role, Scripted, Settings, ToolChoice};
use jianmu::prelude::*;
use serde_json::json;

use super::{calling, failure_of, succeed, talk};
use crate::durable::Ledger;

#[tool]
fn ping() {}

#[tokio::test]
async fn a_window_of_any_size_keeps_calls_with_their_results_and_leaves_the_record_whole() {
    let twice = || calling([("ping", json!({})), ("ping", json!({}))]);
    let expected = [
        (0, "SU ATT"),
        (4, "SU ATT"),
        (6, "SU ATTATT"),
        (8, "SU ATTATT"),
        (9, "SUAU ATTATT"),
        (99, "SUAU ATTATT"),
    ];
    for (size, shape) in expected {
        let script = Scripted::new().reply(twice()).reply(twice()).text("done");
        let mut runner = talk(
            Agent::new(script.clone())
                .tools(tools![ping])
                .context(move |prompt, _| prompt.keep_last(size)),
        );
        runner.state_mut().chat =
            [Message::system("rules"), Message::user("before"), Message::assistant("earlier")]
                .into_iter()
                .collect();
        succeed(&mut runner).await;
        let sent: String = script.requests()[2]
            .messages()
            .iter()
            .map(|message| format!("{:?}", message.role()).remove(0))
            .collect();
        assert_eq!(
            (sent, runner.state().chat.messages().len()),
            (shape.replace(' ', ""), 11),
            "a window of {size}"
        );
    }
}

#[tokio::test]
async fn a_context_that_parts_a_call_from_its_result_is_never_sent() {
    let script = Scripted::new().call("ping", json!({})).text("unused");
    let agent = Agent::new(script.clone())
        .tools(tools![ping])
        .context(|prompt, _| prompt.messages_mut().retain(|message| message.role() != Role::Tool));
    assert!(
        failure_of(&mut talk(agent)).await.downcast_ref::<ModelError>().is_some()
            && script.requests().len() == 1
    );
}

struct Editor(Ledger);

#[async_trait]
impl ModelHook for Editor {
    async fn before(&self, prompt: &mut Prompt<'_>, _: &Ctx) -> Result<(), BoxError> {
        prompt.instructions_mut().push_str(" Be kind.");
        *prompt.settings_mut() = Settings::default().temperature(0.5);
        Ok(())
    }

    async fn after(&self, reply: &mut Message, _: &Ctx) -> Result<(), BoxError> {
        *reply = Message::assistant(
            Some(reply.text()).filter(|text| *text != "rude").ok_or("not allowed")?.to_uppercase(),
        );
        Ok(())
    }

    async fn on_error(&self, error: &ModelError, _: &Ctx) {
        self.0.add(error.to_string());
    }
}

#[tokio::test]
async fn model_hooks_rewrite_the_request_and_the_reply_and_hear_of_errors() {
    let (ledger, script) = (
        Ledger::default(),
        Scripted::new()
            .text("hello")
            .text("rude")
            .fail(ModelError::new(ModelErrorKind::Auth, "no key")),
    );
    let mut runner =
        talk(Agent::new(script.clone()).instructions("Help.").hook(Editor(ledger.clone())));
    succeed(&mut runner).await;
    let sent = script.requests().remove(0);
    assert_eq!(
        (sent.instructions(), sent.settings().get_temperature(), runner.state().answer.as_deref()),
        (Some("Help. Be kind."), Some(0.5), Some("HELLO"))
    );

    assert!(matches!(failure_of(&mut runner).await.downcast_ref(), Some(AgentError::Hook(_))));
    assert!(runner.state().chat.messages().iter().all(|message| message.text() != "rude"));
    failure_of(&mut runner).await;
    assert_eq!(ledger.lines(), ["a hook failed: not allowed", "no key"]);
}

fn extra_choice(choice: impl Into<serde_json::Value>) -> Settings {
    Settings::new().extra("tool_choice", choice)
}

#[tokio::test]
async fn a_tool_choice_that_would_never_be_sent_is_an_error() {
    let agent = || Agent::new(Scripted::new().text("Hi"));
    let forced = || agent().tool_choice(ToolChoice::Required);
    for (agent, words) in [
        (forced(), "forces a call, but no tools"),
        (agent().settings(extra_choice(json!({ "type": "any" }))), "forces a call, but no tools"),
        (forced().tools(tools![ping]).settings(extra_choice("required")), "keep one"),
    ] {
        assert!(failure_of(&mut talk(agent)).await.message().ends_with(words));
    }
}

#[tokio::test]
async fn a_tool_is_forced_in_the_first_round_of_each_turn_only() {
    type Force = fn(Agent) -> Agent;
    let cases: [(Force, _, _); 3] = [
        (|agent| agent.settings(extra_choice("required")), (false, true), (false, false)),
        (|agent| agent.tool_choice(ToolChoice::Required), (true, false), (false, false)),
        // An extra that forces nothing is sent in every round.
        (
            |agent| agent.settings(extra_choice(json!({ "type": "auto" }))),
            (false, true),
            (false, true),
        ),
    ];
    for (force, first, later) in cases {
        let script =
            Scripted::new().call("ping", json!({})).text("one").call("ping", json!({})).text("two");
        let mut runner = talk(force(Agent::new(script.clone()).tools(tools![ping])));
        succeed(&mut runner).await;
        succeed(&mut runner).await;
        let forced: Vec<_> = script
            .requests()
            .iter()
            .map(|sent| {
                (
                    *sent.tool_choice() == ToolChoice::Required,
                    sent.settings().get_extra().count() == 1,
                )
            })
            .collect();
        assert_eq!(forced, [first, later, first, later]);
    }
}

#[tokio::test]
async fn notes_follow_the_instructions_and_stay_out_of_the_history() {
    let script = Scripted::new().text("one").text("two");
    let mut runner = talk(Agent::new(script.clone()).instructions("Help."));
    for notes in ["She is in Oslo.", ""] {
        runner.state_mut().chat.set_notes(notes);
        succeed(&mut runner).await;
    }
    let sent = script.requests();
    assert_eq!(
        (sent[0].instructions(), sent[1].instructions()),
        (Some("Help.\n\nShe is in Oslo."), Some("Help."))
    );
    assert_eq!(sent[1].messages().len(), 3);
}

#[tokio::test]
async fn the_host_can_begin_a_turn_with_any_message() {
    let script = Scripted::new().text("one").text("two").text("three");
    let agent = Agent::new(script.clone()).max_rounds(1);
    let tree = tree! { <super::Talk> jianmu::agent::call_model(&mut chat, agent = agent.clone()) };
    let mut runner = Runner::new(tree, super::Talk::default());
    for text in ["a", "b"] {
        runner.state_mut().chat.begin_turn(Message::user(text));
        succeed(&mut runner).await;
    }

    let (mut runner, prompt) = (talk(agent), Message::user("question").with_id("mine"));
    runner.state_mut().chat.begin_turn(prompt.clone());
    succeed(&mut runner).await;
    assert_eq!(script.requests()[2].messages(), [prompt]);
}
