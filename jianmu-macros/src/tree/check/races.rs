//! Racing branches: branches that run together must not touch a key that one of them writes.

use std::collections::{HashMap, HashSet};

use super::Checker;
use crate::tokens::name;
use crate::tree::ast::{Composite, Key, Mode, Node, Use};

/// A use, and whether it is a result whose storing ends its branch in success.
type Touch<'a> = (Use<'a>, bool);

impl Checker<'_> {
    pub(super) fn races(&mut self, composite: Composite, branches: &[Node], shared: &[&Key]) {
        let mut earlier: HashMap<String, Vec<Touch<'_>>> = HashMap::new();
        let mut kinds_seen = HashSet::new();
        for branch in branches {
            let last =
                if composite == Composite::Parallel { HashSet::new() } else { branch.last_nodes() };
            let uses = self.unshared_uses(branch, shared).into_iter();
            let touches: Vec<_> = uses
                .map(|used| {
                    (
                        used,
                        used.mode == Mode::Store && last.contains(&std::ptr::from_ref(used.node)),
                    )
                })
                .collect();

            let mut reported = HashSet::new();
            for (used, wins) in &touches {
                // Two results that each win the race are alternatives, not a conflict.
                let races = |(other, other_wins): &&Touch<'_>| {
                    other.key.overlaps(used.key)
                        && (other.writes() || used.writes())
                        && !(*wins && *other_wins)
                };
                let other = earlier
                    .get(&name(&used.key.root))
                    .and_then(|touches| touches.iter().find(races));
                if let Some((other, _)) = other.filter(|_| reported.insert(name(&used.key.root))) {
                    self.errors.add(used.key.span(), message(composite, used, other));
                    // That a racing read may come before the write is the same mistake.
                    for key in [used.key, other.key] {
                        self.findings.written.insert(key, vec![true; key.fields.len() + 1]);
                    }
                }
            }
            for (used, wins) in touches.into_iter().filter(|(used, wins)| {
                kinds_seen.insert((used.key.to_string(), used.writes(), *wins))
            }) {
                earlier.entry(name(&used.key.root)).or_default().push((used, wins));
            }
        }
    }
}

fn message(composite: Composite, used: &Use<'_>, other: &Use<'_>) -> String {
    let touch = |used: &Use<'_>| {
        let port = used.port.map(|(_, port)| format!(" (port `{port}`)")).unwrap_or_default();
        format!(
            "`{}` {} `{}`{port}",
            used.node.name(),
            if used.writes() { "writes" } else { "reads" },
            used.key
        )
    };
    let (composite, key) =
        (composite.name(), if used.key.contains(other.key) { used.key } else { other.key });
    format!(
        "{} while {} in another branch of this `{composite}`, so the result depends on timing\n\
         run them in a `sequence`, give each its own key, or allow it with `#[shared({key})] {composite} {{ … }}`",
        touch(used),
        touch(other),
    )
}
