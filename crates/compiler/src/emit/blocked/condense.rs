//! The steps of the reduction to a condensed form.
//!
//! A step reflects one row from its column `first` on. The first launch multiplies the matrix by the rest of that row, of
//! which the reflector's vector is a multiple. The second makes the reflector, adds to the pending vectors, and brings the
//! row of the next step up to date. The matrix has been scaled, so a row whose squares underflow counts as zero.

use ir::DType;
use kernel::{Index, Scalar, Val};

use super::Task;
use super::task::in_batches;
use crate::emit::KernelBuilder;
use crate::emit::combining::{GroupLayout, PartialReduction};
use crate::emit::number::{Number, Total};
use crate::plan::blocked::{COLUMN_GROUP, Condensation};
use crate::plan::{MatrixVectorShape, PENDING_VECTORS};

/// The rows of the sums.
const SUMS: u64 = 0;
const LEADING: u64 = 1;

/// The sums of each number over the threads of a group.
fn add_up<'k>(k: &'k KernelBuilder, layout: &GroupLayout, dtype: DType, numbers: &[Number<'k>]) -> Vec<Number<'k>> {
    let partial = |number: &Number| {
        PartialReduction::new(vec![number.element(dtype)], true, move |x, y| {
            vec![(Number::of(k, x[0]) + Number::of(k, y[0])).element(dtype)]
        })
    };
    let totals = layout.reduce(k, &Vec::from_iter(numbers.iter().map(partial)));
    totals.into_iter().map(|total| Number::of(k, total[0])).collect()
}

pub fn project(task: &Task, condensation: &Condensation, shape: MatrixVectorShape) {
    /// Loads start at a multiple of this many vectors, which is a line of the cache.
    const LINE: u64 = 8;
    let k = task.k;
    let MatrixVectorShape { lanes, vector, loads, .. } = shape;
    let batch = condensation.own.batch;
    let [row, first, pending] = task.arguments();
    let end = pending + condensation.side;
    let layout = GroupLayout::new(k, lanes, 1);
    let top = &row + (&task.number * (u64::from(k.threads()) / lanes) + &layout.group) * shape.rows;
    let rows: Vec<Index> = (0..shape.rows).map(|own| k.min_index(&top + own, &end - 1)).collect();
    let matrix = task.reader(condensation.own);
    let leading: Vec<Number> = rows.iter().map(|own| matrix.get(own, &first)).collect();

    let sums: Vec<Total> = rows.iter().map(|_| Total::new(batch.dtype, Number::zero(k, batch.dtype))).collect();
    let start = &first / (LINE * vector) * LINE + &layout.member;
    in_batches(k, [&start, &(batch.columns / vector).into()], [lanes, loads], |places| {
        let mut totals: Vec<Number> = sums.iter().map(Total::get).collect();
        for (place, exists) in places {
            for column in (0..vector).map(|element| place * vector + element) {
                let x = matrix.get(&row, &column).conj().only_if(k.and(*exists, k.less(&first, &column)));
                for (total, own) in totals.iter_mut().zip(&rows) {
                    *total = total.plus_product(matrix.get(own, &column), x);
                }
            }
        }
        for (sum, total) in sums.iter().zip(totals) {
            sum.set(total);
        }
    });
    let totals = add_up(k, &layout, batch.dtype, &Vec::from_iter(sums.iter().map(Total::get)));
    let found = task.writer(condensation.sums);
    k.when(k.equal(&layout.member, 0), || {
        for (own, (total, leading)) in totals.into_iter().zip(leading).enumerate() {
            found.set_if(k.less(&top + own, &end), SUMS, &top + own, total);
            found.set_if(k.less(&top + own, &end), LEADING, &top + own, leading);
        }
    });
}

struct Reflector<'k> {
    beta: Number<'k>,
    tau: Number<'k>,
    /// What takes the conjugate of the row to the vector, after the vector's leading 1.
    scale: Number<'k>,
}

impl<'k> Reflector<'k> {
    fn new(alpha: Number<'k>, rest: Number<'k>) -> Self {
        // Its root is far below a rounding error, and whatever underflows is far below it.
        let tiny = 0.5f64.powi(if rest.re.scalar() == Scalar::F64 { 800 } else { 80 });
        let has_rest = rest.re.ge(tiny);
        let square = alpha.abs_squared();
        let is_needed = alpha.im.map_or(has_rest, |im| has_rest | im.ne(0.0) & square.ge(tiny)).val;
        let beta = -(square + rest.only_if(has_rest.val).re).sqrt().copysign(alpha.re);
        let gap = alpha - alpha.real(beta);
        Self {
            beta: alpha.re.unless(beta.with(is_needed), beta).into(),
            tau: gap.map(|part| -part / beta).only_if(is_needed),
            scale: gap.conj().scaled(gap.abs_squared().recip()).only_if(has_rest.val),
        }
    }
}

