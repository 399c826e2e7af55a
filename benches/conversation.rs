//! What a conversation on SQLite costs at its 10,000th turn, against its 100th. Its model is a stand-in with a window of
//! 4,096 tokens. Each figure covers the 100 turns from there, and so two or three compactions.

use std::time::Duration;

use cpu_time::ProcessTime;
use jianmu::agent::{Conversation, conversation, respond};
use jianmu::model::{Message, Reply};
use jianmu::prelude::*;
use jianmu::store::Sqlite;
use jianmu::{BoxError, TurnEnding, Worker};
use serde::{Deserialize, Serialize};

const SAMPLE: u32 = 100;

#[derive(State, Default, Serialize, Deserialize)]
struct Talk {
    chat: Chat,
}

fn runner() -> Runner<Talk> {
    let model =
        Model::from_fn(|_| Ok(Reply::new(Message::assistant("So it is, indeed. ".repeat(8)))));
    let agent = Agent::new(model.context_window(4096));
    let tree = tree! { <Talk> conversation(&mut chat) { respond(&mut chat, agent = agent) -> _ } };
    Runner::new(tree, Talk::default())
}

async fn talk(chat: &Conversation, turns: u32) -> Result<(), BoxError> {
    for _ in 0..turns {
        let ending = chat.say("And so on, and on. ".repeat(8)).await?.ending().await?;
        assert!(matches!(ending, TurnEnding::Answered(_)), "{ending}");
    }
    Ok(())
}

fn main() -> Result<(), BoxError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let folder = tempfile::tempdir()?;
    let store = runtime.block_on(Sqlite::open(folder.path().join("runs.db")))?;
    let worker = Worker::new(store.clone()).tree("talk", runner);
    let chats = [("young", 100), ("old", 10_000)]
        .map(|(id, turns)| (worker.conversation("talk", id), turns));
    for (chat, turns) in &chats {
        runtime.block_on(worker.run(talk(chat, *turns)))?;
    }

    // The two take turns, so that both meet the same machine and the same file.
    let mut costs = [(Duration::ZERO, Duration::ZERO, 0); 2];
    for _ in 0..SAMPLE / 5 {
        for ((chat, _), (turn, resume, bytes)) in chats.iter().zip(&mut costs) {
            let start = ProcessTime::now();
            runtime.block_on(worker.run(talk(chat, 5)))?;
            *turn += start.elapsed() / SAMPLE;

            let start = ProcessTime::now();
            let attached = runtime.block_on(runner().attach(store.clone(), chat.run().id()))?;
            *resume += start.elapsed() * 5 / SAMPLE;
            *bytes -= allocation_counter::measure(|| drop(attached)).bytes_current * 5
                / i64::from(SAMPLE);
            runtime.block_on(store.flush());
        }
    }
    let [young, old] = costs;
    println!("| | At turn 100 | At turn 10,000 | Ratio |\n|---|---|---|---|");
    for (name, young, old) in [("A turn's CPU", young.0, old.0), ("A resume's CPU", young.1, old.1)]
    {
        println!("| {name} | {young:.2?} | {old:.2?} | {:.2}× |", old.div_duration_f64(young));
    }
    println!(
        "| A loaded run's heap | {} B | {} B | {:.2}× |",
        young.2,
        old.2,
        old.2 as f64 / young.2 as f64
    );
    Ok(())
}
