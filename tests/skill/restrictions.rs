//! How a skill restricts itself, and what happens where that cannot be read.

use std::time::Duration;

use jianmu::model::Scripted;
use jianmu::prelude::*;
use jianmu::skill::{Registry, Skill, SkillJob, SkillOffer};
use jianmu::tool::ToolPolicy;
use serde_json::json;

use super::{catalog, errand, load};
use crate::agent::{failure_of, succeed, talk, tool_results};
use crate::tools::assert_has;

const SHIP: (&str, &str) = (
    "ship-it/SKILL.md",
    "---\nname: ship-it\ndescription: Releases.\nalways: true\ndisable-model-invocation: true\n---\nPush the build.",
);
const TIDY: (&str, &str) =
    ("tidy/SKILL.md", "---\nname: tidy\ndescription: Sorts.\n---\nSort the notes.");

fn text(keys: &str) -> String {
    format!("---\nname: demo\ndescription: Shows.\n{keys}\n---\nDo it.")
}

fn with(keys: &str) -> Skill {
    load(text(keys)).unwrap()
}

#[tokio::test]
async fn no_model_is_told_of_a_manual_skill_or_can_start_it() {
    let tree =
        "---\nname: ship-tree\ndescription: d\nexecution: bt\nDisable_Model_Invocation: yes\n---";
    let files = [SHIP, TIDY, ("t/SKILL.md", tree), ("t/tree.yaml", "log: {message: a}")];
    let (_root, skills) = catalog(&files, Registry::new());
    assert_eq!(skills.available().len(), 3);
    for offer in [SkillOffer::new(&skills), SkillOffer::new(&skills).full()] {
        let script = Scripted::new().call("open_skill", json!({ "name": "ship-it" })).text("done");
        succeed(&mut talk(Agent::new(script.clone()).skills(offer))).await;
        let requests = script.requests();
        let first = format!("{:?}", requests[0]);
        assert!(first.contains("tidy") && !first.contains("ship"), "{first}");
        assert!(!format!("{requests:?}").contains("Push the build"));
    }
    let script = Scripted::new().text("done");
    succeed(&mut talk(Agent::new(script.clone()).skills(skills.select(["ship-it"])))).await;
    assert!(
        script.requests()[0].tools().is_empty() && script.requests()[0].instructions().is_none()
    );

    let all = skills.skills();
    let lists = format!("{}{}{}", all.summary(), all.routing_summary(), all.always().inlined());
    assert!(lists.contains("tidy") && !lists.contains("ship"), "{lists}");
    assert!(with("disable-model-invocation: perhaps").is_manual_only());
    assert!(!with("disable-model-invocation: false").is_manual_only());
}

#[tokio::test]
async fn a_manual_skill_inside_another_cannot_be_read_as_its_file() {
    let (_root, skills) =
        catalog(&[TIDY, ("tidy/skills/ship-it/SKILL.md", SHIP.1)], Registry::new());
    let arguments = json!({ "name": "tidy", "file": "skills/ship-it/SKILL.md" });
    let mut runner =
        talk(Agent::new(Scripted::new().call("open_skill", arguments).text("done")).skills(skills));
    succeed(&mut runner).await;
    assert_has(tool_results(&runner.state().chat).concat(), "only the host may start");
}

#[tokio::test]
async fn the_host_runs_a_manual_skill_as_a_job_of_its_own() {
    let (_root, skills) = catalog(&[SHIP, TIDY], Registry::new());
    for (names, is_shown) in [(&["ship-it"][..], true), (&["ship-it", "tidy"], false)] {
        let script = Scripted::new().text("done");
        let job = SkillJob::new(skills.select(names)).agent(Agent::new(script.clone()));
        succeed(&mut errand(job, "go")).await;
        assert_eq!(script.requests()[0].instructions().unwrap().contains("ship-it"), is_shown);
    }
    let job = SkillJob::new(skills.select(["ship-it", "gone"])).agent(Agent::new(Scripted::new()));
    assert_has(failure_of(&mut errand(job, "go")).await, "`ship-it` is manual only");
}

#[tool]
fn read_file() {}

#[tool]
fn shell() {}

#[tool(name = "mail__send")]
fn send() {}

#[tool(approval)]
fn price() {}

#[tokio::test]
async fn allowed_tools_leaves_the_hosts_own_tools_and_spares_none_its_approval() {
    for (keys, left) in [
        ("allowed-tools: Read", "read_file price"),
        ("allowed-tools: price", "price"),
        ("allowed-tools: Bash(git:*) mcp__mail__send", "shell mail__send price"),
        ("allowed-tools: mcp__mail__*", "mail__send price"),
        ("allowed-tools: Read, mcp__mail", "read_file mail__send price"),
        ("allowed-tools: Read, mcp__mai", "read_file price"),
        ("allowed-tools: Grep", "price"),
        ("allowed-tools: WebFetch", "price"),
        ("tools: [Grep]", ""),
        ("allowed-tools: []", ""),
        ("tools: [read_file]", "read_file"),
        ("tools: [shell]\nallowed-tools: Read", "read_file shell"),
    ] {
        let script = Scripted::new().call("price", json!({})).text("done");
        let agent = Agent::new(script.clone()).tools(tools![read_file, shell, send, price]);
        let outcome = talk(agent.skills(SkillOffer::new(with(keys)).full())).run().await.unwrap();
        let request = script.requests().remove(0);
        assert_eq!(Vec::from_iter(request.tools().iter().map(|tool| tool.name())).join(" "), left);
        assert_eq!(matches!(outcome, Outcome::Suspended(_)), left.contains("price"), "{keys}");
    }
}