/// A group of threads has one position of the vectors, and each of them some of those that are pending.
///
/// With `p = tau M v`, a matrix loses `p v^H`. A Hermitian one loses `w v^H + v w^H`, where `w = p - |tau|² v^H M v / 2 v`.
pub fn advance(task: &Task, condensation: &Condensation) {
    const LOADS: u64 = 8;
    let k = task.k;
    let Condensation { side: n, own, other, number, results: [packed, taus, _, couplings], .. } = *condensation;
    let dtype = own.batch.dtype;
    let is_hermitian = condensation.is_hermitian();
    let [row, first, pending, updates_row] = task.arguments();
    let groups = u64::from(k.threads()) / COLUMN_GROUP;
    let layout = GroupLayout::new(k, groups, COLUMN_GROUP);
    let wanted = &task.number * COLUMN_GROUP + &layout.group;
    let i = k.min_index(&wanted, own.batch.columns - 1);
    let partners = n + if is_hermitian { PENDING_VECTORS } else { 0 };

    let sums = task.reader(condensation.sums);
    let [matrix, adjoint] = [own, other].map(|view| task.reader(view));
    let Reflector { beta, tau, scale } = Reflector::new(sums.get(LEADING, &row).conj(), sums.get(SUMS, &row));
    let product_if =
        |mask: Val, at: &Index| sums.get_if(mask, LEADING, at).plus_product(scale, sums.get_if(mask, SUMS, at));
    let is_live = k.and(k.less(&row, &i), k.less(&i, n));
    let product = product_if(is_live, &i);
    let v = (matrix.get(&row, &i).conj() * scale).of_reflector(&i, &first);
    let next = adjoint.get(&first, &i);

    // What the pending vectors take from that product, and from the next row.
    let zero = Number::zero(k, dtype);
    let mut corrections = [zero; 2];
    for list in (0..PENDING_VECTORS / groups).map(|round| &layout.member + round * groups) {
        let exists = k.less(&list, &pending);
        let partner = adjoint.get(&list + partners, &i);
        corrections[0] = corrections[0].plus_product(partner.conj(), product_if(exists, &(&list + n)));
        corrections[1] = corrections[1].plus_product(sums.get_if(exists, LEADING, &list + n).conj(), partner);
    }
    let shares = is_hermitian.then(|| {
        // This thread's terms of `v^H M v`, and of the product at `first`.
        let form = Total::new(dtype, zero);
        in_batches(
            k,
            [&(&first + k.thread()), &n.into()],
            [k.threads().into(), LOADS.min(n.div_ceil(k.threads().into()))],
            |places| {
                let term = |sum: Number<'_>, (at, exists): &(Index, Val)| {
                    let v = (matrix.get(&row, at).conj() * scale).unless(k.equal(at, &first), zero.constant(1.0));
                    Number::of(k, sum.element(dtype)).plus_product(v.conj(), product_if(*exists, at))
                };
                form.update(|form| places.iter().fold(form, term));
            },
        );
        let list = k.thread() % PENDING_VECTORS;
        let exists = k.less(k.thread(), &pending);
        let twin = k.xor_index(&list, &1.into()) + n;
        let product = product_if(exists, &(list + n));
        let at_first = product_if(k.equal(k.thread(), 0), &first)
            .less_product(sums.get_if(exists, LEADING, &twin).conj(), product);
        [form.get().less_product(product_if(exists, &twin).conj(), product), at_first]
    });
    let corrections = add_up(k, &layout, dtype, &corrections);
    let mut w = (tau * (product - corrections[0])).only_if(is_live);
    let mut next = next - corrections[1];
    if let Some(shares) = shares {
        let totals = add_up(k, &GroupLayout::new(k, k.threads().into(), 1), dtype, &shares);
        let shift = zero.real(tau.abs_squared() * totals[0].re * 0.5);
        w = w.less_product(shift, v);
        next = next.less_product(tau * totals[1] - shift, v.conj());
    }

    k.when(k.and(k.equal(&layout.member, 0), k.less(&wanted, own.batch.columns)), || {
        let [matrix, adjoint] = [own, other].map(|view| task.writer(view));
        let pairs = [[v, w], [w, v]];
        for (slot, [vector, partner]) in pairs.into_iter().take(1 + usize::from(is_hermitian)).enumerate() {
            matrix.set(&pending + n + slot, &i, vector.conj());
            adjoint.set(&pending + partners + slot, &i, partner.conj());
        }
        adjoint.set_if(k.and(is_live, k.equal(&updates_row, 1)), &first, &i, next - w.conj());
        task.writer(packed).set_if(k.less(&i, n), &i + number * n, &first, v);
        k.when(k.equal(&i, 0), || {
            task.writer(taus).set(0, &first + number * n, tau);
            let place = if is_hermitian { first.clone() } else { &row * 2 + number + 1 };
            task.writer(couplings).set(0, place, beta);
        });
    });
}

/// It is for the side whose reflectors start below the diagonal, and which so has none in column 0.
pub fn diagonal(task: &Task, condensation: &Condensation) {
    let k = task.k;
    let Condensation { side: n, own, number, results: [packed, taus, diagonal, couplings], .. } = *condensation;
    let zero = Number::zero(k, own.batch.dtype);
    k.within(&task.thread(), n, |i| {
        task.writer(packed).set(&i + number * n, 0, zero);
        if condensation.is_hermitian() {
            task.writer(diagonal).set(0, &i, task.reader(own).get(&i, &i).re);
        } else {
            task.writer(diagonal).set_run(&Index::zero(), &(&i * 2..(2 * n).into()), vec![zero.re.into(); 2]);
        }
        task.writer(taus).set_if(k.equal(&i, 0), 0, number * n, zero);
        task.writer(couplings).set_if(k.equal(&i, 0), 0, 0, zero.re);
    });
}
