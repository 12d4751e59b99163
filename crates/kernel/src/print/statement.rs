//! Prints statements, and turns their structured control flow into basic blocks.

use std::fmt::Write;

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;

use super::{Operand, Printer};
use crate::{Access, Block, Op, Scalar, Stmt, Val};

impl Printer<'_> {
    pub(super) fn begin(&mut self, label: &str) {
        writeln!(self.body, "{label}:").expect("a string can be written to");
        self.label = label.into();
    }

    fn scoped<T>(&mut self, print: impl FnOnce(&mut Self) -> T) -> T {
        self.indices.push(FxHashMap::default());
        let result = print(self);
        self.indices.pop();
        result
    }

    /// Prints code that runs only where `condition` holds. Gives its result and the basic block that it ends in.
    pub(super) fn guarded<T>(&mut self, condition: &Operand, print: impl FnOnce(&mut Self) -> T) -> (T, String) {
        let then = self.fresh("then");
        let done = self.fresh("done");
        self.line(format_args!("br {condition}, label %{then}, label %{done}"));
        self.begin(&then);
        let result = (self.scoped(print), self.label.clone());
        self.line(format_args!("br label %{done}"));
        self.begin(&done);
        result
    }

    pub(super) fn block(&mut self, block: &Block) {
        let store_mask = |stmt: &Stmt| match stmt {
            Stmt::Store(Access { mask, .. }, _) => *mask,
            _ => None,
        };
        let packs = |stmt: &Stmt| matches!(stmt, Stmt::Define(v) if matches!(self.kernel.values[*v].op, Op::Vector(_)));
        let mut rest = &block[..];
        while let Some(first) = rest.first() {
            let Some(mask) = store_mask(first) else {
                self.statement(first);
                rest = &rest[1..];
                continue;
            };
            // Neighbouring stores under one mask share a branch.
            let run;
            (run, rest) = rest.split_at(rest.iter().take_while(|s| store_mask(s) == Some(mask) || packs(s)).count());
            for stmt in run.iter().filter(|stmt| packs(stmt)) {
                self.statement(stmt);
            }
            self.guarded(&self.operand(mask), |out| {
                for stmt in run.iter().filter(|stmt| !packs(stmt)) {
                    out.statement(stmt);
                }
            });
        }
    }

    fn statement(&mut self, stmt: &Stmt) {
        match stmt {
            Stmt::Define(value) => self.values[value.index()] = Some(self.instruction(&self.kernel.values[*value])),
            Stmt::Set(var, value) => {
                let mut value = self.operand(*value);
                if self.kernel.has_sums_apart && value.ty.lanes > 1 && !value.name.starts_with('%') {
                    value = self.dialect.first_sums(self, value);
                }
                let space = self.dialect.private_space();
                self.line(format_args!("store {value}, ptr addrspace({space}) %{var}"));
            }
            Stmt::Store(access, value) => {
                let value = self.operand(*value);
                let pointer = self.pointer(access);
                let scopes = self.alias_scopes(access);
                self.line(format_args!("store {value}, {pointer}, align {}{scopes}", value.ty.alignment()));
            }
            Stmt::Copy { from, to, .. } => self.dialect.copy(self, from, to),
            Stmt::EndBatch => self.dialect.end_batch(self),
            &Stmt::AwaitCopies { batches, copies } => self.dialect.await_copies(self, batches, copies),
            Stmt::Barrier => self.dialect.barrier(self),
            &Stmt::Interleave { groups, matrix_instructions } => {
                self.dialect.interleave(self, groups, matrix_instructions)
            }
            Stmt::Fence => self.line(format_args!("fence {} acq_rel", self.dialect.atomic_scope(false).0)),
            Stmt::Pin => self.dialect.pin(self),
            Stmt::If { condition, then, otherwise } if otherwise.is_empty() => {
                self.guarded(&self.operand(*condition), |out| out.block(then));
            }
            Stmt::If { condition, then, otherwise } => {
                let labels = ["then", "else", "done"].map(|prefix| self.fresh(prefix));
                self.line(format_args!("br {}, label %{}, label %{}", self.operand(*condition), labels[0], labels[1]));
                for (label, block) in labels.iter().zip([then, otherwise]) {
                    self.begin(label);
                    self.scoped(|out| out.block(block));
                    self.line(format_args!("br label %{}", labels[2]));
                }
                self.begin(&labels[2]);
            }
            Stmt::For { counter, count, body } => self.counted_loop(*counter, *count, body),
            Stmt::While { head, condition, body } => {
                let [top, again, done] = ["while", "body", "done"].map(|prefix| self.fresh(prefix));
                self.line(format_args!("br label %{top}"));
                self.begin(&top);
                self.scoped(|out| {
                    out.block(head);
                    out.line(format_args!("br {}, label %{again}, label %{done}", out.operand(*condition)));
                    out.begin(&again);
                    out.block(body);
                    out.line(format_args!("br label %{top}"));
                });
                self.begin(&done);
            }
        }
    }

    fn counted_loop(&mut self, counter: Val, count: Val, body: &Block) {
        let [top, latch, done] = ["for", "latch", "done"].map(|prefix| self.fresh(prefix));
        let count = self.operand(count);
        let next = self.fresh("%next");
        let before = self.label.clone();
        let ty = count.ty;
        let enters = self.define(Scalar::Bool, format_args!("icmp sgt {count}, 0"));
        self.line(format_args!("br {enters}, label %{top}, label %{done}"));
        self.begin(&top);
        let current = self.define(ty, format_args!("phi {ty} [0, %{before}], [{next}, %{latch}]"));
        self.values[counter.index()] = Some(current.clone());
        self.scoped(|out| out.block(body));
        self.line(format_args!("br label %{latch}"));
        self.begin(&latch);
        self.line(format_args!("{next} = add nuw nsw {current}, 1"));
        let again = self.define(Scalar::Bool, format_args!("icmp slt {ty} {next}, {}", count.name));
        self.line(format_args!("br {again}, label %{top}, label %{done}"));
        self.begin(&done);
    }
}
