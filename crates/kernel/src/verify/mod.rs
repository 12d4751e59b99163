//! The rules of the kernel IR, and the verifier that holds a kernel to them.
//!
//! **Scopes.** A value is defined once, before it is used, in the block that uses it or in one around that. This holds
//! for the values in an index too. A loop's counter belongs to the loop's body, and a `While`'s body sees its head. A
//! constant belongs to no block.
//!
//! **Types.** Arithmetic is on scalars of one type, and of the class that the operation names; pairs of `F32` can also be
//! added, subtracted and multiplied, fused or not. Conditions and masks are
//! `Bool`. The values in an index, and a loop's count, are `I32` or `I64`. A variable keeps its type. An access moves
//! the element type of its buffer, which is never `Bool`, and nothing writes an input.
//!
//! **Alignment.** A vector access starts at a multiple of its size or of 16 bytes, whichever is less. Where its size is
//! no power of two, the greatest power of two that divides it counts.
//!
//! **Bounds.** Every element of an access lies inside its memory, for each thread that reaches it with a true mask. The
//! proof may use the grid, the ranges of the loops and the conditions of the branches around the access, and its mask.
//! It takes on trust the bounds that an index gives its symbols. So where an access is safe for a reason that is not
//! linear, such as a clamp or an invariant of a loop, the emitter says so with [`Builder::index`](crate::Builder::index).
//!
//! **Barriers.** All threads of a workgroup reach a barrier together: the conditions and counts around it are uniform.
//! A value is uniform unless it depends on the thread's number, on an atomic or on a matrix instruction. A variable is
//! uniform if every assignment gives it a uniform value, in uniform control flow. Where threads agree for another
//! reason, as after a reduction, the emitter says so with [`Builder::assume_uniform`](crate::Builder::assume_uniform).
//!
//! Races, and reads of memory that nothing has written, are not checked here. The simulator's sanitizer finds those.
//!
//! A right kernel may be refused for want of a proof, so a compile verifies only on request. The tests always do.

mod bounds;
mod enumeration;
mod inequalities;
#[cfg(test)]
mod tests;
mod types;
mod uniformity;

use cranelift_entity::EntitySet;

use crate::text::Names;
use crate::{Access, Block, COPY_BYTES, Kernel, Op, Stmt, Type, Val};
use bounds::Fact;
use uniformity::Uniformity;

/// A statement that breaks a rule, or that cannot be shown to keep it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{statement}`: {problem}")]
pub struct VerifyError {
    /// As in the kernel's text form.
    pub statement: String,
    pub problem: String,
}

/// Returns the problem unless the condition holds.
macro_rules! require {
    ($condition:expr, $($problem:tt)*) => {
        if !$condition {
            return Err(format!($($problem)*));
        }
    };
}
use require;

impl Kernel {
    /// Finds the first statement that breaks a [rule](self).
    pub fn verify(&self) -> Result<(), VerifyError> {
        let mut verifier = Verifier {
            kernel: self,
            names: Names::new(self),
            uniformity: Uniformity::of(self),
            defined: EntitySet::new(),
            visible: EntitySet::new(),
            facts: Vec::new(),
        };
        verifier.scope(&self.body, None)
    }
}

struct Verifier<'a> {
    kernel: &'a Kernel,
    names: Names<'a>,
    uniformity: Uniformity,
    defined: EntitySet<Val>,
    visible: EntitySet<Val>,
    /// What each loop and branch around the current statement says, outermost first.
    facts: Vec<Fact>,
}

