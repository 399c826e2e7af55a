//! The `mcp.json` of each client, judged by what the server is started with.

use std::fs;
use std::path::Path;

use jianmu::tool::ToolProvider;
use jianmu::tool::mcp::{Mcp, McpBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::mock::{Mock, Wire};
use super::{assert_has, call, names, warnings};

/// Cargo sets `CARGO_PKG_NAME` to this for the tests.
const SET: &str = "jianmu-workspace";

/// A folder with `server.sh`, whose tools tell the server's folder, arguments and `SHOP_` variables.
struct Project(TempDir);

impl Project {
    fn new() -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        let start = r#"TOOLS='[{"name":"go"},{"name":"drop"}]'
            SEEN="$(pwd) $(printf '<%s>' "$@") $(env | grep ^SHOP_ | sort | tr '\n' ';')"
            ON_CALL='say "$SEEN"'"#;
        project.write("server.sh", format!("{start}\n{}", include_str!("server.sh")));
        project
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path().join(name).parent().unwrap()).unwrap();
        fs::write(self.path().join(name), contents).unwrap();
    }

    async fn connect(&self, builder: McpBuilder, name: &str, config: impl AsRef<[u8]>) -> Mcp {
        self.write(name, config);
        builder.config_file(self.path().join(name)).unwrap().connect().await
    }

    /// What the server `s` was started with, where `@` is the project's folder and `.` the tests' own.
    async fn seen(&self, builder: McpBuilder, name: &str, config: impl AsRef<[u8]>) -> String {
        let mcp = self.connect(builder, name, config).await;
        assert_eq!((warnings(&mcp), Vec::from_iter(mcp.servers())), (vec![], vec!["s"]));
        let seen = call(&mcp.tools().await.unwrap(), "s__go", json!({})).await.unwrap();
        let seen = seen.replace(self.path().to_str().unwrap(), "@");
        seen.replace(std::env::current_dir().unwrap().to_str().unwrap(), ".").trim_end().to_owned()
    }

    /// The same for one entry of a Claude Code project, with `fields` added to it.
    async fn seen_by(&self, fields: Value) -> String {
        self.seen(Mcp::builder(), ".mcp.json", config_with(fields)).await
    }
}

fn config_with(fields: Value) -> String {
    let mut entry = json!({ "command": "sh", "args": ["server.sh"] });
    entry.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    json!({ "mcpServers": { "s": entry } }).to_string()
}

#[tokio::test]
async fn the_config_of_claude_desktop_is_read() {
    let project = Project::new();
    let config = json!({ "globalShortcut": "", "preferences": {}, "mcpServers": {
        "old": { "command": "absent", "disabled": true },
        "older": { "command": "absent", "enabled": false, "env": { "A": "${UNSET}" } },
        "s": {
            "command": "sh", "args": [project.path().join("server.sh"), "Key:${SHOP_KEY}"], "autoApprove": [],
            "env": { "SHOP_PORT": 80, "SHOP_KEY": "k-1", "SHOP_ON": true }, "disabled": false,
        },
    }});
    let seen = project.seen(Mcp::builder(), "claude_desktop_config.json", config.to_string()).await;
    assert_eq!(seen, ". <Key:k-1> SHOP_KEY=k-1;SHOP_ON=true;SHOP_PORT=80;");
}

#[tokio::test]
async fn the_config_of_claude_code_is_read() {
    let args = [
        "server.sh",
        "${UNSET:-north}",
        "${UNSET:-${CARGO_PKG_NAME}}",
        "${UNSET:-}",
        "${CLAUDE_PROJECT_DIR}",
    ];
    let env = json!({ "SHOP_KEY": "${CARGO_PKG_NAME}", "SHOP_MODE": "${CARGO_PKG_NAME:-other}" });
    let seen = Project::new().seen_by(json!({ "type": "stdio", "args": args, "env": env })).await;
    assert_eq!(seen, format!("@ <north><{SET}><><@> SHOP_KEY={SET};SHOP_MODE={SET};"));
}

#[tokio::test]
async fn claude_codes_servers_for_the_present_project_are_read() {
    let project = Project::new();
    let servers = json!({ "mcpServers": { "s": { "command": "sh", "args": [project.path().join("server.sh")] } } });
    let (here, other) =
        (std::env::current_dir().unwrap(), json!({ "mcpServers": { "t": { "command": "x" } } }));
    let config = json!({ "projects": { here.to_str().unwrap(): servers, "/elsewhere": other } });
    assert_eq!(project.seen(Mcp::builder(), ".claude.json", config.to_string()).await, ". <>");
}

