//! What comes of a call: files, formats, counts of effects, and events.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jianmu::model::{Document, Image, Message, Reply, Role, Scripted, ToolCall};
use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::tool::{Next, ToolHook, ToolOutput, ToolPolicy, ToolSet, call_tool};
use jianmu::{BoxError, EventKind, async_trait};
use serde_json::json;

use super::{Talk, calling, calls_then_reports, failure_of, succeed, talk, tool_results};
use crate::durable::{Ledger, attached, requests_of};

fn dot() -> Image {
    Image::bytes("image/gif", b"GIF89a")
}

fn bill() -> Document {
    Document::pdf("bill.pdf", b"%PDF")
}

#[tool]
fn picture() -> Image {
    dot()
}

#[tool]
fn pages(count: usize) -> Result<Vec<Document>, String> {
    Ok(vec![bill(); count])
}

#[tool]
fn report(#[bind] ledger: &Ledger) -> ToolOutput {
    ledger.add("report");
    ToolOutput::new("secret sales").with_image(dot()).with_document(bill())
}

#[tool(idempotent)]
fn flaky(#[bind] ledger: &Ledger) -> Result<Image, String> {
    ledger.add("try");
    match ledger.lines().len() {
        tries @ ..3 => Err(format!("secret {tries}")),
        _ => Ok(dot()),
    }
}

#[tool(approval)]
fn confirm() {}

