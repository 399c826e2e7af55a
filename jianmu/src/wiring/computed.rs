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

/// The fallback of [`Computed`].
pub trait AnyComputed<T> {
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
