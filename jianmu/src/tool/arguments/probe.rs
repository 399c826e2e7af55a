//! A deserializer that shows a type some JSON, perhaps tampered with, and notes what the type does.
//!
//! Serde does not say which fields it drops. Where a type reads straight from the deserializer, a dropped
//! field is one that it asks to skip. But `flatten` and most kinds of enum first copy the value into a
//! buffer, where nothing can be watched but the errors that they make. So one field at a time is
//! replaced with something that no type accepts: if that changes nothing, the field is not read.

use std::any::type_name;
use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::fmt;

use serde::de::value::{
    BytesDeserializer, MapAccessDeserializer, MapDeserializer, SeqDeserializer,
};
use serde::de::{self, DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor};
use serde_json::{Map, Value};

use super::flaw::PathSegment;

/// Serde's tuples and arrays are at most this long, so a longer list can lose items and still be read.
const MAX_TUPLE: usize = 32;
/// An object with more names than this is taken for a map, which can lose entries in the same way.
const MAX_STRUCT: usize = 256;

thread_local! {
    /// Serde makes errors through functions that take no context, so this is where they are counted.
    static ERRORS: RefCell<Errors> = RefCell::default();
}

/// The errors that a type made while it read a value, even those that it went on to swallow.
#[derive(Default, PartialEq)]
pub(super) struct Errors {
    count: usize,
    /// The names of the fields that it was given twice.
    pub duplicates: Vec<&'static str>,
}

/// An error that says nothing: only its making is of interest.
#[derive(Debug, thiserror::Error)]
#[error("the value does not fit")]
pub struct Unfit;

impl de::Error for Unfit {
    fn custom<T: fmt::Display>(_: T) -> Self {
        ERRORS.with_borrow_mut(|errors| errors.count += 1);
        Self
    }

    fn duplicate_field(field: &'static str) -> Self {
        ERRORS.with_borrow_mut(|errors| errors.duplicates.push(field));
        Self::custom(field)
    }
}

/// Reads some type from a probe.
pub(super) type Reader = fn(Probe<'_>) -> Result<(), Unfit>;

pub(super) fn read<T: DeserializeOwned>(probe: Probe<'_>) -> Result<(), Unfit> {
    T::deserialize(probe).map(drop)
}

/// What is done to the part of the value that a trial is about.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tamper {
    Nothing,
    /// It is replaced with something that no type accepts.
    Spoil,
    /// Its field is given twice.
    Repeat,
}

/// What the trials of one value have seen.
#[derive(Default)]
pub(super) struct Log {
    /// The addresses of the parts that the type skipped or buffered.
    doubtful: RefCell<HashSet<usize>>,
    /// How many parts have been shown, in all trials.
    pub shown: Cell<usize>,
}

impl Log {
    /// Shows `reader` all of `value`, and says whether that was read.
    pub fn survey(&self, reader: Reader, value: &Value) -> bool {
        reader(Probe { shown: Shown::Value(value), focus: Focus::All, log: self }).is_ok()
    }

    /// Whether the survey left it open if `part`, and all inside it, was read.
    pub fn is_doubtful(&self, part: &Value) -> bool {
        self.doubtful.borrow().contains(&std::ptr::from_ref(part).addr())
    }

    /// Shows `reader` the part of `value` at `path`, and little else of long lists and maps. Says whether
    /// that was read, and with which errors.
    pub fn trial(
        &self,
        reader: Reader,
        value: &Value,
        path: &[PathSegment],
        tamper: Tamper,
    ) -> (bool, Errors) {
        ERRORS.take();
        let probe = Probe { shown: Shown::Value(value), focus: Focus::On(path, tamper), log: self };
        (reader(probe).is_ok(), ERRORS.take())
    }
}

#[derive(Clone, Copy)]
enum Shown<'a> {
    Value(&'a Value),
    Name(&'a str),
    Spoilt,
}

#[derive(Clone, Copy)]
enum Focus<'a> {
    /// It is a survey.
    All,
    /// The trial is about the part at this path from here.
    On(&'a [PathSegment], Tamper),
    /// The trial is about some other part.
    Elsewhere,
}

/// The deserializer.
#[derive(Clone, Copy)]
pub struct Probe<'a> {
    shown: Shown<'a>,
    focus: Focus<'a>,
    log: &'a Log,
}

impl<'a> Probe<'a> {
    /// The probe of a part of this value, which is on the way to the trial's part or is not.
    fn part(self, value: &'a Value, is_on_path: bool) -> Self {
        let (shown, focus) = match self.focus {
            Focus::All => (Shown::Value(value), Focus::All),
            Focus::On([_], Tamper::Spoil) if is_on_path => (Shown::Spoilt, Focus::Elsewhere),
            Focus::On([_, rest @ ..], tamper) if is_on_path => {
                (Shown::Value(value), Focus::On(rest, tamper))
            }
            _ => (Shown::Value(value), Focus::Elsewhere),
        };
        Self { shown, focus, ..self }
    }

