//! Checks each call against the registered node: its constants must fit the ports, and the skill must allow
//! its tool.

use std::collections::BTreeMap;

use serde_json::Value;

use super::ast::{Call, NodeKind, PortSource, YamlNode};
use super::leaf::Registered;
use super::mistake::{Mistake, Mistakes};

/// `allowed_tools` lists the only tools that may be called.
pub(crate) fn check(
    root: &YamlNode,
    nodes: &BTreeMap<String, Registered>,
    allowed_tools: &[String],
) -> Vec<Mistake> {
    let mut mistakes = Mistakes::default();
    let mut steps = vec![root];
    while let Some(step) = steps.pop() {
        steps.extend(step.children().into_iter().rev());
        let (NodeKind::Call(call) | NodeKind::ForEach { body: call, .. }) = &step.form else {
            continue;
        };
        let Some(node) = nodes.get(&call.name) else { continue };
        if node.is_tool && !allowed_tools.contains(&call.name) {
            mistakes.add(call.line, || {
                format!(
                    "the tool `{}` is not among the skill's `tools` or `allowed-tools`",
                    call.name
                )
            });
        }
        check_constants(call, node, &mut mistakes);
    }
    mistakes.finish()
}

fn check_constants(call: &Call, node: &Registered, mistakes: &mut Mistakes) {
    let name = &call.name;
    for ((port, source), &line) in call.ports.iter().zip(&call.port_lines) {
        let rule =
            node.signature.ports.iter().find(|rule| rule.name == *port && !rule.meta.mutable);
        let (PortSource::Constant(value), Some(rule)) = (source, rule) else { continue };
        if value.is_null() {
            if !rule.meta.optional {
                mistakes.add(line, || {
                    format!(
                        "port `{port}` of `{name}` has no value; give it a `$key` or a constant"
                    )
                });
            }
        } else if let Err(why) = (node.fits)(port, value) {
            mistakes.add(line, || {
                let is_text = (value.is_number() || value.is_boolean())
                    && (node.fits)(port, &Value::from(value.to_string())).is_ok();
                let advice = if is_text { "; quote it to make it text" } else { "" };
                format!("the constant does not fit port `{port}` of `{name}`: {why:.200}{advice}")
            });
        }
    }
}
