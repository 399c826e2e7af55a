//! Reasoning stays out of the answer, and goes back only where it came from.

use jianmu::model::Message;
use serde_json::{Value, json};

use super::{answered, content, greet, greet_and_listen, receive, send, time_call};
use crate::support::server::{Response, Server, delta};

#[tokio::test]
async fn reasoning_under_either_name_or_both_is_reported_once() {
    for thought in [
        json!({ "reasoning": "Hm" }),
        json!({ "reasoning_content": "Hm" }),
        json!({ "reasoning": "Hm", "reasoning_content": "Hm" }),
    ] {
        let server = Server::start([Response::chunks([delta(thought), content("Hi")])]).await;
        let (answer, streamed) = greet_and_listen(&server.model()).await;
        assert_eq!(streamed.reasoning, "Hm");
        assert_eq!(answer.unwrap().into_message(), Message::assistant("Hi"));
    }
}

#[tokio::test]
async fn only_strings_and_top_level_text_parts_are_the_answer() {
    let parts = json!([
        { "type": "thinking", "thinking": [{ "type": "text", "text": "Hm" }] },
        { "type": "reference", "text": "[1]" },
        { "type": "text", "text": "Hi" },
    ]);
    let server =
        Server::start([Response::chunks([delta(json!({ "content": parts })), content("!")])]).await;
    let (answer, streamed) = greet_and_listen(&server.model()).await;
    assert_eq!(answer.unwrap().message().text(), "Hi!");
    assert_eq!(streamed.reasoning, "Hm");
}

#[tokio::test]
async fn a_call_written_in_text_is_only_text() {
    let markup = r#"<tool_call>{"name":"get_time","arguments":{}}</tool_call>"#;
    let reply = receive(Response::text(markup)).await.unwrap();
    assert_eq!(reply.into_message(), Message::assistant(markup));
}

fn signed_call() -> Response {
    let detail = |detail: Value| delta(json!({ "reasoning_details": [detail] }));
    Response::chunks([
        delta(json!({ "reasoning_content": "Hm," })),
        delta(json!({ "reasoning_content": " yes" })),
        detail(json!({ "type": "reasoning.text", "index": 0, "text": "a", "signature": "" })),
        detail(json!({ "type": "reasoning.encrypted", "index": 0, "data": "x" })),
        detail(json!({ "type": "reasoning.text", "index": 0, "text": "b", "signature": "s" })),
        time_call(),
        delta(json!({ "tool_calls": [{ "index": 0, "extra_content": { "signature": "t" } }] })),
    ])
}

#[tokio::test]
async fn provider_data_returns_to_its_source_after_being_stored() {
    let server = Server::start([signed_call(), Response::text("Noon")]).await;
    let stored = serde_json::to_string(greet(server.model()).await.unwrap().message()).unwrap();
    send(&server.model(), &answered(serde_json::from_str(&stored).unwrap())).await.unwrap();
    let expected = json!({
        "role": "assistant",
        "reasoning_content": "Hm, yes",
        "reasoning_details": [
            { "type": "reasoning.text", "index": 0, "text": "ab", "signature": "s" },
            { "type": "reasoning.encrypted", "index": 0, "data": "x" },
        ],
        "tool_calls": [{
            "id": "call_0", "type": "function", "extra_content": { "signature": "t" },
            "function": { "name": "get_time", "arguments": "{}" },
        }],
    });
    let sent = &server.requests()[1].body["messages"];
    assert_eq!(sent[1], expected);
    assert_eq!(sent[2]["tool_call_id"], "call_0");
}

#[tokio::test]
async fn provider_data_goes_to_no_other_server_and_can_be_switched_off() {
    let source = Server::start([signed_call(), Response::text("Noon")]).await;
    let other = Server::start([Response::text("Noon")]).await;
    let history = answered(greet(source.model()).await.unwrap().into_message());
    let switched_off = source.client().return_provider_data(false).build().unwrap().into();
    for (server, model) in [(&source, switched_off), (&other, other.model())] {
        send(&model, &history).await.unwrap();
        let sent = server.requests().pop().unwrap().body.to_string();
        assert!(!sent.contains("reasoning") && !sent.contains("signature"), "{sent}");
    }
}
