//! The patterns of arms, and the names that they bind.

use proc_macro2::Ident;
use syn::parse::ParseStream;
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, Pat, PatIdent, Token};

use crate::tokens::{at, name};

/// Whether a name is spelt as a variable's is, and not as a constant's or a variant's.
pub fn is_variable(ident: &Ident) -> bool {
    name(ident).trim_start_matches('_').chars().next().is_some_and(|first| !first.is_uppercase())
}

pub(super) fn pattern_and_guard(input: ParseStream) -> syn::Result<(Pat, Option<Expr>)> {
    let pattern = Pat::parse_multi_with_leading_vert(input)?;
    let guard = input.parse::<Option<Token![if]>>()?.map(|_| input.parse()).transpose()?;
    Ok((pattern, guard))
}

fn each_binding(pattern: &mut Pat, visit: impl FnMut(&mut PatIdent)) {
    struct Bindings<F>(F);
    impl<F: FnMut(&mut PatIdent)> VisitMut for Bindings<F> {
        fn visit_pat_ident_mut(&mut self, binding: &mut PatIdent) {
            if is_variable(&binding.ident) {
                self.0(binding);
            }
            visit_mut::visit_pat_ident_mut(self, binding);
        }

        fn visit_expr_mut(&mut self, _: &mut Expr) {}
    }
    Bindings(visit).visit_pat_mut(pattern);
}

pub(super) fn bound_names(pattern: &Pat) -> Vec<Ident> {
    let mut names = Vec::new();
    each_binding(&mut pattern.clone(), |binding| {
        if !names.contains(&binding.ident) {
            names.push(binding.ident.clone());
        }
    });
    names
}

/// Makes `pattern` move nothing out of the place that it matches. Gives the names that have become references.
pub(super) fn bind_by_reference(pattern: &mut Pat) -> Vec<Ident> {
    let mut changed = Vec::new();
    each_binding(pattern, |binding| {
        if binding.by_ref.is_none() {
            (binding.by_ref, binding.mutability) =
                (Some(Token![ref](at(binding.ident.span()))), None);
            changed.push(binding.ident.clone());
        }
    });
    changed
}
