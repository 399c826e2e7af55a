//! Finding what each name in a tree stands for. A `let`, a binding or an item hides a key of the same name.

use proc_macro2::Ident;
use syn::{Expr, Member, Pat, Type};

use super::ast::{
    Amount, Arm, Body, Call, Choice, Composite, Decorator, Expression, ForEach, Key, Keyword, Kind,
    Let, Local, LoopKind, Mode, Node, Output, Predicate, RETURN, Slot, SlotKind, Source, Subject,
    Tree,
};
use super::parse::format_arguments;
use crate::errors::Errors;
use crate::function::Function;
use crate::function::types::mentions;
use crate::tokens::name;

/// A tree whose names have been resolved.
pub struct Resolved {
    pub root: Node,
    /// A subtree's private keys.
    pub locals: Vec<Local>,
    /// The type of each slot, if it is written.
    pub slots: Vec<Option<Type>>,
}

/// A name that is in scope.
struct Name {
    ident: Ident,
    meaning: Meaning,
}

enum Meaning {
    /// A key of a node. It gets its slot when it is first used, so that a binding which no node uses costs nothing.
    Owned(SlotKind, Option<Slot>),
    /// A part of the item that is so many names further out.
    Part { distance: usize, index: usize },
    /// The item that a `for_each` lends to a call.
    LentItem,
}

struct Resolver<'a> {
    errors: &'a Errors,
    function: Option<&'a Function>,
    /// The innermost is last.
    names: Vec<Name>,
    slots: Vec<Option<Type>>,
    /// How often the subtree's child has been used, and how many `for_each`s are around the present node.
    child_uses: usize,
    lists: usize,
    /// How many Rust values of the nodes around have been refused.
    refusals: usize,
}

/// `function` is the subtree whose body `tree` is, if it is one.
pub fn resolve(tree: Tree, function: Option<&Function>, errors: &Errors) -> Resolved {
    let Tree { lets, mut root, .. } = tree;
    let (mut locals, mut own_lets) = (Vec::new(), Vec::new());
    for declaration in lets {
        match declaration {
            Let { ident, ty: Some(ty), value: None } if function.is_some() => {
                locals.push(Local { ident, ty })
            }
            other => own_lets.push(other),
        }
    }
    let mut resolver = Resolver {
        errors,
        function,
        names: Vec::new(),
        slots: Vec::new(),
        child_uses: 0,
        lists: 0,
        refusals: 0,
    };
    if own_lets.iter().any(|declaration| declaration.value.is_some()) {
        root = starting_with(own_lets, root);
        resolver.node(&mut root);
    } else {
        let owned = Vec::from_iter(
            own_lets.into_iter().map(|it| resolver.declare(&it.ident, it.ty, false)),
        );
        resolver.node(&mut root);
        root.owned.extend(owned);
    }
    let is_complete = root.descendants().iter().all(|node| !matches!(node.kind, Kind::Invalid));
    if let Some(child) =
        function.and_then(Function::child).filter(|_| resolver.child_uses == 0 && is_complete)
    {
        errors.add(
            child.span(),
            format!("the tree never runs this child: write `{child}()` where it belongs"),
        );
    }
    Resolved { root, locals, slots: resolver.slots }
}

/// A sequence of `lets` and then `root`, or `root` itself with them, if it is a sequence.
fn starting_with(lets: Vec<Let>, mut root: Node) -> Node {
    let lets = lets.into_iter().map(|declaration| {
        let span = declaration.ident.span();
        Node::new(Kind::Let(Box::new(declaration)), span)
    });
    if let Kind::Composite(Composite::Sequence, children) = &mut root.kind {
        children.splice(0..0, lets);
        return root;
    }
    let span = root.span;
    Node::new(Kind::Composite(Composite::Sequence, lets.chain([root]).collect()), span)
}