impl Verifier<'_> {
    /// Checks a block that runs where `fact` holds, and then hides its values.
    fn scope(&mut self, block: &Block, fact: Option<Fact>) -> Result<(), VerifyError> {
        let depth = self.facts.len();
        self.facts.extend(fact);
        self.statements(block)?;
        self.facts.truncate(depth);
        self.hide(block);
        Ok(())
    }

    fn hide(&mut self, block: &Block) {
        for stmt in block {
            if let Stmt::Define(value) = stmt {
                self.visible.remove(*value);
            }
        }
    }

    fn statements(&mut self, block: &Block) -> Result<(), VerifyError> {
        for stmt in block {
            if let Stmt::While { head, condition, .. } = stmt {
                self.facts.push(Fact::Repeats(*condition));
                self.statements(head)?;
                self.facts.pop();
            }
            self.check(stmt).map_err(|problem| VerifyError { statement: self.names.statement(stmt), problem })?;
            match stmt {
                Stmt::If { condition, then, otherwise } => {
                    self.scope(then, Some(Fact::Is(*condition, true)))?;
                    self.scope(otherwise, Some(Fact::Is(*condition, false)))?;
                }
                Stmt::For { counter, count, body } => {
                    self.scope(body, Some(Fact::Counts { counter: *counter, count: *count }))?;
                    self.visible.remove(*counter);
                }
                Stmt::While { head, condition, body } => {
                    self.scope(body, Some(Fact::Is(*condition, true)))?;
                    self.hide(head);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Checks a statement apart from the blocks that it holds.
    fn check(&mut self, stmt: &Stmt) -> Result<(), String> {
        self.check_scopes(stmt)?;
        types::check(self.kernel, stmt)?;
        if let Some((access, _)) = self.kernel.access(stmt)
            && let Stmt::Define(value) | Stmt::Store(_, value) = stmt
        {
            self.check_access(access, self.kernel.values[*value].ty)?;
        }
        if let Stmt::Copy { from, to, lanes } = stmt {
            for (access, bytes) in [(from, COPY_BYTES), (to, COPY_BYTES * lanes)] {
                let scalar = access.buffer.scalar;
                self.check_access(access, scalar.vector(bytes / scalar.bytes() as u32))?;
            }
        }
        if *stmt == Stmt::Barrier {
            for control in self.facts.iter().map(Fact::control) {
                let name = self.names.value(control);
                require!(self.uniformity.holds(control), "it is under {name}, which may differ between threads");
            }
        }
        Ok(())
    }

    fn check_scopes(&mut self, stmt: &Stmt) -> Result<(), String> {
        let mut hidden = None;
        stmt.each_operand(&self.kernel.values, &mut |operand| {
            if !self.visible.contains(operand) && !matches!(self.kernel.values[operand].op, Op::Constant(_)) {
                hidden = hidden.or(Some(operand));
            }
        });
        if let Some(operand) = hidden {
            let place = if self.defined.contains(operand) { "outside its block" } else { "before it is defined" };
            return Err(format!("{} is used {place}", self.names.value(operand)));
        }
        if let Stmt::Define(value) | Stmt::For { counter: value, .. } = *stmt {
            require!(self.defined.insert(value), "{} is defined twice", self.names.value(value));
            self.visible.insert(value);
        }
        Ok(())
    }

    fn check_access(&self, access: &Access, ty: Type) -> Result<(), String> {
        let element_bytes = access.buffer.scalar.bytes();
        let multiple = (ty.alignment() / element_bytes) as i64;
        let is_aligned = access.index.stride() % multiple == 0 && access.index.offset() % multiple == 0;
        require!(is_aligned, "the index may not be a multiple of {multiple}");

        let length = self.kernel.memories[access.buffer.memory].bytes / element_bytes;
        let room = -&access.index + length - ty.lanes;
        let mask = access.mask.map(|mask| Fact::Is(mask, true));
        let proves = |index| bounds::is_not_negative(self.kernel, index, self.facts.iter().chain(&mask));
        require!(proves(&access.index), "the index may be negative, down to {}", access.index.min());
        let last = access.index.max().saturating_add(i64::from(ty.lanes) - 1);
        require!(proves(&room), "it may reach element {last}, and the memory has {length}");
        Ok(())
    }
}
