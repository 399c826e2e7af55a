//! `node(port: key, &mut key, port = value) -> key`

use proc_macro2::{Delimiter, Group, Ident};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::{LitFloat, Member, Path, PathArguments, Token};

use super::expression::Rewriter;
use super::patterns::is_variable;
use super::{Parser, group, habits};
use crate::errors::Errors;
use crate::tokens::name;
use crate::tree::ast::{Binding, Call, Fields, Key, Output, RETURN, Source};

impl Parser<'_> {
    /// The rest of a call, after its path and arguments.
    pub(super) fn call(
        self,
        mut path: Path,
        arguments: &Group,
        input: ParseStream,
    ) -> syn::Result<Call> {
        let generics = path
            .segments
            .last_mut()
            .map(|last| std::mem::replace(&mut last.arguments, PathArguments::None));
        let parsed = self.list(arguments.stream(), binding);
        if input.peek(Token![.]) || input.peek(Token![?]) {
            let message = "a node is called without `.await`, `?` or a method: the tree waits for an async node, and an `Err` or a `None` fails it; write `node(…) -> key`";
            return Err(input.error(message));
        }
        let complete = parsed.iter().all(Option::is_some);
        let bindings = parsed.into_iter().flatten().collect();
        Ok(Call {
            path,
            generics: generics.to_token_stream(),
            bindings,
            complete,
            output: self.output(input)?,
            child: None,
        })
    }

    pub(super) fn output(self, input: ParseStream) -> syn::Result<Output> {
        if let Some(arrow) = input.parse::<Option<Token![=>]>>()? {
            self.errors
                .push(syn::Error::new_spanned(arrow, "a result is stored with `->`, not `=>`"));
        } else if input.parse::<Option<Token![->]>>()?.is_none() {
            return Ok(Output::Verdict);
        }
        let ahead = input.fork();
        if let Ok(path) = ahead.parse::<Path>()
            && path.segments.last().is_some_and(|last| !is_variable(&last.ident))
            && let Some(fields) = group(&ahead, Delimiter::Brace)
        {
            syn::parse::discouraged::Speculative::advance_to(input, &ahead);
            return Ok(self.fields(path, &fields));
        }
        match group(input, Delimiter::Parenthesis) {
            Some(tuple) => Ok(Output::Parts(
                tuple.span(),
                self.list(tuple.stream(), target).into_iter().map(Option::flatten).collect(),
                None,
            )),
            None => {
                let key = target(input)?;
                if let Some(key) = &key
                    && let Some(advice) = habits::after_result(key, input)
                {
                    return Err(syn::Error::new(key.span(), advice));
                }
                Ok(Output::One(key))
            }
        }
    }

    /// `User { name: key, age, .. }`
    fn fields(self, path: Path, braces: &Group) -> Output {
        let (mut targets, mut fields) =
            (Vec::new(), Fields { path, members: Vec::new(), rest: Default::default() });
        self.list(braces.stream(), |input| {
            if let Some(rest) = input.parse::<Option<Token![..]>>()? {
                fields.rest = rest.into_token_stream();
                return Ok(());
            }
            let member: Member = input.parse()?;
            targets.push(match (&member, input.parse::<Option<Token![:]>>()?) {
                (Member::Named(name), None) => Some(Key::new(name.clone())),
                _ => target(input)?,
            });
            fields.members.push(member);
            Ok(())
        });
        Output::Parts(braces.span(), targets, Some(Box::new(fields)))
    }
}

/// Whether the arguments are those of a call.
pub(super) fn is_call(arguments: &Group) -> bool {
    let errors = Errors::default();
    Parser::new(&errors).list(arguments.stream(), binding);
    errors.count() == 0
}

fn target(input: ParseStream) -> syn::Result<Option<Key>> {
    if input.parse::<Option<Token![_]>>()?.is_some() {
        Ok(None)
    } else if let Some(token) = input.parse::<Option<Token![return]>>()? {
        Ok(Some(Key::new(Ident::new(RETURN, token.span))))
    } else if input.peek(syn::Ident) {
        key(input).map(Some)
    } else {
        Err(input.error("expected the key that takes the result: `-> key`, `-> (a, b)` or `-> _`"))
    }
}

