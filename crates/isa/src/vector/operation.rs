//! Turns a function of one lane into a loop over a wave.

use std::marker::PhantomData;
use std::sync::Arc;

use super::plan::{Plan, vectorize};
use crate::bits::join_words;
use crate::registers::Pair;
use crate::wave::Instruction;

pub(super) const MAX_SOURCES: usize = 5;

/// How an operand is read or written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Type {
    U8,
    U16,
    I16,
    F16,
    Bf16,
    U32,
    I32,
    F32,
    U64,
    I64,
    F64,
    /// A lane's bit of a scalar mask.
    Mask,
}

impl Type {
    #[inline(always)]
    pub fn bits(self) -> u32 {
        match self {
            Self::U8 => 8,
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 16,
            Self::U32 | Self::I32 | Self::F32 | Self::Mask => 32,
            Self::U64 | Self::I64 | Self::F64 => 64,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    fn narrowed(self) -> Self {
        match self {
            Self::U32 => Self::U16,
            Self::I32 => Self::I16,
            Self::F32 => Self::F16,
            other => other,
        }
    }
}

/// The sources of an operation in every lane.
pub(super) struct Inputs<'a> {
    pub rows: [&'a Pair; MAX_SOURCES],
    pub mask: u64,
}

/// What every lane computes.
pub(super) struct Results {
    pub rows: Pair,
    pub flags: u64,
}

/// What one lane computes.
#[derive(Clone, Copy)]
pub(super) struct Words {
    pub low: u32,
    pub high: u32,
    /// Whether a comparison holds or a sum carries.
    pub flag: bool,
}

/// A Rust type that a lane's function takes.
pub(super) trait Lane: Copy + Send + Sync + 'static {
    const TYPE: Type;
    /// `words` is the lane's part of the source's rows, and `flag` its bit of the mask.
    fn from_words(words: Words) -> Self;
}

/// A Rust type that a lane's function returns: a value, a flag, or both.
pub(super) trait Outcome {
    const VALUE: Option<Type>;
    const FLAG: bool;
    fn words(self) -> Words;
}

macro_rules! lanes {
    ($($rust:ty: $type:ident, $bits:ty;)*) => {$(
        impl Lane for $rust {
            const TYPE: Type = Type::$type;

            #[inline(always)]
            fn from_words(words: Words) -> Self {
                let bits = join_words(words.low, words.high);
                Self::from_ne_bytes((bits as $bits).to_ne_bytes())
            }
        }

        impl Outcome for $rust {
            const VALUE: Option<Type> = Some(Type::$type);
            const FLAG: bool = false;

            #[inline(always)]
            fn words(self) -> Words {
                let bits = u64::from(<$bits>::from_ne_bytes(self.to_ne_bytes()));
                Words { low: bits as u32, high: (bits >> 32) as u32, flag: false }
            }
        }
    )*};
}
lanes! { u32: U32, u32; i32: I32, u32; f32: F32, u32; u64: U64, u64; i64: I64, u64; f64: F64, u64; }

impl Lane for bool {
    const TYPE: Type = Type::Mask;

    #[inline(always)]
    fn from_words(words: Words) -> Self {
        words.flag
    }
}

impl Outcome for bool {
    const VALUE: Option<Type> = None;
    const FLAG: bool = true;

    #[inline(always)]
    fn words(self) -> Words {
        Words { low: 0, high: 0, flag: self }
    }
}

impl<T: Outcome> Outcome for (T, bool) {
    const VALUE: Option<Type> = T::VALUE;
    const FLAG: bool = true;

    #[inline(always)]
    fn words(self) -> Words {
        Words { flag: self.1, ..self.0.words() }
    }
}

/// A closure whose parameters are the tuple `Parameters`.
pub(super) trait LaneFunction<Parameters>: Copy + Send + Sync + 'static {
    const SOURCES: &[Type];
    type Result: Outcome;
    /// For one of the 32 lanes of one half of a wave.
    fn at(&self, inputs: &Inputs, half: usize, lane: usize) -> Words;
}

macro_rules! lane_function {
    ($($parameter:ident $index:tt),*) => {
        impl<F, R: Outcome, $($parameter: Lane),*> LaneFunction<($($parameter,)*)> for F
        where
            F: Fn($($parameter),*) -> R + Copy + Send + Sync + 'static,
        {
            const SOURCES: &[Type] = &[$($parameter::TYPE),*];
            type Result = R;

            #[inline(always)]
            fn at(&self, inputs: &Inputs, half: usize, lane: usize) -> Words {
                let at = 32 * half + lane;
                let flag = (inputs.mask >> (32 * half)) as u32 & 1 << lane != 0;
                self($({
                    let [low, high] = inputs.rows[$index];
                    $parameter::from_words(Words { low: low[at], high: high[at], flag })
                }),*)
                .words()
            }
        }
    };
}
lane_function!(A 0);
lane_function!(A 0, B 1);
lane_function!(A 0, B 1, C 2);
lane_function!(A 0, B 1, C 2, D 3);
lane_function!(A 0, B 1, C 2, D 3, E 4);

