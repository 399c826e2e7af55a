//! A server with the tools that the MCP conformance suite calls. It prints its address, unless it is given `--stdio`.

use std::time::Duration;

use jianmu::model::{Document, Image, ToolSpec};
use jianmu::prelude::*;
use jianmu::serve::{McpTools, Server, listen, local_user};
use jianmu::store::Memory;
use jianmu::tool::{Tool, ToolOutput};
use jianmu::{BoxError, StepError, Worker};
use serde_json::{Value, json};
use tokio::time::sleep;

const PAUSE: Duration = Duration::from_millis(50);

/// Gives a text.
#[tool]
fn test_simple_text() -> &'static str {
    "This is a simple text response for testing."
}

/// Gives a picture.
#[tool]
fn test_image_content() -> Image {
    Image::bytes("image/png", b"\x89PNG")
}

/// Gives a sound.
#[tool]
fn test_audio_content() -> Image {
    Image::bytes("audio/wav", b"RIFF")
}

/// Gives a file.
#[tool]
fn test_embedded_resource() -> Document {
    Document::pdf("a report.pdf", b"%PDF-1.4")
}

/// Gives a text, a picture and a file.
#[tool]
fn test_multiple_content_types() -> ToolOutput {
    ToolOutput::new("Three kinds:")
        .with_image(test_image_content())
        .with_document(test_embedded_resource())
}

/// Fails.
#[tool]
fn test_error_handling() -> Result<String, &'static str> {
    Err("it always fails")
}

/// Logs as it works.
#[tool]
async fn test_tool_with_logging(cx: &Ctx) -> &'static str {
    for line in ["Tool execution started", "Tool processing data", "Tool execution completed"] {
        cx.announce("log", line);
        sleep(PAUSE).await;
    }
    "done"
}

/// Reports its progress.
#[tool]
async fn test_tool_with_progress(cx: &Ctx) -> &'static str {
    for progress in [0, 50, 100] {
        cx.announce("progress", json!({ "progress": progress, "total": 100 }));
        sleep(PAUSE).await;
    }
    "done"
}

/// Asks the client's model.
#[tool(journaled)]
async fn test_sampling(prompt: &str, cx: &Ctx) -> Result<String, StepError> {
    let messages = json!([{ "role": "user", "content": { "type": "text", "text": prompt } }]);
    let reply: Value = cx
        .question("sampling/createMessage", json!({ "messages": messages, "maxTokens": 100 }))
        .await?;
    Ok(format!("LLM response: {}", reply["content"]["text"]))
}

/// Asks the user.
#[tool(journaled)]
async fn test_elicitation(message: &str, cx: &Ctx) -> Result<String, StepError> {
    let properties = json!({ "username": { "type": "string" }, "email": { "type": "string" } });
    let schema =
        json!({ "type": "object", "properties": properties, "required": ["username", "email"] });
    let answer: Value =
        cx.question("account", json!({ "message": message, "requestedSchema": schema })).await?;
    Ok(format!("User response: {answer}"))
}

/// Needs the client's model.
#[tool(journaled)]
async fn test_missing_capability(cx: &Ctx) -> Result<String, StepError> {
    test_sampling("Hello", cx).await
}

/// Asks the user, with no arguments.
#[tool(journaled)]
async fn test_streaming_elicitation(cx: &Ctx) -> Result<String, StepError> {
    test_elicitation("Who are you?", cx).await
}

/// Logs too.
#[tool]
async fn test_logging_tool(cx: &Ctx) -> &'static str {
    test_tool_with_logging(cx).await
}

/// Fails, but only once it has become a task.
#[tool]
async fn failing_job() -> Result<String, &'static str> {
    sleep(Duration::from_millis(1500)).await;
    test_error_handling()
}

/// Greets.
#[tool(read_only)]
fn greet(name: Option<&str>) -> String {
    format!("Hello, {}!", name.unwrap_or("World"))
}

/// Takes its time.
#[tool(read_only)]
async fn slow_compute(seconds: f64, label: Option<&str>) -> String {
    // The suite expects a call of one second to become a task, and one second is just when the server makes it one.
    let margin = if seconds > 0.0 { 1.0 } else { 0.0 };
    sleep(Duration::from_secs_f64(seconds.clamp(0.0, 600.0) + margin)).await;
    format!("{} is done", label.unwrap_or("it"))
}

/// Deletes a file, once that is approved.
#[tool(approval)]
fn confirm_delete(filename: Option<&str>) -> String {
    format!("{} is deleted", filename.unwrap_or("nothing"))
}

/// Asks two questions at once.
#[tool(journaled)]
async fn multi_input(cx: &Ctx) -> Result<String, StepError> {
    let (first, second) =
        tokio::join!(cx.question::<Value>("first", "One?"), cx.question::<Value>("second", "Two?"));
    Ok(format!("{} {}", first?, second?))
}

/// A tool whose schema has keywords that no Rust type gives.
struct WithSchema(ToolSpec);

#[jianmu::async_trait]
impl Tool for WithSchema {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn call(&self, arguments: &Value, _: &Ctx) -> Result<String, BoxError> {
        Ok(arguments.to_string())
    }
}

fn with_schema() -> WithSchema {
    let (text, needs) = (json!({ "type": "string" }), |name| json!({ "required": [name] }));
    let schema = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": { "address": { "$anchor": "addressDef", "type": "object", "properties": { "street": text, "city": text } } },
        "properties": { "name": text, "address": { "$ref": "#/$defs/address" }, "contactMethod": text, "phone": text, "email": text },
        "allOf": [{ "anyOf": [needs("phone"), needs("email")] }],
        "if": { "properties": { "contactMethod": { "const": "phone" } }, "required": ["contactMethod"] },
        "then": needs("phone"),
        "else": needs("email"),
        "additionalProperties": false,
    });
    WithSchema(ToolSpec::new("json_schema_2020_12_tool", "Takes a contact.", schema))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let tools = McpTools::new("conformance")
        .tools(tools![
            test_missing_capability,
            test_streaming_elicitation,
            test_logging_tool,
            failing_job
        ])
        .tools(tools![
            test_simple_text,
            test_image_content,
            test_audio_content,
            test_embedded_resource
        ])
        .tools(tools![
            test_multiple_content_types,
            test_error_handling,
            test_tool_with_logging,
            test_tool_with_progress
        ])
        .tools(
            tools![
                test_sampling,
                test_elicitation,
                greet,
                slow_compute,
                confirm_delete,
                multi_input
            ]
            .with(with_schema()),
        );
    let worker = Worker::new(Memory::new()).mcp_tools(&tools);
    let server = Server::new(worker.clone(), local_user).callers_answer(|_, _| true);
    if std::env::args().any(|argument| argument == "--stdio") {
        return Ok(worker.run(server.mcp_on_stdio(&tools)).await?);
    }
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("http://{}/mcp", listener.local_addr()?);
    Ok(worker.run(listen(listener, axum::Router::new().nest("/mcp", server.mcp(&tools)))).await?)
}
