//! `#[tool]` and `#[role]`: functions whose parameters come as JSON, or from the host.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;

use crate::errors::Errors;
use crate::function::marker::Behaviour;
use crate::function::types::{Access, Need, PortType};
use crate::function::{Function, Marking, Options, Param, Port};

use crate::tokens::{at, name, nest};

/// The longest name that every provider accepts.
const MAX_NAME: usize = 64;

pub fn expand(function: &Function, errors: &Errors) -> TokenStream {
    check(function, errors);
    let binds = nest(function.ports().map(|Port { bound, ty, .. }| {
        let value = &ty.value;
        if *bound { quote!(__j::Bound<#value>) } else { quote!(__j::FromModel) }
    }));
    let (method, made) = match function.marking {
        Marking::Role => (quote!(__role), quote!(__j::Role)),
        _ => (quote!(__tool), quote!(__j::SharedTool)),
    };
    let methods = match errors.count() {
        0 => {
            let ports = function.ports().filter(|port| !port.bound);
            let bounds: Vec<_> = ports.map(|port| bound(function, port)).collect();
            let make =
                if function.marking == Marking::Role { role } else { tool }(function, &binds);
            let make = function.relying_on(
                &bounds,
                &quote!(fn(#binds) -> #made),
                &quote!(|__binds| #make),
            );
            // A result that borrows cannot be stored in a key.
            let leaf = function.owns_output.then(|| leaf(function));
            quote! {
                #[doc(hidden)]
                pub fn __binds() -> #binds { ::core::default::Default::default() }
                #[doc(hidden)]
                pub fn #method(__binds: #binds) -> #made { ({ #make })(__binds) }
                #leaf
            }
        }
        _ => {
            let binds = nest(function.ports().map(|_| quote!(__j::FromModel)));
            quote! {
                #[doc(hidden)]
                pub fn __binds() -> #binds { ::core::default::Default::default() }
                #[doc(hidden)]
                pub fn #method(_: #binds) -> #made { ::core::unreachable!() }
            }
        }
    };
    let behaviour = Behaviour::waiting(false);
    let mut items = TokenStream::new();
    if function.marking == Marking::Role && errors.count() == 0 {
        let task_types = function.ports().filter(|port| !port.bound).map(|port| parsed(&port.ty));
        items = crate::role::typed(function, &Vec::from_iter(task_types));
    }
    function.marker(&behaviour, &items, &methods)
}

fn check(function: &Function, errors: &Errors) {
    let (tool, noun) = (function.display_name(), function.marking.noun());
    let is_plain =
        tool.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter));
    if function.marking == Marking::Tool && (tool.len() > MAX_NAME || !is_plain) {
        let span = function.options.name.as_ref().map_or(function.ident().span(), Spanned::span);
        let rule = format!("at most {MAX_NAME} ASCII letters, digits, `_` and `-`");
        errors.add(span, format!("model servers refuse the tool name `{tool}`: use {rule}, as in `#[tool(name = \"look_up\")]`"));
    }
    if !function.generics.params.is_empty() {
        errors.add(function.ident().span(), format!("`{tool}` is called with JSON, so it cannot be generic; to vary a `#[bind]` value, take `&dyn Trait`"));
    }
    for Port { ident, ty, bound, .. } in function.ports() {
        if ty.access == Access::Write {
            let advice =
                "calls can overlap, so share a `#[bind]` value that locks, such as a `Mutex`";
            errors.add(
                ident.span(),
                format!("a {noun} cannot take `&mut`, as `{ident}` of `{tool}` does: {advice}"),
            );
        } else if *bound && ty.need == Need::Optional {
            errors.add(ident.span(), format!("`#[bind] {ident}` is always given; for a value that may be `None`, take `&Option<…>`"));
        }
    }
}

/// What a parameter that comes as JSON must be.
fn bound(function: &Function, port: &Port) -> TokenStream {
    let (value, span) = (&port.ty.value, at(port.ty.value.span()));
    let bound = match (function.marking, port.ty.access) {
        (Marking::Role, Access::Read) => "RoleReference",
        (Marking::Role, _) => "RoleArgument",
        (_, Access::Read) => "ToolReference",
        _ => "ToolArgument",
    };
    let bound = Ident::new(bound, span);
    quote_spanned!(span=> #value: __j::#bound)
}

fn traits(function: &Function) -> TokenStream {
    let Options { approval, idempotent, read_only, journaled, .. } = function.options;
    quote!(__j::Traits { approval: #approval, idempotent: #idempotent, read_only: #read_only, journaled: #journaled })
}

/// What a parameter from the model is parsed into.
fn owned(PortType { access, value, .. }: &PortType) -> TokenStream {
    if *access == Access::Read {
        quote_spanned!(at(value.span())=> <#value as __j::ToOwned>::Owned)
    } else {
        quote!(#value)
    }
}

/// A closure that parses the arguments, calls the function, and gives `finish` its value as `__value`.
/// `lend` turns a `#[bind]` parameter's element of the binds into a reference.
fn attempt(
    function: &Function,
    lend: impl Fn(&Port, &Ident) -> TokenStream,
    finish: &TokenStream,
) -> TokenStream {
    let (mut lets, mut arguments, mut names) = (TokenStream::new(), Vec::new(), Vec::new());
    for param in &function.params {
        let Param::Port(port) = param else {
            let is_inbox = matches!(param, Param::Inbox(_));
            arguments.push(if is_inbox { quote!(&__j::inbox_of(__cx)) } else { quote!(__cx) });
            continue;
        };
        let (ty, value) = (&port.ty, &port.ty.value);
        let (span, local) = (at(value.span()), format_ident!("__argument{}", names.len()));
        names.push(local.clone());
        if port.bound {
            let value = lend(port, &local);
            arguments.push(if ty.access == Access::Own {
                quote_spanned!(span=> ::core::clone::Clone::clone(#value))
            } else {
                value
            });
            continue;
        }
        let (optional, read) = (ty.need == Need::Optional, read(function, port));
        lets.extend(quote_spanned!(span=> let #local = #read;));
        arguments.push(match (ty.access, optional) {
            (Access::Read, true) => {
                quote!(#local.as_ref().map(::core::borrow::Borrow::<#value>::borrow))
            }
            (Access::Read, false) => quote!(::core::borrow::Borrow::<#value>::borrow(&#local)),
            _ => quote!(#local),
        });
    }
    let (ident, names, wait) =
        (function.ident(), nest(names), function.is_async().then(|| quote!(.await)));
    let value =
        quote_spanned!(at(function.output.span())=> __j::Returned(__result).into_tool_result()?);
    quote_spanned! {at(ident.span())=>
        |#names, __arguments, __cx| __j::Box::pin(async move {
            #lets
            let __result = #ident(#(#arguments),*) #wait;
            let __value = #value;
            #finish
        })
    }
}

fn lend_bound(port: &Port, bind: &Ident) -> TokenStream {
    let text = name(&port.ident);
    quote_spanned!(at(port.ty.value.span())=> #bind.get(#text)?)
}

/// Whether it is a role whose one parameter is its whole task.
fn takes_task(function: &Function) -> bool {
    function.marking == Marking::Role && function.ports().filter(|port| !port.bound).count() == 1
}

/// Reads a parameter from `__arguments`.
fn read(function: &Function, Port { ident, ty, .. }: &Port) -> TokenStream {
    let (span, text, parsed) = (at(ty.value.span()), name(ident), parsed(ty));
    match takes_task(function) {
        true => quote_spanned!(span=> __j::whole_task::<#parsed>(__arguments)?),
        false => quote_spanned!(span=> __j::argument::<#parsed>(__arguments, #text)?),
    }
}

/// What a parameter's JSON is read as.
fn parsed(ty: &PortType) -> TokenStream {
    let owned = owned(ty);
    if ty.need == Need::Optional {
        quote_spanned!(at(ty.value.span())=> __j::Option<#owned>)
    } else {
        owned
    }
}

fn role(function: &Function, binds: &TokenStream) -> TokenStream {
    let reads = function.ports().filter(|port| !port.bound).map(|port| read(function, port));
    let attempt = attempt(
        function,
        lend_bound,
        &quote_spanned!(at(function.output.span())=> __j::role_result(&__value)),
    );
    let (name, description) = (function.display_name(), function.description());
    let is_finite = crate::role::is_finite(&function.item.block);
    quote_spanned! {at(function.ident().span())=>
        __j::function_role::<#binds>(#name, #description, #is_finite, |__arguments| { #(let _ = #reads;)* __j::Ok(()) }, __binds, #attempt)
    }
}

/// The `Parameters` that make the schema, and the list of `Parameter`s that check arguments.
fn parameters(function: &Function) -> (TokenStream, TokenStream) {
    let (mut described, mut typed) = (TokenStream::new(), Vec::new());
    for Port { ident, doc, ty, .. } in function.ports().filter(|port| !port.bound) {
        let (span, text, required) = (at(ty.value.span()), name(ident), ty.need == Need::Required);
        let (owned, parsed) = (owned(ty), parsed(ty));
        described.extend(quote_spanned!(span=> .with::<#owned>(#text, #doc, #required)));
        typed.push(quote_spanned!(span=> __j::Parameter::of::<#parsed>(#text)));
    }
    (
        quote!(<__j::Parameters as ::core::default::Default>::default() #described),
        quote!(&[#(#typed),*]),
    )
}

fn tool(function: &Function, binds: &TokenStream) -> TokenStream {
    let (described, typed) = parameters(function);
    let finish = quote_spanned! {at(function.output.span())=>
        match __j::MaybeFiles(&__value).__output() {
            ::core::option::Option::Some(__output) => __j::Ok(__output),
            ::core::option::Option::None => __j::result_text(&__value).map(::core::convert::From::from),
        }
    };
    let attempt = attempt(function, lend_bound, &finish);
    let (name, description, traits) =
        (function.display_name(), function.description(), traits(function));
    let binding = binding(function);
    quote_spanned! {at(function.ident().span())=>
        __j::FnTool::<#binds>::shared(#described.into_spec(#name, #description), #typed, #traits, __binds, #binding, #attempt)
    }
}

/// A closure that makes the `Binding` of the function and of its `#[bind]` values.
fn binding(function: &Function) -> TokenStream {
    let (mut names, mut values) = (Vec::new(), TokenStream::new());
    for (index, port) in function.ports().enumerate() {
        let (local, text, value) =
            (format_ident!("__bind{index}"), name(&port.ident), &port.ty.value);
        if port.bound {
            values.extend(
                quote!(.with::<#value>(|| __j::Digestible(#local.get(#text).ok()).__identity())),
            );
        }
        names.push(local);
    }
    let (names, own_name) = (nest(names), name(function.ident()));
    quote!(|#names| __j::Binding::of_function(::core::concat!(::core::module_path!(), "::", #own_name)) #values)
}

/// The function as a leaf. Its bounds have `for<…>`, so that they are checked only where a tree calls it.
fn leaf(function: &Function) -> TokenStream {
    let (output, mut generics) = (&function.output, function.generics.clone());
    let mut bounds = vec![quote!(#output: ::core::marker::Send)];
    let (mut sources, mut arguments, mut binds) = (Vec::new(), TokenStream::new(), Vec::new());
    let mut inputs = TokenStream::new();
    for (index, port) in function.ports().enumerate() {
        let (value, text, source) =
            (&port.ty.value, name(&port.ident), format_ident!("__port{index}"));
        bounds.push(if port.ty.access == Access::Read {
            quote!(#value: __j::CopiedToRead)
        } else {
            quote!(#value: __j::CopiedToOwn)
        });
        if port.bound {
            bounds.push(quote!(#value: __j::LeafBind));
            inputs.extend(quote!(__held.ctx.infer_input(#text, || __j::Digestible(#source.get()).__identity());));
            binds.push(quote!(<#value as __j::ToOwned>::to_owned(__j::required(#source.get())?)));
        } else {
            bounds.extend([quote!(#value: __j::LeafArgument), bound(function, port)]);
            arguments.extend(quote!(.with(#text, #source.get())?));
            binds.push(quote!(()));
        }
        sources.push(source);
    }
    generics.make_where_clause().predicates.extend(
        bounds.iter().map(|bound| -> syn::WherePredicate { syn::parse_quote!(for<'any> #bound) }),
    );

    let lend = |Port { ty: PortType { value, .. }, .. }: &Port, bind: &Ident| quote!(::core::borrow::Borrow::<#value>::borrow(#bind));
    let (name, traits, attempt) = (
        function.display_name(),
        traits(function),
        attempt(function, lend, &quote!(__j::Ok(__value))),
    );
    let (ports, shape, sources, binds) =
        (function.ports_type(), function.shape_type(), nest(sources), nest(binds));
    let returns = quote!(__j::ReturnType::<#output>(__j::PhantomData));
    let takes_task = takes_task(function);
    let (run, text) = match function.marking {
        // No hook reads a role's result, and asking for its text would add a tool's error message.
        Marking::Role => (
            quote!(run_role_leaf::<_, _, #takes_task>),
            quote!(__j::Ok(::core::default::Default::default())),
        ),
        _ => (quote!(run_tool_leaf), quote_spanned!(at(output.span())=> __j::result_text(__value))),
    };
    let check = match function.marking {
        Marking::Role => quote!(|_| __j::Ok(())),
        _ => {
            let (described, typed) = parameters(function);
            quote!(|__arguments| __j::check_by_types(&#described.into_schema(), #typed, __arguments))
        }
    };
    let comparisons = function.comparisons();
    let body = quote! {
        __j::AsyncFn::<#ports, __j::CtxSlot, #shape, _, _, _>::new(#comparisons, |mut __held| async move {
            let future = async {
                let #sources = &mut __held.copies;
                #inputs
                let __call = __j::LeafCall {
                    name: #name,
                    traits: #traits,
                    arguments: <__j::Arguments as ::core::default::Default>::default() #arguments,
                    checker: __j::Checker::Ports(#check),
                    binds: #binds,
                    codec: #returns.__value_type().__codec(#name),
                    text: |__value| #text,
                    attempt: #attempt,
                };
                __j::Ok::<_, __j::Stop>(#returns.__returning(__j::#run(__call, __j::required(__held.ctx.get())?).await?))
            };
            let result = __j::Haltable { future }.await;
            (__held, result)
        })
    };
    function.leaf_method(&generics, &body)
}
