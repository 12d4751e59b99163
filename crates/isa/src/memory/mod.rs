//! The memories that a kernel can reach, and the instructions that reach them.
//!
//! An instruction computes an address for each lane. [`Global`], [`Lds`] or [`scratch`] checks those and turns them
//! into host pointers, through which a [`transfer::Transfer`] moves the data.

mod atomic;
mod banks;
pub(crate) mod buffer;
pub(crate) mod ds;
pub(crate) mod flat;
mod global;
mod global_races;
mod lds;
mod lds_loads;
mod lds_races;
pub(crate) mod scalar;
mod scratch;
mod sectors;
mod space;
mod timeline;
mod transfer;
pub(crate) mod waits;

pub(crate) use global::Global;
pub(crate) use global_races::GlobalShadow;
pub(crate) use lds::Lds;
pub use space::{AddressSpace, Region, RegionKind};
pub(crate) use timeline::Timeline;

use crate::syntax::Syntax;

/// Where flat addresses see LDS. Each aperture is 4 GiB.
pub(crate) const SHARED_APERTURE: u64 = 1 << 48;
/// Where flat addresses see a lane's scratch.
pub(crate) const PRIVATE_APERTURE: u64 = 2 << 48;
/// Where the dispatch packet and the kernel's arguments are.
pub(crate) const DISPATCH_DATA: u64 = 3 << 48;

/// What the modifiers that steer the caches say about an access.
#[derive(Clone, Copy)]
struct CachePolicy {
    /// An atomic gives the old value.
    returns: bool,
    /// A load or a store goes past the nearest cache, as atomic and volatile ones do.
    is_coherent: bool,
}

fn take_cache_policy(syntax: &mut Syntax) -> CachePolicy {
    for name in ["dlc", "scc", "nt", "nv"] {
        syntax.take(name);
    }
    let hint = syntax.take("th").unwrap_or_default();
    let [glc, slc, sc0, sc1, has_scope] = ["glc", "slc", "sc0", "sc1", "scope"].map(|name| syntax.flag(name));
    // Together, `glc` and `slc` only say that the data will not be used again.
    CachePolicy { returns: glc || sc0 || hint.ends_with("RETURN"), is_coherent: glc && !slc || sc0 || sc1 || has_scope }
}
