//! A shop whose effects fail on demand, and a way to tell what its tree has done and asked.

use jianmu::model::{ModelError, ModelErrorKind, Scripted};
use serde_json::json;

use super::*;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Bill {
    pub customer: u32,
    pub cents: u32,
    pub is_paid: bool,
}

#[derive(State, Default, Serialize, Deserialize)]
pub struct Shop {
    pub id: u32,
    pub tries: u32,
    pub queue: Vec<u32>,
    pub groups: Vec<Vec<u32>>,
    pub bills: Vec<Bill>,
    pub holds: Option<Vec<u32>>,
    pub chat: Chat,
    pub other: Chat,
    pub is_paid: bool,
}

/// What has been done, and what is to fail once.
#[derive(Clone, Default)]
pub struct World {
    bank: Bank,
    failing: Arc<Mutex<Vec<&'static str>>>,
}

impl World {
    pub fn failing(effects: &[&'static str]) -> Self {
        Self { failing: Arc::new(Mutex::new(effects.into())), ..Self::default() }
    }

    pub fn fail(&self, effect: &'static str) {
        self.failing.lock().unwrap().push(effect);
    }

    /// Says no once, if `effect` is to fail.
    pub fn is_working(&self, effect: &str) -> bool {
        self.failing.lock().unwrap().extract_if(.., |it| *it == effect).next().is_none()
    }

    pub fn done(&self) -> Vec<String> {
        self.bank.done()
    }
}

pub fn world(cx: &Ctx) -> Arc<World> {
    cx.extension().unwrap()
}

pub async fn act(what: &str, id: u32, key: String, cx: &Ctx) -> Result<u32, BoxError> {
    let (world, what) = (world(cx), format!("{what} {id}"));
    if !world.is_working(&what) {
        return Err("down".into());
    }
    world.bank.act(&what, key, NOW).await.map(|_| id)
}

#[node]
pub async fn step(what: &str, id: u32, cx: &Ctx) -> Result<u32, StepError> {
    cx.step(what, |key| act(what, id, key, cx)).key(id).await
}

/// Charges.
#[tool]
pub async fn bill(id: u32, cx: &Ctx) -> Result<u32, BoxError> {
    act("bill", id, cx.idempotency_key(), cx).await
}

/// Refunds.
#[tool]
pub async fn refund(id: u32, cx: &Ctx) -> Result<u32, BoxError> {
    act("refund", id, cx.idempotency_key(), cx).await
}

/// Charges, at a bank that ignores a repeated key.
#[tool(idempotent)]
pub async fn bill_safely(id: u32, cx: &Ctx) -> Result<u32, BoxError> {
    act("bill", id, cx.idempotency_key(), cx).await
}

/// Signs.
#[tool(approval)]
pub fn sign() {}

/// Charges, and takes a seat.
#[tool]
pub async fn book(id: u32, cx: &Ctx) -> Result<u32, StepError> {
    cx.step("bill", |key| act("bill", id, key, cx)).idempotent().await?;
    step("seat", id, cx).await
}

#[node]
pub fn fail_once(tries: &mut u32) -> bool {
    std::mem::replace(tries, 1) > 0
}

/// An agent whose model calls the tools of these names for the id 1. At `"503"` it fails, and at `"."` it answers.
pub fn clerk(moves: &[&str]) -> Agent {
    let script = moves.iter().fold(Scripted::new(), |script, name| match *name {
        "503" => script.fail(ModelError::new(ModelErrorKind::Provider, "503")),
        "." => script.text("Done."),
        tool => script.call(tool, json!({ "id": 1 })),
    });
    Agent::new(script).tools(tools![bill, refund, bill_safely, book])
}

pub type Tree = fn() -> BoxNode<Shop>;

/// Tries `attempt`, fails, and tries it again.
pub fn twice(attempt: Tree) -> impl Fn() -> BoxNode<Shop> {
    move || {
        tree! { <Shop> retry(2) { sequence { splice(attempt()), fail_once(&mut tries) } } }.boxed()
    }
}

/// Runs `tree` with and without a store, and gives each request `answer`. What is done and what is asked must be `story`.
pub async fn expect(
    tree: impl Fn() -> BoxNode<Shop>,
    failing: &[&'static str],
    answer: Answer,
    story: &str,
) -> Bank {
    let mut bank = Bank::default();
    for store in [None, Some(Memory::new())] {
        let world = World::failing(failing);
        let bills = [(1, 10), (1, 20), (2, 10), (2, 20)];
        let shop = Shop {
            id: 1,
            queue: vec![1, 2],
            groups: vec![vec![1, 2]],
            bills: bills.map(|(customer, cents)| Bill { customer, cents, is_paid: false }).into(),
            ..Shop::default()
        };
        let mut runner = Runner::new(tree(), shop).extension(world.clone());
        if let Some(store) = store {
            runner = runner.attach(store, "run").await.unwrap();
        }
        let (mut told, mut seen) = (Vec::new(), 0);
        loop {
            let outcome = runner.run().await.unwrap();
            let done = world.bank.done();
            told.extend_from_slice(&done[std::mem::replace(&mut seen, done.len())..]);
            let Outcome::Suspended(requests) = outcome else { break };
            told.push(format!("{}?", requests[0].name()));
            assert!(told.len() < 30, "{told:?}");
            runner.resolve(requests[0].id(), answer.clone()).await.unwrap();
        }
        assert_eq!(told.join(", "), story);
        bank = world.bank;
    }
    bank
}

pub fn stands() -> Answer {
    Answer::Value(1.into())
}

pub fn denial() -> Answer {
    Answer::Deny("it is paid".into())
}
