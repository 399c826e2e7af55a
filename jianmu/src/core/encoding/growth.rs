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

/// A list, as it tells the encoder of itself.
#[derive(Clone, Copy, Debug)]
pub(super) struct Opening {
    pub items: Prefix,
    /// How many of those it has left out.
    pub omitted: usize,
}

/// A list in an encoded value.
#[derive(Clone, Debug)]
pub(super) struct PlacedList {
    pub opening: Opening,
    /// What is between its brackets.
    pub place: Range<usize>,
}

thread_local! {
    /// The list whose opening bracket is being written.
    static OPENING: Cell<Option<Opening>> = const { Cell::new(None) };
    /// The items to leave out, and how often they have been left out.
    static OMITTED: Cell<Option<(Prefix, usize)>> = const { Cell::new(None) };
}

/// A stretch of a list's life in which it is only added to. No two have the same number.
pub(crate) struct Edition {
    number: OnceLock<u64>,
    /// The list that it began as a copy of, and the one that that was a copy of. An async node puts its copy in the place
    /// of its key.
    origins: [Option<Prefix>; 2],
}

impl Edition {
    pub const fn new() -> Self {
        Self { number: OnceLock::new(), origins: [None; 2] }
    }

    fn number(&self) -> u64 {
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        *self.number.get_or_init(|| NUMBERS.fetch_add(1, Ordering::Relaxed))
    }

    /// That of a copy of this list, which now has `count` items.
    pub fn of_copy(&self, count: usize) -> Self {
        let origins = [Some(Prefix { edition: self.number(), count }), self.origins[0]];
        Self { origins, ..Self::new() }
    }

    /// Serializes the list's `items`, but for any that [`without`] leaves out.
    pub fn serialize<T: Serialize, S: Serializer>(
        &self,
        items: &[T],
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let own = Prefix { edition: self.number(), count: items.len() };
        let starts_with = |known: Prefix| {
            let mut prefixes = self.origins.into_iter().flatten().chain([own]);
            prefixes.any(|it| it.edition == known.edition && it.count >= known.count)
        };
        let wanted = match OMITTED.get() {
            Some((known, times)) if starts_with(known) => {
                OMITTED.set(Some((known, times + 1)));
                &items[known.count..]
            }
            _ => items,
        };
        OPENING.set(Some(Opening { items: own, omitted: items.len() - wanted.len() }));
        let sequence = serializer.serialize_seq(Some(wanted.len()));
        OPENING.set(None);
        let mut sequence = sequence?;
        wanted.iter().try_for_each(|item| sequence.serialize_element(item))?;
        sequence.end()
    }
}

/// The list that an array is, if the encoder asks while it writes the opening bracket.
pub(super) fn opening_list() -> Option<Opening> {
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
