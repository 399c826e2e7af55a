//! Advice for a key that stands where a Rust value belongs.
//!
//! Only rustc knows that no variable has that name, and its error takes no note of ours. But it does name the macro that
//! the name came through, so the name of that macro is the advice.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::Expr;
use syn::spanned::Spanned;

use crate::tokens::is_written_in_call;
use crate::tree::parse::{format_arguments, is_variable};

pub const FOR_A_PORT: &str = "after_equals_comes_a_rust_value_so_for_a_key_write_port_colon_key";
pub const FOR_AN_AMOUNT: &str = "for_a_count_or_a_duration_from_a_key_write_a_closure_over_s";

/// If `value` is a name, or formats one, that name goes through the macro `advice`.
pub fn with_advice(value: &Expr, advice: &str) -> TokenStream {
    match value {
        Expr::Path(name)
            if name.path.get_ident().is_some_and(is_variable)
                && is_written_in_call(name.span()) =>
        {
            let advice = format_ident!("{advice}");
            quote!(#advice!(#name))
        }
        Expr::Macro(call) => {
            let Some(arguments) = format_arguments(&call.mac) else { return quote!(#value) };
            let arguments = arguments.iter().map(|argument| match argument {
                Expr::Assign(named) => {
                    let (name, value) = (&named.left, with_advice(&named.right, advice));
                    quote!(#name = #value)
                }
                plain => with_advice(plain, advice),
            });
            syn::Macro { tokens: quote!(#(#arguments),*), ..call.mac.clone() }.into_token_stream()
        }
        _ => quote!(#value),
    }
}
