//! The cost of a tool round with a scripted model, beside a bare loop over the same model and tool.
#![allow(missing_docs)]

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jianmu::BoxError;
use jianmu::model::{Message, ModelRequest, Reply, ToolCall};
use jianmu::prelude::*;
use jianmu::tool::ToolSet;

const RUNS: usize = 200;
/// A round's cost is the mean of this many, ending at the round in question.
const WINDOW: usize = 20;

#[derive(State, Default)]
struct Job {
    chat: Chat,
}

/// Gives 1 kB of text.
#[tool]
fn fetch(page: usize) -> String {
    format!("{page:>1000}")
}

/// Calls `fetch` for `rounds` rounds, and notes when each begins.
fn scripted(rounds: usize, starts: Arc<Mutex<Vec<Instant>>>) -> Model {
    Model::from_fn(move |request| {
        starts.lock().unwrap().push(Instant::now());
        let round = request.messages().len() / 2;
        let call =
            (round < rounds).then(|| ToolCall::new("fetch", serde_json::json!({ "page": round })));
        Ok(Reply::new(Message::assistant("On it.").with_tool_calls(call.into_iter().collect())))
    })
}

async fn bare_loop(model: Model, tools: ToolSet) -> Result<usize, BoxError> {
    let (mut history, cx) = (vec![Message::user("Go.")], Ctx::for_test());
    loop {
        let reply = model
            .complete(ModelRequest::new(&history).tools(tools.specs()), &mut |_| {})
            .await?
            .into_message();
        history.push(reply.clone());
        let Some(call) = reply.tool_calls().first() else { return Ok(history.len()) };
        let result =
            tools.get(call.name()).ok_or("no such tool")?.call(call.arguments(), &cx).await?;
        history.push(Message::tool_result(call, result));
    }
}

async fn guarded_react(model: Model, tools: ToolSet) -> Result<usize, BoxError> {
    let agent = Agent::new(model).tools(tools).max_rounds(u32::MAX);
    let tree = tree! { <Job> reactive_sequence { check(|_| true), react(&mut chat, prompt = "Go.", agent = agent) -> _ } };
    let mut runner = Runner::new(tree, Job::default());
    runner.run().await?;
    Ok(runner.state().chat.messages().len())
}

async fn round_cost(
    rounds: usize,
    run: impl AsyncFn(Model, ToolSet) -> Result<usize, BoxError>,
) -> Result<Duration, BoxError> {
    let starts = Arc::new(Mutex::new(Vec::with_capacity(rounds + 1)));
    assert_eq!(run(scripted(rounds, starts.clone()), tools![fetch]).await?, 2 * rounds + 2);
    let starts = starts.lock().unwrap();
    Ok((starts[rounds] - starts[rounds - WINDOW]) / WINDOW as u32)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    println!("A tool round, median of {RUNS} runs");
    for rounds in [100, 1000] {
        let (mut bare, mut react) = (Vec::new(), Vec::new());
        for _ in 0..RUNS {
            bare.push(round_cost(rounds, bare_loop).await?);
            react.push(round_cost(rounds, guarded_react).await?);
        }
        let [bare, react] = [bare, react].map(|mut costs| *costs.select_nth_unstable(RUNS / 2).1);
        println!(
            "  at round {rounds:<5} bare loop {bare:>8.1?}   react under a guard {react:>8.1?} {:>6.2}x",
            react.div_duration_f64(bare)
        );
    }
    Ok(())
}
