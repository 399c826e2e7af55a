//! Seeded random trees, whose effects tell the oracle which work they are done for.

use std::io;
use std::time::Duration;

use jianmu::model::{Message, Reply, Role, ToolCall};
use jianmu::nodes::wait;
use jianmu::prelude::*;
use jianmu::testing::AnyModel;
use jianmu::tree as build;
use jianmu::tree::Backoff;
use jianmu::{BoxError, StepError};

use super::oracle::{CUSTOMERS, Job, Kind, Round, STEP, UNDO, World};

#[node]
async fn think(time: Duration) {
    tokio::time::sleep(time).await;
}

/// A reset that the tree does not show.
#[node]
fn refill(turns: &mut u32) {
    *turns = 2;
}

/// Changes each item of a list in place.
#[node]
fn count_visit(accounts: &mut [(String, u32)]) {
    accounts.iter_mut().for_each(|(_, visits)| *visits += 1);
}

#[node]
async fn confirm(cx: &Ctx) -> Result<bool, StepError> {
    cx.question("confirm", "Go on?").await
}

#[node]
async fn charge(
    world: &World,
    name: &str,
    customer: &str,
    time: Duration,
    cx: &Ctx,
) -> Result<String, StepError> {
    let work = world.work(&format!("{name}{customer}"));
    cx.step("charge", |key| world.act(Kind::Charged, work, key, time)).await
}

/// Charges two accounts, in an order that differs from one entry to the next.
#[node]
async fn charge_both(
    world: &World,
    name: &str,
    time: Duration,
    cx: &Ctx,
) -> Result<String, StepError> {
    let mut accounts = ["x", "y"];
    accounts.rotate_left(world.deeds(Kind::Charged).len() % 2);
    for account in accounts {
        let work = world.work(&format!("{name}{account}"));
        let receipt = cx
            .step("charge", |key| world.act(Kind::Charged, work.clone(), key, time))
            .key(account)
            .await?;
        world.verify(Some(&receipt), &work);
    }
    Ok(world.work(&format!("{name}x")))
}

/// It is declined the first time.
#[node]
async fn charge_flaky(
    world: &World,
    name: &str,
    time: Duration,
    cx: &Ctx,
) -> Result<String, StepError> {
    let work = world.work(name);
    let attempt = async |key: String| {
        if world.deeds(Kind::Declined).iter().all(|deed| deed.work != work) {
            world.note(Kind::Declined, &work, &key);
            return Err("declined".into());
        }
        world.act(Kind::Charged, work.clone(), key, time).await
    };
    cx.step("charge", attempt).await
}

/// Gives up a slow probe, is always declined, and knows by the error's type that it is to pay in another way.
#[node]
async fn charge_by_fallback(
    world: &World,
    name: &str,
    time: Duration,
    cx: &Ctx,
) -> Result<String, StepError> {
    let probe = cx.step("probe", |_| std::future::pending::<Result<(), BoxError>>()).read_only();
    _ = tokio::time::timeout(time, probe).await;
    let card =
        cx.step("card", async |_| Err::<(), BoxError>(io::Error::other("declined").into())).await;
    if matches!(&card, Err(StepError::Failed(it)) if it.to_string() == "declined" && !it.is::<io::Error>())
    {
        world.verify(None, &world.work(name));
    }
    charge(world, name, "", time, cx).await
}

#[node]
async fn charge_once(world: &World, time: Duration, cx: &Ctx) -> Result<String, StepError> {
    cx.step("join", |key| world.act(Kind::Charged, "fee".into(), key, time)).once_per_run().await
}

#[node]
async fn mail(world: &World, name: &str, time: Duration, cx: &Ctx) -> Result<String, StepError> {
    let work = world.work(name);
    cx.step("mail", |key| world.act(Kind::Mailed, work, key, time)).idempotent().await
}

/// Pays out.
#[tool]
async fn pay_out(
    name: &str,
    #[bind] world: &World,
    #[bind] time: Duration,
    cx: &Ctx,
) -> Result<String, BoxError> {
    world.act(Kind::Charged, world.work(name), cx.idempotency_key(), time).await
}

/// Refunds.
#[tool(approval)]
async fn refund(
    name: &str,
    #[bind] world: &World,
    #[bind] time: Duration,
    cx: &Ctx,
) -> Result<String, BoxError> {
    world.act(Kind::Charged, world.work(name), cx.idempotency_key(), time).await
}

