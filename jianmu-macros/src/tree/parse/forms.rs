//! The built-in forms. Braces tell a composite from a call, so their names stay free for nodes.

use jianmu_rules::spelling::near_miss;
use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};
use syn::parse::{ParseStream, Parser as _};
use syn::spanned::Spanned;
use syn::{Expr, Path, Token, UnOp};

use super::call::{is_call, key};
use super::predicate::predicate;
use super::statements::assignment;
use super::{Parser, group, habits};
use crate::errors::suggest;
use crate::tree::ast::{Amount, Composite, Decorator, Kind, Loop, LoopKind, Node};

/// Each decorator, and what its first argument looks like.
const DECORATORS: [(&str, &str); 10] = [
    ("invert", ""),
    ("force_success", ""),
    ("force_failure", ""),
    ("shield", ""),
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
    composites.chain(DECORATORS.map(|(name, _)| name)).chain(["for_each", "catch", "saga"])
}

/// How a form is written.
pub(super) fn form_example(form: &str) -> String {
    match DECORATORS.iter().find(|(name, _)| *name == form) {
        Some((_, "")) => format!("{form} {{ node() }}"),
        Some((_, argument)) => format!("{form}({argument}) {{ node() }}"),
        None if form == "for_each" => "for_each(item in key) { node(item) }".into(),
        None if form == "catch" => "catch { node(), ErrorType => other() }".into(),
        None => format!("{form} {{ first(), second() }}"),
    }
}

/// Whether `word(arguments)` is more likely a form in the wrong syntax than a call of a node with a form's name.
fn may_be_form(word: &str, arguments: &Group) -> bool {
    let has_children = arguments.stream().into_iter().any(|it| matches!(it, TokenTree::Group(_)));
    let is_ours = word == "check" || form_names().any(|form| form == word);
    (has_children || is_ours) && !is_call(arguments)
}

/// Whether `word(arguments) { … }` is more likely a form, perhaps misspelt, than a call of a subtree with a child.
fn looks_like_form(word: &str, arguments: &Group) -> bool {
    let is_sign = |token| matches!(token, TokenTree::Punct(sign) if "=:&".contains(sign.as_char()));
    let binds_by_name = arguments.stream().into_iter().any(is_sign);
    let is_near = habits::form_meant_by(word).or(near_miss(word, form_names())).is_some();
    // These forms take no parentheses, so with any, the word is a subtree's.
    let is_free = ["catch", "saga", "shield"].contains(&word) && !arguments.stream().is_empty();
    !is_free && (form_names().any(|form| form == word) || (is_near && !binds_by_name))
}

pub(super) fn refuse<T>(span: Span, message: impl std::fmt::Display) -> syn::Result<T> {
    Err(syn::Error::new(span, message))
}

