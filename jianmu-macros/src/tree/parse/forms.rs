//! The built-in forms. Braces tell a composite from a call, so their names stay free for nodes.

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};
use syn::parse::{ParseStream, Parser as _};
use syn::spanned::Spanned;
use syn::{Expr, ExprLit, Lit, Path, Token, UnOp};

use super::call::{is_call, key};
use super::predicate::predicate;
use super::{Parser, group, habits};
use crate::errors::suggest;
use crate::tree::ast::{
    Arm, Composite, Decorator, ForEach, Kind, Loop, LoopKind, Match, OnFailure, Output, Source,
};

/// Each decorator, and what its first argument looks like.
const DECORATORS: [(&str, &str); 9] = [
    ("invert", ""),
    ("force_success", ""),
    ("force_failure", ""),
    ("retry", "3"),
    ("repeat", "3"),
    ("repeat_forever", ""),
    ("loop_until_success", "10"),
    ("timeout", "Duration::from_secs(5)"),
    ("deadline", "Duration::from_secs(5)"),
];

/// The forms that take children in braces.
pub(super) fn form_names() -> impl Iterator<Item = &'static str> {
    let composites = Composite::ALL.iter().map(|(name, _)| *name);
    composites.chain(DECORATORS.map(|(name, _)| name)).chain(["for_each"])
}

/// How a form is written.
pub(super) fn form_example(form: &str) -> String {
    match DECORATORS.iter().find(|(name, _)| *name == form) {
        Some((_, "")) => format!("{form} {{ node() }}"),
        Some((_, argument)) => format!("{form}({argument}) {{ node() }}"),
        None if form == "for_each" => "for_each(item in key) { node(item) }".into(),
        None => format!("{form} {{ first(), second() }}"),
    }
}

/// Whether `word(arguments)` is more likely a form in the wrong syntax than a call of a node with a form's name.
fn may_be_form(word: &str, arguments: &Group) -> bool {
    let has_children = arguments.stream().into_iter().any(|it| matches!(it, TokenTree::Group(_)));
    let is_ours = word == "check" || form_names().any(|form| form == word);
    (has_children || is_ours) && !is_call(arguments)
}

fn refuse<T>(span: Span, message: impl std::fmt::Display) -> syn::Result<T> {
    Err(syn::Error::new(span, message))
}

