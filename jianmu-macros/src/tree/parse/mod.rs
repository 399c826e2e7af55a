//! The grammar of `tree!`. After a mistake, parsing carries on at the next comma.

mod call;
mod choices;
mod conditions;
mod expression;
mod for_each;
mod forms;
mod habits;
mod macro_arguments;
mod patterns;
mod predicate;
mod reach;
mod statements;

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use syn::parse::discouraged::Speculative;
use syn::parse::{ParseStream, Parser as _};
use syn::spanned::Spanned;
use syn::{Attribute, LitStr, Token};

pub use self::choices::is_on_text;
pub use self::macro_arguments::format_arguments;
pub use self::patterns::is_variable;
pub use self::predicate::{rewrite_keys, untyped};
use super::ast::{Kind, Marking, Node, Tree};
use crate::errors::{Errors, suggest};
use crate::tokens::check_name;
use crate::tokens::doc_text;

/// How deep nodes may nest in one `tree!`.
pub const MAX_DEPTH: usize = 100;

#[derive(Clone, Copy)]
pub struct Parser<'a> {
    pub errors: &'a Errors,
    depth: usize,
}

impl<'a> Parser<'a> {
    pub fn new(errors: &'a Errors) -> Self {
        Self { errors, depth: 0 }
    }

    pub fn tree(self, tokens: TokenStream) -> Option<Tree> {
        self.errors.keep(reach::check(tokens.clone(), 0))?;
        let parse = |input: ParseStream| {
            let state = match input.parse::<Option<Token![<]>>()? {
                Some(_) => Some((input.parse()?, input.parse::<Token![>]>()?).0),
                None => None,
            };
            let mut lets = Vec::new();
            while input.peek(Token![let]) {
                lets.extend(self.attempt(input, ';', statements::declaration));
            }
            let root = self.only_child(input.parse()?, Span::call_site(), "a tree has one root");
            Ok(Tree { state, lets, root })
        };
        self.errors.keep(parse.parse2(tokens))
    }

    /// Parses one item. If that fails, notes why and skips past the next `stop`.
    fn attempt<T>(
        self,
        input: ParseStream,
        stop: char,
        item: impl FnOnce(ParseStream) -> syn::Result<T>,
    ) -> Option<T> {
        let fork = input.fork();
        let parsed = self.errors.keep(item(&fork));
        input.advance_to(&fork);
        if parsed.is_none() {
            while input.parse().is_ok_and(
                |token| !matches!(token, TokenTree::Punct(punct) if punct.as_char() == stop),
            ) {}
        }
        parsed
    }

