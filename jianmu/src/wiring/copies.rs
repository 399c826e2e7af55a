//! An async node's copy of its ports. The buffers are reused, so a warm start allocates nothing.

use std::borrow::Borrow;
use std::marker::PhantomData;

use super::changes::Comparison;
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

    /// The copy, if the port writes.
    fn written(_buffer: &mut Self::Buffer) -> Option<&mut T> {
        None
    }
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

    fn written(buffer: &mut T) -> Option<&mut T> {
        Some(buffer)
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
    #[inline]
    fn fill<A: Copying<T, Buffer = B>>(&mut self, value: Option<&T>) {
        self.present = value.map(|value| A::copy(value, &mut self.buffer)).is_some().into();
    }

    /// Makes the copy keep the change that has turned `original` into `key`. Says whether it could.
    fn give_way<A: Copying<T, Buffer = B>>(
        &mut self,
        original: Option<&T>,
        key: Option<&T>,
        comparison: &Comparison<T>,
    ) -> bool {
        let (Some(copy), Some(original)) = (self.get_mut().and_then(A::written), original) else {
            return true;
        };
        if comparison.is_same(original, copy, true) == Some(true) {
            // The node has not changed its copy, so there is nothing to write back.
            self.present = 0;
            return true;
        }
        key.is_some_and(|key| (comparison.merge)(copy, original, key))
    }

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

/// What may have been written while an async node waited.
#[derive(Clone, Copy)]
pub struct ConcurrentWrites {
    /// A bit for each port whose key the node's result is stored over.
    pub(super) stored_over: u32,
    /// Whether the host, a `splice` or another tree may have written any key.
    pub(super) has_unseen_write: bool,
}

/// A write that an async node would undo.
pub struct Conflict {
    pub(super) port: usize,
    /// False if the key's type cannot be compared.
    pub(super) is_certain: bool,
}

/// Ports that can all be copied.
pub trait Copyable: Ports {
    /// A copy of each, in the same shape.
    type Copies: Send + 'static;

    /// A [`Comparison`] for each, in the same shape.
    type Comparisons;

    /// Copies that have no buffers yet.
    fn copies() -> Self::Copies;

    /// Copies what is in the sockets.
    fn copy(sockets: &Self::Sockets<'_>, copies: &mut Self::Copies);

    /// Copies the keys that the node will write: those of its `&mut` ports, and those that it has `stored_over`.
    fn keep_originals(sockets: &Self::Sockets<'_>, originals: &mut Self::Copies, stored_over: u32);

    /// Readies `copies` to be written back, unless that would undo a change to one of those keys.
    fn reconcile(
        sockets: &Self::Sockets<'_>,
        copies: (&mut Self::Copies, &Self::Copies),
        comparisons: &Self::Comparisons,
        writes: ConcurrentWrites,
    ) -> Result<(), Conflict>;

    /// Swaps the `&mut` copies with their keys.
    fn write_back(sockets: Self::Sockets<'_>, copies: &mut Self::Copies);
}

impl Copyable for () {
    type Copies = ();
    type Comparisons = ();

    fn copies() {}

    #[inline]
    fn copy((): &(), (): &mut ()) {}

    fn keep_originals((): &(), (): &mut (), _: u32) {}

    fn reconcile((): &(), _: (&mut (), &()), (): &(), _: ConcurrentWrites) -> Result<(), Conflict> {
        Ok(())
    }

    #[inline]
    fn write_back((): (), (): &mut ()) {}
}

impl<A: Copying<T>, N: Need, F: 'static, T: ?Sized + 'static, Rest: Copyable> Copyable
    for (Port<A, N, F, T>, Rest)
{
    type Copies = (PortCopy<A::Buffer, T>, Rest::Copies);
    type Comparisons = (Comparison<T>, Rest::Comparisons);

    fn copies() -> Self::Copies {
        (PortCopy { buffer: None, present: 0, port: PhantomData }, Rest::copies())
    }

    #[inline]
    fn copy((socket, rest): &Self::Sockets<'_>, (copy, copies): &mut Self::Copies) {
        copy.fill::<A>(socket.lent.share().get());
        Rest::copy(rest, copies);
    }

    fn keep_originals(
        (socket, rest): &Self::Sockets<'_>,
        (original, originals): &mut Self::Copies,
        stored_over: u32,
    ) {
        if A::WRITES || stored_over & 1 == 1 {
            original.fill::<A>(socket.lent.share().get());
        }
        Rest::keep_originals(rest, originals, stored_over >> 1);
    }

    fn reconcile(
        (socket, rest): &Self::Sockets<'_>,
        ((copy, copies), (original, originals)): (&mut Self::Copies, &Self::Copies),
        (comparison, comparisons): &Self::Comparisons,
        writes: ConcurrentWrites,
    ) -> Result<(), Conflict> {
        let is_stored_over = writes.stored_over & 1 == 1;
        if A::WRITES || is_stored_over {
            let (original, key) = (original.get(), socket.lent.share().get());
            let is_same = match (original, key) {
                (Some(original), Some(key)) => {
                    comparison.is_same(original, key, writes.has_unseen_write)
                }
                _ => Some(original.is_none() && key.is_none()),
            };
            let has_changed = is_same.map_or(writes.has_unseen_write, |is_same| !is_same);
            if has_changed && (is_stored_over || !copy.give_way::<A>(original, key, comparison)) {
                return Err(Conflict { port: 0, is_certain: is_same.is_some() });
            }
        }
        let writes = ConcurrentWrites { stored_over: writes.stored_over >> 1, ..writes };
        Rest::reconcile(rest, (copies, originals), comparisons, writes)
            .map_err(|conflict| Conflict { port: conflict.port + 1, ..conflict })
    }

    #[inline]
    fn write_back((socket, rest): Self::Sockets<'_>, (copy, copies): &mut Self::Copies) {
        if let (Some(key), Some(buffer)) = (socket.get_mut(), copy.get_mut()) {
            A::write_back(key, buffer);
        }
        Rest::write_back(rest, copies);
    }
}
