//! Tree skills: `tree.yaml`, compiled trees and subtrees.

mod loading;
mod resuming;
mod running;

use std::time::Duration;

use jianmu::model::{Scripted, ToolCall};
use jianmu::prelude::*;
use jianmu::skill::{Catalog, JobError, Registry, SkillJob};
use jianmu::store::{Memory, StoreError};
use jianmu::tool::{ToolPolicy, Verdict};
use jianmu::{FailureKind, RunError, StepError};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Errand, catalog, errand};
use crate::agent::{calls_then_reports, failure_of, succeed, talk, tool_results};
use crate::durable::{Ledger, requests_of, settle};

#[node]
fn split(text: &str, at: Option<&str>) -> Vec<String> {
    text.split(at.unwrap_or(" ")).map(String::from).collect()
}

#[node]
async fn shout(word: &str, mark: &str) -> Result<String, &'static str> {
    if word.is_empty() { Err("no word") } else { Ok(word.to_uppercase() + mark) }
}

#[node]
fn is_long(words: &[String], least: usize) -> bool {
    words.len() >= least
}

#[node]
fn bump(count: &mut Option<u32>) {
    *count = Some(count.unwrap_or(0) + 1);
}

#[node]
fn crawl(#[local] steps: &mut u32) -> Status {
    *steps += 1;
    if *steps < 3 { Status::Running } else { Status::Success }
}

#[node]
fn same(value: Value) -> Value {
    value
}

#[node]
fn explode() {
    panic!("boom")
}

#[node]
async fn note(what: &str, ledger: &Ledger, cx: &Ctx) -> Result<(), StepError> {
    cx.step("note", |_| async {
        ledger.add(what);
        Ok::<_, StepError>(())
    })
    .await
}

#[node]
async fn stall() {
    std::future::pending().await
}

#[tool(approval)]
fn pay(cents: u32, #[bind] ledger: &Ledger) -> u32 {
    ledger.add(format!("pay {cents}"));
    cents
}

#[tool]
fn wipe(#[bind] ledger: &Ledger) -> u32 {
    ledger.add("wipe");
    7
}

pub fn registry(ledger: &Ledger) -> Registry {
    let nodes = nodes![
        split,
        shout(mark = "!"),
        is_long,
        bump,
        crawl,
        same,
        explode,
        stall,
        note(ledger = ledger.clone()),
        pay(ledger = ledger.clone())
    ];
    Registry::new().nodes(nodes).tools(tools![wipe(ledger = ledger.clone())])
}

pub fn head(orchestration: &str, more: &str) -> String {
    format!(
        "---\nname: my-job\ndescription: A job.\nexecution: bt\norchestration: {orchestration}\n{more}\n---\nUse it well."
    )
}

pub fn yaml_job(more: &str, tree: &str, ledger: &Ledger) -> SkillJob {
    let (_root, skills) =
        catalog(&[("a/SKILL.md", &head("direct", more)), ("a/tree.yaml", tree)], registry(ledger));
    assert_eq!(skills.get("my-job").unwrap().missing(), None);
    SkillJob::new(skills)
}

pub async fn result_of(job: SkillJob, input: impl Into<Value>) -> Value {
    let mut runner = errand(job, input);
    succeed(&mut runner).await;
    runner.into_state().result.unwrap()
}

pub fn lack(files: &[(&str, &str)]) -> String {
    let (root, skills) = catalog(files, registry(&Ledger::default()));
    assert!(skills.available().is_empty());
    skills.get("my-job").unwrap().missing().unwrap().replace(root.path().to_str().unwrap(), "")
}

fn skills_of(orchestration: &str, more: &str, tree: &str, ledger: &Ledger) -> Catalog {
    catalog(&[("a/SKILL.md", &head(orchestration, more)), ("a/tree.yaml", tree)], registry(ledger))
        .1
}