pub(super) fn key(input: ParseStream) -> syn::Result<Key> {
    let root = input.parse().map_err(|error| {
        syn::Error::new(error.span(), "expected a key, which is a field of the state")
    })?;
    let mut key = Key::new(root);
    while input.parse::<Option<Token![.]>>()?.is_some() {
        // Two tuple fields in a row reach us as one number.
        match input.parse::<Option<LitFloat>>()? {
            Some(pair) => {
                for index in pair.to_string().split('.') {
                    let index = index
                        .parse()
                        .map_err(|_| syn::Error::new(pair.span(), "expected a field"))?;
                    key.fields.push(Member::Unnamed(syn::Index { index, span: pair.span() }));
                }
            }
            None => key.fields.push(input.parse()?),
        }
    }
    Ok(key)
}

fn binding(input: ParseStream) -> syn::Result<Binding> {
    let named = input.peek(syn::Ident) && !input.peek2(Token![::]);
    if named && input.peek2(Token![=]) && !input.peek2(Token![==]) {
        let (port, _, value) = (input.parse()?, input.parse::<Token![=]>()?, input.parse()?);
        return Ok(Binding { port, source: Source::Constant(value) });
    }
    let port: Option<Ident> = match named && input.peek2(Token![:]) {
        true => Some((input.parse()?, input.parse::<Token![:]>()?).0),
        false => None,
    };

    let (span, whole) = (input.span(), input.fork());
    let borrow = input.parse::<Option<Token![&]>>()?;
    let mutable = input.parse::<Option<Token![mut]>>()?;
    let start = input.fork();
    let key = key(input).ok().filter(|_| ends_binding(input));
    let Some(key) = key else {
        if let Some(advice) = habits::key_in_expression(&start, port.is_some()) {
            return Err(syn::Error::new(span, advice));
        }
        let expression = whole.parse().ok().filter(|_| mutable.is_none());
        let expression =
            expression.map(|rust| Rewriter::default().value(rust)).filter(|it| !it.keys.is_empty());
        let message = match (&port, expression) {
            (Some(port), Some(expression)) => {
                syn::parse::discouraged::Speculative::advance_to(input, &whole);
                let source = Source::Expression(Box::new(expression), Key::new(port.clone()));
                return Ok(Binding { port: port.clone(), source });
            }
            (Some(port), None) if mutable.is_some() => format!("`&mut` takes a whole key, or a field of one: `{}: &mut key`", name(port)),
            (Some(port), None) => format!("`{0}:` takes a key of the state; to pass a value, write `{0} = …`", name(port)),
            (None, _) => "ports are bound by name: write `port: key` for a key of the state, or `port = value` for a value".into(),
        };
        return Err(syn::Error::new(span, message));
    };
    let source = match (borrow, mutable) {
        (None, None) => Source::Read(key.clone()),
        (Some(_), Some(_)) => Source::Write(key.clone()),
        (Some(_), None) => {
            return Err(syn::Error::new(
                span,
                format!("a key is lent for reading by its name alone: write `{key}`, without `&`"),
            ));
        }
        (None, Some(_)) => {
            return Err(syn::Error::new(
                span,
                format!("to let the node change the key, write `&mut {key}`"),
            ));
        }
    };
    let port = match (port, key.fields.last()) {
        (Some(port), _) => port,
        (None, None) => key.root,
        (None, Some(Member::Named(field))) => field.clone(),
        (None, Some(Member::Unnamed(_))) => {
            return Err(syn::Error::new(
                span,
                format!("say which port gets this key: `port: {key}`"),
            ));
        }
    };
    Ok(Binding { port, source })
}

/// Whether what follows a key is the end of its binding, or the start of the next after a lost comma.
fn ends_binding(input: ParseStream) -> bool {
    input.is_empty()
        || input.peek(Token![,])
        || (input.peek(Ident::peek_any) && !input.peek(Token![as]))
}
