//! Running one story with no store, with a store, and with a crash at each half second.

use std::time::Duration;

use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::swarm::{Role, SwarmBuilder};
use jianmu::{BoxError, StepError};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::named;
use crate::durable::Ledger;

pub const SECOND: Duration = Duration::from_secs(1);

/// What the agents have done.
#[derive(Clone, Default)]
pub struct World {
    pub charges: Ledger,
    faults: Ledger,
}

impl World {
    pub async fn charge(&self, invoice: u32, cx: &Ctx) -> Result<(), StepError> {
        let charge = async |_| {
            self.charges.add(invoice.to_string());
            Ok::<_, BoxError>(())
        };
        cx.step("charge", charge).key(invoice).await
    }

    /// Fails the first time that it is called with this `name`.
    pub fn fail_once(&self, name: &str) -> Result<(), BoxError> {
        if self.faults.lines().iter().any(|fault| fault == name) {
            return Ok(());
        }
        self.faults.add(name);
        Err(format!("{name} has failed").into())
    }
}

#[derive(State, Default, Serialize, Deserialize)]
pub struct Books {
    pub invoice: u32,
    pub round: u32,
    pub is_done: bool,
    pub mail: Option<jianmu::swarm::Mail>,
}

#[node]
pub async fn charge(invoice: u32, world: &World, cx: &Ctx) -> Result<(), StepError> {
    world.charge(invoice, cx).await
}

/// Fails the first time that it sees the invoice `at`.
#[node]
pub fn stumble(invoice: u32, at: u32, world: &World) -> bool {
    invoice != at || world.fail_once("the tree").is_ok()
}

/// The role `top`, whose agents run `tree`.
pub fn top<N: Node<Books>>(world: &World, tree: fn(World) -> N) -> Role {
    let world = world.clone();
    Role::tree("top", move |()| Runner::new(tree(world.clone()), Books::default()))
}

/// What the host does.
#[derive(Clone, Copy, Default)]
pub struct Story {
    /// The roles of the agents that are spawned before `top`. Each has its role's name as its id.
    pub others: &'static [&'static str],
    /// The invoices that are sent to `top`.
    pub mail: &'static [u32],
    /// Whether `top` is pre-empted after a second.
    pub preempts: bool,
}

impl Story {
    pub async fn begin(self, builder: SwarmBuilder) -> Swarm {
        let swarm = builder.start().await.unwrap();
        for role in self.others {
            named(&swarm, role, role).await;
        }
        let top = named(&swarm, "top", "top").await;
        for invoice in self.mail {
            swarm.send("top", invoice).await.unwrap();
        }
        if self.preempts {
            sleep(SECOND).await;
            assert!(top.preempt("a test").await.unwrap());
        }
        swarm
    }

    /// Asserts that `top` succeeds with exactly these charges, in every trial. Gives its results.
    pub async fn assert_charges(
        self,
        builder: impl Fn(&World) -> SwarmBuilder,
        charges: &[u32],
    ) -> Vec<Value> {
        let crashes = (0..12).map(|halves| (true, Some(halves * SECOND / 2 + SECOND / 8)));
        let mut results = Vec::new();
        for (is_stored, crash) in [(false, None), (true, None)].into_iter().chain(crashes) {
            let world = World::default();
            let mut builder = builder(&world);
            if is_stored {
                builder = builder.attach(Memory::new(), "s");
            }
            let mut swarm = self.begin(builder.clone()).await;
            if let Some(crash) = crash {
                sleep(crash).await;
                drop(swarm);
                swarm = builder.start().await.unwrap();
            }
            let top = swarm.agent("top").await.unwrap().unwrap();
            let result = timeout(600 * SECOND, top.join::<Value>()).await;
            // Mail that was sent twice may still be on its way.
            sleep(60 * SECOND).await;
            let trial = format!("stored: {is_stored}, crash: {crash:?}, end: {result:?}");
            let expected = Vec::from_iter(charges.iter().map(u32::to_string));
            assert_eq!(world.charges.lines(), expected, "{trial}");
            results.push(result.ok().and_then(Result::ok).expect(&trial));
        }
        results
    }
}
