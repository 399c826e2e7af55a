//! Choosing a model from environment variables.

use super::error::excerpt;
use super::http::Protocol;
use super::{
    Anthropic, Gemini, Model, ModelError, ModelErrorKind, OpenAi, anthropic, gemini, openai,
};

const PREFIXES: [&str; 6] =
    ["openai", "openai-responses", "openai-chat", "anthropic", "gemini", "local"];

const ADVICE: &str = "set it to `openai:NAME`, `openai-responses:NAME`, `anthropic:NAME`, `gemini:NAME` or \
                      `local:NAME`, such as `openai:gpt-5.4-mini`, and set OPENAI_BASE_URL, ANTHROPIC_BASE_URL or \
                      GEMINI_BASE_URL if the server is not the maker's own";

impl Model {
    /// The model that the environment names.
    ///
    /// | Variable | Meaning |
    /// |---|---|
    /// | `JIANMU_MODEL` | `openai:NAME`, `anthropic:NAME`, `gemini:NAME` or, with the feature `local`, `local:NAME`. The name may hold colons. |
    /// | `OPENAI_BASE_URL` | The server, with its `/v1`. OpenAI's own by default. |
    /// | `OPENAI_API_KEY` | The key. Local servers need none. |
    /// | `ANTHROPIC_BASE_URL` | The server, without `/v1`. Anthropic's own by default. |
    /// | `ANTHROPIC_API_KEY` | The key. Local servers need none. |
    /// | `GEMINI_BASE_URL` | The server. Google's own by default. |
    /// | `GEMINI_API_KEY` | The key. Local servers need none. |
    /// | `JIANMU_CONTEXT_WINDOW` | The model's [context window](Self::context_window), in tokens. Optional. |
    ///
    /// `openai:` speaks Responses to OpenAI's own server, and Chat Completions to any other.
    /// `openai-responses:` and `openai-chat:` speak one of them to any server.
    ///
    /// # Errors
    ///
    /// [`Config`](ModelErrorKind::Config), saying what to set. No server is contacted.
    pub fn from_env() -> Result<Self, ModelError> {
        Self::from_vars(variable)
    }

    /// As [`from_env`](Self::from_env), with the variables read through `lookup`.
    ///
    /// ```
    /// let model = jianmu::model::Model::from_vars(|name| match name {
    ///     "JIANMU_MODEL" => Some("openai:qwen3:8b".into()),
    ///     "OPENAI_BASE_URL" => Some("http://localhost:11434/v1".into()),
    ///     _ => None,
    /// })?;
    /// assert_eq!(model.name(), "qwen3:8b");
    /// # Ok::<(), jianmu::model::ModelError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`from_env`](Self::from_env).
    pub fn from_vars(lookup: impl Fn(&str) -> Option<String>) -> Result<Self, ModelError> {
        let variable = |name: &str| lookup(name).filter(|value| !value.trim().is_empty());
        let model = Self::named_by(variable)?;
        let Some(window) = variable("JIANMU_CONTEXT_WINDOW") else { return Ok(model) };
        let tokens = window.trim().parse::<std::num::NonZeroU64>().map_err(|_| {
            let message = format!(
                "JIANMU_CONTEXT_WINDOW is `{}`; set it to a number of tokens, such as 4096",
                excerpt(&window)
            );
            ModelError::new(ModelErrorKind::Config, message)
        })?;
        Ok(model.context_window(tokens.get()))
    }

    fn named_by(variable: impl Fn(&str) -> Option<String>) -> Result<Self, ModelError> {
        let Some(choice) = variable("JIANMU_MODEL") else {
            return Err(bad_choice("is not set, or is empty"));
        };
        let shown = excerpt(&choice);
        let Some((protocol, name)) = choice.split_once(':') else {
            return Err(bad_choice(&format!("is `{shown}`, which has no prefix")));
        };
        let address = |protocol: &Protocol| {
            let url = variable(protocol.url_variable).unwrap_or_else(|| protocol.home.to_owned());
            (url, variable(protocol.key_variable).unwrap_or_default())
        };
        let name = name.trim();
        let openai = || {
            let (url, key) = address(&openai::PROTOCOL);
            OpenAi::builder(name).base_url(url).api_key(key)
        };
        let problem = match protocol.trim().to_ascii_lowercase().as_str() {
            prefix if PREFIXES.contains(&prefix) && name.is_empty() => "names no model",
            "openai" => return openai().build().map(Self::new),
            "openai-responses" => return openai().responses(true).build().map(Self::new),
            "openai-chat" => return openai().responses(false).build().map(Self::new),
            "gemini" => {
                let (url, key) = address(&gemini::PROTOCOL);
                return Gemini::builder(name).base_url(url).api_key(key).build().map(Self::new);
            }
            "anthropic" => {
                let (url, key) = address(&anthropic::PROTOCOL);
                return Anthropic::builder(name).base_url(url).api_key(key).build().map(Self::new);
            }
            #[cfg(feature = "local")]
            "local" => return super::Local::with_variables(name, &variable).map(Self::new),
            #[cfg(not(feature = "local"))]
            "local" => "needs jianmu's feature `local`: build with `--release --features local`",
            _ => "has an unknown prefix",
        };
        Err(bad_choice(&format!("is `{shown}`, which {problem}")))
    }
}

/// Reads an environment variable. One that is not UTF-8 still counts as set, so that a garbled base URL is an
/// error and the key is not sent to the default server.
pub(super) fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().into_owned()).filter(|value| !value.is_empty())
}

fn bad_choice(problem: &str) -> ModelError {
    let message = format!("JIANMU_MODEL {problem}; {ADVICE}");
    ModelError::new(ModelErrorKind::Config, message)
}
