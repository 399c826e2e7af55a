//! Whether a part of a tree waits, as constant expressions over its nodes' `Meta`.

use std::collections::HashSet;

use proc_macro2::{Ident, TokenStream};
use quote::quote;

use crate::tree::aliases::Aliases;
use crate::tree::ast::{Call, Composite, Decorator, Kind, Mode, Node};

/// Joins distinct terms in a balanced way, so that a wide tree gives no deep expression.
fn join(
    terms: impl IntoIterator<Item = TokenStream>,
    operator: &TokenStream,
    empty: bool,
) -> TokenStream {
    fn balanced(terms: &[TokenStream], operator: &TokenStream, empty: bool) -> TokenStream {
        match terms {
            [] => quote!(#empty),
            [term] => term.clone(),
            _ => {
                let (left, right) = terms.split_at(terms.len() / 2);
                let (left, right) =
                    (balanced(left, operator, empty), balanced(right, operator, empty));
                quote!((#left #operator #right))
            }
        }
    }
    let mut seen = HashSet::new();
    balanced(
        &terms.into_iter().filter(|term| seen.insert(term.to_string())).collect::<Vec<_>>(),
        operator,
        empty,
    )
}

pub fn any(terms: impl IntoIterator<Item = TokenStream>) -> TokenStream {
    join(terms, &quote!(||), false)
}

pub fn all(terms: impl IntoIterator<Item = TokenStream>) -> TokenStream {
    join(terms, &quote!(&&), true)
}

/// Whether `node` can return `Running`. A `splice` is taken not to.
pub fn can_wait(node: &Node, aliases: &Aliases) -> TokenStream {
    any(node.descendants().into_iter().filter_map(|node| match (&node.kind, node.call()) {
        (Kind::Decorator(Decorator::Loop(_), _), _) => Some(quote!(true)),
        (_, call) => call.map(|call| aliases.meta(call)).map(|meta| quote!(#meta.can_wait)),
    }))
}

/// The calls that every entry of `node` must wait for, if they are async.
pub fn first_calls(node: &Node) -> Vec<&Call> {
    match &node.kind {
        Kind::Composite(
            Composite::Parallel | Composite::ParallelAny | Composite::Race,
            children,
        ) => children.iter().flat_map(first_calls).collect(),
        Kind::Composite(_, children) => children.first().map(first_calls).unwrap_or_default(),
        Kind::Decorator(_, child) => first_calls(child),
        _ => node.call().into_iter().collect(),
    }
}

pub fn starts_async(node: &Node, aliases: &Aliases) -> TokenStream {
    any(first_calls(node)
        .into_iter()
        .map(|call| aliases.meta(call))
        .map(|meta| quote!(#meta.starts_async)))
}

/// Whether an async node in `node` holds a copy of the key `root`, or of a part of it.
pub fn holds(node: &Node, root: &Ident, aliases: &Aliases) -> TokenStream {
    let ports = node
        .uses()
        .into_iter()
        .filter(|used| used.mode == Mode::Hold && used.key.root == *root)
        .filter_map(|used| used.port);
    any(ports.map(|(call, port)| aliases.port(call, port)).map(|port| quote!(#port.held)))
}
