//! Where each node is written, as a constant of the same shape as the tree.

use proc_macro2::{Span, TokenStream};
use quote::quote;

use crate::tree::ast::{Kind, Node};

/// The file, and a `&Written` of the root.
pub fn of_tree(root: &Node) -> TokenStream {
    let (file, root) = (root.span.unwrap().file(), of_node(root, ""));
    quote!((#file, &#root))
}

fn of_node(node: &Node, arm: &str) -> TokenStream {
    let children = match &node.kind {
        Kind::Match(switch) => switch
            .arms
            .iter()
            .map(|arm| of_node(&arm.node, &arm.pattern.to_string().replace(" :: ", "::")))
            .collect(),
        Kind::ForEach(each) => vec![written(each.body.span(), "", &[])],
        _ => node.children().into_iter().map(|child| of_node(child, "")).collect(),
    };
    written(node.span, arm, &children)
}

fn written(span: Span, arm: &str, children: &[TokenStream]) -> TokenStream {
    let (line, column) = (span.unwrap().line() as u32, span.unwrap().column() as u32);
    quote!(__j::Written { at: (#line, #column), arm: #arm, children: &[#(#children),*] })
}
