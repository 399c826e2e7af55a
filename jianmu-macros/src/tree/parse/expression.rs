//! Rust in which names stand for keys: a condition, the value of a port, or that of an assignment.
//!
//! A name that starts in lower case is a key, unless it is called, is part of a path, or is bound in the expression.
//! `{ name }` is a Rust variable. A key stands for its value, except where it is plainly taken as an `Option`.

use proc_macro2::Ident;
use quote::{ToTokens, format_ident};
use syn::visit_mut::{self, VisitMut};
use syn::{BinOp, Expr, Pat, Stmt, UnOp, parse_quote_spanned};

use super::conditions::{self, VIEWS, is_name};
use super::patterns::{bound_names, is_variable};
use crate::tokens::at;
use crate::tree::ast::{Expression, Key, Mode, is_on_option};

/// The methods that say that their receiver is an `Option`.
const OPTION_METHODS: [&str; 10] = [
    "as_deref",
    "is_none",
    "is_none_or",
    "is_some",
    "is_some_and",
    "map_or",
    "map_or_else",
    "unwrap_or",
    "unwrap_or_default",
    "unwrap_or_else",
];

/// What a name that is bound outside the expression, by the pattern of its arm, holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Bound {
    /// What its pattern says.
    AsWritten,
    /// A reference to that.
    Referred,
    /// A reference, as its writer may know. It is taken as the value beside an operator.
    Borrowed,
}

#[derive(Default)]
pub(super) struct Rewriter {
    keys: Vec<(Key, Mode)>,
    /// The innermost is last.
    pub(super) bound: Vec<(Ident, Bound)>,
}

impl Rewriter {
    pub fn value(mut self, mut rust: Expr) -> Expression {
        let tokens = rust.to_token_stream();
        self.visit_expr_mut(&mut rust);
        self.finish(rust, tokens)
    }

    pub fn condition(self, rust: Expr) -> Expression {
        let mut condition = self.value(rust);
        let place = |expression: &Expr| {
            let is_it = |index: &usize| is_name(expression, &format!("__key{index}"));
            let (key, mode) = &condition.keys[(0..condition.keys.len()).find(is_it)?];
            (*mode == Mode::Peek).then(|| key.clone())
        };
        condition.tests = conditions::tests(&condition.rust, &place);
        condition
    }

    /// The subject of a `match` with these patterns. The keys in a tuple are lent, not moved.
    pub fn subject(mut self, mut rust: Expr, patterns: &[&Pat]) -> Expression {
        let tokens = rust.to_token_stream();
        self.matched(&mut rust, patterns);
        self.finish(rust, tokens)
    }

    fn finish(self, rust: Expr, tokens: proc_macro2::TokenStream) -> Expression {
        Expression { is_place: is_place(&rust), rust, keys: self.keys, tests: Vec::new(), tokens }
    }

    fn bound_as(&self, name: &Ident) -> Option<Bound> {
        self.bound.iter().rfind(|(other, _)| other == name).map(|(_, bound)| *bound)
    }

    pub(super) fn is_key(&self, name: &Ident) -> bool {
        is_variable(name) && name != "self" && self.bound_as(name).is_none()
    }

    /// The key that `expression` is, with all its fields.
    fn key(&self, expression: &Expr) -> Option<Key> {
        match expression {
            Expr::Path(path) if path.qself.is_none() => {
                path.path.get_ident().filter(|name| self.is_key(name)).cloned().map(Key::new)
            }
            Expr::Group(inner) => self.key(&inner.expr),
            Expr::Field(field) => {
                let mut key = self.key(&field.base)?;
                key.fields.push(field.member.clone());
                Some(key)
            }
            _ => None,
        }
    }

