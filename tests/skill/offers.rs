//! Prompt skills on an agent.

use jianmu::agent::AgentError;
use jianmu::model::{RecordedRequest, Scripted, ToolCall};
use jianmu::prelude::*;
use jianmu::skill::{Registry, SkillOffer};
use jianmu::tool::{ToolPolicy, Verdict};
use serde_json::json;

use super::catalog;
use crate::agent::{calling, failure_of, succeed, talk, tool_results, usage};

const GREET: (&str, &str) =
    ("greet/SKILL.md", "---\nname: greet\ndescription: Say <hi>.\n---\nBow first.");
const TONE: (&str, &str) =
    ("tone/SKILL.md", "---\nname: tone\ndescription: d\nalways: true\n---\nBe brief.");

#[tool]
fn read_file() -> &'static str {
    "read"
}

#[tool]
fn shell() -> &'static str {
    "ran"
}

#[tool]
fn stamp() -> &'static str {
    "stamped"
}

fn offered(request: &RecordedRequest) -> Vec<&str> {
    request.tools().iter().map(|tool| tool.name()).collect()
}

fn with(front: &str) -> String {
    format!("---\nname: narrow\ndescription: d\n{front}\n---\nDo it.")
}

fn opening() -> Scripted {
    Scripted::new().call("open_skill", json!({ "name": " Narrow " }))
}

#[tokio::test]
async fn summary_mode_shows_descriptions_and_opens_on_request() {
    let absent = (
        "absent/SKILL.md",
        "---\nname: absent\ndescription: d\nrequires: {env: [JIANMU_UNSET]}\n---\nx",
    );
    let (_root, skills) =
        catalog(&[GREET, TONE, absent, ("greet/forms/a.txt", "Dear you")], Registry::new());
    let script = Scripted::new()
        .call("open_skill", json!({ "name": "greet" }))
        .call("open_skill", json!({ "name": "greet", "file": "forms/a.txt" }))
        .call("open_skill", json!({ "name": "absent" }))
        .text("done");
    let mut runner = talk(Agent::new(script.clone()).skills(skills).instructions("Help."));
    succeed(&mut runner).await;

    let instructions = script.requests()[0].instructions().unwrap().to_owned();
    assert!(
        instructions.starts_with("Help.\n\n### Skill: tone\n\nBe brief.\n\n"),
        "{instructions}"
    );
    assert!(instructions.contains("<description>Say &lt;hi&gt;.</description>"), "{instructions}");
    assert!(!instructions.contains("Bow first") && !instructions.contains("absent"));
    assert_eq!(script.requests()[3].instructions(), Some(&*instructions));
    assert_eq!(
        tool_results(&runner.state().chat),
        [
            "Bow first.\n\nThis skill's files, for `file`: forms/a.txt",
            "Dear you",
            "Error: there is no skill named `absent`; the skills are: greet, tone"
        ]
    );
}

#[tokio::test]
async fn full_mode_inlines_and_needs_no_tool() {
    let ((_root, skills), script) =
        (catalog(&[GREET, TONE], Registry::new()), Scripted::new().text("done"));
    succeed(&mut talk(Agent::new(script.clone()).skills(SkillOffer::new(skills).full()))).await;
    let request = &script.requests()[0];
    assert_eq!(
        request.instructions(),
        Some("### Skill: greet\n\nBow first.\n\n---\n\n### Skill: tone\n\nBe brief.")
    );
    assert!(request.tools().is_empty());
}

#[cfg(unix)]
#[tokio::test]
async fn no_path_leads_out_of_a_skills_folder() {
    let (root, skills) = catalog(&[GREET, TONE, ("secret.txt", "the secret")], Registry::new());
    let secret = root.path().join("secret.txt");
    std::os::unix::fs::symlink(&secret, root.path().join("greet/link")).unwrap();
    let paths = ["../secret.txt", "../tone/SKILL.md", "link", secret.to_str().unwrap()];
    let calls = paths.map(|path| ("open_skill", json!({ "name": "greet", "file": path })));
    let mut runner =
        talk(Agent::new(Scripted::new().reply(calling(calls)).text("done")).skills(skills));
    succeed(&mut runner).await;
    let results = tool_results(&runner.state().chat);
    assert_eq!(
        results.iter().filter(|result| result.contains("leads outside")).count(),
        4,
        "{results:?}"
    );
}

