//! The rules on effects, kept apart from the engine. The tree itself names each piece of work, from counts of
//! rounds in its state, and the outside world notes which work each effect was done for.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jianmu::prelude::*;
use jianmu::{BoxError, NodeId, NodeInfo, Outline, Progress, Tick};
use serde::{Deserialize, Serialize};

/// One of them is there twice, so that two items are equal.
pub const CUSTOMERS: [&str; 3] = ["ann", "bob", "ann"];

/// The names of a saga's two charges.
pub const STEP: &str = "step";
pub const UNDO: &str = "undo";

#[derive(State, Serialize, Deserialize)]
pub struct Job {
    pub is_held: bool,
    pub interludes: u32,
    pub turns: u32,
    /// How many rounds each loop has finished, by the work around it and its name.
    pub rounds: BTreeMap<String, u32>,
    pub customers: Vec<String>,
    /// The customers again, each with a count that the tree changes.
    pub accounts: Vec<(String, u32)>,
    pub receipt: Option<String>,
    pub receipts: Option<Vec<String>>,
    pub invoices: Chat,
    pub support: Chat,
}

impl Default for Job {
    fn default() -> Self {
        // So large that a commit passes over it, or over its old messages.
        let mut invoices = Chat::new();
        invoices.set_notes("Be brief. ".repeat(110));
        Self {
            is_held: false,
            interludes: 0,
            turns: 0,
            rounds: BTreeMap::new(),
            customers: CUSTOMERS.map(String::from).into(),
            accounts: CUSTOMERS.map(|name| (name.to_owned(), 0)).into(),
            receipt: None,
            receipts: None,
            invoices,
            support: Chat::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    /// An at-most-once effect has happened.
    Charged,
    /// Its code has come to its end.
    Returned,
    Declined,
    /// An idempotent effect has happened.
    Mailed,
    /// A node has succeeded with a receipt that is not for its own work.
    WrongReceipt,
    /// The saga around a charge has succeeded.
    Kept,
    /// A loop that tries afresh has succeeded with this round.
    LastRound,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deed {
    pub kind: Kind,
    pub work: String,
    pub key: String,
}

#[derive(Default)]
struct Contents {
    deeds: Vec<Deed>,
    /// The rounds that the node being ticked is inside.
    rounds: Vec<String>,
    /// Where the deeds outlast the process, if they do.
    file: Option<PathBuf>,
}

/// The outside world.
#[derive(Clone, Default)]
pub struct World(Arc<Mutex<Contents>>);

impl World {
    pub fn in_file(file: PathBuf) -> Self {
        let lines = std::fs::read_to_string(&file).unwrap_or_default();
        let deeds = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        Self(Arc::new(Mutex::new(Contents { deeds, rounds: Vec::new(), file: Some(file) })))
    }

    /// The name of the work that `what` is part of, in the rounds that are being ticked.
    pub fn work(&self, what: &str) -> String {
        self.0.lock().unwrap().rounds.concat() + what
    }

    pub fn deeds(&self, kind: Kind) -> Vec<Deed> {
        self.0.lock().unwrap().deeds.iter().filter(|deed| deed.kind == kind).cloned().collect()
    }

    pub fn note(&self, kind: Kind, work: &str, key: &str) {
        let deed = Deed { kind, work: work.to_owned(), key: key.to_owned() };
        let contents = &mut *self.0.lock().unwrap();
        if let Some(file) = &contents.file {
            let mut file = std::fs::File::options().create(true).append(true).open(file).unwrap();
            file.write_all((serde_json::to_string(&deed).unwrap() + "\n").as_bytes()).unwrap();
        }
        contents.deeds.push(deed);
    }

    /// Does the work halfway through `time`. Its receipt is its name.
    pub async fn act(
        &self,
        kind: Kind,
        work: String,
        key: String,
        time: Duration,
    ) -> Result<String, BoxError> {
        let nap = async || {
            if !time.is_zero() {
                tokio::time::sleep(time / 2).await;
            }
        };
        nap().await;
        self.note(kind, &work, &key);
        nap().await;
        self.note(Kind::Returned, &work, &key);
        Ok(work)
    }

    /// Notes a fault, unless `receipt` is for `work`, and that has been done.
    pub fn verify(&self, receipt: Option<&String>, work: &str) {
        let is_done = |deed: &Deed| {
            Some(&deed.work) == receipt && matches!(deed.kind, Kind::Charged | Kind::Mailed)
        };
        let is_right = receipt.is_some_and(|it| self.stands_for(it, work))
            && self.0.lock().unwrap().deeds.iter().any(is_done);
        if !is_right {
            self.note(Kind::WrongReceipt, work, "");
        }
    }

    /// Whether the work `done` is `work`, or is the same work in a round with which its loop has succeeded. The next
    /// attempt at that loop may fail some rounds before it comes to that work.
    fn stands_for(&self, done: &str, work: &str) -> bool {
        let is_same_part = |(end, part): (usize, &str)| {
            let round = done.split_inclusive('/').nth(end).unwrap_or_default();
            let rounds = String::from_iter(done.split_inclusive('/').take(end + 1));
            let is_last = |deed: &Deed| rounds.starts_with(&deed.work);
            round == part
                || (round.split('=').next() == part.split('=').next()
                    && self.deeds(Kind::LastRound).iter().any(is_last))
        };
        work.split_inclusive('/').enumerate().all(is_same_part)
    }

    /// How many charges there were beyond one for each piece of work.
    pub fn repeated(&self) -> usize {
        let mut counts = BTreeMap::new();
        for deed in self.deeds(Kind::Charged) {
            *counts.entry(deed.work).or_insert(0_usize) += 1;
        }
        counts.iter().map(|(work, count)| count.saturating_sub(pieces_named(work))).sum()
    }

    pub fn lost(&self) -> usize {
        self.deeds(Kind::WrongReceipt).len()
    }

    /// Whether each charge of a saga's step has been kept or undone, and nothing else has been undone.
    pub fn are_sagas_whole(&self) -> bool {
        let works = |kind| BTreeSet::from_iter(self.deeds(kind).into_iter().map(|deed| deed.work));
        let (charged, kept) = (works(Kind::Charged), works(Kind::Kept));
        charged.iter().all(|work| match (work.strip_suffix(STEP), work.strip_suffix(UNDO)) {
            (Some(saga), _) => kept.contains(work) || charged.contains(&format!("{saga}{UNDO}")),
            (_, Some(saga)) => charged.contains(&format!("{saga}{STEP}")),
            _ => true,
        })
    }

    /// Whether all attempts at one piece of work had one key, which no other work had.
    pub fn are_keys_right(&self) -> bool {
        let (mut keys, mut works) =
            (BTreeMap::<_, BTreeSet<_>>::new(), BTreeMap::<_, BTreeSet<_>>::new());
        let deeds = self.0.lock().unwrap().deeds.clone();
        for Deed { work, key, .. } in deeds.iter().filter(|deed| !deed.key.is_empty()) {
            keys.entry(work).or_default().insert(key);
            works.entry(key).or_default().insert(work);
        }
        keys.iter().all(|(work, keys)| keys.len() <= pieces_named(work))
            && works.values().all(|same| {
                same.iter().any(|first| same.iter().all(|it| self.stands_for(first, it)))
            })
    }
}

/// Equal items are pieces of work that share a name.
fn pieces_named(work: &str) -> usize {
    CUSTOMERS.iter().filter(|customer| work.ends_with(*customer)).count().max(1)
}

/// The child of a loop. It names the round for the nodes inside it, and counts it when it ends.
pub struct Round {
    id: NodeId,
    name: String,
    world: World,
    /// The results that end a round.
    ends: &'static [Status],
    child: BoxNode<Job>,
}

impl Round {
    pub fn of(name: &str, world: &World, child: BoxNode<Job>) -> Self {
        Self::ending_on(&[Status::Success, Status::Failure], name, world, child)
    }

    /// A round of a loop that goes round on failure. Another attempt at the loop makes its last round again.
    pub fn fresh_try(name: &str, world: &World, child: BoxNode<Job>) -> Self {
        Self::ending_on(&[Status::Failure], name, world, child)
    }

    pub fn ending_on(
        ends: &'static [Status],
        name: &str,
        world: &World,
        child: BoxNode<Job>,
    ) -> Self {
        Self { id: NodeId::new(), name: name.to_owned(), world: world.clone(), ends, child }
    }
}

impl Node<Job> for Round {
    fn tick(self: Pin<&mut Self>, job: &mut Job, tick: &mut Tick<'_>) -> Status {
        let Self { name, world, ends, child, .. } = self.get_mut();
        let counter = world.work(name);
        let round = job.rounds.get(&counter).copied().unwrap_or(0);
        world.0.lock().unwrap().rounds.push(format!("{name}={round}/"));
        let status = Pin::new(child).tick(job, tick);
        if status == Status::Success && *ends == [Status::Failure] {
            world.note(Kind::LastRound, &world.work(""), "");
        }
        world.0.lock().unwrap().rounds.pop();
        if ends.contains(&status) && !tick.is_stopping() {
            job.rounds.insert(counter, round + 1);
            tick.state_changed();
        }
        status
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        Pin::new(&mut self.get_mut().child).halt(tick);
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        Pin::new(&mut self.get_mut().child).persist(progress);
    }

    fn describe(&self, outline: &mut Outline) {
        outline.node(NodeInfo::new("round"), &self.id, |outline| self.child.describe(outline));
    }
}
