//! The pictures that `ask` and `run_skill` get from their input and from the model.

use jianmu::model::{Document, Image, Message, Reply, Scripted};
use jianmu::prelude::*;
use jianmu::skill::{SkillJob, run_skill};
use jianmu::store::Memory;
use serde::{Deserialize, Serialize};

use super::load;
use crate::agent::succeed;

fn picture() -> Image {
    Image::bytes("image/png", b"a cat")
}

fn painter() -> Scripted {
    let reply = || Reply::new(Message::assistant("Here.").with_image(picture()));
    Scripted::new().reply(reply()).reply(reply())
}

fn job(script: &Scripted) -> SkillJob {
    let skill = load("---\nname: draw\ndescription: d\npush_to_chat: true\n---\nDraw.").unwrap();
    SkillJob::new(skill).agent(Agent::new(script.clone()))
}

#[derive(State, Default, Serialize, Deserialize)]
struct Studio {
    chat: Chat,
    texts: Texts,
    asked: Option<Message>,
    drawn: Option<Message>,
}

#[derive(Default, Serialize, Deserialize)]
struct Texts {
    asked: String,
    drawn: String,
}

#[tokio::test]
async fn the_models_pictures_reach_a_message_and_are_named_in_a_text() {
    let (agent, job) = (Agent::new(painter()), job(&painter()));
    let tree = tree! { <Studio> sequence {
        ask(prompt = "Draw.", agent = agent.clone()) -> asked,
        ask(prompt = "Draw.", agent = agent) -> texts.asked,
        run_skill(input = "A cat.", &mut chat, job = job.clone()) -> drawn,
        run_skill(input = "A cat.", &mut chat, job = job) -> texts.drawn,
    } };
    let mut runner =
        Runner::new(tree, Studio::default()).attach(Memory::new(), "run").await.unwrap();
    succeed(&mut runner).await;
    let Studio { chat, texts, asked, drawn } = runner.state();
    for reply in [asked.as_ref().unwrap(), drawn.as_ref().unwrap(), &chat.messages()[3]] {
        assert_eq!((reply.text(), reply.images()), ("Here.", &[picture()][..]));
    }
    assert_eq!([&texts.asked, &texts.drawn], ["Here.\n[Image: image/png]"; 2]);
}

#[derive(Clone, Serialize)]
struct Claim {
    photos: Vec<Image>,
    bill: Document,
}

#[tokio::test]
async fn the_files_in_a_skills_input_are_sent_as_files() {
    let (script, bill) = (painter(), Document::pdf("bill.pdf", b"%PDF"));
    let claim = Claim { photos: vec![picture()], bill: bill.clone() };
    let tree = tree! { <Studio> run_skill(input = claim, &mut chat, job = job(&script)) -> _ };
    let mut runner = Runner::new(tree, Studio::default());
    succeed(&mut runner).await;
    for prompt in [&script.requests()[0].messages()[0], &runner.state().chat.messages()[0]] {
        assert_eq!(prompt.text(), r#"{"bill":"[PDF: bill.pdf]","photos":["[Image 1]"]}"#);
        assert_eq!((prompt.images(), prompt.documents()), (&[picture()][..], &[bill.clone()][..]));
    }
}