impl Parser<'_> {
    pub(super) fn form(self, input: ParseStream) -> syn::Result<Kind> {
        let span = input.span();
        if input.parse::<Option<Token![match]>>()?.is_some() {
            return self.match_form(input);
        }
        let advice = habits::advice(input);
        let path = input.call(expression_path).or_else(|_| refuse(span, advice))?;
        let word = path.get_ident().map(ToString::to_string).unwrap_or_default();
        let arguments = group(input, Delimiter::Parenthesis);
        let composite =
            Composite::ALL.iter().find(|(name, _)| *name == word).map(|(_, composite)| *composite);
        let kind = match (arguments, group(input, Delimiter::Brace), composite) {
            (None, Some(body), Some(composite)) => {
                Kind::Composite(composite, self.children(body.stream()))
            }
            (Some(arguments), _, Some(_)) => {
                return refuse(
                    arguments.span(),
                    format!(
                        "`{word}` takes its children in braces, and no arguments: `{word} {{ … }}`"
                    ),
                );
            }
            (Some(arguments), Some(body), _) if word == "for_each" => {
                return self.for_each(&arguments, &body, input);
            }
            (arguments, Some(body), _) => {
                let Some(decorator) = self.errors.keep(self.decorator(&word, span, arguments))
                else {
                    // It may have been meant as a composite, so any number of children will do.
                    self.children(body.stream());
                    return Ok(Kind::Invalid);
                };
                let child =
                    self.only_child(body.stream(), span, &format!("`{word}` takes one child"));
                Kind::Decorator(decorator, Box::new(child))
            }
            (Some(arguments), None, _) => {
                match word.as_str() {
                    "has" => Kind::Has(key.parse2(arguments.stream()).or_else(|_| {
                        refuse(arguments.span(), "`has` takes one key: `has(page)`")
                    })?),
                    "splice" => Kind::Splice(syn::parse2(arguments.stream()).or_else(|_| {
                        refuse(arguments.span(), "`splice` takes one expression that gives a node")
                    })?),
                    "check" if starts_closure(&arguments) => {
                        Kind::Check(predicate.parse2(arguments.stream())?)
                    }
                    "retry" | "repeat" | "loop_until_success" if starts_literal(&arguments) => {
                        let count = TokenStream::from_iter(arguments.stream().into_iter().take(1));
                        return refuse(
                            span,
                            format!(
                                "`{word}` needs its child in braces, after the parentheses: `{word}({count}) {{ … }}`"
                            ),
                        );
                    }
                    _ => {
                        return match habits::misused_form(&word)
                            .filter(|_| may_be_form(&word, &arguments))
                        {
                            Some(advice) => refuse(span, advice),
                            None => self.call(path, &arguments, input).map(Kind::Call),
                        };
                    }
                }
            }
            (None, None, Some(_)) => {
                return refuse(
                    span,
                    format!("`{word}` needs its children in braces: `{word} {{ … }}`"),
                );
            }
            (None, None, None) => return refuse(span, habits::bare_name(&path, input)),
        };
        no_output(kind, &word, input)
    }

    fn decorator(self, word: &str, span: Span, arguments: Option<Group>) -> syn::Result<Decorator> {
        let Some((_, example)) = DECORATORS.iter().find(|(name, _)| *name == word) else {
            let forms = Vec::from_iter(form_names());
            let meant = habits::form_meant_by(word).unwrap_or(word);
            return refuse(
                span,
                format!(
                    "{} is not a composite or a decorator; {}",
                    if word.is_empty() { "this".into() } else { format!("`{word}`") },
                    suggest(meant, &forms, "forms")
                ),
            );
        };
        let arguments = arguments.map(|arguments| arguments.stream()).unwrap_or_default();
        if arguments.is_empty() && !example.is_empty() {
            return refuse(
                span,
                format!("`{word}` needs an argument: `{word}({example}) {{ … }}`"),
            );
        }
        let kind = match word {
            "retry" => LoopKind::Retry,
            "repeat" => LoopKind::Repeat,
            "repeat_forever" => LoopKind::Forever,
            "loop_until_success" => LoopKind::UntilSuccess,
            "timeout" => return syn::parse2(arguments).map(Decorator::Timeout),
            "deadline" => return syn::parse2(arguments).map(Decorator::Deadline),
            _ if !arguments.is_empty() => {
                return refuse(arguments.span(), format!("`{word}` takes no arguments"));
            }
            "invert" => return Ok(Decorator::Invert),
            "force_success" => return Ok(Decorator::ForceSuccess),
            _ => return Ok(Decorator::ForceFailure),
        };
        let options: &[&str] = match kind {
            LoopKind::UntilSuccess => &["backoff", "abort"],
            LoopKind::Retry => &["backoff", "afresh"],
            _ => &["backoff"],
        };
        let mut looping = Loop { kind, count: None, backoff: None, abort: None, is_afresh: false };
        let parsed = self.list(arguments, |input| {
            if kind != LoopKind::Forever && looping.count.is_none() && !input.peek2(Token![=]) {
                looping.count = Some(count(input)?);
                return Ok(());
            }
            match option(input, word, options)?.as_str() {
                "abort" => looping.abort = Some(value(input, predicate)?),
                "afresh" => looping.is_afresh = true,
                _ => looping.backoff = Some(value(input, |input| input.parse())?),
            }
            Ok(())
        });
        if kind != LoopKind::Forever
            && looping.count.is_none()
            && parsed.iter().all(Option::is_some)
        {
            self.errors.add(span, format!("`{word}` needs a count first: `{word}({example}, …)`"));
        }
        Ok(Decorator::Loop(Box::new(looping)))
    }

    fn match_form(self, input: ParseStream) -> syn::Result<Kind> {
        let key = key(input)?;
        let Some(body) = group(input, Delimiter::Brace) else {
            return Err(input.error("`match` takes a key and then its arms: `match topic { Topic::Bill => refund(), … }`"));
        };
        let arms = self.list(body.stream(), |input| {
            let mut pattern = TokenStream::new();
            while !input.peek(Token![=>]) {
                if input.is_empty() || input.peek(Token![,]) {
                    return refuse(pattern.span(), "expected an arm: `pattern => node`");
                }
                pattern.extend([input.parse::<TokenTree>()?]);
            }
            input.parse::<Token![=>]>()?;
            let node = match group(input, Delimiter::Brace) {
                Some(block) => {
                    self.only_child(block.stream(), block.span(), "an arm takes one node")
                }
                None => self.node(input)?,
            };
            Ok(Arm { pattern, node })
        });
        // Without one of its arms, rustc would go on to say that the match is incomplete.
        let arms: Option<_> = arms.into_iter().collect();
        no_output(
            arms.map_or(Kind::Invalid, |arms| Kind::Match(Match { key, arms })),
            "match",
            input,
        )
    }

    fn for_each(self, arguments: &Group, body: &Group, input: ParseStream) -> syn::Result<Kind> {
        let (mut head, mut limit, mut on_failure, before) =
            (None, None, OnFailure::Fail, self.errors.count());
        let mut first = true;
        self.list(arguments.stream(), |input| {
            if std::mem::take(&mut first) {
                let advice = |error: syn::Error| syn::Error::new(error.span(), "expected `item in key`, as in `for_each(url in urls)`");
                let item: Ident = input.parse().map_err(advice)?;
                input.parse::<Token![in]>().map_err(advice)?;
                head = Some((item, key(input)?));
                return Ok(());
            }
            let (option_span, word) = (input.span(), option(input, "for_each", &["limit", "skip_failed", "keep_failed"])?);
            if word == "limit" {
                let span = input.span();
                limit = Some(value(input, count)?);
                if matches!(&limit, Some(Expr::Lit(ExprLit { lit: Lit::Int(zero), .. })) if zero.base10_digits() == "0") {
                    return refuse(span, "with a limit of 0 no item could start; the least is 1");
                }
            } else if on_failure != OnFailure::Fail {
                return refuse(option_span, "a failed item is either skipped or kept; write one of `skip_failed` and `keep_failed`");
            } else {
                on_failure = if word == "skip_failed" { OnFailure::Skip } else { OnFailure::Keep };
            }
            Ok(())
        });
        let child =
            self.only_child(body.stream(), body.span(), "`for_each` takes one node or subtree");
        let output = self.output(input)?;
        let body = match child.kind {
            Kind::Call(call) => call,
            Kind::Invalid => return Ok(Kind::Invalid),
            _ => {
                return refuse(
                    child.span,
                    "`for_each` calls one node or subtree for each item; move this into a `#[subtree]`, and call that",
                );
            }
        };
        let on_item = body.bindings.iter().find_map(|binding| match (&binding.source, &head) {
            (Source::Write(key), Some((item, _))) if key.root == *item => Some(key),
            _ => None,
        });
        if let Some(key) = on_item {
            let advice =
                "return the new item, and collect the results with `for_each(…) { … } -> key`";
            self.errors.add(
                key.span(),
                format!("`{}` cannot change the item `{key}`; {advice}", body.name()),
            );
        }
        if let Some(key) = body.output.keys().next() {
            self.errors.add(key.span(), format!("the results are collected into one list: write `-> {key}` after the closing brace"));
        }
        if on_failure == OnFailure::Keep && output.keys().next().is_none() {
            self.errors.add(arguments.span(), "`keep_failed` gives a `Vec<Result<T, Failure>>`: write `-> key` after the closing brace, or use `skip_failed`");
        }
        if let Output::Tuple(span, _) = output {
            self.errors.add(span, "the results of `for_each` are one list, so they go to one key");
        }
        match head {
            None if self.errors.count() == before => {
                refuse(arguments.span(), "expected `item in key`, as in `for_each(url in urls)`")
            }
            Some((item, list)) if self.errors.count() == before => {
                Ok(Kind::ForEach(Box::new(ForEach {
                    item,
                    list,
                    limit,
                    on_failure,
                    marking: child.marking,
                    body,
                    output,
                })))
            }
            _ => Ok(Kind::Invalid),
        }
    }
}

