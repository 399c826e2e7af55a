//! The struct that takes the function's own name.
//!
//! A braced struct lives in the type namespace, so one `use` imports it with the function. It has a
//! field for each port, which lets rustc and editors report, complete and rename ports.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::Generics;

use super::types::{Access, Need, first_argument, is_parameter, last_segment, mentions};
use super::{Function, Marking, Port};
use crate::tokens::{at, doc_text, imports, jianmu, name, nest, type_of};
use crate::tree::parse::is_variable;

/// The parts of a node's `Meta` that its signature does not give, as constant expressions.
pub struct Behaviour {
    pub is_async: bool,
    /// Whether it works on a copy of its ports.
    pub copies: bool,
    /// Each is a `When`.
    pub can_wait: TokenStream,
    pub can_fail: TokenStream,
    /// An `Option` of a subtree's `Shape`.
    pub body: TokenStream,
}

impl Behaviour {
    /// That of a leaf that waits on every entry.
    pub fn waiting(copies: bool) -> Self {
        let always = || quote!(__j::rules::When::Always);
        Self {
            is_async: true,
            copies,
            can_wait: always(),
            can_fail: always(),
            body: quote!(__j::None),
        }
    }
}

impl Function {
    /// The name in paths, and to the model.
    pub fn display_name(&self) -> String {
        self.options.name.as_ref().map_or_else(|| name(self.ident()), syn::LitStr::value)
    }

    pub fn description(&self) -> String {
        self.options
            .description
            .as_ref()
            .map_or_else(|| doc_text(&self.item.attrs), syn::LitStr::value)
    }

    pub fn ports_type(&self) -> TokenStream {
        nest(self.ports().map(|port| port.ty.tokens(&self.generics, self.may_be_alias(port))))
    }

    /// Whether the port is a reference to a type that may be an `Option` under another name.
    fn may_be_alias(&self, Port { ty, .. }: &Port) -> bool {
        let is_named = last_segment(&ty.value).is_some_and(|it| !is_variable(&it.ident));
        self.marking == Marking::Node
            && ty.access != Access::Own
            && is_named
            && self.is_concrete(&ty.value)
    }

