//! What an open stream costs, and how long a token takes from its model to a client, beside a bare stream of axum's.
//!
//! The conversations are on SQLite, and their model is a stand-in. A child process holds the clients' sockets. It needs
//! Linux, and a limit of over 10,000 open files.

use std::convert::Infallible;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use futures_util::{StreamExt, stream};
use jianmu::agent::{conversation, respond};
use jianmu::model::{Delta, DeltaSink, Message, ModelError, ModelRequest, Provider, Reply};
use jianmu::prelude::*;
use jianmu::serve::axum::response::sse::{Event, KeepAlive, Sse};
use jianmu::serve::axum::{Router, routing::get};
use jianmu::serve::{Server, listen};
use jianmu::store::Sqlite;
use jianmu::{BoxError, EventKind, Worker};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

const STREAMS: usize = 5000;
const TOKENS: usize = 400;
/// A model that writes 50 tokens a second.
const PACE: Duration = Duration::from_millis(20);
const IDLE: Duration = Duration::from_secs(10);

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// A token that says when it was made.
fn token() -> String {
    format!("<{}>", START.elapsed().as_micros())
}

/// Writes tokens if it is told to `go`. Otherwise it writes one, and stalls.
struct StandIn;

#[jianmu::async_trait]
impl Provider for StandIn {
    fn name(&self) -> &str {
        "stand-in"
    }

    async fn complete(
        &self,
        request: ModelRequest<'_>,
        deltas: DeltaSink<'_>,
    ) -> Result<Reply, ModelError> {
        if request.messages().last().is_none_or(|last| last.text() != "go") {
            deltas(Delta::Text(&token()));
            return std::future::pending().await;
        }
        // The client connects meanwhile.
        sleep(Duration::from_secs(1)).await;
        let mut text = String::new();
        for _ in 0..TOKENS {
            sleep(PACE).await;
            let token = token();
            deltas(Delta::Text(&token));
            text += &token;
        }
        Ok(Reply::new(Message::assistant(text)))
    }
}

#[derive(State, Default, Serialize, Deserialize)]
struct Talk {
    chat: Chat,
}

fn bare_routes() -> Router {
    let event = || Ok::<_, Infallible>(Event::default().data(token()));
    let stalled = move || stream::iter([event()]).chain(stream::pending());
    let paced = move || stream::iter(0..TOKENS).then(|_| sleep(PACE)).map(move |()| event());
    Router::new()
        .route(
            "/bare/stalled/{id}",
            get(async move || Sse::new(stalled()).keep_alive(KeepAlive::default())),
        )
        .route("/bare/paced", get(async move || Sse::new(paced())))
}

/// Opens a stream. Gives the times at which its tokens were made, as they come.
fn open(address: &str, path: &str) -> impl Iterator<Item = Duration> + use<> {
    let mut socket = TcpStream::connect(address).expect("the server listens");
    socket
        .write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes())
        .expect("it reads");
    let pieces = BufReader::new(socket).split(b'>').map_while(Result::ok);
    pieces.filter_map(|piece| {
        Some(Duration::from_micros(str::from_utf8(&piece).ok()?.rsplit_once('<')?.1.parse().ok()?))
    })
}

/// In the child: opens all the streams, says so, and keeps them until it is killed.
fn hold(address: &str, path: &str) {
    let mut streams = Vec::new();
    for number in 0..STREAMS {
        streams.push(open(address, &path.replace('#', &number.to_string())));
        assert!(streams[number].next().is_some());
    }
    println!("open");
    std::thread::sleep(Duration::MAX);
}

fn resident_bytes() -> Result<f64, BoxError> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).ok_or("no VmRSS")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0)
}

/// The share of one core that the process uses while nothing happens.
fn idle_load() -> f64 {
    let start = ProcessTime::now();
    std::thread::sleep(IDLE);
    start.elapsed().div_duration_f64(IDLE)
}

