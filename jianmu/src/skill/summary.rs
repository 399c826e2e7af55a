//! Lists of skills, for a model to read.

use std::fmt;

use serde_json::Value;

use super::SkillSet;

pub(super) fn xml(skills: &SkillSet) -> String {
    if skills.is_empty() {
        return String::new();
    }
    let mut xml = String::from("<skills>\n");
    for skill in skills {
        xml += &format!("  <skill available=\"{}\">\n", skill.is_available());
        element(&mut xml, "name", skill.name());
        let description = Some(skill.description()).filter(|text| !text.is_empty());
        element(&mut xml, "description", description.unwrap_or(skill.name()));
        if let Some(path) = skill.path() {
            element(&mut xml, "location", &path.to_string_lossy());
        }
        element(&mut xml, "source", &skill.source().to_string());
        if skill.is_always() {
            element(&mut xml, "always", "true");
        }
        if let Some(missing) = skill.missing() {
            element(&mut xml, "requires", &missing);
        }
        xml += "  </skill>\n";
    }
    xml + "</skills>"
}

/// Appends one element with its text escaped. That is all the XML which jianmu writes, so it uses no XML
/// crate.
fn element(xml: &mut String, tag: &str, text: &str) {
    xml.extend(["    <", tag, ">"]);
    for c in text.chars() {
        match c {
            '&' => xml.push_str("&amp;"),
            '<' => xml.push_str("&lt;"),
            '>' => xml.push_str("&gt;"),
            '\t' | '\n' => xml.push(c),
            // XML forbids most of these, even as character references.
            c if c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') => {
                xml.extend(c.escape_unicode());
            }
            c => xml.push(c),
        }
    }
    xml.extend(["</", tag, ">\n"]);
}

pub(super) fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

/// A list of skills that displays with one skill to a line. [`SkillSet::routing_summary`] makes it.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct RoutingSummary<'a> {
    skills: &'a SkillSet,
    paths: bool,
    missing: bool,
}

impl<'a> RoutingSummary<'a> {
    pub(super) fn of(skills: &'a SkillSet) -> Self {
        Self { skills, paths: false, missing: false }
    }

    /// Adds `path=` to each skill that has a file.
    pub fn with_paths(self) -> Self {
        Self { paths: true, ..self }
    }

    /// Adds `requires=` to each unavailable skill.
    pub fn with_missing(self) -> Self {
        Self { missing: true, ..self }
    }
}

impl fmt::Display for RoutingSummary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, skill) in self.skills.iter().filter(|skill| !skill.is_manual_only()).enumerate()
        {
            let description = Some(skill.description()).filter(|text| !text.is_empty());
            let mut parts = vec![
                format!("- {}", skill.name()),
                format!("execution={}", skill.execution()),
                format!("orchestration={}", skill.orchestration()),
                format!("description={}", description.unwrap_or("No description")),
                format!("inputs={}", fields(skill.inputs())),
                format!("outputs={}", fields(skill.outputs())),
            ];
            let path = skill.path().filter(|_| self.paths);
            parts.extend(path.map(|path| format!("path={}", path.display())));
            parts.extend(skill.missing().filter(|_| self.missing).map(|m| format!("requires={m}")));
            // Text must not pass for another part, or for another skill's line.
            let parts: Vec<_> = parts.iter().map(|p| one_line(p).replace('|', "\\|")).collect();
            write!(f, "{}{}", if index == 0 { "" } else { "\n" }, parts.join(" | "))?;
        }
        Ok(())
    }
}

fn fields(schema: Option<&Value>) -> String {
    let properties = schema.and_then(|schema| schema["properties"].as_object());
    let mut names: Vec<_> = properties.into_iter().flatten().map(|(name, _)| &**name).collect();
    names.sort_unstable();
    if names.is_empty() { "(none)".into() } else { names.join(", ") }
}
