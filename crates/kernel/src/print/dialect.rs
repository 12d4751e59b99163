//! The part of the printer that each of LLVM's GPU backends has in a form of its own.

use target::{FragmentLoad, MatrixInstruction, Target};

use super::amdgpu::Amdgpu;
use super::{Operand, Printer};
use crate::{Access, Kernel, Scalar, Unary};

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
        target::Family::Nvidia => Box::new(super::nvptx::Nvptx),
        _ => Box::new(Amdgpu { family: target.family, wave_size: target.wave_size }),
    }
}
