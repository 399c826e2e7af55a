//! Pictures and PDFs.

use jianmu::model::{Document, Image, Message, ModelErrorKind, ToolCall};
use jianmu::prelude::*;
use serde_json::{Value, json};

use super::wire::{Protocol, Said, Wire};
use crate::agent::{failure_of, succeed, talk};
use crate::model::{assert_says, send};
use crate::support::server::{Response, events};

const GIF: &str = "R0lGODlh";
const PDF: &str = "JVBERg==";

fn with_files(message: Message) -> Message {
    message
        .with_image(Image::bytes("image/gif", b"GIF89a"))
        .with_document(Document::pdf("a.pdf", b"%PDF"))
}

/// The parts that [`with_files`] adds.
fn file_parts(wire: Wire) -> [Value; 2] {
    let (gif, pdf) =
        (format!("data:image/gif;base64,{GIF}"), format!("data:application/pdf;base64,{PDF}"));
    let source = |kind, data| json!({ "type": "base64", "media_type": kind, "data": data });
    let inline = |kind, data| json!({ "inlineData": { "mimeType": kind, "data": data } });
    wire.pick([
        [
            json!({ "type": "image_url", "image_url": { "url": gif } }),
            json!({ "type": "file", "file": { "filename": "a.pdf", "file_data": pdf } }),
        ],
        [
            json!({ "type": "input_image", "image_url": gif, "detail": "auto" }),
            json!({ "type": "input_file", "filename": "a.pdf", "file_data": pdf }),
        ],
        [
            json!({ "type": "image", "source": source("image/gif", GIF) }),
            json!({ "type": "document", "source": source("application/pdf", PDF), "title": "a.pdf" }),
        ],
        [inline("image/gif", GIF), inline("application/pdf", PDF)],
    ])
}

fn first_parts(wire: Wire) -> &'static str {
    wire.pick([
        "/messages/0/content",
        "/input/0/content",
        "/messages/0/content",
        "/contents/0/parts",
    ])
}

pub async fn a_users_files_go_before_the_text(wire: Wire) {
    let server = wire.serve([Said::text("A bill.")]).await;
    send(&wire.model(&server), &[with_files(Message::user("What is this?"))]).await.unwrap();
    let body = server.requests().remove(0).body;
    let parts = body.pointer(first_parts(wire)).unwrap().as_array().unwrap();
    assert_eq!((&parts[..2], &parts[2]["text"]), (&file_parts(wire)[..], &json!("What is this?")));
}

pub async fn links_are_sent_where_the_protocol_takes_them(wire: Wire) {
    let (cat, bill) = ("https://example.invalid/cat.png?s=2", "https://example.invalid/bill");
    let server = wire.serve([Said::text("A cat."), Said::text("A bill.")]).await;
    let first_part =
        |index: usize| server.requests()[index].body.pointer(first_parts(wire)).unwrap()[0].clone();
    send(&wire.model(&server), &[Message::user("?").with_image(Image::url(cat))]).await.unwrap();
    let expected = wire.pick([
        json!({ "type": "image_url", "image_url": { "url": cat } }),
        json!({ "type": "input_image", "image_url": cat, "detail": "auto" }),
        json!({ "type": "image", "source": { "type": "url", "url": cat } }),
        json!({ "fileData": { "mimeType": "image/png", "fileUri": cat } }),
    ]);
    assert_eq!(first_part(0), expected);

    let question = Message::user("?").with_document(Document::url("bill", bill));
    let answer = send(&wire.model(&server), &[question]).await;
    let expected = wire.pick([
        None,
        Some(json!({ "type": "input_file", "file_url": bill })),
        Some(json!({ "type": "document", "source": { "type": "url", "url": bill }, "title": "bill" })),
        Some(json!({ "fileData": { "mimeType": "application/pdf", "fileUri": bill } })),
    ]);
    if let Some(expected) = expected {
        return assert_eq!(first_part(1), expected);
    }
    let error = answer.unwrap_err();
    assert_eq!((error.kind(), server.requests().len()), (ModelErrorKind::InvalidRequest, 1));
    assert_says(&error, "takes no link to a PDF");
}

pub async fn a_results_files_reach_the_model(wire: Wire) {
    let calls = ["scan", "log"].map(|name| ToolCall::new(name, Value::Null));
    let history = [
        Message::user("Scan it."),
        Message::assistant("").with_tool_calls(calls.to_vec()),
        with_files(Message::tool_result(&calls[0], "Page 1.")),
        Message::tool_result(&calls[1], "Logged."),
    ];
    let places = wire.pick([
        &[("mock", "/messages/4/content", 1), ("mistral-large", "/messages/5/content", 1)][..],
        &[("mock", "/input/3/output", 0)],
        &[("mock", "/messages/2/content/0/content", 0)],
        &[
            ("mock", "/contents/2/parts/0/functionResponse/parts", 0),
            ("gemini-2.5-flash", "/contents/3/parts", 1),
        ],
    ]);
    for &(name, pointer, start) in places {
        let wire = wire.named(name);
        let server = wire.serve([Said::text("A bill.")]).await;
        send(&wire.model(&server), &history).await.unwrap();
        let body = server.requests().remove(0).body;
        let parts = body.pointer(pointer).and_then(Value::as_array).unwrap();
        assert_eq!(parts[start..start + 2], file_parts(wire), "{name}");
        assert!(body.to_string().contains("Page 1."));
    }
}

