//! The intrinsics of LLVM's NVPTX backend, for the rig that the benchmarks run on.

use target::MatrixInstruction;

use super::{Dialect, Operand, Printer};
use crate::{Kernel, Scalar, Type, Unary};

pub struct Nvptx;

fn int(value: i64) -> Operand {
    Operand::int(Scalar::I32, value)
}

/// Every lane of the wave must take part, which is more than AMD's instructions ask.
fn shuffle(out: &mut Printer, mode: &str, x: &Operand, lane: &Operand) -> Operand {
    out.call(Scalar::I32, &format!("llvm.nvvm.shfl.sync.{mode}.i32"), &[&int(-1), x, lane, &int(31)])
}

fn lanes(out: &mut Printer, vector: &Operand) -> Vec<Operand> {
    let lane = |number| out.define(vector.ty.scalar, format_args!("extractelement {vector}, i32 {number}"));
    (0..vector.ty.lanes).map(lane).collect()
}

impl Dialect for Nvptx {
    fn preamble(&self) -> &'static str {
        "target triple = \"nvptx64-nvidia-cuda\"\n"
    }

    fn calling_convention(&self) -> &'static str {
        "ptx_kernel"
    }

    fn attributes(&self, kernel: &Kernel) -> (String, String) {
        (format!("nounwind \"nvvm.maxntid\"=\"{}\"", kernel.threads), String::new())
    }

    fn private_space(&self) -> u32 {
        0
    }

    fn offset_reach(&self) -> i64 {
        1 << 23
    }

    fn thread(&self, out: &mut Printer) -> Operand {
        out.declare("i32 @llvm.nvvm.read.ptx.sreg.tid.x()");
        let threads = out.kernel.threads;
        out.define(Scalar::I32, format_args!("call range(i32 0, {threads}) i32 @llvm.nvvm.read.ptx.sreg.tid.x()"))
    }

    fn workgroup(&self, out: &mut Printer) -> Operand {
        out.call(Scalar::I32, "llvm.nvvm.read.ptx.sreg.ctaid.x", &[])
    }

    fn barrier(&self, out: &mut Printer) {
        out.declare("void @llvm.nvvm.barrier.cta.sync.aligned.all(i32)");
        out.line("call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)");
    }

    /// The driver's assembler orders the instructions, and takes no hints.
    fn pin(&self, _: &mut Printer) {}

    fn approximate(&self, out: &mut Printer, op: Unary, x: &Operand) -> Operand {
        let name = match op {
            Unary::ApproxRcp => "rcp.approx.ftz.f",
            Unary::ApproxExp2 => "ex2.approx.ftz.f32",
            Unary::ApproxLog2 => "lg2.approx.ftz.f",
            exact => unreachable!("{exact:?} is no approximation"),
        };
        out.call(x.ty, &format!("llvm.nvvm.{name}"), &[x])
    }

    fn library_symbol(&self, name: &str, scalar: Scalar) -> String {
        format!("__nv_{name}{}", if scalar == Scalar::F32 { "f" } else { "" })
    }

    fn shuffle_xor(&self, out: &mut Printer, x: &Operand, bits: u32) -> Operand {
        shuffle(out, "bfly", x, &int(bits.into()))
    }

    fn shuffle(&self, out: &mut Printer, x: &Operand, lane: &Operand) -> Operand {
        shuffle(out, "idx", x, lane)
    }

    fn matrix(&self, out: &mut Printer, instruction: &MatrixInstruction, [a, b, c]: [Operand; 3]) -> Operand {
        let fragment = instruction.operand_type;
        let sum = Type::from(c.ty.scalar);
        let name = instruction.intrinsic;
        let mut types = Vec::new();
        let mut arguments = Vec::new();
        // The words of `a` come from two reads. Unless they are new values, the assembler gathers them for every use.
        let zero = out.call(Scalar::I32, "llvm.nvvm.read.ptx.sreg.ctaid.y", &[]).name;
        let a = lanes(out, &a).iter().map(|word| out.define(word.ty, format_args!("add {word}, {zero}"))).collect();
        for word in [a, lanes(out, &b)].concat() {
            types.push(fragment.to_owned());
            arguments.push(format!("{fragment} {}", out.untyped(format_args!("bitcast {word} to {fragment}"))));
        }
        for lane in lanes(out, &c) {
            types.push(sum.to_string());
            arguments.push(lane.to_string());
        }
        let result = format!("{{ {} }}", vec![sum.to_string(); c.ty.lanes as usize].join(", "));
        out.declare(format_args!("{result} @llvm.{name}({})", types.join(", ")));
        let sums = out.untyped(format_args!("call {result} @llvm.{name}({})", arguments.join(", ")));
        (0..c.ty.lanes).fold(Operand { ty: c.ty, name: "poison".into() }, |vector, number| {
            let lane = out.define(sum, format_args!("extractvalue {result} {sums}, {number}"));
            out.define(c.ty, format_args!("insertelement {vector}, {lane}, i32 {number}"))
        })
    }

    fn atomic_scope(&self, shared: bool) -> (&'static str, &'static str) {
        (if shared { "syncscope(\"block\")" } else { "syncscope(\"device\")" }, "")
    }
}
