//! QR factorisation by Householder reflectors `I - tau v v^H`, and the product of such reflectors, as in LAPACK.

use ir::BinaryOp;
use kernel::Index;

use super::blocked::{Panel, Substitution, UpdateTile};
use super::matrix::{DeviceMatrices, Matrix, MatrixGroup, Total};
use super::number::Number;
use crate::analysis::MatrixBatch;
use crate::emit::thread_group::strided;
use crate::emit::{EmitContext, KernelBuilder};
use crate::plan::{MatrixGroupConfig, PANEL};

fn taus_of(batch: MatrixBatch) -> MatrixBatch {
    batch.vectors(batch.steps())
}

pub fn factor_in_one_launch(group: &MatrixGroup, batch: MatrixBatch) {
    let list = taus_of(batch);
    let a = group.workspace(batch, Some(0));
    let taus = group.workspace(list, Some(1));
    group.load(batch, &a);
    group.k.barrier();
    factor(group, batch, &a, &taus, [Index::zero(), list.columns.into()], batch.columns.into());
    group.store(batch, 0, |i, j| a.get(i, j));
    group.store(list, 1, |_, j| taus.get(0, j));
}

pub fn factor_in_panels(cx: &EmitContext, batch: MatrixBatch, groups: &MatrixGroupConfig) {
    let work = batch.stored(cx, Some(0));
    let taus = taus_of(batch).stored(cx, Some(1));
    work.load(cx, 0);
    Panel::each(cx, taus.batch.columns, false, |panel| {
        MatrixGroup::launch(cx, groups, |group| {
            let [a, taus] = [work, taus].map(|x| x.matrix(group.k, &group.threads.task));
            let range = panel.range(group.k);
            factor(group, batch, &a, &taus, range.clone(), range[1].clone());
        });
        let reflectors = Reflectors {
            packed: &|k, matrix, i, j| work.matrix(k, matrix).get(i, j),
            tau: &|k, matrix, j| taus.matrix(k, matrix).get(0, j).conj(),
            backwards: false,
        };
        reflectors.apply(cx, panel, work);
    });
    work.store(cx, 0);
    taus.store(cx, 1);
}

/// The product is built from the last reflector to the first, so that each touches only the corner that it starts.
pub fn product_in_one_launch(group: &MatrixGroup, batch: MatrixBatch, count: u64) {
    let k = group.k;
    let q = group.workspace(batch, Some(0));
    let matrix = &group.threads.task;
    group.each_element(batch, |i, j| q.set(i, j, identity(k, batch, i, j)));
    k.barrier();
    k.repeat(count, |iteration| {
        let j = -iteration + count - 1;
        let tau = batch.vectors(count).operand(k, 1, matrix, &Index::zero(), &j);
        let vector = |i: &Index| vector(k, batch.operand(k, 0, matrix, i, &j), i, &j);
        reflect(group, batch, &q, &j, [j.clone(), batch.columns.into()], tau, vector);
    });
    group.store(batch, 0, |i, j| q.get(i, j));
}

pub fn product_in_panels(cx: &EmitContext, batch: MatrixBatch, count: u64) {
    let work = batch.stored(cx, Some(0));
    work.fill(cx, |k, _, i, j| identity(k, batch, i, j));
    let reflectors = Reflectors {
        packed: &|k, matrix, i, j| batch.operand(k, 0, matrix, i, j),
        tau: &|k, matrix, j| batch.vectors(count).operand(k, 1, matrix, &Index::zero(), j),
        backwards: true,
    };
    Panel::each(cx, count, true, |panel| reflectors.apply(cx, panel, work));
    work.store(cx, 0);
}

pub fn identity<'k>(k: &'k KernelBuilder, batch: MatrixBatch, i: &Index, j: &Index) -> Number<'k> {
    let zero = Number::zero(k, batch.dtype);
    zero.unless(k.equal(i, j), zero.constant(1.0))
}

/// Element `i` of the `j`th reflector's vector, of which only the part below the diagonal is stored.
fn vector<'k>(k: &KernelBuilder, packed: Number<'k>, i: &Index, j: &Index) -> Number<'k> {
    packed.unless(k.equal(i, j), packed.constant(1.0)).unless(k.less(i, j), packed.constant(0.0))
}

/// Makes the reflectors of columns `start..end`, and applies each to the later columns up to `right`.
fn factor(group: &MatrixGroup, batch: MatrixBatch, a: &Matrix, taus: &Matrix, [start, end]: [Index; 2], right: Index) {
    let k = group.k;
    strided(k, start, end, 1, |j| {
        let alpha = a.get(&j, &j);
        let below = [&j + 1, batch.rows.into()];
        let largest = group.reduce(BinaryOp::Max, batch.dtype, below.clone(), |i| a.get(i, &j).largest_part());
        let is_needless = alpha.im.map_or(largest.eq(0.0), |im| largest.eq(0.0) & im.eq(0.0)).val;
        let scale = largest.binary(kernel::Binary::Maximum, alpha.largest_part());
        let square = |x: Number<'_>| Number::of(k, x.element(batch.dtype)).map(|part| part / scale).abs_squared();
        let sum = group.reduce(BinaryOp::Add, batch.dtype, below, |i| square(a.get(i, &j))) + square(alpha);
        let beta = alpha.real(-(sum.sqrt() * scale).copysign(alpha.re));
        let tau = (beta - alpha).map(|part| part / beta.re).unless(is_needless, alpha.constant(0.0));
        k.barrier();
        k.when(k.not(is_needless), || {
            let scaled = |i: &Index| (a.get(i, &j) / (alpha - beta)).unless(k.equal(i, &j), beta);
            group.each_row([j.clone(), batch.rows.into()], scaled, |i, x| a.set(i, &j, x));
        });
        k.when(group.is_leader(), || taus.set(0, &j, tau));
        k.barrier();
        reflect(group, batch, a, &j, [&j + 1, right], tau.conj(), |i| vector(k, a.get(i, &j), i, &j));
    });
}

