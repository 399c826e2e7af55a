//! `write_file` and `edit_file`.

use std::fs;

use serde_json::json;

use super::encodings::holding;
use super::{assert_has, call};

async fn edited(text: &str, old: &str, new: &str) -> Result<String, String> {
    let (folder, tools) = holding(text);
    let result =
        call(&tools, "edit_file", json!({ "path": "a", "old_text": old, "new_text": new })).await;
    let after = fs::read_to_string(folder.path().join("a")).unwrap();
    assert!(result.is_ok() || after == text);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    result.map(|_| after)
}

#[tokio::test]
async fn an_edit_keeps_the_files_line_ends() {
    for (text, old, new, expected) in [
        ("a\nb\nc", "b", "x\ny", "a\nx\ny\nc"),
        ("a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", "x\r\ny\r\nz\r\nc\r\n"),
        ("a\r\nb\r\nc", "\r\nb\r\n", "\r\n", "a\r\nc"),
        ("a\r\nb", "b", "b\nc", "a\r\nb\r\nc"),
        ("a\nb\n", "a\r\nb", "x\r\ny", "x\ny\n"),
        ("a\rb\r", "a\nb", "x\ny", "x\ry\r"),
        ("é\r\nb\nc\r\n", "b", "x\ny", "é\r\nx\ny\nc\r\n"),
        ("a\rb\n", "b", "", "a\r\n"),
        ("a", "a", "", ""),
    ] {
        assert_eq!(edited(text, old, new).await.as_deref(), Ok(expected), "{text:?}");
    }
}

#[tokio::test]
async fn an_edit_needs_exactly_one_match() {
    for (text, old, why) in [
        ("a\tb", "a b", "is not in it"),
        ("x\r\ny\r\nx", "x", "more than once, first on lines 1 and 3"),
        ("ééé", "éé", "more than once"),
        ("a", "", "is empty"),
        ("cafe\u{301}", "cafe", "between a letter and its accent"),
    ] {
        assert_has(edited(text, old, "new").await.unwrap_err(), why);
    }
    let (_folder, tools) = holding("");
    let missing = json!({ "path": "b", "old_text": "a", "new_text": "b" });
    assert_has(call(&tools, "edit_file", missing).await.unwrap_err(), "`b`");
    assert!(!tools.get("edit_file").unwrap().is_idempotent());
}

#[tokio::test]
async fn edits_of_one_file_at_once_are_all_kept() {
    let (folder, tools) = holding(String::from_iter('a'..='z'));
    let edits = ('a'..='z').map(|letter| {
        let edit =
            json!({ "path": "a", "old_text": letter, "new_text": letter.to_ascii_uppercase() });
        call(&tools, "edit_file", edit)
    });
    futures_util::future::try_join_all(edits).await.unwrap();
    assert_eq!(fs::read_to_string(folder.path().join("a")).unwrap(), String::from_iter('A'..='Z'));
}

#[cfg(unix)]
#[tokio::test]
async fn a_replaced_file_keeps_its_mode_and_a_link_stays_a_link() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let (folder, tools) = holding("old");
    let path = |name: &str| folder.path().join(name);
    fs::set_permissions(path("a"), fs::Permissions::from_mode(0o750)).unwrap();
    fs::create_dir(path("in")).unwrap();
    symlink("../a", path("in/link")).unwrap();
    symlink("b", path("dangling")).unwrap();
    symlink("loop", path("loop")).unwrap();
    let write = |name| call(&tools, "write_file", json!({ "path": name, "content": "new" }));
    for (link, file) in [("in/link", "a"), ("dangling", "b")] {
        write(link).await.unwrap();
        assert!(path(link).is_symlink());
        assert_eq!(fs::read_to_string(path(file)).unwrap(), "new");
    }
    assert_eq!(fs::metadata(path("a")).unwrap().permissions().mode() & 0o777, 0o750);
    for refused in ["loop", "in", "new/", ".", "a/b"] {
        assert_has(write(refused).await.unwrap_err(), &format!("`{refused}`"));
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 5);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_changed_file_keeps_its_extended_attributes_and_its_hard_links() {
    use rustix::fs::{XattrFlags, getxattr, setxattr};
    for is_linked in [false, true] {
        let (folder, tools) = holding("a long old text");
        let path = |name: &str| folder.path().join(name);
        // Not every file system has such attributes.
        let has_attribute = setxattr(path("a"), "user.colour", b"red", XattrFlags::empty()).is_ok();
        let other_name = if is_linked { "b" } else { "a" };
        if is_linked {
            fs::hard_link(path("a"), path("b")).unwrap();
        }
        call(&tools, "write_file", json!({ "path": "a", "content": "new" })).await.unwrap();
        let edit = json!({ "path": "a", "old_text": "w", "new_text": "wer" });
        call(&tools, "edit_file", edit).await.unwrap();
        assert_eq!(fs::read_to_string(path(other_name)).unwrap(), "newer");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1 + usize::from(is_linked));
        let mut colour = [0; 3];
        if has_attribute {
            getxattr(path("a"), "user.colour", &mut colour[..]).unwrap();
            assert_eq!(&colour, b"red");
        }
    }
}

#[cfg(unix)]
mod killed {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};
    use std::time::Duration;

    use jianmu::tool::builtin::Files;

    use super::*;

    const FOLDER: &str = "JIANMU_WRITE_FOLDER";

    /// The two texts, which differ in length so that a mix of them shows.
    fn texts() -> [String; 2] {
        ["old\n".repeat(100_000), "newer\n".repeat(50_000)]
    }

    #[tokio::test]
    #[ignore = "it is the child of the next test"]
    async fn writer() {
        let Some(folder) = std::env::var_os(FOLDER) else { return };
        let tools = Files::new(folder).writable(true).tools().unwrap();
        let calls = texts().map(|text| json!({ "path": "a", "content": text }));
        eprintln!("started");
        // It ends by itself, should its parent die first.
        for arguments in calls.iter().rev().cycle().take(10_000) {
            call(&tools, "write_file", arguments.clone()).await.unwrap();
        }
    }

    #[test]
    fn a_write_that_is_killed_leaves_the_old_file_or_the_new() {
        let texts = texts();
        let (folder, _) = holding(&texts[0]);
        let (mut seed, mut seen) = (18_u64, [0; 2]);
        for kill in 0..200 {
            let mut child = Command::new(std::env::current_exe().unwrap())
                .args(crate::support::only("tools::writing::killed::writer"))
                .env(FOLDER, folder.path())
                .stdout(Stdio::null())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap();
            let mut said = BufReader::new(child.stderr.take().unwrap()).lines();
            assert_eq!(said.next().unwrap().unwrap(), "started");
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            std::thread::sleep(Duration::from_micros((seed >> 33) % 15_000));
            child.kill().unwrap();
            assert_eq!(child.wait().unwrap().code(), None, "the writer ended by itself");
            let left = fs::read_to_string(folder.path().join("a")).unwrap();
            let which = texts.iter().position(|text| *text == left);
            seen[which.unwrap_or_else(|| panic!("kill {kill} left {} bytes", left.len()))] += 1;
        }
        let drafts = fs::read_dir(folder.path()).unwrap().count() - 1;
        println!("old {}, new {}; {drafts} kills fell within a write", seen[0], seen[1]);
        assert!(drafts > 0, "no kill fell within a write");
    }
}
