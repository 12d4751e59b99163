//! The panels of QR by Householder reflectors `I - tau v v^H`, as in LAPACK.
//!
//! One sum over the rows gives both a column's norm and its products with the other columns, since its reflector's vector
//! is a multiple of it. Each thread scales its part of the column by a power of two, so that no magnitude is out of range.

use ir::DType;
use kernel::{Binary, Builder, Cast, Index, Val};

use super::Task;
use super::spread::PanelThreads;
use super::task::{in_batches, in_stretches};
use crate::emit::number::{Number, Total, min_normal, power_of_two_below};
use crate::emit::tuple::Tuple;
use crate::generate::Variables;
use crate::plan::PanelShape;
use crate::plan::blocked::{Handover, View};
use crate::scalar::{Element, Expr};

/// A power of two near `largest` whose reciprocal is a normal number too.
fn unit_for(largest: Expr) -> Expr {
    power_of_two_below(largest).binary(Binary::Minimum, min_normal(largest).recip())
}

/// Of such a power of two.
fn reciprocal(unit: Expr) -> Expr {
    (unit.constant(2.0).bits() + unit.constant(0.5).bits() - unit.bits()).cast(Cast::Bits, unit.scalar())
}

fn largest<'k>(numbers: &[Number<'k>]) -> Expr<'k> {
    let sizes = numbers.iter().flat_map(|x| [Some(x.re), x.im]).flatten().map(Expr::abs);
    sizes.reduce(|x, y| x.binary(Binary::MaxNum, y)).expect("there are numbers")
}

/// The arithmetic of a matrix's reflectors.
#[derive(Clone, Copy)]
struct Arithmetic<'k> {
    b: &'k Builder,
    dtype: DType,
    /// A power of two near the root of the rows, by which sums are divided so that they overflow no sooner than a norm.
    headroom: f64,
}

/// The sum over some rows of `conj(x) / (unit * headroom)` times one column, where `x` is the column to reflect.
#[derive(Clone, Copy)]
struct Sum<'k> {
    unit: Expr<'k>,
    value: Number<'k>,
}

#[derive(Clone, Copy)]
struct Reflector<'k> {
    beta: Number<'k>,
    tau: Number<'k>,
    /// The vector is the column times the first of these, and then times the second.
    inverse_unit: Expr<'k>,
    inverse_gap: Number<'k>,
    headroom: f64,
}

impl<'k> Arithmetic<'k> {
    fn new(b: &'k Builder, view: View) -> Self {
        Self { b, dtype: view.batch.dtype, headroom: (1u64 << (view.batch.rows.ilog2() / 2 + 1)) as f64 }
    }

    fn empty_sum(self) -> Sum<'k> {
        let zero = Number::zero(self.b, self.dtype);
        Sum { unit: zero.re.constant(min_normal(zero.re)), value: zero }
    }

    /// What sums multiply a part of the column by.
    fn factor(self, unit: Expr<'k>) -> Expr<'k> {
        reciprocal(unit) * self.headroom.recip()
    }

    /// `scaled` gives each element of the column to reflect, times that.
    fn sum(self, unit: Expr<'k>, scaled: impl Fn(usize) -> Number<'k>, other: &[Number<'k>]) -> Sum<'k> {
        let mut sums = [Number::zero(self.b, self.dtype); 2];
        in_stretches(self.b, other.len(), |row| {
            sums[row % 2] = sums[row % 2].plus_product(scaled(row).conj(), other[row])
        });
        Sum { unit, value: sums[0] + sums[1] }
    }

    fn pack(self, sum: Sum) -> Tuple {
        vec![Number::from(sum.unit).element(self.dtype.real()), sum.value.element(self.dtype)]
    }

    fn unpack(self, tuple: &[Element]) -> Sum<'k> {
        Sum { unit: tuple[0].expr(self.b), value: Number::of(self.b, tuple[1]) }
    }

    fn add(self, x: &[Element], y: &[Element]) -> Tuple {
        let [x, y] = [x, y].map(|tuple| self.unpack(tuple));
        let unit = x.unit.binary(Binary::MaxNum, y.unit);
        // A product that fused with the addition would make the order of the two matter.
        let [x, y] = [x, y].map(|sum| sum.value.map(|part| part.with((part * (sum.unit * reciprocal(unit))).val)));
        self.pack(Sum { unit, value: x + y })
    }

    /// From the element on the diagonal, and the column's sum with itself below that.
    fn reflector(self, alpha: Number<'k>, own: Sum<'k>) -> Reflector<'k> {
        let unit = unit_for(alpha.largest_part()).binary(Binary::MaxNum, own.unit);
        let inverse_unit = reciprocal(unit);
        let scaled = alpha.scaled(inverse_unit);
        let rest = own.value.re * inverse_unit * (own.unit * inverse_unit * self.headroom);
        let beta = -(rest + scaled.abs_squared()).sqrt().copysign(alpha.re);
        let gap = scaled - scaled.real(beta);
        let is_needless = alpha.im.map_or(own.value.re.eq(0.0), |im| own.value.re.eq(0.0) & im.eq(0.0)).val;
        let inverse_gap = match gap.im {
            Some(_) => gap.conj().scaled(gap.abs_squared().recip()),
            None => gap.re.recip().into(),
        };
        Reflector {
            beta: alpha.real(beta * unit).unless(is_needless, alpha),
            tau: gap.map(|part| -part / beta).only_if(self.b.not(is_needless)),
            inverse_unit,
            inverse_gap: inverse_gap.only_if(self.b.not(is_needless)),
            headroom: self.headroom,
        }
    }
}

