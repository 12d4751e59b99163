//! Variables and control flow.

use super::Builder;
use crate::{Index, Op, Stmt, Val, Var};

impl Builder {
    pub fn var(&self, initial: Val) -> Var {
        let ty = self.ty(initial);
        let var = self.state.borrow_mut().kernel.vars.push(ty);
        self.set(var, initial);
        var
    }

    pub fn get(&self, var: Var) -> Val {
        let ty = self.state.borrow().kernel.vars[var];
        self.effect(Op::Get(var), ty)
    }

    pub fn set(&self, var: Var, value: Val) {
        assert_eq!(self.state.borrow().kernel.vars[var], self.ty(value), "a variable changes its type");
        self.push(Stmt::Set(var, value));
    }

    /// Claims that all threads of a workgroup have this value alike, as they have the result of a reduction among them.
    /// It changes no code, and lets the [verifier](crate::verify) accept a barrier under a condition on the value.
    pub fn assume_uniform(&self, value: Val) {
        self.state.borrow_mut().kernel.uniform.insert(value);
    }

    pub fn when(&self, condition: Val, then: impl FnOnce()) {
        self.branch(condition, then, || {});
    }

    pub fn branch(&self, condition: Val, then: impl FnOnce(), otherwise: impl FnOnce()) {
        match self.as_constant(condition) {
            Some(0) => otherwise(),
            Some(_) => then(),
            None => self.push(Stmt::If { condition, then: self.block(then), otherwise: self.block(otherwise) }),
        }
    }

    /// Runs `body` where `0 <= index < extent`, and gives it the index with those bounds.
    pub fn within(&self, index: &Index, extent: u64, body: impl FnOnce(Index)) {
        let inside = self.in_range(index, extent);
        match self.as_constant(inside) {
            _ if extent == 0 => {}
            Some(1) => body(index.clone()),
            _ => self.when(inside, || body(Index::symbol(self.value(index), 0, extent as i64 - 1))),
        }
    }

    /// A loop whose counter runs from zero up to `count`. It is never unrolled: a Rust loop does that.
    pub fn repeat(&self, count: impl Into<Index>, body: impl FnOnce(Index)) {
        let count = count.into();
        match count.max() {
            ..=0 => {}
            1 => self.when(self.less(0, &count), || body(Index::zero())),
            most => {
                let count = self.value(count);
                self.open();
                let counter = self.detached(Op::Counter, self.ty(count));
                body(Index::symbol(counter, 0, most - 1));
                self.push(Stmt::For { counter, count, body: self.close() });
            }
        }
    }

    /// Runs `head`, then `body` if what `head` gave holds, until it does not.
    pub fn repeat_while(&self, head: impl FnOnce() -> Val, body: impl FnOnce()) {
        self.open();
        let condition = head();
        let body = self.block(body);
        self.push(Stmt::While { head: self.close(), condition, body });
    }
}
