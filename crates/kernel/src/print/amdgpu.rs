//! The intrinsics of LLVM's AMDGPU backend.

use target::{Call, Family, FragmentLoad, InputType, MatrixInstruction, ScaledFormat};

use super::{Dialect, Operand, Printer};
use crate::{Access, COPY_BYTES, Kernel, MAX_MASKED_COPY_SOURCE, Scalar, Unary};

pub(super) struct Amdgpu {
    pub family: Family,
    pub wave_size: u32,
}

/// What the kernels never read, so that no registers or hidden arguments are set up for it.
const UNUSED_INPUTS: [&str; 16] = [
    "cluster-id-x",
    "cluster-id-y",
    "cluster-id-z",
    "completion-action",
    "default-queue",
    "dispatch-id",
    "dispatch-ptr",
    "heap-ptr",
    "hostcall-ptr",
    "implicitarg-ptr",
    "multigrid-sync-arg",
    "queue-ptr",
    "workgroup-id-y",
    "workgroup-id-z",
    "workitem-id-y",
    "workitem-id-z",
];

/// LLVM hoists no load out of a loop past a call that might not return.
const RETURNS: &str = "nounwind willreturn";

/// Unless told that an access to LDS is apart from all copies, LLVM has it wait for every one that is in flight.
const SCOPE_DEFINITIONS: &str = "!0 = !{!\"lds\"}\n!1 = !{!\"copies\", !0}\n!2 = !{!\"others\", !0}\n";
const COPY_SCOPES: &str = ", !alias.scope !{!1}";
const OTHER_SCOPES: &str = ", !alias.scope !{!2}, !noalias !{!1}";

/// The last word of gfx9's descriptor of a buffer of plain bytes.
const RAW_BUFFER_FORMAT: u32 = 0x27000;
/// The weakest waits on `vmcnt`, and on gfx9's `lgkmcnt`. One more means no wait to the GPU, but LLVM 22 takes it for a
/// count, and then leaves out its own waits for the accesses that are older than so many.
const MAX_LOADS_IN_FLIGHT: u32 = 62;
const MAX_LDS_ACCESSES_IN_FLIGHT: u32 = 14;

fn int(value: u32) -> Operand {
    Operand::int(Scalar::I32, value.into())
}

/// The operand of `s_waitcnt` on gfx9 and gfx10, where `vmcnt` is in two pieces around the other counters.
fn wait_counts(loads: u32, lds_accesses: u32) -> Operand {
    int(loads >> 4 << 14 | lds_accesses << 8 | 0x70 | loads & 0xf)
}

fn wait(out: &mut Printer, intrinsic: &str, counts: Operand) {
    out.declare(format_args!("void @llvm.amdgcn.s.{intrinsic}({})", counts.ty));
    out.line(format_args!("call void @llvm.amdgcn.s.{intrinsic}({counts}) {RETURNS}"));
}

impl Amdgpu {
    fn lane(&self, out: &mut Printer) -> Operand {
        let thread = self.thread(out);
        out.define(Scalar::I32, format_args!("and {thread}, {}", self.wave_size - 1))
    }

