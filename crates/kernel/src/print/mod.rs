//! Prints a kernel as the text of an LLVM module. Nothing that a user wrote reaches this text.

mod address;
mod amdgpu;
mod dialect;
mod fields;
mod instruction;
mod module;
#[cfg(feature = "nvptx")]
mod nvptx;
mod statement;

use std::collections::BTreeSet;
use std::fmt::{self, Display, Write};

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;

pub use dialect::{Dialect, dialect};
pub use module::{llvm, llvm_horizontal, llvm_indirect, llvm_table_writer};

use crate::{Kernel, MemoryId, Op, Scalar, Type, Val};

/// Stands for the kernel's name in the printed text, so that equal kernels print alike. The caller replaces it.
pub const NAME: &str = "KERNEL_NAME";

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

    /// Calls the intrinsic that gives a thread its number, and tells LLVM the range of that.
    fn thread_number(&mut self, intrinsic: &str) -> Operand {
        self.declare(format_args!("i32 @{intrinsic}()"));
        let threads = self.kernel.threads;
        self.define(Scalar::I32, format_args!("call range(i32 0, {threads}) i32 @{intrinsic}()"))
    }

    fn operand(&self, value: Val) -> Operand {
        let inst = &self.kernel.values[value];
        match inst.op {
            Op::Constant(bits) => instruction::constant(inst.ty, bits),
            _ => self.values[value.index()].clone().unwrap_or_else(|| panic!("{value} is used before its definition")),
        }
    }
}
