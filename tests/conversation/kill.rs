//! Conversations on SQLite whose worker is killed again and again.
//!
//! `JIANMU_KILLS` sets the number of kills for each policy. There are five conversations of 20 messages for each kill.
#![cfg(target_os = "linux")]

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use jianmu::agent::{Conversation, OnMessage};
use jianmu::model::{Message, Role};
use jianmu::prelude::*;
use jianmu::store::Sqlite;
use jianmu::{EventKind, TurnEnding, Worker};

use super::{Echo, transcript};

const SETTINGS: &str = "JIANMU_TALK_SETTINGS";
const MESSAGES: usize = 20;
/// How many conversations are talked to at a time.
const GROUP: usize = 5;

async fn worker(file: &str, action: OnMessage) -> Worker {
    let echo = Echo { window: Some(500), pace: Duration::from_millis(1), requests: None };
    let agent = Agent::new(Model::new(echo).context_window(500));
    super::worker(Sqlite::open(file).await.unwrap(), agent, action).max_crashes(u32::MAX)
}

#[tokio::test]
#[ignore = "the process that is killed"]
async fn child() {
    let Ok(settings) = std::env::var(SETTINGS) else { return };
    let (file, action): (String, _) = serde_json::from_str(&settings).unwrap();
    let worker = worker(&file, action).await;
    eprintln!("started");
    // Its input closes when the test has gone.
    worker.run(tokio::task::spawn_blocking(|| std::io::stdin().lines().count())).await.unwrap();
}

fn start(file: &str, action: OnMessage) -> Child {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(crate::support::only("conversation::kill::child"));
    command.env(SETTINGS, serde_json::json!([file, action]).to_string());
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = String::new();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut said).unwrap();
    assert_eq!(said, "started\n");
    child
}

fn kill(mut process: Child) {
    process.kill().unwrap();
    process.wait().unwrap();
}

/// Holds the conversation's events against its transcript. Gives the name of each message's ending.
async fn check(chat: &Conversation, action: OnMessage) -> Vec<&'static str> {
    let (mut events, mut endings) = (chat.run().events(0), BTreeMap::new());
    let mut last = 0;
    while endings.len() < MESSAGES || last < chat.run().info().await.unwrap().last_event {
        let event = tokio::time::timeout(Duration::from_secs(90), events.recv()).await;
        let event = event.unwrap().unwrap().unwrap();
        last = event.number();
        if let EventKind::TurnEnded { message, ending, .. } = event.kind() {
            assert!(
                endings.insert(message.clone(), ending.clone()).is_none(),
                "{message} has ended twice"
            );
        }
    }
    let transcript = transcript(chat).await;
    let kept = endings.iter().filter(|(_, ending)| !matches!(ending, TurnEnding::Refused(_)));
    let kept = Vec::from_iter(kept.map(|(id, _)| &**id));
    assert_eq!(Vec::from_iter(transcript.iter().filter_map(Message::id)), kept);
    // An answer names the messages that it answers.
    let answers = transcript.iter().filter(|it| it.role() == Role::Assistant && !it.is_cut());
    let mut answered = Vec::from_iter(
        answers.flat_map(|it| it.text().split(' ')).filter(|it| it.starts_with('m')),
    );
    if action == OnMessage::Steer {
        // A compaction keeps the prompt of a long turn, and the stand-in then names that again.
        let mut seen = std::collections::BTreeSet::new();
        answered.retain(|id| seen.insert(*id));
    }
    assert!(answered.is_sorted_by(|a, b| a < b), "{answered:?}");
    let name = |(id, ending): (&String, &TurnEnding)| match (ending, action) {
        // A summary may stand for some of a burst of messages before the model answers it.
        (TurnEnding::Answered(_), OnMessage::Steer) => "answered",
        (TurnEnding::Answered(answer), _) if answer.contains(id) && answered.contains(&&**id) => {
            "answered"
        }
        (TurnEnding::Interrupted, OnMessage::Interrupt) => "interrupted",
        (TurnEnding::Refused(_), OnMessage::Refuse) => "refused",
        _ => panic!("{id}: {ending:?}"),
    };
    assert!(transcript.last().unwrap().text().contains(kept.last().unwrap()));
    endings.iter().map(name).collect()
}

async fn campaign(action: OnMessage) {
    let kills = std::env::var("JIANMU_KILLS").map_or(4, |kills| kills.parse::<usize>().unwrap());
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("runs.db");
    let file = file.to_str().unwrap();
    let client = worker(file, action).await;
    let chats =
        Vec::from_iter((0..kills * GROUP).map(|id| client.conversation("talk", id.to_string())));
    let mut process = start(file, action);
    for (number, group) in chats.chunks(GROUP).enumerate() {
        for message in 0..MESSAGES {
            let id = format!("m{message:02}");
            let mut turns = Vec::new();
            for chat in group {
                let text = format!("{id} {}", "and so on ".repeat(12));
                turns.push(chat.say(Message::user(text).with_id(&id)).await.unwrap());
            }
            if message == number * 7 % MESSAGES {
                tokio::time::sleep(Duration::from_millis(number as u64 * 13 % 40)).await;
                kill(process);
                process = start(file, action);
            } else if message % 3 == 0 {
                // The others come in the middle of a turn.
                turns[0].ending().await.unwrap();
            }
        }
    }
    let mut counts = BTreeMap::new();
    for chat in &chats {
        check(chat, action)
            .await
            .into_iter()
            .for_each(|name| *counts.entry(name).or_insert(0) += 1);
    }
    kill(process);
    println!("{action:?}: {} conversations, {kills} kills, {counts:?}", chats.len());
}

#[tokio::test]
async fn each_queued_message_is_answered_once_and_in_order() {
    campaign(OnMessage::Queue).await;
}

#[tokio::test]
async fn each_steering_message_is_answered_once_and_in_order() {
    campaign(OnMessage::Steer).await;
}

#[tokio::test]
async fn each_message_is_answered_or_interrupted_once() {
    campaign(OnMessage::Interrupt).await;
}

#[tokio::test]
async fn each_message_is_answered_or_refused_once() {
    campaign(OnMessage::Refuse).await;
}
