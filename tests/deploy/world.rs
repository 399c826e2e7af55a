//! The state of the random trees, and the world in which their effects are counted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use jianmu::prelude::*;
use serde::{Deserialize, Serialize};

/// Two keys are `Option`s, and two are plain, with 0 for no value.
pub const KEYS: [&str; 4] = ["first", "second", "third", "fourth"];

#[derive(State, Default, Serialize, Deserialize)]
pub struct Job {
    pub first: Option<u32>,
    pub second: Option<u32>,
    pub third: u32,
    pub fourth: u32,
    pub is_left: bool,
    pub items: Vec<u32>,
    pub chats: (Chat, Chat),
}

impl Job {
    pub fn new() -> Self {
        Self { is_left: true, items: vec![1000, 2000], ..Self::default() }
    }

    pub fn has(&self, key: usize) -> bool {
        [self.first.is_some(), self.second.is_some(), self.third > 0, self.fourth > 0][key]
    }
}

#[derive(Clone, Debug, Default)]
pub struct Deeds {
    /// How often each effect has happened, by its number.
    pub effects: BTreeMap<u32, u32>,
    /// The same for plain code, which another attempt may repeat.
    pub calls: BTreeMap<u32, u32>,
    /// How often each charge has been undone.
    pub undos: BTreeMap<u32, u32>,
    pub idempotency_keys: BTreeSet<String>,
    pub approved: BTreeMap<u32, u32>,
    pub faults: Vec<String>,
    pub declined: BTreeSet<u32>,
}

/// The outside world.
#[derive(Clone, Default)]
pub struct World(pub Arc<Mutex<Deeds>>);

pub fn with_deeds<T>(cx: &Ctx, work: impl FnOnce(&mut Deeds) -> T) -> T {
    work(&mut cx.extension::<World>().unwrap().0.lock().unwrap())
}

pub fn act(number: u32, key: String, cx: &Ctx) {
    with_deeds(cx, |deeds| {
        *deeds.effects.entry(number).or_default() += 1;
        if !deeds.idempotency_keys.insert(key) {
            deeds.faults.push(format!("{number} ran twice under one key"));
        }
    });
}
