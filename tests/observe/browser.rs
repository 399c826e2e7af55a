//! Studio's page, in headless Chromium.

use std::process::Stdio;
use std::time::Duration;

use fantoccini::key::Key;
use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::studio::Studio;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{ACCOUNT, HOSTILE, Payments, desk};
use crate::support::browser::Browser;
use crate::support::crowd::crowd;
use crate::support::example;

fn node(path: &str, status: &str) -> String {
    format!(".node[data-path='{path}'][data-status='{status}']")
}

impl Browser {
    /// A new card takes no press for a moment.
    async fn approve(&self) {
        self.see(".request button", "Approve").await;
        tokio::time::sleep(Duration::from_millis(500)).await;
        self.click(".request button", "Approve").await;
    }

    async fn answer_dialog(&self, text: &str, verb: &str) {
        self.see("#ask-text", "").await.clear().await.unwrap();
        self.type_in("#ask-text", text).await;
        self.click("#ask-send", verb).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(has_browser), ignore = "needs chromedriver")]
async fn a_run_is_watched_approved_scrubbed_and_forked() {
    let (studio, store, payments) = (Studio::start().unwrap(), Memory::new(), Payments::default());
    let mut runner = desk(&payments).attach(store.clone(), "bill").await.unwrap();
    studio.watch("bill", &mut runner).watch_store(store.clone());
    let page = Browser::open(studio.url()).await;
    let handle = runner.handle();
    let run = tokio::spawn(async move { (runner.run().await, runner) });

    page.see(&node("sequence/await_go", "running"), "▶").await;
    handle.update(|desk| desk.go = true);
    page.see(&node("sequence/await_go", "success"), "✓").await;

    page.see(".request pre", &ACCOUNT.to_string()).await;
    assert!(payments.lock().unwrap().is_empty());
    page.approve().await;
    page.see("#standing", "succeeded").await;
    let (outcome, _runner) = run.await.unwrap();
    assert!(matches!(outcome, Ok(Outcome::Succeeded)));
    assert_eq!(*payments.lock().unwrap(), [(ACCOUNT, 5)]);

    // The tool's result and the model's answer both hold a script tag.
    page.click(&node("sequence/react", "success"), "").await;
    page.see("#node pre", "<script>").await;
    page.click("#tab-state", "").await;
    page.see("#state pre", "<script>").await;
    page.click("#tab-activity", "").await;
    page.see("#activity [data-type=tool_finished] pre", HOSTILE).await;
    page.click("#tab-conversation", "").await;
    page.see(".message[data-role=tool] pre", HOSTILE).await;
    page.see(".message[data-role=assistant] p", HOSTILE).await;
    assert_eq!(page.count("body script, main img").await, 0);
    assert_eq!(page.run("return window.pwned", &[]).await, Value::Null);

    // Back to the start, and on to the step at which the approval was open.
    page.click("#tab-state", "").await;
    page.type_in("#scrub", &Key::Home).await;
    page.see(&node("sequence/await_go", "idle"), "").await;
    let mut step = 1;
    while page.count(".request").await == 0 {
        step += 1;
        page.click("#forward", "").await;
        page.see("#when", &format!("Step {step} of")).await;
    }
    page.see(&node("sequence/react", "running"), "").await;
    page.see("#state .change", "chat.").await;
    page.click("#fork", "").await;
    page.answer_dialog("bill", "Fork").await;
    page.see("#ask-error", "already exists").await;
    page.answer_dialog("second try", "Fork").await;
    page.see("#title", "second try").await;
    let forked = store.state_at("second try", None).await.unwrap();
    assert_eq!(forked, store.state_at("bill", Some(step)).await.unwrap());

    page.click(".request button", "Edit").await;
    let shown = page.run("return document.getElementById('ask-text').value", &[]).await;
    page.answer_dialog(&shown.as_str().unwrap().replace(": 5", ": 2"), "Approve").await;
    // Its script starts again, so it asks for a second payment.
    let mut fork = desk(&payments).attach(store, "second try").await.unwrap();
    let run = tokio::spawn(async move { (fork.run().await, fork) });
    page.see("#state pre", "changed the arguments").await;
    page.click(".request button", "Deny").await;
    page.answer_dialog("once is enough", "Deny").await;
    let (_, fork) = run.await.unwrap();
    assert!(json!(fork.state().chat).to_string().contains("once is enough"));
    assert_eq!(*payments.lock().unwrap(), [(ACCOUNT, 5), (ACCOUNT, 2)]);
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(has_browser), ignore = "needs chromedriver")]
async fn a_tree_of_a_thousand_nodes_is_followed_and_steered_by_keyboard() {
    let (studio, mut runner) = (Studio::start().unwrap(), crowd());
    studio.watch("crowd", &mut runner);
    let page = Browser::open(studio.url()).await;
    let run = tokio::spawn(async move { runner.run().await });
    page.see(&node("reactive_sequence/work", "running"), "").await;
    assert_eq!(page.count(".node").await, 1000);
    page.photograph("thousand").await;

    page.type_in("#tree", &Key::End).await;
    page.see("#node h2", "work").await;
    page.type_in("#pause", &Key::Enter).await;
    page.see("#standing", "paused").await;
    page.type_in("#tab-node", &Key::Right).await;
    let frame: usize = page.see("#state pre", "").await.text().await.unwrap().parse().unwrap();
    page.type_in("#step", &Key::Enter).await;
    page.see("#state pre", &(frame + 1).to_string()).await;
    let failed = format!(
        "reactive_sequence/force_success#{0}/guard {1}",
        491 - frame % 10,
        490 - frame % 10
    );
    // It may be out of view.
    crate::cluster::until("the guard has failed", async || {
        page.count(&node(&failed, "failure")).await == 1
    })
    .await;

    page.type_in("#tree", &format!("{}{}", &*Key::Home, &*Key::Left)).await;
    assert_eq!(page.count(".node").await, 1);
    page.type_in("#cancel", &Key::Enter).await;
    page.type_in("#ask-send", &Key::Enter).await;
    page.see("#standing", "cancelled").await;
    assert!(matches!(run.await.unwrap(), Ok(Outcome::Cancelled)));
}

