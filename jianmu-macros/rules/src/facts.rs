//! What is known of the keys at one place in a tree. Each set has a bit for each of up to 128 keys.

use crate::flat::Key;

#[derive(Clone, Copy)]
pub(crate) struct Facts {
    /// The keys that certainly have a value.
    pub written: u128,
    /// The keys that certainly had one at some time, though it may have been cleared since.
    pub once_written: u128,
    /// The keys that have certainly been written or tested since the last wait.
    pub recent: u128,
    /// The keys that have certainly been given a value by `->`.
    pub assigned: u128,
    /// The keys that a node has certainly written in this tick.
    pub of_this_tick: u128,
    /// The keys that may hold a value from an earlier round of a loop.
    pub old: u128,
    /// The keys that this round may have gone past a `->` for, whether that wrote them or not.
    pub passed: u128,
    /// The keys that this round may have written by `->`.
    pub stored: u128,
    pub is_reached: bool,
}

/// What happens to the facts while one node waits.
#[derive(Clone, Copy)]
pub(crate) struct Wait {
    /// The keys that a guard or another branch may make absent.
    pub threats: u128,
    /// The same, with those that a guard would notice. Work that goes on after its guard has failed meets these.
    pub unguarded_threats: u128,
    /// The keys of `Facts::recent` and `Facts::of_this_tick` that the guards above renew on every tick.
    pub recent: u128,
    pub of_this_tick: u128,
    pub is_guarded: bool,
}

impl Wait {
    pub const UNDISTURBED: Self =
        Self { threats: 0, unguarded_threats: 0, recent: 0, of_this_tick: 0, is_guarded: false };
}

impl Facts {
    /// For what cannot happen, where everything holds.
    pub const UNREACHED: Self = Self { is_reached: false, ..Self::on_entry(u128::MAX) };

    pub const fn on_entry(given: u128) -> Self {
        Self {
            written: given,
            once_written: given,
            recent: given,
            assigned: 0,
            of_this_tick: 0,
            old: 0,
            passed: 0,
            stored: 0,
            is_reached: true,
        }
    }

    /// Keeps what holds after this or `other`.
    pub const fn or(&mut self, other: &Self) {
        if !self.is_reached {
            *self = *other;
        } else if other.is_reached {
            self.written &= other.written;
            self.once_written &= other.once_written;
            self.recent &= other.recent;
            self.assigned &= other.assigned;
            self.of_this_tick &= other.of_this_tick;
            self.old |= other.old;
            self.passed |= other.passed;
            self.stored |= other.stored;
        }
    }

    /// Adds what holds after `other`, which has happened too.
    pub const fn and(&mut self, other: &Self) {
        self.written |= other.written;
        self.once_written |= other.once_written;
        self.recent |= other.recent;
        self.assigned |= other.assigned;
        self.of_this_tick |= other.of_this_tick;
        self.old &= other.old;
        self.passed |= other.passed;
        self.stored |= other.stored;
        self.is_reached &= other.is_reached;
    }

    pub const fn wait(&mut self, wait: &Wait) {
        self.written &= !wait.threats;
        self.recent &= wait.recent;
        self.of_this_tick &= wait.of_this_tick;
    }

    /// A test has found the key set.
    pub const fn prove(&mut self, key: &Key<'_>) {
        self.written |= key.path;
        self.once_written |= key.path;
        self.recent |= key.path;
    }

    /// The key has come into being, and has no value from any earlier round.
    pub const fn declare(&mut self, key: &Key<'_>) {
        let kept = !(key.own | key.inside);
        self.old &= kept;
        self.passed &= kept;
        self.stored &= kept;
    }

    /// A node has stored its result in the key, which says nothing of the keys inside.
    pub const fn store(&mut self, key: &Key<'_>) {
        let replaced = key.own | key.inside;
        self.written &= !key.inside;
        self.prove(key);
        self.assigned |= replaced;
        self.of_this_tick |= replaced;
        self.old &= !replaced;
        self.stored |= key.own;
    }
}
