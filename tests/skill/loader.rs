//! One SKILL.md.

use std::path::PathBuf;
use std::time::Duration;

use jianmu::skill::{Execution, Orchestration, Skill, Source};
use serde_json::json;

use super::{load, write};

/// A skill with `keys` from line 4 on.
fn text(keys: &str) -> String {
    format!("---\nname: demo\ndescription: Shows.\n{keys}\n---\nOne\n---\nTwo\n")
}

fn with(keys: &str) -> Skill {
    load(text(keys)).unwrap()
}

fn refusal(content: impl AsRef<[u8]>) -> String {
    load(content).unwrap_err().to_string()
}

fn warned_lines(skill: &Skill) -> Vec<usize> {
    skill.warnings().iter().map(|warning| warning.line()).collect()
}

#[test]
fn keys_are_read_and_have_defaults() {
    let plain = with("");
    assert_eq!((plain.name(), plain.description()), ("demo", "Shows."));
    assert_eq!((plain.prompt(), plain.source()), ("One\n---\nTwo", Source::File));
    assert!(!plain.is_always() && !plain.pushes_to_chat() && plain.is_available());
    assert_eq!((plain.role(), plain.inputs(), plain.outputs()), (None, None, None));
    let full = with("always: yes\npush_to_chat: true\nrole: critic\nlicense: MIT");
    assert!(full.is_always() && full.pushes_to_chat() && full.warnings().is_empty());
    assert_eq!((full.role(), &full.metadata()["license"]), (Some("critic"), &json!("MIT")));
}

#[test]
fn other_ways_of_saving_give_the_same_skill() {
    let clean = text("allowed-tools: a");
    for variant in [
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        format!("\u{feff}\n \n{clean}"),
        clean.replacen("---", "--- ", 2),
        clean.replace("name", "Name").replace("allowed-tools", "ALLOWED_TOOLS"),
    ] {
        let skill = load(&variant).unwrap();
        assert_eq!((skill.name(), skill.prompt()), ("demo", "One\n---\nTwo"), "{variant:?}");
        assert_eq!(skill.allowed_tools(), ["a"]);
        assert_eq!(skill.warnings(), []);
    }
}

#[test]
fn a_name_is_taken_as_written() {
    for name in ["12306", "1.10", "007", "0x1F", "yes", "True", "../up"] {
        assert_eq!(load(format!("---\nname: {name}\n---")).unwrap().name(), name);
    }
}

#[test]
fn a_slip_warns_with_its_line_and_costs_no_other_key() {
    let skill = load("\n---\nname: a\ndescription: Use when: x\ntools: [b]\n---\n").unwrap();
    assert_eq!((skill.description(), skill.tools()), ("Use when: x", &["b".to_owned()][..]));
    assert!(skill.warnings()[0].to_string().contains("SKILL.md:4: `description` is not valid"));
    assert_eq!(warned_lines(&with("name: again")), [4]);
    assert_eq!(warned_lines(&with("always: maybe\nrequires: git")), [4, 5]);
    assert_eq!(warned_lines(&load("---\nname: a\ndescription: Fix #12\n---").unwrap()), [3]);
    let tabs = with("constraints:\n\tguard:\n\t\tmax_rounds: 2");
    assert_eq!((tabs.constraints().max_rounds(), warned_lines(&tabs)), (Some(2), vec![5]));
    assert_eq!(load("---\nname: a\nstray line\n---").unwrap().name(), "a");
    let bare = load("Just text").unwrap();
    assert_eq!((bare.name(), bare.prompt(), warned_lines(&bare)), ("folder", "Just text", vec![1]));
}

#[test]
fn bad_files_are_refused_with_the_cause() {
    assert!(refusal("---\nname: a\n").contains(":1: the front matter has no closing"));
    assert!(refusal(b"---\nname: caf\xe9\n---").contains(":2: not UTF-8"));
    assert!(refusal(b"-\0-\0-\0").contains("UTF-16"));
    assert!(refusal("x".repeat((1 << 20) + 1)).contains("limit of 1 MiB"));
    assert!(refusal(text(&"# x\n".repeat(20_000))).contains("limit of 64 KiB"));
    let deep = refusal(text(&format!("a: {}{}", "[".repeat(100), "]".repeat(100))));
    assert!(deep.contains("over a limit"), "{deep}");
}

#[test]
fn an_alias_bomb_is_never_expanded() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9));
    let bomb = format!("a0: &a0 [x]\n{}", (1..12).map(level).collect::<String>());
    let refused = refusal(text(&bomb));
    assert!(refused.contains("over a limit"), "{refused}");
    assert!(with(&format!("slip: a: b\n{bomb}")).metadata()["a11"].is_string());
    let wide = format!("a: &a {}\nb: [{}]", "x".repeat(30_000), "*a, ".repeat(5000));
    assert!(refusal(text(&wide)).contains("over a limit"));
    assert_eq!(with("x: &x [a]\ntools: *x").tools(), ["a"]);
}

#[test]
fn a_folder_gives_its_skill_and_bundled_files() {
    let root = tempfile::tempdir().unwrap();
    let file = write(root.path(), "a/skill.MD", text(""));
    for path in ["a/scripts/run.sh", "a/notes.md", "a/.env", "outside"] {
        write(root.path(), path, "");
    }
    #[cfg(unix)]
    std::os::unix::fs::symlink("../outside", root.path().join("a/link")).unwrap();
    let skill = Skill::load(root.path().join("a")).unwrap();
    assert_eq!((skill.path(), skill.folder()), (Some(&*file), file.parent()));
    assert_eq!(skill.files(), ["notes.md", "scripts/run.sh"].map(PathBuf::from));
    assert!(Skill::load(root.path()).unwrap_err().to_string().contains("no SKILL.md"));
}

