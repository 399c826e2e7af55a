//! Encodes values as stored JSON. A value that could not be read back is refused when it is written, so that
//! no later resume fails on it.

use std::cell::{Cell, RefCell};
use std::io::{self, Write};
use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::ser::Error as _;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::ser::{CompactFormatter, Formatter};

use super::growth::{Opening, PlacedList, opening_list};
use super::part::FieldStart;
pub use super::part::Part;
use super::somes::{self, MARK};
use super::survey::{SomeNull, survey};

/// serde_json reads 128 levels; the rest is room for what is wrapped around a value.
pub(crate) const MAX_DEPTH: usize = 100;

pub(crate) fn too_deep() -> String {
    format!("it nests more than {MAX_DEPTH} levels deep")
}

thread_local! {
    /// Whether this thread is inside [`encode`], and so is writing stored JSON.
    static ENCODING: Cell<bool> = const { Cell::new(false) };
    /// The number of the `Encoded` whose JSON is being written.
    static FROZEN: Cell<Option<u64>> = const { Cell::new(None) };
}

impl Part {
    /// Refuses the part unless `read` can read it back, with every `Some(null)` in it. `read` gives how many
    /// of those it has restored.
    fn check(self, read: fn(&[u8]) -> serde_json::Result<usize>) -> serde_json::Result<Self> {
        let restored = match self.abridged().and_then(|abridged| read(&abridged).ok()) {
            Some(restored) => restored,
            None => read(&self.bytes).map_err(|error| {
                serde_json::Error::custom(format!("its type cannot read it back: {error}"))
            })?,
        };
        match self.some_nulls.first() {
            Some(first) if restored < self.some_nulls.len() => {
                Err(some_null(first, "its type reads"))
            }
            _ => Ok(self),
        }
    }
}

fn some_null(found: &SomeNull, reader: &str) -> serde_json::Error {
    let holder =
        if found.field.is_empty() { "it".to_owned() } else { format!("`{}`", found.field) };
    serde_json::Error::custom(format!(
        "{holder} holds a `Some` of `null`, which {reader} as `None`"
    ))
}

pub(crate) fn encode<T: Serialize + ?Sized>(value: &T) -> serde_json::Result<Part> {
    encode_reusing(value, Part::default())
}

/// Encodes a value into `buffer`, and refuses it unless it can be read back.
pub(crate) fn encode_readable<T: Serialize + DeserializeOwned>(
    value: &T,
    buffer: Part,
) -> serde_json::Result<Part> {
    encode_reusing(value, buffer)?.check(|bytes| read::<T>(bytes).map(|(_, restored)| restored))
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> serde_json::Result<T> {
    read(bytes).map(|(value, _)| value)
}

fn read<T: DeserializeOwned>(bytes: &[u8]) -> serde_json::Result<(T, usize)> {
    if bytes.contains(&MARK) { somes::read(bytes) } else { Ok((serde_json::from_slice(bytes)?, 0)) }
}

/// A value as JSON, unless it holds NaN or infinity.
pub(crate) fn finite_value(value: &(impl Serialize + ?Sized)) -> serde_json::Result<Value> {
    finite_value_by(value, |value| serde_json::to_value(value))
}

/// As [`finite_value`], with another encoder.
pub(crate) fn finite_value_by<T: Serialize + ?Sized>(
    value: &T,
    to_value: impl FnOnce(&T) -> serde_json::Result<Value>,
) -> serde_json::Result<Value> {
    survey(value)?;
    to_value(value)
}

/// A value as JSON, with its hash sets sorted. It is refused if a reader of that JSON would get a different value.
pub(crate) fn exact_value(value: &(impl Serialize + ?Sized)) -> serde_json::Result<Value> {
    match survey(value)?.first() {
        Some(first) => Err(some_null(first, "would arrive")),
        None => super::sorted_sets::to_value(value),
    }
}

pub(super) fn encode_reusing<T: Serialize + ?Sized>(
    value: &T,
    mut buffer: Part,
) -> serde_json::Result<Part> {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            ENCODING.set(self.0);
        }
    }
    let _restore = Restore(ENCODING.replace(true));
    let some_nulls = survey(value)?;
    buffer.fields.clear();
    buffer.lists.clear();
    buffer.is_plain = false;
    let draft = RefCell::new(PartWriter { part: buffer, written: 0, frozen: 0 });
    value.serialize(&mut serde_json::Serializer::with_formatter(
        Output(&draft),
        Marker {
            draft: &draft,
            depth: 0,
            arrays: 0,
            list: None,
            nulls: 0,
            some_nulls: &some_nulls,
        },
    ))?;
    let PartWriter { mut part, written, frozen } = draft.into_inner();
    part.bytes.truncate(written);
    part.frozen.truncate(frozen);
    part.some_nulls = some_nulls;
    Ok(part)
}

/// The JSON of a value that never changes, kept so that a long history is not encoded at every commit.
#[derive(Clone, Debug, Default)]
pub(crate) struct Encoded(std::sync::OnceLock<(u64, Box<serde_json::value::RawValue>)>);

impl Encoded {
    /// Serializes `value`, which must be the same on every call.
    pub fn serialize<S: serde::Serializer>(
        &self,
        value: &impl Serialize,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        use std::sync::atomic::{AtomicU64, Ordering};

        // Raw JSON means nothing to other formats.
        if !ENCODING.get() {
            return value.serialize(serializer);
        }
        if self.0.get().is_none() {
            static NUMBERS: AtomicU64 = AtomicU64::new(0);
            let raw = encode(value).and_then(|part| serde_json::from_slice(&part.bytes));
            let _ = self
                .0
                .set((NUMBERS.fetch_add(1, Ordering::Relaxed), raw.map_err(S::Error::custom)?));
        }
        FROZEN.set(self.0.get().map(|(number, _)| *number));
        let result = self.0.get().map(|(_, raw)| raw).serialize(serializer);
        FROZEN.set(None);
        result
    }
}

