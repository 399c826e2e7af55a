//! `match`, `if`, `while`, and the arms of a `catch`: each has a closure that gives the index of an arm.

use std::collections::BTreeMap;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::Pat;
use syn::spanned::Spanned;

use super::call::wire;
use super::expressions::read_wires;
use super::keys::{Need, Visit, absent};
use super::{Built, Expander};
use crate::tokens::at;
use crate::tree::ast::{Arm, Choice, Key, Keyword, Node, SlotKind, Subject, Use};
use crate::tree::parse::{is_on_text, is_variable};

impl Expander<'_> {
    pub(super) fn choice(&mut self, choice: &Choice, node: &Node) -> Built {
        let (span, constructors, kind) =
            (at(node.span), self.scope.constructors(), choice.keyword.name());
        let (first, mut wires, mut patterns) =
            (self.require_keys(choice.expressions()), read_wires(choice.expressions()), Vec::new());
        let choose = match &choice.subject {
            Subject::Key(key) => {
                wires.insert(0, wire("", key, false));
                self.choose_by_key(choice, key)
            }
            Subject::Value(value) => {
                let (keys, rust, arms) =
                    (self.borrow_keys(value, kind), &value.rust, self.arms(choice));
                quote_spanned!(at(value.tokens.span())=> #keys let __arm = match #rust { #arms }; __j::Ok(__arm))
            }
            Subject::Condition(condition) => {
                let (keys, rust) = (self.borrow_keys(condition, kind), &condition.rust);
                quote_spanned!(at(condition.tokens.span())=> #keys let __holds: ::core::primitive::bool = #rust; __j::Ok(if __holds { 0 } else { 1 }))
            }
            Subject::Failure => self.choose_by_failure(choice, &mut patterns),
        };
        let reads_failure =
            matches!(choice.subject, Subject::Failure) && choice.arms.iter().any(reads_failure);
        let info = quote!(&__j::Choice { kind: #kind, wires: &[#(#wires),*], reads_failure: #reads_failure });
        let choose = self.scope.with_keys(&quote!(#first #choose));
        let (form, arms, digester) = match (choice.keyword, &choice.arms[..]) {
            (Keyword::While, [body]) => {
                (quote!(While), self.node(&body.node), self.key_digester(node, node.uses()))
            }
            _ => (quote!(Switch), self.children(&node.children()), TokenStream::new()),
        };
        // The closure comes first, since it settles the types of the bindings.
        let built = arms.wrap(|arms| {
            quote_spanned!(span=> { let __choose = #constructors chooser(move |__state, __tick| #choose); __j::#form::new(#info, __choose, #arms, #digester) })
        });
        match choice.subject {
            Subject::Failure => {
                built.wrap(|arms| quote!(__j::Handling::new(&[#(#patterns),*], #arms)))
            }
            _ => built,
        }
    }

    /// A closure that gives the digest of any key of these `uses` that `node` does not own.
    pub(super) fn key_digester(&mut self, node: &Node, uses: Vec<Use<'_>>) -> TokenStream {
        let owned = Vec::from_iter(node.descendants().into_iter().flat_map(|it| &it.owned));
        let is_owned = |key: &Key| owned.iter().any(|it| it.slot == key.slot);
        let mut keys = BTreeMap::new();
        for used in uses.into_iter().filter(|used| !is_owned(used.key)) {
            keys.entry(used.key.stored_name()).or_insert(used.key);
        }
        let tests = TokenStream::from_iter(keys.into_iter().map(|(name, key)| {
            let digest = quote!(__digest = __j::Digestible(__slot.value().get()).__identity(););
            let visit = self.visit(&[Visit::new(key, "while", Need::Unchecked, digest)], None);
            quote!(if __name == #name { __digest = __j::Some(0); #visit })
        }));
        let body = self.scope.with_keys(&quote! {
            #[allow(unused_mut, unused_assignments)]
            let mut __digest = __j::None;
            #tests
            __digest
        });
        let constructors = self.scope.constructors();
        quote!(#constructors key_digester(|__state, __name| #body))
    }

    fn choose_by_key(&mut self, choice: &Choice, key: &Key) -> TokenStream {
        let (span, on_option, absent) = (at(key.span()), choice.is_on_option(), absent(key));
        let required = quote_spanned!(span=> match __slot.value().get() { __j::Some(__value) => __value, __j::None => return #absent });
        let value = if on_option {
            quote_spanned!(span=> __slot.value().get())
        } else if is_on_text(&Vec::from_iter(choice.arms.iter().map(|arm| &arm.pattern))) {
            quote_spanned!(span=> ::core::convert::AsRef::<::core::primitive::str>::as_ref(#required))
        } else {
            quote_spanned!(span=> *(#required))
        };
        let arms = self.arms(choice);
        let choose = quote_spanned!(span=> return __j::Ok(match #value { #arms }););
        let need = if on_option { Need::Parents } else { Need::Value };
        let visit = self.visit(&[Visit::new(key, choice.keyword.name(), need, choose)], None);
        quote_spanned!(span=> #visit #[allow(unreachable_code)] #absent)
    }

    /// The arms of a Rust `match`, each of which keeps its bindings and gives its index.
    fn arms(&mut self, choice: &Choice) -> TokenStream {
        let mut arms = TokenStream::new();
        for (index, arm) in choice.arms.iter().enumerate() {
            let (pattern, guard, bindings) =
                (&arm.pattern, self.guard(arm).into_iter(), self.keep_bindings(arm));
            // A name that goes on meaning its key is used by the arm's nodes.
            let is_key =
                matches!(&choice.subject, Subject::Key(key) if arm.names.contains(&key.root));
            let allow = is_key.then(|| quote!(#[allow(unused_variables)]));
            arms.extend(quote!(#allow #pattern #(if #guard)* => { #bindings #index }));
        }
        // After a last arm of another origin, rustc suggests no edit, which would be misplaced.
        let guard = (choice.keyword != Keyword::While)
            .then(|| quote_spanned!(Span::mixed_site()=> if false));
        arms.extend(
            quote_spanned!(Span::mixed_site()=> #[allow(unreachable_patterns)] _ #guard => 1,),
        );
        arms
    }

    fn guard(&mut self, arm: &Arm) -> Option<TokenStream> {
        let guard = arm.guard.as_ref()?;
        let (keys, rust) = (self.borrow_keys(guard, "match"), &guard.rust);
        Some(
            quote_spanned!(at(guard.tokens.span())=> { #keys let __holds: ::core::primitive::bool = #rust; __holds }),
        )
    }

    fn keep_bindings(&self, arm: &Arm) -> TokenStream {
        let keep = |key: &Key| {
            let (name, slot) = (&key.root, key.slot.map(|slot| self.scope.slot(slot)));
            quote_spanned!(at(key.span())=> __j::Computed(#name).__keep(&mut #slot);)
        };
        bindings(arm).map(keep).collect()
    }

    /// Adds each `ErrorPattern` of the arms to `patterns`.
    fn choose_by_failure(
        &mut self,
        choice: &Choice,
        patterns: &mut Vec<TokenStream>,
    ) -> TokenStream {
        let mut statements = TokenStream::new();
        for (index, arm) in choice.arms.iter().enumerate() {
            let (fits, bindings) = (failure_test(&arm.pattern, patterns), self.keep_bindings(arm));
            let failure = arm.names.first().filter(|_| reads_failure(arm)).into_iter();
            let guard = self.guard(arm).unwrap_or_else(|| quote!(true));
            statements.extend(quote!(if #fits {
                #(#[allow(unused_variables)] let #failure = __j::failure(__tick);)*
                let __is_chosen = #guard;
                if __is_chosen {
                    #bindings
                    return __j::Ok(#index);
                }
            }));
        }
        quote!(#statements __j::Err(__j::Stop::FailedInside))
    }
}

/// The names of its pattern that its nodes use.
fn bindings(arm: &Arm) -> impl Iterator<Item = &Key> {
    arm.node.owned.iter().filter(|key| key.has_slot(SlotKind::Binding))
}

fn reads_failure(arm: &Arm) -> bool {
    !arm.names.is_empty() && (arm.guard.is_some() || bindings(arm).next().is_some())
}

/// A `bool` expression: whether the run's latest failure fits the pattern of an arm of a `catch`.
fn failure_test(pattern: &Pat, patterns: &mut Vec<TokenStream>) -> TokenStream {
    let span = at(pattern.span());
    let owner = match pattern {
        Pat::Path(path) => path.path.segments.iter().rev().nth(1).map(|segment| &segment.ident),
        _ => None,
    };
    let fits = match pattern {
        Pat::Wild(_) => return quote!(true),
        Pat::Paren(inner) => return failure_test(&inner.pat, patterns),
        Pat::Or(or) => {
            let cases = or.cases.iter().map(|case| failure_test(case, patterns));
            return quote!(#(#cases)||*);
        }
        Pat::Ident(named) if is_variable(&named.ident) => {
            return named
                .subpat
                .as_ref()
                .map_or(quote!(true), |(_, inner)| failure_test(inner, patterns));
        }
        Pat::Path(kind) if owner.is_some_and(|owner| owner == "FailureKind") => {
            return quote_spanned!(span=> __j::failure_kind(__tick) == #kind);
        }
        // A name that is no variant of an enum is a type.
        Pat::Ident(_) | Pat::Path(_) if owner.is_none_or(is_variable) => {
            quote_spanned!(span=> __j::is_error::<#pattern>)
        }
        _ => {
            quote_spanned!(span=> |__error| ::core::matches!(__error.downcast_ref(), __j::Some(&#pattern)))
        }
    };
    let text = pattern.to_token_stream().to_string().replace(char::is_whitespace, "");
    let pattern = quote_spanned!(span=> __j::ErrorPattern { text: #text, fits: #fits });
    patterns.push(pattern.clone());
    quote_spanned!(span=> __j::is_caught(__tick, &#pattern))
}
