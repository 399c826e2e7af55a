//! Agents that share a chat, and keys that a model never sees.

use jianmu::Worker;
use jianmu::agent::{Team, conversation, respond_as_team};
use jianmu::model::{Role, Scripted};
use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::tool::{ToolPolicy, Verdict};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{answered, ask};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Desk {
    #[default]
    Triage,
    /// Refunds orders.
    Billing,
}

#[derive(State, Default, Serialize, Deserialize)]
pub struct Support {
    pub customer: String,
    pub desk: Desk,
    pub chat: Chat,
}

/// Gives the customer's balance.
#[tool(read_only)]
fn balance(#[bind] customer: &str) -> String {
    format!("{} has 3", customer.len())
}

fn team(triage: &Agent, customer: &str) -> Team<Desk> {
    let (triage, tier) = (triage.clone().instructions("triage"), customer.len());
    let billing = triage.clone().tools(tools![balance(customer = customer.to_owned())]);
    let billing = billing
        .context(move |prompt, _| *prompt.instructions_mut() = format!("billing, tier {tier}"));
    Team::new(move |desk| match desk {
        Desk::Triage => triage.clone(),
        Desk::Billing => billing.clone(),
    })
}

pub fn support(agent: Agent) -> Runner<Support> {
    let tree = tree! { <Support> conversation(&mut chat) {
        respond_as_team(&mut chat, in_charge: &mut desk, team: team(&{ agent }, &customer)) -> _
    } };
    Runner::new(tree, Support::default())
}

async fn talk(agent: Agent, messages: &[(&str, &str)]) -> Support {
    let worker = Worker::new(Memory::new()).tree("support", move || support(agent.clone()));
    let chat = worker
        .conversation("support", "c")
        .opening_with(Support { customer: "cus_81".into(), ..Support::default() });
    for (message, answer) in messages {
        assert_eq!(worker.run(ask(&chat, message)).await, answered(answer));
    }
    chat.run().state().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_next_agent_carries_on_in_the_same_turn_and_stays_in_charge() {
    let script = Scripted::new()
        .call("hand_off", json!({ "to": "Billing" }))
        .call("balance", json!({}))
        .text("3.")
        .text("Bye.");
    let state =
        talk(Agent::new(script.clone()), &[("My balance?", "3."), ("Thanks.", "Bye.")]).await;
    let roles = Vec::from_iter(state.chat.messages().iter().map(|message| message.role()));
    let (user, model, tool) = (Role::User, Role::Assistant, Role::Tool);
    assert_eq!(
        (state.desk, roles),
        (Desk::Billing, vec![user, model, tool, model, tool, model, user, model])
    );
    assert_eq!(state.chat.messages()[4].text(), "6 has 3");

    let requests = script.requests();
    let instructions =
        Vec::from_iter(requests.iter().map(|request| request.instructions().unwrap()));
    assert_eq!(instructions[..2], ["triage", "billing, tier 6"]);
    let sent = format!("{requests:?}");
    assert!(sent.contains("Refunds orders.") && !sent.contains("cus_81"));
}

#[tokio::test(start_paused = true)]
async fn a_handoff_that_is_unknown_needless_or_denied_changes_nothing() {
    let deny = ToolPolicy::new().guard(|_: &jianmu::model::ToolCall| Verdict::Deny("no".into()));
    for (to, policy) in
        [("Legal", ToolPolicy::new()), ("Triage", ToolPolicy::new()), ("Billing", deny)]
    {
        let script = Scripted::new().call("hand_off", json!({ "to": to })).text("Still me.");
        let state = talk(Agent::new(script).tool_policy(policy), &[("Hi", "Still me.")]).await;
        assert!(state.desk == Desk::Triage && state.chat.messages()[2].is_error());
    }
}
