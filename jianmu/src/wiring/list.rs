//! What a `for_each` can go through, and how it keeps the list as it was on entry.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::Arc;

use serde_json::Value;

use super::bounds::CopiedItem;
use super::collection::LentItem;
use super::edited_items::{
    ListChanges, Origin, SeenItem, fields_of, inherit_identities, trace_origins,
};
use super::identity::Identities;
use crate::core::digest::digest_value;
use crate::core::encoding::codec::{Codec, CodecOf};
use crate::core::encoding::json::Json;
use crate::core::failure::Reason;
use crate::core::layout::Layout;
use crate::journal::Journal;
use crate::journal::changed_lists::Items;
use crate::journal::work::Frame;
use crate::tree::inline::Stop;

/// A collection whose items a `for_each` can read in place.
pub trait List {
    /// The type of an item.
    type Item;

    /// How many items there are.
    fn count(&self) -> usize;

    /// One of them.
    fn item(&self, index: usize) -> Option<&Self::Item>;
}

macro_rules! lists {
    ($($list:ty $(, $length:ident)?;)*) => {$(
        impl<T $(, const $length: usize)?> List for $list {
            type Item = T;

            fn count(&self) -> usize {
                self.len()
            }

            fn item(&self, index: usize) -> Option<&T> {
                self.get(index)
            }
        }
    )*};
}

lists!(Vec<T>; crate::core::list::List<T>; VecDeque<T>; [T]; Box<[T]>; Arc<[T]>; [T; N], N;);

/// Copies an item to its place in a list, whose buffers are reused.
type CopyItem<I> = fn(&I, usize, &mut Vec<I>);

/// Gives an item's fields as JSON, if its type shows them.
type SplitItem<I> = fn(&I) -> Option<Value>;

/// The type of the items. The inherent method applies if they are `Clone`, and [`NoClone`]'s if not.
pub struct ItemType<I>(pub(crate) PhantomData<I>);

impl<I: Clone> ItemType<I> {
    /// How one is copied.
    pub fn __copier(self) -> Option<CopyItem<I>> {
        Some(|item, index, copies| LentItem::copy_to(item, index, copies))
    }
}

impl<I> ItemType<I> {
    /// How one is copied, where it has to be.
    pub fn needed_copier(self) -> Option<CopyItem<I>>
    where
        I: CopiedItem,
    {
        self.__copier()
    }

    /// The type of a list of them.
    pub fn list(&self) -> CodecOf<Vec<I>> {
        CodecOf(PhantomData)
    }

    /// Gives `digest` the type of its argument.
    pub fn digester(&self, digest: fn(&I) -> Option<u64>) -> fn(&I) -> Option<u64> {
        digest
    }

    /// Gives `split` the type of its argument.
    pub fn splitter(&self, split: SplitItem<I>) -> SplitItem<I> {
        split
    }
}

/// The fallback of [`ItemType`].
pub trait NoClone<I>: Sized {
    /// Nothing: they cannot be copied.
    fn __copier(self) -> Option<CopyItem<I>> {
        None
    }
}

impl<I> NoClone<I> for ItemType<I> {}

/// What can be done with items of the type `I`.
#[allow(missing_docs)]
pub struct ItemTraits<I> {
    pub codec: Codec<Vec<I>>,
    pub digest: fn(&I) -> Option<u64>,
    pub fields: SplitItem<I>,
    pub copy: Option<CopyItem<I>>,
}

/// The list of a `for_each`, as it was on entry.
///
/// If the body neither waits nor writes, the list cannot change, and nothing is kept. Items that are not `Clone`
/// are read in place too, and held to the digests that they had.
pub struct Snapshot<I> {
    traits: ItemTraits<I>,
    can_change: bool,
    count: usize,
    copies: Vec<I>,
    digests: Vec<Option<u64>>,
    pub(super) identities: Identities,
}

impl<I> Snapshot<I> {
    pub(super) fn new(traits: ItemTraits<I>, can_change: bool) -> Self {
        let (copies, digests, identities) = Default::default();
        Self { traits, can_change, count: 0, copies, digests, identities }
    }

    /// Takes it.
    pub fn take<L: List<Item = I> + ?Sized>(&mut self, list: &L) {
        let ItemTraits { copy, digest, .. } = self.traits;
        self.count = list.count();
        let items = (0..self.count).filter_map(|index| list.item(index));
        match copy {
            _ if !self.can_change => {}
            Some(copy) => {
                self.copies.truncate(self.count);
                items.enumerate().for_each(|(index, item)| copy(item, index, &mut self.copies));
            }
            None => {
                self.digests.clear();
                self.digests.extend(items.map(digest));
            }
        }
        self.identities.read(self.count, |index| digest(list.item(index)?));
    }