/// Has a child hold streams at `path`. Gives the child, and the bytes of each stream.
fn fill(address: SocketAddr, path: &str) -> Result<(Child, f64), BoxError> {
    let before = resident_bytes()?;
    let mut child = Command::new(std::env::current_exe()?);
    let mut child =
        child.args(["hold", &address.to_string(), path]).stdout(Stdio::piped()).spawn()?;
    BufReader::new(child.stdout.as_mut().ok_or("no output")?)
        .lines()
        .next()
        .ok_or("the child has failed")??;
    Ok((child, (resident_bytes()? - before) / STREAMS as f64))
}

/// The median and the 99th percentile of the tokens' delays.
fn delays(address: SocketAddr, path: &str) -> [Duration; 2] {
    let mut delays = Vec::from_iter(
        open(&address.to_string(), path).take(TOKENS).map(|made| START.elapsed() - made),
    );
    delays.sort();
    [delays[TOKENS / 2], delays[TOKENS * 99 / 100]]
}

fn main() -> Result<(), BoxError> {
    if let [_, role, address, path] = &Vec::from_iter(std::env::args())[..]
        && role == "hold"
    {
        hold(address, path);
    }
    let (runtime, folder) = (tokio::runtime::Runtime::new()?, tempfile::tempdir()?);
    let store = runtime.block_on(Sqlite::open(folder.path().join("runs.db")))?;
    let worker = Worker::new(store).concurrency(2 * STREAMS).tree("talk", || {
        let tree = tree! { <Talk> conversation(&mut chat) { respond(&mut chat, agent = Agent::new(StandIn)) -> _ } };
        Runner::new(tree, Talk::default())
    });
    // Each conversation is of another caller, who has its name.
    let server = Server::new(worker.clone(), async |request| {
        Some(request.uri.path().split('/').nth(1)?.to_owned())
    });
    let chats = server.chats("talk", |talk: &Talk| &talk.chat);
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let address = listener.local_addr()?;
    let app = bare_routes().nest("/chat", chats.ai_sdk());
    runtime.spawn(async move { worker.run(listen(listener, app)).await });
    let served_delays = |id: &str| {
        runtime.block_on(chats.conversation(id, id).say("go"))?;
        Ok::<_, BoxError>(delays(address, &format!("/chat/{id}/stream")))
    };

    let (bare_alone, alone) = (delays(address, "/bare/paced"), served_delays("alone")?);
    let before = resident_bytes()?;
    for id in (0..STREAMS).map(|number| number.to_string()) {
        let mut events = runtime.block_on(chats.conversation(&id, &id).say("stall"))?.events();
        while !matches!(
            runtime.block_on(events.recv())?.ok_or("it has ended")?.kind(),
            EventKind::Text { .. }
        ) {}
    }
    let (run_bytes, unserved_load) = ((resident_bytes()? - before) / STREAMS as f64, idle_load());
    let (mut bare_child, bare_bytes) = fill(address, "/bare/stalled/#")?;
    let bare_among = delays(address, "/bare/paced");
    let (mut child, bytes) = fill(address, "/chat/#/stream")?;
    let (load, among) = (idle_load(), served_delays("among")?);
    for child in [&mut bare_child, &mut child] {
        child.kill()?;
        child.wait()?;
    }

    println!("| | jianmu | Bare axum | Ratio |\n|---|---|---|---|");
    println!(
        "| An open stream | {:.1} kB | {:.1} kB | {:.2}× |",
        bytes / 1e3,
        bare_bytes / 1e3,
        bytes / bare_bytes
    );
    for (name, served, bare) in [("alone", alone, bare_alone), ("among 5,000", among, bare_among)] {
        for (which, served, bare) in
            [("median", served[0], bare[0]), ("99th percentile", served[1], bare[1])]
        {
            println!(
                "| A token's delay, {name}: {which} | {served:.2?} | {bare:.2?} | {:.1}× |",
                served.div_duration_f64(bare)
            );
        }
    }
    println!("A run in the middle of a model call takes {:.1} kB more.", run_bytes / 1e3);
    println!(
        "With no token, the process uses {:.1}% of a core, and {:.1}% without the streams.",
        load * 100.0,
        unserved_load * 100.0
    );
    runtime.shutdown_background();
    Ok(())
}
