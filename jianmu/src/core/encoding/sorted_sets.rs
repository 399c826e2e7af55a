//! A value as JSON in which each hash set is sorted. A tool's call, a send and a spawn are known by their JSON, so
//! equal sets must give the same, in any process.

use serde::ser::{self, Serialize};
use serde_json::value::Serializer as ToValue;
use serde_json::{Error, Value};

use crate::core::digest::{canonical, is_hash_set};

pub(crate) fn to_value(value: &(impl Serialize + ?Sized)) -> Result<Value, Error> {
    value.serialize(Sorting)
}

struct Sorting;

/// One of `serde_json`'s builders of a list or an object.
struct Members<B>(B);

macro_rules! forward {
    ($($method:ident($($argument:ident: $ty:ty),*))*) => {$(
        fn $method(self $(, $argument: $ty)*) -> Result<Value, Error> {
            ToValue.$method($($argument),*)
        }
    )*};
}

macro_rules! open {
    ($($method:ident($($argument:ident: $ty:ty),*) -> $builder:ident)*) => {$(
        type $builder = Members<<ToValue as ser::Serializer>::$builder>;

        fn $method(self $(, $argument: $ty)*) -> Result<Self::$builder, Error> {
            ToValue.$method($($argument),*).map(Members)
        }
    )*};
}

type Name = &'static str;

impl ser::Serializer for Sorting {
    type Ok = Value;
    type Error = Error;

    forward! {
        serialize_bool(it: bool) serialize_char(it: char) serialize_str(it: &str) serialize_bytes(it: &[u8])
        serialize_i8(it: i8) serialize_i16(it: i16) serialize_i32(it: i32) serialize_i64(it: i64)
        serialize_u8(it: u8) serialize_u16(it: u16) serialize_u32(it: u32) serialize_u64(it: u64)
        serialize_i128(it: i128) serialize_u128(it: u128) serialize_f32(it: f32) serialize_f64(it: f64)
        serialize_none() serialize_unit() serialize_unit_struct(name: Name)
        serialize_unit_variant(name: Name, index: u32, variant: Name)
    }

    open! {
        serialize_seq(length: Option<usize>) -> SerializeSeq
        serialize_tuple(length: usize) -> SerializeTuple
        serialize_map(length: Option<usize>) -> SerializeMap
        serialize_tuple_struct(name: Name, length: usize) -> SerializeTupleStruct
        serialize_struct(name: Name, length: usize) -> SerializeStruct
        serialize_tuple_variant(name: Name, index: u32, variant: Name, length: usize) -> SerializeTupleVariant
        serialize_struct_variant(name: Name, index: u32, variant: Name, length: usize) -> SerializeStructVariant
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<Value, Error> {
        to_value(value)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: Name,
        value: &T,
    ) -> Result<Value, Error> {
        to_value(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: Name,
        index: u32,
        variant: Name,
        value: &T,
    ) -> Result<Value, Error> {
        ToValue.serialize_newtype_variant(name, index, variant, &to_value(value)?)
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<Value, Error> {
        let mut values: Vec<_> =
            items.into_iter().map(|item| to_value(&item)).collect::<Result<_, _>>()?;
        if is_hash_set::<I>() {
            values.sort_by_cached_key(canonical);
        }
        Ok(Value::Array(values))
    }
}

macro_rules! members {
    ($($builder:ident: $($method:ident($($field:ident)?))+;)*) => {$(
        impl<B: ser::$builder<Ok = Value, Error = Error>> ser::$builder for Members<B> {
            type Ok = Value;
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($field: Name,)? value: &T) -> Result<(), Error> {
                self.0.$method($($field,)? &to_value(value)?)
            })+

            fn end(self) -> Result<Value, Error> {
                self.0.end()
            }
        }
    )*};
}

members! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key() serialize_value();
    SerializeStruct: serialize_field(field);
    SerializeStructVariant: serialize_field(field);
}
