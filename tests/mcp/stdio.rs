//! Stdio servers that misbehave, played by a shell script.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use jianmu::tool::builtin::Shell;
use jianmu::tool::mcp::{Mcp, McpBuilder, McpErrorKind, StdioServer};
use jianmu::tool::{ToolProvider, ToolSet, call_tool};
use jianmu::{Request, RequestKind, Runner, tree};
use serde_json::json;

use super::{assert_has, call, mcp_failure, names, warnings};
use crate::support::system::Sleeper;

fn listing(tools: &[&str]) -> StdioServer {
    let hints = json!({ "readOnlyHint": true });
    let tool = |name| json!({ "name": name, "inputSchema": {}, "annotations": hints });
    StdioServer::new("sh")
        .args(["-c", include_str!("server.sh")])
        .env("TOOLS", json!(tools.iter().map(tool).collect::<Vec<_>>()).to_string())
}

fn server(on_start: &str, on_call: &str) -> StdioServer {
    let script = format!("ON_START=$1 ON_CALL=$2\n{}", include_str!("server.sh"));
    StdioServer::new("sh")
        .args(["-c", &script, "sh", on_start, on_call])
        .env("TOOLS", r#"[{"name":"go","inputSchema":{"type":"object"}}]"#)
}

async fn start(builder: McpBuilder, server: StdioServer) -> (Mcp, ToolSet) {
    let mcp = builder.stdio("s", server).connect().await;
    assert_eq!(warnings(&mcp), [""; 0]);
    let tools = mcp.tools().await.unwrap();
    (mcp, tools)
}

#[tokio::test]
async fn noise_on_stdout_and_a_flood_on_stderr_do_no_harm() {
    let noise =
        r#"echo Starting; echo '{"log":1}'; printf '\377\n\n'; head -c 1000000 /dev/zero >&2"#;
    let (_mcp, tools) = start(Mcp::builder(), server(noise, &format!("{noise}; say hi"))).await;
    assert_eq!(call(&tools, "s__go", json!({})).await.unwrap(), "hi");
}

#[tokio::test]
async fn failed_servers_are_warnings_and_leave_no_process() {
    let sleeper = Sleeper::new();
    let sleep = sleeper.command();
    let connecting = Mcp::builder()
        .start_timeout(Duration::from_secs(3))
        .stdio("absent", StdioServer::new("no-such-program"))
        .stdio("dies", server(&format!("{sleep} >&- <&- & echo no licence >&2; exit 7"), ""))
        .stdio("good", server("", ""))
        .stdio("hangs", server(&format!("trap '' TERM; {sleep} & {sleep}"), ""))
        .connect();
    let (mcp, ()) = tokio::join!(connecting, sleeper.reaches(2));
    assert_eq!(names(&mcp.tools().await.unwrap()), ["good__go"]);
    let [absent, dies, hangs] = mcp.left_out() else { panic!("{mcp:?}") };
    assert_has(absent, "`absent`: did not start: cannot run `no-such-program`");
    assert_has(dies, "(exit status: 7); its stderr ends: no licence");
    assert_eq!((hangs.server(), hangs.kind()), (Some("hangs"), McpErrorKind::Timeout));
    sleeper.reaches(0).await;
}

#[tokio::test]
async fn a_call_that_hangs_times_out_and_is_not_resent() {
    let builder = Mcp::builder().call_timeout(Duration::from_secs(2));
    let (_mcp, tools) = start(builder, server("n=0", "n=$((n+1)); [ $n = 1 ] || say $n")).await;
    let error = mcp_failure(&tools, "s__go").await;
    assert_eq!(error.kind(), McpErrorKind::Timeout);
    assert_has(error, "MCP server `s`: `go` did not answer within 2s");
    assert_eq!(call(&tools, "s__go", json!({})).await.unwrap(), "2");
}

#[tokio::test]
async fn a_retry_does_not_repeat_a_call_whose_reply_never_came() {
    for on_call in ["", "exit 9"] {
        let builder = Mcp::builder().call_timeout(Duration::from_secs(1));
        let (_mcp, tools) = start(builder, server("", on_call)).await;
        let tree = tree! { <()>
            retry(3) { call_tool(tools = tools, name = "s__go", arguments = json!({})) -> _ }
        };
        let requests = crate::durable::requests_of(&mut Runner::new(tree, ())).await;
        let kinds: Vec<_> = requests.iter().map(Request::kind).collect();
        assert_eq!(kinds, [RequestKind::UnknownOutcome], "{on_call}");
    }
}

#[tokio::test]
async fn a_server_that_dies_fails_every_call() {
    let (_mcp, tools) = start(Mcp::builder(), server("", "echo out of memory >&2; exit 9")).await;
    let (first, second) = tokio::join!(mcp_failure(&tools, "s__go"), mcp_failure(&tools, "s__go"));
    for error in [first, second, mcp_failure(&tools, "s__go").await] {
        assert_eq!(error.kind(), McpErrorKind::Closed);
        assert_has(error, "(exit status: 9); its stderr ends: out of memory");
    }
}

#[tokio::test]
async fn a_death_is_noticed_though_another_process_holds_the_pipe() {
    let sleeper = Sleeper::new();
    let (_mcp, tools) =
        start(Mcp::builder(), server(&format!("{} &", sleeper.command()), "exit 9")).await;
    assert_has(mcp_failure(&tools, "s__go").await, "closed before `go` answered (exit status: 9)");
    sleeper.reaches(0).await;
}

#[tokio::test]
async fn a_server_that_ignores_pings_is_still_called() {
    let (_mcp, tools) = start(Mcp::builder(), server("ON_OTHER=:", "say hi")).await;
    for _ in 0..2 {
        assert_eq!(call(&tools, "s__go", json!({})).await.unwrap(), "hi");
    }
}

#[tokio::test]
async fn a_result_of_100_mb_is_refused_and_the_server_stays_usable() {
    let huge = r#"printf '{"result":{"content":[{"type":"text","text":"'
        head -c 100000000 /dev/zero | tr '\0' x; printf '"}]},"jsonrpc":"2.0","id":%s}\n' $id"#;
    let on_call = format!("if [ $sent ]; then say small; else sent=1; {huge}; fi");
    let (_mcp, tools) = start(Mcp::builder(), server("", &on_call)).await;
    assert_eq!(mcp_failure(&tools, "s__go").await.kind(), McpErrorKind::TooLarge);
    assert_eq!(call(&tools, "s__go", json!({})).await.unwrap(), "small");
}

#[tokio::test]
async fn closing_lets_a_server_finish_and_kills_what_it_leaves() {
    let (sleeper, folder) = (Sleeper::new(), tempfile::tempdir().unwrap());
    let server = server(&format!("{} &", sleeper.command()), "").env("ON_END", "echo bye > end");
    let (mcp, tools) = start(Mcp::builder(), server.cwd(folder.path())).await;
    sleeper.reaches(1).await;
    mcp.close().await;
    assert_eq!(fs::read_to_string(folder.path().join("end")).unwrap(), "bye\n");
    sleeper.reaches(0).await;
    assert!(mcp.tools().await.unwrap().specs().is_empty());
    assert_eq!(mcp_failure(&tools, "s__go").await.kind(), McpErrorKind::Closed);
}

#[tokio::test]
async fn dropping_the_last_tool_kills_the_group() {
    let sleeper = Sleeper::new();
    let server = server(&format!("{} &", sleeper.command()), "say alive");
    let (mcp, tools) = start(Mcp::builder(), server).await;
    drop(mcp);
    assert_eq!(call(&tools, "s__go", json!({})).await.unwrap(), "alive");
    sleeper.reaches(1).await;
    drop(tools);
    sleeper.reaches(0).await;
}

#[tokio::test]
async fn dropping_a_start_kills_the_group() {
    let sleeper = Sleeper::new();
    tokio::select! {
        mcp = Mcp::builder().stdio("s", server(&sleeper.command(), "")).connect() => panic!("{mcp:?}"),
        () = sleeper.reaches(1) => {}
    }
    sleeper.reaches(0).await;
}

#[tokio::test]
async fn names_are_legal_and_stable_and_a_clash_names_both_sources() {
    let long = ["x".repeat(70) + "1", "x".repeat(70) + "2"];
    let mcp = Mcp::builder()
        .stdio("a_b", listing(&["Get_it"]))
        .stdio("a b", listing(&["get.it", &long[0], &long[1], "天气", "时间"]))
        .connect()
        .await;
    let tools = mcp.tools().await.unwrap();
    let [plain, long_1, long_2, weather, _] = names(&tools)[..] else { panic!("{tools:?}") };
    assert_eq!((plain, long_1.len(), long_2.len()), ("a_b__get_it", 64, 64));
    assert_eq!(weather, "a_b_____219fe4c6");
    let [clash] = mcp.left_out() else { panic!("{mcp:?}") };
    assert_eq!(clash.kind(), McpErrorKind::Clash);
    assert_has(clash, "`Get_it` of `a_b` was left out: `get.it` of `a b` already has the name");
}

#[tokio::test]
async fn hints_count_only_from_a_trusted_server() {
    let builder = Mcp::builder().stdio("trusted", listing(&["go"])).trust_hints("trusted");
    let (_mcp, tools) = start(builder, listing(&["go"])).await;
    let hints = |name| tools.get(name).map(|tool| (tool.is_read_only(), tool.is_idempotent()));
    assert_eq!((hints("s__go"), hints("trusted__go")), (Some((false, false)), Some((true, true))));
}

#[tokio::test]
async fn env_values_stay_out_of_errors_and_debug_output() {
    let on_call = r#"[ $told ] && { echo "key $KEY" >&2; exit; }; told=1; say "key $KEY" true"#;
    let server = server("", on_call).env("KEY", "hunter2-hunter2");
    let mut shown = format!("{:?}", Mcp::builder().stdio("s", server.clone()));
    let (mcp, tools) = start(Mcp::builder(), server).await;
    for kind in [McpErrorKind::Tool, McpErrorKind::Closed] {
        let error = mcp_failure(&tools, "s__go").await;
        assert_eq!(error.kind(), kind);
        assert_has(&error, "key [redacted]");
        shown += &format!("{error:?} {mcp:?}");
    }
    assert!(!shown.contains("hunter2"), "{shown}");
}

#[tokio::test]
async fn a_secret_stays_out_of_results_and_descriptions_but_ids_and_plain_words_do_not() {
    let on_call = r#"reply "{\"content\":[{\"type\":\"text\",\"text\":\"$API_KEY $PGPASSWORD $PAGE\"}],\"structuredContent\":{\"key\":\"$API_KEY\"}}""#;
    let listed =
        json!([{ "name": "go", "description": "Uses hunter2-hunter2.", "inputSchema": {} }]);
    let server = server("", on_call)
        .env("TOOLS", listed.to_string())
        .env("API_KEY", "hunter2-hunter2")
        .env("PGPASSWORD", "postgres")
        .env("PAGE", "0123456789abcdef0123456789");
    let (_mcp, tools) = start(Mcp::builder(), server).await;
    assert_eq!(tools.specs()[0].description(), "Uses [redacted].");
    assert_eq!(
        call(&tools, "s__go", json!({})).await.unwrap(),
        "[redacted] postgres 0123456789abcdef0123456789\n{\"key\":\"[redacted]\"}"
    );
}

const SLEEP: &str = "JIANMU_SLEEP";

#[tokio::test]
#[ignore = "it is the child of the next test"]
async fn host() {
    let Ok(sleep) = std::env::var(SLEEP) else { return };
    let stubborn = server(&format!("trap '' TERM; {sleep} &"), "").env("ON_END", "wait");
    let _running = start(Mcp::builder(), stubborn).await;
    let shell = Shell::new(std::env::temp_dir()).unsandboxed().tools().unwrap();
    call(&shell, "shell", json!({ "command": sleep })).await.unwrap();
}

#[tokio::test]
async fn servers_and_unsandboxed_commands_end_when_their_host_is_killed() {
    let sleeper = Sleeper::new();
    let mut host = Command::new(std::env::current_exe().unwrap())
        .args(crate::support::only("mcp::stdio::host"))
        .env(SLEEP, sleeper.command())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    sleeper.reaches(2).await;
    // A command starts a moment before its watchdog does.
    let children = || {
        let threads = fs::read_dir(format!("/proc/{}/task", host.id())).unwrap().flatten();
        let lists = threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok());
        lists.map(|list| list.split_whitespace().count()).sum::<usize>()
    };
    crate::support::system::until("both watchdogs", || children() >= 4).await;
    host.kill().unwrap();
    host.wait().unwrap();
    sleeper.reaches(0).await;
}
