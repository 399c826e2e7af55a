//! Writes a tree down as a constant, has rustc apply the rules to it, and reports each mistake at its token.

use std::collections::HashMap;

use jianmu_rules::{Count, Decorator, Form, NONE};
use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;

use super::lower::{Lowered, LoweredKey, LoweredNode};
use super::{Checker, KeyUse, RootKey};
use crate::function::types::{Need, is_unit};
use crate::tokens::{at, name, refuse_if};
use crate::tree::ast::{Key, Mode, RETURN};
use crate::tree::scope::{Root, Scope};

/// The constant that is the tree's `Shape`.
pub fn shape_item() -> Ident {
    format_ident!("JIANMU_SHAPE")
}

/// The constant that is what the rules find in it.
pub fn findings_item() -> Ident {
    format_ident!("JIANMU_FINDINGS")
}

/// How the nodes of a tree can change one key.
#[derive(Clone, Copy, Default)]
struct Writes {
    /// Whether one writes exactly this key.
    is_written: bool,
    /// For a root: whether one writes it or a key inside it; whether one has it as `&mut`; and whether a loop does either.
    is_touched: bool,
    is_held: bool,
    is_touched_in_loop: bool,
}

impl Checker<'_> {
    pub(super) fn apply_rules(&mut self, tree: &Lowered<'_>) {
        self.declare_shape(tree);
        let mut writes = vec![Writes::default(); tree.keys.len()];
        for used in tree.uses.iter().filter(|used| used.mode.writes()) {
            writes[used.key].is_written = true;
            let root = &mut writes[tree.keys[used.key].root];
            root.is_touched = true;
            root.is_held |= used.mode == Mode::Hold;
            root.is_touched_in_loop |= used.around.is_in_loop;
        }
        self.report_uses(tree, &writes);
        self.list_roots(tree);
        for (number, node) in
            tree.nodes.iter().enumerate().filter(|(_, node)| node.around.is_in_guard)
        {
            self.report(node.span, quote!(Node(#number)));
        }
        self.require_result(tree);
        for result in &tree.item_results {
            let Some(finding) = self.findings.of(result).map(KeyUse::finding) else { continue };
            let message = "an item can succeed without a result: every way to succeed must pass a node with `-> return`";
            self.findings.items.extend(refuse_if(
                result.span(),
                &quote!(#finding.is_unwritten(0)),
                message,
            ));
        }
    }

    fn declare_shape(&mut self, tree: &Lowered<'_>) {
        let (mut ports, mut numbers) = (Vec::new(), HashMap::new());
        let uses = Vec::from_iter(tree.uses.iter().map(|used| {
            let port = used.port.map_or(NONE, |(call, port)| {
                *numbers.entry((self.aliases.of(call), name(port))).or_insert_with(|| {
                    ports.push(self.aliases.port(call, port));
                    ports.len() - 1
                })
            });
            let (key, mode, port) = (used.key, variant(used.mode), number(port));
            quote!(Use { key: #key, mode: Mode::#mode, port: #port })
        }));
        let nodes = tree.nodes.iter().map(|node| self.node(node));
        let keys = tree.keys.iter().enumerate().map(|(number, key)| self.key(tree, number, key));
        let (shape, findings) = (shape_item(), findings_item());
        let size = quote!({ #shape.size.uses }, { #shape.size.keys });
        let items = quote! {
            const #shape: &__j::rules::Shape<'static> = &__j::rules::Shape::new(
                { use __j::rules::*; &[#(#nodes),*] },
                { #[allow(unused_imports)] use __j::rules::*; &[#(#uses),*] },
                &[#(#keys),*],
                &[#(#ports),*],
            );
            #[allow(long_running_const_eval, dead_code)]
            const #findings: &__j::rules::FixedFindings<#size> =
                &__j::rules::check_fixed::<{ #shape.size.nodes }, #size>(#shape);
        };
        self.findings.items.extend(items);
    }

    fn node(&self, node: &LoweredNode<'_>) -> TokenStream {
        let LoweredNode { name, depth, uses, proves_key, .. } = node;
        let form = match (node.form, node.call) {
            (Some(Form::Composite(composite)), _) => {
                let composite = variant(composite);
                quote!(Composite(Composite::#composite))
            }
            (Some(Form::Decorator(kind)), _) => {
                let kind = decorator(kind);
                quote!(Decorator(Decorator::#kind))
            }
            (Some(Form::Match { is_exhaustive }), _) => {
                quote!(Match { is_exhaustive: #is_exhaustive })
            }
            (Some(Form::ForEach { forgives, is_concurrent }), _) => {
                quote!(ForEach { forgives: #forgives, is_concurrent: #is_concurrent })
            }
            (Some(Form::Condition), _) => quote!(Condition),
            (Some(Form::Splice), _) => quote!(Splice),
            (Some(Form::Child), _) => quote!(Child),
            (Some(Form::Call { .. }), _) => {
                quote!(Call { meta: Meta::ASSIGNMENT, has_verdict: false })
            }
            (None, Some((call, has_verdict))) => {
                let meta = self.aliases.meta(call);
                quote!(Call { meta: #meta, has_verdict: #has_verdict })
            }
            _ => quote!(Refused),
        };
        quote!(Node { form: Form::#form, name: #name, depth: #depth, uses: #uses, proves_key: #proves_key })
    }

    fn key(&self, tree: &Lowered<'_>, own_number: usize, key: &LoweredKey<'_>) -> TokenStream {
        let (source, depth) = key.source;
        let dotted = source.prefix(depth);
        let name = dotted.rsplit('.').next();
        let (mut port, mut is_lent, mut is_option) = (NONE, false, quote!(false));
        match (self.scope, self.scope.find(source)) {
            (_, Some(Root::Port(position, own))) if depth == 0 => {
                (port, is_lent) = (position, own.ty.need != Need::Whole);
            }
            (Scope::Subtree(function, _, _), Some(Root::Port(_, own))) => {
                let mut uses = tree.uses.iter().filter(|used| used.key == own_number);
                let is_tested =
                    uses.any(|used| !matches!(used.mode, Mode::Read | Mode::Hold | Mode::Look));
                // A closure that gives its state's name to something else may seem to read keys that do not exist.
                let is_real = is_tested
                    || tree.uses.iter().any(|used| {
                        used.port.is_some()
                            && used.source.is_some_and(|other| other.identity(depth) == dotted)
                    });
                is_option = if function.is_concrete(&own.ty.value) && is_real {
                    is_option_probe(&own.ty.value, source, depth)
                } else {
                    is_tested.to_token_stream()
                };
            }
            _ => {}
        }
        let (parent, port) = (number(key.parent), number(port));
        quote! {
            __j::rules::Key { name: #name, parent: #parent, port: #port, is_given: false, is_option: #is_option, is_lent: #is_lent }
        }
    }

    fn report_uses(&mut self, tree: &Lowered<'_>, writes: &[Writes]) {
        for (number, used) in tree
            .uses
            .iter()
            .enumerate()
            .filter(|(_, used)| !matches!(used.mode, Mode::Share | Mode::Declare))
        {
            let root = writes[tree.keys[used.key].root];
            if root.is_held
                || (root.is_touched && (used.around.has_rivals || used.around.is_in_loop))
            {
                self.report(used.span, quote!(Use(#number)));
            }
            let Some(source) = used.source else { continue };
            let path = std::iter::successors(Some(used.key), |key| {
                Some(tree.keys[*key].parent).filter(|it| *it != NONE)
            });
            let written_from =
                path.filter(|key| writes[*key].is_written).map(|key| tree.keys[key].source.1).min();
            let may_be_stale = root.is_touched_in_loop && used.around.is_in_loop;
            self.findings.uses.insert(source, KeyUse { number, written_from, may_be_stale });
        }
    }

    fn list_roots(&mut self, tree: &Lowered<'_>) {
        let mut first_writes = HashMap::new();
        for used in tree.uses.iter().filter(|used| used.mode.writes()) {
            first_writes.entry(tree.keys[used.key].root).or_insert(used.source);
        }
        for (number, key) in tree
            .keys
            .iter()
            .enumerate()
            .filter(|(_, key)| key.parent == NONE && key.source.0.slot.is_none())
        {
            let ident =
                first_writes.get(&number).copied().flatten().unwrap_or(key.source.0).root.clone();
            self.findings.roots.push(RootKey { ident, number });
        }
    }

    /// Stops the build at `span` if the rules find a mistake at `place`.
    fn report(&mut self, span: Span, place: TokenStream) {
        let findings = findings_item();
        self.findings.items.extend(quote_spanned! {at(span)=>
            const _: () = if let __j::Some(text) = #findings.mistake_at(__j::rules::Place::#place) {
                ::core::panic!("{}", text)
            };
        });
    }

    fn require_result(&mut self, tree: &Lowered<'_>) {
        let Scope::Subtree(function, _, _) = self.scope else { return };
        let is_incomplete = tree.nodes.iter().any(|node| matches!(node.form, Some(Form::Refused)));
        if is_unit(&function.output) || is_incomplete {
            return;
        }
        let findings = findings_item();
        let lacks_result = match tree.number(RETURN) {
            Some(result) => quote!(!#findings.keys[#result].is_written_at_end),
            None => quote!(#findings.can_succeed),
        };
        let advice = "every way to succeed must pass a node with `-> return`";
        let message = format!("`{}` can succeed without a result: {advice}", function.ident());
        self.findings.items.extend(refuse_if(function.output.span(), &lacks_result, &message));
    }
}

/// The name of a variant that has no fields.
fn variant(value: impl std::fmt::Debug) -> Ident {
    Ident::new(&format!("{value:?}"), Span::call_site())
}

fn number(number: usize) -> TokenStream {
    if number == NONE { quote!(__j::rules::NONE) } else { quote!(#number) }
}

fn decorator(decorator: Decorator) -> TokenStream {
    let count = |count: Count| {
        let count = variant(count);
        quote!(Count::#count)
    };
    match decorator {
        Decorator::Retry(rounds) => {
            let rounds = count(rounds);
            quote!(Retry(#rounds))
        }
        Decorator::Repeat(rounds) => {
            let rounds = count(rounds);
            quote!(Repeat(#rounds))
        }
        Decorator::UntilSuccess { count: rounds, can_abort } => {
            let rounds = count(rounds);
            quote!(UntilSuccess { count: #rounds, can_abort: #can_abort })
        }
        plain => variant(plain).to_token_stream(),
    }
}

/// Whether the first `depth` fields of `key`, inside a port of the type `port`, lead to an `Option`.
fn is_option_probe(port: &syn::Type, key: &Key, depth: usize) -> TokenStream {
    let fields = key.fields.iter().take(depth).map(|field| {
        let span = at(field.span());
        let key =
            crate::tree::scope::borrow_place(&quote_spanned!(span=> __parent.#field), false, span);
        quote_spanned!(span=> let __parent = __slot.value().get()?; let __slot = #key.__open();)
    });
    quote! {
        __j::is_option(|__port: &#port| {
            let __slot = __j::Key(__j::Lent::Shared(__port)).__open();
            #(#fields)*
            __j::Some(__slot.kind())
        })
    }
}
