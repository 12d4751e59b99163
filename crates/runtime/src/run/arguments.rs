//! The arguments of one device's share of a run: checking them, and taking those that are donated.

use std::sync::Arc;

use executable::{Array, MemoryKind};
use smallvec::SmallVec;

use super::Share;
use crate::contents::Contents;
use crate::error::require;
use crate::{Buffer, Device, Error, Program, Result};

pub struct Arguments {
    pub device: Device,
    /// The share's place among all devices of the run.
    pub index: usize,
    pub list: SmallVec<[Argument; 4]>,
}

pub struct Argument {
    pub contents: Arc<Contents>,
    /// Its memory kind.
    pub memory: MemoryKind,
    pub is_donated: bool,
}

/// Until [`Self::commit`], dropping it gives donated arguments back to their buffers.
pub struct Claim<'a> {
    pub arguments: Arguments,
    buffers: &'a [&'a Buffer],
}

impl<'a> Claim<'a> {
    #[inline]
    pub fn new(program: &Program, index: usize, share: &Share<'a>, kept: &[usize]) -> Result<Self> {
        let parameters = &program.executable().signature.parameters;
        let Share { device, arguments: buffers } = *share;
        let wanted = parameters.len();
        let given = buffers.len();
        require!(given == wanted, "{} takes {wanted} arguments, not {given}", program.name());

        let arguments = Arguments { device: device.clone(), index, list: SmallVec::with_capacity(given) };
        let mut claim = Self { arguments, buffers };
        for (position, (&buffer, parameter)) in buffers.iter().zip(parameters).enumerate() {
            let refuse = |why| Error::InvalidArgument(format!("argument {position} of {} {why}", program.name()));
            if buffer.device() != device {
                return Err(refuse(format!("is on {}, not on {device}", buffer.device())));
            }
            check_type(buffer.array(), &parameter.array).map_err(refuse)?;
            claim.add(buffer, parameter.donated && !kept.contains(&position)).map_err(refuse)?;
        }
        Ok(claim)
    }

    /// Takes a buffer's contents if it is donated, and otherwise shares them.
    #[inline]
    fn add(&mut self, buffer: &Buffer, is_donated: bool) -> std::result::Result<(), String> {
        let earlier = &self.buffers[..self.arguments.list.len()];
        let contents = if is_donated { buffer.take_contents() } else { buffer.contents() }.ok();
        // A buffer that was donated earlier has no contents now, and one that was passed earlier shares them.
        let may_clash = contents.as_ref().is_none_or(|own| is_donated && Arc::strong_count(own) > 1);
        let is_present = contents.is_some();
        let memory = buffer.array().memory;
        self.arguments.list.extend(contents.map(|contents| Argument { contents, memory, is_donated }));
        if may_clash && let Some(twin) = earlier.iter().position(|&other| std::ptr::eq(other, buffer)) {
            return Err(format!("is also argument {twin}, and a buffer to donate may be passed only once"));
        }
        if is_present { Ok(()) } else { Err("is a buffer that has been deleted or donated".into()) }
    }

    /// From now on the donated arguments are gone, whatever becomes of the run.
    #[inline]
    pub fn consume_donations(&mut self) {
        self.buffers = &[];
    }

    /// The same, for a run that is enqueued later.
    pub fn commit(mut self) -> Arguments {
        let Arguments { device, index, list } = &mut self.arguments;
        Arguments { device: device.clone(), index: *index, list: std::mem::take(list) }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        for (argument, buffer) in self.arguments.list.drain(..).zip(self.buffers) {
            if argument.is_donated {
                buffer.restore(argument.contents);
            }
        }
    }
}

/// Dimensions of extent one make no difference to the bytes, and neither does anything about an array that has none.
#[inline]
fn check_type(given: &Array, wanted: &Array) -> std::result::Result<(), String> {
    if (given.ty == wanted.ty && given.layout == wanted.layout && given.is_packed == wanted.is_packed)
        || (given.ty.bytes() == 0 && wanted.ty.bytes() == 0)
    {
        return Ok(());
    }
    let extents = |array: &Array| array.ty.shape.iter().copied().filter(|&extent| extent != 1).collect::<Vec<_>>();
    if given.ty.dtype != wanted.ty.dtype || extents(given) != extents(wanted) {
        return Err(format!("is {}, not {}", given.ty, wanted.ty));
    }
    let order = |array: &Array| {
        let shape = &array.ty.shape;
        let layout = array.layout.clone().unwrap_or_else(|| (0..shape.len()).rev().collect());
        let rank_among_others = |dim: usize| shape[..dim].iter().filter(|&&extent| extent != 1).count();
        layout.into_iter().filter(|&dim| shape[dim] != 1).map(rank_among_others).collect::<Vec<_>>()
    };
    if order(given) != order(wanted) {
        return Err(format!("has the layout {:?}, not {:?}", order(given), order(wanted)));
    }
    Ok(())
}
