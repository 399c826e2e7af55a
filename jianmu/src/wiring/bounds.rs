//! Plain bounds under names of their own, so that a failed one is explained in our terms.

use std::time::Duration;

use crate::core::BoxError;

macro_rules! bound {
    ($(#[$attribute:meta])* $name:ident: $($bounds:tt)+) => {
        $(#[$attribute])*
        pub trait $name: $($bounds)+ {}

        #[diagnostic::do_not_recommend]
        impl<T: ?Sized> $name for T where T: $($bounds)+ {}
    };
}

bound! {
    /// The `T` of an async node's `&T` port.
    #[diagnostic::on_unimplemented(
        message = "an async node works on a copy of its ports, and `{Self}` cannot be copied into its future",
        label = "its `&{Self}` port must be `Clone + Send + Sync`",
        note = "derive `Clone` for it, or keep it in an `Arc` and take `&Arc<…>`"
    )]
    CopiedToRead: ToOwned<Owned: Send + 'static> + Sync
}

bound! {
    /// The `T` of an async node's `&mut T` or `T` port.
    #[diagnostic::on_unimplemented(
        message = "an async node works on a copy of its ports, and `{Self}` cannot be copied into its future",
        label = "its `{Self}` port must be `Clone + Send`",
        note = "derive `Clone` for it, or keep it in an `Arc<Mutex<…>>` and take a reference to that"
    )]
    CopiedToOwn: Clone + Send
}

bound! {
    /// The `T` of a sync node's `T` port.
    #[diagnostic::on_unimplemented(
        message = "a port that takes `{Self}` by value gets a clone of its key, and `{Self}` is not `Clone`",
        label = "a port must be `Clone`, or a reference",
        note = "take `&{Self}` instead, or derive `Clone`"
    )]
    PassedByValue: Clone
}

bound! {
    /// An item of a `for_each` whose body writes a key.
    #[diagnostic::on_unimplemented(
        message = "a `for_each` that writes keys works on a copy of its list, and `{Self}` is not `Clone`",
        label = "its items must be `Clone`",
        note = "derive `Clone` for them"
    )]
    CopiedItem: Clone
}

bound! {
    /// The type of a `#[local]` parameter.
    #[diagnostic::on_unimplemented(
        message = "a `#[local]` value starts from its default and lives in the tree, so `{Self}` must be `Default + Send`",
        label = "its `#[local]` must be `Default + Send`",
        note = "derive `Default`, or take `&mut Option<{Self}>`"
    )]
    LocalValue: Default + Send
}

bound! {
    /// The type of a key that has a reset scope.
    #[diagnostic::on_unimplemented(
        message = "a key is reset to its default, and `{Self}` has none",
        label = "must be `Default`",
        note = "derive `Default` for it"
    )]
    Resettable: Default
}

/// The error of a node or a tool.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the error of a node or a tool",
    label = "this returns `Err({Self})`",
    note = "it must convert into `Box<dyn Error + Send + Sync>`, as `String` and every `Error + Send + Sync` type do"
)]
pub trait NodeError {
    /// Boxes it.
    fn into_boxed(self) -> BoxError;
}

#[diagnostic::do_not_recommend]
impl<E: Into<BoxError>> NodeError for E {
    fn into_boxed(self) -> BoxError {
        self.into()
    }
}

/// Has rustc check an argument's type by itself, not as part of the whole node.
#[inline(always)]
pub fn duration(duration: Duration) -> Duration {
    duration
}

/// Calls the body of an inline condition.
#[inline(always)]
pub fn holds(condition: impl FnOnce() -> bool) -> bool {
    condition()
}
