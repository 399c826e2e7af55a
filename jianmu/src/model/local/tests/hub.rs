//! Downloads, from a mock of the hub on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::{TempDir, tempdir};

use super::tiny;
use crate::model::{Model, ModelError, ModelErrorKind};

const WEIGHTS: &str = "model.safetensors";

#[derive(Clone, Copy, Default, PartialEq)]
enum Trouble {
    #[default]
    None,
    /// The weights break off after 1,000 bytes, and no more come.
    Cut,
    Garbled,
    /// The next request is answered with a 429 that has this header.
    RateLimited(&'static str),
}

#[derive(Default)]
struct Record {
    trouble: Trouble,
    /// The head of each request, in lower case.
    requests: Vec<String>,
}

struct Mock {
    repo: TempDir,
    home: TempDir,
    endpoint: String,
    record: Arc<Mutex<Record>>,
}

/// One file of the listing, and the `Link` header that leads to the next.
fn page(repo: &Path, cursor: usize) -> (Value, String) {
    let files = listing(repo);
    let mut link = String::new();
    if cursor + 1 < files.len() {
        // The address has no host, so the client must keep to its endpoint.
        link =
            format!("Link: <?cursor=0>; rel=\"first\", <?cursor={}>; rel=\"next\"\r\n", cursor + 1);
    }
    (json!([files[cursor]]), link)
}

fn listing(repo: &Path) -> Vec<Value> {
    let list = |entry: std::io::Result<fs::DirEntry>| {
        let (name, bytes) = entry
            .map(|it| (it.file_name().into_string().unwrap(), fs::read(it.path()).unwrap()))
            .unwrap();
        let sum = crate::text::hex(&Sha256::digest(&bytes));
        json!({ "path": name, "oid": sum[..40], "size": bytes.len(), "lfs": (name == WEIGHTS).then(|| json!({ "oid": sum })) })
    };
    fs::read_dir(repo).unwrap().map(list).collect()
}

fn serve(mut stream: TcpStream, repo: &Path, record: &Mutex<Record>) {
    let lines =
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head = Vec::from_iter(lines).join("\n").to_lowercase();
    let from = head
        .split_once("range: bytes=")
        .map_or(0, |(_, rest)| rest.split('-').next().unwrap().parse().unwrap());
    let mut headers = String::new();
    let (mut status, mut body) = match head.split(' ').nth(1).unwrap() {
        "/api/models/team/tiny/revision/main" => {
            (200, json!({ "sha": "abc123" }).to_string().into())
        }
        path if path.starts_with("/api/models/team/tiny/tree/abc123") => {
            let cursor =
                path.split_once("?cursor=").map_or(0, |(_, cursor)| cursor.parse().unwrap());
            let (files, link) = page(repo, cursor);
            headers = link;
            (200, files.to_string().into())
        }
        path => match path.strip_prefix("/team/tiny/resolve/abc123/") {
            Some(name) => (
                if from > 0 { 206 } else { 200 },
                fs::read(repo.join(name)).unwrap().split_off(from),
            ),
            None => (401, Vec::new()),
        },
    };
    let (length, record) = (body.len(), &mut *record.lock().unwrap());
    match record.trouble {
        Trouble::Cut if head.contains(WEIGHTS) => body.truncate(1000 - from),
        Trouble::Garbled if head.contains(WEIGHTS) => body[5000] ^= 1,
        Trouble::RateLimited(header) => {
            status = 429;
            headers = format!("{header}\r\n");
            record.trouble = Trouble::None;
        }
        _ => {}
    }
    record.requests.push(head);
    let _ = write!(
        stream,
        "HTTP/1.1 {status} -\r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n"
    );
    let _ = stream.write_all(&body);
}

impl Mock {
    fn new(trouble: Trouble) -> Self {
        let (repo, listener) = (tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        tiny::write_folder("qwen2", repo.path());
        tiny::write_gguf("qwen3", &repo.path().join("tiny.gguf"));
        let (record, endpoint) = (
            Arc::new(Mutex::new(Record { trouble, ..Record::default() })),
            format!("http://{}", listener.local_addr().unwrap()),
        );
        let (served, recorded) = (repo.path().to_owned(), record.clone());
        std::thread::spawn(move || {
            listener.incoming().for_each(|it| serve(it.unwrap(), &served, &recorded))
        });
        Self { repo, home: tempdir().unwrap(), endpoint, record }
    }

    async fn prepare(&self, name: &str, more: &[(&str, &str)]) -> Result<(), ModelError> {
        let model = format!("local:{name}");
        let home = self.home.path().to_str().unwrap();
        let usual = [
            ("JIANMU_MODEL", &*model),
            ("HF_HOME", home),
            ("HF_ENDPOINT", &self.endpoint),
            ("HF_TOKEN", "hf_secret"),
        ];
        let variable =
            |name: &str| Some(more.iter().chain(&usual).find(|(it, _)| *it == name)?.1.to_owned());
        Model::from_vars(variable)?.prepare().await
    }

    /// The requests since the last look.
    fn requests(&self) -> String {
        std::mem::take(&mut self.record.lock().unwrap().requests).join("\n")
    }

    fn has_weights(&self) -> bool {
        self.home.path().join("hub/models--team--tiny/snapshots/abc123").join(WEIGHTS).exists()
    }
}

#[tokio::test]
async fn a_model_is_downloaded_once_into_the_usual_cache() {
    let hub = Mock::new(Trouble::None);
    let (first, second) =
        tokio::join!(hub.prepare("team/tiny", &[]), hub.prepare("team/tiny", &[]));
    first.and(second).unwrap();
    let requests = hub.requests();
    assert!(requests.contains("authorization: bearer hf_secret") && !requests.contains("gguf"));
    assert!(requests.matches(WEIGHTS).count() == 1 && hub.has_weights());
    assert_eq!(
        fs::read(hub.home.path().join("hub/models--team--tiny/refs/main")).unwrap(),
        b"abc123"
    );
    hub.prepare("team/tiny", &[]).await.unwrap();
    assert_eq!(hub.requests(), "");
    hub.prepare("team/tiny/tiny.gguf", &[]).await.unwrap();
}

#[tokio::test]
async fn every_page_of_the_resolved_commit_is_listed() {
    let hub = Mock::new(Trouble::None);
    hub.prepare("team/tiny", &[]).await.unwrap();
    let pages = hub.requests().matches("/tree/abc123").count();
    assert!(pages > 1 && pages == listing(hub.repo.path()).len() && hub.has_weights());
}

#[tokio::test]
async fn the_token_comes_from_the_file_that_hf_token_path_names() {
    for (contents, is_sent) in [("hf_in_file\n", true), ("\n", false)] {
        let hub = Mock::new(Trouble::None);
        let file = hub.home.path().join("elsewhere");
        fs::write(&file, contents).unwrap();
        let variables = [("HF_TOKEN", ""), ("HF_TOKEN_PATH", file.to_str().unwrap())];
        hub.prepare("team/tiny", &variables).await.unwrap();
        let requests = hub.requests();
        assert_eq!(requests.contains("authorization"), is_sent);
        assert_eq!(requests.contains("bearer hf_in_file"), is_sent);
    }
}

#[tokio::test]
async fn a_rate_limit_is_waited_for_unless_it_is_too_long() {
    for header in [r#"RateLimit: "api";r=0;t=1"#, "RateLimit: \"api\";r=9;t=9999\r\nRetry-After: 1"]
    {
        let hub = Mock::new(Trouble::RateLimited(header));
        let start = Instant::now();
        hub.prepare("team/tiny", &[]).await.unwrap();
        assert!(start.elapsed() >= Duration::from_secs(2) && hub.has_weights());
    }
    let hub = Mock::new(Trouble::RateLimited(r#"RateLimit: "api";r=0;t=9999"#));
    let error = hub.prepare("team/tiny", &[]).await.unwrap_err();
    assert_eq!(error.kind(), ModelErrorKind::RateLimit);
    assert_eq!(error.retry_after(), Some(Duration::from_secs(9999)));
}

#[tokio::test]
async fn a_broken_download_is_carried_on_and_a_garbled_one_is_thrown_away() {
    for (trouble, expected) in
        [(Trouble::Cut, "the next run carries on"), (Trouble::Garbled, "came damaged")]
    {
        let hub = Mock::new(trouble);
        let error = hub.prepare("team/tiny", &[]).await.unwrap_err().to_string();
        assert!(error.starts_with("local:team/tiny: ") && error.contains(expected), "{error}");
        assert!(!hub.has_weights() && !hub.requests().is_empty());
        hub.record.lock().unwrap().trouble = Trouble::None;
        hub.prepare("team/tiny", &[]).await.unwrap();
        assert_eq!(hub.requests().contains("range: bytes=1000-"), trouble == Trouble::Cut);
    }
}

#[tokio::test]
async fn what_cannot_be_had_is_explained_before_any_weights_come() {
    let hub = Mock::new(Trouble::None);
    let closed =
        format!("http://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    fs::write(hub.repo.path().join("config.json"), r#"{"model_type": "bert"}"#).unwrap();
    let cases: [(_, &[_], _, _); 5] = [
        ("team/nosuch", &[], ModelErrorKind::Config, "does not give `team/nosuch` (401"),
        ("team/tiny/other.gguf", &[], ModelErrorKind::Config, "with one of: tiny.gguf"),
        ("team/tiny", &[("HF_HUB_OFFLINE", "1")], ModelErrorKind::Config, "HF_HUB_OFFLINE is set"),
        (
            "team/tiny",
            &[("HF_ENDPOINT", &*closed)],
            ModelErrorKind::Connection,
            "cannot download it from Hugging Face",
        ),
        ("team/tiny", &[], ModelErrorKind::Config, "its architecture is `bert`"),
    ];
    for (name, variables, kind, expected) in cases {
        let error = hub.prepare(name, variables).await.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(expected), "{error}");
        assert!(!format!("{error:?}").contains("hf_secret"));
    }
    assert!(!hub.requests().contains(WEIGHTS));
}
