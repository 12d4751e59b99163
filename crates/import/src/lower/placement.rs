//! The custom calls that move an array between a device's memory and the host's.

use ir::{Builder, DType, MemoryKind, Op, Transfer, Value, Values};

use super::Site;
use crate::error::{Result, invalid, unsupported};

pub(super) fn transfer(b: &mut Builder, site: &Site, target: &str) -> Result<Values> {
    let kind = match target {
        "MoveToHost" => "pinned_host",
        "MoveToDevice" => "device",
        _ => {
            let attributes = site.op.annotation("mhlo.frontend_attributes");
            attributes.ok_or_else(|| invalid!("it names no memory"))?.as_dictionary()?.text("_xla_buffer_placement")?
        }
    };
    let memory = match kind {
        "device" => MemoryKind::Device,
        "pinned_host" | "unpinned_host" => MemoryKind::PinnedHost,
        other => return Err(unsupported!("the memory kind `{}`", other.escape_debug())),
    };
    let moved =
        |&x: &Value| if b.dtype(x) == DType::Token { x } else { b.infer(Op::Transfer(Transfer::To(memory)), &[x]) };
    Ok(site.operands.iter().map(moved).collect())
}
