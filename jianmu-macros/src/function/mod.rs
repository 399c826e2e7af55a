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
    /// How deep a subtree may nest in itself.
    pub depth: Option<syn::LitInt>,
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
    /// A subtree's `name: impl Node`.
    Child(Ident),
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

    /// The name of a subtree's child, if it takes one.
    pub fn child(&self) -> Option<&Ident> {
        self.params
            .iter()
            .find_map(|param| if let Param::Child(name) = param { Some(name) } else { None })
    }

    /// The same subtree, under the same name in paths, as the item `ident`.
    pub fn copy_as(&self, ident: Ident) -> Self {
        let mut item = self.item.clone();
        (item.sig.ident, item.attrs) = (ident, Vec::new());
        let mut copy = parse::function(TokenStream::new(), item, self.marking, &Errors::default());
        copy.options.name = Some(syn::LitStr::new(&self.display_name(), self.ident().span()));
        copy.options.unused.clone_from(&self.options.unused);
        copy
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
    remove_own_attributes(&mut item.sig);
    item.into_token_stream()
}

pub fn remove_own_attributes(signature: &mut syn::Signature) {
    for input in &mut signature.inputs {
        if let FnArg::Typed(input) = input {
            input.attrs.retain(|attribute| {
                !["doc", "bind", "local", "world"]
                    .iter()
                    .any(|ours| attribute.path().is_ident(ours))
            });
        }
    }
}
