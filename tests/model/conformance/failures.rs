//! Calls that fail, once or for good.

use std::time::Duration;

use jianmu::model::ModelErrorKind::{
    Auth, ContextOverflow, Empty, InvalidRequest, Provider, Quota, RateLimit, Refused, Stalled,
    TooLarge, Truncated,
};
use jianmu::model::{Message, ModelRequest, Usage};
use serde_json::json;

use super::wire::{KEY, Said, Wire};
use crate::model::{assert_says, greet, record};
use crate::support::server::{Response, Server};

pub async fn cut_refused_and_empty_replies_are_distinct_and_not_retried(wire: Wire) {
    let ended = |stop| Said { stop: Some(stop), ..Said::call("get_time", json!({})) };
    for (said, kind) in [
        (ended(["length", "max_tokens"]), Truncated),
        (ended(["model_length", "model_context_window_exceeded"]), Truncated),
        (ended(["content_filter", "refusal"]), Refused),
        (Said::default(), Empty),
    ] {
        let server = Server::start([wire.response(&said)]).await;
        let error = greet(wire.model(&server)).await.unwrap_err();
        assert_eq!((error.kind(), error.usage()), (kind, Some(Usage::new(10, 5))));
        assert_eq!(server.requests().len(), 1);
    }
}

pub async fn rejections_are_classified_with_their_status_and_request_id(wire: Wire) {
    for (status, word, message, kind) in [
        (400, "invalid_request_error", "bad field", InvalidRequest),
        (400, "invalid_request_error", "prompt is too long: 9 > 8", ContextOverflow),
        (500, "exceed_context_size_error", "too long", ContextOverflow),
        (401, "authentication_error", "bad key", Auth),
        (429, wire.pick("insufficient_quota", "billing_error"), "no credit", Quota),
    ] {
        let header = wire.pick("x-request-id", "request-id");
        let server =
            Server::start([wire.rejection(status, word, message).header(header, "r7")]).await;
        let error = greet(wire.model(&server)).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.status(), error.request_id()),
            (kind, Some(status), Some("r7"))
        );
        assert_says(&error, message);
        assert_eq!(server.requests().len(), 1, "{error}");
    }
}

pub async fn transient_statuses_are_retried_twice_by_default(wire: Wire) {
    for status in [408, 409, 429, 500, 529] {
        let busy = wire.rejection(status, "overloaded_error", "busy");
        let server = Server::start(vec![busy; 5]).await;
        server.push(wire.response(&Said::text("Hi")));
        let error = greet(wire.model(&server)).await.unwrap_err();
        assert_eq!(error.kind(), if status == 429 { RateLimit } else { Provider });
        assert_says(&error, "after 3 attempts");
        assert_eq!(greet(wire.model(&server)).await.unwrap().message().text(), "Hi");
        let requests = server.requests();
        assert_eq!((requests.len(), &requests[0].body), (6, &requests[2].body));
    }
}

pub async fn a_broken_reply_is_discarded_and_retried(wire: Wire) {
    let whole = wire.body(&Said::text("Hi"));
    let end = whole.find(wire.pick("finish_reason", "stop_reason")).unwrap();
    let broken = Response::new(200, &whole[..end]).then_break();
    let server =
        Server::start([broken, Response::silence().then_break(), Response::new(200, whole)]).await;
    let (answer, heard) =
        record(&wire.model(&server), ModelRequest::new(&[Message::user("?")])).await;
    assert_eq!(answer.unwrap().message().text(), "Hi");
    assert_eq!(heard, if wire.streamed { "Hi<discard>Hi" } else { "" });
}

pub async fn every_attempt_is_counted_in_the_usage(wire: Wire) {
    // Cut at its end mark, so that the usage has come and the failure follows it.
    let stop = Some([if wire.streamed { "" } else { "error" }, "schema_enforcement_failed"]);
    let failed = wire.body(&Said { stop, ..Said::text("H") }).replace("data: [DONE]", "");
    let server = Server::start(vec![Response::new(200, failed); 4]).await;
    server.push(wire.response(&Said::text("Hi")));
    let error = greet(wire.model(&server)).await.unwrap_err();
    assert_eq!(error.usage(), Some(Usage::new(30, 15)));
    assert_eq!(greet(wire.model(&server)).await.unwrap().usage(), Some(Usage::new(20, 10)));
}

pub async fn a_silent_server_stalls(wire: Wire) {
    let keep_alive = if wire.streamed { "data: {\"type\":\"ping\"}\n\n" } else { "\n" };
    let pings = Response::sse("").then_repeat(keep_alive).pause(Duration::from_millis(5));
    let server = Server::start(vec![pings; 3]).await;
    let (model, _) = wire.client(&server, Duration::from_millis(60));
    assert_eq!(greet(model).await.unwrap_err().kind(), Stalled);
}

pub async fn an_endless_reply_is_too_large(wire: Wire) {
    let token = wire.pick(
        json!({ "choices": [{ "delta": { "content": "a" } }] }),
        json!({ "type": "content_block_delta", "delta": { "type": "text_delta", "text": "a" } }),
    );
    for piece in [json!({ "type": "ping" }), token] {
        let piece = if wire.streamed { format!("data: {piece}\n\n") } else { format!("{piece},") };
        let server = Server::start([Response::sse("").then_repeat(piece.repeat(500))]).await;
        let error = greet(wire.model(&server)).await.unwrap_err();
        assert_eq!(error.kind(), TooLarge);
        assert_says(&error, "1048576 bytes");
        server.hung_up(1).await;
    }
}

pub async fn the_key_is_sent_and_never_shown(wire: Wire) {
    let echo = json!({ "error": { "type": "authentication_error", "message": KEY } });
    for response in [
        Response::json(401, &echo).header("request-id", KEY),
        Response::json(200, &echo),
        Response::chunks([echo.clone()]),
        Response::new(200, KEY),
    ] {
        let server = Server::start([response]).await;
        let (model, shown) = wire.client(&server, Duration::from_secs(30));
        let error = greet(model.clone()).await.unwrap_err();
        assert_says(&error, "[redacted]");
        assert!(!format!("{shown} {model:?} {error} {error:?}").contains("s3cr"));
        assert!(
            server.requests()[0].headers[wire.pick("authorization", "x-api-key")].ends_with(KEY)
        );
    }
}
