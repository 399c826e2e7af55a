//! Each node by itself: its names exist, its ports are all bound, once, and in the right way.

use std::collections::{BTreeSet, HashSet};

use proc_macro2::Ident;
use quote::{format_ident, quote, quote_spanned};
use syn::Expr;

use super::Checker;
use crate::errors::suggest;
use crate::function::types::Access;
use crate::tokens::{at, name, refuse_if, refuse_missing};
use crate::tree::ast::{Binding, Call, Kind, Mode, Node, Predicate, RETURN, SlotKind, Source, Use};
use crate::tree::scope::{Root, Scope};

impl Checker<'_> {
    pub(super) fn names(&mut self, root: &Node) {
        self.declarations();
        let mut stored = HashSet::new();
        for node in root.descendants() {
            let before = self.errors.count();
            let uses = node.own_uses();
            for (index, used) in uses.iter().enumerate() {
                self.key_exists(used);
                self.no_overlap(used, &uses[..index]);
            }
            for predicate in node.predicates() {
                self.predicate(predicate);
            }
            if let Some(call) = node.call() {
                self.ports(call);
                self.keys_as_values(call, &stored);
                self.child(call);
            }
            stored.extend(
                uses.iter()
                    .filter(|used| used.mode == Mode::Store && used.key.slot.is_none())
                    .map(|used| used.key.to_string()),
            );
            if self.errors.count() > before {
                self.findings.refused.insert(node);
            }
            self.shared_keys(node);
            self.sibling_ids(node);
        }
    }

    fn declarations(&self) {
        let Scope::Subtree(function, locals, _) = self.scope else { return };
        let mut seen: HashSet<_> = function.ports().map(|port| name(&port.ident)).collect();
        for local in locals.iter().filter(|local| !seen.insert(name(&local.ident))) {
            self.errors.add(
                local.ident.span(),
                format!("`{}` already has a key `{}`; rename one", function.ident(), local.ident),
            );
        }
    }

    fn key_exists(&self, used: &Use<'_>) {
        let (root, node) = (name(&used.key.root), used.node.name());
        let message = match (self.scope.find(used.key), self.scope) {
            (None, Scope::Root(_, _)) => {
                "`-> return` gives a `#[subtree]` its result; a root tree stores results in keys"
                    .into()
            }
            (None, Scope::Subtree(function, _, _)) if root == RETURN => {
                format!(
                    "`{0}` declares no result, so `{node}` cannot give it one; add `-> Type` to `fn {0}`",
                    function.ident()
                )
            }
            (None, Scope::Subtree(function, locals, _)) => {
                let keys: Vec<_> = function
                    .ports()
                    .map(|port| &port.ident)
                    .chain(locals.iter().map(|local| &local.ident))
                    .map(name)
                    .collect();
                let (user, advice) = match used.port {
                    Some((call, port)) if used.mode == Mode::Read => (
                        format!("port `{port}` of `{}`", call.name()),
                        format!(
                            "add a parameter `{root}: &Type` to it, or to pass a Rust value, write `{port} = {root}`"
                        ),
                    ),
                    _ if used.is_in_expression => (
                        format!("`{node}`"),
                        format!(
                            "add a parameter `{root}: &Type` to it, or for a Rust variable, write `{{ {root} }}`"
                        ),
                    ),
                    _ => (
                        format!("`{node}`"),
                        format!(
                            "for a key of its caller's, add a parameter `{root}: &mut Type`; for a private key, write `let {root}: Type;` at the top of the tree"
                        ),
                    ),
                };
                format!(
                    "{user} uses `{root}`, which is not a key of the subtree `{}`; {}\n{advice}",
                    function.ident(),
                    suggest(&root, &keys, "keys")
                )
            }
            (Some(Root::Port(_, port)), Scope::Subtree(function, _, _))
                if used.writes() && port.ty.access != Access::Write =>
            {
                format!(
                    "`{node}` writes `{}`, but the subtree `{}` only reads its port `{root}`; declare that as `{root}: &mut …`",
                    used.key,
                    function.ident()
                )
            }
            (Some(Root::Slot(slot)), _)
                if used.writes() && matches!(slot.kind, SlotKind::Binding | SlotKind::Item) =>
            {
                format!(
                    "`{node}` writes `{}`, which is a copy, so the write would be lost; write to a key of the state, or to a `let`",
                    used.key
                )
            }
            _ => return,
        };
        self.errors.add(used.key.span(), message);
    }

    /// A node cannot be lent one key twice if it writes it, nor store two results in one.
    fn no_overlap(&self, used: &Use<'_>, earlier: &[Use<'_>]) {
        let clashes =
            |other: &&Use<'_>| used.mode.excludes(other.mode) && other.key.overlaps(used.key);
        // A list is copied, and an expression is worked out, before any key is lent.
        if !used.writes() && used.port.is_none() {
            return;
        }
        let Some(other) = earlier.iter().find(clashes) else { return };
        let (node, key) =
            (used.node.name(), if used.key.contains(other.key) { other.key } else { used.key });
        match (other.port, used.port) {
            (Some((_, first)), Some((_, second))) if first == second => {}
            (Some((_, first)), Some((_, second))) => self.errors.add(
                used.key.span(),
                format!("ports `{first}` and `{second}` of `{node}` both get `{key}`, and one of them is `&mut`; lend the key to one port only"),
            ),
            _ => self.errors.add(used.key.span(), format!("`{node}` stores two results in `{key}`; give each its own key, or drop one with `_`")),
        }
    }

    fn predicate(&self, predicate: &Predicate) {
        if let (Scope::Subtree(..), Some(span)) = (self.scope, predicate.whole_use) {
            self.errors.add(span, "a subtree has no state struct to pass around; name the keys one by one, as in `|s| s.count > 3`");
        }
    }

    fn ports(&mut self, call: &Call) {
        let given = Vec::from_iter(call.bindings.iter().map(|binding| name(&binding.port)));
        for (index, binding) in call.bindings.iter().enumerate() {
            if given[..index].contains(&given[index]) {
                let message = format!(
                    "port `{}` of `{}` is bound twice; remove one",
                    given[index],
                    call.name()
                );
                self.errors.add(binding.port.span(), message);
            }
            let checked = self.binding(call, binding, &given);
            self.findings.ports.insert(&binding.port, checked);
        }
        let alias = self.aliases.of(call);
        if call.complete && self.counted.insert(format!("{alias} {given:?}")) {
            self.findings.items.extend(refuse_missing(call.span(), &alias, &given, false));
        }
    }

    /// A call has a child in braces if its subtree takes one, and only then.
    fn child(&mut self, call: &Call) {
        let (meta, name, has_child) = (self.aliases.meta(call), call.name(), call.child.is_some());
        let message = match has_child {
            true => format!(
                "`{name}` takes no child: to run both, write `sequence {{ {name}(…), child() }}`; a `#[subtree]` takes a child by a parameter such as `body: impl Node`"
            ),
            false => format!("`{name}` needs its child in braces: `{name}(…) {{ child() }}`"),
        };
        if self.counted.insert(format!("{} {has_child}", self.aliases.of(call))) {
            self.findings.items.extend(refuse_if(
                call.span(),
                &quote!(#meta.takes_child() != #has_child),
                &message,
            ));
        }
    }

    /// The type of the node's ports, which is an error if this one does not exist or is bound in the wrong way.
    /// Calls that bind a port alike share it, so a mistake that is made twice is reported once.
    fn binding(
        &mut self,
        call: &Call,
        Binding { port, source }: &Binding,
        given: &[String],
    ) -> Ident {
        let (alias, port_name) = (self.aliases.of(call), name(port));
        let (way, key) = match source {
            Source::Read(key) => ("Read", Some(key.to_string())),
            Source::Write(key) => ("Write", Some(key.to_string())),
            Source::Constant(_) | Source::Expression(..) => ("Constant", None),
        };
        let number = self.bindings.len();
        let checked = self.bindings.entry(format!("{alias} {port_name} {way}")).or_insert_with(|| {
            let span = at(port.span());
            let checked = format_ident!("port_{port_name}_of_{}_{number}", call.name(), span = span);
            let (way, key) = (Ident::new(way, span), key.map(|key| quote!((#key))));
            self.findings.items.extend(quote_spanned! {span=>
                #[allow(non_camel_case_types, dead_code)]
                type #checked = __j::CheckedPorts<#alias, {
                    match #alias::__META.misbound(#port_name, __j::rules::Binding::#way #key, &[#(#given),*]) {
                        __j::Some(text) => ::core::panic!("{}", text.as_str()),
                        __j::None => true,
                    }
                }>;
            });
            checked
        });
        checked.clone()
    }

    /// After `=`, the name of a key that an earlier node has `stored` is nearly always a slip.
    fn keys_as_values(&self, call: &Call, stored: &HashSet<String>) {
        for Binding { port, source } in &call.bindings {
            let Source::Constant(value) = source else { continue };
            let Expr::Path(path) = &**value else { continue };
            let Some(ident) = path.path.get_ident().filter(|ident| stored.contains(&name(ident)))
            else {
                continue;
            };
            let right = if port == ident { port.to_string() } else { format!("{port}: {ident}") };
            self.errors.add(
                ident.span(),
                format!("`{ident}` is a key, and `=` gives a port a Rust value: write `{right}`; to pass a variable of that name, write `{port} = {{ {ident} }}`"),
            );
        }
    }

    fn shared_keys(&mut self, node: &Node) {
        if node.shared.is_empty()
            || node
                .descendants()
                .iter()
                .any(|node| matches!(node.kind, Kind::Invalid | Kind::Splice(_)))
        {
            return;
        }
        let uses = node.uses();
        for key in node.shared.iter().filter(|key| !uses.iter().any(|used| used.key.overlaps(key)))
        {
            let keys: Vec<_> = uses
                .iter()
                .map(|used| used.key.to_string())
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect();
            self.errors.add(
                key.span(),
                format!(
                    "no branch uses `{key}`; {}",
                    suggest(&key.to_string(), &keys, "keys in use")
                ),
            );
            // The key that was meant is not reported as unshared too.
            let meant =
                jianmu_rules::spelling::near_miss(&key.to_string(), keys.iter().map(AsRef::as_ref));
            let users = uses.iter().filter(|used| meant == Some(&used.key.to_string()));
            self.findings.refused.extend(users.map(|used| std::ptr::from_ref(used.node)));
        }
    }

    fn sibling_ids(&self, node: &Node) {
        let mut seen = HashSet::new();
        for child in node
            .children()
            .into_iter()
            .filter(|child| !child.id.is_empty() && !seen.insert(&child.id))
        {
            self.errors.add(
                child.span,
                format!("a sibling already has the id `{}`; give this one another", child.id),
            );
        }
    }
}
