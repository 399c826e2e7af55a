//! Reads one server's entry. Fields are checked one by one, because serde's errors would quote their
//! values.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::env_file;
use super::variables::Variables;
use crate::tool::mcp::oauth::OAuthClient;
use crate::tool::mcp::server::{Definition, HttpServer, Server, StdioServer, ToolFilter};

const URL_KEYS: [&str; 3] = ["url", "serverUrl", "httpUrl"];
/// Ignoring a misspelling of one of these would start another server, or offer other tools, than the file means.
const VITAL_KEYS: [&str; 10] = [
    "args",
    "env",
    "envFile",
    "cwd",
    "headers",
    "disabled",
    "enabled",
    "disabledTools",
    "includeTools",
    "excludeTools",
];

/// Whether `value` looks like a server's entry.
pub(super) fn is_one(value: &Value) -> bool {
    URL_KEYS.iter().chain(&["command"]).any(|key| value.get(key).is_some())
}

/// The server, or `None` if it is switched off.
pub(super) fn read(entry: &Value, variables: Variables<'_>) -> Result<Option<Definition>, String> {
    let fields = entry.as_object().ok_or("it must be an object")?;
    let mut reader = Reader { fields, variables };
    if reader.flag("disabled")? == Some(true) || reader.flag("enabled")? == Some(false) {
        return Ok(None);
    }
    reader.check_keys()?;
    let server = reader.server()?;
    let filter = reader.tool_filter()?;
    Ok(Some(Definition { server, secrets: reader.variables.into_secrets(), filter }))
}

struct Reader<'a> {
    fields: &'a Map<String, Value>,
    variables: Variables<'a>,
}

impl<'a> Reader<'a> {
    fn check_keys(&self) -> Result<(), String> {
        if self.flag("sandboxEnabled")? == Some(true) {
            return Err("it has `sandboxEnabled`, and jianmu would run it with no sandbox".into());
        }
        if self.get("headersHelper").is_some() {
            return Err("`headersHelper` is not supported; use `headers` with a `${NAME}`".into());
        }
        for key in self.fields.keys().filter(|key| !VITAL_KEYS.contains(&key.as_str())) {
            let spelling = key.to_lowercase();
            let is_near = |vital: &&str| {
                strsim::damerau_levenshtein(&spelling, &vital.to_lowercase()) <= 1
                    || matches!(
                        (&*spelling, *vital),
                        ("environment", "env") | ("arguments", "args")
                    )
            };
            // A leading `_` is how people switch a field off.
            if let Some(vital) =
                VITAL_KEYS.into_iter().find(is_near).filter(|_| !key.starts_with('_'))
            {
                return Err(format!("it has the field `{key}`; did you mean `{vital}`?"));
            }
        }
        Ok(())
    }

    fn server(&mut self) -> Result<Server, String> {
        let command = self.text("command")?;
        let url = URL_KEYS.iter().find_map(|key| self.text(key).transpose()).transpose()?;
        let kind = self.text("type")?.or(self.get("transport").and_then(Value::as_str));
        let kind = kind.map(|kind| kind.trim().to_lowercase().replace(['-', '_'], ""));
        let is_stdio = match kind.as_deref() {
            Some("stdio" | "local") => true,
            Some("http" | "streamablehttp" | "remote") => false,
            Some("sse") => {
                return Err("the old `sse` transport is not supported; use `http`".into());
            }
            Some(_) => return Err("`type` must be `stdio` or `http`".into()),
            None if command.is_some() && url.is_some() => {
                return Err("it has both `command` and `url`".into());
            }
            None if command.is_none() && url.is_none() => {
                return Err("it needs a `command` or a `url`".into());
            }
            None => command.is_some(),
        };
        if is_stdio {
            self.stdio(command.ok_or("it needs a `command`")?).map(Server::Stdio)
        } else {
            self.http(url.ok_or("it needs a `url`")?).map(Server::Http)
        }
    }

