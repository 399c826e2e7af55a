//! The two checks on a reactive composite, whose earlier children run again on every tick.

use std::collections::{HashMap, HashSet};

use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use super::Checker;
use super::waiting::{all, any, can_wait, first_calls, starts_async};
use crate::tokens::{name, refuse_if};
use crate::tree::ast::{Composite, Decorator, Key, Kind, Mode, Node, Use};

/// How a node ends: in success, in failure, or, as `None`, in either.
type End = Option<bool>;

impl Checker<'_> {
    /// A child that starts with an async leaf would restart, and halt the work after it, for ever.
    pub(super) fn async_guards(&mut self, composite: Composite, children: &[Node]) {
        let Some((_, guards)) = children.split_last().filter(|(_, guards)| !guards.is_empty())
        else {
            return;
        };
        let (waits, last_waiter) = (
            children.iter().map(|child| can_wait(child, self.aliases)),
            format_ident!("LAST_WAITER"),
        );
        let mut checks = TokenStream::new();
        for (index, call) in guards.iter().enumerate().flat_map(|(index, guard)| {
            first_calls(guard).into_iter().map(move |call| (index, call))
        }) {
            let (meta, node, composite) = (self.aliases.meta(call), call.name(), composite.name());
            let message = format!(
                "`{node}` is async, and this `{composite}` starts it afresh on every tick, which would halt the work after it for ever\n\
                 run `{node}` before the `{composite}`, or beside it in a `parallel`, store its answer in a key, and guard with a sync test of that key"
            );
            checks.extend(refuse_if(
                call.span(),
                &quote!(#meta.starts_async && #index < #last_waiter),
                &message,
            ));
        }
        self.findings.items.extend(quote! {
            const _: () = {
                #[allow(dead_code)]
                const #last_waiter: ::core::primitive::usize = __j::last_true(&[#(#waits),*]);
                #checks
            };
        });
    }

    /// An async node writes its copy of a `&mut` key back over whatever a guard wrote meanwhile.
    pub(super) fn lost_writes(&mut self, composite: Composite, children: &[Node], shared: &[&Key]) {
        let mut later: HashMap<String, Vec<Use<'_>>> = HashMap::new();
        let mut seen = HashSet::new();
        for child in children.iter().rev() {
            let uses = self.unshared_uses(child, shared);
            for writer in uses.iter().filter(|used| used.writes()) {
                for holder in later
                    .get(&name(&writer.key.root))
                    .into_iter()
                    .flatten()
                    .filter(|holder| holder.key.overlaps(writer.key))
                {
                    self.lost_write(composite, child, writer, holder);
                }
            }
            for holder in uses.into_iter().filter(|used| used.mode == Mode::Hold) {
                if seen.insert((
                    holder.key.to_string(),
                    holder.port.map(|(call, port)| (self.aliases.of(call), port)),
                )) {
                    later.entry(name(&holder.key.root)).or_default().push(holder);
                }
            }
        }
    }

    fn lost_write(
        &mut self,
        composite: Composite,
        guard: &Node,
        writer: &Use<'_>,
        holder: &Use<'_>,
    ) {
        let Some((call, port)) = holder.port else { return };
        let (held, passes) = (
            self.aliases.port(call, port),
            self.ends_at_once_after(guard, writer, composite.goes_on_success()),
        );
        let (key, composite) = (writer.key, composite.name());
        let message = format!(
            "this write of `{key}` by the guard `{}` would be lost: the async `{}` holds a copy of `{}` in its port `{port}`, and writes it back when it ends\n\
             give one of them its own key, or accept the loss with `#[shared({key})] {composite} {{ … }}`",
            writer.node.name(),
            call.name(),
            holder.key,
        );
        self.findings.items.extend(refuse_if(key.span(), &quote!(#held.held && #passes), &message));
    }

    /// Whether `node` can be entered, make the write, and come to `end`, all in one tick. If it cannot,
    /// it halts the later child whenever it writes, and a halted node writes nothing back.
    fn ends_at_once_after(&self, node: &Node, write: &Use<'_>, end: End) -> TokenStream {
        let children = node.children();
        let Some(index) = children.iter().position(|child| {
            child.descendants().iter().any(|node| std::ptr::eq(*node, write.node))
        }) else {
            return if write.mode == Mode::Store && end == Some(false) {
                quote!(false)
            } else {
                self.ends_at_once(node, end)
            };
        };
        let inside = |end| self.ends_at_once_after(children[index], write, end);
        match &node.kind {
            Kind::Composite(composite, _) if composite.goes_on_success().is_some() => {
                let go_on = composite.goes_on_success();
                let (before, after) = (
                    self.chain_ends_at_once(&children[..index], go_on, go_on),
                    self.chain_ends_at_once(&children[index + 1..], go_on, end),
                );
                let ways = match end {
                    None => inside(None),
                    _ if end == go_on => all([inside(end), after]),
                    _ => any([inside(end), all([inside(None), after])]),
                };
                all([before, ways])
            }
            Kind::Decorator(decorator, _) => {
                childs_end(decorator, end).map_or_else(|| quote!(false), inside)
            }
            Kind::Match(_) => inside(end),
            _ => inside(None),
        }
    }

    /// Whether `node` can come to `end` on the tick that enters it. In doubt, it can.
    fn ends_at_once(&self, node: &Node, end: End) -> TokenStream {
        match (&node.kind, node.call().map(|call| self.aliases.meta(call))) {
            (Kind::Call(_), Some(meta)) if end == Some(false) => {
                quote!((!#meta.starts_async && #meta.can_fail))
            }
            (Kind::Composite(composite, _), _) if composite.goes_on_success().is_some() => {
                self.chain_ends_at_once(&node.children(), composite.goes_on_success(), end)
            }
            (Kind::Decorator(decorator, child), _) => childs_end(decorator, end)
                .map_or_else(|| quote!(false), |end| self.ends_at_once(child, end)),
            _ => {
                let starts_async = starts_async(node, self.aliases);
                quote!(!#starts_async)
            }
        }
    }

    fn chain_ends_at_once(&self, children: &[&Node], go_on: End, end: End) -> TokenStream {
        let each = children.iter().map(|child| self.ends_at_once(child, end));
        match children.first().map(|first| starts_async(first, self.aliases)) {
            _ if end == go_on => all(each),
            Some(first_waits) => all([quote!(!#first_waits), any(each)]),
            None if end.is_none() => quote!(true),
            None => quote!(false),
        }
    }
}

/// How the child must end for the decorator to come to `end`, if it can.
fn childs_end(decorator: &Decorator, end: End) -> Option<End> {
    match (decorator, end) {
        (Decorator::Invert, _) => Some(end.map(|success| !success)),
        (Decorator::ForceSuccess, Some(false)) | (Decorator::ForceFailure, Some(true)) => None,
        (Decorator::ForceSuccess | Decorator::ForceFailure, _) => Some(None),
        _ => Some(end),
    }
}
