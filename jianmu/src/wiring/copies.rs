//! An async node's copy of its ports. The buffers are reused, so a warm start allocates nothing.

use std::borrow::Borrow;
use std::marker::PhantomData;

use super::port::{Access, Need, Own, Port, Ports, Read, Write};

/// How a port with this access is copied.
pub trait Copying<T: ?Sized>: Access {
    /// The copy.
    type Buffer: Borrow<T> + Send + 'static;

    /// Copies `value`, into the old buffer if there is one.
    fn copy(value: &T, buffer: &mut Option<Self::Buffer>);

    /// Gives the copy to the key, if the port writes.
    #[inline]
    fn write_back(_key: &mut T, _buffer: &mut Self::Buffer) {}
}

fn copy_into<T: ToOwned + ?Sized>(value: &T, buffer: &mut Option<T::Owned>) {
    match buffer {
        Some(buffer) => value.clone_into(buffer),
        None => *buffer = Some(value.to_owned()),
    }
}

impl<T: ToOwned<Owned: Send + 'static> + ?Sized> Copying<T> for Read {
    type Buffer = T::Owned;

    #[inline]
    fn copy(value: &T, buffer: &mut Option<T::Owned>) {
        copy_into(value, buffer);
    }
}

impl<T: Clone + Send + 'static> Copying<T> for Own {
    type Buffer = T;

    #[inline]
    fn copy(value: &T, buffer: &mut Option<T>) {
        copy_into(value, buffer);
    }
}

impl<T: Clone + Send + 'static> Copying<T> for Write {
    type Buffer = T;

    #[inline]
    fn copy(value: &T, buffer: &mut Option<T>) {
        copy_into(value, buffer);
    }

    #[inline]
    fn write_back(key: &mut T, buffer: &mut T) {
        std::mem::swap(key, buffer);
    }
}

/// The copy, in a `B`, of a port of type `T`. An absent key keeps its buffer.
///
/// A future holds it, so it has no bounds: rustc cannot prove those there for a `dyn` or a reference.
pub struct PortCopy<B, T: ?Sized> {
    buffer: Option<B>,
    /// 1 or 0. A `bool` would leave padding, whose odd-sized copies stall the CPU.
    present: usize,
    port: PhantomData<fn(&T)>,
}

impl<B: Borrow<T>, T: ?Sized> PortCopy<B, T> {
    /// The argument of a `&T` port.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.buffer.as_ref().filter(|_| self.present != 0).map(Borrow::borrow)
    }

    /// The argument of a `&mut T` port.
    #[inline]
    pub fn get_mut(&mut self) -> Option<&mut B> {
        self.buffer.as_mut().filter(|_| self.present != 0)
    }

    /// The argument of a `T` port.
    #[inline]
    pub fn own(&mut self) -> Option<B> {
        self.buffer.take().filter(|_| self.present != 0)
    }
}

/// Ports that can all be copied.
pub trait Copyable: Ports {
    /// A copy of each, in the same shape.
    type Copies: Send + 'static;

    /// Copies that have no buffers yet.
    fn copies() -> Self::Copies;

    /// Copies what is in the sockets.
    fn copy(sockets: &Self::Sockets<'_>, copies: &mut Self::Copies);

    /// Swaps the `&mut` copies with their keys.
    fn write_back(sockets: Self::Sockets<'_>, copies: &mut Self::Copies);
}

impl Copyable for () {
    type Copies = ();

    fn copies() {}

    #[inline]
    fn copy((): &(), (): &mut ()) {}

    #[inline]
    fn write_back((): (), (): &mut ()) {}
}

impl<A: Copying<T>, N: Need, F: 'static, T: ?Sized + 'static, Rest: Copyable> Copyable
    for (Port<A, N, F, T>, Rest)
{
    type Copies = (PortCopy<A::Buffer, T>, Rest::Copies);

    fn copies() -> Self::Copies {
        (PortCopy { buffer: None, present: 0, port: PhantomData }, Rest::copies())
    }

    #[inline]
    fn copy((socket, rest): &Self::Sockets<'_>, (copy, copies): &mut Self::Copies) {
        copy.present = socket
            .lent
            .share()
            .get()
            .map(|value| A::copy(value, &mut copy.buffer))
            .is_some()
            .into();
        Rest::copy(rest, copies);
    }

    #[inline]
    fn write_back((socket, rest): Self::Sockets<'_>, (copy, copies): &mut Self::Copies) {
        if let (Some(key), Some(buffer)) = (socket.get_mut(), copy.get_mut()) {
            A::write_back(key, buffer);
        }
        Rest::write_back(rest, copies);
    }
}
