//! Builds a reply from the chunks of Gemini's protocol.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{CALLS, IMAGE_SIGNATURES, TEXT_SIGNATURE, wire_name};
use crate::model::http::{
    Counts, Decoder, Endpoint, List, Loose, Progress, Secrets, UsedIds, check_count, nameless_call,
    refused, text_of, truncated,
};
use crate::model::{
    Delta, DeltaSink, Image, Message, ModelError, ModelErrorKind, ModelRequest, ToolCall, Usage,
};

/// The parts of a chunk that we read. Every field is optional, and may have any type.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::model) struct Chunk {
    candidates: List<Candidate>,
    prompt_feedback: Value,
    usage_metadata: Loose<Tokens>,
    model_version: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Candidate {
    index: Value,
    content: Loose<Content>,
    finish_reason: Value,
    finish_message: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Content {
    parts: List<Part>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Part {
    text: Value,
    thought: Value,
    thought_signature: Value,
    function_call: Option<Loose<FunctionCall>>,
    inline_data: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FunctionCall {
    id: Value,
    name: Value,
    args: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Tokens {
    prompt_token_count: Value,
    candidates_token_count: Value,
    thoughts_token_count: Value,
    cached_content_token_count: Value,
    tool_use_prompt_token_count: Value,
    total_token_count: Value,
}

pub(in crate::model) struct CandidateDecoder<'a> {
    endpoint: &'a Endpoint,
    request: ModelRequest<'a>,
    secrets: Secrets,
    model: Value,
    text: String,
    text_signature: Value,
    /// Each with its signature.
    calls: Vec<(FunctionCall, Value)>,
    /// Each with its signature.
    images: Vec<(Image, Value)>,
    counts: Counts,
    /// How the reply ended, once it has. A second reason cannot hide a bad first one.
    ending: Option<Result<(), ModelError>>,
}

impl<'a> CandidateDecoder<'a> {
    pub fn new(endpoint: &'a Endpoint, request: ModelRequest<'a>, secrets: Secrets) -> Self {
        Self {
            endpoint,
            request,
            secrets,
            model: Value::Null,
            text: String::new(),
            text_signature: Value::Null,
            calls: Vec::new(),
            images: Vec::new(),
            counts: Counts::default(),
            ending: None,
        }
    }

    fn read_usage(&mut self, tokens: &Tokens) {
        self.counts.input.update(&tokens.prompt_token_count);
        self.counts.output.update(&tokens.candidates_token_count);
        self.counts.reasoning.update(&tokens.thoughts_token_count);
        self.counts.cached.update(&tokens.cached_content_token_count);
        self.counts.other_input.update(&tokens.tool_use_prompt_token_count);
        self.counts.total.update(&tokens.total_token_count);
    }

    fn read_part(&mut self, part: Part, deltas: DeltaSink<'_>) -> Result<Progress, ModelError> {
        if let Some(Loose(call)) = part.function_call {
            self.calls.push((call, part.thought_signature));
            check_count(self.calls.len(), "tool calls")?;
            return Ok(Progress::Token);
        }
        if let Some(image) = image_of(&part.inline_data) {
            // A model may draw drafts as it thinks.
            if part.thought != true {
                self.images.push((image, text_of(&part.thought_signature).into()));
                check_count(self.images.len(), "pictures")?;
            }
            return Ok(Progress::Token);
        }
        if !part.thought_signature.is_null() {
            self.text_signature = part.thought_signature;
        }
        let Some(text) = text_of(&part.text) else { return Ok(Progress::None) };
        if part.thought == true {
            deltas(Delta::Reasoning(text));
        } else {
            self.text.push_str(text);
            deltas(Delta::Text(text));
        }
        Ok(Progress::Token)
    }

    fn end(&mut self, ending: Result<(), ModelError>) {
        if !matches!(self.ending, Some(Err(_))) {
            self.ending = Some(ending);
        }
    }

    /// What a finish reason means. `STOP` comes with calls too, so the calls decide what happens next.
    fn ending_of(&self, reason: &str, explanation: &Value) -> Result<(), ModelError> {
        let kind = match reason {
            "STOP" => return Ok(()),
            "MAX_TOKENS" | "CONTINUATION" => return Err(truncated()),
            "SAFETY"
            | "RECITATION"
            | "LANGUAGE"
            | "BLOCKLIST"
            | "PROHIBITED_CONTENT"
            | "SPII"
            | "IMAGE_SAFETY"
            | "IMAGE_PROHIBITED_CONTENT"
            | "IMAGE_RECITATION"
            | "ESCALATION"
            | "MODEL_ARMOR"
            | "PUP_LIMITED_DISABLED" => {
                return Err(refused(&explained(reason, explanation), &self.secrets));
            }
            "MISSING_THOUGHT_SIGNATURE" => ModelErrorKind::InvalidRequest,
            // The model's slips, such as `MALFORMED_FUNCTION_CALL`, which another attempt may mend.
            _ => ModelErrorKind::Provider,
        };
        let why = self.secrets.quote(&explained(reason, explanation));
        Err(ModelError::new(kind, format!("the model server ended the reply with {why}")))
    }

    /// The name of the tool that Gemini knows as `name`.
    fn tool_name<'n>(&'n self, name: &'n str) -> &'n str {
        let mut names = self.request.tools().iter().map(|tool| tool.name());
        names.find(|own| wire_name(*own) == name).unwrap_or(name)
    }
}

fn image_of(blob: &Value) -> Option<Image> {
    let media_type = text_of(&blob["mimeType"]).filter(|it| it.starts_with("image/"))?;
    Some(Image::base64(media_type, text_of(&blob["data"])?))
}

fn explained(reason: &str, explanation: &Value) -> String {
    match text_of(explanation) {
        Some(explanation) => format!("{reason}: {explanation}"),
        None => reason.to_owned(),
    }
}

impl Decoder for CandidateDecoder<'_> {
    const HAS_END_MARK: bool = false;

    type Event = Loose<Chunk>;

    fn event(
        &mut self,
        Loose(chunk): Loose<Chunk>,
        deltas: DeltaSink<'_>,
    ) -> Result<Progress, ModelError> {
        self.read_usage(&chunk.usage_metadata.0);
        if !chunk.model_version.is_null() {
            self.model = chunk.model_version;
        }
        if let Some(reason) = text_of(&chunk.prompt_feedback["blockReason"]) {
            let why = explained(reason, &chunk.prompt_feedback["blockReasonMessage"]);
            self.end(Err(refused(&format!("the prompt is blocked: {why}"), &self.secrets)));
        }
        // Only the first answer counts, should the user ask for several.
        let mut candidates = chunk.candidates.0.into_iter().map(|Loose(candidate)| candidate);
        let candidate =
            candidates.find(|it| it.index.as_u64().unwrap_or(0) == 0).unwrap_or_default();
        let mut progress = Progress::None;
        for Loose(part) in candidate.content.0.parts.0 {
            progress = progress.max(self.read_part(part, deltas)?);
        }
        if let Some(reason) = text_of(&candidate.finish_reason)
            && reason != "FINISH_REASON_UNSPECIFIED"
        {
            self.end(self.ending_of(reason, &candidate.finish_message));
        }
        Ok(progress)
    }

    fn whole_reply(&mut self, body: Value, deltas: DeltaSink<'_>) -> Result<bool, ModelError> {
        // A gateway that drops `alt=sse` sends the chunks as a list.
        let chunks = if let Value::Array(chunks) = body { chunks } else { vec![body] };
        let mut is_reply = false;
        for chunk in chunks {
            let fields = ["candidates", "promptFeedback", "usageMetadata"];
            is_reply |= fields.iter().any(|name| chunk.get(name).is_some());
            self.event(Loose::of(chunk), deltas)?;
        }
        Ok(is_reply)
    }

    fn is_finished(&self) -> bool {
        self.ending.is_some()
    }

    /// A call always comes whole, and may follow any text.
    fn may_hold_back(&self) -> bool {
        self.text.is_empty() || !self.request.tools().is_empty()
    }

    fn usage(&self) -> Option<Usage> {
        self.counts.usage_with_reasoning_apart()
    }

    fn model(&self) -> Option<&str> {
        text_of(&self.model)
    }

    fn take_message(&mut self, _: DeltaSink<'_>) -> Result<Message, ModelError> {
        self.ending.take().transpose()?;
        let mut ids = UsedIds::new(self.request.messages());
        let (mut calls, mut given) = (Vec::new(), Map::new());
        for (call, signature) in &self.calls {
            let name = self.tool_name(text_of(&call.name).ok_or_else(nameless_call)?);
            let labelled = ids.label(ToolCall::new(name, call.args.clone()), text_of(&call.id));
            let fields = object([("id", &call.id), ("signature", signature)]);
            if !fields.is_empty() {
                given.insert(labelled.id().to_owned(), fields.into());
            }
            calls.push(labelled);
        }
        let mut data = object([(TEXT_SIGNATURE, &self.text_signature)]);
        if !given.is_empty() {
            data.insert(CALLS.to_owned(), given.into());
        }
        let (images, signatures): (Vec<_>, Vec<_>) = self.images.drain(..).unzip();
        if !images.is_empty() {
            data.insert(IMAGE_SIGNATURES.to_owned(), signatures.into());
        }
        let message = Message::assistant(std::mem::take(&mut self.text));
        let message = message.with_tool_calls(calls).with_images(images);
        if data.is_empty() {
            return Ok(message);
        }
        Ok(message.with_provider_data(&self.endpoint.source, data.into()))
    }
}

/// Those fields that have text.
fn object<const N: usize>(fields: [(&str, &Value); N]) -> Map<String, Value> {
    let with_text = fields.into_iter().filter(|(_, value)| text_of(value).is_some());
    with_text.map(|(name, value)| (name.to_owned(), value.clone())).collect()
}
