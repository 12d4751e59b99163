//! Matrix instructions: what each multiplies, and where its matrices lie in a wave's registers.
//!
//! An instruction computes `C[m, n] += A[m, k] * B[n, k]`. Each of the three has a [`FragmentLayout`]. The order of `k`
//! does not matter as long as `A` and `B` agree on it, so on AMD's GPUs their layouts number `k` to give each lane a
//! consecutive run, even where the manuals number it otherwise.

use crate::{Digit, FragmentLayout};

/// The type of an instruction's two operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum InputType {
    F64,
    F32,
    /// An f32 of which only 10 bits of mantissa are read.
    Tf32,
    F16,
    BF16,
    I8,
    /// In the target's flavour of 8-bit floats.
    F8E4M3,
    F8E5M2,
    /// With a power of two for each 32 elements along K, and a format for each operand.
    Scaled([ScaledFormat; 2]),
}

/// The elements of a block-scaled operand, by the instruction's own numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ScaledFormat {
    F8E4M3 = 0,
    F8E5M2 = 1,
    F4E2M1 = 4,
}

/// How an intrinsic takes its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    /// `(a, b, c, 0, 0, 0)`.
    Mfma,
    /// `(a, b, c, format of a, format of b, 0, scale of a, 0, scale of b)`. Each scale comes as its operand's last word.
    ScaledMfma,
    /// `(a, b, c)`.
    Wmma,
    /// `(signed, a, signed, b, c, clamp)`.
    WmmaInteger,
    /// `(a, b, c, clamp)`. It is no matrix unit's: each lane adds up the products of the elements of two words.
    Dot,
    /// Every register of `a`, `b` and `c` is an argument of its own, and the result is a struct.
    MmaSync,
}

/// A read of LDS that deals what a wave's lanes name among them, as a matrix instruction wants it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FragmentLoad {
    /// Each 16 lanes name a matrix of 4 by 16 halves, four neighbours each, row by row. Lane `i` gets column `i`.
    TransposedHalves,
    /// Each 8 lanes name the rows of a matrix of 8 by 4 words. Of every matrix, lane `i` gets word `i`.
    Matrices,
    /// The same, once each matrix is transposed as one of 8 by 8 halves.
    TransposedMatrices,
}

impl FragmentLoad {
    /// What each lane names, and gets.
    pub fn words(self) -> u32 {
        if self == Self::TransposedHalves { 2 } else { 4 }
    }
}

/// One matrix instruction. It accumulates f64 in f64, i8 in i32, and the rest in f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatrixInstruction {
    pub input: InputType,
    /// The LLVM intrinsic, without its leading `llvm.`.
    pub intrinsic: &'static str,
    pub call: Call,
    /// The LLVM type of one argument that carries operands.
    pub operand_type: &'static str,
    pub m: u32,
    pub n: u32,
    pub k: u32,
    pub a: FragmentLayout,
    pub b: FragmentLayout,
    pub c: FragmentLayout,
    /// What reads its operands where K is not contiguous in LDS.
    pub transposing_load: Option<FragmentLoad>,
    /// Its rate as a multiple of [`Target::gflops`](crate::Target::gflops).
    pub speedup: u32,
}

impl MatrixInstruction {
    /// The intrinsic's name without its vendor and its overloaded types, such as `mfma_f32_16x16x16f16`.
    pub fn name(&self) -> String {
        let words = self.intrinsic.split('.').skip(1).filter(|word| !word.starts_with('v'));
        words.collect::<Vec<_>>().join("_")
    }
}

type Name = &'static str;