/// Pays an invoice.
#[tool]
async fn pay_invoice(
    number: usize,
    #[bind] world: &World,
    #[bind] time: Duration,
    cx: &Ctx,
) -> Result<String, BoxError> {
    world.act(Kind::Charged, format!("invoice {number}"), cx.idempotency_key(), time).await
}

/// Sends a voucher. Each call is work of its own, so only the explorer's built-in rules apply.
#[tool(approval)]
fn send_voucher() {}

#[subtree]
fn serve(world: &World, name: &str, customer: &str, time: Duration) -> String {
    tree! { sequence { charge(world, name, customer, time) -> return, wait(duration: time) } }
}

#[subtree]
fn attempt(body: impl Node) {
    tree! { retry(2) { body() } }
}

/// A scripted model that pays two invoices, and calls again for one whose call gave an error.
fn payer() -> Model {
    Model::from_fn(|request| {
        let is_paid = |said: &&Message| said.role() == Role::Tool && !said.is_error();
        let number = request.messages().iter().filter(is_paid).count();
        let call = ToolCall::new("pay_invoice", serde_json::json!({ "number": number }));
        Ok(Reply::new(match number {
            0 | 1 => Message::assistant("").with_tool_calls(vec![call]),
            _ => Message::assistant("done"),
        }))
    })
}

pub struct Grower {
    random: u64,
    world: World,
    /// How long things take.
    unit: Duration,
    /// Whether the tree runs in the explorer, and so may have its stand-in model.
    is_explored: bool,
    /// Each chat has one agent.
    has_agents: [bool; 2],
    /// Only one loop can count in the key `turns`.
    has_refilled_loop: bool,
    nodes: u32,
    /// The tree, in words.
    pub shape: String,
}

impl Grower {
    pub fn new(seed: u64, world: &World, unit: Duration, is_explored: bool) -> Self {
        let (random, world) = (seed.wrapping_mul(0x9e37_79b9_7f4a_7c15), world.clone());
        Self {
            random,
            world,
            unit,
            is_explored,
            has_agents: [false; 2],
            has_refilled_loop: false,
            nodes: 0,
            shape: String::new(),
        }
    }

    fn below(&mut self, bound: u64) -> u64 {
        self.random = self
            .random
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (self.random >> 33) % bound
    }

    fn new_name(&mut self) -> String {
        self.nodes += 1;
        format!("n{}", self.nodes)
    }

    /// `effect`, and then a check that its receipt is for the work that `work` names.
    fn verified(
        &self,
        effect: impl Node<Job>,
        work: impl Fn(&World) -> String + Send + 'static,
    ) -> BoxNode<Job> {
        let world = self.world.clone();
        let verify = build::condition("verify", move |job: &Job| {
            world.verify(job.receipt.as_ref(), &work(&world));
            true
        });
        build::sequence([effect.boxed(), verify])
    }

    fn each(&self, name: String, time: Duration, has_tree_body: bool) -> BoxNode<Job> {
        let world = self.world.clone();
        let each = if has_tree_body && time.is_zero() {
            tree! { <Job>
                for_each(account in accounts) { sequence {
                    charge(world = world.clone(), name = name.clone(), customer: account.0, time = time) -> return,
                    count_visit(&mut accounts),
                } } -> receipts
            }
        } else if has_tree_body {
            tree! { <Job>
                for_each(customer in customers, limit = 2) { sequence {
                    let paid: String;
                    charge(world = world.clone(), name = name.clone(), customer: customer.trim(), time = time) -> paid,
                    wait(duration = time),
                    return = paid,
                } } -> receipts
            }
        } else {
            tree! { <Job>
                for_each(customer in customers, limit = 2) {
                    serve(world = world.clone(), name = name.clone(), customer, time = time)
                } -> receipts
            }
        };
        let verify = build::condition("verify", move |job: &Job| {
            for (index, customer) in CUSTOMERS.iter().enumerate() {
                let receipt = job.receipts.as_ref().and_then(|receipts| receipts.get(index));
                world.verify(receipt, &world.work(&format!("{name}{customer}")));
            }
            true
        });
        build::sequence([each.boxed(), verify])
    }

