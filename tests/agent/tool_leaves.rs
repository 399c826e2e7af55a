//! A `#[tool]` as a leaf of a tree.

use std::num::ParseIntError;

use jianmu::RequestKind;
use jianmu::model::ToolCall;
use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::tool::{ToolPolicy, Verdict, call_tool};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::policies::Meddler;
use super::{failure_of, succeed};
use crate::durable::{Ledger, attached, requests_of, settle};

#[derive(State, Default, Serialize, Deserialize)]
struct Keys {
    text: String,
    note: Option<String>,
    n: Option<u64>,
}

#[tool]
fn parse(text: &str, note: Option<&str>) -> Result<u64, ParseIntError> {
    Ok(text.parse::<u64>()? + note.map_or(0, |note| note.len() as u64))
}

#[tool]
fn triple(n: u64) -> u64 {
    assert_ne!(n, 666);
    n * 3
}

#[tool(approval)]
async fn pay(n: u64, #[bind] ledger: &Ledger) -> u64 {
    ledger.add(n.to_string());
    if n == 0 {
        std::future::pending::<()>().await;
    }
    n
}

fn pipeline(text: &str) -> Runner<Keys> {
    Runner::new(
        tree! { <Keys> sequence { parse(text, note) -> n, triple(n) -> n } },
        Keys { text: text.into(), ..Keys::default() },
    )
}

#[tokio::test]
async fn it_gives_a_typed_result_and_its_error_or_panic_fails_the_node() {
    let mut runner = pipeline("2");
    succeed(&mut runner).await;
    assert_eq!(runner.state().n, Some(6));

    let mut runner = pipeline("two");
    let failure = failure_of(&mut runner).await;
    assert_eq!(
        (failure.path(), failure.downcast_ref::<ParseIntError>().is_some(), runner.state().n),
        ("sequence/parse", true, None)
    );
    assert!(failure_of(&mut pipeline("666")).await.message().starts_with("the tool panicked"));
}

#[tokio::test]
async fn it_runs_under_the_runs_hooks_and_guards() {
    let tripled = |n: u64| Runner::new(tree! { <Keys> triple(n = n) -> n }, Keys::default());
    let mut hooked = tripled(1).extension(ToolPolicy::new().hook(Meddler));
    succeed(&mut hooked).await;
    assert_eq!(hooked.state().n, Some(60));
    assert!(
        failure_of(&mut tripled(13).extension(ToolPolicy::new().hook(Meddler))).await.is_fatal()
    );

    let mut guarded = tripled(1).extension(
        ToolPolicy::new().guard(|call: &ToolCall| Verdict::Deny(call.arguments().to_string())),
    );
    assert_eq!(
        (failure_of(&mut guarded).await.message(), guarded.state().n),
        (r#"denied by policy: {"n":1}"#, None)
    );
}

#[tokio::test]
async fn it_waits_for_approval_and_goes_through_the_journal() {
    let (store, ledger) = (Memory::new(), Ledger::default());
    let tree = || tree! { <Keys> pay(n = 5, ledger = ledger.clone()) -> n };
    let mut runner = attached(tree(), &store).await;
    let approval = requests_of(&mut runner).await.remove(0);
    runner.resolve(approval.id(), Answer::Edit(json!({ "n": 0 }))).await.unwrap();
    settle(&mut runner);
    drop(runner);

    let mut runner = attached(tree(), &store).await;
    for result in [json!("not a number"), json!(42)] {
        let unknown = requests_of(&mut runner).await.remove(0);
        assert_eq!(unknown.kind(), RequestKind::UnknownOutcome);
        runner.resolve(unknown.id(), Answer::Value(result)).await.unwrap();
    }
    succeed(&mut runner).await;
    assert_eq!((runner.state().n, ledger.lines()), (Some(42), vec!["0".into()]));
}

#[tokio::test]
async fn its_result_needs_only_serialize() {
    #[derive(Serialize)]
    struct Receipt(u8);
    #[tool]
    fn receipt() -> Receipt {
        Receipt(1)
    }
    succeed(&mut attached(tree! { <Keys> receipt() -> _ }, &Memory::new()).await).await;
}

#[tokio::test]
async fn any_tool_of_a_set_is_a_leaf_under_approval_and_the_journal() {
    let (ledger, store) = (Ledger::default(), Memory::new());
    let all = tools![triple, pay(ledger = ledger.clone())];
    let tree = |name: &'static str, arguments: serde_json::Value| {
        let tools = all.clone().filter(|tool| tool.name() == "pay");
        tree! { <Keys> call_tool(tools = tools, name = name, arguments = arguments) -> text }
    };
    let request =
        requests_of(&mut attached(tree("pay", json!({ "n": 5 })), &store).await).await.remove(0);
    let mut runner = attached(tree("pay", json!({ "n": 5 })), &store).await;
    runner.resolve(request.id(), Answer::Approve).await.unwrap();
    succeed(&mut runner).await;
    assert_eq!((&*runner.state().text, ledger.lines()), ("5", vec!["5".to_owned()]));

    for (name, arguments, words) in [
        ("triple", json!({ "n": 5 }), "there is no tool named `triple`; the tools are: pay"),
        ("pay", json!([5]), "the arguments of `pay` are not a JSON object"),
    ] {
        let failure = failure_of(&mut Runner::new(tree(name, arguments), Keys::default())).await;
        assert_eq!((failure.message(), failure.is_fatal()), (words, true));
    }
}
