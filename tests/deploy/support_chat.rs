//! A support chat gets a new release while a hundred conversations wait for approvals.

use jianmu::agent::{call_model, run_tools, take_answer};
use jianmu::deploy;
use jianmu::model::{Message, Reply, Role, ToolCall};
use jianmu::prelude::*;
use jianmu::store::Sqlite;
use jianmu::tool::{Next, ToolPolicy};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::durable::{Ledger, requests_of};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
enum Desk {
    #[default]
    Triage,
    Billing,
}

#[derive(State, Default, Serialize, Deserialize)]
struct Conversation {
    message: String,
    chat: Chat,
    desk: Desk,
    answer: Option<String>,
}

#[derive(State, Default, Serialize, Deserialize)]
struct CountedConversation {
    message: String,
    chat: Chat,
    desk: Desk,
    answer: Option<String>,
    turns: u32,
}

/// Refunds the order.
#[tool(approval)]
fn refund(#[bind] ledger: &Ledger, cx: &Ctx) -> &'static str {
    ledger.add(cx.run_id().unwrap());
    "refunded"
}

/// Hands the customer to billing.
#[tool(read_only)]
fn transfer() {}

#[node]
fn is_handed_over(answer: &str, desk: &mut Desk) -> bool {
    if answer == "to billing" {
        *desk = Desk::Billing;
    }
    answer == "to billing"
}

#[subtree]
fn take_over(chat: &mut Chat, agent: &Agent) -> String {
    tree! {
        loop_until_success(25) {
            sequence { call_model(&mut chat, agent), run_tools(&mut chat, agent), take_answer(&mut chat, agent) -> return }
        }
    }
}

#[node]
async fn compact(chat: &mut Chat) {
    chat.set_notes("compacted");
}

#[node]
async fn summarise(chat: &mut Chat) {
    chat.set_notes("summarised");
}

#[node]
fn count_turn(turns: &mut u32) {
    *turns += 1;
}

/// An agent whose scripted model calls `tool`, and answers once it has seen a refund.
fn calling(tool: &'static str) -> Agent {
    Agent::new(Model::from_fn(move |request| {
        let is_refund = |said: &Message| said.role() == Role::Tool && said.text() == "refunded";
        Ok(Reply::new(match request.messages().iter().any(is_refund) {
            true => Message::assistant("It is on its way."),
            false => Message::assistant("").with_tool_calls(vec![ToolCall::new(tool, json!({}))]),
        }))
    }))
}

fn agents(ledger: &Ledger) -> (Agent, Agent) {
    let hand_over =
        ToolPolicy::new().on_result(&["transfer"], |_, _| Next::Answer("to billing".into()));
    let triage = calling("transfer").tools(tools![transfer]).tool_policy(hand_over);
    (triage, calling("refund").tools(tools![refund(ledger = ledger.clone())]))
}

fn version_1(ledger: &Ledger, desk: Desk) -> Runner<Conversation> {
    let (triage, billing) = agents(ledger);
    let tree = tree! { <Conversation>
        sequence {
            compact(&mut chat),
            match desk {
                Desk::Triage => sequence {
                    react(&mut chat, prompt: message, agent = triage) -> answer,
                    selector {
                        invert { is_handed_over(answer, &mut desk) },
                        take_over(&mut chat, agent = billing.clone()) -> answer,
                    },
                },
                Desk::Billing => react(&mut chat, prompt: message, agent = billing) -> answer,
            },
        }
    };
    Runner::new(
        tree,
        Conversation { message: "A refund, please.".into(), desk, ..Conversation::default() },
    )
}

/// A function is renamed, the arms are swapped, and a node and a key are added.
fn version_2(ledger: &Ledger) -> Runner<CountedConversation> {
    let (triage, billing) = agents(ledger);
    let tree = tree! { <CountedConversation>
        sequence {
            #[id("compact")]
            summarise(&mut chat),
            match desk {
                Desk::Billing => react(&mut chat, prompt: message, agent = billing.clone()) -> answer,
                Desk::Triage => sequence {
                    react(&mut chat, prompt: message, agent = triage) -> answer,
                    selector {
                        invert { is_handed_over(answer, &mut desk) },
                        take_over(&mut chat, agent = billing) -> answer,
                    },
                },
            },
            count_turn(&mut turns),
        }
    };
    Runner::new(tree, CountedConversation::default())
}

#[tokio::test]
async fn a_hundred_waiting_conversations_carry_on_and_each_refund_is_paid_once() {
    let (folder, ledger) = (tempfile::tempdir().unwrap(), Ledger::default());
    let store = Sqlite::open(folder.path().join("chat.db")).await.unwrap();
    let ids = Vec::from_iter((0..100).map(|number| format!("{number:02}")));
    let mut approvals = Vec::new();
    for (id, desk) in ids.iter().zip([Desk::Triage, Desk::Billing].into_iter().cycle()) {
        let mut runner = version_1(&ledger, desk).attach(store.clone(), id).await.unwrap();
        approvals.push(requests_of(&mut runner).await.remove(0));
    }
    store.flush().await;
    let report = deploy::check(&version_1(&ledger, Desk::Triage).shape(), &version_2(&ledger));
    assert!(report.is_safe(), "{report}");
    let report = deploy::check_store(&store, |_| Some(version_2(&ledger))).await.unwrap();
    assert!(report.is_safe() && report.findings().iter().all(|it| it.runs.len() == 50), "{report}");

    for (id, approval) in ids.iter().zip(approvals) {
        store.resolve(id, approval.id(), Answer::Approve).await.unwrap();
        let mut runner = version_2(&ledger).attach(store.clone(), id).await.unwrap();
        assert!(matches!(runner.run().await.unwrap(), Outcome::Succeeded));
        let CountedConversation { answer, turns, chat, .. } = runner.into_state();
        assert_eq!(
            (answer.as_deref(), turns, chat.notes()),
            (Some("It is on its way."), 1, "compacted")
        );
    }
    assert_eq!(ledger.lines(), ids);
}
