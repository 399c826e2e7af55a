//! Tree skills: `tree.yaml`, compiled trees and subtrees.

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

const EVERY_FORM: &str = "
sequence:
  - split: {text: $text, at: $at}
    to: words
  - for_each: $words
    as: word
    limit: 2
    skip_failed: true
    do: {shout: {word: $word}}
    to: shouts
  - selector:
      - sequence: [{is_long: {words: $words, least: $least}}, {same: {value: long}, to: size}]
      - {same: {value: short}, to: size}
  - match: $size
    cases: {long: {repeat: 2, do: {bump: {count: $count}}}}
    else: {bump: {count: $count}}
  - parallel: [crawl, {invert: {has: at}}, {same: {value: $shouts.0}, to: first}]
  - {wipe: {}, to: wiped}
";
const SIGNATURE: &str = "inputs: {text: string, at: {type: string, required: false}, least: {type: integer, default: 3}}\noutputs: {shouts: array, count: integer, first: string, wiped: string}\nrequired: [shouts]";

#[tokio::test]
async fn a_tree_yaml_runs_over_registered_nodes() {
    let job = yaml_job(SIGNATURE, EVERY_FORM, &Ledger::default());
    let long = json!({ "shouts": ["A!", "B!"], "count": 2, "first": "A!", "wiped": "7" });
    assert_eq!(result_of(job.clone(), "a  b").await, long);
    assert_eq!(result_of(job, json!({ "text": "a  b", "least": 9 })).await["count"], 1);
}

#[tokio::test]
async fn inputs_and_outputs_are_checked() {
    let job = yaml_job(SIGNATURE, EVERY_FORM, &Ledger::default());
    for (input, why) in [
        (json!({}), "`text` is missing"),
        (json!({ "text": "a", "least": 1.5 }), "`least` is not of type \"integer\""),
    ] {
        let failure = failure_of(&mut errand(job.clone(), input)).await;
        assert!(
            matches!(failure.downcast_ref(), Some(JobError::Input(said)) if said == why),
            "{failure}"
        );
    }
    let job = yaml_job(
        "outputs: {list: {type: array, items: {enum: [a]}}}",
        "{same: {value: [a, b]}, to: list}",
        &Ledger::default(),
    );
    assert_eq!(
        failure_of(&mut errand(job, "x")).await.message(),
        "the skill's outputs do not fit: `list[1]` is not one of [\"a\"]"
    );
}

#[tokio::test]
async fn a_failure_names_the_node_and_leaves_nothing_for_the_next_run() {
    let mut runner = errand(
        yaml_job("", "sequence: [{shout: {word: $input}, to: result}]", &Ledger::default()),
        "",
    );
    assert_eq!(failure_of(&mut runner).await.message(), "`sequence/shout` failed: no word");
    runner.state_mut().input = "a".into();
    succeed(&mut runner).await;
    assert_eq!(runner.state().result, Some("A!".into()));

    let unfit = yaml_job("", "{is_long: {words: $input, least: 1}}", &Ledger::default());
    assert!(
        failure_of(&mut errand(unfit, "x"))
            .await
            .message()
            .contains("its port `words` does not fit")
    );
}

#[test]
fn a_tree_that_cannot_run_is_listed_with_the_reason() {
    let skill = ("a/SKILL.md", &*head("direct", "required: [words]"));
    assert_eq!(
        lack(&[skill]),
        "Tree: /a/SKILL.md needs /a/tree.yaml, or a tree that is registered as `my-job`"
    );
    assert!(lack(&[skill, ("a/tree.py", "")]).starts_with("Python: tree.py cannot be loaded"));
    assert!(
        lack(&[skill, ("a/tree.yaml", "stall"), ("a/Tree.yml", "stall")]).starts_with("Tree: both")
    );
    assert_eq!(
        lack(&[("a/SKILL.md", &head("direct", "tree: ../x.yaml")), ("x.yaml", "stall")]),
        "Tree: ../x.yaml is outside the skill's folder"
    );

    let said = lack(&[
        skill,
        ("a/TREE.YAML", "sequence:\n  - shuot\n  - shout: {word: $input, mark: x}\n"),
    ]);
    assert!(said.contains("/a/TREE.YAML:2: ") && said.contains("did you mean `shout`?"), "{said}");
    assert!(
        said.contains("/a/TREE.YAML:3: ") && said.contains("`mark`"),
        "the host's port is not the skill's: {said}"
    );
    let said = lack(&[
        skill,
        ("a/tree.yaml", "selector:\n  - crawl\n  - {split: {text: $input}, to: words}\n"),
    ]);
    assert!(said.contains("`words`"), "{said}");
}

