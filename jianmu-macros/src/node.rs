//! `#[node]`.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{TypeParam, WherePredicate, parse_quote};

use crate::errors::Errors;
use crate::function::marker::Behaviour;
use crate::function::types::Access;
use crate::function::{Function, Param};
use crate::tokens::{at, name, nest};

pub fn expand(function: &Function, errors: &Errors) -> TokenStream {
    let is_async = function.is_async();
    let behaviour = behaviour(function);
    let worlds = function.params.iter().filter_map(|param| match param {
        Param::World(ty) => Some(ty),
        _ => None,
    });
    if let Some(second) = worlds.clone().nth(1) {
        errors.add(
            second.span(),
            "a tick has one world, so a node takes at most one `#[world]` parameter",
        );
    }
    let body = match (errors.count(), is_async) {
        (0, true) => async_leaf(function),
        (0, false) => sync_leaf(function),
        _ => placeholder(function),
    };
    function.marker(&behaviour, &TokenStream::new(), &bounded_method(function, &body))
}

fn behaviour(function: &Function) -> Behaviour {
    if function.is_async() {
        return Behaviour::waiting(true);
    }
    let output = &function.output;
    let (can_wait, can_fail) = if function.is_concrete(output) {
        let returning = quote_spanned!(at(output.span())=> __j::Returning::<#output>);
        (quote!(#returning::__CAN_WAIT), quote!(#returning::__CAN_FAIL))
    } else {
        (quote!(__j::rules::When::ByVerdict), quote!(__j::rules::When::Always))
    };
    Behaviour { is_async: false, copies: false, can_wait, can_fail, body: quote!(__j::None) }
}

/// `#[leaf]`: the body makes the leaf, which is taken to be async.
pub fn expand_by_hand(function: &Function, _: &Errors) -> TokenStream {
    let behaviour = Behaviour::waiting(false);
    let body = &function.item.block.stmts;
    function.marker(
        &behaviour,
        &TokenStream::new(),
        &function.leaf_method(&function.generics, &quote!(#(#body)*)),
    )
}

/// A leaf of the right type for a function that has been refused, so that its callers still compile.
pub fn placeholder(function: &Function) -> TokenStream {
    let (ports, shape, output) = (function.ports_type(), function.shape_type(), &function.output);
    quote!(__j::SyncFn::<#ports, (), #shape, _>::new::<#output>(|_, _, _, _| __j::Err(__j::Stop::Waiting)))
}

/// What each parameter's type must be for the leaf to supply it.
fn bounds(function: &Function) -> Vec<TokenStream> {
    let bound = |param: &Param| {
        let (ty, bound) = match param {
            Param::Port(port) => match (port.ty.access, function.is_async()) {
                (Access::Read, true) => (&port.ty.value, "CopiedToRead"),
                (_, true) => (&port.ty.value, "CopiedToOwn"),
                (Access::Own, false) => (&port.ty.value, "PassedByValue"),
                _ => return None,
            },
            Param::Local(ty) => (&**ty, "LocalValue"),
            Param::Inbox(_) | Param::Ctx | Param::World(_) | Param::Child(_) => return None,
        };
        let bound = Ident::new(bound, at(ty.span()));
        Some(quote_spanned!(at(ty.span())=> (#ty): __j::#bound))
    };
    function.params.iter().filter_map(bound).collect()
}

/// The method that makes the leaf. Only a generic node leaves its bounds to its callers.
fn bounded_method(function: &Function, body: &TokenStream) -> TokenStream {
    let (mut generics, bounds) = (function.generics.clone(), bounds(function));
    if generics.params.is_empty() && !bounds.is_empty() {
        let body = function.relying_on(&bounds, &function.leaf_type(), body);
        return function.leaf_method(&generics, &body);
    }
    let predicates = &mut generics.make_where_clause().predicates;
    predicates.extend(bounds.iter().map(|bound| -> WherePredicate { parse_quote!(#bound) }));
    for TypeParam { ident, .. } in function.generics.type_params().filter(|_| function.is_async()) {
        predicates.push(parse_quote!(#ident: ::core::marker::Send));
    }
    function.leaf_method(&generics, body)
}

fn port_names(function: &Function) -> Vec<Ident> {
    function
        .ports()
        .enumerate()
        .map(|(index, port)| format_ident!("__port{index}", span = at(port.ident.span())))
        .collect()
}

/// The call's arguments: ports from their sources, and the others from `supply`.
fn arguments(
    function: &Function,
    mut supply: impl FnMut(&Param) -> TokenStream,
) -> Vec<TokenStream> {
    let mut sources = port_names(function).into_iter();
    let argument = |param: &Param| match param {
        Param::Port(port) => {
            sources.next().map(|source| port.ty.argument(&source)).unwrap_or_default()
        }
        other => supply(other),
    };
    function.params.iter().map(argument).collect()
}

fn sync_leaf(function: &Function) -> TokenStream {
    let (mut types, mut names, mut lets) = (Vec::new(), Vec::new(), TokenStream::new());
    let arguments = arguments(function, |param| {
        let name = format_ident!("__memory{}", names.len());
        let (ty, value) = match param {
            Param::World(ty) => return quote!(__j::world::<#ty>(__tick)?),
            Param::Local(ty) => (
                quote!(__j::Option<#ty>),
                quote!(#name.get_or_insert_with(::core::default::Default::default)),
            ),
            _ => (quote!(__j::CtxSlot), quote!(#name.enter(__id, __tick))),
        };
        lets.extend(quote!(let #name = #value;));
        types.push(ty);
        names.push(name.clone());
        quote!(#name)
    });
    let (ports, shape, path) = (function.ports_type(), function.shape_type(), function.path());
    let (sockets, memory_type, memory) = (nest(port_names(function)), nest(types), nest(names));
    quote! {
        __j::SyncFn::<#ports, #memory_type, #shape, _>::new(|#sockets, #memory, __id, __tick| {
            #lets
            __j::Ok(#path(#(#arguments),*))
        })
    }
}

fn async_leaf(function: &Function) -> TokenStream {
    let arguments = arguments(function, |_| quote!(__j::required(__held.ctx.get())?));
    let (ports, shape, path) = (function.ports_type(), function.shape_type(), function.path());
    let ctx = if function.uses_ctx() { quote!(__j::CtxSlot) } else { quote!(()) };
    let (copies, comparisons) = (nest(port_names(function)), function.comparisons());
    let ports_of_effects =
        function.ports().zip(port_names(function)).filter(|_| function.uses_ctx());
    let inputs = ports_of_effects.map(|(port, copy)| {
        let (name, digest) = (name(&port.ident), quote!(__j::Digestible(#copy.get()).__identity()));
        if port.ty.access == Access::Write {
            return quote!(__held.ctx.infer_held_input(#name, || #digest););
        }
        if function.is_concrete(&port.ty.value) {
            return quote!(__held.ctx.infer_input(#name, || #digest););
        }
        quote!(__held.ctx.infer_generic_input(#name, #digest.or_else(|| __j::Displayable(#copy.get()).__identity()));)
    });
    // A future that is not `Send` is reported at the function's name.
    quote_spanned! {at(function.ident().span())=>
        __j::AsyncFn::<#ports, #ctx, #shape, _, _, _>::new(#comparisons, |mut __held| async move {
            let future = async {
                let #copies = &mut __held.copies;
                #(#inputs)*
                __j::Ok::<_, __j::Stop>(#path(#(#arguments),*).await)
            };
            let result = __j::Haltable { future }.await;
            (__held, result)
        })
    }
}
