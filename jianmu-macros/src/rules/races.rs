//! Racing branches: branches that run together must not touch a key that one of them writes.

use std::collections::{HashMap, HashSet};

use super::conflicts::{Conflict, Search};
use super::outline::{Composite, Mode, Use};
use super::waiting::Signatures;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Touch {
    Read,
    Write,
    /// A result whose storing ends its branch in success.
    Win,
}

impl Touch {
    fn rivals(self) -> &'static [Self] {
        match self {
            Self::Read => &[Self::Write, Self::Win],
            Self::Write => &[Self::Read, Self::Write, Self::Win],
            // Two results that each win the race are alternatives, not a conflict.
            Self::Win => &[Self::Read, Self::Write],
        }
    }
}

/// The first use of each kind in the earlier branches.
#[derive(Default)]
struct Earlier {
    /// Of exactly this key.
    at: HashMap<(usize, Touch), usize>,
    /// Of this key, or of one inside it.
    within: HashMap<(usize, Touch), usize>,
}

impl Earlier {
    fn add(&mut self, number: usize, used: &Use, touch: Touch) {
        self.at.entry((used.key(), touch)).or_insert(number);
        for key in &used.path {
            self.within.entry((*key, touch)).or_insert(number);
        }
    }

    fn rival(&self, used: &Use, touch: Touch) -> Option<usize> {
        let overlapping = |touch: Touch| {
            let outer = used.path.iter().filter_map(move |key| self.at.get(&(*key, touch)));
            outer.chain(self.within.get(&(used.key(), touch)))
        };
        touch.rivals().iter().copied().flat_map(overlapping).min().copied()
    }
}

impl<S: Signatures> Search<'_, S> {
    pub fn races(&mut self, composite: Composite, branches: &[usize]) {
        let (outline, mut earlier) = (self.outline, Earlier::default());
        for &branch in branches {
            let last = if composite == Composite::Parallel {
                Vec::new()
            } else {
                outline.last_nodes(branch)
            };
            let touch = |used: &Use| match used.mode {
                Mode::Store if last.binary_search(&used.node).is_ok() => Touch::Win,
                mode if mode.writes() => Touch::Write,
                _ => Touch::Read,
            };
            let (uses, mut reported) = (self.unshared_uses(branch), HashSet::new());
            for &number in &uses {
                let used = &outline.uses[number];
                if let Some(other) =
                    earlier.rival(used, touch(used)).filter(|_| reported.insert(used.root()))
                {
                    let message = self.race_message(composite, used, &outline.uses[other]);
                    (self.report)(Conflict::Race { uses: [number, other], message });
                }
            }
            for number in uses {
                earlier.add(number, &outline.uses[number], touch(&outline.uses[number]));
            }
        }
    }

    fn race_message(&self, composite: Composite, used: &Use, other: &Use) -> String {
        let touch = |used: &Use| {
            let port = used.port.as_ref().map(|port| format!(" (port `{}`)", port.name));
            format!(
                "`{}` {} `{}`{}",
                self.outline.nodes[used.node].name,
                if used.mode.writes() { "writes" } else { "reads" },
                self.outline.keys[used.key()],
                port.unwrap_or_default(),
            )
        };
        let (composite, outer) =
            (composite.name(), if used.contains(other) { used } else { other });
        format!(
            "{} while {} in another branch of this `{composite}`, so the result depends on timing\n\
             run them in a `sequence`, give each its own key, or allow it with {}",
            touch(used),
            touch(other),
            (self.sharing)(&self.outline.keys[outer.key()], composite),
        )
    }
}
