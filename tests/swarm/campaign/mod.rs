//! Seeded stories of one agent with good and bad mail, restarts, pre-emptions and crashes. The host answers truthfully.
//!
//! `JIANMU_LETTERS` sets their seeds, as in `0..10000`. The oracle counts what has really been paid: each invoice and fee
//! of the surviving mail once, and those of a dead letter at most once.

mod shapes;
mod world;

use std::collections::BTreeMap;
use std::time::Duration;

use jianmu::prelude::*;
use jianmu::store::Memory;
use tokio::task::yield_now;
use tokio::time::sleep;

use self::shapes::{SHAPES, Shape, builder};
use self::world::{Fate, Means, Order, World, world};
use super::named;

type Tally = BTreeMap<&'static str, usize>;

struct Random(u64);

impl Random {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) % bound
    }
}

#[derive(Debug)]
struct Story {
    shape: Shape,
    means: Means,
    orders: Vec<Order>,
    is_stored: bool,
}

impl Story {
    /// Any 120 seeds in a row give each shape with each means.
    fn new(seed: u64, random: &mut Random) -> Self {
        let count = 3 + random.below(5) as u32;
        let mut orders = Vec::<Order>::new();
        for number in 1..=count + 1 {
            let fates = [Fate::Good, Fate::Good, Fate::Stumbles, Fate::Refused, Fate::Poison];
            let is_last = number > count;
            let fate = if is_last { Fate::Good } else { fates[random.below(5) as usize] };
            let sent_again = orders.last().filter(|last| last.is_doomed() && random.below(2) == 0);
            let invoice = sent_again.map_or(number, |last| last.invoice);
            orders.push(Order {
                number,
                invoice,
                fate,
                ends_batch: is_last || random.below(2) == 0,
            });
        }
        Self {
            shape: SHAPES[seed as usize % SHAPES.len()],
            means: Means::ALL[(seed as usize / SHAPES.len() + seed as usize) % Means::ALL.len()],
            orders,
            is_stored: random.below(2) == 0,
        }
    }

    fn check(&self, world: &World, dead_letters: usize) -> Result<(), String> {
        let mut believed = Vec::from_iter(world.settled.iter().map(|(_, invoice)| *invoice));
        let mut paid = world.payments.clone();
        believed.sort_unstable();
        paid.sort_unstable();
        if paid != believed {
            return Err(format!("{paid:?} was paid, and the role has settled {believed:?}"));
        }
        // The last order completes the last batch, and may itself wait for another.
        let orders = &self.orders[..self.orders.len() - 1];
        for order in orders.iter().filter(|order| !order.is_doomed()) {
            let is_settled = |invoice| world.settled.contains(&(order.number, invoice));
            if !is_settled(order.invoice) || (self.shape.pays_fees && !is_settled(0)) {
                return Err(format!("order {} is not settled", order.number));
            }
        }
        if dead_letters != orders.iter().filter(|order| order.is_doomed()).count() {
            return Err(format!("there are {dead_letters} dead letters"));
        }
        Ok(())
    }
}

/// Answers the open requests from what the world knows. Gives the number of those about dead letters.
async fn answer_requests(swarm: &Swarm, tally: &mut Tally) -> usize {
    let mut about_dead_letters = 0;
    for (agent, request) in swarm.requests().await.unwrap() {
        let (topic, has_happened) = if request.note().contains("dead letter") {
            about_dead_letters += 1;
            ("questions", world(|world| world.settled.contains(&world.present_debt)))
        } else {
            ("unknown outcomes", world(|world| world.keys.contains(request.idempotency_key())))
        };
        *tally.entry(topic).or_default() += 1;
        let answer = if has_happened { Answer::Value(().into()) } else { Answer::Approve };
        // A request is refused if it has just moved to another child.
        let _ = agent.resolve(request.id(), answer).await;
    }
    about_dead_letters
}

async fn try_story(seed: u64, tally: &mut Tally) -> Result<(), String> {
    let random = &mut Random(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let story = Story::new(seed, random);
    world(|world| {
        *world = World::default();
        world.means = story.means;
    });
    let mut builder = builder();
    if story.is_stored {
        builder = builder.attach(Memory::new(), "s");
    }
    let mut swarm = builder.clone().start().await.unwrap();
    named(&swarm, "bank", "bank").await;
    named(&swarm, story.shape.role, "top").await;

    let (mut orders, mut questions, mut quiet_turns) = (story.orders.iter(), 0, 0);
    while quiet_turns < 2 {
        let order = orders.next();
        if let Some(order) = order {
            swarm.send("top", order).await.unwrap();
        }
        let answers = tally.values().sum::<usize>();
        questions += answer_requests(&swarm, tally).await;
        if order.is_none() && tally.values().sum::<usize>() == answers {
            quiet_turns += 1;
            sleep(Duration::from_secs(10)).await;
            continue;
        }
        quiet_turns = 0;
        if questions > 200 {
            return Err(format!("the questions do not end, in {story:?}"));
        }
        for _ in 0..random.below(12) {
            yield_now().await;
        }
        match random.below(6) {
            0 if story.is_stored => {
                *tally.entry("crashes").or_default() += 1;
                drop(swarm);
                swarm = builder.clone().start().await.unwrap();
            }
            1 => {
                *tally.entry("pre-emptions").or_default() += 1;
                swarm.agent("top").await.unwrap().unwrap().preempt("a test").await.unwrap();
            }
            _ => {}
        }
        sleep(Duration::from_millis(200 * random.below(6))).await;
    }

    let dead_letters = swarm.dead_letters(Some("top"), 100).await.unwrap().len();
    *tally.entry("dead letters").or_default() += dead_letters;
    swarm.close().await;
    if story.shape.is_plain && questions > 0 {
        return Err(format!("the host was asked needlessly, in {story:?}"));
    }
    world(|world| story.check(world, dead_letters))
        .map_err(|fault| format!("{fault}, in {story:?}"))
}

#[tokio::test(start_paused = true)]
async fn each_effect_of_the_surviving_mail_happens_once() {
    let seeds = std::env::var("JIANMU_LETTERS").unwrap_or("0..120".to_owned());
    let (first, end) = seeds.split_once("..").expect("a range of seeds");
    let (mut tally, mut faults) = (Tally::new(), Vec::new());
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let fault = try_story(seed, &mut tally).await.err();
        faults.extend(fault.map(|fault| format!("story {seed}: {fault}")));
    }
    println!("{tally:?}, {} faults", faults.len());
    faults.sort_by_key(String::len);
    assert!(faults.is_empty(), "{}", faults[..faults.len().min(12)].join("\n\n"));
}
