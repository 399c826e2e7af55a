//! The statements that reach keys, through any `Option`s on the way.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::Member;
use syn::spanned::Spanned;

use super::Expander;
use crate::tokens::{Wording, at, key_digest, name};
use crate::tree::ast::Key;
use crate::tree::scope::{Scope, borrow_place};

/// What a visitor may need of a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// Nothing is checked.
    Unchecked,
    /// It takes the key as it is.
    Nothing,
    /// The keys that it lies in.
    Parents,
    /// The key itself too.
    Value,
    /// The key itself, to put it in order with another value.
    Order,
}

/// Something to be done with a key.
pub struct Visit<'k> {
    pub key: &'k Key,
    pub mutable: bool,
    /// What a message calls the visitor.
    pub visitor: String,
    /// The visitor's port, if it has one.
    pub port: Option<&'k Ident>,
    pub need: Need,
    /// Comes before the key is borrowed.
    pub before: TokenStream,
    /// Has the key as `__slot`. It is skipped if a key around it is absent.
    pub body: TokenStream,
}

impl<'k> Visit<'k> {
    /// One that only reads.
    pub fn new(key: &'k Key, visitor: &str, need: Need, body: TokenStream) -> Self {
        let (visitor, before) = (visitor.to_owned(), TokenStream::new());
        Self { key, mutable: false, visitor, port: None, need, before, body }
    }
}

