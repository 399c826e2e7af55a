//! Sampling settings.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

/// How hard a model reasons before it answers. No model takes every level, and one that does not
/// take the level asked for fails the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Effort {
    /// It does not reason.
    None,
    /// As little as it can. Claude's models lack this level.
    Minimal,
    /// A little.
    Low,
    /// A middling amount.
    Medium,
    /// Much.
    High,
    /// More than `High`.
    XHigh,
    /// As much as it can. Gemini's models lack this level.
    Max,
}

/// Sampling settings. Only those that are set are sent, so a server keeps its own defaults.
///
/// ```
/// let settings = jianmu::model::Settings::new().temperature(0.2).extra("seed", 7);
/// assert_eq!(settings.get_temperature(), Some(0.2));
/// assert_eq!(settings.get_max_tokens(), None);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    top_p: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    top_k: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_effort: Option<Effort>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    extra: BTreeMap<String, Value>,
}

impl Settings {
    /// Makes settings with nothing set.
    pub const fn new() -> Self {
        Self {
            temperature: None,
            max_tokens: None,
            top_p: None,
            top_k: None,
            reasoning_effort: None,
            extra: BTreeMap::new(),
        }
    }

    /// Sets the sampling temperature.
    #[must_use]
    pub fn temperature(mut self, temperature: f64) -> Self {
        self.temperature = Some(temperature);
        self
    }

    /// Limits the tokens in one reply.
    #[must_use]
    pub fn max_tokens(mut self, max_tokens: u32) -> Self {
        self.max_tokens = Some(max_tokens);
        self
    }

    /// Samples from the likeliest tokens whose probabilities add up to `top_p`.
    #[must_use]
    pub fn top_p(mut self, top_p: f64) -> Self {
        self.top_p = Some(top_p);
        self
    }

    /// Samples from the `top_k` likeliest tokens. Not every server accepts it.
    #[must_use]
    pub fn top_k(mut self, top_k: u32) -> Self {
        self.top_k = Some(top_k);
        self
    }

    /// Sets how hard the model reasons, in whatever way its protocol says that.
    #[must_use]
    pub fn reasoning_effort(mut self, effort: Effort) -> Self {
        self.reasoning_effort = Some(effort);
        self
    }

    /// Sets a top-level field of the request, replacing the provider's own. `null` removes it.
    ///
    /// A field that groups settings, such as Gemini's `generationConfig`, is merged instead.
    #[must_use]
    pub fn extra(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.extra.insert(name.into(), value.into());
        self
    }

    /// The temperature, if set.
    pub fn get_temperature(&self) -> Option<f64> {
        self.temperature
    }

    /// The limit on a reply's tokens, if set.
    pub fn get_max_tokens(&self) -> Option<u32> {
        self.max_tokens
    }

    /// `top_p`, if set.
    pub fn get_top_p(&self) -> Option<f64> {
        self.top_p
    }

    /// `top_k`, if set.
    pub fn get_top_k(&self) -> Option<u32> {
        self.top_k
    }

    /// The reasoning effort, if set.
    pub fn get_reasoning_effort(&self) -> Option<Effort> {
        self.reasoning_effort
    }

    /// The extra fields, in order of name.
    pub fn get_extra(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.extra.iter().map(|(name, value)| (&**name, value))
    }

    pub(crate) fn extra_named(&self, name: &str) -> Option<&Value> {
        self.extra.get(name)
    }

    pub(crate) fn without_extra(mut self, name: &str) -> Self {
        self.extra.remove(name);
        self
    }
}
