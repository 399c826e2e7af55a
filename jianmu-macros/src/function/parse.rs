//! Reading and checking an annotated function's signature.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::parse::Parser;
use syn::spanned::Spanned;
use syn::visit_mut::VisitMut;
use syn::{FnArg, GenericParam, ItemFn, Pat, PatType, ReturnType, Safety, Type, parse_quote};

use super::types::{Access, Nameable, Need, PortType, last_segment};
use super::{Function, Marking, Options, Param, Port};
use crate::errors::{Errors, suggest};
use crate::tokens::{doc_text, name};

/// More would overflow rustc's recursion limit, and nobody could read the call.
const MAX_PARAMS: usize = 32;

pub fn function(options: TokenStream, item: ItemFn, marking: Marking, errors: &Errors) -> Function {
    let signature = &item.sig;
    let (function, noun) = (name(&signature.ident), marking.noun());
    if let Safety::Unsafe(token) = &signature.safety {
        errors.add(
            token.span,
            format!("a {noun} cannot be `unsafe`: call the unsafe code from a safe `{function}`"),
        );
    }
    if let Some(extra) = signature.inputs.iter().nth(MAX_PARAMS) {
        errors.add(
            extra.span(),
            format!("`{function}` has more than {MAX_PARAMS} parameters; group some into a struct"),
        );
    }

    let lifetimes =
        signature.generics.lifetimes().map(|param| param.lifetime.ident.clone()).collect();
    let mut nameable = Nameable { lifetimes, ..Nameable::default() };
    let mut params = Vec::new();
    for input in signature.inputs.iter().take(MAX_PARAMS) {
        match input {
            FnArg::Typed(input) => params.extend(errors.keep(param(input, &item, marking, &mut nameable, errors))),
            FnArg::Receiver(receiver) => errors.add(
                receiver.self_token.span,
                format!("a {noun} cannot take `self`: give `{function}` that value as a parameter with a name{}", if marking == Marking::Node { ", and put `#[node]` on its `impl` too" } else { "" }),
            ),
        }
    }

    let mut generics = signature.generics.clone();
    let kept =
        generics.params.into_iter().filter(|param| !matches!(param, GenericParam::Lifetime(_)));
    generics.params = kept.chain(std::mem::take(&mut nameable.new_params)).collect();
    nameable.visit_generics_mut(&mut generics);
    for ident in generics.type_params().map(|param| param.ident.clone()).collect::<Vec<_>>() {
        generics.make_where_clause().predicates.push(parse_quote!(#ident: 'static));
    }

    let mut options = parse_options(options, marking, errors);
    let mut output = match &signature.output {
        ReturnType::Default => parse_quote!(()),
        ReturnType::Type(_, ty) => (**ty).clone(),
    };
    let (written, rewrites) = (output.clone(), nameable.rewrites);
    nameable.visit_type_mut(&mut output);
    let owns_output = nameable.rewrites == rewrites;
    if !owns_output && marking != Marking::Tool {
        let message = if is_impl_node(&written) {
            format!(
                "`{function}` returns a tree, which neither a node nor a subtree does: write `#[subtree] fn {function}(key: &mut Type) {{ tree! {{ … }} }}`, with a parameter for each key that it uses; or leave it unmarked, and call it as `splice({function}(…))`"
            )
        } else {
            format!(
                "the result of `{function}` outlives the call, so it cannot borrow or be an `impl Trait`; return an owned type, such as `String` for `&str`"
            )
        };
        errors.push(syn::Error::new_spanned(written, message));
        if marking == Marking::Node {
            // A generic result fits whatever key a caller has.
            generics.params.push(parse_quote!(__Refused: 'static));
            (output, options.unused) = (parse_quote!(__Refused), Some(parse_quote!(())));
        }
    }
    Function { item, marking, options, params, generics, output, owns_output }
}

/// Whether a role's parameter is its inbox. A user's own type of that name has no type arguments, or is `#[bind]`.
pub fn is_inbox(input: &PatType) -> bool {
    let is_bound = input.attrs.iter().any(|attribute| attribute.path().is_ident("bind"));
    let ty = PortType::new(&input.ty).value;
    !is_bound && last_segment(&ty).is_some_and(|it| it.ident == "Inbox" && !it.arguments.is_empty())
}

fn param(
    input: &PatType,
    item: &ItemFn,
    marking: Marking,
    nameable: &mut Nameable,
    errors: &Errors,
) -> syn::Result<Param> {
    let function = name(&item.sig.ident);
    if let (Marking::Subtree, true, Pat::Ident(child)) =
        (marking, is_impl_node(&input.ty), &*input.pat)
    {
        return Ok(Param::Child(child.ident.clone()));
    }
    let mut ty = PortType::new(&input.ty);
    nameable.visit_type_mut(&mut ty.value);
    let refuse =
        |tokens: &dyn ToTokens, message: String| Err(syn::Error::new_spanned(tokens, message));
    let marked = |with| input.attrs.iter().find(|attribute| attribute.path().is_ident(with));

    if last_segment(&ty.value).is_some_and(|segment| segment.ident == "Ctx") {
        return match (marking, ty.access, ty.need) {
            (Marking::Subtree, ..) => refuse(
                &input.ty,
                "a subtree takes no `Ctx`; the nodes inside it get their own".into(),
            ),
            (_, Access::Read, Need::Required) => Ok(Param::Ctx),
            _ => refuse(&input.ty, "the context is lent to read: write `&Ctx`".into()),
        };
    }
    if marking == Marking::Role && is_inbox(input) {
        return match (ty.access, ty.need) {
            (Access::Read, Need::Required) => Ok(Param::Inbox(Box::new(ty.value))),
            _ => refuse(
                &input.ty,
                "the inbox is lent to read: write `&Inbox<Message, Reply>`".into(),
            ),
        };
    }
    for (word, make) in [("local", Param::Local as fn(Box<Type>) -> Param), ("world", Param::World)]
    {
        let Some(attribute) = marked(word) else { continue };
        return if marking != Marking::Node {
            refuse(
                attribute,
                format!("`#[{word}]` is for nodes, and `{function}` is a {}", marking.noun()),
            )
        } else if item.sig.asyncness.is_some() {
            let instead = if word == "local" {
                "an ordinary variable lives across `.await`"
            } else {
                "the world is lent for one tick only"
            };
            refuse(
                attribute,
                format!("`#[{word}]` is for sync nodes, and `{function}` is async: {instead}"),
            )
        } else if ty.access == Access::Own || ty.need == Need::Optional {
            refuse(&input.ty, format!("a `#[{word}]` parameter is borrowed: write `&mut T`"))
        } else {
            Ok(make(Box::new(ty.value)))
        };
    }

    let Pat::Ident(pattern) = &*input.pat else {
        return refuse(
            &input.pat,
            format!(
                "each parameter of `{function}` is bound by its name, so this one needs a plain name"
            ),
        );
    };
    let (ident, bind) = (pattern.ident.clone(), marked("bind"));
    if let Some(attribute) = bind.filter(|_| !matches!(marking, Marking::Tool | Marking::Role)) {
        let message = format!(
            "`#[bind]` is for tools and roles; remove it, and give `{function}` a constant in the tree, as `{ident} = value`"
        );
        errors.push(syn::Error::new_spanned(attribute, message));
    }
    Ok(Param::Port(Box::new(Port {
        ident,
        doc: doc_text(&input.attrs),
        ty,
        bound: bind.is_some(),
    })))
}

fn parse_options(tokens: TokenStream, marking: Marking, errors: &Errors) -> Options {
    let known: &[&str] = match marking {
        Marking::Tool => {
            &["name", "description", "approval", "idempotent", "read_only", "journaled"]
        }
        Marking::Role => &["name", "description"],
        Marking::Subtree => &["name", "description", "unused", "depth"],
        _ => &["name", "description", "unused"],
    };
    let mut options = Options::default();
    let parser = syn::meta::parser(|meta| {
        let word = meta.path.to_token_stream().to_string();
        match known.iter().copied().find(|known| *known == word) {
            Some("name") => options.name = Some(meta.value()?.parse()?),
            Some("description") => options.description = Some(meta.value()?.parse()?),
            Some("unused") => options.unused = Some(meta.value()?.parse()?),
            Some("depth") => options.depth = Some(meta.value()?.parse()?),
            Some("approval") => options.approval = true,
            Some("idempotent") => options.idempotent = true,
            Some("read_only") => (options.read_only, options.idempotent) = (true, true),
            Some("journaled") => options.journaled = true,
            _ => {
                return Err(meta.error(format!(
                    "`#[{}]` has no option `{word}`; {}",
                    marking.noun(),
                    suggest(&word, known, "options")
                )));
            }
        }
        Ok(())
    });
    errors.keep(parser.parse2(tokens));
    if let Some(name) = &options.name {
        errors.keep(crate::tokens::check_name(name));
    }
    options
}

fn is_impl_node(ty: &syn::Type) -> bool {
    let syn::Type::ImplTrait(ty) = ty else { return false };
    ty.bounds.iter().any(|bound| {
        matches!(bound, syn::TypeParamBound::Trait(bound) if bound.path.segments.last().is_some_and(|last| last.ident == "Node"))
    })
}
