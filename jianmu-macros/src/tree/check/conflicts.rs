//! Reports races as errors, and the mistakes of guards as `const` items.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use super::Checker;
use super::lower::Lowered;
use super::waiting::Metas;
use crate::rules::conflicts::{Conflict, find};
use crate::tokens::refuse_if;

impl Checker<'_> {
    pub(super) fn conflicts(&mut self, tree: &Lowered<'_>) {
        let metas = Metas { tree, aliases: self.aliases };
        let sharing =
            |key: &str, composite: &str| format!("`#[shared({key})] {composite} {{ … }}`");
        find(&tree.outline, &metas, &sharing, &mut |conflict| self.conflict(tree, conflict));
    }

    fn conflict(&mut self, tree: &Lowered<'_>, conflict: Conflict<TokenStream>) {
        match conflict {
            Conflict::Race { uses, message } => {
                let keys = uses.map(|used| tree.uses[used].key);
                self.errors.add(keys[0].span(), message);
                // That a racing read may come before the write is the same mistake.
                for key in keys {
                    self.findings.written.insert(key, vec![true; key.fields.len() + 1]);
                }
            }
            Conflict::Restarts { waits, guards } => {
                let last_waiter = format_ident!("LAST_WAITER");
                let checks = guards.iter().filter_map(|guard| {
                    let (call, child, is_async) =
                        (tree.nodes[guard.node].call()?, guard.child, &guard.is_async);
                    Some(refuse_if(
                        call.span(),
                        &quote!(#is_async && #child < #last_waiter),
                        &guard.message,
                    ))
                });
                self.findings.items.extend(quote! {
                    const _: () = {
                        #[allow(dead_code)]
                        const #last_waiter: ::core::primitive::usize = __j::last_true(&[#(#waits),*]);
                        #(#checks)*
                    };
                });
            }
            Conflict::LostWrite { writer, when, message } => {
                self.findings.items.extend(refuse_if(
                    tree.uses[writer].key.span(),
                    &when,
                    &message,
                ));
            }
        }
    }
}
