//! A walk over a value before it is encoded. It finds what JSON would silently turn into `null`: NaN and
//! infinity, which are refused, and `Some(null)`, which is marked.

use std::any::type_name;
use std::cell::{Cell, RefCell};
use std::fmt::Display;

use serde::ser::{self, Error as _, Serialize};

use super::codec::{MAX_DEPTH, too_deep};

type Outcome = Result<(), serde_json::Error>;

/// A `null` that is inside a `Some`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SomeNull {
    /// How many `null`s come before it.
    pub position: usize,
    /// How many `Some`s are directly around it.
    pub somes: usize,
    /// The nearest field around it.
    pub field: &'static str,
}

#[derive(Default)]
struct Findings {
    nulls: Cell<usize>,
    in_somes: RefCell<Vec<SomeNull>>,
    refuses_cells: bool,
}

/// Whether anything in `value` can change behind a shared reference. Stable Rust has no trait for that, so
/// this goes by the names of its types. A wrong yes costs only time.
pub(super) fn holds_a_cell<T: Serialize + ?Sized>(value: &T) -> bool {
    let findings = Findings { refuses_cells: true, ..Findings::default() };
    Survey { field: "", depth: 0, somes: 0, findings: &findings }.enter(value).is_err()
}

/// Refuses NaN and infinity, and lists each `Some(null)`.
pub(crate) fn survey(value: &(impl Serialize + ?Sized)) -> serde_json::Result<Vec<SomeNull>> {
    let findings = Findings::default();
    value.serialize(Survey { field: "", depth: 0, somes: 0, findings: &findings })?;
    Ok(findings.in_somes.into_inner())
}

#[derive(Clone, Copy)]
struct Survey<'a> {
    /// The nearest field around what is being looked at.
    field: &'static str,
    /// How deep the walk is. This only guards the stack: the encoder enforces the exact limit afterwards.
    depth: usize,
    /// How many `Some`s are directly around it.
    somes: usize,
    findings: &'a Findings,
}

impl Survey<'_> {
    fn enter<T: Serialize + ?Sized>(self, value: &T) -> Outcome {
        const CELLS: [&str; 5] = ["Mutex<", "RwLock<", "OnceLock<", "atomic::", "cell::"];
        if self.findings.refuses_cells && CELLS.iter().any(|cell| type_name::<T>().contains(cell)) {
            return Err(serde_json::Error::custom("it holds a cell"));
        }
        value.serialize(self)
    }

    fn null(self) -> Outcome {
        let Self { field, somes, findings, .. } = self;
        let position = findings.nulls.replace(findings.nulls.get() + 1);
        if somes > 0 {
            findings.in_somes.borrow_mut().push(SomeNull { position, somes, field });
        }
        Ok(())
    }

    fn float(self, is_finite: bool, value: impl Display) -> Outcome {
        match self.field {
            _ if is_finite => Ok(()),
            "" => Err(serde_json::Error::custom(format!("it holds {value}, which JSON cannot"))),
            field => Err(serde_json::Error::custom(format!(
                "`{field}` holds {value}, which JSON cannot"
            ))),
        }
    }
}

macro_rules! accept {
    ($result:ty = $value:tt: $($method:ident($($argument:ty),*))*) => {$(
        fn $method(self $(, _: $argument)*) -> Result<$result, serde_json::Error> {
            Ok(accept!(@$value self))
        }
    )*};
    (@done $this:ident) => { () };
    (@open $this:ident) => { $this };
}

impl ser::Serializer for Survey<'_> {
    type Ok = ();
    type Error = serde_json::Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    accept! { () = done:
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_unit_variant(&'static str, u32, &'static str)
    }

    accept! { Self = open:
        serialize_seq(Option<usize>) serialize_tuple(usize) serialize_map(Option<usize>)
        serialize_tuple_struct(&'static str, usize) serialize_struct(&'static str, usize)
        serialize_tuple_variant(&'static str, u32, &'static str, usize)
        serialize_struct_variant(&'static str, u32, &'static str, usize)
    }

    fn serialize_f32(self, value: f32) -> Outcome {
        self.float(value.is_finite(), value)
    }

    fn serialize_f64(self, value: f64) -> Outcome {
        self.float(value.is_finite(), value)
    }

    fn serialize_none(self) -> Outcome {
        self.null()
    }

    fn serialize_unit(self) -> Outcome {
        self.null()
    }

    fn serialize_unit_struct(self, _: &'static str) -> Outcome {
        self.null()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Outcome {
        Self { somes: self.somes + 1, ..self }.enter(value)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        value: &T,
    ) -> Outcome {
        self.enter(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        value: &T,
    ) -> Outcome {
        Self { somes: 0, ..self }.enter(value)
    }
}

macro_rules! descend {
    ($($collection:ident: $($method:ident($($field:ident)?))+;)*) => {$(
        impl ser::$collection for Survey<'_> {
            type Ok = ();
            type Error = serde_json::Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($field: &'static str,)? value: &T) -> Outcome {
                $(self.field = $field;)?
                if self.depth > MAX_DEPTH {
                    return Err(serde_json::Error::custom(too_deep()));
                }
                Self { depth: self.depth + 1, somes: 0, ..*self }.enter(value)
            })+

            fn end(self) -> Outcome {
                Ok(())
            }
        }
    )*};
}

descend! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key() serialize_value();
    SerializeStruct: serialize_field(field);
    SerializeStructVariant: serialize_field(field);
}
