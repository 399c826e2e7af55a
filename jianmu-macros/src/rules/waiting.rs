//! Whether a part of a tree waits.

use super::outline::{Form, Outline};

/// What the called nodes declare. A truth is a `bool` at load, and an expression in the macro.
pub trait Signatures {
    type Truth;

    fn known(value: bool) -> Self::Truth;
    fn not(term: Self::Truth) -> Self::Truth;
    fn any(terms: impl IntoIterator<Item = Self::Truth>) -> Self::Truth;
    fn all(terms: impl IntoIterator<Item = Self::Truth>) -> Self::Truth;

    fn starts_async(&self, node: usize) -> Self::Truth;
    fn can_wait(&self, node: usize) -> Self::Truth;
    fn can_fail(&self, node: usize) -> Self::Truth;
    /// Whether an async node holds a copy of the used key; `None` if it is known not to.
    fn held(&self, used: usize) -> Option<Self::Truth>;
}

/// Whether `node` can return `Running`. An opaque leaf is taken not to.
pub fn can_wait<S: Signatures>(outline: &Outline, signatures: &S, node: usize) -> S::Truth {
    S::any(outline.branch(node).filter_map(|node| match outline.nodes[node].form {
        Form::Decorator(decorator) if decorator.loops() => Some(S::known(true)),
        Form::Call | Form::ForEach => Some(signatures.can_wait(node)),
        _ => None,
    }))
}

/// The calls that every entry of `node` must wait for, if they are async.
pub fn first_calls(outline: &Outline, node: usize) -> Vec<usize> {
    outline.spend(1);
    let first = match outline.nodes[node].form {
        Form::Composite(composite) if composite.goes_on_success().is_none() => usize::MAX,
        Form::Composite(_) | Form::Decorator(_) => 1,
        Form::Call | Form::ForEach => return vec![node],
        _ => 0,
    };
    let children = outline.nodes[node].children.iter().take(first);
    children.flat_map(|child| first_calls(outline, *child)).collect()
}

pub fn starts_async<S: Signatures>(outline: &Outline, signatures: &S, node: usize) -> S::Truth {
    S::any(first_calls(outline, node).into_iter().map(|call| signatures.starts_async(call)))
}