/// Takes a picture of the screen.
#[tool]
fn screenshot() -> Image {
    Image::bytes("image/gif", b"GIF89a")
}

pub async fn a_model_without_sight_is_told_of_a_results_picture(wire: Wire) {
    let server = wire.serve([Said::call("screenshot", json!({}))]).await;
    let status = if wire.protocol == Protocol::Chat { 500 } else { 400 };
    server.push(wire.rejection(status, "server_error", "image input is not supported"));
    server.push(wire.response(&Said::text("I cannot see it.")));
    let mut runner = talk(Agent::new(wire.model(&server)).tools(tools![screenshot]));
    succeed(&mut runner).await;
    let sent = Vec::from_iter(server.requests().iter().map(|it| it.body.to_string()));
    assert!(sent[1].contains(GIF) && !sent[2].contains(GIF) && sent[2].contains("cannot be shown"));
    assert_eq!(runner.state().chat.messages()[2].images().len(), 1);
}

pub async fn a_prompts_refused_file_fails_that_turn_alone(wire: Wire) {
    let refusal = wire.rejection(400, "invalid_request_error", "Error while downloading it.");
    let server = wire.play([refusal.clone(), refusal, wire.response(&Said::text("Hi"))]).await;
    let mut runner = talk(Agent::new(wire.model(&server)));
    runner.state_mut().chat.begin_turn(with_files(Message::user("question")));
    assert!(failure_of(&mut runner).await.message().ends_with("Error while downloading it."));
    runner.state_mut().chat.begin_turn(Message::user("question"));
    succeed(&mut runner).await;
    let has_file =
        Vec::from_iter(server.requests().iter().map(|it| it.body.to_string().contains(GIF)));
    assert_eq!(has_file, [true, true, false]);
}

/// A reply that is only a picture, from a protocol that has such replies.
fn drawing(wire: Wire) -> Option<Response> {
    let url = format!("data:image/gif;base64,{GIF}");
    let message = json!({ "images": [{ "type": "image_url", "image_url": { "url": url } }] });
    let choice = if wire.streamed { "delta" } else { "message" };
    let response = json!({ "status": "completed", "output": [
        { "type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed" },
        { "type": "image_generation_call", "id": "ig_1", "output_format": "gif", "result": GIF },
    ] });
    let parts = json!([
        { "inlineData": { "mimeType": "image/png", "data": "ZHJhZnQ=" }, "thought": true },
        { "inlineData": { "mimeType": "image/gif", "data": GIF }, "thoughtSignature": "c2lnbg==" },
    ]);
    let body = wire.pick([
        Some(json!({ "choices": [{ choice: message, "finish_reason": "stop" }] })),
        Some(if wire.streamed {
            json!({ "type": "response.completed", "response": response })
        } else {
            response
        }),
        None,
        Some(json!({ "candidates": [{ "content": { "parts": parts }, "finishReason": "STOP" }] })),
    ])?;
    Some(if wire.streamed { Response::sse(events([body])) } else { Response::json(200, &body) })
}

pub async fn a_replys_picture_is_kept_and_goes_back_in_a_form_that_is_taken(wire: Wire) {
    let Some(drawing) = drawing(wire) else { return };
    let server = wire.play([drawing, wire.response(&Said::text("Done."))]).await;
    let mut runner = talk(Agent::new(wire.model(&server)));
    succeed(&mut runner).await;
    let reply = &runner.state().chat.messages()[1];
    assert_eq!(reply.images(), [Image::bytes("image/gif", b"GIF89a")]);

    succeed(&mut runner).await;
    let body = server.requests().remove(1).body;
    if wire.protocol == Protocol::Gemini {
        let part = json!({ "inlineData": { "mimeType": "image/gif", "data": GIF }, "thoughtSignature": "c2lnbg==" });
        assert_eq!(body["contents"][1], json!({ "role": "model", "parts": [part] }));
    }
    let body = body.to_string();
    assert_eq!(body.matches(GIF).count(), 1);
    assert!(!body.contains("ig_1") && !body.contains("rs_1"), "the server has stored neither");
}

pub async fn another_models_picture_goes_with_the_users_next_message(wire: Wire) {
    let drawn = Message::assistant("").with_image(Image::bytes("image/gif", b"GIF89a"));
    let server = wire.serve([Said::text("Done.")]).await;
    let history = [Message::user("Draw."), drawn, Message::user("Make it blue.")];
    send(&wire.model(&server), &history).await.unwrap();
    let body = server.requests().remove(0).body;
    let parts = body.pointer(&first_parts(wire).replace('0', "2")).unwrap();
    assert_eq!(parts[0], file_parts(wire)[0]);
    assert!(parts[1]["text"].as_str().unwrap().ends_with("Make it blue."));
    assert_eq!(body.to_string().matches(GIF).count(), 1);
}