    /// Takes it of a collection that cannot be read in place. `order` may reorder the copies.
    pub(super) fn take_copies(
        &mut self,
        items: impl IntoIterator<Item: LentItem<Owned = I>>,
        order: impl FnOnce(&mut [I]),
    ) {
        self.count = 0;
        for item in items {
            item.copy_to(self.count, &mut self.copies);
            self.count += 1;
        }
        self.copies.truncate(self.count);
        order(&mut self.copies);
        self.identify();
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// The copy of an item, if the items are copied.
    #[inline]
    pub fn copy(&self, index: usize) -> Option<&I> {
        self.copies.get(index)
    }

    /// An item of the list `key`, which is now `list`, unless it has changed.
    #[inline]
    pub fn unchanged<'l, L: List<Item = I> + ?Sized>(
        &self,
        list: &'l L,
        index: usize,
        key: &'static str,
    ) -> Result<&'l I, Stop> {
        let is_same =
            |item: &&I| self.digests.get(index).is_none_or(|it| *it == (self.traits.digest)(item));
        let item = list.item(index).filter(|_| list.count() == self.count).filter(is_same);
        Stop::if_none(item, Reason::ListChanged(key))
    }

    /// The copies as JSON, if there are any and their type has serde.
    pub(super) fn encode(&self) -> Option<Json> {
        let (encode, _) = self.traits.codec.functions.filter(|_| !self.copies.is_empty())?;
        encode(&self.copies).ok().map(Into::into)
    }

    /// Takes up copies that were stored. Says whether their type has serde.
    pub(super) fn restore(&mut self, json: &[u8]) -> serde_json::Result<bool> {
        let Some((_, decode)) = self.traits.codec.functions else { return Ok(false) };
        self.copies = decode(json)?;
        self.count = self.copies.len();
        Ok(true)
    }

    /// Lets an item that has changed since an earlier attempt keep the identity that it had then, and tells the journal of the
    /// other changes. `place` is that of its `for_each`, whose body is the node `body`.
    #[inline(never)]
    pub(super) fn follow_changes(
        &mut self,
        changes: ListChanges,
        journal: &Journal,
        place: &[Frame],
        body: u32,
    ) {
        let mut present = self.see_items(changes, journal.is_attached());
        if changes == ListChanges::ByDeploy && present.iter().all(|item| item.layout.is_none()) {
            return;
        }
        let earlier = journal.left_by_last_attempt(place).and_then(|it| it.decode::<Vec<_>>().ok());
        if let Some(earlier) = earlier {
            let guessed = inherit_identities(&earlier, &mut present, changes);
            trace_origins(&earlier, &mut present, changes);
            self.identities.replace(present.iter().map(|item| item.identity));
            let identities = |is_wanted: fn(Origin) -> bool| {
                present.iter().filter(|it| is_wanted(it.origin)).map(|it| it.identity).collect()
            };
            let items = Items {
                all: identities(|_| true),
                added: identities(|origin| origin != Origin::First),
                copies: identities(|origin| origin == Origin::Copied),
                guessed,
            };
            journal.note_items(place, body, items);
        }
        if let Ok(present) = Json::of(&present) {
            journal.leave_for_next_attempt(place, present);
        }
    }

    /// What the next attempt needs to know each item again.
    fn see_items(&self, changes: ListChanges, is_stored: bool) -> Vec<SeenItem> {
        let ItemTraits { digest, fields, .. } = self.traits;
        let is_in_place = !matches!(changes, ListChanges::ByDeploy | ListChanges::Replaced);
        let see = |(index, identity): (usize, u64)| {
            let item = self.copies.get(index);
            let json = item.filter(|_| is_in_place || is_stored).and_then(fields);
            let fields = match &json {
                _ if !is_in_place => Vec::new(),
                Some(json) => fields_of(json),
                // An item that shows no fields has only its position to be known by.
                None => vec![index as u64],
            };
            let id = json.as_ref().filter(|_| is_in_place).and_then(|json| json.get("id"));
            SeenItem {
                identity,
                value: item.and_then(digest).unwrap_or(identity),
                fields,
                layout: json.as_ref().and_then(Layout::of),
                id: id.filter(|id| !id.is_null()).map(digest_value),
                origin: Origin::First,
            }
        };
        self.identities.all().enumerate().map(see).collect()
    }

    /// Reads the identities of its copies.
    pub(super) fn identify(&mut self) {
        self.identities.read(self.count, |index| (self.traits.digest)(self.copies.get(index)?));
    }
}
