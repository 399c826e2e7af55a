//! The table of cases that `tree.yaml` is held to as well. The test finishes what rustc would.

use std::collections::HashMap;

use quote::ToTokens;
use syn::{BinOp, Expr, Item, Stmt};

use crate::errors::Errors;
use crate::tree::aliases::Aliases;
use crate::tree::ast::Mode;
use crate::tree::parse::Parser;
use crate::tree::scope::Scope;

#[path = "../../../../tests/cases/checks.rs"]
mod table;

/// Evaluates the `const` items of the checks, and keeps the messages of those that panic.
struct Constants {
    by_alias: HashMap<String, &'static table::Node>,
    last_waiter: usize,
    messages: Vec<String>,
}

fn text(tokens: &impl ToTokens) -> String {
    tokens.to_token_stream().to_string()
}

impl Constants {
    fn run(&mut self, statements: &[Stmt]) {
        for statement in statements {
            let Stmt::Item(Item::Const(item)) = statement else { panic!("{}", text(statement)) };
            match &*item.expr {
                Expr::Block(inner) => self.run(&inner.block.stmts),
                Expr::Call(last_true) => {
                    let Expr::Reference(list) = &last_true.args[0] else { panic!("no reference") };
                    let Expr::Array(list) = &*list.expr else { panic!("no array") };
                    let waits: Vec<_> = list.elems.iter().map(|term| self.holds(term)).collect();
                    self.last_waiter = waits.iter().rposition(|waits| *waits).unwrap_or(0);
                }
                // Missing ports, of which the table has none.
                Expr::If(check) if matches!(*check.cond, Expr::Let(_)) => {}
                Expr::If(check) if self.holds(&check.cond) => {
                    self.messages.push(text(&check.then_branch))
                }
                _ => {}
            }
        }
    }

    fn holds(&self, term: &Expr) -> bool {
        match term {
            Expr::Lit(value) => text(value) == "true",
            Expr::Paren(inner) => self.holds(&inner.expr),
            Expr::Unary(not) => !self.holds(&not.expr),
            Expr::Binary(pair) => match pair.op {
                BinOp::And(_) => self.holds(&pair.left) && self.holds(&pair.right),
                BinOp::Or(_) => self.holds(&pair.left) || self.holds(&pair.right),
                _ => {
                    text(&pair.left).trim_end_matches("usize").parse::<usize>().unwrap()
                        < self.last_waiter
                }
            },
            _ => {
                let term = text(term);
                let words: Vec<_> = term
                    .split([' ', ':', '.', '(', ')', '"'])
                    .filter(|word| !word.is_empty())
                    .collect();
                let node = self.by_alias[words[0]];
                let port = |name| node.ports.iter().find(|port| port.0 == name);
                match words[2..] {
                    ["has", name] => port(name).is_some(),
                    ["port", name, flag] => port(name).unwrap().1.contains(&flag),
                    [flag] => node.is(flag),
                    _ => panic!("{term}"),
                }
            }
        }
    }
}

fn mistakes(source: &str) -> Vec<String> {
    let (errors, aliases) = (Errors::default(), Aliases::default());
    let tree = Parser::new(&errors).tree(format!("<S> {source}").parse().unwrap()).unwrap();
    let findings =
        super::check(&tree.root, &Scope::Root(tree.state.as_ref().unwrap()), &aliases, &errors);
    let declared = |name: String| table::NODES.iter().find(|node| node.name == name).unwrap();
    let calls = tree.root.descendants().into_iter().filter_map(|node| node.call());
    let by_alias =
        calls.map(|call| (aliases.of(call).to_string(), declared(call.name()))).collect();
    let errors = errors.into_tokens().to_string();
    let messages = errors.split("compile_error").skip(1).map(String::from).collect();
    let mut constants = Constants { by_alias, last_waiter: 0, messages };
    let items = &findings.items;
    constants.run(&syn::parse2::<syn::Block>(quote::quote!({ #items })).unwrap().stmts);

    // Only the first part of a key is an `Option` here.
    for used in tree.root.uses().iter().filter(|used| !findings.is_refused(used.node)) {
        let optional = used.port.is_some_and(|(call, port)| {
            declared(call.name())
                .ports
                .iter()
                .any(|(name, flags)| port == name && flags.contains(&"optional"))
        });
        let needed = used.mode != Mode::Look
            && (!used.key.fields.is_empty() || !(optional || used.mode == Mode::Store));
        if needed
            && !table::GIVEN.contains(&&*used.key.prefix(0))
            && !findings.is_written(used.key, 0)
        {
            constants.messages.push(format!("`{}` may not have been written", used.key));
        }
    }
    constants.messages
}

#[test]
fn the_macro_gives_each_verdict_of_the_table() {
    table::hold(|source, _| mistakes(source));
}