#[tokio::test]
async fn an_open_skill_narrows_the_tools_until_the_turn_ends() {
    let skill = with("allowed-tools: Read, WebFetch\ntools: [stamp]");
    let (_root, skills) = catalog(&[("a/SKILL.md", &skill)], Registry::new().tools(tools![stamp]));
    let script =
        opening().call("shell", json!({})).call("stamp", json!({})).text("done").text("again");
    let mut runner =
        talk(Agent::new(script.clone()).skills(skills).tools(tools![read_file, shell]));
    succeed(&mut runner).await;
    let results = tool_results(&runner.state().chat);
    assert_eq!(
        results[1],
        "Error: there is no tool named `shell`; the tools are: read_file, open_skill"
    );
    assert!(results[2].starts_with("Error: there is no tool named `stamp`"));

    succeed(&mut runner).await;
    let requests = script.requests();
    assert_eq!(offered(&requests[0]), ["read_file", "shell", "open_skill"]);
    assert_eq!(offered(&requests[1]), ["read_file", "open_skill"]);
    assert_eq!(offered(&requests[4]), offered(&requests[0]));
}

#[tokio::test]
async fn another_products_tool_list_narrows_nothing() {
    let (_root, skills) =
        catalog(&[("a/SKILL.md", &with("tools: [cursor, windsurf]"))], Registry::new());
    let script = opening().text("done");
    succeed(&mut talk(Agent::new(script.clone()).tools(tools![shell]).skills(skills))).await;
    assert_eq!(offered(&script.requests()[1]), ["shell", "open_skill"]);
}

#[tokio::test]
async fn tools_entry_names_registered_tools() {
    let files = [("a/SKILL.md", &*with("tools_entry: [stamp]"))];
    let (_root, skills) = catalog(&files, Registry::new());
    assert_eq!(skills.get("narrow").unwrap().missing().unwrap(), "Tool: stamp is not registered");

    let (_root, skills) = catalog(&files, Registry::new().tools(tools![stamp, shell]));
    let script = opening().call("stamp", json!({})).text("done");
    let mut runner = talk(Agent::new(script.clone()).skills(skills));
    succeed(&mut runner).await;
    assert_eq!(offered(&script.requests()[0]), ["open_skill"]);
    assert_eq!(offered(&script.requests()[1]), ["stamp", "open_skill"]);
    assert_eq!(tool_results(&runner.state().chat)[1], "stamped");
}

#[tokio::test]
async fn a_skill_lowers_the_round_limit_and_never_raises_it() {
    for (skill, agent, reached) in [(2, 5, 2), (5, 3, 3)] {
        let text = with(&format!("constraints: {{max_rounds: {skill}}}"));
        let (_root, skills) = catalog(&[("a/SKILL.md", &text)], Registry::new());
        let script = (0..9).fold(opening(), |script, _| script.call("shell", json!({})));
        let agent = Agent::new(script).skills(skills).tools(tools![shell]).max_rounds(agent);
        let failure = failure_of(&mut talk(agent)).await;
        assert!(
            matches!(failure.downcast_ref(), Some(AgentError::RoundLimit(rounds)) if *rounds == reached),
            "{failure}"
        );
    }
}

