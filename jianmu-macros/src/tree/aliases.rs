//! One alias for each node that a tree calls, so that an unknown name is reported once.

use std::cell::RefCell;
use std::collections::HashMap;

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::Path;

use super::ast::Call;
use super::parse::is_variable;
use crate::tokens::{Wording, at, key_digest, name};

#[derive(Default)]
pub struct Aliases {
    numbers: RefCell<HashMap<String, usize>>,
    items: RefCell<TokenStream>,
    /// A name, and the node that its calls run instead.
    replacement: Option<(Ident, Ident)>,
}

impl Aliases {
    pub fn replacing(replacement: Option<(Ident, Ident)>) -> Self {
        Self { replacement, ..Self::default() }
    }

    pub fn of(&self, call: &Call) -> Ident {
        let mut numbers = self.numbers.borrow_mut();
        let next = numbers.len();
        let number = *numbers.entry(call.path.to_token_stream().to_string()).or_insert(next);
        let alias = format_ident!("__Node{number}", span = at(call.span()));
        if number == next {
            self.items.borrow_mut().extend(match &self.replacement {
                Some((name, node)) if call.path.is_ident(name) => quote!(type #alias = #node;),
                _ => declare(&alias, &call.path, &call.name(), "node"),
            });
        }
        alias
    }

    /// The node's `Meta`, as a constant expression.
    pub fn meta(&self, call: &Call) -> TokenStream {
        let alias = self.of(call);
        quote!(#alias::__META)
    }

    /// One port's `PortMeta`, as a constant expression.
    pub fn port(&self, call: &Call, port: &Ident) -> TokenStream {
        let (meta, port) = (self.meta(call), name(port));
        quote!(#meta.port(#port))
    }

    pub fn items(&self) -> TokenStream {
        self.items.borrow().clone()
    }
}

/// Gives `path` back, as if the macro that calls this had written its last name.
pub fn claim_path(path: TokenStream) -> TokenStream {
    let Ok(mut claimed) = syn::parse2::<Path>(path.clone()) else { return path };
    if let Some(last) = claimed.segments.last_mut() {
        last.ident.set_span(at(last.ident.span()));
    }
    claimed.into_token_stream()
}

/// The type whose associated function `path` is, if it is one.
pub fn owner_of(path: &Path) -> Option<Path> {
    let mut owner = path.clone();
    owner.segments.pop();
    owner.segments.pop_punct();
    owner.segments.last().is_some_and(|last| !is_variable(&last.ident)).then_some(owner)
}

/// Declares `alias` for the marker struct of an associated function. Once its constant has failed, rustc says no more of it.
fn declare_associated(alias: &Ident, owner: &Path, name: &str) -> TokenStream {
    let (digest, text) = (key_digest(name), owner.to_token_stream().to_string().replace(' ', ""));
    let message = format!(
        "`{text}::{name}` is not a node: check its spelling, or put `#[node]` on that function, and on its `impl` too"
    );
    quote_spanned! {alias.span()=>
        type #alias = <#owner as __j::HasNode<{
            ::core::assert!(<__j::NodeOf<#owner, #digest>>::__EXISTS, #message);
            #digest
        }>>::Node;
    }
}

/// Declares `alias` for the marker struct at `path`, and explains its absence.
pub fn declare(alias: &Ident, path: &Path, name: &str, noun: &str) -> TokenStream {
    if let Some(owner) = owner_of(path).filter(|_| noun == "node") {
        return declare_associated(alias, &owner, name);
    }
    let attributes = if noun == "node" {
        "`#[node]`, `#[subtree]` or `#[tool]`".into()
    } else {
        format!("`#[{noun}]`")
    };
    let splice = match noun {
        "node" => format!("; if it returns a tree, write `splice({name}(…))`"),
        _ => String::new(),
    };
    let wording = Wording {
        message: format!("`{name}` is not a {noun}"),
        label: format!("no {noun} of this name is in scope"),
        note: format!(
            "if `{name}` is a function, put {attributes} on it{splice}; otherwise check its spelling, or import it"
        ),
    };
    let annotated = format_ident!("{name}_is_a_{noun}", span = alias.span());
    let path = match noun {
        "node" => quote!(a_node_is_a_function_with_the_node_attribute!(#path)),
        _ => quote!(#path),
    };
    quote_spanned! {alias.span()=>
        type #alias = #path;
        const _: fn() = || {
            #wording
            #[allow(non_camel_case_types)]
            trait #annotated: ::core::marker::Sized {
                fn check(self) {}
            }
            #[diagnostic::do_not_recommend]
            impl #annotated for __j::Found {}

            let probe = __j::Probe(__j::PhantomData);
            #alias::__confirm(&probe);
            #annotated::check(probe.__outcome());
        };
    }
}
