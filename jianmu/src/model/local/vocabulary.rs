//! Text to tokens and back. Only the template can write a control token.

use std::sync::Arc;

use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use serde_json::Value;
use tokenizers::Tokenizer;

use super::reader::MARKERS;
use super::{bad_model, run_error};
use crate::model::ModelError;

/// A Unicode non-character. Text is split at it before it is tokenised, so no token can span it.
const SEAM: char = '\u{fdd0}';

pub(super) struct Vocabulary {
    tokenizer: Tokenizer,
    controls: Vec<String>,
    pub tokens: TokEnv,
}

impl Vocabulary {
    pub fn new(mut tokenizer: Tokenizer, end_token: Option<&str>) -> Result<Self, ModelError> {
        tokenizer.with_padding(None).with_truncation(None).map_err(bad_model)?;
        let json = serde_json::to_value(&tokenizer).map_err(bad_model)?;
        let mut bytes = llguidance::token_bytes_from_tokenizer_json(&json).map_err(bad_model)?;
        // To a grammar, these are text, whether or not they are tokens of their own.
        for marker in MARKERS {
            let token = tokenizer.token_to_id(marker).and_then(|id| bytes.get_mut(id as usize));
            if let Some(token) = token {
                *token = marker.into();
            }
        }
        let ends = end_token.into_iter().chain(["<|im_end|>", "<|endoftext|>"]);
        let ends = Vec::from_iter(ends.filter_map(|token| tokenizer.token_to_id(token)));
        let end = *ends
            .first()
            .ok_or_else(|| bad_model("its tokenizer has no token that ends a reply"))?;
        let trie =
            TokTrie::from(&TokRxInfo::new(bytes.len() as u32, end), &bytes).with_eos_tokens(&ends);
        let controls =
            tokenizer.get_added_tokens_decoder().into_values().map(|token| token.content);
        Ok(Self {
            controls: controls.collect(),
            tokens: Arc::new(ApproximateTokEnv::new(trie)),
            tokenizer,
        })
    }

    pub fn has(&self, token: &str) -> bool {
        self.tokenizer.token_to_id(token).is_some()
    }

    /// Puts a [`SEAM`] into any text in `value` that spells a control token, so that it stays plain text.
    pub fn escape_controls(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.escape_text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.escape_controls(item)),
            Value::Object(fields) => {
                let escape_controls = |(mut name, mut value)| {
                    self.escape_text(&mut name);
                    self.escape_controls(&mut value);
                    (name, value)
                };
                *fields = std::mem::take(fields).into_iter().map(escape_controls).collect();
            }
            _ => {}
        }
    }

    fn escape_text(&self, text: &mut String) {
        for control in &self.controls {
            if let Some(head) = control.chars().next().filter(|_| text.contains(control)) {
                *text =
                    text.replace(control, &format!("{head}{SEAM}{}", &control[head.len_utf8()..]));
            }
        }
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>, ModelError> {
        let mut tokens = Vec::new();
        for piece in text.split(SEAM) {
            tokens.extend(self.tokenizer.encode_fast(piece, false).map_err(run_error)?.get_ids());
        }
        Ok(tokens)
    }
}