/// The cache is derived from its value, so it must not affect a comparison.
impl PartialEq for Encoded {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// A part that is being overwritten in place. The bytes past `written` are still the old ones.
struct PartWriter {
    part: Part,
    written: usize,
    frozen: usize,
}

impl PartWriter {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        match self.part.bytes.get_mut(self.written..self.written + bytes.len()) {
            Some(room) => room.copy_from_slice(bytes),
            None => {
                self.part.bytes.truncate(self.written);
                self.part.bytes.extend_from_slice(bytes);
            }
        }
        self.written += bytes.len();
    }

    /// Writes the cached JSON of an [`Encoded`], unless the same JSON is already at this position.
    fn put_frozen(&mut self, number: u64, bytes: &[u8]) {
        let mark = (self.written..self.written + bytes.len(), number);
        if self.part.frozen.get(self.frozen) == Some(&mark) {
            self.written += bytes.len();
        } else {
            self.part.frozen.truncate(self.frozen);
            self.part.frozen.push(mark);
            self.put(bytes);
        }
        self.frozen += 1;
    }
}

struct Output<'a>(&'a RefCell<PartWriter>);

impl Write for Output<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().put(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes compact JSON, and notes where fields and lists are.
struct Marker<'a> {
    draft: &'a RefCell<PartWriter>,
    depth: usize,
    arrays: usize,
    /// The outermost array, if that is a `List`, and where its items start.
    list: Option<(Opening, usize)>,
    /// How many `null`s have been written.
    nulls: usize,
    /// The `null`s still to come that are inside a `Some`, and so need marks.
    some_nulls: &'a [SomeNull],
}

impl Marker<'_> {
    fn descend(&mut self) -> io::Result<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err(io::Error::other(too_deep())) } else { Ok(()) }
    }
}

impl Formatter for Marker<'_> {
    fn write_null<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        if let [next, rest @ ..] = self.some_nulls
            && next.position == self.nulls
        {
            self.some_nulls = rest;
            writer.write_all(&vec![MARK; next.somes])?;
        }
        self.nulls += 1;
        CompactFormatter.write_null(writer)
    }

    fn begin_array<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.arrays += 1;
        self.descend().and_then(|()| CompactFormatter.begin_array(writer))?;
        if self.arrays == 1 {
            self.list = opening_list().map(|opening| (opening, self.draft.borrow().written));
        }
        Ok(())
    }

    fn end_array<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.arrays -= 1;
        self.depth -= 1;
        if let Some((opening, start)) = self.list.take_if(|_| self.arrays == 0) {
            let PartWriter { part, written, .. } = &mut *self.draft.borrow_mut();
            part.lists.push(PlacedList { opening, place: start..*written });
        }
        CompactFormatter.end_array(writer)
    }

    fn begin_object<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.descend().and_then(|()| CompactFormatter.begin_object(writer))
    }

    fn end_object<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.depth -= 1;
        CompactFormatter.end_object(writer)
    }

    fn begin_object_key<W: Write + ?Sized>(
        &mut self,
        writer: &mut W,
        first: bool,
    ) -> io::Result<()> {
        CompactFormatter.begin_object_key(writer, first)?;
        if self.arrays == 0 {
            let PartWriter { part, written, .. } = &mut *self.draft.borrow_mut();
            part.fields.push(FieldStart { at: *written, is_outermost: self.depth == 1 });
        }
        Ok(())
    }

    fn write_raw_fragment<W: Write + ?Sized>(&mut self, _: &mut W, json: &str) -> io::Result<()> {
        match FROZEN.take() {
            Some(number) => self.draft.borrow_mut().put_frozen(number, json.as_bytes()),
            None => self.draft.borrow_mut().put(json.as_bytes()),
        }
        Ok(())
    }
}

type Functions<T> = (fn(&T) -> serde_json::Result<Part>, fn(&[u8]) -> serde_json::Result<T>);

/// How a subtree's key or a `for_each`'s results are stored, if their type has serde.
pub struct Codec<T> {
    pub(crate) name: &'static str,
    pub(crate) functions: Option<Functions<T>>,
}

impl<T> Codec<T> {
    /// The value's name and type, if it cannot be stored.
    pub(crate) fn lack(&self) -> Option<(&'static str, &'static str)> {
        self.functions.is_none().then(|| (self.name, std::any::type_name::<T>()))
    }
}

/// Finds the codec of `T`: the inherent method if `T` has serde, and [`NoCodec`]'s if not.
pub struct CodecOf<T>(pub PhantomData<T>);

// With `DeserializeOwned`, method lookup would pick this for `&'static str` and then fail to compile.
impl<T: Serialize + Deserialize<'static>> CodecOf<T> {
    /// A codec that works, unless `T` holds a reference.
    pub fn __codec(self, name: &'static str) -> Codec<T> {
        let functions: Functions<T> = (
            |value| encode(value)?.check(|bytes| Ok(somes::read::<T>(bytes)?.1)),
            |bytes| Ok(somes::read(bytes)?.0),
        );
        Codec {
            name,
            functions: Some(functions).filter(|_| !std::any::type_name::<T>().contains('&')),
        }
    }
}

/// The fallback of [`CodecOf`].
pub trait NoCodec<T> {
    /// A codec that cannot store anything, and so makes `attach` refuse the tree.
    fn __codec(self, name: &'static str) -> Codec<T>;
}

impl<T> NoCodec<T> for CodecOf<T> {
    fn __codec(self, name: &'static str) -> Codec<T> {
        Codec { name, functions: None }
    }
}
