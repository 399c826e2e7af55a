//! What the examples share.

use jianmu::model::{Message, Model, ModelError, ModelRequest, Reply, Usage};

/// The model that `JIANMU_MODEL` names, or else one that answers with `script`.
pub fn model_or(
    script: impl Fn(&ModelRequest) -> Message + Send + Sync + 'static,
) -> Result<Model, ModelError> {
    if std::env::var_os("JIANMU_MODEL").is_some_and(|name| !name.is_empty()) {
        return Model::from_env();
    }
    eprintln!("JIANMU_MODEL is not set, so a scripted model stands in.");
    Ok(Model::from_fn(move |request| {
        let reply = script(request);
        // A budget counts only what a model reports, so the script reports a token for each word.
        let words = |message: &Message| message.text().split_whitespace().count() as u64;
        let usage = Usage::new(request.messages().iter().map(words).sum(), words(&reply));
        Ok(Reply::new(reply).with_usage(usage))
    }))
}
