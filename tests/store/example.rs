//! The approval example, with a process for each command.

use std::path::Path;

use crate::support::example;

/// What it printed, or else its error.
fn approval(folder: &Path, arguments: &[&str]) -> Result<String, String> {
    let mut command = example("approval");
    command.env_remove("JIANMU_MODEL").env("APPROVAL_DB", folder.join("runs.db"));
    let output = command.args(arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[test]
fn a_refund_waits_for_another_process_and_is_paid_once() {
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments: &[&str]| approval(folder.path(), arguments).unwrap();
    let waiting = run(&["start", "17"]);
    assert_eq!(waiting, "order 17 waits: approve refund {\"order\":17}?\n");
    assert_eq!(run(&["resume", "17"]), waiting);
    assert_eq!(run(&["list"]), waiting);

    assert!(!run(&["approve", "17"]).contains("[paying"));
    assert_eq!(run(&["list"]), "");
    let (first, again) = (run(&["resume", "17"]), run(&["resume", "17"]));
    assert!(again.contains("refunded"), "{again}");
    assert_eq!(first, format!("[paying back order 17]\n{again}"));
}

#[test]
fn a_denied_refund_is_not_paid() {
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments: &[&str]| approval(folder.path(), arguments);
    run(&["start", "17"]).unwrap();
    run(&["deny", "17"]).unwrap();
    assert!(run(&["approve", "17"]).unwrap_err().contains("nothing waits"));
    let answer = run(&["resume", "17"]).unwrap();
    assert!(answer.contains("denied") && !answer.contains("[paying"), "{answer}");
}

#[test]
fn mistakes_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let error = |arguments: &[&str]| approval(folder.path(), arguments).unwrap_err();
    assert!(error(&[]).contains("usage"));
    assert!(error(&["start", "x"]).contains("`x` is not an order's number"));
    assert!(error(&["resume", "18"]).contains("no run `18`"));
}