    pub fn unused_type(&self) -> TokenStream {
        self.options
            .unused
            .as_ref()
            .map_or_else(|| quote!(__j::AsDeclared), |ty| quote!(__j::Assume<#ty>))
    }

    /// How the result is read: a `Result` and then an `Option` may come off, short of a generic.
    pub fn shape_type(&self) -> TokenStream {
        let mut layers = std::iter::successors(Some(&self.output), |ty| first_argument(ty));
        let count = match self.marking {
            Marking::Subtree | Marking::Leaf => 0,
            _ => layers.position(|ty| is_parameter(ty, &self.generics)).unwrap_or(2).min(2),
        };
        let (layers, unused) = (position(count, &quote!(__j)), self.unused_type());
        quote!(__j::Shape<#layers, #unused>)
    }

    pub fn leaf_type(&self) -> TokenStream {
        let (ports, shape, output) = (self.ports_type(), self.shape_type(), &self.output);
        quote_spanned!(at(self.ident().span())=> impl __j::Leaf<Ports = #ports, Output = #output, Shape = #shape>)
    }

    /// An expression that gives `body`, which may rely on `bounds`. It can name no generic parameter.
    ///
    /// A bound that fails is reported once, here, and neither in `body` nor by the function's callers.
    pub fn relying_on(
        &self,
        bounds: &[TokenStream],
        ty: &TokenStream,
        body: &TokenStream,
    ) -> TokenStream {
        let span = at(self.ident().span());
        let inner = format_ident!("{}_as_a_{}", self.ident(), self.marking.noun(), span = span);
        // With `for<…>`, rustc checks a bound at the call only, and so in our wording.
        quote_spanned! {span=>
            #[inline]
            fn #inner() -> #ty where #(for<'any> #bounds,)* { #body }
            #inner()
        }
    }

    /// The method that `tree!` calls to make the leaf.
    pub fn leaf_method(&self, generics: &Generics, body: &TokenStream) -> TokenStream {
        let leaf = self.leaf_type();
        let (generics, _, where_clause) = generics.split_for_impl();
        quote! {
            #[doc(hidden)]
            #[inline]
            pub fn into_leaf #generics() -> #leaf #where_clause {
                #body
            }
        }
    }

    /// Whether a constant can name the type.
    pub fn is_concrete(&self, ty: &syn::Type) -> bool {
        !self.generics.params.iter().any(|param| match param {
            syn::GenericParam::Type(param) => mentions(ty, &param.ident.to_string()),
            syn::GenericParam::Const(param) => mentions(ty, &param.ident.to_string()),
            syn::GenericParam::Lifetime(_) => false,
        })
    }

    /// A closure that gives the `Comparison` of each port.
    pub fn comparisons(&self) -> TokenStream {
        let each = self.ports().map(|port| {
            let ty = type_of(&port.ty.value);
            quote!((&&&&&&&&&&#ty(__j::PhantomData)).__comparison())
        });
        let all = nest(each.collect::<Vec<_>>());
        quote!(|| #all)
    }

    fn port_meta(&self, position: usize, port: &Port, copies: bool) -> TokenStream {
        let Port { ident, ty, bound, .. } = port;
        let (name, mutable) = (name(ident), ty.access == Access::Write);
        let held = mutable && copies;
        let is_str = ty.access == Access::Read
            && last_segment(&ty.value).is_some_and(|it| it.ident == "str");
        let ask = |is_worth_asking: bool, constant: TokenStream| {
            let probe = type_of(&ty.value);
            if is_worth_asking && self.is_concrete(&ty.value) {
                quote!(#probe::#constant)
            } else {
                quote!(false)
            }
        };
        let (optional, whole) = match ty.need {
            Need::Required => {
                let is_option = ask(self.may_be_alias(port), quote!(__IS_OPTION));
                (is_option.clone(), is_option)
            }
            need => (quote!(true), (need == Need::Whole).into_token_stream()),
        };
        let (merges, is_state) =
            (ask(held, quote!(__MERGES)), ask(ty.access != Access::Own, quote!(__IS_STATE)));
        let answers_calls = ask(mutable && self.marking == Marking::Leaf, quote!(__MERGES));
        quote! {
            __j::rules::PortMeta {
                name: #name, position: #position, mutable: #mutable, optional: #optional, whole: #whole, held: #held,
                merges: #merges, answers_calls: #answers_calls, bound: #bound, is_state: #is_state, is_str: #is_str,
            }
        }
    }

    /// The end of the doc of a node that is only a struct, for which rustdoc would show no ports and no result.
    fn signature_doc(&self) -> String {
        const SPACING: [(&str, &str); 8] = [
            ("& ", "&"),
            (" <", "<"),
            ("< ", "<"),
            (" >", ">"),
            (" :", ":"),
            (":: ", "::"),
            (" ,", ","),
            (" (", "("),
        ];
        let mut signature = self.item.sig.clone();
        super::remove_own_attributes(&mut signature);
        let spaced = signature.into_token_stream().to_string().replace('\n', " ");
        let text = SPACING.iter().fold(spaced, |text, (loose, tight)| text.replace(loose, tight));
        format!("\n # Signature\n\n `{text}`")
    }

    /// The marker struct. `items` go beside its `impl`, and `methods` inside.
    pub fn marker(
        &self,
        behaviour: &Behaviour,
        items: &TokenStream,
        methods: &TokenStream,
    ) -> TokenStream {
        let (ident, visibility, imports, jianmu) =
            (self.ident(), &self.item.vis, imports(), jianmu());
        let private = quote!(#jianmu::macro_support);
        let fields: Vec<_> = self.ports().map(|port| &port.ident).collect();
        let types = (0..fields.len()).map(|index| position(index, &private));
        let values = (0..fields.len()).map(|index| {
            (0..index).fold(quote!(__j::First), |inner, _| quote!(__j::After(#inner)))
        });
        let attributes = match self.marking {
            Marking::Subtree | Marking::Leaf => {
                let attributes = &self.item.attrs;
                let is_documented = !doc_text(attributes).is_empty();
                let signature = is_documented.then(|| self.signature_doc()).into_iter();
                quote!(#(#attributes)* #(#[doc = #signature])*)
            }
            Marking::Node | Marking::Tool | Marking::Role => quote!(#[doc(hidden)]),
        };

        let ports = self
            .ports()
            .enumerate()
            .map(|(position, port)| self.port_meta(position, port, behaviour.copies));
        let (name, doc, uses_ctx) = (
            self.display_name(),
            self.description(),
            self.uses_ctx() || matches!(self.marking, Marking::Tool | Marking::Role),
        );
        let Behaviour { is_async, can_wait, can_fail, body, .. } = behaviour;
        let (is_tool, is_role) = (self.marking == Marking::Tool, self.marking == Marking::Role);
        let implementation = quote! {
            #[allow(dead_code, private_interfaces, private_bounds)]
            const _: () = {
                #imports
                #items
                #[allow(clippy::type_complexity, clippy::multiple_bound_locations)]
                impl #ident {
                    #[doc(hidden)]
                    pub const __PORTS: Self = Self { #(#fields: #values,)* };
                    #[doc(hidden)]
                    pub const __META: &'static __j::rules::Meta<'static> = &__j::rules::Meta {
                        name: #name,
                        doc: #doc,
                        ports: &[#(#ports),*],
                        is_async: #is_async,
                        can_wait: #can_wait,
                        can_fail: #can_fail,
                        uses_ctx: #uses_ctx,
                        body: #body,
                    };
                    #[doc(hidden)]
                    pub const __IS_TOOL: ::core::primitive::bool = #is_tool;
                    #[doc(hidden)]
                    pub const __IS_ROLE: ::core::primitive::bool = #is_role;
                    #[doc(hidden)]
                    pub fn __confirm(_: &__j::Probe<__j::Found>) {}
                    #methods
                }
            };
        };
        quote! {
            #[#private::followed_by(#implementation)]
            #attributes
            #[allow(non_camel_case_types, dead_code, missing_debug_implementations, missing_copy_implementations)]
            #visibility struct #ident { #(#[doc(hidden)] pub #fields: #types,)* }
        }
    }
}

/// The type that counts to `index`.
fn position(index: usize, module: &TokenStream) -> TokenStream {
    (0..index).fold(quote!(#module::First), |inner, _| quote!(#module::After<#inner>))
}
