//! Tool calls, from fragments.

use jianmu::model::{ModelErrorKind, ToolCall};
use serde_json::{Value, json};

use super::{Answer, answered, greet, is_portable, receive, send};
use crate::support::server::{Response, Server, delta};

fn fragment(index: Option<i32>, id: &str, name: &str, arguments: impl Into<Value>) -> Value {
    json!({ "index": index, "id": id, "function": { "name": name, "arguments": arguments.into() } })
}

async fn stream(fragments: impl IntoIterator<Item = Value>) -> Answer {
    receive(Response::chunks(fragments.into_iter().map(|it| delta(json!({ "tool_calls": [it] })))))
        .await
}

async fn assemble(fragments: impl IntoIterator<Item = Value>) -> Vec<ToolCall> {
    stream(fragments).await.unwrap().message().tool_calls().to_vec()
}

fn shown(calls: &[ToolCall]) -> Vec<String> {
    assert!(calls.iter().all(|call| call.malformed().is_none()), "{calls:?}");
    calls.iter().map(|call| format!("{}{}", call.name(), call.arguments())).collect()
}

#[tokio::test]
async fn interleaved_fragments_follow_their_index_wherever_it_starts() {
    let calls = assemble([
        fragment(Some(7), "a", "f", r#"{"x":"\u00"#),
        fragment(Some(3), "b", "g", r#"{"y":"#),
        fragment(Some(7), "", "", r#"e9"}"#),
        fragment(Some(3), "", "", "2}"),
    ])
    .await;
    assert_eq!(shown(&calls), [r#"f{"x":"é"}"#, r#"g{"y":2}"#]);
}

#[tokio::test]
async fn with_no_index_a_fragment_follows_its_id_or_the_latest_call() {
    let calls = assemble([
        fragment(None, "a", "f", r#"{"x":"#),
        fragment(None, "b", "g", r#"{"y":"#),
        fragment(None, "a", "", "1}"),
        fragment(None, "", "", "2}"),
    ])
    .await;
    assert_eq!(shown(&calls), [r#"f{"x":1}"#, r#"g{"y":2}"#]);
}

#[tokio::test]
async fn the_first_id_and_name_are_kept_whether_late_repeated_or_changed() {
    let calls = assemble([
        fragment(Some(0), "a", "", "{"),
        fragment(Some(0), "a", "f", r#""x""#),
        fragment(Some(0), "a", "f", ":1"),
        fragment(Some(0), "changed", "", "}"),
    ])
    .await;
    assert_eq!(shown(&calls), [r#"f{"x":1}"#]);
    assert_eq!(calls[0].id(), "a");
}

#[tokio::test]
async fn with_no_ids_a_new_name_or_a_new_object_opens_a_call() {
    let calls = assemble([
        fragment(Some(0), "", "f", r#"{"x":"#),
        fragment(Some(0), "", "f", "{}}"),
        fragment(Some(0), "", "f", r#"{"x":2}"#),
        fragment(Some(0), "", "g", ""),
    ])
    .await;
    assert_eq!(shown(&calls), [r#"f{"x":{}}"#, r#"f{"x":2}"#, "g{}"]);
}

#[tokio::test]
async fn missing_and_repeated_ids_are_replaced() {
    let ids = ["", "a", "a"].into_iter().zip(0..);
    let calls = assemble(ids.map(|(id, index)| fragment(Some(index), id, "f", ""))).await;
    assert_eq!(calls[1].id(), "a");
    assert!(is_portable(calls[0].id()) && is_portable(calls[2].id()));
    assert_ne!(calls[0].id(), calls[2].id());
}

#[tokio::test]
async fn an_id_from_an_earlier_turn_is_replaced() {
    let server = Server::start(vec![Response::call("f", json!({})); 2]).await;
    let first = greet(server.model()).await.unwrap().into_message();
    assert_eq!(first.tool_calls()[0].id(), "call_0");
    let second = send(&server.model(), &answered(first)).await.unwrap();
    assert!(is_portable(second.message().tool_calls()[0].id()));
}

#[tokio::test]
async fn every_way_to_say_no_arguments_means_an_empty_object() {
    for nothing in [json!(""), json!(" "), json!(null), json!("null"), json!({}), json!("{}{}")] {
        assert_eq!(shown(&assemble([fragment(Some(0), "a", "f", nothing)]).await), ["f{}"]);
    }
}

#[tokio::test]
async fn arguments_may_be_an_object_follow_a_placeholder_or_come_twice() {
    let (object, text) = (json!({ "x": 1 }), json!(r#"{"x":1}"#));
    for pieces in [vec![object], vec![json!("{}"), text.clone()], vec![text.clone(), text]] {
        let calls = assemble(pieces.into_iter().map(|it| fragment(Some(0), "a", "f", it))).await;
        assert_eq!(shown(&calls), [r#"f{"x":1}"#]);
    }
}

#[tokio::test]
async fn arguments_that_are_not_one_object_are_flagged_and_never_patched() {
    let long = format!(r#"{{"x":"{}"#, "é".repeat(9000));
    for text in
        [r#"{"x":1"#, r#"{"x":1}{"x":2}"#, r#"{"x":1}{}"#, "[1]", "7", &long, &"[".repeat(9000)]
    {
        let calls = assemble([fragment(Some(0), "a", "f", text)]).await;
        assert!(calls[0].malformed().unwrap().chars().count() < 600);
        assert_eq!(calls[0].arguments(), &json!({}));
    }
}

#[tokio::test]
async fn a_call_with_no_name_is_an_error() {
    let error = stream([fragment(Some(0), "a", "", "{}")]).await.unwrap_err();
    assert_eq!(error.kind(), ModelErrorKind::Protocol);
}

#[tokio::test]
async fn the_number_of_calls_has_a_limit() {
    let error =
        stream((0..1025).map(|index| fragment(Some(index), "", "f", ""))).await.unwrap_err();
    assert_eq!(error.kind(), ModelErrorKind::TooLarge);
}
