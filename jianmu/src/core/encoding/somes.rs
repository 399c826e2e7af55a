//! Reading `Some(null)` back, which plain JSON cannot tell from `None`.
//!
//! The writer puts one [`MARK`] before a `null` for each `Some` around it. That is whitespace, so any other
//! reader still sees `null`.

use std::cell::Cell;
use std::{fmt, io};

use serde::de::{
    self, Deserialize, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};

/// No printer of JSON puts a carriage return straight before a value.
pub(crate) const MARK: u8 = b'\r';

/// Reads a value. Also gives how many of the marked `null`s it took as `Some`.
pub(crate) fn read<'de, T: Deserialize<'de>>(bytes: &[u8]) -> serde_json::Result<(T, usize)> {
    let source = MarkedBytes { bytes, position: Cell::new(0), restored: Cell::new(0) };
    let mut json = serde_json::Deserializer::from_reader(&source);
    let value = T::deserialize(Marked(&mut json, &source))?;
    json.end()?;
    Ok((value, source.restored.get()))
}

struct MarkedBytes<'a> {
    bytes: &'a [u8],
    position: Cell<usize>,
    restored: Cell<usize>,
}

impl io::Read for &MarkedBytes<'_> {
    /// Gives a byte at a time, so that the position is the parser's own.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (Some(byte), Some(room)) = (self.bytes.get(self.position.get()), buffer.first_mut())
        else {
            return Ok(0);
        };
        *room = *byte;
        self.position.set(self.position.get() + 1);
        Ok(1)
    }
}

impl MarkedBytes<'_> {
    /// The number of marks before the `null` that has just been read.
    fn marks(&self) -> usize {
        let before = self.bytes[..self.position.get()].strip_suffix(b"null").unwrap_or_default();
        before.iter().rev().take_while(|byte| **byte == MARK).count()
    }
}

/// A `null` inside this many `Some`s.
struct Null<E>(usize, std::marker::PhantomData<E>);

impl<'de, E: de::Error> Deserializer<'de> for Null<E> {
    type Error = E;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        visitor.visit_unit()
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        match self.0.checked_sub(1) {
            Some(somes) => visitor.visit_some(Self(somes, self.1)),
            None => visitor.visit_none(),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, E> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct
        seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

/// Any part of serde's reading, passed on unchanged but for `visit_none`.
struct Marked<'a, T>(T, &'a MarkedBytes<'a>);

macro_rules! forward_requests {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Self::Error> {
            self.0.$method($($argument,)* Marked(visitor, self.1))
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Marked<'_, D> {
    type Error = D::Error;

    forward_requests! {
        deserialize_any() deserialize_bool() deserialize_char() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_option() deserialize_unit() deserialize_seq() deserialize_map()
        deserialize_identifier() deserialize_ignored_any() deserialize_tuple(length: usize)
        deserialize_unit_struct(name: &'static str) deserialize_newtype_struct(name: &'static str)
        deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }
}

macro_rules! forward_values {
    ($($method:ident($type:ty))*) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<V::Value, E> {
            self.0.$method(value)
        }
    )*};
}

macro_rules! forward_insides {
    ($($method:ident($bound:ident))*) => {$(
        fn $method<A: $bound<'de>>(self, inside: A) -> Result<V::Value, A::Error> {
            self.0.$method(Marked(inside, self.1))
        }
    )*};
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Marked<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(f)
    }

    fn visit_none<E: de::Error>(self) -> Result<V::Value, E> {
        let somes = self.1.marks();
        self.1.restored.set(self.1.restored.get() + usize::from(somes > 0));
        Null(somes, std::marker::PhantomData).deserialize_option(self.0)
    }

    fn visit_unit<E: de::Error>(self) -> Result<V::Value, E> {
        self.0.visit_unit()
    }

    forward_values! {
        visit_bool(bool) visit_i64(i64) visit_i128(i128) visit_u64(u64) visit_u128(u128) visit_f64(f64)
        visit_str(&str) visit_borrowed_str(&'de str) visit_string(String)
        visit_bytes(&[u8]) visit_borrowed_bytes(&'de [u8]) visit_byte_buf(Vec<u8>)
    }

    forward_insides! {
        visit_some(Deserializer) visit_newtype_struct(Deserializer)
        visit_seq(SeqAccess) visit_map(MapAccess) visit_enum(EnumAccess)
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Marked<'_, S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        self.0.deserialize(Marked(deserializer, self.1))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Marked<'_, A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.0.next_element_seed(Marked(seed, self.1))
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Marked<'_, A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.0.next_key_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.0.next_value_seed(Marked(seed, self.1))
    }
}

impl<'a, 'de, A: EnumAccess<'de>> EnumAccess<'de> for Marked<'a, A> {
    type Error = A::Error;
    type Variant = Marked<'a, A::Variant>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), A::Error> {
        let (name, variant) = self.0.variant_seed(seed)?;
        Ok((name, Marked(variant, self.1)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Marked<'_, A> {
    type Error = A::Error;

    fn unit_variant(self) -> Result<(), A::Error> {
        self.0.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.0.newtype_variant_seed(Marked(seed, self.1))
    }

    forward_requests! {
        tuple_variant(length: usize) struct_variant(fields: &'static [&'static str])
    }
}
