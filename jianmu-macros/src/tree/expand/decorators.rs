//! The decorators, and their counts and durations.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;

use super::advice::{FOR_AN_AMOUNT, with_advice};
use super::{Built, Expander};
use crate::tokens::at;
use crate::tree::ast::{Amount, Decorator, Kind, Loop, LoopKind, Node, Use};

impl Expander<'_> {
    pub(super) fn decorator(&mut self, decorator: &Decorator, child: &Node, span: Span) -> Built {
        let (node, arguments) = match decorator {
            Decorator::Invert => (quote!(Remap), quote!(__j::Invert,)),
            Decorator::ForceSuccess => (quote!(Remap), quote!(__j::ForceSuccess,)),
            Decorator::ForceFailure => (quote!(CleanUp), quote!(__j::ForceFailure,)),
            Decorator::Shield => (quote!(Shield), TokenStream::new()),
            Decorator::Timeout(limit) => {
                let limit = self.duration(limit, span);
                (quote!(Timeout), quote!(__j::Downtime::Free, #limit,))
            }
            Decorator::Deadline(limit) => {
                let limit = self.duration(limit, span);
                (quote!(Timeout), quote!(__j::Downtime::Counts, #limit,))
            }
            Decorator::Loop(looping) => (quote!(Loop), self.loop_arguments(looping, child, span)),
        };
        self.node(child).wrap(|child| quote!(__j::#node::new(#arguments #child)))
    }

    fn loop_arguments(
        &mut self,
        Loop { kind, count, backoff, abort, is_afresh }: &Loop,
        body: &Node,
        span: Span,
    ) -> TokenStream {
        let variant = match kind {
            LoopKind::Retry if *is_afresh => "RetryAfresh",
            LoopKind::Retry => "Retry",
            LoopKind::Repeat => "Repeat",
            LoopKind::UntilSuccess => "UntilSuccess",
            LoopKind::Forever => "Forever",
        };
        let count =
            (*kind != LoopKind::Forever).then(|| self.count(count.as_ref(), span)).into_iter();
        let variant = Ident::new(variant, span);
        let backoff = match backoff {
            Some(backoff) => self.once(
                quote_spanned!(at(backoff.span())=> <__j::Backoff as ::core::convert::From<_>>::from(#backoff)),
            ),
            None => quote!(::core::default::Default::default()),
        };
        let mut abort =
            abort.as_ref().map_or_else(|| quote!(__j::NeverAbort), |abort| self.abort(abort));
        // Such a loop may collect messages in a key.
        let has_fresh_rounds =
            *is_afresh || matches!(kind, LoopKind::UntilSuccess | LoopKind::Forever);
        let written = Vec::from_iter(body.uses().into_iter().filter(Use::writes));
        if has_fresh_rounds && !written.is_empty() {
            let digester = self.key_digester(body, written);
            abort = quote!(__j::WithDigests(#abort, #digester));
        }
        quote_spanned!(span=> __j::Rounds::#variant #((#count))*, #backoff, #abort,)
    }

    /// A `u64`. A count from the state is set before each entry, by `limited`.
    pub(super) fn count(&mut self, count: Option<&Amount>, span: Span) -> TokenStream {
        let Some(Amount::Fixed(count)) = count else { return quote!(1) };
        let count = with_advice(count, FOR_AN_AMOUNT);
        self.once(quote_spanned!(span=> __j::count(#count)))
    }

    fn duration(&mut self, limit: &Amount, span: Span) -> TokenStream {
        let Amount::Fixed(limit) = limit else { return quote!(::core::time::Duration::ZERO) };
        let limit = with_advice(limit, FOR_AN_AMOUNT);
        self.once(quote_spanned!(span=> __j::duration(#limit)))
    }

    /// Makes `built` read its count or its duration from the state, if `node` says so.
    pub(super) fn limited(&mut self, built: Built, node: &Node) -> Built {
        let Some(Amount::FromState(predicate)) = node.amount() else { return built };
        let convert = match &node.kind {
            Kind::Decorator(Decorator::Timeout(_) | Decorator::Deadline(_), _) => "duration",
            _ => "count",
        };
        let (read, constructors) =
            (self.amount(predicate, convert, &node.name()), self.scope.constructors());
        built.wrap(|node| quote!(#constructors limited(#node, move |__state| #read)))
    }
}
