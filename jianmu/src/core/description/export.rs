//! Writes a tree's description as text, Mermaid, DOT and JSON. Names are escaped in each, so that none is
//! read as syntax.

use std::fmt::{self, Write};

use super::nodes::{NodeDescription, TreeDescription};
use super::status::NodeStatus;

/// A fill and a stroke for each status that is shown.
const COLOURS: [(NodeStatus, &str, &str); 4] = [
    (NodeStatus::Running, "#dbeafe", "#1d4ed8"),
    (NodeStatus::Success, "#dcfce7", "#15803d"),
    (NodeStatus::Failure, "#fee2e2", "#b91c1c"),
    (NodeStatus::Halted, "#fef3c7", "#b45309"),
];

impl TreeDescription {
    /// A Mermaid flowchart.
    pub fn to_mermaid(&self) -> String {
        let mut text = String::from("flowchart LR\n");
        for (id, node) in self.iter().enumerate() {
            let (open, close) = if node.is_function { ("[", "]") } else { ("([", "])") };
            let label = Vec::from_iter(node.label().iter().map(|line| mermaid(line))).join("<br>");
            let class = node.shown_status().map(|word| format!(":::{word}")).unwrap_or_default();
            let _ = writeln!(text, "    n{id}{open}\"{label}\"{close}{class}");
            if let Some(parent) = node.parent {
                let arm = node.arm.map(|arm| format!("|\"{}\"|", mermaid(arm))).unwrap_or_default();
                let _ = writeln!(text, "    n{parent} -->{arm} n{id}");
            }
        }
        for (status, fill, stroke) in COLOURS {
            if self.iter().any(|node| node.status == status) {
                let word = status.word();
                let _ =
                    writeln!(text, "    classDef {word} fill:{fill},stroke:{stroke},color:#111");
            }
        }
        text
    }

    /// A graph for Graphviz.
    pub fn to_dot(&self) -> String {
        let mut text = String::from("digraph tree {\n    rankdir=LR;\n    ordering=out;\n");
        for (id, node) in self.iter().enumerate() {
            let label = Vec::from_iter(node.label().iter().map(|line| dot(line))).join("\\n");
            let style = if node.is_function { "filled" } else { "filled,rounded" };
            let colours = COLOURS.iter().find(|(status, ..)| *status == node.status);
            let (fill, stroke) = colours.map_or(("white", "black"), |(_, a, b)| (*a, *b));
            let _ = writeln!(
                text,
                "    n{id} [label=\"{label}\", shape=box, style=\"{style}\", fillcolor=\"{fill}\", color=\"{stroke}\"];"
            );
            if let Some(parent) = node.parent {
                let arm = node.arm.map(|arm| format!(" [label=\"{}\"]", dot(arm)));
                let _ = writeln!(text, "    n{parent} -> n{id}{};", arm.unwrap_or_default());
            }
        }
        text + "}\n"
    }

    /// A JSON list of the nodes, with the fields of [`NodeDescription`].
    pub fn to_json(&self) -> String {
        // Names and numbers cannot fail to encode.
        serde_json::to_string_pretty(self).unwrap_or_default()
    }
}

impl fmt::Display for TreeDescription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut depths = Vec::with_capacity(self.len());
        for node in self {
            let depth = node.parent.map_or(0, |parent| depths[parent] + 1);
            depths.push(depth);
            let arm = node.arm.map(|arm| format!("{} => ", one_line(arm))).unwrap_or_default();
            writeln!(f, "{}{arm}{}", "  ".repeat(depth), node.label().join(" "))?;
        }
        Ok(())
    }
}

impl NodeDescription {
    fn shown_status(&self) -> Option<&'static str> {
        (self.status != NodeStatus::Idle).then(|| self.status.word())
    }

    /// The node's name, its keys and its status, each on a line of its own.
    fn label(&self) -> Vec<String> {
        let name = if self.name == self.kind || self.kind.is_empty() {
            self.name.to_string()
        } else {
            format!("{}: {}", self.name, self.kind)
        };
        let limit = self.limit.as_ref().map(|limit| format!("({limit})")).unwrap_or_default();
        let list = |verb, keys: Vec<&str>| {
            (!keys.is_empty()).then(|| format!("({verb} {})", keys.join(", ")))
        };
        let lines = [
            Some(name + &limit),
            list("reads", self.reads().collect()),
            list("writes", self.writes().collect()),
            self.shown_status().map(|word| format!("[{word}]")),
        ];
        lines.into_iter().flatten().map(|line| one_line(&line)).collect()
    }
}

/// Replaces each character that would break a line or control a terminal with a space.
pub(crate) fn one_line(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'), " ")
}

/// Escapes a Mermaid label. Mermaid reads HTML, Markdown, maths, icons and directives there, so most
/// punctuation becomes a character code.
fn mermaid(text: &str) -> String {
    let mut label = String::new();
    let mut previous = ' ';
    for c in one_line(text).chars() {
        let is_plain = !c.is_ascii_punctuation()
            || matches!(c, '(' | ')' | ',')
            || (matches!(c, '_' | '.') && previous.is_alphabetic());
        let _ = if is_plain { write!(label, "{c}") } else { write!(label, "#{};", u32::from(c)) };
        previous = c;
    }
    // An empty label is a syntax error.
    if label.trim().is_empty() { "#32;".into() } else { label }
}

/// Escapes a DOT label, in which Graphviz reads backslash sequences and HTML entities.
fn dot(text: &str) -> String {
    one_line(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
