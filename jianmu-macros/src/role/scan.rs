//! Looking through a role's body for its mail and its variables.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, Pat, PatIdent};

/// Whether `tokens` name the variable `name`, even inside a format string.
pub fn uses(tokens: &impl ToTokens, name: &str) -> bool {
    fn search(tokens: TokenStream, name: &str) -> bool {
        tokens.into_iter().any(|token| match token {
            TokenTree::Ident(ident) => ident.unraw() == name.trim_start_matches("r#"),
            TokenTree::Group(group) => search(group.stream(), name),
            TokenTree::Literal(text) => {
                text.to_string().contains(&format!("{{{}", name.trim_start_matches("r#")))
            }
            TokenTree::Punct(_) => false,
        })
    }
    search(tokens.to_token_stream(), name)
}

pub fn receives(tokens: &impl ToTokens) -> bool {
    uses(tokens, "receive") || uses(tokens, "receive_within")
}

/// Whether a body receives mail, and never inside a `loop` or a `while`.
pub fn is_finite(body: &Block) -> bool {
    struct Loops(bool);
    impl VisitMut for Loops {
        fn visit_expr_mut(&mut self, expr: &mut Expr) {
            self.0 |= matches!(expr, Expr::Loop(_) | Expr::While(_)) && receives(expr);
            visit_mut::visit_expr_mut(self, expr);
        }
    }
    let mut has_loop = Loops(false);
    has_loop.visit_block_mut(&mut body.clone());
    receives(body) && !has_loop.0
}

/// The variables that a pattern binds, each with whether it is `mut`.
pub fn bindings(pattern: &Pat) -> Vec<(Ident, bool)> {
    struct Bindings(Vec<(Ident, bool)>);
    impl VisitMut for Bindings {
        fn visit_pat_ident_mut(&mut self, binding: &mut PatIdent) {
            // A name with a capital letter is a constant or a variant, such as `None`.
            if binding.mutability.is_some()
                || !binding.ident.to_string().starts_with(char::is_uppercase)
            {
                self.0.push((binding.ident.clone(), binding.mutability.is_some()));
            }
            visit_mut::visit_pat_ident_mut(self, binding);
        }
    }
    let mut found = Bindings(Vec::new());
    found.visit_pat_mut(&mut pattern.clone());
    found.0
}
