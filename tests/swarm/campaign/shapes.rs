//! The ways in which a role can go through its mail, each as a function and as a tree.

use jianmu::BoxError;
use jianmu::prelude::*;
use jianmu::swarm::{Role, SwarmBuilder};
use serde::{Deserialize, Serialize};

use super::world::{Means, Order, accept, bank, clerk, close, open, pay, payer, transfer, world};
use crate::swarm::trials::SECOND;

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub role: &'static str,
    /// Whether it pays a fee as each piece of mail comes.
    pub pays_fees: bool,
    /// Whether nothing can bring one piece of mail into the work on another, so that the host must not be asked.
    pub is_plain: bool,
}

const fn shape(role: &'static str, pays_fees: bool, is_plain: bool) -> Shape {
    Shape { role, pays_fees, is_plain }
}

pub const SHAPES: [Shape; 12] = [
    shape("one_by_one", true, true),
    shape("in_pairs", true, false),
    shape("in_carried_batches", true, false),
    shape("in_replayed_batches", false, false),
    shape("one_behind", false, false),
    shape("tree_one_by_one", true, true),
    shape("tree_repeating", true, true),
    shape("tree_counting", true, true),
    shape("tree_in_pairs", true, false),
    shape("tree_in_batches", true, false),
    shape("tree_one_behind", false, false),
    shape("tree_of_one_node", false, false),
];

#[node]
async fn next(cx: &Ctx) -> Result<Order, BoxError> {
    Ok(cx.receive().await?.payload()?)
}

#[role]
async fn one_by_one(cx: &Ctx) -> Result<(), BoxError> {
    loop {
        let order: Order = cx.receive().await?.payload()?;
        pay(order.fee(), cx).await?;
        pay(order, cx).await?;
        accept(order)?;
    }
}

#[role]
async fn in_pairs(cx: &Ctx) -> Result<(), BoxError> {
    loop {
        let first: Order = cx.receive().await?.payload()?;
        pay(first.fee(), cx).await?;
        accept(first)?;
        let second = next(cx).await?;
        for order in [second.fee(), first, second] {
            pay(order, cx).await?;
        }
        accept(second)?;
    }
}

/// Puts `order` in the batch. A tree keeps its state when it fails, so the batch may hold the order or a dead letter.
#[node]
fn gather(order: Order, batch: &mut Vec<Order>) {
    batch.retain(|other| *other != order && !other.is_doomed());
    batch.push(order);
}

async fn work_on_batch(order: Order, batch: &mut Vec<Order>, cx: &Ctx) -> Result<(), BoxError> {
    gather(order, batch);
    if !order.ends_batch {
        return accept(order);
    }
    for order in batch.clone() {
        pay(order, cx).await?;
    }
    accept(order)?;
    batch.clear();
    Ok(())
}

#[role]
async fn in_carried_batches(cx: &Ctx) -> Result<(), BoxError> {
    #[carry]
    let mut batch = Vec::<Order>::new();
    loop {
        let order: Order = cx.receive().await?.payload()?;
        pay(order.fee(), cx).await?;
        work_on_batch(order, &mut batch, cx).await?;
    }
}

#[role]
async fn in_replayed_batches(cx: &Ctx) -> Result<(), BoxError> {
    let mut batch = Vec::new();
    loop {
        let order = cx.receive().await?.payload()?;
        work_on_batch(order, &mut batch, cx).await?;
    }
}

#[role]
async fn one_behind(cx: &Ctx) -> Result<(), BoxError> {
    #[carry]
    let mut previous = None::<Order>;
    loop {
        let order = cx.receive().await?.payload()?;
        if let Some(previous) = previous {
            pay(previous, cx).await?;
        }
        accept(order)?;
        previous = Some(order);
    }
}

#[derive(State, Default, Serialize, Deserialize)]
struct Desk {
    means: Means,
    order: Order,
    earlier: Order,
    batch: Vec<Order>,
    count: u32,
}

/// Pays for `order`, by any means that a tree has.
#[subtree]
fn settle(order: Order, means: Means) {
    tree! { let invoice: u32; match means {
        Means::ToolLeaf => sequence { open(order) -> invoice, transfer(invoice), close(order) },
        Means::RoleLeaf => sequence { open(order) -> invoice, payer(invoice), close(order) },
        Means::ModelsCall => sequence {
            let chat = Chat::new();
            open(order) -> _, react(&mut chat, prompt = "Pay.", agent = clerk()) -> _, close(order),
        },
        _ => pay(order),
    } }
}

#[node]
fn fee_of(order: Order) -> Order {
    order.fee()
}

/// Receives an order, and pays its fee.
#[subtree]
fn admit(means: Means) -> Order {
    tree! { let order: Order; let fee: Order; sequence {
        next() -> order, fee_of(order) -> fee, settle(order: fee, means), return = order,
    } }
}

#[subtree]
fn serve(means: Means) {
    tree! { let order: Order; sequence { admit(means) -> order, settle(order, means), accept(order) } }
}

#[node]
fn empty(batch: &mut Vec<Order>) {
    batch.clear();
}

#[node]
async fn receive_into(batch: &mut Vec<Order>, cx: &Ctx) -> Result<(), BoxError> {
    work_on_batch(next(cx).await?, batch, cx).await
}

fn tree_role(name: &'static str, tree: fn() -> BoxNode<Desk>) -> Role {
    Role::tree(name, move |()| {
        Runner::new(tree(), Desk { means: world(|world| world.means), ..Desk::default() })
    })
}

pub fn builder() -> SwarmBuilder {
    let trees = [
        tree_role("tree_one_by_one", || tree! { <Desk> repeat_forever { serve(means) } }.boxed()),
        tree_role("tree_repeating", || tree! { <Desk> repeat(99) { serve(means) } }.boxed()),
        tree_role("tree_counting", || {
            tree! { <Desk> sequence {
                count = 0,
                while count < 99 { sequence { serve(means), count = count + 1 } },
            } }
            .boxed()
        }),
        tree_role("tree_in_pairs", || {
            tree! { <Desk> repeat_forever { sequence {
                admit(means) -> earlier, accept(order: earlier),
                repeat(1) { admit(means) -> order },
                settle(order: earlier, means), settle(order, means), accept(order),
            } } }
            .boxed()
        }),
        tree_role("tree_in_batches", || {
            tree! { <Desk> repeat_forever { sequence {
                admit(means) -> order, gather(order, &mut batch),
                if order.ends_batch { sequence {
                    for_each(item in batch) { retry(2) { timeout(60 * SECOND) { settle(order: item, means) } } },
                    accept(order), empty(&mut batch),
                } } else { accept(order) },
            } } }
            .boxed()
        }),
        tree_role("tree_one_behind", || {
            tree! { <Desk> repeat_forever { sequence {
                next() -> order,
                if earlier.number > 0 { reactive_sequence { check(|s| s.count == 0), settle(order: earlier, means) } },
                accept(order), earlier = order,
            } } }
            .boxed()
        }),
        tree_role("tree_of_one_node", || {
            tree! { <Desk> repeat_forever { receive_into(&mut batch) } }.boxed()
        }),
    ];
    let functions = roles![
        bank,
        payer,
        one_by_one,
        in_pairs,
        in_carried_batches,
        in_replayed_batches,
        one_behind
    ];
    trees.into_iter().fold(Swarm::builder().roles(functions), SwarmBuilder::roles)
}
