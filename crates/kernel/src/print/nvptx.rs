//! The intrinsics of LLVM's NVPTX backend, for the rig that the benchmarks run on.

use target::{FragmentLoad, InputType, MatrixInstruction};

use super::{Dialect, Operand, Printer};
use crate::{Access, COPY_BYTES, Kernel, Scalar, Type, Unary};

pub(super) struct Nvptx;

const ANCHOR: u32 = 8_388_608f32.to_bits();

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

/// The members of a struct, whose type is `members`, as a vector.
fn as_vector(out: &mut Printer, ty: Type, members: &str, name: &str) -> Operand {
    (0..ty.lanes).fold(Operand { ty, name: "poison".into() }, |vector, number| {
        let lane = out.define(ty.scalar, format_args!("extractvalue {members} {name}, {number}"));
        out.define(ty, format_args!("insertelement {vector}, {lane}, i32 {number}"))
    })
}

/// Four 8-bit floats as two pairs of `F16`.
fn widened(out: &mut Printer, format: &str, word: &Operand) -> [String; 2] {
    let pairs = out.define(Scalar::I16.vector(2), format_args!("bitcast {word} to <2 x i16>"));
    let pairs = lanes(out, &pairs);
    [0, 1]
        .map(|pair| out.call(Scalar::F16.vector(2), &format!("llvm.nvvm.{format}x2.to.f16x2.rn"), &[&pairs[pair]]).name)
}

