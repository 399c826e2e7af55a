//! Another attempt at a tree that has received several pieces of mail.

use jianmu::BoxError;
use jianmu::nodes::wait;
use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::swarm::{Mail, receive_mail};
use tokio::time::sleep;

use super::dead_letters;
use super::trials::{Books, SECOND, Story, World, charge, stumble, top};

#[node]
async fn next_invoice(cx: &Ctx) -> Result<u32, BoxError> {
    Ok(cx.receive().await?.payload()?)
}

#[node]
fn read(mail: &Mail) -> Option<u32> {
    mail.payload().ok()
}

/// Charges `count` invoices, and gives the last.
#[node]
async fn charge_next(count: u32, world: &World, cx: &Ctx) -> Result<u32, BoxError> {
    let mut invoice = 0;
    for _ in 0..count {
        invoice = cx.receive().await?.payload()?;
        world.charge(invoice, cx).await?;
    }
    Ok(invoice)
}

type Tree = fn(World) -> BoxNode<Books>;

/// Asserts that each tree charges the invoices 1 and 2, and leaves 3.
async fn assert_charge_two(trees: &[Tree]) {
    for (tree, preempts) in trees.iter().flat_map(|tree| [(*tree, false), (*tree, true)]) {
        let story = Story { mail: &[1, 2, 3], preempts, ..Story::default() };
        story.assert_charges(|world| Swarm::builder().roles(top(world, tree)), &[1, 2]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn each_node_gets_its_own_mail_again() {
    assert_charge_two(&[
        |world| {
            tree! { <Books> sequence {
                next_invoice() -> invoice, charge(invoice, world = world.clone()),
                next_invoice() -> invoice, charge(invoice, world = world.clone()),
                wait(duration = 2 * SECOND), stumble(invoice, at = 2, world = world),
            } }
            .boxed()
        },
        |world| {
            tree! { <Books> retry(2) { sequence {
                next_invoice() -> invoice, charge(invoice, world = world.clone()),
                next_invoice() -> invoice, charge(invoice, world = world.clone()),
                wait(duration = 2 * SECOND), stumble(invoice, at = 2, world = world),
            } } }
            .boxed()
        },
        |world| {
            tree! { <Books> sequence {
                charge_next(count = 2, world = world.clone()) -> invoice,
                wait(duration = 2 * SECOND), stumble(invoice, at = 2, world = world),
            } }
            .boxed()
        },
    ])
    .await;
}

#[node]
async fn poll_for_invoice(cx: &Ctx) -> Result<u32, BoxError> {
    loop {
        if let Some(mail) = cx.receive_within(SECOND).await? {
            return Ok(mail.payload()?);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn mail_that_came_after_some_timeouts_comes_at_once_in_the_next_attempt() {
    let tree: Tree = |world| {
        tree! { <Books> retry(2) { sequence {
            poll_for_invoice() -> invoice, stumble(invoice, at = 1, world = world.clone()), charge(invoice, world = world),
        } } }
        .boxed()
    };
    for is_stored in [false, true] {
        let world = World::default();
        let mut builder = Swarm::builder().roles(top(&world, tree));
        if is_stored {
            builder = builder.attach(Memory::new(), "s");
        }
        let swarm = Story::default().begin(builder).await;
        sleep(SECOND * 5 / 2).await;
        for invoice in [1, 2] {
            swarm.send("top", invoice).await.unwrap();
        }
        sleep(9 * SECOND).await;
        assert_eq!(world.charges.lines(), ["1"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_gives_each_round_its_own_mail() {
    assert_charge_two(&[
        |world| {
            tree! { <Books> repeat(2) { sequence {
                receive_mail() -> mail, read(mail) -> invoice, charge(invoice, world = world.clone()),
                wait(duration = SECOND * 3 / 4), stumble(invoice, at = 2, world = world),
            } } }
            .boxed()
        },
        |world| {
            tree! { <Books> sequence { round = 0, while round < 2 { sequence {
                receive_mail() -> mail, read(mail) -> invoice, charge(invoice, world = world.clone()),
                wait(duration = SECOND * 3 / 4), stumble(invoice, at = 2, world = world), round = round + 1,
            } } } }
            .boxed()
        },
        |world| {
            tree! { <Books> sequence { round = 0, while round < 2 { sequence {
                next_invoice() -> invoice, charge(invoice, world = world.clone()),
                wait(duration = SECOND * 3 / 4), stumble(invoice, at = 2, world = world), round = round + 1,
            } } } }
            .boxed()
        },
        // With no reset, the loop goes on where it was.
        |world| {
            tree! { <Books> while round < 2 { sequence {
                receive_mail() -> mail, read(mail) -> invoice, charge(invoice, world = world.clone()),
                wait(duration = SECOND * 3 / 4), stumble(invoice, at = 2, world = world), round = round + 1,
            } } }
            .boxed()
        },
        // The failure comes between two pieces of mail.
        |world| {
            tree! { <Books> while round < 2 { sequence {
                wait(duration = SECOND * 3 / 4), stumble(invoice, at = 1, world = world.clone()),
                next_invoice() -> invoice, charge(invoice, world = world), round = round + 1,
            } } }
            .boxed()
        },
        // The failure comes after the loop.
        |world| {
            tree! { <Books> sequence {
                repeat(2) { sequence { next_invoice() -> invoice, charge(invoice, world = world.clone()) } },
                wait(duration = 2 * SECOND), stumble(invoice, at = 2, world = world),
            } }
            .boxed()
        },
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_node_that_has_had_very_much_mail_goes_on_with_the_mail_in_hand() {
    #[node]
    async fn serve(world: &World, cx: &Ctx) -> Result<(), BoxError> {
        loop {
            let invoice = cx.receive().await?.payload()?;
            world.charge(invoice, cx).await?;
            if invoice == 10_005 {
                world.fail_once("the node")?;
            }
        }
    }
    let world = World::default();
    let role = top(&world, |world| tree! { <Books> serve(world = world) });
    let swarm = Story::default().begin(Swarm::builder().roles(role)).await;
    for invoice in 0..10_010 {
        swarm.send("top", invoice).await.unwrap();
    }
    sleep(9 * SECOND).await;
    assert_eq!(world.charges.lines().len(), 10_010);
}

#[tokio::test(start_paused = true)]
async fn a_round_whose_mail_is_a_dead_letter_takes_the_next_mail() {
    let tree: Tree = |world| {
        tree! { <Books> repeat(2) { sequence {
            next_invoice() -> invoice, check(|s| s.invoice != 2), charge(invoice, world = world),
        } } }
        .boxed()
    };
    let story = Story { mail: &[1, 2, 3, 4], ..Story::default() };
    story.assert_charges(|world| Swarm::builder().roles(top(world, tree)), &[1, 3]).await;
}

#[tokio::test(start_paused = true)]
async fn a_tree_that_loops_for_ever_keeps_a_bounded_journal() {
    let trees: [Tree; 3] = [
        |world| {
            tree! { <Books> repeat_forever { sequence {
                next_invoice() -> invoice, charge(invoice, world = world.clone()), stumble(invoice, at = 50, world = world),
            } } }
            .boxed()
        },
        |world| {
            tree! { <Books> sequence { is_done = false, while !is_done { sequence {
                receive_mail() -> mail, read(mail) -> invoice, charge(invoice, world = world.clone()),
                stumble(invoice, at = 50, world = world), is_done = invoice == 999,
            } } } }
            .boxed()
        },
        |world| {
            tree! { <Books> while !is_done { sequence {
                next_invoice() -> invoice, charge(invoice, world = world.clone()),
                stumble(invoice, at = 50, world = world), is_done = invoice == 999,
            } } }
            .boxed()
        },
    ];
    for (index, tree) in trees.into_iter().enumerate() {
        let (world, store) = (World::default(), Memory::new());
        let builder = Swarm::builder().roles(top(&world, tree)).attach(store.clone(), "s");
        let swarm = Story::default().begin(builder).await;
        for invoice in 0..100 {
            swarm.send("top", invoice).await.unwrap();
        }
        sleep(99 * SECOND).await;
        assert_eq!((world.charges.lines().len(), dead_letters(&swarm).await.len()), (100, 0));
        let run = swarm.agent("top").await.unwrap().unwrap().run_id().unwrap();
        swarm.close().await;
        let size = super::rounds::size_of(&run, &store).await;
        assert!(size < 5000, "tree {index} has {size} bytes");
    }
}

#[tokio::test(start_paused = true)]
async fn mail_that_was_collected_for_a_time_comes_again_after_a_restart() {
    #[derive(State, Default, serde::Serialize, serde::Deserialize)]
    struct Window {
        batch: Vec<String>,
        tries: u32,
    }
    #[node]
    fn add(mail: &jianmu::swarm::Mail, batch: &mut Vec<String>) {
        batch.extend(mail.payload().ok());
    }
    #[node]
    fn fail_once(batch: &[String], tries: &mut u32) -> bool {
        std::mem::replace(tries, 1) > 0 || batch.is_empty()
    }
    let role = || {
        jianmu::swarm::Role::tree("clerk", |()| {
            let tree = tree! { <Window> sequence {
                batch = vec![],
                force_success { timeout(std::time::Duration::from_secs(1)) { repeat_forever {
                    sequence { let mail: jianmu::swarm::Mail; jianmu::swarm::receive_mail() -> mail, add(mail, &mut batch) }
                } } },
                fail_once(batch, &mut tries),
            } };
            Runner::new(tree, Window::default())
        })
    };
    for (swarm, _) in super::attempts::both(|_| Swarm::builder().roles(role())).await {
        let clerk = super::named(&swarm, "clerk", "clerk").await;
        for text in ["a", "b"] {
            swarm.send("clerk", text).await.unwrap();
        }
        assert_eq!(clerk.join::<Window>().await.unwrap().batch, ["a", "b"]);
    }
}
