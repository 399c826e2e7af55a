//! How an effect is known again: by its work, its node, its name and its input.

use std::borrow::Cow;

use super::ctx::Ctx;
use super::effect::Effect;
use super::places::Acts;
use super::record::{Key, Lifetime, Record, Stage};
use crate::core::digest::digest;
use crate::core::safety::Safety;

/// Keeps a user's name from looking like a scope.
fn escape(name: &str) -> Cow<'_, str> {
    if name.bytes().any(|byte| matches!(byte, b'%' | b'/')) {
        name.replace('%', "%25").replace('/', "%2F").into()
    } else {
        name.into()
    }
}

fn acts_of(safety: Safety, has_step_key: bool) -> Acts {
    match safety {
        Safety::Harmless => Acts::Never,
        _ if has_step_key => Acts::ByStepKey,
        _ => Acts::Freely,
    }
}

/// What a step says of itself.
pub(super) struct StepName<'a> {
    pub name: &'a str,
    /// A digest of its key.
    pub key: Option<u64>,
    pub safety: Safety,
    pub is_once_per_run: bool,
}

impl Ctx {
    pub(super) fn key(&self, name: &str, count: u32) -> Key {
        let count = if count == 1 { Cow::from("1") } else { count.to_string().into() };
        Key {
            entry: self.entry,
            name: [&self.scope, &self.prefix(), &*escape(name), "#", &count].concat(),
        }
    }

    pub(crate) fn is_in_v1_entry(&self) -> bool {
        let is_v1 = self.shared.journal.table().is_v1_entry(self.entry);
        is_v1 && self.prefix().is_empty()
    }

