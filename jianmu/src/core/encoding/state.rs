//! A run's state as it is stored, and bringing that up to date at the cost of what has changed.
//!
//! An update either encodes the whole state, or goes key by key. It then passes over large keys that no node has
//! touched, and over the items that a `List` had before, unless they hold a `Mutex` or the like. Whatever is out of the ordinary sends it back to the whole state.

use serde::de::DeserializeOwned;
use serde::ser::{Error as _, Serialize, SerializeStruct};

use super::codec::{Part, decode, encode_readable, encode_reusing};
use super::diff::{Piece, diff};
use super::document::{Changes, STATE};
use super::fields::{OneField, visit_fields};
use super::growth::{self, PlacedList};
use super::survey::holds_a_cell;
use crate::core::state::State;

/// A key of fewer bytes is encoded at every commit, which costs no more than telling whether it must be.
const LARGE: usize = 1024;

/// Says whether a node may have changed the key of a name since the last update.
pub(crate) type IsTouched<'a> = &'a dyn Fn(&str) -> bool;

/// [`StoredState::update`], for a type whose bounds the caller cannot name.
pub(crate) type Update<S> =
    fn(&mut StoredState, &S, Option<IsTouched<'_>>, &mut Changes) -> serde_json::Result<()>;

#[derive(Default)]
pub(crate) struct StoredState {
    /// The JSON, as one stretch; or as one for each key, from the `{` or `,` before its name, and one that closes the object.
    stretches: Vec<Part>,
    /// Buffers for the next encoding of the whole state.
    spare: Part,
    /// The stored keys that the state's type lacks, each after a comma. They are written back with it.
    other_keys: Vec<u8>,
    /// Whether the last update went key by key, and so may have missed a change through a `Mutex` that serde does not show.
    is_provisional: bool,
}

/// What has become of one key.
enum KeyChange {
    Unchanged,
    /// Its new stretch.
    Replaced(Part),
    /// The list at this index among its lists has only grown. The stretch lacks the items that it had.
    Grown(usize, Part),
}

impl StoredState {
    /// Its first update must be of the whole state.
    pub fn new(stored: Option<Part>, other_keys: Vec<u8>) -> Self {
        Self { stretches: Vec::from_iter(stored), other_keys, ..Self::default() }
    }

    pub fn bytes(&self) -> impl Iterator<Item = &[u8]> + Clone {
        self.stretches.iter().map(|stretch| &stretch.bytes[..])
    }

    pub fn size(&self) -> usize {
        self.bytes().map(<[u8]>::len).sum()
    }

    pub fn is_provisional(&self) -> bool {
        self.is_provisional
    }

    /// Notes in `changes` how `state` differs from what is stored. With no `is_touched`, any key may.
    pub fn update<S: State + Serialize + DeserializeOwned>(
        &mut self,
        state: &S,
        is_touched: Option<IsTouched<'_>>,
        changes: &mut Changes,
    ) -> serde_json::Result<()> {
        let news = is_touched.filter(|_| self.size() >= LARGE).and_then(|is_touched| {
            self.split();
            self.find_news(state, is_touched)
        });
        self.is_provisional = news.is_some();
        match news {
            Some(news) => self.take_in(news, changes),
            None => self.replace(state, changes)?,
        }
        Ok(())
    }

    fn replace<S: Serialize + DeserializeOwned>(
        &mut self,
        state: &S,
        changes: &mut Changes,
    ) -> serde_json::Result<()> {
        let mut new = encode_readable(state, std::mem::take(&mut self.spare))?;
        add_members(&mut new.bytes, &self.other_keys);
        let joined = self.stretches.drain(..).reduce(|mut whole, stretch| {
            whole.append(&stretch);
            whole
        });
        self.spare = joined.unwrap_or_default();
        if self.spare.bytes != new.bytes {
            let pieces = diff(&self.spare, &new, &mut changes.literals);
            changes.edits.push((STATE.to_owned(), Some(pieces)));
        }
        self.stretches.push(new);
        Ok(())
    }

    /// Gives each key a stretch of its own, if the encoder has said where they are.
    fn split(&mut self) {
        let [whole] = &mut self.stretches[..] else { return };
        let keys = whole.fields.iter().filter(|field| field.is_outermost);
        let mut starts = Vec::from_iter(keys.map(|field| field.at - 1));
        if starts.is_empty() {
            return;
        }
        starts.push(whole.bytes.len() - self.other_keys.len() - 1);
        let later = Vec::from_iter(starts[1..].iter().rev().map(|start| whole.split_off(*start)));
        self.stretches.extend(later.into_iter().rev());
    }

    /// The news of each key. Gives `None` if the keys are not the same as before, or if one might not be read back.
    fn find_news<S: State + Serialize + DeserializeOwned>(
        &mut self,
        state: &S,
        is_touched: IsTouched<'_>,
    ) -> Option<Vec<KeyChange>> {
        let (_, keys) = self.stretches.split_last_mut().filter(|(_, keys)| !keys.is_empty())?;
        let mut news = Vec::with_capacity(keys.len());
        visit_fields(state, KeyEncoder { state, is_touched, keys, news: &mut news }).ok()?;
        is_readable::<S>(keys, &news).then_some(news)
    }

    fn take_in(&mut self, news: Vec<KeyChange>, changes: &mut Changes) {
        let (mut pieces, mut offset) = (Pieces::default(), 0);
        let size = self.size();
        for (key, news) in
            self.stretches.iter_mut().zip(news.into_iter().chain([KeyChange::Unchanged]))
        {
            let length = key.bytes.len();
            match news {
                KeyChange::Unchanged => pieces.push(Piece::Old(offset, length)),
                KeyChange::Replaced(new) => {
                    pieces.add_diff((key, offset), &new, changes);
                    *key = new;
                }
                KeyChange::Grown(index, mut new) => {
                    let (old, added) = (key.lists[index].clone(), new.lists[index].clone());
                    let needs_comma = !added.place.is_empty();
                    let mut tail = Part::from(Vec::from_iter(needs_comma.then_some(b',')));
                    tail.append(&new.split_off(added.place.start));
                    pieces.push(Piece::Old(offset, old.place.end));
                    let old_tail = key.split_off(old.place.end);
                    pieces.add_diff((&old_tail, offset + old.place.end), &tail, changes);
                    key.append(&tail);
                    key.is_plain = new.is_plain;
                    let end = old.place.end + usize::from(needs_comma) + added.place.len();
                    key.lists[index] =
                        PlacedList { opening: added.opening, place: old.place.start..end };
                }
            }
            offset += length;
        }
        if pieces.0 != [Piece::Old(0, size)] {
            changes.edits.push((STATE.to_owned(), Some(pieces.0)));
        }
    }
}

/// Adds `members`, each after a comma, to the JSON object in `object`.
pub(crate) fn add_members(object: &mut Vec<u8>, members: &[u8]) {
    if !members.is_empty() && object.pop_if(|last| *last == b'}').is_some() {
        let is_empty = object.as_slice() == b"{";
        object.extend(&members[usize::from(is_empty)..]);
        object.push(b'}');
    }
}

/// The pieces of an edit, with neighbours joined.
#[derive(Default)]
struct Pieces(Vec<Piece>);

impl Pieces {
    fn push(&mut self, piece: Piece) {
        match (self.0.last_mut(), piece) {
            (Some(Piece::New(length)), Piece::New(more)) => *length += more,
            (Some(Piece::Old(from, length)), Piece::Old(next, more)) if *from + *length == next => {
                *length += more;
            }
            _ => self.0.push(piece),
        }
    }

    /// Adds those that make `new` of `old`, which starts at `offset`.
    fn add_diff(&mut self, (old, offset): (&Part, usize), new: &Part, changes: &mut Changes) {
        if old.bytes == new.bytes {
            return self.push(Piece::Old(offset, old.bytes.len()));
        }
        for piece in diff(old, new, &mut changes.literals) {
            self.push(match piece {
                Piece::Old(from, length) => Piece::Old(offset + from, length),
                new => new,
            });
        }
    }
}

/// Finds the news of each key, as the state's `Serialize` comes to it.
struct KeyEncoder<'a, S> {
    state: &'a S,
    is_touched: IsTouched<'a>,
    keys: &'a mut [Part],
    news: &'a mut Vec<KeyChange>,
}

