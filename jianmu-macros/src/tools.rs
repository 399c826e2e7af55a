//! `tools![find_order, refund(db = pool.clone())]`.

use std::collections::HashSet;

use proc_macro2::{Delimiter, Ident, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::parse::ParseStream;
use syn::spanned::Spanned;
use syn::{Expr, Path, Token};

use crate::errors::Errors;
use crate::tokens::{at, imports, name, pick, refuse_if, refuse_missing};
use crate::tree::{Parser, declare_alias, group};

struct Entry {
    path: Path,
    binds: Vec<Option<(Ident, Expr)>>,
}

pub fn expand(list: TokenStream) -> TokenStream {
    let errors = Errors::default();
    let parser = Parser::new(&errors);
    let entries = parser.list(list, |input| {
        let path = Path::parse_mod_style(input).map_err(|error| {
            syn::Error::new(error.span(), "expected the name of a `#[tool]` function")
        })?;
        let binds =
            group(input, Delimiter::Parenthesis).map(|binds| parser.list(binds.stream(), bind));
        Ok(Entry { path, binds: binds.unwrap_or_default() })
    });

    let (mut seen, mut items, mut tools) = (HashSet::new(), TokenStream::new(), Vec::new());
    for (number, entry) in entries.iter().flatten().enumerate() {
        let Some(ident) = entry.path.segments.last().map(|segment| &segment.ident) else {
            continue;
        };
        if !seen.insert(entry.path.to_token_stream().to_string()) {
            errors.add(ident.span(), format!("`{ident}` is listed twice; remove one"));
        }
        let alias = format_ident!("__Tool{number}", span = at(ident.span()));
        items.extend(declare_alias(&alias, &entry.path, &name(ident), "tool"));
        let message = format!(
            "`{ident}` is a node, which only a tree can call; for a model to call it, mark it `#[tool]` instead"
        );
        items.extend(refuse_if(ident.span(), &quote!(!#alias::__IS_TOOL), &message));
        tools.push(tool(entry, ident, &alias, &mut items, &errors));
    }
    let (imports, errors) = (imports(), errors.into_tokens());
    // Stands in for the methods that a node lacks, so that it gets the message above and no other.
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

fn bind(input: ParseStream) -> syn::Result<(Ident, Expr)> {
    let advice = |error: syn::Error| {
        syn::Error::new(
            error.span(),
            "a `#[bind]` parameter gets a value by name: `db = pool.clone()`",
        )
    };
    let ident: Ident = input.parse().map_err(advice)?;
    input.parse::<Token![=]>().map_err(|_| advice(syn::Error::new(ident.span(), "")))?;
    Ok((ident, input.parse()?))
}

fn tool(
    entry: &Entry,
    tool: &Ident,
    alias: &Ident,
    items: &mut TokenStream,
    errors: &Errors,
) -> TokenStream {
    let (mut given, mut sets) = (Vec::new(), TokenStream::new());
    for (parameter, value) in entry.binds.iter().flatten() {
        let text = name(parameter);
        if given.contains(&text) {
            errors.add(
                parameter.span(),
                format!("`{parameter}` of `{tool}` is bound twice; remove one"),
            );
        }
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
        given.push(text);
    }
    if entry.binds.iter().all(Option::is_some) {
        items.extend(refuse_missing(tool.span(), alias, &given, true));
    }
    quote_spanned! {alias.span()=> {
        let mut __binds = #alias::__binds();
        #sets
        #alias::__tool(__binds)
    }}
}
