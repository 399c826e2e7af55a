//! Encoding only the items that a list has gained.
//!
//! Serde has no way for a value to speak to the encoder, so the two speak through thread-locals.

use std::cell::Cell;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::ser::{Serialize, SerializeSeq, Serializer};

/// The first `count` items of a list in one [`Edition`]. Two that are equal stand for the same items.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Prefix {
    pub edition: u64,
    pub count: usize,
}

/// A list in an encoded value.
#[derive(Clone, Debug)]
pub(super) struct PlacedList {
    pub items: Prefix,
    /// What is between its brackets.
    pub place: Range<usize>,
}

thread_local! {
    /// The list whose opening bracket is being written.
    static OPENING: Cell<Option<Prefix>> = const { Cell::new(None) };
    /// The items to leave out, and how often they have been left out.
    static OMITTED: Cell<Option<(Prefix, usize)>> = const { Cell::new(None) };
}

/// A stretch of a list's life in which it is only added to. No two have the same number.
pub(crate) struct Edition(OnceLock<u64>);

impl Edition {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// Serializes the list's `items`, but for any that [`without`] leaves out.
    pub fn serialize<T: Serialize, S: Serializer>(
        &self,
        items: &[T],
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        let edition = *self.0.get_or_init(|| NUMBERS.fetch_add(1, Ordering::Relaxed));
        let wanted = match OMITTED.get() {
            Some((known, times)) if known.edition == edition && known.count <= items.len() => {
                OMITTED.set(Some((known, times + 1)));
                &items[known.count..]
            }
            _ => items,
        };
        OPENING.set(Some(Prefix { edition, count: items.len() }));
        let sequence = serializer.serialize_seq(Some(wanted.len()));
        OPENING.set(None);
        let mut sequence = sequence?;
        wanted.iter().try_for_each(|item| sequence.serialize_element(item))?;
        sequence.end()
    }
}

/// The list that an array is, if the encoder asks while it writes the opening bracket.
pub(super) fn opening_list() -> Option<Prefix> {
    OPENING.get()
}

/// Calls `encode`, in which a list that starts with the `known` items leaves them out. Says how often one did.
pub(super) fn without<R>(known: Option<Prefix>, encode: impl FnOnce() -> R) -> (R, usize) {
    struct Restore(Option<(Prefix, usize)>);
    impl Drop for Restore {
        fn drop(&mut self) {
            OMITTED.set(self.0);
        }
    }
    let _restore = Restore(OMITTED.replace(known.map(|known| (known, 0))));
    (encode(), OMITTED.get().map_or(0, |(_, times)| times))
}