    /// Items between commas. One that has been reported is `None`.
    pub fn list<T>(
        self,
        tokens: TokenStream,
        mut item: impl FnMut(ParseStream) -> syn::Result<T>,
    ) -> Vec<Option<T>> {
        let mut items = Vec::new();
        let parse = |input: ParseStream| {
            while !input.is_empty() {
                let parsed = self.attempt(input, ',', &mut item);
                if parsed.is_some()
                    && !input.is_empty()
                    && input.parse::<Option<Token![,]>>()?.is_none()
                {
                    match input.parse::<Option<Token![;]>>()? {
                        Some(semicolon) => {
                            self.errors.add(semicolon.span, "items are separated by `,`, not `;`")
                        }
                        None if input.cursor().ident().is_some_and(|(word, _)| word == "undo") => {
                            let advice = "`undo` follows a step of a `saga`: `saga { charge() -> receipt undo { refund(receipt) }, ship() }`";
                            _ = self.attempt(input, ',', |input| Err::<(), _>(input.error(advice)))
                        }
                        None if input.peek(syn::Ident)
                            || input.peek(Token![if])
                            || input.peek(Token![while])
                            || input.peek(Token![#]) =>
                        {
                            self.errors.add(input.span(), "expected `,` before this")
                        }
                        None => {
                            _ = self.attempt(input, ',', |input| {
                                Err::<(), _>(input.error("expected `,` before this"))
                            })
                        }
                    }
                }
                items.push(parsed);
            }
            Ok(())
        };
        self.errors.keep(parse.parse2(tokens));
        items
    }

    /// Only a sequence `takes_lets`. Each is a child too, until names have been resolved.
    fn children(self, tokens: TokenStream, takes_lets: bool) -> Vec<Node> {
        let items = self.list(tokens, |input| {
            let mut nodes = Vec::new();
            while input.peek(Token![let]) {
                let span = input.span();
                let declaration = statements::declaration(input)?;
                if !takes_lets {
                    return forms::refuse(span, "a `let` stands in a `sequence`, or before the root: write `sequence { let page: String; fetch(url) -> page, … }`");
                }
                nodes.push(Node::new(Kind::Let(Box::new(declaration)), span));
            }
            nodes.push(self.node(input)?);
            Ok(nodes)
        });
        let invalid = || vec![Node::new(Kind::Invalid, Span::call_site())];
        items.into_iter().flat_map(|nodes| nodes.unwrap_or_else(invalid)).collect()
    }

    fn only_child(self, tokens: TokenStream, owner: Span, rule: &str) -> Node {
        let before = self.errors.count();
        let mut children = self.children(tokens, false);
        match children.get(1) {
            None if children.len() == 1 => return children.remove(0),
            _ if self.errors.count() > before => {}
            Some(second) => self.errors.add(
                second.span,
                format!("{rule}; put these in a `sequence {{ … }}` or a `selector {{ … }}`"),
            ),
            None => self.errors.add(owner, format!("{rule}, and this has none")),
        }
        Node::new(Kind::Invalid, owner)
    }

    fn node(self, input: ParseStream) -> syn::Result<Node> {
        let attributes = input.call(Attribute::parse_outer)?;
        let span = input.span();
        if self.depth == MAX_DEPTH {
            return Err(input.error(format!(
                "nodes nest more than {MAX_DEPTH} deep here; move this part into a `#[subtree]`"
            )));
        }
        let mut node = Node::new(Self { depth: self.depth + 1, ..self }.form(input)?, span);
        node.doc = doc_text(&attributes);
        for attribute in attributes.iter().filter(|attribute| !attribute.path().is_ident("doc")) {
            self.errors.keep(self.attribute(attribute, &mut node));
        }
        Ok(node)
    }

    fn attribute(self, attribute: &Attribute, node: &mut Node) -> syn::Result<()> {
        let word = attribute.path().get_ident().map(ToString::to_string).unwrap_or_default();
        let refuse = |message: String| Err(syn::Error::new(attribute.path().span(), message));
        match (word.as_str(), &node.kind) {
            ("id", _) => {
                let advice = |error: syn::Error| syn::Error::new(error.span(), "expected a name in quotes: `#[id(\"charge\")]`");
                let name: LitStr = attribute.parse_args().map_err(advice)?;
                check_name(&name)?;
                node.id = name.value();
            }
            ("read_only" | "idempotent", _) if attribute.meta.require_path_only().is_err() => {
                return refuse(format!("`#[{word}]` takes no arguments"));
            }
            ("read_only", _) => node.marking = Some(Marking::ReadOnly),
            ("idempotent", _) => node.marking = Some(Marking::Idempotent),
            ("shared", Kind::Composite(composite, _)) if composite.is_reactive() || composite.goes_on_success().is_none() => {
                let keys = self.list(attribute.meta.require_list()?.tokens.clone(), call::key);
                node.shared.extend(keys.into_iter().flatten());
            }
            ("cfg", _) => return refuse("a tree is the same in every build, so that its stored runs are too; choose at run time, with `if cfg!(…) { node() }`".into()),
            ("shared", Kind::Invalid) => {}
            ("shared", _) => return refuse("`#[shared]` belongs on a `parallel`, a `parallel_any`, a `race` or a reactive composite".into()),
            _ => return refuse(format!("a node takes no `#[{word}]`; {}", suggest(&word, &["id", "shared", "read_only", "idempotent"], "attributes"))),
        }
        Ok(())
    }
}

/// The next token, if it is a group with this delimiter. Its contents are parsed apart, so that a
/// mistake in them stays in them.
pub fn group(input: ParseStream, delimiter: Delimiter) -> Option<Group> {
    input.cursor().group(delimiter)?;
    input.parse().ok()
}