    /// Waits for the writes that a barrier makes visible, and lets loads from device memory stay in flight. A release
    /// fence should do that, but LLVM 22 can drop its waits in a loop, and never drops these.
    fn wait_for_writes(&self, out: &mut Printer) {
        match self.family {
            Family::Gfx12 => wait(out, "wait.dscnt", Operand::int(Scalar::I16, 0)),
            Family::Gfx11 => wait(out, "waitcnt", int(MAX_LOADS_IN_FLIGHT << 10 | 0x7)),
            _ => wait(out, "waitcnt", wait_counts(MAX_LOADS_IN_FLIGHT, 0)),
        }
        if !out.writes_before_barrier {
            return;
        }
        // A workgroup of gfx9 has one cache, which serves it in order. One of RDNA has two.
        match self.family {
            Family::Gfx10 | Family::Gfx11 => {
                out.line(format_args!(r#"call void asm sideeffect "s_waitcnt_vscnt null, 0", ""() {RETURNS}"#));
            }
            Family::Gfx12 => wait(out, "wait.storecnt", Operand::int(Scalar::I16, 0)),
            _ => {}
        }
    }
}

fn scaled_matrix(
    out: &mut Printer,
    instruction: &MatrixInstruction,
    formats: [ScaledFormat; 2],
    operands: [Operand; 2],
    c: &Operand,
) -> Operand {
    let [(a, a_scale), (b, b_scale)] = operands.map(|words| {
        let count = words.ty.lanes - 1;
        let lanes = Vec::from_iter((0..count).map(|lane| format!("i32 {lane}"))).join(", ");
        let elements = format_args!("shufflevector {words}, {} poison, <{count} x i32> <{lanes}>", words.ty);
        let elements = out.define(Scalar::I32.vector(count), elements);
        (elements, out.define(Scalar::I32, format_args!("extractelement {words}, i32 {count}")))
    });
    let name = format!("llvm.{}.v{}i32.v{}i32", instruction.intrinsic, a.ty.lanes, b.ty.lanes);
    let [a_format, b_format, first_byte] =
        [formats[0] as i64, formats[1] as i64, 0].map(|n| Operand::int(Scalar::I32, n));
    out.call(c.ty, &name, &[&a, &b, c, &a_format, &b_format, &first_byte, &a_scale, &first_byte, &b_scale])
}

impl Dialect for Amdgpu {
    fn preamble(&self) -> &'static str {
        "target triple = \"amdgcn-amd-amdhsa\"\n"
    }

    fn calling_convention(&self) -> &'static str {
        "amdgpu_kernel"
    }

    fn attributes(&self, kernel: &Kernel) -> (String, String) {
        let threads = kernel.threads;
        let unused: String = UNUSED_INPUTS.iter().map(|input| format!(" \"amdgpu-no-{input}\"")).collect();
        // Given accumulation registers that it could do without, LLVM copies sums in and out of them in every loop.
        let agprs = if kernel.has_sums_apart { 256 } else { 0 };
        let attributes = format!(
            "nounwind \"amdgpu-flat-work-group-size\"=\"{threads},{threads}\" \"uniform-work-group-size\"=\"true\"\
             {unused} \"amdgpu-agpr-alloc\"=\"{agprs}\" !reqd_work_group_size !{{i32 {threads}, i32 1, i32 1}}"
        );
        (attributes, SCOPE_DEFINITIONS.into())
    }

    fn private_space(&self) -> u32 {
        5
    }

    fn offset_reach(&self, shared: bool) -> i64 {
        if shared { 1 << 16 } else { 1 << 11 }
    }

