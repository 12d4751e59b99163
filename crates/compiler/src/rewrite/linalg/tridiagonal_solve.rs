//! Tridiagonal systems, solved in parallel and without pivots by orthogonal cyclic reduction.
//!
//! Two equations at a time form a block row `[L | R | f]`, meaning `L z[j] + R z[j + 1] = f`, over the pairs of unknowns
//! `z[j] = (x[2j - 1], x[2j])`. Rotating two neighbouring block rows eliminates the pair that they share, which halves
//! the system. The whole is a QR factorisation, so it is stable for any matrix, at a depth logarithmic in its size.
//!
//! Lists of blocks are `[count, blocks, rows, columns]`.

use std::ops::Range;

use ir::{BinaryOp, Builder, DType, Direction, Linalg, Op, Value};

use super::matrices::{basis, factor};

const BLOCKS: usize = 1;
const ROWS: usize = 2;
const COLUMNS: usize = 3;

/// `sides` are `[count, rows, columns]`, and each band is `[count, rows]`.
pub fn solve(b: &mut Builder, sides: Value, bands: [Value; 3], perturb_singular: bool) -> Value {
    let &[count, rows, columns] = b.shape(sides) else { unreachable!("there is one batch dimension") };
    let dtype = b.dtype(sides);
    let even = rows.next_multiple_of(2);
    let blocks = |b: &mut Builder, x, width| b.reshape(x, &[count, even / 2, 2, width]);
    let [zero, one] = [0, 1].map(|number| b.scalar(dtype, number));

    // An odd system gains an equation that says its unknown is zero.
    let mut padded = Vec::new();
    let mut sizes = Vec::new();
    for (band, used, padding) in [(bands[0], 1..rows, zero), (bands[1], 0..rows, one), (bands[2], 0..rows - 1, zero)] {
        let start = used.start as i64;
        let inside = b.slice_dim(band, 1, used.clone());
        let whole = if used.is_empty() {
            b.splat(dtype, &[count, even], 0)
        } else {
            b.pad(inside, padding, &[0, start], &[count, even])
        };
        padded.push(blocks(b, whole, 1));
        sizes.extend((!used.is_empty()).then(|| b.abs(inside)));
    }
    let floor = perturb_singular.then(|| least_pivot(b, &sizes));

    let equations = b.concatenate(&padded, COLUMNS);
    let staggered = [0, 1].map(|row| {
        let own = b.slice_dim(equations, ROWS, row..row + 1);
        b.pad_dim(own, zero, COLUMNS, row as i64, 1 - row as i64)
    });
    let coefficients = b.concatenate(&staggered, ROWS);
    let sides = b.pad(sides, zero, &[0; 3], &[count, even, columns]);
    let sides = blocks(b, sides, columns);
    let system = b.concatenate(&[coefficients, sides], COLUMNS);
    let pairs = reduce(b, system, floor);
    let unknowns = b.reshape(pairs, &[count, even + 2, columns]);
    b.slice_dim(unknowns, 1, 1..rows + 1)
}

/// The rounding error of each matrix, from the magnitudes of its bands.
fn least_pivot(b: &mut Builder, sizes: &[Value]) -> Value {
    let all = b.concatenate(sizes, 1);
    let largest = b.reduce(BinaryOp::Max, all, &[1]);
    let epsilon = if b.dtype(largest) == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    let [zero, one, epsilon] = [0.0, 1.0, epsilon].map(|number| b.full_like(largest, number));
    let has_elements = b.gt(largest, zero);
    let norm = b.select(has_elements, largest, one);
    b.mul(norm, epsilon)
}

fn extents(b: &Builder, x: Value) -> [u64; 4] {
    b.shape(x).try_into().expect("a list of blocks has four dimensions")
}

fn part(b: &mut Builder, x: Value, rows: Range<u64>, columns: Range<u64>) -> Value {
    let some_rows = b.slice_dim(x, ROWS, rows);
    b.slice_dim(some_rows, COLUMNS, columns)
}