/// Applies a reflector whose vector starts at row `top` to some columns, and ends with a barrier.
fn reflect<'k>(
    group: &MatrixGroup<'k, '_>,
    batch: MatrixBatch,
    a: &Matrix<'k>,
    top: &Index,
    [left, right]: [Index; 2],
    tau: Number<'k>,
    vector: impl Fn(&Index) -> Number<'k>,
) {
    let k = group.k;
    let lane = &group.threads.lane;
    let width = group.config.width;
    let height = group.config.size / width;
    let partial = (height > 1).then(|| group.shared(batch.vectors(height * width)));
    strided(k, left, right.clone(), width, |first| {
        let column = first + lane % width;
        let exists = k.less(&column, &right);
        let rows = [top.clone(), batch.rows.into()];
        let sum = Total::new(batch.dtype, tau.constant(0.0));
        let term = |i: &Index| vector(i).conj() * a.get(i, &column);
        k.when(exists, || group.down_column(rows.clone(), term, |_, term| sum.update(|sum| sum + term)));
        if let Some(partial) = &partial {
            partial.set(0, lane, sum.get());
            k.barrier();
            sum.update(|sum| sum.constant(0.0));
            k.repeat(height, |row| sum.update(|sum| sum + partial.get(0, row * width + lane % width)));
        }
        let weight = tau * sum.get();
        k.when(exists, || {
            group.down_column(rows, |i| a.get(i, &column) - vector(i) * weight, |i, x| a.set(i, &column, x))
        });
        k.barrier();
    });
}

type Packed<'a> = &'a dyn for<'k> Fn(&'k KernelBuilder, &Index, &Index, &Index) -> Number<'k>;

/// The reflectors of a panel, by matrix and position.
struct Reflectors<'a> {
    packed: Packed<'a>,
    tau: &'a dyn for<'k> Fn(&'k KernelBuilder, &Index, &Index) -> Number<'k>,
    /// The last is applied first, and to the panel's own columns too.
    backwards: bool,
}

impl Reflectors<'_> {
    /// Applies all at once, as `C -= V W`. The weights `W` follow from `V^H C` by substitution with `V^H V`.
    fn apply(&self, cx: &EmitContext, panel: Panel, work: DeviceMatrices) {
        let batch = work.batch;
        // `V^H C`, and then `V^H V`.
        let products = MatrixBatch { rows: PANEL, columns: batch.columns + PANEL, ..batch }.stored(cx, None);
        let first_column = |range: &[Index; 2]| range[usize::from(!self.backwards)].clone();
        UpdateTile::launch(cx, products.batch, |tile| {
            let k = tile.k;
            let range = panel.range(tile.k);
            let c = work.matrix(k, &tile.matrix);
            let products = products.matrix(k, &tile.matrix);
            let v =
                |i: &Index, own: Index| self.vector(k, &tile.matrix, i, &k.min_index(&range[0] + own, &range[1] - 1));
            let right = |i: &Index, j: &Index| {
                let own = -k.min_index(-j + batch.columns, 0);
                c.get(i, k.min_index(j, batch.columns - 1)).unless(k.less(batch.columns - 1, j), v(i, own))
            };
            let corner = [&Index::zero(), &first_column(&range)];
            let rows = [range[0].clone(), batch.rows.into()];
            tile.multiply(corner, &rows, |own, i| v(i, own.clone()).conj(), right, |i, j, sum| products.set(i, j, sum));
        });
        Substitution::launch(cx, batch, |solver| {
            let k = solver.k;
            let column = &solver.vector;
            let range = panel.range(solver.k);
            let products = products.matrix(k, &solver.matrix);
            let own = |step: &Index| {
                let number = if self.backwards { &range[1] - step - 1 } else { step - &range[0] };
                k.index(k.value(number), 0, PANEL as i64 - 1)
            };
            solver.fetch(&range, |i, j| {
                let tau = (self.tau)(k, &solver.matrix, &k.min_index(own(i) + &range[0], &range[1] - 1));
                products.get(own(i), own(j) + batch.columns).unless(k.equal(i, j), tau)
            });
            let is_needed = k.less(first_column(&range), column + 1);
            let given = |i: &Index| products.get(own(i), column);
            solver.solve(is_needed, &range, given, |i, rest, tau| products.keep(&own(i), column, tau * rest));
        });
        UpdateTile::launch(cx, batch, |tile| {
            let k = tile.k;
            let range = panel.range(tile.k);
            let c = work.matrix(k, &tile.matrix);
            let weights = products.matrix(k, &tile.matrix);
            tile.multiply(
                [&range[0], &first_column(&range)],
                &range,
                |i, p| self.vector(k, &tile.matrix, i, p),
                |p, j| weights.get(p - &range[0], j),
                |i, j, sum| c.set(i, j, c.get(i, j) - sum),
            );
        });
    }

    fn vector<'k>(&self, k: &'k KernelBuilder, matrix: &Index, i: &Index, j: &Index) -> Number<'k> {
        vector(k, (self.packed)(k, matrix, i, j), i, j)
    }
}
