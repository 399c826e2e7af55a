//! The macros of jianmu. Depend on `jianmu`, which re-exports and documents them.
//!
//! Each macro parses, checks and expands. A mistake is added to a list and a placeholder stands in,
//! so that one build reports all of them and causes no others.
#![forbid(unsafe_code)]

mod associated;
mod errors;
mod function;
mod lists;
mod node;
mod nodes;
mod role;
mod signal;
mod state;
mod subtree;
mod tokens;
mod tool;
mod tools;
mod tree;

use proc_macro::TokenStream;

#[allow(missing_docs)]
#[proc_macro_derive(State, attributes(state))]
pub fn derive_state(item: TokenStream) -> TokenStream {
    state::expand(item.into()).into()
}

#[allow(missing_docs)]
#[proc_macro_derive(Signal, attributes(signal))]
pub fn derive_signal(item: TokenStream) -> TokenStream {
    signal::expand(item.into()).into()
}

#[allow(missing_docs)]
#[proc_macro_attribute]
pub fn node(options: TokenStream, item: TokenStream) -> TokenStream {
    if let Ok(block) = syn::parse(item.clone()) {
        return associated::expand(&options.into(), block).into();
    }
    if associated::is_written_in_impl(proc_macro::Span::call_site()) {
        // The function is left as it is. A tree that names it is told to mark the `impl` too.
        return function::expand(options.into(), item.into(), function::Marking::Node, |_, _| {
            proc_macro2::TokenStream::new()
        })
        .into();
    }
    function::expand(options.into(), item.into(), function::Marking::Node, node::expand).into()
}

/// Gives a hand-written leaf of the engine a signature. The body makes the leaf.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn leaf(options: TokenStream, item: TokenStream) -> TokenStream {
    function::expand(options.into(), item.into(), function::Marking::Leaf, node::expand_by_hand)
        .into()
}

#[allow(missing_docs)]
#[proc_macro_attribute]
pub fn subtree(options: TokenStream, item: TokenStream) -> TokenStream {
    function::expand(options.into(), item.into(), function::Marking::Subtree, subtree::expand)
        .into()
}

#[allow(missing_docs)]
#[proc_macro_attribute]
pub fn tool(options: TokenStream, item: TokenStream) -> TokenStream {
    function::expand(options.into(), item.into(), function::Marking::Tool, tool::expand).into()
}

#[allow(missing_docs)]
#[proc_macro]
pub fn tools(list: TokenStream) -> TokenStream {
    tools::expand(list.into(), &tools::TOOLS).into()
}

#[allow(missing_docs)]
#[proc_macro_attribute]
pub fn role(options: TokenStream, item: TokenStream) -> TokenStream {
    function::expand(options.into(), item.into(), function::Marking::Role, tool::expand).into()
}

#[allow(missing_docs)]
#[proc_macro]
pub fn roles(list: TokenStream) -> TokenStream {
    tools::expand(list.into(), &tools::ROLES).into()
}

#[allow(missing_docs)]
#[proc_macro]
pub fn nodes(list: TokenStream) -> TokenStream {
    nodes::expand(list.into()).into()
}

#[allow(missing_docs)]
#[proc_macro]
pub fn tree(body: TokenStream) -> TokenStream {
    tree::expand_root(body.into()).into()
}

/// A name that does not resolve first gets an error of rustc's own. The only words that we can add to that are
/// the name of the macro from which it comes, so this one is imported under names that give advice.
#[doc(hidden)]
#[proc_macro]
pub fn claim_path(path: TokenStream) -> TokenStream {
    tree::claim_path(path.into()).into()
}

/// Puts more items after an item. An attribute cannot always tell that it is inside an `impl`, where rustc drops the marker struct
/// with one error. The items that depend on the marker are then dropped with it, and cause no further errors.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn followed_by(more: TokenStream, mut item: TokenStream) -> TokenStream {
    item.extend(more);
    item
}
