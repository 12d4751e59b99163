//! The exported functions. Their names and contracts are HIP's, and every pointer in them is trusted as far as HIP
//! would trust it.
#![allow(non_snake_case)]

mod control;
mod devices;
mod errors;
mod memory;
mod modules;
mod programs;
mod properties;
mod streams;
mod transfers;

use std::ffi::{CStr, c_char};

use crate::error::{Result, Status, contain, ensure, error};
use crate::{machine, process};

/// Exports functions whose bodies give a `Result<()>`, and lists their names in `NAMES`.
macro_rules! export {
    ($($(#[$attribute:meta])* fn $name:ident($($parameter:ident: $ty:ty),* $(,)?) $body:block)*) => {
        pub const NAMES: &[&str] = &[$(stringify!($name)),*];
        $(
            $(#[$attribute])*
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($parameter: $ty),*) -> $crate::error::Status {
                $crate::api::call(stringify!($name), || $body)
            }
        )*
    };
}
use export;

/// What every call goes through.
fn call(name: &str, body: impl FnOnce() -> Result<()>) -> Status {
    let outcome = contain(|| {
        process::check_caller()?;
        machine::check_lasting_fault()?;
        control::injected_failure(name)?;
        let outcome = body();
        machine::check_lasting_fault().and(outcome)
    });
    let status = outcome.map_or_else(errors::remember, |()| Status::Success);
    control::count_call(status);
    status
}

/// Where a C caller wants a result. Only C makes these.
#[repr(transparent)]
struct Out<T>(*mut T);

impl<T> Out<T> {
    fn set(self, value: T) -> Result<()> {
        self.create(|| Ok(value))
    }

    /// Makes the value only if there is a place for it.
    fn create(self, make: impl FnOnce() -> Result<T>) -> Result<()> {
        ensure!(!self.0.is_null(), InvalidValue, "the pointer for the result is null");
        // SAFETY: the caller passed a place for a `T`.
        make().map(|value| unsafe { self.0.write_unaligned(value) })
    }

    fn set_if_wanted(self, value: T) {
        let _ = self.set(value);
    }
}

/// A string of a C caller. Only C makes these.
#[repr(transparent)]
struct Text(*const c_char);

impl Text {
    fn get(&self) -> Result<&str> {
        ensure!(!self.0.is_null(), InvalidValue, "the name is null");
        // SAFETY: the caller passed a string that ends in NUL.
        unsafe { CStr::from_ptr(self.0) }.to_str().map_err(|_| error!(InvalidValue, "the name is not UTF-8"))
    }
}
