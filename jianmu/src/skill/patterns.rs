//! The pattern in an entry such as `Bash(gh:*)` or `Edit(docs/**)`, and a tool that is held to such patterns.

use std::path::{Component, Path};
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use super::tools::{RUN_SCRIPT, interpreter_of};
use crate::core::BoxError;
use crate::journal::ctx::Ctx;
use crate::model::ToolSpec;
use crate::tool::binding::Binding;
use crate::tool::{Tool, ToolOutput};

const FILE_TOOLS: [&str; 5] =
    ["read_file", "write_file", "edit_file", "list_files", "search_files"];

/// The redirections that touch no file.
const HARMLESS_REDIRECTIONS: [&str; 3] = [">/dev/null", ">&1", ">&2"];

/// A tool that refuses every call which fits none of the `patterns`.
pub(super) struct PatternedTool {
    pub tool: Arc<dyn Tool>,
    pub patterns: Vec<String>,
}

impl PatternedTool {
    fn check_patterns(&self, arguments: &Value) -> Result<(), String> {
        let name = self.tool.spec().name().to_ascii_lowercase();
        let text = |key: &str| arguments[key].as_str().unwrap_or_default();
        let (fits, advice) = match &*name {
            "shell" => (
                self.allows_line(text("command")),
                "; each command of the line must fit, with no redirection, substitution or comment",
            ),
            RUN_SCRIPT => (self.allows_script(text("script"), &arguments["arguments"]), ""),
            name if FILE_TOOLS.contains(&name) => {
                (self.patterns.iter().any(|pattern| path_fits(pattern, text("path"))), "")
            }
            // Nothing says which argument of this tool the patterns are about.
            _ => (false, ", and such a pattern cannot be checked for this tool"),
        };
        if fits {
            return Ok(());
        }
        Err(format!("the skill allows `{name}` only for `{}`{advice}", self.patterns.join("`, `")))
    }

    fn allows_command(&self, command: &str) -> bool {
        self.patterns.iter().any(|pattern| command_fits(pattern, command))
    }

    fn allows_line(&self, line: &str) -> bool {
        self.patterns.iter().any(|pattern| pattern == line.trim())
            || commands_of(line).is_some_and(|all| all.iter().all(|it| self.allows_command(it)))
    }

    /// A script counts as any of the commands by which a person would run it.
    fn allows_script(&self, script: &str, arguments: &Value) -> bool {
        if script.contains(char::is_whitespace) || script.split('/').any(|name| name == "..") {
            return false;
        }
        let mut command = script.trim_start_matches("./").to_owned();
        for argument in arguments.as_array().into_iter().flatten().filter_map(Value::as_str) {
            command = format!("{command} {argument}");
        }
        let starts: &[&str] = match interpreter_of(Path::new(script)) {
            Some("python3") => &["", "python3 ", "python "],
            Some("bash") => &["", "bash ", "sh "],
            Some("node") => &["", "node "],
            _ => &[""],
        };
        starts.iter().any(|start| {
            self.allows_command(&format!("{start}./{command}"))
                // With no folder or interpreter before it, a script's name could pass for a program's.
                || ((script.contains('/') || !start.is_empty()) && self.allows_command(&format!("{start}{command}")))
        })
    }
}

#[async_trait]
impl Tool for PatternedTool {
    fn spec(&self) -> &ToolSpec {
        self.tool.spec()
    }

    async fn call(&self, arguments: &Value, cx: &Ctx) -> Result<String, BoxError> {
        self.tool.call(arguments, cx).await
    }

    async fn call_with_files(&self, arguments: &Value, cx: &Ctx) -> Result<ToolOutput, BoxError> {
        self.tool.call_with_files(arguments, cx).await
    }

    fn check_arguments(&self, arguments: &mut Value) -> Result<(), BoxError> {
        self.tool.check_arguments(arguments)?;
        Ok(self.check_patterns(arguments)?)
    }

    fn needs_approval(&self) -> bool {
        self.tool.needs_approval()
    }

    fn is_idempotent(&self) -> bool {
        self.tool.is_idempotent()
    }

    fn is_read_only(&self) -> bool {
        self.tool.is_read_only()
    }

    fn is_journaled(&self) -> bool {
        self.tool.is_journaled()
    }

    fn __binding(&self) -> Binding {
        self.tool.__binding()
    }
}

