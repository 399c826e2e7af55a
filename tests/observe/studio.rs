//! Studio's server, asked as its page asks it.

use std::io::Write;
use std::time::Duration;

use jianmu::nodes::{log, wait_forever};
use jianmu::prelude::*;
use jianmu::store::{Memory, Sqlite};
use jianmu::studio::Studio;
use reqwest::{Client, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{ACCOUNT, Payments, desk};
use crate::support::crowd::crowd;

const RUNNER: &str = "kind=runner&source=0";

fn client() -> Client {
    Client::builder().no_proxy().build().unwrap()
}

async fn get(studio: &Studio, route: &str) -> Value {
    let response = client().get(format!("{}api/{route}", studio.url())).send().await.unwrap();
    let text = response.text().await.unwrap();
    serde_json::from_str(&text).unwrap_or(text.into())
}

async fn until(studio: &Studio, route: &str, holds: impl Fn(&Value) -> bool) -> Value {
    for _ in 0..1000 {
        let view = get(studio, route).await;
        if holds(&view) {
            return view;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("it stays {}", get(studio, route).await);
}

async fn act(studio: &Studio, subject: &str, action: Value) -> Result<(), String> {
    let request = client().post(format!("{}api/act?{subject}", studio.url())).json(&action);
    let response = request.send().await.unwrap();
    if response.status().is_success() { Ok(()) } else { Err(response.text().await.unwrap()) }
}

#[tokio::test]
async fn everything_needs_the_token_and_the_pages_own_host_and_origin() {
    let mut runner = Runner::new(tree! { <()> wait_forever() }, ());
    let studio = Studio::start().unwrap();
    let url = studio.watch("run", &mut runner).url();
    let (origin, token) = url.trim_end_matches('/').rsplit_once('/').unwrap();
    assert!(origin.starts_with("http://127.0.0.1:") && token.len() == 32);
    assert!(!format!("{studio:?}").contains(token));

    let wrong = format!("{origin}/{}/", "0".repeat(32));
    for root in [&format!("{origin}/"), &wrong, &format!("{origin}/{}/", &token[..31])] {
        for file in ["", "main.js", "api/index"] {
            let response = client().get(format!("{root}{file}")).send().await.unwrap();
            assert_eq!(response.status(), StatusCode::FORBIDDEN, "{root}{file}");
        }
    }
    let cancel =
        || client().post(format!("{url}api/act?{RUNNER}")).json(&json!({ "order": "cancel" }));
    let refused = [
        ("host", "evil.example"),
        ("host", "127.0.0.1.evil.example"),
        ("host", "192.0.2.1"),
        ("origin", "http://evil.example"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
    ];
    for (name, value) in refused {
        let response = cancel().header(name, value).send().await.unwrap();
        assert_eq!(response.status(), StatusCode::FORBIDDEN, "{name}: {value}");
    }
    assert_eq!(runner.tick(), Status::Running);
    assert!(cancel().header("origin", origin).send().await.unwrap().status().is_success());
    assert_eq!(runner.tick(), Status::Failure);

    let page = client().get(url.trim_end_matches('/')).send().await.unwrap();
    assert!(
        page.headers()["content-security-policy"]
            .to_str()
            .unwrap()
            .starts_with("default-src 'none'")
    );
    assert!(page.text().await.unwrap().contains("jianmu Studio"));
}

#[tokio::test]
async fn a_taken_port_is_named_and_a_closed_studio_frees_its_own() {
    let studio = Studio::start().unwrap();
    let address: std::net::SocketAddr = studio.url().split('/').nth(2).unwrap().parse().unwrap();
    assert!(Studio::start_on(address).unwrap_err().to_string().contains(&address.to_string()));
    studio.close();
    while client().get(studio.url()).send().await.is_ok() {}
}

#[derive(State, Default, Serialize, Deserialize)]
struct Yard {
    alarm: bool,
    items: Vec<u32>,
}

#[node]
fn jam() -> Result<(), &'static str> {
    Err("the gate is jammed")
}

#[subtree]
fn hold(item: u32) {
    tree! { sequence { check(|s| s.item > 0), wait_forever() } }
}

fn yard() -> Runner<Yard> {
    let tree = tree! { <Yard>
        reactive_selector {
            sequence { check(|yard| yard.alarm), log(message = "alarm"), wait_forever() },
            parallel_any { jam(), for_each(item in items, limit = 2) { hold(item) } },
        }
    };
    Runner::new(tree, Yard { alarm: false, items: vec![1, 2] })
}

#[tokio::test]
async fn a_live_run_shows_failures_halts_items_and_logs() {
    let (studio, mut runner) = (Studio::start().unwrap(), yard());
    studio.watch("yard", &mut runner);
    runner.tick();
    let moment = get(&studio, &format!("run?{RUNNER}&node=6")).await["moment"].take();
    assert_eq!(moment["statuses"], "rffiirfrrrsr");
    assert_eq!(moment["chosen"]["failure"]["message"], "the gate is jammed");
    assert_eq!(
        get(&studio, &format!("run?{RUNNER}&node=8")).await["moment"]["chosen"]["running"],
        2
    );

    runner.state_mut().alarm = true;
    runner.tick();
    let view = until(&studio, &format!("run?{RUNNER}"), |view| view["news"]["count"] == 1).await;
    assert_eq!(
        (&view["moment"]["statuses"], &view["moment"]["state"]["alarm"]),
        (&json!("rrssrhfhhhsh"), &json!(true))
    );
    assert_eq!(view["news"]["entries"][0]["event"]["message"], "alarm");

    // What the page has is not sent again.
    let [shape, version] = ["shape", "version"].map(|it| view["moment"][it].as_str().unwrap());
    let again = get(&studio, &format!("run?{RUNNER}&shape={shape}&version={version}&seen=1")).await;
    assert!(again["moment"]["tree"].is_null() && again["moment"]["state"].is_null());
    assert_eq!(again["news"]["entries"], json!([]));
}

#[tokio::test]
async fn a_retried_failure_a_panic_and_a_drop_are_shown() {
    #[node]
    fn flaky(alarm: &mut bool) -> Result<(), &'static str> {
        std::mem::replace(alarm, true).then_some(()).ok_or("not yet")
    }
    #[node]
    fn explode() {
        panic!("a bug");
    }
    let tree = tree! { <Yard> sequence { retry(2) { flaky(&mut alarm) }, explode() } };
    let (studio, mut runner, mut dropped) =
        (Studio::start().unwrap(), Runner::new(tree, Yard::default()), yard());
    studio.watch("bomb", &mut runner).watch("yard", &mut dropped);
    runner.run().await.unwrap_err();
    dropped.tick();
    drop(dropped);
    let moment = get(&studio, &format!("run?{RUNNER}&node=2")).await["moment"].take();
    assert_eq!((&moment["standing"], &moment["statuses"]), (&json!("failed"), &json!("fssf")));
    assert_eq!(moment["failure"]["message"], "it panicked: a bug");
    assert_eq!(moment["chosen"]["failure"]["message"], "not yet");
    assert_eq!(get(&studio, "run?kind=runner&source=1").await["moment"]["standing"], "stopped");
}

#[tokio::test]
async fn a_stored_run_is_drawn_without_its_code() {
    let (studio, store) = (Studio::start().unwrap(), Memory::new());
    let mut runner = yard().attach(store.clone(), "a/b &c").await.unwrap();
    while store.run("a/b &c").await.unwrap().unwrap().step < 2 {
        runner.tick();
    }
    studio.watch_store(store);
    let subject = "kind=store&source=0&id=a%2Fb%20%26c";
    let moment = get(&studio, &format!("run?{subject}")).await["moment"].take();
    assert_eq!(moment["statuses"], "rffiirfrrrsr");
    let jammed = get(&studio, &format!("run?{subject}&node=6")).await["moment"]["chosen"].take();
    assert_eq!(jammed["failure"]["message"], "the gate is jammed");
    let stored =
        moment["tree"].as_array().unwrap().iter().map(|node| json!([node["name"], node["parent"]]));
    assert!(stored.eq(runner.describe().iter().map(|node| json!([node.name(), node.parent()]))));
    assert_eq!(
        get(&studio, &format!("run?{subject}&step=1")).await["moment"]["statuses"],
        "i".repeat(12)
    );
    assert!(
        get(&studio, &format!("export?{subject}&as=dot"))
            .await
            .as_str()
            .unwrap()
            .starts_with("digraph")
    );
    assert_eq!(get(&studio, "run?kind=store&source=0&id=nosuch").await, "there is no run `nosuch`");
    assert_eq!(
        act(&studio, subject, json!({ "order": "step" })).await.unwrap_err(),
        "only a runner in this process takes single steps"
    );
}

#[tokio::test]
async fn a_run_of_another_process_is_answered_through_its_store() {
    let (folder, studio, payments) =
        (tempfile::tempdir().unwrap(), Studio::start().unwrap(), Payments::default());
    let open = async || Sqlite::open(folder.path().join("runs.db")).await.unwrap();
    let mut runner = desk(&payments).attach(open().await, "bill").await.unwrap();
    runner.state_mut().go = true;
    let run = tokio::spawn(async move { runner.run().await });
    studio.watch_store(open().await);

    let subject = "kind=store&source=0&id=bill";
    let view =
        until(&studio, &format!("run?{subject}"), |view| view["requests"][0].is_object()).await;
    let edit =
        |text: &str| json!({ "edit": { "request": view["requests"][0]["id"], "text": text } });
    assert!(
        act(&studio, subject, edit("{oops")).await.unwrap_err().starts_with("that is not JSON")
    );
    assert!(act(&studio, subject, edit("7")).await.unwrap_err().contains("takes"));
    act(&studio, subject, edit(&format!(r#"{{"account": {ACCOUNT}, "cents": 3}}"#))).await.unwrap();
    assert!(matches!(run.await.unwrap(), Ok(Outcome::Succeeded)));
    assert_eq!(*payments.lock().unwrap(), [(ACCOUNT, 3)]);
}

#[tokio::test]
async fn an_agent_is_shown_and_steered_and_its_swarm_is_not_kept_running() {
    let (studio, payments) = (Studio::start().unwrap(), Payments::default());
    let role = jianmu::swarm::Role::tree("desk", move |()| desk(&payments));
    let swarm = Swarm::builder().roles(role).start().await.unwrap();
    studio.watch_swarm(&swarm);
    let agent = swarm.spawn_with(jianmu::swarm::Spawn::new("desk", ()).id("ann")).await.unwrap();
    tokio::time::sleep(Duration::from_millis(250)).await;
    let subject = "kind=swarm&source=0&id=ann";
    let view =
        until(&studio, &format!("run?{subject}"), |view| view["moment"]["standing"] == "running")
            .await;
    assert!(view["moment"]["statuses"].as_str().unwrap().starts_with("rri"));
    assert_eq!(view["moment"]["state"]["go"], false);

    act(&studio, subject, json!({ "order": "pause" })).await.unwrap();
    assert_eq!(get(&studio, &format!("run?{subject}")).await["moment"]["standing"], "paused");
    assert_eq!(get(&studio, "swarm?source=0").await["agents"][0]["paused"], true);
    act(&studio, subject, json!({ "order": "cancel" })).await.unwrap();
    assert!(matches!(agent.join::<Value>().await, Err(jianmu::swarm::SwarmError::Killed(_))));
    let view = get(&studio, &format!("run?{subject}&node=0")).await;
    assert_eq!(view["moment"]["standing"], "cancelled");
    assert!(view["moment"]["statuses"].as_str().unwrap().starts_with("hhi"), "{view}");
    assert!(view["moment"]["chosen"]["seconds"].as_f64().unwrap() >= 0.2, "{view}");
    drop((agent, swarm));
    assert_eq!(get(&studio, &format!("run?{subject}")).await, "it is not here any more");
}

#[test]
fn a_stalled_browser_costs_the_run_nothing_and_needs_no_tokio() {
    let (studio, mut runner) = (Studio::start().unwrap(), crowd());
    let url = Vec::from_iter(studio.watch("crowd", &mut runner).url().split('/'));
    assert_eq!(runner.describe().len(), 1000);
    // It asks for far more than its socket holds, and reads none of it.
    let mut stalled = std::net::TcpStream::connect(url[2]).unwrap();
    let request = format!("GET /{}/api/run?{RUNNER} HTTP/1.1\r\nHost: localhost\r\n\r\n", url[3]);
    stalled.write_all(request.repeat(200).as_bytes()).unwrap();

    runner.tick();
    let used = allocation_counter::measure(|| (0..600).for_each(|_| _ = runner.tick()));
    assert_eq!(runner.state().frame, 601);
    // The latest state replaces the one before.
    assert!(used.bytes_max < 4096 && used.bytes_current < 1024, "{used:?}");
}

#[tokio::test]
async fn the_log_keeps_only_the_latest_events_and_clips_them() {
    let studio = Studio::start().unwrap();
    let mut runner = Runner::new(tree! { <()> log(message = "é".repeat(5000)) }, ());
    studio.watch_tree("talker", &mut runner);
    (0..1100).for_each(|_| _ = runner.tick());
    until(&studio, &format!("run?{RUNNER}&seen=9999"), |view| view["news"]["count"] == 2200).await;
    let view = get(&studio, &format!("run?{RUNNER}")).await;
    assert_eq!(view["news"]["entries"].as_array().unwrap().len(), 2000);
    assert!(
        view["news"]["entries"][0]["event"]["message"]
            .as_str()
            .unwrap()
            .ends_with("é… (10000 bytes in all)")
    );
    assert_eq!(view["moment"]["lack"], "This runner is watched without its state.");
}

#[tokio::test]
async fn lists_stop_at_their_limits_and_a_search_finds_the_rest() {
    let (studio, store) = (Studio::start().unwrap(), Memory::new());
    let mut runners = Vec::new();
    for name in (0..600).map(|number| format!("run-{number:03}")) {
        let mut runner = yard().attach(store.clone(), &name).await.unwrap();
        studio.watch(&name, &mut runner);
        runners.push(runner);
    }
    studio.watch_store(store);
    let sizes = async |route| {
        let index = get(&studio, route).await;
        [&index["runners"], &index["stores"][0]["runs"]].map(|it| it.as_array().unwrap().len())
    };
    assert_eq!(sizes("index").await, [500, 500]);
    assert_eq!(sizes("index?text=RUN-007").await, [1, 1]);
    runners.clear();
    let mut last = yard();
    studio.watch("last", &mut last);
    assert_eq!(sizes("index").await, [100 + 1, 500]);
}

#[tokio::test]
async fn a_huge_state_is_not_shown_and_a_huge_request_is_refused() {
    #[derive(State, Serialize)]
    struct Hoard {
        text: String,
    }
    let hoard = Hoard { text: "x".repeat(16 << 20) };
    let mut runner = Runner::new(tree! { <Hoard> wait_forever() }, hoard);
    let studio = Studio::start().unwrap();
    studio.watch("hoard", &mut runner);
    runner.tick();
    let moment = get(&studio, &format!("run?{RUNNER}")).await["moment"].take();
    assert_eq!(moment["lack"], "The state is over 16 MiB, and is not shown.");
    let edit = json!({ "edit": { "request": "1", "text": "x".repeat(8 << 20) } });
    assert!(act(&studio, RUNNER, edit).await.unwrap_err().contains("length limit exceeded"));
}
