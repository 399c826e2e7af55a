//! Ten thousand villagers, a runner each, ticked by a game loop with no async runtime.
//!
//! They pick berries along a road, carry them home, and run from a wolf.
//!
//! Run it with `cargo run --example npc`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jianmu::ManualClock;
use jianmu::nodes::wait;
use jianmu::prelude::*;

const VILLAGERS: i32 = 10_000;
const ROAD: i32 = 1_000;
const FRAMES: u32 = 150;
const FRAME: Duration = Duration::from_millis(200);

/// The game's own data, which it lends to one runner at a time.
#[derive(Default)]
struct World {
    wolf: i32,
    berries: u32,
    escapes: u32,
}

/// What one villager knows.
#[derive(State)]
struct Villager {
    at: i32,
    home: i32,
    bush: Option<i32>,
    tired: u32,
}

#[node]
fn sees_wolf(at: i32, #[world] world: &mut World) -> bool {
    at.abs_diff(world.wolf) < 15
}

/// `strides` starts at 0 each time that the villager takes fright.
#[node]
fn flee(at: &mut i32, #[local] strides: &mut u32, #[world] world: &mut World) -> Status {
    *at += if *at < world.wolf { -4 } else { 4 };
    *strides += 1;
    if *strides < 6 {
        return Status::Running;
    }
    world.escapes += 1;
    Status::Success
}

#[node]
fn find_bush(home: i32) -> i32 {
    home + 5 + home % 20
}

#[node]
fn walk(to: i32, at: &mut i32) -> Status {
    *at += (to - *at).clamp(-2, 2);
    if *at == to { Status::Success } else { Status::Running }
}

#[node]
fn deliver(tired: &mut u32, #[world] world: &mut World) {
    world.berries += 1;
    *tired += 1;
}

#[node]
fn wake(tired: &mut u32) {
    *tired = 0;
}

/// Earlier branches are tried on every frame, and halt a later one when they apply.
fn villager() -> impl Node<Villager> {
    tree! { <Villager>
        reactive_selector {
            #[id("danger")]
            sequence { sees_wolf(at), flee(&mut at) },
            #[id("rest")]
            sequence {
                check(|s| s.tired >= 2),
                wait(duration = Duration::from_secs(4)),
                wake(&mut tired),
            },
            #[id("work")]
            sequence {
                find_bush(home) -> bush,
                #[id("walk_out")]
                walk(to: bush, &mut at),
                #[id("pick")]
                wait(duration = Duration::from_secs(2)),
                #[id("walk_home")]
                walk(to: home, &mut at),
                deliver(&mut tired),
            },
        }
    }
}

fn main() {
    let (clock, mut world) = (ManualClock::new(), World::default());
    let spawn = |index| {
        let home = index % ROAD;
        let state = Villager { at: home, home, bush: None, tired: 0 };
        Runner::new(villager(), state).clock(clock.clone())
    };
    let mut runners: Vec<_> = (0..VILLAGERS).map(spawn).collect();

    let start = Instant::now();
    for frame in 1..=FRAMES {
        clock.advance(FRAME);
        world.wolf += 6;
        for runner in &mut runners {
            runner.tick_with(&mut world);
        }
        if frame % 15 == 0 {
            println!("{:>4?}  villager 351: {:?}", FRAME * frame, runners[351].running());
        }
    }
    let elapsed = start.elapsed();

    let mut doing = BTreeMap::new();
    for path in runners.iter().flat_map(Runner::running) {
        *doing.entry(path).or_insert(0) += 1;
    }
    println!("\nAfter {:?} of game time:", FRAME * FRAMES);
    for (path, count) in doing {
        println!("{count:>6}  {path}");
    }
    println!("{} berries brought home, {} escapes from the wolf", world.berries, world.escapes);
    println!("{VILLAGERS} runners, {:.1?} a frame", elapsed / FRAMES);
}