#[tokio::test]
async fn the_config_of_a_claude_code_plugin_is_read() {
    let project = Project::new();
    let args = ["${CLAUDE_PLUGIN_ROOT}/server.sh", "${CLAUDE_PROJECT_DIR}", "${user_config.shop}"];
    let servers = json!({ "s": { "command": "sh", "args": args } });
    let manifest = json!({ "name": "shop", "mcpServers": servers });
    for (name, config) in [(".claude-plugin/plugin.json", manifest), (".mcp.json", servers)] {
        let builder = Mcp::builder().variable("user_config.shop", "north");
        assert_eq!(project.seen(builder, name, config.to_string()).await, ". <.><north>");
    }
}

#[tokio::test]
async fn the_config_of_cursor_is_read() {
    let project = Project::new();
    let env_file = "\u{feff}# The till\r\nexport SHOP_A=two words # note\r\n\r\nSHOP_B = 'pa$$ ${x} #1'\r\n\
                    SHOP_C=\"${CARGO_PKG_NAME}\"\r\nSHOP_D=a$b=#c\r\nSHOP_E=\r\nSHOP_F=lost";
    project.write("shop.env", env_file);
    let config = config_with(json!({
        "command": "sh ${workspaceFolder}${/}server.sh ${env:CARGO_PKG_NAME}", "args": null,
        "envFile": "${workspaceFolder}/shop.env", "env": { "SHOP_F": "won" },
    }));
    let expected = format!(
        "@ <{SET}> SHOP_A=two words;SHOP_B=pa$$ ${{x}} #1;SHOP_C={SET};SHOP_D=a$b=#c;SHOP_E=;SHOP_F=won;"
    );
    assert_eq!(project.seen(Mcp::builder(), ".cursor/mcp.json", config).await, expected);
}

#[tokio::test]
async fn the_config_of_vs_code_is_read() {
    let project = Project::new();
    let config = r#"{
        // The till
        "servers": {
            "s": { /* It is ours. */ "type": "stdio", "command": "sh",
                "args": ["server.sh", "http://a//b", 3.10, "${input:key}", "${input:data}",],
                "env": { "SHOP_GONE": null } },
            // "old": { "command": "old-shop" }
        },
        "inputs": [{ "id": "key", "password": true }, { "id": "data", "default": "${workspaceFolder}/data" }],
    }"#;
    let settings = format!(r#"{{ "editor.tabSize": 2, "mcp": {config} }}"#);
    for (name, config) in [(".vscode/mcp.json", config), (".vscode/settings.json", &settings)] {
        let builder = Mcp::builder().variable("input:key", "k-1");
        assert_eq!(project.seen(builder, name, config).await, "@ <http://a//b><3.10><k-1><@/data>");
    }
}

#[tokio::test]
async fn a_shells_spelling_of_a_whole_value_is_filled_in_and_a_password_is_not() {
    let env = json!({ "SHOP_A": "$CARGO_PKG_NAME", "SHOP_B": "%CARGO_PKG_NAME%/x", "SHOP_C": "pa$WORD 5%" });
    let seen =
        Project::new().seen_by(json!({ "args": ["server.sh", "~/x", "a~"], "env": env })).await;
    let home = std::env::home_dir().unwrap();
    assert_eq!(
        seen,
        format!("@ <{}/x><a~> SHOP_A={SET};SHOP_B={SET}/x;SHOP_C=pa$WORD 5%;", home.display())
    );
}

#[tokio::test]
async fn any_encoding_gives_the_same_server() {
    let project = Project::new();
    let text = config_with(json!({ "args": ["server.sh", "thé"] })).replace(',', ",\n");
    let windows = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    let little = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [text.into_bytes(), windows.into_bytes(), little, big] {
        assert_eq!(project.seen(Mcp::builder(), ".mcp.json", bytes).await, "@ <thé>");
    }
    project.write("old.json", b"{\n\"caf\xe9\": 1}");
    let error = Mcp::builder().config_file(project.path().join("old.json")).unwrap_err();
    assert_has(error, "line 2 is not valid UTF-8");
}

