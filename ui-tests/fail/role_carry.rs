use jianmu::prelude::*;
use jianmu::swarm::SwarmError;

#[role]
async fn summer(cx: &Ctx) -> Result<(), SwarmError> {
    #[carry]
    let mut total = 0;
    let mut count = 0;
    loop {
        let mail = cx.receive().await?;
        total += mail.hops();
        count += 1;
        cx.reply(&mail, total / count).await?;
    }
}

pub fn main() {
    let _ = roles![summer];
}
