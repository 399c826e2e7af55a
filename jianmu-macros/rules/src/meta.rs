//! What a node exports at compile time, and the checks on one call of it.

use crate::NONE;
use crate::shape::Shape;
use crate::text::{Text, contains, same};

/// A node's contract.
#[derive(Debug)]
pub struct Meta<'a> {
    /// The function's name.
    pub name: &'a str,
    /// Its doc comment.
    pub doc: &'a str,
    /// Its ports, in the order of its parameters.
    pub ports: &'a [PortMeta<'a>],
    /// Whether it is taken to wait on every entry.
    pub is_async: bool,
    /// When it can return `Running`.
    pub can_wait: When,
    /// When it can return `Failure`.
    pub can_fail: When,
    /// Whether it takes a `&Ctx`.
    pub uses_ctx: bool,
    /// Its tree, if it is a subtree.
    pub body: Option<&'a Shape<'a>>,
}

/// In which calls of a node something can happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    /// In none.
    Never,
    /// In those with no `->`, where a `bool` or a `Status` decides.
    ByVerdict,
    /// In all.
    Always,
}

impl When {
    /// In all calls, or in none.
    pub const fn of(can_happen: bool) -> Self {
        if can_happen { Self::Always } else { Self::Never }
    }

    /// Whether it can happen in one call.
    pub const fn applies(self, has_verdict: bool) -> bool {
        matches!((self, has_verdict), (Self::Always, _) | (Self::ByVerdict, true))
    }
}

/// One port's contract.
#[derive(Clone, Copy, Debug)]
pub struct PortMeta<'a> {
    /// The parameter's name.
    pub name: &'a str,
    /// Its position among the node's ports.
    pub position: usize,
    /// Whether it is `&mut`.
    pub mutable: bool,
    /// Whether it accepts an absent key.
    pub optional: bool,
    /// Whether it refers to the key's `Option` itself. If it is `&mut`, it can clear the key.
    pub whole: bool,
    /// Whether an async node holds a copy of it, and writes that back.
    pub held: bool,
    /// Whether that copy takes in what others have written meanwhile, as a chat does.
    pub merges: bool,
    /// Whether it is a chat itself and not a copy, whose tool calls the node answers while it waits.
    pub answers_calls: bool,
    /// Whether it is a tool's `#[bind]` parameter.
    pub bound: bool,
    /// Whether its type is that of a state.
    pub is_state: bool,
    /// Whether its type is `&str`.
    pub is_str: bool,
}

impl PortMeta<'_> {
    /// A required port that reads. It stands for the port of a use that has none.
    pub const PLAIN: Self = Self {
        name: "",
        position: NONE,
        mutable: false,
        optional: false,
        whole: false,
        held: false,
        merges: false,
        answers_calls: false,
        bound: false,
        is_state: false,
        is_str: false,
    };
}

