//! A skill's `tree.yaml`.
#![allow(dead_code)]

mod ast;
mod check;
mod lower;
mod mistake;
mod parse;
mod scalars;
#[cfg(test)]
mod tests;
mod yaml;

/// The rules that `tree!` applies, from the same source.
mod rules {
    jianmu_macros::rules!();
}
