//! Reads `mcp.json`. Fields are checked one by one, because serde's errors would quote their values.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{MAIN_SEPARATOR_STR, Path, PathBuf};

use serde_json::{Map, Value};

use super::secrets::Secrets;
use super::server::{HttpServer, Server, StdioServer};
use super::{McpError, McpErrorKind};

const MAX_FILE_BYTES: usize = 16 << 20;

/// A server with its name and the values that were substituted into it, or why it was skipped.
pub(super) type Entry = Result<(String, Server, Secrets), McpError>;

pub(super) fn read(path: &Path) -> Result<Vec<Entry>, McpError> {
    let source = format!("`{}`", path.display());
    let unreadable = |error| McpError::config(format!("cannot read {source}: {error}"));
    let text = text_of(path).map_err(unreadable)?;
    let mut workspace = std::path::absolute(path).map_err(unreadable)?;
    workspace.pop();
    if workspace.ends_with(".cursor") {
        workspace.pop();
    }
    parse(&text, &source, Some(&workspace))
}

/// Reads UTF-8, or the UTF-16 that Windows PowerShell writes.
fn text_of(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than 16 MiB"));
    }
    let unit = match bytes[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8(bytes).map_err(io::Error::other),
    };
    let units: Vec<u16> = bytes.as_chunks().0.iter().map(|pair| unit(*pair)).collect();
    String::from_utf16(&units).map_err(io::Error::other)
}

pub(super) fn parse(
    text: &str,
    source: &str,
    workspace: Option<&Path>,
) -> Result<Vec<Entry>, McpError> {
    let text = text.trim_start_matches('\u{feff}');
    let root: Value = serde_json::from_str(if text.trim().is_empty() { "{}" } else { text })
        .map_err(|error| McpError::config(format!("{source} is not valid JSON: {error}")))?;
    let servers = root.get("mcpServers").and_then(Value::as_object);
    let Some(servers) = servers.filter(|servers| !servers.is_empty()) else {
        let message = format!("{source} has no servers in an `mcpServers` object");
        return Ok(vec![Err(McpError::config(message))]);
    };
    let entries = servers.iter().filter(|(_, entry)| entry["disabled"] != true);
    let entries = entries.map(|(name, entry)| {
        let skipped =
            |why| McpError::new(McpErrorKind::Config, name, format!("skipped in {source}: {why}"));
        let fields = entry.as_object().ok_or_else(|| skipped("it must be an object".to_owned()))?;
        let mut reader = Reader { fields, workspace, secrets: Secrets::default() };
        Ok((name.clone(), reader.server().map_err(skipped)?, reader.secrets))
    });
    Ok(entries.collect())
}

/// Reads one entry.
struct Reader<'a> {
    fields: &'a Map<String, Value>,
    workspace: Option<&'a Path>,
    secrets: Secrets,
}

impl<'a> Reader<'a> {
    fn server(&mut self) -> Result<Server, String> {
        if self.get("disabled").is_some_and(|value| !value.is_boolean()) {
            return Err("`disabled` must be true or false".into());
        }
        if self.get("envFile").is_some() {
            return Err("`envFile` is not supported; use `env` with `${env:NAME}`".into());
        }
        let (command, url) = (self.string("command")?, self.string("url")?);
        let kind = self.string("type")?.map(|kind| kind.to_lowercase().replace(['-', '_'], ""));
        match (kind.as_deref(), command, url) {
            (None, Some(_), Some(_)) => Err("it has both `command` and `url`".into()),
            (None | Some("stdio"), Some(command), _) => Ok(Server::Stdio(StdioServer {
                command: command.into(),
                args: self.args()?,
                env: self.table("env")?,
                cwd: self.string("cwd")?.map(PathBuf::from),
            })),
            (None | Some("http" | "streamablehttp"), _, Some(url)) => {
                Ok(Server::Http(HttpServer { url, headers: self.table("headers")? }))
            }
            (None, ..) => Err("it needs a `command` or a `url`".into()),
            (Some("stdio"), ..) => Err("it needs a `command`".into()),
            (Some("http" | "streamablehttp"), ..) => Err("it needs a `url`".into()),
            (Some("sse"), ..) => Err("the old `sse` transport is not supported; use `http`".into()),
            _ => Err("`type` must be `stdio` or `http`".into()),
        }
    }

    fn get(&self, key: &str) -> Option<&'a Value> {
        self.fields.get(key).filter(|value| !value.is_null())
    }

    fn string(&mut self, key: &str) -> Result<Option<String>, String> {
        match self.get(key) {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(self.expand(text)?).filter(|it| !it.is_empty())),
            Some(_) => Err(format!("`{key}` must be a string")),
        }
    }

    fn args(&mut self) -> Result<Vec<String>, String> {
        let Some(args) = self.get("args") else { return Ok(Vec::new()) };
        let args = args.as_array().ok_or("`args` must be a list")?;
        args.iter().map(|arg| self.scalar("args", arg)).collect()
    }

    fn table(&mut self, key: &str) -> Result<BTreeMap<String, String>, String> {
        let Some(table) = self.get(key) else { return Ok(BTreeMap::new()) };
        let table = table.as_object().ok_or_else(|| format!("`{key}` must be an object"))?;
        table.iter().map(|(name, value)| Ok((name.clone(), self.scalar(key, value)?))).collect()
    }

    /// People write `"PORT": 8080`, and mean the string.
    fn scalar(&mut self, key: &str, value: &Value) -> Result<String, String> {
        match value {
            Value::String(text) => self.expand(text),
            Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
            _ => Err(format!("`{key}` must hold only strings")),
        }
    }

    /// Fills in Cursor's variables. Any other `${…}` stays, since it may be meant for a shell.
    fn expand(&mut self, mut rest: &str) -> Result<String, String> {
        let mut expanded = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            let Some((name, after)) = after.split_once('}') else { break };
            let path = |path: Option<&Path>| path.and_then(Path::to_str).map(str::to_owned);
            let value = match (name.strip_prefix("env:"), name) {
                (Some(name), _) => {
                    std::env::var(name).ok().inspect(|value| self.secrets.add(value))
                }
                (_, "userHome") => path(std::env::home_dir().as_deref()),
                (_, "workspaceFolder") => path(self.workspace),
                (_, "pathSeparator" | "/") => Some(MAIN_SEPARATOR_STR.to_owned()),
                _ => Some(format!("${{{name}}}")),
            };
            let value = value.ok_or_else(|| format!("`${{{name}}}` is not set"))?;
            expanded.extend([before, &value]);
            rest = after;
        }
        Ok(expanded + rest)
    }
}
