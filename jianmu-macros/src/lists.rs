//! What `tools!`, `roles!` and `nodes!` share: a list of functions, each with the host's values for some parameters.

use std::collections::HashSet;

use proc_macro2::{Delimiter, Ident, TokenStream};
use quote::{ToTokens, format_ident};
use syn::parse::ParseStream;
use syn::{Expr, Path, PathArguments, Token};

use crate::errors::Errors;
use crate::tokens::{at, name};
use crate::tree::{Parser, declare_alias, group};

type Bind = (Ident, Expr);

/// `refund(db = pool.clone())`
pub struct ListItem {
    pub ident: Ident,
    /// Names the function's marker struct.
    pub alias: Ident,
    /// `::<…>`, or empty.
    pub generics: TokenStream,
    pub binds: Vec<Bind>,
    /// False if a value was dropped as a mistake.
    pub complete: bool,
}

impl ListItem {
    pub fn given(&self) -> Vec<String> {
        self.binds.iter().map(|(parameter, _)| name(parameter)).collect()
    }
}

/// The entries of a list of functions of the kind `noun`. Their aliases are added to `items`.
pub fn parse(
    list: TokenStream,
    noun: &str,
    items: &mut TokenStream,
    errors: &Errors,
) -> Vec<ListItem> {
    let parser = Parser::new(errors);
    let entries = parser.list(list, |input| {
        let path: syn::ExprPath = input.parse().map_err(|error| {
            syn::Error::new(error.span(), format!("expected the name of a `#[{noun}]` function"))
        })?;
        let binds =
            group(input, Delimiter::Parenthesis).map(|binds| parser.list(binds.stream(), bind));
        Ok((path.path, binds.unwrap_or_default()))
    });

    let mut seen = HashSet::new();
    let entry = |(number, (mut path, binds)): (usize, (Path, Vec<Option<Bind>>))| {
        let last = path.segments.last_mut()?;
        let (ident, generics) =
            (last.ident.clone(), std::mem::replace(&mut last.arguments, PathArguments::None));
        if !seen.insert(path.to_token_stream().to_string()) {
            errors.add(ident.span(), format!("`{ident}` is listed twice; remove one"));
        }
        let alias = format_ident!("__Listed{number}", span = at(ident.span()));
        items.extend(declare_alias(&alias, &path, &name(&ident), noun));
        let mut bound = HashSet::new();
        for (parameter, _) in
            binds.iter().flatten().filter(|(parameter, _)| !bound.insert(name(parameter)))
        {
            errors.add(
                parameter.span(),
                format!("`{parameter}` of `{ident}` is bound twice; remove one"),
            );
        }
        let (complete, binds) =
            (binds.iter().all(Option::is_some), binds.into_iter().flatten().collect());
        Some(ListItem { ident, alias, generics: generics.into_token_stream(), binds, complete })
    };
    entries.into_iter().flatten().enumerate().filter_map(entry).collect()
}

fn bind(input: ParseStream) -> syn::Result<Bind> {
    let advice = |error: syn::Error| {
        syn::Error::new(
            error.span(),
            "a `#[bind]` parameter gets a value by name: `db = pool.clone()`",
        )
    };
    let ident: Ident = input.parse().map_err(advice)?;
    input.parse::<Token![=]>().map_err(|_| advice(syn::Error::new(ident.span(), "")))?;
    Ok((ident, input.parse()?))
}
