//! Customer support for many customers, in a SQLite file: triage hands over to billing, and a refund waits for staff.
//!
//! Usage: `cargo run --example support -- [SQLITE-FILE]`
//!
//! Type `ann: I want a refund for order 7` as the customer ann, and `ann: /approve` or `ann: /deny` as staff. Kill it at
//! any moment, and start it again.

mod common;

use std::io::stdin;

use jianmu::RequestKind::Approval;
use jianmu::agent::{OnMessage, Team, conversation, on_message, respond_as_team};
use jianmu::model::{Message, ModelRequest, Role, Settings, ToolCall};
use jianmu::prelude::*;
use jianmu::store::Sqlite;
use jianmu::{BoxError, EventKind, Worker};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
enum Desk {
    /// Greets the customer, and answers general questions.
    #[default]
    Triage,
    /// Refunds orders.
    Billing,
}

#[derive(State, Default, Serialize, Deserialize)]
struct Support {
    customer: String,
    desk: Desk,
    chat: Chat,
}

/// Refunds an order.
#[tool(approval)]
fn refund(
    /** The number on the receipt. */
    order: u32,
    #[bind] customer: &str,
) -> String {
    format!("order {order} has been refunded to {customer}")
}

/// The customer comes from the state, so no model can ask for another's refund.
fn team(model: &Model, customer: &str) -> Team<Desk> {
    let agent = Agent::new(model.clone()).settings(Settings::new().temperature(0.0));
    let triage = agent
        .clone()
        .instructions("You are Triage, in customer support. Hand refunds off to Billing.");
    let billing = agent.instructions(
        "You are Billing, in customer support. Get the order's number, and refund it.",
    );
    let billing = billing.tools(tools![refund(customer = customer.to_owned())]);
    Team::new(move |desk| match desk {
        Desk::Triage => triage.clone(),
        Desk::Billing => billing.clone(),
    })
}

fn support(model: Model) -> Runner<Support> {
    let tree = tree! { <Support>
        conversation(&mut chat) {
            sequence {
                on_message(action = OnMessage::Steer),
                respond_as_team(&mut chat, in_charge: &mut desk, team: team(&{ model }, &customer)) -> _,
            }
        }
    };
    Runner::new(tree, Support::default())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let store = Sqlite::open(std::env::args().nth(1).unwrap_or("support.db".into())).await?;
    let model = common::model_or(script)?;
    let worker = Worker::new(store).tree("support", move || support(model.clone()));
    worker.run(tokio::spawn(talk(worker.clone()))).await?
}

async fn talk(worker: Worker) -> Result<(), BoxError> {
    while let Some(line) = tokio::task::block_in_place(|| stdin().lines().next()).transpose()? {
        let Some((name, text)) = line.split_once(": ") else { continue };
        let state = Support { customer: name.into(), ..Support::default() };
        let chat = worker.conversation("support", name).opening_with(state);
        let run = chat.run();
        let mut events = run.events(run.info().await.map_or(0, |info| info.last_event));
        match (text, run.requests().await?.iter().find(|it| it.kind() == Approval)) {
            ("/approve", Some(it)) => run.resolve(it.id(), Answer::Approve).await?,
            ("/deny", Some(it)) => run.resolve(it.id(), Answer::Deny("no".into())).await?,
            _ => drop(chat.say(text).await?),
        }
        let news = loop {
            match events.recv().await?.ok_or("the conversation has ended")?.kind() {
                EventKind::Requested { request, .. } => break format!("[for staff: {request}]"),
                EventKind::TurnEnded { ending, .. } => break ending.to_string(),
                _ => {}
            }
        };
        println!("{news}");
    }
    Ok(())
}

/// Hands a refund to billing, which refunds the order that the customer named last.
fn script(request: &ModelRequest) -> Message {
    let said = request.messages().iter().filter(|message| message.id().is_some());
    let numbers = said.flat_map(|message| message.text().split(|it: char| !it.is_ascii_digit()));
    let order = numbers.filter_map(|digits| digits.parse::<u32>().ok()).next_back();
    let last = request.messages().last().map_or("", Message::text);
    let result = request.messages().iter().rfind(|message| message.role() == Role::Tool);
    let is_billing = request.tools().iter().any(|tool| tool.name() == "refund");
    let call = |tool, arguments| {
        Message::assistant("").with_tool_calls(vec![ToolCall::new(tool, arguments)])
    };
    let is_said = request.messages().last().is_some_and(|last| last.id().is_some());
    let wants_refund =
        if is_said { last.to_lowercase().contains("refund") } else { last.contains("Billing") };
    match (order, result) {
        _ if last.starts_with("Summarise") => {
            Message::assistant("The customer has asked for help.")
        }
        _ if request.tools().is_empty() => Message::assistant("Your refund waits for our staff."),
        _ if wants_refund && !is_billing => call("hand_off", json!({ "to": "Billing" })),
        (Some(order), _) if wants_refund => call("refund", json!({ "order": order })),
        (None, _) if wants_refund => Message::assistant("Which order shall I refund?"),
        (_, Some(result)) if !is_said => {
            Message::assistant(format!("Billing says: {}", result.text()))
        }
        _ => Message::assistant("How can I help?"),
    }
}
