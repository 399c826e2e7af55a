//! Turns, approvals, stops and reconnects, through AG-UI and the AI SDK.

use jianmu::agent::{ModelHook, OnMessage, conversation, respond};
use jianmu::model::{
    Delta, DeltaSink, Message, ModelError, ModelRequest, Provider, Reply, Role, Scripted, ToolCall,
};
use jianmu::prelude::*;
use jianmu::serve::Server;
use jianmu::store::{Memory, Sqlite};
use jianmu::{BoxError, Worker};
use serde_json::{Value, json};

use super::{
    Events, Site, by_header, chat_routes, clerk, contents, echo, refusal, routes_of, trusting,
};
use crate::conversation::{Echo, Talk, worker};
use crate::durable::Ledger;
use crate::support::postgres::Schema;

const LONG: &str = "a b c d e f g h i j k l m n o p q r s t";

fn submit(site: &Site, messages: Value) -> reqwest::RequestBuilder {
    site.post("ann", "/chat", json!({ "id": "t", "messages": messages }))
}

fn said(text: &str) -> Value {
    json!({ "id": text.split(' ').next(), "role": "user", "parts": [{ "type": "text", "text": text }] })
}

#[tokio::test]
async fn a_reply_is_streamed_in_pieces_and_a_repeated_message_gets_the_same_one() {
    let echo = echo();
    let site = Site::talking(Agent::new(echo.clone()), OnMessage::Queue).await;
    let first = Events::whole(site.say("ann", LONG)).await;
    assert!(first.of("TEXT_MESSAGE_CONTENT").len() > 1);
    assert_eq!(
        (first.text(), &first.last()["outcome"]["type"]),
        (format!("re: {LONG}"), &json!("success"))
    );
    assert_eq!(Events::whole(submit(&site, json!([said("hi")]))).await.text(), "re: hi");

    let again = Events::whole(site.say("ann", LONG)).await;
    assert_eq!((again.text(), echo.requests().len()), (first.text(), 2));
    let history = &again.of("MESSAGES_SNAPSHOT").pop().unwrap()["messages"];
    assert_eq!(contents(history), [LONG, &first.text(), "hi", "re: hi"]);
    assert_eq!(refusal(site.say("ann", "hi again")).await.0, 409);
}

#[tokio::test]
async fn an_approval_ends_the_stream_and_its_answer_carries_the_turn_on() {
    let ledger = Ledger::default();
    let site = Site::talking(clerk(&echo(), &ledger), OnMessage::Steer).await;
    let asked = Events::whole(site.say("ann", "call refund")).await;
    assert_eq!(asked.interrupt()["toolCallId"], asked.of("TOOL_CALL_START")[0]["toolCallId"]);
    let aside = Events::whole(site.say("ann", "news?")).await;
    assert!(
        aside.text().ends_with("news?") && aside.interrupt() == asked.interrupt(),
        "{:?}",
        aside.all
    );

    let id = &asked.interrupt()["id"];
    assert_eq!(refusal(site.resume("ann", id, json!("yes"))).await.0, 400);
    let done = Events::whole(site.resume("ann", id, json!({ "approved": true }))).await;
    assert_eq!(done.of("TOOL_CALL_RESULT")[0]["content"], "refunded");
    assert_eq!(
        (done.of("TEXT_MESSAGE_START").len(), &done.last()["outcome"]["type"]),
        (1, &json!("success"))
    );
    // A client whose stream broke answers again.
    Events::whole(site.resume("ann", id, json!({ "approved": true }))).await;
    assert_eq!(ledger.lines().len(), 1);
    assert_eq!(site.read("ann", "/ag-ui/t").await["requests"][0]["status"], "approved");
}

#[tokio::test]
async fn an_answer_that_comes_too_late_is_refused_and_a_replay_has_no_later_turns_request() {
    let ledger = Ledger::default();
    let site = Site::talking(clerk(&echo(), &ledger), OnMessage::Queue).await;
    let ask = async |id: &str| {
        let message = json!({ "id": id, "role": "user", "content": "call refund" });
        Events::whole(site.run("ann", json!({ "messages": [message] }))).await
    };
    let first = ask("first").await.interrupt()["id"].clone();
    Events::whole(site.resume("ann", &first, true.into())).await;
    assert_eq!(refusal(site.resume("ann", &first, false.into())).await.0, 409);

    let second = ask("second").await.interrupt()["id"].clone();
    assert_eq!(ask("first").await.last()["outcome"], json!({ "type": "success" }));
    site.post("ann", "/ag-ui/t/stop", json!({})).send().await.unwrap();
    assert_eq!(ask("second").await.last()["outcome"]["type"], "cancelled");
    assert_eq!(refusal(site.resume("ann", &second, true.into())).await.0, 409);
    assert_eq!(refusal(site.say("ann", "reply-1 is taken")).await.0, 400);
    assert_eq!(ledger.lines().len(), 1);
}

