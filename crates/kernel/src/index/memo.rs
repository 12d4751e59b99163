//! Remembers recent simplifications. The elements that one thread handles ask for the same ones over and over.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::Index;

const MAX_ENTRIES: usize = 1 << 12;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Question {
    Quotient(i64),
    Remainder(i64),
    Recombined,
}

thread_local! {
    static ANSWERS: RefCell<FxHashMap<(Index, Question), Index>> = RefCell::default();
}

pub(super) fn remembered(index: &Index, question: Question, answer: impl FnOnce() -> Index) -> Index {
    let key = (index.clone(), question);
    ANSWERS.with_borrow(|answers| answers.get(&key).cloned()).unwrap_or_else(|| {
        let answer = answer();
        ANSWERS.with_borrow_mut(|answers| {
            if answers.len() == MAX_ENTRIES {
                answers.clear();
            }
            answers.insert(key, answer.clone());
        });
        answer
    })
}
