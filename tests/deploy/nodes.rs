//! The nodes that the random trees are built from.

use std::time::Duration;

use jianmu::StepError;
use jianmu::macro_support::{Labelled, Written, rules::Mode};
use jianmu::model::{Message, Reply, Role, ToolCall};
use jianmu::nodes::wait;
use jianmu::prelude::*;
use jianmu::tree as build;
use serde_json::json;

use super::grow::{Form, Leaf, Tree};
use super::world::{Job, KEYS, World, act, with_deeds};

#[node]
async fn charge(number: u32, cx: &Ctx) -> Result<(), StepError> {
    cx.step("charge", async |key| {
        act(number, key, cx);
        Ok::<_, String>(())
    })
    .await
}

/// Acts, and hears back only after a commit, so that a deploy can leave its outcome unknown.
#[node]
async fn transfer(number: u32, cx: &Ctx) -> Result<(), StepError> {
    let slowly = async |key| {
        act(number, key, cx);
        cx.step("pause", async |_| Ok::<_, String>(())).await.map_err(|error| error.to_string())
    };
    cx.step("transfer", slowly).await
}

#[node]
async fn give_back(number: u32, cx: &Ctx) -> Result<(), StepError> {
    cx.step("give back", async |key| {
        with_deeds(cx, |deeds| {
            deeds.idempotency_keys.insert(key);
            *deeds.undos.entry(number).or_default() += 1;
            if deeds.undos.get(&number) > deeds.effects.get(&number) {
                deeds.faults.push(format!("{number} was undone more often than it happened"));
            }
        });
        Ok::<_, String>(())
    })
    .await
}

/// Refunds.
#[tool(approval)]
fn refund(number: u32, cx: &Ctx) {
    act(number, cx.idempotency_key(), cx);
    with_deeds(cx, |deeds| {
        if deeds.effects[&number] > deeds.approved.get(&number).copied().unwrap_or(0) {
            deeds.faults.push(format!("{number} ran without its own approval"));
        }
    });
}

#[node]
fn count(number: u32, cx: &Ctx) {
    with_deeds(cx, |deeds| *deeds.calls.entry(number).or_default() += 1);
}

#[node]
async fn consult(number: u32, cx: &Ctx) -> Result<bool, StepError> {
    cx.question("consult", number).await
}

/// Fails after its question, the first time or `always`.
#[node]
async fn decline(number: u32, always: bool, cx: &Ctx) -> Result<bool, StepError> {
    cx.question::<bool>("decline", number).await?;
    Ok(!with_deeds(cx, |deeds| deeds.declined.insert(number)) && !always)
}

#[node]
fn one() -> u32 {
    1
}

#[node]
fn plus(item: u32, number: u32) -> u32 {
    item + number
}

