//! How arguments, objects and bytes cross the C boundary.

use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};

use pjrt_sys::PJRT_Error;

use crate::error::{Error, Result, invalid};

/// Runs one entry point, whose arguments must have every field below the offset `required`. No panic leaves it.
pub unsafe fn enter<A>(args: *mut A, required: usize, body: unsafe fn(&mut A) -> Result<()>) -> *mut PJRT_Error {
    let attempt = || {
        let (mut ours, size) = read_sized(args, required)?;
        body(&mut ours)?;
        std::ptr::copy_nonoverlapping((&raw const ours).cast::<u8>(), args.cast::<u8>(), size);
        Ok(())
    };
    Error::to_c(catch_panic(attempt))
}

pub fn catch_panic<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| Err(pipeline::Error::from_panic(panic).into()))
}

/// Copies a struct that starts with its `struct_size`, and says how many bytes came from the caller.
///
/// Structs grow at the end from one API version to the next. Fields that the caller's version lacks are zero.
pub unsafe fn read_sized<A>(theirs: *const A, required: usize) -> Result<(A, usize)> {
    let name = || std::any::type_name::<A>().rsplit("::").next().unwrap_or_default();
    let size = *theirs.cast::<usize>().as_ref().ok_or_else(|| invalid!("{} is null", name()))?;
    // A `struct_size` leaves out the padding after the last field.
    if size.saturating_add(align_of::<A>()) <= required.min(size_of::<A>()) {
        return Err(invalid!("{} has a struct_size of {size}, too small for PJRT 0.54 or later", name()));
    }
    let size = size.min(size_of::<A>());
    let mut ours: A = std::mem::zeroed();
    std::ptr::copy_nonoverlapping(theirs.cast::<u8>(), (&raw mut ours).cast::<u8>(), size);
    Ok((ours, size))
}

/// A struct that starts with its `struct_size`, and is otherwise zero.
pub const unsafe fn sized<A>() -> A {
    let mut value: A = std::mem::zeroed();
    (&raw mut value).cast::<usize>().write(size_of::<A>());
    value
}

/// One of our objects, which the client knows as a pointer to the opaque type `Raw`.
pub trait Handle: Sized {
    type Raw;
    const NAME: &'static str;

    /// Gives the object to the client, which must destroy it.
    fn into_raw(self) -> *mut Self::Raw {
        Box::into_raw(Box::new(self)).cast()
    }

    /// Lends the object to the client, for as long as it stays where it is.
    fn as_raw(&self) -> *mut Self::Raw {
        std::ptr::from_ref(self).cast_mut().cast()
    }

    unsafe fn get<'a>(raw: *const Self::Raw) -> Result<&'a Self> {
        raw.cast::<Self>().as_ref().ok_or_else(|| invalid!("the {} is null", Self::NAME))
    }

    /// Takes back what `into_raw` gave.
    unsafe fn take(raw: *mut Self::Raw) -> Option<Box<Self>> {
        (!raw.is_null()).then(|| Box::from_raw(raw.cast()))
    }

    unsafe fn destroy(raw: *mut Self::Raw) -> Result<()> {
        drop(Self::take(raw));
        Ok(())
    }
}

macro_rules! handle {
    ($ours:ty, $raw:ident) => {
        impl $crate::abi::Handle for $ours {
            type Raw = pjrt_sys::$raw;
            const NAME: &'static str = stringify!($raw);
        }
    };
}
pub(crate) use handle;

/// The client's array. It may be null if it is empty.
pub unsafe fn slice<'a, T>(start: *const T, length: usize) -> Result<&'a [T]> {
    match (start.is_null(), length) {
        (_, 0) => Ok(&[]),
        (true, _) => Err(invalid!("an array of {length} elements is null")),
        (false, _) => Ok(std::slice::from_raw_parts(start, length)),
    }
}

pub unsafe fn bytes<'a>(start: *const c_char, length: usize) -> Result<&'a [u8]> {
    slice(start.cast(), length)
}

pub unsafe fn text(start: *const c_char, length: usize) -> Result<String> {
    Ok(String::from_utf8_lossy(bytes(start, length)?).into_owned())
}

/// An array as the pair of out fields that the API uses for one.
pub fn lend<T>(items: &[T]) -> (*const T, usize) {
    (items.as_ptr(), items.len())
}

pub fn lend_text(text: &str) -> (*const c_char, usize) {
    (text.as_ptr().cast(), text.len())
}

/// Bytes that the client frees: their start, their length, their owner, and the function that deletes the owner.
pub fn give_bytes<Owner>(
    bytes: Vec<u8>,
) -> (*const c_char, usize, *mut Owner, Option<unsafe extern "C" fn(*mut Owner)>) {
    (bytes.as_ptr().cast(), bytes.len(), Box::into_raw(Box::new(bytes)).cast(), Some(free_bytes))
}

pub unsafe extern "C" fn free_bytes<Owner>(owner: *mut Owner) {
    drop(Box::from_raw(owner.cast::<Vec<u8>>()));
}

/// Byte strings, as the parallel arrays of starts and lengths that the API wants.
pub struct Strings {
    _owned: Vec<Vec<u8>>,
    starts: Vec<*const c_char>,
    lengths: Vec<usize>,
}

impl Strings {
    /// The starts, the lengths and their number.
    pub fn lend(&self) -> (*const *const c_char, *const usize, usize) {
        (self.starts.as_ptr(), self.lengths.as_ptr(), self.starts.len())
    }
}

impl<S: Into<Vec<u8>>> FromIterator<S> for Strings {
    fn from_iter<I: IntoIterator<Item = S>>(strings: I) -> Self {
        let owned: Vec<Vec<u8>> = strings.into_iter().map(Into::into).collect();
        let (starts, lengths) = owned.iter().map(|bytes| (bytes.as_ptr().cast::<c_char>(), bytes.len())).unzip();
        Self { _owned: owned, starts, lengths }
    }
}

/// A value that holds pointers, and that the API lets either side use from any thread.
#[derive(Clone, Copy)]
pub struct Shared<T>(pub T);

// SAFETY: this wraps only a callback's arguments, memory that the client has left to us, and tables that never change.
unsafe impl<T> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Shared<T> {}

impl<T: Copy> Shared<T> {
    /// Unlike the field, this makes a closure capture the whole wrapper.
    pub fn get(&self) -> T {
        self.0
    }
}
