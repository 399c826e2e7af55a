//! `#[derive(Signal)]`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{DeriveInput, LitStr, Type, parse_quote};

use crate::errors::Errors;
use crate::tokens::{check_name, jianmu, name};

pub fn expand(item: TokenStream) -> TokenStream {
    let input: DeriveInput = match syn::parse2(item) {
        Ok(input) => input,
        Err(error) => return error.to_compile_error(),
    };
    let (errors, ident) = (Errors::default(), &input.ident);
    let mut stored_name = name(ident);
    let mut reply: Type = parse_quote!(());
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("signal")) {
        errors.keep(attribute.parse_nested_meta(|meta| {
            if meta.path.is_ident("reply") {
                reply = meta.value()?.parse()?;
            } else if meta.path.is_ident("name") {
                let text: LitStr = meta.value()?.parse()?;
                check_name(&text)?;
                stored_name = text.value();
            } else {
                return Err(meta.error("expected `reply = Type` or `name = \"…\"`"));
            }
            Ok(())
        }));
    }
    if let Some(parameter) = input.generics.params.first() {
        let message = format!(
            "a signal is stored under its type's name, so `{ident}` cannot be generic; make a struct for each type"
        );
        return syn::Error::new_spanned(parameter, message).to_compile_error();
    }
    let (errors, jianmu) = (errors.into_tokens(), jianmu());
    quote! {
        #errors
        #[automatically_derived]
        impl #jianmu::Signal for #ident {
            const NAME: &'static ::core::primitive::str = #stored_name;
            type Reply = #reply;
        }
    }
}
