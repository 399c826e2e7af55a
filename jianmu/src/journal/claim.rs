//! The futures that work on records in this process, and what each of them waits for.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ptr::from_ref;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Journal;
use super::hidden::RunningLeaf;
use super::lingering::{LingeringKind, LingeringTrees};
use super::record::Key;
use super::stalls::Stall;

/// What a future is doing about its effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Activity {
    /// It waits for its turn, or for the code around it.
    Idle,
    /// It waits for another future to be done with the same record.
    Queued,
    /// It waits for an approval or an answer.
    Asking,
    /// It waits for something for which the store will wake the run, such as mail.
    Listening,
    /// It waits for an unknown outcome to be settled.
    Settling,
    /// It is left for the run's next owner.
    HeldBack,
    /// It waits for its code to give it up, as the code did before a resume.
    SittingOut,
    /// It is running, and may be dropped at no cost.
    Working,
    /// It is running, and dropping it would waste a model call.
    Calling,
    /// It is running, and dropping it would leave its outcome unknown.
    Acting,
}

impl Activity {
    fn is_running(self) -> bool {
        matches!(self, Self::Working | Self::Calling | Self::Acting)
    }

    fn waits_for_host(self) -> bool {
        matches!(self, Self::Queued | Self::Asking | Self::Listening | Self::Settling)
    }
}

/// The entry of the leaf that a future runs in, and the future's own number.
pub(crate) type ClaimId = (u64, u64);

thread_local! {
    /// The step whose body is being polled: the address of its journal, and its claim.
    static POLLED_STEP: Cell<Option<(usize, ClaimId)>> = const { Cell::new(None) };
}

/// The claim of a future that is no effect. Dropping this removes the claim.
pub(super) struct Waiter<'a>(&'a Journal, pub ClaimId);

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.table().claims.remove(self.1);
    }
}

impl Journal {
    /// A claim in the leaf of this `entry`, and inside the effect whose claim has the number `outer`.
    pub(super) fn waiter(&self, entry: u64, outer: Option<u64>) -> Waiter<'_> {
        Waiter(self, self.table().claims.add(entry, self.outer_claim(entry, outer)))
    }

    /// Polls the body of the step that has this `claim`. The body has its node's context, which knows nothing of the step.
    pub(super) fn inside_claim<T>(&self, claim: Option<ClaimId>, poll: impl FnOnce() -> T) -> T {
        struct Restore(Option<(usize, ClaimId)>);
        impl Drop for Restore {
            fn drop(&mut self) {
                POLLED_STEP.set(self.0);
            }
        }
        let _restore = Restore(POLLED_STEP.replace(claim.map(|it| (from_ref(self).addr(), it))));
        poll()
    }

    /// The number of the innermost claim around code of the leaf `entry`, whose context is inside the claim `outer`.
    pub(super) fn outer_claim(&self, entry: u64, outer: Option<u64>) -> Option<u64> {
        let step = POLLED_STEP.get().filter(|it| it.0 == from_ref(self).addr() && it.1.0 == entry);
        outer.max(step.map(|(_, (_, number))| number))
    }
}

#[derive(Debug)]
pub(super) struct Claim {
    pub activity: Activity,
    /// The number of the effect that it runs inside.
    pub outer: Option<u64>,
    /// The last flush that it waits for.
    pub flush: u64,
    /// The address of the waker that it was last polled with.
    pub waker: usize,
    /// For a nested tree, its entries that wait for an approval or an answer.
    pub asking: Vec<u64>,
    /// For a nested tree, when its next timer is due.
    pub alarm: Option<Duration>,
    /// The last rank that had been given in its entry when it began. In a replay, the rank that it waits with.
    rank: u32,
    /// Present if a function awaits it, and may stop polling it.
    pub stall: Option<Arc<Stall>>,
}

#[derive(Default)]
pub(super) struct Claims {
    claims: BTreeMap<ClaimId, Claim>,
    /// The records that some future works on.
    claimed: BTreeSet<Key>,
    /// The entries that wait for something which the journal does not know of, such as a Tokio timer.
    with_own_wakers: BTreeSet<u64>,
    pub lingering: LingeringTrees,
    /// The leaves whose progress the next commit must store, by entry, until the walk that saves progress reaches them.
    pub unpersisted: BTreeMap<u64, RunningLeaf>,
    /// For an entry whose effects run side by side, how many of those have ended.
    finishes: BTreeMap<u64, u32>,
    /// The claims that wait for their turn in a replay: the entry, the rank and the number of each.
    queued: BTreeSet<(u64, u32, u64)>,
    count: u64,
}