/// The 16x16 shapes only: they do the same work a cycle as the 32x32 ones and fit small matrices better.
const fn mfma(input: InputType, intrinsic: Name, operand_type: Name, k: u32, speedup: u32) -> MatrixInstruction {
    let a = FragmentLayout::new([Digit::rows(16, 1), Digit::columns(4, k / 4)], Digit::columns(k / 4, 1));
    let c = match input {
        InputType::F64 => FragmentLayout::new([Digit::columns(16, 1), Digit::rows(4, 1)], Digit::rows(4, 4)),
        _ => FragmentLayout::new([Digit::columns(16, 1), Digit::rows(4, 4)], Digit::rows(4, 1)),
    };
    let call = Call::Mfma;
    MatrixInstruction {
        input,
        intrinsic,
        call,
        operand_type,
        m: 16,
        n: 16,
        k,
        a,
        b: a,
        c,
        transposing_load: None,
        speedup,
    }
}

const fn wmma(
    input: InputType,
    intrinsic: Name,
    operand_type: Name,
    a: FragmentLayout,
    c: FragmentLayout,
    speedup: u32,
) -> MatrixInstruction {
    let call = if matches!(input, InputType::I8) { Call::WmmaInteger } else { Call::Wmma };
    MatrixInstruction {
        input,
        intrinsic,
        call,
        operand_type,
        m: 16,
        n: 16,
        k: 16,
        a,
        b: a,
        c,
        transposing_load: None,
        speedup,
    }
}

/// On gfx11 both halves of a wave hold the whole of each operand.
const fn wmma11(input: InputType, intrinsic: Name, operand_type: Name) -> MatrixInstruction {
    let a = FragmentLayout::new([Digit::rows(16, 1), Digit::copies(2)], Digit::columns(16, 1));
    let c = FragmentLayout::new([Digit::columns(16, 1), Digit::rows(2, 1)], Digit::rows(8, 2));
    wmma(input, intrinsic, operand_type, a, c, 4)
}

const fn wmma12(input: InputType, intrinsic: Name, operand_type: Name, speedup: u32) -> MatrixInstruction {
    let a = FragmentLayout::new([Digit::rows(16, 1), Digit::columns(2, 8)], Digit::columns(8, 1));
    let c = FragmentLayout::new([Digit::columns(16, 1), Digit::rows(2, 8)], Digit::rows(8, 1));
    wmma(input, intrinsic, operand_type, a, c, speedup)
}

/// The lanes of a wave make a grid of 16 columns, and each has one sum.
const fn packed_dot(
    input: InputType,
    intrinsic: Name,
    operand_type: Name,
    k: u32,
    wave_size: u32,
) -> MatrixInstruction {
    let m = wave_size / 16;
    let a = FragmentLayout::new([Digit::copies(16), Digit::rows(m, 1)], Digit::columns(k, 1));
    let b = FragmentLayout::new([Digit::rows(16, 1), Digit::copies(m)], Digit::columns(k, 1));
    let c = FragmentLayout::new([Digit::columns(16, 1), Digit::rows(m, 1)], Digit::copies(1));
    let call = Call::Dot;
    MatrixInstruction { input, intrinsic, call, operand_type, m, n: 16, k, a, b, c, transposing_load: None, speedup: k }
}

const fn packed_dots(wave_size: u32) -> [MatrixInstruction; 2] {
    [
        packed_dot(InputType::F16, "amdgcn.fdot2", "<2 x half>", 2, wave_size),
        packed_dot(InputType::I8, "amdgcn.sdot4", "i32", 4, wave_size),
    ]
}

pub(crate) const GCN_DOTS: &[MatrixInstruction] = &packed_dots(64);
pub(crate) const RDNA_DOTS: &[MatrixInstruction] = &packed_dots(32);

const fn at(instruction: MatrixInstruction, speedup: u32) -> MatrixInstruction {
    MatrixInstruction { speedup, ..instruction }
}

const fn with_transposing_load(instruction: MatrixInstruction, load: FragmentLoad) -> MatrixInstruction {
    MatrixInstruction { transposing_load: Some(load), ..instruction }
}

const fn mfma_of_halves(input: InputType, intrinsic: Name, operand_type: Name) -> MatrixInstruction {
    with_transposing_load(mfma(input, intrinsic, operand_type, 32, 32), FragmentLoad::TransposedHalves)
}

