//! A dead letter repeats nothing that was finished for other mail, and the next mail does not get its results.

use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::swarm::{Inbox, Spawn, SwarmBuilder};
use jianmu::{BoxError, RequestKind};
use tokio::time::{sleep, timeout};

use super::trials::{Books, SECOND, Story, World, charge};

const STORY: Story = Story { others: &[], mail: &[1, 2, 4, 3], preempts: false };

/// Refuses even invoices, and charges the others.
async fn pay(invoice: u32, world: &World, cx: &Ctx) -> Result<(), BoxError> {
    if invoice.is_multiple_of(2) {
        return Err("refused".into());
    }
    Ok(world.charge(invoice, cx).await?)
}

#[node]
async fn next(cx: &Ctx) -> Result<u32, BoxError> {
    Ok(cx.receive().await?.payload()?)
}

#[tokio::test(start_paused = true)]
async fn the_mail_after_a_dead_letter_is_new_work_in_a_loop_that_serves() {
    #[role]
    async fn top(#[bind] world: &World, inbox: &Inbox<u32>) -> Result<(), BoxError> {
        loop {
            let order = inbox.receive().await?.message;
            world.charge(7, inbox).await?;
            match order {
                1 => {}
                3 => return Ok(()),
                _ => return Err("refused".into()),
            }
        }
    }
    let builder = |world: &World| Swarm::builder().roles(roles![top(world = world.clone())]);
    STORY.assert_charges(builder, &[7; 4]).await;

    let builder = |world: &World| {
        Swarm::builder().roles(super::trials::top(world, |world| {
            tree! { <Books> repeat(2) { sequence {
                next() -> invoice, charge(invoice = 7, world = world), check(|s| s.invoice % 2 == 1),
            } } }
        }))
    };
    STORY.assert_charges(builder, &[7; 4]).await;
}

/// Sends the mail 1, 2 and 3, and gives the `answer` to the one question that follows, which is about the effect `name`.
/// Asserts that these `charges` are made.
async fn assert_asks(
    builder: impl Fn(&World) -> SwarmBuilder,
    name: &str,
    answer: Answer,
    charges: &[&str],
) {
    for is_stored in [false, true] {
        let world = World::default();
        let mut builder = builder(&world).roles(roles![slow_bank(world = world.clone())]);
        if is_stored {
            builder = builder.attach(Memory::new(), "s");
        }
        let story = Story { others: &["slow_bank"], mail: &[1, 2, 3], ..STORY };
        let mut swarm = story.begin(builder.clone()).await;
        sleep(9 * SECOND).await;
        if is_stored {
            drop(swarm);
            swarm = builder.start().await.unwrap();
            sleep(SECOND).await;
        }
        let [(asker, request)] = swarm.requests().await.unwrap().try_into().unwrap();
        assert_eq!((request.kind(), request.name()), (RequestKind::Decision, name));
        assert!(request.note().contains("dead letter"), "{}", request.note());
        asker.resolve(request.id(), answer.clone()).await.unwrap();
        sleep(600 * SECOND).await;
        assert_eq!(world.charges.lines(), charges, "{answer:?}, stored: {is_stored}");
        assert!(swarm.requests().await.unwrap().is_empty());
    }
}

/// Charges each invoice after a minute, and replies if it is asked to.
#[role]
async fn slow_bank(#[bind] world: &World, inbox: &Inbox<u32, ()>) -> Result<(), BoxError> {
    loop {
        let received = inbox.receive().await?;
        sleep(60 * SECOND).await;
        world.charge(received.message, inbox).await?;
        if received.mail.is_request() {
            inbox.reply(&received.mail, ()).await?;
        }
    }
}

fn same_work() -> Answer {
    Answer::Value(().into())
}

#[tokio::test(start_paused = true)]
async fn the_host_says_whether_a_step_was_for_the_dead_letter() {
    #[role]
    async fn top(#[bind] world: &World, inbox: &Inbox<u32>) -> Result<(), BoxError> {
        for invoice in [inbox.receive().await?.message, inbox.receive().await?.message] {
            pay(invoice, world, inbox).await?;
        }
        Ok(())
    }
    let builder = |world: &World| Swarm::builder().roles(roles![top(world = world.clone())]);
    assert_asks(builder, "charge", same_work(), &["1", "3"]).await;
    assert_asks(builder, "charge", Answer::Approve, &["1", "1", "3"]).await;
    assert_asks(builder, "charge", Answer::Deny("no".into()), &["1"]).await;
}