#[test]
fn inputs_and_outputs_become_schemas() {
    let properties = json!({"a": {"type": "string"}, "b": {"type": "integer"}});
    let schema = json!({"type": "object", "properties": properties, "required": ["a"]});
    for inputs in [&schema.to_string(), "{a: str, b: {type: int, required: false}}"] {
        assert_eq!(with(&format!("inputs: {inputs}")).inputs(), Some(&schema));
    }
    assert_eq!(with("outputs: {a: string, b: int}\nrequired: [a]").outputs(), Some(&schema));
    let skill = with("inputs: {type: string, n: {default: 1}, odd: colour}");
    assert_eq!(skill.inputs().unwrap()["required"], json!(["odd", "type"]));
    assert_eq!(warned_lines(&skill), [4]);
}

#[test]
fn constraints_are_flat_or_grouped() {
    let skill = with(
        "constraints:\n  timeout: 1.5\n  execution: {max_iterations: 3}\n  \
         budget: {total_tokens: 90}\n  max_tokens: 100\n  guard: {max_tool_calls: 0}",
    );
    let limits = skill.constraints();
    assert_eq!(limits.timeout(), Some(Duration::from_millis(1500)));
    assert_eq!(limits.max_rounds(), Some(3));
    assert_eq!((limits.max_tokens(), limits.max_tool_calls()), (Some(90), Some(0)));
    assert_eq!(with("constraints: {timeout: 0}").constraints(), &Default::default());
}

#[test]
fn tools_come_in_several_forms() {
    for tools in ["[a, b]", "a, b", "a b", "{builtin: [a, b]}"] {
        assert_eq!(with(&format!("tools: {tools}")).tools(), ["a", "b"]);
    }
    assert!(with("tools:").tools().is_empty());
    assert_eq!(with("allowed-tools: A Bash(gh pr:*)").allowed_tools(), ["A", "Bash(gh pr:*)"]);
    assert_eq!(with("tools_entry: lookup").tools_entry(), ["lookup"]);
    let python = with("tools_entry: [tools.py]");
    assert_eq!(python.missing().unwrap(), "Python: tools.py cannot be loaded");
}

#[test]
fn execution_and_orchestration_are_read_and_bad_values_refused() {
    let modes = |skill: Skill| (skill.execution(), skill.orchestration());
    assert_eq!(modes(with("execution: ''")), (Execution::Prompt, Orchestration::React));
    let direct = with("execution: ' BT '\norchestration: Direct");
    assert_eq!(modes(direct), (Execution::Tree, Orchestration::Direct));
    assert!(refusal(text("execution: python")).contains(":4: `execution` is `python`"));
    assert!(refusal(text("orchestration: direct")).contains(":4: `direct` needs"));
    assert!(refusal(text("orchestration: x")).contains(":4: `orchestration` is `x`"));
}

#[test]
fn requirements_decide_availability() {
    let skill = with(
        "metadata:\n  vendor:\n    os: [plan9, beos]\n    requires:\n      bins: [no-such-a]\n      \
         anyBins: [no-such-b, no-such-c]\n      env: [PATH, JIANMU_UNSET]",
    );
    assert_eq!(
        skill.missing().unwrap(),
        "CLI: no-such-a, CLI: no-such-b or no-such-c, ENV: JIANMU_UNSET, OS: requires plan9, beos"
    );
    #[cfg(unix)]
    assert!(with("os: [Linux, darwin]\nrequires: {bins: sh, anyBins: [no, sh]}").is_available());
}

#[test]
fn yaml_at_the_depth_limit_fits_a_small_stack() {
    let nested = |depth: usize, open: &str, close: &str| {
        format!(
            "---\nname: a\ndescription: d\nx: {}1{}\n---",
            open.repeat(depth),
            close.repeat(depth)
        )
    };
    let read = move || {
        for (open, close) in [("[", "]"), ("{a: ", "}")] {
            assert!(load(nested(15, open, close)).unwrap().warnings().is_empty());
            assert!(
                load(nested(200, open, close))
                    .is_err_and(|error| error.to_string().contains("over a limit"))
            );
        }
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(read).unwrap().join().unwrap();
}

#[test]
fn slips_that_change_the_meaning_are_warned_of() {
    for (front, words) in [
        ("exection: bt", "did you mean `execution`?"),
        ("requires: {bin: [git]}", "did you mean `bins`?"),
        ("max_rounds: 3", "belongs under `constraints`"),
        ("inputs: {n: {type: integer, default: many}}", "the default of `n` is not of type"),
        ("---", "is doubled"),
    ] {
        let skill = load(format!("---\n{front}\nname: a\ndescription: d\n---\nx")).unwrap();
        let warnings = Vec::from_iter(skill.warnings().iter().map(ToString::to_string));
        assert!(
            matches!(&warnings[..], [one] if one.contains(":2: ") && one.contains(words)),
            "{warnings:?}"
        );
    }
    let files = [("a/SKILL.md", "---\nname: a\ndescription: d\n---"), ("a/tree.yaml", "")];
    let (_root, skills) = super::catalog(&files, Default::default());
    assert!(skills.get("a").unwrap().warnings()[0].to_string().contains("`execution: bt`"));
}
