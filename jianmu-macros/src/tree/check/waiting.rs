//! Whether a part of a tree waits, as constant expressions over its nodes' `Meta`.

use std::collections::HashSet;

use proc_macro2::{Ident, TokenStream};
use quote::quote;

use super::lower::Lowered;
use crate::rules::waiting::{self, Signatures};
use crate::tree::aliases::Aliases;
use crate::tree::ast::{Mode, Node};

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

/// Answers with expressions for rustc to evaluate.
#[derive(Clone, Copy)]
pub struct Metas<'a> {
    pub tree: &'a Lowered<'a>,
    pub aliases: &'a Aliases,
}

impl Metas<'_> {
    fn flag(&self, node: usize, flag: TokenStream) -> TokenStream {
        let meta = self.tree.nodes[node].call().map(|call| self.aliases.meta(call));
        meta.map_or_else(|| quote!(false), |meta| quote!(#meta.#flag))
    }
}

impl Signatures for Metas<'_> {
    type Truth = TokenStream;

    fn known(value: bool) -> TokenStream {
        quote!(#value)
    }

    fn not(term: TokenStream) -> TokenStream {
        quote!(!#term)
    }

    fn any(terms: impl IntoIterator<Item = TokenStream>) -> TokenStream {
        join(terms, &quote!(||), false)
    }

    fn all(terms: impl IntoIterator<Item = TokenStream>) -> TokenStream {
        join(terms, &quote!(&&), true)
    }

    fn starts_async(&self, node: usize) -> TokenStream {
        self.flag(node, quote!(starts_async))
    }

    fn can_wait(&self, node: usize) -> TokenStream {
        self.flag(node, quote!(can_wait))
    }

    fn can_fail(&self, node: usize) -> TokenStream {
        self.flag(node, quote!(can_fail))
    }

    fn held(&self, used: usize) -> Option<TokenStream> {
        let port = self.tree.uses[used].port.map(|(call, port)| self.aliases.port(call, port))?;
        Some(quote!(#port.held))
    }
}

pub fn can_wait(node: &Node, aliases: &Aliases) -> TokenStream {
    let tree = &Lowered::new(node);
    waiting::can_wait(&tree.outline, &Metas { tree, aliases }, 0)
}

pub fn starts_async(node: &Node, aliases: &Aliases) -> TokenStream {
    let tree = &Lowered::new(node);
    waiting::starts_async(&tree.outline, &Metas { tree, aliases }, 0)
}

/// Whether an async node in `node` holds a copy of the key `root`, or of a part of it.
pub fn holds(node: &Node, root: &Ident, aliases: &Aliases) -> TokenStream {
    let ports = node
        .uses()
        .into_iter()
        .filter(|used| used.mode == Mode::Hold && used.key.root == *root)
        .filter_map(|used| used.port);
    Metas::any(ports.map(|(call, port)| aliases.port(call, port)).map(|port| quote!(#port.held)))
}