#[derive(State, Default, Serialize, Deserialize)]
struct Refund {
    cents: u32,
    is_trusted: bool,
    paid: Option<u32>,
}

fn compiled(ledger: &Ledger) -> Registry {
    let ledger = ledger.clone();
    Registry::new().tree("My-Job", move || {
        tree! { <Refund>
            sequence {
                check(|s| !s.is_trusted),
                note(what = "before", ledger = ledger.clone()),
                pay(cents, ledger = ledger.clone()) -> paid,
            }
        }
    })
}

const REFUND: &str = "inputs: {cents: integer}\nrequired: [paid]";
const REFUND_YAML: &str = "sequence: [{note: {what: before}}, {pay: {cents: $cents}, to: paid}]";

#[tokio::test]
async fn either_kind_suspends_and_resumes_under_either_orchestration() {
    for (is_compiled, orchestration) in
        [(true, "direct"), (true, "react"), (false, "direct"), (false, "react")]
    {
        let (ledger, store) = (Ledger::default(), Memory::new());
        let start = || {
            let registry = if is_compiled { compiled(&ledger) } else { registry(&ledger) };
            let (_root, skills) = catalog(
                &[("a/SKILL.md", &head(orchestration, REFUND)), ("a/tree.yaml", REFUND_YAML)],
                registry,
            );
            // An input of the host's that is not declared never reaches the tree.
            let input = json!({ "cents": 5, "is_trusted": true });
            let agent =
                Agent::new(calls_then_reports(vec![("skill_my_job", json!({ "cents": 5 }))]));
            errand(SkillJob::new(skills).agent(agent), input).attach(store.clone(), "run")
        };
        let request = requests_of(&mut start().await.unwrap()).await.remove(0);
        assert!(
            request.path().starts_with("reactive_sequence/run_skill/")
                && request.path().ends_with("my-job/sequence/pay"),
            "{}",
            request.path()
        );

        let mut runner = start().await.unwrap();
        assert_eq!(requests_of(&mut runner).await, std::slice::from_ref(&request));
        let commits = store.commits();
        settle(&mut runner);
        assert_eq!(store.commits(), commits, "idle ticks write nothing");
        runner.resolve(request.id(), Answer::Approve).await.unwrap();
        succeed(&mut runner).await;
        assert_eq!(ledger.lines(), ["before", "pay 5"]);
        assert_eq!(runner.state().result, Some(json!({ "paid": 5 })));
    }
}

#[subtree]
fn my_job(text: &str, at: Option<&str>) -> Vec<String> {
    tree! { split(text, at) -> return }
}

#[tokio::test]
async fn a_subtree_of_the_skills_name_is_its_tree() {
    let skills = |more| {
        catalog(&[("a/SKILL.md", &head("direct", more))], Registry::new().nodes(nodes![my_job])).1
    };
    let job = SkillJob::new(skills("inputs: [text]\noutputs: {words: array}"));
    assert_eq!(result_of(job, "a b").await, json!({ "words": ["a", "b"] }));
    let said = skills("inputs: [txt]").get("my-job").unwrap().missing().unwrap();
    assert!(
        said.starts_with("Tree: its ports are the skill's inputs") && said.contains("`text`"),
        "{said}"
    );
}

async fn suspended(ledger: &Ledger, store: &Memory, tree: &str) -> Runner<Errand> {
    errand(yaml_job(REFUND, tree, ledger), 5).attach(store.clone(), "run").await.unwrap()
}

