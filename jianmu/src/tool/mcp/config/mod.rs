//! Reads `mcp.json`, in the forms that Claude Desktop, Claude Code and its plugins, Cursor and VS Code
//! write.

mod entry;
mod env_file;
mod variables;

use std::io::Read;
use std::path::{Path, PathBuf};

use jsonc_parser::{CollectOptions, ParseOptions, ast};
use serde_json::{Map, Value};

pub(super) use self::variables::Supplied;
use self::variables::Variables;
use super::server::Definition;
use super::{McpError, McpErrorKind};

const MAX_FILE_BYTES: usize = 16 << 20;

/// Comments and trailing commas, as VS Code and Cursor allow. Any other slip could be read in two ways.
const SYNTAX: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// A server with its name, or why it was skipped.
pub(super) type ServerEntry = Result<(String, Definition), McpError>;

/// The folders that a file's place gives meaning to.
#[derive(Default)]
struct ConfigLocation {
    /// The file's folder, or the one above an editor's folder of settings.
    workspace: Option<PathBuf>,
    /// Whether the file is a project's, whose servers the editors start in the workspace.
    is_project: bool,
    is_plugin: bool,
}

impl ConfigLocation {
    fn of(file: &Path) -> std::io::Result<Self> {
        let mut folder = std::path::absolute(file)?;
        folder.pop();
        let is_in_editor_folder = folder.ends_with(".cursor") || folder.ends_with(".vscode");
        if is_in_editor_folder || folder.ends_with(".claude-plugin") {
            folder.pop();
        }
        // A repository can be a plugin and a project at once, so an editor's folder decides.
        let is_plugin = !is_in_editor_folder && folder.join(".claude-plugin").is_dir();
        let is_home = std::env::home_dir().is_some_and(|home| home == folder);
        let is_project =
            (is_in_editor_folder || file.ends_with(".mcp.json")) && !is_plugin && !is_home;
        Ok(Self { workspace: Some(folder), is_project, is_plugin })
    }
}

pub(super) fn read(path: &Path, supplied: &Supplied) -> Result<Vec<ServerEntry>, McpError> {
    parse(&text_of(path).map_err(McpError::config)?, Some(path), supplied)
}

fn text_of(path: &Path) -> Result<String, String> {
    let unreadable =
        |why: &dyn std::fmt::Display| format!("cannot read `{}`: {why}", path.display());
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(&error))?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(unreadable(&"it is larger than 16 MiB"));
    }
    crate::text::decode(&bytes).map_err(|error| unreadable(&error))
}

pub(super) fn parse(
    text: &str,
    file: Option<&Path>,
    supplied: &Supplied,
) -> Result<Vec<ServerEntry>, McpError> {
    let source =
        file.map_or("the MCP configuration".to_owned(), |it| format!("`{}`", it.display()));
    let place = file.map(ConfigLocation::of).transpose();
    let place =
        place.map_err(|error| McpError::config(format!("cannot read {source}: {error}")))?;
    let place = place.unwrap_or_default();
    let text = text.trim_start_matches('\u{feff}');
    let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &SYNTAX)
        .map_err(|error| McpError::config(format!("{source} is not valid JSON: {error}")))?;
    let mut repeated = Vec::new();
    let root = parsed.value.map(|root| value_of(root, &mut repeated)).unwrap_or_default();

    let mut entries = Vec::from_iter(repeated.iter().map(|key| {
        Err(McpError::config(format!(
            "{source} has `{key}` twice in one object, and the later one is used"
        )))
    }));
    let servers = servers_in(&root);
    if servers.is_empty() {
        let message = format!("{source} has no servers in an `mcpServers` or `servers` object");
        entries.push(Err(McpError::config(message)));
    }
    let inputs = root.get("mcp").unwrap_or(&root)["inputs"].as_array();
    for (name, entry) in servers {
        let variables = Variables::new(&place, supplied, inputs.map_or(&[], Vec::as_slice));
        match entry::read(entry, variables) {
            Ok(None) => {}
            Ok(Some(definition)) => entries.push(Ok((name.clone(), definition))),
            Err(why) => {
                let message = format!("skipped in {source}: {why}");
                entries.push(Err(McpError::new(McpErrorKind::Config, name, message)));
            }
        }
    }
    Ok(entries)
}

/// Each server's name and entry.
fn servers_in(root: &Value) -> Vec<(&String, &Value)> {
    // `~/.claude.json` keeps the servers of each project under the project's folder.
    let here = std::env::current_dir().unwrap_or_default();
    let projects = root["projects"].as_object().into_iter().flatten();
    let project =
        projects.filter(|(folder, _)| Path::new(folder) == here).map(|(_, it)| &it["mcpServers"]);
    // The last two are the forms in an editor's `settings.json`.
    let wrappers =
        [&root["mcpServers"], &root["servers"], &root["mcp"]["servers"], &root["mcp.servers"]];
    let wrappers = Vec::from_iter(wrappers.into_iter().chain(project).filter_map(Value::as_object));
    if wrappers.is_empty() {
        // A plugin's file has its servers at the top.
        let members = root.as_object().into_iter().flatten();
        return members.filter(|(_, entry)| entry::is_one(entry)).collect();
    }
    wrappers.into_iter().flatten().collect()
}

/// The JSON, with each number as the text that was typed: people write `"PORT": 8080` or a version `3.10`,
/// and mean the string. Keys that an object has twice are added to `repeated`.
fn value_of(node: ast::Value<'_>, repeated: &mut Vec<String>) -> Value {
    match node {
        ast::Value::StringLit(string) => string.value.into(),
        ast::Value::NumberLit(number) => number.value.into(),
        ast::Value::BooleanLit(boolean) => boolean.value.into(),
        ast::Value::NullKeyword(_) => Value::Null,
        ast::Value::Array(array) => {
            array.elements.into_iter().map(|it| value_of(it, repeated)).collect()
        }
        ast::Value::Object(object) => {
            let mut members = Map::new();
            for member in object.properties {
                let key = member.name.into_string();
                if members.insert(key.clone(), value_of(member.value, repeated)).is_some() {
                    repeated.push(key);
                }
            }
            members.into()
        }
    }
}
