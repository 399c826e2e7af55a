//! `tree!`, as a tree's root and as the body of a `#[subtree]`.

mod aliases;
mod ast;
mod check;
mod expand;
pub mod parse;
mod resolve;
mod scope;
mod sketch;

use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;

use self::aliases::Aliases;
pub use self::aliases::claim_path;
pub use self::aliases::declare as declare_alias;
use self::ast::{Kind, Node, RETURN, Tree};
use self::expand::Expander;
pub use self::parse::{Parser, group};
use self::resolve::{Resolved, resolve};
use self::scope::Scope;
pub use self::sketch::is_in_editor;
use crate::errors::Errors;
use crate::function::Function;
use crate::function::marker::Behaviour;
use crate::function::types::is_unit;
use crate::tokens::{at, imports, name};

pub fn expand_root(body: TokenStream) -> TokenStream {
    if body.to_string().replace(' ', "") == "@used" {
        return TokenStream::new();
    }
    let errors = Errors::default();
    let value = match Parser::new(&errors).tree(body).map(|mut tree| (tree.state.take(), tree)) {
        Some((Some(state), tree)) if is_in_editor() => return sketch::of_root(&tree, &state),
        Some((Some(state), tree)) => {
            let tree = resolve(tree, None, &errors);
            let scope = Scope::Root(&state, &tree.slots);
            let (root, items) = checked(&tree.root, &scope, &Aliases::default(), &errors);
            let (imports, declaration, constructors) =
                (imports(), scope.declaration(), scope.constructors());
            let is_state = quote_spanned!(at(state.span())=> __j::is_state::<#state>(););
            quote!(#imports #items #is_state #declaration #constructors tree(#root))
        }
        Some((None, tree)) => {
            errors.add(
                tree.root.span,
                "a tree starts with the type of its state: `tree! { <MyState> … }`",
            );
            TokenStream::new()
        }
        None => TokenStream::new(),
    };
    let errors = errors.into_tokens();
    // With no value, the last error stands in its place, where it has every type.
    quote!({ #errors #value })
}

/// The statements that stand for the body of a `#[subtree]` in an editor.
pub fn sketch_subtree(body: TokenStream, function: &Function) -> TokenStream {
    Parser::new(&Errors::default())
        .tree(body)
        .map(|tree| sketch::of_subtree(&tree, function))
        .unwrap_or_default()
}

/// What `#[subtree]` needs of its body.
pub struct Subtree {
    pub items: TokenStream,
    /// The expression that makes the leaf.
    pub leaf: TokenStream,
    pub behaviour: Behaviour,
    /// How many of its calls are calls of itself.
    pub own_calls: usize,
}

/// How a subtree calls itself.
pub struct Recursion<'a> {
    /// Its name, as its body has it.
    pub name: &'a Ident,
    /// The copy of it that such a call runs, if it has said that it has any.
    pub next: Option<Ident>,
}

pub fn expand_subtree(
    body: TokenStream,
    function: &Function,
    recursion: &Recursion<'_>,
    errors: &Errors,
) -> Subtree {
    let invalid = || Tree {
        state: None,
        lets: Vec::new(),
        root: Node::new(Kind::Invalid, Span::call_site()),
    };
    let mut tree = Parser::new(errors).tree(body).unwrap_or_else(invalid);
    if let Some(state) = &tree.state {
        errors.add(state.span(), "a subtree's keys are its parameters and its `let`s, so it names no state type: write it as `#[subtree] fn answer(text: &str, log: &mut Log) -> String { tree! { let order: u32; sequence { find(text) -> order, reply(order, &mut log) -> return } } }`\nor, for a part that has the whole state, remove `#[subtree]`, return `impl Node<State>`, and put it in a tree with `splice(part())`");
        tree = invalid();
    }
    let calls = tree.root.descendants().into_iter().filter_map(Node::call);
    let own_calls = Vec::from_iter(
        calls.filter(|call| call.path.is_ident(recursion.name)).map(|call| call.span()),
    );
    if let (Some(span), None) = (own_calls.first(), &recursion.next) {
        errors.add(*span, format!("`{}` calls itself, so it must say how deep that may go: write `#[subtree(depth = 8)]`", recursion.name));
        tree = invalid();
    }
    let tree = resolve(tree, Some(function), errors);
    let scope = Scope::Subtree(function, &tree.locals, &tree.slots);
    let aliases =
        Aliases::replacing(recursion.next.clone().map(|next| (recursion.name.clone(), next)));
    let (root, items) = checked(&tree.root, &scope, &aliases, errors);

    let (ports, output, unused) = (function.ports_type(), &function.output, function.unused_type());
    let implied = if is_unit(output) { quote!(__j::Some(())) } else { quote!(__j::None) };
    let (declaration, codecs) = (scope.declaration(), codecs(&tree, output));
    let (child, body) = match function.child() {
        Some(_) => (
            quote!(let __child = <__j::ChildSlot as ::core::default::Default>::default();),
            quote!((__scope.boxed(#root), __child)),
        ),
        None => (TokenStream::new(), quote!(__scope.boxed(#root))),
    };
    let (shape, findings) = (check::shape_item(), check::findings_item());
    Subtree {
        leaf: quote!({
            #declaration
            #child
            __j::Subtree::<#ports, #output, _, #unused, _>::new(|| #implied, #body, || #codecs)
        }),
        behaviour: Behaviour {
            is_async: false,
            can_wait: quote!(__j::rules::When::of(#findings.can_wait)),
            body: quote!(__j::Some(#shape)),
            ..Behaviour::waiting(false)
        },
        items,
        own_calls: own_calls.len(),
    }
}

/// How the result and each private key are stored.
fn codecs(tree: &Resolved, output: &syn::Type) -> TokenStream {
    let codec = |ty: &syn::Type, name: &str| quote!(__j::Some(__j::CodecOf::<#ty>(__j::PhantomData).__codec(#name)));
    // A result that is stored only by a last node is handed on in the same tick.
    let last = tree.root.last_nodes();
    let outlasts = tree.root.uses().iter().any(|used| {
        used.key.root == RETURN
            && used.key.slot.is_none()
            && !last.contains(&std::ptr::from_ref(used.node))
    });
    let result = if outlasts { codec(output, RETURN) } else { quote!(__j::None) };
    let locals = tree.locals.iter().map(|local| codec(&local.ty, &name(&local.ident)));
    crate::tokens::nest([result].into_iter().chain(locals))
}

/// The expression that builds the tree, and the items that it and the checks need.
fn checked(
    root: &Node,
    scope: &Scope<'_>,
    aliases: &Aliases,
    errors: &Errors,
) -> (TokenStream, TokenStream) {
    let findings = check::check(root, scope, aliases, errors);
    let (root, bounds) = Expander::new(root, scope, aliases, &findings).finish();
    (root, [aliases.items(), findings.items, bounds].into_iter().collect())
}
