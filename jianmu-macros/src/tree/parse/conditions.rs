//! What a condition says of `Option` keys: which it proves to be set, and which it puts in order.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::ToTokens;
use syn::parse::{ParseStream, Parser};
use syn::visit_mut::{self, VisitMut};
use syn::{BinOp, Expr, Pat, PatIdent, Stmt, Token, UnOp};

use crate::tree::ast::{Key, Mode};

/// The methods that give an `Option` that is `Some` if their receiver is.
pub(super) const VIEWS: [&str; 6] = ["as_deref", "as_ref", "clone", "cloned", "copied", "map"];
const ORDERINGS: [&str; 8] = ["cmp", "ge", "gt", "le", "lt", "max", "min", "partial_cmp"];

/// Whether a pattern in `body` binds the name `state`.
pub(super) fn rebinds(body: &mut Expr, state: &Ident) -> bool {
    struct Search<'a>(&'a Ident, bool);
    impl VisitMut for Search<'_> {
        fn visit_pat_ident_mut(&mut self, pattern: &mut PatIdent) {
            self.1 |= pattern.ident == *self.0;
        }
    }
    let mut search = Search(state, false);
    search.visit_expr_mut(body);
    search.1
}

pub(super) fn find(body: &mut Expr, state: &Ident) -> Vec<(Key, Mode)> {
    let place = &|expression: &Expr| field_of(state, expression);
    let mut search = Conditions { place, proven: Vec::new(), found: Vec::new() };
    search.visit_expr_mut(body);
    search.found.extend(tests(body, place));
    search.found
}

/// The keys whose presence decides `condition`. `place` gives the key that an expression names.
pub(super) fn tests(condition: &Expr, place: &dyn Fn(&Expr) -> Option<Key>) -> Vec<(Key, Mode)> {
    // A `return` gives a result without the tests after it.
    if has_return(condition.to_token_stream()) {
        return Vec::new();
    }
    let search = Conditions { place, proven: Vec::new(), found: Vec::new() };
    let with_mode =
        |(result, mode)| search.set_if(condition, result).into_iter().map(move |key| (key, mode));
    [(true, Mode::TestIsSet), (false, Mode::TestIsAbsent)].into_iter().flat_map(with_mode).collect()
}

fn has_return(tokens: TokenStream) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Group(group) => has_return(group.stream()),
        TokenTree::Ident(word) => word == "return",
        _ => false,
    })
}

/// The key that `expression` is, if it is a field of `state`.
fn field_of(state: &Ident, expression: &Expr) -> Option<Key> {
    let Expr::Field(field) = expression else { return None };
    if let (Expr::Path(base), syn::Member::Named(root)) = (&*field.base, &field.member) {
        return base.path.is_ident(state).then(|| Key::new(root.clone()));
    }
    let mut key = field_of(state, &field.base)?;
    key.fields.push(field.member.clone());
    Some(key)
}

struct Conditions<'a> {
    place: &'a dyn Fn(&Expr) -> Option<Key>,
    /// The keys that the expression around the present one has found to be set.
    proven: Vec<Key>,
    found: Vec<(Key, Mode)>,
}

impl Conditions<'_> {
    /// The key that `expression` is, or is a view of.
    fn key(&self, expression: &Expr) -> Option<Key> {
        match expression {
            Expr::Paren(inner) => self.key(&inner.expr),
            Expr::Reference(inner) => self.key(&inner.expr),
            Expr::Unary(inner) if matches!(inner.op, UnOp::Deref(_)) => self.key(&inner.expr),
            Expr::MethodCall(call) if VIEWS.iter().any(|view| call.method == view) => {
                self.key(&call.receiver)
            }
            _ => (self.place)(expression),
        }
    }

    /// The keys that are certainly set if `condition` gives `result`.
    fn set_if(&self, condition: &Expr, result: bool) -> Vec<Key> {
        let is_some = |expression: &Expr| matches!(expression, Expr::Call(call) if is_name(&call.func, "Some"));
        let key = match condition {
            Expr::Paren(inner) => return self.set_if(&inner.expr, result),
            Expr::Unary(not) if matches!(not.op, UnOp::Not(_)) => {
                return self.set_if(&not.expr, !result);
            }
            Expr::Block(block) => match &block.block.stmts[..] {
                [Stmt::Expr(only, None)] => return self.set_if(only, result),
                _ => None,
            },
            Expr::Binary(pair) => match (&pair.op, result) {
                (BinOp::And(_), true) | (BinOp::Or(_), false) => {
                    return [self.set_if(&pair.left, result), self.set_if(&pair.right, result)]
                        .concat();
                }
                (BinOp::Eq(_), true) | (BinOp::Ne(_), false) if is_some(&pair.right) => {
                    self.key(&pair.left)
                }
                (BinOp::Ne(_), true) | (BinOp::Eq(_), false) if is_name(&pair.right, "None") => {
                    self.key(&pair.left)
                }
                _ => None,
            },
            Expr::MethodCall(call) => {
                let methods =
                    if result { ["is_some", "is_some_and"] } else { ["is_none", "is_none_or"] };
                self.key(&call.receiver)
                    .filter(|_| methods.iter().any(|method| call.method == method))
            }
            Expr::Macro(call) if result && call.mac.path.is_ident("matches") => {
                let parse = |input: ParseStream| {
                    let (value, _): (Expr, Token![,]) = (input.parse()?, input.parse()?);
                    let pattern = Pat::parse_multi_with_leading_vert(input)?;
                    input.parse::<TokenStream>()?;
                    let is_some =
                        matches!(pattern, Pat::TupleStruct(some) if some.path.is_ident("Some"));
                    Ok(self.key(&value).filter(|_| is_some))
                };
                parse.parse2(call.mac.tokens.clone()).ok().flatten()
            }
            _ => None,
        };
        key.into_iter().collect()
    }

    /// `None` is less than every `Some`, so an absent key would pass or fail the comparison by accident.
    fn note_order(&mut self, operand: &Expr) {
        let key =
            self.key(operand).filter(|key| !self.proven.iter().any(|proven| key.contains(proven)));
        self.found.extend(key.map(|key| (key, Mode::Read)));
    }
}

pub(super) fn is_name(expression: &Expr, name: &str) -> bool {
    matches!(expression, Expr::Path(path) if path.path.is_ident(name))
}

impl VisitMut for Conditions<'_> {
    fn visit_expr_mut(&mut self, expression: &mut Expr) {
        match expression {
            Expr::Binary(pair) if matches!(pair.op, BinOp::And(_) | BinOp::Or(_)) => {
                self.visit_expr_mut(&mut pair.left);
                let outer = self.proven.len();
                self.proven.extend(self.set_if(&pair.left, matches!(pair.op, BinOp::And(_))));
                self.visit_expr_mut(&mut pair.right);
                return self.proven.truncate(outer);
            }
            Expr::Binary(pair)
                if matches!(pair.op, BinOp::Lt(_) | BinOp::Le(_) | BinOp::Gt(_) | BinOp::Ge(_)) =>
            {
                self.note_order(&pair.left);
                self.note_order(&pair.right);
            }
            Expr::MethodCall(call) if ORDERINGS.iter().any(|method| call.method == method) => {
                self.note_order(&call.receiver);
                call.args.iter().for_each(|argument| self.note_order(argument));
            }
            _ => {}
        }
        visit_mut::visit_expr_mut(self, expression);
    }
}
