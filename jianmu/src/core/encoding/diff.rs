//! Describes a part's new bytes as pieces of its old bytes, so that a growing history is stored only once.
//!
//! No general diff crate is used, because the pieces are a stored format, and the encoder's list of field
//! starts lets this run in linear time.

use std::collections::{HashMap, VecDeque};
use std::iter::Peekable;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::codec::Part;

/// A shorter match costs more to describe than to write again.
const SHORTEST_COPY: usize = 16;

/// Up to this many fields, searching a list costs less than building a map.
const FEW_FIELDS: usize = 32;

/// One piece of the new bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Piece {
    /// This many bytes from the step's literals.
    New(usize),
    /// A copy from the old bytes: an offset and a length.
    Old(usize, usize),
}

impl Part {
    /// What comes before the first field, and then each field.
    fn segments(&self) -> impl Iterator<Item = Range<usize>> {
        let starts = self.fields.iter().map(|field| field.at);
        let ends = starts.clone().chain([self.bytes.len()]);
        [0].into_iter().chain(starts).zip(ends).map(|(start, end)| start..end)
    }

    /// A segment's field name. It need not be exact, since a wrong match only makes the step larger.
    fn label(&self, segment: &Range<usize>) -> &[u8] {
        let bytes = if segment.start == 0 { &[] } else { &self.bytes[segment.clone()] };
        &bytes[..bytes.windows(2).position(|pair| pair == b"\":").unwrap_or(0)]
    }
}

/// The segments of an old part that no new segment has been paired with.
struct Counterparts<'a, I: Iterator> {
    old: &'a Part,
    in_order: Peekable<I>,
    /// Most changes keep the fields in their order. Once one is out of order, the remaining segments move here,
    /// each with its label, if the part has few fields.
    listed: Vec<(&'a [u8], Range<usize>)>,
    /// Where they move instead if the part has many fields.
    by_label: Option<HashMap<&'a [u8], VecDeque<Range<usize>>>>,
}

impl<I: Iterator<Item = Range<usize>>> Counterparts<'_, I> {
    /// Takes the first segment that has this label.
    fn take(&mut self, label: &[u8]) -> Option<Range<usize>> {
        let old = self.old;
        if let Some(next) = self.in_order.next_if(|segment| old.label(segment) == label) {
            return Some(next);
        }
        if old.fields.len() <= FEW_FIELDS {
            for segment in self.in_order.by_ref() {
                self.listed.push((old.label(&segment), segment));
            }
            let position = self.listed.iter().position(|(listed, _)| *listed == label)?;
            let (_, segment) = self.listed.remove(position);
            return Some(segment);
        }
        for segment in self.in_order.by_ref() {
            let by_label = self.by_label.get_or_insert_default();
            by_label.entry(old.label(&segment)).or_default().push_back(segment);
        }
        self.by_label.as_mut()?.get_mut(label)?.pop_front()
    }
}

/// The pieces that make `new` from `old`. New bytes are added to `literals`.
pub(crate) fn diff(old: &Part, new: &Part, literals: &mut Vec<u8>) -> Vec<Piece> {
    if old.bytes.len() < SHORTEST_COPY && !new.bytes.is_empty() {
        literals.extend_from_slice(&new.bytes);
        return vec![Piece::New(new.bytes.len())];
    }
    let mut earlier = Counterparts {
        old,
        in_order: old.segments().peekable(),
        listed: Vec::new(),
        by_label: None,
    };
    // Each is a range of `new`, and where the same bytes start in `old`.
    let mut matches: Vec<(Range<usize>, usize)> = Vec::new();
    let mut add = |range: Range<usize>, from: usize| match matches.last_mut() {
        Some((last, start)) if last.end == range.start && *start + last.len() == from => {
            last.end = range.end
        }
        _ => matches.push((range, from)),
    };
    for segment in new.segments() {
        let Some(before) = earlier.take(new.label(&segment)) else { continue };
        let (was, is) = (&old.bytes[before.clone()], &new.bytes[segment.clone()]);
        let head = common_prefix(was, is);
        let tail = was[head..]
            .iter()
            .rev()
            .zip(is[head..].iter().rev())
            .take_while(|(a, b)| a == b)
            .count();
        add(segment.start..segment.start + head, before.start);
        if tail > 0 {
            add(segment.end - tail..segment.end, before.end - tail);
        }
    }

    let mut pieces = Vec::new();
    let mut done = 0;
    let end = (new.bytes.len()..new.bytes.len(), 0);
    for (range, from) in
        matches.into_iter().filter(|(range, _)| range.len() >= SHORTEST_COPY).chain([end])
    {
        literals.extend_from_slice(&new.bytes[done..range.start]);
        if done < range.start {
            pieces.push(Piece::New(range.start - done));
        }
        if !range.is_empty() {
            pieces.push(Piece::Old(from, range.len()));
        }
        done = range.end;
    }
    pieces
}

fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    const BLOCK: usize = 256;
    let blocks =
        a.chunks_exact(BLOCK).zip(b.chunks_exact(BLOCK)).take_while(|(a, b)| a == b).count()
            * BLOCK;
    blocks + a[blocks..].iter().zip(&b[blocks..]).take_while(|(a, b)| a == b).count()
}

/// Turns `bytes` into what `pieces` describe, taking from `literals`. Gives `None` if they do not fit.
pub(crate) fn apply(bytes: &mut Vec<u8>, pieces: &[Piece], literals: &mut &[u8]) -> Option<()> {
    let length = |piece: &Piece| if let Piece::Old(_, length) = piece { *length } else { 0 };
    // `diff` never copies an old byte twice, so refuse pieces that copy more than there is. Such pieces could
    // double a part's size in each step.
    pieces.iter().map(length).try_fold(bytes.len(), usize::checked_sub)?;
    // The longest old piece, which is the history, is moved in place and never copied out.
    let longest = (0..pieces.len()).max_by_key(|index| length(&pieces[*index]));
    let mut head = Vec::new();
    let mut kept = None;
    let mut tail = Vec::new();
    for (index, piece) in pieces.iter().enumerate() {
        let piece = match *piece {
            Piece::New(length) => literals.split_off(..length)?,
            Piece::Old(from, length) => {
                let piece = bytes.get(from..from.checked_add(length)?)?;
                if Some(index) == longest {
                    kept = Some(from..from + length);
                    continue;
                }
                piece
            }
        };
        let side = if kept.is_some() { &mut tail } else { &mut head };
        side.extend_from_slice(piece);
    }
    let kept = kept.unwrap_or_default();
    bytes.truncate(kept.end);
    bytes.splice(..kept.start, head);
    bytes.extend_from_slice(&tail);
    Some(())
}
