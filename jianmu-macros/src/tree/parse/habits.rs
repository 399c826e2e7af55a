//! Advice for the habits of Rust, and of other libraries, that have been written where a node belongs.

use proc_macro2::TokenTree;
use syn::parse::ParseStream;
use syn::{Expr, Ident, Path, Token};

use super::forms::{form_example, form_names};
use crate::tree::ast::Key;

/// What other libraries call our forms, in lower case and without `_`.
const SYNONYMS: [(&str, &str); 15] = [
    ("all", "parallel"),
    ("any", "parallel_any"),
    ("try", "catch"),
    ("fallback", "selector"),
    ("forever", "repeat_forever"),
    ("inverter", "invert"),
    ("join", "parallel"),
    ("not", "invert"),
    ("optional", "force_success"),
    ("par", "parallel"),
    ("reactivefallback", "reactive_selector"),
    ("retryuntilsuccessful", "retry"),
    ("select", "selector"),
    ("seq", "sequence"),
    ("succeeder", "force_success"),
];

/// The form that `word` names, in another spelling or in another library.
pub(super) fn form_meant_by(word: &str) -> Option<&'static str> {
    let plain = |word: &str| word.replace('_', "").to_lowercase();
    let mut names = form_names().map(|name| (name, name)).chain(SYNONYMS);
    names.find(|(name, _)| plain(name) == plain(word)).map(|(_, form)| form)
}

/// What to say of a `word` that has no braces after it, and is no call either, if it names a form.
pub(super) fn misused_form(word: &str) -> Option<String> {
    if ["check", "condition", "guard"].contains(&word.to_lowercase().as_str()) {
        let example = "`check(|s| !s.withdrawn && s.tries < 3)`";
        return Some(format!("a condition is a closure over the state, in `check`: {example}"));
    }
    let form = form_meant_by(word)?;
    Some(format!("`{form}` takes what it runs in braces: write `{}`", form_example(form)))
}

/// What to say of a name that has neither parentheses nor braces after it.
pub(super) fn bare_name(path: &Path, rest: ParseStream) -> String {
    let name = path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default();
    if let Some(advice) = misused_form(&name) {
        return advice;
    }
    if rest.peek(Token![!]) && !rest.peek(Token![!=]) {
        return format!(
            "a macro is not a node: call `{name}!` in a `#[node]` function, or put a tree in with `splice(…)`"
        );
    }
    if rest.is_empty() || rest.peek(Token![,]) || rest.peek(Token![;]) || rest.peek(Token![->]) {
        return format!(
            "a node is called with parentheses, even if it has no ports: `{name}(…)`; a key is tested with `check(|s| s.{name})` or `has({name})`, and a tree in a variable is put in with `splice({name})`"
        );
    }
    format!(
        "an expression is not a node: test it with `if {name} … {{ … }}` or `check(|s| s.{name} …)`, or move it into a `#[node]` function"
    )
}

/// What to say if the key that takes a result is followed by a type, or by another key.
pub(super) fn after_result(key: &Key, rest: ParseStream) -> Option<String> {
    if rest.peek(Token![:]) {
        return Some(format!("a key has its type from the state: write `-> {key}` alone"));
    }
    if rest.peek(Token![->]) {
        return Some(format!(
            "nodes are joined by a `sequence`, not by `->`: write `sequence {{ first(…) -> {key}, second({key}) }}`"
        ));
    }
    let ahead = rest.fork();
    let (_, next): (Token![,], Ident) = (ahead.parse().ok()?, ahead.parse().ok()?);
    if !ahead.is_empty() && !ahead.peek(Token![,]) {
        return None;
    }
    // The name is skipped, so that it is not reported again as a node.
    syn::parse::discouraged::Speculative::advance_to(rest, &ahead);
    Some(format!(
        "to store a tuple in several keys, write `-> ({key}, {next})`; if `{next}` is a node, write `{next}(…)`"
    ))
}

/// What to say of a binding that starts as a key, and goes on as Rust.
pub(super) fn key_in_expression(binding: ParseStream, has_port: bool) -> Option<String> {
    match binding.parse().ok()? {
        Expr::MethodCall(call) if call.method == "unwrap" && matches!(*call.receiver, Expr::Path(_)) || !has_port && ["clone", "as_str", "to_string", "unwrap", "as_ref"].iter().any(|it| call.method == it) => {
            Some(format!("a key is bound by its name alone, without `.{}()`: the tree borrows, copies or unwraps it for the port; for a Rust value, write `port = value`", call.method))
        }
        Expr::Call(_) if !has_port => Some("a node's result reaches a port through a key: write `sequence { first(…) -> key, second(port: key) }`; for a Rust value, write `port = value`".into()),
        _ => None,
    }
}

/// What to say of the next token, with which no node can start.
pub(super) fn advice(input: ParseStream) -> &'static str {
    let token = input.fork().parse::<TokenTree>().map(|token| token.to_string());
    match token.as_deref().unwrap_or_default() {
        "else" => "`else` follows the closing brace of its `if`, with no comma between",
        "!" => "a node is negated with `invert { … }`, not with `!`",
        "for" => "a tree goes through a list with `for_each(item in key) { node(item) }`",
        "loop" => {
            "a tree loops with `while … { … }`, `repeat(n) { … }`, `repeat_forever { … }`, `retry(n) { … }` or `loop_until_success(n) { … }`"
        }
        "return" | "break" => {
            "a tree ends when its root does: a `selector` stops at its first success, and a `sequence` at its first failure"
        }
        "|" | "move" => {
            "a closure is no node: test keys with `check(|s| …)`, set one with `count = count + 1`, or move the code into a `#[node]` function"
        }
        _ => "expected a node, such as `fetch(url)` or `sequence { … }`",
    }
}
