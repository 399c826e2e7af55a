//! Writes a request as the Messages protocol wants it.

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Anthropic;
use super::prefix::{Prefix, is_thinking, kept_blocks};
use super::turns::{Block, Cacheable, WireMessage, turns};
use crate::model::http::{
    Body, Endpoint, OutputControl, SystemPrompt, ThinkingControl, cannot_send, require_a_prompt,
    schema, thinking_budget,
};
use crate::model::{Effort, ModelError, ModelRequest, ToolChoice, ToolSpec};

/// What a default limit leaves for the answer, at least, after a thinking budget.
const ANSWER_TOKENS: u64 = 8192;

/// Other servers of this protocol ignore `output_config`, so the prompt always describes the schema.
const SYSTEM_PROMPT: SystemPrompt = SystemPrompt { with_system_messages: true, with_schema: true };

#[derive(Serialize)]
struct Tool<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    description: &'a str,
    input_schema: &'a RawValue,
}

/// The parts of a request that the reply's thinking is bound to.
pub(super) struct Conversation<'a> {
    system: Vec<Cacheable<Block<'a>>>,
    tools: Vec<Cacheable<Tool<'a>>>,
    turns: Vec<WireMessage<'a>>,
    /// The digest of it all, if that was asked for.
    pub prefix: Option<Prefix>,
}

impl<'a> Conversation<'a> {
    /// Thinking that is bound to another prefix is left out only if `tracks_prefix`.
    pub fn new(endpoint: &Endpoint, request: ModelRequest<'a>, tracks_prefix: bool) -> Self {
        let system = SYSTEM_PROMPT.parts(request).enumerate().map(|(index, text)| {
            // Some servers join the blocks with nothing between them.
            let text = if index == 0 { text } else { format!("\n\n{text}").into() };
            Cacheable::new(Block::Text { text })
        });
        let system = Vec::from_iter(system);
        let tools = sent_tools(endpoint, request).iter().map(|tool| {
            let input_schema = schema::parameters(tool);
            Cacheable::new(Tool {
                name: tool.name(),
                description: tool.description(),
                input_schema,
            })
        });
        let tools = Vec::from_iter(tools);
        let mut prefix = tracks_prefix.then(Prefix::default);
        if let Some(prefix) = &mut prefix {
            let replaced = ["system", "tools"].map(|name| request.settings().extra_named(name));
            prefix.add(&(&system, &tools, replaced));
        }
        let turns = turns(request.messages(), &endpoint.source, &mut prefix);
        Self { system, tools, turns, prefix }
    }

    /// Marks the fixed prefix, this request's end, and the previous one's, where the cache has it.
    fn mark_for_caching(&mut self) {
        if let Some(block) = self.system.last_mut() {
            block.mark();
        } else if let Some(tool) = self.tools.last_mut() {
            tool.mark();
        }
        let asked = self.turns.iter_mut().rev().filter(|turn| turn.role == "user").take(2);
        asked.filter_map(|turn| turn.content.last_mut()).for_each(Cacheable::mark);
    }
}

/// Tools that are withheld are still sent where they can be forbidden, which keeps the prefix as it was.
fn sent_tools<'a>(endpoint: &Endpoint, request: ModelRequest<'a>) -> &'a [ToolSpec] {
    if request.tools().is_empty() && endpoint.rules.obeys_tool_choice_none {
        request.withheld_tools()
    } else {
        request.tools()
    }
}

impl Anthropic {
    pub(super) fn body(&self, request: ModelRequest<'_>) -> Result<Vec<u8>, ModelError> {
        require_a_prompt(request)?;
        let (endpoint, settings) = (&self.endpoint, request.settings());
        let data = request.messages().iter().filter_map(|it| it.provider_data(&endpoint.source));
        let has_bound_thinking =
            endpoint.rules.binds_thinking && data.flat_map(kept_blocks).any(is_thinking);
        let mut conversation = Conversation::new(endpoint, request, has_bound_thinking);
        if self.prompt_caching {
            conversation.mark_for_caching();
        }
        let (thinking, effort) = self.thinking(request)?;
        let budget =
            settings.extra_named("thinking").unwrap_or(&thinking)["budget_tokens"].as_u64();
        if let Some((budget, limit)) = budget.zip(settings.get_max_tokens())
            && budget >= u64::from(limit)
        {
            return Err(cannot_send(format!(
                "this model thinks within a budget of {budget} tokens, which must be below \
                 `max_tokens`, {limit}; raise that, or lower the effort"
            )));
        }
        let default_limit = u64::from(endpoint.rules.default_max_tokens)
            .max(budget.map_or(0, |budget| budget.saturating_add(ANSWER_TOKENS)));

        let mut body = Body::new(settings);
        body.field("model", &endpoint.model);
        body.field("max_tokens", settings.get_max_tokens().map_or(default_limit, u64::from));
        body.field("stream", endpoint.stream);
        body.list("system", &conversation.system);
        body.field("messages", &conversation.turns);
        body.list("tools", &conversation.tools);
        body.optional(
            "tool_choice",
            tool_choice(request).filter(|_| !conversation.tools.is_empty()),
        );
        body.optional("thinking", Some(thinking).filter(|it| !it.is_null()));
        body.group("output_config", [("effort", json!(effort)), ("format", self.format(request))]);
        body.sampling();
        body.finish()
    }

    /// The `thinking` field, and the level that goes in `output_config`.
    fn thinking(&self, request: ModelRequest<'_>) -> Result<(Value, Option<Effort>), ModelError> {
        let takes_a_budget = self.endpoint.rules.thinking == ThinkingControl::Budget;
        match request.settings().get_reasoning_effort() {
            None => Ok((Value::Null, None)),
            Some(Effort::None) => Ok((json!({ "type": "disabled" }), None)),
            Some(effort) if takes_a_budget => {
                Ok((json!({ "type": "enabled", "budget_tokens": thinking_budget(effort) }), None))
            }
            Some(Effort::Minimal) => Err(cannot_send(
                "the Messages protocol has no effort `Minimal`; its least is `Low`",
            )),
            Some(effort) => Ok((json!({ "type": "adaptive" }), Some(effort))),
        }
    }

    /// The output format, if the server can enforce the schema.
    fn format(&self, request: ModelRequest<'_>) -> Value {
        let output = request.output_schema();
        let output = output.filter(|_| self.endpoint.rules.output == OutputControl::Schema);
        match output.and_then(|it| schema::closed_output(it, &schema::ANTHROPIC_OUTPUT)) {
            Some(schema) => json!({ "type": "json_schema", "schema": schema }),
            None => Value::Null,
        }
    }
}

fn tool_choice(request: ModelRequest<'_>) -> Option<Value> {
    match request.tool_choice() {
        ToolChoice::Auto if !request.tools().is_empty() => None,
        ToolChoice::Auto | ToolChoice::None => Some(json!({ "type": "none" })),
        ToolChoice::Required => Some(json!({ "type": "any" })),
        ToolChoice::Named(name) => Some(json!({ "type": "tool", "name": name })),
    }
}