#[tokio::test(start_paused = true)]
async fn ignored_mail_makes_no_send_be_skipped() {
    #[role]
    async fn top(inbox: &Inbox<u32>) -> Result<(), BoxError> {
        let cx: &Ctx = inbox;
        inbox.receive().await?;
        let order = inbox.receive().await?.message;
        cx.send("slow_bank", 7).await?;
        if order == 2 { Err("refused".into()) } else { Ok(()) }
    }
    let builder = |_: &World| Swarm::builder().roles(roles![top]);
    assert_asks(builder, "send", Answer::Approve, &["7", "7"]).await;
    assert_asks(builder, "send", Answer::Deny("no".into()), &["7"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_request_with_no_reply_yet_is_not_sent_again() {
    #[role]
    async fn top(#[bind] world: &World, inbox: &Inbox<u32>) -> Result<(), BoxError> {
        let cx: &Ctx = inbox;
        let first = inbox.receive().await?.message;
        let second = inbox.receive().await?.message;
        let limit = if second == 2 { SECOND } else { 300 * SECOND };
        timeout(limit, cx.request::<()>("slow_bank", first)).await??;
        pay(second, world, cx).await
    }
    let builder = |world: &World| Swarm::builder().roles(roles![top(world = world.clone())]);
    assert_asks(builder, "request", same_work(), &["1", "3"]).await;
}

#[tokio::test(start_paused = true)]
async fn an_attached_child_lives_until_the_host_says_that_it_was_for_the_dead_letter() {
    #[role]
    async fn top(#[bind] world: &World, inbox: &Inbox<u32>) -> Result<(), BoxError> {
        let cx: &Ctx = inbox;
        let first = inbox.receive().await?.message;
        let second = inbox.receive().await?.message;
        let child = cx.spawn_with(Spawn::new("slow_payer", first).id("child").attached()).await?;
        pay(second, world, cx).await?;
        Ok(child.join().await?)
    }
    #[role]
    async fn slow_payer(invoice: u32, #[bind] world: &World, cx: &Ctx) -> Result<(), BoxError> {
        world.charge(invoice * 10, cx).await?;
        sleep(60 * SECOND).await;
        pay(invoice, world, cx).await
    }
    let builder = |world: &World| {
        Swarm::builder()
            .roles(roles![top(world = world.clone()), slow_payer(world = world.clone())])
    };
    assert_asks(builder, "spawn", same_work(), &["10", "3", "1"]).await;
}

#[tokio::test(start_paused = true)]
async fn the_records_of_old_dead_letters_are_forgotten() {
    #[role]
    async fn top(#[bind] world: &World, inbox: &Inbox<u32>) -> Result<(), BoxError> {
        inbox.receive().await?;
        inbox.step("open the books", async |_| Ok::<_, BoxError>(())).await?;
        world.charge(inbox.receive().await?.message, inbox).await?;
        Err("refused".into())
    }
    let world = World::default();
    let builder = Swarm::builder().roles(roles![top(world = world.clone())]).max_deliveries(1);
    let swarm = Story::default().begin(builder).await;
    for invoice in (0..=101).chain([1, 3]) {
        swarm.send("top", invoice).await.unwrap();
    }
    sleep(600 * SECOND).await;
    let [(_, request)] = swarm.requests().await.unwrap().try_into().unwrap();
    assert_eq!((request.details().as_u64(), world.charges.lines().len()), (Some(3), 102));
}

#[tokio::test(start_paused = true)]
async fn an_idempotent_step_that_the_host_has_run_again_gets_a_new_idempotency_key() {
    #[role]
    async fn top(#[bind] world: &World, cx: &Ctx) -> Result<(), BoxError> {
        let charge = async |key: String| {
            world.charges.add(key);
            Ok::<_, BoxError>(())
        };
        cx.step("charge", charge).idempotent().await?;
        let shipped = cx.step("ship", async |_| world.fail_once("ship")).await;
        if shipped.is_err() {
            cx.step("refund", async |_| Ok::<_, BoxError>(())).await?;
        }
        Ok(shipped?)
    }
    let world = World::default();
    let builder = Swarm::builder().roles(roles![top(world = world.clone())]);
    let swarm = Story::default().begin(builder).await;
    sleep(SECOND).await;
    let [(asker, request)] = swarm.requests().await.unwrap().try_into().unwrap();
    asker.resolve(request.id(), Answer::Approve).await.unwrap();
    asker.join::<()>().await.unwrap();
    let [first, second] = world.charges.lines().try_into().unwrap();
    assert_ne!(first, second);
}
