//! The keys in a macro's arguments, and in its format string.

use proc_macro2::{Delimiter, Group, Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::visit_mut::VisitMut;
use syn::{Expr, ExprLit, Lit, LitStr, Macro, Pat, Token, parse_quote};

use super::expression::Rewriter;
use crate::tree::ast::{Key, Mode};

/// The macros whose first string takes its names from around it.
const FORMATTING: [&str; 7] =
    ["anyhow", "eprintln", "format", "format_args", "panic", "println", "write"];

type Arguments = Punctuated<Expr, Token![,]>;

fn is_called(call: &Macro, names: &[&str]) -> bool {
    call.path.segments.last().is_some_and(|last| names.iter().any(|name| last.ident == name))
}

/// The arguments of a formatting macro, with `name = name` added for each name that its string takes from around it.
pub fn format_arguments(call: &Macro) -> Option<Arguments> {
    let mut arguments = Arguments::parse_terminated.parse2(call.tokens.clone()).ok()?;
    let text = arguments.iter().find_map(|argument| match argument {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Some(text.clone()),
        _ => None,
    });
    for name in captured_names(&text.filter(|_| is_called(call, &FORMATTING))?) {
        let is_given = |it: &Expr| matches!(it, Expr::Assign(given) if name == given.left.to_token_stream().to_string());
        if !arguments.iter().any(is_given) {
            arguments.push(parse_quote!(#name = #name));
        }
    }
    Some(arguments)
}

/// The `name` and the `width` of each `{name:width$}`.
fn captured_names(text: &LitStr) -> Vec<Ident> {
    let plain = text.value().replace("{{", "");
    let fields = plain.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    let words = fields.flat_map(|field| {
        let (name, style) = field.split_once(':').unwrap_or((field, ""));
        let counts = style.split_inclusive('$').filter_map(|part| part.strip_suffix('$'));
        let is_outside_name = |letter: char| !(letter.is_alphanumeric() || letter == '_');
        let counts = counts.filter_map(move |part| part.rsplit(is_outside_name).next());
        counts.map(|count| count.trim_start_matches(char::is_numeric)).chain([name.trim_end()])
    });
    let names = words.filter_map(|word| syn::parse_str::<Ident>(word).ok());
    names.map(|name| Ident::new(&name.to_string(), text.span())).collect()
}

impl Rewriter {
    pub(super) fn rewrite_macro(&mut self, call: &mut Macro) {
        let tokens = call.tokens.clone();
        if is_called(call, &["cfg", "stringify"]) {
            return;
        }
        if is_called(call, &["matches"])
            && let Ok((mut subject, pattern, mut guard)) = matches_arguments.parse2(tokens.clone())
        {
            self.matched(&mut subject, &[&pattern]);
            self.with_bound(&[&pattern], |this| {
                guard.iter_mut().for_each(|it| this.visit_expr_mut(it))
            });
            let guard = guard.iter();
            call.tokens = quote!(#subject, #pattern #(if #guard)*);
        } else if let Some(mut arguments) = format_arguments(call) {
            let mut is_after_text = false;
            for argument in &mut arguments {
                let value =
                    if let Expr::Assign(named) = argument { &mut *named.right } else { argument };
                self.visit_expr_mut(value);
                // A port of type `&str` stands for a `str`, which a format takes only by reference.
                if is_after_text {
                    *value = parse_quote!(&(#value));
                }
                is_after_text |= matches!(value, Expr::Lit(_));
            }
            call.tokens = arguments.into_token_stream();
        } else if let Ok(mut arguments) = Arguments::parse_terminated.parse2(tokens.clone()) {
            for argument in &mut arguments {
                match argument {
                    Expr::Assign(named) => self.visit_expr_mut(&mut named.right),
                    Expr::Path(path) if path.path.is_ident("null") => {}
                    plain => self.visit_expr_mut(plain),
                }
            }
            call.tokens = arguments.into_token_stream();
        } else {
            call.tokens = self.rewrite_tokens(tokens);
        }
    }

    /// For a macro with a syntax of its own, such as `json!`. Each run of tokens between its signs may be an expression.
    fn rewrite_tokens(&mut self, tokens: TokenStream) -> TokenStream {
        let mut output = TokenStream::new();
        let parse = |input: ParseStream| {
            while !input.is_empty() {
                let (ahead, is_data) = (
                    input.fork(),
                    input.peek(syn::token::Brace) || input.peek(syn::token::Bracket),
                );
                match ahead.parse::<Expr>().ok().filter(|_| !is_data) {
                    Some(mut expression) => {
                        syn::parse::discouraged::Speculative::advance_to(input, &ahead);
                        if !matches!(&expression, Expr::Path(path) if path.path.is_ident("null")) {
                            self.visit_expr_mut(&mut expression);
                        }
                        expression.to_tokens(&mut output);
                    }
                    None => output.extend([self.rewrite_token(input.parse()?)]),
                }
            }
            Ok(())
        };
        parse.parse2(tokens.clone()).map_or(tokens, |()| output)
    }

    fn rewrite_token(&mut self, token: TokenTree) -> TokenTree {
        match token {
            TokenTree::Group(group) => {
                let mut rewritten =
                    Group::new(group.delimiter(), self.rewrite_tokens(group.stream()));
                rewritten.set_span(group.span());
                rewritten.into()
            }
            TokenTree::Ident(name)
                if self.is_key(&name) && syn::parse2::<Ident>(name.to_token_stream()).is_ok() =>
            {
                Group::new(
                    Delimiter::None,
                    self.stand_in(Key::new(name), Mode::Read).into_token_stream(),
                )
                .into()
            }
            other => other,
        }
    }
}

fn matches_arguments(input: ParseStream) -> syn::Result<(Expr, Pat, Option<Expr>)> {
    let (subject, _): (Expr, Token![,]) = (input.parse()?, input.parse()?);
    let (pattern, guard) = super::patterns::pattern_and_guard(input)?;
    input.parse::<Option<Token![,]>>()?;
    Ok((subject, pattern, guard))
}
