//! `tools![find_order, refund(db = pool.clone())]`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;

use crate::errors::Errors;
use crate::lists::{self, Entry};
use crate::tokens::{at, imports, name, pick, refuse_if, refuse_missing};

pub fn expand(list: TokenStream) -> TokenStream {
    let (errors, mut items) = (Errors::default(), TokenStream::new());
    let entries = lists::parse(list, "tool", &mut items, &errors);
    let tools: Vec<_> = entries.iter().map(|entry| tool(entry, &mut items)).collect();
    let (imports, errors) = (imports(), errors.into_tokens());
    // Stands in for the methods that a node lacks, so that it gets our message and no other.
    let fallback = quote! {
        #[allow(dead_code)]
        trait __NotATool {
            fn __binds() {}
            fn __tool((): ()) -> __j::SharedTool { ::core::unreachable!() }
        }
        impl<T> __NotATool for T {}
    };
    quote!({ #errors #imports #fallback #items __j::tool_set([#(#tools),*]) })
}

fn tool(entry: &Entry, items: &mut TokenStream) -> TokenStream {
    let Entry { ident: tool, alias, generics, .. } = entry;
    let message = format!(
        "`{tool}` is a node, which only a tree can call; for a model to call it, mark it `#[tool]` instead"
    );
    items.extend(refuse_if(tool.span(), &quote!(!#alias::__IS_TOOL), &message));
    let mut sets = TokenStream::new();
    for (parameter, value) in &entry.binds {
        let text = name(parameter);
        let message = format!(
            "`{parameter}` of `{tool}` comes from the model; to give it here instead, mark that parameter `#[bind]`"
        );
        items.extend(refuse_if(
            parameter.span(),
            &quote!(#alias::__META.has(#text) && !#alias::__META.port(#text).bound),
            &message,
        ));
        let slot = pick(&quote!(__binds), alias, parameter);
        sets.extend(quote_spanned!(at(value.span())=> #slot.set(#value);));
    }
    if entry.complete {
        items.extend(refuse_missing(tool.span(), alias, &entry.given(), true));
    }
    quote_spanned! {alias.span()=> {
        let mut __binds = #alias::__binds();
        #sets
        #alias::__tool #generics(__binds)
    }}
}