    /// A leaf that has an effect.
    pub fn effect(&mut self) -> BoxNode<Job> {
        let (world, time, name) =
            (self.world.clone(), self.unit * self.below(3) as u32, self.new_name());
        let own = |suffix: &str| {
            let name = format!("{name}{suffix}");
            move |world: &World| world.work(&name)
        };
        let (kind, leaf) = match self.below(12) {
            0 => ("mail", self.verified(tree! { <Job> mail(world = world, name = name.clone(), time = time) -> receipt }, own(""))),
            1 => ("flaky", self.verified(tree! { <Job> charge_flaky(world = world, name = name.clone(), time = time) -> receipt }, own(""))),
            2 => ("both", self.verified(tree! { <Job> charge_both(world = world, name = name.clone(), time = time) -> receipt }, own("x"))),
            3 => ("once", self.verified(tree! { <Job> charge_once(world = world, time = time) -> receipt }, |_| "fee".into())),
            4 => ("pay_out", self.verified(tree! { <Job> pay_out(name = name.clone(), world = world, time = time) -> receipt }, own(""))),
            5 => ("refund", self.verified(tree! { <Job> refund(name = name.clone(), world = world, time = time) -> receipt }, own(""))),
            6 => ("for_each", self.each(name.clone(), time, false)),
            7 => ("for_each_tree", self.each(name.clone(), time, true)),
            8 if !std::mem::replace(&mut self.has_agents[0], true) => {
                let agent = Agent::new(payer()).tools(tools![pay_invoice(world = world, time = time)]);
                ("payer", tree! { <Job> react(chat: &mut invoices, prompt = "Pay.", agent = agent) -> _ }.boxed())
            }
            9 if self.is_explored && !std::mem::replace(&mut self.has_agents[1], true) => {
                let agent = Agent::new(AnyModel::new().max_calls(1)).tools(tools![send_voucher]);
                ("any_model", tree! { <Job> react(chat: &mut support, prompt = "Help.", agent = agent) -> _ }.boxed())
            }
            10 => ("fallback", self.verified(tree! { <Job> charge_by_fallback(world = world, name = name.clone(), time = time) -> receipt }, own(""))),
            _ => {
                let charge = tree! { <Job> charge(world = world, name = name.clone(), customer = "", time = time) -> receipt };
                ("charge", self.verified(charge, own("")))
            }
        };
        self.shape += &format!("{name}:{kind}({time:?}) ");
        leaf
    }

    fn leaf(&mut self) -> BoxNode<Job> {
        let time = self.unit * self.below(3) as u32;
        let (kind, leaf) = match self.below(14) {
            0 => ("check", build::condition("check", |job: &Job| !job.is_held)),
            1 => ("wait", tree! { <Job> wait(duration = time) }.boxed()),
            2 => ("think", tree! { <Job> think(time = time) }.boxed()),
            3 => ("confirm", tree! { <Job> confirm() -> is_held }.boxed()),
            _ => return self.effect(),
        };
        self.shape += &format!("{kind}({time:?}) ");
        leaf
    }

    /// A branch that runs while the job is held, and then lets it go on. It runs only a few times, since a
    /// `confirm` below it can hold the job again and again.
    fn interlude(&self) -> BoxNode<Job> {
        let release = build::leaf("release", |job: &mut Job| {
            (job.is_held, job.interludes) = (false, job.interludes + 1);
            Status::Failure
        });
        let is_held = build::condition("is_held", |job: &Job| job.is_held && job.interludes < 5);
        build::sequence([is_held, tree! { <Job> wait(duration = self.unit) }.boxed(), release])
    }

    /// A charge with an undo, and then `rest`. Once the charge has been undone, it is new work.
    fn saga(world: &World, name: &str, time: Duration, rest: BoxNode<Job>) -> BoxNode<Job> {
        let part = |ends, node| Round::ending_on(ends, name, world, node).boxed();
        let pay = |what: &'static str| tree! { <Job> charge(world = world.clone(), name = what, customer = "", time = time) -> _ };
        let witness = world.clone();
        let keep = build::condition("keep", move |_: &Job| {
            witness.note(Kind::Kept, &witness.work(STEP), "");
            true
        });
        let undo = part(&[Status::Success], pay(UNDO));
        build::saga([(part(&[], pay(STEP)), Some(undo)), (rest, None), (part(&[], keep), None)])
    }

