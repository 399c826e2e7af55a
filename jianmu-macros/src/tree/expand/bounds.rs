//! Checks on types, each through a trait of its own, so that its message can name node, port and key.

use std::collections::HashMap;

use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};

use crate::tokens::{Wording, at};

#[derive(Default)]
pub struct Bounds {
    names: HashMap<Wording, String>,
    /// How many traits have asked for each name.
    claims: HashMap<String, usize>,
    /// Whether `__Same` has been declared.
    has_same: bool,
    items: TokenStream,
}

impl Bounds {
    pub fn into_items(self) -> TokenStream {
        self.items
    }

    /// The name of the trait that has this wording; `declare` gives what follows the attribute.
    ///
    /// rustc always prints that name, so it is the `claim` that the trait checks.
    fn named(
        &mut self,
        claim: &str,
        span: Span,
        wording: Wording,
        declare: impl FnOnce(&Ident) -> TokenStream,
    ) -> Ident {
        if let Some(name) = self.names.get(&wording) {
            return Ident::new(name, at(span));
        }
        let claim = claim.replace(|letter: char| !letter.is_alphanumeric(), "_");
        let name = match self.claims.entry(claim.clone()).and_modify(|n| *n += 1).or_insert(1) {
            1 => format_ident!("{claim}", span = at(span)),
            count => format_ident!("{claim}__{count}", span = at(span)),
        };
        let declaration = declare(&name);
        self.items.extend(quote!(#wording #[allow(non_camel_case_types)] #declaration));
        self.names.insert(wording, name.to_string());
        name
    }

    /// `Trait::lend(value, socket)`. The wording can use `{Key}` and `{Port}`.
    pub fn fits(&mut self, claim: &str, span: Span, wording: Wording) -> Ident {
        self.named(claim, span, wording, |name| {
            quote_spanned! {at(span)=>
                trait #name<Key: ?::core::marker::Sized, Port: ?::core::marker::Sized>: ::core::marker::Sized {
                    fn lend<'a, N>(value: __j::Lent<'a, Key>, socket: &mut __j::Socket<'a, N, Self, Port>);
                }
                #[diagnostic::do_not_recommend]
                impl<F: __j::Fit<K, P>, K: ?::core::marker::Sized, P: ?::core::marker::Sized> #name<K, P> for F {
                    #[inline(always)]
                    fn lend<'a, N>(value: __j::Lent<'a, K>, socket: &mut __j::Socket<'a, N, F, P>) {
                        socket.lent = F::fit(value);
                    }
                }
            }
        })
    }

    /// `Trait::<IS_SOUND>::check(kind)`, for a use of a key that is wrong for an `Option` unless it is sound.
    pub fn usable(&mut self, claim: &str, span: Span, wording: Wording) -> Ident {
        self.named(claim, span, wording, |name| {
            quote_spanned! {at(span)=>
                trait #name<const IS_SOUND: ::core::primitive::bool> {
                    #[inline(always)]
                    fn check(_: __j::PhantomData<Self>) {}
                }
                #[diagnostic::do_not_recommend]
                impl<G: __j::Usable<__SECOND>, const __SECOND: ::core::primitive::bool> #name<__SECOND> for G {}
            }
        })
    }

    /// `Trait::<FIRST, SECOND>::check(when)`, for a key that may be reset or set by a signal. `rule` is
    /// the trait that decides.
    pub fn suits(&mut self, rule: &str, claim: &str, span: Span, wording: Wording) -> Ident {
        let rule = Ident::new(rule, at(span));
        self.named(claim, span, wording, |name| {
            quote_spanned! {at(span)=>
                trait #name<const __FIRST: ::core::primitive::bool, const __SECOND: ::core::primitive::bool> {
                    #[inline(always)]
                    fn check(_: __j::PhantomData<Self>) {}
                }
                #[diagnostic::do_not_recommend]
                impl<W: __j::#rule<__FIRST, __SECOND>, const __FIRST: ::core::primitive::bool, const __SECOND: ::core::primitive::bool> #name<__FIRST, __SECOND> for W {}
            }
        })
    }

    /// `Trait::put(slot, result, ())`. The wording can use `{Value}` and `{Key}`.
    ///
    /// `Self` comes last, so that rustc knows both types before it picks the impl. The impl goes
    /// through `__Same`, or rustc would offer it as a near miss.
    pub fn stores(&mut self, claim: &str, span: Span, wording: Wording) -> Ident {
        if !std::mem::replace(&mut self.has_same, true) {
            self.items.extend(quote! {
                trait __Same<V, K> {
                    fn same(value: V) -> K;
                }
                impl<T> __Same<T, T> for () {
                    #[inline(always)]
                    fn same(value: T) -> T {
                        value
                    }
                }
            });
        }
        self.named(claim, span, wording, |name| {
            quote_spanned! {at(span)=>
                trait #name<Value, Key> {
                    fn put<G, K>(slot: __j::Slot<'_, G, K>, value: Value, _: Self) -> ::core::primitive::bool
                    where
                        G: __j::Takes<K, Value = Key>;
                }
                #[diagnostic::do_not_recommend]
                impl<S: __Same<Value, Key>, Value, Key> #name<Value, Key> for S {
                    #[inline(always)]
                    fn put<G, K>(slot: __j::Slot<'_, G, K>, value: Value, _: S) -> ::core::primitive::bool
                    where
                        G: __j::Takes<K, Value = Key>,
                    {
                        slot.put(S::same(value))
                    }
                }
            }
        })
    }

    /// `Trait::bind(socket)`, for the constant `None`.
    pub fn accepts_none(&mut self, claim: &str, span: Span, wording: Wording) -> Ident {
        self.named(claim, span, wording, |name| {
            quote_spanned! {at(span)=>
                trait #name {
                    fn bind(socket: &mut Self);
                }
                #[diagnostic::do_not_recommend]
                impl<S: __j::AcceptsNone> #name for S {
                    #[inline(always)]
                    fn bind(socket: &mut S) {
                        __j::AcceptsNone::bind_none(socket);
                    }
                }
            }
        })
    }

    /// `Trait::verdict(result)`. The wording can use `{Self}`.
    pub fn verdict(&mut self, claim: &str, span: Span, wording: Wording) -> Ident {
        self.named(claim, span, wording, |name| {
            quote_spanned! {at(span)=>
                trait #name {
                    fn __verdict(self) -> __j::Result<(), __j::Stop>;
                }
                #[diagnostic::do_not_recommend]
                impl<V: __j::Verdict> #name for V {
                    #[inline(always)]
                    fn __verdict(self) -> __j::Result<(), __j::Stop> {
                        __j::Verdict::verdict(self)
                    }
                }
            }
        })
    }

    /// `Trait::<Port>::pass(state)`, which gives the state back if it has the key with this `digest`. If it does
    /// not, or `Port` is an error, the result has no type, and so rustc does not report a missing field too.
    pub fn has_key(&mut self, claim: &str, span: Span, wording: Wording, digest: u64) -> Ident {
        self.named(claim, span, wording, |name| {
            quote_spanned! {at(span)=>
                trait #name<Port> {
                    type Same;
                    fn pass(state: &mut Self) -> &mut Self::Same;
                }
                #[diagnostic::do_not_recommend]
                impl<S: __j::HasKey<#digest>, Port> #name<Port> for S {
                    type Same = S::Same;
                    #[inline(always)]
                    fn pass(state: &mut S) -> &mut S::Same {
                        __j::HasKey::<#digest>::same(state)
                    }
                }
            }
        })
    }
}
