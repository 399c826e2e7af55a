//! `match`, `if`, `while` and `catch`.

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use syn::parse::{ParseStream, Parser as _};
use syn::spanned::Spanned;
use syn::{BinOp, Expr, Pat, Token, parse_quote};

use super::call::key;
use super::conditions::is_name;
use super::expression::{Bound, Rewriter};
use super::forms::{no_output, refuse};
use super::patterns::{bind_by_reference, bound_names, pattern_and_guard};
use super::{Parser, group};
use crate::tree::ast::{Arm, Choice, Composite, Key, Keyword, Kind, Node, Subject, is_on_option};

/// An arm as it is written.
struct WrittenArm {
    text: String,
    pattern: Pat,
    guard: Option<Expr>,
    node: Node,
}

impl WrittenArm {
    fn new(text: &str, pattern: Pat, node: Node) -> Self {
        Self { text: text.to_owned(), pattern, guard: None, node }
    }

    /// `borrowing` is what the names that its pattern binds would hold, if the pattern stayed as it is.
    fn finish(mut self, borrowing: Bound) -> Arm {
        let (names, mut rewriter) = (bound_names(&self.pattern), Rewriter::default());
        let referred = if borrowing == Bound::Referred {
            bind_by_reference(&mut self.pattern)
        } else {
            names.clone()
        };
        let holds = |name| if referred.contains(name) { borrowing } else { Bound::AsWritten };
        rewriter.bound.extend(names.iter().map(|name| (name.clone(), holds(name))));
        let guard = self.guard.map(|guard| rewriter.value(guard));
        Arm { text: self.text, pattern: self.pattern, names, guard, node: self.node }
    }
}

/// What stands between a keyword and its braces.
enum Head {
    Key(Key),
    Value(Expr),
    Condition(Expr),
}

impl Head {
    /// What a pattern is matched with.
    fn subject(input: ParseStream) -> syn::Result<Self> {
        let ahead = input.fork();
        if key(&ahead).is_ok() && ahead.peek(syn::token::Brace) {
            return key(input).map(Self::Key);
        }
        match Expr::parse_without_eager_brace(input)? {
            Expr::Binary(pair) if matches!(pair.op, BinOp::And(_)) => refuse(
                pair.op.span(),
                "a pattern takes no `&&` here: put a second `if` inside the first",
            ),
            value => Ok(Self::Value(value)),
        }
    }

    /// The head of an `if` or a `while`, and the pattern that leads to its first arm.
    fn test(input: ParseStream, keyword: &str) -> syn::Result<(Self, Pat)> {
        if input.peek(Token![|]) || input.peek(Token![move]) {
            let advice = format!(
                "a condition names its keys directly, with no closure: `{keyword} tries < 3 {{ … }}`"
            );
            return Err(input.error(advice));
        }
        if matches!(Expr::parse_without_eager_brace(&input.fork()), Ok(Expr::Call(call)) if is_name(&call.func, "has"))
        {
            return Err(input.error(format!(
                "`has` is a node; in a condition, write `{keyword} key.is_some() {{ … }}`"
            )));
        }
        if input.parse::<Option<Token![let]>>()?.is_none() {
            return Ok((
                Self::Condition(Expr::parse_without_eager_brace(input)?),
                parse_quote!(true),
            ));
        }
        let pattern = Pat::parse_multi_with_leading_vert(input)?;
        input.parse::<Token![=]>()?;
        Ok((Self::subject(input)?, pattern))
    }

    fn choice(self, keyword: Keyword, arms: Vec<WrittenArm>) -> Kind {
        let patterns = Vec::from_iter(arms.iter().map(|arm| &arm.pattern));
        let (subject, borrowing) = match self {
            Self::Key(key) if is_on_option(patterns.iter().copied()) => {
                (Subject::Key(key), Bound::Borrowed)
            }
            Self::Key(key) if is_on_text(&patterns) => (Subject::Key(key), Bound::AsWritten),
            Self::Key(key) => (Subject::Key(key), Bound::Referred),
            Self::Condition(rust) => {
                (Subject::Condition(Rewriter::default().condition(rust)), Bound::AsWritten)
            }
            Self::Value(rust) => {
                let value = Rewriter::default().subject(rust, &patterns);
                let borrowing = match &value.rust {
                    _ if value.is_place => Bound::Referred,
                    Expr::Tuple(parts)
                        if parts.elems.iter().all(|it| matches!(it, Expr::Reference(_))) =>
                    {
                        Bound::Borrowed
                    }
                    _ => Bound::AsWritten,
                };
                (Subject::Value(value), borrowing)
            }
        };
        let mut arms = Vec::from_iter(arms.into_iter().map(|arm| arm.finish(borrowing)));
        // With another expression, the same pattern may be another arm.
        if let (Keyword::Match, Subject::Value(value)) = (keyword, &subject) {
            arms.iter_mut().for_each(|arm| arm.text = format!("{} in {}", arm.text, value.tokens));
        }
        Kind::Choice(Box::new(Choice { keyword, subject, arms }))
    }
}

/// Whether the patterns match text, so that a `String` is taken as a `&str`.
pub fn is_on_text(patterns: &[&Pat]) -> bool {
    patterns.iter().any(|pattern| match pattern {
        Pat::Lit(literal) => matches!(literal.lit, syn::Lit::Str(_)),
        Pat::Or(or) => is_on_text(&Vec::from_iter(&or.cases)),
        _ => false,
    })
}

