//! Choosing a model through variables.

use jianmu::model::{Model, ModelError, ModelErrorKind};

use super::{assert_says, greet};
use crate::support::server::{Response, Server};

fn configured(model: &str, url: &str, key: &str) -> Result<Model, ModelError> {
    Model::from_vars(|name| match name {
        "JIANMU_MODEL" => Some(model.to_owned()),
        "OPENAI_BASE_URL" => Some(url.to_owned()),
        "OPENAI_API_KEY" => Some(key.to_owned()),
        _ => None,
    })
}

#[tokio::test]
async fn the_variables_choose_the_model_the_server_and_the_key() {
    let server = Server::start([Response::text("Hi")]).await;
    greet(configured(" OpenAI: qwen3:8B\n", &server.base_url(), " sk-1\n").unwrap()).await.unwrap();
    let request = &server.requests()[0];
    assert_eq!(request.body["model"], "qwen3:8B");
    assert_eq!(request.headers["authorization"], "Bearer sk-1");
}

#[tokio::test]
async fn a_base_url_keeps_its_prefix_and_query_and_needs_no_key() {
    for (suffix, path) in [
        ("", "/v1/chat/completions"),
        ("/", "/v1/chat/completions"),
        ("/team/a?api-version=2", "/v1/team/a/chat/completions?api-version=2"),
    ] {
        let server = Server::start([Response::text("Hi")]).await;
        greet(configured("openai:m", &(server.base_url() + suffix), "").unwrap()).await.unwrap();
        let request = &server.requests()[0];
        assert_eq!(request.path, path);
        assert!(!request.headers.contains_key("authorization"));
    }
}

#[test]
fn each_mistake_says_what_to_set() {
    assert_says(&Model::from_vars(|_| None).unwrap_err(), "JIANMU_MODEL is not set");
    for (model, url, words) in [
        (" ", "", "set it to `openai:NAME`"),
        ("gpt-4o", "", "`gpt-4o`, which has no prefix"),
        ("openai: ", "", "names no model"),
        ("qwen3:8b", "", "unknown prefix"),
        ("anthropic:claude", "", "ANTHROPIC_API_KEY"),
        ("anthropic:", "", "names no model"),
        ("openai:m", "", "set OPENAI_API_KEY"),
        ("openai:m", "https://API.openai.com/v1/", "set OPENAI_API_KEY"),
        ("openai:m", "localhost:11434", "(OPENAI_BASE_URL) is not a valid URL"),
    ] {
        let error = configured(model, url, "").unwrap_err();
        assert_eq!(error.kind(), ModelErrorKind::Config);
        assert_says(&error, words);
    }
}
