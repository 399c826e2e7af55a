//! Hands what is known of each key on to rustc, which knows the keys' types and the ports'.

use std::collections::BTreeSet;

use quote::quote;
use syn::spanned::Spanned;

use super::Checker;
use super::lower::Lowered;
use crate::function::types::{Need, is_unit};
use crate::rules::flow::{Fact, follow};
use crate::tokens::refuse_if;
use crate::tree::ast::{Kind, Mode, RETURN, Use};
use crate::tree::scope::{Root, Scope};

impl Checker<'_> {
    pub(super) fn flow(&mut self, tree: &mut Lowered<'_>) {
        let result = tree.outline.number(RETURN);
        let found = follow(&tree.outline, usize::MAX, &[], &[result]);
        for (used, facts) in tree.uses.iter().zip(&found.uses) {
            self.record(tree, used, facts);
        }
        if let Scope::Subtree(function, _) = self.scope
            && !is_unit(&function.output)
            && !found.wanted[0].written
        {
            let advice = "every way to succeed must pass a node with `-> return`";
            self.errors.add(
                function.output.span(),
                format!("`{}` can succeed without a result: {advice}", function.ident()),
            );
        }
    }

    fn record(&mut self, tree: &Lowered<'_>, used: &Use<'_>, facts: &[Fact]) {
        let key = used.key;
        let written: Vec<_> = facts.iter().map(|fact| fact.written).collect();
        let needed = match (used.mode, &used.node.kind) {
            (Mode::Look, _) => 0,
            (Mode::Store, _) => key.fields.len(),
            (_, Kind::Match(switch)) if switch.is_on_option() => key.fields.len(),
            _ => key.fields.len() + 1,
        };
        for (depth, fact) in facts.iter().enumerate().take(needed) {
            self.refuse_if_cleared(tree, used, depth, &fact.clearers);
        }
        if let Some(Root::Port(_, port)) = self.scope.find(&key.root)
            && (used.mode, port.ty.need, needed, written[0])
                == (Mode::Store, Need::Optional, 0, false)
        {
            let advice =
                format!("test it with `has({key})` first, or declare the port as `&mut Option<…>`");
            self.errors.add(
                key.span(),
                format!(
                    "the port `{key}` may be absent, and then `{}` has nowhere to write; {advice}",
                    used.node.name()
                ),
            );
        }
        self.findings.written.insert(key, written);
    }

    fn refuse_if_cleared(
        &mut self,
        tree: &Lowered<'_>,
        used: &Use<'_>,
        depth: usize,
        clearers: &[usize],
    ) {
        let aliases = self.aliases;
        let mut seen = BTreeSet::new();
        for (call, port) in clearers.iter().filter_map(|clearer| tree.uses[*clearer].port) {
            if !seen.insert((aliases.of(call), port)) {
                continue;
            }
            let (key, reader) = (used.key.prefix(depth), used.node.name());
            let clearer = aliases.port(call, port);
            let mistake = match used.port.map(|(call, port)| aliases.port(call, port)) {
                Some(reader) if depth == used.key.fields.len() => {
                    quote!(#clearer.clears && !#reader.optional)
                }
                _ => quote!(#clearer.clears),
            };
            let message = format!(
                "`{}` may have cleared `{key}`, through its port `{port}: &mut Option<…>`, when `{reader}` reads it; test it with `has({key})` in between",
                call.name()
            );
            self.findings.items.extend(refuse_if(used.key.span(), &mistake, &message));
        }
    }
}
