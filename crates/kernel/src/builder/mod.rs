//! Writes a kernel, sharing and folding values on the way.

mod arithmetic;
mod control;
mod indices;
mod lanes;
mod memory;

use std::cell::RefCell;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use crate::{Block, Index, Inst, Kernel, Op, Scalar, Stmt, Type, Val, fold, prune, vectorize};

/// A dispatch counts its work-items in 32 bits.
const MAX_WORK_ITEMS: u64 = 1 << 31;

struct State {
    kernel: Kernel,
    /// The blocks being written, outermost first, with their numbers.
    open: Vec<(usize, Block)>,
    /// For each block by its number, whether it is still being written.
    is_open: Vec<bool>,
    block_of: SecondaryMap<Val, usize>,
    known: FxHashMap<(Op, Type), Val>,
}

/// A block of a kernel that is being written.
#[derive(Clone, Copy)]
pub struct Scope(usize);

/// Writes the code of one thread. Every method takes `&self`, so calls and closures nest freely.
pub struct Builder {
    state: RefCell<State>,
    thread: Index,
    workgroup: Index,
    /// In a grid too large for one dispatch, each workgroup loops over several: `(counter, count, in range)`.
    iterations: Option<(Val, Val, Val)>,
}

/// The grid.
impl Builder {
    pub fn new(workgroups: u64, threads: u32) -> Self {
        assert!(workgroups > 0 && threads > 0, "a kernel has an empty grid");
        let iterations = workgroups.div_ceil(MAX_WORK_ITEMS / u64::from(threads));
        let launched = workgroups.div_ceil(iterations);
        let state = State {
            kernel: Kernel { threads, workgroups: launched as u32, ..Kernel::default() },
            open: vec![(0, Block::new())],
            is_open: vec![true],
            block_of: SecondaryMap::new(),
            known: FxHashMap::default(),
        };
        let mut b =
            Builder { state: RefCell::new(state), thread: Index::zero(), workgroup: Index::zero(), iterations: None };
        b.workgroup = Index::symbol(b.pure(Op::Workgroup, Scalar::I32), 0, launched as i64 - 1);
        b.thread = Index::symbol(b.pure(Op::Thread, Scalar::I32), 0, i64::from(threads) - 1);
        if iterations > 1 {
            let count = b.value(iterations);
            b.open();
            let counter = b.detached(Op::Counter, b.ty(count));
            let workgroup = Index::symbol(counter, 0, iterations as i64 - 1) * launched + &b.workgroup;
            b.iterations = Some((counter, count, b.less(&workgroup, workgroups)));
            b.open();
            b.workgroup = Index::symbol(b.value(workgroup), 0, workgroups as i64 - 1);
        }
        b
    }

    pub fn finish(self) -> Kernel {
        if let Some((counter, count, condition)) = self.iterations {
            if self.state.borrow().kernel.shared_bytes() > 0 {
                self.barrier();
            }
            self.push(Stmt::If { condition, then: self.close(), otherwise: Block::new() });
            self.push(Stmt::For { counter, count, body: self.close() });
        }
        let body = self.close();
        let mut kernel = Kernel { body, ..self.state.into_inner().kernel };
        prune::remove_unused(&mut kernel);
        vectorize::merge_accesses(&mut kernel);
        kernel
    }

    pub fn threads(&self) -> u32 {
        self.state.borrow().kernel.threads
    }

    /// This thread's number in its workgroup. A wave is made of consecutive threads.
    pub fn thread(&self) -> Index {
        self.thread.clone()
    }

    pub fn workgroup(&self) -> Index {
        self.workgroup.clone()
    }

    /// This thread's number in the grid.
    pub fn global_thread(&self) -> Index {
        &self.workgroup * self.threads() + &self.thread
    }
}

/// Blocks and definitions.
impl Builder {
    fn push(&self, stmt: Stmt) {
        self.state.borrow_mut().open.last_mut().expect("the outermost block is open").1.push(stmt);
    }

    fn open(&self) {
        let state = &mut *self.state.borrow_mut();
        state.open.push((state.is_open.len(), Block::new()));
        state.is_open.push(true);
    }

    fn close(&self) -> Block {
        let state = &mut *self.state.borrow_mut();
        let (number, block) = state.open.pop().expect("a block is open");
        state.is_open[number] = false;
        block
    }

    fn block(&self, write: impl FnOnce()) -> Block {
        self.open();
        write();
        self.close()
    }

    /// A value of the current block with no statement of its own.
    fn detached(&self, op: Op, ty: Type) -> Val {
        let state = &mut *self.state.borrow_mut();
        let block = if matches!(op, Op::Constant(_)) { 0 } else { state.open[state.open.len() - 1].0 };
        let value = state.kernel.values.push(Inst { op, ty });
        state.block_of[value] = block;
        value
    }

    /// Defines a value that is never shared with an earlier one.
    fn effect(&self, op: Op, ty: impl Into<Type>) -> Val {
        if cfg!(debug_assertions) {
            op.each_operand(&mut |operand| assert!(self.is_visible(operand), "{operand} is used outside its block"));
        }
        let is_constant = matches!(op, Op::Constant(_));
        let value = self.detached(op, ty.into());
        if !is_constant {
            self.push(Stmt::Define(value));
        }
        value
    }

    /// Defines a value that depends on its operands alone.
    pub(crate) fn pure(&self, op: Op, ty: impl Into<Type>) -> Val {
        let key = (op, ty.into());
        if let Some(folded) = fold::simplify(self, &key.0, key.1) {
            return folded;
        }
        let earlier = self.state.borrow().known.get(&key).copied();
        earlier.filter(|&value| self.is_visible(value)).unwrap_or_else(|| {
            let value = self.effect(key.0.clone(), key.1);
            self.state.borrow_mut().known.insert(key, value);
            value
        })
    }

    /// Whether the block that defines `value` is still being written.
    pub(crate) fn is_visible(&self, value: Val) -> bool {
        let state = self.state.borrow();
        state.is_open[state.block_of[value]]
    }

    /// The block being written.
    pub fn scope(&self) -> Scope {
        Scope(self.state.borrow().open.last().expect("the outermost block is open").0)
    }

    pub fn is_open(&self, scope: Scope) -> bool {
        self.state.borrow().is_open[scope.0]
    }

    pub fn op(&self, value: Val) -> Op {
        self.state.borrow().kernel.values[value].op.clone()
    }

    pub fn ty(&self, value: Val) -> Type {
        self.state.borrow().kernel.values[value].ty
    }

    pub fn scalar(&self, value: Val) -> Scalar {
        self.ty(value).scalar
    }

    /// The bits of a constant.
    pub fn as_constant(&self, value: Val) -> Option<u64> {
        self.state.borrow().kernel.as_constant(value)
    }
}