impl<'k> Reflector<'k> {
    fn vector(&self, x: Number<'k>) -> Number<'k> {
        x.scaled(self.inverse_unit) * self.inverse_gap
    }

    /// What takes a part of the column, as its sum had it, to the vector.
    fn vector_factor(&self, unit: Expr<'k>) -> Number<'k> {
        self.inverse_gap.scaled(unit * self.inverse_unit * self.headroom)
    }

    /// How much of the vector to subtract from a column, given its element in the diagonal's row and its sum below that.
    fn weight(&self, top: Number<'k>, sum: Sum<'k>) -> Number<'k> {
        self.tau.conj() * top.plus_product(self.vector_factor(sum.unit).conj(), sum.value)
    }
}

/// A column that is done keeps its elements until they are stored, and only then becomes its vector.
pub fn panel(task: &Task, view: View, taus: View, shape: PanelShape) {
    let k = task.k;
    let dtype = view.batch.dtype;
    let arithmetic = Arithmetic::new(k, view);
    let threads = PanelThreads::new(task, shape);
    let [start, end] = task.arguments();
    let rows = threads.rows_from(&start, view.batch.rows);
    let a = task.reader(view);
    let mut own = Vec::new();
    in_stretches(k, rows.len(), |row| {
        own.push(Total::new(dtype, a.get(&rows[row].number, &threads.column).only_if(rows[row].exists)));
    });
    let depth = |register: usize| &threads.group + register as u64 * threads.groups();
    let zero = Number::zero(k, dtype);
    let inverse_unit = k.var(zero.re.val);
    let inverse_gap = Total::new(dtype, zero);

    // Even and odd steps have their own halves, which saves a barrier.
    let column = task.shared(dtype, 2 * shape.rows_by_columns());
    let units = task.shared(dtype.real(), threads.groups());
    let top_row = task.shared(dtype, shape.width);
    k.repeat(k.min_index(&end - &start, shape.width), |j| {
        let first = (&j % 2 * threads.groups() + &threads.group) * shape.rows;
        let scaled = |register: usize| column.get(&first + register);
        let is_own = k.equal(&threads.lane, &j);
        let values: Vec<Number> = own.iter().map(Total::get).collect();
        k.when(is_own, || {
            let below: Vec<_> =
                values.iter().enumerate().map(|(register, x)| x.only_if(k.less(&j, depth(register)))).collect();
            let unit = unit_for(largest(&below));
            units.set(&threads.group, unit);
            in_stretches(k, below.len(), |register| {
                column.set(&first + register, below[register].scaled(arithmetic.factor(unit)))
            });
        });
        for (register, &value) in values.iter().enumerate() {
            k.when(k.equal(depth(register), &j), || top_row.set(&threads.lane, value));
        }
        k.barrier();

        let unit = units.get(&threads.group).re;
        let [top, alpha] = [&threads.lane, &j].map(|lane| top_row.get(lane));
        let partial = arithmetic.pack(arithmetic.sum(unit, scaled, &values));
        let sum = arithmetic.unpack(&threads.reduce(partial, |x, y| arithmetic.add(x, y)));
        if shape.threads <= k.cx.target.wave_size.into() {
            k.barrier();
        }
        let reflector = arithmetic.reflector(alpha, Sum { value: threads.of_lane(sum.value, &j), ..sum });
        let weight = reflector.weight(top, sum).only_if(k.less(&j, &threads.lane));
        let factor = reflector.vector_factor(unit) * weight;
        k.when(is_own, || {
            k.set(inverse_unit, reflector.inverse_unit.val);
            inverse_gap.set(reflector.inverse_gap);
            task.writer(taus).set_if(k.equal(&threads.group, 0), 0, &threads.column, reflector.tau);
        });
        in_stretches(k, values.len(), |register| {
            let on_diagonal = (values[register] - weight).unless(is_own, reflector.beta);
            let updated = values[register].less_product(scaled(register), factor);
            own[register].set(updated.unless(k.equal(depth(register), &j), on_diagonal));
        });
    });

    let inverse_unit = Expr::new(k, k.get(inverse_unit));
    let inverse_gap = inverse_gap.get();
    in_stretches(k, rows.len(), |register| {
        let row = &rows[register];
        let x = own[register].get();
        let value = x.unless(k.less(&threads.lane, depth(register)), x.scaled(inverse_unit) * inverse_gap);
        task.writer(view).set_if(
            k.and(row.exists, threads.has_column),
            &start + depth(register),
            &threads.column,
            value,
        );
    });
}

/// Each workgroup hands over its sums for the next column, with their unit. A thread works that column out for itself.
pub fn column(task: &Task, view: View, taus: View, shape: PanelShape, handover: Handover) {
    let k = task.k;
    let dtype = view.batch.dtype;
    let arithmetic = Arithmetic::new(k, view);
    let slots = handover.numbers.batch.columns;
    let threads = PanelThreads::new(task, shape);
    let [start, end, next] = task.arguments();
    let reflects = k.less(&start, &next);
    let [j, following] = [&next - 1, next.clone()].map(|column| threads.nearest(&column));

    // Before the first column there is nothing to read, and zeros make a reflector that changes nothing.
    let total = Variables::new(k, &arithmetic.pack(arithmetic.empty_sum()));
    let top = Total::new(dtype, Number::zero(k, dtype));
    k.when(reflects, || {
        let [given, units] = [handover.rows, handover.numbers].map(|view| task.reader(view));
        let first = &j % 2 * (slots + 1);
        top.set(given.get(&first + slots, &threads.lane));
        let loads = slots.div_ceil(threads.groups()).min(shape.rows);
        in_batches(k, [&threads.group, &task.workgroups], [threads.groups(), loads], |places| {
            let part = |(slot, exists): &(Index, Val)| {
                let value = given.get(&first + slot, &threads.lane).only_if(*exists);
                arithmetic.pack(Sum { unit: units.get(&j % 2, slot).re, value })
            };
            total.set(k, &places.iter().map(part).fold(total.get(k), |x, y| arithmetic.add(&x, &y)));
        });
    });
    let sum = arithmetic.unpack(&threads.reduce(total.get(k), |x, y| arithmetic.add(x, y)));
    let top = top.get();
    let [alpha, own_sum] = [top, sum.value].map(|x| threads.of_lane(x, &threads.lane_of(&j)));
    let reflector = arithmetic.reflector(alpha, Sum { value: own_sum, ..sum });
    let is_own = k.equal(&threads.column, &j);
    let weight = reflector.weight(top, sum).only_if(k.less(&j, &threads.column));
    let next_weight = threads.of_lane(weight, &threads.lane_of(&following));
    task.writer(taus).set_if(k.and(reflects, k.equal(task.thread(), 0)), 0, &j, reflector.tau);

    let a = task.writer(view);
    let handed = task.writer(handover.rows);
    let first = &next % 2 * (slots + 1);
    let total = Variables::new(k, &arithmetic.pack(arithmetic.empty_sum()));
    threads.each_chunk(view.batch.rows, |own| {
        let loaded: Vec<_> =
            own.iter().map(|row| [&threads.column, &j, &following].map(|column| a.get(&row.number, column))).collect();
        k.barrier();
        let mut updated = Vec::new();
        let mut next_column = Vec::new();
        for (row, [element, at_j, at_next]) in own.iter().zip(loaded) {
            let vector = reflector.vector(at_j).only_if(reflects);
            let value = element.less_product(vector, weight);
            let on_diagonal = (element - weight).unless(is_own, reflector.beta);
            let stored = value.unless(is_own, vector).unless(k.equal(&row.number, &j), on_diagonal);
            let is_written = k.and(k.and(reflects, threads.has_column), k.less(&j, &threads.column + 1));
            a.set_if(
                k.and(is_written, k.and(row.exists, k.less(&j, &row.number + 1))),
                &row.number,
                &threads.column,
                stored,
            );
            if updated.len() as u64 * threads.groups() < shape.width {
                handed.set_if(k.and(row.exists, k.equal(&row.number, &next)), &first + slots, &threads.lane, value);
            }
            updated.push(value);
            next_column
                .push(at_next.less_product(vector, next_weight).only_if(k.and(row.exists, k.less(&next, &row.number))));
        }
        let unit = unit_for(largest(&next_column));
        let scaled = |row: usize| next_column[row].scaled(arithmetic.factor(unit));
        total.set(k, &arithmetic.add(&total.get(k), &arithmetic.pack(arithmetic.sum(unit, scaled, &updated))));
    });
    k.when(k.less(&next, &end), || {
        let sum = arithmetic.unpack(&threads.reduce(total.get(k), |x, y| arithmetic.add(x, y)));
        handed.set_if(k.equal(&threads.group, 0), &first + &task.number, &threads.lane, sum.value);
        task.writer(handover.numbers).set_if(k.equal(k.thread(), 0), &next % 2, &task.number, sum.unit);
    });
}
