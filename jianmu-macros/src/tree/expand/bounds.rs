//! Checks on types, each through a trait of its own, so that its message can name node, port and key.

use std::collections::HashMap;

use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};

use crate::tokens::{Wording, at};

#[derive(Default)]
pub struct Bounds {
    numbers: HashMap<Wording, usize>,
    items: TokenStream,
}

impl Bounds {
    pub fn into_items(self) -> TokenStream {
        self.items
    }

    /// The name of the trait that has this wording; `declare` gives what follows the attribute.
    fn named(
        &mut self,
        stem: &str,
        span: Span,
        wording: Wording,
        declare: impl FnOnce(&Ident) -> TokenStream,
    ) -> Ident {
        let next = self.numbers.len();
        let number = *self.numbers.entry(wording.clone()).or_insert(next);
        let name = format_ident!("{stem}{number}", span = at(span));
        if number == next {
            let declaration = declare(&name);
            self.items.extend(quote!(#wording #declaration));
        }
        name
    }

    /// `Trait::lend(value, socket)`. The wording can use `{Key}` and `{Port}`.
    pub fn fits(&mut self, span: Span, wording: Wording) -> Ident {
        self.named("FitsPort", span, wording, |name| {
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

    /// `Trait::check(kind, need)`, for a key that nothing has certainly written.
    pub fn readable(&mut self, span: Span, wording: Wording) -> Ident {
        self.named("Written", span, wording, |name| {
            quote_spanned! {at(span)=>
                trait #name<N> {
                    #[inline(always)]
                    fn check(_: __j::PhantomData<Self>, _: __j::PhantomData<N>) {}
                }
                #[diagnostic::do_not_recommend]
                impl<G: __j::AlwaysReadable<N>, N> #name<N> for G {}
            }
        })
    }

    /// `Trait::same((), result)`. The wording can use `{Value}` and `{Key}`.
    pub fn stores(&mut self, span: Span, wording: Wording) -> Ident {
        self.named("FitsKey", span, wording, |name| {
            quote_spanned! {at(span)=>
                trait #name<Value, Key> {
                    fn same(self, value: Value) -> Key;
                }
                #[diagnostic::do_not_recommend]
                impl<T> #name<T, T> for () {
                    #[inline(always)]
                    fn same(self, value: T) -> T {
                        value
                    }
                }
            }
        })
    }

    /// `Trait::verdict(result)`. The wording can use `{Self}`.
    pub fn verdict(&mut self, span: Span, wording: Wording) -> Ident {
        self.named("NeedsNoKey", span, wording, |name| {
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

    /// `Trait::check(outcome)`, for a probe.
    pub fn found(&mut self, span: Span, wording: Wording) -> Ident {
        self.named("KeyOfState", span, wording, |name| {
            quote_spanned! {at(span)=>
                trait #name: ::core::marker::Sized {
                    #[inline(always)]
                    fn check(self) {}
                }
                #[diagnostic::do_not_recommend]
                impl #name for __j::Found {}
            }
        })
    }
}
