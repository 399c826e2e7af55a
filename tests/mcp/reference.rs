//! The protocol's reference servers. Each is killed in the middle of a conversation.

use std::path::Path;
use std::process::Stdio;

use jianmu::model::{Role, Scripted};
use jianmu::prelude::*;
use jianmu::tool::mcp::{HttpServer, Mcp, McpErrorKind, StdioServer};
use jianmu::tool::{ToolProvider, ToolSet};
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use super::{assert_has, call, warnings};
use crate::agent::{calls_then_reports, succeed, talk, tool_results};
use crate::durable::requests_of;
use crate::support::system::{reference_server, until};

/// A server that writes its process's number to `pid_file`.
fn killable(program: &Path, argument: &Path, pid_file: &Path) -> StdioServer {
    let paths = [pid_file, program, argument].map(|path| path.to_str().unwrap());
    StdioServer::new("sh").args(["-c", r#"echo $$ >"$0"; exec "$@""#]).args(paths)
}

fn kill(pid_file: &Path) {
    let mut kill = std::process::Command::new("sh");
    assert!(
        kill.args(["-c", r#"kill -KILL "$(cat "$0")""#]).arg(pid_file).status().unwrap().success()
    );
}

/// What the model is told of the same call in two turns of one chat, with `between` between them.
async fn two_turns(
    tools: &ToolSet,
    name: &str,
    arguments: Value,
    between: impl Future<Output = ()>,
) -> Vec<String> {
    let model =
        Scripted::new().call(name, arguments.clone()).text("one").call(name, arguments).text("two");
    let mut runner = talk(Agent::new(model).tools(tools.clone()));
    succeed(&mut runner).await;
    between.await;
    succeed(&mut runner).await;
    tool_results(&runner.state().chat).into_iter().map(String::from).collect()
}

async fn try_everything(mcp: Mcp, mut kill: impl AsyncFnMut()) {
    assert_eq!(warnings(&mcp), [""; 0]);
    let tools = mcp.tools().await.unwrap();
    assert_has(call(&tools, "e__get-sum", json!({ "a": "x" })).await.unwrap_err(), "server `e`");
    assert_eq!(
        two_turns(&tools, "e__echo", json!({ "message": "建木" }), kill()).await,
        ["Echo: 建木"; 2]
    );

    let (long, cx) = (tools.get("e__trigger-long-running-operation").unwrap(), Ctx::for_test());
    let arguments = json!({ "duration": 50, "steps": 100 });
    let (cut_off, ()) = tokio::join!(long.call(&arguments, &cx), async {
        tokio::time::sleep(std::time::Duration::from_secs(3)).await;
        kill().await;
    });
    let error = cut_off.unwrap_err().downcast::<jianmu::tool::mcp::McpError>().unwrap();
    assert_eq!(error.kind(), McpErrorKind::Closed, "{error}");

    let mut runner = talk(
        Agent::new(calls_then_reports(vec![("e__get-tiny-image", json!({}))])).tools(tools.clone()),
    );
    succeed(&mut runner).await;
    let result = runner.state().chat.messages().iter().find(|it| it.role() == Role::Tool).unwrap();
    assert_eq!(result.images()[0].as_base64().unwrap().0, "image/png");

    let asking = calls_then_reports(vec![("e__trigger-elicitation-request", json!({}))]);
    let mut runner = talk(Agent::new(asking).tools(tools));
    let request = requests_of(&mut runner).await.remove(0);
    runner.resolve(request.id(), Answer::Value(json!({ "name": "Ann Oolong" }))).await.unwrap();
    succeed(&mut runner).await;
    assert_has(runner.state().answer.as_ref().unwrap(), "Ann Oolong");

    let resources = mcp.resources("e").await.unwrap();
    assert!(resources.last().unwrap().is_template());
    assert_has(mcp.read_resource("e", resources[0].uri()).await.unwrap().text(), "Everything");
    assert!(mcp.prompts("e").await.unwrap().iter().any(|prompt| prompt.name() == "args-prompt"));
    assert_has(mcp.prompt("e", "args-prompt", &[("city", "Uji")]).await.unwrap()[0].text(), "Uji");
    mcp.close().await;
}

#[tokio::test]
#[cfg_attr(not(has_mcp_servers), ignore = "needs JIANMU_MCP_SERVERS")]
async fn the_everything_server_works_over_stdio() {
    let program = reference_server("everything");
    let pid_file = tempfile::NamedTempFile::new().unwrap();
    let server = killable(&program, Path::new("stdio"), pid_file.path());
    try_everything(Mcp::builder().stdio("e", server).connect().await, async || {
        kill(pid_file.path())
    })
    .await;
}

#[tokio::test]
#[cfg_attr(not(has_mcp_servers), ignore = "needs JIANMU_MCP_SERVERS")]
async fn the_filesystem_server_works_over_stdio() {
    let program = reference_server("filesystem");
    let folder = tempfile::tempdir().unwrap();
    let (pid_file, path) = (folder.path().join("pid"), folder.path().join("note"));
    let mcp =
        Mcp::builder().stdio("fs", killable(&program, folder.path(), &pid_file)).connect().await;
    assert_eq!(warnings(&mcp), [""; 0]);
    let tools = mcp.tools().await.unwrap();
    call(&tools, "fs__write_file", json!({ "path": path, "content": "tea" })).await.unwrap();
    let read =
        two_turns(&tools, "fs__read_text_file", json!({ "path": path }), async { kill(&pid_file) });
    assert_eq!(read.await, ["tea"; 2]);
    mcp.close().await;
}

async fn serve_http(program: &Path) -> Child {
    let mut server = Command::new(program);
    server.arg("streamableHttp").env("PORT", "3001").stdout(Stdio::null()).kill_on_drop(true);
    let server = server.spawn().unwrap();
    until("the server", || std::net::TcpStream::connect("127.0.0.1:3001").is_ok()).await;
    server
}

/// The server listens on every interface, so this test runs itself again with a network of its own.
#[tokio::test]
#[cfg_attr(
    not(all(has_mcp_servers, has_sandbox)),
    ignore = "needs JIANMU_MCP_SERVERS and bubblewrap"
)]
async fn the_everything_server_works_over_http() {
    const INSIDE: &str = "JIANMU_TEST_HAS_OWN_NETWORK";
    let program = reference_server("everything");
    if std::env::var_os(INSIDE).is_none() {
        let mut again = Command::new("bwrap");
        again.args(["--unshare-all", "--die-with-parent", "--ro-bind", "/", "/"]);
        again.args(["--dev", "/dev", "--proc", "/proc"]).arg(std::env::current_exe().unwrap());
        again
            .args(["--exact", "mcp::reference::the_everything_server_works_over_http"])
            .env(INSIDE, "1");
        let output = again.output().await.unwrap();
        assert_has(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()), "1 passed");
        return;
    }
    let mut process = serve_http(&program).await;
    let mcp =
        Mcp::builder().http("e", HttpServer::new("http://127.0.0.1:3001/mcp")).connect().await;
    try_everything(mcp, async || {
        process.kill().await.unwrap();
        process = serve_http(&program).await;
    })
    .await;
}
