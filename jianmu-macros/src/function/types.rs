//! What the spelling of a type says.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{GenericArgument, Generics, Lifetime, PathArguments, PathSegment, Type, parse_quote};

use crate::tokens::at;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Own,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Required,
    Optional,
    /// A reference to an `Option`.
    Whole,
}

/// A parameter's type, taken apart.
pub struct PortType {
    pub access: Access,
    pub need: Need,
    /// What is referred to, or owned.
    pub value: Type,
}

impl PortType {
    pub fn new(ty: &Type) -> Self {
        let contents = option_contents(ty);
        let (access, value) = match bare(contents.unwrap_or(ty)) {
            Type::Reference(reference) if reference.mutability.is_some() => {
                (Access::Write, &*reference.elem)
            }
            Type::Reference(reference)
                if reference
                    .lifetime
                    .as_ref()
                    .is_none_or(|lifetime| lifetime.ident != "static") =>
            {
                (Access::Read, &*reference.elem)
            }
            owned => (Access::Own, owned),
        };
        let need = match (contents, option_contents(value)) {
            (Some(_), _) => Need::Optional,
            (None, Some(_)) => Need::Whole,
            (None, None) => Need::Required,
        };
        Self { access, need, value: value.clone() }
    }

    /// Its type in `jianmu::macro_support`. If it `may_be_alias`, rustc is asked whether it is an `Option`.
    pub fn tokens(&self, generics: &Generics, may_be_alias: bool) -> TokenStream {
        let span = at(self.value.span());
        let marker = |name| Ident::new(name, span);
        let is_unsized = matches!(bare(&self.value), Type::Slice(_) | Type::TraitObject(_));
        let (access, fit) = match self.access {
            // `Borrow` would leave a generic parameter with several answers.
            Access::Read if is_parameter(&self.value, generics) => ("Read", "SameType"),
            Access::Read => ("Read", "Borrowed"),
            Access::Write if is_unsized => ("Write", "BorrowedMut"),
            Access::Write => ("Write", "SameType"),
            Access::Own => ("Own", "SameType"),
        };
        let (access, fit, value) = (marker(access), marker(fit), &self.value);
        let need = match self.need {
            Need::Required if may_be_alias => {
                quote_spanned!(span=> WholeIf<{ <__j::TypeOf<#value>>::__IS_OPTION }>)
            }
            Need::Required => marker("Required").into_token_stream(),
            Need::Optional => marker("Optional").into_token_stream(),
            Need::Whole => marker("Whole").into_token_stream(),
        };
        quote_spanned!(span=> __j::Port<__j::#access, __j::#need, __j::#fit, #value>)
    }

    /// The argument for this port, taken from a socket or a copy.
    pub fn argument(&self, source: &Ident) -> TokenStream {
        let span = at(self.value.span());
        let value = match self.access {
            Access::Read => quote_spanned!(span=> #source.get()),
            Access::Write => quote_spanned!(span=> #source.get_mut()),
            Access::Own => quote_spanned!(span=> #source.own()),
        };
        if self.need == Need::Optional {
            value
        } else {
            quote_spanned!(span=> __j::required(#value)?)
        }
    }
}

/// The type without parentheses, or the invisible ones that `macro_rules!` adds.
pub fn bare(ty: &Type) -> &Type {
    match ty {
        Type::Paren(inner) => bare(&inner.elem),
        Type::Group(inner) => bare(&inner.elem),
        _ => ty,
    }
}

pub fn last_segment(ty: &Type) -> Option<&PathSegment> {
    match bare(ty) {
        Type::Path(path) => path.path.segments.last(),
        _ => None,
    }
}

pub fn first_argument(ty: &Type) -> Option<&Type> {
    let PathArguments::AngleBracketed(arguments) = &last_segment(ty)?.arguments else {
        return None;
    };
    arguments.args.iter().find_map(|argument| match argument {
        GenericArgument::Type(ty) => Some(ty),
        _ => None,
    })
}

pub fn option_contents(ty: &Type) -> Option<&Type> {
    first_argument(ty).filter(|_| last_segment(ty).is_some_and(|segment| segment.ident == "Option"))
}

pub fn is_unit(ty: &Type) -> bool {
    matches!(bare(ty), Type::Tuple(tuple) if tuple.elems.is_empty())
}

/// Whether the type is one of the generic parameters, and nothing more.
pub fn is_parameter(ty: &Type, generics: &Generics) -> bool {
    matches!(bare(ty), Type::Path(path) if generics.type_params().any(|param| path.path.is_ident(&param.ident)))
}

pub fn mentions(tokens: &impl ToTokens, wanted: &str) -> bool {
    tokens.to_token_stream().into_iter().any(|token| match token {
        TokenTree::Ident(ident) => ident == wanted,
        TokenTree::Group(group) => mentions(&group.stream(), wanted),
        _ => false,
    })
}

/// Rewrites a function's types so that they can be named outside it: its lifetimes become `'static`,
/// and each `impl Trait` a generic parameter.
#[derive(Default)]
pub struct Nameable {
    pub lifetimes: Vec<Ident>,
    pub new_params: Vec<syn::GenericParam>,
    pub rewrites: usize,
}

impl VisitMut for Nameable {
    fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
        if lifetime.ident == "_" || self.lifetimes.contains(&lifetime.ident) {
            *lifetime = Lifetime::new("'static", lifetime.span());
            self.rewrites += 1;
        }
    }

    fn visit_type_mut(&mut self, ty: &mut Type) {
        // In a function pointer, an elided lifetime is the pointer's own.
        if matches!(ty, Type::FnPtr(_)) {
            return;
        }
        if let Type::Reference(reference) = ty {
            reference.lifetime.get_or_insert_with(|| Lifetime::new("'_", reference.and_token.span));
        }
        visit_mut::visit_type_mut(self, ty);
        if let Type::ImplTrait(opaque) = ty {
            let (name, bounds) =
                (quote::format_ident!("Impl{}", self.new_params.len()), &opaque.bounds);
            self.new_params.push(parse_quote!(#name: #bounds));
            *ty = parse_quote!(#name);
            self.rewrites += 1;
        }
    }

    fn visit_parenthesized_generic_arguments_mut(
        &mut self,
        _: &mut syn::ParenthesizedGenericArguments,
    ) {
    }
}
