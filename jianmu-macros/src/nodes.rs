//! `nodes![parse, fetch(http = client)]`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;

use crate::errors::Errors;
use crate::lists::{self, ListItem};
use crate::tokens::{at, imports, name, refuse_if, refuse_missing};

pub fn expand(list: TokenStream) -> TokenStream {
    let (errors, mut items) = (Errors::default(), TokenStream::new());
    let entries = lists::parse(list, "node", &mut items, &errors);
    let nodes: Vec<_> = entries.iter().map(|entry| node(entry, &mut items)).collect();
    let (imports, errors) = (imports(), errors.into_tokens());
    quote!({ #errors #imports #items __j::node_set([#(#nodes),*]) })
}

fn node(entry: &ListItem, items: &mut TokenStream) -> TokenStream {
    let (ListItem { ident: node, alias, generics, .. }, given) = (entry, entry.given());
    let mut gives = TokenStream::new();
    for (port, value) in &entry.binds {
        let (text, message) = (
            name(port),
            format!(
                "`{node}` writes its port `{port}`, so that needs a key, and cannot be given here"
            ),
        );
        items.extend(refuse_if(port.span(), &quote!(#alias::__META.port(#text).mutable), &message));
        gives.extend(quote_spanned! {at(value.span())=>
            let __sources = __j::Give::give(__sources, #alias::__PORTS.#port, #value);
        });
    }
    // A skill must not choose what a tool takes only from the host.
    if entry.complete {
        items.extend(refuse_missing(node.span(), alias, &given, true));
    }
    quote_spanned! {alias.span()=> {
        let __make = #alias::into_leaf #generics;
        let __sources = __j::unbound(__make);
        #gives
        __j::register(&__j::Site { meta: #alias::__META, wires: &[] }, __make, (__sources, &[#(#given),*]), |__step| {
            __j::JsonResult(__step.peel_node_result().__peel_option().unused_value()?).into_key_json()
        })
    }}
}
