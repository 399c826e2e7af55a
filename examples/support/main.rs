//! Customer support, in a SQLite file: triage hands over to billing, and a refund waits for an approval.
//!
//! Usage: `cargo run --example support -- [PORT] [SQLITE-FILE]`, and open the address that it prints.
//!
//! It serves a page, AG-UI at `/ag-ui`, the AI SDK at `/chat` and MCP at `/mcp`, to one user on this machine. Say
//! `I want a refund for order 7`. Kill it at any moment, and start it again.

mod script;

use jianmu::agent::{OnMessage, Team, conversation, on_message, respond_as_team};
use jianmu::model::Settings;
use jianmu::prelude::*;
use jianmu::serve::axum::{Router, response::Html, routing::get};
use jianmu::serve::{McpTools, Server, listen, local_user};
use jianmu::store::Sqlite;
use jianmu::tool::ToolSet;
use jianmu::{BoxError, Worker};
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

/// The customer comes from the host, so no model can ask for another's refund.
fn refunds(customer: &str) -> ToolSet {
    tools![refund(customer = customer.to_owned())]
}

fn agent(model: &Model, desk: Desk, customer: &str) -> Agent {
    let agent = Agent::new(model.clone()).settings(Settings::new().temperature(0.0));
    match desk {
        Desk::Triage => {
            agent.instructions("You are Triage, in customer support. Hand refunds off to Billing.")
        }
        Desk::Billing => agent
            .instructions(
                "You are Billing, in customer support. Get the order's number, and refund it.",
            )
            .tools(refunds(customer)),
    }
}

fn team(model: &Model, customer: &str) -> Team<Desk> {
    let [triage, billing] = [Desk::Triage, Desk::Billing].map(|desk| agent(model, desk, customer));
    Team::new(move |desk| if *desk == Desk::Triage { triage.clone() } else { billing.clone() })
}

fn mcp_tools(model: Model) -> McpTools {
    let billing = move |customer: &str| {
        agent(&model, Desk::Billing, customer).into_tool("ask_billing", "Asks the billing desk.")
    };
    McpTools::new("support").tools_of(refunds).tools_of(billing)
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
    let mut arguments = std::env::args().skip(1);
    let port = arguments.next().map_or(Ok(0), |port| port.parse::<u16>());
    let port = port.map_err(|_| "usage: support [PORT] [SQLITE-FILE]")?;
    let store = Sqlite::open(arguments.next().unwrap_or("support.db".into())).await?;
    let model = script::model_or_script()?;
    let tools = mcp_tools(model.clone());
    let worker =
        Worker::new(store).tree("support", move || support(model.clone())).mcp_tools(&tools);

    // The one user is the customer, and the staff who approve refunds too.
    let server =
        Server::new(worker.clone(), local_user).callers_answer(|_, _| true).show_failures();
    let chats = server
        .chats("support", |state: &Support| &state.chat)
        .opening_with(|caller| Support { customer: caller.into(), ..Support::default() })
        .showing(|state| json!({ "desk": state.desk }));
    let app = Router::new()
        .route("/", get(([("x-frame-options", "DENY")], Html(include_str!("page.html")))))
        .route("/page.js", get(([("content-type", "text/javascript")], include_str!("page.js"))))
        .nest("/ag-ui", chats.ag_ui())
        .nest("/chat", chats.ai_sdk())
        .nest("/mcp", server.mcp(&tools));
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    println!("http://{}/", listener.local_addr()?);
    Ok(worker.run(listen(listener, app)).await?)
}