impl Resolver<'_> {
    fn new_slot(&mut self, kind: SlotKind, ty: Option<Type>) -> Slot {
        self.slots.push(ty);
        Slot { number: self.slots.len() - 1, kind, has_first_value: false }
    }

    fn declare(&mut self, ident: &Ident, ty: Option<Type>, has_first_value: bool) -> Key {
        if self.names.iter().any(|other| name(&other.ident) == name(ident)) {
            self.errors.add(
                ident.span(),
                format!("`{ident}` has been declared already; give this key another name"),
            );
        }
        let slot = Some(Slot { has_first_value, ..self.new_slot(SlotKind::Let, ty) });
        self.names
            .push(Name { ident: ident.clone(), meaning: Meaning::Owned(SlotKind::Let, slot) });
        Key { slot, ..Key::new(ident.clone()) }
    }

    /// Takes the names from `first` on out of scope. Gives those that have slots.
    fn leave(&mut self, first: usize) -> Vec<Key> {
        let owned = self.names.drain(first..).filter_map(|Name { ident, meaning }| match meaning {
            Meaning::Owned(_, slot @ Some(_)) => Some(Key { slot, ..Key::new(ident) }),
            _ => None,
        });
        owned.collect()
    }

    fn key(&mut self, key: &mut Key) {
        let Some(mut index) = self.names.iter().rposition(|it| name(&it.ident) == name(&key.root))
        else {
            return;
        };
        if let Meaning::Part { distance, index: part } = self.names[index].meaning {
            index -= distance;
            key.fields
                .insert(0, Member::Unnamed(syn::Index { index: part as u32, span: key.span() }));
            key.root = Ident::new(&name(&self.names[index].ident), key.span());
        }
        if let Meaning::Owned(kind, slot) = self.names[index].meaning {
            key.slot = Some(slot.unwrap_or_else(|| self.new_slot(kind, None)));
            self.names[index].meaning = Meaning::Owned(kind, key.slot);
        }
    }

    fn expression(&mut self, expression: &mut Expression) {
        expression.keys.iter_mut().chain(&mut expression.tests).for_each(|(key, _)| self.key(key));
    }

    fn predicate(&mut self, predicate: &mut Predicate) {
        let tests = predicate.tests.iter_mut().map(|(key, _)| key);
        predicate.reads.iter_mut().chain(tests).for_each(|key| self.key(key));
        // The closure sees the value of such a `let`, and not an `Option`.
        let plain =
            predicate.reads.iter().filter(|key| key.slot.is_some_and(|slot| slot.has_first_value));
        let plain = Vec::from_iter(
            plain.map(|key| (Key { fields: Vec::new(), ..key.clone() }, Mode::Read)),
        );
        predicate.tests.extend(plain);
    }

    fn amount(&mut self, amount: &mut Amount) {
        match amount {
            Amount::FromState(predicate) => self.predicate(predicate),
            Amount::Fixed(value) => {
                self.refuse_parameter(value, |key| format!("read it on entry, with `|s| s.{key}`"))
            }
        }
    }

    /// Refuses a Rust value that is a subtree's parameter, or formats one. `advice` says how that key is read.
    fn refuse_parameter(&mut self, value: &Expr, advice: impl FnOnce(&Ident) -> String) {
        let Some(function) = self.function else { return };
        let names = match value {
            Expr::Macro(call) => Vec::from_iter(format_arguments(&call.mac).unwrap_or_default()),
            other => vec![other.clone()],
        };
        let parameter = names.iter().find_map(|argument| {
            let value = if let Expr::Assign(named) = argument { &*named.right } else { argument };
            let Expr::Path(path) = value else { return None };
            path.path.get_ident().filter(|ident| function.ports().any(|port| port.ident == **ident))
        });
        // A line before the tree may declare a Rust variable of that name.
        let is_declared = |ident: &&Ident| {
            function
                .item
                .block
                .stmts
                .iter()
                .rev()
                .skip(1)
                .any(|line| mentions(line, &ident.to_string()))
        };
        if let Some(key) = parameter.filter(|ident| !is_declared(ident)) {
            self.errors.add(key.span(), format!("the parameter `{key}` is a key, and has no value yet when the tree is built; {}", advice(key)));
            self.refusals += 1;
        }
    }

    fn output(&mut self, output: &mut Output) {
        match output {
            Output::Verdict => {}
            Output::One(target) => target.iter_mut().for_each(|key| self.key(key)),
            Output::Parts(_, targets, _) => {
                targets.iter_mut().flatten().for_each(|key| self.key(key))
            }
        }
    }

    /// Gives the keys that hold the values of its expressions.
    fn call(&mut self, call: &mut Call) -> Vec<Key> {
        let mut owned = Vec::new();
        for binding in &mut call.bindings {
            match &mut binding.source {
                Source::Read(key) | Source::Write(key) => self.key(key),
                Source::Constant(value) => {
                    let port = &binding.port;
                    self.refuse_parameter(value, |_| {
                        format!("write `{port}:` in place of `{port} =`")
                    });
                }
                Source::Expression(expression, value) => {
                    self.expression(expression);
                    value.slot = Some(self.new_slot(SlotKind::Port, None));
                    owned.push(value.clone());
                }
            }
        }
        self.output(&mut call.output);
        call.child.iter_mut().for_each(|child| self.node(child));
        owned
    }

    fn node(&mut self, node: &mut Node) {
        let refusals = self.refusals;
        self.node_parts(node);
        // rustc would report the name too. The innermost node takes the refusal.
        if self.refusals > refusals {
            (self.refusals, node.kind) = (refusals, Kind::Invalid);
        }
    }

    fn node_parts(&mut self, node: &mut Node) {
        let child = self.function.and_then(Function::child);
        match &mut node.kind {
            Kind::Call(call) if child.is_some_and(|child| call.path.is_ident(child)) => {
                node.kind = self.child_place(call);
            }
            Kind::Call(call) => node.owned = self.call(call),
            Kind::Composite(_, children) => node.owned = self.sequence(children),
            Kind::Catch(children) | Kind::Saga(children, _) => {
                children.iter_mut().for_each(|child| self.node(child))
            }
            Kind::Decorator(decorator, child) => {
                self.decorator(decorator);
                self.node(child);
            }
            Kind::Has(key) => self.key(key),
            Kind::Check(predicate) => self.predicate(predicate),
            Kind::Choice(choice) => self.choice(choice),
            Kind::ForEach(each) => self.for_each(each),
            Kind::Assign(key, value) => {
                self.expression(value);
                self.key(key);
            }
            Kind::Splice(value) => {
                if let (Expr::Path(path), Some(function)) = (&**value, self.function)
                    && let Some(port) = function
                        .ports()
                        .map(|it| &it.ident)
                        .chain(child)
                        .find(|it| path.path.is_ident(*it))
                {
                    let subtree = function.ident();
                    self.errors.add(node.span, format!("a subtree takes a child as `{port}: impl Node`, and runs it as `{port}()`; its callers write `{subtree}(…) {{ child() }}`"));
                    node.kind = Kind::Invalid;
                }
            }
            Kind::Let(_) | Kind::Child | Kind::Invalid => {}
        }
    }

    fn child_place(&mut self, call: &Call) -> Kind {
        self.child_uses += 1;
        let mistake = if !call.bindings.is_empty()
            || !matches!(call.output, Output::Verdict)
            || call.child.is_some()
        {
            "is wired by the caller, so it has no ports and no result here"
        } else if self.child_uses > 1 {
            "can stand in one place only; to run it again, put it in a loop"
        } else if self.lists > 0 {
            "cannot stand in a `for_each`, whose items each need a body of their own; let the caller write the `for_each`"
        } else {
            return Kind::Child;
        };
        self.errors.add(call.span(), format!("the child `{}` {mistake}", call.name()));
        Kind::Invalid
    }

    fn decorator(&mut self, decorator: &mut Decorator) {
        match decorator {
            Decorator::Timeout(limit) | Decorator::Deadline(limit) => self.amount(limit),
            Decorator::Loop(looping) => {
                looping.count.iter_mut().for_each(|count| self.amount(count));
                looping.abort.iter_mut().for_each(|abort| self.predicate(abort));
            }
            _ => {}
        }
    }

    /// Turns each `let` among `children` into an assignment, or into nothing. Gives their keys.
    fn sequence(&mut self, children: &mut Vec<Node>) -> Vec<Key> {
        let first = self.names.len();
        for mut child in std::mem::take(children) {
            match child.kind {
                Kind::Let(declaration) => {
                    let Let { ident, ty, mut value } = *declaration;
                    value.iter_mut().for_each(|value| self.expression(value));
                    let key = self.declare(&ident, ty, value.is_some());
                    children
                        .extend(value.map(|value| {
                            Node::new(Kind::Assign(key, Box::new(value)), child.span)
                        }));
                }
                _ => {
                    self.node(&mut child);
                    children.push(child);
                }
            }
        }
        self.leave(first)
    }

    fn choice(&mut self, Choice { subject, arms, .. }: &mut Choice) {
        match subject {
            Subject::Key(key) => self.key(key),
            Subject::Value(value) | Subject::Condition(value) => self.expression(value),
            Subject::Failure => {}
        }
        for arm in arms {
            arm.guard.iter_mut().for_each(|guard| self.expression(guard));
            let first = self.names.len();
            if !names_its_key(arm, subject) {
                let binding = |ident: &Ident| Name {
                    ident: ident.clone(),
                    meaning: Meaning::Owned(SlotKind::Binding, None),
                };
                self.names.extend(arm.names.iter().map(binding));
            }
            self.node(&mut arm.node);
            arm.node.owned.extend(self.leave(first));
        }
    }

    fn for_each(&mut self, each: &mut ForEach) {
        self.key(&mut each.list);
        each.limit.iter_mut().for_each(|limit| self.amount(limit));
        self.output(&mut each.output);
        let (first, ident) = (self.names.len(), each.item.clone());
        self.lists += 1;
        match &mut each.body {
            Body::Call(call) => {
                self.names.push(Name { ident, meaning: Meaning::LentItem });
                if self
                    .function
                    .and_then(Function::child)
                    .is_some_and(|child| call.path.is_ident(child))
                {
                    self.child_place(call);
                }
                self.call(call);
                self.leave(first);
            }
            Body::Tree(body, result) => {
                // No tree can name the item that is taken apart.
                let ident = if each.parts.is_empty() {
                    ident
                } else {
                    Ident::new(&format!("item_{}", self.lists), ident.span())
                };
                let slot = Some(self.new_slot(SlotKind::Item, None));
                self.names.push(Name { ident, meaning: Meaning::Owned(SlotKind::Item, slot) });
                for (index, ident) in each
                    .parts
                    .iter()
                    .enumerate()
                    .filter_map(|(index, it)| Some((index, it.clone()?)))
                {
                    self.names.push(Name {
                        ident,
                        meaning: Meaning::Part { distance: self.names.len() - first, index },
                    });
                }
                let ident = Ident::new(RETURN, body.span);
                self.names.push(Name { ident, meaning: Meaning::Owned(SlotKind::Result, None) });
                set_apart(body);
                self.node(body);
                body.owned.extend(self.leave(first));
                *result = body.owned.iter().find(|key| key.has_slot(SlotKind::Result)).cloned();
                self.check_result(result.as_ref(), body, &mut each.output);
            }
        }
        self.lists -= 1;
    }

    fn check_result(&self, result: Option<&Key>, body: &mut Node, output: &mut Output) {
        let message = match (result, output.keys().next()) {
            _ if body.descendants().iter().any(|node| matches!(node.kind, Kind::Invalid)) => return,
            (None, Some(key)) => format!("no node of this body gives the item's result, which `-> {key}` collects: write `-> return` after the one that does"),
            (Some(_), None) if matches!(output, Output::Verdict) => "this body gives each item a result, and nothing takes it: write `-> key` after the closing brace".to_owned(),
            _ => return,
        };
        self.errors.add(body.span, message);
        (body.kind, *output) = (Kind::Invalid, Output::Verdict);
    }
}

/// In `Some(page)` on the key `page`, the name goes on meaning the key.
fn names_its_key(arm: &Arm, subject: &Subject) -> bool {
    let (Subject::Key(key), Pat::TupleStruct(some)) = (subject, &arm.pattern) else { return false };
    let is_key = |inside: &Pat| matches!(inside, Pat::Ident(named) if named.ident == key.root && named.subpat.is_none());
    key.fields.is_empty() && some.path.is_ident("Some") && some.elems.iter().all(is_key)
}

/// Puts a `repeat` or a `while` in a sequence. The journal knows an item by its body, and a round by its loop, so those must differ.
fn set_apart(body: &mut Node) {
    if matches!(&body.kind, Kind::Decorator(Decorator::Loop(looping), _) if looping.kind == LoopKind::Repeat)
        || matches!(&body.kind, Kind::Choice(choice) if choice.keyword == Keyword::While)
    {
        let repeat = std::mem::replace(body, Node::new(Kind::Invalid, body.span));
        body.kind = Kind::Composite(Composite::Sequence, vec![repeat]);
    }
}
