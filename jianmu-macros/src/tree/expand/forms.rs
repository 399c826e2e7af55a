//! `has`, `check`, `match` and `for_each`.

use std::collections::BTreeMap;

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;

use super::call::{Wired, require_unchanged, wire};
use super::keys::{Need, Visit};
use super::{Built, Expander};
use crate::function::types::Need as PortNeed;
use crate::tokens::{at, name, nested_field};
use crate::tree::ast::{ForEach, Key, Match, Mode, OnFailure, Output, Predicate, Source};
use crate::tree::parse::rewrite_keys;
use crate::tree::scope::{Root, Scope};

impl Expander<'_> {
    pub(super) fn has(&mut self, key: &Key) -> TokenStream {
        let (span, text, constructors, wire) =
            (at(key.span()), key.to_string(), self.scope.constructors(), wire("", key, false));
        let found =
            quote_spanned!(span=> if __slot.value().get().is_some() { return __j::Ok(()); });
        let visit = self.visit(&[Visit::new(key, "has", Need::Nothing, found)], None);
        quote_spanned! {span=>
            #constructors::inline("has", &[#wire], |__state, _| {
                #visit
                __j::Err(__j::Stop::Failed(__j::Reason::NotSet(#text)))
            })
        }
    }

    pub(super) fn check(&mut self, predicate: &Predicate) -> TokenStream {
        let (constructors, holds) = (self.scope.constructors(), self.checked(predicate, "check"));
        // Version 1 of the stored format names a tuple, and not its field.
        let wires = predicate.reads.iter().map(|key| {
            let key = key.named_prefix();
            quote!(__j::Wire { port: "", key: #key, is_item: false, writes: false, constant: 0 })
        });
        quote!(#constructors::inline("check", &[#(#wires),*], move |__state, _| __j::Stop::unless(#holds, __j::Reason::False)))
    }

    pub(super) fn abort(&mut self, predicate: &Predicate) -> TokenStream {
        let (constructors, holds) = (self.scope.constructors(), self.checked(predicate, "abort"));
        quote!(#constructors::predicate(move |__state| #holds))
    }

    /// The predicate, after the checks on the keys that it orders, and on those that may be stale.
    fn checked(&mut self, predicate: &Predicate, visitor: &str) -> TokenStream {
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
        let (checks, holds) = (self.visit(&visits, None), self.predicate(predicate));
        // With the body's type of the state, rustc reports an unknown key once.
        quote!({ { let __state = &*__state; #checks } #holds })
    }

    /// A `bool` expression of `__state`. The body has a closure of its own, for any `return` in it.
    fn predicate(&self, predicate: &Predicate) -> TokenStream {
        let Predicate { param, body, .. } = predicate;
        let span = at(body.span());
        if let Scope::Root(_) = self.scope {
            return quote_spanned!(span=> { let #param = &*__state; __j::holds(|| -> ::core::primitive::bool { #body }) });
        }
        let mut lets = BTreeMap::new();
        let (body, _) = rewrite_keys(predicate, &mut |key| {
            let local = format_ident!("__key_{}", name(&key.root), span = at(key.span()));
            let (value, is_place) = match self.scope.find(&key.root) {
                Some(Root::Port(index, port)) => {
                    let field = nested_field(index);
                    match port.ty.need {
                        PortNeed::Optional => {
                            (quote!(= __state.ports #field.lent.share().get()), false)
                        }
                        _ => (
                            quote!(= match __state.ports #field.lent.share().get() { __j::Some(value) => value, __j::None => return false }),
                            true,
                        ),
                    }
                }
                Some(Root::Local(index)) => {
                    let field = nested_field(index);
                    (quote!(= &__state.locals #field), true)
                }
                _ => return TokenStream::new(),
            };
            lets.insert(local.to_string(), quote!(let #local #value;));
            if is_place { quote_spanned!(local.span()=> (*#local)) } else { quote!(#local) }
        });
        let lets = lets.values();
        quote_spanned!(span=> __j::holds(|| -> ::core::primitive::bool { #(#lets)* #body }))
    }

    pub(super) fn switch(&mut self, switch: &Match) -> Built {
        let (key, on_option) = (&switch.key, switch.is_on_option());
        let (span, constructors, wire) =
            (at(key.span()), self.scope.constructors(), wire("", key, false));
        let is_text = |token| matches!(token, TokenTree::Literal(literal) if literal.to_string().ends_with('"'));
        let on_text = switch
            .arms
            .iter()
            .any(|arm| arm.pattern.clone().into_iter().next().is_some_and(is_text));
        let value = match (on_option, on_text) {
            (true, _) => quote_spanned!(span=> __slot.value().get()),
            (_, true) => {
                quote_spanned!(span=> ::core::convert::AsRef::<::core::primitive::str>::as_ref(__slot.value().get()?))
            }
            _ => quote_spanned!(span=> *__slot.value().get()?),
        };
        let (patterns, numbers) =
            (switch.arms.iter().map(|arm| &arm.pattern), 0..switch.arms.len());
        // After a last arm of another origin, rustc suggests no edit, which would be misplaced.
        let last =
            quote_spanned!(Span::mixed_site()=> #[allow(unreachable_patterns)] _ if false => 0,);
        let choose = quote_spanned!(span=> return __j::Some(match #value { #(#patterns => #numbers,)* #last }););
        let need = if on_option { Need::Parents } else { Need::Value };
        let visit = self.visit(&[Visit::new(key, "match", need, choose)], None);
        let arms = self.children(&switch.arms.iter().map(|arm| &arm.node).collect::<Vec<_>>());
        arms.wrap(|arms| {
            quote_spanned! {span=>
                #constructors::switch(&[#wire], move |__state| { #visit #[allow(unreachable_code)] __j::None }, #arms)
            }
        })
    }

    pub(super) fn for_each(&mut self, each: &ForEach) -> TokenStream {
        let ForEach { item, list, limit, on_failure, body, output, .. } = each;
        let (span, text, constructors) =
            (at(list.span()), list.to_string(), self.scope.constructors());
        let absent = quote_spanned!(span=> __j::Stop::Failed(__j::Reason::AbsentKey(#text)));
        let count = quote_spanned!(span=> if let __j::Some(__list) = __slot.value().get() {
            __snapshot.take(__list);
            return __j::Ok(());
        });
        let count = self.visit(&[Visit::new(list, "for_each", Need::Value, count)], None);
        // A body that writes may be lent the list, or a key around it, so it always works on the copy.
        let writes = body.bindings.iter().any(|binding| matches!(binding.source, Source::Write(_)));
        let copier = Ident::new(if writes { "needed_copier" } else { "__copier" }, span);
        let pick = (!writes).then(|| {
            let pick = quote_spanned!(span=> if let __j::Some(__list) = __slot.value().get() {
                __item = __j::Some(__snapshot.unchanged(__list, __index, #text)?);
            });
            let pick = self.visit(&[Visit::new(list, "for_each", Need::Unchecked, pick)], None);
            quote_spanned!(span=> if __item.is_none() { #pick })
        });
        let (meta, has_verdict) = (self.aliases.meta(body), each.has_verdict());

        let Wired { make, constants, first, step } = self.wired(body, Some(item));
        let (finish, store) = match (output, output.keys().next()) {
            (_, Some(_)) => (
                if *on_failure == OnFailure::Keep {
                    quote!(__step.value().map(__j::Ok))
                } else {
                    quote!(__step.value())
                },
                self.store(
                    output,
                    &format!("this `for_each` of `{}` gives", body.name()),
                    "for_each",
                ),
            ),
            (Output::Verdict, _) => (self.without_key(body), quote!(__j::Ok(()))),
            _ => (quote!(__step.unused_value().map(::core::mem::drop)), quote!(__j::Ok(()))),
        };
        let wires =
            [wire("", list, false)].into_iter().chain(output.keys().map(|key| wire("", key, true)));
        let stored_as = output.keys().next().map(Key::to_string).unwrap_or_default();
        let limit = limit.as_ref().map_or_else(
            || quote!(1),
            |limit| quote_spanned!(at(limit.span())=> __j::count(#limit)),
        );
        let guard = require_unchanged(&each.overwritten());
        let on_failure = match on_failure {
            OnFailure::Fail => quote!(Fail),
            OnFailure::Skip => quote!(Skip),
            OnFailure::Keep => quote!(Keep(__j::Err)),
        };
        quote_spanned! {span=>
            #constructors::for_each(
                __j::Plan { wires: &[#(#wires),*], limit: #limit, can_change: #writes || #meta.can_wait.applies(#has_verdict), on_failure: __j::OnFailure::#on_failure },
                #make,
                #constants,
                |__state, __snapshot| { #count __j::Err(#absent) },
                |__state, (__snapshot, __index), __leaf, __constants, __id, __tick| {
                    #first
                    #[allow(unused_mut)]
                    let mut __item = __snapshot.copy(__index);
                    #pick
                    let __j::Some(__item) = __item else { return __j::Err(#absent) };
                    // Settles the item's type, or rustc would guess one after refusing the list.
                    {
                        trait __Settled { fn __settled(&self) {} }
                        impl<T> __Settled for T {}
                        __item.__settled();
                    }
                    #step
                    #finish
                },
                |__state, __value, __tick| { #guard #store },
                |__items, __results| {
                    let codec = __items.list().__codec(#text);
                    let digest = __items.digester(|__item| {
                        __j::Digestible(__j::Some(__item)).__digest().or_else(|| __j::Printable(__item).__digest())
                    });
                    (__j::ItemTraits { codec, digest, copy: __items.#copier() }, __results.__codec(#stored_as))
                },
            )
        }
    }
}
