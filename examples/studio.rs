//! A refund desk, a patrol and a newsroom, with scripted models, to look at in Studio.
//!
//! Usage: `cargo run --example studio`, and open the address that it prints.

use std::time::Duration;

use jianmu::BoxError;
use jianmu::async_trait;
use jianmu::model::{
    Delta, DeltaSink, Message, ModelError, ModelRequest, Provider, Reply, Role, ToolCall, Usage,
};
use jianmu::nodes::{log, wait};
use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::studio::Studio;
use jianmu::swarm::{Spawn, SwarmError};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::sleep;

const BEAT: Duration = Duration::from_millis(600);

#[derive(State, Default, Serialize, Deserialize)]
struct Ticket {
    complaint: String,
    withdrawn: bool,
    attempts: u32,
    customer: Option<String>,
    topic: Option<Topic>,
    chat: Chat,
    answer: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
enum Topic {
    Damage,
    Other,
}

/// Holds until the customer withdraws the ticket.
#[node]
fn still_wanted(withdrawn: bool) -> bool {
    !withdrawn
}

/// Asks a directory that is often busy who has written.
#[node]
async fn find_customer(attempts: &mut u32) -> Result<String, &'static str> {
    sleep(2 * BEAT).await;
    *attempts += 1;
    if *attempts < 3 { Err("the directory is busy") } else { Ok("customer 1042".into()) }
}

#[node]
async fn classify(complaint: &str) -> Topic {
    sleep(3 * BEAT).await;
    if complaint.contains("broken") { Topic::Damage } else { Topic::Other }
}

#[node]
async fn send_reply(customer: &str, answer: &str, cx: &Ctx) {
    sleep(2 * BEAT).await;
    cx.announce("reply sent", json!({ "to": customer, "text": answer }));
}

/// Looks an order up.
#[tool(idempotent)]
async fn find_order(order: u32) -> serde_json::Value {
    sleep(BEAT).await;
    json!({ "order": order, "item": "teapot", "cents": 4200 })
}

/// Pays an order back.
#[tool(approval)]
async fn refund(order: u32, cents: u32) -> String {
    sleep(BEAT).await;
    format!("{cents} cents are refunded for order {order}")
}

/// A script, which writes a word at a time.
struct Clerk;

#[async_trait]
impl Provider for Clerk {
    fn name(&self) -> &str {
        "scripted-clerk"
    }

    async fn complete(
        &self,
        request: ModelRequest<'_>,
        deltas: DeltaSink<'_>,
    ) -> Result<Reply, ModelError> {
        let results = request.messages().iter().filter(|message| message.role() == Role::Tool);
        let call = |tool, arguments| vec![ToolCall::new(tool, arguments)];
        let (text, calls) = match Vec::from_iter(results.map(Message::text))[..] {
            [] => ("I will look the order up.".into(), call("find_order", json!({ "order": 17 }))),
            [_] => (
                "The teapot cost 42.00, and I will ask for that to be paid back.".into(),
                call("refund", json!({ "order": 17, "cents": 4200 })),
            ),
            [.., last] => (format!("I am sorry about the teapot. Our desk says: {last}."), vec![]),
        };
        for word in text.split_inclusive(' ') {
            sleep(BEAT / 8).await;
            deltas(Delta::Text(word));
        }
        let words = |text: &str| text.split(' ').count() as u64;
        let read = request.messages().iter().map(|message| words(message.text())).sum();
        let usage = Usage::new(read, words(&text));
        Ok(Reply::new(Message::assistant(text).with_tool_calls(calls)).with_usage(usage))
    }
}

/// Runs the ticket `id`, from wherever it stands in the store.
async fn handle_ticket(id: String, store: Memory, studio: Studio) -> Result<(), BoxError> {
    let clerk = Agent::new(Clerk).tools(tools![find_order, refund]);
    let tree = tree! { <Ticket>
        reactive_sequence {
            still_wanted(withdrawn),
            sequence {
                parallel {
                    retry(4) { find_customer(&mut attempts) -> customer },
                    classify(complaint) -> topic,
                },
                match topic {
                    Topic::Damage => react(&mut chat, prompt: complaint, agent = clerk) -> answer,
                    Topic::Other => force_failure { log(message = "this one needs a person") },
                },
                timeout(Duration::from_secs(10)) { send_reply(customer, answer) },
            },
        }
    };
    let ticket = Ticket { complaint: "Order 17 arrived broken.".into(), ..Ticket::default() };
    let runner = Runner::new(tree, ticket).wait_for_answers().store_events(true);
    let mut runner = runner.attach(store, &id).await?;
    studio.watch(&id, &mut runner);
    println!("{:?}", runner.run().await?);
    Ok(())
}

#[derive(State, Default, Serialize)]
struct Robot {
    spent: u32,
    laps: u32,
}

#[node]
fn drive(spent: &mut u32, laps: &mut u32, #[local] metres: &mut u32) -> Status {
    (*spent, *metres) = (*spent + 1, *metres + 1);
    if *metres < 70 {
        return Status::Running;
    }
    *laps += 1;
    Status::Success
}

#[node]
async fn recharge(spent: &mut u32) {
    sleep(3 * BEAT).await;
    *spent = 0;
}

fn patrol() -> Runner<Robot> {
    let tree = tree! { <Robot>
        repeat_forever {
            reactive_selector {
                sequence {
                    #[id("battery_low")]
                    check(|robot| robot.spent >= 200),
                    recharge(&mut spent),
                },
                sequence {
                    drive(&mut spent, &mut laps),
                    #[id("look_around")]
                    wait(duration = BEAT),
                },
            }
        }
    };
    Runner::new(tree, Robot::default())
}

#[role]
async fn editor(cx: &Ctx) -> Result<(), SwarmError> {
    for desk in ["weather", "markets", "sport"] {
        cx.spawn_with(Spawn::new("reporter", ()).id(desk).attached()).await?;
    }
    for edition in 1_u64.. {
        for desk in ["weather", "markets", "sport"] {
            cx.request::<String>(desk, json!({ "edition": edition })).await?;
        }
    }
    Ok(())
}

#[role]
async fn reporter(cx: &Ctx) -> Result<(), SwarmError> {
    loop {
        let order = cx.receive().await?;
        sleep(3 * BEAT).await;
        cx.reply(&order, format!("The story for edition {}.", order.json()["edition"])).await?;
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (studio, store) = (Studio::start()?, Memory::new());
    let mut patrol = patrol();
    let newsroom = Swarm::builder().roles(roles![editor, reporter]).start().await?;
    studio.watch("patrol", &mut patrol).watch_store(store.clone()).watch_swarm(&newsroom);
    newsroom.spawn_with(Spawn::new("editor", ()).id("editor")).await?;

    let shown_in = studio.clone();
    let start_ticket = move |id| {
        let ticket = handle_ticket(id, store.clone(), shown_in.clone());
        tokio::spawn(async { ticket.await.inspect_err(|error| eprintln!("error: {error}")) });
    };
    start_ticket("ticket-17".into());
    studio.on_fork(start_ticket);

    println!("{}", studio.url());
    eprintln!("The models are scripts. Ctrl-C stops it.");
    // The page may cancel the patrol; the rest goes on.
    tokio::spawn(async move { patrol.run().await });
    Ok(tokio::signal::ctrl_c().await?)
}