    fn items(self, items: &'a [Value]) -> impl Iterator<Item = Self> {
        let target = match self.focus {
            Focus::On([PathSegment::Item(index), ..], _) => Some(*index),
            _ => None,
        };
        let is_whole = matches!(self.focus, Focus::All) || items.len() <= MAX_TUPLE;
        let (first, count) = if is_whole { (0, items.len()) } else { (target.unwrap_or(0), 1) };
        let items = items.iter().enumerate().skip(first).take(count);
        items.map(move |(index, item)| self.part(item, Some(index) == target))
    }

    /// The field on the trial's path comes last, so that spoiling it spares the type no other error.
    fn fields(self, fields: &'a Map<String, Value>) -> impl Iterator<Item = (Self, Self)> {
        let (target, times) = match self.focus {
            Focus::On([PathSegment::Field(name)], Tamper::Repeat) => {
                (fields.get_key_value(name), 2)
            }
            Focus::On([PathSegment::Field(name), ..], _) => (fields.get_key_value(name), 1),
            _ => (None, 0),
        };
        let is_whole = matches!(self.focus, Focus::All) || fields.len() <= MAX_STRUCT;
        let is_target = move |name: &String| target.is_some_and(|(target, _)| target == name);
        let others = fields.iter().take(if is_whole { fields.len() } else { 1 });
        let others = others.filter(move |(name, _)| !is_target(name));
        others.chain(std::iter::repeat_n(target, times).flatten()).map(move |(name, value)| {
            (Self { shown: Shown::Name(name), ..self }, self.part(value, is_target(name)))
        })
    }

    fn show<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Unfit> {
        self.log.shown.set(self.log.shown.get() + 1);
        match self.shown {
            Shown::Spoilt => visitor.visit_newtype_struct(BytesDeserializer::new(&[0xff])),
            Shown::Name(name) => visitor.visit_borrowed_str(name),
            Shown::Value(Value::Array(items)) => {
                SeqDeserializer::new(self.items(items)).deserialize_any(visitor)
            }
            Shown::Value(Value::Object(fields)) => {
                MapDeserializer::new(self.fields(fields)).deserialize_any(visitor)
            }
            Shown::Value(scalar) => scalar.deserialize_any(visitor).map_err(Unfit::custom),
        }
    }

    /// A map whose keys are numbers or booleans has them as strings in JSON.
    fn show_scalar<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Unfit> {
        let Shown::Name(name) = self.shown else { return self.show(visitor) };
        let scalar = serde_json::from_str::<Value>(name);
        scalar.and_then(|scalar| scalar.deserialize_any(visitor)).map_err(Unfit::custom)
    }

    fn doubt(self) {
        if let (Focus::All, Shown::Value(value)) = (self.focus, self.shown) {
            self.log.doubtful.borrow_mut().insert(std::ptr::from_ref(value).addr());
        }
    }
}

macro_rules! forward {
    ($to:ident: $($method:ident($($unused:ty),*))*) => {$(
        fn $method<V: Visitor<'a>>(self, $(_: $unused,)* visitor: V) -> Result<V::Value, Unfit> {
            self.$to(visitor)
        }
    )*};
}

impl<'a> Deserializer<'a> for Probe<'a> {
    type Error = Unfit;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Unfit> {
        // A `Value` keeps all that it is given, so trials of its fields would be wasted.
        if type_name::<V::Value>() != type_name::<Value>() {
            self.doubt();
        }
        self.show(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Unfit> {
        self.doubt();
        visitor.visit_unit()
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Unfit> {
        match self.shown {
            Shown::Value(Value::Null) => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Unfit> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Unfit> {
        match self.shown {
            // Serde would take the fields by position, where no guard looks for them.
            Shown::Value(Value::Array(_)) => Err(Unfit::custom("a list for a struct")),
            _ => self.show(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Unfit> {
        match self.shown {
            Shown::Name(name) => visitor.visit_enum(name.into_deserializer()),
            Shown::Value(Value::String(name)) => {
                visitor.visit_enum(name.as_str().into_deserializer())
            }
            Shown::Value(Value::Object(fields)) => visitor
                .visit_enum(MapAccessDeserializer::new(MapDeserializer::new(self.fields(fields)))),
            _ => self.show(visitor),
        }
    }

    forward! { show_scalar:
        deserialize_bool() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
    }

    forward! { show:
        deserialize_char() deserialize_str() deserialize_string() deserialize_identifier()
        deserialize_bytes() deserialize_byte_buf() deserialize_seq() deserialize_map()
        deserialize_unit() deserialize_unit_struct(&'static str)
        deserialize_tuple(usize) deserialize_tuple_struct(&'static str, usize)
    }
}

impl<'a> IntoDeserializer<'a, Unfit> for Probe<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