#[test]
fn limits_are_read_however_they_are_indented() {
    let clean = "name: demo\ndescription: Use: now\nconstraints:\n  timeout: 30\n  budget:\n    max_tokens: 9\n";
    let indented =
        |margin: &str| String::from_iter(clean.lines().map(|line| format!("{margin}{line}\n")));
    let variants = [
        clean.replace("  ", "\t"),
        clean.replace("  ", " \t"),
        clean.replace(": ", ":\t").replace("  ", "\t").replace("Use:\t", "Use: "),
        clean.replacen("  ", "\t", 1),
        clean.replace("  ", "\u{a0}\u{a0}"),
        indented("\t"),
        indented("  "),
        clean.replace("  budget:\n", "").replace("  ", ""),
    ];
    for front in variants.iter().flat_map(|front| [front.clone(), front.replace("Use: now", "d")]) {
        let skill = load(format!("---\n{front}---\nDo it.")).unwrap();
        let limits = (skill.constraints().timeout(), skill.constraints().max_tokens());
        assert_eq!(limits, (Some(Duration::from_secs(30)), Some(9)), "{front}");
        assert_eq!((skill.name(), skill.missing()), ("demo", None), "{front}");
    }
}

#[test]
fn a_skill_whose_limits_cannot_be_read_is_unavailable() {
    for (file, why) in [
        (text("constraints: {max_rounds: many}"), ":4: the constraint `max_rounds` is \"many\""),
        (text("constraints: {max_round: 3}"), "`max_round` is not timeout"),
        (text("constraints: {max_rounds:3}"), "max_rounds:3"),
        (text("constraints: {max_rounds: 3"), "not a map"),
        (text("constraints:\n  - max_rounds: 3"), "not a map"),
        (text("constraints:\n  timeout: 3\n   max_rounds: 3"), "not a map"),
        (text("constraints: {timeout: 1}\nconstraints: {max_rounds: 1}"), "given twice"),
        (text("constraints: {timeout: 1}\nConstraints: {max_rounds: 1}"), "given twice"),
        (text("constriants: {timeout: 1}"), "did you mean `constraints`?"),
        (text(" constraints: {timeout: 1}"), ":4: `constraints` is indented"),
        (text("timeout: soon"), "`timeout` is \"soon\""),
        (text("alowed-tools: Read"), "did you mean `allowed-tools`?"),
        (text("allowed-tools: [Read"), "not a list of names"),
        (text("allowed-tools: {Read: true}"), "not a list of names"),
        (text("disable-model-invokation: true"), "did you mean `disable-model-invocation`?"),
        (format!("# Demo\n{}", text("allowed-tools: Read")), ":5: `allowed-tools` is not in front"),
        (text("allowed-tools: Read").replacen("---\n", "", 1), "is not in front matter"),
    ] {
        let missing = load(&file).unwrap().missing().unwrap_or_else(|| panic!("available: {file}"));
        assert!(missing.starts_with("Limits: ") && missing.contains(why), "{file}\n{missing}");
    }
    for harmless in ["constraints:", "constraints: {timeout: }", "notes: |\n  timeout: never"] {
        assert!(with(harmless).is_available(), "{harmless}");
    }
}

#[tokio::test]
async fn a_limit_holds_under_a_numeric_name_and_a_format_of_results() {
    let skill = load(text("constraints: {max_tool_calls: 1}").replace("demo", "12306")).unwrap();
    let script =
        Scripted::new().call("open_skill", json!({ "name": 12306 })).call("send", json!({}));
    let script =
        script.call("mail__send", json!({})).call("shell", json!({})).call("shell", json!({}));
    let policy = ToolPolicy::new()
        .format_results(|_, result| format!("<{}>", result.text()))
        .guard(|call: &jianmu::model::ToolCall| match call.name() {
            "mail__send" => jianmu::tool::Verdict::Deny("no".into()),
            _ => jianmu::tool::Verdict::Allow,
        });
    let agent = Agent::new(script.text("done")).tools(tools![shell, send]).tool_policy(policy);
    let mut runner = talk(agent.skills(skill));
    succeed(&mut runner).await;
    let results = tool_results(&runner.state().chat);
    assert_eq!(results[3..], ["<ok>", "<Error: the budget `skill` is spent: 1 of 1 tool calls>"]);
}
