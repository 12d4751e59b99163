//! Our own threads. Each starts when there is work for it and ends when there has been none for a while, so an idle
//! process has none and nothing needs shutting down.

use std::sync::Arc;
use std::time::Duration;

use crate::{Error, Result};

/// How long a thread waits for more work before it ends.
pub const LINGER: Duration = Duration::from_secs(2);

/// Runs `work` on a new thread. It must do what may reach HIP inside [`hip::process::delay_exit`].
pub fn spawn<T: Send + Sync + 'static>(name: &str, owner: &Arc<T>, work: fn(&T)) -> Result<()> {
    let owner = Arc::clone(owner);
    start(name, move || {
        work(&owner);
        // This may be the last reference, whose drop calls HIP.
        let _ = hip::process::delay_exit(|| drop(owner));
    })
}

/// The same, for work that owns what it needs.
pub fn start(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = std::thread::Builder::new().name(format!("rocm-{name}")).spawn(work);
    thread.map(drop).map_err(|why| Error::Internal(format!("a thread could not be started: {why}")))
}
