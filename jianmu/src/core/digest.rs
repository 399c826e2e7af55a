//! Digests that are stored, and so must never change. They are written here, so that no update of a dependency can
//! change them.

use std::hash::{Hash, Hasher};
use std::sync::LazyLock;

use serde::ser::{self, Serialize};

/// FNV-1a. It is stored, so it must be the same in every release, which std's hasher is not.
pub(crate) fn digest<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> u64 {
    pieces.into_iter().fold(0xcbf2_9ce4_8422_2325, digest_after)
}

/// The digest of whatever gave `earlier`, followed by `bytes`.
pub(crate) fn digest_after(earlier: u64, bytes: &[u8]) -> u64 {
    bytes.iter().fold(earlier, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3))
}

/// JSON with its keys in order, whether or not some crate has turned on `serde_json/preserve_order`.
pub(crate) fn canonical(value: &serde_json::Value) -> String {
    let mut value = value.clone();
    value.sort_all_objects();
    value.to_string()
}

/// The digest of whatever gave `earlier`, followed by [`canonical`] of `value`.
pub(crate) fn digest_canonical(earlier: u64, value: &serde_json::Value) -> u64 {
    use serde_json::Value;
    struct Sink(u64);
    impl std::io::Write for Sink {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0 = digest_after(self.0, bytes);
            Ok(bytes.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    fn is_sorted(value: &Value) -> bool {
        match value {
            Value::Object(fields) => fields.keys().is_sorted() && fields.values().all(is_sorted),
            Value::Array(items) => items.iter().all(is_sorted),
            _ => true,
        }
    }
    if !is_sorted(value) {
        return digest_after(earlier, canonical(value).as_bytes());
    }
    let mut sink = Sink(earlier);
    // Neither a `Value` nor the sink can fail.
    let _ = serde_json::to_writer(&mut sink, value);
    sink.0
}

/// A digest of a value that does not depend on the order of its fields, maps or hash sets. It allocates
/// nothing. All values that refuse to be serialized have the same one.
pub(crate) fn digest_value(value: &(impl Serialize + ?Sized)) -> u64 {
    value.serialize(Digester::<false>).unwrap_or_default()
}

/// As [`digest_value`], for a value by which stored work is known. A struct's empty fields do not count, so a deploy
/// may add a field with `#[serde(default)]`.
pub(crate) fn digest_identity(value: &(impl Serialize + ?Sized)) -> u64 {
    value.serialize(Digester::<true>).unwrap_or_default()
}

/// Whether `digest` is that of `None`, zero, `false`, or an empty text, list or map.
fn is_empty(digest: u64) -> bool {
    static EMPTY: LazyLock<[u64; 7]> = LazyLock::new(|| {
        let map = digest_value(&serde_json::Map::new());
        let list = digest_value(&[0_u8; 0]);
        [
            digest_value(&()),
            digest_value(&0),
            digest_value(&0.0),
            digest_value(&false),
            digest_value(""),
            list,
            map,
        ]
    });
    EMPTY.contains(&digest)
}

/// Serde calls a hash set a list, though its order differs from one process to the next.
pub(crate) fn is_hash_set<List>() -> bool {
    std::any::type_name::<List>().split('<').next().is_some_and(|name| name.ends_with("HashSet"))
}

/// A digest of a value that has no serde, and so is compared only within one process.
pub(crate) fn digest_hash(value: &(impl Hash + ?Sized)) -> u64 {
    let mut hasher = std::hash::DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// A digest of a value's `Debug` text.
pub(crate) fn digest_debug(value: &(impl std::fmt::Debug + ?Sized)) -> Option<u64> {
    use std::fmt::Write;

    struct Text(u64);
    impl Write for Text {
        fn write_str(&mut self, text: &str) -> std::fmt::Result {
            self.0 = digest_after(self.0, text.as_bytes());
            Ok(())
        }
    }
    let mut digest = Text(1);
    write!(digest, "{value:?}").ok().map(|()| digest.0)
}

type Digested = Result<u64, serde_json::Error>;

/// With `SKIPS_EMPTY`, a struct's empty fields do not count.
struct Digester<const SKIPS_EMPTY: bool>;

fn tagged(tag: u8, bytes: &[u8]) -> u64 {
    digest([&[tag], bytes])
}

/// Spreads a digest's bits, so that a sum of several is as good as one.
fn mixed(digest: u64) -> u64 {
    let digest = (digest ^ (digest >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let digest = (digest ^ (digest >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    digest ^ (digest >> 31)
}

/// The members of a list, a map or a struct.
struct Members<const SKIPS_EMPTY: bool> {
    /// The digest of what kind it is, and then of each member whose order counts.
    ordered: u64,
    /// The sum for the members whose order does not.
    unordered: u64,
    key: u64,
}

impl<const SKIPS_EMPTY: bool> Members<SKIPS_EMPTY> {
    fn new(tag: u8, variant: &str) -> Self {
        Self { ordered: tagged(tag, variant.as_bytes()), unordered: 0, key: 0 }
    }

    fn push(&mut self, value: &(impl Serialize + ?Sized)) -> Result<(), serde_json::Error> {
        self.ordered =
            digest_after(self.ordered, &value.serialize(Digester::<SKIPS_EMPTY>)?.to_le_bytes());
        Ok(())
    }

    fn add(
        &mut self,
        key: u64,
        value: &(impl Serialize + ?Sized),
    ) -> Result<(), serde_json::Error> {
        self.add_digest(key, value.serialize(Digester::<SKIPS_EMPTY>)?);
        Ok(())
    }

    fn add_digest(&mut self, key: u64, value: u64) {
        self.unordered =
            self.unordered.wrapping_add(mixed(digest_after(key, &value.to_le_bytes())));
    }

    fn finish(self) -> Digested {
        Ok(digest_after(self.ordered, &self.unordered.to_le_bytes()))
    }
}

macro_rules! integers {
    ($($method:ident($integer:ty))*) => {$(
        fn $method(self, value: $integer) -> Digested {
            self.serialize_i128(value.into())
        }
    )*};
}

impl<const SKIPS_EMPTY: bool> ser::Serializer for Digester<SKIPS_EMPTY> {
    type Ok = u64;
    type Error = serde_json::Error;
    type SerializeSeq = Members<SKIPS_EMPTY>;
    type SerializeTuple = Members<SKIPS_EMPTY>;
    type SerializeTupleStruct = Members<SKIPS_EMPTY>;
    type SerializeTupleVariant = Members<SKIPS_EMPTY>;
    type SerializeMap = Members<SKIPS_EMPTY>;
    type SerializeStruct = Members<SKIPS_EMPTY>;
    type SerializeStructVariant = Members<SKIPS_EMPTY>;

    integers! {
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
    }

    fn serialize_i128(self, value: i128) -> Digested {
        Ok(tagged(b'i', &value.to_le_bytes()))
    }

    fn serialize_u128(self, value: u128) -> Digested {
        self.serialize_i128(value.cast_signed())
    }

    fn serialize_bool(self, value: bool) -> Digested {
        Ok(tagged(b'b', &[value.into()]))
    }

    fn serialize_f32(self, value: f32) -> Digested {
        self.serialize_f64(value.into())
    }

    fn serialize_f64(self, value: f64) -> Digested {
        Ok(tagged(b'f', &value.to_le_bytes()))
    }

    fn serialize_char(self, value: char) -> Digested {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, value: &str) -> Digested {
        self.serialize_bytes(value.as_bytes())
    }

    fn serialize_bytes(self, value: &[u8]) -> Digested {
        Ok(tagged(b's', value))
    }

    fn serialize_none(self) -> Digested {
        self.serialize_unit()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Digested {
        let digest = value.serialize(self)?;
        // `Some(0)` is not empty.
        Ok(if SKIPS_EMPTY && is_empty(digest) { mixed(digest) } else { digest })
    }

    fn serialize_unit(self) -> Digested {
        Ok(tagged(b'n', &[]))
    }

    fn serialize_unit_struct(self, _: &'static str) -> Digested {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Digested {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        value: &T,
    ) -> Digested {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Digested {
        let mut members = Members::<SKIPS_EMPTY>::new(b'[', variant);
        members.push(value)?;
        members.finish()
    }

    fn serialize_seq(self, _: Option<usize>) -> serde_json::Result<Members<SKIPS_EMPTY>> {
        Ok(Members::new(b'[', ""))
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Digested {
        let (mut members, is_set) = (Members::<SKIPS_EMPTY>::new(b'[', ""), is_hash_set::<I>());
        for item in items {
            if is_set { members.add(0, &item) } else { members.push(&item) }?;
        }
        members.finish()
    }

    fn serialize_tuple(self, _: usize) -> serde_json::Result<Members<SKIPS_EMPTY>> {
        self.serialize_seq(None)
    }

    fn serialize_tuple_struct(
        self,
        _: &'static str,
        _: usize,
    ) -> serde_json::Result<Members<SKIPS_EMPTY>> {
        self.serialize_seq(None)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> serde_json::Result<Members<SKIPS_EMPTY>> {
        Ok(Members::new(b'[', variant))
    }

    fn serialize_map(self, _: Option<usize>) -> serde_json::Result<Members<SKIPS_EMPTY>> {
        Ok(Members::new(b'{', ""))
    }

    fn serialize_struct(
        self,
        _: &'static str,
        _: usize,
    ) -> serde_json::Result<Members<SKIPS_EMPTY>> {
        self.serialize_map(None)
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> serde_json::Result<Members<SKIPS_EMPTY>> {
        Ok(Members::new(b'{', variant))
    }
}

macro_rules! lists {
    ($($collection:ident::$method:ident)*) => {$(
        impl<const SKIPS_EMPTY: bool> ser::$collection for Members<SKIPS_EMPTY> {
            type Ok = u64;
            type Error = serde_json::Error;

            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> serde_json::Result<()> {
                self.push(value)
            }

            fn end(self) -> Digested {
                self.finish()
            }
        }
    )*};
}

lists! {
    SerializeSeq::serialize_element SerializeTuple::serialize_element
    SerializeTupleStruct::serialize_field SerializeTupleVariant::serialize_field
}

macro_rules! structs {
    ($($collection:ident)*) => {$(
        impl<const SKIPS_EMPTY: bool> ser::$collection for Members<SKIPS_EMPTY> {
            type Ok = u64;
            type Error = serde_json::Error;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, field: &'static str, value: &T) -> serde_json::Result<()> {
                let value = value.serialize(Digester::<SKIPS_EMPTY>)?;
                if !(SKIPS_EMPTY && is_empty(value)) {
                    self.add_digest(tagged(b's', field.as_bytes()), value);
                }
                Ok(())
            }

            fn end(self) -> Digested {
                self.finish()
            }
        }
    )*};
}

structs!(SerializeStruct SerializeStructVariant);

impl<const SKIPS_EMPTY: bool> ser::SerializeMap for Members<SKIPS_EMPTY> {
    type Ok = u64;
    type Error = serde_json::Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> serde_json::Result<()> {
        self.key = key.serialize(Digester::<SKIPS_EMPTY>)?;
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> serde_json::Result<()> {
        self.add(self.key, value)
    }

    fn end(self) -> Digested {
        self.finish()
    }
}