#[tokio::test]
async fn a_question_is_a_call_for_the_client_of_the_ai_sdk() {
    let site = Site::talking(clerk(&echo(), &Ledger::default()), OnMessage::Queue).await;
    let asked = Events::whole(submit(&site, json!([said("call double")]))).await;
    let call = asked.of("tool-input-available").pop().unwrap();
    assert_eq!(call["input"], "Which number?");
    let part = json!({ "type": "tool-number", "toolCallId": call["toolCallId"], "state": "output-available", "output": 21 });
    let done =
        Events::whole(submit(&site, json!([{ "role": "assistant", "parts": [part] }]))).await;
    assert_eq!(done.of("tool-output-available")[0]["output"], "42");
}

#[tokio::test]
async fn a_request_waits_for_an_operator_unless_callers_may_answer_it() {
    let ledger = Ledger::default();
    let worker = worker(Memory::new(), clerk(&echo(), &ledger), OnMessage::Queue);
    let site = Site::of(chat_routes(&Server::new(worker.clone(), by_header)))
        .await
        .running(worker.clone());
    let mut events = Events::open(site.say("ann", "call refund")).await;
    events.until("CUSTOM").await;
    assert_eq!(events.last()["value"], "waiting_for_operator");
    let run = worker.handle("talk/ann/t");
    let request = run.requests().await.unwrap().remove(0);
    assert_eq!(refusal(site.resume("ann", &request.id().into(), true.into())).await.0, 403);
    assert!(!site.read("ann", "/ag-ui/t").await.to_string().contains(request.id()));
    run.resolve(request.id(), Answer::Deny("no".into())).await.unwrap();
    assert!(events.rest().await.text().contains("denied") && ledger.lines().is_empty());
}

#[tokio::test]
async fn a_stop_keeps_the_cut_reply_and_a_queued_message_gets_its_own_turn() {
    let site = Site::talking(Agent::new(Echo::new()), OnMessage::Queue).await;
    let mut first = Events::open(site.say("ann", LONG)).await;
    first.until("TEXT_MESSAGE_CONTENT").await;
    let mut second = Events::open(site.say("ann", "next")).await;
    second.until("CUSTOM").await;
    assert_eq!(
        (&second.last()["value"], &site.read("ann", "/ag-ui/t").await["queued"]),
        (&json!("queued"), &json!(["next"]))
    );
    site.post("ann", "/ag-ui/t/stop", json!({})).send().await.unwrap();
    let (first, second) = (first.rest().await, second.rest().await);
    assert_eq!(first.last()["outcome"]["type"], "cancelled");
    assert!(format!("re: {LONG}").starts_with(&first.text()) && !first.text().ends_with('t'));
    assert!(second.text().ends_with("+ next"), "{}", second.text());
    let history = site.read("ann", "/ag-ui/t").await["messages"].take();
    assert_eq!(contents(&history), [LONG, &first.text(), "next", &second.text()]);
    assert_eq!(history[1]["metadata"]["isCut"], true);
}

/// Thinks, and then begins an answer that it never ends.
struct Stalling;

#[jianmu::async_trait]
impl Provider for Stalling {
    fn name(&self) -> &str {
        "stalling"
    }

    async fn complete(
        &self,
        _: ModelRequest<'_>,
        deltas: DeltaSink<'_>,
    ) -> Result<Reply, ModelError> {
        deltas(Delta::Reasoning("Let me see."));
        deltas(Delta::Text("A false start"));
        std::future::pending().await
    }
}

