//! `|s| …`: a condition over the whole state. The checks see each `s.key` in it as a read.

use proc_macro2::{Group, Ident, Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::parse::ParseStream;
use syn::spanned::Spanned;
use syn::{ExprClosure, Member, Pat};

use super::conditions;
use crate::tree::ast::{Key, Predicate};

pub(super) fn predicate(input: ParseStream) -> syn::Result<Predicate> {
    let advice = "expected a closure over the state, such as `|s| s.count > 3`";
    let closure: ExprClosure =
        input.parse().map_err(|error| syn::Error::new(error.span(), advice))?;
    let (Some(param), 1, None) = (closure.inputs.first(), closure.inputs.len(), closure.asyncness)
    else {
        return Err(syn::Error::new(closure.span(), advice));
    };
    let mut predicate = Predicate {
        param: param.clone(),
        body: closure.body.to_token_stream(),
        reads: Vec::new(),
        tests: Vec::new(),
        is_shadowed: false,
        whole_use: None,
    };
    let mut reads = Vec::new();
    let (_, whole_use) = rewrite_keys(&predicate, &mut |key| {
        reads.push(key.clone());
        TokenStream::new()
    });
    (predicate.reads, predicate.whole_use) = (reads, whole_use);
    if let Pat::Ident(state) = untyped(param) {
        let mut body = (*closure.body).clone();
        predicate.is_shadowed = conditions::rebinds(&mut body, &state.ident);
        if !predicate.is_shadowed {
            predicate.tests = conditions::find(&mut body, &state.ident);
        }
    }
    Ok(predicate)
}

pub fn untyped(pattern: &Pat) -> &Pat {
    match pattern {
        Pat::Type(typed) => &typed.pat,
        plain => plain,
    }
}

/// The body with each `s.key` replaced, and where `s` is used in any other way.
///
/// It works on tokens, so that it also sees into macros such as `matches!`.
pub fn rewrite_keys(
    predicate: &Predicate,
    replace: &mut dyn FnMut(&Key) -> TokenStream,
) -> (TokenStream, Option<Span>) {
    match untyped(&predicate.param) {
        Pat::Ident(state) => {
            let mut whole_use = None;
            (rewrite(predicate.body.clone(), &state.ident, replace, &mut whole_use), whole_use)
        }
        Pat::Wild(_) => (predicate.body.clone(), None),
        other => (predicate.body.clone(), Some(other.span())),
    }
}

fn rewrite(
    body: TokenStream,
    state: &Ident,
    replace: &mut dyn FnMut(&Key) -> TokenStream,
    whole_use: &mut Option<Span>,
) -> TokenStream {
    let tokens: Vec<_> = body.into_iter().collect();
    let (mut output, mut index) = (TokenStream::new(), 0);
    while let Some(token) = tokens.get(index) {
        let is_dot = |back: usize| {
            index.checked_sub(back).is_some_and(|index| is_punct(tokens.get(index), '.'))
        };
        let is_field = is_dot(1) && !is_dot(2);
        index += 1;
        match token {
            TokenTree::Group(group) => {
                let mut rewritten = Group::new(
                    group.delimiter(),
                    rewrite(group.stream(), state, replace, whole_use),
                );
                rewritten.set_span(group.span());
                output.extend([TokenTree::Group(rewritten)]);
            }
            TokenTree::Ident(ident) if ident == state && !is_field => {
                match field_at(&tokens, index) {
                    Some(root) => {
                        index += 2;
                        let fields =
                            (index..).step_by(2).map_while(|index| members_at(&tokens, index));
                        output.extend(replace(&Key {
                            fields: fields.flatten().collect(),
                            ..Key::new(root)
                        }));
                    }
                    None => {
                        whole_use.get_or_insert(ident.span());
                        output.extend([token.clone()]);
                    }
                }
            }
            _ => output.extend([token.clone()]),
        }
    }
    output
}

/// The field in a `.name` or a `.0` at `index`. Two tuple fields in a row reach us as one number.
fn members_at(tokens: &[TokenTree], index: usize) -> Option<Vec<Member>> {
    let Some(TokenTree::Literal(number)) = tokens.get(index + 1) else {
        return field_at(tokens, index).map(|field| vec![Member::Named(field)]);
    };
    let member = |text: &str| {
        Some(Member::Unnamed(syn::Index { index: text.parse().ok()?, span: number.span() }))
    };
    is_punct(tokens.get(index), '.').then(|| number.to_string().split('.').map(member).collect())?
}

/// The name in a `.name` at `index` that is not a method call.
fn field_at(tokens: &[TokenTree], index: usize) -> Option<Ident> {
    let next = tokens.get(index + 2);
    let is_call = matches!(next, Some(TokenTree::Group(group)) if group.delimiter() == proc_macro2::Delimiter::Parenthesis)
        || is_punct(next, ':');
    match tokens.get(index + 1) {
        Some(TokenTree::Ident(field)) if is_punct(tokens.get(index), '.') && !is_call => {
            Some(field.clone())
        }
        _ => None,
    }
}

fn is_punct(token: Option<&TokenTree>, wanted: char) -> bool {
    matches!(token, Some(TokenTree::Punct(punct)) if punct.as_char() == wanted)
}
