//! The keys that belong to a part of a tree: its `let`s, the bindings of its patterns, and its items.

/// What the name of such a key starts with, in wires, shapes and stored progress. No field of a state can have it.
pub(crate) const SIGIL: char = '$';

/// The key that `-> return` writes in the body of a `for_each`.
pub(crate) const ITEM_RESULT: &str = "$return";

/// Where such a key gets its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LocalKind {
    /// Nodes write it. It is absent at each entry.
    Let,
    /// The same, for the result of an item, which its `for_each` takes.
    Result,
    /// A pattern binds it, when its arm is chosen.
    Binding,
    /// It is the value of a port's expression, which can be worked out again.
    Port,
    /// It is an item, which its `for_each` can give again.
    Item,
}

/// One such key of one node.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LocalKey {
    pub name: &'static str,
    pub kind: LocalKind,
    /// The name of its type, if it must be stored and cannot be.
    pub unsaved: Option<&'static str>,
}

/// A key as the tree spells it. The name of a port's value ends in `#`.
pub(crate) fn spelled(key: &str) -> &str {
    key.trim_start_matches(SIGIL).trim_end_matches('#')
}
