//! Descriptions, traces, the terminal view and Studio. Every model here is scripted.

mod browser;
mod describe;
mod exports;
mod steering;
mod studio;
mod terminal;
mod traces;

use std::sync::{Arc, Mutex};

use jianmu::model::Scripted;
use jianmu::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::json;

const HOSTILE: &str = "<script>window.pwned = 1</script><img src=x onerror='window.pwned = 2'>";
/// A double would round it.
const ACCOUNT: u64 = 9_007_199_254_740_993;

#[derive(State, Default, Serialize, Deserialize)]
struct Desk {
    go: bool,
    note: Option<String>,
    chat: Chat,
    answer: Option<String>,
}

/// Waits for the word.
#[node]
fn await_go(go: bool) -> Status {
    if go { Status::Success } else { Status::Running }
}

#[node]
async fn write_note() -> String {
    "pay the bill".into()
}

type Payments = Arc<Mutex<Vec<(u64, u32)>>>;

#[tool(approval)]
fn pay(account: u64, cents: u32, #[bind] payments: &Payments) -> String {
    payments.lock().unwrap().push((account, cents));
    HOSTILE.into()
}

/// It waits for `go`, and then for the approval of a payment.
fn desk(payments: &Payments) -> Runner<Desk> {
    let model =
        Scripted::new().call("pay", json!({ "account": ACCOUNT, "cents": 5 })).text(HOSTILE);
    let agent = Agent::new(model).tools(tools![pay(payments = payments.clone())]);
    let tree = tree! { <Desk>
        sequence {
            await_go(go),
            write_note() -> note,
            react(&mut chat, prompt: note, agent = agent) -> answer,
        }
    };
    Runner::new(tree, Desk::default()).wait_for_answers()
}
