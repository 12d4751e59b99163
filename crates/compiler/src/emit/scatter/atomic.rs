//! The combiners that the hardware applies atomically.

use ir::{BinaryOp, DType, Direction, Op};
use kernel::{Atomic, Buffer, Builder, Index};

use super::UpdateTarget;
use crate::command::Array;
use crate::context::THREADS;
use crate::emit::thread_group::{ThreadGroups, strided_deep};
use crate::emit::{EmitContext, KernelBuilder};
use crate::plan::AtomicConfig;
use crate::scalar::{self, Element, Expr};

/// Applies each of `count` updates to `sums`.
pub fn accumulate(
    cx: &EmitContext,
    op: BinaryOp,
    sums: Array,
    count: u64,
    config: &AtomicConfig,
    update: impl for<'k> Fn(&'k KernelBuilder, &Index) -> (UpdateTarget<'k>, Element),
) {
    let AtomicConfig { is_privatized, share, loads, .. } = *config;
    ThreadGroups::new(count.div_ceil(share), THREADS, THREADS).launch(cx, |group| {
        let k = group.k;
        let global = group.k.output(sums);
        let apply_share = |buffer| {
            let start = &group.task * share;
            let range = [&start + &group.lane, k.min_index(start + share, count)];
            strided_deep(
                k,
                range,
                [THREADS, loads],
                |at| update(k, at),
                |_, (target, value)| {
                    k.when(target.valid.val, || apply(k, op, buffer, &target.place, value));
                },
            );
        };
        if !is_privatized {
            return apply_share(global.buffer);
        }
        let identity =
            scalar::from_number(k, sums.dtype, op.identity(sums.dtype).expect("the combiner has an identity"));
        let shared = k.shared_elements(sums.dtype, sums.length);
        group.each(0, sums.length, |at| shared.store(k, at, identity));
        k.barrier();
        apply_share(shared.buffer);
        k.barrier();
        group.each(0, sums.length, |at| {
            let value = shared.load(k, &at);
            let differs = Op::Compare { direction: Direction::Ne, total_order: false };
            let was_hit = scalar::apply(k, &differs, &[value, identity], DType::Bool).parts()[0];
            k.when(was_hit, || apply(k, op, global.buffer, &at, value));
        });
    });
}

fn apply(b: &Builder, op: BinaryOp, buffer: Buffer, place: &Index, update: Element) {
    let is_signed = update.dtype.is_signed();
    let atomic = match op {
        BinaryOp::Max | BinaryOp::Min if update.dtype.is_float() => {
            return float_extreme(op == BinaryOp::Max, buffer, place, update.expr(b));
        }
        BinaryOp::Add => Atomic::Add,
        BinaryOp::And => Atomic::And,
        BinaryOp::Or => Atomic::Or,
        BinaryOp::Xor => Atomic::Xor,
        BinaryOp::Max if is_signed => Atomic::SMax,
        BinaryOp::Min if is_signed => Atomic::SMin,
        BinaryOp::Max => Atomic::UMax,
        BinaryOp::Min => Atomic::UMin,
        _ => unreachable!("{op:?} has no atomic form"),
    };
    for (part, &value) in update.parts().iter().enumerate() {
        b.atomic(atomic, buffer, place * update.parts().len() + part, value);
    }
}

/// Floats that are not negative are ordered like signed integers, and negative ones in reverse like unsigned ones.
/// In that order one NaN beats everything; any other NaN, given or displaced, is replaced by that one.
fn float_extreme(greatest: bool, buffer: Buffer, place: &Index, update: Expr) {
    let b = update.b;
    let words = buffer.view(buffer.scalar.as_integer());
    let (if_positive, if_negative) = if greatest { (Atomic::SMax, Atomic::UMin) } else { (Atomic::SMin, Atomic::UMax) };
    let all_ones = update.bits().constant(-1);
    let winning_nan = if greatest { all_ones >> 1 } else { all_ones };
    let bits = update.bits();
    let old = b.var(update.bits().val);
    b.when((!update.is_nan()).val, || {
        let exchange = |op| b.set(old, b.atomic(op, words, place, bits.val));
        b.branch(bits.lt(0).val, || exchange(if_negative), || exchange(if_positive));
    });
    b.when(update.with(b.bitcast(b.get(old), buffer.scalar)).is_nan().val, || {
        b.atomic(Atomic::Exchange, words, place, winning_nan.val);
    });
}
