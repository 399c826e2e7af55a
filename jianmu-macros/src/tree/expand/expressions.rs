//! Expressions over keys, and assignments.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;

use super::Expander;
use super::call::{constant_wire, wire};
use super::keys::{Need, Visit, absent};
use crate::function::types::Need as PortNeed;
use crate::tokens::{Wording, at, name};
use crate::tree::ast::{Expression, Key, Mode, Node, Output};
use crate::tree::scope::Root;

/// The wires of the keys that `expressions` read, once each.
pub(super) fn read_wires<'e>(
    expressions: impl IntoIterator<Item = &'e Expression>,
) -> Vec<TokenStream> {
    let mut keys: Vec<&Key> = Vec::new();
    for (key, _) in expressions.into_iter().flat_map(|expression| &expression.keys) {
        if keys.iter().all(|other| other.stored_name() != key.stored_name()) {
            keys.push(key);
        }
    }
    keys.into_iter().map(|key| wire("", key, false)).collect()
}

impl Expander<'_> {
    /// Statements that come before any key is borrowed. A name in an expression may be a Rust variable by mistake.
    pub(super) fn require_keys<'e>(
        &mut self,
        expressions: impl IntoIterator<Item = &'e Expression>,
    ) -> TokenStream {
        let keys = expressions.into_iter().flat_map(|expression| &expression.keys);
        let require = |(key, _): &(Key, Mode)| {
            let root = name(&key.root);
            self.require_key(key, &quote!(()), |state| Wording {
                message: format!("`{root}` is not a key of `{state}`"),
                label: "a name in an expression is a key".into(),
                note: format!("if `{root}` is a Rust variable, write `{{{{ {root} }}}}`; if it is meant as a key, check its spelling, or add it to `{state}`"),
            })
        };
        keys.map(require).collect()
    }

    /// The statements that borrow the keys of `expression`. They return an error if one is absent.
    pub(super) fn borrow_keys(&mut self, expression: &Expression, visitor: &str) -> TokenStream {
        let borrow = |(index, (key, mode)): (usize, &(Key, Mode))| {
            let (span, absent) = (at(key.span()), absent(key));
            let variable = format_ident!("__key{index}", span = span);
            let is_optional_port = key.fields.is_empty()
                && matches!(self.scope.find(key), Some(Root::Port(_, port)) if port.ty.need == PortNeed::Optional);
            let (need, value) = match mode {
                Mode::Peek if !is_optional_port => (
                    Need::Parents,
                    quote_spanned!(span=> __slot.value_for(__j::PhantomData::<__j::Whole>)),
                ),
                Mode::Peek => (Need::Parents, quote_spanned!(span=> __slot.value())),
                _ => (Need::Value, quote_spanned!(span=> __slot.value())),
            };
            let visit = self.visit(
                &[Visit::new(key, visitor, need, quote_spanned!(span=> __found = #value.get();))],
                None,
            );
            let found = match mode {
                Mode::Peek if is_optional_port => quote_spanned!(span=> &__found),
                _ => {
                    quote_spanned!(span=> match __found { __j::Some(__value) => __value, __j::None => return #absent })
                }
            };
            quote_spanned! {span=>
                #[allow(unused_assignments)]
                let mut __found = __j::None;
                #visit
                let #variable = #found;
            }
        };
        expression.keys.iter().enumerate().map(borrow).collect()
    }

    /// A statement that keeps the value of `expression` in the slot of `key`.
    pub(super) fn keep(
        &mut self,
        expression: &Expression,
        key: &Key,
        visitor: &str,
    ) -> TokenStream {
        let (keys, rust) = (self.borrow_keys(expression, visitor), &expression.rust);
        let (slot, borrow) =
            (key.slot.map(|slot| self.scope.slot(slot)), expression.is_place.then(|| quote!(&)));
        quote_spanned!(at(expression.tokens.span())=> { #keys __j::Computed(#borrow #rust).__keep(&mut #slot); })
    }

    pub(super) fn assignment(&mut self, key: &Key, value: &Expression, node: &Node) -> TokenStream {
        let (span, constructors, rust) =
            (at(value.tokens.span()), self.scope.constructors(), &value.rust);
        let (first, keys) = (self.require_keys([value]), self.borrow_keys(value, &node.name()));
        let rust = if value.is_place {
            quote_spanned!(span=> __j::ToOwned::to_owned(&#rust))
        } else {
            quote!(#rust)
        };
        let may_be_option =
            key.fields.is_empty() && key.slot.is_some_and(|slot| self.scope.is_untyped_let(slot));
        let check = may_be_option
            .then(|| quote_spanned!(span=> __j::Computed(&__value).__refuse_option();));
        let store =
            self.store_in(&[Some(key)], &Output::Verdict, "this value is", "the assignment");
        let wires = read_wires([value])
            .into_iter()
            .chain([constant_wire("value", &value.tokens), wire("", key, true)]);
        let body = self
            .scope
            .with_keys(&quote_spanned!(span=> #first #keys let __value = #rust; #check #store));
        quote_spanned!(span=> #constructors inline("set", &[#(#wires),*], move |__state, __tick| #body))
    }
}