impl<S: State> SerializeStruct for KeyEncoder<'_, S> {
    type Ok = ();
    type Error = serde_json::Error;

    fn serialize_field<T: Serialize + ?Sized>(
        &mut self,
        name: &'static str,
        value: &T,
    ) -> serde_json::Result<()> {
        let old = self.keys.get_mut(self.news.len()).filter(|old| name_of(old) == name.as_bytes());
        let old = old.ok_or_else(other_keys)?;
        let is_large = old.bytes.len() >= LARGE;
        // The address shows that `value` is the key itself, and not something that serde has computed.
        let key = is_large.then(|| self.state.__key_at(std::ptr::from_ref(value).addr())).flatten();
        let is_untouched =
            key.is_some_and(|key| is_same_name(key, name) && !(self.is_touched)(key));
        let could_be_spared = is_untouched || (is_large && !old.lists.is_empty());
        old.is_plain = could_be_spared && (old.is_plain || !holds_a_cell(value));
        self.news.push(match is_untouched && old.is_plain {
            true => KeyChange::Unchanged,
            false => encode_key(&OneField(name, value), old)?,
        });
        Ok(())
    }

    fn end(self) -> serde_json::Result<()> {
        if self.news.len() == self.keys.len() { Ok(()) } else { Err(other_keys()) }
    }
}

