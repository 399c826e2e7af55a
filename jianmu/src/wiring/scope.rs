//! The constructors that `tree!` calls with closures. Each tells its closure the type of the state.

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::{Arc, Mutex};

use super::call::Call;
use super::child::{OpenView, adopt};
use super::for_each::{ForEach, Plan, Wiring};
use super::item_body::{ItemBody, TreeBody};
use super::leaf::Leaf;
use super::list::{ItemTraits, ItemType, Snapshot};
use super::local::Local;
use super::overwriting::{Look, Overwriting};
use super::port::Ports;
use super::scoped::{ScopedView, WithSlots};
use super::subtree::View;
use crate::core::encoding::codec::{Codec, CodecOf};
use crate::core::local_key::LocalKind;
use crate::core::outline::{NodeId, Wire};
use crate::tick::Tick;
use crate::tick::node::{BoxNode, Node};
use crate::tree::inline::{Inline, Stop};
use crate::tree::limit::{LimitFromState, Limited};

/// A tree over the state `S`.
pub struct Root<S>(PhantomData<S>);

/// Declares a scope that `tree!` keeps in a variable, so that rustc can infer the types of its slots.
macro_rules! scopes {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        pub struct $name<K, L>(PhantomData<fn(K, L)>);

        impl<K, L> $name<K, L> {
            /// The only value.
            pub const NEW: Self = Self(PhantomData);
        }

        impl<K, L> Clone for $name<K, L> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<K, L> Copy for $name<K, L> {}
    )*};
}

scopes! {
    /// A tree over the state `K`, with the slots `L` for keys of its own.
    Scoped,
    /// The body of a subtree with ports `K` and locals `L`.
    Inside,
    /// The same, for a subtree that takes a child.
    InsideOpen,
}

macro_rules! call_by_closure {
    ($name:ident, $state:ty, $($receiver:ident)?) => {
        /// A call of a node or a subtree.
        #[inline]
        pub fn $name<Le, C, F>($($receiver,)? leaf: Le, constants: C, wire: F) -> Call<Le, C, F>
        where
            F: for<'v> Fn(&mut $state, Pin<&mut Le>, &C, &NodeId, &mut Tick<'_>) -> Result<(), Stop>,
        {
            Call::new(leaf, constants, wire)
        }
    };
}

/// The same constructors for each scope. A view borrows, so its closures must suit every lifetime `'v`. `$lasting` is the
/// state with the lifetime `'static`.
macro_rules! constructors {
    ($state:ty, $lasting:ty, $($receiver:ident)?) => {
        call_by_closure!(call, $state, $($receiver)?);

        /// A call in a large tree. A closure's type stays open until its whole function has been
        /// checked, so many of them make `cargo check` quadratic; a pointer's does not.
        #[cfg(debug_assertions)]
        #[allow(clippy::type_complexity)]
        pub fn call_by_pointer<Le, C>(
            $($receiver,)?
            leaf: Le,
            constants: C,
            wire: for<'v> fn(&mut $state, Pin<&mut Le>, &C, &NodeId, &mut Tick<'_>) -> Result<(), Stop>,
        ) -> Call<Le, C, for<'v> fn(&mut $state, Pin<&mut Le>, &C, &NodeId, &mut Tick<'_>) -> Result<(), Stop>> {
            Call::new(leaf, constants, wire)
        }

        // A release build takes that time, so that its leaves are inlined.
        #[cfg(not(debug_assertions))]
        call_by_closure!(call_by_pointer, $state, $($receiver)?);

        /// Gives a child to the subtree `leaf`.
        #[allow(clippy::type_complexity)]
        pub fn adopt(
            $($receiver,)?
            leaf: &impl Leaf,
            child: impl for<'v> Node<$state>,
        ) -> Arc<Mutex<Pin<Box<dyn for<'v> Node<$state>>>>> {
            let child: Pin<Box<dyn for<'v> Node<$state>>> = Box::pin(child);
            adopt::<$lasting, _>(leaf, child)
        }

        /// `has`, `check` or an assignment.
        pub fn inline<F>($($receiver,)? kind: &'static str, wires: &'static [Wire], work: F) -> Inline<F>
        where
            F: for<'v> FnMut(&mut $state, &mut Tick<'_>) -> Result<(), Stop>,
        {
            Inline::new(kind, wires, work)
        }

        /// A loop's abort condition.
        pub fn predicate<F: for<'v> Fn(&mut $state) -> bool>($($receiver,)? holds: F) -> F {
            holds
        }

        /// A node whose count or duration is read from the state.
        pub fn limited<F, N: Limited>($($receiver,)? node: N, read: F) -> LimitFromState<F, N>
        where
            F: for<'v> Fn(&mut $state) -> Result<N::Limit, Stop>,
        {
            LimitFromState::new(read, node)
        }

        /// A call or a `for_each` that stores over a key that it reads. Only one that `has_nodes` needs the `digest`.
        pub fn overwriting<N, F>($($receiver,)? node: N, has_nodes: bool, digest: F) -> Overwriting<N, F>
        where
            F: for<'v> Fn(&mut $state, Look) -> Option<u64>,
        {
            Overwriting::new(node, has_nodes.then_some(digest))
        }

        /// The closure that chooses an arm of a `match` or an `if`, or a round of a `while`.
        pub fn chooser<F>($($receiver,)? choose: F) -> F
        where
            F: for<'v> Fn(&mut $state, &Tick<'_>) -> Result<usize, Stop>,
        {
            choose
        }

        /// The closure with which a `while` gets the digest of a key.
        pub fn key_digester<F>($($receiver,)? digest_of: F) -> F
        where
            F: for<'v> Fn(&mut $state, &str) -> Option<u64>,
        {
            digest_of
        }

        /// A `for_each`.
        #[allow(clippy::too_many_arguments)]
        pub fn for_each<Le: ItemBody, I, C, V, Count, Work, Store>(
            $($receiver,)?
            plan: Plan<V>,
            make: impl Fn() -> Le + Send + 'static,
            constants: C,
            count: Count,
            work: Work,
            store: Store,
            traits: impl FnOnce(ItemType<I>, CodecOf<V>) -> (ItemTraits<I>, Codec<V>),
        ) -> ForEach<Le, I, C, V, Count, Work, Store>
        where
            Count: for<'v> Fn(&mut $state, &mut Snapshot<I>) -> Result<(), Stop>,
            Work: for<'v> Fn(
                &mut $state,
                (&Snapshot<I>, usize),
                Pin<&mut Le>,
                &C,
                &NodeId,
                &mut Tick<'_>,
            ) -> Result<V, Stop>,
            Store: for<'v> Fn(&mut $state, Vec<V>, &mut Tick<'_>) -> Result<(), Stop>,
        {
            let traits = traits(ItemType(PhantomData), CodecOf(PhantomData));
            ForEach::new(plan, make, constants, Wiring { count, work, store }, traits)
        }

        /// Hides a node's type, so that a deep tree stays within rustc's recursion limit.
        pub fn boxed($($receiver,)? node: impl for<'v> Node<$state>) -> Pin<Box<dyn for<'v> Node<$state>>> {
            Box::pin(node)
        }
    };
}

