//! What a program is compiled for.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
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
    pub tuning: Arc<Tuning>,
    /// How many of its best candidates each costly kernel that `tuning` lacks puts up for a trial.
    pub rivals: usize,
    /// A program that needs more computes values again, or spills them, if that makes it fit.
    pub memory: Option<executable::MemoryLimit>,
}

/// Measured choices: for each [kind of GPU](gpu_key), and each problem in its text form, that of a configuration.
pub type Tuning = BTreeMap<String, BTreeMap<String, String>>;

pub fn gpu_key(target: &Target) -> String {
    format!("{} with {} compute units", target.name, target.compute_units)
}

impl Default for Options {
    fn default() -> Self {
        Self {
            replicas: 1,
            partitions: 1,
            mixed: false,
            deterministic: false,
            candidate: None,
            tuning: Arc::default(),
            rivals: 0,
            memory: None,
        }
    }
}

#[derive(Clone, Copy)]
pub struct CompileContext<'a> {
    pub target: &'a Target,
    pub options: &'a Options,
    pub memo: &'a Memo,
}

/// The answers to costly questions, which the layers of a model ask again and again.
#[derive(Default)]
pub struct Memo(RefCell<FxHashMap<String, Box<dyn Any>>>);

impl Memo {
    pub fn remembered<T: Clone + 'static>(&self, question: String, answer: impl FnOnce() -> T) -> T {
        let known = self.0.borrow().get(&question).and_then(|known| known.downcast_ref().cloned());
        known.unwrap_or_else(|| {
            let answer = answer();
            self.0.borrow_mut().insert(question, Box::new(answer.clone()));
            answer
        })
    }
}
