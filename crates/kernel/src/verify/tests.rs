//! One kernel that keeps each rule, and one that breaks it.

use crate::{Access, Buffer, Builder, Compare, Index, Kernel, Scalar, Space, Stmt};

const LENGTH: u64 = 100;

/// Two workgroups of 64 threads, with an input and an output of [`LENGTH`] elements.
fn kernel(write: impl FnOnce(&Builder, Buffer, Buffer)) -> Kernel {
    let b = Builder::new(2, 64);
    let [input, output] = [Space::Input, Space::Output].map(|space| b.memory(space, Scalar::I32, LENGTH));
    write(&b, input, output);
    b.finish()
}

fn problem(kernel: &Kernel) -> String {
    kernel.verify().map_or_else(|error| error.problem, |()| "none".into())
}

fn check(expected: &str, write: impl FnOnce(&Builder, Buffer, Buffer)) {
    assert_eq!(problem(&kernel(write)), expected);
}

fn one(b: &Builder) -> crate::Val {
    b.int(Scalar::I32, 1)
}

#[test]
fn an_unmasked_access_is_in_bounds() {
    check("none", |b, input, output| b.store(output, b.thread() + 36, b.load(input, b.thread())));
    check("it may reach element 100, and the memory has 100", |b, _, output| b.store(output, b.thread() + 37, one(b)));
    check("the index may be negative, down to -1", |b, input, output| {
        b.store(output, 0, b.load(input, b.thread() - 1))
    });
}

#[test]
fn a_mask_or_a_branch_counts_only_as_far_as_it_reaches() {
    for (limit, expected) in [(LENGTH, "none"), (LENGTH + 1, "it may reach element 127, and the memory has 100")] {
        check(expected, |b, _, output| b.store_if(b.less(b.global_thread(), limit), output, b.global_thread(), one(b)));
        check(expected, |b, _, output| {
            b.branch(b.less(limit - 1, b.global_thread()), || {}, || b.store(output, b.global_thread(), one(b)));
        });
    }
}

#[test]
fn a_mask_on_a_dividend_bounds_its_quotient() {
    // The store of a grouped convolution: 4 filters in each of 3 groups, at 49 positions in each of 2 images.
    for (positions, is_right) in [(98, true), (99, false)] {
        let b = Builder::new(12, 256);
        let output = b.memory(Space::Output, Scalar::I32, 2 * 12 * 49);
        let filter = b.thread() / 16 % 4 + b.thread() / 128 * 4;
        let position = b.workgroup() % 4 * 32 + b.thread() % 16 + b.thread() / 64 % 2 * 16;
        let mask = b.and(b.less(&filter, 4), b.less(&position, positions));
        let index = &position / 49 * 588 + b.workgroup() / 4 * 196 + filter * 49 + &position % 49;
        b.store_if(mask, output, index, one(&b));
        assert_eq!(b.finish().verify().is_ok(), is_right);
    }
}

#[test]
fn masks_on_a_quotient_and_a_remainder_bound_their_dividend() {
    // A concatenation within a concatenation. The first thread that passes both masks is 166.
    for (offset, is_right) in [(664, true), (665, false)] {
        let b = Builder::new(1, 351);
        let output = b.memory(Space::Output, Scalar::I32, 4 * 351);
        let mask = b.and(b.less(3, b.thread() / 39), b.less(19, b.thread() * 2 % 39));
        b.store_if(mask, output, b.thread() * 4 - offset, one(&b));
        assert_eq!(b.finish().verify().is_ok(), is_right);
    }
}

#[test]
fn a_mask_on_one_remainder_bounds_another() {
    // A padded array that is read in another shape.
    for (kept, is_right) in [(36, true), (37, false)] {
        let b = Builder::new(1, 567);
        let output = b.memory(Space::Output, Scalar::I32, 12 * 84 - 60);
        let position = b.thread() * 4;
        b.store_if(b.less(&position % 63, kept), output, &position / 3 % 21 * 84 + &position % 3 * 7, one(&b));
        assert_eq!(b.finish().verify().is_ok(), is_right);
    }
}

