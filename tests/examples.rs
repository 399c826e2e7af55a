//! Examples, as real processes with their scripted models.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::time::Duration;

use reqwest::{Client, Response, StatusCode};
use serde_json::{Value, json};

use crate::support::example;

struct Support {
    process: Child,
    url: String,
    client: Client,
}

impl Support {
    fn start() -> Self {
        let client = Client::builder().no_proxy().timeout(Duration::from_secs(30)).build().unwrap();
        let mut command = example("support");
        command.arg("0").env_remove("JIANMU_MODEL").stdout(Stdio::piped()).stderr(Stdio::null());
        let mut server = Self { process: command.spawn().unwrap(), url: String::new(), client };
        let mut lines = BufReader::new(server.process.stdout.as_mut().unwrap()).lines();
        server.url = lines.next().unwrap().unwrap();
        assert!(server.url.starts_with("http://127.0.0.1:"), "{}", server.url);
        server
    }

    async fn post(&self, path: &str, body: Value) -> StatusCode {
        self.client.post(format!("{}{path}", self.url)).json(&body).send().await.unwrap().status()
    }

    async fn listen(&self) -> Listener {
        let response = self.client.get(format!("{}/events", self.url)).send().await.unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Listener { response, unread: Vec::new() }
    }
}

impl Drop for Support {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

struct Listener {
    response: Response,
    unread: Vec<u8>,
}

impl Listener {
    /// The next events, up to and including one of this type.
    async fn until(&mut self, kind: &str) -> Vec<Value> {
        let mut events: Vec<Value> = Vec::new();
        while events.last().is_none_or(|event| event["type"] != kind) {
            let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') else {
                self.unread.extend(self.response.chunk().await.unwrap().expect("more events"));
                continue;
            };
            let line: Vec<_> = self.unread.drain(..=end).collect();
            let data = line.strip_prefix(b"data:");
            events.extend(data.map(|data| serde_json::from_slice::<Value>(data).unwrap()));
        }
        events
    }
}

fn fields<'a>(events: &'a [Value], kind: &str, field: &str) -> Vec<&'a str> {
    let events = events.iter().filter(|event| event["type"] == kind);
    events.map(|event| event[field].as_str().unwrap()).collect()
}

#[tokio::test]
async fn support_streams_two_turns_and_refunds_once_approved() {
    let server = Support::start();
    let mut events = server.listen().await;
    assert_eq!(server.post("/message", json!({ "text": "Order 42 is broken" })).await, 200);
    let first = events.until("run_finished").await;
    let pieces = fields(&first, "text", "text");
    assert!(pieces.len() > 1 && pieces.concat().contains("order 42"), "{pieces:?}");

    // Only the first turn named the order.
    assert_eq!(server.post("/message", json!({ "text": "Refund it" })).await, 200);
    let waiting = events.until("requested").await;
    let request = &waiting.last().unwrap()["request"];
    assert_eq!(request["details"], json!({ "order": 42 }));
    assert!(fields(&waiting, "tool_started", "tool").is_empty());

    let decision = json!({ "request": request["id"], "approve": true });
    assert_eq!(server.post("/decision", decision).await, 200);
    let second = events.until("run_finished").await;
    assert_eq!(fields(&second, "tool_started", "tool"), ["refund"]);
    assert!(fields(&second, "text", "text").concat().contains("order 42 has been refunded"));
}

#[tokio::test]
async fn support_replays_an_open_approval_and_obeys_a_denial() {
    let server = Support::start();
    assert_eq!(server.post("/message", json!({ "text": "Refund order 7" })).await, 200);
    let asked = server.listen().await.until("requested").await;
    let mut reloaded = server.listen().await;
    assert_eq!(reloaded.until("requested").await, asked);

    let id = &asked.last().unwrap()["request"]["id"];
    assert_eq!(server.post("/decision", json!({ "request": id, "approve": false })).await, 200);
    let rest = reloaded.until("run_finished").await;
    assert_eq!(fields(&rest, "answered", "request"), [id.as_str().unwrap()]);
    assert!(fields(&rest, "tool_started", "tool").is_empty());
    assert!(fields(&rest, "text", "text").concat().contains("staff said no"));
    assert_eq!(server.post("/decision", json!({ "request": id, "approve": true })).await, 409);
}