#[tokio::test]
async fn a_halt_withdraws_the_trees_request_even_straight_after_a_resume() {
    let (ledger, store) = (Ledger::default(), Memory::new());
    requests_of(&mut suspended(&ledger, &store, REFUND_YAML).await).await;
    let tree = |job| tree! { <Errand> selector { reactive_sequence { check(|s| !s.stop), jianmu::skill::run_skill(input, &mut chat, job = job) -> result }, stall() } };
    let start = || {
        Runner::new(
            tree(yaml_job(REFUND, REFUND_YAML, &ledger)),
            Errand { input: 5.into(), ..Errand::default() },
        )
    };
    requests_of(&mut start().attach(store.clone(), "other").await.unwrap()).await;

    let mut runner = start().attach(store.clone(), "other").await.unwrap();
    runner.state_mut().stop = true;
    assert_eq!(settle(&mut runner), Status::Running);
    assert_eq!(store.requests("other").await.unwrap(), []);
}

#[tokio::test]
async fn a_run_goes_on_in_a_changed_tree_yaml_unless_its_node_is_gone() {
    let (ledger, store) = (Ledger::default(), Memory::new());
    let request = requests_of(&mut suspended(&ledger, &store, REFUND_YAML).await).await;
    let replaced = REFUND_YAML.replace("{pay: {cents:", "{same: {value:");
    let error = suspended(&ledger, &store, &replaced).await.run().await.unwrap_err();
    assert!(
        matches!(&error, RunError::Store(StoreError::TreeChanged { path, .. }) if path.ends_with("my-job/sequence/pay")),
        "{error}"
    );
    let before = "{note: {what: before}}, ";
    for changed in [
        format!("# a comment\n{}", REFUND_YAML.replace("before", "earlier")),
        REFUND_YAML.replace(before, ""),
        REFUND_YAML.replace(before, &before.repeat(3)),
    ] {
        assert_eq!(requests_of(&mut suspended(&ledger, &store, &changed).await).await, request);
    }
    store.resolve("run", request[0].id(), Answer::Approve).await.unwrap();
    succeed(&mut suspended(&ledger, &store, REFUND_YAML).await).await;
    assert_eq!(ledger.lines(), ["before", "pay 5"]);
}

#[tokio::test(start_paused = true)]
async fn the_timeout_constraint_halts_the_tree() {
    let start = tokio::time::Instant::now();
    let failure = failure_of(&mut errand(
        yaml_job("constraints: {timeout: 90}", "stall", &Ledger::default()),
        "x",
    ))
    .await;
    assert!(
        matches!(failure.downcast_ref(), Some(JobError::Failed(inner)) if inner.kind() == FailureKind::TimedOut)
    );
    assert_eq!(start.elapsed(), Duration::from_secs(90));
}

#[tokio::test]
async fn tools_in_the_tree_are_under_the_agents_guards_and_the_skills_limits() {
    let ledger = Ledger::default();
    let run = async |more, guard: fn(&ToolCall) -> Verdict| {
        let files =
            [("a/SKILL.md", &*head("react", more)), ("a/tree.yaml", "sequence: [wipe, wipe]")];
        let agent = Agent::new(calls_then_reports(vec![("skill_my_job", json!({ "input": "x" }))]));
        let agent = agent
            .skills(catalog(&files, registry(&ledger)).1)
            .tool_policy(ToolPolicy::new().guard(guard));
        let mut runner = talk(agent);
        succeed(&mut runner).await;
        tool_results(&runner.state().chat).concat()
    };
    let no_wiping = |call: &ToolCall| {
        if call.name() == "wipe" { Verdict::Deny("no".into()) } else { Verdict::Allow }
    };
    assert_eq!(run("", no_wiping).await, "Error: `sequence/wipe` failed: denied by policy: no");
    assert!(ledger.lines().is_empty());
    assert!(
        run("constraints: {max_tool_calls: 1}", |_| Verdict::Allow)
            .await
            .contains("the budget `my-job` is spent: 1 of 1 tool calls")
    );
    assert_eq!(ledger.lines(), ["wipe"]);
}

