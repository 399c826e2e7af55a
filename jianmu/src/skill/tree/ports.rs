//! What `nodes!` expands to: typed ports that are filled from JSON, or by the host.

use std::borrow::Borrow;

use jianmu_rules::PortMeta;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::core::failure::Reason;
use crate::core::status::Status;
use crate::tree::inline::Stop;
use crate::wiring::leaf::Leaf;
use crate::wiring::port::{Access, After, First, Lent, Need, Own, Port, Ports, Read, Write};
use crate::wiring::result::Verdict;

/// The values of a call's ports, by name.
pub type PortValues = Map<String, Value>;

/// A port that the `tree.yaml` binds.
pub struct FromJson;

/// A port that the host has bound.
pub struct Given<V>(V);

/// Where the value of a port of type `T`, with access `A`, comes from.
#[diagnostic::on_unimplemented(
    message = "a port of type `{T}` cannot be filled from a `tree.yaml`, nor by the value that is given",
    label = "its ports must be `Clone + Deserialize`, and `&mut` ones `Serialize` too",
    note = "derive those for `{T}`; or give the port an owned value that borrows as it: `nodes![fetch(http = client)]`"
)]
pub trait Source<A, T: ?Sized>: Send + Sync + 'static {
    /// The value that is decoded for the port.
    type Value;

    /// Decodes the port's value.
    fn decode(json: &Value) -> serde_json::Result<Self::Value>;

    /// Lends the value to the node.
    fn lend<'a>(&'a self, value: Option<&'a mut Self::Value>) -> Lent<'a, T>;

    /// The port's value as JSON, if the port is `&mut`.
    fn encode(_: &Self::Value) -> Option<serde_json::Result<Value>> {
        None
    }
}

macro_rules! reading {
    ($($access:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: ToOwned<Owned: DeserializeOwned> + ?Sized> Source<$access, T> for FromJson {
            type Value = T::Owned;

            fn decode(json: &Value) -> serde_json::Result<T::Owned> {
                serde::Deserialize::deserialize(json)
            }

            fn lend<'a>(&'a self, value: Option<&'a mut T::Owned>) -> Lent<'a, T> {
                value.map_or(Lent::Absent, |value| Lent::Shared((*value).borrow()))
            }
        }

        #[diagnostic::do_not_recommend]
        impl<T: ?Sized, V: Borrow<T> + Send + Sync + 'static> Source<$access, T> for Given<V> {
            type Value = ();

            fn decode(_: &Value) -> serde_json::Result<()> {
                Ok(())
            }

            fn lend<'a>(&'a self, _: Option<&'a mut ()>) -> Lent<'a, T> {
                Lent::Shared(self.0.borrow())
            }
        }
    )*};
}
reading!(Read, Own);

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned> Source<Write, T> for FromJson {
    type Value = T;

    fn decode(json: &Value) -> serde_json::Result<T> {
        T::deserialize(json)
    }

    fn lend<'a>(&'a self, value: Option<&'a mut T>) -> Lent<'a, T> {
        value.map_or(Lent::Absent, Lent::Exclusive)
    }

    fn encode(value: &T) -> Option<serde_json::Result<Value>> {
        Some(serde_json::to_value(value))
    }
}

