//! A stored run: read, forked, pruned, attached to and run on.
//!
//! The input is steps between NUL bytes, without their versions and checksums, which a mutation would
//! never get right. For the same reason the first has no lengths: it is a line for each part, with the
//! part's name, a tab, and its JSON.
#![no_main]

use std::collections::BTreeMap;
use std::hint::black_box;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use jianmu::model::{Message, Reply, ToolCall, Usage};
use jianmu::nodes::{wait, wait_forever};
use jianmu::prelude::*;
use jianmu::skill::{Catalog, Registry, SkillJob, run_skill};
use jianmu::store::{
    Claim, Commit, Hold, Memory, Release, RunInfo, RunStatus, Step, StepInfo, StoreError, Swap,
};
use jianmu::{ManualClock, Request, RequestKind, RunError, StepError, async_trait};
use jianmu_fuzz::block_on;
use libfuzzer_sys::fuzz_target;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::TempDir;

const RUN: &str = "run";
const SECOND: Duration = Duration::from_secs(1);

#[derive(State, Default, Serialize, Deserialize)]
struct Job {
    items: Vec<u8>,
    sizes: Vec<u8>,
    prompt: String,
    chat: Chat,
    answer: Option<String>,
}

#[node]
async fn pay(item: u8, cx: &Ctx) -> Result<u8, StepError> {
    let effect = |_| async move {
        tokio::task::yield_now().await;
        if item == 0 { Err("it is free") } else { Ok(item) }
    };
    cx.step("pay", effect).await
}

#[node]
async fn confirm(size: u8, cx: &Ctx) -> Result<u8, StepError> {
    cx.question("confirm", size.to_string()).await
}

#[subtree]
fn weigh(item: u8) -> u8 {
    tree! {
        let size: u8;
        sequence {
            retry(2, backoff = SECOND) { pay(item) -> size },
            confirm(size) -> return,
        }
    }
}

/// Sends a parcel.
#[tool(approval)]
async fn send(to: String) -> String {
    to
}

/// Asks for the tool, and answers once it has the result.
fn agent() -> Agent {
    let model = Model::from_fn(|request| {
        let message = match request.messages().last().and_then(Message::call_id) {
            Some(_) => Message::assistant("Sent."),
            None => Message::assistant("")
                .with_tool_calls(vec![ToolCall::new("send", json!({ "to": "Lima" })).with_id("a")]),
        };
        Ok(Reply::new(message).with_usage(Usage::new(3, 4)))
    });
    Agent::new(model).tools(tools![send])
}

/// A tree that is known only at run time, whose state and progress are one record of the journal.
static SKILL: LazyLock<SkillJob> = LazyLock::new(|| {
    let folder = TempDir::new().unwrap();
    let skill = "---\nname: inner\nexecution: bt\norchestration: direct\n\
        constraints: {timeout: 60, max_tool_calls: 5}\n---";
    let tree = "sequence: [{pay: {item: 1}, to: size}, {confirm: {size: $size}, to: result}]";
    std::fs::write(folder.path().join("SKILL.md"), skill).unwrap();
    std::fs::write(folder.path().join("tree.yaml"), tree).unwrap();
    let catalog = Catalog::builder().builtins(false).file(folder.path());
    let catalog = catalog.registry(Registry::new().nodes(nodes![pay, confirm])).open().unwrap();
    SkillJob::new(catalog)
});

async fn attach(store: &Steps, clock: &ManualClock) -> Result<Runner<Job>, StoreError> {
    let tree = tree! { <Job>
        reactive_sequence {
            check(|job| job.prompt.len() < 100),
            sequence {
                parallel {
                    timeout(600 * SECOND) {
                        for_each(item in items, limit = 2, skip_failed) { weigh(item) } -> sizes
                    },
                    repeat(2) { wait(duration = SECOND) },
                    react(&mut chat, prompt, agent = agent()) -> answer,
                },
                for_each(item in items, skip_failed) { pay(item) } -> _,
                match answer {
                    Some(_) => run_skill(input: prompt, &mut chat, job = SKILL.clone()) -> _,
                    None => wait_forever(),
                },
                deadline(SECOND) { wait_forever() },
            },
        }
    };
    let job = Job { items: vec![1, 0, 2], prompt: "Send it.".into(), ..Job::default() };
    let runner = Runner::new(tree, job).clock(clock.clone()).restart_if_changed();
    runner.attach(store.clone(), RUN).await
}

/// Ticks once, answers the oldest request, and lets time pass.
async fn advance(runner: &mut Runner<Job>, clock: &ManualClock) -> Status {
    let status = runner.tick();
    if let Some(request) = runner.requests().first() {
        let is_question = request.kind() == RequestKind::Question;
        let answer = if is_question { Answer::Value(7.into()) } else { Answer::Approve };
        runner.resolve(request.id(), answer).await.unwrap();
    }
    clock.advance(SECOND / 4);
    tokio::task::yield_now().await;
    status
}

/// Gives a step its version and its checksum.
fn seal(body: &[u8]) -> Vec<u8> {
    let checksum = body.iter().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3)
    });
    [format!("1 {checksum:016x} ").as_bytes(), body].concat()
}