    /// What stands for `key`.
    pub(super) fn stand_in(&mut self, key: Key, mode: Mode) -> Expr {
        let span = at(key.span());
        let variable = format_ident!("__key{}", self.keys.len(), span = span);
        self.keys.push((key, mode));
        parse_quote_spanned!(span=> (*#variable))
    }

    /// Visits an expression that is taken as an `Option`.
    fn option(&mut self, expression: &mut Expr) {
        match (self.key(expression), &mut *expression) {
            (Some(key), _) => *expression = self.stand_in(key, Mode::Peek),
            (_, Expr::Reference(inner)) => self.option(&mut inner.expr),
            (_, Expr::MethodCall(call))
                if VIEWS.iter().chain(&["and_then", "filter"]).any(|view| call.method == view) =>
            {
                self.option(&mut call.receiver);
                call.args.iter_mut().for_each(|argument| self.visit_expr_mut(argument));
            }
            _ => self.visit_expr_mut(expression),
        }
    }

    pub(super) fn matched(&mut self, subject: &mut Expr, patterns: &[&Pat]) {
        let Expr::Tuple(tuple) = subject else {
            return if is_on_option(patterns.iter().copied()) {
                self.option(subject)
            } else {
                self.visit_expr_mut(subject)
            };
        };
        for (index, part) in tuple.elems.iter_mut().enumerate() {
            let key = self.key(part);
            self.matched(part, &Vec::from_iter(patterns.iter().flat_map(|it| parts_at(it, index))));
            if let Some(key) = key {
                *part = parse_quote_spanned!(at(key.span())=> &#part);
            }
        }
    }

    /// Does `visit` where the names of `pattern` are bound.
    pub(super) fn with_bound(&mut self, patterns: &[&Pat], visit: impl FnOnce(&mut Self)) {
        let outer = self.bound.len();
        patterns.iter().for_each(|pattern| self.bind(pattern));
        visit(self);
        self.bound.truncate(outer);
    }

    fn bind(&mut self, pattern: &Pat) {
        self.bound.extend(bound_names(pattern).into_iter().map(|name| (name, Bound::AsWritten)));
    }

    fn operands(&mut self, left: &mut Expr, right: &mut Expr) {
        let is_option = |it: &Expr| {
            is_name(it, "None") || matches!(it, Expr::Call(call) if is_name(&call.func, "Some"))
        };
        let has_reference = [&*left, &*right].iter().any(|it| matches!(it, Expr::Reference(_)));
        let has_option = is_option(left) || is_option(right);
        for operand in [left, right] {
            let name = if let Expr::Path(path) = &*operand { path.path.get_ident() } else { None };
            match name.filter(|name| self.bound_as(name) == Some(Bound::Borrowed)) {
                Some(name) if !has_reference => {
                    *operand = parse_quote_spanned!(at(name.span())=> (*#name))
                }
                _ if has_option => self.option(operand),
                _ => self.visit_expr_mut(operand),
            }
        }
    }
}

impl VisitMut for Rewriter {
    fn visit_expr_mut(&mut self, expression: &mut Expr) {
        if let Some(key) = self.key(expression) {
            *expression = self.stand_in(key, Mode::Read);
            return;
        }
        match expression {
            Expr::Path(path) => {
                if let Some(name) =
                    path.path.get_ident().filter(|it| self.bound_as(it) == Some(Bound::Referred))
                {
                    *expression = parse_quote_spanned!(at(name.span())=> (*#name));
                }
            }
            Expr::Block(block) => match &block.block.stmts[..] {
                [Stmt::Expr(variable @ Expr::Path(_), None)] => *expression = variable.clone(),
                _ => self.visit_block_mut(&mut block.block),
            },
            Expr::Call(call) if matches!(*call.func, Expr::Path(_)) => {
                call.args.iter_mut().for_each(|argument| self.visit_expr_mut(argument));
            }
            Expr::MethodCall(call) if OPTION_METHODS.iter().any(|method| call.method == method) => {
                self.option(&mut call.receiver);
                call.args.iter_mut().for_each(|argument| self.visit_expr_mut(argument));
            }
            Expr::Binary(pair) if !matches!(pair.op, BinOp::And(_) | BinOp::Or(_)) => {
                self.operands(&mut pair.left, &mut pair.right);
            }
            Expr::Closure(closure) => {
                let body = &mut closure.body;
                self.with_bound(&Vec::from_iter(&closure.inputs), |this| this.visit_expr_mut(body));
            }
            Expr::Match(choice) => {
                self.matched(
                    &mut choice.expr,
                    &Vec::from_iter(choice.arms.iter().map(|arm| &arm.pat)),
                );
                for arm in &mut choice.arms {
                    self.with_bound(&[&arm.pat.clone()], |this| this.visit_arm_mut(arm));
                }
            }
            // Its names last to the end of the `if` or the `while` around it.
            Expr::Let(binding) => {
                self.matched(&mut binding.expr, &[&binding.pat]);
                self.bind(&binding.pat);
            }
            Expr::If(choice) => {
                self.with_bound(&[], |this| {
                    this.visit_expr_mut(&mut choice.cond);
                    this.visit_block_mut(&mut choice.then_branch);
                });
                if let Some((_, otherwise)) = &mut choice.else_branch {
                    // Its braces are those of `else`, and make no Rust variable of a name.
                    match &mut **otherwise {
                        Expr::Block(block) => self.visit_block_mut(&mut block.block),
                        other => self.visit_expr_mut(other),
                    }
                }
            }
            Expr::ForLoop(each) => {
                self.visit_expr_mut(&mut each.expr);
                self.with_bound(&[&each.pat], |this| this.visit_block_mut(&mut each.body));
            }
            _ => visit_mut::visit_expr_mut(self, expression),
        }
    }

    fn visit_block_mut(&mut self, block: &mut syn::Block) {
        self.with_bound(&[], |this| {
            for statement in &mut block.stmts {
                this.visit_stmt_mut(statement);
                if let Stmt::Local(local) = statement {
                    this.bind(&local.pat);
                }
            }
        });
    }

    fn visit_field_value_mut(&mut self, field: &mut syn::FieldValue) {
        field.colon_token.get_or_insert_default();
        self.visit_expr_mut(&mut field.expr);
    }

    fn visit_macro_mut(&mut self, call: &mut syn::Macro) {
        self.rewrite_macro(call);
    }

    fn visit_item_mut(&mut self, _: &mut syn::Item) {}

    fn visit_type_mut(&mut self, _: &mut syn::Type) {}
}

/// The patterns that `pattern` has for one part of a tuple.
fn parts_at(pattern: &Pat, index: usize) -> Vec<&Pat> {
    match pattern {
        Pat::Tuple(tuple) => tuple.elems.iter().nth(index).into_iter().collect(),
        Pat::Or(or) => or.cases.iter().flat_map(|case| parts_at(case, index)).collect(),
        _ => Vec::new(),
    }
}

fn is_place(expression: &Expr) -> bool {
    match expression {
        Expr::Path(path) => path.path.get_ident().is_some_and(is_variable),
        Expr::Unary(unary) => matches!(unary.op, UnOp::Deref(_)),
        Expr::Index(_) => true,
        Expr::Field(field) => is_place(&field.base),
        Expr::Paren(inner) => is_place(&inner.expr),
        Expr::Group(inner) => is_place(&inner.expr),
        _ => false,
    }
}
