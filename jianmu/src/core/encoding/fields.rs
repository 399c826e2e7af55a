//! A visit to each field of a struct, as its `Serialize` gives them.

use serde::ser::{self, Error as _, Impossible, Serialize};

type Outcome = serde_json::Result<()>;

/// Its `serialize_field` is called for each field, and then its `end`.
pub(super) trait FieldVisitor:
    ser::SerializeStruct<Ok = (), Error = serde_json::Error>
{
}

impl<V: ser::SerializeStruct<Ok = (), Error = serde_json::Error>> FieldVisitor for V {}

/// Fails if `value` is serialized as anything but a struct, as one with `#[serde(flatten)]` is.
pub(super) fn visit_fields(value: &impl Serialize, visitor: impl FieldVisitor) -> Outcome {
    value.serialize(StructOnly(visitor))
}

/// A struct of one field.
pub(super) struct OneField<'a, T: ?Sized>(pub &'static str, pub &'a T);

impl<T: Serialize + ?Sized> Serialize for OneField<'_, T> {
    fn serialize<S: ser::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("", 1)?;
        ser::SerializeStruct::serialize_field(&mut fields, self.0, self.1)?;
        ser::SerializeStruct::end(fields)
    }
}

struct StructOnly<V>(V);

type Refused = Impossible<(), serde_json::Error>;

macro_rules! refuse {
    ($result:ty: $($method:ident $(<$value:ident>)? ($($argument:ty),*))*) => {$(
        fn $method $(<$value: Serialize + ?Sized>)? (self $(, _: $argument)*) -> serde_json::Result<$result> {
            Err(serde_json::Error::custom("it is not a struct"))
        }
    )*};
}

impl<V: FieldVisitor> ser::Serializer for StructOnly<V> {
    type Ok = ();
    type Error = serde_json::Error;
    type SerializeStruct = V;
    type SerializeSeq = Refused;
    type SerializeTuple = Refused;
    type SerializeTupleStruct = Refused;
    type SerializeTupleVariant = Refused;
    type SerializeMap = Refused;
    type SerializeStructVariant = Refused;

    fn serialize_struct(self, _: &'static str, _: usize) -> serde_json::Result<V> {
        Ok(self.0)
    }

    refuse! { ():
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_f32(f32) serialize_f64(f64) serialize_none() serialize_some<T>(&T)
        serialize_unit() serialize_unit_struct(&'static str)
        serialize_unit_variant(&'static str, u32, &'static str)
        serialize_newtype_struct<T>(&'static str, &T)
        serialize_newtype_variant<T>(&'static str, u32, &'static str, &T)
    }

    refuse! { Refused:
        serialize_seq(Option<usize>) serialize_tuple(usize) serialize_map(Option<usize>)
        serialize_tuple_struct(&'static str, usize)
        serialize_tuple_variant(&'static str, u32, &'static str, usize)
        serialize_struct_variant(&'static str, u32, &'static str, usize)
    }
}
