//! Another attempt at a request that has been sent, and not answered yet.

use jianmu::BoxError;
use jianmu::nodes::wait;
use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::swarm::{Inbox, Spawn, SwarmBuilder, SwarmError, receive_mail, request_reply};
use tokio::time::{sleep, timeout};

use super::trials::{Books, SECOND, Story, World, top};
use super::{dead_letters, named};

/// Charges each invoice, and replies with it after two and a half seconds.
#[role]
async fn desk(inbox: &Inbox<u32, u32>, #[bind] world: &World, cx: &Ctx) -> Result<(), BoxError> {
    loop {
        let received = inbox.receive().await?;
        world.charge(received.message, cx).await?;
        sleep(SECOND * 5 / 2).await;
        if received.message == 13 {
            world.fail_once("the desk")?;
        }
        inbox.reply(&received.mail, received.message).await?;
    }
}

fn builder(world: &World) -> SwarmBuilder {
    Swarm::builder().roles(roles![desk(world = world.clone())]).max_deliveries(1)
}

const WITH_DESK: Story = Story { others: &["desk"], mail: &[], preempts: false };

#[node]
async fn ask(about: u32, cx: &Ctx) -> Result<u32, SwarmError> {
    cx.request("desk", about).await
}

#[role]
async fn asker(about: u32, cx: &Ctx) -> Result<u32, SwarmError> {
    cx.request("desk", about).await
}

#[node]
fn count(round: &mut u32) {
    *round += 1;
}

type Tree = fn(World) -> BoxNode<Books>;

async fn assert_answered(story: Story, tree: Tree, charges: &[u32]) {
    let ends = story.assert_charges(|world| builder(world).roles(top(world, tree)), charges).await;
    assert!(ends.iter().all(|books| books["invoice"] == charges[0]), "{ends:?}");
}