/// The result of a closure that finds `key` absent.
pub(super) fn absent(key: &Key) -> TokenStream {
    let text = key.to_string();
    quote_spanned!(at(key.span())=> __j::Err(__j::Stop::Failed(__j::Reason::AbsentKey(#text))))
}

impl Expander<'_> {
    /// Keys named `item` are the `for_each` item, `__item`.
    pub(super) fn visit(&mut self, visits: &[Visit<'_>], item: Option<&Ident>) -> TokenStream {
        self.visit_at(&visits.iter().collect::<Vec<_>>(), 0, item)
    }

    fn visit_at(
        &mut self,
        visits: &[&Visit<'_>],
        depth: usize,
        item: Option<&Ident>,
    ) -> TokenStream {
        let mut statements = TokenStream::new();
        let (ends, mut deeper): (Vec<_>, Vec<_>) =
            visits.iter().copied().partition(|visit| visit.key.fields.len() == depth);
        for visit in ends {
            let Visit { before, body, .. } = visit;
            let (key, check) =
                (self.borrow(visit.key, depth, visit.mutable, item), self.readable(visit, depth));
            statements.extend(quote_spanned!(at(visit.key.span())=> { #before let __slot = #key.__open(); #check #body }));
        }
        // Keys in one parent share its borrow, so that one field can be lent beside another.
        while let Some(first) = deeper.first().map(|visit| visit.key) {
            let (group, rest): (Vec<_>, Vec<_>) = deeper
                .into_iter()
                .partition(|visit| visit.key.identity(depth) == first.identity(depth));
            deeper = rest;
            let (span, mutable) = (at(first.span()), group.iter().any(|visit| visit.mutable));
            let checks: TokenStream =
                group.iter().map(|visit| self.readable(visit, depth)).collect();
            let (key, inside) =
                (self.borrow(first, depth, mutable, item), self.visit_at(&group, depth + 1, item));
            let (parent, get) = (
                format_ident!("__parent{depth}", span = span),
                Ident::new(if mutable { "get_mut" } else { "get" }, span),
            );
            statements.extend(quote_spanned! {span=> {
                let __slot = #key.__open();
                #checks
                if let __j::Some(#parent) = __slot.value().#get() { #inside }
            }});
        }
        statements
    }

    fn borrow(&self, key: &Key, depth: usize, mutable: bool, item: Option<&Ident>) -> TokenStream {
        match depth.checked_sub(1) {
            Some(outer) => {
                let field: &Member = &key.fields[outer];
                let (span, parent) =
                    (at(field.span()), format_ident!("__parent{outer}", span = at(field.span())));
                borrow_place(&quote_spanned!(span=> #parent.#field), mutable, span)
            }
            None if item == Some(&key.root) => {
                quote_spanned!(at(key.span())=> __j::Key(__j::Lent::Shared(__item)))
            }
            None => self.scope.borrow(key, mutable),
        }
    }

    /// Holds `__slot`, the key's prefix at `depth`, to what the rules have found, if it is an `Option`.
    fn readable(&mut self, visit: &Visit<'_>, depth: usize) -> TokenStream {
        let Some(used) = self.findings.of(visit.key).filter(|_| visit.need != Need::Unchecked)
        else {
            return TokenStream::new();
        };
        let is_needed = match visit.need {
            Need::Value | Need::Order => true,
            Need::Parents => depth < visit.key.fields.len(),
            Need::Unchecked | Need::Nothing => false,
        };
        let (key, visitor, span) = (visit.key.prefix(depth), &visit.visitor, visit.key.span());
        let is_store = visit.port.is_none() && visit.mutable;
        let mut checks = Vec::new();
        if is_needed {
            checks.push((quote!(is_unwritten), "is written before", unwritten(visit, &key, depth)));
        }
        if is_needed && used.written_from.is_some_and(|outer| outer < depth) {
            checks.push((quote!(is_replaced), "is still set at", replaced(&key, visitor)));
        }
        if used.may_be_stale && !is_store {
            checks.push((quote!(is_stale), "is of this round at", stale(&key, visitor)));
        }
        let checks = checks.into_iter().map(|(fault, claim, wording)| {
            let bound = self.bounds.usable(&format!("{key} {claim} {visitor}"), span, wording);
            let finding = used.finding();
            quote_spanned!(at(span)=> <_ as #bound<{ !#finding.#fault(#depth) }>>::check(__slot.kind());)
        });
        checks.collect()
    }

    /// Refuses a key that is reset, or set by a signal, while the tree still counts on it.
    pub(super) fn check_resets(&mut self) -> TokenStream {
        let Scope::Root(state, _) = self.scope else { return TokenStream::new() };
        let checks = self.findings.roots.iter().map(|root| {
            let (key, span, finding) = (name(&root.ident), root.ident.span(), root.finding());
            let wording = Wording {
                message: format!("`{key}` is reset in the middle of a run, and a node counts on what is in it after a wait"),
                label: "this is gone after the next reset".into(),
                note: format!(
                    "below a guard, an async node starts a tick after the node before it; write `{key}` in a guard, so that every tick renews it, or give it `reset = \"run\"`"
                ),
            };
            let (bound, digest) = (self.bounds.suits("Suits", &format!("{key} lasts until it is read"), span, wording), key_digest(&key));
            let wording = Wording {
                message: format!("a signal can set `{key}` before any tick, and a node counts on it staying as it is across a wait"),
                label: "the signal's value would be overwritten, or a part of the key would vanish".into(),
                note: format!("move what is in `{key}` to another key with a sync node, and let the nodes that wait use that key"),
            };
            let steady = self.bounds.suits("SuitsSignals", &format!("{key} is not set meanwhile"), span, wording);
            quote_spanned! {at(span)=>
                <_ as #steady<{ !#finding.is_held }, { !#finding.part_outlives_a_wait }>>::check(
                    __j::ResetOf::<#state, #digest>(__j::PhantomData).__when(),
                );
                <_ as #bound<{ !#finding.is_read_late }, { !#finding.part_outlives_a_wait }>>::check(
                    __j::ResetOf::<#state, #digest>(__j::PhantomData).__when(),
                );
            }
        });
        checks.collect()
    }
}

fn unwritten(visit: &Visit<'_>, key: &str, depth: usize) -> Wording {
    let (visitor, is_store) = (&visit.visitor, visit.port.is_none() && visit.mutable);
    let first = format!(
        "write it first on every path, with `-> {key}`, or test it first with `has({key})`"
    );
    let (verb, label, note) = match visit.port {
        Some(port) => (
            "reads",
            format!("port `{port}` needs a value here"),
            format!("{first}, or make the port `{port}` an `Option`"),
        ),
        None if is_store && depth == visit.key.fields.len() => (
            "writes through",
            "this port may be absent, and then there is nowhere to write".into(),
            format!("test it first with `has({key})`, or declare the port as `&mut Option<…>`"),
        ),
        None if is_store => ("writes into", "it needs a value here".into(), first),
        None if visit.need == Need::Order => (
            "compares",
            "`None` is less than every value".into(),
            format!("{first}, or say what an absent key means: `s.{key}.is_some_and(|it| …)`"),
        ),
        None => ("reads", "it needs a value here".into(), first),
    };
    Wording {
        message: format!("`{key}` may not have been written when `{visitor}` {verb} it"),
        label,
        note,
    }
}

fn replaced(key: &str, visitor: &str) -> Wording {
    Wording {
        message: format!("`{key}` may be absent again when `{visitor}` needs it"),
        label: "a key around it may have been written since".into(),
        note: format!(
            "test it with `has({key})` after that write. If a guard makes the write, make the test a later guard, or copy `{key}` to a key of its own"
        ),
    }
}

fn stale(key: &str, visitor: &str) -> Wording {
    Wording {
        message: format!(
            "`{visitor}` may get the last round's `{key}`, if this round's write is missed"
        ),
        label: "this may be left from an earlier round".into(),
        note: format!(
            "start each round with `clear(key: &mut {key})`, from `jianmu::nodes`; to keep the old value on purpose, make `has({key})` the write's fallback in a `selector`"
        ),
    }
}
