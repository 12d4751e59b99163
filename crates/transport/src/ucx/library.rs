//! Loading UCX without letting it change the process.

use std::sync::OnceLock;

use libloading::os::unix;

use super::bindings::Functions;
use crate::{Error, Result};

const NAME: &str = "libucp.so.0";

/// As it loads, UCX would take over the signals of faults and `SIGHUP`, and prepare to patch `mmap` and its kin. It
/// reads these settings only then, and only from the environment.
const QUIET: [(&str, &str); 3] = [("UCX_ERROR_SIGNALS", ""), ("UCX_DEBUG_SIGNO", "0"), ("UCX_MEM_EVENTS", "no")];

pub fn load() -> Result<&'static Functions> {
    static LOADED: OnceLock<Result<Functions>> = OnceLock::new();
    LOADED.get_or_init(|| open().map_err(|why| Error::Unavailable(why.to_string()))).as_ref().map_err(Error::clone)
}

/// The name by which the library is found, if it can be loaded.
pub fn probe() -> Result<&'static str> {
    load().map(|_| NAME)
}

fn open() -> std::result::Result<Functions, libloading::Error> {
    let unset = Vec::from_iter(QUIET.iter().filter(|(name, _)| std::env::var_os(name).is_none()));
    // SAFETY: the file is UCX's, and is never unloaded. Another thread's `getenv` may race with these changes, as it may
    // with any assignment to Python's `os.environ`; they are made once in a process.
    unsafe {
        for (name, value) in &unset {
            std::env::set_var(name, value);
        }
        let library = unix::Library::open(Some(NAME), unix::RTLD_NOW | unix::RTLD_LOCAL | libc::RTLD_NODELETE);
        for (name, _) in &unset {
            std::env::remove_var(name);
        }
        Functions::from_library(library?)
    }
}
