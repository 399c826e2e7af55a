//! The skill node, with prompt skills.

use std::time::Duration;

use jianmu::model::{Message, Scripted};
use jianmu::prelude::*;
use jianmu::skill::{JobError, Registry, Skill, SkillJob, run_skill};
use serde::Deserialize;
use serde_json::json;

use super::{catalog, errand, load};
use crate::agent::{Talk, failure_of, succeed};
use crate::durable::settle;

fn skill(front: &str) -> Skill {
    load(format!("---\nname: rate\ndescription: d\n{front}\n---\nRate it.")).unwrap()
}

fn texts(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(Message::text).collect()
}

fn asking(job: SkillJob, chat: Chat) -> Runner<Talk> {
    Runner::new(
        tree! { <Talk> run_skill(input = "the film", &mut chat, job = job) -> answer },
        Talk { chat, ..Talk::default() },
    )
}

#[tokio::test]
async fn the_chat_is_shared_only_as_the_job_says() {
    let chat = Chat::from_iter([
        Message::user("q1"),
        Message::assistant("a1"),
        Message::user("q2"),
        Message::assistant("a2"),
    ]);
    let script = Scripted::new().text("good").text("good").text("good");
    let job = |front| SkillJob::new(skill(front)).agent(Agent::new(script.clone()));
    let mut added = Vec::new();
    for job in [
        job(""),
        job("push_to_chat: true").history(3).messages([Message::user("fixed")]),
        job("push_to_chat: true").push_to_chat(false),
    ] {
        let mut runner = asking(job, chat.clone());
        succeed(&mut runner).await;
        assert_eq!(runner.state().answer.as_deref(), Some("good"));
        added.push(texts(&runner.state().chat.messages()[4..]).join("|"));
    }
    assert_eq!(added, ["", "the film|good", ""]);
    assert_eq!(texts(script.requests()[0].messages()), ["the film"]);
    assert_eq!(texts(script.requests()[1].messages()), ["q2", "a2", "fixed", "the film"]);
    assert_eq!(script.requests()[0].instructions(), Some("### Skill: rate\n\nRate it."));
}

#[tokio::test]
async fn outputs_are_asked_for_checked_and_repaired() {
    let script = Scripted::new()
        .text(r#"{"why": "fun"}"#)
        .text("```json\n{\"stars\": 4, \"extra\": 1}\n```");
    let skill =
        skill("inputs: {film: string}\noutputs: {stars: integer, why: string}\nrequired: [stars]");
    let job = SkillJob::new(skill).agent(Agent::new(script.clone()));
    let failure = failure_of(&mut errand(job.clone(), json!({ "film": 1 }))).await;
    assert!(matches!(failure.downcast_ref(), Some(JobError::Input(_))), "{failure}");

    let mut runner = errand(job, json!({ "film": "Up" }));
    succeed(&mut runner).await;
    assert_eq!(runner.state().result, Some(json!({ "stars": 4 })));
    assert_eq!(script.requests()[0].output_schema().unwrap()["required"], json!(["stars"]));
    assert!(script.requests()[1].messages()[2].text().contains("`stars` is missing"));
}

#[tokio::test]
async fn the_keys_type_takes_the_place_of_the_outputs() {
    #[derive(Debug, PartialEq, Deserialize, JsonSchema)]
    struct Verdict {
        good: bool,
    }
    #[derive(State, Default)]
    struct Review {
        chat: Chat,
        verdict: Option<Verdict>,
    }
    let job = SkillJob::new(skill("required: [stars]"))
        .agent(Agent::new(Scripted::new().text(r#"{"good": true}"#)));
    let mut runner = Runner::new(
        tree! { <Review> run_skill(input = "Up", &mut chat, job = job) -> verdict },
        Review::default(),
    );
    succeed(&mut runner).await;
    assert_eq!(runner.state().verdict, Some(Verdict { good: true }));
}

#[tokio::test(start_paused = true)]
async fn it_times_out_and_is_pre_empted() {
    let job = || {
        SkillJob::new(skill("constraints: {timeout: 2s}"))
            .agent(Agent::new(Scripted::new().stall()))
    };
    let start = tokio::time::Instant::now();
    assert_eq!(
        failure_of(&mut errand(job(), "x")).await.message(),
        "`rate/timeout` failed: timed out after 2s"
    );
    assert_eq!(start.elapsed(), Duration::from_secs(2));

    let mut runner = errand(job().push_to_chat(true), "x");
    assert_eq!(settle(&mut runner), Status::Running);
    runner.state_mut().stop = true;
    assert_eq!(runner.tick(), Status::Failure);
    assert!(runner.state().chat.messages().is_empty());
}

#[tokio::test]
async fn a_job_that_cannot_run_says_why() {
    let message = async |job| failure_of(&mut errand(job, "x")).await.message().to_owned();
    assert!(message(SkillJob::new(skill(""))).await.ends_with("give the job an agent"));
    let lacking = SkillJob::new(skill("requires: {env: [JIANMU_UNSET]}"));
    assert_eq!(message(lacking).await, "no skill is available: `rate`: ENV: JIANMU_UNSET");
    let unknown = SkillJob::new(catalog(&[], Registry::new()).1.select(["typo"]));
    assert_eq!(message(unknown).await, "no skill is available: no skill is named `typo`");
}

#[tokio::test]
#[ignore = "it needs a real model: see `tests/model/ollama/run.sh`"]
async fn a_prompt_skill_runs_on_the_real_model() {
    let agent = crate::support::real_agent();
    let text = "---\nname: door-code\ndescription: Gives the code of the office door.\n---\nThe code of the office door is 4711.";
    let (skill, question) = (load(text).unwrap(), "What is the code of the office door?");
    let mut inlined = errand(SkillJob::new(skill).agent(agent), question);
    succeed(&mut inlined).await;
    println!("inlined: {:?}", inlined.state().result);
    assert!(inlined.state().result.as_ref().unwrap().to_string().contains("4711"));
}
