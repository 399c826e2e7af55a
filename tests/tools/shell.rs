//! The shell tool, under the real bubblewrap.

use std::fs;
use std::time::Duration;

use jianmu::tool::builtin::{SetupError, Shell};
use serde_json::json;
use tempfile::{TempDir, tempdir};

use super::{assert_has, call};
use crate::support::system::{Sleeper, has_bubblewrap};

fn sandbox() -> Option<(TempDir, Shell)> {
    let folder = tempdir().unwrap();
    let shell = Shell::new(folder.path());
    has_bubblewrap().then_some((folder, shell))
}

async fn run(shell: &Shell, command: &str) -> Result<String, String> {
    call(&shell.clone().tools().unwrap(), "shell", json!({ "command": command })).await
}

#[tokio::test]
async fn it_refuses_to_run_without_a_sandbox_unless_told_to() {
    let folder = tempdir().unwrap();
    let shell = Shell::new(folder.path()).bubblewrap(folder.path().join("missing"));
    assert!(matches!(shell.clone().tools(), Err(SetupError::NoSandbox)));
    let sleeper = Sleeper::new();
    let result = run(&shell.unsandboxed(), &format!("{} & echo hi", sleeper.command())).await;
    assert_eq!(result.unwrap(), "exit code 0\nstdout:\nhi");
    sleeper.reaches(0).await;
}

#[tokio::test]
async fn a_command_writes_to_its_folder_and_reports_its_end() {
    let Some((folder, shell)) = sandbox() else { return };
    let result = run(&shell, "echo made > file; pwd; echo oops >&2; exit 3").await;
    assert_eq!(result.unwrap(), "exit code 3\nstdout:\n/workspace\nstderr:\noops");
    assert_eq!(fs::read_to_string(folder.path().join("file")).unwrap(), "made\n");
}

#[tokio::test]
async fn the_rest_of_the_host_is_hidden_or_read_only() {
    let Some((_folder, shell)) = sandbox() else { return };
    let other = tempdir().unwrap();
    fs::write(other.path().join("note"), "private").unwrap();
    let path = other.path().display();
    let seen = format!(
        "for p in {path} /home /root /etc/passwd; do test -e $p && echo $p; done; \
         for p in / /usr /etc; do test -w $p && echo $p; done; grep CapEff /proc/self/status"
    );
    assert_eq!(
        run(&shell, &seen).await.unwrap(),
        "exit code 0\nstdout:\nCapEff:\t0000000000000000"
    );
    let shell = shell.readable(other.path());
    let result = run(&shell, &format!("cat {path}/note; echo x > {path}/note")).await.unwrap();
    assert_has(&result, "stdout:\nprivate");
    assert_has(&result, "Read-only file system");
}

#[tokio::test]
async fn the_environment_is_cleared() {
    let Some((_folder, shell)) = sandbox() else { return };
    let shell = shell.env("GIVEN", "s3cret");
    let result =
        run(&shell, "env | cut -d= -f1 | grep -vxE '_|SHLVL|(OLD)?PWD' | sort | xargs").await;
    assert_eq!(result.unwrap(), "exit code 0\nstdout:\nGIVEN HOME LANG PATH");
    assert!(!format!("{shell:?}").contains("s3cret"));
}

#[tokio::test]
async fn there_is_no_network_unless_it_is_switched_on() {
    let Some((_folder, shell)) = sandbox() else { return };
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    let connect = format!("bash -c ': > /dev/tcp/127.0.0.1/{port}'");
    assert_has(run(&shell, &connect).await.unwrap(), "Connection refused");
    assert!(listener.accept().is_err());
    assert_eq!(run(&shell.network(true), &connect).await.unwrap(), "exit code 0");
    assert!(listener.accept().is_ok());
}

#[tokio::test]
async fn long_output_is_cut_between_characters() {
    let Some((_folder, shell)) = sandbox() else { return };
    let result = run(&shell.max_bytes(5), "yes 建木 | head -c 7000000").await;
    assert_eq!(result.unwrap(), "exit code 0\nstdout:\n建\n[Cut at byte 3 of 7000000.]");
}

#[tokio::test]
async fn a_timeout_kills_the_whole_tree() {
    let Some((_folder, shell)) = sandbox() else { return };
    let (shell, sleeper) = (shell.timeout(Duration::from_secs(3)), Sleeper::new());
    let command = format!("echo begun; setsid {0} & {0}; :", sleeper.command());
    let (result, ()) = tokio::join!(run(&shell, &command), sleeper.reaches(2));
    assert_eq!(result.unwrap_err(), "the command was killed after 3s\nstdout:\nbegun");
    sleeper.reaches(0).await;
}

#[tokio::test]
async fn dropping_the_call_kills_the_whole_tree() {
    let Some((_folder, shell)) = sandbox() else { return };
    let sleeper = Sleeper::new();
    let command = format!("setsid {0} & {0}; :", sleeper.command());
    // Some of these are dropped while the sandbox is still being set up.
    for millis in 0..30 {
        let early = tokio::time::timeout(Duration::from_millis(millis), run(&shell, &command));
        assert!(early.await.is_err());
    }
    sleeper.reaches(0).await;
    tokio::select! {
        result = run(&shell, &command) => panic!("it ended: {result:?}"),
        () = sleeper.reaches(2) => {}
    }
    sleeper.reaches(0).await;
}
