//! The libraries that move bytes between processes, behind safe types. Each is loaded on first use and never unloaded.
//!
//! No call here waits for another process. The caller polls, and so it is the caller who sets time limits.

pub mod rccl;
pub mod ucx;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The library is missing or unfit. The text is the cause.
    #[error("{0}")]
    Unavailable(String),
    #[error("{function} failed: {description}")]
    Call { function: &'static str, description: String },
    #[error("the connection to process {peer} broke ({description})")]
    Broken { peer: u32, description: String },
    #[error(transparent)]
    Hip(#[from] hip::Error),
}

/// # Safety
/// The pointer must be null or a C string.
unsafe fn text(text: *const std::ffi::c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller vouches for it.
    unsafe { std::ffi::CStr::from_ptr(text) }.to_string_lossy().into_owned()
}
