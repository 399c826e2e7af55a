//! Which keys a node touches, and how.

use proc_macro2::Ident;

use super::{Call, Key, Kind, Mode, Node, Predicate, Source, Subject};

/// One node's use of one key.
#[derive(Clone, Copy)]
pub struct Use<'a> {
    pub key: &'a Key,
    pub mode: Mode,
    pub node: &'a Node,
    pub port: Option<(&'a Call, &'a Ident)>,
    /// Whether it is a name in an expression, which may have been meant as a Rust variable.
    pub is_in_expression: bool,
}

impl Use<'_> {
    pub fn writes(&self) -> bool {
        self.mode.writes()
    }
}

impl Node {
    /// The keys that it touches itself: reads, then stores. The item that a `for_each` lends to a call is not a key.
    pub fn own_uses(&self) -> Vec<Use<'_>> {
        let plain = |key, mode| Use { key, mode, node: self, port: None, is_in_expression: false };
        let mut uses = Vec::from_iter(self.call().into_iter().flat_map(|call| {
            call.bindings.iter().filter_map(move |binding| {
                let (key, mode) = match &binding.source {
                    Source::Read(key) => (key, Mode::Read),
                    Source::Write(key) => (key, Mode::Hold),
                    Source::Constant(_) | Source::Expression(..) => return None,
                };
                Some(Use { port: Some((call, &binding.port)), ..plain(key, mode) })
            })
        }));
        match &self.kind {
            Kind::ForEach(each) => {
                uses.retain(|used| used.key.root != each.item);
                uses.push(plain(&each.list, Mode::Read));
            }
            Kind::Has(key) => uses.push(plain(key, Mode::TestIsSet)),
            Kind::Choice(choice) => {
                if let Subject::Key(key) = &choice.subject {
                    uses.push(plain(
                        key,
                        if choice.is_on_option() { Mode::MatchOption } else { Mode::Read },
                    ));
                }
            }
            _ => {}
        }
        uses.extend(
            self.predicates().flat_map(Predicate::uses).map(|(key, mode)| plain(key, mode)),
        );
        let named = self.expressions().into_iter().flat_map(|it| it.keys.iter().chain(&it.tests));
        uses.extend(named.map(|(key, mode)| Use { is_in_expression: true, ..plain(key, *mode) }));
        let stores = match &self.kind {
            Kind::Call(call) => call.output.keys().collect(),
            Kind::ForEach(each) => each.output.keys().collect(),
            Kind::Assign(key, _) => vec![key],
            _ => Vec::new(),
        };
        uses.extend(stores.into_iter().map(|key| plain(key, Mode::Store)));
        uses
    }

    /// The keys that it and all below it touch.
    pub fn uses(&self) -> Vec<Use<'_>> {
        self.descendants().into_iter().flat_map(Node::own_uses).collect()
    }
}