impl Parser<'_> {
    pub(super) fn match_form(self, input: ParseStream) -> syn::Result<Kind> {
        let head = Head::subject(input)?;
        let Some(body) = group(input, Delimiter::Brace) else {
            return Err(input.error("`match` takes a key and then its arms: `match topic { Topic::Bill => refund(), … }`"));
        };
        // Without one of its arms, rustc would go on to say that the match is incomplete.
        let kind = self
            .arms(body.stream())
            .map_or(Kind::Invalid, |arms| head.choice(Keyword::Match, arms));
        no_output(kind, "match", input)
    }

    pub(super) fn if_form(self, span: Span, input: ParseStream) -> syn::Result<Kind> {
        let start = input.cursor();
        let (head, pattern) = Head::test(input, "if")?;
        // A deploy knows each arm by the condition, as it knows that of a `match` by its pattern.
        let tokens = std::iter::successors(start.token_tree(), |(_, rest)| rest.token_tree());
        let condition =
            tokens.take_while(|(_, rest)| *rest <= input.cursor()).map(|(token, _)| token);
        let condition = TokenStream::from_iter(condition).to_string().replace(" :: ", "::");
        let then = self.block(input, "if")?;
        let otherwise = match input.parse::<Option<Token![else]>>()? {
            None => Node::new(Kind::Composite(Composite::Sequence, Vec::new()), span),
            Some(_) if input.peek(Token![if]) => self.node(input)?,
            Some(_) => self.block(input, "else")?,
        };
        let arms = vec![
            WrittenArm::new(&format!("then if {condition}"), pattern, then),
            WrittenArm::new(&format!("else if !({condition})"), parse_quote!(_), otherwise),
        ];
        no_output(head.choice(Keyword::If, arms), "if", input)
    }

    pub(super) fn while_form(self, input: ParseStream) -> syn::Result<Kind> {
        let (head, pattern) = Head::test(input, "while")?;
        let arms = vec![WrittenArm::new("", pattern, self.block(input, "while")?)];
        no_output(head.choice(Keyword::While, arms), "while", input)
    }

    fn block(self, input: ParseStream, keyword: &str) -> syn::Result<Node> {
        let block = group(input, Delimiter::Brace).ok_or_else(|| {
            input.error(format!("`{keyword}` takes its node in braces: `{{ work() }}`"))
        })?;
        Ok(self.only_child(block.stream(), block.span(), &format!("`{keyword}` takes one node")))
    }

    pub(super) fn catch_form(self, span: Span, body: &Group) -> syn::Result<Kind> {
        const EXAMPLE: &str =
            "`catch { ship(label), NoCarrier => hold(), failure => apologise(failure) }`";
        let parse = |input: ParseStream| {
            let body = self.node(input)?;
            if input.parse::<Option<Token![,]>>()?.is_none() || input.is_empty() {
                return refuse(
                    span,
                    format!("`catch` takes one node, a comma, and then its arms: {EXAMPLE}"),
                );
            }
            Ok((body, self.arms(input.parse()?)))
        };
        let (body, Some(arms)) = parse.parse2(body.stream())? else { return Ok(Kind::Invalid) };
        for arm in &arms {
            let inside = match &arm.pattern {
                Pat::Ident(whole) => whole.subpat.as_ref().map(|(_, inside)| &**inside),
                other => Some(other),
            };
            if let Some(name) = inside.and_then(|inside| bound_names(inside).pop()) {
                let why = "a store keeps an error's message, but not its fields, so an arm cannot bind one; write `..` \
                    or `_` here, and name the whole failure, as in `failure @ HttpError { .. }`";
                return refuse(name.span(), why);
            }
        }
        let arms = arms.into_iter().map(|arm| arm.finish(Bound::AsWritten)).collect();
        let choice = Choice { keyword: Keyword::Match, subject: Subject::Failure, arms };
        Ok(Kind::Catch(vec![body, Node::new(Kind::Choice(Box::new(choice)), span)]))
    }

    /// Gives `None` if one has been reported.
    fn arms(self, tokens: TokenStream) -> Option<Vec<WrittenArm>> {
        let mut arms = Vec::new();
        let parsed = self.list(tokens, |input| {
            // As in Rust, an arm that ends in braces needs no comma.
            loop {
                let start = input.cursor();
                arms.push(self.arm(input)?);
                let tokens = std::iter::successors(start.token_tree(), |(_, rest)| rest.token_tree());
                let last = tokens.take_while(|(_, rest)| *rest <= input.cursor()).last();
                let has_braces = matches!(last, Some((TokenTree::Group(it), _)) if it.delimiter() == Delimiter::Brace);
                if !has_braces || input.is_empty() || input.peek(Token![,]) || input.peek(Token![;]) {
                    return Ok(());
                }
            }
        });
        parsed.iter().all(Option::is_some).then_some(arms)
    }

    fn arm(self, input: ParseStream) -> syn::Result<WrittenArm> {
        let mut tokens = TokenStream::new();
        while !input.peek(Token![=>]) {
            if input.is_empty() || input.peek(Token![,]) {
                return refuse(tokens.span(), "expected an arm: `pattern => node`");
            }
            tokens.extend([input.parse::<TokenTree>()?]);
        }
        input.parse::<Token![=>]>()?;
        let text = tokens.to_string().replace(" :: ", "::");
        let (pattern, guard) = pattern_and_guard.parse2(tokens)?;
        let node = match group(input, Delimiter::Brace) {
            Some(block) => self.only_child(block.stream(), block.span(), "an arm takes one node"),
            None => self.node(input)?,
        };
        Ok(WrittenArm { text, pattern, guard, node })
    }
}