#[tokio::test(start_paused = true)]
async fn a_retry_or_a_restart_waits_for_the_same_reply() {
    let trees: [Tree; 4] = [
        |_| tree! { <Books> retry(9) { timeout(SECOND) { ask(about = 7) -> invoice } } }.boxed(),
        |_| {
            tree! { <Books> retry(9) { timeout(SECOND) { request_reply(agent = "desk", payload = 7) -> invoice } } }.boxed()
        },
        |_| tree! { <Books> timeout(2 * SECOND) { ask(about = 7) -> invoice } }.boxed(),
        // The reply comes between two attempts.
        |_| {
            tree! { <Books> retry(2) { sequence { wait(duration = 3 * SECOND), timeout(SECOND) { ask(about = 7) -> invoice } } } }.boxed()
        },
    ];
    for tree in trees {
        assert_answered(WITH_DESK, tree, &[7]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_guard_that_takes_mail_leaves_the_reply_to_the_halted_branch() {
    let tree: Tree = |_| {
        tree! { <Books> #[shared(round)] parallel {
            sequence { wait(duration = SECOND), count(&mut round), wait(duration = 3 * SECOND), count(&mut round) },
            reactive_selector {
                reactive_sequence { check(|s| s.round == 1), receive_mail() -> mail },
                ask(about = 7) -> invoice,
            },
        } }
        .boxed()
    };
    assert_answered(WITH_DESK, tree, &[7]).await;
}

#[tokio::test(start_paused = true)]
async fn a_preempted_agent_waits_for_the_same_reply() {
    #[role]
    async fn top(cx: &Ctx) -> Result<u32, SwarmError> {
        let invoice: u32 = cx.receive().await?.payload().unwrap();
        cx.request("desk", invoice).await
    }
    let story = Story { mail: &[7], preempts: true, ..WITH_DESK };
    story.assert_charges(|world| builder(world).roles(roles![top]), &[7]).await;
    assert_answered(story, |_| tree! { <Books> ask(about = 7) -> invoice }.boxed(), &[7]).await;
}

#[tokio::test(start_paused = true)]
async fn the_next_child_of_a_role_leaf_gets_the_reply_to_the_earlier_child() {
    let trees: [Tree; 2] = [
        |_| tree! { <Books> retry(9) { timeout(SECOND) { asker(about = 7) -> invoice } } }.boxed(),
        |_| {
            tree! { <Books> retry(2) { sequence { wait(duration = 3 * SECOND), timeout(SECOND) { asker(about = 7) -> invoice } } } }.boxed()
        },
    ];
    for tree in trees {
        assert_answered(WITH_DESK, tree, &[7]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_has_become_a_dead_letter_is_sent_again() {
    let trees: [Tree; 3] = [
        |_| tree! { <Books> retry(2) { ask(about = 13) -> invoice } }.boxed(),
        |_| {
            tree! { <Books> retry(20) { timeout(SECOND) { asker(about = 13) -> invoice } } }.boxed()
        },
        // The refusal comes between two attempts.
        |_| {
            tree! { <Books> retry(2) { sequence {
                count(&mut round),
                race {
                    ask(about = 13) -> invoice,
                    sequence { wait(duration = SECOND), if round > 1 { wait(duration = 99 * SECOND) } },
                },
                wait(duration = 9 * SECOND),
                check(|s| s.round == 2),
            } } }
            .boxed()
        },
    ];
    for tree in trees {
        assert_answered(WITH_DESK, tree, &[13, 13]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_is_sent_again_if_its_recipient_has_ended() {
    let tree: Tree = |_| {
        tree! { <Books> retry(3) { sequence { wait(duration = 3 * SECOND), timeout(SECOND) { ask(about = 7) -> invoice } } } }.boxed()
    };
    for is_stored in [false, true] {
        let world = World::default();
        let mut builder = builder(&world).roles(top(&world, tree));
        if is_stored {
            builder = builder.attach(Memory::new(), "s");
        }
        let swarm = WITH_DESK.begin(builder).await;
        sleep(5 * SECOND).await;
        swarm.agent("desk").await.unwrap().unwrap().kill().await.unwrap();
        named(&swarm, "desk", "desk").await;
        let books: Books = swarm.agent("top").await.unwrap().unwrap().join().await.unwrap();
        assert_eq!((books.invoice, world.charges.lines().len()), (7, 2));
        assert_eq!(dead_letters(&swarm).await.len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_waits_for_room_arrives_once() {
    let tree: Tree =
        |_| tree! { <Books> retry(20) { timeout(SECOND) { ask(about = 7) -> invoice } } }.boxed();
    for is_stored in [false, true] {
        let world = World::default();
        let mut builder = builder(&world).roles(top(&world, tree)).mailbox_capacity(1);
        if is_stored {
            builder = builder.attach(Memory::new(), "s");
        }
        let swarm = builder.start().await.unwrap();
        let desk = swarm.spawn_with(Spawn::new("desk", ()).id("desk")).await.unwrap();
        desk.pause().await.unwrap();
        swarm.send("desk", 1).await.unwrap();
        let top = named(&swarm, "top", "top").await;
        sleep(SECOND * 5 / 2).await;
        desk.resume().await.unwrap();
        top.join::<Books>().await.unwrap();
        sleep(9 * SECOND).await;
        assert_eq!(world.charges.lines(), ["1", "7"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_is_ordinary_mail_once_its_work_has_ended() {
    #[role]
    async fn top(cx: &Ctx) -> Result<u32, BoxError> {
        let _ = timeout(SECOND, cx.request::<u32>("desk", 7)).await;
        Ok(cx.receive().await?.payload()?)
    }
    WITH_DESK.assert_charges(|world| builder(world).roles(roles![top]), &[7]).await;
}

#[tokio::test(start_paused = true)]
async fn new_work_sends_its_request_again() {
    let tree: Tree = |_| {
        tree! { <Books> sequence {
            force_success { retry(2, afresh) { timeout(SECOND) { ask(about = 7) -> invoice } } },
            receive_mail() -> mail,
        } }
        .boxed()
    };
    WITH_DESK.assert_charges(|world| builder(world).roles(top(world, tree)), &[7, 7]).await;
}
