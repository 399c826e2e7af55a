//! The body of a `tree!`; or, if it starts with `fn`, a function under `#[subtree]`.
#![no_main]
// The other macros use the rest.
#![allow(dead_code, unused_imports)]

extern crate proc_macro;

// A proc-macro crate exports only macros, and those run only inside rustc.
#[path = "../../jianmu-macros/src/errors.rs"]
mod errors;
#[path = "../../jianmu-macros/src/function/mod.rs"]
mod function;
#[path = "../../jianmu-macros/src/node.rs"]
mod node;
#[path = "../../jianmu-macros/src/role/mod.rs"]
mod role;
#[path = "../../jianmu-macros/src/subtree.rs"]
mod subtree;
#[path = "../../jianmu-macros/src/tokens.rs"]
mod tokens;
#[path = "../../jianmu-macros/src/tree/mod.rs"]
mod tree;

// This links the mutator of the feature `unguided`.
use jianmu_fuzz as _;
use libfuzzer_sys::{Corpus, fuzz_target};
use proc_macro2::TokenStream;

fuzz_target!(|data: &[u8]| -> Corpus {
    // rustc gives a macro nothing but tokens.
    let Ok(text) = str::from_utf8(data) else { return Corpus::Reject };
    let Ok(tokens) = text.parse::<TokenStream>() else { return Corpus::Reject };
    if text.starts_with("fn") {
        function::expand(TokenStream::new(), tokens, function::Marking::Subtree, subtree::expand);
    } else {
        tree::expand_root(tokens);
    }
    Corpus::Keep
});
