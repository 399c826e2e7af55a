//! The outside world of one trial, and the effects that change it. It knows which mail each effect is for; jianmu does not.

use std::cell::RefCell;
use std::collections::BTreeSet;

use jianmu::model::{Message, Reply, ToolCall};
use jianmu::prelude::*;
use jianmu::swarm::Spawn;
use jianmu::{BoxError, StepError};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// How an invoice is paid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Means {
    #[default]
    KeyedStep,
    PlainStep,
    IdempotentStep,
    Send,
    Request,
    Spawn,
    AttachedSpawn,
    /// In a function, this and the next two are a keyed step.
    ModelsCall,
    ToolLeaf,
    RoleLeaf,
}

impl Means {
    pub const ALL: [Self; 10] = [
        Self::KeyedStep,
        Self::PlainStep,
        Self::IdempotentStep,
        Self::Send,
        Self::Request,
        Self::Spawn,
        Self::AttachedSpawn,
        Self::ModelsCall,
        Self::ToolLeaf,
        Self::RoleLeaf,
    ];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    #[default]
    Good,
    /// The work on it fails once, after its effects.
    Stumbles,
    /// The work on it always fails, before its own invoice is paid.
    Refused,
    /// The work on it always fails, after its effects.
    Poison,
}

/// One piece of mail. Two orders can have the same invoice, which is then to be paid twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    /// Counts from 1.
    pub number: u32,
    pub invoice: u32,
    pub fate: Fate,
    pub ends_batch: bool,
}

impl Order {
    pub fn is_doomed(&self) -> bool {
        matches!(self.fate, Fate::Refused | Fate::Poison)
    }

    /// The fee that some roles pay for each piece of mail. All fees look alike.
    pub fn fee(self) -> Self {
        Self { invoice: 0, fate: Fate::Good, ..self }
    }
}

/// An order's number, and its invoice or its fee.
pub type Debt = (u32, u32);

#[derive(Default)]
pub struct World {
    pub means: Means,
    /// The invoices that have really been paid.
    pub payments: Vec<u32>,
    /// The idempotency keys of those payments.
    pub keys: BTreeSet<String>,
    /// What the role is about to pay.
    pub present_debt: Debt,
    /// What the role believes that it has paid.
    pub settled: BTreeSet<Debt>,
    stumbled: BTreeSet<u32>,
}

thread_local! {
    static WORLD: RefCell<World> = RefCell::default();
}

/// Lends the world of this thread's trial.
pub fn world<T>(change: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(change)
}

fn book(invoice: u32, key: String) {
    world(|world| {
        let is_new = world.keys.insert(key);
        if is_new || world.means != Means::IdempotentStep {
            world.payments.push(invoice);
        }
    });
}

async fn charge(invoice: u32, cx: &Ctx) -> Result<(), StepError> {
    let work = async |key| {
        book(invoice, key);
        tokio::task::yield_now().await;
        Ok::<_, BoxError>(())
    };
    match world(|world| world.means) {
        Means::PlainStep => cx.step(&format!("charge {invoice}"), work).await,
        Means::IdempotentStep => cx.step("charge", work).key(invoice).idempotent().await,
        _ => cx.step("charge", work).key(invoice).await,
    }
}

/// Pays an invoice.
#[tool]
pub fn transfer(invoice: u32, cx: &Ctx) {
    book(invoice, cx.idempotency_key());
}

#[role]
pub async fn payer(invoice: u32, cx: &Ctx) -> Result<(), StepError> {
    charge(invoice, cx).await
}

#[role]
pub async fn bank(cx: &Ctx) -> Result<(), BoxError> {
    loop {
        let mail = cx.receive().await?;
        charge(mail.payload()?, cx).await?;
        if mail.is_request() {
            cx.reply(&mail, ()).await?;
        }
    }
}

/// An agent whose model has the present debt paid.
pub fn clerk() -> Agent {
    let model = Model::from_fn(|request| {
        let (_, invoice) = world(|world| world.present_debt);
        let has_paid = request.messages().iter().any(|it| it.call_id().is_some() && !it.is_error());
        let call = (!has_paid).then(|| ToolCall::new("transfer", json!({ "invoice": invoice })));
        Ok(Reply::new(Message::assistant("done").with_tool_calls(call.into_iter().collect())))
    });
    Agent::new(model).tools(tools![transfer])
}

/// Begins to pay for `order`, and gives its invoice.
#[node]
pub fn open(order: Order) -> Result<u32, BoxError> {
    if order.fate == Fate::Refused {
        return Err("refused".into());
    }
    world(|world| world.present_debt = (order.number, order.invoice));
    Ok(order.invoice)
}

#[node]
pub fn close(order: Order) {
    world(|world| world.settled.insert((order.number, order.invoice)));
}

/// Pays for `order`, by any means that a function has.
#[node]
pub async fn pay(order: Order, cx: &Ctx) -> Result<(), BoxError> {
    let invoice = open(order)?;
    match world(|world| world.means) {
        Means::Send => drop(cx.send("bank", invoice).await?),
        Means::Request => cx.request("bank", invoice).await?,
        Means::Spawn => cx.spawn("payer", invoice).await?.join().await?,
        Means::AttachedSpawn => {
            cx.spawn_with(Spawn::new("payer", invoice).attached()).await?.join().await?
        }
        _ => charge(invoice, cx).await?,
    }
    close(order);
    Ok(())
}

/// Ends the work on `order`, as its fate says.
#[node]
pub fn accept(order: Order) -> Result<(), BoxError> {
    let stumbles = order.fate == Fate::Stumbles && world(|it| it.stumbled.insert(order.number));
    if stumbles || order.is_doomed() { Err("not accepted".into()) } else { Ok(()) }
}
