//! What is wrong with a `tree.yaml`, and where.

use std::fmt;

use jianmu_rules::spelling::suggest;

pub(super) const MAX_MISTAKES: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Mistake {
    pub line: u64,
    pub message: String,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.message)
    }
}

/// Collects mistakes, and keeps the first [`MAX_MISTAKES`].
#[derive(Default)]
pub(super) struct Mistakes {
    kept: Vec<Mistake>,
    /// How many were added, including those that were not kept.
    pub count: usize,
}

impl Mistakes {
    /// A message can be costly, so it is written only if it will be kept.
    pub fn add(&mut self, line: u64, message: impl FnOnce() -> String) {
        self.count += 1;
        if self.count <= MAX_MISTAKES {
            self.kept.push(Mistake { line, message: message() });
        }
    }

    /// The mistakes in the order of their lines, and a note of how many more there were.
    pub fn finish(mut self) -> Vec<Mistake> {
        self.kept.sort_by_key(|mistake| mistake.line);
        self.kept.dedup();
        if self.count > MAX_MISTAKES {
            let line = self.kept.last().map_or(1, |mistake| mistake.line);
            let message = format!("{} more mistakes are not shown", self.count - MAX_MISTAKES);
            self.kept.push(Mistake { line, message });
        }
        self.kept
    }
}

pub(super) fn not_a_node<'a>(name: &str, nodes: impl Iterator<Item = &'a str> + Clone) -> String {
    let advice = match name {
        "check" | "wait" => "only `tree!` has it; use `has`, `match` or a registered node".into(),
        _ => suggest(name, nodes, "nodes"),
    };
    format!("`{name}` is not a node; {advice}")
}