fn other_keys() -> serde_json::Error {
    serde_json::Error::custom("it has other keys than before")
}

/// The name in a key's stretch, as JSON spells it.
fn name_of(key: &Part) -> &[u8] {
    key.bytes.split(|byte| *byte == b'"').nth(1).unwrap_or_default()
}

/// Whether two names differ by no more than `#[serde(rename_all)]` makes them.
fn is_same_name(a: &str, b: &str) -> bool {
    let letters = |name| str::bytes(name).filter(|byte| !b"_-".contains(byte));
    letters(a).map(|it| it.to_ascii_lowercase()).eq(letters(b).map(|it| it.to_ascii_lowercase()))
}

fn encode_key(key: &impl Serialize, old: &Part) -> serde_json::Result<KeyChange> {
    /// The survey is one, and the encoder the other. A third would be the user's own, to some other end.
    const PASSES: usize = 2;
    let encode = |known| {
        let (encoded, omissions) = growth::without(known, || encode_reusing(key, Part::default()));
        encoded.map(|mut new| {
            new.bytes.pop();
            new.bytes[0] = old.bytes[0];
            (new, omissions)
        })
    };
    let longest = old.lists.iter().enumerate().max_by_key(|(_, list)| list.place.len());
    let longest = longest.filter(|(_, list)| old.is_plain && !list.place.is_empty());
    let (mut new, omissions) = encode(longest.map(|(_, list)| list.opening.items))?;
    let Some((index, list)) = longest.filter(|_| omissions > 0) else {
        let is_same = new.bytes == old.bytes && new.lists.is_empty() && old.lists.is_empty();
        return Ok(if is_same { KeyChange::Unchanged } else { KeyChange::Replaced(new) });
    };
    let is_in_place = new.lists.get(index).is_some_and(|grown| {
        grown.opening.omitted == list.opening.items.count
            && new.bytes[..grown.place.start] == old.bytes[..list.place.start]
    });
    match omissions == PASSES && is_in_place {
        true => {
            new.is_plain = !growth::without(Some(list.opening.items), || holds_a_cell(key)).0;
            Ok(KeyChange::Grown(index, new))
        }
        false => Ok(KeyChange::Replaced(encode(None)?.0)),
    }
}

/// Whether `S` reads the keys that have changed. The others were read when they last did.
fn is_readable<S: DeserializeOwned>(keys: &[Part], news: &[KeyChange]) -> bool {
    let mut object = Vec::new();
    for news in news {
        let (KeyChange::Replaced(new) | KeyChange::Grown(_, new)) = news else { continue };
        // Only a whole state says how many of these it has restored.
        if !new.some_nulls.is_empty() {
            return false;
        }
        object.push(if object.is_empty() { b'{' } else { b',' });
        object.extend(&new.abridged().as_ref().unwrap_or(&new.bytes)[1..]);
    }
    if object.is_empty() {
        return true;
    }
    object.push(b'}');
    // Serde reads all the keys that are there, and only at the closing brace misses the others.
    decode::<S>(&object).err().is_none_or(|error| {
        let (message, is_at_end) = (error.to_string(), error.column() == object.len());
        let missed =
            message.strip_prefix("missing field `").and_then(|rest| rest.split('`').next());
        let mut left_out =
            keys.iter().zip(news).filter(|(_, it)| matches!(it, KeyChange::Unchanged));
        is_at_end && left_out.any(|(key, _)| Some(name_of(key)) == missed.map(str::as_bytes))
    })
}
