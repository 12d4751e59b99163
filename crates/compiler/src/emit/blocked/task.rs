//! What one workgroup of a call has to do: its matrix, its arguments, and its number among those that share them.

use ir::{DType, Literal, TensorType};
use kernel::{Binary, Builder, Index, Scalar, Val};

use crate::command::Array;
use crate::emit::{EmitContext, KernelBuilder};
use crate::plan::blocked::Call;

/// A table starts with the call's workgroups and the number of its lists of arguments.
const HEADER: u64 = 2;
/// No kernel has use for a greater alignment.
const MAX_UNIT: u64 = 16;

pub fn literal(call: &Call) -> Literal {
    let header = [call.workgroups, call.arguments.len() as u64];
    let numbers: Vec<u64> = header.into_iter().chain(call.arguments.iter().flatten().copied()).collect();
    Literal::from_numbers(TensorType::new(DType::I32, &[numbers.len() as u64]), numbers)
}

/// What a number of the table is in all calls.
#[derive(Clone, Copy)]
struct Bounds {
    min: u64,
    max: u64,
    /// A power of two that divides it.
    unit: u64,
}

impl Bounds {
    fn of(numbers: impl Iterator<Item = u64>) -> Self {
        let mut bounds = Self { min: u64::MAX, max: 0, unit: MAX_UNIT };
        for number in numbers {
            let unit = 1 << (bounds.unit | number).trailing_zeros();
            bounds = Self { min: bounds.min.min(number), max: bounds.max.max(number), unit };
        }
        bounds
    }
}

/// The tables of a routine's calls.
pub struct Table {
    /// It stands for each call's own, and is as long as the longest.
    pub array: Array,
    header: [Bounds; 2],
    arguments: Vec<Bounds>,
}

impl Table {
    pub fn of(cx: &EmitContext, calls: &[&Call]) -> Self {
        let workgroups = Bounds::of(calls.iter().map(|call| call.workgroups));
        let lists = Bounds::of(calls.iter().map(|call| call.arguments.len() as u64));
        let count = calls[0].arguments[0].len();
        let argument = |number| Bounds::of(calls.iter().flat_map(|call| &call.arguments).map(|list| list[number]));
        let array = cx.scratch(DType::I32, HEADER + lists.max * count as u64);
        Self { array, header: [workgroups, lists], arguments: (0..count).map(argument).collect() }
    }

    fn get(&self, k: &KernelBuilder, position: Index, Bounds { min, max, unit }: Bounds) -> Index {
        if min == max {
            return min.into();
        }
        let number = k.input(self.array).load(k, position).expr(k);
        k.index((number >> i64::from(unit.ilog2())).val, (min / unit) as i64, (max / unit) as i64) * unit
    }
}

pub struct Task<'k, 'j> {
    pub k: &'k KernelBuilder<'j>,
    pub scratch: &'k [Array],
    pub matrix: Index,
    /// Its number among the `workgroups` that have this matrix and these arguments.
    pub number: Index,
    pub workgroups: Index,
    arguments: Vec<Index>,
}

impl<'k, 'j> Task<'k, 'j> {
    /// For a batch of `count` matrices.
    pub fn each(k: &'k KernelBuilder<'j>, scratch: &'k [Array], count: u64, table: &Table, body: impl FnOnce(&Self)) {
        let [workgroups, lists] = [0, 1].map(|place| table.get(k, place.into(), table.header[place]));
        let run = |matrix: Index, list: Index, number: Index| {
            let first = list * table.arguments.len() + HEADER;
            let arguments =
                table.arguments.iter().enumerate().map(|(place, &bounds)| table.get(k, &first + place, bounds));
            body(&Task { k, scratch, matrix, number, workgroups: workgroups.clone(), arguments: arguments.collect() });
        };
        if count == 1 && lists.max() == 1 {
            return run(Index::zero(), Index::zero(), k.workgroup());
        }
        let [rest, number] = divide(k, &k.workgroup(), &workgroups);
        let [matrix, list] = divide(k, &rest, &lists);
        k.within(&matrix, count, |matrix| run(matrix, list, number));
    }

    /// The first few.
    pub fn arguments<const N: usize>(&self) -> [Index; N] {
        std::array::from_fn(|number| self.arguments[number].clone())
    }

    /// This thread's number among all that have this matrix and these arguments.
    pub fn thread(&self) -> Index {
        &self.number * self.k.threads() + self.k.thread()
    }
}

/// The quotient and the remainder of an index that is not negative, by one that is positive.
pub fn divide(b: &Builder, dividend: &Index, divisor: &Index) -> [Index; 2] {
    if let Some(divisor) = divisor.as_constant() {
        return [dividend / divisor, dividend % divisor];
    }
    let scalar = if dividend.fits_32_bits() { Scalar::I32 } else { Scalar::I64 };
    let [x, y] = [dividend, divisor].map(|index| b.value_as(index, scalar));
    let quotient = b.binary(Binary::UDiv, x, y);
    let remainder = b.binary(Binary::Sub, x, b.mul(quotient, y));
    [b.index(quotient, 0, dividend.max() / divisor.min().max(1)), b.index(remainder, 0, divisor.max() - 1)]
}

/// One of two indices, of which the caller knows that the chosen one lies in `0..extent`.
pub fn either(b: &Builder, condition: Val, on_true: &Index, on_false: &Index, extent: u64) -> Index {
    let [x, y] = [on_true, on_false].map(|index| b.value_as(index, Scalar::I32));
    b.index(b.select(condition, x, y), 0, extent as i64 - 1)
}

/// A loop over `first`, `first + step` and so on, up to `end`, with `loads` positions in one iteration. `body` gets those
/// with whether each is before the end; one that is not is the last before it.
pub fn in_batches(b: &Builder, [first, end]: [&Index; 2], [step, loads]: [u64; 2], body: impl FnOnce(&[(Index, Val)])) {
    b.repeat((end - first + (step * loads - 1)) / (step * loads), |iteration| {
        let place = |load: u64| {
            let at = first + (&iteration * loads + load) * step;
            let last = b.min_index(&at, end - 1);
            (if last.min() < 0 { b.index(b.value(&last), 0, last.max()) } else { last }, b.less(&at, end))
        };
        body(&Vec::from_iter((0..loads).map(place)));
    });
}

/// Writes `body` out for each number up to `count`. What it reads from LDS stays near its use, and so takes few registers.
pub fn in_stretches(b: &Builder, count: usize, mut body: impl FnMut(usize)) {
    const STRETCH: usize = 16;
    for number in 0..count {
        body(number);
        if number % STRETCH == STRETCH - 1 {
            b.pin();
        }
    }
}