/// The results of an agent that makes these calls, each with no arguments.
async fn results(tools: ToolSet, policy: ToolPolicy, names: &[&'static str]) -> Vec<Message> {
    let model = calls_then_reports(names.iter().map(|name| (*name, json!({}))).collect());
    let mut runner = talk(Agent::new(model).tools(tools).tool_policy(policy));
    succeed(&mut runner).await;
    runner.state().chat.messages()[2..2 + names.len()].to_vec()
}

#[tokio::test]
async fn a_function_gives_the_model_images_and_documents() {
    let calls = [0, 2].map(|count| ("pages", json!({ "count": count })));
    let calls = calls.into_iter().chain([("picture", json!({})), ("report", json!({}))]);
    let script = Scripted::new().reply(calling(calls)).text("done");
    let tools = tools![picture, pages, report(ledger = Ledger::default())];
    succeed(&mut talk(Agent::new(script.clone()).tools(tools))).await;
    let request = script.requests().remove(1);
    let sent = request.messages()[2..].iter();
    let sent =
        Vec::from_iter(sent.map(|it| (it.text(), it.images().to_vec(), it.documents().to_vec())));
    assert_eq!(
        sent,
        [
            ("[]", vec![], vec![]),
            ("", vec![], vec![bill(), bill()]),
            ("", vec![dot()], vec![]),
            ("secret sales", vec![dot()], vec![bill()]),
        ]
    );
}

#[tokio::test]
async fn a_file_that_servers_refuse_is_named_and_left_out() {
    #[tool]
    fn odd() -> Vec<Image> {
        let huge = Image::bytes("image/png", vec![0; 16 << 20]);
        vec![Image::bytes("image/tiff", b"II"), Image::bytes("image/png", b""), huge, dot()]
    }
    let result = results(tools![odd], ToolPolicy::new(), &["odd"]).await.remove(0);
    assert_eq!(result.images(), [dot()]);
    let notes = Vec::from_iter(result.text().lines());
    assert_eq!(
        notes[..2],
        [
            "[A file is left out: models do not read `image/tiff`.]",
            "[A file is left out: it is empty.]"
        ]
    );
    assert!(notes[2].contains("characters of base64"), "{notes:?}");
}

#[tokio::test]
async fn a_leaf_gets_the_typed_value_or_text_that_names_the_files() {
    #[derive(State, Default)]
    struct Keys {
        image: Option<Image>,
        text: Option<String>,
    }
    let tools = tools![report(ledger = Ledger::default())];
    let tree = tree! { <Keys>
        sequence { picture() -> image, call_tool(tools = tools, name = "report", arguments = json!({})) -> text }
    };
    let mut runner = Runner::new(tree, Keys::default());
    succeed(&mut runner).await;
    assert_eq!(runner.state().image, Some(dot()));
    assert_eq!(
        runner.state().text.as_deref(),
        Some("secret sales\n[Image: image/gif]\n[PDF: bill.pdf]")
    );
}

/// Takes a word out of each result, or fails.
struct Censor {
    fails: bool,
}

#[async_trait]
impl ToolHook for Censor {
    async fn after(&self, _: &ToolCall, result: &mut String, _: &Ctx) -> Result<(), BoxError> {
        *result = result.replace("secret ", "");
        if self.fails { Err("no censor".into()) } else { Ok(()) }
    }
}

#[tokio::test]
async fn a_hook_changes_the_text_and_if_it_fails_the_files_are_withheld_too() {
    let tools = || tools![report(ledger = Ledger::default())];
    let policy = |fails| ToolPolicy::new().hook(Censor { fails });
    let result = results(tools(), policy(false), &["report"]).await.remove(0);
    assert_eq!((result.text(), result.images()), ("sales", &[dot()][..]));

    let model = calls_then_reports(vec![("report", json!({}))]);
    let mut runner = talk(Agent::new(model).tools(tools()).tool_policy(policy(true)));
    failure_of(&mut runner).await;
    let result = &runner.state().chat.messages()[2];
    assert!(result.is_error() && result.images().is_empty() && result.documents().is_empty());
}

#[tokio::test]
async fn each_attempt_has_an_event_and_the_last_ones_files_are_kept() {
    for has_hooks in [false, true] {
        let policy = ToolPolicy::new().retries(5, Duration::ZERO);
        let policy = if has_hooks { policy.hook(Censor { fails: false }) } else { policy };
        let agent = Agent::new(calls_then_reports(vec![("flaky", json!({}))]));
        let mut runner =
            talk(agent.tools(tools![flaky(ledger = Ledger::default())]).tool_policy(policy));
        let mut events = runner.events();
        succeed(&mut runner).await;
        let told =
            std::iter::from_fn(|| events.try_recv()).filter_map(|event| match event.kind() {
                EventKind::ToolStarted { .. } => Some("started".to_owned()),
                EventKind::ToolRetrying { attempt, error, .. } => {
                    Some(format!("{attempt} after {}", error.as_deref().unwrap_or("?")))
                }
                EventKind::ToolFinished { .. } => Some("finished".to_owned()),
                _ => None,
            });
        let retries = if has_hooks {
            ["2 after ?", "3 after ?"]
        } else {
            ["2 after secret 1", "3 after secret 2"]
        };
        assert_eq!(Vec::from_iter(told), ["started", retries[0], retries[1], "finished"]);
        assert_eq!(runner.state().chat.messages()[2].images(), [dot()]);
    }
}

/// A model that calls `report`, then `confirm`, and then answers with what it has of the report. It notes
/// each of its calls.
fn reporter(ledger: &Ledger) -> Model {
    let ledger = ledger.clone();
    Model::from_fn(move |request| {
        ledger.add("model");
        let results =
            Vec::from_iter(request.messages().iter().filter(|it| it.role() == Role::Tool));
        Ok(match results[..] {
            [] => calling([("report", json!({}))]),
            [_] => calling([("confirm", json!({}))]),
            [report, ..] => {
                let is_whole = report.images() == [dot()] && report.documents() == [bill()];
                Reply::new(Message::assistant(format!("{is_whole} {}", report.text())))
            }
        })
    })
}

#[tokio::test]
async fn a_result_is_the_same_after_a_resume_with_its_files_and_its_cut() {
    for is_nested in [false, true] {
        let (store, ledger) = (Memory::new(), Ledger::default());
        let tree = || {
            let mut agent = Agent::new(reporter(&ledger))
                .tools(tools![report(ledger = ledger.clone()), confirm])
                .tool_policy(ToolPolicy::new().max_result_bytes(6));
            if is_nested {
                let outer = calls_then_reports(vec![("inner", json!({ "task": "Go." }))]);
                agent = Agent::new(outer).tools(agent.into_tool("inner", ""));
            }
            tree! { <Talk> react(&mut chat, prompt = "Go.", agent = agent) -> answer }
        };
        let request = requests_of(&mut attached(tree(), &store).await).await.remove(0);
        store.resolve("run", request.id(), Answer::Approve).await.unwrap();
        let mut runner = attached(tree(), &store).await;
        succeed(&mut runner).await;
        let answer = "true secret\n[The result has 12 bytes, and is cut after 6.]";
        assert_eq!(runner.state().answer.as_deref(), Some(answer));
        assert_eq!(ledger.lines(), ["model", "report", "model", "model"]);
    }
}

#[tokio::test]
async fn a_finished_call_is_replayed_though_its_source_has_withdrawn_the_tool() {
    let (store, ledger, is_gone) =
        (Memory::new(), Ledger::default(), Arc::new(AtomicBool::new(false)));
    let tree = || {
        let (all, is_gone) = (tools![report(ledger = ledger.clone()), confirm], is_gone.clone());
        let tools = ToolSet::new().following(move |_: &Ctx| {
            if is_gone.load(Ordering::Relaxed) { tools![confirm] } else { all.clone() }
        });
        let inner = Agent::new(reporter(&ledger)).tools(tools).into_tool("inner", "");
        let agent =
            Agent::new(calls_then_reports(vec![("inner", json!({ "task": "Go." }))])).tools(inner);
        tree! { <Talk> react(&mut chat, prompt = "Go.", agent = agent) -> answer }
    };
    let request = requests_of(&mut attached(tree(), &store).await).await.remove(0);
    store.resolve("run", request.id(), Answer::Approve).await.unwrap();
    is_gone.store(true, Ordering::Relaxed);
    let mut runner = attached(tree(), &store).await;
    succeed(&mut runner).await;
    assert_eq!(runner.state().answer.as_deref(), Some("true secret sales"));
}

#[tokio::test]
async fn a_format_wraps_results_and_errors_after_result_policies_have_seen_them() {
    let policy = ToolPolicy::new()
        .format_results(|call, result| {
            format!("<{} ok={}>{}", call.name(), !result.is_error(), result.text())
        })
        .on_result(&["report"], |_, result| {
            assert_eq!(result.text(), "secret sales");
            Next::Continue
        });
    let results =
        results(tools![report(ledger = Ledger::default())], policy, &["report", "fly"]).await;
    assert_eq!(
        (results[0].text(), results[0].images()),
        ("<report ok=true>secret sales", &[dot()][..])
    );
    assert!(
        results[1].is_error()
            && results[1].text().starts_with("<fly ok=false>Error: there is no tool")
    );
}

#[tokio::test]
async fn a_chat_counts_the_turns_effects_across_a_resume() {
    #[tool(read_only)]
    fn look() {}
    let (store, ledger) = (Memory::new(), Ledger::default());
    let names = ["picture", "look", "flaky", "picture", "fly", "confirm"];
    let tree = || {
        let agent = Agent::new(calls_then_reports(names.map(|name| (name, json!({}))).into()))
            .tools(tools![picture, look, confirm, flaky(ledger = ledger.clone())]);
        tree! { <Talk> react(&mut chat, prompt = "Go.", agent = agent) -> answer }
    };
    let request = requests_of(&mut attached(tree(), &store).await).await.remove(0);
    store.resolve("run", request.id(), Answer::Approve).await.unwrap();
    let mut runner = attached(tree(), &store).await;
    succeed(&mut runner).await;
    let mut chat = runner.state().chat.clone();
    assert_eq!(tool_results(&chat).len(), names.len());
    assert_eq!(Vec::from_iter(chat.tool_effects()), [("confirm", 1), ("picture", 2)]);
    chat.begin_turn(Message::user("Again."));
    assert_eq!(chat.tool_effects().count(), 0);
}
