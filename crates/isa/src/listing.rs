//! The disassembly of a kernel: the instructions that it can reach, by ascending offset.

use std::collections::BTreeMap;

use crate::kernel::{Disassemble, Image};
use crate::syntax::{Syntax, Value, split_mnemonic};

/// One instruction of the disassembly.
pub(crate) struct Line {
    /// Its offset in the image.
    pub offset: u64,
    /// The first word of its encoding.
    pub word: u32,
    pub text: String,
    /// Whether it belongs to a function, which this kernel may never call.
    pub is_callee: bool,
}

/// The offset that a relative branch leads to.
pub(crate) fn branch_target(line: &Line) -> u64 {
    line.offset.wrapping_add_signed(4 + 4 * i64::from(line.word as i16))
}

/// The index of the instruction at an offset.
pub(crate) fn index_at(listing: &[Line], offset: u64) -> Option<usize> {
    listing.binary_search_by_key(&offset, |line| line.offset).ok()
}

/// Disassembles what control can reach from `entry`. Bytes that are no instruction become a `.long` line.
pub(crate) fn reachable(image: Image, entry: u64, disassemble: &mut Disassemble) -> Vec<Line> {
    let mut lines = BTreeMap::new();
    let mut pending = vec![(entry, false)];
    let mut functions = image.functions;
    while let Some((mut offset, is_callee)) = pending.pop() {
        // A far branch adds a literal to the result of `s_getpc_b64`, and jumps to the sum.
        let mut captured_pc = None::<u64>;
        let mut far_target = None;
        while !lines.contains_key(&offset) {
            let bytes = usize::try_from(offset).ok().and_then(|offset| image.bytes.get(offset..)).unwrap_or_default();
            let word = bytes.first_chunk().map_or(0, |word| u32::from_le_bytes(*word));
            let decoded = if bytes.len() < 4 { None } else { disassemble(bytes) };
            let (length, text) = decoded.unwrap_or_else(|| (4, format!(".long {word:#010x}")));
            let line = lines.entry(offset).or_insert(Line { offset, word, text, is_callee });
            offset = offset.wrapping_add(length as u64);
            match split_mnemonic(&line.text).0 {
                "s_endpgm" | "s_trap" | "s_code_end" | ".long" => break,
                "s_branch" => offset = branch_target(line),
                "s_getpc_b64" => captured_pc = Some(offset),
                "s_add_u32" | "s_add_co_u32" => {
                    if let Some(pc) = captured_pc.take() {
                        let target = added_constant(&line.text).map(|distance| pc.wrapping_add_signed(distance.into()));
                        far_target = first_scalar(&line.text).zip(target);
                    }
                }
                "s_swappc_b64" => pending.extend(std::mem::take(&mut functions).iter().map(|&offset| (offset, true))),
                "s_setpc_b64" => {
                    let target = far_target.filter(|(register, _)| first_scalar(&line.text) == Some(*register));
                    pending.extend(target.map(|(_, target)| (target, is_callee)));
                    break;
                }
                name if name.starts_with("s_cbranch_") || name == "s_call_b64" => {
                    pending.push((branch_target(line), is_callee))
                }
                _ => {}
            }
        }
    }
    lines.into_values().collect()
}

fn first_scalar(text: &str) -> Option<u8> {
    Syntax::parse(text).ok()?.operands.first()?.scalar().ok()
}

fn added_constant(text: &str) -> Option<i32> {
    match Syntax::parse(text).ok()?.operands.last()?.value {
        Value::Integer(constant) => Some(constant as i32),
        _ => None,
    }
}