impl Claims {
    pub fn add(&mut self, entry: u64, outer: Option<u64>) -> ClaimId {
        self.count += 1;
        let claim = Claim {
            activity: Activity::Idle,
            outer,
            flush: 0,
            waker: 0,
            asking: Vec::new(),
            alarm: None,
            rank: self.finishes_of(entry),
            stall: None,
        };
        self.claims.insert((entry, self.count), claim);
        (entry, self.count)
    }

    pub fn edit(&mut self, id: ClaimId, edit: impl FnOnce(&mut Claim)) {
        if let Some(claim) = self.claims.get_mut(&id) {
            edit(claim);
        }
    }

    pub fn remove(&mut self, id: ClaimId) {
        if let Some(claim) = self.claims.remove(&id) {
            self.queued.remove(&(id.0, claim.rank, id.1));
        }
    }

    pub fn is_claimed(&self, key: &Key) -> bool {
        self.claimed.contains(key)
    }

    /// Takes the record at `key`, unless another future has it.
    pub fn take_record(&mut self, key: &Key) -> bool {
        self.claimed.insert(key.clone())
    }

    /// Gives the record back. Says whether any future may be waiting for it.
    pub fn release_record(&mut self, key: &Key) -> bool {
        self.claimed.remove(key);
        key.entry == super::RUN_ENTRY
            || self.of_entry(key.entry).any(|(_, claim)| claim.activity == Activity::Queued)
    }

    fn finishes_of(&self, entry: u64) -> u32 {
        self.finishes.get(&entry).copied().unwrap_or(0)
    }

    /// Notes that the effect of the claim `id` has ended. Gives its rank, if it has run beside other effects.
    pub fn finish(&mut self, id: ClaimId) -> Option<u32> {
        let (own, finishes) = (self.claims.get(&id)?, self.finishes_of(id.0));
        let is_beside = |(number, claim): (u64, &Claim)| number != id.1 && claim.outer == own.outer;
        let has_company = own.rank != finishes || self.of_entry(id.0).any(is_beside);
        let rank = has_company.then_some(finishes.saturating_add(1))?;
        self.finishes.insert(id.0, rank);
        Some(rank)
    }

    /// Notes that the claim `id` waits to give the recorded result of this `rank`.
    pub fn queue_for_turn(&mut self, id: ClaimId, rank: u32) {
        self.edit(id, |claim| claim.rank = rank);
        self.queued.insert((id.0, rank, id.1));
    }

    /// Whether no claim of the same entry waits with a lower rank.
    pub fn is_next(&self, (entry, _): ClaimId, rank: u32) -> bool {
        self.queued.range((entry, 0, 0)..(entry, rank, 0)).next().is_none()
    }

    pub fn take_turn(&mut self, (entry, number): ClaimId, rank: u32) {
        self.queued.remove(&(entry, rank, number));
        self.finishes.insert(entry, rank.max(self.finishes_of(entry)));
    }

    pub fn forget_entry(&mut self, entry: u64) {
        self.finishes.remove(&entry);
        self.with_own_wakers.remove(&entry);
        self.lingering.forget(entry);
        self.unpersisted.remove(&entry);
    }

    pub fn has_any(&self, entry: u64) -> bool {
        self.of_entry(entry).next().is_some()
    }

    fn of_entry(&self, entry: u64) -> impl Iterator<Item = (u64, &Claim)> {
        self.claims
            .range((entry, 0)..=(entry, u64::MAX))
            .map(|((_, number), claim)| (*number, claim))
    }

    /// The future `id`, and then those that it runs inside.
    fn lineage(&self, (entry, number): ClaimId) -> impl Iterator<Item = (u64, &Claim)> {
        let find = move |number: u64| Some((number, self.claims.get(&(entry, number))?));
        std::iter::successors(find(number), move |(_, claim)| find(claim.outer?))
    }

    fn is_stalled(&self, id: ClaimId) -> bool {
        let innermost = self.lineage(id).find_map(|(_, claim)| claim.stall.as_ref());
        innermost.is_some_and(|stall| stall.is_stalled())
    }

    /// Whether the future `id`, or one that it runs inside, should be allowed to finish before a shutdown.
    pub fn must_finish(&self, id: ClaimId) -> bool {
        self.lineage(id).any(|(_, it)| matches!(it.activity, Activity::Calling | Activity::Acting))
    }

