//! What a tree expands to in rust-analyzer: plain Rust that uses each name once, and is never compiled.
//!
//! The real expansion puts hundreds of tokens at each of the user's names, so that rustc's errors point there. An editor
//! takes them all for that name, and so would offer dozens of definitions, and rename the wrong text.

use proc_macro2::{Group, Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::Type;

use super::ast::{
    Amount, Body, Call, Choice, Decorator, Expression, ForEach, Key, Kind, Let, Mode, Node, Output,
    Predicate, RETURN, Source, Subject, Tree, alternatives,
};
use super::parse::{is_on_text, rewrite_keys, untyped};
use crate::function::Function;
use crate::function::types::{Access, Need, mentions};
use crate::tokens::{jianmu, name};

/// Whether this macro runs in rust-analyzer's server for macros. The errors that an editor shows come from `cargo check`.
pub fn is_in_editor() -> bool {
    let program = std::env::current_exe().unwrap_or_default();
    program.file_name().is_some_and(|name| name.to_string_lossy().starts_with("rust-analyzer"))
}

/// An expression of the tree's type.
pub fn of_root(tree: &Tree, state: &Type) -> TokenStream {
    let (jianmu, body) = (jianmu(), Sketch { function: None, locals: Vec::new() }.tree(tree));
    quote!({ let __state: &#state = __any(); #body __any::<#jianmu::BoxNode<#state>>() })
}

/// Statements for the body of a function that has the subtree's parameters.
pub fn of_subtree(tree: &Tree, function: &Function) -> TokenStream {
    Sketch { function: Some(function), locals: Vec::new() }.tree(tree)
}

struct Sketch<'a> {
    function: Option<&'a Function>,
    /// The `let`s, bindings and items that are in scope.
    locals: Vec<Ident>,
}

impl Sketch<'_> {
    fn tree(mut self, tree: &Tree) -> TokenStream {
        let lets = TokenStream::from_iter(tree.lets.iter().map(|it| self.declaration(it)));
        let root = self.node(&tree.root);
        quote! {
            fn __any<T>() -> T { loop {} }
            struct __Key<'a, T: ?Sized>(&'a T);
            impl<'a, T> __Key<'a, Option<T>> { fn __value(self) -> &'a T { loop {} } }
            trait __Plain<'a, T: ?Sized> { fn __value(self) -> &'a T; }
            impl<'a, T: ?Sized> __Plain<'a, T> for __Key<'a, T> { fn __value(self) -> &'a T { self.0 } }
            struct __Item<T>(T);
            impl<T> __Item<&T> { fn __copy(self) -> T { loop {} } }
            trait __Pair<T> { fn __copy(self) -> T; }
            impl<T> __Pair<T> for __Item<T> { fn __copy(self) -> T { self.0 } }
            #[allow(unused, non_snake_case)]
            { #lets #root };
        }
    }

    fn is_of_state(&self, root: &Ident) -> bool {
        self.function.is_none() && !self.locals.contains(root)
    }

    /// A reference to the key, which may be an `Option`.
    fn whole(&self, Key { root, fields, .. }: &Key) -> TokenStream {
        let port = self.function.and_then(|it| it.ports().find(|port| port.ident == *root));
        let is_reference = port
            .is_some_and(|port| port.ty.access != Access::Own && port.ty.need != Need::Optional);
        let first = if name(root) == RETURN {
            quote!(&())
        } else if self.is_of_state(root) {
            quote!(&__state.#root)
        } else if is_reference && !self.locals.contains(root) {
            quote!(&*#root)
        } else {
            quote!(&#root)
        };
        fields.iter().fold(first, |outer, field| quote!(&__Key(#outer).__value().#field))
    }

    /// A reference to the key as `mode` takes it. A `let` is an `Option` only in the real expansion, so its type is left open.
    fn reference(&self, key: &Key, mode: Mode) -> TokenStream {
        let whole = self.whole(key);
        match mode {
            Mode::Peek if self.is_of_state(&key.root) || !key.fields.is_empty() => whole,
            Mode::Peek => quote!({ #whole; &__any() }),
            _ => quote!(__Key(#whole).__value()),
        }
    }

    fn mention(&self, key: &Key) -> TokenStream {
        let whole = self.whole(key);
        quote!(let _ = #whole;)
    }

    fn expression(&self, expression: &Expression) -> TokenStream {
        self.with_keys(expression.rust.to_token_stream(), &expression.keys)
    }

    /// Replaces each stand-in `(*__key0)` with its key.
    fn with_keys(&self, tokens: TokenStream, keys: &[(Key, Mode)]) -> TokenStream {
        let replace = |token| {
            let TokenTree::Group(group) = token else { return token.into_token_stream() };
            let inside = Vec::from_iter(group.stream());
            if let [TokenTree::Punct(_), TokenTree::Ident(word)] = &inside[..]
                && let Some(index) =
                    word.to_string().strip_prefix("__key").and_then(|it| it.parse::<usize>().ok())
                && let Some((key, mode)) = keys.get(index)
            {
                let reference = self.reference(key, *mode);
                return quote!((*#reference));
            }
            Group::new(group.delimiter(), self.with_keys(group.stream(), keys)).into_token_stream()
        };
        tokens.into_iter().map(replace).collect()
    }

    fn predicate(&self, predicate: &Predicate) -> TokenStream {
        let param = untyped(&predicate.param);
        let (body, _) = rewrite_keys(predicate, &mut |Key { root, .. }| {
            if self.is_of_state(root) {
                quote!(#param.#root)
            } else {
                quote!(({ &#root; __any() }))
            }
        });
        let state = if self.function.is_none() { quote!(__state) } else { quote!(()) };
        quote!(let _ = || { let #param = #state; #body };)
    }

    fn amount(&self, amount: &Amount) -> TokenStream {
        match amount {
            Amount::Fixed(value) => quote!(let _ = #value;),
            Amount::FromState(predicate) => self.predicate(predicate),
        }
    }

    fn declaration(&mut self, Let { ident, ty, value }: &Let) -> TokenStream {
        let value = value.as_ref().map(|value| self.expression(value));
        self.locals.push(ident.clone());
        match ty {
            Some(ty) => quote!(let _ = (#value); let #ident: #ty = __any();),
            None => quote!(let #ident = #value;),
        }
    }

    fn output(&self, output: &Output) -> TokenStream {
        let mut statements = TokenStream::from_iter(output.keys().map(|key| self.mention(key)));
        if let Output::Parts(_, _, Some(fields)) = output {
            let (path, members) = (&fields.path, &fields.members);
            statements.extend(quote!(let #path { #(#members: _,)* .. } = __any();));
        }
        statements
    }

    fn call(&mut self, call: &Call) -> TokenStream {
        let (path, ports) = (&call.path, call.bindings.iter().map(|binding| &binding.port));
        let mut statements = quote!(let _ = #path;);
        // A child and an associated function have no marker struct of their name, whose fields are the ports.
        let is_child =
            self.function.and_then(Function::child).is_some_and(|child| path.is_ident(child));
        if !is_child && super::aliases::owner_of(path).is_none() {
            statements.extend(quote!(let #path { #(#ports: _,)* .. } = __any();));
        }
        for binding in &call.bindings {
            let value = match &binding.source {
                Source::Read(key) | Source::Write(key) => self.whole(key),
                Source::Constant(value) => value.to_token_stream(),
                Source::Expression(expression, _) => self.expression(expression),
            };
            statements.extend(quote!(let _ = #value;));
        }
        statements.extend(self.output(&call.output));
        statements.extend(call.child.as_ref().map(|child| self.node(child)));
        statements
    }

    fn choice(&mut self, choice: &Choice) -> TokenStream {
        let subject = match &choice.subject {
            Subject::Key(key) => {
                let reference = self
                    .reference(key, if choice.is_on_option() { Mode::Peek } else { Mode::Read });
                quote!(*#reference)
            }
            Subject::Value(value) | Subject::Condition(value) => self.expression(value),
            Subject::Failure => quote!(()),
        };
        let patterns = Vec::from_iter(choice.arms.iter().map(|arm| &arm.pattern));
        let mut statements = quote!(let __subject = &(#subject););
        for arm in &choice.arms {
            let (pattern, outer) = (&arm.pattern, self.locals.len());
            let value = if is_on_text(&patterns) { quote!(__any()) } else { quote!(*__subject) };
            self.locals.extend(arm.names.iter().cloned());
            let (guard, node) =
                (arm.guard.as_ref().map(|it| self.expression(it)), self.node(&arm.node));
            self.locals.truncate(outer);
            statements.extend(if matches!(choice.subject, Subject::Failure) {
                // Each alternative of a `catch` may have a type of its own.
                let errors = alternatives(pattern).into_iter().filter(|it| arm.names.iter().all(|name| !mentions(it, &name.to_string())));
                let (names, jianmu) = (&arm.names, jianmu());
                quote!({ #(if let #errors = __any() {})* #(let #names: #jianmu::Failure = __any();)* let _ = (#guard); #node };)
            } else {
                quote!(if let #pattern = #value { let _ = (#guard); #node })
            });
        }
        statements
    }

    fn for_each(&mut self, each: &ForEach) -> TokenStream {
        let (list, item, outer) =
            (self.reference(&each.list, Mode::Read), &each.item, self.locals.len());
        let mut statements = self.output(&each.output);
        statements.extend(each.limit.as_ref().map(|limit| self.amount(limit)));
        let parts = each
            .parts
            .iter()
            .map(|part| part.as_ref().map_or(quote!(_), ToTokens::to_token_stream));
        let pattern = if each.parts.is_empty() { quote!(#item) } else { quote!((#(#parts,)*)) };
        self.locals.extend(each.parts.iter().flatten().chain([item]).cloned());
        let body = match &each.body {
            Body::Call(call) => self.call(call),
            Body::Tree(body, _) => self.node(body),
        };
        self.locals.truncate(outer);
        quote!(#statements for __item in #list { let #pattern = __Item(__item).__copy(); #body })
    }

    fn node(&mut self, node: &Node) -> TokenStream {
        let outer = self.locals.len();
        let mut statements =
            TokenStream::from_iter(node.shared.iter().map(|key| self.mention(key)));
        statements.extend(match &node.kind {
            Kind::Let(declaration) => return self.declaration(declaration),
            Kind::Call(call) => self.call(call),
            Kind::Composite(_, children) | Kind::Catch(children) | Kind::Saga(children, _) => {
                children.iter().map(|child| self.node(child)).collect()
            }
            Kind::Decorator(decorator, child) => {
                let mut statements =
                    TokenStream::from_iter(node.amount().map(|amount| self.amount(amount)));
                if let Decorator::Loop(looping) = decorator {
                    statements
                        .extend(looping.backoff.as_ref().map(|pause| quote!(let _ = #pause;)));
                    statements.extend(looping.abort.as_ref().map(|abort| self.predicate(abort)));
                }
                statements.extend(self.node(child));
                statements
            }
            Kind::Has(key) => self.mention(key),
            Kind::Check(predicate) => self.predicate(predicate),
            Kind::Choice(choice) => self.choice(choice),
            Kind::Assign(key, value) => {
                let (key, value) = (self.mention(key), self.expression(value));
                quote!(#key let _ = #value;)
            }
            Kind::ForEach(each) => self.for_each(each),
            Kind::Splice(value) => quote!(let _ = #value;),
            Kind::Child | Kind::Invalid => TokenStream::new(),
        });
        self.locals.truncate(outer);
        quote!({ #statements };)
    }
}