const F64: MatrixInstruction = mfma(InputType::F64, "amdgcn.mfma.f64.16x16x4f64", "double", 4, 2);
const F32: MatrixInstruction = mfma(InputType::F32, "amdgcn.mfma.f32.16x16x4f32", "float", 4, 2);
const F16: MatrixInstruction = mfma(InputType::F16, "amdgcn.mfma.f32.16x16x16f16", "<4 x half>", 16, 8);
const BF16: MatrixInstruction = mfma(InputType::BF16, "amdgcn.mfma.f32.16x16x16bf16.1k", "<4 x i16>", 16, 8);
const I8_K16: MatrixInstruction = mfma(InputType::I8, "amdgcn.mfma.i32.16x16x16i8", "i32", 16, 8);
const I8_K32: MatrixInstruction = mfma(InputType::I8, "amdgcn.mfma.i32.16x16x32.i8", "i64", 32, 32);
const F8E4M3: MatrixInstruction = mfma(InputType::F8E4M3, "amdgcn.mfma.f32.16x16x32.fp8.fp8", "i64", 32, 32);
const F8E5M2: MatrixInstruction = mfma(InputType::F8E5M2, "amdgcn.mfma.f32.16x16x32.bf8.bf8", "i64", 32, 32);

pub(crate) const CDNA1: &[MatrixInstruction] =
    &[F32, F16, mfma(InputType::BF16, "amdgcn.mfma.f32.16x16x8bf16", "<2 x i16>", 8, 4), I8_K16];

pub(crate) const CDNA2: &[MatrixInstruction] = &[F64, F32, F16, BF16, I8_K16];

pub(crate) const CDNA3: &[MatrixInstruction] = &[
    F64,
    F32,
    mfma(InputType::Tf32, "amdgcn.mfma.f32.16x16x8.xf32", "<2 x float>", 8, 8),
    at(F16, 16),
    at(BF16, 16),
    I8_K32,
    F8E4M3,
    F8E5M2,
];

pub(crate) const CDNA3_AND_4: &[MatrixInstruction] = &[F64, F32, at(F16, 16), at(BF16, 16), I8_K32];

/// A lane has the scale of one block of K. Of 4-bit elements it has that block, and of 8-bit ones a run from each half of K.
const fn scaled_mfma(a: ScaledFormat, b: ScaledFormat) -> MatrixInstruction {
    let intrinsic = "amdgcn.mfma.scale.f32.16x16x128.f8f6f4";
    MatrixInstruction { call: Call::ScaledMfma, ..mfma(InputType::Scaled([a, b]), intrinsic, "<8 x i32>", 128, 64) }
}

pub(crate) const CDNA4: &[MatrixInstruction] = &[
    at(F64, 1),
    F32,
    mfma_of_halves(InputType::F16, "amdgcn.mfma.f32.16x16x32.f16", "<8 x half>"),
    mfma_of_halves(InputType::BF16, "amdgcn.mfma.f32.16x16x32.bf16", "<8 x bfloat>"),
    mfma(InputType::I8, "amdgcn.mfma.i32.16x16x64.i8", "<4 x i32>", 64, 64),
    F8E4M3,
    F8E5M2,
    scaled_mfma(ScaledFormat::F8E4M3, ScaledFormat::F8E4M3),
    scaled_mfma(ScaledFormat::F8E4M3, ScaledFormat::F8E5M2),
    scaled_mfma(ScaledFormat::F8E4M3, ScaledFormat::F4E2M1),
    scaled_mfma(ScaledFormat::F8E5M2, ScaledFormat::F8E4M3),
    scaled_mfma(ScaledFormat::F8E5M2, ScaledFormat::F8E5M2),
    scaled_mfma(ScaledFormat::F8E5M2, ScaledFormat::F4E2M1),
    scaled_mfma(ScaledFormat::F4E2M1, ScaledFormat::F8E4M3),
    scaled_mfma(ScaledFormat::F4E2M1, ScaledFormat::F8E5M2),
    scaled_mfma(ScaledFormat::F4E2M1, ScaledFormat::F4E2M1),
];

