//! Tiles: small matrices that the threads of a workgroup hold and work on together.
//!
//! This is a library over [`kernel::Builder`] and no IR of its own: each operation writes kernel code at once. A
//! [`Layout`] says which register, lane and wave holds each element of a [`Tile`]. An [`LdsTile`] holds an operand of
//! [`Accumulator::mma`], and a [`PipelinedLoop`] refills such tiles while they are multiplied.
//!
//! The whole workgroup must reach every operation that exchanges values between threads.
#![forbid(unsafe_code)]

mod atom;
mod convert;
mod drain;
mod fill;
mod fragments;
mod interleave;
mod layout;
mod lds;
mod memory;
mod mma;
mod pipeline;
mod reduce;
mod registers;
mod scaled;

pub use atom::{MmaAtom, multiply_add};
pub use drain::Drain;
pub use fill::{Contiguity, Fill};
pub use fragments::Operand;
pub use interleave::Interleave;
pub use layout::Layout;
pub use lds::{BANK_BYTES, CHUNK_BYTES, LdsPool, LdsShape, LdsTile, PLANE_BYTES, SLOT_GROUP};
pub use memory::{Edge, Masked, Source, Window, clamp_run};
pub use mma::{Accumulator, MmaGrid};
pub use pipeline::{Input, Iteration, PipelinedLoop};
pub use reduce::{Combiner, Partial, reduce, reduce_threads};
pub use registers::{Tile, TileVar};
pub use scaled::SCALE_BLOCK;
pub use target::{Axis, Digit};
