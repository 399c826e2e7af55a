//! A parsed tree.

mod choice;
mod key;
mod uses;

use proc_macro2::{Ident, Span, TokenStream};
use syn::{Expr, Member, Pat, Path, Type};

pub use self::choice::{Arm, Choice, Keyword, Subject, alternatives, is_on_option};
pub use self::key::{Key, Slot, SlotKind};
pub use self::uses::Use;
use crate::tokens::name;
pub use jianmu_rules::{Composite, Mode};

/// The key that `-> return` writes.
pub const RETURN: &str = "return";

pub struct Tree {
    pub state: Option<Type>,
    /// The `let`s before its root.
    pub lets: Vec<Let>,
    pub root: Node,
}

/// `let name: Type = value;`, with a type or a value or both.
pub struct Let {
    pub ident: Ident,
    pub ty: Option<Type>,
    pub value: Option<Expression>,
}

/// A private key of a subtree.
pub struct Local {
    pub ident: Ident,
    pub ty: Type,
}

/// Rust, in which names stand for keys.
pub struct Expression {
    /// It has `(*__key0)` in the place of the first of `keys`, and so on.
    pub rust: Expr,
    /// `Mode::Read` for a key that stands for its value, and `Mode::Peek` for one that stands for its `Option`.
    pub keys: Vec<(Key, Mode)>,
    /// For a condition: the keys whose presence decides it.
    pub tests: Vec<(Key, Mode)>,
    /// Whether it names a value that is somewhere else, as `urls[0]` does.
    pub is_place: bool,
    /// As it is written.
    pub tokens: TokenStream,
}

/// A count or a duration.
pub enum Amount {
    Fixed(Expr),
    /// `|s| …`
    FromState(Predicate),
}

pub struct Node {
    pub kind: Kind,
    pub span: Span,
    /// From `#[id]`, or empty.
    pub id: String,
    pub doc: String,
    pub shared: Vec<Key>,
    pub marking: Option<Marking>,
    /// The keys that are its own. Each has a slot.
    pub owned: Vec<Key>,
}

/// What a tree says of the effects in a node.
#[derive(Clone, Copy)]
pub enum Marking {
    ReadOnly,
    Idempotent,
}

pub enum Kind {
    Call(Call),
    Composite(Composite, Vec<Node>),
    Decorator(Decorator, Box<Node>),
    Has(Key),
    Check(Predicate),
    Choice(Box<Choice>),
    /// Its body, and then the `match` on the body's failure.
    Catch(Vec<Node>),
    /// Its steps and undos, and for each whether it is an undo.
    Saga(Vec<Node>, Vec<bool>),
    /// `key = value`
    Assign(Key, Box<Expression>),
    /// A `let` in a sequence, until names have been resolved.
    Let(Box<Let>),
    /// The place in a subtree for its caller's child.
    Child,
    ForEach(Box<ForEach>),
    Splice(Box<Expr>),
    /// Stands in for something that has been reported.
    Invalid,
}

pub enum Decorator {
    Invert,
    ForceSuccess,
    ForceFailure,
    Loop(Box<Loop>),
    Timeout(Box<Amount>),
    Deadline(Box<Amount>),
    Shield,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LoopKind {
    Retry,
    Repeat,
    Forever,
    UntilSuccess,
}

impl LoopKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Retry => "retry",
            Self::Repeat => "repeat",
            Self::Forever => "repeat_forever",
            Self::UntilSuccess => "loop_until_success",
        }
    }
}

pub struct Loop {
    pub kind: LoopKind,
    pub count: Option<Amount>,
    pub backoff: Option<Expr>,
    pub abort: Option<Predicate>,
    /// Whether each try of a `retry` is new work.
    pub is_afresh: bool,
}

pub struct Call {
    /// Without generic arguments.
    pub path: Path,
    /// `::<…>`, or empty.
    pub generics: TokenStream,
    pub bindings: Vec<Binding>,
    /// False if a binding was dropped as a mistake.
    pub complete: bool,
    pub output: Output,
    /// What it has in braces.
    pub child: Option<Box<Node>>,
}

