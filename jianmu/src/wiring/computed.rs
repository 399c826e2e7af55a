//! Keeping the value of a port's expression, or what a pattern binds. A borrowed value is copied.
//!
//! The inherent methods apply to references, and [`AnyComputed`]'s to anything else.

/// A value that can be copied out of the state.
#[diagnostic::on_unimplemented(
    message = "the tree keeps a copy of this `{Self}`, which is not `Clone`",
    label = "must be `Clone`",
    note = "derive `Clone` for it, or put it in an `Arc`; or give the node the key that it lies in"
)]
pub trait Kept {
    /// The type of the copy.
    type Copy;

    /// Copies it to `slot`, into the buffers that are there.
    fn copy_to(&self, slot: &mut Option<Self::Copy>);
}

#[diagnostic::do_not_recommend]
impl<T: ToOwned + ?Sized> Kept for T {
    type Copy = T::Owned;

    #[inline]
    fn copy_to(&self, slot: &mut Option<T::Owned>) {
        match slot {
            Some(copy) => self.clone_into(copy),
            None => *slot = Some(self.to_owned()),
        }
    }
}

/// A value that is to be kept.
pub struct Computed<T>(pub T);

#[allow(missing_docs)]
impl<T: ?Sized> Computed<&T> {
    #[inline]
    pub fn __keep(self, slot: &mut Option<T::Copy>)
    where
        T: Kept,
    {
        T::copy_to(self.0, slot);
    }
}

#[allow(missing_docs)]
impl<T: ?Sized> Computed<Option<&T>> {
    #[inline]
    pub fn __keep(self, slot: &mut Option<Option<T::Copy>>)
    where
        T: Kept,
    {
        match self.0 {
            Some(value) => T::copy_to(value, slot.get_or_insert_default()),
            None => *slot = Some(None),
        }
    }
}

/// No type has it.
#[diagnostic::on_unimplemented(
    message = "a `let` is absent until it is written, so it cannot hold an `Option`",
    label = "this is an `Option`",
    note = "test the value where it is made, with `if let Some(name) = … {{ … }}`, or give it a default with `unwrap_or`"
)]
pub trait IsNoOption {}

#[allow(missing_docs)]
impl<T> Computed<&Option<T>> {
    pub fn __refuse_option(self)
    where
        Option<T>: IsNoOption,
    {
    }
}

/// The fallback of [`Computed`].
pub trait AnyComputed<T>: Sized {
    /// Accepts it as the value of a `let`.
    #[inline]
    fn __refuse_option(self) {}

    /// Moves it to `slot`.
    fn __keep(self, slot: &mut Option<T>);
}

impl<T> AnyComputed<T> for Computed<T> {
    #[inline]
    fn __keep(self, slot: &mut Option<T>) {
        *slot = Some(self.0);
    }
}

/// The value of a `|s| …` closure that gives a count or a duration.
#[inline]
pub fn evaluate<T>(body: impl FnOnce() -> T) -> T {
    body()
}
