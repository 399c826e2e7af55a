//! The statements that reach keys, through any `Option`s on the way.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::Member;
use syn::spanned::Spanned;

use super::Expander;
use crate::tokens::{Wording, at};
use crate::tree::ast::Key;
use crate::tree::scope::borrow_place;

/// Something to be done with a key.
pub struct Visit<'k> {
    pub key: &'k Key,
    pub mutable: bool,
    /// What a message calls the visitor.
    pub visitor: String,
    /// The visitor's port, if it has one.
    pub port: Option<&'k Ident>,
    /// The need for the key itself, and that for the keys it lies in; `None` checks nothing.
    pub needs: [Option<TokenStream>; 2],
    /// Comes before the key is borrowed.
    pub before: TokenStream,
    /// Is called on the borrowed key, before it is opened.
    pub adapter: TokenStream,
    /// Has the key as `__slot`. It is skipped if a key around it is absent.
    pub body: TokenStream,
}

impl<'k> Visit<'k> {
    /// One that only reads, and checks nothing.
    pub fn look(key: &'k Key, body: TokenStream) -> Self {
        let (before, adapter) = Default::default();
        Self {
            key,
            mutable: false,
            visitor: String::new(),
            port: None,
            needs: [None, None],
            before,
            adapter,
            body,
        }
    }

    /// One that needs the key, or with `itself` false only those around it.
    pub fn require(key: &'k Key, visitor: String, itself: bool, body: TokenStream) -> Self {
        let required = || quote_spanned!(at(key.span())=> __j::PhantomData::<__j::Required>);
        Self { visitor, needs: [itself.then(required), Some(required())], ..Self::look(key, body) }
    }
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
            let Visit { before, adapter, body, .. } = visit;
            let (key, check) =
                (self.borrow(visit.key, depth, visit.mutable, item), self.readable(visit, depth));
            statements.extend(quote_spanned!(at(visit.key.span())=> { #before let __slot = #key #adapter.__open(); #check #body }));
        }
        // Keys in one parent share its borrow, so that one field can be lent beside another.
        while let Some(first) = deeper.first().map(|visit| visit.key) {
            let (group, rest): (Vec<_>, Vec<_>) = deeper
                .into_iter()
                .partition(|visit| visit.key.prefix(depth) == first.prefix(depth));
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
            None => self.scope.borrow(&key.root, mutable),
        }
    }

    /// Requires that `__slot`, the key's prefix at `depth`, is written or is no `Option`.
    fn readable(&mut self, visit: &Visit<'_>, depth: usize) -> TokenStream {
        let is_parent = depth < visit.key.fields.len();
        let Some(need) = visit.needs[usize::from(is_parent)]
            .as_ref()
            .filter(|_| !self.findings.is_written(visit.key, depth))
        else {
            return TokenStream::new();
        };
        let (key, visitor, span) = (visit.key.prefix(depth), &visit.visitor, visit.key.span());
        let verb = if visit.port.is_none() && visit.mutable { "writes into" } else { "reads" };
        let (label, or_port) = match visit.port {
            Some(port) => (
                format!("port `{port}` needs a value here"),
                format!(", or make the port `{port}` an `Option`"),
            ),
            None => ("it needs a value here".to_owned(), String::new()),
        };
        let wording = Wording {
            message: format!("`{key}` may not have been written when `{visitor}` {verb} it"),
            label,
            note: format!(
                "write it first on every path, with `-> {key}`, or test it first with `has({key})`{or_port}"
            ),
        };
        let bound =
            self.bounds.readable(&format!("{key} is written before {visitor}"), span, wording);
        let check = quote_spanned!(at(span)=> #bound::check(__slot.kind(), #need););
        quote!(#check)
    }
}
