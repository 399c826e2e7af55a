//! Builds a reply from Chat Completions chunks.

use std::mem::take;

use serde_json::{Map, Value};

use super::calls::Calls;
use super::chunk::{Change, Chunk, Counters};
use super::encode::{CALL_EXTRAS, MESSAGE_FIELDS};
use super::reasoning::Reasoning;
use crate::model::http::{
    Counts, Decoder, Endpoint, Loose, Progress, Secrets, check_count, error_in, error_of, filtered,
    items_of, refused, reported_failure, text_of, truncated,
};
use crate::model::{Delta, DeltaSink, Image, Message, ModelError, ModelRequest, Usage};

pub(in crate::model::openai) struct ChatDecoder<'a> {
    endpoint: &'a Endpoint,
    history: &'a [Message],
    secrets: Secrets,
    model: Value,
    text: String,
    images: Vec<Image>,
    refusal: String,
    reasoning: Reasoning,
    calls: Calls,
    ending: Option<Ending>,
    counts: Counts,
}

/// Ordered so that a second finish reason cannot hide a bad first one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Ending {
    /// `stop`, `tool_calls` and the rest mislead, so the calls decide what happens next.
    Normal,
    Truncated,
    Filtered,
}

impl<'a> ChatDecoder<'a> {
    pub fn new(endpoint: &'a Endpoint, request: ModelRequest<'a>, secrets: Secrets) -> Self {
        Self {
            endpoint,
            history: request.messages(),
            secrets,
            model: Value::Null,
            text: String::new(),
            images: Vec::new(),
            refusal: String::new(),
            reasoning: Reasoning::default(),
            calls: Calls::default(),
            ending: None,
            counts: Counts::default(),
        }
    }

    fn read_usage(&mut self, chunk: &Chunk) {
        let in_choice = chunk.choices.0.first().and_then(|choice| choice.0.usage.as_deref());
        let of_groq = chunk.x_groq.get("usage").cloned().map(Loose::<Counters>::of);
        let all = [in_choice, of_groq.as_ref(), chunk.usage.as_deref()];
        for Loose(usage) in all.into_iter().flatten() {
            let (counts, Loose(input)) = (&mut self.counts, &usage.prompt_tokens_details);
            counts.input.update(&usage.prompt_tokens);
            counts.output.update(&usage.completion_tokens);
            counts.total.update(&usage.total_tokens);
            counts.cached.update(&usage.prompt_cache_hit_tokens);
            counts.cached.update(&usage.cached_tokens);
            counts.cached.update(&input.cached_tokens);
            counts.cache_written.update(&input.cache_write_tokens);
            counts.other_input.update(&input.audio_tokens);
            counts.reasoning.update(&usage.completion_tokens_details.0.reasoning_tokens);
        }
    }

    fn read_delta(&mut self, delta: Change, deltas: DeltaSink<'_>) -> Result<Progress, ModelError> {
        let mut progress = self.reasoning.add(&delta, deltas)?;
        for part in std::iter::once(&delta.content).chain(items_of(&delta.content)) {
            progress = progress.max(self.read_content(part, deltas));
        }
        let parts = items_of(&delta.images).iter().chain(items_of(&delta.content));
        for url in parts.filter_map(|part| text_of(&part["image_url"]["url"])) {
            self.images.push(Image::url(url));
            check_count(self.images.len(), "pictures")?;
            progress = Progress::Token;
        }
        if let Some(refusal) = text_of(&delta.refusal) {
            self.refusal.push_str(refusal);
            progress = Progress::Token;
        }
        for Loose(fragment) in delta.tool_calls.0 {
            progress = progress.max(self.calls.add(fragment)?);
        }
        Ok(progress)
    }

    fn read_content(&mut self, part: &Value, deltas: DeltaSink<'_>) -> Progress {
        let mut progress = Progress::None;
        if part["type"] == "thinking" {
            let thinking = &part["thinking"];
            let pieces = std::iter::once(thinking).chain(items_of(thinking));
            for text in pieces.filter_map(text_part) {
                deltas(Delta::Reasoning(text));
                progress = Progress::Token;
            }
        } else if let Some(text) = text_part(part) {
            self.text.push_str(text);
            deltas(Delta::Text(text));
            progress = Progress::Token;
        }
        progress
    }

    fn check_ending(&self) -> Result<(), ModelError> {
        match self.ending {
            _ if !self.refusal.is_empty() => Err(refused(&self.refusal, &self.secrets)),
            Some(Ending::Filtered) => Err(filtered()),
            Some(Ending::Truncated) => Err(truncated()),
            Some(Ending::Normal) | None => Ok(()),
        }
    }
}

