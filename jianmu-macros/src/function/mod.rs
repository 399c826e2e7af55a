//! What the attributes share: an annotated function and its marker struct.

pub mod marker;
mod parse;
mod recover;
pub mod types;

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote};
use syn::{FnArg, Generics, ItemFn, Type};

pub use self::parse::is_inbox;
use self::types::PortType;
use crate::errors::Errors;

/// Which attribute the function has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Marking {
    Node,
    Leaf,
    Subtree,
    Tool,
    Role,
}

impl Marking {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Node | Self::Leaf => "node",
            Self::Subtree => "subtree",
            Self::Tool => "tool",
            Self::Role => "role",
        }
    }

    /// Whether the function is still there to call.
    fn keeps_function(self) -> bool {
        matches!(self, Self::Node | Self::Tool | Self::Role)
    }
}

/// What the attribute has in its parentheses.
#[derive(Default)]
pub struct Options {
    pub name: Option<syn::LitStr>,
    pub description: Option<syn::LitStr>,
    /// The type of a generic result that no key takes.
    pub unused: Option<Type>,
    pub approval: bool,
    pub idempotent: bool,
    pub read_only: bool,
    pub journaled: bool,
}

pub struct Port {
    pub ident: Ident,
    pub doc: String,
    pub ty: PortType,
    /// Whether it is a tool's `#[bind]` parameter.
    pub bound: bool,
}

pub enum Param {
    Port(Box<Port>),
    Ctx,
    /// A role's `&Inbox<M, R>`.
    Inbox(Box<Type>),
    Local(Box<Type>),
    World(Box<Type>),
}

pub struct Function {
    pub item: ItemFn,
    pub marking: Marking,
    pub options: Options,
    pub params: Vec<Param>,
    /// Without lifetimes, and with a parameter for each `impl Trait`.
    pub generics: Generics,
    pub output: Type,
    /// Whether the result is a named type that borrows nothing.
    pub owns_output: bool,
}

impl Function {
    pub fn ident(&self) -> &Ident {
        &self.item.sig.ident
    }

    pub fn is_async(&self) -> bool {
        self.item.sig.asyncness.is_some()
    }

    pub fn uses_ctx(&self) -> bool {
        self.params.iter().any(|param| matches!(param, Param::Ctx))
    }

    pub fn ports(&self) -> impl DoubleEndedIterator<Item = &Port> {
        self.params.iter().filter_map(|param| match param {
            Param::Port(port) => Some(&**port),
            _ => None,
        })
    }

    /// The function with its own generic arguments, which a result alone would not settle.
    pub fn path(&self) -> TokenStream {
        let arguments = self.item.sig.generics.params.iter().filter_map(|param| match param {
            syn::GenericParam::Type(param) => Some(&param.ident),
            syn::GenericParam::Const(param) => Some(&param.ident),
            syn::GenericParam::Lifetime(_) => None,
        });
        let ident = self.ident();
        quote!(#ident::<#(#arguments),*>)
    }
}

/// Runs one of the attributes. Whatever is wrong, a function stays a function, so editors go on
/// completing inside it.
pub fn expand(
    options: TokenStream,
    item: TokenStream,
    marking: Marking,
    body: fn(&Function, &Errors) -> TokenStream,
) -> TokenStream {
    let errors = Errors::default();
    let mut output = match recover::function(item.clone()) {
        Ok(item) => {
            // Nothing can be declared beside a method.
            let is_method = matches!(item.sig.inputs.first(), Some(FnArg::Receiver(_)));
            let function = parse::function(options, item, marking, &errors);
            let mut output = TokenStream::new();
            if marking.keeps_function() {
                let mut item = function.item.clone();
                if marking == Marking::Role {
                    let task = Vec::from_iter(
                        function.ports().filter(|port| !port.bound).map(|port| port.ident.clone()),
                    );
                    crate::role::rounds::mark(&mut item, &function.display_name(), &task, &errors);
                }
                output = plain(item);
            }
            if !is_method {
                output.extend(body(&function, &errors));
            }
            output
        }
        Err(error) => {
            if syn::parse2::<syn::Item>(item.clone()).is_ok() {
                errors.add(error.span(), format!("`#[{}]` belongs on a function", marking.noun()));
            } else if !marking.keeps_function() {
                errors.push(error);
            }
            // rustc has reported the syntax error, and says it better.
            item
        }
    };
    output.extend(errors.into_tokens());
    output
}

/// The function without what only these macros understand.
fn plain(mut item: ItemFn) -> TokenStream {
    for input in &mut item.sig.inputs {
        if let FnArg::Typed(input) = input {
            input.attrs.retain(|attribute| {
                !["doc", "bind", "local", "world"]
                    .iter()
                    .any(|ours| attribute.path().is_ident(ours))
            });
        }
    }
    item.into_token_stream()
}
