//! `let name: Type = value;` and `key = value`

use syn::parse::ParseStream;
use syn::spanned::Spanned;
use syn::{BinOp, Expr, Token};

use super::call::key;
use super::conditions::is_name;
use super::expression::Rewriter;
use super::forms::refuse;
use crate::function::types::last_segment;
use crate::tree::ast::{Key, Kind, Let, RETURN};

pub(super) fn declaration(input: ParseStream) -> syn::Result<Let> {
    input.parse::<Token![let]>()?;
    input.parse::<Option<Token![mut]>>()?;
    let advice = |error: syn::Error| {
        let advice = "a key is declared as `let name: Type;`, which starts absent, or as `let name = value;`";
        syn::Error::new(error.span(), advice)
    };
    let ident: syn::Ident = input.parse().map_err(advice)?;
    let ty: Option<syn::Type> =
        input.parse::<Option<Token![:]>>()?.map(|_| input.parse()).transpose()?;
    let value: Option<Expr> = match ty {
        Some(_) => input.parse::<Option<Token![=]>>()?.map(|_| input.parse()).transpose()?,
        None => Some(input.parse::<Token![=]>().map_err(advice).and_then(|_| input.parse())?),
    };
    if input.peek(Token![,]) && value.as_ref().is_some_and(|value| matches!(value, Expr::Call(_))) {
        return refuse(
            ident.span(),
            format!(
                "a node's result goes to a key with `->`: write `let {ident}: Type; node(…) -> {ident}`"
            ),
        );
    }
    let is_option = ty.as_ref().and_then(last_segment).is_some_and(|it| it.ident == "Option");
    if let Some(value) = value.as_ref().filter(|value| is_option || is_name(value, "None")) {
        return refuse(
            value.span(),
            format!(
                "a `let` is absent until it is written, so it needs no `Option`: write `let {ident}: Type;`"
            ),
        );
    }
    input.parse::<Token![;]>().map_err(advice)?;
    Ok(Let { ident, ty, value: value.map(|value| Rewriter::default().value(value)) })
}

/// Gives `None` if no assignment comes next.
pub(super) fn assignment(input: ParseStream) -> Option<syn::Result<Kind>> {
    let ahead = input.fork();
    let target = target(&ahead).ok()?;
    if ahead.peek(Token![=]) && !ahead.peek(Token![==]) && !ahead.peek(Token![=>]) {
        return Some(assigned(input));
    }
    let sign = match ahead.parse().ok()? {
        BinOp::AddAssign(_) => '+',
        BinOp::SubAssign(_) => '-',
        BinOp::MulAssign(_) => '*',
        BinOp::DivAssign(_) => '/',
        _ => return None,
    };
    Some(refuse(
        target.span(),
        format!("a tree has only the plain assignment: write `{target} = {target} {sign} …`"),
    ))
}

fn target(input: ParseStream) -> syn::Result<Key> {
    match input.parse::<Option<Token![return]>>()? {
        Some(token) => Ok(Key::new(syn::Ident::new(RETURN, token.span))),
        None => key(input),
    }
}

fn assigned(input: ParseStream) -> syn::Result<Kind> {
    let (key, _) = (target(input)?, input.parse::<Token![=]>()?);
    let value = match input.parse()? {
        none if is_name(&none, "None") => {
            return refuse(
                none.span(),
                format!(
                    "a key is made absent by a node: write `clear(key: &mut {key})`, from `jianmu::nodes`"
                ),
            );
        }
        // An `Option` key takes the value itself.
        Expr::Call(mut some) if is_name(&some.func, "Some") && some.args.len() == 1 => {
            some.args.pop().unwrap_or(*some.func)
        }
        value => value,
    };
    Ok(Kind::Assign(key, Box::new(Rewriter::default().value(value))))
}