#[subtree(name = "serve")]
fn serve(item: u32, number: u32) {
    tree! { let own: u32; sequence { plus(item, number) -> own, #[id("fee")] charge(number: own), #[id("ask")] consult(number: own) } }
}

#[subtree(name = "serve")]
fn serve_reworked(item: u32, number: u32) {
    tree! { let own: u32;
        sequence { plus(item, number) -> own, retry(2) { sequence { #[id("fee")] charge(number: own), #[id("ask")] consult(number: own) } }, one() -> _ }
    }
}

#[subtree]
fn guarding(body: impl Node) {
    tree! { reactive_sequence { check(|_| true), body() } }
}

/// The same call for each of a few numbers, which only its constant tells apart.
macro_rules! with_literal {
    ($node:ident, $number:expr, $($literal:literal)*) => {
        match $number {
            $($literal => tree! { <Job> $node(number = $literal) }.boxed(),)*
            number => build::named(format!("n{number}"), tree! { <Job> $node(number = number) }),
        }
    };
}

/// A leaf that needs a key. A `tree!` of its own could not, so it says that as the macro would.
fn reader(key: usize, number: u32, world: &World) -> BoxNode<Job> {
    const fn needing(tests: &'static [(&'static str, Mode)]) -> Written {
        Written { at: (0, 0), arm: "", proves_key: false, tests, site: None, children: &[] }
    }
    static READERS: [Written; 4] = [
        needing(&[(KEYS[0], Mode::Read)]),
        needing(&[(KEYS[1], Mode::Read)]),
        needing(&[(KEYS[2], Mode::Read)]),
        needing(&[(KEYS[3], Mode::Read)]),
    ];
    let world = world.clone();
    let read = build::condition(format!("n{number}"), move |job: &Job| {
        let fault = (!job.has(key)).then(|| format!("{number} met an absent key"));
        world.0.lock().unwrap().faults.extend(fault);
        true
    });
    Labelled::root(move || ("", &READERS[key]), read).boxed()
}

/// An agent whose scripted model has one refund made in each turn.
fn refunder(number: u32) -> Agent {
    let model = Model::from_fn(move |request| {
        let call = ToolCall::new("refund", json!({ "number": number }));
        Ok(Reply::new(match request.messages().last() {
            Some(said) if said.role() == Role::Tool && !said.is_error() => {
                Message::assistant("done")
            }
            _ => Message::assistant("").with_tool_calls(vec![call]),
        }))
    });
    Agent::new(model).tools(tools![refund])
}

fn build_leaf(leaf: Leaf, number: u32, world: &World) -> BoxNode<Job> {
    let node = match leaf {
        Leaf::Charge => return with_literal!(charge, number, 1 2 3 4 5 6 7 8),
        Leaf::Consult => return with_literal!(consult, number, 1 2 3 4 5 6 7 8),
        Leaf::Read(key) => return reader(key, number, world),
        Leaf::Transfer => tree! { <Job> transfer(number = number) }.boxed(),
        Leaf::Refund => tree! { <Job> refund(number = number) }.boxed(),
        Leaf::Count => tree! { <Job> count(number = number) }.boxed(),
        Leaf::Flaky | Leaf::Decline => tree! { <Job> decline(number = number, always = leaf == Leaf::Decline) }.boxed(),
        Leaf::Wait => tree! { <Job> wait(duration = Duration::from_secs(100)) }.boxed(),
        Leaf::Write(0) => tree! { <Job> one() -> first }.boxed(),
        Leaf::Write(1) => tree! { <Job> one() -> second }.boxed(),
        Leaf::Write(2) => tree! { <Job> one() -> third }.boxed(),
        Leaf::Write(_) => tree! { <Job> one() -> fourth }.boxed(),
        Leaf::ForEach { is_reworked: false } => tree! { <Job> for_each(item in items) { serve(item, number = number) } }.boxed(),
        Leaf::ForEach { .. } => tree! { <Job> for_each(item in items) { serve_reworked(item, number = number) } }.boxed(),
        Leaf::Items { is_reworked: false } => tree! { <Job> for_each(item in items) { sequence {
            let own = item + { number };
            #[id("fee")] charge(number: own),
            #[id("ask")] consult(number: own + 1),
        } } },
        Leaf::Items { .. } => tree! { <Job> for_each(item in items) { sequence {
            let own = item + { number };
            retry(2) { sequence { #[id("fee")] charge(number: own), #[id("ask")] consult(number: own + 1) } },
            one() -> _,
        } } },
        Leaf::React => tree! { <Job> react(chat: &mut chats.0, prompt = "Refund.", agent = refunder(number)) -> _ }.boxed(),
    };
    build::named(format!("n{number}"), node)
}

impl Tree {
    pub fn undo(&self) -> Option<BoxNode<Job>> {
        if let [only] = &self.children[..] {
            return only.undo();
        }
        let Form::Leaf(Leaf::Charge, number) = self.form else { return None };
        Some(build::named(format!("back{number}"), tree! { <Job> give_back(number = number) }))
    }

    pub fn build(&self, world: &World) -> BoxNode<Job> {
        let mut children = self.children.iter().map(|child| child.build(world));
        let mut next = || children.next().unwrap();
        match self.form {
            Form::Leaf(leaf, number) => build_leaf(leaf, number, world),
            Form::Sequence => build::sequence(children),
            Form::Selector => build::selector(children),
            Form::Parallel => build::parallel(children),
            Form::Match { is_swapped } => match (is_swapped, next(), next()) {
                (false, left, right) => {
                    tree! { <Job> match is_left { true => splice(left), false => splice(right) } }
                        .boxed()
                }
                (true, left, right) => {
                    tree! { <Job> match is_left { false => splice(right), true => splice(left) } }
                        .boxed()
                }
            },
            Form::Guarded => {
                build::reactive_sequence([build::condition("guard", |_| true), next()])
            }
            Form::Retry => build::retry(2, next()),
            Form::Repeat => build::repeat(2, next()),
            Form::Timeout => build::timeout(Duration::from_secs(1_000_000), next()),
            Form::ForceSuccess => build::force_success(next()),
            Form::If => tree! { <Job> if is_left { splice(next()) } else { splice(next()) } },
            Form::While => {
                tree! { <Job> let left = 2; while left > 0 { sequence { splice(next()), left = left - 1 } } }
            }
            Form::Catch => tree! { <Job> catch { splice(next()), _ => splice(next()) } },
            Form::Saga => build::saga(children.zip(self.children.iter().map(Self::undo))),
            Form::Shield => build::shield(next()),
            Form::Child => {
                let body = next();
                tree! { <Job> guarding() { splice(body) } }
            }
        }
    }
}
