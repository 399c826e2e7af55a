//! From a checked tree to the expression that builds it.

mod bounds;
mod call;
mod forms;
mod keys;
mod source;

use std::collections::HashSet;

use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;

use self::bounds::Bounds;
use self::keys::{Need, Visit};
use self::source::Sites;
use super::aliases::Aliases;
use super::ast::{Composite, Decorator, Key, Kind, Loop, LoopKind, Marking, Mode, Node};
use super::check::{Findings, findings_item};
use super::scope::Scope;
use crate::tokens::{at, jianmu, name};

/// A node whose type nests deeper than this is boxed, to stay within rustc's recursion limit.
const MAX_TYPE_DEPTH: usize = 24;

/// A larger tree calls its leaves through pointers, which keeps `cargo check` linear.
const MAX_INLINED_CALLS: usize = 128;

/// An expression that builds a node or a list of them, and how deeply its type nests.
struct Built {
    tokens: TokenStream,
    depth: usize,
}

impl Built {
    fn leaf(tokens: TokenStream) -> Self {
        Self { tokens, depth: 1 }
    }

    fn wrap(self, wrap: impl FnOnce(TokenStream) -> TokenStream) -> Self {
        Self { tokens: wrap(self.tokens), depth: self.depth + 1 }
    }
}

pub struct Expander<'a> {
    root: &'a Node,
    scope: &'a Scope<'a>,
    aliases: &'a Aliases,
    findings: &'a Findings,
    bounds: Bounds,
    sites: Sites,
    /// The constructor of a call.
    call_with: &'static str,
    /// The keys that are plainly meant as keys.
    vouched: HashSet<String>,
}

impl<'a> Expander<'a> {
    pub fn new(
        root: &'a Node,
        scope: &'a Scope<'a>,
        aliases: &'a Aliases,
        findings: &'a Findings,
    ) -> Self {
        let uses = root.uses().into_iter().filter(|used| match used.mode {
            Mode::Read => used.port.is_none(),
            Mode::Hold => !scope.may_mean_the_state(&used.key.root),
            _ => true,
        });
        let vouched = uses.map(|used| name(&used.key.root)).collect();
        let calls = root.descendants().iter().filter_map(|node| node.call()).count();
        let call_with = if calls > MAX_INLINED_CALLS { "call_by_pointer" } else { "call" };
        let (bounds, sites) = Default::default();
        Self { root, scope, aliases, findings, bounds, sites, call_with, vouched }
    }

