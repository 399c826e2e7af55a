//! The trees and the agent that are measured, by time and by instructions.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Waker};

use jianmu::model::{Message, Reply, ToolCall};
use jianmu::prelude::*;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

#[derive(State)]
pub struct Board {
    pub counter: u64,
    pub flag: bool,
}

pub const FRESH: Board = Board { counter: 0, flag: true };

#[node]
pub fn add(counter: &mut u64) {
    *counter += black_box(1);
}

#[node]
pub async fn add_later(counter: &mut u64) {
    add(counter);
}

#[node]
pub fn holds(flag: &bool) -> bool {
    black_box(*flag)
}

#[node]
pub fn work(counter: &mut u64) -> Status {
    add(counter);
    Status::Running
}

/// A runner of `form`, whose children are repeated ten times over for each `*`, and then followed by `last`.
macro_rules! repeated {
    ($form:ident [$($child:tt)*] [* $($more:tt)*] $($last:tt)*) => {
        repeated!($form [
            $($child)* $($child)* $($child)* $($child)* $($child)*
            $($child)* $($child)* $($child)* $($child)* $($child)*
        ] [$($more)*] $($last)*)
    };
    ($form:ident [$($child:tt)*] [] $($last:tt)*) => {
        Runner::new(tree! { <Board> $form { $($child)* $($last)* } }, FRESH)
    };
}

pub fn hundred_leaves() -> Runner<Board> {
    repeated!(sequence [add(&mut counter),] [* *])
}

pub fn thousand_leaves() -> Runner<Board> {
    repeated!(sequence [add(&mut counter),] [* * *])
}

pub fn hundred_async_leaves() -> Runner<Board> {
    repeated!(sequence [add_later(&mut counter),] [* *])
}

pub fn ten_guards() -> Runner<Board> {
    repeated!(reactive_sequence [holds(flag),] [*] work(&mut counter))
}

pub fn hundred_ifs() -> Runner<Board> {
    repeated!(sequence [if holds(&flag) { add(&mut counter) } else { work(&mut counter) },] [* *])
}

/// Each tick is one round, which tests its condition and runs 100 leaves.
pub fn endless_while() -> Runner<Board> {
    macro_rules! tenfold {
        ([$($child:tt)*]) => {
            tree! { <Board> while holds(&flag) { sequence {
                $($child)* $($child)* $($child)* $($child)* $($child)* $($child)* $($child)* $($child)* $($child)* $($child)*
            } } }
        };
        ($($child:tt)*) => {
            tenfold!([$($child)* $($child)* $($child)* $($child)* $($child)* $($child)* $($child)* $($child)* $($child)* $($child)*])
        };
    }
    Runner::new(tenfold!(add(&mut counter),), FRESH)
}

#[node]
#[inline(never)]
pub fn add_apart(counter: &mut u64) {
    add(counter);
}

pub fn hundred_ifs_over_calls() -> Runner<Board> {
    repeated!(sequence [if holds(&flag) { add_apart(&mut counter) },] [* *])
}

#[derive(Default)]
struct Bell {
    ring: Notify,
    heard: AtomicU64,
}

#[derive(State)]
struct Bells {
    bells: Vec<Arc<Bell>>,
}

#[node]
async fn listen(bell: &Arc<Bell>) {
    loop {
        bell.ring.notified().await;
        bell.heard.fetch_add(1, Ordering::Relaxed);
    }
}

/// Each call rings the next of `count` bells, and polls `run` until that is heard.
pub fn ringer(count: usize) -> Box<dyn FnMut()> {
    let tree = tree! { <Bells> for_each(bell in bells, limit = count) { listen(bell) } };
    let bells = Vec::from_iter((0..count).map(|_| Arc::<Bell>::default()));
    let mut runner = Runner::new(tree, Bells { bells: bells.clone() });
    let mut run = Box::pin(async move { runner.run().await });
    let mut poll =
        move || assert!(run.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    poll();
    let mut bells = bells.into_iter().cycle();
    Box::new(move || {
        let Some(bell) = bells.next() else { return };
        let heard = bell.heard.load(Ordering::Relaxed);
        bell.ring.notify_one();
        while bell.heard.load(Ordering::Relaxed) == heard {
            poll();
        }
    })
}

#[derive(State, Default, Serialize, Deserialize)]
pub struct Talk {
    pub chat: Chat,
}

/// Do nothing.
#[tool]
fn noop(x: u64, #[bind] result: &str) -> String {
    black_box(x);
    result.to_owned()
}

/// A script that calls `noop` for `rounds` rounds, and `mark` as each begins.
pub fn scripted(rounds: usize, mark: impl Fn() + Send + Sync + 'static) -> Model {
    Model::from_fn(move |request| {
        mark();
        Ok(Reply::new(match request.messages().len() / 2 {
            round if round < rounds => Message::assistant("")
                .with_tool_calls(vec![ToolCall::new("noop", serde_json::json!({ "x": round }))]),
            _ => Message::assistant("done"),
        }))
    })
}

pub fn agent(model: Model, result: &str) -> Agent {
    Agent::new(model).tools(tools![noop(result = result.to_owned())]).max_rounds(u32::MAX)
}

pub fn react_loop(agent: Agent) -> Runner<Talk> {
    Runner::new(
        tree! { <Talk> react(&mut chat, prompt = "go", agent = agent) -> _ },
        Talk::default(),
    )
}

/// Runs it, and checks that it took `rounds` rounds.
pub async fn finish(mut runner: Runner<Talk>, rounds: usize) {
    assert!(matches!(runner.run().await, Ok(Outcome::Succeeded)), "{:?}", runner.failure());
    let messages = runner.state().chat.messages();
    assert!(messages.len() == 2 * rounds + 2 && !messages[2].is_error());
}