pub(crate) const RDNA3: &[MatrixInstruction] = &[
    wmma11(InputType::F16, "amdgcn.wmma.f32.16x16x16.f16.v8f32.v16f16", "<16 x half>"),
    wmma11(InputType::BF16, "amdgcn.wmma.f32.16x16x16.bf16.v8f32.v16i16", "<16 x i16>"),
    wmma11(InputType::I8, "amdgcn.wmma.i32.16x16x16.iu8.v8i32.v4i32", "<4 x i32>"),
];

pub(crate) const RDNA4: &[MatrixInstruction] = &[
    wmma12(InputType::F16, "amdgcn.wmma.f32.16x16x16.f16.v8f32.v8f16", "<8 x half>", 8),
    wmma12(InputType::BF16, "amdgcn.wmma.f32.16x16x16.bf16.v8f32.v8i16", "<8 x i16>", 8),
    wmma12(InputType::I8, "amdgcn.wmma.i32.16x16x16.iu8.v8i32.v2i32", "<2 x i32>", 16),
    wmma12(InputType::F8E4M3, "amdgcn.wmma.f32.16x16x16.fp8.fp8.v8f32.v2i32", "<2 x i32>", 16),
    wmma12(InputType::F8E5M2, "amdgcn.wmma.f32.16x16x16.bf8.bf8.v8f32.v2i32", "<2 x i32>", 16),
];

#[cfg(feature = "nvptx")]
const fn mma_sync(input: InputType, intrinsic: Name, operand_type: Name, k: u32, speedup: u32) -> MatrixInstruction {
    let lanes = [Digit::columns(4, k / 8), Digit::rows(8, 1)];
    let [in_register, halves] = [Digit::columns(k / 8, 1), Digit::columns(2, k / 2)];
    let a = FragmentLayout { lanes, registers: [in_register, Digit::rows(2, 8), halves] };
    let b = FragmentLayout { lanes, registers: [in_register, halves, Digit::copies(1)] };
    let c = FragmentLayout {
        lanes: [Digit::columns(4, 2), Digit::rows(8, 1)],
        registers: [Digit::columns(2, 1), Digit::rows(2, 8), Digit::copies(1)],
    };
    let transposing_load = if k == 16 { Some(FragmentLoad::TransposedMatrices) } else { None };
    let call = Call::MmaSync;
    MatrixInstruction { input, intrinsic, call, operand_type, m: 16, n: 8, k, a, b, c, transposing_load, speedup }
}

#[cfg(feature = "nvptx")]
const fn mma_sync_of_doubles() -> MatrixInstruction {
    let lanes = [Digit::columns(4, 1), Digit::rows(8, 1)];
    let a = FragmentLayout::new(lanes, Digit::rows(2, 8));
    let b = FragmentLayout::new(lanes, Digit::copies(1));
    MatrixInstruction { k: 4, a, b, ..mma_sync(InputType::F64, "nvvm.mma.m16n8k4.row.col.f64", "double", 8, 1) }
}

#[cfg(feature = "nvptx")]
pub(crate) const HOPPER: &[MatrixInstruction] = &[
    mma_sync_of_doubles(),
    mma_sync(InputType::Tf32, "nvvm.mma.m16n8k8.row.col.tf32", "i32", 8, 5),
    mma_sync(InputType::F16, "nvvm.mma.m16n8k16.row.col.f32.f32", "<2 x half>", 16, 9),
    mma_sync(InputType::BF16, "nvvm.mma.m16n8k16.row.col.bf16", "i32", 16, 9),
    mma_sync(InputType::I8, "nvvm.mma.m16n8k32.row.col.s8", "i32", 32, 18),
    mma_sync(InputType::F8E4M3, "nvvm.mma.m16n8k16.row.col.f32.f32", "<2 x half>", 32, 9),
    mma_sync(InputType::F8E5M2, "nvvm.mma.m16n8k16.row.col.f32.f32", "<2 x half>", 32, 9),
];