    /// The expression, and the items that it needs.
    pub fn finish(mut self) -> (TokenStream, TokenStream) {
        let root = self.node(self.root).tokens;
        let (source, resets) = (source::of_tree(self.root, &self.sites), self.check_resets());
        let mut root = quote!(__j::Labelled::root(|| { #resets #source }, #root));
        if let Scope::Root(_) = self.scope {
            let findings = findings_item();
            root = quote!(__j::apart::<{ __j::counts(#findings.has_holder) }, _>(#root));
        }
        (root, self.bounds.into_items())
    }

    /// Guards the `keys` that a node reads and then stores over.
    fn overwriting(&mut self, node: Built, keys: &[&Key], has_nodes: &TokenStream) -> Built {
        if keys.is_empty() {
            return node;
        }
        let add = quote!(if let __j::Some(__value) = __slot.value().get() {
            let __part = match __look {
                __j::Look::Lasting => __j::Digestible(__j::Some(__value)).__digest(),
                __j::Look::Printed => __j::None,
            };
            __digest =
                __digest.rotate_left(1) ^ __part.or_else(|| __j::Printable(__value).__digest())?;
        });
        let visits = keys.iter().map(|key| Visit::new(key, "", Need::Unchecked, add.clone()));
        let (visits, constructors) =
            (self.visit(&Vec::from_iter(visits), None), self.scope.constructors());
        node.wrap(|node| {
            quote!(#constructors::overwriting(#node, #has_nodes, |__state, __look| {
                let mut __digest = 0_u64;
                #visits
                __j::Some(__digest)
            }))
        })
    }

    fn node(&mut self, node: &Node) -> Built {
        let (span, jianmu, constructors) = (at(node.span), jianmu(), self.scope.constructors());
        let mut built = match &node.kind {
            Kind::Invalid => placeholder(),
            _ if self.findings.is_refused(node) => placeholder(),
            Kind::Call(call) => {
                let (built, meta) = (Built::leaf(self.call(call)), self.aliases.meta(call));
                self.overwriting(
                    built,
                    &call.overwritten(None, &call.output),
                    &quote!(#meta.body.is_some()),
                )
            }
            Kind::Composite(composite, children) => self.composite(*composite, children),
            Kind::Decorator(decorator, child) => self.decorator(decorator, child, span),
            Kind::Has(key) => Built::leaf(self.has(key)),
            Kind::Check(predicate) => Built::leaf(self.check(predicate)),
            Kind::Match(switch) => self.switch(switch),
            Kind::ForEach(each) => {
                let built = Built::leaf(self.for_each(each));
                self.overwriting(built, &each.overwritten(), &quote!(true))
            }
            Kind::Splice(value) => Built::leaf(apart(&match self.scope {
                Scope::Root(state) => {
                    quote_spanned!(at(value.span())=> <_ as #jianmu::Node<#state>>::boxed(#value))
                }
                Scope::Subtree(..) => {
                    quote_spanned!(at(value.span())=> #constructors::boxed(#value))
                }
            })),
        };
        let Node { id, doc, .. } = node;
        if !(id.is_empty() && doc.is_empty()) {
            built = built.wrap(|node| quote!(__j::Labelled::new(#id, #doc, #node)));
        }
        let of_body = if let Kind::ForEach(each) = &node.kind { each.marking } else { None };
        if let Some(marking) = of_body.or(node.marking) {
            let safety = match marking {
                Marking::ReadOnly => quote!(Harmless),
                Marking::Idempotent => quote!(Idempotent),
            };
            built = built.wrap(|node| quote!(__j::Labelled::marked(__j::Safety::#safety, #node)));
        }
        if built.depth > MAX_TYPE_DEPTH {
            let node = built.tokens;
            built = Built::leaf(quote!(#constructors::boxed(#node)));
        }
        built
    }

    /// A balanced tree of pairs, so that the type's depth grows with the logarithm of the width.
    fn children(&mut self, children: &[&Node]) -> Built {
        match children {
            [] => Built::leaf(quote!(__j::Empty)),
            [only] => self.node(only).wrap(|node| quote!(__j::One { node: #node })),
            _ => {
                let (left, right) = children.split_at(children.len() / 2);
                let (left, right) = (self.children(left), self.children(right));
                let (depth, left, right) =
                    (left.depth.max(right.depth) + 1, left.tokens, right.tokens);
                Built { tokens: quote!(__j::Pair { left: #left, right: #right }), depth }
            }
        }
    }

    fn composite(&mut self, composite: Composite, children: &[Node]) -> Built {
        let count = children.len();
        let marks = quote!([__j::Mark::Idle; #count]);
        self.children(&children.iter().collect::<Vec<_>>()).wrap(|children| match composite {
            Composite::Sequence => quote!(__j::Chain::new(__j::Sequence, #children)),
            Composite::Selector => quote!(__j::Chain::new(__j::Selector, #children)),
            Composite::ReactiveSequence => quote!(__j::Reactive::new(__j::Sequence, #children)),
            Composite::ReactiveSelector => quote!(__j::Reactive::new(__j::Selector, #children)),
            Composite::Parallel => quote!(__j::Parallel::new(__j::Policy::All, #marks, #children)),
            Composite::ParallelAny => {
                quote!(__j::Parallel::new(__j::Policy::Any, #marks, #children))
            }
            Composite::Race => quote!(__j::Parallel::new(__j::Policy::Race, #marks, #children)),
        })
    }

    fn decorator(&mut self, decorator: &Decorator, child: &Node, span: Span) -> Built {
        let remap = |mapping| (quote!(Remap), quote!(__j::#mapping));
        let (node, arguments) = match decorator {
            Decorator::Invert => remap(quote!(Invert)),
            Decorator::ForceSuccess => remap(quote!(ForceSuccess)),
            Decorator::ForceFailure => remap(quote!(ForceFailure)),
            Decorator::Timeout(limit) => {
                (quote!(Timeout), quote_spanned!(span=> __j::Downtime::Free, __j::duration(#limit)))
            }
            Decorator::Deadline(limit) => (
                quote!(Timeout),
                quote_spanned!(span=> __j::Downtime::Counts, __j::duration(#limit)),
            ),
            Decorator::Loop(looping) => (quote!(Loop), self.loop_arguments(looping, span)),
        };
        self.node(child).wrap(|child| quote!(__j::#node::new(#arguments, #child)))
    }

    fn loop_arguments(
        &mut self,
        Loop { kind, count, backoff, abort, is_afresh }: &Loop,
        span: Span,
    ) -> TokenStream {
        let counted = |variant| {
            let (variant, count) = (
                Ident::new(variant, span),
                count.as_ref().map_or_else(|| quote!(1), |count| quote!(#count)),
            );
            quote_spanned!(span=> __j::Rounds::#variant(__j::count(#count)))
        };
        let rounds = match kind {
            LoopKind::Retry if *is_afresh => counted("RetryAfresh"),
            LoopKind::Retry => counted("Retry"),
            LoopKind::Repeat => counted("Repeat"),
            LoopKind::UntilSuccess => counted("UntilSuccess"),
            LoopKind::Forever => quote!(__j::Rounds::Forever),
        };
        let backoff = match backoff {
            Some(backoff) => {
                quote_spanned!(at(backoff.span())=> <__j::Backoff as ::core::convert::From<_>>::from(#backoff))
            }
            None => quote!(::core::default::Default::default()),
        };
        let abort =
            abort.as_ref().map_or_else(|| quote!(__j::NeverAbort), |abort| self.abort(abort));
        quote!(#rounds, #backoff, #abort)
    }
}

fn apart(spliced: &TokenStream) -> TokenStream {
    quote!(__j::apart::<{ __j::counts(true) }, _>(#spliced))
}

fn placeholder() -> Built {
    Built::leaf(quote!(__j::Chain::new(__j::Sequence, __j::Empty)))
}
