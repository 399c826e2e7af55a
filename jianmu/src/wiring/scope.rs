//! The constructors that `tree!` calls with closures. Each tells its closure the type of the state.

use std::marker::PhantomData;
use std::pin::Pin;

use super::call::Call;
use super::for_each::{ForEach, Plan, Wiring};
use super::leaf::Leaf;
use super::list::{ItemTraits, ItemType, Snapshot};
use super::overwriting::{Look, Overwriting};
use super::port::Ports;
use super::subtree::View;
use crate::core::encoding::codec::{Codec, CodecOf};
use crate::core::outline::{NodeId, Wire};
use crate::tick::Tick;
use crate::tick::node::{BoxNode, Node};
use crate::tree::inline::{Inline, Stop};
use crate::tree::switch::Switch;

/// A tree over the state `S`.
pub struct Root<S>(PhantomData<S>);

/// The body of a subtree with ports `P` and locals `L`.
pub struct Inside<P, L>(PhantomData<(P, L)>);

macro_rules! call_by_closure {
    ($name:ident, $state:ty) => {
        /// A call of a node or a subtree.
        #[inline]
        pub fn $name<Le, C, F>(leaf: Le, constants: C, wire: F) -> Call<Le, C, F>
        where
            F: for<'v> Fn(
                &mut $state,
                Pin<&mut Le>,
                &C,
                &NodeId,
                &mut Tick<'_>,
            ) -> Result<(), Stop>,
        {
            Call::new(leaf, constants, wire)
        }
    };
}

/// The same constructors for both, but a view borrows, so its closures must suit every lifetime `'v`.
macro_rules! constructors {
    ($state:ty) => {
        call_by_closure!(call, $state);

        /// A call in a large tree. A closure's type stays open until its whole function has been
        /// checked, so many of them make `cargo check` quadratic; a pointer's does not.
        #[cfg(debug_assertions)]
        #[allow(clippy::type_complexity)]
        pub fn call_by_pointer<Le, C>(
            leaf: Le,
            constants: C,
            wire: for<'v> fn(
                &mut $state,
                Pin<&mut Le>,
                &C,
                &NodeId,
                &mut Tick<'_>,
            ) -> Result<(), Stop>,
        ) -> Call<
            Le,
            C,
            for<'v> fn(&mut $state, Pin<&mut Le>, &C, &NodeId, &mut Tick<'_>) -> Result<(), Stop>,
        > {
            Call::new(leaf, constants, wire)
        }

        // A release build takes that time, so that its leaves are inlined.
        #[cfg(not(debug_assertions))]
        call_by_closure!(call_by_pointer, $state);

        /// `has` or `check`.
        pub fn inline<F>(kind: &'static str, wires: &'static [Wire], work: F) -> Inline<F>
        where
            F: for<'v> FnMut(&mut $state, &mut Tick<'_>) -> Result<(), Stop>,
        {
            Inline::new(kind, wires, work)
        }

        /// A loop's abort condition.
        pub fn predicate<F: for<'v> Fn(&mut $state) -> bool>(holds: F) -> F {
            holds
        }

        /// A call or a `for_each` that stores over a key that it reads. Only one that `has_nodes` needs the `digest`.
        pub fn overwriting<N, F>(node: N, has_nodes: bool, digest: F) -> Overwriting<N, F>
        where
            F: for<'v> Fn(&mut $state, Look) -> Option<u64>,
        {
            Overwriting::new(node, has_nodes.then_some(digest))
        }

        /// A `match`.
        pub fn switch<F, C>(key: &'static [Wire; 1], choose: F, arms: C) -> Switch<F, C>
        where
            F: for<'v> Fn(&mut $state) -> Option<usize>,
        {
            Switch::new(key, choose, arms)
        }

        /// A `for_each`.
        pub fn for_each<Le: Leaf, I, C, V, Count, Work, Store>(
            plan: Plan<V>,
            make: fn() -> Le,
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
            ForEach::new(
                plan,
                make,
                constants,
                Wiring { count, work, store },
                traits(ItemType(PhantomData), CodecOf(PhantomData)),
            )
        }

        /// Hides a node's type, so that a deep tree stays within rustc's recursion limit.
        pub fn boxed(node: impl for<'v> Node<$state>) -> Pin<Box<dyn for<'v> Node<$state>>> {
            Box::pin(node)
        }
    };
}

impl<S> Root<S> {
    constructors!(S);

    /// The value of a `tree!`. A runner or a `splice` would box it anyway, and so all trees have one type.
    pub fn tree(node: impl Node<S>) -> BoxNode<S> {
        node.boxed()
    }
}

impl<P: Ports, L: 'static> Inside<P, L> {
    constructors!(View<'v, P, L>);
}
