//! `for_each`, over a call that is lent each item, or over a tree that gets a copy of it.

use proc_macro2::{Ident, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;

use super::Expander;
use super::call::{Wired, require_unchanged, wire};
use super::keys::{Need, Visit, absent};
use crate::tokens::at;
use crate::tree::ast::{
    Amount, Body, Call, ForEach, Key, Node, OnFailure, Output, SlotKind, Source,
};

/// What differs between the two kinds of body.
struct Parts {
    /// Statements that come before the `for_each` is made.
    before: TokenStream,
    /// The function that makes a copy of the body, and the closure that takes the list.
    make: TokenStream,
    take_list: TokenStream,
    constants: TokenStream,
    /// The body of the closure that ticks one item. It gives the item's result.
    work: TokenStream,
    /// Whether the items are always copied, and whether the list can change while they run.
    needs_copies: bool,
    can_change: TokenStream,
}

impl Expander<'_> {
    pub(super) fn for_each(&mut self, each: &ForEach) -> TokenStream {
        let ForEach { list, limit, on_failure, output, call_id, .. } = each;
        let (span, text, constructors) =
            (at(list.span()), list.to_string(), self.scope.constructors());
        let take = quote_spanned!(span=> if let __j::Some(__list) = __slot.value().get() {
            __j::Collection(__list).__take(__snapshot);
            return __j::Ok(());
        });
        let (take, absent) =
            (self.visit(&[Visit::new(list, "for_each", Need::Value, take)], None), absent(list));
        let take = self.scope.with_keys(&quote_spanned!(span=> #take #absent));
        let take_list = quote_spanned!(span=> |__state, __snapshot| #take);
        let source = match &each.body {
            Body::Call(call) => format!("this `for_each` of `{}` gives", call.name()),
            Body::Tree(..) => "this `for_each` gives".into(),
        };
        let store = match output.keys().next() {
            Some(_) => self.store(output, &source, "for_each"),
            None => quote!(__j::Ok(())),
        };
        let Parts { before, make, take_list, constants, work, needs_copies, can_change } =
            match &each.body {
                Body::Call(call) => self.over_call(each, call, take_list),
                Body::Tree(body, result) => {
                    self.over_tree(each, (body, result.as_ref()), &take_list, &store)
                }
            };
        let guard = require_unchanged(&each.overwritten());
        let store = self.scope.with_keys(&quote!(#guard #store));
        let wires =
            [wire("", list, false)].into_iter().chain(output.keys().map(|key| wire("", key, true)));
        let stored_as = output.keys().next().map(Key::to_string).unwrap_or_default();
        let limit_span =
            if let Some(Amount::Fixed(limit)) = limit { at(limit.span()) } else { span };
        let limit = self.count(limit.as_ref(), limit_span);
        let copier = Ident::new(if needs_copies { "needed_copier" } else { "__copier" }, span);
        let on_failure = match on_failure {
            OnFailure::Fail => quote!(Fail),
            OnFailure::Skip => quote!(Skip),
            OnFailure::Keep => quote!(Keep(__j::Err)),
        };
        quote_spanned! {span=> {
            #before
            #constructors for_each(
                __j::Plan { wires: &[#(#wires),*], call_id: #call_id, limit: #limit, can_change: #can_change, on_failure: __j::OnFailure::#on_failure },
                #make,
                #constants,
                #take_list,
                |__state, (__snapshot, __index), __leaf, __constants, __id, __tick| #work,
                |__state, __value, __tick| #store,
                |__items, __results| {
                    let codec = __items.list().__codec(#text);
                    let digest = __items.digester(|__item| {
                        __j::Digestible(__j::Some(__item)).__identity()
                            .or_else(|| __j::Printable(__item).__digest())
                            .or_else(|| __j::Displayable(__j::Some(__item)).__identity())
                    });
                    let fields = __items.splitter(|__item| __j::Digestible(__j::Some(__item)).__fields());
                    (__j::ItemTraits { codec, digest, fields, copy: __items.#copier() }, __results.__codec(#stored_as))
                },
            )
        }}
    }

    fn over_call(&mut self, each: &ForEach, call: &Call, take_list: TokenStream) -> Parts {
        let (list, span, text) = (&each.list, at(each.list.span()), each.list.to_string());
        // A body that writes may be lent the list, or a key around it, so it always works on the copy.
        let writes = call.bindings.iter().any(|binding| matches!(binding.source, Source::Write(_)));
        let pick = (!writes).then(|| {
            let pick = quote_spanned!(span=> if let __j::Some(__list) = __slot.value().get() {
                __item = __j::Some(__j::Collection(__list).__item((__snapshot, __index), #text)?);
            });
            let pick = self.visit(&[Visit::new(list, "for_each", Need::Unchecked, pick)], None);
            quote_spanned!(span=> if __item.is_none() { #pick })
        });
        let Wired { make, constants, first, lend } = self.wired(call, Some(&each.item));
        let finish = match (&each.output, each.output.keys().next()) {
            (_, Some(_)) if each.on_failure == OnFailure::Keep => {
                quote!(__step.value().map(__j::Ok))
            }
            (_, Some(_)) => quote!(__step.value()),
            (Output::Verdict, _) => self.without_key(call),
            _ => quote!(__step.unused_value().map(::core::mem::drop)),
        };
        let (step, absent) = (super::call::step(call, &lend), absent(list));
        let work = self.scope.with_keys(&quote_spanned! {span=>
            #first
            #[allow(unused_mut)]
            let mut __item = __snapshot.copy(__index);
            #pick
            let __j::Some(__item) = __item else { return #absent };
            // Settles the item's type, or rustc would guess one after refusing the list.
            {
                trait __Settled { fn __settled(&self) {} }
                impl<T> __Settled for T {}
                __item.__settled();
            }
            #step
            #finish
        });
        let (meta, has_verdict) = (self.aliases.meta(call), each.has_verdict());
        let can_change = quote!(#writes || #meta.can_wait.applies(#has_verdict));
        Parts {
            before: TokenStream::new(),
            make,
            take_list,
            constants,
            work,
            needs_copies: writes,
            can_change,
        }
    }

    fn over_tree(
        &mut self,
        each: &ForEach,
        (body, result): (&Node, Option<&Key>),
        take_list: &TokenStream,
        store: &TokenStream,
    ) -> Parts {
        let (span, text) = (at(each.list.span()), each.list.to_string());
        let slot = |key: &Key| key.slot.map(|slot| self.scope.slot_in_state(slot));
        let item = body.owned.iter().find(|key| key.has_slot(SlotKind::Item)).and_then(slot);
        let value = match (result.and_then(slot), each.output.keys().next()) {
            (Some(result), Some(_)) if each.on_failure == OnFailure::Keep => {
                quote!(__j::required(#result.take()).map(__j::Ok::<_, __j::Failure>))
            }
            (Some(result), Some(_)) => quote!(__j::required(#result.take())),
            _ => quote!(__j::Ok(())),
        };
        // This closure never runs. It settles the type of an item's result, which a generic node in the body takes.
        let settle_result = result.and(each.output.keys().next()).map(|_| {
            let store = self.scope.with_keys(store);
            quote!(let _ = __scope.inline("", &[], |__state, __tick| { let __value = ::std::vec![#value?]; #store });)
        });
        let is_outermost = self.hoisted.is_none();
        self.hoisted.get_or_insert_default();
        let tree = self.node(body).tokens;
        let hoisted = self.hoisted.take_if(|_| is_outermost).unwrap_or_default();
        Parts {
            // The list comes first, since it settles the type of the item.
            before: quote_spanned! {span=>
                #(#hoisted)*
                let __take_list = __scope.lister(|__state| &mut #item, #take_list);
                #settle_result
                let __make = __j::copies_of(move || __scope.body(#tree));
            },
            make: quote!(__make),
            take_list: quote!(__take_list),
            constants: quote!(()),
            work: quote_spanned! {span=> {
                if !__leaf.has_item() {
                    let __item = __j::Stop::if_none(__snapshot.copy(__index), __j::Reason::ListChanged(#text))?;
                    __j::Computed(__item).__keep(&mut #item);
                }
                __leaf.step(__state, __tick)?;
                #value
            }},
            needs_copies: true,
            can_change: quote!(true),
        }
    }
}