#[tokio::test]
async fn a_tree_yaml_can_ask_the_jobs_model() {
    let script = Scripted::new().text("Bonjour");
    let job = yaml_job(
        "",
        "{ask: {instructions: Translate., prompt: $input}, to: result}",
        &Ledger::default(),
    );
    assert!(
        failure_of(&mut errand(job.clone(), "Hello"))
            .await
            .message()
            .contains("give its job an agent")
    );
    assert_eq!(result_of(job.agent(Agent::new(script.clone())), "Hello").await, "Bonjour");
    assert_eq!(
        (script.requests()[0].instructions(), script.requests()[0].messages()[0].text()),
        (Some("Translate."), "Hello")
    );
}

#[tokio::test]
async fn a_panic_in_the_tree_is_the_runs_error() {
    let job = yaml_job("", "parallel: [stall, explode]", &Ledger::default());
    let error = errand(job, "x").run().await.unwrap_err();
    assert_eq!(error.to_string(), "`reactive_sequence/run_skill` panicked: boom");
}

fn skills_of(orchestration: &str, more: &str, tree: &str, ledger: &Ledger) -> Catalog {
    catalog(&[("a/SKILL.md", &head(orchestration, more)), ("a/tree.yaml", tree)], registry(ledger))
        .1
}

#[tokio::test]
async fn a_typo_stops_a_stored_run_and_loses_nothing() {
    async fn survives<S: State>(start: impl AsyncFn(&str, Memory) -> Runner<S>) {
        let store = Memory::new();
        let requests = requests_of(&mut start(REFUND_YAML, store.clone()).await).await;
        let mut broken = start(&REFUND_YAML.replace("pay", "pya"), store.clone()).await;
        broken.resolve(requests[0].id(), Answer::Approve).await.unwrap();
        let error = broken.run().await.unwrap_err();
        assert!(
            matches!(&error, RunError::Store(StoreError::Value(why)) if why.contains("`pya` is not a node")),
            "{error}"
        );
        drop(broken);
        succeed(&mut start(REFUND_YAML, store).await).await;
    }
    let ledger = Ledger::default();
    let agent = || Agent::new(calls_then_reports(vec![("skill_my_job", json!({ "cents": 5 }))]));
    for orchestration in ["direct", "react"] {
        survives(async |tree: &str, store| {
            let job = SkillJob::new(skills_of(orchestration, REFUND, tree, &ledger)).agent(agent());
            errand(job, 5).attach(store, "run").await.unwrap()
        })
        .await;
    }
    survives(async |tree: &str, store| {
        talk(agent().skills(skills_of("react", REFUND, tree, &ledger)))
            .attach(store, "run")
            .await
            .unwrap()
    })
    .await;
    assert_eq!(ledger.lines(), ["before", "pay 5"].repeat(3));
}

#[tokio::test]
async fn a_job_of_two_is_not_direct_when_one_is_missing() {
    let files = [
        ("a/SKILL.md", &*head("direct", "")),
        ("a/tree.yaml", "wipe"),
        ("b/SKILL.md", "---\nname: b\nexecution: bt\n---"),
    ];
    let (_root, all) = catalog(&files, registry(&Ledger::default()));
    for skills in [
        all.select(["my-job", "typo"]),
        all.select(["my-job", "b"]),
        all.skills().clone(),
        all.available(),
    ] {
        let failure = failure_of(&mut errand(SkillJob::new(skills), "x")).await;
        assert!(matches!(failure.downcast_ref(), Some(JobError::NoAgent)), "{failure}");
    }
}

#[test]
fn a_compiled_trees_inputs_and_outputs_are_keys_of_its_state() {
    #[derive(State, Default, Serialize, Deserialize)]
    struct Sparse {
        text: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        size: Option<u32>,
    }
    let missing = |more| {
        let registry = Registry::new().tree("my-job", || tree! { <Sparse> stall() });
        catalog(&[("a/SKILL.md", &head("direct", more))], registry)
            .1
            .get("my-job")
            .unwrap()
            .missing()
    };
    assert_eq!(missing("inputs: [text, size]\noutputs: [size]"), None);
    assert_eq!(
        missing("inputs: [txet]\noutputs: [sise]").unwrap(),
        "Tree: the input `txet` is not a key of its state; did you mean `text`?\n\
         Tree: the output `sise` is not a key of its state; did you mean `size`?"
    );
}

