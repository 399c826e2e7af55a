//! How long to wait before another attempt, and when to turn to another model.

use std::time::{Duration, Instant};

use jianmu::model::ModelErrorKind::{
    Auth, Config, ContextOverflow, Empty, InvalidRequest, Provider, Quota, RateLimit, Refused,
    Truncated,
};
use jianmu::model::{Message, Model, ModelError, ModelRequest, OpenAi, Scripted, Usage};
use serde_json::json;

use super::{assert_says, content, greet, receive, record};
use crate::support::server::{Response, Server, events, usage};

const MOMENT: Duration = Duration::from_millis(1);

fn retrying(server: &Server) -> OpenAi {
    server.client().max_retries(2).retry_backoff(MOMENT).build().unwrap()
}

fn busy() -> Response {
    Response::new(429, "busy")
}

#[tokio::test]
async fn a_wait_is_read_in_milliseconds_in_seconds_or_as_a_date() {
    let wait = async |response| receive(response).await.unwrap_err().retry_after();
    let after = |text| busy().header("retry-after", text);
    let both = after("9").header("retry-after-ms", "250");
    assert_eq!(wait(both).await, Some(Duration::from_millis(250)));
    assert_eq!(wait(after("1.5")).await, Some(Duration::from_millis(1500)));
    assert_eq!(wait(after("1e300")).await, Some(Duration::MAX));
    let until_2100 = Duration::from_secs(4_102_444_800) - std::time::UNIX_EPOCH.elapsed().unwrap();
    let date = wait(after("Fri, 01 Jan 2100 00:00:00 GMT")).await.unwrap();
    assert!(date.abs_diff(until_2100) < Duration::from_secs(30));
    for nonsense in ["-1", "0", "NaN", "soon", "Sun, 06 Nov 1994 08:49:37 GMT"] {
        assert_eq!(wait(after(nonsense)).await, None, "{nonsense}");
    }
}

#[tokio::test]
async fn a_wait_is_obeyed_up_to_a_cap_and_beyond_it_is_reported() {
    let waits = ["80", "101"].map(|wait| busy().header("retry-after-ms", wait));
    let server = Server::start(waits).await;
    let client = server.client().max_retries(5).retry_backoff(MOMENT);
    let client = client.max_retry_after(Duration::from_millis(100)).build().unwrap();
    let started = Instant::now();
    let error = greet(client).await.unwrap_err();
    assert!(started.elapsed() >= Duration::from_millis(80));
    assert_eq!((error.kind(), error.retry_after()), (RateLimit, Some(Duration::from_millis(101))));
    assert_eq!(server.requests().len(), 2);
}

#[tokio::test]
async fn pauses_double_less_at_most_a_quarter() {
    let server = Server::start([busy(), busy(), busy(), Response::text("Hi")]).await;
    let client = server.client().max_retries(3).retry_backoff(Duration::from_millis(40));
    let started = Instant::now();
    greet(client.build().unwrap()).await.unwrap();
    assert!(started.elapsed() >= Duration::from_millis(30 + 60 + 120));
}

#[tokio::test]
async fn dropping_a_call_ends_its_wait() {
    let server = Server::start([busy().header("retry-after-ms", "200")]).await;
    tokio::select! {
        answer = greet(retrying(&server)) => panic!("{answer:?}"),
        () = async { server.received(1).await; tokio::time::sleep(20 * MOMENT).await } => {}
    }
    tokio::time::sleep(Duration::from_millis(300)).await;
    assert_eq!(server.requests().len(), 1);
}

#[tokio::test]
async fn the_server_may_forbid_or_demand_a_retry_but_not_without_credit() {
    for (status, body, advice, requests) in [
        (503, "busy", "false", 1),
        (400, "try again", "true", 2),
        (429, "insufficient_quota", "true", 1),
    ] {
        let first = Response::new(status, body).header("x-should-retry", advice);
        let server = Server::start([first, Response::text("Hi")]).await;
        assert_eq!(greet(retrying(&server)).await.is_ok(), requests == 2);
        assert_eq!(server.requests().len(), requests);
    }
}

#[tokio::test]
async fn an_error_inside_a_stream_is_retried_only_if_the_server_or_the_model_is_at_fault() {
    for (error, is_retried) in [
        (json!({ "type": "overloaded_error" }), true),
        (json!({ "code": 502 }), true),
        (json!({ "type": "invalid_request_error", "code": "tool_use_failed" }), true),
        (json!({ "type": "invalid_request_error" }), false),
        (json!({ "code": "400" }), false),
    ] {
        let first = Response::chunks([json!({ "error": error })]);
        let server = Server::start([first, Response::text("Hi")]).await;
        assert_eq!(greet(retrying(&server)).await.is_ok(), is_retried, "{error}");
    }
}

#[tokio::test]
async fn a_fallback_answers_after_the_first_models_text_is_discarded_and_both_are_counted() {
    let first = Server::start([Response::sse(events([content("Hm"), usage(7, 1)]))]).await;
    let second = Server::start([Response::text("Hi")]).await;
    let model = first.model().fallback(second.model());
    let (answer, heard) = record(&model, ModelRequest::new(&[Message::user("?")])).await;
    assert_eq!((answer.unwrap().usage(), &*heard), (Some(Usage::new(17, 6)), "Hm<discard>Hi"));
}

#[tokio::test]
async fn a_fallback_is_asked_only_where_another_model_could_help() {
    let error = |kind| ModelError::new(kind, "no");
    let mendable = [Provider, RateLimit, Quota, Auth, ContextOverflow, Empty].map(error);
    let mendable = mendable.into_iter().chain([error(InvalidRequest).with_status(404)]);
    let hopeless = [InvalidRequest, Config, Refused, Truncated].map(|kind| (error(kind), false));
    for (error, is_mended) in mendable.map(|error| (error, true)).chain(hopeless) {
        let (kind, second) = (error.kind(), Scripted::new().text("Hi"));
        let model = Model::new(Scripted::new().fail(error)).fallback(second.clone());
        assert_eq!(greet(model).await.is_ok(), is_mended, "{kind:?}");
        assert_eq!(second.requests().len(), usize::from(is_mended));
    }
}

#[tokio::test]
async fn when_both_models_fail_the_error_names_both_causes() {
    let failing = |kind, text| {
        Model::new(Scripted::new().fail(ModelError::new(kind, text).with_usage(Usage::new(2, 1))))
    };
    let model = failing(Provider, "down").fallback(failing(Quota, "broke"));
    let error = greet(model).await.unwrap_err();
    assert_eq!((error.kind(), error.usage()), (Quota, Some(Usage::new(4, 2))));
    assert_says(&error, "down");
    assert_says(&error, "broke");
}
