//! `#[derive(State)]`.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Field, Fields, LitStr, parse_quote};

use crate::errors::{Errors, suggest};
use crate::function::types::{mentions, option_contents};
use crate::tokens::{at, imports, jianmu, key_digest, name, refuse_if, type_of};

const SCOPES: [&str; 3] = ["run", "step", "call"];

pub fn expand(item: TokenStream) -> TokenStream {
    let mut input: DeriveInput = match syn::parse2(item) {
        Ok(input) => input,
        Err(error) => return error.to_compile_error(),
    };
    let errors = Errors::default();
    let keys = keys(&input, &errors);
    let (scopes, signals): (Vec<_>, Vec<_>) = keys.iter().map(|key| options(key, &errors)).unzip();

    let mut bounds: Vec<syn::WherePredicate> =
        vec![parse_quote!(Self: ::core::marker::Send + 'static)];
    let (mut resets, mut checks) = (TokenStream::new(), TokenStream::new());
    for (Field { ident, ty, .. }, scope) in keys.iter().zip(&scopes) {
        let Some(scope) = scope else { continue };
        bounds.push(syn::parse_quote_spanned!(at(ty.span())=> #ty: __j::Resettable));
        if *scope != "run" && input.generics.params.is_empty() {
            let (probe, key) = (type_of(ty), ident.as_ref().map(name).unwrap_or_default());
            checks.extend(refuse_if(
                ty.span(),
                &quote!(#probe::__IS_OPTION),
                &cannot_vanish(&key, scope),
            ));
        }
        let scope = syn::Ident::new(&(scope[..1].to_uppercase() + &scope[1..]), Span::call_site());
        resets.extend(quote_spanned! {at(ty.span())=>
            if scope == __j::Scope::#scope {
                reset_key::<#ty>(&mut self.#ident);
            }
        });
    }

    // Without generics the impl itself is checked, which gives the better message.
    if !input.generics.params.is_empty() {
        input.generics.make_where_clause().predicates.extend(bounds);
    }

    let unstored = keys.iter().filter(|key| has_serde_option(key, &["skip", "skip_deserializing"]));
    let unstored = unstored.map(|key| &key.ident);
    let skipped = keys
        .iter()
        .filter(|key| has_serde_option(key, &["skip", "skip_serializing", "skip_deserializing"]));
    let skipped = skipped.filter_map(|key| key.ident.as_ref().map(name));
    let has_call_keys = scopes.contains(&Some("call"));
    let (ident, jianmu, imports, errors) =
        (&input.ident, jianmu(), imports(), errors.into_tokens());
    let (impl_generics, type_generics, where_clause) = input.generics.split_for_impl();
    let set_by_signals =
        keys.iter().zip(&signals).filter_map(|(key, signal)| Some((key, signal.as_ref()?)));
    let (signal_types, setters): (Vec<_>, Vec<_>) = set_by_signals
        .map(|(Field { ident, ty, .. }, signal)| {
            let ty_of_signal = quote_spanned!(at(signal.span())=> __j::SignalType::of::<#signal>());
            (ty_of_signal, quote_spanned!(at(ty.span())=> __j::set_key::<#signal>(&mut self.#ident, __name, __json, __request)?;))
        })
        .unzip();
    let signal_items = (!setters.is_empty()).then(|| {
        quote! {
            const __SIGNALS: &'static [__j::SignalType] = &[#(#signal_types),*];

            fn __set_by_signal(&mut self, __name: &::core::primitive::str, __json: &::core::primitive::str, __request: ::core::option::Option<::core::primitive::u64>) -> #jianmu::serde_json::Result<()> {
                #(#setters)*
                __j::Ok(())
            }
        }
    });
    let presences = keys.iter().map(|Field { ident, .. }| {
        let key = ident.as_ref().map(name).unwrap_or_default();
        quote!(#key => __j::Some(__j::Key(__j::Lent::Shared(&self.#ident)).__open().presence()),)
    });
    let changed_by_nodes_alone = keys
        .iter()
        .zip(scopes.iter().zip(&signals))
        .filter(|(_, (scope, signal))| scope.is_none() && signal.is_none());
    let addresses = changed_by_nodes_alone.map(|(Field { ident, .. }, _)| {
        let key = ident.as_ref().map(name).unwrap_or_default();
        quote!(if __j::starts_at(&self.#ident, __address) { return __j::Some(#key); })
    });
    let key_impls = keys.iter().zip(scopes.iter().zip(&signals)).map(|(key, (scope, signal))| {
        let digest = key_digest(&key.ident.as_ref().map(name).unwrap_or_default());
        let when = match *scope {
            Some("step") => Some(quote!(EachStep)),
            Some("call") => Some(quote!(EachCall)),
            _ => signal.as_ref().map(|_| quote!(BySignal)),
        };
        let resets = when.map(|when| {
            quote!(impl #impl_generics __j::Resets<#digest> for #ident #type_generics #where_clause { type When = __j::#when; })
        });
        quote! {
            #[doc(hidden)]
            #[diagnostic::do_not_recommend]
            impl #impl_generics __j::HasKey<#digest> for #ident #type_generics #where_clause {
                type Same = Self;
                #[inline(always)]
                fn same(&mut self) -> &mut Self { self }
            }
            #resets
        }
    });
    quote! {
        #errors
        const _: () = {
            #imports
            #checks
            #(#key_impls)*
            #[automatically_derived]
            impl #impl_generics #jianmu::State for #ident #type_generics #where_clause {
                const __HAS_CALL_KEYS: ::core::primitive::bool = #has_call_keys;
                const __UNSTORED: &'static [&'static ::core::primitive::str] = &[#(#skipped),*];

                #signal_items

                #[inline]
                fn __reset(&mut self, scope: __j::Scope) {
                    #[allow(dead_code)]
                    fn reset_key<T: __j::Resettable>(key: &mut T) {
                        *key = ::core::default::Default::default();
                    }
                    let _ = scope;
                    #resets
                }

                fn __presence(&self, __key: &::core::primitive::str) -> __j::Option<__j::Presence> {
                    match __key {
                        #(#presences)*
                        _ => __j::None,
                    }
                }

                fn __key_at(&self, __address: ::core::primitive::usize) -> __j::Option<&'static ::core::primitive::str> {
                    #(#addresses)*
                    __j::None
                }

                fn __swap_unstored(&mut self, other: &mut Self) {
                    let _ = &other;
                    #(::core::mem::swap(&mut self.#unstored, &mut other.#unstored);)*
                }
            }
        };
    }
}

fn cannot_vanish(key: &str, scope: &str) -> String {
    format!(
        "`{key}` is an `Option`, so it cannot be reset each {scope}: it would vanish between the node that writes it \
         and the node that reads it; use `reset = \"run\"`, or a type that has an empty value"
    )
}

fn has_serde_option(key: &Field, names: &[&str]) -> bool {
    let options = key
        .attrs
        .iter()
        .filter(|attribute| attribute.path().is_ident("serde"))
        .filter_map(|attribute| attribute.meta.require_list().ok());
    options.into_iter().any(|options| names.iter().any(|name| mentions(&options.tokens, name)))
}

fn keys(input: &DeriveInput, errors: &Errors) -> Vec<Field> {
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("state")) {
        errors.add(attribute.path().span(), "`#[state(…)]` belongs on a field, not on the struct");
    }
    match &input.data {
        Data::Struct(data) if !matches!(data.fields, Fields::Unnamed(_)) => {
            data.fields.iter().cloned().collect()
        }
        _ => {
            let message =
                "must be a struct with named fields to be a state: the fields are the tree's keys";
            errors.add(input.ident.span(), format!("`{}` {message}", input.ident));
            Vec::new()
        }
    }
}

/// The scope in which `key` is reset, and the signal that sets it.
fn options(key: &Field, errors: &Errors) -> (Option<&'static str>, Option<syn::Type>) {
    let key_name = key.ident.as_ref().map(name).unwrap_or_default();
    let (mut found, mut signal) = (None, None::<syn::Type>);
    for attribute in key.attrs.iter().filter(|attribute| attribute.path().is_ident("state")) {
        errors.keep(attribute.parse_nested_meta(|meta| {
            if meta.path.is_ident("signal") {
                let ty: syn::Type = meta.value()?.parse()?;
                if signal.is_some() {
                    return Err(syn::Error::new_spanned(ty, format!("`{key_name}` is already set by a signal; keep one")));
                }
                signal = Some(ty);
                return Ok(());
            }
            if !meta.path.is_ident("reset") {
                return Err(meta.error(
                    "expected `reset = \"run\"`, `reset = \"step\"`, `reset = \"call\"` or `signal = Type`",
                ));
            }
            let value: LitStr = meta.value()?.parse()?;
            let message = match SCOPES.into_iter().find(|scope| *scope == value.value()) {
                None => format!(
                    "unknown scope for `{key_name}`; {}",
                    suggest(&value.value(), &SCOPES, "scopes")
                ),
                Some(_) if found.is_some() => {
                    format!("`{key_name}` already has a reset scope; keep one")
                }
                Some(scope) if scope != "run" && option_contents(&key.ty).is_some() => {
                    cannot_vanish(&key_name, scope)
                }
                scope => {
                    found = scope;
                    return Ok(());
                }
            };
            Err(syn::Error::new(value.span(), message))
        }));
    }
    let is_skipped = has_serde_option(key, &["skip", "skip_serializing", "skip_deserializing"]);
    if let Some(ty) = signal.take_if(|_| found.is_some() || is_skipped) {
        let loss = if is_skipped { "serde skips it, so a resume" } else { "it is reset, and that" };
        errors.add(ty.span(), format!("a signal sets `{key_name}`, but {loss} would lose a signal that has been taken; remove one of the two"));
    }
    (found, signal)
}