#[test]
fn masks_on_nested_divisions_bound_an_index_of_few_values() {
    // An update at a position that is known only at run time, taken from a concatenation in another shape.
    for (offset, is_right) in [(48, true), (49, false)] {
        let b = Builder::new(1, 576);
        let [input, output] = [Space::Input, Space::Output].map(|space| b.memory(space, Scalar::I32, 1152));
        let start = Index::symbol(b.load(input, 0), 0, 15);
        let [row, column] = [b.thread() / 12, b.thread() % 12 * 4 + 1];
        let position = &row * 3 + &column - &start * 3 + 48;
        let step = &row + &column / 3 - &start + 16;
        let distance = (b.thread() * 4 + 1) / 3 % 16 - &start;
        let mask = b.and(b.and(b.less(-1, &distance), b.less(&distance, 1)), b.less(7, &step % 16));
        b.store_if(mask, output, &position % 48 + &step / 16 * 24 - offset, one(&b));
        assert_eq!(b.finish().verify().is_ok(), is_right);
    }
}

#[test]
fn a_loops_count_bounds_its_counter() {
    for (end, expected) in [(LENGTH, "none"), (LENGTH + 1, "it may reach element 163, and the memory has 100")] {
        check(expected, |b, _, output| b.repeat(-b.thread() + end, |step| b.store(output, b.thread() + step, one(b))));
    }
}

#[test]
fn a_vector_is_aligned_and_ends_in_bounds() {
    let load =
        |first: Index| move |b: &Builder, input, output| b.store(output, 0, b.load_vector(None, input, first, 4));
    check("none", load(96.into()));
    check("the index may not be a multiple of 4", load(94.into()));
    check("it may reach element 103, and the memory has 100", load(100.into()));
}

#[test]
fn a_value_is_used_only_in_its_block() {
    let mut kernel = kernel(|b, input, output| b.when(b.less(b.thread(), 3), || b.store(output, 0, b.load(input, 0))));
    assert_eq!(problem(&kernel), "none");
    let Some(Stmt::If { then, .. }) = kernel.body.last_mut() else { panic!("the kernel ends with its branch") };
    let store = then.pop().unwrap();
    kernel.body.push(store.clone());
    assert!(problem(&kernel).ends_with("is used outside its block"));
    kernel.body.insert(0, store);
    assert!(problem(&kernel).ends_with("is used before it is defined"));
}

#[test]
fn an_input_is_not_written_and_an_access_keeps_its_type() {
    let changed = |change: fn(&mut Access, Buffer)| {
        let mut inputs = Vec::new();
        let mut kernel = kernel(|b, input, output| {
            inputs.push(input);
            b.store(output, 0, one(b));
        });
        let Some(Stmt::Store(access, _)) = kernel.body.last_mut() else { panic!("the kernel ends with its store") };
        change(access, inputs[0]);
        kernel.verify()
    };
    assert!(changed(|_, _| {}).is_ok());
    assert!(changed(|access, input| access.buffer = input).is_err());
    assert!(changed(|access, _| access.buffer.scalar = Scalar::F32).is_err());
}

#[test]
fn all_threads_reach_a_barrier_together() {
    check("none", |b, _, _| b.when(b.equal(b.workgroup(), 0), || b.barrier()));
    let diverges =
        |write: fn(&Builder, Buffer, Buffer)| problem(&kernel(write)).ends_with("may differ between threads");
    assert!(diverges(|b, _, _| b.when(b.equal(b.thread(), 0), || b.barrier())));
    // Only the second iteration's condition depends on the thread.
    assert!(diverges(|b, input, _| {
        let left = b.var(one(b));
        let goes_on = || b.compare(Compare::Eq, b.get(left), one(b));
        b.repeat_while(goes_on, || {
            b.barrier();
            b.set(left, b.load(input, b.thread()));
        });
    }));
    check("none", |b, input, _| {
        let agreed = b.load(input, b.thread());
        b.assume_uniform(agreed);
        b.when(b.compare(Compare::Eq, agreed, one(b)), || b.barrier());
    });
}
