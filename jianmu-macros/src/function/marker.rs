//! The struct that takes the function's own name.
//!
//! A braced struct lives in the type namespace, so one `use` imports it with the function. It has a
//! field for each port, which lets rustc and editors report, complete and rename ports.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::Generics;

use super::types::{Access, Need, first_argument, is_parameter};
use super::{Function, Marking, Port};
use crate::tokens::{at, doc_text, imports, jianmu, name, nest};

/// The parts of a node's `Meta` that its signature does not give, as constant expressions.
pub struct Behaviour<'a> {
    pub starts_async: TokenStream,
    pub can_wait: TokenStream,
    pub can_fail: bool,
    /// Whether an async node holds this `&mut` port.
    pub holds: &'a dyn Fn(&Port) -> TokenStream,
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
        nest(self.ports().map(|port| port.ty.tokens(&self.generics)))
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
            pub fn __leaf #generics() -> #leaf #where_clause {
                #body
            }
        }
    }

    /// The marker struct. `items` go beside its `impl`, and `methods` inside.
    pub fn marker(
        &self,
        behaviour: &Behaviour<'_>,
        items: &TokenStream,
        methods: &TokenStream,
    ) -> TokenStream {
        let (ident, visibility, imports, jianmu) =
            (self.ident(), &self.item.vis, imports(), jianmu());
        let private = quote!(#jianmu::__private);
        let fields: Vec<_> = self.ports().map(|port| &port.ident).collect();
        let types = (0..fields.len()).map(|index| position(index, &private));
        let values = (0..fields.len()).map(|index| {
            (0..index).fold(quote!(__j::First), |inner, _| quote!(__j::After(#inner)))
        });
        let attributes = match self.marking {
            Marking::Subtree | Marking::Leaf => {
                self.item.attrs.iter().map(ToTokens::to_token_stream).collect()
            }
            Marking::Node | Marking::Tool | Marking::Role => quote!(#[doc(hidden)]),
        };

        let ports = self.ports().map(|port| {
            let (name, bound, mutable) = (name(&port.ident), port.bound, port.ty.access == Access::Write);
            let (optional, clears) = (port.ty.need != Need::Required, mutable && port.ty.need == Need::Whole);
            let held = if mutable { (behaviour.holds)(port) } else { quote!(false) };
            quote!(__j::PortMeta { name: #name, mutable: #mutable, optional: #optional, clears: #clears, held: #held, bound: #bound })
        });
        let (name, doc, uses_ctx) = (
            self.display_name(),
            self.description(),
            self.uses_ctx() || matches!(self.marking, Marking::Tool | Marking::Role),
        );
        let Behaviour { starts_async, can_wait, can_fail, .. } = behaviour;
        let (is_tool, is_role) = (self.marking == Marking::Tool, self.marking == Marking::Role);
        quote! {
            #attributes
            #[allow(non_camel_case_types, dead_code, missing_debug_implementations, missing_copy_implementations)]
            #visibility struct #ident { #(#[doc(hidden)] pub #fields: #types,)* }

            #[allow(dead_code, private_interfaces, private_bounds)]
            const _: () = {
                #imports
                #items
                #[allow(clippy::type_complexity, clippy::multiple_bound_locations)]
                impl #ident {
                    #[doc(hidden)]
                    pub const __PORTS: Self = Self { #(#fields: #values,)* };
                    #[doc(hidden)]
                    pub const __META: &'static __j::Meta = &__j::Meta {
                        name: #name,
                        doc: #doc,
                        ports: &[#(#ports),*],
                        starts_async: #starts_async,
                        can_wait: #can_wait,
                        can_fail: #can_fail,
                        uses_ctx: #uses_ctx,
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
        }
    }
}

/// The type that counts to `index`.
fn position(index: usize, module: &TokenStream) -> TokenStream {
    (0..index).fold(quote!(#module::First), |inner, _| quote!(#module::After<#inner>))
}