/// A source for each of the ports `P`, as nested pairs.
pub trait Sources<P: Ports>: Send + Sync + 'static {
    /// The decoded values of all the ports.
    type Values;

    /// Decodes the values of all the ports.
    fn decode(ports: &[PortMeta<'_>], json: &PortValues) -> Result<Self::Values, Stop>;

    /// Checks that the port `name` can take `value`.
    fn fits(ports: &[PortMeta<'_>], name: &str, value: &Value) -> serde_json::Result<()>;

    /// Lends the values to the node.
    fn lend<'a>(&'a self, values: &'a mut Self::Values, sockets: &mut P::Sockets<'a>);

    /// Writes the values of `&mut` ports back to `json`.
    fn encode(
        values: &Self::Values,
        ports: &[PortMeta<'_>],
        json: &mut PortValues,
    ) -> Result<(), Stop>;
}

impl Sources<()> for () {
    type Values = ();

    fn decode(_: &[PortMeta<'_>], _: &PortValues) -> Result<(), Stop> {
        Ok(())
    }

    fn fits(_: &[PortMeta<'_>], _: &str, _: &Value) -> serde_json::Result<()> {
        Ok(())
    }

    fn lend(&self, (): &mut (), (): &mut ()) {}

    fn encode((): &(), _: &[PortMeta<'_>], _: &mut PortValues) -> Result<(), Stop> {
        Ok(())
    }
}

impl<A: Access, N: Need, F: 'static, T: ?Sized + 'static, P: Ports, Head, Rest>
    Sources<(Port<A, N, F, T>, P)> for (Head, Rest)
where
    Head: Source<A, T>,
    Rest: Sources<P>,
{
    type Values = (Option<Head::Value>, Rest::Values);

    fn decode(ports: &[PortMeta<'_>], json: &PortValues) -> Result<Self::Values, Stop> {
        let (port, rest) = ports.split_first().ok_or(Stop::Failed(Reason::NoValue))?;
        // A port that refers to an `Option` sees an absent key as `None`.
        let value = json.get(port.name).or((port.optional && N::REQUIRED).then_some(&Value::Null));
        let unfit = |error| {
            Stop::error(format!("the value of its port `{}` does not fit: {error}", port.name))
        };
        Ok((value.map(Head::decode).transpose().map_err(unfit)?, Rest::decode(rest, json)?))
    }

    fn fits(ports: &[PortMeta<'_>], name: &str, value: &Value) -> serde_json::Result<()> {
        match ports.split_first() {
            Some((port, _)) if port.name == name => Head::decode(value).map(drop),
            Some((_, rest)) => Rest::fits(rest, name, value),
            None => Ok(()),
        }
    }

    fn lend<'a>(
        &'a self,
        (value, values): &'a mut Self::Values,
        (socket, sockets): &mut <(Port<A, N, F, T>, P) as Ports>::Sockets<'a>,
    ) {
        socket.lent = self.0.lend(value.as_mut());
        self.1.lend(values, sockets);
    }

    fn encode(
        (value, values): &Self::Values,
        ports: &[PortMeta<'_>],
        json: &mut PortValues,
    ) -> Result<(), Stop> {
        let Some((port, rest)) = ports.split_first() else { return Ok(()) };
        if let Some(value) = value.as_ref().and_then(Head::encode) {
            let unfit = |error| {
                Stop::error(format!("its port `{}` cannot be turned into JSON: {error}", port.name))
            };
            json.insert(port.name.to_owned(), value.map_err(unfit)?);
        }
        Rest::encode(values, rest, json)
    }
}

/// Ports that the host has not bound.
pub trait Unbound {
    /// A [`FromJson`] for each port.
    type Sources;
    /// The one value of that type.
    const SOURCES: Self::Sources;
}

impl Unbound for () {
    type Sources = ();
    const SOURCES: () = ();
}

impl<Head, Rest: Unbound> Unbound for (Head, Rest) {
    type Sources = (FromJson, Rest::Sources);
    const SOURCES: Self::Sources = (FromJson, Rest::SOURCES);
}

/// The sources of the leaf that `make` makes, before the host binds any.
pub fn unbound<L: Leaf<Ports: Unbound>>(_make: fn() -> L) -> <L::Ports as Unbound>::Sources {
    <L::Ports as Unbound>::SOURCES
}

/// Sources of which the one at position `I` can be replaced by the host's value.
pub trait Give<I, V> {
    /// The sources after the replacement.
    type Output;

    /// Replaces the source at `position` with `value`.
    fn give(self, position: I, value: V) -> Self::Output;
}

impl<V, Head, Rest> Give<First, V> for (Head, Rest) {
    type Output = (Given<V>, Rest);

    fn give(self, _: First, value: V) -> Self::Output {
        (Given(value), self.1)
    }
}

impl<I, V, Head, Rest: Give<I, V>> Give<After<I>, V> for (Head, Rest) {
    type Output = (Head, Rest::Output);

    fn give(self, position: After<I>, value: V) -> Self::Output {
        (self.0, self.1.give(position.0, value))
    }
}

/// Converts a node's result to JSON. Method lookup picks the inherent method for a `Status`, and
/// [`AnyResult`]'s for any other type.
pub struct JsonResult<V>(pub V);

impl JsonResult<Status> {
    /// A status makes the node succeed or fail, and gives no value.
    pub fn into_key_json(self) -> Result<Value, Stop> {
        self.0.verdict().map(|()| Value::Null)
    }
}

/// What a registered node can return.
#[diagnostic::on_unimplemented(
    message = "a `tree.yaml` keeps its keys as JSON, and this node's result `{Self}` is not `Serialize`",
    note = "derive `Serialize` for it"
)]
pub trait KeyValue: Serialize {}

#[diagnostic::do_not_recommend]
impl<T: Serialize> KeyValue for T {}

/// The fallback of [`JsonResult`].
pub trait AnyResult<V> {
    /// The value, as JSON.
    fn into_key_json(self) -> Result<Value, Stop>
    where
        V: KeyValue;
}

impl<V> AnyResult<V> for JsonResult<V> {
    fn into_key_json(self) -> Result<Value, Stop>
    where
        V: KeyValue,
    {
        serde_json::to_value(self.0)
            .map_err(|error| Stop::error(format!("its result cannot be turned into JSON: {error}")))
    }
}
