//! What only `#[role]` adds to a function: its types for handles, and the rounds of its main loop.

pub mod rounds;
mod scan;

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{GenericArgument, PathArguments, Type};

pub use self::scan::is_finite;
use crate::function::types::last_segment;
use crate::function::{Function, Param};
use crate::tokens::{at, name, type_of};

/// The message and the reply of `Inbox<M, R>`.
fn inbox_types(inbox: &Type) -> (TokenStream, TokenStream) {
    let arguments = match last_segment(inbox).map(|segment| &segment.arguments) {
        Some(PathArguments::AngleBracketed(arguments)) => Vec::from_iter(&arguments.args),
        _ => Vec::new(),
    };
    let or_unit =
        |argument: Option<&&GenericArgument>| argument.map_or_else(|| quote!(()), |it| quote!(#it));
    (or_unit(arguments.first()), or_unit(arguments.get(1)))
}

/// Implements `TypedRole`. `task_types` are those of the parameters that the task is read into.
pub fn typed(function: &Function, task_types: &[TokenStream]) -> TokenStream {
    let names = function.ports().filter(|port| !port.bound).map(|port| name(&port.ident));
    let (task, names) = match task_types {
        [only] => (only.clone(), Vec::new()),
        several => (quote!((#(#several,)*)), names.collect()),
    };
    let inbox = function.params.iter().find_map(|param| match param {
        Param::Inbox(inbox) => Some(inbox_types(inbox)),
        _ => None,
    });
    let (message, reply) = inbox.unwrap_or_else(|| (quote!(__j::NoInbox), quote!(__j::NoInbox)));
    let (ident, role, output) = (function.ident(), function.display_name(), &function.output);
    let probe = type_of(output);
    let output = quote_spanned!(at(output.span())=> <#output as __j::Unwrapped<{ #probe::__IS_RESULT }>>::Value);
    quote! {
        impl __j::TypedRole for #ident {
            const NAME: &'static ::core::primitive::str = #role;
            const PARAMETERS: &'static [&'static ::core::primitive::str] = &[#(#names),*];
            type Task = #task;
            type Message = #message;
            type Reply = #reply;
            type Output = #output;
        }
    }
}