/// The pairs that satisfy the block rows, which are one more than those. The first and the last unknown are zero.
fn reduce(b: &mut Builder, system: Value, floor: Option<Value>) -> Value {
    let [count, length, _, width] = extents(b, system);
    let zero = b.scalar(b.dtype(system), 0);
    if length == 1 {
        let inner = [1..3, 4..width].map(|columns| part(b, system, 0..2, columns));
        let inner = b.concatenate(&inner, COLUMNS);
        let rotated = triangulate(b, inner);
        let sides = part(b, rotated, 0..2, 2..width - 2);
        let unknowns = substitute(b, rotated, sides, floor);
        let all = b.pad_dim(unknowns, zero, ROWS, 1, 1);
        return b.reshape(all, &[count, 2, 2, width - 4]);
    }

    let half = length / 2;
    let paired = b.slice_dim(system, BLOCKS, 0..2 * half);
    let paired = b.reshape(paired, &[count, half, 4, width]);
    let none = b.splat(b.dtype(system), &[count, half, 2, 2], 0);
    // The columns are those of the shared pair, the pair before it, the pair after it, and the right-hand side.
    let above = [part(b, paired, 0..2, 2..4), part(b, paired, 0..2, 0..2), none, part(b, paired, 0..2, 4..width)];
    let below = [part(b, paired, 2..4, 0..2), none, part(b, paired, 2..4, 2..width)];
    let both = [&above[..], &below].map(|parts| b.concatenate(parts, COLUMNS));
    let both = b.concatenate(&both, ROWS);
    let rotated = triangulate(b, both);

    let mut halved = part(b, rotated, 2..4, 2..width + 2);
    if length % 2 == 1 {
        let left_over = b.slice_dim(system, BLOCKS, 2 * half..length);
        halved = b.concatenate(&[halved, left_over], BLOCKS);
    }
    let outer = reduce(b, halved, floor);
    let neighbours = [0, 1].map(|first| b.slice_dim(outer, BLOCKS, first..first + half));
    let both = b.concatenate(&neighbours, ROWS);
    let couplings = part(b, rotated, 0..2, 2..6);
    let known = b.matmul(couplings, both);
    let sides = part(b, rotated, 0..2, 6..width + 2);
    let rest = b.sub(sides, known);
    let shared = substitute(b, rotated, rest, floor);

    let by_turns = b.concatenate(&[neighbours[0], shared], ROWS);
    let by_turns = b.reshape(by_turns, &[count, 2 * half, 2, width - 4]);
    let last = b.slice_dim(outer, BLOCKS, half..length + 1 - half);
    b.concatenate(&[by_turns, last], BLOCKS)
}

/// Multiplies each block by the unitary matrix that makes its first two columns upper triangular.
fn triangulate(b: &mut Builder, blocks: Value) -> Value {
    let [count, length, rows, _] = extents(b, blocks);
    let first = b.slice_dim(blocks, COLUMNS, 0..2);
    let first = b.reshape(first, &[count * length, rows, 2]);
    let factors = factor(b, Linalg::Qr, &[first]);
    let q = basis(b, factors, rows);
    let inverse = super::matrices::adjoint(b, q);
    let inverse = b.reshape(inverse, &[count, length, rows, rows]);
    let product = b.matmul(inverse, blocks);
    // Fused into one another, the levels would be computed again for every reader.
    b.infer(Op::Barrier, &[product])
}

/// Solves with the triangle in the corner of each block, raising the pivots that are smaller than `floor` to it.
fn substitute(b: &mut Builder, blocks: Value, sides: Value, floor: Option<Value>) -> Value {
    let [upper, lower] = [0, 1].map(|row| b.slice_dim(sides, ROWS, row..row + 1));
    let shape = extents(b, upper);
    let [mut first, coupling, mut second] = [(0, 0), (0, 1), (1, 1)].map(|(row, column)| {
        let element = part(b, blocks, row..row + 1, column..column + 1);
        b.broadcast(element, &shape, &[0, BLOCKS, ROWS, COLUMNS])
    });
    if let Some(floor) = floor {
        let floor = b.broadcast(floor, &shape, &[0]);
        for pivot in [&mut first, &mut second] {
            let size = b.abs(*pivot);
            let is_small = b.compare(Direction::Lt, size, floor);
            let raised = b.convert(floor, b.dtype(sides));
            *pivot = b.select(is_small, raised, *pivot);
        }
    }
    let last = b.div(lower, second);
    let known = b.mul(coupling, last);
    let rest = b.sub(upper, known);
    let unknowns = [b.div(rest, first), last];
    b.concatenate(&unknowns, ROWS)
}