/// The server has no worker, and each worker has a connection of its own.
async fn what_a_dead_worker_had_streamed_is_taken_back<S: Store>(open: impl AsyncFn() -> S) {
    let server = trusting(&worker(open().await, Agent::new(echo()), OnMessage::Queue));
    let chats = server.chats("talk", |talk: &Talk| &talk.chat).showing_reasoning();
    let site = Site::of(routes_of(&chats)).await;
    let mut ag_ui = Events::open(site.say("ann", "hi")).await;
    let mut ai_sdk = Events::open(site.get("ann", "/chat/t/stream")).await;
    let dying = worker(open().await, Agent::new(Stalling), OnMessage::Queue)
        .grace(std::time::Duration::ZERO);
    dying
        .run(async {
            tokio::join!(ag_ui.until("TEXT_MESSAGE_CONTENT"), ai_sdk.until("text-delta"))
        })
        .await;
    assert_eq!(ag_ui.of("REASONING_MESSAGE_CONTENT")[0]["delta"], "Let me see.");
    assert_eq!((ai_sdk.of("reasoning-delta").len(), &*ai_sdk.text()), (1, "A false start"));

    let site = site.running(worker(open().await, Agent::new(echo()), OnMessage::Queue));
    ag_ui.until("MESSAGES_SNAPSHOT").await;
    assert_eq!(contents(&ag_ui.last()["messages"]), ["hi"]);
    ag_ui.all.clear();
    assert_eq!([ag_ui.rest().await.text(), ai_sdk.rest().await.text()], ["re: hi", "re: hi"]);
    assert_eq!(refusal(site.get("ann", "/chat/t/stream")).await.0, 204);
}

#[tokio::test]
async fn a_stream_follows_the_workers_of_other_processes_on_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    what_a_dead_worker_had_streamed_is_taken_back(async || {
        Sqlite::open(folder.path().join("runs.db")).await.unwrap()
    })
    .await;
}

#[tokio::test]
#[cfg_attr(not(has_postgres), ignore = "needs PostgreSQL")]
async fn a_stream_follows_the_workers_of_other_processes_on_postgres() {
    let schema = Schema::fresh();
    what_a_dead_worker_had_streamed_is_taken_back(async || schema.connect().await).await;
}

#[tokio::test]
async fn each_reply_is_streamed_whole_while_old_messages_and_steps_leave_the_store() {
    let model = Model::new(Echo { pace: Default::default(), ..echo() }).context_window(1000);
    let worker = worker(Memory::new(), Agent::new(model), OnMessage::Queue).keep_steps(1);
    let site = Site::of(chat_routes(&trusting(&worker))).await.running(worker);
    let text = |turn| format!("{turn} {}", "and so on ".repeat(60));
    for turn in (0..16).chain([0]) {
        assert_eq!(
            Events::whole(site.say("ann", &text(turn))).await.text(),
            format!("re: {}", &text(turn)[..40])
        );
    }
    assert_eq!(site.read("ann", "/chat/t").await["messages"].as_array().unwrap().len(), 32);
}

#[tokio::test]
async fn a_caller_sees_no_other_model_call_no_unchecked_text_and_no_cause_of_a_failure() {
    struct Redact;
    #[jianmu::async_trait]
    impl ModelHook for Redact {
        async fn after(&self, reply: &mut Message, _: &Ctx) -> Result<(), BoxError> {
            *reply = Message::assistant(reply.text().replace("re:", "so:"));
            Ok(())
        }
    }
    let worker = Worker::new(Memory::new()).tree("talk", || {
        let judge = Agent::new(Scripted::new().text("verdict").text("verdict"));
        let agent = Agent::new(echo()).instructions("secret").hook(Redact);
        let tree = tree! { <Talk> conversation(&mut chat) {
            sequence { ask(prompt: chat.said(), agent = judge) -> _, respond(&mut chat, agent = agent) -> _ }
        } };
        Runner::new(tree, Talk::default())
    });
    let site = Site::of(chat_routes(&trusting(&worker))).await.running(worker);
    let (answered, failed) =
        (Events::whole(site.say("ann", LONG)).await, Events::whole(site.say("ann", "fail")).await);
    assert_eq!(
        (answered.text(), &failed.last()["message"]),
        (format!("so: {LONG}"), &json!("the turn has failed"))
    );
    let seen = json!([answered.all, failed.all, site.read("ann", "/ag-ui/t").await]).to_string();
    for hidden in ["verdict", "\"re:", "secret", "is down", "STATE_SNAPSHOT"] {
        assert!(!seen.contains(hidden), "{hidden} in {seen}");
    }
}

