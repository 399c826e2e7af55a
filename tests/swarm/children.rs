//! Another attempt at the work that has spawned an attached child.

use jianmu::nodes::wait;
use jianmu::prelude::*;
use jianmu::swarm::{Inbox, Restart, Role, Spawn, SwarmBuilder, join_agent};
use jianmu::{BoxError, RequestKind};
use tokio::time::sleep;

use super::trials::{Books, SECOND, Story, World, charge, stumble, top};
use super::{deaf, failure, ids};

/// Charges the invoice 7, and takes two seconds more. `trouble` says what goes wrong for the first child.
#[role]
async fn biller(trouble: String, #[bind] world: &World, cx: &Ctx) -> Result<u32, BoxError> {
    world.charge(7, cx).await?;
    if trouble == "hangs in a step" {
        cx.step("ship", |_| std::future::pending::<Result<(), String>>()).await?;
    }
    sleep(2 * SECOND).await;
    if trouble == "fails" {
        world.fail_once("the child")?;
    }
    Ok(7)
}

fn billing(world: &World) -> SwarmBuilder {
    let biller = roles![biller(world = world.clone())].restart(Restart::never());
    Swarm::builder().roles(biller)
}

/// Parents that are functions.
mod functions {
    use super::*;

    /// Spawns a child and joins it. It fails once, `when` it has come that far.
    #[role]
    pub async fn top(
        #[bind] order: &Spawn,
        #[bind] when: &String,
        #[bind] world: &World,
        cx: &Ctx,
    ) -> Result<u32, BoxError> {
        let child = cx.spawn_with(order.clone().attached()).await?;
        sleep(SECOND).await;
        if when == "killed" && world.fail_once("the kill").is_err() {
            child.kill().await?;
        }
        if when == "spawned" || when == "killed" {
            world.fail_once("the parent")?;
        }
        let invoice = child.join().await?;
        if when == "joined" {
            world.fail_once("the parent")?;
        }
        Ok(invoice)
    }

