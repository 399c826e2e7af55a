use jianmu::prelude::*;
use jianmu::swarm::{Inbox, SwarmError};

#[role]
async fn counter(inbox: &Inbox<String, usize>) -> Result<(), SwarmError> {
    loop {
        let received = inbox.receive().await?;
        inbox.reply(&received.mail, received.message).await?;
    }
}

#[role]
fn double(number: u32) -> u32 { number * 2 }

async fn host(swarm: Swarm) -> Result<(usize, u32), SwarmError> {
    let _ = swarm.spawn_role::<countr>(()).await?;
    let doubler = swarm.spawn_role::<double>("two").await?;
    let counter = swarm.spawn_role::<counter>(()).await?;
    counter.send(42).await?;
    let _: String = counter.request("a b".into()).await?;
    let _: String = doubler.join().await?;
    Ok((0, 0))
}

pub fn main() {
    let _ = host;
}
