//! The outcome of a handler that returns before it has finished.

use std::sync::{Arc, OnceLock};

use crate::Result;
use crate::bindings::XLA_FFI_Future;

type Outcome = OnceLock<Result<()>>;

/// It has two owners: whoever [completes](complete) it, and whoever [waits](wait) for it.
pub fn create() -> *mut XLA_FFI_Future {
    let outcome = Arc::new(Outcome::new());
    std::mem::forget(Arc::clone(&outcome));
    Arc::into_raw(outcome).cast_mut().cast()
}

pub unsafe fn complete(future: *mut XLA_FFI_Future, outcome: Result<()>) {
    Arc::from_raw(future.cast::<Outcome>()).get_or_init(|| outcome);
}

pub unsafe fn wait(future: *mut XLA_FFI_Future) -> Result<()> {
    Arc::from_raw(future.cast::<Outcome>()).wait().clone()
}