    fn stdio(&mut self, command: &str) -> Result<StdioServer, String> {
        let place = self.variables.place;
        let mut env = BTreeMap::new();
        if let Some(root) = place.workspace.as_ref().filter(|_| place.is_plugin) {
            env.insert("CLAUDE_PLUGIN_ROOT".to_owned(), root.to_string_lossy().into_owned());
        }
        if let Some(file) = self.text("envFile")? {
            let file = self.variables.expand_path(file)?;
            let file = place.workspace.clone().unwrap_or_default().join(file);
            env.extend(env_file::read(&file, &mut self.variables)?);
        }
        env.extend(self.table("env")?);
        // A bridge such as `mcp-remote` is given `${NAME}` in its arguments, and the value in its `env`.
        self.variables.prefer(env.clone());

        let mut cwd = place.workspace.clone().filter(|_| place.is_project);
        if let Some(folder) = self.text("cwd")? {
            cwd = Some(cwd.unwrap_or_default().join(self.variables.expand_path(folder)?));
        }
        let mut words = vec![command.trim()];
        match self.get("args") {
            Some(Value::Array(args)) => {
                words.extend(
                    args.iter().map(|arg| scalar("args", arg)).collect::<Result<Vec<_>, _>>()?,
                );
            }
            Some(_) => return Err("`args` must be a list".into()),
            None => {}
        }
        let folder = cwd.clone().unwrap_or_default();
        // Cursor takes a whole command line as the `command`.
        if words.len() == 1 && !folder.join(self.variables.expand_path(words[0])?).is_file() {
            if command.contains(['"', '\'']) {
                return Err("`command` has quotes; put its arguments in `args`".into());
            }
            words = command.split_whitespace().collect();
        }
        let words = words.into_iter().map(|word| self.variables.expand_path(word));
        let mut args = words.collect::<Result<Vec<_>, _>>()?;
        let mut command = PathBuf::from(args.remove(0));
        // Systems differ on whether a relative program is found from the new folder or from ours.
        if command.parent().is_some_and(|parent| parent != Path::new("")) && folder.is_absolute() {
            command = folder.join(command);
        }
        Ok(StdioServer { command, args, env, cwd })
    }

    fn http(&mut self, url: &str) -> Result<HttpServer, String> {
        let url = self.variables.expand(url.trim())?;
        Ok(HttpServer { url, headers: self.table("headers")?, oauth: self.oauth()? })
    }

    /// The `oauth` of Claude Code and VS Code, or Cursor's `auth`.
    fn oauth(&mut self) -> Result<OAuthClient, String> {
        let settings = self.get("oauth").or(self.get("auth")).unwrap_or(&Value::Null);
        let mut setting = |keys: &[&str]| {
            let text = keys.iter().find_map(|key| settings[key].as_str());
            text.map(|text| self.variables.expand(text)).transpose()
        };
        let mut client = OAuthClient::default();
        client.id = setting(&["clientId", "CLIENT_ID"])?;
        client.secret = setting(&["clientSecret", "CLIENT_SECRET"])?;
        let port = setting(&["callbackPort"])?.map(|port| port.parse()).transpose();
        client.callback_port = port.map_err(|_| "`callbackPort` must be a port's number")?;
        let scopes = &settings["scopes"];
        let scopes = scopes.as_array().map_or(std::slice::from_ref(scopes), Vec::as_slice);
        for scopes in scopes.iter().filter_map(Value::as_str) {
            client
                .scopes
                .extend(self.variables.expand(scopes)?.split_whitespace().map(String::from));
        }
        Ok(client)
    }

    fn get(&self, key: &str) -> Option<&'a Value> {
        self.fields.get(key).filter(|value| !value.is_null())
    }

    fn flag(&self, key: &str) -> Result<Option<bool>, String> {
        let flag = |value: &Value| value.as_bool().ok_or(format!("`{key}` must be true or false"));
        self.get(key).map(flag).transpose()
    }

    /// A string as it is written, unless it is blank.
    fn text(&self, key: &str) -> Result<Option<&'a str>, String> {
        match self.get(key) {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text.as_str()).filter(|it| !it.trim().is_empty())),
            Some(_) => Err(format!("`{key}` must be a string")),
        }
    }

    /// `includeTools` and `excludeTools` are Gemini CLI's names for `tools` and `disabledTools`.
    fn tool_filter(&self) -> Result<ToolFilter, String> {
        let mut only = self.tool_names("includeTools")?;
        // Some files have the tools' descriptions under `tools`, and those limit nothing.
        let describes = self.get("tools").is_some_and(|it| it.is_object() || it[0].is_object());
        if only.is_none() && !describes {
            only = self.tool_names("tools")?;
        }
        let mut except = self.tool_names("disabledTools")?.unwrap_or_default();
        except.extend(self.tool_names("excludeTools")?.unwrap_or_default());
        Ok(ToolFilter { only, except })
    }

    fn tool_names(&self, key: &str) -> Result<Option<Vec<String>>, String> {
        let Some(list) = self.get(key) else { return Ok(None) };
        let names = serde_json::from_value(list.clone());
        names.map(Some).map_err(|_| format!("`{key}` must be a list of names"))
    }

    fn table(&mut self, key: &str) -> Result<BTreeMap<String, String>, String> {
        let Some(table) = self.get(key) else { return Ok(BTreeMap::new()) };
        let table = table.as_object().ok_or_else(|| format!("`{key}` must be an object"))?;
        let mut expanded = BTreeMap::new();
        // To VS Code, `null` means that the variable is not set.
        for (name, value) in table.iter().filter(|(_, value)| !value.is_null()) {
            expanded.insert(name.clone(), self.variables.expand(scalar(key, value)?)?);
        }
        Ok(expanded)
    }
}

fn scalar<'a>(key: &str, value: &'a Value) -> Result<&'a str, String> {
    match value {
        Value::String(text) => Ok(text),
        Value::Bool(true) => Ok("true"),
        Value::Bool(false) => Ok("false"),
        _ => Err(format!("`{key}` must hold only strings")),
    }
}