impl Call {
    /// The keys of `output` that it reads too, itself or as the body of a `for_each` with this `item`.
    pub fn overwritten<'a>(&self, item: Option<&Ident>, output: &'a Output) -> Vec<&'a Key> {
        let reads = |stored: &&Key| {
            self.bindings.iter().any(|binding| {
                matches!(&binding.source, Source::Read(key) if Some(&key.root) != item && key.overlaps(stored))
            })
        };
        let mut keys = Vec::from_iter(output.keys().filter(reads));
        keys.extend(output.keys().filter(|stored| !reads(stored) && self.computes_with(stored)));
        keys
    }

    /// The expressions that it gives to ports.
    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.bindings.iter().filter_map(|binding| match &binding.source {
            Source::Expression(expression, _) => Some(&**expression),
            _ => None,
        })
    }

    /// Whether one of those reads `key`.
    pub fn computes_with(&self, key: &Key) -> bool {
        self.expressions().flat_map(|it| &it.keys).any(|(read, _)| read.overlaps(key))
    }

    pub fn name(&self) -> String {
        self.path.segments.last().map(|segment| name(&segment.ident)).unwrap_or_default()
    }

    pub fn span(&self) -> Span {
        self.path.segments.last().map_or_else(Span::call_site, |segment| segment.ident.span())
    }
}

pub struct Binding {
    pub port: Ident,
    pub source: Source,
}

pub enum Source {
    Read(Key),
    Write(Key),
    Constant(Box<Expr>),
    /// With the key that holds its value.
    Expression(Box<Expression>, Key),
}

pub enum Output {
    /// No `->`.
    Verdict,
    /// `-> key`, or `-> _`.
    One(Option<Key>),
    /// `-> (a, b)`, or with the fields, `-> User { name: a, age: b }`.
    Parts(Span, Vec<Option<Key>>, Option<Box<Fields>>),
}

/// A struct's pattern, less the keys in it.
pub struct Fields {
    pub path: Path,
    pub members: Vec<Member>,
    /// `..`, or empty.
    pub rest: TokenStream,
}

impl Output {
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        let targets = match self {
            Self::Verdict => &[],
            Self::One(target) => std::slice::from_ref(target),
            Self::Parts(_, targets, _) => targets.as_slice(),
        };
        targets.iter().flatten()
    }
}

/// `|s| …`
pub struct Predicate {
    pub param: Pat,
    pub body: TokenStream,
    /// Each `s.key` in the body.
    pub reads: Vec<Key>,
    /// The keys that it orders, which need a value, and those whose presence decides its result.
    pub tests: Vec<(Key, Mode)>,
    /// Whether the body gives the name `s` to something else too.
    pub is_shadowed: bool,
    /// Where `s` stands without a key after it.
    pub whole_use: Option<Span>,
}

impl Predicate {
    pub(super) fn uses(&self) -> impl Iterator<Item = (&Key, Mode)> {
        let looks = self.reads.iter().map(|key| (key, Mode::Look));
        looks.chain(self.tests.iter().map(|(key, mode)| (key, *mode)))
    }
}

/// What a `for_each` does when an item fails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnFailure {
    Fail,
    Skip,
    Keep,
}

pub struct ForEach {
    pub item: Ident,
    /// In `(name, price) in prices`, the name of each part of the item.
    pub parts: Vec<Option<Ident>>,
    pub list: Key,
    pub limit: Option<Amount>,
    pub on_failure: OnFailure,
    /// From an attribute on its body.
    pub marking: Option<Marking>,
    /// The `#[id]` of a body that is a plain call, if it has one.
    pub call_id: String,
    pub body: Body,
    pub output: Output,
}

/// What a `for_each` runs.
pub enum Body {
    /// One call, which is lent the item.
    Call(Call),
    /// A tree, which has a copy of the item, and the key that its `-> return` writes, if it has any.
    Tree(Box<Node>, Option<Key>),
}

impl ForEach {
    /// The keys that it stores in, and reads too.
    pub fn overwritten(&self) -> Vec<&Key> {
        let mut keys = match &self.body {
            Body::Call(call) => call.overwritten(Some(&self.item), &self.output),
            Body::Tree(body, _) => {
                let uses = body.uses();
                let is_read =
                    |key: &&Key| uses.iter().any(|it| !it.writes() && it.key.overlaps(key));
                let is_written =
                    |key: &Key| uses.iter().any(|it| it.writes() && it.key.overlaps(key));
                self.output.keys().filter(|key| is_read(key) && !is_written(key)).collect()
            }
        };
        keys.extend(self.output.keys().filter(|key| key.overlaps(&self.list)));
        keys
    }

