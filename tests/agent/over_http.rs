//! An agent over the real HTTP client, against a mock server on loopback.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use jianmu::model::{ModelError, ModelErrorKind};
use jianmu::prelude::*;
use serde_json::json;

use super::{failure_of, succeed, talk};
use crate::support::server::{Response, Server, delta, events, finish};

const MODEL_NODE: &str = "reactive_sequence/react/sequence/rounds/sequence/call_model";

#[tool]
fn count(#[bind] calls: &AtomicU32) -> u32 {
    calls.fetch_add(1, Ordering::Relaxed)
}

#[tokio::test]
async fn a_guard_pre_empts_a_stalled_call_and_the_chat_works_afterwards() {
    let stalled = Response::sse(events([delta(json!({ "content": "Let me" }))])).then_stall();
    let server =
        Server::start([Response::call("count", json!({})), stalled, Response::text("Done.")]).await;
    let mut runner =
        talk(Agent::new(server.model()).tools(tools![count(calls = AtomicU32::new(0))]));
    let (handle, mut heard) = (runner.handle(), runner.events());
    let flip = async {
        while !matches!(heard.recv().await.unwrap().kind(), jianmu::EventKind::Text { .. }) {}
        handle.update(|talk| talk.stop = true);
        Instant::now()
    };
    let (failure, flipped) = tokio::join!(failure_of(&mut runner), flip);
    let halted = flipped.elapsed();
    server.hung_up(1).await;
    println!("halted after {halted:?}, connection closed after {:?}", flipped.elapsed());
    assert!(halted < Duration::from_millis(50), "{halted:?}");
    assert_eq!(failure.path(), "reactive_sequence/check");

    runner.state_mut().stop = false;
    succeed(&mut runner).await;
    let requests = server.requests();
    assert_eq!(
        (runner.state().answer.as_deref(), &requests[2].body),
        (Some("Done."), &requests[1].body)
    );
}

#[tokio::test]
async fn a_call_from_a_cut_or_failed_reply_never_runs() {
    let whole_call = || {
        delta(
            json!({ "tool_calls": [{ "index": 0, "id": "a", "function": { "name": "count", "arguments": "{}" } }] }),
        )
    };
    let replies = [
        Response::chunks([whole_call(), finish("length")]),
        Response::chunks([
            whole_call(),
            json!({ "error": { "message": "refused upstream", "code": 400 } }),
        ]),
        Response::sse(events([whole_call()])),
    ];
    for reply in replies {
        let (server, calls) = (Server::start([reply]).await, Arc::new(AtomicU32::new(0)));
        let mut runner =
            talk(Agent::new(server.model()).tools(tools![count(calls = calls.clone())]));
        assert_eq!(failure_of(&mut runner).await.path(), MODEL_NODE);
        assert_eq!((calls.load(Ordering::Relaxed), runner.state().chat.messages().len()), (0, 1));
    }
}

#[tokio::test]
async fn a_bad_server_ends_the_run_with_the_cause_and_the_node() {
    let refusing =
        Server::start([Response::json(401, &json!({ "error": { "message": "bad key" } }))]).await;
    let babbling = Server::start([Response::new(200, "<html>welcome</html>")]).await;
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let unreachable =
        refusing.client().base_url(format!("http://{closed}/v1")).build().unwrap().into();
    let cases = [
        (refusing.model(), ModelErrorKind::Auth, "401".to_owned()),
        (babbling.model(), ModelErrorKind::Protocol, "<html>welcome".to_owned()),
        (unreachable, ModelErrorKind::Connection, closed.to_string()),
    ];
    for (model, kind, cause) in cases {
        let failure = failure_of(&mut talk(Agent::new(model))).await;
        assert_eq!(
            (failure.path(), failure.downcast_ref().map(ModelError::kind)),
            (MODEL_NODE, Some(kind))
        );
        assert!(failure.message().contains(&cause), "{failure}");
    }
}

#[tokio::test]
async fn a_retry_tells_readers_to_discard_its_text() {
    let cut = Response::sse(events([delta(json!({ "content": "Half" }))]));
    let server = Server::start([cut, Response::text("Whole.")]).await;
    let mut runner = talk(Agent::new(server.client().max_retries(1).build().unwrap()));
    let mut heard = runner.events();
    succeed(&mut runner).await;
    let told = std::iter::from_fn(|| heard.try_recv()).filter_map(|event| match event.kind() {
        jianmu::EventKind::Text { text, .. } => Some(text.clone()),
        jianmu::EventKind::Discard { .. } => Some("<discard>".into()),
        _ => None,
    });
    assert_eq!(told.collect::<String>(), "Half<discard>Whole.");
    assert_eq!(runner.state().chat.messages().len(), 2);
}

#[tokio::test]
async fn a_key_that_the_server_echoes_reaches_no_failure_event_or_checkpoint() {
    const KEY: &str = "sk-very-secret-0123456789";
    let echo = Response::json(401, &json!({ "error": { "message": format!("wrong key {KEY}") } }));
    let (server, store) = (Server::start([echo]).await, jianmu::store::Memory::new());
    let agent = Agent::new(server.client().api_key(KEY).build().unwrap());
    let mut runner = talk(agent).attach(store.clone(), "run").await.unwrap();
    let mut heard = runner.events();
    let failure = format!("{:?}", failure_of(&mut runner).await);
    let events = format!("{:?}", std::iter::from_fn(|| heard.try_recv()).collect::<Vec<_>>());
    let steps = store.load("run", None).await.unwrap().into_iter().flat_map(|step| step.data);
    for text in [failure, events, String::from_utf8(steps.collect()).unwrap()] {
        assert!(text.contains("wrong key") && !text.contains(KEY), "{text}");
    }
}