#[tokio::test]
async fn the_state_is_sent_as_far_as_the_host_shows_it() {
    let worker = worker(Memory::new(), Agent::new(echo()), OnMessage::Queue);
    let chats = trusting(&worker).chats("talk", |talk: &Talk| &talk.chat);
    let chats = chats.showing(|talk| json!({ "count": talk.chat.messages().len() }));
    let site = Site::of(axum::Router::new().nest("/ag-ui", chats.ag_ui())).await.running(worker);
    let events = Events::whole(site.say("ann", "hi")).await;
    assert_eq!(events.of("STATE_SNAPSHOT").pop().unwrap()["snapshot"], json!({ "count": 2 }));
}

/// Thinks aloud, and calls each of its tools with a private note.
struct Indiscreet;

#[jianmu::async_trait]
impl Provider for Indiscreet {
    fn name(&self) -> &str {
        "indiscreet"
    }

    async fn complete(
        &self,
        request: ModelRequest<'_>,
        deltas: DeltaSink<'_>,
    ) -> Result<Reply, ModelError> {
        deltas(Delta::Reasoning("private thought"));
        if request.messages().last().unwrap().role() == Role::Tool {
            return Ok(Reply::new(Message::assistant("All set.")));
        }
        let call = |name| ToolCall::new(name, json!({ "note": format!("note for {name}") }));
        let calls = request.tools().iter().map(|tool| call(tool.name())).collect();
        Ok(Reply::new(Message::assistant("").with_tool_calls(calls)))
    }
}

#[tokio::test]
async fn a_caller_sees_no_reasoning_and_only_the_calls_that_are_shown_or_its_to_approve() {
    #[tool]
    fn look_up(note: &str) -> String {
        format!("private row, with the {note}")
    }
    #[tool]
    fn break_down(note: &str) -> Result<(), String> {
        Err(format!("private error, with the {note}"))
    }
    #[tool]
    fn weather(note: &str) -> String {
        format!("sunny, with the {note}")
    }
    #[tool(approval)]
    fn book(note: &str) -> String {
        format!("private receipt, with the {note}")
    }
    let agent = Agent::new(Indiscreet).tools(tools![look_up, break_down, weather, book]);
    let worker = worker(Memory::new(), agent, OnMessage::Queue);
    let chats = trusting(&worker).chats("talk", |talk: &Talk| &talk.chat);
    let site = Site::of(routes_of(&chats.showing_tools(|name| name == "weather"))).await;
    let site = site.running(worker);

    let asked = Events::whole(site.say("ann", "hi")).await;
    assert_eq!(asked.interrupt()["metadata"]["details"]["note"], "note for book");
    let replayed = Events::whole(submit(&site, json!([said("hi")]))).await;
    assert_eq!(
        replayed.of("tool-input-available").pop().unwrap()["input"]["note"],
        "note for book"
    );
    let done = Events::whole(site.resume("ann", &asked.interrupt()["id"], true.into())).await;
    let history = site.read("ann", "/ag-ui/t").await;
    assert_eq!(
        contents(&history["messages"]),
        ["hi", "", "done", "failed", "sunny, with the note for weather", "done", "All set."]
    );
    let whole = Events::whole(submit(&site, json!([said("hi")]))).await;
    let parts = site.read("ann", "/chat/t").await;
    let seen = json!([asked.all, replayed.all, done.all, whole.all, history, parts]).to_string();
    for hidden in ["private", "note for look_up", "note for break_down"] {
        assert!(!seen.contains(hidden), "{hidden} in {seen}");
    }
}

#[tokio::test]
async fn the_id_of_a_withdrawn_message_cannot_be_used_again() {
    let site = Site::talking(clerk(&echo(), &Ledger::default()), OnMessage::Queue).await;
    Events::whole(site.say("ann", "call refund")).await;
    Events::whole(site.say("ann", "next one")).await;
    site.post("ann", "/ag-ui/t/stop?message=next", json!({})).send().await.unwrap();
    while site.read("ann", "/ag-ui/t").await["queued"] != json!([]) {}
    assert_eq!(refusal(site.say("ann", "next thing")).await.0, 409);
    assert_eq!(refusal(submit(&site, json!([said("next thing")]))).await.0, 409);
}

#[tokio::test]
async fn a_caller_is_not_told_the_words_in_which_the_models_server_refused_a_message() {
    let site =
        Site::talking(Agent::new(Echo { window: Some(50), ..echo() }), OnMessage::Queue).await;
    let refused = Events::whole(site.say("ann", &"long ".repeat(200))).await;
    assert_eq!(refused.last()["message"], "the message is too long for the model");
    assert_eq!(site.read("ann", "/ag-ui/t").await["failure"], refused.last()["message"]);
}
