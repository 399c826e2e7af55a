//! Reading a function whose body is still being typed.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use syn::parse::Parser;
use syn::{Block, Expr, ItemFn, Stmt};

/// Parses a function. Statements that do not parse are kept as they are, for rustc to report.
pub fn function(item: TokenStream) -> syn::Result<ItemFn> {
    syn::parse2(item.clone()).or_else(|error| with_raw_body(item).ok_or(error))
}

fn with_raw_body(item: TokenStream) -> Option<ItemFn> {
    let mut tokens: Vec<_> = item.into_iter().collect();
    let Some(TokenTree::Group(body)) = tokens.pop() else { return None };
    let mut empty = Group::new(Delimiter::Brace, TokenStream::new());
    empty.set_span(body.span());
    tokens.push(empty.into());
    let mut function: ItemFn = syn::parse2(tokens.into_iter().collect()).ok()?;

    let tokens: Vec<_> = body.stream().into_iter().collect();
    let is_end = |token: &_| matches!(token, TokenTree::Punct(punct) if punct.as_char() == ';');
    for statement in tokens.split_inclusive(is_end) {
        let statement: TokenStream = statement.iter().cloned().collect();
        let parsed = Block::parse_within.parse2(statement.clone());
        let raw = |_| vec![Stmt::Expr(Expr::Verbatim(statement), None)];
        function.block.stmts.extend(parsed.unwrap_or_else(raw));
    }
    Some(function)
}
