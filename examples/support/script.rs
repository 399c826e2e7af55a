//! A script that stands in for a model, unless `JIANMU_MODEL` names one.

use std::time::Duration;

use jianmu::async_trait;
use jianmu::model::{
    Delta, DeltaSink, Message, Model, ModelError, ModelRequest, Provider, Reply, Role, ToolCall,
};
use serde_json::json;

const PACE: Duration = Duration::from_millis(80);

const GREETING: &str = "I am a script that stands in for a model. I can hand you to Billing for a refund, if you name \
    your order. You can stop me while I write, or kill my server and start it again. How can I help?";

pub fn model_or_script() -> Result<Model, ModelError> {
    if std::env::var_os("JIANMU_MODEL").is_some_and(|name| !name.is_empty()) {
        return Model::from_env();
    }
    eprintln!("JIANMU_MODEL is not set, so a scripted model stands in.");
    Ok(Model::new(Script).context_window(4096))
}

struct Script;

#[async_trait]
impl Provider for Script {
    fn name(&self) -> &str {
        "script"
    }

    async fn complete(
        &self,
        request: ModelRequest<'_>,
        deltas: DeltaSink<'_>,
    ) -> Result<Reply, ModelError> {
        let reply = reply_to(request);
        for word in reply.text().split_inclusive(' ') {
            deltas(Delta::Text(word));
            tokio::time::sleep(PACE).await;
        }
        Ok(Reply::new(reply))
    }
}

/// Hands a refund to billing, which refunds the order that the customer has named last.
fn reply_to(request: ModelRequest<'_>) -> Message {
    let messages = request.messages();
    let last = messages.last().map_or("", Message::text);
    if last.starts_with("Summarise") {
        return Message::assistant("The customer has asked for help.");
    }
    if request.tools().is_empty() {
        return Message::assistant("Your refund waits for an approval.");
    }
    let is_users = messages.last().is_some_and(|last| last.role() == Role::User);
    let wants_refund =
        if is_users { last.to_lowercase().contains("refund") } else { last.contains("Billing") };
    let is_billing = request.tools().iter().any(|tool| tool.name() == "refund");
    let said = messages.iter().filter(|message| message.role() == Role::User);
    let numbers = said.flat_map(|message| message.text().split(|it: char| !it.is_ascii_digit()));
    let order = numbers.filter_map(|digits| digits.parse::<u32>().ok()).next_back();
    let is_new_message = messages.last().is_some_and(|last| last.id().is_some());
    let result =
        messages.iter().rfind(|message| message.role() == Role::Tool).filter(|_| !is_new_message);
    let call = |tool, arguments| {
        Message::assistant("").with_tool_calls(vec![ToolCall::new(tool, arguments)])
    };
    let was_asked_for_order =
        messages.iter().rev().nth(1).is_some_and(|it| it.text().starts_with("Which order"));
    match (order, result) {
        _ if wants_refund && !is_billing => call("hand_off", json!({ "to": "Billing" })),
        (Some(order), _) if wants_refund || was_asked_for_order => {
            call("refund", json!({ "order": order }))
        }
        (None, _) if wants_refund => Message::assistant("Which order shall I refund?"),
        (_, Some(result)) => Message::assistant(format!("Billing says: {}", result.text())),
        _ => Message::assistant(GREETING),
    }
}
