//! Stored runs whose steps are measured at two sizes. They are on the memory store, so a step's cost is the engine's alone.

use std::cell::RefCell;
use std::time::Instant;

use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::{List, StepError};
use serde::{Deserialize, Serialize};

#[derive(State, Default, Serialize, Deserialize)]
pub struct Work {
    /// Its length changes at each step, ahead of the large keys.
    note: String,
    document: String,
    vec: Vec<String>,
    list: List<String>,
    items: Vec<u32>,
    count: u32,
}

fn line() -> String {
    "a line of a log, about fifty bytes from end to end".to_owned()
}

thread_local! {
    /// When each effect began.
    pub static STARTS: RefCell<Vec<Instant>> = const { RefCell::new(Vec::new()) };
}

async fn effect(_key: String) -> Result<(), StepError> {
    STARTS.with_borrow_mut(|starts| starts.push(Instant::now()));
    Ok(())
}

/// One effect, and so one commit.
#[node]
async fn act(cx: &Ctx) -> Result<(), StepError> {
    cx.step("act", effect).await
}

#[node]
fn note(note: &mut String, count: &mut u32) {
    *count += 1;
    *note = "x".repeat(*count as usize % 7);
}

#[node]
fn add_to_vec(vec: &mut Vec<String>) {
    vec.push(line());
}

#[node]
fn add_to_list(list: &mut List<String>) {
    list.push(line());
}

#[node]
async fn act_on(item: u32, cx: &Ctx) -> Result<u32, StepError> {
    cx.step("act", effect).await.map(|()| item)
}

#[node]
async fn ask_and_act(steps: u32, cx: &Ctx) -> Result<(), StepError> {
    cx.question::<bool>("start", "Shall I?").await?;
    for step in 0..steps {
        cx.step(&step.to_string(), effect).await?;
    }
    Ok(())
}

pub fn beside_a_document(bytes: usize, steps: u32) -> Runner<Work> {
    let tree = tree! { <Work> repeat(steps) { sequence { note(&mut note, &mut count), act() } } };
    Runner::new(tree, Work { document: "x".repeat(bytes), ..Work::default() })
}

pub fn adding_to_a_vec(lines: usize, steps: u32) -> Runner<Work> {
    let tree = tree! { <Work> repeat(steps) { sequence { add_to_vec(&mut vec), act() } } };
    Runner::new(tree, Work { vec: vec![line(); lines], ..Work::default() })
}

pub fn adding_to_a_list(lines: usize, steps: u32) -> Runner<Work> {
    let tree = tree! { <Work> repeat(steps) { sequence { add_to_list(&mut list), act() } } };
    Runner::new(tree, Work { list: vec![line(); lines].into(), ..Work::default() })
}

pub fn going_through(items: u32) -> Runner<Work> {
    let tree = tree! { <Work> for_each(item in items) { act_on(item) } -> _ };
    Runner::new(tree, Work { items: (0..items).collect(), ..Work::default() })
}

pub fn after_a_question(steps: u32) -> Runner<Work> {
    Runner::new(tree! { <Work> ask_and_act(steps = steps) }, Work::default())
}

pub async fn attached<S>(runner: Runner<S>) -> Runner<S>
where
    S: State + Serialize + serde::de::DeserializeOwned,
{
    runner.attach(Memory::new(), "run").await.unwrap()
}

pub async fn finish(runner: &mut Runner<Work>) {
    loop {
        match runner.run().await {
            Ok(Outcome::Succeeded) => return,
            Ok(Outcome::Suspended(requests)) => {
                runner.resolve(requests[0].id(), Answer::Value(true.into())).await.unwrap();
            }
            other => panic!("{other:?}"),
        }
    }
}
