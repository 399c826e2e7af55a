//! Roles with their own types. `ui-tests` has the mistakes.

use jianmu::BoxError;
use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::swarm::{Inbox, Received, SwarmError};

use super::{dead_letters, message};

#[role]
async fn counter(inbox: &Inbox<String, usize>) -> Result<(), BoxError> {
    loop {
        let Received { message, mail, .. } = inbox.receive().await?;
        let words =
            inbox.step("count", async |_| Ok::<_, String>(message.split(' ').count())).await?;
        inbox.reply(&mail, words).await?;
    }
}

#[role]
fn scale(number: u32, factor: Option<u32>) -> u32 {
    number * factor.unwrap_or(2)
}

#[role]
async fn lead(text: &str, cx: &Ctx) -> Result<u32, SwarmError> {
    let counter = cx.spawn_role_with::<counter>((), |order| order.attached()).await?;
    let words = counter.request(text.to_owned()).await?;
    cx.spawn_role::<scale>((words as u32, Some(10))).await?.join().await
}

#[tokio::test(start_paused = true)]
async fn tasks_messages_replies_and_results_keep_their_types() {
    let builder = Swarm::builder().roles(roles![counter, scale, lead]);
    for builder in [builder.clone(), builder.attach(Memory::new(), "s")] {
        let swarm = builder.start().await.unwrap();
        assert_eq!(
            swarm.spawn_role::<lead>("a b c".into()).await.unwrap().join().await.unwrap(),
            30
        );

        let counter = swarm.spawn_role_with::<counter>((), |order| order.id("c")).await.unwrap();
        swarm.send("c", 42).await.unwrap();
        counter.send("unanswered".into()).await.unwrap();
        assert_eq!(counter.request("d e".into()).await.unwrap(), 2);
        assert!(dead_letters(&swarm).await[0].contains("the message does not fit"));
        let found = swarm.agent("c").await.unwrap().unwrap();
        assert_eq!(
            message(found.typed::<scale>()),
            "the agent `c` has the role `counter`, and not `scale`"
        );
    }
}