#[tokio::test]
async fn support_refuses_what_another_site_could_send() {
    let server = Support::start();
    let post = || server.client.post(format!("{}/message", server.url));
    let plain = post().header("content-type", "text/plain").body(r#"{"text": "Hello"}"#);
    assert_eq!(plain.send().await.unwrap().status(), 415);
    let renamed = post().header("host", "shop.example").json(&json!({ "text": "Hello" }));
    assert_eq!(renamed.send().await.unwrap().status(), 403);
}

/// Whether the pipeline succeeded on two small files, then its output and its errors.
fn research(tokens: &str) -> (bool, String, String) {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("tea.md", "# Tea\n\nTea is a leaf. It is dried."),
        ("cocoa.md", "# Cocoa\n\nCocoa is a seed."),
        ("milk.txt", "Milk is not Markdown."),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let mut command = example("research");
    command.arg(folder.path()).args(["What are drinks made of?", tokens]);
    let output = command.env_remove("JIANMU_MODEL").output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.success(), text(output.stdout), text(output.stderr))
}

#[test]
fn research_prints_the_revised_report_its_scores_and_its_cost() {
    let (succeeded, output, errors) = research("5000");
    assert!(succeeded && errors.contains("a scripted model stands in"), "{errors}");
    let (report, tokens) = output.split_once("tokens: ").unwrap();
    assert_eq!(
        report,
        "- Cocoa is a seed. (cocoa.md)\n- Tea is a leaf. (tea.md)\n\nscores: [5.0, 9.0]\n"
    );
    let used: u64 = tokens.strip_suffix(" of 5000\n").unwrap().parse().unwrap();
    assert!((1..5000).contains(&used), "{used}");
}

#[test]
fn research_stops_when_its_budget_is_spent() {
    let (succeeded, output, errors) = research("10");
    assert!(!succeeded && errors.contains("budget"), "{errors}");
    assert!(output.starts_with("scores: []\n"), "{output}");
}

#[test]
fn investigate_edits_its_report_and_then_does_the_same_from_its_recording() {
    let (folder, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let report = folder.path().join("report.md");
    std::fs::write(folder.path().join("tea.md"), "Tea is a leaf.").unwrap();
    let run = |task| {
        std::fs::write(&report, "# Drinks\n\nTODO").unwrap();
        let mut command = example("investigate");
        command.arg(folder.path()).arg(task).arg(elsewhere.path().join("calls.json"));
        let output = command.env_remove("JIANMU_MODEL").output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (text(output.stdout), text(output.stderr), std::fs::read_to_string(&report).unwrap())
    };
    let (output, errors, written) = run("tea.md milk.md");
    assert_eq!(written, "# Drinks\n\n- Tea is a leaf.\n", "{errors}");
    assert!(output.contains("spent $0.00") && !output.contains("$0.0000"), "{output}");
    assert_eq!(run("tea.md milk.md"), (output, String::new(), written));
    let (_, errors, written) = run("cocoa.md");
    assert!(errors.contains("cocoa.md") && written.ends_with("TODO"), "{errors}");
}

#[test]
fn the_explorer_finds_the_bug_in_one_tree_and_none_in_its_twin() {
    let output = example("explore").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(
        output.status.success() && text.contains("\"never charged twice\" does not hold"),
        "{text}"
    );
}

#[test]
fn each_order_ends_shipped_and_paid_or_refunded_and_released() {
    let output = example("orders").arg("1").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}{}", String::from_utf8_lossy(&output.stderr));
    let endings = [
        "To Lisbon: [Reserved, Charged, Shipped]. Succeeded",
        "To the moon: [Reserved, Charged, Refunded, Released]. `reactive_sequence/saga/ship` failed: no carrier goes to the moon",
        "To Oslo: [Reserved, Charged, Refunded, Released]. Cancelled",
    ];
    assert_eq!(Vec::from_iter(text.lines().take(3)), endings);
}
