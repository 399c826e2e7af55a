//! `if`, `while`, `catch` and `saga`.

use jianmu_rules::spelling::suggest;

use super::{Parser, Words};
use crate::core::failure::FailureKind;
use crate::skill::tree::ast::{Composite, Condition, NodeKind, YamlNode};
use crate::skill::tree::scalars;
use crate::skill::tree::yaml::{Data, MapEntry, Yaml};

/// What a case of a `catch` can take.
const KINDS: [(&str, FailureKind); 6] = [
    ("condition", FailureKind::Condition),
    ("error", FailureKind::Error),
    ("absent", FailureKind::Absent),
    ("conflict", FailureKind::Conflict),
    ("timed_out", FailureKind::TimedOut),
    ("round_limit", FailureKind::RoundLimit),
];

impl Parser<'_> {
    fn condition(&mut self, words: Words<'_>) -> Option<Condition> {
        let key = self.value(words.head, scalars::key);
        let comparison = match (words.get("is"), words.get("is_not")) {
            (None, None) => None,
            (Some(value), None) => Some((self.value(value, scalars::compared)?, true)),
            (None, Some(value)) => Some((self.value(value, scalars::compared)?, false)),
            (Some(_), Some(second)) => {
                return self
                    .refuse(second.line, || "a condition has one of `is` and `is_not`".into());
            }
        };
        Some(Condition { key: key?, comparison })
    }

    fn required_step(&mut self, words: Words<'_>, word: &str) -> Option<YamlNode> {
        let entry = self.required(words, word)?;
        self.step(&entry.value)
    }

    pub(super) fn if_form(&mut self, words: Words<'_>) -> Option<NodeKind> {
        let (condition, then) = (self.condition(words), self.required_step(words, "then"));
        let otherwise = match words.get("else") {
            Some(entry) => self.step(&entry.value)?,
            None => {
                YamlNode::new(NodeKind::Composite(Composite::Sequence, Vec::new()), words.head.line)
            }
        };
        Some(NodeKind::If(condition?, vec![then?, otherwise]))
    }

    pub(super) fn while_form(&mut self, words: Words<'_>) -> Option<NodeKind> {
        let (condition, body) = (self.condition(words), self.required_step(words, "do"));
        Some(NodeKind::While(condition?, Box::new(body?)))
    }

    pub(super) fn catch(&mut self, words: Words<'_>) -> Option<NodeKind> {
        let (body, line) = (self.step(&words.head.value), words.head.line);
        let mut arms = match words.get("cases").map(|cases| (cases, &cases.value.data)) {
            Some((_, Data::Map(cases))) => {
                Vec::from_iter(cases.iter().filter_map(|case| self.case(case)))
            }
            Some((cases, _)) => {
                return self.refuse(cases.line, || {
                    "`cases` needs a map from each kind of failure to its node".into()
                });
            }
            None if words.get("else").is_some() => Vec::new(),
            None => {
                return self.refuse(line, || {
                    "`catch` needs `cases:` or `else:` beside it, at the same indentation".into()
                });
            }
        };
        arms.extend(words.get("else").and_then(|entry| Some((None, self.step(&entry.value)?))));
        if let Some(key) = self.optional(words, "to", scalars::key) {
            let keeping = |(kind, arm): (_, YamlNode)| {
                let (line, keep) =
                    (arm.line, YamlNode::new(NodeKind::KeepFailure(key.clone()), line));
                (
                    kind,
                    YamlNode::new(NodeKind::Composite(Composite::Sequence, vec![keep, arm]), line),
                )
            };
            arms = arms.into_iter().map(keeping).collect();
        }
        Some(NodeKind::Catch(vec![body?, YamlNode::new(NodeKind::OnFailure(arms), line)]))
    }

    fn case(
        &mut self,
        MapEntry { name, line, value }: &MapEntry,
    ) -> Option<(Option<FailureKind>, YamlNode)> {
        let Some(&(_, kind)) = KINDS.iter().find(|(word, _)| word == name) else {
            let advice = || suggest(name, KINDS.iter().map(|(word, _)| *word), "kinds");
            return self
                .refuse(*line, || format!("`{name:.128}` is no kind of failure; {}", advice()));
        };
        Some((Some(kind), self.step(value)?))
    }

    pub(super) fn saga(&mut self, words: Words<'_>) -> Option<NodeKind> {
        let Data::List(items) = &words.head.value.data else {
            return self.refuse(words.head.line, || {
                "`saga` needs a list of steps, each after a `-`".into()
            });
        };
        let (mut children, mut are_undos) = (Vec::new(), Vec::new());
        for item in items {
            let (step, undo) = take_undo(item);
            let nodes = [(false, self.step(&step)), (true, undo.and_then(|undo| self.step(&undo)))];
            for (is_undo, node) in
                nodes.into_iter().filter_map(|(is_undo, node)| Some((is_undo, node?)))
            {
                children.push(node);
                are_undos.push(is_undo);
            }
        }
        Some(NodeKind::Saga(children, are_undos))
    }
}

/// A step of a saga less the `undo` beside it, and that undo.
fn take_undo(step: &Yaml) -> (Yaml, Option<Yaml>) {
    let mut step = step.clone();
    let undo = match &mut step.data {
        Data::Map(entries) if entries.len() > 1 => entries
            .iter()
            .position(|entry| entry.name == "undo")
            .map(|index| entries.remove(index).value),
        _ => None,
    };
    (step, undo)
}