/// A path as an expression has it, with `::<…>` for generic arguments.
fn expression_path(input: ParseStream) -> syn::Result<Path> {
    input.parse::<syn::ExprPath>().map(|expression| expression.path)
}

fn no_output(kind: Kind, word: &str, input: ParseStream) -> syn::Result<Kind> {
    match input.peek(Token![->]) {
        true => Err(input.error(format!(
            "`{word}` has no result to store; put `->` after the call that gives the value"
        ))),
        false => Ok(kind),
    }
}

fn starts_closure(arguments: &Group) -> bool {
    match arguments.stream().into_iter().next() {
        Some(TokenTree::Punct(punct)) => punct.as_char() == '|',
        Some(TokenTree::Ident(ident)) => ident == "move",
        _ => false,
    }
}

fn starts_literal(arguments: &Group) -> bool {
    matches!(arguments.stream().into_iter().next(), Some(TokenTree::Literal(_)))
}

fn count(input: ParseStream) -> syn::Result<Expr> {
    match input.parse()? {
        Expr::Unary(negative) if matches!(negative.op, UnOp::Neg(_)) => refuse(
            negative.span(),
            "a count cannot be negative; to go on for ever, use `repeat_forever`",
        ),
        count => Ok(count),
    }
}

fn option(input: ParseStream, form: &str, known: &[&str]) -> syn::Result<String> {
    let span = input.span();
    let word = input.parse::<Ident>().map(|word| word.to_string()).unwrap_or_default();
    match known.contains(&word.as_str()) {
        true => Ok(word),
        false if ["retry", "repeat", "loop_until_success"].contains(&form) => refuse(
            span,
            format!(
                "`{form}` has no such option: its count comes first, with no name, as in `{form}(3)`; after that, {}",
                suggest(&word, known, "options")
            ),
        ),
        false => refuse(
            span,
            format!("`{form}` has no such option; {}", suggest(&word, known, "options")),
        ),
    }
}

fn value<T>(
    input: ParseStream,
    parse: impl FnOnce(ParseStream) -> syn::Result<T>,
) -> syn::Result<T> {
    input.parse::<Token![=]>()?;
    parse(input)
}
