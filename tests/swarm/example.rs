//! The swarm example, as a real process with its scripted model.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::support::example;

const FILES: usize = 40;

fn command(folder: &Path, index: &Path) -> Command {
    let mut command = example("swarm");
    command.env_remove("JIANMU_MODEL").args([folder, index]);
    command
}

/// What it printed, or else its error.
fn run(folder: &Path, index: &Path) -> Result<String, String> {
    let output = command(folder, index).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// Every other file is long enough to be sent back.
fn write_files(folder: &Path, edition: &str) {
    for number in 0..FILES {
        let more = " It goes on.".repeat(number % 2 * 10);
        let text = format!("# Title\n\nFile {number} is {edition}.{more}\n");
        fs::write(folder.join(format!("{number:02}.md")), text).unwrap();
    }
}

/// Kills it once five workers are done, and gives all that were; or `None` if it had finished by then.
fn kill_midway(folder: &Path, index: &Path) -> Option<Vec<String>> {
    let mut child =
        command(folder, index).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut done = lines.filter_map(|line| line.strip_suffix(": done").map(String::from));
    let mut workers = Vec::from_iter(done.by_ref().take(5));
    child.kill().unwrap();
    child.wait().unwrap();
    workers.extend(done);
    assert!(workers.len() >= 5, "{workers:?}");
    (!index.exists()).then_some(workers)
}

#[test]
fn a_killed_job_carries_on_and_summarises_no_finished_file_again() {
    let (folder, output) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    write_files(folder.path(), "old");
    let mut indexes = (0..10).map(|attempt| output.path().join(format!("{attempt}/INDEX.md")));
    let (done, index) =
        indexes.find_map(|index| Some((kill_midway(folder.path(), &index)?, index))).unwrap();

    // A file that is summarised from now on shows it.
    write_files(folder.path(), "new");
    let printed = run(folder.path(), &index).unwrap();
    assert!(printed.contains("carrying on"), "{printed}");
    let text = fs::read_to_string(&index).unwrap();
    let entries = Vec::from_iter(text.lines().skip(2));
    assert_eq!(entries.len(), FILES, "{text}");
    for (number, entry) in entries.into_iter().enumerate() {
        let of = |edition| format!("- `{number:02}.md`: File {number} is {edition}.");
        let worker = format!("worker {} ({number:02}.md)", number + 1);
        if done.contains(&worker) {
            assert!(
                entry == of("old") && !printed.contains(&format!("{worker}:")),
                "{entry}\n{printed}"
            );
        } else {
            assert!(entry == of("old") || entry == of("new"), "{entry}");
        }
    }
    assert_eq!(index.parent().unwrap().read_dir().unwrap().count(), 1, "only the index is left");
}

#[test]
fn a_long_summary_is_sent_back_once_and_a_bad_file_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let index = folder.path().join("INDEX.md");
    fs::write(folder.path().join("a.md"), "Tea is a leaf. ".repeat(6)).unwrap();
    fs::write(folder.path().join("b.png"), [0x89, 0, 1]).unwrap();
    fs::create_dir(folder.path().join("more")).unwrap();
    fs::write(folder.path().join("more/c.txt"), "").unwrap();
    // The second time, the index is among the files.
    for _ in 0..2 {
        let printed = run(folder.path(), &index).unwrap();
        assert_eq!(printed.matches("sent back: it has 24 words").count(), 1, "{printed}");
        assert!(printed.contains("(b.png): cannot read its file: it is not text"), "{printed}");
        assert_eq!(
            fs::read_to_string(&index).unwrap(),
            "# Index\n\n- `a.md`: Tea is a leaf.\n- `b.png`: (not read: it is not text)\n- `more/c.txt`: It has no prose.\n"
        );
    }
}

#[test]
fn a_bad_folder_or_index_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, index) = (folder.path(), &folder.path().join("INDEX.md"));
    for (folder, index, expected) in [
        (&*folder.join("absent"), &**index, "cannot read the folder"),
        (folder, index, "the folder has no files"),
        (folder, folder, "is a folder; name a file"),
    ] {
        let error = run(folder, index).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    assert_eq!(folder.read_dir().unwrap().count(), 0);
}
