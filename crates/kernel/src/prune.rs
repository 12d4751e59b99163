//! Removes the values that nothing uses, and finds those that nothing uses yet.

use cranelift_entity::{EntitySet, PrimaryMap};

use crate::{Block, Inst, Kernel, Op, Stmt, Val};

pub(crate) fn remove_unused(kernel: &mut Kernel) {
    sweep(&mut kernel.body, &kernel.values, &mut EntitySet::new());
}

/// Takes out of `early` the arithmetic that neither its own loads nor `later` depend on.
pub(crate) fn take_postponable(early: &mut Block, later: &Block, values: &PrimaryMap<Val, Inst>) -> Block {
    let mut used = EntitySet::new();
    for stmt in later {
        stmt.walk(&mut |inner| mark_operands(inner, values, &mut used));
    }
    let reads_state = |op: &Op| op.access().is_some() || matches!(op, Op::Get(_));
    let mut postponed = Block::new();
    for stmt in std::mem::take(early).into_iter().rev() {
        if matches!(stmt, Stmt::Define(value) if !used.contains(value) && !reads_state(&values[value].op)) {
            postponed.push(stmt);
        } else {
            stmt.walk(&mut |inner| mark_operands(inner, values, &mut used));
            early.push(stmt);
        }
    }
    early.reverse();
    postponed.reverse();
    postponed
}

fn mark_operands(stmt: &Stmt, values: &PrimaryMap<Val, Inst>, used: &mut EntitySet<Val>) {
    stmt.each_operand(values, &mut |operand| {
        used.insert(operand);
    });
}

/// Goes backwards, so that every use of a value is seen before its definition.
fn sweep(block: &mut Block, values: &PrimaryMap<Val, Inst>, used: &mut EntitySet<Val>) {
    block.reverse();
    block.retain_mut(|stmt| {
        if matches!(*stmt, Stmt::Define(value) if !used.contains(value) && !values[value].op.writes()) {
            return false;
        }
        mark_operands(stmt, values, used);
        for inner in stmt.blocks_mut().rev() {
            sweep(inner, values, used);
        }
        true
    });
    block.reverse();
}
