//! Where a tree's keys live: in the state, in a subtree's ports and locals, or in the slots of its nodes' own keys.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::Type;

use super::ast::{Key, Local, RETURN, Slot, SlotKind};
use crate::function::types::{Need, is_unit};
use crate::function::{Function, Port};
use crate::tokens::{at, name, nest, nested_field};

/// The type of each slot, if it is written.
pub type Slots<'a> = &'a [Option<Type>];

pub enum Scope<'a> {
    Root(&'a Type, Slots<'a>),
    Subtree(&'a Function, &'a [Local], Slots<'a>),
}

/// What the first part of a key names.
pub enum Root<'a> {
    /// A field of the state, which only rustc can find.
    Field,
    Port(usize, &'a Port),
    /// The result is local 0.
    Local(usize),
    Slot(Slot),
}

impl Scope<'_> {
    pub fn find(&self, Key { root, slot, .. }: &Key) -> Option<Root<'_>> {
        let (function, locals) = match (slot, self) {
            (Some(slot), _) => return Some(Root::Slot(*slot)),
            (None, Self::Root(..)) => return (root != RETURN).then_some(Root::Field),
            (None, Self::Subtree(function, locals, _)) => (function, locals),
        };
        if root == RETURN {
            return (!is_unit(&function.output)).then_some(Root::Local(0));
        }
        let port = function.ports().enumerate().find(|(_, port)| name(&port.ident) == name(root));
        let local = locals.iter().position(|local| name(&local.ident) == name(root));
        port.map(|(index, port)| Root::Port(index, port))
            .or(local.map(|index| Root::Local(index + 1)))
    }

    /// What comes before the name of a function that makes a node with closures over this scope.
    pub fn constructors(&self) -> TokenStream {
        match self {
            Self::Root(state, []) => quote!(__j::Root::<#state>::),
            _ => quote!(__scope.),
        }
    }

    /// The statement that `constructors` needs. It is the one place that has the slots' types, which rustc may infer.
    pub fn declaration(&self) -> TokenStream {
        let (Self::Root(_, slots) | Self::Subtree(_, _, slots)) = self;
        let slots =
            nest(slots.iter().map(|ty| {
                ty.as_ref().map_or(quote!(__j::Option<_>), |ty| quote!(__j::Option<#ty>))
            }));
        match self {
            Self::Root(_, []) => TokenStream::new(),
            Self::Root(state, _) => quote!(let __scope = __j::Scoped::<#state, #slots>::NEW;),
            Self::Subtree(function, locals, _) => {
                let locals = locals.iter().rfold(
                    quote!(__j::Slots<#slots>),
                    |rest, Local { ty, .. }| quote!((__j::Option<#ty>, #rest)),
                );
                let (ports, output) = (function.ports_type(), &function.output);
                let scope =
                    if function.child().is_some() { quote!(InsideOpen) } else { quote!(Inside) };
                quote!(let __scope = __j::#scope::<#ports, (__j::Option<#output>, #locals)>::NEW;)
            }
        }
    }

    /// An expression that gives `body`, in which `borrow` and `slot` work. Outside it, `__state` is a node's state.
    pub fn with_keys(&self, body: &TokenStream) -> TokenStream {
        match self {
            Self::Root(_, [_, ..]) => {
                quote!({ let (__locals, __state) = (&mut *__state.locals, &mut *__state.state); #body })
            }
            Self::Subtree(function, ..) if function.child().is_some() => {
                quote!(__state.with_keys(|__state| { #body }))
            }
            _ => quote!({ #body }),
        }
    }

    /// Whether the slot is that of a `let` whose type rustc infers from its value.
    pub fn is_untyped_let(&self, slot: Slot) -> bool {
        let (Self::Root(_, slots) | Self::Subtree(_, _, slots)) = self;
        slot.has_first_value && slots[slot.number].is_none()
    }

    /// The place of a slot, as a field of a node's state.
    pub fn slot_in_state(&self, slot: Slot) -> TokenStream {
        let field = nested_field(slot.number);
        match self {
            Self::Root(..) => quote!(__state.locals #field),
            Self::Subtree(_, locals, _) => {
                let slots = nested_field(locals.len() + 1);
                quote!(__state.locals #slots #field)
            }
        }
    }

    /// The place of a slot, inside `with_keys`.
    pub fn slot(&self, slot: Slot) -> TokenStream {
        let field = nested_field(slot.number);
        if let Self::Root(..) = self { quote!(__locals #field) } else { self.slot_in_state(slot) }
    }

    /// An expression that borrows the first part of `key`: a `Key` or a `Slot`, not yet opened.
    pub fn borrow(&self, key: &Key, mutable: bool) -> TokenStream {
        let (root, span) = (&key.root, at(key.span()));
        match self.find(key) {
            Some(Root::Port(index, port)) => {
                let field = nested_field(index);
                let lend = Ident::new(if mutable { "reborrow" } else { "share" }, span);
                match port.ty.need {
                    Need::Optional => {
                        quote_spanned!(span=> __j::Slot::<__j::OptionalPort, _>::new(__state.ports #field.lent.#lend()))
                    }
                    _ => quote_spanned!(span=> __j::Key(__state.ports #field.lent.#lend())),
                }
            }
            Some(Root::Local(index)) => {
                let field = nested_field(index);
                borrow_place(&quote_spanned!(span=> __state.locals #field), mutable, span)
            }
            Some(Root::Slot(slot)) => {
                let place = self.slot(slot);
                match slot.kind {
                    SlotKind::Let | SlotKind::Result => borrow_place(&place, mutable, span),
                    // These always have a value, which may itself be an `Option`.
                    _ => quote_spanned!(span=> __j::Key(__j::Lent::of(#place.as_ref()))),
                }
            }
            Some(Root::Field) | None => {
                borrow_place(&quote_spanned!(span=> __state.#root), mutable, span)
            }
        }
    }

    /// Whether `root` is a name that one would give to a variable of the state's type.
    pub fn may_mean_the_state(&self, root: &Ident) -> bool {
        let Self::Root(state, _) = self else { return false };
        let (root, state) = (name(root).replace('_', ""), state.to_token_stream().to_string());
        ["s", "state", "blackboard", &state.to_lowercase()].contains(&root.as_str())
    }
}

pub fn borrow_place(place: &TokenStream, mutable: bool, span: Span) -> TokenStream {
    let (borrow, lent) = match mutable {
        true => (quote_spanned!(span=> &mut #place), quote_spanned!(span=> Exclusive)),
        false => (quote_spanned!(span=> &#place), quote_spanned!(span=> Shared)),
    };
    // For an unknown field the tuple is an error as a whole. Without it rustc would leave the key's
    // type open, guess that it is an `Option`, and go on to say that it may not have been written.
    quote_spanned! {span=>
        ({
            let __key = #borrow;
            (&raw const *__key, __j::Key(__j::Lent::#lent(__key))).1
        })
    }
}
