//! Failures name their cause, and never the key.

use std::error::Error;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use jianmu::model::ModelErrorKind::{
    Auth, Config, Connection, ContextOverflow, InvalidRequest, Provider, Quota, RateLimit,
};
use jianmu::model::{ModelError, OpenAi};
use serde_json::json;

use super::{assert_says, greet, receive};
use crate::support::server::{Response, Server, delta};

const KEY: &str = "sk-s3cr3t/0123456789";

/// A loopback address that was just bound and closed.
fn closed_address() -> String {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

#[track_caller]
fn assert_keeps_the_secret(error: &ModelError) {
    for link in std::iter::successors(Some(error as &dyn Error), |&link| link.source()) {
        let shown = format!("{link} {link:?}");
        assert!(!shown.contains("s3cr"), "{shown}");
    }
}

#[tokio::test]
async fn a_rejected_key_names_the_variable_to_check() {
    let body = json!({ "error": { "message": "Incorrect API key", "code": "invalid_api_key" } });
    let error =
        receive(Response::json(401, &body).header("x-request-id", "req_7")).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.status(), error.request_id()),
        (Auth, Some(401), Some("req_7"))
    );
    assert_says(&error, "401 Unauthorized: Incorrect API key");
    assert_says(&error, "OPENAI_API_KEY");
}

#[tokio::test]
async fn an_unreachable_server_is_named_with_the_reason() {
    let address = closed_address();
    let client = OpenAi::builder("m").base_url(format!("http://{address}/v1")).max_retries(0);
    let error = greet(client.build().unwrap()).await.unwrap_err();
    assert_eq!((error.kind(), error.status()), (Connection, None));
    assert_says(&error, &address);
    assert_says(&error, "refused");
    assert!(error.source().is_some());
}

#[tokio::test]
async fn error_bodies_of_every_shape_are_classified_and_quoted() {
    for (status, body, kind, words) in [
        (
            429,
            json!({ "error": { "message": "Slow down", "code": 429 } }),
            RateLimit,
            ": Slow down",
        ),
        (
            429,
            json!({ "error": { "message": "Pay up", "code": "insufficient_quota" } }),
            Quota,
            ": Pay up",
        ),
        (
            400,
            json!([{ "error": { "message": "Bad field", "code": 400 } }]),
            InvalidRequest,
            ": Bad field",
        ),
        (
            422,
            json!({ "object": "error", "message": { "detail": "extra" } }),
            InvalidRequest,
            "extra",
        ),
        (404, json!({ "error": "no such model" }), InvalidRequest, "OPENAI_BASE_URL"),
        (
            400,
            json!({ "error": { "message": "Oops", "code": "tool_use_failed" } }),
            Provider,
            ": Oops",
        ),
        (
            400,
            json!({ "error": { "message": "Long", "code": "context_length_exceeded" } }),
            ContextOverflow,
            ": Long",
        ),
        (
            500,
            json!({ "error": { "message": "Long", "type": "exceed_context_size_error" } }),
            ContextOverflow,
            ": Long",
        ),
        (400, json!({ "message": "The maximum context length is 8" }), ContextOverflow, "is 8"),
    ] {
        let error = receive(Response::json(status, &body)).await.unwrap_err();
        assert_eq!((error.kind(), error.status()), (kind, Some(status)), "{body}");
        assert_eq!(error.is_transient(), matches!(kind, RateLimit | Provider));
        assert_says(&error, words);
    }
}

#[tokio::test]
async fn an_error_page_is_quoted_in_part_even_if_it_never_ends() {
    for length in [10, 1 << 20] {
        let page = format!("<h1>Upstream is down</h1>{}", "x".repeat(length));
        let server = Server::start([Response::new(502, page).then_stall()]).await;
        let client = server.client().between_tokens_timeout(Duration::from_millis(200));
        let error = greet(client.build().unwrap()).await.unwrap_err();
        assert_eq!(error.kind(), Provider);
        assert_says(&error, "<h1>Upstream is down");
        assert!(error.to_string().len() < 600);
    }
}

#[tokio::test]
async fn a_redirect_is_reported_and_not_followed() {
    let target = Server::start([]).await;
    let error =
        receive(Response::new(307, "").header("location", &target.base_url())).await.unwrap_err();
    assert_eq!(error.kind(), Config);
    assert_says(&error, &target.base_url());
    assert!(target.requests().is_empty());
}

#[tokio::test]
async fn a_key_that_the_server_echoes_is_hidden() {
    let echo = json!({ "error": { "message": format!("bad key {KEY}") } });
    for response in [
        Response::json(401, &echo).header("x-request-id", KEY),
        Response::new(401, echo.to_string().replace('/', "\\/")),
        Response::new(200, json!({ "key": KEY }).to_string().replace('/', "\\/")),
        Response::new(502, format!("{}{KEY}", "x".repeat(390))),
        Response::new(302, "").header("location", &format!("/login?key={KEY}")),
        Response::sse(format!("data: {KEY}\n\n")),
        Response::chunks([echo.clone()]),
        Response::chunks([delta(json!({ "refusal": KEY }))]),
    ] {
        let server = Server::start([response]).await;
        let error = greet(server.client().api_key(KEY).build().unwrap()).await.unwrap_err();
        assert_says(&error, "[redacted]");
        assert_keeps_the_secret(&error);
    }
}

#[tokio::test]
async fn a_key_in_the_url_is_hidden() {
    let server = Server::start([Response::new(404, "no route for ?key=s3cr3t-query")]).await;
    for base in [server.base_url(), format!("http://{}", closed_address())] {
        let base = base.replace("http://", "http://me:s3cr3t-password@");
        let url = format!("{base}/{}?key=s3cr3t-query", KEY.replace('/', "%2F"));
        let builder = OpenAi::builder("m").base_url(url).api_key(KEY).max_retries(0);
        let client = builder.clone().build().unwrap();
        assert!(!format!("{builder:?} {client:?}").contains("s3cr"));
        assert_keeps_the_secret(&greet(client).await.unwrap_err());
    }
    assert_keeps_the_secret(&OpenAi::builder("m").base_url(KEY).build().unwrap_err());
    assert_keeps_the_secret(&server.client().api_key("s3cr\n3t").build().unwrap_err());
}

#[tokio::test]
async fn a_short_key_leaves_ordinary_words_readable() {
    let server = Server::start([Response::new(401, "key x has expired")]).await;
    let error = greet(server.client().api_key("x").build().unwrap()).await.unwrap_err();
    assert_says(&error, "key [redacted] has expired");
}

#[test]
fn a_call_outside_a_runtime_is_an_error() {
    let client = OpenAi::builder("m").base_url(format!("http://{}", closed_address()));
    let call = pin!(greet(client.build().unwrap()));
    let Poll::Ready(Err(error)) = call.poll(&mut Context::from_waker(Waker::noop())) else {
        panic!("the call did not fail at once");
    };
    assert_says(&error, "needs a Tokio runtime");
}