impl Decoder for ChatDecoder<'_> {
    const HAS_END_MARK: bool = true;

    type Event = Loose<Chunk>;

    fn event(
        &mut self,
        Loose(chunk): Loose<Chunk>,
        deltas: DeltaSink<'_>,
    ) -> Result<Progress, ModelError> {
        self.read_usage(&chunk);
        if self.model.is_null() && text_of(&chunk.model).is_some() {
            self.model = chunk.model;
        }
        let secrets = &self.secrets;
        // Only the first answer counts, should the user ask for several.
        let mut choices = chunk.choices.0.into_iter().map(|Loose(choice)| choice);
        let choice =
            choices.find(|choice| choice.index.as_u64().unwrap_or(0) == 0).unwrap_or_default();
        let in_choice = error_of(&choice.error, &choice.object, &choice.message);
        if let Some(error) = in_choice.or(error_in(&chunk.x_groq)) {
            return Err(reported_failure(error, secrets));
        }
        if let Some(reason) = text_of(&choice.finish_reason) {
            self.ending = self.ending.max(Some(ending_of(reason, secrets)?));
        }
        // OpenRouter says `tool_calls` of a reply that was cut inside a call.
        if text_of(&choice.native_finish_reason).is_some_and(is_token_limit) {
            self.ending = self.ending.max(Some(Ending::Truncated));
        }
        self.read_delta(choice.delta.0, deltas)
    }

    fn whole_reply(&mut self, mut body: Value, deltas: DeltaSink<'_>) -> Result<bool, ModelError> {
        let Some(Value::Object(choice)) = body.pointer_mut("/choices/0") else {
            return Ok(false);
        };
        let mut message = choice.shift_remove("message").unwrap_or_default();
        if let Some(Value::Array(calls)) = message.get_mut("tool_calls") {
            // Each is a whole call, whatever its labels say.
            for (index, call) in calls.iter_mut().filter_map(Value::as_object_mut).enumerate() {
                call.insert("index".to_owned(), index.into());
            }
        }
        choice.insert("delta".to_owned(), message);
        self.event(Loose::of(body), deltas).map(|_| true)
    }

    fn is_finished(&self) -> bool {
        self.ending.is_some()
    }

    fn may_hold_back(&self) -> bool {
        !self.calls.is_empty() || (self.text.is_empty() && self.reasoning.has_begun())
    }

    fn usage(&self) -> Option<Usage> {
        self.counts.usage()
    }

    fn model(&self) -> Option<&str> {
        self.model.as_str()
    }

    fn take_message(&mut self, _: DeltaSink<'_>) -> Result<Message, ModelError> {
        self.check_ending()?;
        let message = Message::assistant(take(&mut self.text)).with_images(take(&mut self.images));
        let (calls, extras) = take(&mut self.calls).finish(self.history)?;
        let fields = take(&mut self.reasoning).into_fields();
        if calls.is_empty() && (fields.is_empty() || !self.endpoint.rules.needs_reasoning_content) {
            return Ok(message);
        }
        let data: Map<String, Value> = [(MESSAGE_FIELDS, fields), (CALL_EXTRAS, extras)]
            .into_iter()
            .filter(|(_, entries)| !entries.is_empty())
            .map(|(name, entries)| (name.to_owned(), entries.into()))
            .collect();
        // Tagged even with no data: the tag also says whose ids the calls carry.
        let data = if data.is_empty() { Value::Null } else { data.into() };
        Ok(message.with_tool_calls(calls).with_provider_data(&self.endpoint.source, data))
    }
}

/// What a finish reason means. Some servers add a cause after a colon.
fn ending_of(reason: &str, secrets: &Secrets) -> Result<Ending, ModelError> {
    let word = reason.split(':').next().unwrap_or(reason).to_ascii_lowercase();
    match word.as_str() {
        "error"
        | "abort"
        | "network_error"
        | "insufficient_system_resource"
        | "function_call_filter"
        | "malformed_function_call" => {
            Err(reported_failure(&format!("the reply ended with `{reason}`").into(), secrets))
        }
        "content_filter" | "sensitive" | "safety" | "recitation" | "prohibited_content"
        | "refusal" => Ok(Ending::Filtered),
        _ if is_token_limit(&word) => Ok(Ending::Truncated),
        _ => Ok(Ending::Normal),
    }
}

/// Whether a finish reason, in any vendor's word, says that a token limit cut the reply.
fn is_token_limit(reason: &str) -> bool {
    let words = [
        "length",
        "model_length",
        "max_tokens",
        "max_output_tokens",
        "model_context_window_exceeded",
    ];
    words.iter().any(|word| reason.eq_ignore_ascii_case(word))
}

/// The text of a plain string, or of a `text` part.
fn text_part(part: &Value) -> Option<&str> {
    let is_text = part["type"] == "text" || part["type"].is_null();
    text_of(part).or(text_of(&part["text"]).filter(|_| is_text))
}
