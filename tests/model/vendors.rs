//! What is particular to one vendor's server, beyond the conformance suite.

use std::time::Duration;

use jianmu::model::{
    Effort, Gemini, Message, Model, ModelErrorKind, ModelRequest, OpenAi, Settings, Usage,
};
use serde_json::{Value, json};

use super::conformance::wire::{Protocol, Said, Wire};
use super::{answered, assert_says, content, greet, receive, record, send, time_call};
use crate::support::server::{Response, Server, events, finish};

#[test]
fn responses_is_spoken_to_openais_own_server_and_wherever_it_is_asked_for() {
    let url_of = |client: OpenAi| format!("{client:?}").split('"').nth(1).unwrap().to_owned();
    let (home, local) = (OpenAi::builder("m").api_key("k"), "http://localhost:1/v1");
    for (builder, url) in [
        (home.clone(), "https://api.openai.com/v1/responses"),
        (home.clone().responses(false), "https://api.openai.com/v1/chat/completions"),
        (home.clone().stream_options(false), "https://api.openai.com/v1/chat/completions"),
        (home.clone().base_url(local), "http://localhost:1/v1/chat/completions"),
        (home.clone().base_url(local).responses(true), "http://localhost:1/v1/responses"),
    ] {
        assert_eq!(url_of(builder.build().unwrap()), url);
    }
    assert_says(
        &home.responses(true).max_tokens_field("n").build().unwrap_err(),
        "Responses has no use",
    );
}

#[tokio::test]
async fn each_prefix_chooses_its_protocol_and_its_variables() {
    for (prefix, protocol) in [
        ("openai-chat", Protocol::Chat),
        ("openai-responses", Protocol::Responses),
        ("gemini", Protocol::Gemini),
    ] {
        let wire = Wire::streamed(protocol);
        let server = wire.serve([Said::text("Hi")]).await;
        let model = Model::from_vars(|name| match name {
            "JIANMU_MODEL" => Some(format!("{prefix}:mock")),
            "OPENAI_BASE_URL" => Some(server.base_url()),
            "GEMINI_BASE_URL" => Some(server.origin().to_owned()),
            "JIANMU_CONTEXT_WINDOW" => Some("4096".to_owned()),
            _ => Some(name.to_owned()),
        });
        greet(model.unwrap()).await.unwrap();
        let key =
            if protocol == Protocol::Gemini { "GEMINI_API_KEY" } else { "Bearer OPENAI_API_KEY" };
        assert_eq!(server.requests()[0].headers[wire.key_header()], key);
    }
    let keyless = Model::from_vars(|name| (name == "JIANMU_MODEL").then(|| "gemini:m".to_owned()));
    assert_says(&keyless.unwrap_err(), "set GEMINI_API_KEY");
}

#[tokio::test]
async fn geminis_base_url_may_have_its_version_and_a_name_stays_one_segment() {
    for (base, name, path) in [
        ("/v1/", "models/m", "/v1/models/m"),
        ("/v1/team/studio", "m", "/v1/team/studio/v1beta/models/m"),
        ("/v1/publishers/google", "m", "/v1/publishers/google/models/m"),
        ("", "../m?x", "/v1beta/models/..%2Fm%3Fx"),
    ] {
        let server =
            Server::start([Wire::streamed(Protocol::Gemini).response(&Said::text("Hi"))]).await;
        let client = Gemini::builder(name).base_url(format!("{}{base}", server.origin()));
        greet(client.build().unwrap()).await.unwrap();
        assert_eq!(server.requests()[0].path, format!("{path}:streamGenerateContent?alt=sse"));
    }
}

#[tokio::test]
async fn gemini_says_in_its_body_that_a_prompt_is_blocked_or_how_long_to_wait() {
    let wire = Wire::streamed(Protocol::Gemini);
    let blocked = json!({ "promptFeedback": { "blockReason": "PROHIBITED_CONTENT" } });
    let busy = json!({ "error": { "code": 429, "message": "Quota.", "details": [{ "retryDelay": "300.5s" }] } });
    let server = wire.play([Response::sse(events([blocked])), Response::json(429, &busy)]).await;
    let error = greet(wire.model(&server)).await.unwrap_err();
    assert_eq!(error.kind(), ModelErrorKind::Refused);
    assert_says(&error, "PROHIBITED_CONTENT");
    let error = greet(wire.model(&server)).await.unwrap_err();
    assert_eq!(error.retry_after(), Some(Duration::from_millis(300_500)));
}

#[tokio::test]
async fn gemini_is_sent_results_in_the_order_of_their_calls() {
    let wire = Wire::streamed(Protocol::Gemini);
    let calls = vec![("get_time", json!({})), ("get_date", json!({}))];
    let server = wire.serve([Said { calls, ..Said::default() }, Said::text("Ok")]).await;
    let mut history = answered(greet(wire.model(&server)).await.unwrap().into_message());
    history.swap(2, 3);
    assert_eq!(send(&wire.model(&server), &history).await.unwrap().message().text(), "Ok");
}

