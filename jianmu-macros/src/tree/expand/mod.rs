//! From a checked tree to the expression that builds it.

mod advice;
mod bounds;
mod call;
mod choices;
mod decorators;
mod expressions;
mod for_each;
mod keys;
mod predicates;
mod results;
mod source;

use std::collections::HashSet;

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;

use self::bounds::Bounds;
use self::keys::{Need, Visit};
use self::source::Sites;
use super::aliases::Aliases;
use super::ast::{Composite, Key, Kind, Marking, Mode, Node};
use super::check::{Findings, findings_item};
use super::scope::Scope;
use crate::tokens::{at, jianmu, name};

/// A node whose type nests deeper than this is boxed, to stay within rustc's recursion limit.
const MAX_TYPE_DEPTH: usize = 24;

/// A larger tree calls its leaves through pointers, which keeps `cargo check` linear.
const MAX_INLINED_CALLS: usize = 32;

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
    /// Inside the body of a `for_each`, of which there may be many copies: the statements that make its values once.
    hoisted: Option<Vec<TokenStream>>,
}

impl<'a> Expander<'a> {
    pub fn new(
        root: &'a Node,
        scope: &'a Scope<'a>,
        aliases: &'a Aliases,
        findings: &'a Findings,
    ) -> Self {
        let uses = root.uses().into_iter().filter(|used| match used.mode {
            _ if used.is_in_expression || used.key.slot.is_some() => false,
            Mode::Read => used.port.is_none(),
            Mode::Hold => !scope.may_mean_the_state(&used.key.root),
            _ => true,
        });
        let vouched = uses.map(|used| name(&used.key.root)).collect();
        let calls = root.descendants().iter().filter_map(|node| node.call()).count();
        let call_with = if calls > MAX_INLINED_CALLS { "call_by_pointer" } else { "call" };
        let (bounds, sites) = Default::default();
        Self { root, scope, aliases, findings, bounds, sites, call_with, vouched, hoisted: None }
    }

    /// The expression, and the items that it needs.
    pub fn finish(mut self) -> (TokenStream, TokenStream) {
        let root = self.node(self.root).tokens;
        let (source, resets) = (source::of_tree(self.root, &self.sites), self.check_resets());
        let mut root = quote!(__j::Labelled::root(|| { #resets #source }, #root));
        if let Scope::Root(_, _) = self.scope {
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
        let digest =
            self.scope.with_keys(&quote!(let mut __digest = 0_u64; #visits __j::Some(__digest)));
        node.wrap(
            |node| quote!(#constructors overwriting(#node, #has_nodes, |__state, __look| #digest)),
        )
    }

    /// An expression that gives `value`, which is evaluated once, however many copies of a `for_each`'s body there are.
    fn once(&mut self, value: TokenStream) -> TokenStream {
        let Some(hoisted) = &mut self.hoisted else { return value };
        let variable = format_ident!("__hoisted{}", hoisted.len());
        hoisted.push(quote!(let #variable = #value;));
        quote!(#variable)
    }

    /// Gives `node` a key of its own.
    fn owning(&self, node: Built, key: &Key) -> Built {
        let Some(slot) = key.slot else { return node };
        let (kind, name) = (format_ident!("{}", format!("{:?}", slot.kind)), key.stored_name());
        let place = self.scope.slot_in_state(slot);
        self.boxed_if_deep(node.wrap(|node| {
            quote!(__scope.local((__j::LocalKind::#kind, #node), |__state| &mut #place, |__type| __type.__codec(#name)))
        }))
    }

    fn boxed_if_deep(&self, node: Built) -> Built {
        if node.depth <= MAX_TYPE_DEPTH {
            return node;
        }
        let (constructors, node) = (self.scope.constructors(), node.tokens);
        Built::leaf(quote!(#constructors boxed(#node)))
    }

    fn node(&mut self, node: &Node) -> Built {
        let (span, jianmu, constructors) = (at(node.span), jianmu(), self.scope.constructors());
        let mut built = match &node.kind {
            Kind::Let(_) | Kind::Invalid => placeholder(),
            _ if self.findings.is_refused(node) => placeholder(),
            Kind::Call(call) => {
                let (built, meta) = (Built::leaf(self.call(call)), self.aliases.meta(call));
                // A function guards only the keys that its ports read.
                let is_computed = call.output.keys().any(|key| call.computes_with(key));
                self.overwriting(
                    built,
                    &call.overwritten(None, &call.output),
                    &quote!(#is_computed || #meta.body.is_some()),
                )
            }
            Kind::Composite(composite, children) => self.composite(*composite, children),
            Kind::Decorator(decorator, child) => self.decorator(decorator, child, span),
            Kind::Has(key) => Built::leaf(self.has(key)),
            Kind::Check(predicate) => Built::leaf(self.check(predicate)),
            Kind::Choice(choice) => self.choice(choice, node),
            Kind::Catch(_) => self
                .children(&node.children())
                .wrap(|children| quote!(__j::Chain::new(__j::Catch, #children))),
            Kind::Saga(_, are_undos) => {
                let count = are_undos.len();
                self.children(&node.children()).wrap(|children| quote!(__j::Saga::<[::core::primitive::bool; #count], _>::new([#(#are_undos),*], #children)))
            }
            Kind::Assign(key, value) => Built::leaf(self.assignment(key, value, node)),
            Kind::Child => Built::leaf(quote!(__j::ChildPlace::new(&__child))),
            Kind::ForEach(each) => {
                let built = Built::leaf(self.for_each(each));
                self.overwriting(built, &each.overwritten(), &quote!(true))
            }
            Kind::Splice(value) => Built::leaf(apart(&match self.scope {
                Scope::Root(state, []) => {
                    quote_spanned!(at(value.span())=> <_ as #jianmu::Node<#state>>::boxed(#value))
                }
                Scope::Root(state, _) => {
                    quote_spanned!(at(value.span())=> __j::Spliced(<_ as #jianmu::Node<#state>>::boxed(#value)))
                }
                Scope::Subtree(..) => {
                    quote_spanned!(at(value.span())=> #constructors boxed(#value))
                }
            })),
        };
        if !self.findings.is_refused(node) {
            built = self.limited(built, node);
        }
        let owned = node.owned.iter().filter(|_| !self.findings.is_refused(node));
        built = owned.fold(built, |built, key| self.owning(built, key));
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
        self.boxed_if_deep(built)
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
}

fn apart(spliced: &TokenStream) -> TokenStream {
    quote!(__j::apart::<{ __j::counts(true) }, _>(#spliced))
}

fn placeholder() -> Built {
    Built::leaf(quote!(__j::Chain::new(__j::Sequence, __j::Empty)))
}
