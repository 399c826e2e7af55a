//! A loaded model, answering one question after another.

use llguidance::api::TopLevelGrammar;
use llguidance::{Matcher, ParserFactory};
use serde_json::Value;

use super::network::Network;
use super::prompt::Template;
use super::reader::{Piece, Reader, THOUGHT_START};
use super::source::Parts;
use super::vocabulary::Vocabulary;
use super::{bad_model, grammar, run_error, sampling};
use crate::model::error::excerpt;
use crate::model::{
    Message, ModelError, ModelErrorKind, ModelRequest, Reply, Settings, ToolChoice, ToolSpec, Usage,
};

/// A layer takes about as long over this many tokens of a prompt as all of them take over one of a reply.
const BATCH: usize = 48;
const DEFAULT_MAX_TOKENS: usize = 1024;
/// No token is longer, so a longer prompt is refused unread.
const MAX_TOKEN_BYTES: usize = 128;

/// A request that can go to another thread.
pub(super) struct Question {
    /// The instructions are the first.
    pub messages: Vec<Message>,
    pub tools: Vec<ToolSpec>,
    pub choice: ToolChoice,
    pub schema: Option<Value>,
    settings: Settings,
}

impl Question {
    pub fn new(request: &ModelRequest<'_>) -> Result<Self, ModelError> {
        if request.messages().iter().any(Message::has_files) {
            return Err(ModelError::new(
                ModelErrorKind::InvalidRequest,
                "a local model reads no images or PDFs",
            ));
        }
        let settings = request.settings();
        let effort = settings.get_reasoning_effort().map(|_| "reasoning_effort");
        if let Some(name) = effort.or(settings.get_extra().map(|(name, _)| name).next()) {
            let message = format!("a local model has no setting `{name}`");
            return Err(ModelError::new(ModelErrorKind::InvalidRequest, message));
        }
        let instructions =
            request.instructions().filter(|text| !text.is_empty()).map(Message::system);
        let choice = request.tool_choice().clone();
        Ok(Self {
            messages: instructions.into_iter().chain(request.messages().iter().cloned()).collect(),
            tools: if choice == ToolChoice::None { Vec::new() } else { request.tools().to_vec() },
            schema: request.output_schema().cloned(),
            settings: settings.clone(),
            choice,
        })
    }
}

pub(super) struct Session {
    network: Network,
    vocabulary: Vocabulary,
    template: Template,
    grammars: ParserFactory,
    /// The tokens in the network's attention cache.
    seen: Vec<u32>,
}

impl Session {
    pub fn new(
        Parts { network, tokenizer, template, start_token, end_token }: Parts,
    ) -> Result<Self, ModelError> {
        let vocabulary = Vocabulary::new(tokenizer, end_token.as_deref())?;
        let template = Template::new(template, [start_token, end_token], &vocabulary)?;
        let mut grammars = ParserFactory::new_simple(&vocabulary.tokens).map_err(bad_model)?;
        grammars.quiet();
        Ok(Self { network, vocabulary, template, grammars, seen: Vec::new() })
    }

    pub fn answer(
        &mut self,
        question: &Question,
        report: &dyn Fn(Piece),
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Reply, ModelError> {
        let text = self.template.render(question, &self.vocabulary)?;
        let prompt = self.fit(&text)?;
        let is_thinking = text.trim_end().ends_with(THOUGHT_START);
        let mut matcher =
            self.matcher(grammar::lark(question, self.template.dialect, is_thinking))?;

        // The last token is read in any case, for its scores.
        let shared =
            self.seen.iter().zip(&prompt).take_while(|(seen, token)| seen == token).count();
        let reused = shared.min(prompt.len() - 1);
        self.seen.truncate(reused);
        let mut unread = prompt[reused..].to_vec();

        let most =
            question.settings.get_max_tokens().map_or(DEFAULT_MAX_TOKENS, |most| most as usize);
        let room = self.network.context() - prompt.len();
        let (tokens, mut written) = (self.vocabulary.tokens.clone(), 0);
        let mut reader =
            Reader::new(is_thinking, !question.tools.is_empty(), question.schema.is_some());
        let usage = |written: usize| {
            Usage::new(prompt.len() as u64, written as u64).with_cached(reused as u64)
        };
        while !matcher.is_stopped() {
            if written == most.min(room) {
                let limit =
                    if most < room { "`Settings::max_tokens` allows" } else { "its context holds" };
                let message = format!(
                    "the reply is cut off after {written} tokens, which is all that {limit}"
                );
                return Err(
                    ModelError::new(ModelErrorKind::Truncated, message).with_usage(usage(written))
                );
            }
            let scores = self.read(&unread, is_wanted)?;
            let allowed = matcher.compute_mask().map_err(run_error)?;
            let scores = &scores[..scores.len().min(tokens.tok_trie().vocab_size())];
            let token =
                sampling::choose(scores, |token| allowed.is_allowed(token), &question.settings);
            let token = token.ok_or_else(|| run_error("no token fits the schema"))?;
            written += 1;
            if tokens.tok_trie().eos_tokens().contains(&token) {
                break;
            }
            matcher.consume_token(token).map_err(run_error)?;
            reader.push(tokens.tok_trie().token(token), report);
            unread = vec![token];
        }
        let message = reader.finish(report).map_err(run_error)?;
        if message.text().is_empty() && message.tool_calls().is_empty() {
            return Err(ModelError::new(ModelErrorKind::Empty, "the reply is empty")
                .with_usage(usage(written)));
        }
        Ok(Reply::new(message).with_usage(usage(written)))
    }

    /// The prompt's tokens, if they leave room for a reply.
    fn fit(&self, text: &str) -> Result<Vec<u32>, ModelError> {
        let context = self.network.context();
        let size = match text.len() > context * MAX_TOKEN_BYTES {
            true => format!("{} bytes", text.len()),
            false => match self.vocabulary.encode(text)? {
                tokens if tokens.is_empty() => {
                    return Err(bad_model("its chat template gives no prompt"));
                }
                tokens if tokens.len() < context => return Ok(tokens),
                tokens => format!("{} tokens", tokens.len()),
            },
        };
        let message =
            format!("the prompt has {size}, and the model's context holds {context} tokens");
        Err(ModelError::new(ModelErrorKind::ContextOverflow, message))
    }

    fn matcher(&self, lark: String) -> Result<Matcher, ModelError> {
        let parser =
            self.grammars.create_parser(TopLevelGrammar::from_lark(lark)).map_err(|error| {
                let message =
                    format!("a schema cannot be enforced: {}", excerpt(&error.to_string()));
                ModelError::new(ModelErrorKind::InvalidRequest, message)
            })?;
        Ok(Matcher::new(Ok(parser)))
    }

    /// What has been read stays in the cache, even if the call is then given up.
    fn read(
        &mut self,
        tokens: &[u32],
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Vec<f32>, ModelError> {
        let mut scores = Vec::new();
        for batch in tokens.chunks(BATCH) {
            let read = self.network.read(batch, self.seen.len(), is_wanted).map_err(run_error)?;
            scores = read.ok_or_else(|| run_error("the call was given up"))?;
            self.seen.extend(batch);
        }
        Ok(scores)
    }
}
