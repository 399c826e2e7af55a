//! A call: the closure that lends keys to a leaf's ports, ticks it, and stores its result.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::Expr;
use syn::spanned::Spanned;

use super::Expander;
use super::advice::{FOR_A_PORT, with_advice};
use super::expressions::read_wires;
use super::keys::{Need, Visit};
use crate::tokens::{Wording, at, key_digest, name, pick};
use crate::tree::ast::{Call, Key, Node, Output, Source};
use crate::tree::scope::Scope;

/// The pieces of a call that a `for_each` uses too.
pub struct Wired {
    /// The function that makes the leaf.
    pub make: TokenStream,
    pub constants: TokenStream,
    /// Statements that come before any key is borrowed.
    pub first: TokenStream,
    /// Statements that fill `__sockets`.
    pub lend: TokenStream,
}

/// Statements that do `lend`, and leave the leaf's result in `__step`.
pub(super) fn step(call: &Call, lend: &TokenStream) -> TokenStream {
    quote_spanned! {at(call.span())=>
        let mut __sockets = __j::sockets(&__leaf);
        #lend
        let __step = __j::step(__leaf, __sockets, __id, __tick).peel_node_result().__peel_option();
    }
}

pub fn wire(port: &str, key: &Key, writes: bool) -> TokenStream {
    let key = key.stored_name();
    quote!(__j::Wire { port: #port, key: #key, is_item: false, writes: #writes, constant: 0 })
}

/// The digest leaves out white space, which differs between compilers.
fn digest_of(value: &impl ToTokens) -> u32 {
    let text = value.to_token_stream().to_string().replace(char::is_whitespace, "");
    let digest = key_digest(&text);
    (digest ^ (digest >> 24) ^ (digest >> 48)) as u32 & 0xff_ffff
}

/// The wire of a port that is given `expression`, whose value is kept in the key `value`.
fn expression_wire(port: &str, value: &Key, expression: &impl ToTokens) -> TokenStream {
    let (key, digest) = (value.stored_name(), digest_of(expression));
    quote!(__j::Wire { port: #port, key: #key, is_item: false, writes: false, constant: #digest })
}

pub(super) fn constant_wire(port: &str, value: &impl ToTokens) -> TokenStream {
    let digest = digest_of(value);
    quote!(__j::Wire { port: #port, key: "", is_item: false, writes: false, constant: #digest })
}

fn item_wire(port: &str) -> TokenStream {
    quote!(__j::Wire { port: #port, key: "", is_item: true, writes: false, constant: 0 })
}

/// Whether the value may be text that the caller has only borrowed. Its type must need no inference.
fn may_be_borrowed(value: &Expr) -> bool {
    match value {
        Expr::Path(path) => path
            .path
            .get_ident()
            .is_some_and(|name| name.to_string().starts_with(char::is_lowercase)),
        Expr::MethodCall(call) => call.method == "as_str" || call.method == "trim",
        Expr::Field(_) | Expr::Reference(_) => true,
        _ => false,
    }
}

/// Tells the leaf which of its ports read a key that its result is stored over, if any do.
fn stores_over(call: &Call, alias: &Ident) -> TokenStream {
    let ports = Vec::from_iter(call.bindings.iter().filter_map(|binding| match &binding.source {
        Source::Read(key) if call.output.keys().any(|stored| stored.overlaps(key)) => {
            Some(name(&binding.port))
        }
        _ => None,
    }));
    if ports.is_empty() {
        return TokenStream::new();
    }
    quote_spanned! {alias.span()=>
        let mut __leaf = __leaf;
        __j::Leaf::stores_over(__leaf.as_mut(), const { #alias::__META.bits_of(&[#(#ports),*]) });
    }
}

/// The statement that fails a node before it stores over `keys` that have changed.
pub(super) fn require_unchanged(keys: &[&Key]) -> Option<TokenStream> {
    let names = Vec::from_iter(keys.iter().map(ToString::to_string)).join("` or `");
    (!keys.is_empty()).then(|| quote!(__j::require_unchanged(__tick, #names)?;))
}

impl Expander<'_> {
    pub(super) fn call(&mut self, call: &Call) -> TokenStream {
        let wired = self.wired(call, None);
        let (span, constructors) = (at(call.span()), self.scope.constructors());
        let call_with = Ident::new(self.call_with, span);
        let finish = match &call.output {
            output if output.keys().next().is_none() && !matches!(output, Output::Parts(..)) => {
                self.without_key(call)
            }
            output => {
                let store = self.store(output, &format!("`{}` returns", call.name()), &call.name());
                let guard = require_unchanged(&call.overwritten(None, output));
                quote_spanned!(span=> let __value = __step.value()?; #guard #store)
            }
        };
        if let Some(child) = &call.child {
            return self.call_with_child((call, child), wired, &finish);
        }
        let Wired { make, constants, first, lend } = wired;
        let step = step(call, &lend);
        let body = self.scope.with_keys(&quote!(#first #step #finish));
        // An expression may name a Rust variable.
        let capture = call.expressions().next().map(|_| quote!(move));
        quote_spanned! {span=>
            #constructors #call_with(#make(), #constants, #capture |__state, __leaf, __constants, __id, __tick| #body)
        }
    }

    /// The keys are lent only for moments, since the child needs the whole state between those.
    fn call_with_child(
        &mut self,
        (call, child): (&Call, &Node),
        wired: Wired,
        finish: &TokenStream,
    ) -> TokenStream {
        let Wired { make, constants, first, lend } = wired;
        let (span, constructors) = (at(call.span()), self.scope.constructors());
        let (tree, source) = (self.node(child).tokens, super::source::of_tree(child, &self.sites));
        let first =
            self.scope.with_keys(&quote_spanned!(span=> #first __j::Ok::<_, __j::Stop>(__leaf)));
        let lend = self.scope.with_keys(
            &quote_spanned!(span=> let mut __sockets = __ports.sockets(); #lend __work(__sockets)),
        );
        let finish = self.scope.with_keys(finish);
        quote_spanned! {span=> {
            let __leaf = #make();
            let __adopted = #constructors adopt(&__leaf, __j::Labelled::root(|| #source, #tree));
            #constructors call(__leaf, (#constants, __adopted), move |__state, __leaf, (__constants, __adopted), __id, __tick| {
                let __leaf = #first?;
                let __ports = __j::PortsOf::leaf(&__leaf);
                let __step = __j::step_around(__leaf, (&mut *__state, __adopted), (__id, &mut *__tick), |__state, __work| #lend);
                let __step = __step.peel_node_result().__peel_option();
                #finish
            })
        }}
    }

    pub(super) fn wired(&mut self, call: &Call, item: Option<&Ident>) -> Wired {
        let (alias, span, generics) = (self.aliases.of(call), at(call.span()), &call.generics);
        let (mut visits, mut wires, mut constants, mut statements) =
            (Vec::new(), Vec::new(), Vec::new(), TokenStream::new());
        let mut first = stores_over(call, &alias);
        first.extend(self.require_keys(call.expressions()));
        for binding in &call.bindings {
            let port = &binding.port;
            let ports = self.findings.port_type(port);
            let socket = pick(
                &quote!(__sockets),
                &quote_spanned!(ports.span()=> #ports::new(#alias::__PORTS)),
                port,
            );
            match &binding.source {
                Source::Constant(value) => {
                    wires.push(constant_wire(&name(port), value));
                    statements.extend(self.constant(call, port, value, &socket, &mut constants));
                }
                Source::Expression(expression, value) => {
                    wires.push(expression_wire(&name(port), value, &expression.tokens));
                    let (keep, slot) = (
                        self.keep(expression, value, &call.name()),
                        value.slot.map(|it| self.scope.slot(it)),
                    );
                    first.extend(quote_spanned!(span=> if !__j::Leaf::has_started(&*__leaf) || #slot.is_none() #keep));
                    let value_span = at(expression.tokens.span());
                    let lend = self.lend_slot(call, port, value_span, "this value");
                    statements.extend(quote_spanned! {value_span=>
                        if let __j::Some(__value) = &#slot {
                            let __socket = #socket;
                            let __slot = __j::constant(__value, __socket.need()).__open();
                            #lend
                        }
                    });
                }
                Source::Read(key) | Source::Write(key) => {
                    let (mutable, is_item) =
                        (matches!(binding.source, Source::Write(_)), item == Some(&key.root));
                    wires.push(if is_item {
                        item_wire(&name(port))
                    } else {
                        wire(&name(port), key, mutable)
                    });
                    if !is_item {
                        first.extend(self.require_port_key(call, port, key));
                    }
                    visits.push(self.lend(call, port, key, (mutable, is_item), &socket));
                }
            }
        }
        wires.extend(read_wires(call.expressions()));
        wires.extend(call.output.keys().map(|key| wire("", key, true)));
        statements.extend(self.visit(&visits, item));
        let site =
            quote_spanned!(span=> &__j::Site { meta: #alias::__META, wires: &[#(#wires),*] });
        self.sites.insert(call, site);
        let constants = match self.hoisted.is_some() && !constants.is_empty() {
            true => self.once(quote_spanned!(span=> __j::Arc::new((#(#constants,)*)))),
            false => quote_spanned!(span=> (#(#constants,)*)),
        };
        Wired {
            make: quote_spanned!(span=> #alias::into_leaf #generics),
            constants,
            first,
            lend: statements,
        }
    }

    fn lend<'k>(
        &mut self,
        call: &Call,
        port: &'k Ident,
        key: &'k Key,
        (mutable, is_item): (bool, bool),
        socket: &TokenStream,
    ) -> Visit<'k> {
        let (span, what) = (at(key.span()), if is_item { "item" } else { "key" });
        let lend = self.lend_slot(call, port, key.span(), &format!("the {what} `{key}`"));
        let before = quote_spanned!(span=> let __socket = #socket;);
        let visit = Visit::new(
            key,
            &call.name(),
            if is_item { Need::Unchecked } else { Need::Value },
            lend,
        );
        Visit { mutable, port: Some(port), before, ..visit }
    }

    /// A name that is only ever read may be a Rust variable that was meant as a constant, or the whole state.
    fn require_port_key(&mut self, call: &Call, port: &Ident, key: &Key) -> TokenStream {
        let (root, means_state) = (name(&key.root), self.scope.may_mean_the_state(&key.root));
        let ports = self.findings.port_type(port).into_token_stream();
        self.require_key(key, &ports, |state| Wording {
            message: format!(
                "port `{port}` of `{}` is bound to `{key}`, but `{root}` is not a key of `{state}`",
                call.name()
            ),
            label: "a bare name is a field of the state".into(),
            note: if means_state {
                format!(
                    "a node takes single keys, not the whole state: give `{}` a parameter for each field that it uses, and bind those",
                    call.name()
                )
            } else {
                format!(
                    "if `{key}` is a Rust value, write `{port} = {key}`; if it is meant as a key, check its spelling, or add it to `{state}`"
                )
            },
        })
    }

    /// A statement that is an error, in this `wording`, if the state lacks `key`. It is silent if the type `ports` is one.
    pub(super) fn require_key(
        &mut self,
        key: &Key,
        ports: &TokenStream,
        wording: impl FnOnce(&str) -> Wording,
    ) -> TokenStream {
        let root = name(&key.root);
        let Scope::Root(state, _) = self.scope else { return TokenStream::new() };
        if self.vouched.contains(&root) || key.slot.is_some() {
            return TokenStream::new();
        }
        let wording = wording(&state.to_token_stream().to_string().replace([' ', '{', '}'], ""));
        let bound = self.bounds.has_key(
            &format!("{root} is a key"),
            key.span(),
            wording,
            key_digest(&root),
        );
        quote_spanned!(at(key.span())=> let __state = <_ as #bound<#ports>>::pass(__state);)
    }

    fn constant(
        &mut self,
        call: &Call,
        port: &Ident,
        value: &Expr,
        socket: &TokenStream,
        constants: &mut Vec<TokenStream>,
    ) -> TokenStream {
        let span = at(value.span());
        // Its type could not be inferred through `Borrow`.
        if matches!(value, Expr::Path(path) if path.path.is_ident("None")) {
            let (port, node) = (name(port), call.name());
            let wording = Wording {
                message: format!(
                    "port `{port}` of `{node}` needs a value, so it cannot be given `None`"
                ),
                label: "expected a value".into(),
                note: format!("give it a value, or make the port `{port}` an `Option`"),
            };
            let claim = format!("port {port} of {node} is optional");
            let bound = self.bounds.accepts_none(&claim, value.span(), wording);
            return quote_spanned!(span=> { let __socket = #socket; #bound::bind(__socket); });
        }
        let (index, lend) = (
            syn::Index::from(constants.len()),
            self.lend_slot(call, port, value.span(), "this value"),
        );
        constants.push(if may_be_borrowed(value) {
            let port = self.aliases.port(call, port);
            let value = with_advice(value, FOR_A_PORT);
            quote_spanned!(span=> __j::Constant::<_, { #port.is_str }>(#value).__kept())
        } else {
            with_advice(value, FOR_A_PORT)
        });
        quote_spanned! {span=> {
            let __socket = #socket;
            let __slot = __j::constant(&__constants.#index, __socket.need()).__open();
            #lend
        }}
    }

    /// Lends `__slot` to `__socket`.
    fn lend_slot(&mut self, call: &Call, port: &Ident, span: Span, source: &str) -> TokenStream {
        let wording = Wording {
            message: format!("port `{port}` of `{}` takes `{{Port}}`, but {source} is `{{Key}}`", call.name()),
            label: "expected `{Port}`, found `{Key}`".into(),
            note: "bind something else, or change one of the types; a `&T` port takes whatever borrows as `T`, as `String` does as `str`".into(),
        };
        let claim =
            format!("{} fits port {} of {}", source.replace('`', ""), name(port), call.name());
        let bound = self.bounds.fits(&claim, span, wording);
        quote_spanned!(at(span)=> #bound::lend(__slot.value_for(__socket.need()), __socket);)
    }
}
