//! A long conversation with a real model, whose window must be 4,096 tokens. It takes many minutes on a CPU.

use jianmu::agent::OnMessage;
use jianmu::store::Memory;
use jianmu::{EventKind, TurnEnding};

use super::{ask, worker};

const PLACES: [&str; 8] = ["Lisbon", "Oslo", "Lima", "Cairo", "Kyoto", "Perth", "Quito", "Riga"];
const PLANS: [&str; 5] = ["a museum", "a market", "a long walk", "a boat trip", "a concert"];

fn message(turn: usize) -> String {
    let (place, plan) = (PLACES[turn % PLACES.len()], PLANS[turn % PLANS.len()]);
    format!(
        "On day {turn} of my trip I will be in {place}, and I am thinking of {plan}. The weather there can change quickly, \
        and I do not want to carry much, because I will be on my feet from early in the morning until late in the evening. \
        I also like to keep some time free, in case something better turns up on the way. Is that a good plan for the day?"
    )
}

#[tokio::test]
#[ignore = "it needs a real model: see `tests/model/ollama/run.sh`"]
async fn forty_turns_never_overflow() {
    let agent = crate::support::real_agent()
        .instructions("You help with travel. Answer in one short sentence.");
    let worker = worker(Memory::new(), agent, OnMessage::Queue);
    let chat = worker.conversation("talk", "ann");
    let talk = async {
        let first = "My booking code is KX-4471. Please remember it.".to_owned();
        for text in [first].into_iter().chain((2..40).map(message)) {
            let ending = ask(&chat, &text).await;
            assert!(matches!(ending, TurnEnding::Answered(_)), "{ending}");
        }
        println!("The last answer: {}", ask(&chat, "What is my booking code?").await);
    };
    worker.run(talk).await;

    let (mut events, mut compactions) = (chat.run().events(0), 0);
    for _ in 0..chat.run().info().await.unwrap().last_event {
        match events.recv().await.unwrap().unwrap().kind() {
            EventKind::ModelFinished { input_tokens, output_tokens, .. } => {
                let tokens = input_tokens.unwrap() + output_tokens.unwrap();
                print!("{tokens} ");
                assert!(tokens < 4096);
            }
            EventKind::ModelFailed { error, .. } => print!("[{error}] "),
            EventKind::Compacted { .. } => compactions += 1,
            _ => {}
        }
    }
    let state = chat.run().state::<serde_json::Value>().await.unwrap();
    println!("\n{compactions} compactions: {}", state["chat"]["context"]);
    assert!(compactions > 0);
}
