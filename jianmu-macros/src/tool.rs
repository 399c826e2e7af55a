//! `#[tool]`.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;

use crate::errors::Errors;
use crate::function::marker::Behaviour;
use crate::function::types::{Access, Need};
use crate::function::{Function, Param, Port};
use crate::node::placeholder;
use crate::tokens::{at, name, nest};

/// The longest name that every provider accepts.
const MAX_NAME: usize = 64;

pub fn expand(function: &Function, errors: &Errors) -> TokenStream {
    check(function, errors);
    let binds = nest(function.ports().map(|Port { bound, ty, .. }| {
        let value = &ty.value;
        if *bound { quote!(__j::Bound<#value>) } else { quote!(__j::FromModel) }
    }));
    let methods = match errors.count() {
        0 => {
            let bounds: Vec<_> = function.ports().filter(|port| !port.bound).map(bound).collect();
            let tool = tool(function, &binds);
            let make = function.relying_on(
                &bounds,
                &quote!(fn(#binds) -> __j::SharedTool),
                &quote!(|__binds| #tool),
            );
            let leaf = function.leaf_method(&function.generics, &placeholder(function));
            quote! {
                #[doc(hidden)]
                pub fn __binds() -> #binds { ::core::default::Default::default() }
                #[doc(hidden)]
                pub fn __tool(__binds: #binds) -> __j::SharedTool { ({ #make })(__binds) }
                #leaf
            }
        }
        _ => {
            let binds = nest(function.ports().map(|_| quote!(__j::FromModel)));
            quote! {
                #[doc(hidden)]
                pub fn __binds() -> #binds { ::core::default::Default::default() }
                #[doc(hidden)]
                pub fn __tool(_: #binds) -> __j::SharedTool { ::core::unreachable!() }
            }
        }
    };
    let behaviour = Behaviour {
        starts_async: quote!(true),
        can_wait: quote!(true),
        can_fail: true,
        holds: &|_| quote!(false),
    };
    function.marker(&behaviour, &TokenStream::new(), &methods)
}

fn check(function: &Function, errors: &Errors) {
    let tool = function.display_name();
    if tool.len() > MAX_NAME
        || !tool.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter))
    {
        let span = function.options.name.as_ref().map_or(function.ident().span(), Spanned::span);
        let rule = format!("at most {MAX_NAME} ASCII letters, digits, `_` and `-`");
        errors.add(span, format!("model servers refuse the tool name `{tool}`: use {rule}, as in `#[tool(name = \"look_up\")]`"));
    }
    if !function.generics.params.is_empty() {
        errors.add(function.ident().span(), format!("`{tool}` has one schema, so it cannot be generic; to vary a `#[bind]` value, take `&dyn Trait`"));
    }
    for Port { ident, ty, bound, .. } in function.ports() {
        if ty.access == Access::Write {
            let advice =
                "calls can overlap, so share a `#[bind]` value that locks, such as a `Mutex`";
            errors.add(
                ident.span(),
                format!("a tool cannot take `&mut`, as `{ident}` of `{tool}` does: {advice}"),
            );
        } else if *bound && ty.need == Need::Optional {
            errors.add(ident.span(), format!("`#[bind] {ident}` is always given; for a value that may be `None`, take `&Option<…>`"));
        }
    }
}

/// What a parameter from the model must be.
fn bound(port: &Port) -> TokenStream {
    let value = &port.ty.value;
    match port.ty.access {
        Access::Read => quote_spanned!(at(value.span())=> #value: __j::ToolReference),
        _ => quote_spanned!(at(value.span())=> #value: __j::ToolArgument),
    }
}

fn tool(function: &Function, binds: &TokenStream) -> TokenStream {
    let (mut parameters, mut lets, mut arguments, mut names) =
        (TokenStream::new(), TokenStream::new(), Vec::new(), Vec::new());
    for param in &function.params {
        let Param::Port(port) = param else {
            arguments.push(quote!(__cx));
            continue;
        };
        let (Port { doc, ty, .. }, text, value) = (&**port, name(&port.ident), &port.ty.value);
        let (span, local) = (at(value.span()), format_ident!("__argument{}", names.len()));
        names.push(local.clone());
        if port.bound {
            let value = quote_spanned!(span=> #local.get(#text)?);
            arguments.push(if ty.access == Access::Own {
                quote_spanned!(span=> ::core::clone::Clone::clone(#value))
            } else {
                value
            });
            continue;
        }
        let owned = if ty.access == Access::Read {
            quote_spanned!(span=> <#value as __j::ToOwned>::Owned)
        } else {
            quote!(#value)
        };
        let (optional, required) = (ty.need == Need::Optional, ty.need == Need::Required);
        let parsed =
            if optional { quote_spanned!(span=> __j::Option<#owned>) } else { owned.clone() };
        parameters.extend(quote_spanned!(span=> .with::<#owned>(#text, #doc, #required)));
        lets.extend(
            quote_spanned!(span=> let #local = __j::argument::<#parsed>(__arguments, #text)?;),
        );
        arguments.push(match (ty.access, optional) {
            (Access::Read, true) => {
                quote!(#local.as_ref().map(::core::borrow::Borrow::<#value>::borrow))
            }
            (Access::Read, false) => quote!(::core::borrow::Borrow::<#value>::borrow(&#local)),
            _ => quote!(#local),
        });
    }
    let (ident, name, description, names) =
        (function.ident(), function.display_name(), function.description(), nest(names));
    let (approval, idempotent, wait) = (
        function.options.approval,
        function.options.idempotent,
        function.is_async().then(|| quote!(.await)),
    );
    let finish = quote_spanned!(at(function.output.span())=> __j::result_text(&__j::Returned(__result).__into_result()?));
    quote_spanned! {at(ident.span())=>
        __j::FnTool::<#binds>::shared(
            <__j::Parameters as ::core::default::Default>::default() #parameters.into_spec(#name, #description),
            __j::Traits { approval: #approval, idempotent: #idempotent },
            __binds,
            |#names, __arguments, __cx| __j::Box::pin(async move {
                #lets
                let __result = #ident(#(#arguments),*) #wait;
                #finish
            }),
        )
    }
}
