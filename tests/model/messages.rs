//! Messages as values, and as a stored format.

use std::collections::HashSet;

use jianmu::model::{Message, Role, ToolCall, Usage};
use serde_json::json;

use super::is_portable;

#[test]
fn the_stored_form_is_compact_and_reads_back() {
    let call = ToolCall::new("f", json!({ "x": 1 })).with_id("a");
    let history = vec![
        Message::system("Be brief.").with_id("m1").with_metadata("pinned", true),
        Message::assistant("")
            .with_tool_calls(vec![call.clone(), ToolCall::new("g", json!(7)).with_id("b")])
            .with_provider_data("here", json!("signed")),
        Message::tool_error(&call, "No."),
    ];
    let stored = json!([
        { "role": "system", "text": "Be brief.", "id": "m1", "metadata": { "pinned": true } },
        {
            "role": "assistant",
            "tool_calls": [
                { "id": "a", "name": "f", "arguments": { "x": 1 } },
                { "id": "b", "name": "g", "malformed": "the arguments are not one JSON object: 7" },
            ],
            "provider": { "source": "here", "data": "signed" },
        },
        { "role": "tool", "text": "No.", "call_id": "a", "is_error": true },
    ]);
    assert_eq!(json!(history), stored);
    assert_eq!(serde_json::from_value::<Vec<Message>>(stored).unwrap(), history);
}

#[test]
fn stored_arguments_must_be_an_object() {
    let stored = json!({ "id": "a", "name": "f", "arguments": [1] });
    assert!(serde_json::from_value::<ToolCall>(stored).is_err());
}

#[test]
fn changing_a_clone_leaves_the_original_alone() {
    let original = Message::user("Hello");
    let changed = original.clone().with_id("m1");
    assert_eq!((original.id(), changed.id(), changed.role()), (None, Some("m1"), Role::User));
}

#[test]
fn minted_ids_are_portable_and_distinct() {
    let ids: HashSet<_> =
        (0..10_000).map(|_| ToolCall::new("f", json!({})).id().to_owned()).collect();
    assert_eq!(ids.len(), 10_000);
    assert!(ids.iter().all(|id| is_portable(id)));
}

#[test]
fn usage_adds_up_without_overflowing() {
    let mut usage = Usage::new(1, 2);
    usage += Usage::new(u64::MAX, 3);
    assert_eq!((usage.input(), usage.output(), usage.total()), (u64::MAX, 5, u64::MAX));
}