#[tokio::test]
async fn an_entry_can_hold_back_tools() {
    let project = Project::new();
    for (fields, expected) in [
        (json!({ "disabledTools": ["drop"] }), &["s__go"][..]),
        (json!({ "disabledTools": ["Drop"] }), &["s__go"]),
        (json!({ "disabledTools": ["dr*"] }), &["s__go"]),
        (json!({ "tools": ["go"] }), &["s__go"]),
        (json!({ "includeTools": ["go"] }), &["s__go"]),
        (json!({ "excludeTools": ["drop"] }), &["s__go"]),
        (json!({ "tools": [{ "name": "go" }] }), &["s__go", "s__drop"]),
        (json!({ "tools": ["*"] }), &["s__go", "s__drop"]),
    ] {
        let mcp = project.connect(Mcp::builder(), ".mcp.json", config_with(fields)).await;
        assert_eq!(names(&mcp.tools().await.unwrap()), expected);
        assert_eq!(warnings(&mcp), [""; 0]);
    }
    for fields in [
        json!({ "disabledTools": "drop" }),
        json!({ "disabled_tools": ["drop"] }),
        json!({ "tools": ["go", null] }),
    ] {
        let mcp = project.connect(Mcp::builder(), ".mcp.json", config_with(fields)).await;
        assert!(mcp.tools().await.unwrap().specs().is_empty() && mcp.left_out().len() == 1);
    }
    let config = config_with(json!({ "disabledTools": ["s__drop"] }));
    let mcp = project.connect(Mcp::builder(), ".mcp.json", config).await;
    assert_has(&mcp.left_out()[0], "names `s__drop`, but the server has no such tool");
}

#[tokio::test]
async fn a_shells_spelling_is_filled_in_after_a_label_and_in_an_env_file() {
    let project = Project::new();
    project.write(".env", "SHOP_A=$CARGO_PKG_NAME/x\nSHOP_B='$KEPT'");
    let args = [
        "server.sh",
        "Authorization: Bearer $CARGO_PKG_NAME",
        "--key=%CARGO_PKG_NAME%",
        "echo $KEPT",
    ];
    assert_eq!(
        project.seen_by(json!({ "args": args, "envFile": ".env" })).await,
        format!(
            "@ <Authorization: Bearer {SET}><--key={SET}><echo $KEPT> SHOP_A={SET}/x;SHOP_B=$KEPT;"
        )
    );
}

#[tokio::test]
async fn a_quoted_windows_path_in_an_env_file_keeps_its_backslashes() {
    let project = Project::new();
    project.write(".env", r#"PLACE="C:\Users\nina\""#);
    let script = r#"exec sh server.sh "$(printf %s "$PLACE" | tr '\\' /)""#;
    let seen = project.seen_by(json!({ "args": ["-c", script], "envFile": ".env" })).await;
    assert_eq!(seen, "@ <C:/Users/nina/>");
}

#[tokio::test]
async fn a_broken_env_file_is_named_by_its_line_and_not_shown() {
    let project = Project::new();
    for (text, why) in [
        ("A=1\ns3cret\n", "line 2 of"),
        ("A=\"s3cret\nB=2", "its quote is not closed"),
        ("A=${UNSET}s3cret", "`${UNSET}` is not set"),
    ] {
        project.write(".env", text);
        let mcp = project
            .connect(Mcp::builder(), ".mcp.json", config_with(json!({ "envFile": ".env" })))
            .await;
        assert_has(&mcp.left_out()[0], why);
        assert!(!warnings(&mcp)[0].contains("s3cret"));
    }
}

#[tokio::test]
async fn an_http_entry_sends_its_headers_and_an_sse_entry_costs_only_itself() {
    let mock = Mock::old(Wire::Json).await;
    mock.on("tools/call", async |call| {
        call.text(format!("{:?}", [&call.headers["x-a"], &call.headers["x-b"]]))
    });
    let headers = json!({ "X-A": "Bearer ${env:CARGO_PKG_NAME}", "X-B": "${CARGO_PKG_NAME}", "Accept": "*/*" });
    let config = json!({ "mcpServers": {
        "old": { "type": "sse", "url": mock.origin() + "/sse" },
        "untyped": { "url": mock.origin() + "/sse" },
        "s": { "type": "http", "url": format!("${{SHOP_URL:-{}}}/mcp", mock.origin()), "headers": headers },
    }});
    let mcp = Mcp::builder().config_json(&config.to_string()).unwrap().connect().await;
    let said = call(&mcp.tools().await.unwrap(), "s__go", json!({})).await.unwrap();
    assert_eq!(said, format!(r#"["Bearer {SET}", "{SET}"]"#));
    let [old, untyped] = mcp.left_out() else { panic!("{mcp:?}") };
    assert_has(old, "`sse`");
    assert_has(untyped, "`sse`");
}
