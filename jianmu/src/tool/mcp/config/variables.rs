//! Fills in the placeholders of one entry. One that has no value is an error, so that a server is never
//! sent a placeholder's own text.

use std::collections::BTreeMap;
use std::env;
use std::fmt;
use std::path::{MAIN_SEPARATOR_STR, Path};

use serde_json::Value;

use super::ConfigLocation;
use crate::text::shorten;
use crate::tool::mcp::secrets::Secrets;

/// How deep defaults may nest, as in `${A:-${B:-c}}`.
const MAX_NESTING: usize = 8;

/// The values that the host gave, by placeholder.
#[derive(Clone, Default)]
pub(in crate::tool::mcp) struct Supplied(BTreeMap<String, String>);

impl Supplied {
    pub fn insert(&mut self, name: String, value: String) {
        self.0.insert(name, value);
    }
}

impl fmt::Debug for Supplied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

pub(super) struct Variables<'a> {
    pub place: &'a ConfigLocation,
    supplied: &'a Supplied,
    /// VS Code's `inputs`.
    inputs: &'a [Value],
    /// Variables of the entry itself, which go before the host's environment.
    own: BTreeMap<String, String>,
    secrets: Secrets,
}

impl<'a> Variables<'a> {
    pub fn new(place: &'a ConfigLocation, supplied: &'a Supplied, inputs: &'a [Value]) -> Self {
        Self { place, supplied, inputs, own: BTreeMap::new(), secrets: Secrets::default() }
    }

    pub fn prefer(&mut self, own: impl IntoIterator<Item = (String, String)>) {
        self.own.extend(own);
    }

    /// The secrets among the values that were filled in.
    pub fn into_secrets(self) -> Secrets {
        self.secrets
    }

    /// As [`expand`](Self::expand), where `~` at the start is the home folder.
    pub fn expand_path(&mut self, text: &str) -> Result<String, String> {
        match text.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with(['/', '\\']))
        {
            Some(rest) => self.expand(&format!("${{userHome}}{rest}")),
            None => self.expand(text),
        }
    }

    pub fn expand(&mut self, text: &str) -> Result<String, String> {
        match shell_style(text) {
            Some((before, name, after)) => {
                self.expand_braces(&format!("{before}${{{name}}}{after}"))
            }
            None => self.expand_braces(text),
        }
    }

    /// Fills in only the placeholders of the form `${…}`.
    fn expand_braces(&mut self, text: &str) -> Result<String, String> {
        self.expand_nested(text, 0)
    }

    fn expand_nested(&mut self, mut rest: &str, nesting: usize) -> Result<String, String> {
        let mut expanded = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            let end = closing_brace(after).filter(|_| nesting < MAX_NESTING);
            let end = end.ok_or("a `${` is not closed, or nests too deeply")?;
            let (name, default) = match after[..end].split_once(":-") {
                Some((name, default)) => (name, Some(default)),
                None => (&after[..end], None),
            };
            let value = match (self.value_of(name), default) {
                (Some(value), None) => value,
                (Some(value), Some(_)) if !value.is_empty() => value,
                (_, Some(default)) => self.expand_nested(default, nesting + 1)?,
                (None, None) => {
                    return Err(format!(
                        "`${{{}}}` is not set; set it, or give it with `McpBuilder::variable` first",
                        shorten(name, 100)
                    ));
                }
            };
            expanded.extend([before, &value]);
            rest = &after[end + 1..];
        }
        Ok(expanded + rest)
    }

    fn value_of(&mut self, placeholder: &str) -> Option<String> {
        let name = placeholder.strip_prefix("env:").unwrap_or(placeholder);
        let supplied = self.supplied.0.get(placeholder).or(self.supplied.0.get(name)).cloned();
        if supplied.is_none()
            && let Some(folder) = self.folder(placeholder)
        {
            return Some(folder);
        }
        let id = placeholder.strip_prefix("input:");
        let input = self.inputs.iter().find(|input| id.is_some() && input["id"].as_str() == id);
        let value = supplied
            .or_else(|| Some(input?["default"].as_str()?.to_owned()))
            // `${env:NAME}` always means the host's.
            .or_else(|| self.own.get(placeholder).cloned())
            .or_else(|| env::var(name).ok())?;
        if input.is_some_and(|input| input["password"] == true) {
            self.secrets.add(&value);
        }
        self.secrets.add_named(name, &value);
        // An input's default may hold a folder's placeholder, and no other.
        match value.strip_prefix("${").and_then(|rest| rest.split_once('}')) {
            Some((folder, rest)) if input.is_some() => Some(self.folder(folder)? + rest),
            _ => Some(value),
        }
    }

    /// The value of a placeholder that the editors define.
    fn folder(&self, placeholder: &str) -> Option<String> {
        let text = |path: &Path| path.to_str().map(String::from);
        let workspace = self.place.workspace.as_deref();
        match placeholder {
            "userHome" => text(&env::home_dir()?),
            "pathSeparator" | "/" => Some(MAIN_SEPARATOR_STR.to_owned()),
            "workspaceFolder" | "workspaceRoot" | "CLAUDE_PLUGIN_ROOT" => text(workspace?),
            "workspaceFolderBasename" => text(workspace?.file_name()?.as_ref()),
            "cwd" | "CLAUDE_PROJECT_DIR" if self.place.is_project => text(workspace?),
            "cwd" | "CLAUDE_PROJECT_DIR" => text(&env::current_dir().ok()?),
            _ => None,
        }
    }
}

/// Where the placeholder that `text` is inside ends.
fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 0_usize;
    for (position, byte) in text.bytes().enumerate() {
        match byte {
            b'{' => depth += 1,
            b'}' if depth == 0 => return Some(position),
            b'}' => depth -= 1,
            _ => {}
        }
    }
    None
}

/// Splits a value such as `$API_KEY`, `--key=$KEY`, `Authorization: Bearer $TOKEN`, `$HOME/notes` or
/// `%AppData%\notes` around the name. Anywhere else, a `$` or a `%` may be part of a password or a script.
fn shell_style(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_at(text.find(['$', '%'])?);
    let schemes = ["Bearer ", "Basic ", "Token "];
    let label = schemes.iter().find_map(|it| before.strip_suffix(it)).unwrap_or(before).trim_end();
    let is_label = label.is_empty() || (label.ends_with(['=', ':']) && !label.contains(' '));
    let (word, after) = rest.split_at(rest.find(['/', '\\', '&']).unwrap_or(rest.len()));
    let in_capitals = word.strip_prefix('$').filter(|name| !name.contains(char::is_lowercase));
    let name = in_capitals.or_else(|| word.strip_prefix('%')?.strip_suffix('%'))?;
    let is_name = name.starts_with(|c: char| c.is_ascii_uppercase())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    (is_label && is_name && !after.contains(' ')).then_some((before, name, after))
}
