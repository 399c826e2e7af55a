//! What a reply may be, as a grammar that llguidance holds the model to.

use serde_json::{Value, json};

use super::prompt::Dialect;
use super::reader::{CALL_END, CALL_START, THOUGHT_END};
use super::session::Question;
use crate::model::http::schema::{for_each_schema, portable};
use crate::model::{ToolChoice, ToolSpec};

/// Keeps a small model from repeating a call up to its limit of tokens.
const MAX_CALLS: usize = 16;

/// The grammar of a reply to `question`, in llguidance's Lark syntax.
pub(super) fn lark(question: &Question, dialect: Dialect, is_thinking: bool) -> String {
    let text = |text: &str| json!(text).to_string();
    let start = text(CALL_START);
    let end = text(CALL_END);
    let more = MAX_CALLS - 1;
    let mut rules = vec!["ANY: /(?s:.*)/".to_owned()];

    let is_offered = |tool: &&ToolSpec| match &question.choice {
        ToolChoice::Named(name) => name == tool.name(),
        _ => true,
    };
    let calls = Vec::from_iter(question.tools.iter().filter(is_offered).map(|tool| {
        let head = text(&format!("{{\"name\": {}, \"arguments\": ", json!(tool.name())));
        format!("{head} {} \"}}\"", schema(portable(tool.parameters())))
    }));
    if !calls.is_empty() {
        rules.push(format!("call: {}", calls.join(" | ")));
        rules.push(match dialect {
            Dialect::EachTagged => format!(
                r#"calls: "\n" call "\n" {end} ("\n" {start} "\n" call "\n" {end}){{0,{more}}}"#
            ),
            Dialect::OneList => format!(r#"calls: "[" call (", " call){{0,{more}}} "]" {end}"#),
        });
    }
    let answer = question.schema.clone().map(schema);
    let reply = match (calls.is_empty(), &question.choice, answer) {
        (true, _, answer) => answer.unwrap_or_else(|| "ANY".into()),
        (_, ToolChoice::Auto, Some(answer)) => format!("{answer} | {start} calls"),
        (_, ToolChoice::Auto, None) => {
            rules.push(format!("preface[lazy]: ANY {start}"));
            "ANY | preface calls".into()
        }
        _ => format!("{start} calls"),
    };
    if is_thinking {
        rules.push(format!("thought[lazy]: ANY {}", text(&format!("{THOUGHT_END}\n\n"))));
    }
    let thought = if is_thinking { "thought " } else { "" };
    format!("start: {thought}({reply})\n{}\n", rules.join("\n"))
}

/// A grammar rule for JSON in `schema`. The schema is tightened first, so that it allows only what its Rust type would
/// accept.
fn schema(mut schema: Value) -> String {
    for_each_schema(&mut schema, &mut |keywords| {
        if keywords.contains_key("properties")
            && !["oneOf", "anyOf", "allOf", "$ref"].iter().any(|it| keywords.contains_key(*it))
        {
            keywords.entry("additionalProperties").or_insert(false.into());
        }
        // The grammar's bounds are doubles.
        let most: i64 = match keywords.get("format").and_then(Value::as_str) {
            Some("int32") => i32::MAX.into(),
            Some("uint32") => u32::MAX.into(),
            Some("int" | "uint" | "int64" | "uint64") => 1 << 53,
            _ => return,
        };
        keywords.entry("minimum").or_insert((-most).into());
        keywords.entry("maximum").or_insert(most.into());
    });
    if let Value::Object(root) = &mut schema {
        let layout = json!({ "item_separator": ", ", "key_separator": ": ", "whitespace_flexible": false, "lenient": true });
        root.insert("x-guidance".into(), layout);
    }
    format!("%json {schema}")
}
