//! `#[node]` on an `impl`, whose associated functions can then be nodes.
//!
//! A node's marker struct cannot be declared inside an `impl`. So each such function gets a free one that calls it,
//! and its type says where that is.

use proc_macro2::{Group, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::spanned::Spanned;
use syn::{Attribute, FnArg, GenericParam, ImplItem, ImplItemFn, ItemImpl, Pat, Type};

use crate::errors::Errors;
use crate::function::{Marking, remove_own_attributes};
use crate::tokens::{jianmu, key_digest, name};

pub fn expand(options: &TokenStream, mut block: ItemImpl) -> TokenStream {
    let (errors, mut nodes) = (Errors::default(), TokenStream::new());
    if !options.is_empty() {
        errors.add(options.span(), "options belong to the `#[node]` of each function");
    }
    if !block.generics.params.is_empty() {
        errors.add(
            block.generics.span(),
            "the `impl` of a node cannot be generic; make the function generic instead",
        );
    }
    for item in &mut block.items {
        let ImplItem::Fn(function) = item else { continue };
        let is_node =
            |it: &Attribute| it.path().segments.last().is_some_and(|last| last.ident == "node");
        let Some(index) = function.attrs.iter().position(is_node) else { continue };
        let attribute = function.attrs.remove(index);
        match function.sig.receiver() {
            Some(receiver) => errors.add(
                receiver.self_token.span,
                format!(
                    "a node cannot take `self`: give `{}` that value as a parameter with a name",
                    function.sig.ident
                ),
            ),
            None if errors.count() == 0 => {
                nodes.extend(free_node(function, &attribute, &block.self_ty))
            }
            None => {}
        }
        remove_own_attributes(&mut function.sig);
    }
    if nodes.is_empty() && errors.count() == 0 {
        errors.add(
            block.self_ty.span(),
            "no function of this `impl` has `#[node]`; put it on each one that is a node",
        );
    }
    let errors = errors.into_tokens();
    quote!(#block #nodes #errors)
}

/// Whether the attribute at `span` stands directly in an `impl`. The compiler does not tell a macro that, so this reads the
/// source, and says no where there is none. It only decides which error a mistake gets.
pub fn is_written_in_impl(span: proc_macro::Span) -> bool {
    let is_indented = span.column() > 1;
    let file = span.local_file().filter(|_| is_indented);
    let Some(source) = file.and_then(|path| std::fs::read_to_string(path).ok()) else {
        return false;
    };
    let mut lines = Vec::from_iter(source.lines().take(span.line()).map(String::from));
    let Some(last_line) = lines.last_mut() else { return false };
    *last_line = last_line.chars().take(span.column() - 1).collect();
    let Some(start) = lines.iter().rposition(|line| line.trim_start().starts_with("impl")) else {
        return false;
    };
    syn::parse_str::<ItemImpl>(&(lines[start..].join("\n") + "fn node() {} }")).is_ok()
}

fn free_node(function: &ImplItemFn, attribute: &Attribute, owner: &Type) -> TokenStream {
    let mut signature = function.sig.clone();
    let mut arguments = Vec::new();
    for input in &mut signature.inputs {
        if let FnArg::Typed(input) = input
            && let Pat::Ident(parameter) = &mut *input.pat
        {
            parameter.mutability = None;
            arguments.push(parameter.ident.clone());
        }
    }
    let generics = signature.generics.params.iter().filter_map(|param| match param {
        GenericParam::Type(param) => Some(&param.ident),
        GenericParam::Const(param) => Some(&param.ident),
        GenericParam::Lifetime(_) => None,
    });
    let (ident, jianmu, wait) =
        (&signature.ident, jianmu(), signature.asyncness.map(|_| quote!(.await)));
    let kept = |words: &'static [&str]| {
        function.attrs.iter().filter(|it| words.iter().any(|word| it.path().is_ident(word)))
    };
    let (conditions, docs, digest) = (kept(&["cfg"]), kept(&["doc"]), key_digest(&name(ident)));
    let free = without_self(signature.to_token_stream(), owner);
    let free =
        quote!(#(#docs)* pub #free { <#owner>::#ident::<#(#generics),*>(#(#arguments),*) #wait });
    let options = attribute.meta.require_list().map(|list| list.tokens.clone()).unwrap_or_default();
    let node = crate::function::expand(options, free, Marking::Node, crate::node::expand);
    quote! {
        #(#conditions)*
        #[allow(private_interfaces, private_bounds, unreachable_pub, missing_docs)]
        const _: () = {
            #node

            impl #jianmu::macro_support::HasNode<#digest> for #owner {
                type Node = #ident;
            }
        };
    }
}

fn without_self(tokens: TokenStream, owner: &Type) -> TokenStream {
    let replace = |token| match token {
        TokenTree::Ident(word) if word == "Self" => owner.to_token_stream(),
        TokenTree::Group(group) => {
            let mut replaced = Group::new(group.delimiter(), without_self(group.stream(), owner));
            replaced.set_span(group.span());
            replaced.into_token_stream()
        }
        other => other.into_token_stream(),
    };
    tokens.into_iter().map(replace).collect()
}