/// `words` name the registers of both operands.
fn mma_sync(out: &mut Printer, instruction: &MatrixInstruction, words: &[String], c: &Operand) -> Operand {
    let MatrixInstruction { intrinsic, operand_type, .. } = *instruction;
    let sums = lanes(out, c);
    let sum = Type::from(c.ty.scalar).to_string();
    let types = [vec![operand_type; words.len()], vec![&sum; sums.len()]].concat().join(", ");
    let arguments =
        words.iter().map(|word| format!("{operand_type} {word}")).chain(sums.iter().map(Operand::to_string));
    let result = format!("{{ {} }}", vec![&*sum; sums.len()].join(", "));
    out.declare(format_args!("{result} @llvm.{intrinsic}({types})"));
    let members =
        out.untyped(format_args!("call {result} @llvm.{intrinsic}({})", Vec::from_iter(arguments).join(", ")));
    as_vector(out, c.ty, &result, &members)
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

    fn offset_reach(&self, _: bool) -> i64 {
        1 << 23
    }

    fn thread(&self, out: &mut Printer) -> Operand {
        out.thread_number("llvm.nvvm.read.ptx.sreg.tid.x")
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

    fn copy(&self, out: &mut Printer, from: &Access, to: &Access) {
        let first = out.pointer(to);
        let thread = self.thread(out);
        let lane = out.define(Scalar::I32, format_args!("and {thread}, 31"));
        let place = out.untyped(format_args!("getelementptr inbounds [{COPY_BYTES} x i8], {first}, {lane}"));
        let name = "void @llvm.nvvm.cp.async.cg.shared.global.16";
        let Some(mask) = from.mask.map(|mask| out.operand(mask)) else {
            let source = out.pointer(from);
            out.declare(format_args!("{name}(ptr addrspace(3), ptr addrspace(1))"));
            return out.line(format_args!("call {name}(ptr addrspace(3) {place}, {source})"));
        };
        let source = out.pointer_or_start(from, &mask);
        let bytes = out.define(Scalar::I32, format_args!("select {mask}, i32 {COPY_BYTES}, i32 0"));
        out.declare(format_args!("{name}.s(ptr addrspace(3), ptr addrspace(1), i32)"));
        out.line(format_args!("call {name}.s(ptr addrspace(3) {place}, {source}, {bytes})"));
    }

    fn end_batch(&self, out: &mut Printer) {
        out.declare("void @llvm.nvvm.cp.async.commit.group()");
        out.line("call void @llvm.nvvm.cp.async.commit.group()");
    }

    fn await_copies(&self, out: &mut Printer, batches: u32, _: u32) {
        out.declare("void @llvm.nvvm.cp.async.wait.group(i32)");
        out.line(format_args!("call void @llvm.nvvm.cp.async.wait.group(i32 {batches})"));
    }

    fn load_fragments(&self, out: &mut Printer, kind: FragmentLoad, pointer: &str) -> Operand {
        let suffix = match kind {
            FragmentLoad::Matrices => "b16",
            FragmentLoad::TransposedMatrices => "trans.b16",
            FragmentLoad::TransposedHalves => unreachable!("the load is AMD's"),
        };
        let members = "{ i32, i32, i32, i32 }";
        let name = format!("{members} @llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.{suffix}.p3");
        out.declare(format_args!("{name}(ptr addrspace(3))"));
        let words = out.untyped(format_args!("call {name}({pointer})"));
        as_vector(out, Scalar::I32.vector(4), members, &words)
    }

    fn approximate(&self, out: &mut Printer, op: Unary, x: &Operand) -> Operand {
        let name = match op {
            Unary::ApproxRcp => "rcp.approx.ftz.f",
            Unary::ApproxExp2 => "ex2.approx.ftz.f32",
            Unary::ApproxLog2 => "lg2.approx.ftz.f",
            exact => unreachable!("{exact:?} is no approximation"),
        };
        out.call(x.ty, &format!("llvm.nvvm.{name}"), &[x])
    }

    /// The last bits of a float from 2^23 on count in ones.
    fn byte_as_float(&self, out: &mut Printer, x: &Operand, signed: bool) -> Option<Operand> {
        let bias = if signed { 128 } else { 0 };
        let word = out.resize(x, Scalar::I32, false);
        let bits = out.define(Scalar::I32, format_args!("xor {word}, {}", ANCHOR + bias));
        let shifted = out.define(Scalar::F32, format_args!("bitcast {bits} to float"));
        Some(out.define(Scalar::F32, format_args!("fsub {shifted}, bitcast (i32 {} to float)", ANCHOR + bias)))
    }

    /// LLVM would narrow the two operations apart, and the assembler then not join them.
    fn mask_and_flip(&self, out: &mut Printer, word: &Operand, mask: u32, flipped: u32) -> Operand {
        let text = format!("lop3.b32 $0, $1, {mask}, {flipped}, 0x6a;");
        out.define(Scalar::I32, format_args!("call i32 asm \"{text}\", \"=r,r\"({word})"))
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
        let [a, b] = [a, b].map(|words| match instruction.input {
            InputType::F64 => {
                let ty = Scalar::F64.vector(words.ty.lanes / 2);
                let doubles = out.define(ty, format_args!("bitcast {words} to {ty}"));
                if ty.lanes == 1 { vec![doubles] } else { lanes(out, &doubles) }
            }
            _ => lanes(out, &words),
        });
        let format = match instruction.input {
            InputType::F8E4M3 => "e4m3",
            InputType::F8E5M2 => "e5m2",
            _ => {
                let fragment = instruction.operand_type;
                let cast = |word| out.untyped(format_args!("bitcast {word} to {fragment}"));
                let words: Vec<String> = a.into_iter().chain(b).map(cast).collect();
                return mma_sync(out, instruction, &words, &c);
            }
        };
        // Hopper's own 8-bit form widens its operands too, but anew for each instruction.
        (0..2).fold(c, |sums, half| {
            let [upper, lower, b] = [&a[2 * half], &a[2 * half + 1], &b[half]].map(|word| widened(out, format, word));
            mma_sync(
                out,
                instruction,
                &[&upper[0], &lower[0], &upper[1], &lower[1], &b[0], &b[1]].map(String::clone),
                &sums,
            )
        })
    }

    fn atomic_scope(&self, shared: bool) -> (&'static str, &'static str) {
        (if shared { "syncscope(\"block\")" } else { "syncscope(\"device\")" }, "")
    }
}
