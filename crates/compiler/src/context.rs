//! What a program is compiled for.

use target::Target;

/// The threads of a workgroup, where a configuration names no other number.
pub const THREADS: u64 = 256;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    pub replicas: u32,
    pub partitions: u32,
    /// The devices of a run are of several targets.
    pub mixed: bool,
    /// Makes floating-point scatters with colliding indices repeat bit for bit, at a cost in speed.
    pub deterministic: bool,
    /// Takes this candidate for every kernel, counted round and round, in place of the best. Tests check with it that
    /// all candidates give right results.
    pub candidate: Option<usize>,
}

impl Default for Options {
    fn default() -> Self {
        Self { replicas: 1, partitions: 1, mixed: false, deterministic: false, candidate: None }
    }
}

#[derive(Clone, Copy)]
pub struct CompileContext<'a> {
    pub target: &'a Target,
    pub options: &'a Options,
}
