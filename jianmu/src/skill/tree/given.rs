//! The leaves that a `tree.yaml` can call although `nodes!` does not list them: `ask`, `log` and the
//! registered tools.

use std::sync::Arc;

use jianmu_macros::{node, nodes};
use jianmu_rules::PortMeta;
use serde_json::Value;

use super::check::{PortRule, Signature};
use super::leaf::{JsonLeaf, Registered};
use super::ports::PortValues;
use crate::agent::ask;
use crate::core::BoxError;
use crate::core::outline::Site;
use crate::journal::ctx::Ctx;
use crate::nodes::log;
use crate::skill::{NodeSet, values};
use crate::tool::Tool;
use crate::tool::function::SharedTool;
use crate::tool::leaf::call_shared;
use crate::tool::text_of;
use crate::tree::inline::Stop;
use crate::wiring::leaf::{Leaf, sockets};
use crate::wiring::port::Lent;

pub(crate) const NAMES: [&str; 2] = ["ask", "log"];

pub(crate) fn built_in() -> NodeSet {
    nodes![ask_caller, log]
}

/// Asks the model of the agent that runs the skill.
#[node(name = "ask")]
async fn ask_caller(
    prompt: &Value,
    instructions: Option<&str>,
    cx: &Ctx,
) -> Result<String, BoxError> {
    let caller = cx.calling_agent().ok_or("the skill has no model; give its job an agent")?;
    // With its skills, the model could call this very skill again.
    let agent = caller.without_skills().instructions(instructions.unwrap_or_default());
    Ok(ask(&text_of(prompt), &agent, cx).await?)
}

#[node]
async fn call_tool(tool: &SharedTool, arguments: PortValues, cx: &Ctx) -> Result<String, BoxError> {
    call_shared(tool, arguments, cx).await
}

/// Registers a tool as a leaf. Its ports are the parameters of its schema, and its result is text.
pub(crate) fn tool(tool: Arc<dyn Tool>) -> Registered {
    let (name, schema) = (tool.spec().name().to_owned(), tool.spec().parameters());
    let is_required =
        |name: &str| schema["required"].as_array().is_some_and(|all| all.contains(&name.into()));
    let port = |name: &String| PortRule {
        name: name.clone(),
        meta: PortMeta { optional: !is_required(name), ..PortMeta::PLAIN },
    };
    let ports = schema["properties"].as_object();
    let signature = Signature {
        ports: ports.iter().flat_map(|ports| ports.keys()).map(port).collect(),
        meta: call_tool::__META,
        takes_any_port: ports.is_none()
            || schema.get("additionalProperties").is_some_and(|more| more != false),
    };
    let schema = schema.clone();
    let fits = Arc::new(move |port: &str, value: &Value| {
        values::check(value, &schema["properties"][port], port)
    });
    let make = move || {
        let tool = tool.clone();
        JsonLeaf::new(call_tool::into_leaf(), move |leaf, json, place, tick| {
            let mut sockets = sockets(&leaf);
            sockets.0.lent = Lent::Shared(&tool);
            sockets.1.0.lent = Lent::Shared(&*json);
            leaf.step(sockets, place, tick)?.map(Value::String).map_err(Stop::error)
        })
    };
    let site = &Site { meta: call_tool::__META, wires: &[] };
    Registered {
        name,
        site,
        signature: signature.into(),
        make: Arc::new(make),
        fits,
        is_tool: true,
    }
}
