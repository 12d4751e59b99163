//! Where each register lives in a wave.

/// One vector register: a word for each lane. A wave of 32 lanes uses the first half.
pub(crate) type Row = [u32; 64];

/// The words of 32 lanes.
pub(crate) type Half = [u32; 32];

/// The low and high words of a 64-bit value in each lane.
pub(crate) type Pair = [Row; 2];

/// The row of `a0`.
pub(crate) const FIRST_AGPR: u16 = 256;
/// No operand can name the rows from here on. The first four hold data on its way to LDS or to a register.
pub(crate) const TRANSIT: u16 = 512;
/// Two rows for a result that is yet to be converted.
pub(crate) const RESULT: u16 = TRANSIT + 4;
/// Two rows for what DPP has gathered.
pub(crate) const GATHERED: u16 = RESULT + 2;
/// Each lane's number.
pub(crate) const LANE_INDEX: u16 = GATHERED + 2;
/// Two rows for each source that has been converted.
pub(crate) const SOURCES: u16 = LANE_INDEX + 1;
pub(crate) const ROWS: usize = SOURCES as usize + 10;

pub(crate) const VCC: u8 = 106;
pub(crate) const TTMP: u8 = 108;
pub(crate) const M0: u8 = 124;
pub(crate) const EXEC: u8 = 126;
/// The pair that takes writes to `null`. Reads of it are decoded as zero.
pub(crate) const NULL: u8 = 128;
pub(crate) const SCC: u8 = 130;
/// Kernels set this pair up, but scratch is addressed without it.
pub(crate) const FLAT_SCRATCH: u8 = 132;
pub(crate) const MODE: u8 = 134;
/// Always zero.
pub(crate) const ZERO: u8 = 135;
pub(crate) const SCALARS: usize = ZERO as usize + 1;

/// What fresh registers, LDS and scratch hold: a NaN in every float format from 16 bits up, and a wild index.
pub(crate) const POISON: u32 = 0x7ffa_7ffa;
