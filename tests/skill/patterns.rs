//! Entries such as `Bash(gh:*)`, which allow only some calls of a tool.

use jianmu::model::Scripted;
use jianmu::prelude::*;
use jianmu::skill::{Registry, SkillJob, SkillOffer};
use serde_json::{Value, json};

use super::{catalog, errand, load};
use crate::agent::{failure_of, succeed, talk, tool_results};
use crate::tools::assert_has;

#[tool]
fn shell(command: &str) -> String {
    format!("ran {command}")
}

#[tool]
fn write_file(path: &str) -> String {
    format!("ran {path}")
}

#[tool]
fn run_script(script: &str, arguments: Vec<String>) -> String {
    format!("ran {script} {arguments:?}")
}

#[tool(name = "web__fetch")]
fn fetch() -> &'static str {
    "ran"
}

async fn runs(list: &str, tool: &str, arguments: Value) -> bool {
    let skill =
        load(format!("---\nname: a\ndescription: b\nallowed-tools: {list}\n---\nGo.")).unwrap();
    let agent = Agent::new(Scripted::new().call(tool, arguments).text("done"));
    let agent = agent.tools(tools![shell, write_file, run_script, fetch]);
    let mut runner = talk(agent.skills(SkillOffer::new(skill).full()));
    succeed(&mut runner).await;
    let result = tool_results(&runner.state().chat).concat();
    assert!(result.starts_with("ran") || result.contains("the skill allows"), "{result}");
    result.starts_with("ran")
}

#[tokio::test]
async fn each_command_of_a_line_must_fit_a_pattern() {
    let list = "Bash(gh:*) Bash(git status) Bash(git log *, npm run *:*)";
    for command in [
        "gh",
        " gh pr view 7 2>&1",
        "git status && gh pr list >/dev/null | gh api\ngit log -3",
        "gh pr comment --body 'a; b $(c) > d' --title \"it's #1 (new) for $USER\"",
        "gh pr view a#1 \\\n --json x\\;",
        "npm run test -- -q",
    ] {
        assert!(runs(list, "shell", json!({ "command": command })).await, "{command}");
    }
    for command in [
        "ls",
        "ghost",
        "git status -s",
        "PATH=. gh",
        "gh; ls",
        "gh & ls",
        "gh | ls",
        "gh\nls",
        "gh $(ls)",
        "gh \"$(ls)\"",
        "gh \"$\\\n(ls)\"",
        "gh `ls`",
        "gh > notes",
        "gh >/dev/null2",
        "gh () (ls)",
        "gh \\'; ls \\'",
        "gh #'\nls #'",
        "gh \\\n#'\nls a#'",
        "gh 'open",
    ] {
        assert!(!runs(list, "shell", json!({ "command": command })).await, "{command}");
    }
    for whole in ["Bash(gh:*) Bash", "Bash(*)"] {
        assert!(runs(whole, "shell", json!({ "command": "ls > a" })).await);
    }
}

#[tokio::test]
async fn a_pattern_limits_paths_and_scripts_and_allows_no_call_that_it_cannot_judge() {
    for (pattern, path, is_allowed) in [
        ("docs/**", "./docs/a/b.md", true),
        ("docs/**", "docs/../a", false),
        ("docs/**", "src/docs/a", false),
        ("./src/*.rs", "src/a.rs", true),
        ("./src/*.rs", "src/b/a.rs", false),
        ("*.md", "docs/a.md", true),
        ("*.md", "a.md.rs", false),
    ] {
        let ran = runs(&format!("Edit({pattern})"), "write_file", json!({ "path": path })).await;
        assert_eq!(ran, is_allowed, "{pattern} {path}");
    }
    for (pattern, script, is_allowed) in [
        ("python:*", "scripts/a.py", true),
        ("scripts/a.sh *", "scripts/a.sh", true),
        ("gh:*", "scripts/a.sh", false),
        ("gh:*", "gh", false),
    ] {
        let call = json!({ "script": script, "arguments": ["x"] });
        assert_eq!(
            runs(&format!("Bash({pattern})"), "run_script", call).await,
            is_allowed,
            "{script}"
        );
    }
    assert!(!runs("mcp__web__fetch(domain:a.example)", "web__fetch", json!({})).await);
}

#[tokio::test]
async fn a_tree_skill_is_held_to_its_patterns() {
    let skill = "---\nname: a\ndescription: b\nexecution: bt\norchestration: direct\nallowed-tools: Bash(gh:*)\n---";
    let files = [("a/SKILL.md", skill), ("a/tree.yaml", "{shell: {command: $input}, to: result}")];
    let (_root, skills) = catalog(&files, Registry::new().tools(tools![shell]));
    let job = || SkillJob::new(skills.select(["a"]));
    succeed(&mut errand(job(), "gh pr list")).await;
    assert_has(failure_of(&mut errand(job(), "ls")).await, "only for `gh:*`");
}
