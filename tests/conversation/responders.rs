//! A swarm's responder, as a conversation.

use std::time::Duration;

use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::swarm::{Role, Spawn};
use jianmu::{EventKind, TurnEnding};
use tokio::time::sleep;

use super::{Echo, answered};

#[tokio::test(start_paused = true)]
async fn a_stop_ends_one_turn_and_the_cut_answer_stays_in_the_chat() {
    for store in [None, Some(Memory::new())] {
        let echo = Echo::new();
        let builder = Swarm::builder().roles(Role::responder("r", Agent::new(echo.clone())));
        let builder = store.into_iter().fold(builder, |it, store| it.attach(store, "s"));
        let swarm = builder.start().await.unwrap();
        let mut events = swarm.events();
        let responder = swarm.spawn_with(Spawn::new("r", ()).id("r")).await.unwrap();
        assert!(!responder.stop_turn().await.unwrap());

        let (reply, has_stopped) = tokio::join!(swarm.request::<String>("r", "a b c"), async {
            sleep(Duration::from_millis(250)).await;
            responder.stop_turn().await.unwrap()
        });
        assert!(has_stopped && reply.unwrap().starts_with("Stopped"));
        let reply = swarm.request::<String>("r", "hi").await.unwrap();
        assert!(reply.ends_with("hi"), "{reply}");
        let cut = &echo.requests()[1][1];
        assert!(cut.is_cut() && cut.text().starts_with("re: Message"), "{cut:?}");

        sleep(Duration::from_secs(1)).await;
        let endings = std::iter::from_fn(|| events.try_recv()).filter_map(|it| match it.kind() {
            EventKind::TurnEnded { ending, .. } => Some(ending.clone()),
            _ => None,
        });
        assert_eq!(Vec::from_iter(endings), [TurnEnding::Stopped, answered(&reply)]);
    }
}

#[tokio::test(start_paused = true)]
async fn mail_that_comes_again_goes_on_with_its_turn() {
    let echo = Echo::new();
    let role = Role::responder("r", Agent::new(echo.clone()));
    let swarm = Swarm::builder().roles(role).attach(Memory::new(), "s").start().await.unwrap();
    let responder = swarm.spawn_with(Spawn::new("r", ()).id("r")).await.unwrap();
    let (reply, _) = tokio::join!(swarm.request::<String>("r", "a b c"), async {
        sleep(Duration::from_millis(250)).await;
        responder.preempt("a test").await.unwrap()
    });
    assert_eq!(reply.unwrap(), "re: Message from the host: a b c");
    assert_eq!(Vec::from_iter(echo.requests().iter().map(Vec::len)), [1, 1]);
}
