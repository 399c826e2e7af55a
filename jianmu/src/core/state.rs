//! The state that a tree works on.

/// The struct that a tree reads and writes; its fields are the tree's keys.
///
/// Derive it: see [`State`](derive@crate::State).
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the state of a tree",
    note = "put `#[derive(State)]` on it"
)]
pub trait State: Send + 'static {
    /// Whether any key is reset for each model call.
    #[doc(hidden)]
    const __HAS_CALL_KEYS: bool = false;

    /// The keys that serde skips.
    #[doc(hidden)]
    const __UNSTORED: &'static [&'static str] = &[];

    /// The signals that set keys of the state.
    #[doc(hidden)]
    const __SIGNALS: &'static [super::signal::SignalType] = &[];

    /// Writes the signal `name` to each key that it sets.
    #[doc(hidden)]
    fn __set_by_signal(
        &mut self,
        name: &str,
        json: &str,
        request: Option<u64>,
    ) -> serde_json::Result<()> {
        let _ = (name, json, request);
        Ok(())
    }

    /// Gives the keys of `scope` their default values.
    #[doc(hidden)]
    #[inline]
    fn __reset(&mut self, scope: Scope) {
        let _ = scope;
    }

    /// Whether the key of this name has a value, if it has such a key.
    #[doc(hidden)]
    fn __presence(&self, key: &str) -> Option<Presence> {
        let _ = key;
        None
    }

    /// The key that starts at this address, unless a reset or a signal can change it.
    #[doc(hidden)]
    fn __key_at(&self, address: usize) -> Option<&'static str> {
        let _ = address;
        None
    }

    /// Swaps the keys that serde skips.
    #[doc(hidden)]
    fn __swap_unstored(&mut self, other: &mut Self) {
        let _ = other;
    }
}

/// Whether a key has a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// The key is an `Option`, and is `Some`.
    Set,
    /// The key is an `Option`, and is `None`.
    Absent,
    /// The key is not an `Option`, so its value does not show whether anything has written it.
    Plain,
}

/// A state that has the key whose name has this digest.
pub trait HasKey<const NAME: u64> {
    /// The state's own type. If the state lacks the key, this type does not resolve, so rustc reports no
    /// second error about the key.
    type Same;

    /// Gives the state back.
    fn same(&mut self) -> &mut Self::Same;
}

/// For a tree with no keys.
impl State for () {}

/// When a key marked `#[state(reset = …)]` is reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Before the first tick of a run.
    Run,
    /// Before every tick.
    Step,
    /// Before each model call.
    Call,
}

/// Whether `key` starts at `address`. A zero-sized key never does, since it shares its address with its
/// neighbour.
pub fn starts_at<T>(key: &T, address: usize) -> bool {
    size_of::<T>() > 0 && std::ptr::from_ref(key).addr() == address
}
