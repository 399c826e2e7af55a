//! A skill's files in any encoding, its arguments, and schemas that are given at run time.

use jianmu::model::Scripted;
use jianmu::prelude::*;
use jianmu::skill::{Catalog, Registry, SkillJob};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{catalog, errand, load, write};
use crate::agent::{calling, failure_of, succeed, talk, tool_results};
use crate::tools::assert_has;
use crate::tools::encodings::saved;

#[node]
fn greet(name: &str) -> String {
    format!("Grüß {name}")
}

const DIRECT: &str =
    "---\r\nname: grüß\r\ndescription: d\r\nexecution: bt\r\norchestration: direct\r\n---\r\n";

#[tokio::test]
async fn both_files_are_read_in_any_marked_encoding_and_the_raw_text_is_kept() {
    let tree = "greet: {name: Zoë}\r\nto: result\r\n";
    let open = |skill: &[u8], tree: &[u8]| {
        let root = tempfile::tempdir().unwrap();
        write(root.path(), "a/SKILL.md", skill);
        write(root.path(), "a/tree.yaml", tree);
        let catalog =
            Catalog::builder().folder(root.path()).registry(Registry::new().nodes(nodes![greet]));
        catalog.open().unwrap().get("grüß").unwrap().clone()
    };
    for (skill, tree) in saved(DIRECT).iter().zip(saved(tree)) {
        let skill = open(skill, &tree);
        assert_eq!(skill.text(), DIRECT);
        let mut runner = errand(SkillJob::new(skill), "");
        succeed(&mut runner).await;
        assert_eq!(runner.state().result, Some(json!("Grüß Zoë")));
    }
    let missing = open(DIRECT.as_bytes(), b"to: result\ngreet: {name: Zo\xeb}").missing();
    assert_has(missing.unwrap(), "tree.yaml:2: not UTF-8");
    let pasted = "greet:\n  name:\u{a0}Zoë\n  other: a";
    let missing = open(DIRECT.as_bytes(), pasted.as_bytes()).missing();
    assert_has(missing.unwrap(), "line 2 has a no-break space");
}

#[tokio::test]
async fn a_tree_skill_runs_with_no_argument_dropped() {
    #[derive(Default, Serialize, Deserialize)]
    struct Options {
        dry_run: Option<bool>,
    }
    #[derive(State, Default, Serialize, Deserialize)]
    struct Purge {
        days: u32,
        options: Options,
        result: String,
    }
    #[node]
    fn purge(days: u32, options: &Options) -> String {
        format!("{days} {:?}", options.dry_run)
    }
    let inputs = "{type: object, properties: {days: {type: integer}, options: {type: object}}, additionalProperties: true}";
    let skill = format!("---\nname: purge\ndescription: d\nexecution: bt\ninputs: {inputs}\n---");
    let registry =
        Registry::new().tree("purge", || tree! { <Purge> purge(days, options) -> result });
    let (_root, skills) = catalog(&[("a/SKILL.md", &skill)], registry);
    let calls = [
        json!({ "days": "3", "options": { "dry_run": true } }),
        json!({ "day": 3 }),
        json!({ "options": { "dryRun": true } }),
    ];
    let script =
        Scripted::new().reply(calling(calls.map(|call| ("skill_purge", call)))).text("done");
    let mut runner = talk(Agent::new(script).skills(skills));
    succeed(&mut runner).await;
    let results = tool_results(&runner.state().chat);
    assert_eq!(results[0], "3 Some(true)");
    assert_has(results[1], "no argument `day` (did you mean `days`?)");
    assert_has(results[2], "`options.dryRun` would be ignored");
}

#[tokio::test]
async fn a_schema_given_at_run_time_replaces_the_skills_outputs() {
    let skill = load("---\nname: a\ndescription: d\noutputs: {summary: string}\n---\nGo.").unwrap();
    let schema = json!({ "type": "object", "properties": { "stars": { "type": "integer", "maximum": 5 } }, "required": ["stars"] });
    let script = Scripted::new().text(r#"{"stars": 9}"#).text(r#"{"stars": 4.0}"#);
    let job = SkillJob::new(skill).agent(Agent::new(script.clone()));
    let mut runner = errand(job.clone().output_schema(schema.clone()), "tea");
    succeed(&mut runner).await;
    assert_eq!(runner.state().result, Some(json!({ "stars": 4 })));
    let requests = script.requests();
    assert_eq!(requests[0].output_schema(), Some(&schema));
    assert_has(requests[1].messages().last().unwrap().text(), "`stars` is past its maximum of 5");

    let failure =
        failure_of(&mut errand(job.output_schema(json!({ "type": "array" })), "tea")).await;
    assert_has(failure, "must describe an object");
    assert_eq!(script.requests().len(), 2);

    let files = [("a/SKILL.md", DIRECT), ("a/tree.yaml", "greet: {name: $input}\nto: line")];
    let (_root, skills) = catalog(&files, Registry::new().nodes(nodes![greet]));
    let job = SkillJob::new(skills).output_schema(json!({ "properties": { "line": {} } }));
    let mut runner = errand(job, "Ann");
    succeed(&mut runner).await;
    assert_eq!(runner.state().result, Some(json!({ "line": "Grüß Ann" })));
}

/// A stored run knows a model call by its prompt, which must be the same text after a resume.
#[tokio::test]
async fn inputs_keep_their_order_in_the_schema_and_are_sorted_in_the_prompt() {
    let skill =
        load("---\nname: a\ndescription: d\ninputs: {z: str, m: {required: true}, a: int}\n---")
            .unwrap();
    let names = skill.inputs().unwrap()["properties"].as_object().unwrap().keys();
    assert_eq!(Vec::from_iter(names), ["z", "m", "a"]);
    let script = Scripted::new().text("done");
    let job = SkillJob::new(skill).agent(Agent::new(script.clone()));
    succeed(&mut errand(job, json!({ "z": "1", "m": { "y": 1, "b": 2 }, "a": 3 }))).await;
    assert_eq!(script.requests()[0].messages()[0].text(), r#"{"a":3,"m":{"b":2,"y":1},"z":"1"}"#);
}