    pub fn parent(order: Spawn, when: &str, world: &World) -> SwarmBuilder {
        billing(world).roles(roles![top(
            order = order,
            when = when.to_owned(),
            world = world.clone()
        )])
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_or_a_preemption_repeats_no_charge_of_a_child() {
    for when in ["joined", "spawned", "killed"] {
        for (id, preempts) in [("", false), ("child", false), ("", true)] {
            let builder =
                |world: &World| functions::parent(Spawn::new("biller", "").id(id), when, world);
            Story { preempts, ..Story::default() }.assert_charges(builder, &[7]).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_child_takes_over_from_one_that_has_failed() {
    for id in ["", "child"] {
        let builder =
            |world: &World| functions::parent(Spawn::new("biller", "fails").id(id), "", world);
        Story::default().assert_charges(builder, &[7]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_unknown_outcome_moves_to_the_new_child() {
    for is_stored in [false, true] {
        let world = World::default();
        let mut builder =
            functions::parent(Spawn::new("biller", "hangs in a step"), "killed", &world);
        if is_stored {
            builder = builder.attach(jianmu::store::Memory::new(), "s");
        }
        let swarm = Story::default().begin(builder).await;
        sleep(9 * SECOND).await;
        let [(child, request)] = swarm.requests().await.unwrap().try_into().unwrap();
        assert_eq!((child.id(), request.kind()), ("biller-2", RequestKind::UnknownOutcome));
        child.resolve(request.id(), Answer::Value(().into())).await.unwrap();
        assert_eq!(swarm.agent("top").await.unwrap().unwrap().join::<u32>().await.unwrap(), 7);
        assert_eq!(world.charges.lines(), ["7"]);
    }
}

#[node]
async fn hire(trouble: &str, cx: &Ctx) -> Result<String, BoxError> {
    Ok(cx.spawn_with(Spawn::new("biller", trouble).attached()).await?.id().to_owned())
}

#[tokio::test(start_paused = true)]
async fn a_retry_in_a_tree_repeats_no_charge_of_a_child() {
    let trees: [fn(World) -> BoxNode<Books>; 3] = [
        |world| {
            tree! { <Books> let child: String; retry(3) { sequence {
                hire(trouble = "") -> child, join_agent(agent: child) -> invoice, stumble(invoice, at = 7, world = world),
            } } }.boxed()
        },
        |_| {
            tree! { <Books> let child: String; retry(9) { timeout(SECOND) { sequence {
                hire(trouble = "") -> child, join_agent(agent: child) -> invoice,
            } } } }
            .boxed()
        },
        |_| {
            tree! { <Books> let child: String; retry(3) { sequence {
                hire(trouble = "fails") -> child, join_agent(agent: child) -> invoice,
            } } }
            .boxed()
        },
    ];
    for tree in trees {
        Story::default().assert_charges(|world| billing(world).roles(top(world, tree)), &[7]).await;
    }
}

fn tree_child(world: &World, fails: bool) -> Role {
    let world = world.clone();
    let child = Role::tree("child", move |()| {
        let world = world.clone();
        let tree = tree! { <Books> sequence {
            charge(invoice, world = world), wait(duration = 2 * SECOND), check(move |_| !fails),
        } };
        Runner::new(tree, Books::default())
    });
    child.restart(Restart::never())
}

/// Joins a child that is a tree, and fails once before that.
#[role]
async fn forester(#[bind] world: &World, cx: &Ctx) -> Result<(), BoxError> {
    let child = cx.spawn_with(Spawn::new("child", ()).attached()).await?;
    sleep(SECOND).await;
    world.fail_once("the parent")?;
    child.join::<Books>().await?;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_child_that_is_a_tree_is_never_run_twice() {
    for fails in [false, true] {
        let world = World::default();
        let builder = Swarm::builder().roles(roles![forester(world = world.clone())]);
        let swarm = builder.roles(tree_child(&world, fails)).start().await.unwrap();
        let ending = swarm.spawn("forester", ()).await.unwrap().join::<()>().await;
        assert_eq!((ending.is_err(), world.charges.lines()), (fails, vec!["0".to_owned()]));
    }
}

/// Charges each invoice, and replies with the sum so far.
#[role]
async fn cashier(inbox: &Inbox<u32, u32>, #[bind] world: &World, cx: &Ctx) -> Result<(), BoxError> {
    #[carry]
    let mut sum = 0_u32;
    loop {
        let received = inbox.receive().await?;
        world.charge(received.message, cx).await?;
        sum += received.message;
        inbox.reply(&received.mail, sum).await?;
    }
}

#[tokio::test(start_paused = true)]
async fn a_child_that_is_asked_keeps_its_variables_and_its_mail() {
    #[role]
    async fn top(#[bind] world: &World, cx: &Ctx) -> Result<u32, BoxError> {
        let child = cx.spawn_role_with::<cashier>((), |order| order.attached()).await?;
        child.request(1).await?;
        child.request(2).await?;
        sleep(2 * SECOND).await;
        world.fail_once("the parent")?;
        Ok(child.request(4).await?)
    }
    let builder = |world: &World| {
        Swarm::builder().roles(roles![top(world = world.clone()), cashier(world = world.clone())])
    };
    for preempts in [false, true] {
        let sums = Story { preempts, ..Story::default() }.assert_charges(builder, &[1, 2, 4]).await;
        assert!(sums.iter().all(|sum| sum == 7), "{sums:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_child_with_another_task_takes_the_place_of_the_earlier_one() {
    #[role]
    async fn top(#[bind] world: &World, cx: &Ctx) -> Result<(), BoxError> {
        let planned = world.fail_once("the plan");
        let order = Spawn::new("biller", format!("{planned:?}")).id("child");
        cx.spawn_with(order.attached()).await?;
        planned
    }
    let world = World::default();
    let swarm =
        Story::default().begin(billing(&world).roles(roles![top(world = world.clone())])).await;
    swarm.agent("top").await.unwrap().unwrap().join::<()>().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_ends_the_children_that_were_spawned_for_it() {
    #[role]
    async fn top(cx: &Ctx) -> Result<(), BoxError> {
        cx.spawn_with(Spawn::new("deaf", ()).id("kept").attached()).await?;
        cx.receive().await?;
        cx.spawn_with(Spawn::new("deaf", ()).id("ended").attached()).await?;
        Err("cannot do it".into())
    }
    let story = Story { mail: &[1], ..Story::default() };
    let swarm = story.begin(Swarm::builder().roles(roles![top, deaf])).await;
    sleep(9 * SECOND).await;
    assert_eq!(ids(&swarm).await, ["top", "kept"]);
    assert!(failure(&swarm.agent("ended").await.unwrap().unwrap()).await.contains("killed"));
}
