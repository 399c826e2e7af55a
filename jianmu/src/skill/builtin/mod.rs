//! The skills that ship inside the crate.

pub(super) const TEXTS: [&str; 3] = [
    include_str!("code-review.md"),
    include_str!("summarize-text.md"),
    include_str!("write-skill.md"),
];
