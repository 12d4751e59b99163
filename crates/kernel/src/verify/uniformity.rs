//! Which values are the same in all threads of a workgroup.

use cranelift_entity::EntitySet;

use crate::{Block, Kernel, Op, Stmt, Val, Var};

/// The values and variables that may differ between threads.
#[derive(Default)]
pub(super) struct Uniformity {
    divergent_values: EntitySet<Val>,
    divergent_vars: EntitySet<Var>,
    has_changed: bool,
}

impl Uniformity {
    pub fn of(kernel: &Kernel) -> Self {
        let mut found = Self { has_changed: true, ..Self::default() };
        // A loop carries divergence backwards, through its variables and its condition.
        while std::mem::take(&mut found.has_changed) {
            found.spread(kernel, &kernel.body, false);
        }
        found
    }

    /// Whether the value is the same in all the threads that compute it together.
    pub fn holds(&self, value: Val) -> bool {
        !self.divergent_values.contains(value)
    }

    fn spread(&mut self, kernel: &Kernel, block: &Block, is_divergent_block: bool) {
        for stmt in block {
            let mut diverges = false;
            stmt.each_operand(&kernel.values, &mut |operand| diverges |= !self.holds(operand));
            match *stmt {
                Stmt::Define(value) => {
                    diverges |= match kernel.values[value].op {
                        Op::Thread | Op::Atomic(..) | Op::LoadFragments(..) | Op::Matrix(..) => true,
                        Op::Get(var) => self.divergent_vars.contains(var),
                        _ => false,
                    };
                    if diverges && !kernel.uniform.contains(&value) {
                        self.has_changed |= self.divergent_values.insert(value);
                    }
                }
                Stmt::Set(var, _) if diverges || is_divergent_block => {
                    self.has_changed |= self.divergent_vars.insert(var);
                }
                _ => {
                    for inner in stmt.blocks() {
                        self.spread(kernel, inner, diverges || is_divergent_block);
                    }
                }
            }
        }
    }
}
