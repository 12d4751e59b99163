//! Tells the user of arrays that take more memory on each device than their shardings suggest.

use std::cell::RefCell;

use ir::{Location, TensorType};
use rustc_hash::FxHashSet;

/// A smaller array is neither worth an all-to-all to keep it sharded, nor a warning that it passes through every device.
pub(super) const MIN_LARGE_BYTES: u64 = 1 << 20;

/// What has been said of one program, so that like layers give one warning.
#[derive(Default)]
pub(super) struct Warnings(RefCell<FxHashSet<(&'static str, TensorType)>>);

impl Warnings {
    /// `what` comes after the name and the place of an operation, and before the array.
    pub fn made_whole(&self, name: &'static str, location: &Location, what: &str, ty: &TensorType) {
        if self.0.borrow_mut().insert((name, ty.clone())) {
            let size = match ty.bytes() {
                bytes if bytes < 1 << 20 => format!("{bytes} bytes"),
                bytes => format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20)),
            };
            tracing::warn!("{name} from {} {what}: {ty}, {size}", location.to_string().escape_debug());
        }
    }
}