    fn far_offset(&self, out: &mut Printer, bytes: i64) -> Operand {
        out.define(Scalar::I32, format_args!(r#"call i32 asm "", "=s,0"(i32 {bytes}) {RETURNS} memory(none)"#))
    }

    /// LLVM cuts a vector into its elements if it is seen to start as a constant, and then copies those out of the
    /// accumulation registers in every iteration.
    fn first_sums(&self, out: &mut Printer, constant: Operand) -> Operand {
        out.define(
            constant.ty,
            format_args!(r#"call {} asm "", "=a,0"({constant}) {RETURNS} memory(none)"#, constant.ty),
        )
    }

    fn argument_segment(&self, out: &mut Printer) -> Option<(&'static str, String)> {
        out.declare("ptr addrspace(4) @llvm.amdgcn.kernarg.segment.ptr()");
        Some(("ptr addrspace(4)", out.untyped("call ptr addrspace(4) @llvm.amdgcn.kernarg.segment.ptr()")))
    }

    fn thread(&self, out: &mut Printer) -> Operand {
        out.thread_number("llvm.amdgcn.workitem.id.x")
    }

    fn workgroup(&self, out: &mut Printer) -> Operand {
        out.call(Scalar::I32, "llvm.amdgcn.workgroup.id.x", &[])
    }

    fn barrier(&self, out: &mut Printer) {
        out.declare("void @llvm.amdgcn.s.barrier()");
        // A fence for the workgroup would wait for the copies in flight. One for the wave only orders the code.
        let scope = if out.has_copies && !out.writes_before_barrier { "wavefront" } else { "workgroup" };
        out.line(format_args!("fence syncscope(\"{scope}\") release"));
        self.wait_for_writes(out);
        out.line("call void @llvm.amdgcn.s.barrier()");
        out.line(format_args!("fence syncscope(\"{scope}\") acquire"));
    }

    fn copy(&self, out: &mut Printer, from: &Access, to: &Access) {
        let destination = out.pointer(to);
        let bytes = out.kernel.memories[from.buffer.memory].bytes;
        if bytes > MAX_MASKED_COPY_SOURCE {
            let source = out.pointer(from);
            let name = "void @llvm.amdgcn.global.load.lds";
            out.declare(format_args!("{name}(ptr addrspace(1), ptr addrspace(3), i32, i32, i32)"));
            out.line(format_args!("call {name}({source}, {destination}, i32 {COPY_BYTES}, i32 0, i32 0){COPY_SCOPES}"));
            return;
        }
        let describe = "ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1";
        out.declare(format_args!("{describe}(ptr addrspace(1), i16, i64, i32)"));
        let memory = from.buffer.memory;
        let buffer = out.untyped(format_args!(
            "call {describe}(ptr addrspace(1) %{memory}, i16 0, i64 {bytes}, i32 {RAW_BUFFER_FORMAT})"
        ));
        let mut offset = out.index(&(&from.index * from.buffer.scalar.bytes()), Scalar::I32);
        if let Some(mask) = from.mask {
            // Beyond a buffer's end, the hardware reads zeros.
            offset = out.define(Scalar::I32, format_args!("select {}, {offset}, i32 {}", out.operand(mask), i32::MIN));
        }
        let name = "void @llvm.amdgcn.raw.ptr.buffer.load.lds";
        out.declare(format_args!("{name}(ptr addrspace(8), ptr addrspace(3), i32, i32, i32, i32, i32)"));
        out.line(format_args!(
            "call {name}(ptr addrspace(8) {buffer}, {destination}, i32 {COPY_BYTES}, {offset}, i32 0, i32 0, i32 0)\
             {COPY_SCOPES}"
        ));
    }

    /// Loads end in order, so counting them is enough.
    fn end_batch(&self, _: &mut Printer) {}

    fn await_copies(&self, out: &mut Printer, _: u32, copies: u32) {
        wait(out, "waitcnt", wait_counts(copies.min(MAX_LOADS_IN_FLIGHT), MAX_LDS_ACCESSES_IN_FLIGHT));
    }

    fn load_fragments(&self, out: &mut Printer, kind: FragmentLoad, pointer: &str) -> Operand {
        assert_eq!(kind, FragmentLoad::TransposedHalves, "the load is not AMD's");
        let name = "<4 x i16> @llvm.amdgcn.ds.read.tr16.b64.v4i16";
        out.declare(format_args!("{name}(ptr addrspace(3))"));
        let halves = out.untyped(format_args!("call {name}({pointer}){OTHER_SCOPES}"));
        out.define(Scalar::I32.vector(2), format_args!("bitcast <4 x i16> {halves} to <2 x i32>"))
    }

    fn beside_copies(&self) -> &'static str {
        OTHER_SCOPES
    }

    fn pin(&self, out: &mut Printer) {
        out.declare("void @llvm.amdgcn.sched.barrier(i32)");
        out.line("call void @llvm.amdgcn.sched.barrier(i32 0)");
    }

    fn interleave(&self, out: &mut Printer, groups: u32, matrix_instructions: u32) {
        const MATRIX: u32 = 0x8;
        const MEMORY: u32 = 0x10;
        const LDS_READ: u32 = 0x100;
        out.declare("void @llvm.amdgcn.sched.group.barrier(i32, i32, i32)");
        for _ in 0..groups {
            for (kind, count) in [(MATRIX, matrix_instructions), (LDS_READ, 1), (MEMORY, 1)] {
                out.line(format_args!("call void @llvm.amdgcn.sched.group.barrier(i32 {kind}, i32 {count}, i32 0)"));
            }
        }
    }

    fn approximate(&self, out: &mut Printer, op: Unary, x: &Operand) -> Operand {
        let name = match op {
            Unary::ApproxRcp => "amdgcn.rcp",
            Unary::ApproxExp2 => "amdgcn.exp2",
            Unary::ApproxLog2 => "amdgcn.log",
            exact => unreachable!("{exact:?} is no approximation"),
        };
        out.overloaded(name, &[x])
    }

    fn library_symbol(&self, name: &str, scalar: Scalar) -> String {
        format!("__ocml_{name}_f{}", scalar.bits())
    }

    fn shuffle_xor(&self, out: &mut Printer, x: &Operand, bits: u32) -> Operand {
        const ROW_ROTATE_8: u32 = 0x128;
        const ROW_MIRROR: u32 = 0x140;
        const ROW_HALF_MIRROR: u32 = 0x141;
        let control = match bits {
            0..4 => (0..4).map(|lane| (lane ^ bits) << (2 * lane)).sum(),
            7 => ROW_HALF_MIRROR,
            8 => ROW_ROTATE_8,
            15 => ROW_MIRROR,
            4..32 => return out.call(Scalar::I32, "llvm.amdgcn.ds.swizzle", &[x, &int(bits << 10 | 0x1f)]),
            _ => {
                let lane = self.lane(out);
                let partner = out.define(Scalar::I32, format_args!("xor {lane}, {bits}"));
                return self.shuffle(out, x, &partner);
            }
        };
        let every_row = int(0xf);
        let zero_if_absent = Operand { ty: Scalar::Bool.into(), name: "true".into() };
        out.overloaded("amdgcn.update.dpp", &[&int(0), x, &int(control), &every_row, &every_row, &zero_if_absent])
    }

    fn shuffle(&self, out: &mut Printer, x: &Operand, lane: &Operand) -> Operand {
        if lane.name.parse::<u32>().is_ok() {
            return out.overloaded("amdgcn.readlane", &[x, lane]);
        }
        let address = out.define(Scalar::I32, format_args!("shl {lane}, 2"));
        out.call(Scalar::I32, "llvm.amdgcn.ds.bpermute", &[&address, x])
    }

    fn matrix(&self, out: &mut Printer, instruction: &MatrixInstruction, [a, b, c]: [Operand; 3]) -> Operand {
        if let InputType::Scaled(formats) = instruction.input {
            return scaled_matrix(out, instruction, formats, [a, b], &c);
        }
        let fragment = instruction.operand_type;
        let sum = c.ty;
        let name = instruction.intrinsic;
        let [a, b] = [a, b].map(|x| format!("{fragment} {}", out.untyped(format_args!("bitcast {x} to {fragment}"))));
        let (types, arguments) = match instruction.call {
            Call::Mfma => {
                (format!("{fragment}, {fragment}, {sum}, i32, i32, i32"), format!("{a}, {b}, {c}, i32 0, i32 0, i32 0"))
            }
            Call::Wmma => (format!("{fragment}, {fragment}, {sum}"), format!("{a}, {b}, {c}")),
            Call::WmmaInteger => (
                format!("i1, {fragment}, i1, {fragment}, {sum}, i1"),
                format!("i1 true, {a}, i1 true, {b}, {c}, i1 false"),
            ),
            Call::Dot => (format!("{fragment}, {fragment}, {sum}, i1"), format!("{a}, {b}, {c}, i1 false")),
            Call::ScaledMfma | Call::MmaSync => unreachable!("{name} is not printed here"),
        };
        out.declare(format_args!("{sum} @llvm.{name}({types})"));
        out.define(sum, format_args!("call {sum} @llvm.{name}({arguments})"))
    }

    fn atomic_scope(&self, shared: bool) -> (&'static str, &'static str) {
        match shared {
            true => ("syncscope(\"workgroup\")", ""),
            // Kernels update only device memory. Without these, LLVM never picks the native float instructions.
            false => ("syncscope(\"agent\")", ", !amdgpu.no.fine.grained.memory !{}, !amdgpu.ignore.denormal.mode !{}"),
        }
    }
}
