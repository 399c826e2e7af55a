//! Both kinds of tree skill, under both orchestrations, in processes that are killed at random moments.
#![cfg(unix)]

use std::path::Path;

use jianmu::StepError;
use jianmu::prelude::*;
use jianmu::skill::{Catalog, Registry, SkillJob, run_skill};
use jianmu::store::Sqlite;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::write;
use crate::agent::calls_then_reports;
use crate::support::kill::{self, enter, lines};

const SKILLS: [&str; 4] = ["yaml-direct", "yaml-react", "built-direct", "built-react"];
const TREE: &str = "
sequence:
  - ship: {tag: $tag, item: first}
  - {for_each: $items, as: item, limit: 2, do: {ship: {tag: $tag, item: $item}}, to: shipped}
";

#[node]
async fn ship(tag: &str, item: &str, ledger: &Path, cx: &Ctx) -> Result<String, StepError> {
    cx.step("ship", |key| enter(ledger, key, format!("{tag}:{item}"))).await
}

#[derive(State, Default, Serialize, Deserialize)]
struct Shipping {
    tag: String,
    items: Vec<String>,
    shipped: Option<Vec<String>>,
}

#[derive(State, Default, Serialize, Deserialize)]
struct Orders {
    chat: Chat,
}

fn orders(folder: &Path) -> Runner<Orders> {
    let (ledger, skills) = (folder.join("ledger"), tempfile::tempdir_in(folder).unwrap());
    let mut registry = Registry::new().nodes(nodes![ship(ledger = ledger.clone())]);
    for name in SKILLS {
        let (kind, orchestration) = name.split_once('-').unwrap();
        let head = format!(
            "---\nexecution: bt\norchestration: {orchestration}\ninputs: [tag, items]\nrequired: [shipped]\n---"
        );
        write(skills.path(), &format!("{name}/SKILL.md"), head);
        let ledger = ledger.clone();
        match kind {
            "yaml" => _ = write(skills.path(), &format!("{name}/tree.yaml"), TREE),
            _ => {
                registry = registry.tree(name, move || {
                    tree! { <Shipping>
                        sequence {
                            ship(tag, item = "first", ledger = ledger.clone()) -> _,
                            for_each(item in items, limit = 2) { ship(tag, item, ledger = ledger.clone()) } -> shipped,
                        }
                    }
                })
            }
        }
    }
    let catalog = Catalog::builder().folder(skills.path()).registry(registry).open().unwrap();
    let steps = SKILLS.map(|name| {
        let input = json!({ "tag": name, "items": ["a", "b", "c"] });
        let tool = format!("skill_{}", name.replace('-', "_")).leak();
        let agent = Agent::new(calls_then_reports(vec![(tool, input.clone())]));
        let job = SkillJob::new(catalog.select([name])).agent(agent).push_to_chat(true);
        tree! { <Orders> run_skill(input = input, &mut chat, job = job) -> _ }.boxed()
    });
    Runner::new(jianmu::tree::sequence(steps), Orders::default())
}

#[tokio::test]
#[ignore = "the process that is killed"]
async fn child() {
    let Some(folder) = kill::started() else { return };
    let store = Sqlite::open(folder.join("runs.db")).await.unwrap();
    let mut runner = orders(&folder).attach(store, "orders").await.unwrap();
    while let Outcome::Suspended(requests) = runner.run().await.unwrap() {
        for request in requests {
            runner.resolve(request.id(), kill::settle(&folder, &request)).await.unwrap();
        }
    }
    kill::finished();
}

#[tokio::test]
async fn every_effect_happens_once() {
    let shipped = |name| ["a", "b", "c"].map(|item| format!("{name}:{item}"));
    let mut effects =
        SKILLS.map(|name| [&shipped(name)[..], &[format!("{name}:first")]].concat()).concat();
    effects.sort();
    let (mut kills, mut runs) = (0, 0);
    for (folder, its_kills) in kill::runs("skill::kill::child", 20) {
        let ledger = lines(&folder.path().join("ledger"));
        let mut done = Vec::from_iter(ledger.iter().map(|line| line.split_once(' ').unwrap().1));
        done.sort();
        assert_eq!(done, effects);

        let store = Sqlite::open(folder.path().join("runs.db")).await.unwrap();
        let orders: Orders =
            serde_json::from_value(store.state_at("orders", None).await.unwrap()).unwrap();
        let answers = Vec::from_iter(
            orders.chat.messages().iter().skip(1).step_by(2).map(|answer| answer.text()),
        );
        assert_eq!(answers, SKILLS.map(|name| json!({ "shipped": shipped(name) }).to_string()));
        (kills, runs) = (kills + its_kills, runs + 1);
    }
    println!("{kills} kills over {runs} runs");
}
