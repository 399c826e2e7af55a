//! What becomes of a node's result: it is stored in keys, dropped, or taken as a verdict.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};

use super::Expander;
use super::keys::{Need, Visit};
use crate::function::types::Need as PortNeed;
use crate::tokens::{Wording, at};
use crate::tree::ast::{Call, Fields, Key, Output, RETURN};
use crate::tree::scope::Root;

impl Expander<'_> {
    /// The end of a closure whose `__step` goes to no key.
    pub(super) fn without_key(&mut self, call: &Call) -> TokenStream {
        let span = at(call.span());
        if !matches!(call.output, Output::Verdict) {
            return quote_spanned!(span=> __step.unused_value().map(::core::mem::drop));
        }
        let wording = Wording {
            message: format!("`{}` returns `{{Self}}`, and nothing takes it", call.name()),
            label: "its result goes nowhere".into(),
            note: "store it with `-> key`, or drop it with `-> _`; only `()`, `bool` and `Status` stand without `->`".into(),
        };
        let bound = self.bounds.verdict(
            &format!("result of {} needs no key", call.name()),
            call.span(),
            wording,
        );
        quote_spanned!(span=> let __value = __step.unused_value()?; #bound::__verdict(__value))
    }

    /// The end of a closure that stores `__value`. A message says that `source` gives it.
    pub(super) fn store(&mut self, output: &Output, source: &str, node: &str) -> TokenStream {
        let targets = match output {
            Output::Parts(_, targets, _) => targets.iter().map(Option::as_ref).collect(),
            _ => vec![output.keys().next()],
        };
        self.store_in(&targets, output, source, node)
    }

    /// The same, given the key for each part of `__value`. Only `Output::Parts` has more than one.
    pub(super) fn store_in(
        &mut self,
        targets: &[Option<&Key>],
        output: &Output,
        source: &str,
        node: &str,
    ) -> TokenStream {
        let parts = (0..targets.len()).map(|index| format_ident!("__value{index}"));
        let mut statements = match output {
            Output::Parts(span, _, None) => {
                quote_spanned!(at(*span)=> let (#(#parts,)*) = __value;)
            }
            Output::Parts(span, _, Some(fields)) => {
                let Fields { path, members, rest } = &**fields;
                quote_spanned!(at(*span)=> let #path { #(#members: #parts,)* #rest } = __value;)
            }
            _ => quote!(let __value0 = __value;),
        };
        for (index, key) in targets.iter().copied().enumerate() {
            let Some(key) = key else { continue };
            let (span, text) = (at(key.span()), key.to_string());
            let part = if matches!(output, Output::Parts(..)) { " here" } else { "" };
            let (target, note) = if text == RETURN {
                (
                    if key.slot.is_some() {
                        "the result of an item is"
                    } else {
                        "the subtree returns"
                    }
                    .to_owned(),
                    "return another node's result, or change one of the types",
                )
            } else {
                (
                    format!("the key `{key}` holds"),
                    match output {
                        Output::Verdict => "convert the value, or change the key's type",
                        _ => {
                            "store it in another key, or change one of the types; if it returns nothing, remove the `->`"
                        }
                    },
                )
            };
            let wording = Wording {
                message: format!("{source} `{{Value}}`{part}, but {target} `{{Key}}`"),
                label: "expected `{Key}`, found `{Value}`".into(),
                note: note.into(),
            };
            let (bound, value) = (
                self.bounds.stores(&format!("result of {node} fits {key}"), key.span(), wording),
                format_ident!("__value{index}", span = span),
            );
            let put = quote_spanned!(span=> __stored = #bound::put(__slot, #value, ()););
            let is_optional_port = matches!(self.scope.find(key), Some(Root::Port(_, port)) if port.ty.need == PortNeed::Optional);
            let need =
                if is_optional_port && key.fields.is_empty() { Need::Value } else { Need::Parents };
            let visit =
                self.visit(&[Visit { mutable: true, ..Visit::new(key, node, need, put) }], None);
            statements.extend(quote_spanned! {span=>
                #[allow(unused_assignments)]
                let mut __stored = false;
                #visit
                __j::Stop::unless(__stored, __j::Reason::AbsentKey(#text))?;
            });
        }
        quote!(__j::begin_storing(__tick)?; #statements __j::Ok(()))
    }
}
