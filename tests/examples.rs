//! Examples, as real processes with their scripted models.

use crate::support::example;

/// Whether the pipeline succeeded on two small files, then its output and its errors.
fn research(tokens: &str) -> (bool, String, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("leaves")).unwrap();
    for (name, text) in [
        ("leaves/tea.md", "# Tea\n\nTea is a leaf. It is dried."),
        ("cocoa.md", "# Cocoa\n\nCocoa is a seed."),
        ("milk.txt", "Milk is not Markdown."),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let mut command = example("research");
    command.arg(folder.path()).args(["What are drinks made of?", tokens]);
    let output = command.env_remove("JIANMU_MODEL").output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.success(), text(output.stdout), text(output.stderr))
}

#[test]
fn research_prints_the_revised_report_its_scores_and_its_cost() {
    let (succeeded, output, errors) = research("5000");
    assert!(succeeded && errors.contains("a scripted model stands in"), "{errors}");
    let (report, tokens) = output.split_once("tokens: ").unwrap();
    assert_eq!(
        report,
        "- Cocoa is a seed. (cocoa.md)\n- Tea is a leaf. (tea.md)\n\nscores: [5.0, 9.0]\n"
    );
    let used: u64 = tokens.strip_suffix(" of 5000\n").unwrap().parse().unwrap();
    assert!((1..5000).contains(&used), "{used}");
}

#[test]
fn research_stops_when_its_budget_is_spent() {
    let (succeeded, output, errors) = research("10");
    assert!(!succeeded && errors.contains("budget"), "{errors}");
    assert!(output.starts_with("scores: []\n"), "{output}");
}

#[test]
fn investigate_edits_its_report_and_then_does_the_same_from_its_recording() {
    let (folder, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let report = folder.path().join("report.md");
    std::fs::write(folder.path().join("tea.md"), "Tea is a leaf.").unwrap();
    let run = |task| {
        std::fs::write(&report, "# Drinks\n\nTODO").unwrap();
        let mut command = example("investigate");
        command.arg(folder.path()).arg(task).arg(elsewhere.path().join("calls.json"));
        let output = command.env_remove("JIANMU_MODEL").output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (text(output.stdout), text(output.stderr), std::fs::read_to_string(&report).unwrap())
    };
    let (output, errors, written) = run("tea.md milk.md");
    assert_eq!(written, "# Drinks\n\n- Tea is a leaf.\n", "{errors}");
    assert!(output.contains("spent $0.00") && !output.contains("$0.0000"), "{output}");
    assert_eq!(run("tea.md milk.md"), (output, String::new(), written));
    let (_, errors, written) = run("cocoa.md");
    assert!(errors.contains("cocoa.md") && written.ends_with("TODO"), "{errors}");
}

#[test]
fn the_explorer_finds_the_bug_in_one_tree_and_none_in_its_twin() {
    let output = example("explore").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(
        output.status.success() && text.contains("\"never charged twice\" does not hold"),
        "{text}"
    );
}

#[test]
fn each_order_ends_shipped_and_paid_or_refunded_and_released() {
    let output = example("orders").arg("1").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}{}", String::from_utf8_lossy(&output.stderr));
    let endings = [
        "To Lisbon: [Reserved, Charged, Shipped]. Succeeded",
        "To the moon: [Reserved, Charged, Refunded, Released]. `reactive_sequence/saga/ship` failed: no carrier goes to the moon",
        "To Oslo: [Reserved, Charged, Refunded, Released]. Cancelled",
    ];
    assert_eq!(Vec::from_iter(text.lines().take(3)), endings);
}