fn unseal(step: &Step) -> &[u8] {
    step.data.splitn(3, |byte| *byte == b' ').last().unwrap()
}

fn halves(bytes: &[u8], between: u8) -> (&[u8], &[u8]) {
    let mut halves = bytes.splitn(2, |byte| *byte == between);
    (halves.next().unwrap(), halves.next().unwrap_or_default())
}

fn snapshot_of(lines: &[u8]) -> Vec<u8> {
    let parts = lines.split(|byte| *byte == b'\n').map(|line| halves(line, b'\t'));
    let (edits, literals): (Vec<_>, Vec<_>) = parts
        .filter(|(name, _)| !name.is_empty())
        .map(|(name, json)| ((String::from_utf8_lossy(name), [json.len()]), json))
        .unzip();
    [serde_json::to_vec(&edits).unwrap(), b"\n".to_vec(), literals.concat()].concat()
}

fn lines_of(snapshot: &Step, keep: impl Fn(&str) -> bool) -> Vec<u8> {
    let (edits, mut literals) = halves(unseal(snapshot), b'\n');
    let mut lines = Vec::new();
    for (name, [length]) in serde_json::from_slice::<Vec<(String, [usize; 1])>>(edits).unwrap() {
        let json = literals.split_off(..length).unwrap();
        if keep(&name) {
            lines.extend([name.as_bytes(), b"\t", json, b"\n"].concat());
        }
    }
    lines
}

/// Whether a part is a node's mark. Marks hold measured times, which would make the seeds differ
/// from run to run, so the dictionary supplies them instead.
fn is_mark(name: &str) -> bool {
    name.starts_with("mark/")
}

/// The body of a step, without its edits to marks.
fn without_marks(step: &Step) -> Vec<u8> {
    let (edits, mut literals) = halves(unseal(step), b'\n');
    let edits: Vec<(String, Option<Vec<Value>>)> = serde_json::from_slice(edits).unwrap();
    let (mut kept_edits, mut kept_literals) = (Vec::new(), Vec::new());
    for (name, pieces) in edits {
        // A piece that is a number takes that many bytes of the literals.
        let length: u64 = pieces.iter().flatten().filter_map(Value::as_u64).sum();
        let literal = literals.split_off(..length as usize).unwrap();
        if !is_mark(&name) {
            kept_edits.push((name, pieces));
            kept_literals.extend(literal);
        }
    }
    [serde_json::to_vec(&kept_edits).unwrap(), b"\n".to_vec(), kept_literals].concat()
}

/// The part `tree`, which is long and would draw most mutations. An input may still replace it.
static TREE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let store = Steps::default();
    block_on(attach(&store, &ManualClock::new())).unwrap();
    lines_of(&store.of(RUN)[0], |name| name == "tree")
});

/// Sets the run's nonce to 1. A new run or a fork gets a random nonce, which would make the seeds
/// differ from run to run.
fn with_fixed_nonce(lines: Vec<u8>) -> Vec<u8> {
    let lines = String::from_utf8(lines).unwrap();
    let (before, nonce_and_rest) = lines.split_once("\"nonce\":").unwrap();
    let rest = nonce_and_rest.trim_start_matches(|it: char| it.is_ascii_digit());
    format!("{before}\"nonce\":1{rest}").into_bytes()
}

/// A store with a run that has not ticked yet.
async fn new_run() -> Steps {
    let store = Steps::default();
    attach(&store, &ManualClock::new()).await.unwrap();
    let lines = with_fixed_nonce(lines_of(&store.of(RUN)[0], |_| true));
    Steps::holding([&snapshot_of(&lines)[..]])
}

/// Writes each stage of a real run, alone and with the step that follows it.
async fn write_seeds(folder: &Path) {
    let (store, clock) = (new_run().await, ManualClock::new());
    let mut runner = attach(&store, &clock).await.unwrap();
    while advance(&mut runner, &clock).await == Status::Running {}
    assert!(runner.failure().unwrap().path().ends_with("deadline"), "{:?}", runner.failure());
    let steps = store.of(RUN);
    for step in &steps {
        let name = step.number.to_string();
        store.fork(RUN, step.number, &name).await.unwrap();
        let snapshot = &store.of(&name)[0];
        let keep = |name: &str| !is_mark(name) && (name != "tree" || step.number == 1);
        let mut seed = with_fixed_nonce(lines_of(snapshot, keep));
        std::fs::write(folder.join(&name), &seed).unwrap();
        if let Some(next) = steps.get(step.number as usize) {
            seed.extend([&b"\0"[..], &without_marks(next)].concat());
            std::fs::write(folder.join(name + "-next"), seed).unwrap();
        }
    }
}

