//! The two checks on a reactive composite, whose earlier children run again on every tick.

use std::collections::{HashMap, HashSet};

use super::conflicts::{Conflict, Guard, Search};
use super::outline::{Composite, Decorator, Form, Mode, Use};
use super::waiting::{Signatures, can_wait, first_calls, starts_async};

/// How a node ends: in success, in failure, or, as `None`, in either.
type End = Option<bool>;

/// What a message costs, in steps.
const MESSAGE: usize = 10;

impl<S: Signatures> Search<'_, S> {
    /// A child that starts with an async leaf would restart, and halt the work after it, for ever.
    pub fn async_guards(&mut self, composite: Composite, children: &[usize]) {
        let (outline, composite, mut guards) = (self.outline, composite.name(), Vec::new());
        for (child, guard) in children.iter().enumerate().take(children.len().saturating_sub(1)) {
            for node in first_calls(outline, *guard) {
                let name = outline.nodes[node].callee.as_deref().unwrap_or_default();
                let message = format!(
                    "`{name}` is async, and this `{composite}` starts it afresh on every tick, which would halt the work after it for ever\n\
                     run `{name}` before the `{composite}`, or beside it in a `parallel`, store its answer in a key, and guard with a sync test of that key"
                );
                guards.push(Guard {
                    child,
                    node,
                    is_async: self.signatures.starts_async(node),
                    message,
                });
            }
        }
        let waits =
            children.iter().map(|child| can_wait(outline, self.signatures, *child)).collect();
        (self.report)(Conflict::Restarts { waits, guards });
    }

    /// An async node writes its copy of a `&mut` key back over whatever a guard wrote meanwhile.
    pub fn lost_writes(&mut self, composite: Composite, children: &[usize]) {
        let (outline, mut seen) = (self.outline, HashSet::new());
        let mut later: HashMap<usize, Vec<usize>> = HashMap::new();
        for &child in children.iter().rev() {
            let uses = self.unshared_uses(child);
            for &writer in uses.iter().filter(|used| outline.uses[**used].mode.writes()) {
                let holders = later.get(&outline.uses[writer].root()).into_iter().flatten();
                for &holder in holders.take_while(|_| !outline.is_spent()) {
                    outline.spend(1);
                    if outline.uses[holder].overlaps(&outline.uses[writer]) {
                        self.lost_write(composite, child, writer, holder);
                    }
                }
            }
            for number in uses {
                let holder = &outline.uses[number];
                let port = holder.port.as_ref().map(|port| (&port.owner, &port.name));
                if holder.mode == Mode::Hold
                    && seen.insert((holder.key(), port))
                    && self.signatures.held(number).is_some()
                {
                    later.entry(holder.root()).or_default().push(number);
                }
            }
        }
    }

    fn lost_write(&mut self, composite: Composite, guard: usize, writer: usize, holder: usize) {
        let (outline, write, hold) =
            (self.outline, &self.outline.uses[writer], &self.outline.uses[holder]);
        let (Some(port), Some(held)) = (&hold.port, self.signatures.held(holder)) else { return };
        let when =
            S::all([held, self.ends_at_once_after(guard, write, composite.goes_on_success())]);
        let key = &outline.keys[write.key()];
        outline.spend(MESSAGE);
        let message = format!(
            "this write of `{key}` by the guard `{}` would be lost: the async `{}` holds a copy of `{}` in its port `{}`, and writes it back when it ends\n\
             give one of them its own key, or accept the loss with {}",
            outline.nodes[write.node].name,
            outline.nodes[hold.node].callee.as_deref().unwrap_or_default(),
            outline.keys[hold.key()],
            port.name,
            (self.sharing)(key, composite.name()),
        );
        (self.report)(Conflict::LostWrite { writer, when, message });
    }

    /// Whether `node` can be entered, make the write, and come to `end`, all in one tick. If it cannot,
    /// it halts the later child whenever it writes, and a halted node writes nothing back.
    fn ends_at_once_after(&self, node: usize, write: &Use, end: End) -> S::Truth {
        let (form, children) = (self.outline.nodes[node].form, &self.outline.nodes[node].children);
        self.outline.spend(1 + children.len());
        if self.outline.is_spent() {
            return S::known(false);
        }
        let Some(index) =
            children.iter().position(|child| self.outline.branch(*child).contains(&write.node))
        else {
            return if write.mode == Mode::Store && end == Some(false) {
                S::known(false)
            } else {
                self.ends_at_once(node, end)
            };
        };
        let inside = |end| self.ends_at_once_after(children[index], write, end);
        match form {
            Form::Composite(composite) if composite.goes_on_success().is_some() => {
                let go_on = composite.goes_on_success();
                let (before, after) = (
                    self.chain_ends_at_once(&children[..index], go_on, go_on),
                    self.chain_ends_at_once(&children[index + 1..], go_on, end),
                );
                let ways = match end {
                    None => inside(None),
                    _ if end == go_on => S::all([inside(end), after]),
                    _ => S::any([inside(end), S::all([inside(None), after])]),
                };
                S::all([before, ways])
            }
            Form::Decorator(decorator) => {
                childs_end(decorator, end).map_or_else(|| S::known(false), inside)
            }
            Form::Match { .. } => inside(end),
            _ => inside(None),
        }
    }

    /// Whether `node` can come to `end` on the tick that enters it. In doubt, it can.
    fn ends_at_once(&self, node: usize, end: End) -> S::Truth {
        self.outline.spend(1);
        match self.outline.nodes[node].form {
            Form::Call if end == Some(false) => {
                S::all([S::not(self.signatures.starts_async(node)), self.signatures.can_fail(node)])
            }
            Form::Composite(composite) if composite.goes_on_success().is_some() => self
                .chain_ends_at_once(
                    &self.outline.nodes[node].children,
                    composite.goes_on_success(),
                    end,
                ),
            Form::Decorator(decorator) => childs_end(decorator, end)
                .map_or_else(|| S::known(false), |end| self.ends_at_once(node + 1, end)),
            _ => S::not(starts_async(self.outline, self.signatures, node)),
        }
    }

    fn chain_ends_at_once(&self, children: &[usize], go_on: End, end: End) -> S::Truth {
        let each = children.iter().map(|child| self.ends_at_once(*child, end));
        match children.first() {
            _ if end == go_on => S::all(each),
            Some(first) => {
                S::all([S::not(starts_async(self.outline, self.signatures, *first)), S::any(each)])
            }
            None => S::known(end.is_none()),
        }
    }
}

/// How the child must end for the decorator to come to `end`, if it can.
fn childs_end(decorator: Decorator, end: End) -> Option<End> {
    match (decorator, end) {
        (Decorator::Invert, _) => Some(end.map(|success| !success)),
        (Decorator::ForceSuccess, Some(false)) | (Decorator::ForceFailure, Some(true)) => None,
        (Decorator::ForceSuccess | Decorator::ForceFailure, _) => Some(None),
        _ => Some(end),
    }
}