#[tokio::test]
async fn responses_reasoning_is_not_sent_without_the_call_that_it_led_to() {
    let wire = Wire::streamed(Protocol::Responses).named("gpt-4.1");
    let server =
        wire.serve([Said::call("get_time", json!({})).after_thinking(), Said::text("Ok")]).await;
    let reply =
        greet(wire.model(&server)).await.unwrap().into_message().with_tool_calls(Vec::new());
    let history = [Message::user("Hello"), reply, Message::user("Go on.")];
    send(&wire.model(&server), &history).await.unwrap();
    assert_eq!(server.requests()[1].body["input"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn thinking_that_was_stored_with_no_digest_goes_back_only_where_it_is_not_bound() {
    for (name, is_returned) in [("claude-opus-5-6", false), ("claude-haiku-4-5", true)] {
        let wire = Wire::streamed(Protocol::Messages).named(name);
        let server = wire.serve([Said::text("Ok")]).await;
        let source = format!("anthropic:{name}@{}", server.origin().trim_start_matches("http://"));
        let blocks = json!([{ "type": "thinking", "thinking": "Hm.", "signature": "s" }, { "type": "text", "text": "Hi" }]);
        let reply = Message::assistant("Hi").with_provider_data(source, blocks);
        send(&wire.model(&server), &[Message::user("Hello"), reply, Message::user("Well?")])
            .await
            .unwrap();
        assert_eq!(server.requests()[0].body.to_string().contains("Hm."), is_returned);
    }
}

#[tokio::test]
async fn commentary_is_no_part_of_a_final_answer() {
    let mut stream = Vec::new();
    for (index, (phase, text)) in
        [("commentary", "1"), ("final_answer", "42")].into_iter().enumerate()
    {
        let item = json!({ "type": "message", "phase": phase, "content": [{ "type": "output_text", "text": text }] });
        stream.extend([
            json!({ "type": "response.output_item.added", "output_index": index, "item": item }),
            json!({ "type": "response.output_text.delta", "output_index": index, "delta": text }),
            json!({ "type": "response.output_item.done", "output_index": index, "item": item }),
        ]);
    }
    stream.push(json!({ "type": "response.completed" }));
    let wire = Wire::streamed(Protocol::Responses);
    let server = wire.play([Response::sse(events(stream))]).await;
    let (reply, heard) =
        record(&wire.model(&server), ModelRequest::new(&[Message::user("?")])).await;
    assert_eq!((reply.unwrap().message().text(), &*heard), ("42", "1<discard>42"));
}

#[tokio::test]
async fn each_servers_word_for_a_reply_that_was_stopped_is_an_error() {
    for (reason, kind) in [
        ("insufficient_system_resource", ModelErrorKind::Provider),
        ("abort", ModelErrorKind::Provider),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", ModelErrorKind::Provider),
        ("content_filter: RECITATION", ModelErrorKind::Refused),
        ("sensitive", ModelErrorKind::Refused),
    ] {
        let error = receive(Response::chunks([content("half"), finish(reason)])).await.unwrap_err();
        assert_eq!(error.kind(), kind, "{reason}");
    }
}

#[tokio::test]
async fn a_thinking_budget_over_the_limit_and_a_blank_prompt_are_named_before_sending() {
    let settings = Settings::new().reasoning_effort(Effort::High).max_tokens(2000);
    let (hello, blank) = ([Message::user("Hello")], [Message::assistant("Hi"), Message::user(" ")]);
    for (protocol, request, words) in [
        (
            Protocol::Messages,
            ModelRequest::new(&hello).with_settings(&settings),
            "must be below `max_tokens`",
        ),
        (Protocol::Messages, ModelRequest::new(&blank), "message is blank"),
        (Protocol::Gemini, ModelRequest::new(&blank[1..]), "message is blank"),
    ] {
        let wire = Wire::streamed(protocol).named("claude-haiku-4-5");
        let server = wire.serve([]).await;
        assert_says(&record(&wire.model(&server), request).await.0.unwrap_err(), words);
        assert!(server.requests().is_empty());
    }
}

#[tokio::test]
async fn a_secret_is_hidden_in_its_encodings_too() {
    let echo = json!({ "error": { "message": "no a%2Bb%2Fc0123456, no Basic YW5uOnBhc3N3b3Jk" } });
    let server = Server::start([Response::json(400, &echo)]).await;
    let url = server.base_url().replace("//", "//ann:password@");
    let client = OpenAi::builder("m").base_url(url).api_key("a+b/c0123456").build().unwrap();
    assert_says(&greet(client).await.unwrap_err(), "no [redacted], no Basic [redacted]");
}

#[tokio::test]
async fn what_only_the_total_counts_is_output_unless_it_is_audio() {
    let with_usage = async |usage: Value| {
        let chunks = [time_call(), finish("stop"), json!({ "usage": usage })];
        receive(Response::chunks(chunks)).await.unwrap().usage()
    };
    let mut usage = json!({ "prompt_tokens": 20, "completion_tokens": 198, "total_tokens": 623 });
    assert_eq!(with_usage(usage.clone()).await, Some(Usage::new(20, 603)));
    usage["prompt_tokens_details"] = json!({ "audio_tokens": 405 });
    assert_eq!(with_usage(usage).await, Some(Usage::new(425, 198)));
}

#[tokio::test]
async fn openrouters_own_words_never_hide_those_of_the_models_server() {
    let raw = r#"{"error":{"message":"prompt is too long: 250000 tokens"}}"#;
    let body =
        json!({ "error": { "message": "Provider returned error", "metadata": { "raw": raw } } });
    let error = receive(Response::json(400, &body)).await.unwrap_err();
    assert_eq!(error.kind(), ModelErrorKind::ContextOverflow);
    assert_says(&error, raw);

    let mut cut = finish("tool_calls");
    cut["choices"][0]["native_finish_reason"] = "MAX_TOKENS".into();
    let error = receive(Response::chunks([time_call(), cut])).await.unwrap_err();
    assert_eq!(error.kind(), ModelErrorKind::Truncated);
}
