//! `has`, and the `|s| …` closures: those of `check` and `abort`, and counts and durations from the state.

use std::collections::BTreeMap;

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;

use super::Expander;
use super::call::wire;
use super::keys::{Need, Visit};
use crate::function::types::Need as PortNeed;
use crate::tokens::{at, name, nested_field};
use crate::tree::ast::{Key, Mode, Predicate, SlotKind};
use crate::tree::parse::{rewrite_keys, untyped};
use crate::tree::scope::{Root, Scope};

/// What a closure does if a port that it reads has no value, which only the host can bring about.
type OnAbsent<'f> = &'f dyn Fn(&Key) -> TokenStream;

impl Expander<'_> {
    pub(super) fn has(&mut self, key: &Key) -> TokenStream {
        let (span, text, constructors, wire) =
            (at(key.span()), key.to_string(), self.scope.constructors(), wire("", key, false));
        let found =
            quote_spanned!(span=> if __slot.value().get().is_some() { return __j::Ok(()); });
        let visit = self.visit(&[Visit::new(key, "has", Need::Nothing, found)], None);
        let body = self.scope.with_keys(
            &quote_spanned!(span=> #visit __j::Err(__j::Stop::Failed(__j::Reason::NotSet(#text)))),
        );
        quote_spanned!(span=> #constructors inline("has", &[#wire], |__state, _| #body))
    }

    pub(super) fn check(&mut self, predicate: &Predicate) -> TokenStream {
        let on_absent = &|_: &Key| quote!(__j::Err(__j::Stop::Failed(__j::Reason::False)));
        let (constructors, holds) =
            (self.scope.constructors(), self.condition(predicate, "check", on_absent));
        // Version 1 of the stored format names a tuple, and not its field.
        let wires = predicate.reads.iter().map(|key| {
            let key = key.named_prefix();
            quote!(__j::Wire { port: "", key: #key, is_item: false, writes: false, constant: 0 })
        });
        let body = self.scope.with_keys(&quote!(__j::Stop::unless(#holds, __j::Reason::False)));
        quote!(#constructors inline("check", &[#(#wires),*], move |__state, _| #body))
    }

    pub(super) fn abort(&mut self, predicate: &Predicate) -> TokenStream {
        let holds = self.condition(predicate, "abort", &|_| quote!(false));
        let (constructors, body) = (self.scope.constructors(), self.scope.with_keys(&holds));
        quote!(#constructors predicate(move |__state| #body))
    }

    /// The body of a closure that gives a count or a duration. `convert` is the function that takes either.
    pub(super) fn amount(
        &mut self,
        predicate: &Predicate,
        convert: &str,
        visitor: &str,
    ) -> TokenStream {
        let on_absent = &|key: &Key| super::keys::absent(key);
        let (checks, (lets, body)) =
            (self.checks(predicate, visitor), self.predicate(predicate, on_absent));
        let convert = Ident::new(convert, at(predicate.body.span()));
        self.scope.with_keys(&quote_spanned!(convert.span()=> #checks #lets __j::Ok(__j::#convert(__j::evaluate(|| { #body })))))
    }

    /// A `bool` expression. The body has a closure of its own, for any `return` in it.
    fn condition(
        &mut self,
        predicate: &Predicate,
        visitor: &str,
        on_absent: OnAbsent<'_>,
    ) -> TokenStream {
        let (checks, (lets, body)) =
            (self.checks(predicate, visitor), self.predicate(predicate, on_absent));
        let holds = quote_spanned!(at(predicate.body.span())=> { #lets __j::holds(|| -> ::core::primitive::bool { #body }) });
        quote!({ #checks #holds })
    }

    /// The checks on the keys that the closure orders, and on those that may be stale.
    fn checks(&mut self, predicate: &Predicate, visitor: &str) -> TokenStream {
        let ordered = predicate
            .tests
            .iter()
            .filter(|(_, mode)| *mode == Mode::Read)
            .map(|(key, _)| (key, Need::Order));
        let may_be_stale = |key: &&Key| {
            !predicate.is_shadowed && self.findings.of(key).is_some_and(|it| it.may_be_stale)
        };
        let looks = predicate.reads.iter().filter(may_be_stale).map(|key| (key, Need::Nothing));
        let visits = Vec::from_iter(
            ordered
                .chain(looks)
                .map(|(key, need)| Visit::new(key, visitor, need, TokenStream::new())),
        );
        let checks = self.visit(&visits, None);
        // With the body's type of the state, rustc reports an unknown key once.
        quote!({ let __state = &*__state; #checks })
    }

    /// The statements that the closure's body needs, and that body.
    fn predicate(
        &self,
        predicate: &Predicate,
        on_absent: OnAbsent<'_>,
    ) -> (TokenStream, TokenStream) {
        let Predicate { param, body, reads, .. } = predicate;
        let is_root = matches!(self.scope, Scope::Root(..));
        let mut statements = match is_root {
            true if reads.iter().any(|key| key.slot.is_some()) => {
                quote!(#[allow(unused_variables)] let #param = &*__state;)
            }
            true => {
                return (quote_spanned!(at(body.span())=> let #param = &*__state;), body.clone());
            }
            false => TokenStream::new(),
        };
        let (mut lets, mut resolved) = (BTreeMap::new(), reads.iter());
        let (body, _) = rewrite_keys(predicate, &mut |written| {
            let key = resolved.next().unwrap_or(written);
            let (root, absent) = (&written.root, on_absent(key));
            let required = |value| quote!(match #value { __j::Some(value) => value, __j::None => return #absent });
            let (value, is_place) = match self.scope.find(key) {
                Some(Root::Port(index, port)) => {
                    let field = nested_field(index);
                    let value = quote!(__state.ports #field.lent.share().get());
                    if port.ty.need == PortNeed::Optional {
                        (value, false)
                    } else {
                        (required(value), true)
                    }
                }
                Some(Root::Local(index)) => {
                    let field = nested_field(index);
                    (quote!(&__state.locals #field), true)
                }
                Some(Root::Slot(slot)) => {
                    let place = self.scope.slot(slot);
                    // The name of a part of an item stands for a field of that.
                    let part = &key.fields[..key.fields.len() - written.fields.len()];
                    let value = required(quote!(#place.as_ref()));
                    (
                        if slot.kind == SlotKind::Let && !slot.has_first_value {
                            quote!(&#place)
                        } else {
                            quote!(&(*#value) #(.#part)*)
                        },
                        true,
                    )
                }
                Some(Root::Field) => {
                    let state = untyped(param);
                    return quote!(#state.#root);
                }
                None => return TokenStream::new(),
            };
            let local = format_ident!("__key_{}", name(root), span = at(root.span()));
            lets.insert(local.to_string(), quote!(let #local = #value;));
            if is_place { quote_spanned!(local.span()=> (*#local)) } else { quote!(#local) }
        });
        statements.extend(lets.into_values());
        (statements, body)
    }
}
