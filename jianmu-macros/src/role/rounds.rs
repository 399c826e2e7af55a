//! Marking the rounds of a role's main loop: the first `loop` or `while` of its body that receives mail.
//!
//! A replay starts at the present round, and so has only what the code before the loop gives, and the variables that
//! are marked `#[carry]`. If the loop might change any other variable, no round is forgotten.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::{Attribute, Expr, FnArg, Item, ItemFn, Local, Pat, Stmt, parse_quote};

use super::scan::{bindings, receives, uses};
use crate::errors::Errors;
use crate::function::types::{PortType, last_segment};
use crate::tokens::{at, jianmu, name};

/// The macros that are known to declare no variable.
const PLAIN_MACROS: &[&str] = &[
    "assert",
    "assert_eq",
    "assert_ne",
    "dbg",
    "debug",
    "debug_assert",
    "eprint",
    "eprintln",
    "error",
    "info",
    "print",
    "println",
    "trace",
    "warn",
];

/// A variable from before the loop.
struct Variable {
    ident: Ident,
    kind: Kind,
}

enum Kind {
    Carried,
    Mutable,
    /// Only its type can tell whether it changes. It is declared by the statement of this index.
    Immutable(usize),
}

/// Removes `#[carry]`, and gives it if it was there.
fn take_carry(attributes: &mut Vec<Attribute>) -> Option<Attribute> {
    let index = attributes.iter().position(|attribute| attribute.path().is_ident("carry"))?;
    Some(attributes.remove(index))
}

fn context_of(item: &ItemFn) -> Option<Ident> {
    item.sig.inputs.iter().find_map(|input| {
        let FnArg::Typed(input) = input else { return None };
        let Pat::Ident(pattern) = &*input.pat else { return None };
        let ty = PortType::new(&input.ty).value;
        let is_context = last_segment(&ty).is_some_and(|it| it.ident == "Ctx")
            || crate::function::is_inbox(input);
        is_context.then(|| pattern.ident.clone())
    })
}

fn is_main_loop(statement: &Stmt) -> bool {
    matches!(statement, Stmt::Expr(expr @ (Expr::Loop(_) | Expr::While(_)), _) if receives(expr))
}

