//! The state of one wave, and what an instruction is to it.

use crate::bits::join_words;
use crate::fault::FaultKind;
use crate::registers::{EXEC, Half, LANE_INDEX, MODE, Pair, ROWS, Row, SCC};
use crate::workgroup::Workgroup;

/// A decoded instruction.
pub(crate) type Instruction = Box<dyn Fn(&mut Wave, &mut Workgroup) -> Step + Send + Sync>;

/// `Ok` goes on with the instruction at `pc`.
pub(crate) type Step<T = ()> = Result<T, Stop>;

/// Why a wave does not simply go on.
pub(crate) enum Stop {
    End,
    Barrier,
    /// Lets the other waves run.
    Sleep,
    /// Goes on at a computed address.
    Jump(u64),
    Fault(Box<Violation>),
}

/// The part of a fault that the instruction knows.
pub(crate) struct Violation {
    pub kind: FaultKind,
    pub lane: usize,
    pub detail: String,
}

impl Stop {
    #[cold]
    pub fn fault(kind: FaultKind, lane: usize, detail: impl Into<String>) -> Self {
        Self::Fault(Box::new(Violation { kind, lane, detail: detail.into() }))
    }
}

/// An instruction that stops the dispatch if it is reached.
pub(crate) fn failing(kind: FaultKind, detail: impl Into<String>) -> Instruction {
    let detail = detail.into();
    Box::new(move |_, _| Err(Stop::fault(kind, 0, &detail)))
}

/// Bits of the MODE register. Each field has a form for f32, and one two bits higher for f16 and f64.
pub(crate) mod mode {
    pub const ROUNDING: u32 = 0xf;
    pub const DENORMALS: u32 = 0xf0;
    pub const F32_DENORMAL_INPUTS: u32 = 1 << 4;
    pub const F32_DENORMAL_RESULTS: u32 = 1 << 5;
    pub const CLAMP_NAN_TO_ZERO: u32 = 1 << 8;
    pub const IEEE: u32 = 1 << 9;
    /// Results that overflow f16 or fp8 saturate.
    pub const SATURATE_NARROW: u32 = 1 << 23;
    /// All that a float instruction is planned for.
    pub const FLOATS: u32 = ROUNDING | DENORMALS | CLAMP_NAN_TO_ZERO | SATURATE_NARROW;
    /// M0 offsets the vector registers of ALU instructions.
    pub const INDEX_VGPRS: u32 = 1 << 27;
}

#[repr(C, align(64))]
pub(crate) struct Wave {
    pub rows: [Row; ROWS],
    /// Longer than is used, so that any byte is an index.
    pub scalars: [u32; 256],
    /// The index of the next instruction.
    pub pc: usize,
    /// The index of the instruction that it last stopped at.
    pub stopped_at: usize,
    /// 32 or 64.
    pub lanes: usize,
    /// A bit for each of `lanes`.
    pub all_lanes: u64,
    /// The lanes that hold a work-item.
    pub launched: u64,
    /// The wave's place in its workgroup.
    pub index: u32,
    /// The VGPRs that the descriptor allocates.
    pub vgprs: u16,
    /// The private memory of each lane, one after another.
    pub scratch: Vec<u32>,
}

impl Wave {
    pub fn new() -> Box<Self> {
        let mut wave = Box::new(Self {
            rows: [[0; 64]; ROWS],
            scalars: [0; 256],
            pc: 0,
            stopped_at: 0,
            lanes: 64,
            all_lanes: 0,
            launched: 0,
            index: 0,
            vgprs: 0,
            scratch: Vec::new(),
        });
        *wave.row_mut(LANE_INDEX) = std::array::from_fn(|lane| lane as u32);
        wave
    }

    #[inline(always)]
    pub fn row(&self, row: u16) -> &Row {
        &self.rows[usize::from(row)]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, row: u16) -> &mut Row {
        &mut self.rows[usize::from(row)]
    }

    /// 1 or 2, in a form from which the compiler can drop bounds checks.
    #[inline(always)]
    pub fn halves(&self) -> usize {
        (self.lanes / 32).min(2)
    }

    #[inline(always)]
    pub fn half(&self, row: u16, half: usize) -> &Half {
        &self.row(row).as_chunks().0[half]
    }

    #[inline(always)]
    pub fn half_mut(&mut self, row: u16, half: usize) -> &mut Half {
        &mut self.row_mut(row).as_chunks_mut().0[half]
    }

    /// A row and the one after it.
    #[inline(always)]
    pub fn pair(&self, row: u16) -> &Pair {
        self.rows[usize::from(row)..].first_chunk().expect("the transit rows follow every register")
    }

    #[inline(always)]
    pub fn pair_mut(&mut self, row: u16) -> &mut Pair {
        self.rows[usize::from(row)..].first_chunk_mut().expect("the transit rows follow every register")
    }

    #[inline(always)]
    pub fn mode(&self) -> u32 {
        self.word(MODE)
    }

    #[inline(always)]
    pub fn word(&self, register: u8) -> u32 {
        self.scalars[usize::from(register)]
    }

    #[inline(always)]
    pub fn set_word(&mut self, register: u8, value: u32) {
        self.scalars[usize::from(register)] = value;
    }

    #[inline(always)]
    pub fn double(&self, register: u8) -> u64 {
        join_words(self.word(register), self.word(register.wrapping_add(1)))
    }

    #[inline(always)]
    pub fn set_double(&mut self, register: u8, value: u64) {
        self.set_word(register, value as u32);
        self.set_word(register.wrapping_add(1), (value >> 32) as u32);
    }

    /// A lane mask, which takes one register or two.
    #[inline(always)]
    pub fn mask(&self, register: u8) -> u64 {
        self.double(register) & self.all_lanes
    }

    #[inline(always)]
    pub fn set_mask(&mut self, register: u8, mask: u64) {
        if self.lanes == 64 { self.set_double(register, mask) } else { self.set_word(register, mask as u32) }
    }

    #[inline(always)]
    pub fn exec(&self) -> u64 {
        self.mask(EXEC)
    }

    #[inline(always)]
    pub fn scc(&self) -> bool {
        self.word(SCC) != 0
    }

    #[inline(always)]
    pub fn set_scc(&mut self, value: bool) {
        self.set_word(SCC, value.into());
    }
}
