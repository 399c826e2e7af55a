//! What the macros expand to: leaves with typed ports, and the means to wire them to keys.
//!
//! None of this is public API. `#[node]` and `#[subtree]` emit a marker struct of the function's own
//! name that holds a [`Meta`](jianmu_rules::Meta) and makes a [`leaf::Leaf`]. `tree!` pairs that leaf with a
//! closure that, on every tick, lends the state's fields to its ports and stores its result.

pub mod apart;
pub mod async_fn;
pub mod bounds;
pub mod call;
pub mod changes;
pub mod child;
pub mod collection;
pub mod computed;
pub mod constant;
pub mod copies;
mod edited_items;
pub mod for_each;
pub mod identity;
pub mod item_body;
mod item_wakers;
pub mod key;
pub mod leaf;
pub mod list;
pub mod local;
pub mod overwriting;
pub mod port;
pub mod probe;
pub mod reset;
pub mod result;
pub mod scope;
pub mod scoped;
pub mod subtree;
pub mod sync_fn;
