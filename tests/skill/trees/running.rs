//! Running a tree skill: its inputs, outputs, limits and failures.

use super::*;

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

#[tokio::test]
async fn a_tool_that_says_no_is_a_condition_as_a_node_is() {
    /// Checks the shelf.
    #[tool(read_only)]
    fn in_stock(title: &str) -> bool {
        title == "Emma"
    }
    /// Finds the shelf.
    #[tool(read_only)]
    fn find(title: &str) -> Option<u32> {
        in_stock(title).then_some(1)
    }
    let [found, missing] =
        ["found", "missing"].map(|it| format!("{{same: {{value: {it}}}, to: result}}"));
    let tested = |tool| {
        format!("selector: [{{sequence: [{{{tool}: {{title: $input}}}}, {found}]}}, {missing}]")
    };
    let stored = format!(
        "sequence: [{{in_stock: {{title: $input}}, to: there}}, {{if: $there, then: {found}, else: {missing}}}]"
    );
    for tree in [tested("in_stock"), tested("find"), stored] {
        let files = [("a/SKILL.md", &*head("direct", "")), ("a/tree.yaml", &tree)];
        let (_root, skills) =
            catalog(&files, registry(&Ledger::default()).tools(tools![in_stock, find]));
        for (title, result) in [("Emma", "found"), ("Dune", "missing")] {
            assert_eq!(result_of(SkillJob::new(skills.clone()), title).await, result, "{tree}");
        }
    }
}
