//! The skills example, as a real process with its scripted model.

use crate::support::example;

fn run(arguments: &[&str]) -> (bool, String) {
    let output = example("skills").args(arguments).env_remove("JIANMU_MODEL").output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn it_lists_the_skills_and_runs_one() {
    let (succeeded, said) = run(&[]);
    assert!(succeeded, "{said}");
    for part in [
        "release-notes",
        "unavailable: ENV: FORGE_TOKEN",
        "warning: ",
        "summarize-text",
        r#""words":9"#,
    ] {
        assert!(said.contains(part), "no `{part}` in {said}");
    }
    let (succeeded, said) = run(&["examples/skills/library", "plain-words", "Utilise it."]);
    assert!(succeeded && said.contains("Utilise it."), "{said}");
}

#[test]
fn an_unknown_skill_or_folder_is_an_error() {
    let (succeeded, said) = run(&["examples/skills/library", "nothing", "x"]);
    assert!(!succeeded && said.contains("no skill is named `nothing`"), "{said}");
    let (succeeded, said) = run(&["no-such-folder"]);
    assert!(!succeeded && said.contains("no-such-folder"), "{said}");
}