/// The constructors of the scopes that have slots.
macro_rules! slot_constructors {
    ($state:ty, $lasting:ty) => {
        /// A node with a key of its own.
        pub fn local<T, F, N>(
            self,
            (kind, node): (LocalKind, N),
            slot: F,
            codec: impl FnOnce(CodecOf<T>) -> Codec<T>,
        ) -> Local<T, F, N>
        where
            F: for<'s, 'v> Fn(&'s mut $state) -> &'s mut Option<T>,
        {
            Local::new(kind, codec(CodecOf(PhantomData)), slot, node)
        }

        /// The closure that takes the list of a `for_each`. It settles the type of the `slot` of the item.
        pub fn lister<I, F>(
            self,
            _slot: impl for<'s, 'v> Fn(&'s mut $state) -> &'s mut Option<I>,
            take: F,
        ) -> F
        where
            F: for<'v> Fn(&mut $state, &mut Snapshot<I>) -> Result<(), Stop>,
        {
            take
        }

        /// A tree as the body of a `for_each`.
        pub fn body<N: for<'v> Node<$state>>(self, node: N) -> TreeBody<$lasting, N> {
            TreeBody::new(node)
        }
    };
}

impl<S: 'static> Root<S> {
    constructors!(S, S,);

    /// The value of a `tree!`. A runner or a `splice` would box it anyway, and so all trees have one type.
    pub fn tree(node: impl Node<S>) -> BoxNode<S> {
        node.boxed()
    }
}

impl<S: 'static, L: Default + Send + 'static> Scoped<S, L> {
    constructors!(ScopedView<'v, S, L>, ScopedView<'static, S, L>, self);
    slot_constructors!(ScopedView<'v, S, L>, ScopedView<'static, S, L>);

    /// The value of the `tree!`.
    pub fn tree(self, node: impl for<'v> Node<ScopedView<'v, S, L>>) -> BoxNode<S> {
        WithSlots::<L, _>::new(node).boxed()
    }
}

impl<P: Ports, L: 'static> Inside<P, L> {
    constructors!(View<'v, P, L>, View<'static, P, L>, self);
    slot_constructors!(View<'v, P, L>, View<'static, P, L>);
}

impl<P: Ports, L: 'static> InsideOpen<P, L> {
    constructors!(OpenView<'v, P, L>, OpenView<'static, P, L>, self);
    slot_constructors!(OpenView<'v, P, L>, OpenView<'static, P, L>);
}