/// Marks the rounds in the body of the role `role`, if it has a main loop. Its task is read into the parameters `task`.
pub fn mark(item: &mut ItemFn, role: &str, task: &[Ident], errors: &Errors) {
    let context = context_of(item).filter(|_| item.sig.asyncness.is_some());
    let position = item.block.stmts.iter().position(is_main_loop).filter(|_| context.is_some());
    let mut variables = declared(item, position.unwrap_or(0), errors);
    let (Some(position), Some(context)) = (position, context) else { return };
    let watch = watch_task(item, task, position);
    let statements = &mut item.block.stmts;
    // A `macro_rules!` of the body can name a variable on the loop's behalf.
    let macros =
        statements[..position].iter().filter(|it| matches!(it, Stmt::Item(Item::Macro(_))));
    let users = Vec::from_iter(macros.chain([&statements[position]]));
    variables.retain(|it| {
        matches!(it.kind, Kind::Carried)
            || users.iter().any(|user| uses(user, &it.ident.to_string()))
    });
    let of_kind = |wanted: fn(&Kind) -> bool| {
        Vec::from_iter(variables.iter().filter(|it| wanted(&it.kind)).map(|it| &it.ident))
    };
    let (carried, mutable) =
        (of_kind(|it| matches!(it, Kind::Carried)), of_kind(|it| matches!(it, Kind::Mutable)));
    for ident in mutable.iter().filter(|_| !carried.is_empty()) {
        errors.add(
            ident.span(),
            format!("the loop may change `{ident}`, which a resume would lose; mark it `#[carry]`, or, if the loop only reads it, write `let {ident} = {ident};` before the loop"),
        );
    }

    let jianmu = jianmu();
    let (support, mut probes) = (quote!(#jianmu::macro_support), Vec::new());
    let (mut verdicts, mut settling) = (Vec::new(), TokenStream::new());
    for Variable { ident, kind } in variables.iter().filter(|_| mutable.is_empty()) {
        let Kind::Immutable(index) = kind else { continue };
        let (variable, verdict) = (
            format_ident!("__variable{}", probes.len()),
            format_ident!("__verdict{}", probes.len()),
        );
        probes.push((*index, parse_quote!(let #variable = #support::variable_of(&#ident);)));
        // The type of a variable may be inferred only inside the loop.
        settling.extend(quote!(#support::same_verdict(#verdict, (&&&&#variable).__constancy());));
        verdicts.push(verdict);
    }
    let is_plain = |statement: &Stmt| match statement {
        Stmt::Macro(call) => call
            .mac
            .path
            .segments
            .last()
            .is_some_and(|it| PLAIN_MACROS.iter().any(|plain| it.ident == plain)),
        // Which of two such variables exists is not known here.
        Stmt::Local(local) => !local.attrs.iter().any(|attribute| attribute.path().is_ident("cfg")),
        _ => true,
    };
    let may_forget = mutable.is_empty() && statements[..position].iter().all(is_plain);
    let is_stateless = carried.is_empty();
    let each_carried = |call: &dyn Fn(&Ident, String) -> TokenStream| {
        TokenStream::from_iter(carried.iter().map(|ident| call(ident, name(ident))))
    };
    let restore = each_carried(
        &|ident, text| quote_spanned!(at(ident.span())=> __rounds.restore(#text, &mut #ident);),
    );
    let carry = each_carried(
        &|ident, text| quote_spanned!(at(ident.span())=> __rounds.carry(#text, &#ident);),
    );
    let entry: syn::Block = parse_quote!({
        #(let #verdicts = #support::PhantomData;)*
        let mut __rounds = #support::MailRounds::enter(__context, #role, #may_forget #(&& #support::is_constant(#verdicts))*, #is_stateless);
        #restore
    });
    if let Stmt::Expr(main_loop, _) = &mut statements[position] {
        let settling = (!settling.is_empty()).then(|| {
            quote!(#[allow(unreachable_code, unused_imports)] { use #support::{IsFixed as _, IsHashedData as _, IsOpaque as _, IsPlainData as _}; #settling })
        });
        *main_loop = with_rounds(
            main_loop,
            &quote!(#carry #watch __rounds.begin().await;),
            &quote!(#settling),
        );
    }
    statements.splice(position..position, entry.stmts);
    for (index, probe) in probes.into_iter().rev() {
        statements.insert(index + 1, probe);
    }
    statements.insert(0, parse_quote!(let __context: &#jianmu::Ctx = #context;));
}

/// Statements that notice a change inside a parameter of the task, as to a `Mutex` in it. `position` is the main loop's.
fn watch_task(item: &ItemFn, task: &[Ident], position: usize) -> TokenStream {
    let (before, main_loop) = (&item.block.stmts[..position], &item.block.stmts[position]);
    let is_reference = |ident: &Ident| {
        item.sig.inputs.iter().any(|input| {
            matches!(input, FnArg::Typed(input) if uses(&input.pat, &name(ident)) && matches!(*input.ty, syn::Type::Reference(_)))
        })
    };
    let is_rebound = |ident: &Ident| {
        before.iter().any(|it| matches!(it, Stmt::Local(local) if uses(&local.pat, &name(ident))))
    };
    // Code before the loop may have moved one that it names.
    let is_there = |ident: &Ident| {
        !is_rebound(ident)
            && (is_reference(ident) || !before.iter().any(|it| uses(it, &name(ident))))
    };
    let watched = task.iter().filter(|ident| uses(main_loop, &name(ident)) && is_there(ident));
    let jianmu = jianmu();
    let support = quote!(#jianmu::macro_support);
    let statements = watched.enumerate().map(|(index, ident)| {
        quote! {{
            #[allow(unused_imports)]
            use #support::{ByHash as _, IsFixed as _, IsHashedData as _, IsOpaque as _, IsPlainData as _, NoDigest as _};
            if !#support::is_constant((&&&&#support::variable_of(&#ident)).__constancy()) {
                let digest = #support::Digestible(#support::Some(&#ident)).__digest();
                __rounds.watch(#index, digest.or_else(|| #support::Printable(&#ident).__digest()));
            }
        }}
    });
    statements.collect()
}

/// The loop, with `first` before all else in each round, and `last` after its body.
fn with_rounds(main_loop: &Expr, first: &TokenStream, last: &TokenStream) -> Expr {
    match main_loop {
        Expr::Loop(syn::ExprLoop { attrs, label, loop_token, body, .. }) => {
            parse_quote!(#(#attrs)* #label #loop_token { #first #body; #last })
        }
        Expr::While(syn::ExprWhile { attrs, label, cond, body, .. }) => {
            parse_quote!(#(#attrs)* #label loop { #first if #cond #body else { break; } #last })
        }
        other => other.clone(),
    }
}

/// The variables that are in scope at the statement `end`, in order, except for parameters that are not `mut`.
fn declared(item: &mut ItemFn, end: usize, errors: &Errors) -> Vec<Variable> {
    let parameters = item.sig.inputs.iter().flat_map(|input| match input {
        FnArg::Typed(input) => bindings(&input.pat),
        FnArg::Receiver(_) => Vec::new(),
    });
    let mutable = parameters.filter(|(_, is_mut)| *is_mut);
    let mut variables =
        Vec::from_iter(mutable.map(|(ident, _)| Variable { ident, kind: Kind::Mutable }));
    for (index, statement) in item.block.stmts.iter_mut().enumerate() {
        let Stmt::Local(Local { attrs, pat, init, .. }) = statement else { continue };
        let (carry, bound) = (take_carry(attrs), bindings(pat));
        let is_sound = index < end && init.is_some() && bound.iter().all(|(_, is_mut)| *is_mut);
        if let Some(attribute) = carry.as_ref().filter(|_| !is_sound) {
            let message = "`#[carry]` is for a `let mut` with a value, before the `loop` or `while` in which an async role receives its mail";
            errors.push(syn::Error::new_spanned(attribute, message));
        }
        for (ident, is_mut) in bound.into_iter().filter(|_| index < end) {
            let kind = match carry {
                Some(_) if is_sound => Kind::Carried,
                _ if is_mut || init.is_none() => Kind::Mutable,
                _ => Kind::Immutable(index),
            };
            variables.retain(|other| name(&other.ident) != name(&ident));
            variables.push(Variable { ident, kind });
        }
    }
    variables
}