/// What a call gives a port.
#[derive(Clone, Copy, Debug)]
pub enum Binding<'a> {
    /// `port: key`
    Read(&'a str),
    /// `port: &mut key`
    Write(&'a str),
    /// `port = value`
    Constant,
}

const NOT_THE_STATE: &str = "a node cannot take the whole state; give its function a parameter for each key that it uses, as in `fn step(count: &mut u32)`, and call it as `step(&mut count)`";

impl<'a> Meta<'a> {
    /// That of `key = value`.
    pub const ASSIGNMENT: &'static Meta<'static> = &Meta {
        name: "set",
        doc: "",
        ports: &[],
        is_async: false,
        can_wait: When::Never,
        can_fail: When::Never,
        uses_ctx: false,
        body: None,
    };

    /// Whether it is a subtree that takes a child.
    pub const fn takes_child(&self) -> bool {
        matches!(self.body, Some(Shape { opening: Some(_), .. }))
    }

    /// The port of this name. An unknown one accepts anything, since it is reported apart.
    pub const fn port(&self, name: &str) -> PortMeta<'a> {
        let mut ports = self.ports;
        while let [port, rest @ ..] = ports {
            if same(port.name, name) {
                return *port;
            }
            ports = rest;
        }
        PortMeta { optional: true, ..PortMeta::PLAIN }
    }

    /// Whether there is a port of this name.
    pub const fn has(&self, name: &str) -> bool {
        self.port(name).position != NONE
    }

    /// A bit for each of the ports of these names, by its position.
    pub const fn bits_of(&self, mut names: &[&str]) -> u32 {
        let mut bits = 0;
        while let [name, rest @ ..] = names {
            let position = self.port(name).position;
            bits |= if position < 32 { 1 << position } else { 0 };
            names = rest;
        }
        bits
    }

    /// Says what is wrong with giving `binding` to the port `name`, in a call that binds the ports `given`.
    pub const fn misbound(&self, name: &str, binding: Binding<'_>, given: &[&str]) -> Option<Text> {
        let port = self.port(name);
        if port.position == NONE {
            return Some(self.unknown(name, binding, given));
        }
        let start = ["port `", name, "` of `", self.name];
        Some(match (binding, port.mutable) {
            (Binding::Read(key), true) => {
                let text =
                    if port.is_state { Text::of(&[NOT_THE_STATE, "\n"]) } else { Text::EMPTY };
                let right = spelled(&port, binding);
                text.and(&start)
                    .and(&["` is `&mut`, so the call must show that the key `", key])
                    .and(&["` can change: write `", right.as_str(), "`"])
            }
            (Binding::Write(key), false) => Text::of(&start)
                .and(&["` only reads `", key, "`: write `", spelled(&port, binding).as_str()])
                .and(&["`, without `&mut`"]),
            (Binding::Constant, true) => Text::of(&["`", self.name, "` writes its port `", name])
                .and(&["`, so it needs a key, not a constant: write `", name, ": &mut key`"]),
            _ => return None,
        })
    }

    const fn unknown(&self, name: &str, binding: Binding<'_>, given: &[&str]) -> Text {
        let mut text = Text::of(&["`", self.name, "` has no port `", name, "`"]);
        let (mut ports, mut unbound) = (self.ports, 0);
        while let [port, rest @ ..] = ports {
            if !contains(given, port.name) {
                let start = match unbound {
                    0 => "; ports are bound by their names in the function, so write `",
                    _ => " or `",
                };
                text = text.and(&[start, spelled(port, binding).as_str(), "`"]);
                unbound += 1;
            }
            ports = rest;
        }
        if unbound > 0 {
            return self.or_own_function(text, given);
        }
        text.and(&["; remove it, or add a parameter `", name, "` to the function"])
    }

    /// The prelude's nodes all take an agent, and stand in for a function of the same name that is no node.
    const fn or_own_function(&self, text: Text, given: &[&str]) -> Text {
        if !self.has("agent") || contains(given, "agent") {
            return text;
        }
        text.and(&["\nif you mean a function `", self.name, "` of your own, put `#[node]` on that"])
    }

    /// Says which ports are not among `given`; with `binds`, which `#[bind]` parameters.
    ///
    /// It says nothing if a name in `given` is unknown: that is most likely the missing one, misspelt.
    pub const fn missing(&self, given: &[&str], binds: bool) -> Option<Text> {
        if given.len() == self.ports.len() && !binds {
            return None;
        }
        let mut names = given;
        while let [name, rest @ ..] = names {
            if !self.has(name) {
                return None;
            }
            names = rest;
        }
        let (mut text, mut first) = (Text::of(&["`", self.name, "` needs "]), None);
        let mut ports = self.ports;
        while let [port, rest @ ..] = ports {
            if (port.bound || !binds) && !contains(given, port.name) {
                text = text.and(&[if first.is_none() { "`" } else { " and `" }, port.name, "`"]);
                if first.is_none() {
                    first = Some(port);
                }
            }
            ports = rest;
        }
        let Some(first) = first else { return None };
        if binds {
            return Some(text.and(&[
                " from the host: write `",
                self.name,
                "(",
                first.name,
                " = value)`",
            ]));
        }
        text = text.and(&[", which this call leaves out; every port must be bound: add `"]);
        text = text.and(&[spelled(first, Binding::Read("key")).as_str(), "`"]);
        if !first.mutable {
            text = text.and(&[" or `", first.name, " = value`"]);
        }
        if first.is_state {
            text = Text::of(&[NOT_THE_STATE, "\n", text.as_str()]);
        }
        text = self.or_own_function(text, given);
        Some(text)
    }
}

/// The right way to give the key or the value of `binding` to `port`.
const fn spelled(port: &PortMeta<'_>, binding: Binding<'_>) -> Text {
    let borrow = if port.mutable { "&mut " } else { "" };
    match binding {
        Binding::Read(key) | Binding::Write(key) if same(key, port.name) => {
            Text::of(&[borrow, key])
        }
        Binding::Read(key) | Binding::Write(key) => Text::of(&[port.name, ": ", borrow, key]),
        Binding::Constant => Text::of(&[port.name, " = …"]),
    }
}
