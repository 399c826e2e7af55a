//! Where each node is written and what it calls, as a constant of the same shape as the tree.

use std::collections::HashMap;

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};

use crate::tree::ast::{Body, Call, Kind, Node};

/// The `&Site` of each call that has been expanded.
pub type Sites = HashMap<*const Call, TokenStream>;

/// The file, and a `&Written` of the root.
pub fn of_tree(root: &Node, sites: &Sites) -> TokenStream {
    // Only rustc knows where a span is, and `tests/fuzz` expands trees without it.
    let file = if cfg!(fuzzing) { String::new() } else { root.span.unwrap().file() };
    let root = of_node(root, &Arm::default(), sites);
    quote!((#file, &#root))
}

/// The `match` arm that a node is. By default it is none.
#[derive(Default)]
struct Arm {
    pattern: String,
    proves_key: bool,
}

fn of_node(node: &Node, arm: &Arm, sites: &Sites) -> TokenStream {
    let site = |call: &Call| sites.get(&std::ptr::from_ref(call));
    let no_arm = Arm::default();
    let children = match &node.kind {
        Kind::Call(call) => return written(node.span, arm, site(call), &[], &[]),
        Kind::ForEach(each) => {
            let body = match &each.body {
                Body::Call(call) => written(call.span(), &no_arm, site(call), &[], &[]),
                Body::Tree(body, _) => of_node(body, &no_arm, sites),
            };
            return written(node.span, arm, None, &[], &[body]);
        }
        Kind::Choice(choice) => {
            let arms = choice.arms.iter().zip(choice.proving_arms());
            Vec::from_iter(arms.map(|(arm, proves_key)| {
                of_node(&arm.node, &Arm { pattern: arm.text.clone(), proves_key }, sites)
            }))
        }
        _ => node.children().into_iter().map(|child| of_node(child, &no_arm, sites)).collect(),
    };
    let tests = Vec::from_iter(node.own_uses().into_iter().map(|used| {
        let (key, mode) = (used.key.stored_name(), format_ident!("{}", format!("{:?}", used.mode)));
        quote!((#key, __j::rules::Mode::#mode))
    }));
    written(node.span, arm, None, &tests, &children)
}

fn written(
    span: Span,
    Arm { pattern, proves_key }: &Arm,
    site: Option<&TokenStream>,
    tests: &[TokenStream],
    children: &[TokenStream],
) -> TokenStream {
    let (line, column) = match cfg!(fuzzing) {
        true => (0, 0),
        false => (span.unwrap().line() as u32, span.unwrap().column() as u32),
    };
    let site = site.map_or_else(|| quote!(__j::None), |site| quote!(__j::Some(#site)));
    quote!(__j::Written {
        at: (#line, #column),
        arm: #pattern,
        proves_key: #proves_key,
        tests: &[#(#tests),*],
        site: #site,
        children: &[#(#children),*],
    })
}