    pub fn tree(&mut self, depth: u32) -> BoxNode<Job> {
        const FORMS: [&str; 31] = [
            "sequence",
            "selector",
            "retry",
            "retry",
            "retry_failure",
            "retry_afresh",
            "repeat",
            "loop_until_success",
            "invert",
            "force_success",
            "force_failure",
            "reactive_sequence",
            "reactive_selector",
            "interlude",
            "parallel",
            "parallel_any",
            "race",
            "timeout",
            "timeout",
            "deadline",
            "if",
            "if_fallback",
            "other_arm",
            "while",
            "while_counting",
            "catch",
            "attempt",
            "shield",
            "saga",
            "saga",
            "saga",
        ];
        if depth == 0 || self.below(8) == 0 {
            return self.leaf();
        }
        let (form, name) = (FORMS[self.below(FORMS.len() as u64) as usize], self.new_name());
        let (world, limit, interlude) = (self.world.clone(), self.unit * 3 / 2, self.interlude());
        self.shape += &format!("{name}:{form} {{ ");
        let time = self.unit * self.below(3) as u32;
        let mut child = || self.tree(depth - 1);
        let guard = |holds: bool| build::condition("guard", move |job: &Job| job.is_held != holds);
        let tree = match form {
            "sequence" => build::sequence([child(), child()]),
            "selector" => build::selector([child(), child()]),
            "retry" => build::retry(2, child()),
            "retry_failure" => build::retry(2, build::force_failure(child())),
            "retry_afresh" => {
                build::retry_afresh(2, Backoff::default(), Round::fresh_try(&name, &world, child()))
            }
            "repeat" | "while_counting" => {
                let round = Round::of(&name, &world, child());
                let rounds = match form {
                    "repeat" => build::repeat(2, round),
                    _ if time.is_zero()
                        && !std::mem::replace(&mut self.has_refilled_loop, true) =>
                    {
                        self.shape += "refilled ";
                        tree! { <Job> sequence { refill(&mut turns), while turns > 0 { sequence { splice(round), turns = turns - 1 } } } }
                    }
                    _ => {
                        tree! { <Job> let left = 2; while left > 0 { sequence { splice(round), left = left - 1 } } }
                    }
                };
                let from_the_first = build::leaf("reset", move |job: &mut Job| {
                    job.rounds.remove(&world.work(&name));
                    Status::Success
                });
                build::sequence([from_the_first, rounds])
            }
            "loop_until_success" => {
                build::loop_until_success(2, |_| false, Round::fresh_try(&name, &world, child()))
            }
            "invert" => build::invert(child()),
            "force_success" => build::force_success(child()),
            "force_failure" => build::force_failure(child()),
            "reactive_sequence" => build::reactive_sequence([guard(true), child()]),
            "reactive_selector" => build::reactive_selector([guard(false), child()]),
            "interlude" => build::reactive_selector([interlude, child()]),
            "parallel" => build::parallel([child(), child()]),
            "parallel_any" => build::parallel_any([child(), child()]),
            "race" => build::race([child(), child()]),
            "timeout" => build::timeout(limit, child()),
            "if" => tree! { <Job> if is_held { splice(child()) } else { splice(child()) } },
            "if_fallback" => tree! { <Job> sequence {
                let is_done = false;
                force_success { sequence { splice(child()), is_done = true } },
                if !is_done { splice(child()) },
            } },
            "other_arm" => tree! { <Job> sequence {
                let tries = 0_u32;
                retry(2) { sequence {
                    tries = tries + 1,
                    if tries == 1 { force_failure { splice(child()) } } else { splice(child()) },
                } },
            } },
            "while" => {
                let round = Round::ending_on(&[Status::Success], &name, &world, child());
                tree! { <Job> while rounds.get(&{ world }.work(&{ name })) < Some(&2) { splice(round) } }
            }
            "catch" => tree! { <Job> catch { splice(child()), _ => splice(child()) } },
            "attempt" => {
                let body = child();
                tree! { <Job> attempt() { splice(body) } }
            }
            "shield" => build::shield(child()),
            "saga" => Self::saga(&world, &name, time, child()),
            _ => build::deadline(limit, child()),
        };
        self.shape += "} ";
        tree
    }
}
