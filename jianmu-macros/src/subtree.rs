//! `#[subtree]`.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::spanned::Spanned;
use syn::{Expr, Generics, Macro, Stmt, parse_quote};

use crate::errors::Errors;
use crate::function::marker::Behaviour;
use crate::function::{Function, Param};
use crate::node::placeholder;
use crate::tokens::{jianmu, name};
use crate::tree;

/// How deep a subtree may nest in itself, and how many copies of it that may come to.
const MAX_DEPTH: u32 = 32;
const MAX_COPIES: usize = 1024;

/// One copy of a subtree that calls itself. The checks and the store see a tree of such copies, as any other tree.
#[derive(Clone, Copy)]
struct Level<'a> {
    /// The function as it is written.
    first: &'a Function,
    /// It counts from 1.
    number: u32,
    /// The stated depth, or 0. The level after that only fails.
    depth: u32,
}

pub fn expand(function: &Function, errors: &Errors) -> TokenStream {
    let mut depth = 0;
    if let Some(literal) = &function.options.depth {
        depth = literal
            .base10_parse()
            .ok()
            .filter(|it| (1..=MAX_DEPTH).contains(it))
            .unwrap_or_else(|| {
                errors.add(literal.span(), format!("the depth is a number from 1 to {MAX_DEPTH}"));
                1
            });
    }
    let children = function
        .params
        .iter()
        .filter_map(|it| if let Param::Child(name) = it { Some(name) } else { None });
    if let Some(second) = children.clone().nth(1) {
        errors.add(second.span(), "a subtree takes one child; its callers can make that a `sequence`, or any other composite");
    } else if let Some(child) = children.clone().next().filter(|_| depth > 0) {
        errors.add(child.span(), "a subtree that calls itself takes no child; move the recursion into a subtree of its own");
    }
    expand_level(function, Level { first: function, number: 1, depth }, errors)
}

/// The copies of a subtree below `level`, given that it calls itself in so many places.
fn deeper_levels(level: Level<'_>, next: Ident, own_calls: usize, errors: &Errors) -> TokenStream {
    let copies = (0..level.depth)
        .fold(0_usize, |copies, _| copies.saturating_mul(own_calls).saturating_add(1));
    if let Some(depth) = level.first.options.depth.as_ref().filter(|_| copies > MAX_COPIES) {
        errors.add(depth.span(), format!("with {own_calls} calls of itself, this comes to more than {MAX_COPIES} copies of the subtree; lower the depth, or go through a list with `for_each`"));
    }
    // Each copy would repeat the mistakes of the first.
    let number = if errors.count() > 0 { level.depth + 1 } else { level.number + 1 };
    expand_level(&level.first.copy_as(next), Level { number, ..level }, &Errors::default())
}

fn expand_level(function: &Function, level: Level<'_>, errors: &Errors) -> TokenStream {
    if let Some(token) = &function.item.sig.asyncness {
        errors.add(
            token.span,
            "a subtree is not `async` itself, even when its nodes are: remove `async`",
        );
    }
    let mut generics = function.generics.clone();
    for param in function.generics.type_params().map(|param| &param.ident) {
        generics.make_where_clause().predicates.push(parse_quote!(#param: ::core::marker::Send));
    }

    let statements = &function.item.block.stmts;
    let Some((body, before)) =
        statements.split_last().and_then(|(last, before)| Some((tree_macro(last)?, before)))
    else {
        let span = statements.last().map_or(function.item.block.span(), Spanned::span);
        errors.add(
            span,
            format!(
                "the body of the subtree `{}` must end with `tree! {{ … }}`",
                name(function.ident())
            ),
        );
        return bare_marker(function, &generics);
    };
    if tree::is_in_editor() {
        let (function_item, marker) =
            (sketch(function, before, body), bare_marker(function, &generics));
        return quote!(#function_item #marker);
    }

    // The subtree's `Meta` names its nodes too, so `use` lines move out to where it can see them.
    let (mut items, lets): (Vec<_>, Vec<_>) =
        before.iter().partition(|statement| matches!(statement, Stmt::Item(_)));
    // A deeper copy stands inside the first, and sees its items.
    items.retain(|_| level.number == 1);
    let next = format_ident!("{}_at_depth_{}", name(level.first.ident()), level.number + 1);
    let recursion = tree::Recursion {
        name: level.first.ident(),
        next: (level.depth > 0).then(|| next.clone()),
    };
    let (mut tokens, mut lets) = (body.tokens.clone(), lets);
    if level.number > level.depth.max(1) {
        let (jianmu, name, depth) = (jianmu(), function.display_name(), level.depth);
        tokens = quote!(force_failure { #jianmu::macro_support::too_deep(name = #name, depth = #depth) });
        lets.clear();
    }
    let tree::Subtree { items: mut generated, leaf, behaviour, own_calls } =
        tree::expand_subtree(tokens, function, &recursion, errors);
    if own_calls > 0 && level.depth > 0 {
        generated.extend(deeper_levels(level, next, own_calls, errors));
    }
    // The user's `tree` import would otherwise be reported as unused.
    let path = body.path.to_token_stream();
    let method = function.leaf_method(&generics, &quote!(#path!(@used); #(#lets)* #leaf));
    function.marker(&behaviour, &quote!(#(#items)* #generated), &method)
}

/// The marker struct of a subtree, with a leaf that does nothing.
fn bare_marker(function: &Function, generics: &Generics) -> TokenStream {
    let behaviour = Behaviour { is_async: false, ..Behaviour::waiting(false) };
    function.marker(
        &behaviour,
        &TokenStream::new(),
        &function.leaf_method(generics, &placeholder(function)),
    )
}

/// For an editor, a function in which the subtree's parameters are variables.
fn sketch(function: &Function, before: &[Stmt], body: &Macro) -> TokenStream {
    let (ident, visibility, generics) =
        (function.ident(), &function.item.vis, &function.item.sig.generics);
    let inputs =
        function.item.sig.inputs.iter().zip(&function.params).map(|(input, param)| match param {
            Param::Child(name) => quote!(#name: ()),
            _ => input.to_token_stream(),
        });
    let (path, tree) = (&body.path, tree::sketch_subtree(body.tokens.clone(), function));
    quote!(#visibility fn #ident #generics(#(#inputs),*) { #(#before)* #path!(@used); #tree })
}

fn tree_macro(statement: &Stmt) -> Option<&Macro> {
    let found = match statement {
        Stmt::Macro(statement) => &statement.mac,
        Stmt::Expr(Expr::Macro(expression), _) => &expression.mac,
        _ => return None,
    };
    found.path.segments.last().is_some_and(|segment| segment.ident == "tree").then_some(found)
}
