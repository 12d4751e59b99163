//! Prints a kernel as the text of an LLVM module. Nothing that a user wrote reaches this text.

mod address;
mod amdgpu;
mod fields;
mod instruction;
mod module;
#[cfg(feature = "nvptx")]
mod nvptx;

use std::collections::BTreeSet;
use std::fmt::{self, Display, Write};

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use target::{FragmentLoad, MatrixInstruction, Target};

pub use module::{llvm, llvm_horizontal, llvm_indirect, llvm_table_writer};

use crate::{Access, Block, Kernel, MemoryId, Op, Scalar, Stmt, Type, Unary, Val};

/// Stands for the kernel's name in the printed text, so that equal kernels print alike. The caller replaces it.
pub const NAME: &str = "KERNEL_NAME";

/// What differs between LLVM's GPU backends.
pub trait Dialect {
    /// The module's first lines.
    fn preamble(&self) -> &'static str;
    fn calling_convention(&self) -> &'static str;
    /// What follows the kernel's parameter list, and any lines that this refers to.
    fn attributes(&self, kernel: &Kernel) -> (String, String);
    /// The address space of a thread's variables.
    fn private_space(&self) -> u32;
    /// The bytes that the constant in an access to LDS, or to device memory, can span.
    fn offset_reach(&self, shared: bool) -> i64;
    /// An offset in LDS beyond that reach, in a form that LLVM does not add to the constant again.
    fn far_offset(&self, _out: &mut Printer, bytes: i64) -> Operand {
        Operand::int(Scalar::I32, bytes)
    }
    /// The constant that a vector of sums starts as, in the accumulation registers.
    fn first_sums(&self, _out: &mut Printer, constant: Operand) -> Operand {
        constant
    }
    /// The type and name of a pointer to the kernel's arguments, where a kernel can index them.
    fn argument_segment(&self, _out: &mut Printer) -> Option<(&'static str, String)> {
        None
    }
    fn thread(&self, out: &mut Printer) -> Operand;
    fn workgroup(&self, out: &mut Printer) -> Operand;
    fn barrier(&self, out: &mut Printer);
    fn pin(&self, out: &mut Printer);
    fn interleave(&self, _out: &mut Printer, _groups: u32, _matrix_instructions: u32) {}
    fn copy(&self, out: &mut Printer, from: &Access, to: &Access);
    fn end_batch(&self, out: &mut Printer);
    fn await_copies(&self, out: &mut Printer, batches: u32, copies: u32);
    /// `pointer` has its type.
    fn load_fragments(&self, out: &mut Printer, kind: FragmentLoad, pointer: &str) -> Operand;
    /// What follows any other access to LDS in a kernel that has copies.
    fn beside_copies(&self) -> &'static str {
        ""
    }
    fn approximate(&self, out: &mut Printer, op: Unary, x: &Operand) -> Operand;
    /// An `I8` as an `F32`, where the backend's own conversion is slow.
    fn byte_as_float(&self, _out: &mut Printer, _x: &Operand, _signed: bool) -> Option<Operand> {
        None
    }
    /// `word & mask ^ flipped`.
    fn mask_and_flip(&self, out: &mut Printer, word: &Operand, mask: u32, flipped: u32) -> Operand {
        let masked = out.define(Scalar::I32, format_args!("and {word}, {mask}"));
        out.define(Scalar::I32, format_args!("xor {masked}, {flipped}"))
    }
    fn library_symbol(&self, name: &str, scalar: Scalar) -> String;
    fn shuffle_xor(&self, out: &mut Printer, x: &Operand, bits: u32) -> Operand;
    fn shuffle(&self, out: &mut Printer, x: &Operand, lane: &Operand) -> Operand;
    fn matrix(&self, out: &mut Printer, instruction: &MatrixInstruction, operands: [Operand; 3]) -> Operand;
    /// The scope of an atomic among the threads of a workgroup, or of a device, and what follows its alignment.
    fn atomic_scope(&self, shared: bool) -> (&'static str, &'static str);
}

/// The dialect of a target's backend.
pub fn dialect(target: &Target) -> Box<dyn Dialect> {
    match target.family {
        #[cfg(feature = "nvptx")]
        target::Family::Nvidia => Box::new(nvptx::Nvptx),
        _ => Box::new(amdgpu::Amdgpu { family: target.family, wave_size: target.wave_size }),
    }
}

