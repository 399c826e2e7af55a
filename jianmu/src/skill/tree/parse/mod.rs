//! Reads a `tree.yaml`. A mistake is noted and the reading goes on, so that all are reported.

mod control;

use serde_json::Value;

use super::ast::{Call, Composite, Decorator, NodeKind, YamlNode};
pub(crate) use super::mistake::Mistake;
use super::mistake::{Mistakes, not_a_node};
use super::scalars::{self, MAX_NAME};
use super::yaml::{self, Data, MapEntry, Yaml};
use jianmu_rules::spelling::{near_miss, suggest};

const MAX_NODES: usize = 10_000;

/// The forms other than composites, and the words that may stand beside each.
const FORMS: [(&str, &[&str]); 17] = [
    ("invert", &[]),
    ("force_success", &[]),
    ("force_failure", &[]),
    ("repeat_forever", &[]),
    ("retry", &["do", "backoff", "afresh"]),
    ("repeat", &["do"]),
    ("loop_until_success", &["do"]),
    ("timeout", &["do"]),
    ("deadline", &["do"]),
    ("shield", &[]),
    ("has", &[]),
    ("if", &["is", "is_not", "then", "else"]),
    ("while", &["is", "is_not", "do"]),
    ("catch", &["cases", "else", "to"]),
    ("saga", &[]),
    ("match", &["cases", "else"]),
    ("for_each", &["as", "do", "limit", "skip_failed", "to"]),
];

/// Words of the format that may also be names of nodes. If the host has registered such a node, the word
/// calls it.
const YIELDING_WORDS: [&str; 8] =
    ["catch", "if", "is", "is_not", "saga", "shield", "then", "while"];

fn forms() -> impl Iterator<Item = &'static str> + Clone {
    Composite::ALL.iter().map(|(name, _)| *name).chain(FORMS.iter().map(|(name, _)| *name))
}

fn options() -> impl Iterator<Item = &'static str> {
    FORMS.iter().flat_map(|(_, words)| words.iter().copied()).chain(["id", "shared", "version"])
}

fn composite(word: &str) -> Option<Composite> {
    Composite::ALL.iter().find(|(name, _)| *name == word).map(|(_, composite)| *composite)
}

/// The other words that may be in the same map as the word `head`.
fn words_beside(head: &str) -> &'static [&'static str] {
    match composite(head) {
        Some(Composite::Sequence | Composite::Selector) => &[],
        Some(_) => &["shared"],
        None => FORMS.iter().find(|(name, _)| *name == head).map_or(&["to"], |(_, words)| words),
    }
}

/// Parses `text`. `known` has the names of the nodes that can be called.
pub(crate) fn parse(text: &str, known: &[&str]) -> Result<YamlNode, Vec<Mistake>> {
    let mut root = yaml::read(text).map_err(|mistake| vec![mistake])?;
    let mut parser = Parser { known, ..Parser::default() };
    if let Data::Map(entries) = &mut root.data
        && let Some(index) = entries.iter().position(|entry| entry.name == "version")
        && parser.value(&entries.remove(index), scalars::version).is_none()
    {
        // The rest may be right in its own version.
        return Err(parser.mistakes.finish());
    }
    let step = parser.step(&root);
    if parser.nodes > MAX_NODES {
        let message = format!("the tree has more than {MAX_NODES} nodes, which is the limit");
        return Err(vec![Mistake { line: root.line, message }]);
    }
    match step {
        Some(step) if parser.mistakes.count == 0 => Ok(step),
        _ => Err(parser.mistakes.finish()),
    }
}

/// The YAML map of one node. `head` is the entry that says which node it is.
#[derive(Clone, Copy)]
struct Words<'a> {
    head: &'a MapEntry,
    all: &'a [MapEntry],
}

impl<'a> Words<'a> {
    fn get(self, word: &str) -> Option<&'a MapEntry> {
        self.all.iter().find(|entry| entry.name.eq_ignore_ascii_case(word))
    }
}

/// Each method gives `None` for something that it cannot read, once it has noted the mistake.
#[derive(Default)]
struct Parser<'k> {
    known: &'k [&'k str],
    mistakes: Mistakes,
    nodes: usize,
}