#[tokio::test]
#[cfg_attr(not(has_browser), ignore = "needs chromedriver")]
async fn the_example_shows_every_view() {
    let mut example = tokio::process::Command::from(example("studio"));
    let mut example =
        example.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let url = BufReader::new(example.stdout.as_mut().unwrap())
        .lines()
        .next_line()
        .await
        .unwrap()
        .unwrap();
    assert!(url.starts_with("http://127.0.0.1:"), "{url}");
    let page = Browser::open(&url).await;

    page.click("#index a", "ticket-17").await;
    page.see(".request", "Approve refund?").await;
    page.click("#tab-conversation", "").await;
    page.see(".message .call", "find_order").await;
    page.see(".usage", "tokens in").await;
    page.see("#index a [data-status=suspended]", "").await;
    page.photograph("conversation").await;

    page.click(".node[data-path$='classify']", "").await;
    page.see("#node dd", "examples/studio.rs:").await;
    page.click("#node .key", "complaint").await;
    page.see(".node[data-path$='react'][data-uses=reads]", "reads").await;
    assert_eq!(page.count(".node[data-uses]").await, 2);
    page.photograph("node").await;
    page.click("#node .key", "complaint").await;

    let view = async || {
        page.run("return document.querySelector('#tree > g').getAttribute('transform')", &[]).await
    };
    let before = view().await;
    page.click("#zoom-in", "").await;
    assert_ne!(view().await, before);
    page.click("#unfold", "").await;
    page.click("#fit", "").await;
    page.see(".node[data-path$='run_tools'][data-status=running]", "").await;

    let colour =
        async || page.run("return getComputedStyle(document.body).backgroundColor", &[]).await;
    let before = colour().await;
    page.click("#theme", "").await;
    assert_ne!(colour().await, before);
    page.approve().await;
    page.see(".result", "I am sorry about the teapot").await;
    page.click(".node[data-path$='find_customer'][data-status=success]", "").await;
    page.see("#node .failure", "the directory is busy").await;
    page.click("#tab-activity", "").await;
    page.see("#activity", "refund was approved").await;
    page.type_in("#scrub", &Key::Home).await;
    page.see("#activity .empty", "").await;
    assert_eq!(page.count("#tokens:empty").await, 1);
    page.click("#present", "").await;
    page.see("#tokens", "tokens in").await;
    page.click("#tab-state", "").await;
    page.click("#back", "").await;
    page.see("#state h3", "CHANGED IN STEP").await;
    page.photograph("timeline").await;
    page.click("#fork", "").await;
    page.photograph("fork").await;
    page.type_in("#ask-text", &Key::Enter).await;
    page.see("#title", "ticket-17-from-").await;
    page.see("#standing", "succeeded").await;
    page.click("#tab-activity", "").await;
    page.see("#activity", "reply sent").await;

    page.click("#theme", "").await;
    page.click("#index a", "swarm").await;
    page.see("#agents td", "waits for a reply from").await;
    page.see("#mail [data-type=mail_sent]", "editor → agent weather").await;
    page.photograph("swarm").await;
    page.click("#agents a", "sport").await;
    page.see(&node("reporter", "running"), "").await;
    page.click("#tab-activity", "").await;
    page.see("#activity", "sport → agent editor").await;
    page.see("#activity", "sport ← editor").await;
    page.click("#cancel", "").await;
    page.click("#ask-send", "Cancel the run").await;
    page.see("#standing", "cancelled").await;
    page.see(&node("reporter", "halted"), "").await;
    assert_eq!(page.count("#notices p:not([hidden])").await, 0);
    page.photograph("agent").await;

    let foreign = "return performance.getEntriesByType('resource').filter((it) => !it.name.startsWith(arguments[0]))";
    assert_eq!(page.run(foreign, &[url.into()]).await, json!([]));
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(has_browser), ignore = "needs chromedriver")]
async fn a_reload_and_a_resize_keep_the_place_and_the_labels_stay_legible() {
    let (studio, store) = (Studio::start().unwrap(), Memory::new());
    let mut runner = desk(&Payments::default()).attach(store.clone(), "bill").await.unwrap();
    runner.state_mut().go = true;
    let _run = tokio::spawn(async move { runner.run().await });
    let page = Browser::open(studio.watch_store(store).url()).await;
    page.client.set_window_size(1280, 800).await.unwrap();
    page.click("#index a", "bill").await;
    page.see(".request button", "Approve").await;
    page.click("#unfold", "").await;
    let scale = "return document.querySelector('#tree > g').getCTM().a";
    assert!(page.run(scale, &[]).await.as_f64().unwrap() > 0.9);
    page.photograph("narrow").await;

    page.click("#export summary", "").await;
    page.see("#formats a", "Mermaid").await;
    page.click("#zoom-out", "").await;
    assert_eq!(page.count("#export[open]").await, 0);
    page.type_in("#tree", &format!("{}{}", &*Key::Home, &*Key::Down)).await;
    page.click("#back", "").await;
    page.click("#forward", "").await;
    let script = "return [document.getElementById('scrub').max, document.querySelector('#tree > g').getAttribute('transform')]";
    let place = page.run(script, &[]).await;
    let last_step = format!("Step {0} of {0}", place[0].as_str().unwrap());
    page.see("#when", &last_step).await;
    page.client.set_window_size(900, 800).await.unwrap();
    page.client.refresh().await.unwrap();
    page.see("#when", &last_step).await;
    page.see("#node h2", "await_go").await;
    page.see(".request button", "Approve").await;
    assert_eq!(page.run(script, &[]).await, place);
    page.photograph("small").await;
}
