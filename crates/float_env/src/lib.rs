//! IEEE's default floating-point environment, whatever the calling thread has set.
//!
//! XLA and code built with `-ffast-math` turn on flush-to-zero, and a new thread inherits it from the one that starts it.

use std::ffi::c_int;
use std::ptr;

/// Room for C's `fenv_t`, which has 32 bytes on x86-64 and 8 on AArch64.
#[repr(C)]
struct Environment([u64; 8]);

/// C's `FE_DFL_ENV`.
const DEFAULT: *const Environment = ptr::without_provenance(usize::MAX);

unsafe extern "C" {
    fn fegetenv(environment: *mut Environment) -> c_int;
    fn fesetenv(environment: *const Environment) -> c_int;
}

/// Puts a thread's environment back when it is dropped.
struct Saved(Environment);

impl Drop for Saved {
    fn drop(&mut self) {
        // SAFETY: `fegetenv` filled it.
        unsafe { fesetenv(&self.0) };
    }
}

/// Runs `work`, and the threads that it starts, with denormals kept, rounding to nearest and no traps.
pub fn with_default<T>(work: impl FnOnce() -> T) -> T {
    let mut saved = Saved(Environment([0; 8]));
    // SAFETY: there is room for an environment, and `DEFAULT` names one.
    unsafe {
        fegetenv(&mut saved.0);
        fesetenv(DEFAULT);
    }
    call(work)
}

/// Keeps the optimiser from moving arithmetic across a change of the environment.
#[inline(never)]
fn call<T>(work: impl FnOnce() -> T) -> T {
    work()
}
