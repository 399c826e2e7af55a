//! The recorded cases in `tests/cases/wire`.

use std::fs;
use std::path::Path;

use jianmu::model::{ModelErrorKind, Reply, Usage};
use serde_json::{Value, json};

use super::{Answer, greet_and_listen};
use crate::support::server::{Response, Server};

#[tokio::test]
async fn every_case_holds_however_its_bytes_are_split() {
    let server = Server::start([]).await;
    let mut cases = 0;
    for entry in
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases/wire")).unwrap()
    {
        let folder = entry.unwrap().path();
        if !folder.is_dir() {
            continue;
        }
        let case: Value =
            serde_json::from_slice(&fs::read(folder.join("case.json")).unwrap()).unwrap();
        let model = match case["protocol"].as_str() {
            Some("anthropic") => server.anthropic().build().unwrap().into(),
            _ => server.model(),
        };
        cases += 1;
        let status = u16::try_from(case["status"].as_u64().unwrap()).unwrap();
        let response = Response::new(status, fs::read(folder.join("response.sse")).unwrap())
            .header("content-type", "text/event-stream");
        for size in [1, 2, 7, 64, usize::MAX] {
            server.push(response.clone().write_size(size));
            let (answer, streamed) = greet_and_listen(&model).await;
            let found = describe(&answer, &streamed.text.concat());
            assert_eq!(found, case["expect"], "{} in reads of {size}", folder.display());
        }
    }
    assert_eq!(cases, 18);
}

/// An answer in the form of a case's `expect`.
fn describe(answer: &Answer, streamed: &str) -> Value {
    let (calls, error, usage) = match answer {
        Ok(reply) if is_malformed(reply) => (&[][..], Some("bad_arguments"), reply.usage()),
        Ok(reply) => {
            assert_eq!(reply.message().text(), streamed);
            (reply.message().tool_calls(), None, reply.usage())
        }
        Err(error) => {
            let word = match error.kind() {
                ModelErrorKind::Provider => "provider",
                ModelErrorKind::Truncated => "truncated",
                ModelErrorKind::Incomplete => "incomplete",
                _ => panic!("{error:?}"),
            };
            (&[][..], Some(word), error.usage())
        }
    };
    let calls =
        calls.iter().map(|call| json!({ "name": call.name(), "arguments": call.arguments() }));
    json!({
        "text": streamed,
        "tool_calls": calls.collect::<Value>(),
        "usage": usage.map(|it: Usage| json!({ "input": it.input(), "output": it.output() })),
        "error": error,
    })
}

fn is_malformed(reply: &Reply) -> bool {
    reply.message().tool_calls().iter().any(|call| call.malformed().is_some())
}
