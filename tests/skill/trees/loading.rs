//! What is found, and what is refused, when a tree skill is loaded.

use super::*;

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
