//! A bound on the Rust in a tree. syn recurses at each bracket or operator, and would overflow rustc's stack.

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// How many tokens may lead up to one: those of its own item of a list, and of each item around that.
const MAX_REACH: usize = 1024;
/// What a pair of brackets counts as, for the tokens inside.
const BRACKETS: usize = 4;
/// What a token counts as if it opens a type or an expression, which takes tens of kilobytes of stack.
const OPENER: usize = 8;
const OPENING_WORDS: [&str; 11] =
    ["become", "break", "dyn", "fn", "for", "if", "impl", "match", "return", "while", "yield"];

/// Refuses tokens that could nest too deep. Their group is `outer` tokens deep already.
pub(super) fn check(tokens: TokenStream, outer: usize) -> syn::Result<()> {
    // A comma between `<` and `>`, or among a closure's parameters, ends no item.
    let (mut reach, mut angles, mut bars, mut previous) = (outer, 0_usize, false, None);
    let mut is_in_condition = false;
    for token in tokens {
        // In a condition, `<` and `|` are operators.
        match &token {
            TokenTree::Ident(word) if word == "if" || word == "while" => is_in_condition = true,
            TokenTree::Group(body) if body.delimiter() == Delimiter::Brace && is_in_condition => {
                (angles, bars, is_in_condition) = (0, false, false);
            }
            _ => {}
        }
        let mark = if let TokenTree::Punct(punct) = &token { Some(punct.as_char()) } else { None };
        match (previous, mark) {
            (_, Some(';')) => (reach, angles, bars) = (outer, 0, false),
            (_, Some(',')) if angles == 0 && !bars => reach = outer,
            (Some('='), Some('>')) => (angles, bars) = (0, false),
            (Some('-'), Some('>')) => {}
            (_, Some('<')) => angles += 1,
            (_, Some('>')) => angles = angles.saturating_sub(1),
            (_, Some('|')) => bars = !bars,
            _ => {}
        }
        reach += match (previous, mark, &token) {
            // Each line of a doc comment is an attribute, and those do not nest.
            (_, Some('#'), _) | (Some('#'), _, TokenTree::Group(_)) => 0,
            (_, Some('<' | '&' | '*'), _) => OPENER,
            (_, _, TokenTree::Ident(word)) if OPENING_WORDS.iter().any(|it| word == it) => OPENER,
            _ => 1,
        };
        if reach > MAX_REACH {
            let message = "this nests too deep, or runs too long, for a `tree!`; move it into a function or a `#[subtree]`";
            return Err(syn::Error::new(token.span(), message));
        }
        if let TokenTree::Group(group) = token {
            check(group.stream(), reach + BRACKETS)?;
        }
        previous = mark;
    }
    Ok(())
}