/// Splits a shell line at `;`, `&`, `|` and line ends. Gives `None` if the line could do more than run those commands.
/// A crate that splits words, such as `shlex`, does not tell a quoted `;` from an operator.
fn commands_of(line: &str) -> Option<Vec<String>> {
    let mut commands = Vec::new();
    let mut command = String::new();
    let mut quote = None;
    let mut letters = line.chars();
    loop {
        let rest = letters.as_str();
        if quote.is_none()
            && let Some(after) = after_harmless_redirection(rest)
        {
            command += &rest[..rest.len() - after.len()];
            letters = after.chars();
            continue;
        }
        let Some(letter) = letters.next() else { break };
        match (quote, letter) {
            (Some(open), _) if letter == open => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => {
                // The shell removes an escaped line end, which can join `$` to `(`.
                match letters.next()? {
                    '\n' => {}
                    escaped => command.extend([letter, escaped]),
                }
                continue;
            }
            (_, '`') => return None,
            (_, '$') if letters.as_str().starts_with(['(', '{', '[', '\'', '\\']) => return None,
            (Some(_), _) => {}
            (None, '\'' | '"') => quote = Some(letter),
            (None, '(' | ')' | '<' | '>') => return None,
            (None, '#') if command.is_empty() || command.ends_with([' ', '\t']) => return None,
            (None, ';' | '&' | '|' | '\n') => {
                commands.push(std::mem::take(&mut command));
                continue;
            }
            (None, _) => {}
        }
        command.push(letter);
    }
    commands.push(command);
    let commands =
        commands.iter().map(|it| it.trim_matches([' ', '\t'])).filter(|it| !it.is_empty());
    quote.is_none().then(|| commands.map(String::from).collect())
}

/// What follows, if `text` starts with a whole redirection that touches no file.
fn after_harmless_redirection(text: &str) -> Option<&str> {
    let after = HARMLESS_REDIRECTIONS.iter().find_map(|it| text.strip_prefix(it))?;
    (after.is_empty() || after.starts_with([' ', '\n', ';', '&', '|'])).then_some(after)
}

/// A `*` stands for any text. `gh:*` and `gh *` both mean `gh` with any arguments, or with none.
fn command_fits(pattern: &str, command: &str) -> bool {
    match pattern.strip_suffix(":*").or(pattern.strip_suffix(" *")) {
        Some(start) => text_fits(start, command) || text_fits(&format!("{start} *"), command),
        None => text_fits(pattern, command),
    }
}

/// As in `.gitignore`: `*` stays within one name, `**` stands for any folders, a pattern with no `/` may match at any
/// depth, and a folder covers all that is in it.
fn path_fits(pattern: &str, path: &str) -> bool {
    let mut names = Vec::new();
    for component in Path::new(path).components() {
        match component {
            Component::Normal(name) => names.push(name.to_str().unwrap_or_default()),
            Component::CurDir => {}
            _ => return false,
        }
    }
    let mut parts = Vec::from_iter(pattern.split('/').filter(|part| !matches!(*part, "" | ".")));
    if !pattern.trim_end_matches('/').contains('/') {
        parts.insert(0, "**");
    }
    parts.push("**");
    fits(&parts, &names, |part| *part == "**", |part, name| text_fits(part, name))
}

fn text_fits(pattern: &str, text: &str) -> bool {
    fits(pattern.as_bytes(), text.as_bytes(), |byte| *byte == b'*', |a, b| a == b)
}

/// Whether `items` fit `pattern`, in which a wildcard stands for any number of items.
fn fits<T>(
    pattern: &[T],
    items: &[T],
    is_wildcard: impl Fn(&T) -> bool,
    item_fits: impl Fn(&T, &T) -> bool,
) -> bool {
    let piece_fits =
        |piece: &[T], items: &[T]| piece.iter().zip(items).all(|(a, b)| item_fits(a, b));
    let pieces = Vec::from_iter(pattern.split(is_wildcard));
    let [first, middle @ .., last] = &pieces[..] else {
        return pattern.len() == items.len() && piece_fits(pattern, items);
    };
    let Some((start, rest)) = items.split_at_checked(first.len()) else { return false };
    let Some(inner_length) = rest.len().checked_sub(last.len()) else { return false };
    let (mut inner, end) = rest.split_at(inner_length);
    for piece in middle.iter().filter(|piece| !piece.is_empty()) {
        let found = inner.windows(piece.len()).position(|window| piece_fits(piece, window));
        let Some(position) = found else { return false };
        inner = &inner[position + piece.len()..];
    }
    piece_fits(first, start) && piece_fits(last, end)
}
