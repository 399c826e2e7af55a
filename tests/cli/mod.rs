//! The program `jianmu`, on runs that this process runs.

mod studio;

use std::process::Command;

use jianmu::prelude::*;
use jianmu::store::{Postgres, Sqlite};
use serde_json::{Value, json};

use crate::support::desk::{Job, fill, worker};
use crate::support::example;
use crate::support::postgres::Server;

fn program(store: &str) -> Command {
    let mut command = example("jianmu-cli");
    command.env_remove("JIANMU_STORE").arg(store);
    command
}

/// Its exit code, and all that it prints. Spaces part the `arguments`.
fn jianmu(store: &str, arguments: &str) -> (i32, String) {
    let output = program(store).args(arguments.split(' ')).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

async fn operate(location: &str, store: impl Store + Clone) {
    let json = |arguments: &str| {
        let (code, text) = jianmu(location, &format!("{arguments} --json"));
        assert_eq!(code, 0, "{arguments}: {text}");
        serde_json::from_str::<Value>(&text).unwrap()
    };
    let column = |rows: Value, name: &str| {
        Value::from_iter(rows.as_array().unwrap().iter().map(|row| row[name].clone()))
    };
    fill(store.clone()).await;
    assert_eq!(
        column(json("list"), "status"),
        json!(["suspended", "failed", "suspended", "running", "stuck", "failed"])
    );
    assert_eq!(column(json("list --status stuck"), "id"), json!(["stuck"]));
    assert_eq!(
        column(json("requests"), "kind"),
        json!(["approval", "question", "unknown_outcome"])
    );
    let failed = json("show failed");
    assert!(failed["failure"].as_str().unwrap().ends_with("the gate is jammed"), "{failed}");
    let node = &failed["nodes"][2];
    assert_eq!(
        [&node["status"], &node["entries"], &node["failures"]],
        [&json!("success"), &json!(3), &json!(2)]
    );
    assert!(node["seconds"].as_f64().unwrap() >= 0.02);
    for arguments in ["list", "requests", "show question"] {
        let text = jianmu(location, arguments).1;
        assert!(text.contains("question") && !text.contains(['\u{1b}', '\t']), "{text}");
    }

    let [approval, question, unknown] =
        [0, 1, 2].map(|row| json("requests")[row]["id"].as_str().unwrap().to_owned());
    for (arguments, code, cause) in [
        ("show nosuch", 3, "no run"),
        ("show failed --step 999", 3, "no step"),
        ("send nosuch Packed", 3, "no run"),
        ("answer question", 2, "required"),
        ("prune", 2, "required"),
        ("prune --json", 2, r#"{"error":"#),
        ("send signal Packed {oops", 2, "invalid value"),
        (&format!("answer question {question} --approve"), 4, "takes"),
        ("answer question 1 --value x", 4, "no request"),
        ("send signal Other", 4, "never receives"),
        ("cancel failed", 4, "has ended"),
        ("retry question", 4, "not stuck"),
        ("fork failed question", 4, "already exists"),
    ] {
        let (found, text) = jianmu(location, arguments);
        assert!(found == code && text.contains(cause), "{arguments}: {found} {text}");
    }

    json("fork question second --tree job");
    json("cancel second");
    let (code, text) = jianmu(location, &format!("answer second {question} --value red"));
    assert!(code == 4 && text.contains("is being cancelled"), "{text}");
    json(&format!("answer question {question} --value blue"));
    json(&format!(r#"answer approval {approval} --edit {{"cents":2}}"#));
    let send = r#"send signal Packed {"label":"A-7"} --key once"#;
    assert_eq!([&json(send)["stored"], &json(send)["stored"]], [true, false]);
    json("retry stuck");
    let worker = worker(store.clone(), true);
    for (run, answer) in
        [("question", "blue"), ("approval", "paid 2"), ("signal", "A-7"), ("stuck", "mended")]
    {
        let outcome = worker.run(worker.handle(run).join()).await;
        assert!(matches!(outcome, Ok(Outcome::Succeeded)), "{run}: {outcome:?}");
        assert_eq!(worker.handle(run).state::<Job>().await.unwrap().answer.unwrap(), answer);
    }
    assert!(matches!(
        worker.run(worker.handle("second").join()).await.unwrap(),
        Outcome::Cancelled
    ));

    json("prune failed --keep-steps 2");
    assert_eq!((store.history("failed").await.unwrap().len(), json("show failed")), (2, failed));
    assert_eq!(json("prune --finished 1h"), json!([]));
    assert_eq!(json("prune --finished 0s --dry-run"), json("prune --finished 0s"));
    assert_eq!(column(json("list"), "id"), json!(["unknown"]));
    json(&format!("answer unknown {unknown} --deny never"));
    assert_eq!(json("requests"), json!([]));
}

#[tokio::test]
async fn it_operates_and_backs_up_a_sqlite_store() {
    let folder = tempfile::tempdir().unwrap();
    let [path, copy] =
        ["runs.db", "copy.db"].map(|name| folder.path().join(name).to_str().unwrap().to_owned());
    assert_eq!((jianmu(&path, "list").0, folder.path().read_dir().unwrap().count()), (3, 0));
    operate(&path, Sqlite::open(&path).await.unwrap()).await;
    assert_eq!([0, 1].map(|_| jianmu(&path, &format!("backup {copy}")).0), [0, 4]);
    assert_eq!(jianmu(&copy, "show unknown"), jianmu(&path, "show unknown"));
}

#[tokio::test]
#[cfg_attr(not(has_postgres), ignore = "needs PostgreSQL")]
async fn it_operates_and_backs_up_a_postgres_store() {
    let (server, restored, folder) =
        (Server::start(), Server::start(), tempfile::tempdir().unwrap());
    let (url, copy) = (server.url(), folder.path().join("copy.sql").to_str().unwrap().to_owned());
    assert_eq!(jianmu(&url, "list").0, 3);
    let (code, text) = jianmu("postgres://ann:hunter2@127.0.0.1:1/runs", "list");
    assert!(code == 1 && !text.contains("hunter2"), "{text}");
    operate(&url, Postgres::builder(&url).connect().await.unwrap()).await;
    assert_eq!(jianmu(&url, &format!("backup {copy}")).0, 0);
    restored.run_file(&copy);
    assert_eq!(jianmu(&restored.url(), "show unknown"), jianmu(&url, "show unknown"));
}