impl Parser<'_> {
    pub(super) fn form(self, input: ParseStream) -> syn::Result<Kind> {
        let span = input.span();
        if input.parse::<Option<Token![match]>>()?.is_some() {
            return self.match_form(input);
        }
        if input.parse::<Option<Token![if]>>()?.is_some() {
            return self.if_form(span, input);
        }
        if input.parse::<Option<Token![while]>>()?.is_some() {
            return self.while_form(input);
        }
        if let Some(assignment) = assignment(input) {
            return assignment;
        }
        let advice = habits::advice(input);
        let path = input.call(expression_path).or_else(|_| refuse(span, advice))?;
        let word = path.get_ident().map(ToString::to_string).unwrap_or_default();
        let arguments = group(input, Delimiter::Parenthesis);
        let composite =
            Composite::ALL.iter().find(|(name, _)| *name == word).map(|(_, composite)| *composite);
        let kind = match (arguments, group(input, Delimiter::Brace), composite) {
            (None, Some(body), Some(composite)) => Kind::Composite(
                composite,
                self.children(body.stream(), composite.goes_on_success() == Some(true)),
            ),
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
            (None, Some(body), _) if word == "catch" => self.catch_form(span, &body)?,
            (None, Some(body), _) if word == "saga" => self.saga(&body),
            (Some(arguments), Some(body), _)
                if is_call(&arguments) && !looks_like_form(&word, &arguments) =>
            {
                let mut call = self.call(path, &arguments, input)?;
                let rule = format!("`{}` takes one child", call.name());
                call.child = Some(Box::new(self.only_child(body.stream(), body.span(), &rule)));
                return Ok(Kind::Call(call));
            }
            (arguments, Some(body), _) => {
                let Some(decorator) = self.errors.keep(self.decorator(&word, span, arguments))
                else {
                    // It may have been meant as a composite, so any number of children will do.
                    self.children(body.stream(), true);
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
            // A name that is being typed is completed only if the expansion has it.
            (None, None, None) if crate::tree::is_in_editor() => {
                let arguments = Group::new(Delimiter::Parenthesis, TokenStream::new());
                return self.call(path, &arguments, input).map(Kind::Call);
            }
            (None, None, None) => return refuse(span, habits::bare_name(&path, input)),
        };
        no_output(kind, &word, input)
    }

    fn saga(self, body: &Group) -> Kind {
        let steps = self.list(body.stream(), |input| {
            let step = self.node(input)?;
            if input.cursor().ident().is_none_or(|(word, _)| word != "undo") {
                return Ok((step, None));
            }
            let word: Ident = input.parse()?;
            let Some(undo) = group(input, Delimiter::Brace) else {
                return refuse(
                    word.span(),
                    "an undo stands in braces: `charge() -> receipt undo { refund(receipt) }`",
                );
            };
            Ok((step, Some(self.only_child(undo.stream(), word.span(), "`undo` takes one node"))))
        });
        let (mut children, mut are_undos) = (Vec::new(), Vec::new());
        for step in steps {
            let (step, undo) =
                step.unwrap_or_else(|| (Node::new(Kind::Invalid, body.span()), None));
            are_undos.extend([false].into_iter().chain(undo.as_ref().map(|_| true)));
            children.extend([step].into_iter().chain(undo));
        }
        Kind::Saga(children, are_undos)
    }

    fn decorator(self, word: &str, span: Span, arguments: Option<Group>) -> syn::Result<Decorator> {
        let Some((_, example)) = DECORATORS.iter().find(|(name, _)| *name == word) else {
            if word == "undo" {
                return refuse(
                    span,
                    "`undo` follows a step of a `saga`, with no comma before it: `step() undo { … }`",
                );
            }
            let forms = Vec::from_iter(form_names());
            let meant = habits::form_meant_by(word).unwrap_or(word);
            let is_like_form = forms.contains(&meant) || near_miss(word, form_names()).is_some();
            if !(is_like_form || word.is_empty() || arguments.is_some()) {
                return refuse(
                    span,
                    format!(
                        "`{word}` is not a composite or a decorator; if it is a subtree that takes a child, write `{word}() {{ … }}`; {}",
                        suggest(word, &forms, "forms")
                    ),
                );
            }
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
            "timeout" => return amount.parse2(arguments).map(|it| Decorator::Timeout(it.into())),
            "deadline" => return amount.parse2(arguments).map(|it| Decorator::Deadline(it.into())),
            _ if !arguments.is_empty() => {
                return refuse(arguments.span(), format!("`{word}` takes no arguments"));
            }
            "shield" => return Ok(Decorator::Shield),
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
}

/// A path as an expression has it, with `::<…>` for generic arguments.
fn expression_path(input: ParseStream) -> syn::Result<Path> {
    input.parse::<syn::ExprPath>().map(|expression| expression.path)
}

pub(super) fn no_output(kind: Kind, word: &str, input: ParseStream) -> syn::Result<Kind> {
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

fn amount(input: ParseStream) -> syn::Result<Amount> {
    if input.peek(Token![|]) || input.peek(Token![move]) {
        predicate(input).map(Amount::FromState)
    } else {
        input.parse().map(Amount::Fixed)
    }
}

pub(super) fn count(input: ParseStream) -> syn::Result<Amount> {
    match amount(input)? {
        Amount::Fixed(Expr::Unary(negative)) if matches!(negative.op, UnOp::Neg(_)) => refuse(
            negative.span(),
            "a count cannot be negative; to go on for ever, use `repeat_forever`",
        ),
        count => Ok(count),
    }
}

pub(super) fn option(input: ParseStream, form: &str, known: &[&str]) -> syn::Result<String> {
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

pub(super) fn value<T>(
    input: ParseStream,
    parse: impl FnOnce(ParseStream) -> syn::Result<T>,
) -> syn::Result<T> {
    input.parse::<Token![=]>()?;
    parse(input)
}