    /// The next effect of this name, which only a resume finds again: a question, or a model call.
    pub(crate) fn effect_of_attempt(&self, name: &str, input: Option<u64>) -> Effect<'_> {
        Effect::new(self, self.key(name, self.count_use(name).count), input, Lifetime::Attempt)
    }

    /// A step. Gives `None` if it is at most once, has no key, and has come up before in this entry.
    pub(super) fn effect_of_step(&self, step: &StepName<'_>) -> Option<Effect<'_>> {
        let StepName { name, key, safety, is_once_per_run } = *step;
        if is_once_per_run {
            let name_in_code = format!("{name}@{:016x} once", key.unwrap_or_default());
            let uses = self.count_use(&name_in_code);
            return Some(
                self.effect_of_run(name, key).noted_in_leaf().counted_as(name_in_code, uses),
            );
        }
        let lifetime = Lifetime::of(safety);
        let acts = acts_of(safety, key.is_some());
        if self.is_in_v1_entry() {
            let key = self.key(name, self.count_use(name).count);
            return Some(Effect::new(self, key, None, lifetime).remembered(acts));
        }
        // The mail in hand counts as a key.
        let mail =
            Some(self.prefix()).filter(|it| !it.is_empty()).map(|it| digest([it.as_bytes()]));
        let input = key.or(mail).unwrap_or(self.inferred_input);
        let input = digest([name.as_bytes(), &input.to_le_bytes()]);
        let tagged = key.map_or_else(|| name.to_owned(), |key| format!("{name}@{key:016x}"));
        let uses = self.count_use(&tagged);
        let effect = match (key, safety) {
            (Some(_), _) => {
                let effect = Effect::new(self, self.key(&tagged, 1), Some(input), lifetime);
                effect.again_if(uses.count > 1).counted_as(tagged, uses)
            }
            (None, Safety::AtMostOnce) if uses.count > 1 => return None,
            (None, Safety::AtMostOnce) => {
                let effect = Effect::new(self, self.key(&tagged, 1), Some(input), lifetime);
                let effect = effect.with_unseen_input(self.has_unseen_input && mail.is_none());
                effect.counted_as(tagged, uses)
            }
            (None, _) => Effect::new(self, self.key(&tagged, uses.count), Some(input), lifetime),
        };
        Some(effect.remembered(acts))
    }

    /// The one step of this name, and of this key or item, in the whole run.
    fn effect_of_run(&self, name: &str, key: Option<u64>) -> Effect<'_> {
        let plain = Key::of_run(&escape(name));
        // Version 1 of the format knew such a step by its name alone.
        let is_v1 =
            self.shared.journal.table().records.get(&plain).is_some_and(|it| it.input.is_none());
        let Some(tag) = key.or(self.items_identity()).filter(|_| !is_v1) else {
            let input = digest([name.as_bytes(), &Self::NO_INPUT.to_le_bytes()]);
            return Effect::new(self, plain, (!is_v1).then_some(input), Lifetime::Work);
        };
        let input = digest([name.as_bytes(), &tag.to_le_bytes()]);
        let key = Key::of_run(&format!("{}@{tag:016x}", plain.name));
        Effect::new(self, key, Some(input), Lifetime::Work)
    }

    /// A tool as a leaf. `input` is a digest of its name and arguments, and `tag` one of those arguments that tell
    /// its calls apart.
    pub(crate) fn effect_of_tool(
        &self,
        name: &str,
        (input, tag): (u64, u64),
        safety: Safety,
    ) -> Effect<'_> {
        let lifetime = Lifetime::of(safety);
        // The leaf's inferred input is that of the keys which its `#[bind]` ports read.
        let has_bound_keys = self.inferred_input != Self::NO_INPUT
            && self.scope.is_empty()
            && self.is_leaf(name)
            && !self.is_in_v1_entry();
        let input = if has_bound_keys {
            digest([&input.to_le_bytes()[..], &self.inferred_input.to_le_bytes()])
        } else {
            input
        };
        let tagged =
            if self.is_in_v1_entry() { name.to_owned() } else { format!("{name}@{tag:016x}") };
        let (uses, acts) = (self.count_use(&tagged), acts_of(safety, false));
        let effect = Effect::new(self, self.key(&tagged, uses.count), Some(input), lifetime);
        if self.is_in_v1_entry() {
            return effect.remembered(acts);
        }
        effect.into_tool_call().counted_as(tagged, uses).remembered(acts)
    }

    /// A model's call of a tool. `name` is its place in the chat.
    pub(crate) fn effect_of_call(&self, name: &str, input: u64, is_read_only: bool) -> Effect<'_> {
        let lifetime = if is_read_only { Lifetime::Attempt } else { Lifetime::ModelsCall };
        Effect::new(self, self.key(name, 1), Some(input), lifetime).into_work_of_its_own()
    }

    /// Records that a guard has denied a model's call, which has no other record. A replay then asks no guard again.
    pub(crate) fn keep_denial(&self, call: &str, reason: &str) {
        Effect::new(self, self.key(call, 1), None, Lifetime::Attempt).refuse_for_replay(reason);
    }

    /// The reason that [`keep_denial`](Self::keep_denial) has recorded.
    pub(crate) fn denial_of(&self, call: &str) -> Option<String> {
        if self.shared.journal.table().records.is_empty() {
            return None;
        }
        let key = self.key(call, 1);
        match self.shared.journal.table().records.get(&key)? {
            Record { stage: Stage::Refused(reason), input: None, .. } => Some(reason.clone()),
            _ => None,
        }
    }

    /// What this attempt has recorded of the first effect of this name.
    pub(crate) fn progress_of(&self, name: &str) -> Option<super::effect::Progress> {
        use super::effect::Progress;
        if self.shared.journal.table().records.is_empty() {
            return None;
        }
        let key = self.key(name, 1);
        let table = self.shared.journal.table();
        let record = table.records.get(&key);
        Some(
            match record
                .filter(|it| {
                    !it.is_earlier || it.lifetime == Lifetime::ModelsCall || it.is_unknown()
                })?
                .stage
            {
                Stage::Unrecorded | Stage::Sent => return None,
                Stage::Asked { .. } if record?.is_unknown() => Progress::Begun,
                Stage::Asked { .. } | Stage::Allowed => Progress::Waiting,
                Stage::Begun | Stage::Parked => Progress::Begun,
                _ => Progress::Ended,
            },
        )
    }

    /// A key for other systems to tell a repeat by. It is the same in every attempt at this node's work, or
    /// at this tool call, and differs for all other work. [`step`](Self::step) gives each step its own.
    pub fn idempotency_key(&self) -> String {
        let prefix = self.prefix();
        let table = &mut *self.shared.journal.table();
        table.remember(self.entry, &self.place);
        let seed = self.seed.unwrap_or_else(|| table.seed_of_entry(self.entry));
        seed.and(prefix.as_bytes()).to_key(table.counters.nonce)
    }
}
