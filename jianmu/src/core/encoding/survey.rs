//! A walk over a value before it is encoded. It finds what JSON would silently turn into `null`: NaN and
//! infinity, which are refused, and `Some(null)`, which is marked.

use std::any::type_name;
use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::mem::needs_drop;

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
    /// The name of the user's type that is being entered, until its `Serialize` has given that name.
    expected_name: Cell<Option<&'static str>>,
    /// The addresses of the struct whose fields are being visited, if those are known.
    owner: Cell<Option<(usize, usize)>>,
}

/// Whether anything in `value` can change behind a shared reference. Stable Rust has no trait for that, so
/// this goes by the names of its types, and says yes to a `Serialize` that does not show its type's fields as a derived
/// one does. A wrong yes costs only time.
pub(super) fn holds_a_cell<T: Serialize + ?Sized>(value: &T) -> bool {
    let findings = Findings { refuses_cells: true, ..Findings::default() };
    Survey { field: "", depth: 0, somes: 0, findings: &findings }.enter(value).is_err()
}

/// The path of a type, less the references and smart pointers around it.
fn without_pointers(mut path: &str) -> &str {
    const POINTERS: [&str; 6] = [
        "&mut ",
        "&",
        "alloc::boxed::Box<",
        "alloc::sync::Arc<",
        "alloc::rc::Rc<",
        "alloc::borrow::Cow<",
    ];
    while let Some(rest) = POINTERS.iter().find_map(|pointer| path.strip_prefix(pointer)) {
        path = rest.trim_start_matches("'_, ");
    }
    path
}

/// The name of the type at the start of `path`, unless that is a primitive, or is from a crate whose types hide no cell.
fn users_type_name(path: &str) -> Option<&str> {
    const KNOWN: [&str; 6] = ["core", "alloc", "std", "jianmu", "serde", "serde_json"];
    let outermost = path.split(['<', '>', '[', '(']).next()?;
    let (krate, _) = outermost.split_once("::")?;
    if KNOWN.contains(&krate) { None } else { outermost.rsplit("::").next() }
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
        if self.findings.refuses_cells {
            self.enter_unless_cell(value)
        } else {
            value.serialize(self)
        }
    }

    #[inline(never)]
    fn enter_unless_cell<T: Serialize + ?Sized>(self, value: &T) -> Outcome {
        const CELLS: [&str; 5] = ["Mutex<", "RwLock<", "OnceLock<", "atomic::", "cell::"];
        let refusal = || Err(serde_json::Error::custom("it may hold a cell"));
        let Findings { expected_name, owner, .. } = self.findings;
        let (path, start) = (type_name::<T>(), std::ptr::from_ref(value).addr());
        // The tag of an enum is a `str` that lies elsewhere.
        let is_outside_owner = !matches!(path, "str" | "&str")
            && owner.get().is_some_and(|(first, last)| !(first..=last).contains(&start));
        if expected_name.get().is_some()
            || is_outside_owner
            || CELLS.iter().any(|cell| path.contains(cell))
        {
            return refusal();
        }
        // A value with nothing to drop, such as a `Uuid`, has no `Arc` to share.
        let pointee = without_pointers(path);
        let is_pointer = pointee.len() < path.len();
        let name = users_type_name(pointee).filter(|_| is_pointer || needs_drop::<T>());
        expected_name.set(name);
        let bounds = (name.is_some() && !is_pointer).then(|| (start, start + size_of_val(value)));
        let outer_owner = owner.replace(bounds);
        value.serialize(self)?;
        owner.set(outer_owner);
        if expected_name.get().is_some() { refusal() } else { Ok(()) }
    }

    /// Notes the name that a `Serialize` has given for its type.
    fn named(self, name: &'static str) -> Self {
        if self.findings.expected_name.get() == Some(name) {
            self.findings.expected_name.set(None);
        }
        self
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
    (Self = named: $($method:ident($($argument:ty),*))*) => {$(
        fn $method(self, name: &'static str $(, _: $argument)*) -> Result<Self, serde_json::Error> {
            Ok(self.named(name))
        }
    )*};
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
    }

    accept! { Self = open:
        serialize_seq(Option<usize>) serialize_tuple(usize) serialize_map(Option<usize>)
    }

    accept! { Self = named:
        serialize_tuple_struct(usize) serialize_struct(usize)
        serialize_tuple_variant(u32, &'static str, usize) serialize_struct_variant(u32, &'static str, usize)
    }

    fn serialize_unit_variant(self, name: &'static str, _: u32, _: &'static str) -> Outcome {
        self.named(name);
        Ok(())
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

    fn serialize_unit_struct(self, name: &'static str) -> Outcome {
        self.named(name).null()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Outcome {
        Self { somes: self.somes + 1, ..self }.enter(value)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> Outcome {
        self.named(name).enter(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        _: u32,
        _: &'static str,
        value: &T,
    ) -> Outcome {
        Self { somes: 0, ..self.named(name) }.enter(value)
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
