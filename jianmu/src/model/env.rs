//! Choosing a model from environment variables.

use super::error::excerpt;
use super::openai::{KEY_VARIABLE, URL_VARIABLE};
use super::{Model, ModelError, ModelErrorKind, OpenAi};

const ADVICE: &str = "set it to `openai:NAME`, such as `openai:gpt-4o-mini`, \
                      and set OPENAI_BASE_URL if the server is not OpenAI's own";

impl Model {
    /// The model that the environment names.
    ///
    /// | Variable | Meaning |
    /// |---|---|
    /// | `JIANMU_MODEL` | `openai:NAME`. The name may hold colons. |
    /// | `OPENAI_BASE_URL` | The server, with its `/v1`. OpenAI's own by default. |
    /// | `OPENAI_API_KEY` | The key. Local servers need none. |
    ///
    /// # Errors
    ///
    /// [`Config`](ModelErrorKind::Config), saying what to set. No server is contacted.
    pub fn from_env() -> Result<Self, ModelError> {
        // Lossy, so that a garbled base URL is an error rather than a fall back to OpenAI's.
        Self::from_vars(|name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()))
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
        let variable = |name| lookup(name).filter(|value| !value.trim().is_empty());
        let Some(choice) = variable("JIANMU_MODEL") else {
            return Err(bad_choice("is not set, or is empty"));
        };
        let shown = excerpt(&choice);
        let Some((protocol, name)) = choice.split_once(':') else {
            return Err(bad_choice(&format!("is `{shown}`, which has no prefix")));
        };
        let problem = match protocol.trim().to_ascii_lowercase().as_str() {
            "openai" if name.trim().is_empty() => "names no model",
            "openai" => {
                let mut builder = OpenAi::builder(name.trim());
                if let Some(url) = variable(URL_VARIABLE) {
                    builder = builder.base_url(url);
                }
                if let Some(key) = variable(KEY_VARIABLE) {
                    builder = builder.api_key(key);
                }
                return builder.build().map(Self::new);
            }
            "anthropic" => "asks for Anthropic's protocol, and that is not supported",
            _ => "has an unknown prefix",
        };
        Err(bad_choice(&format!("is `{shown}`, which {problem}")))
    }
}

fn bad_choice(problem: &str) -> ModelError {
    let message = format!("JIANMU_MODEL {problem}; {ADVICE}");
    ModelError::new(ModelErrorKind::Config, message)
}