    /// Whether every future that should finish before a shutdown has, or waits for the host.
    pub fn are_finished(&self) -> bool {
        let waiting = self.claims.iter().filter(|(_, claim)| claim.activity.waits_for_host());
        let waiting = waiting.flat_map(|(id, _)| self.lineage(*id).map(|(number, _)| number));
        let waiting = BTreeSet::from_iter(waiting);
        self.claims.iter().all(|((_, number), claim)| {
            !matches!(claim.activity, Activity::Calling | Activity::Acting)
                || waiting.contains(number)
        })
    }
}

/// What a leaf whose future is pending waits for.
#[derive(Default)]
pub(crate) struct Waiting {
    /// Whether that is the host, and nothing else that the journal knows of.
    pub is_parked: bool,
    /// Whether it cannot act, so that the timeouts around it stand still.
    pub is_held: bool,
    /// Its entry, or those of a tree inside it, if they wait for an approval or an answer.
    pub asking: Vec<u64>,
    /// Whether it waits for something for which the store will wake the run.
    pub is_listening: bool,
    /// When the next timer of a tree inside it is due.
    pub alarm: Option<Duration>,
    /// What a halt would have to wait for in a tree inside it.
    pub lingering: Option<LingeringKind>,
}

impl Claim {
    fn is_held(&self, stored: u64) -> bool {
        self.flush > stored
            || matches!(
                self.activity,
                Activity::Settling | Activity::HeldBack | Activity::SittingOut
            )
    }
}

impl Journal {
    /// `probe` is the address of the waker that the leaf was polled with, and how many clones of it are left.
    pub fn waiting(&self, entry: u64, probe: Option<(usize, usize)>) -> Waiting {
        let table = &mut *self.table();
        table.expiries.remove(&entry);
        let claims = || table.claims.of_entry(entry);
        let lingering = table.claims.lingering.of(entry).map(|(_, kind)| kind).max();
        let mut waiting = Waiting { lingering, ..Waiting::default() };
        let mut own_wakers = 0;
        for (_, claim) in claims() {
            waiting.is_held |= claim.is_held(table.flushes.stored);
            if claim.activity.waits_for_host() {
                waiting.is_parked = true;
                own_wakers += usize::from(probe.is_some_and(|(waker, _)| waker == claim.waker));
            }
            if claim.activity == Activity::Asking {
                waiting.asking.push(entry);
            }
            waiting.asking.extend(&claim.asking);
            waiting.is_listening |= claim.activity == Activity::Listening;
            waiting.alarm = waiting.alarm.into_iter().chain(claim.alarm).min();
        }
        if waiting.is_parked {
            // An effect that runs must itself be waiting for one inside it, or be left unpolled.
            let active = claims().filter(|(_, claim)| claim.activity != Activity::Idle);
            let outer = BTreeSet::from_iter(active.filter_map(|(_, claim)| claim.outer));
            let mut running = claims().filter(|(_, claim)| claim.activity.is_running());
            waiting.is_parked = running.all(|(number, _)| {
                outer.contains(&number) || table.claims.is_stalled((entry, number))
            });
        }
        if probe.is_some_and(|(_, clones)| clones > own_wakers) {
            table.claims.with_own_wakers.insert(entry);
        } else {
            table.claims.with_own_wakers.remove(&entry);
        }
        waiting
    }

    /// Whether an effect inside the effect `outer` cannot act.
    pub(crate) fn is_held_inside(&self, (entry, outer): ClaimId) -> bool {
        let table = self.table();
        let mut held =
            table.claims.of_entry(entry).filter(|(_, it)| it.is_held(table.flushes.stored));
        held.any(|(number, _)| table.claims.lineage((entry, number)).any(|(it, _)| it == outer))
    }

    /// Says that the host drops the run from memory while it waits, so that its leaves must be probed.
    pub fn set_evictable(&self) {
        self.is_evictable.store(true, Ordering::Relaxed);
    }

    pub fn is_evictable(&self) -> bool {
        self.is_evictable.load(Ordering::Relaxed)
    }

    /// Keeps the run in memory until the leaf of `entry` is polled again.
    pub fn keep_in_memory(&self, entry: u64) {
        self.table().claims.with_own_wakers.insert(entry);
    }

    /// Whether any effect has begun and not ended.
    pub fn has_running_effects(&self) -> bool {
        self.table().claims.claims.values().any(|claim| claim.activity.is_running())
    }

    /// Whether dropping the run now would lose something: a leaf's own timer, or an effect's outcome.
    pub fn needs_memory(&self) -> bool {
        let table = self.table();
        let Claims { claims, with_own_wakers, .. } = &table.claims;
        let is_acting = |claim: &Claim| claim.activity == Activity::Acting;
        !with_own_wakers.is_empty() || claims.values().any(is_acting)
    }
}