impl Parser<'_> {
    fn refuse<T>(&mut self, line: u64, message: impl FnOnce() -> String) -> Option<T> {
        self.mistakes.add(line, message);
        None
    }

    fn value<T>(&mut self, entry: &MapEntry, read: fn(&Yaml) -> Result<T, String>) -> Option<T> {
        match read(&entry.value) {
            Ok(value) => Some(value),
            Err(why) => self.refuse(entry.line, || format!("`{}` {why}", entry.name)),
        }
    }

    fn optional<T>(
        &mut self,
        words: Words<'_>,
        word: &str,
        read: fn(&Yaml) -> Result<T, String>,
    ) -> Option<T> {
        self.value(words.get(word)?, read)
    }

    fn required<'a>(&mut self, words: Words<'a>, word: &str) -> Option<&'a MapEntry> {
        let MapEntry { name, line, .. } = words.head;
        words.get(word).or_else(|| {
            self.refuse(*line, || {
                format!("`{name}` needs `{word}:` beside it, at the same indentation")
            })
        })
    }

    fn step(&mut self, yaml: &Yaml) -> Option<YamlNode> {
        self.nodes += 1;
        match &yaml.data {
            _ if self.nodes > MAX_NODES => None,
            Data::Map(entries) => self.map(entries, yaml.line),
            Data::Scalar(Value::String(name)) => {
                let value = Yaml { line: yaml.line, data: Data::Scalar(Value::Null) };
                self.map(&[MapEntry { name: name.clone(), line: yaml.line, value }], yaml.line)
            }
            Data::List(_) => self.refuse(yaml.line, || {
                "one node belongs here, not a list; put the list under `sequence:`".into()
            }),
            Data::Scalar(_) => self.refuse(yaml.line, || {
                "a node belongs here, such as `sequence:` or the name of a node to call".into()
            }),
        }
    }

    fn is_word(&self, entry: &MapEntry, word: &str) -> bool {
        entry.name.eq_ignore_ascii_case(word)
            && !(YIELDING_WORDS.contains(&word) && self.known.contains(&entry.name.as_str()))
    }

    fn map(&mut self, all: &[MapEntry], line: u64) -> Option<YamlNode> {
        let is_form = |entry: &&MapEntry| forms().any(|word| self.is_word(entry, word));
        let is_call = |entry: &&MapEntry| !options().any(|word| self.is_word(entry, word));
        let Some(head) = all.iter().find(is_form).or_else(|| all.iter().find(is_call)) else {
            return self.refuse(line, || {
                "this names no node; add a form such as `sequence:`, or a node to call".into()
            });
        };
        let word = if is_form(&head) { head.name.to_ascii_lowercase() } else { String::new() };
        let words = Words { head, all };
        self.check_spelling(words, words_beside(&word));
        let id = self.optional(words, "id", scalars::id);
        let shared = self.optional(words, "shared", scalars::keys).unwrap_or_default();
        Some(YamlNode { form: self.form(&word, words)?, id, line: head.line, shared })
    }

    /// Notes each word of a node's map that is in the wrong letter case, or does not belong there.
    fn check_spelling(&mut self, words: Words<'_>, beside: &'static [&'static str]) {
        let (head, allowed) = (&words.head.name, beside.iter().copied().chain(["id"]));
        for entry @ MapEntry { name, line, .. } in words.all {
            let own = forms().chain(options()).find(|word| self.is_word(entry, word));
            if let Some(word) = own.filter(|word| word != name) {
                self.mistakes.add(*line, || {
                    format!("the format's words are in lower case: write `{word}`, not `{name}`")
                });
            } else if name != head && !allowed.clone().any(|word| word == name) {
                self.mistakes.add(*line, || {
                    let advice = match near_miss(head, forms()).filter(|form| words_beside(form).contains(&name.as_str())) {
                        Some(form) if form != head => format!("did you mean `{form}`?"),
                        _ => suggest(name, allowed.clone(), "words that can"),
                    };
                    format!("`{name:.128}` cannot stand beside `{head:.128}`: a port is indented under its node, and another node needs its own `-`; {advice}")
                });
            }
        }
    }

    fn form(&mut self, word: &str, words: Words<'_>) -> Option<NodeKind> {
        let head = words.head;
        if let Some(composite) = composite(word) {
            let Data::List(items) = &head.value.data else {
                return self.refuse(head.line, || {
                    format!("`{word}` needs a list of nodes, each after a `-`")
                });
            };
            return Some(NodeKind::Composite(
                composite,
                items.iter().filter_map(|item| self.step(item)).collect(),
            ));
        }
        let decorator = match word {
            "has" => return self.value(head, scalars::key).map(NodeKind::Has),
            "match" => return self.switch(words),
            "for_each" => return self.for_each(words),
            "if" => return self.if_form(words),
            "while" => return self.while_form(words),
            "catch" => return self.catch(words),
            "saga" => return self.saga(words),
            "shield" => Some(Decorator::Shield),
            "invert" => Some(Decorator::Invert),
            "force_success" => Some(Decorator::ForceSuccess),
            "force_failure" => Some(Decorator::ForceFailure),
            "repeat_forever" => Some(Decorator::RepeatForever),
            "retry" => {
                let backoff = self.optional(words, "backoff", scalars::duration);
                let is_afresh = self.optional(words, "afresh", scalars::flag).unwrap_or(false);
                let attempts = self.value(head, scalars::count);
                attempts.map(|attempts| Decorator::Retry { attempts, backoff, is_afresh })
            }
            "repeat" => self.value(head, scalars::count).map(Decorator::Repeat),
            "loop_until_success" => {
                self.value(head, scalars::count).map(Decorator::LoopUntilSuccess)
            }
            "timeout" => self.value(head, scalars::duration).map(Decorator::Timeout),
            "deadline" => self.value(head, scalars::duration).map(Decorator::Deadline),
            _ => return self.call(words).map(NodeKind::Call),
        };
        let child =
            if words_beside(word).contains(&"do") { self.required(words, "do")? } else { head };
        let child = self.step(&child.value)?;
        Some(NodeKind::Decorator(decorator?, Box::new(child)))
    }

    fn switch(&mut self, words: Words<'_>) -> Option<NodeKind> {
        let key = self.value(words.head, scalars::key);
        let otherwise = words.get("else").and_then(|entry| self.step(&entry.value)).map(Box::new);
        let cases = self.required(words, "cases")?;
        let Data::Map(cases) = &cases.value.data else {
            return self
                .refuse(cases.line, || "`cases` needs a map from each value to its node".into());
        };
        let cases = cases
            .iter()
            .filter_map(|case| Some((case.name.clone(), self.step(&case.value)?)))
            .collect();
        Some(NodeKind::Match { key: key?, cases, otherwise })
    }

    fn for_each(&mut self, words: Words<'_>) -> Option<NodeKind> {
        let list = self.value(words.head, scalars::key);
        let item = self.required(words, "as").and_then(|entry| self.value(entry, scalars::item));
        let limit = self.optional(words, "limit", scalars::limit);
        let skip_failed = self.optional(words, "skip_failed", scalars::flag).unwrap_or(false);
        let to = self.optional(words, "to", scalars::key);
        let body = self.required(words, "do")?;
        match self.step(&body.value)? {
            YamlNode { form: NodeKind::Call(body @ Call { to: None, .. }), id: None, .. } => {
                Some(NodeKind::ForEach { list: list?, item: item?, limit, skip_failed, body, to })
            }
            YamlNode { form: NodeKind::Call(_), line, .. } => self.refuse(line, || {
                "`to` and `id` belong beside the `for_each`, not inside its `do`".into()
            }),
            YamlNode { line, .. } => {
                self.refuse(line, || "the `do` of a `for_each` is one call of a node".into())
            }
        }
    }

    fn call(&mut self, words: Words<'_>) -> Option<Call> {
        let MapEntry { name, line, value } = words.head;
        if name.len() > MAX_NAME {
            return self.refuse(*line, || format!("a node's name has at most {MAX_NAME} bytes"));
        }
        let to = self.optional(words, "to", scalars::key);
        let entries = match &value.data {
            Data::Map(entries) => &entries[..],
            Data::Scalar(Value::Null) => &[],
            _ => {
                let known = self.known;
                let is_known = known.contains(&name.as_str());
                return self.refuse(*line, || {
                    match near_miss(name, forms()).filter(|_| !is_known) {
                        Some(form) => format!("`{name}` is not a form; did you mean `{form}`?"),
                        None if !is_known => not_a_node(name, known.iter().copied()),
                        None => {
                            format!(
                                "`{name}` needs its ports by name, as in `{name}: {{port: $key}}`"
                            )
                        }
                    }
                });
            }
        };
        let mut call =
            Call { name: name.clone(), ports: Vec::new(), to, line: *line, port_lines: Vec::new() };
        for MapEntry { name: port, line, value } in entries {
            match scalars::source(value) {
                _ if port.len() > MAX_NAME => {
                    self.mistakes
                        .add(*line, || format!("a port's name has at most {MAX_NAME} bytes"));
                }
                Ok(source) => {
                    call.ports.push((port.clone(), source));
                    call.port_lines.push(*line);
                }
                Err(why) => self.mistakes.add(*line, || format!("port `{port}` of `{name}` {why}")),
            }
        }
        Some(call)
    }
}