    /// Whether a `bool` or a `Status` from its body decides how an item ends.
    pub fn has_verdict(&self) -> bool {
        matches!(
            (&self.output, &self.body),
            (Output::Verdict, Body::Call(Call { output: Output::Verdict, .. }))
        )
    }
}

impl Node {
    pub fn new(kind: Kind, span: Span) -> Self {
        Self {
            kind,
            span,
            id: String::new(),
            doc: String::new(),
            shared: Vec::new(),
            marking: None,
            owned: Vec::new(),
        }
    }

    /// The function that it calls, if it calls one.
    pub fn call(&self) -> Option<&Call> {
        match &self.kind {
            Kind::Call(call) => Some(call),
            Kind::ForEach(each) => {
                if let Body::Call(call) = &each.body {
                    Some(call)
                } else {
                    None
                }
            }
            _ => None,
        }
    }

    /// Its count or its duration, if it has one.
    pub fn amount(&self) -> Option<&Amount> {
        match &self.kind {
            Kind::Decorator(Decorator::Loop(looping), _) => looping.count.as_ref(),
            Kind::Decorator(Decorator::Timeout(limit) | Decorator::Deadline(limit), _) => {
                Some(limit)
            }
            Kind::ForEach(each) => each.limit.as_ref(),
            _ => None,
        }
    }

    /// Its `|s| …` closures.
    pub fn predicates(&self) -> impl Iterator<Item = &Predicate> {
        let condition = match &self.kind {
            Kind::Check(predicate) => Some(predicate),
            Kind::Decorator(Decorator::Loop(looping), _) => looping.abort.as_ref(),
            _ => None,
        };
        let amount = self.amount().and_then(|amount| match amount {
            Amount::FromState(predicate) => Some(predicate),
            Amount::Fixed(_) => None,
        });
        condition.into_iter().chain(amount)
    }

    /// Its expressions over keys.
    pub fn expressions(&self) -> Vec<&Expression> {
        match &self.kind {
            Kind::Call(call) => call.expressions().collect(),
            Kind::Assign(_, value) => vec![value],
            Kind::Choice(choice) => choice.expressions().collect(),
            _ => Vec::new(),
        }
    }

    /// What a message calls it, if it uses keys.
    pub fn name(&self) -> String {
        match &self.kind {
            Kind::Call(call) => call.name(),
            Kind::Has(_) => "has".into(),
            Kind::Check(_) => "check".into(),
            Kind::Choice(choice) => choice.keyword.name().into(),
            Kind::Assign(key, _) => format!("{key} = …"),
            Kind::Decorator(Decorator::Timeout(_), _) => "timeout".into(),
            Kind::Decorator(Decorator::Deadline(_), _) => "deadline".into(),
            Kind::Decorator(Decorator::Loop(looping), _) if looping.abort.is_none() => {
                looping.kind.name().into()
            }
            Kind::ForEach(_) => "for_each".into(),
            _ => "abort".into(),
        }
    }

    pub fn children(&self) -> Vec<&Node> {
        match &self.kind {
            Kind::Composite(_, children) | Kind::Catch(children) | Kind::Saga(children, _) => {
                children.iter().collect()
            }
            Kind::Call(call) => call.child.as_deref().into_iter().collect(),
            Kind::ForEach(each) => {
                if let Body::Tree(body, _) = &each.body {
                    vec![body]
                } else {
                    Vec::new()
                }
            }
            Kind::Decorator(_, child) => vec![child],
            Kind::Choice(choice) => choice.arms.iter().map(|arm| &arm.node).collect(),
            _ => Vec::new(),
        }
    }

    /// This node and all below it, depth first.
    pub fn descendants(&self) -> Vec<&Node> {
        let (mut found, mut stack) = (Vec::new(), vec![self]);
        while let Some(node) = stack.pop() {
            found.push(node);
            stack.extend(node.children().into_iter().rev());
        }
        found
    }
}
