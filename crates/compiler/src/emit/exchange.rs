//! The kernels of collectives. Each takes a pointer to a row of every member, which may lie on that member's device, and
//! then one to its result. A thread loads from all the rows before it stores, so all links are busy at once.

use executable::{ALIGNMENT, MAX_PEERS};
use ir::{BinaryOp, DType, Op};
use kernel::{Binary, Buffer, Builder, Index, Kernel, Scalar, Space};

use crate::context::THREADS;
use crate::scalar::{self, Element};

/// A kernel in which `body` runs once for each index below `count`.
fn kernel(count: u64, body: impl FnOnce(&Builder, Index)) -> Kernel {
    let b = Builder::new(count.div_ceil(THREADS), THREADS as u32);
    b.within(&b.global_thread(), count, |index| body(&b, index));
    b.finish()
}

/// The bytes that a thread takes from each row.
fn width(row_bytes: u64) -> u64 {
    1 << row_bytes.trailing_zeros().min(ALIGNMENT.ilog2())
}

/// The same as a vector.
fn piece(row_bytes: u64) -> (Scalar, u64) {
    match width(row_bytes) {
        1 => (Scalar::I8, 1),
        2 => (Scalar::I16, 1),
        width => (Scalar::I32, width / 4),
    }
}

/// Copies the slices that a member gets from the operands of all, and takes its table after those. The same number of
/// threads go through each slice, enough for one of twice the mean size to take one step.
pub fn ragged(members: u64, row_bytes: u64, [operand_bytes, output_bytes]: [u64; 2], slices: u64) -> Kernel {
    let (scalar, lanes) = piece(row_bytes);
    let [per_row, in_operand, in_output] =
        [row_bytes, operand_bytes, output_bytes].map(|bytes| bytes / width(row_bytes));
    let most = in_operand.min(in_output);
    let threads = most.min((2 * most).div_ceil(slices)).next_multiple_of(THREADS);
    let b = Builder::new(slices * threads / THREADS, THREADS as u32);
    let operands = Vec::from_iter((0..members).map(|_| b.memory(Space::Input, scalar, in_operand * lanes)));
    let table = b.memory(Space::Input, Scalar::I64, 2 * slices * 4);
    let output = b.memory(Space::Output, scalar, in_output * lanes);
    let slice = b.workgroup() % slices;
    let first = b.workgroup() / slices * THREADS + b.thread();
    let [from, size, to] = [(0, in_operand), (1, most), (2, in_output)].map(|(column, pieces)| {
        let rows = pieces / per_row;
        let stated = b.load(table, (&slice + slices) * 4 + column);
        b.index(b.binary(Binary::UMin, stated, b.int(Scalar::I64, rows as i64)), 0, rows as i64) * per_row
    });
    for (member, operand) in (0..members).zip(operands) {
        b.when(b.equal(&slice / (slices / members), member), || {
            b.repeat((&size + (threads - 1)) / threads, |step| {
                let place = step * threads + &first;
                b.when(b.less(&place, &size), || {
                    b.within(&(&from + &place), in_operand, |from| {
                        b.within(&(&to + &place), in_output, |to| {
                            b.store(output, to * lanes, b.load_vector(None, operand, &from * lanes, lanes as u32));
                        });
                    });
                });
            });
        });
    }
    b.finish()
}

/// Puts the rows one after another.
pub fn gather(members: u64, row_bytes: u64) -> Kernel {
    let (scalar, lanes) = piece(row_bytes);
    let length = row_bytes / scalar.bytes();
    kernel(length / lanes, |b, index| {
        let start = index * lanes;
        let rows = Vec::from_iter((0..members).map(|_| b.memory(Space::Input, scalar, length)));
        let result = b.memory(Space::Output, scalar, members * length);
        let pieces = Vec::from_iter(rows.iter().map(|&row| b.load_vector(None, row, &start, lanes as u32)));
        for (member, piece) in (0..members).zip(pieces) {
            b.store(result, &start + member * length, piece);
        }
    })
}

/// Adds the rows in their order, narrow floats in `F32`. The rows of more than [`MAX_PEERS`] members come in one
/// array, each at a multiple of [`ALIGNMENT`].
pub fn sum(members: u64, row_bytes: u64, dtype: DType) -> Kernel {
    let scalar = scalar::storage(dtype).0;
    let lanes = width(row_bytes) / scalar.bytes();
    let length = row_bytes / scalar.bytes();
    let wide = scalar::in_registers(dtype);
    kernel(length / lanes, |b, index| {
        let start = index * lanes;

        let load = |row: Buffer, start: &Index| {
            let vector = b.load_vector(None, row, start, lanes as u32);
            let element = |lane| Element::from_storage(b, dtype, &[b.extract(vector, lane)]).as_type(b, wide);
            Vec::from_iter((0..lanes as u32).map(element))
        };
        let add = |totals: Vec<Element>, terms: Vec<Element>| {
            let pairs = totals.into_iter().zip(terms);
            Vec::from_iter(
                pairs.map(|(total, term)| scalar::apply(b, &Op::Binary(BinaryOp::Add), &[total, term], wide)),
            )
        };
        let totals = if members <= MAX_PEERS as u64 {
            let rows = Vec::from_iter((0..members).map(|_| load(b.memory(Space::Input, scalar, length), &start)));
            rows.into_iter().reduce(add).expect("a group has members")
        } else {
            let stride = row_bytes.next_multiple_of(ALIGNMENT) / scalar.bytes();
            let rows = b.memory(Space::Input, scalar, members * stride);
            let totals = Vec::from_iter(load(rows, &start).iter().map(|first| b.var(first.parts()[0])));
            let current = || Vec::from_iter(totals.iter().map(|&total| Element::from_parts(wide, &[b.get(total)])));
            b.repeat(members - 1, |earlier| {
                let terms = load(rows, &(earlier * stride + stride + &start));
                for (&total, next) in totals.iter().zip(add(current(), terms)) {
                    b.set(total, next.parts()[0]);
                }
            });
            current()
        };
        let stored = Vec::from_iter(totals.into_iter().map(|total| total.as_type(b, dtype).to_storage(b)[0]));
        b.store(b.memory(Space::Output, scalar, length), &start, b.vector(&stored));
    })
}
