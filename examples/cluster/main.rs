//! One swarm in several processes, on PostgreSQL, with its mail there or on NATS. `run.sh` starts it all, and
//! kills workers.
//!
//! Senders number their messages, and clerks write each into a plain file, which would show a repeat.
//! `cluster work FOLDER` hosts agents. `cluster watch FOLDER` hosts none, and waits for the end.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use jianmu::BoxError;
use jianmu::prelude::*;
use jianmu::store::{Nats, Postgres};
use jianmu::swarm::{Mail, Role, Spawn, SwarmBuilder, receive_mail};
use serde::{Deserialize, Serialize};

const PAIRS: u32 = 10;
const MESSAGES_EACH: u32 = 1000;

#[derive(State, Default, Serialize, Deserialize)]
struct Sender {
    sent: u32,
}

/// Sends to each clerk in turn.
#[node]
async fn send_next(sent: &mut u32, cx: &Ctx) -> Result<(), BoxError> {
    let message = format!("{}:{sent}", cx.me()?.id());
    cx.send(format!("clerk{}", *sent % PAIRS), message).await?;
    *sent += 1;
    Ok(())
}

#[derive(State, Default, Serialize, Deserialize)]
struct Clerk {
    mail: Option<Mail>,
}

/// Appending is not idempotent, so a kill in the middle leaves a question for `settle_doubts`.
#[node]
async fn record(mail: &Mail, file: &Path, cx: &Ctx) -> Result<(), BoxError> {
    let message: String = mail.payload()?;
    let append = async |key| {
        let mut file = fs::File::options().create(true).append(true).open(file)?;
        file.write_all(format!("{message} {key}\n").as_bytes())
    };
    Ok(cx.step("record", append).await?)
}

async fn join(swarm: SwarmBuilder) -> Result<Swarm, BoxError> {
    let store = Postgres::connect(&env::var("DATABASE_URL")?).await?;
    let swarm = match env::var("NATS_URL") {
        Ok(url) => swarm.attach_apart(store, Nats::connect(&url).await?, "post"),
        Err(_) => swarm.attach(store, "post"),
    };
    Ok(swarm.clustered().mailbox_capacity(64).start().await?)
}

async fn work(folder: PathBuf) -> Result<(), BoxError> {
    let sender = Role::tree("sender", |()| {
        Runner::new(
            tree! { <Sender> repeat(MESSAGES_EACH) { send_next(&mut sent) } },
            Sender::default(),
        )
    });
    let clerk = Role::tree("clerk", move |()| {
        let tree = tree! { <Clerk>
            repeat_forever {
                sequence { receive_mail() -> mail, record(mail, file = folder.join("handled")) }
            }
        };
        Runner::new(tree, Clerk::default())
    });
    let swarm = join(Swarm::builder().roles(sender).roles(clerk)).await?;
    for role in ["clerk", "sender"] {
        for number in 0..PAIRS {
            let order = Spawn::new(role, ()).id(format!("{role}{number}"));
            swarm.spawn_with(order.or_existing()).await?;
        }
    }
    tokio::signal::ctrl_c().await?;
    swarm.close().await;
    Ok(())
}

/// Tells each clerk whether the append that a kill interrupted had happened.
async fn settle_doubts(swarm: &Swarm, folder: &Path) -> Result<(), BoxError> {
    loop {
        for (clerk, request) in swarm.requests().await? {
            let handled = fs::read_to_string(folder.join("handled")).unwrap_or_default();
            let answer = match handled.contains(&format!(" {}\n", request.idempotency_key())) {
                true => Answer::Value(().into()),
                false => Answer::Approve,
            };
            clerk.resolve(request.id(), answer).await?;
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// Lists what the senders say that they sent, once they have all ended.
async fn list_sent(swarm: &Swarm, folder: &Path) -> Result<(), BoxError> {
    let mut list = String::new();
    for id in (0..PAIRS).map(|number| format!("sender{number}")) {
        let sender = loop {
            match swarm.agent(&id).await? {
                Some(sender) => break sender,
                None => tokio::time::sleep(Duration::from_millis(200)).await,
            }
        };
        let Sender { sent } = sender.join().await?;
        list.extend((0..sent).map(|number| format!("{id}:{number}\n")));
    }
    Ok(fs::write(folder.join("sent"), list)?)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    match &Vec::from_iter(env::args().skip(1))[..] {
        [command, folder] if command == "work" => work(folder.into()).await,
        [command, folder] if command == "watch" => {
            let (swarm, folder) = (join(Swarm::builder()).await?, Path::new(folder));
            tokio::try_join!(settle_doubts(&swarm, folder), list_sent(&swarm, folder)).map(drop)
        }
        _ => Err("usage: cluster work|watch FOLDER; or run examples/cluster/run.sh".into()),
    }
}
