//! A dead letter repeats nothing that was finished for other mail, and the next mail does not get its results.

use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::swarm::{Inbox, SwarmBuilder};
use jianmu::{BoxError, RequestKind};
use tokio::time::sleep;

use super::trials::{Books, SECOND, Story, World, charge, top};

const STORY: Story = Story { others: &[], mail: &[1, 2, 4, 3], preempts: false };

/// Refuses even invoices, and charges the others.
async fn pay(invoice: u32, world: &World, cx: &Ctx) -> Result<(), BoxError> {
    if invoice.is_multiple_of(2) {
        return Err("refused".into());
    }
    Ok(world.charge(invoice, cx).await?)
}

#[node]
async fn pay_one(invoice: u32, world: &World, cx: &Ctx) -> Result<(), BoxError> {
    pay(invoice, world, cx).await
}

#[node]
async fn next(cx: &Ctx) -> Result<u32, BoxError> {
    Ok(cx.receive().await?.payload()?)
}

#[tokio::test(start_paused = true)]
async fn a_function_pays_once_for_the_rest_of_its_batch() {
    #[role]
    async fn top(#[bind] world: &World, inbox: &Inbox<u32>) -> Result<(), BoxError> {
        for invoice in [inbox.receive().await?.message, inbox.receive().await?.message] {
            pay(invoice, world, inbox).await?;
        }
        Ok(())
    }
    let builder = |world: &World| Swarm::builder().roles(roles![top(world = world.clone())]);
    STORY.assert_charges(builder, &[1, 3]).await;
}

#[tokio::test(start_paused = true)]
async fn a_tree_pays_once_for_the_rest_of_its_batch() {
    let builder = |world: &World| {
        Swarm::builder().roles(top(world, |world| {
            tree! { <Books> sequence {
                next() -> round, next() -> invoice,
                pay_one(invoice: round, world = world.clone()), pay_one(invoice, world = world),
            } }
        }))
    };
    STORY.assert_charges(builder, &[1, 3]).await;
}

#[role]
async fn bank(#[bind] world: &World, inbox: &Inbox<u32, ()>) -> Result<(), BoxError> {
    loop {
        let received = inbox.receive().await?;
        world.charge(received.message, inbox).await?;
        if received.mail.is_request() {
            inbox.reply(&received.mail, ()).await?;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_send_and_a_request_for_the_rest_of_a_batch_are_made_once() {
    #[role]
    async fn top(inbox: &Inbox<u32>) -> Result<(), BoxError> {
        let cx: &Ctx = inbox;
        for invoice in [inbox.receive().await?.message, inbox.receive().await?.message] {
            if invoice.is_multiple_of(2) {
                return Err("refused".into());
            }
            cx.send("bank", invoice).await?;
            cx.request::<()>("bank", invoice * 10).await?;
        }
        Ok(())
    }
    let builder = |world: &World| Swarm::builder().roles(roles![top, bank(world = world.clone())]);
    Story { others: &["bank"], ..STORY }.assert_charges(builder, &[1, 10, 3, 30]).await;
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

/// Asserts that the mail 1, 2 and 3 leads to one question for the host, and after the `answer` to these `charges`.
async fn assert_asks(builder: impl Fn(&World) -> SwarmBuilder, answer: Answer, charges: &[&str]) {
    for is_stored in [false, true] {
        let world = World::default();
        let mut builder = builder(&world);
        if is_stored {
            builder = builder.attach(Memory::new(), "s");
        }
        let mut swarm = Story { mail: &[1, 2], ..STORY }.begin(builder.clone()).await;
        sleep(9 * SECOND).await;
        if is_stored {
            drop(swarm);
            swarm = builder.start().await.unwrap();
        }
        swarm.send("top", 3).await.unwrap();
        sleep(60 * SECOND).await;
        let [(asker, request)] = swarm.requests().await.unwrap().try_into().unwrap();
        assert_eq!(request.kind(), RequestKind::UnknownOutcome);
        assert!(request.note().contains("dead letter"), "{}", request.note());
        asker.resolve(request.id(), answer.clone()).await.unwrap();
        sleep(9 * SECOND).await;
        assert_eq!(world.charges.lines(), charges, "stored: {is_stored}");
        assert!(swarm.requests().await.unwrap().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn the_host_is_asked_about_a_batch_that_is_carried_between_rounds() {
    #[role]
    async fn top(#[bind] world: &World, inbox: &Inbox<u32>) -> Result<(), BoxError> {
        #[carry]
        let mut batch = Vec::<u32>::new();
        loop {
            batch.push(inbox.receive().await?.message);
            if batch.len() == 2 {
                for invoice in std::mem::take(&mut batch) {
                    pay(invoice, world, inbox).await?;
                }
            }
        }
    }
    let builder = |world: &World| Swarm::builder().roles(roles![top(world = world.clone())]);
    assert_asks(builder, Answer::Value(().into()), &["1", "3"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_loop_that_ignored_its_earlier_mail_skips_no_charge() {
    #[role]
    async fn top(#[bind] world: &World, inbox: &Inbox<u32>) -> Result<(), BoxError> {
        let mut seen = 0;
        loop {
            let order = inbox.receive().await?.message;
            seen += 1;
            if seen > 1 {
                world.charge(7, inbox).await?;
                pay(order, world, inbox).await?;
            }
        }
    }
    let builder = |world: &World| Swarm::builder().roles(roles![top(world = world.clone())]);
    assert_asks(builder, Answer::Approve, &["7", "7", "3"]).await;
}

#[tokio::test(start_paused = true)]
async fn the_host_is_asked_about_a_batch_that_a_tree_keeps_in_its_state() {
    let builder = |world: &World| {
        Swarm::builder().roles(top(world, |world| {
            tree! { <Books> repeat_forever { sequence {
                next() -> invoice,
                if round == 0 { round = invoice } else { sequence {
                    pay_one(invoice: round, world = world.clone()), pay_one(invoice, world = world),
                } },
            } } }
        }))
    };
    assert_asks(builder, Answer::Value(().into()), &["1", "3"]).await;
}

#[role]
async fn payer(invoice: u32, #[bind] world: &World, cx: &Ctx) -> Result<(), BoxError> {
    pay(invoice, world, cx).await
}

#[tokio::test(start_paused = true)]
async fn a_role_leaf_pays_once_for_the_rest_of_its_batch() {
    let builder = |world: &World| {
        Swarm::builder().roles(top(world, |world| {
            tree! { <Books> sequence {
                next() -> round, next() -> invoice,
                payer(invoice: round, world = world.clone()), payer(invoice, world = world),
            } }
        }))
    };
    STORY.assert_charges(builder, &[1, 3]).await;
}