/// A lane's function without its type. It is applied to every lane, active or not.
pub(super) trait Loop: Send + Sync {
    fn run(&self, inputs: &Inputs, halves: usize) -> Results;
    fn compile(&self, plan: Plan) -> Instruction;
}

/// Vector code takes much longer to compile, so only the functions that matter get it.
struct Typed<F, P, const VECTORIZED: bool>(F, PhantomData<fn(P)>);

impl<P, F: LaneFunction<P>, const VECTORIZED: bool> Loop for Typed<F, P, VECTORIZED> {
    fn run(&self, inputs: &Inputs, halves: usize) -> Results {
        let mut results = Results { rows: [[0; 64]; 2], flags: 0 };
        for lane in 0..32 * halves {
            let Words { low, high, flag } = self.0.at(inputs, lane / 32 % 2, lane % 32);
            (results.rows[0][lane % 64], results.rows[1][lane % 64]) = (low, high);
            results.flags |= u64::from(flag) << (lane % 64);
        }
        results
    }

    fn compile(&self, plan: Plan) -> Instruction {
        if VECTORIZED { vectorize(self.0, plan) } else { plan.serial() }
    }
}

fn serial<P: 'static, F: LaneFunction<P>>(function: F) -> Arc<dyn Loop> {
    Arc::new(Typed::<F, P, false>(function, PhantomData))
}

/// What supplies an operation's last source, where no operand does.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Implicit {
    Destination,
    Constant(u32),
    /// The MODE register.
    Mode,
    /// The lane's number.
    LaneIndex,
    /// The modifier `bitop3`.
    TruthTable,
}

/// What an operation does with denormal floats.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Denormals {
    /// As the MODE register says.
    ByMode,
    /// It only moves or inspects bits, so its floats are neither flushed nor widened.
    Untouched,
}

/// What an instruction computes, whatever its encoding.
pub(super) struct Operation {
    pub function: Arc<dyn Loop>,
    /// What replaces `function` when an integer instruction has `clamp`.
    pub saturating: Option<Arc<dyn Loop>>,
    /// For a float result that MODE may round another way: a value with the sign of the exact result less the nearest.
    pub error: Option<Arc<dyn Loop>>,
    pub sources: Vec<Type>,
    pub result: Option<Type>,
    /// Whether it also writes a lane mask.
    pub has_flag: bool,
    pub implicit: Option<Implicit>,
    pub denormals: Denormals,
    /// Whether the first two operands are written in the other order.
    pub is_reversed: bool,
    /// Whether an exact zero is -0 when rounding down, as a sum's is.
    pub is_sum: bool,
}

/// An operation that kernels spend their time in.
pub(super) fn fast<P: 'static, F: LaneFunction<P>>(function: F) -> Operation {
    Operation::new(Arc::new(Typed::<F, P, true>(function, PhantomData)), F::SOURCES, F::Result::VALUE, F::Result::FLAG)
}

/// An operation that is rare, or would not vectorise.
pub(super) fn rare<P: 'static, F: LaneFunction<P>>(function: F) -> Operation {
    Operation::new(serial(function), F::SOURCES, F::Result::VALUE, F::Result::FLAG)
}

impl Operation {
    #[inline(never)]
    fn new(function: Arc<dyn Loop>, sources: &[Type], result: Option<Type>, has_flag: bool) -> Self {
        Self {
            function,
            saturating: None,
            error: None,
            sources: sources.to_vec(),
            result,
            has_flag,
            implicit: None,
            denormals: Denormals::ByMode,
            is_reversed: false,
            is_sum: false,
        }
    }

    /// The same on 16-bit operands.
    #[inline(never)]
    pub fn narrow(mut self) -> Self {
        let explicit = self.sources.len() - usize::from(self.implicit.is_some_and(|it| it != Implicit::Destination));
        for source in &mut self.sources[..explicit] {
            *source = source.narrowed();
        }
        self.result = self.result.map(Type::narrowed);
        self
    }

    /// Replaces the types of the first sources.
    #[inline(never)]
    pub fn from(mut self, sources: &[Type]) -> Self {
        self.sources[..sources.len()].copy_from_slice(sources);
        self
    }

    pub fn to(self, result: Type) -> Self {
        Self { result: Some(result), ..self }
    }

    pub fn with(self, implicit: Implicit) -> Self {
        Self { implicit: Some(implicit), ..self }
    }

    pub fn denormals(self, denormals: Denormals) -> Self {
        Self { denormals, ..self }
    }

    pub fn reversed(self) -> Self {
        Self { is_reversed: true, ..self }
    }

    pub fn sum(self) -> Self {
        Self { is_sum: true, ..self }
    }

    pub fn saturating<P: 'static>(self, function: impl LaneFunction<P>) -> Self {
        Self { saturating: Some(serial(function)), ..self }
    }

    pub fn error<P: 'static>(self, function: impl LaneFunction<P>) -> Self {
        Self { error: Some(serial(function)), ..self }
    }
}