async fn resume(store: Steps) {
    let last = store.of(RUN).len() as u64;
    black_box((store.state_at(RUN, None).await.ok(), store.fork(RUN, last, "fork").await.ok()));
    let clock = ManualClock::new();
    // The second owner reads what the first has added.
    for _ in 0..2 {
        let Ok(runner) = attach(&store, &clock).await else { return };
        let mut runner = runner.max_ticks(4);
        black_box((runner.describe(), runner.running(), runner.next_timer()));
        for _ in 0..4 {
            advance(&mut runner, &clock).await;
        }
        _ = store.prune(RUN, last).await;
        // Only some runs are driven and restarted, so that the others reach the second owner.
        if store.of(RUN).len().is_multiple_of(2) {
            let outcome = tokio::time::timeout(SECOND, runner.run()).await;
            assert!(!matches!(outcome, Ok(Err(RunError::Panic { .. }))), "{outcome:?}");
            black_box(runner.failure().map(|failure| failure.to_string()));
            runner.restart();
            runner.tick();
        }
    }
}

fuzz_target!(
    init: if let Some(folder) = std::env::var_os("JIANMU_FUZZ_SEEDS") {
        block_on(write_seeds(folder.as_ref()));
    },
    |data: &[u8]| {
        let mut bodies = data.split(|byte| *byte == 0);
        let first = snapshot_of(&[&TREE, bodies.next().unwrap()].concat());
        block_on(resume(Steps::holding([&first[..]].into_iter().chain(bodies))));
    }
);

/// A store that takes any steps. The library's stores take only those that a runner has made.
/// It has no queues, and leaves open requests to the runner.
#[derive(Clone, Default)]
struct Steps {
    runs: Arc<Mutex<BTreeMap<String, Vec<Step>>>>,
    /// Keeps the records, which belong to no run.
    records: Memory,
}

impl Steps {
    /// A store whose one run has these steps. The first is a snapshot.
    fn holding<'a>(bodies: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let steps =
            (1..).zip(bodies).map(|(number, body)| Step::new(number, number == 1, seal(body)));
        let store = Self::default();
        store.runs.lock().unwrap().insert(RUN.to_owned(), steps.collect());
        store
    }

    fn of(&self, run: &str) -> Vec<Step> {
        self.runs.lock().unwrap().get(run).cloned().unwrap_or_default()
    }

    fn info(&self, run: &str) -> Option<RunInfo> {
        let last = self.of(run).pop()?;
        Some(RunInfo::new(run.to_owned(), RunStatus::Running, last.number, None))
    }
}

#[async_trait]
impl Store for Steps {
    async fn hold(&self, run: &str) -> Result<Box<dyn Hold>, StoreError> {
        Ok(Box::new(Held { store: self.clone(), run: run.to_owned() }))
    }

    async fn load(&self, run: &str, step: Option<u64>) -> Result<Vec<Step>, StoreError> {
        let mut steps = self.of(run);
        steps.retain(|it| step.is_none_or(|last| it.number <= last));
        Ok(steps.split_off(steps.iter().rposition(|it| it.is_snapshot).unwrap_or(0)))
    }

    async fn compact(&self, run: &str, snapshot: Step) -> Result<(), StoreError> {
        let later = self.of(run).into_iter().filter(|it| it.number > snapshot.number);
        let steps = [snapshot.clone()].into_iter().chain(later).collect();
        self.runs.lock().unwrap().insert(run.to_owned(), steps);
        Ok(())
    }

    async fn resolve(&self, _: &str, _: &str, _: Answer) -> Result<(), StoreError> {
        Ok(())
    }

    async fn runs(&self) -> Result<Vec<RunInfo>, StoreError> {
        let ids = Vec::from_iter(self.runs.lock().unwrap().keys().cloned());
        Ok(ids.iter().filter_map(|id| self.info(id)).collect())
    }

    async fn run(&self, run: &str) -> Result<Option<RunInfo>, StoreError> {
        Ok(self.info(run))
    }

    async fn history(&self, run: &str) -> Result<Vec<StepInfo>, StoreError> {
        Ok(self.of(run).iter().map(|step| StepInfo::new(step.number, UNIX_EPOCH)).collect())
    }

    async fn requests(&self, _: &str) -> Result<Vec<Request>, StoreError> {
        Ok(Vec::new())
    }

    async fn records(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        self.records.records(prefix).await
    }

    async fn swap_records(&self, swaps: Vec<Swap>) -> Result<bool, StoreError> {
        self.records.swap_records(swaps).await
    }

    async fn enqueue(&self, _: &str, _: &str) -> Result<(), StoreError> {
        Err(StoreError::Refused("it has no queues".into()))
    }

    async fn claim(&self, _: &[String], _: usize, _: u32) -> Result<Vec<Claim>, StoreError> {
        Ok(Vec::new())
    }
}

struct Held {
    store: Steps,
    run: String,
}

#[async_trait]
impl Hold for Held {
    async fn commit(&self, commit: Commit) -> Result<(), StoreError> {
        self.store.runs.lock().unwrap().entry(self.run.clone()).or_default().push(commit.step);
        Ok(())
    }

    async fn answers(&self) -> Result<Vec<(String, Answer)>, StoreError> {
        Ok(Vec::new())
    }

    async fn delete(&self) -> Result<(), StoreError> {
        self.store.runs.lock().unwrap().remove(&self.run);
        Ok(())
    }

    async fn release(&self, _: Release) -> Result<(), StoreError> {
        Ok(())
    }
}
