//! `tools![find_order, refund(db = pool.clone())]`, and `roles!` likewise.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;

use crate::errors::Errors;
use crate::lists::{self, ListItem};
use crate::tokens::{at, imports, name, pick, refuse_if, refuse_missing};

/// What differs between the two macros.
pub struct List {
    noun: &'static str,
    /// The type of an entry, and the function that collects them.
    types: (&'static str, &'static str),
    /// Said of a function that is marked otherwise.
    if_other: &'static str,
    /// Where a parameter that is not `#[bind]` comes from.
    source: &'static str,
}

pub const TOOLS: List = List {
    noun: "tool",
    types: ("SharedTool", "tool_set"),
    if_other: "is a node, which only a tree can call; for a model to call it, mark it `#[tool]` instead",
    source: "the model",
};

pub const ROLES: List = List {
    noun: "role",
    types: ("Role", "role_set"),
    if_other: "is not a role; for a swarm to spawn it, mark it `#[role]` instead",
    source: "the task",
};

pub fn expand(tokens: TokenStream, list: &List) -> TokenStream {
    let (errors, mut items) = (Errors::default(), TokenStream::new());
    let entries = lists::parse(tokens, list.noun, &mut items, &errors);
    let made: Vec<_> = entries.iter().map(|entry| make(entry, list, &mut items)).collect();
    let (imports, errors) = (imports(), errors.into_tokens());
    let (method, ty, collect) = (
        format_ident!("__{}", list.noun),
        format_ident!("{}", list.types.0),
        format_ident!("{}", list.types.1),
    );
    // Stands in for the methods that a node lacks, so that it gets our message and no other.
    let fallback = quote! {
        #[allow(dead_code)]
        trait __MarkedOtherwise {
            fn __binds() {}
            fn #method<Binds>(_: Binds) -> __j::#ty { ::core::unreachable!() }
        }
        impl<T> __MarkedOtherwise for T {}
    };
    quote!({ #errors #imports #fallback #items __j::#collect([#(#made),*]) })
}

fn make(entry: &ListItem, list: &List, items: &mut TokenStream) -> TokenStream {
    let (ListItem { ident: tool, alias, generics, .. }, List { noun, if_other, source, .. }) =
        (entry, list);
    let (is_marked, method) = (
        format_ident!("__IS_{}", noun.to_uppercase()),
        format_ident!("__{noun}", span = alias.span()),
    );
    items.extend(refuse_if(
        tool.span(),
        &quote!(!#alias::#is_marked),
        &format!("`{tool}` {if_other}"),
    ));
    let mut sets = TokenStream::new();
    for (parameter, value) in &entry.binds {
        let text = name(parameter);
        let message = format!(
            "`{parameter}` of `{tool}` comes from {source}; to give it here instead, mark that parameter `#[bind]`"
        );
        items.extend(refuse_if(
            parameter.span(),
            &quote!(#alias::__META.has(#text) && !#alias::__META.port(#text).bound),
            &message,
        ));
        let slot = pick(&quote!(__binds), &quote!(#alias::__PORTS), parameter);
        sets.extend(quote_spanned!(at(value.span())=> #slot.set(#value);));
    }
    if entry.complete {
        items.extend(refuse_missing(tool.span(), alias, &entry.given(), true));
    }
    quote_spanned! {alias.span()=> {
        let mut __binds = #alias::__binds();
        #sets
        #alias::#method #generics(__binds)
    }}
}