#[tokio::test]
async fn a_skill_limits_the_turns_calls_and_tokens() {
    let text = with("constraints: {max_tool_calls: 1, max_tokens: 15}");
    let (_root, skills) = catalog(&[("a/SKILL.md", &text)], Registry::new());
    let calls = || calling([("shell", json!({})), ("shell", json!({}))]).with_usage(usage(7, 3));
    let script = Scripted::new().reply(calls()).reply(calls()).reply(calls()).text("next turn");
    let mut runner =
        talk(Agent::new(script).tools(tools![shell]).skills(SkillOffer::new(skills).full()));
    let failure = failure_of(&mut runner).await;
    assert_eq!(failure.message(), "the budget `skill` is spent: 20 of 15 tokens");
    let results = tool_results(&runner.state().chat);
    assert_eq!(results[..2], ["ran", "Error: the budget `skill` is spent: 1 of 1 tool calls"]);
    assert!(results[2..].iter().all(|result| result.contains("is spent")));
    // The next turn's tokens are counted afresh.
    succeed(&mut runner).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[cfg_attr(not(has_sandbox), ignore = "needs bubblewrap")]
async fn scripts_run_in_the_sandbox_and_only_if_the_host_allows() {
    let script_file = (
        "greet/scripts/it's.sh",
        "echo \"got $1\" > out.txt; cat out.txt; touch \"$(dirname \"$0\")/x\"",
    );
    let (root, skills) =
        catalog(&[GREET, script_file, ("other.sh", "echo escaped")], Registry::new());
    let run = |script| {
        (
            "run_script",
            json!({ "name": "greet", "script": script, "arguments": ["a'; echo $HOME"] }),
        )
    };
    let script = || {
        Scripted::new().reply(calling([run("scripts/it's.sh"), run("../other.sh")])).text("done")
    };

    let mut refused = talk(Agent::new(script()).skills(&skills));
    succeed(&mut refused).await;
    assert!(tool_results(&refused.state().chat)[0].contains("no tool named `run_script`"));

    let work = tempfile::tempdir().unwrap();
    let offer = SkillOffer::new(skills).scripts(jianmu::tool::builtin::Shell::new(work.path()));
    let mut runner = talk(Agent::new(script()).skills(offer));
    succeed(&mut runner).await;
    let results = tool_results(&runner.state().chat);
    assert!(
        results[0].contains("got a'; echo $HOME") && results[0].contains("Read-only"),
        "{}",
        results[0]
    );
    assert_eq!(results[1], "Error: `../other.sh` is not a file of the skill `greet`");
    assert!(work.path().join("out.txt").exists() && !root.path().join("greet/scripts/x").exists());
}

#[tokio::test]
async fn opening_and_refused_calls_are_not_counted() {
    let text = with("constraints: {max_tool_calls: 2}");
    let (_root, skills) = catalog(&[("a/SKILL.md", &text)], Registry::new());
    let script = opening().call("nothing", json!({})).call("stamp", json!({}));
    let script = (0..4).fold(script, |script, _| script.call("shell", json!({})));
    let script = script.call("open_skill", json!({ "name": "narrow" })).text("done");
    let policy = ToolPolicy::new().guard(|call: &ToolCall| {
        if call.name() == "stamp" { Verdict::Deny("no".into()) } else { Verdict::Allow }
    });
    let mut runner =
        talk(Agent::new(script).tools(tools![shell, stamp]).tool_policy(policy).skills(skills));
    succeed(&mut runner).await;
    let spent = "Error: the budget `skill` is spent: 2 of 2 tool calls";
    assert_eq!(tool_results(&runner.state().chat)[3..], ["ran", "ran", spent, spent, "Do it."]);
}

#[tokio::test]
async fn an_empty_allowed_tools_leaves_none() {
    let (_root, skills) = catalog(&[("a/SKILL.md", &with("allowed-tools: []"))], Registry::new());
    let script = opening().text("done");
    succeed(&mut talk(Agent::new(script.clone()).tools(tools![shell]).skills(skills))).await;
    assert_eq!(offered(&script.requests()[1]), ["open_skill"]);
}

#[tokio::test]
async fn an_mcp_tool_may_be_named_with_the_prefix_of_other_products() {
    #[tool(name = "spell__check")]
    fn check() {}
    let skill = with("allowed-tools: Read mcp__spell__check");
    let (_root, skills) = catalog(&[("a/SKILL.md", &skill)], Registry::new());
    let script = opening().text("done");
    let tools = tools![read_file, shell, check];
    succeed(&mut talk(Agent::new(script.clone()).skills(skills).tools(tools))).await;
    let offered = script.requests().remove(1);
    let names = Vec::from_iter(offered.tools().iter().map(|tool| tool.name()));
    assert_eq!(names, ["read_file", "spell__check", "open_skill"]);
}