/// An LLVM value with its type. It displays as both.
#[derive(Clone)]
pub struct Operand {
    ty: Type,
    name: String,
}

impl Operand {
    fn int(scalar: Scalar, value: i64) -> Operand {
        Operand { ty: scalar.into(), name: scalar.sign_extend(value as u64).to_string() }
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.ty, self.name)
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scalar = match self.scalar {
            Scalar::Bool => "i1",
            Scalar::I8 => "i8",
            Scalar::I16 => "i16",
            Scalar::I32 => "i32",
            Scalar::I64 => "i64",
            Scalar::F16 => "half",
            Scalar::BF16 => "bfloat",
            Scalar::F32 => "float",
            Scalar::F64 => "double",
        };
        if self.lanes == 1 { f.write_str(scalar) } else { write!(f, "<{} x {scalar}>", self.lanes) }
    }
}

/// The state of printing one kernel's body.
pub struct Printer<'a> {
    kernel: &'a Kernel,
    dialect: &'a dyn Dialect,
    /// The arguments that may share their memory with others.
    overlapping: &'a [MemoryId],
    /// Whether the kernel is one of several in a dispatch, and is told the number of its workgroup.
    is_part: bool,
    /// Whether a barrier may have to make writes to device memory visible.
    writes_before_barrier: bool,
    has_copies: bool,
    body: String,
    declarations: BTreeSet<String>,
    next: usize,
    /// The basic block being printed.
    label: String,
    values: Vec<Option<Operand>>,
    /// The index arithmetic that each open block has already done.
    indices: Vec<FxHashMap<address::Computed, Operand>>,
}

impl<'a> Printer<'a> {
    fn new(kernel: &'a Kernel, dialect: &'a dyn Dialect, is_part: bool) -> Self {
        Self {
            kernel,
            dialect,
            overlapping: &[],
            is_part,
            writes_before_barrier: kernel.writes_before_barrier(),
            has_copies: kernel.has_copies(),
            body: String::new(),
            declarations: BTreeSet::new(),
            next: 0,
            label: "entry".into(),
            values: vec![None; kernel.values.len()],
            indices: vec![FxHashMap::default()],
        }
    }

    fn line(&mut self, text: impl Display) {
        writeln!(self.body, "  {text}").expect("a string can be written to");
    }

    fn fresh(&mut self, prefix: &str) -> String {
        self.next += 1;
        format!("{prefix}{}", self.next)
    }

    /// Prints an instruction whose result has no [`Type`], and gives its name.
    fn untyped(&mut self, instruction: impl Display) -> String {
        let name = self.fresh("%t");
        self.line(format_args!("{name} = {instruction}"));
        name
    }

    fn define(&mut self, ty: impl Into<Type>, instruction: impl Display) -> Operand {
        Operand { ty: ty.into(), name: self.untyped(instruction) }
    }

    fn declare(&mut self, signature: impl Display) {
        self.declarations.insert(format!("declare {signature}\n"));
    }

    fn call(&mut self, ty: impl Into<Type>, function: &str, arguments: &[&Operand]) -> Operand {
        let ty = ty.into();
        let list = |each: fn(&Operand) -> String| arguments.iter().map(|a| each(a)).collect::<Vec<_>>().join(", ");
        self.declare(format_args!("{ty} @{function}({})", list(|a| a.ty.to_string())));
        self.define(ty, format_args!("call {ty} @{function}({})", list(|a| a.to_string())))
    }

    fn operand(&self, value: Val) -> Operand {
        let inst = &self.kernel.values[value];
        match inst.op {
            Op::Constant(bits) => instruction::constant(inst.ty, bits),
            _ => self.values[value.index()].clone().unwrap_or_else(|| panic!("{value} is used before its definition")),
        }
    }

    fn begin(&mut self, label: &str) {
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
    fn guarded<T>(&mut self, condition: &Operand, print: impl FnOnce(&mut Self) -> T) -> (T, String) {
        let then = self.fresh("then");
        let done = self.fresh("done");
        self.line(format_args!("br {condition}, label %{then}, label %{done}"));
        self.begin(&then);
        let result = (self.scoped(print), self.label.clone());
        self.line(format_args!("br label %{done}"));
        self.begin(&done);
        result
    }

    fn block(&mut self, block: &Block) {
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