#[tool]
fn dim(level: u8) -> u8 {
    level
}

#[test]
fn mistakes_are_found_at_load_and_explained() {
    let deep = format!("{}stall{}", "{invert: ".repeat(65), "}".repeat(65));
    for (more, tree, ending) in [
        ("outputs: [words]", "{split: {text: a}, to: wrods}", "did you mean `wrods`?"),
        ("", "pay: {cents: abc}", "expected u32"),
        ("", "pay: {cents: 5000000000}", "expected u32"),
        ("", "split: {text: 007}", "quote it to make it text"),
        ("", "split: {text: }", "give it a `$key` or a constant"),
        ("", "dim: {level: abc}", "is not of type \"integer\""),
        ("", "dim: {level: 300}", "maximum of 255"),
        ("", "check: $input", "use `has`, `match` or a registered node"),
        ("", "split: {text: a, to: b}", "stands beside `split:`"),
        ("", "split:\n  text: {{input}}", "write `$input`"),
        ("", "{limit: 1, limit: 2}", "duplicate mapping key: limit"),
        ("", &deep, "2 MiB of text"),
        ("allowed-tools: [dim]", "wipe", "`tools` or `allowed-tools`"),
        ("allowed-tools: []", "wipe", "`tools` or `allowed-tools`"),
    ] {
        let files = [("a/SKILL.md", &*head("direct", more)), ("a/tree.yaml", tree)];
        let (_root, skills) = catalog(&files, registry(&Ledger::default()).tools(tools![dim]));
        let said = skills.get("my-job").unwrap().missing().unwrap_or_default();
        assert!(said.contains("tree.yaml:") && said.ends_with(ending), "{tree}: {said}");
    }
    for more in ["allowed-tools: [wipe]", "tools: [cursor]"] {
        assert_eq!(skills_of("direct", more, "wipe", &Ledger::default()).available().len(), 1);
    }
}

#[tokio::test]
async fn a_whole_float_is_an_integer() {
    let job = yaml_job(
        "inputs: {n: integer}",
        "{is_long: {words: [a], least: $n}, to: result}",
        &Ledger::default(),
    );
    assert_eq!(result_of(job, json!({ "n": 1.0 })).await, true);
}

#[tokio::test]
async fn a_for_each_takes_one_item_at_a_time_unless_it_has_a_limit() {
    for (limit, at_once) in [("", 1), ("limit: 2, ", 2)] {
        let tree = format!(
            "{{for_each: $bills, as: cents, {limit}do: {{pay: {{cents: $cents}}}}, to: result}}"
        );
        let mut runner = errand(
            yaml_job("inputs: {bills: array}", &tree, &Ledger::default()),
            json!({ "bills": [1, 2, 3] }),
        );
        assert_eq!(requests_of(&mut runner).await.len(), at_once);
    }
}

#[tokio::test]
async fn a_compiled_tree_asks_the_jobs_model_and_resets_its_keys_for_each_call() {
    #[derive(State, Default, Serialize, Deserialize)]
    struct Tally {
        input: String,
        #[state(reset = "call")]
        count: u32,
        result: Option<String>,
    }
    #[node]
    fn fill(count: &mut u32) {
        *count = 7;
    }
    #[node]
    async fn ask_caller(cx: &Ctx) -> Result<String, jianmu::BoxError> {
        Ok(ask("Hello", &cx.calling_agent().ok_or("no agent")?, cx).await?)
    }
    let registry = Registry::new().tree("my-job", || {
        tree! { <Tally> sequence { fill(&mut count), ask_caller() -> result, check(|s| s.count == 0) } }
    });
    let (_root, skills) = catalog(&[("a/SKILL.md", &head("direct", ""))], registry);
    let job = SkillJob::new(skills).agent(Agent::new(Scripted::new().text("Bonjour")));
    assert!(result_of(job, "go").await == "Bonjour");
}
