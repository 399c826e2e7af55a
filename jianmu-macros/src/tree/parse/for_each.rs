//! `for_each(item in list, …) { body } -> key`

use proc_macro2::{Delimiter, Group, Ident};
use syn::parse::ParseStream;
use syn::{Expr, ExprLit, Lit, Token};

use super::call::key;
use super::forms::{count, option, refuse, value};
use super::{Parser, group};
use crate::tree::ast::{
    Amount, Body, Call, ForEach, Key, Kind, Node, OnFailure, Output, RETURN, Source,
};

const HEAD: &str = "expected `item in key`, as in `for_each(url in urls)`";

/// What it has in its parentheses.
struct Arguments {
    item: Ident,
    parts: Vec<Option<Ident>>,
    list: Key,
    limit: Option<Amount>,
    on_failure: OnFailure,
}

impl Parser<'_> {
    pub(super) fn for_each(
        self,
        arguments: &Group,
        body: &Group,
        input: ParseStream,
    ) -> syn::Result<Kind> {
        let before = self.errors.count();
        let parsed = self.for_each_arguments(arguments);
        let child = self.only_child(body.stream(), body.span(), "`for_each` takes one node");
        let output = self.output(input)?;
        let Some(Arguments { item, parts, list, limit, on_failure }) = parsed else {
            return if self.errors.count() == before {
                refuse(arguments.span(), HEAD)
            } else {
                Ok(Kind::Invalid)
            };
        };
        if let Kind::Call(call) = &child.kind {
            self.check_only_call(call, &item);
        }
        if on_failure == OnFailure::Keep && output.keys().next().is_none() {
            self.errors.add(arguments.span(), "`keep_failed` gives a `Vec<Result<T, Failure>>`: write `-> key` after the closing brace, or use `skip_failed`");
        }
        if let Output::Parts(span, ..) = output {
            self.errors.add(span, "the results of `for_each` are one list, so they go to one key");
        }
        if self.errors.count() > before {
            return Ok(Kind::Invalid);
        }
        let marking = child.marking.filter(|_| matches!(child.kind, Kind::Call(_)));
        let call_id = child.id.clone();
        let body = body_of(child, parts.is_empty(), &output);
        Ok(Kind::ForEach(Box::new(ForEach {
            item,
            parts,
            list,
            limit,
            on_failure,
            marking,
            call_id: if matches!(body, Body::Call(_)) { call_id } else { String::new() },
            body,
            output,
        })))
    }

    fn for_each_arguments(self, arguments: &Group) -> Option<Arguments> {
        let (mut head, mut limit, mut on_failure, mut is_first) =
            (None, None, OnFailure::Fail, true);
        self.list(arguments.stream(), |input| {
            if std::mem::take(&mut is_first) {
                head = Some(self.item_and_list(input)?);
                return Ok(());
            }
            let (option_span, word) = (input.span(), option(input, "for_each", &["limit", "skip_failed", "keep_failed"])?);
            if word == "limit" {
                let span = input.span();
                limit = Some(value(input, count)?);
                if matches!(&limit, Some(Amount::Fixed(Expr::Lit(ExprLit { lit: Lit::Int(zero), .. }))) if zero.base10_digits() == "0") {
                    return refuse(span, "with a limit of 0 no item could start; the least is 1");
                }
            } else if on_failure != OnFailure::Fail {
                return refuse(option_span, "a failed item is either skipped or kept; write one of `skip_failed` and `keep_failed`");
            } else {
                on_failure = if word == "skip_failed" { OnFailure::Skip } else { OnFailure::Keep };
            }
            Ok(())
        });
        head.map(|(item, parts, list)| Arguments { item, parts, list, limit, on_failure })
    }

    fn item_and_list(self, input: ParseStream) -> syn::Result<(Ident, Vec<Option<Ident>>, Key)> {
        let advice = |error: syn::Error| syn::Error::new(error.span(), HEAD);
        let part = |input: ParseStream| match input.parse::<Option<Token![_]>>()? {
            Some(_) => Ok(None),
            None => input.parse().map(Some),
        };
        let (item, parts) = match group(input, Delimiter::Parenthesis) {
            Some(tuple) => (Ident::new("item", tuple.span()), self.list(tuple.stream(), part)),
            None => (input.parse().map_err(advice)?, Vec::new()),
        };
        input.parse::<Token![in]>().map_err(advice)?;
        let span = input.span();
        let Some(list) = key(input)
            .ok()
            .filter(|_| input.is_empty() || input.peek(Token![,]) || input.peek(syn::Ident))
        else {
            return refuse(
                span,
                "`for_each` goes through a key, by its name alone; for anything else, make a key of it first: `let numbers = Vec::from_iter(0..count);`",
            );
        };
        Ok((item, parts.into_iter().map(Option::flatten).collect(), list))
    }

    /// The mistakes in a body that is one call.
    fn check_only_call(self, call: &Call, item: &Ident) {
        let on_item = call.bindings.iter().find_map(|binding| match &binding.source {
            Source::Write(key) if key.root == *item => Some(key),
            _ => None,
        });
        if let Some(key) = on_item {
            let advice =
                "return the new item, and collect the results with `for_each(…) { … } -> key`";
            self.errors.add(
                key.span(),
                format!("`{}` cannot change the item `{key}`; {advice}", call.name()),
            );
        }
        if let Some(key) = call.output.keys().find(|key| key.root != RETURN) {
            self.errors.add(key.span(), format!("the results are collected into one list: write `-> {key}` after the closing brace"));
        }
    }
}

/// A plain call is lent the item. Anything else is a tree, and a call that is one gives its result unasked.
fn body_of(mut child: Node, has_whole_item: bool, output: &Output) -> Body {
    match child.kind {
        Kind::Call(call)
            if has_whole_item
                && call.child.is_none()
                && call.expressions().next().is_none()
                && call.output.keys().next().is_none() =>
        {
            return Body::Call(call);
        }
        Kind::Call(ref mut call) if matches!(call.output, Output::Verdict) => {
            if let Output::One(key) = output {
                call.output =
                    Output::One(key.as_ref().map(|key| Key::new(Ident::new(RETURN, key.span()))));
            }
        }
        _ => {}
    }
    Body::Tree(Box::new(child), None)
}
