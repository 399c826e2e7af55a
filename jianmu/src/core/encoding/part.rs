//! An encoded value, with what the encoder noted of its layout.

use std::ops::Range;

use super::growth::PlacedList;
use super::survey::SomeNull;

/// An encoded value, or a stretch of one.
#[derive(Clone, Debug, Default)]
pub struct Part {
    pub(crate) bytes: Vec<u8>,
    /// Each object field that is not inside an array, so that fields are compared one by one.
    pub(super) fields: Vec<FieldStart>,
    /// Each `List` that is not inside an array.
    pub(super) lists: Vec<PlacedList>,
    /// Where each `Encoded` is, and its number. A reused buffer mostly has them in place already.
    pub(super) frozen: Vec<(Range<usize>, u64)>,
    pub(super) some_nulls: Vec<SomeNull>,
    /// Whether its value has been found to hold no `Mutex` or the like.
    pub(super) is_plain: bool,
}

/// Where a field's name starts.
#[derive(Clone, Copy, Debug)]
pub(super) struct FieldStart {
    pub at: usize,
    /// Whether it is a field of the outermost object.
    pub is_outermost: bool,
}

impl From<Vec<u8>> for Part {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }
}

impl Part {
    /// Its JSON with only the first of each run of messages, so that a long history is not read at every commit.
    pub(super) fn abridged(&self) -> Option<Vec<u8>> {
        let (mut abridged, mut done) = (Vec::new(), 0);
        for pair in self.frozen.windows(2).filter(|pair| pair[0].0.end + 1 == pair[1].0.start) {
            abridged.extend(&self.bytes[done..pair[0].0.end]);
            done = pair[1].0.end;
        }
        (done > 0).then(|| [&abridged[..], &self.bytes[done..]].concat())
    }

    /// Takes away what starts at `at`. A list that `at` is in stays, with a place that reaches past the bytes.
    pub(super) fn split_off(&mut self, at: usize) -> Self {
        self.frozen.truncate(self.frozen.partition_point(|(place, _)| place.end <= at));
        let mut rest = Self::from(self.bytes.split_off(at));
        let fields = self.fields.drain(self.fields.partition_point(|field| field.at < at)..);
        rest.fields.extend(fields.map(|field| FieldStart { at: field.at - at, ..field }));
        let lists = self.lists.drain(self.lists.partition_point(|list| list.place.start <= at)..);
        rest.lists.extend(lists.map(|PlacedList { opening, place }| PlacedList {
            opening,
            place: place.start - at..place.end - at,
        }));
        rest
    }

    pub(super) fn append(&mut self, rest: &Self) {
        let at = self.bytes.len();
        self.bytes.extend_from_slice(&rest.bytes);
        self.fields
            .extend(rest.fields.iter().map(|field| FieldStart { at: at + field.at, ..*field }));
        self.lists.extend(rest.lists.iter().map(|PlacedList { opening, place }| PlacedList {
            opening: *opening,
            place: at + place.start..at + place.end,
        }));
    }
}
