//! What a wave finds in its registers when it starts.

use crate::bits::low_bits;
use crate::dispatch::Dispatch;
use crate::family::Family;
use crate::kernel::Kernel;
use crate::memory::{DISPATCH_DATA, PRIVATE_APERTURE, SHARED_APERTURE, buffer};
use crate::registers::{EXEC, FIRST_AGPR, MODE, POISON, Row, SCALARS, TTMP, ZERO};
use crate::simd::vectorized;
use crate::wave::Wave;

/// The layout of the dispatch's data: the AQL packet, the queue, and the arguments.
const QUEUE: usize = 64;
const QUEUE_APERTURES: usize = QUEUE + 0x40;
const ARGUMENTS: usize = 256;

/// The part of a wave's first state that all workgroups of a dispatch share.
pub(crate) struct Startup<'a> {
    kernel: &'a Kernel,
    /// The bytes at `DISPATCH_DATA`.
    pub data: Vec<u8>,
    scalars: [u32; SCALARS],
    work_items: u32,
    /// The rows from `v0` up, for each wave.
    ids: Vec<[Row; 3]>,
}

impl<'a> Startup<'a> {
    pub fn new(kernel: &'a Kernel, dispatch: &Dispatch) -> Self {
        let data = dispatch_data(kernel, dispatch);
        let work_items = dispatch.workgroup.iter().product();
        Self { kernel, scalars: user_sgprs(kernel, &data), data, work_items, ids: work_item_ids(kernel, dispatch) }
    }

    pub fn waves(&self) -> usize {
        self.ids.len()
    }

    pub fn start(&self, wave: &mut Wave, workgroup: [u32; 3], index: u32) {
        let Kernel { descriptor, family, entry, .. } = self.kernel;
        wave.pc = *entry;
        wave.index = index;
        wave.vgprs = descriptor.vgprs;
        wave.lanes = descriptor.lanes as usize;
        wave.all_lanes = low_bits(descriptor.lanes);
        wave.launched = low_bits(descriptor.lanes.min(self.work_items - index * descriptor.lanes));
        wave.scratch.clear();
        wave.scratch.resize(descriptor.scratch_bytes.div_ceil(4) as usize * wave.lanes, POISON);

        poison(&mut wave.rows[..descriptor.vgprs.into()]);
        poison(&mut wave.rows[FIRST_AGPR.into()..][..descriptor.agprs.into()]);
        let id_rows = if family.packs_work_item_ids() { 1 } else { descriptor.work_item_ids };
        wave.rows[..id_rows].copy_from_slice(&self.ids[index as usize][..id_rows]);

        wave.scalars[..SCALARS].copy_from_slice(&self.scalars);
        wave.set_double(EXEC, wave.launched);
        let ids = workgroup.into_iter().zip(descriptor.wants_workgroup_id);
        let info = u32::from(index == 0) << 31 | index << 20 | self.waves() as u32;
        let system = ids.chain([(info, descriptor.wants_workgroup_info), (0, descriptor.wants_scratch_offset)]);
        for (slot, (value, _)) in wave.scalars[descriptor.user_sgpr_count..].iter_mut().zip(system.filter(|s| s.1)) {
            *slot = value;
        }
        if *family == Family::Gfx12 {
            wave.set_word(TTMP + 7, workgroup[1] & 0xffff | workgroup[2] << 16);
            wave.set_word(TTMP + 8, index << 25);
            wave.set_word(TTMP + 9, workgroup[0]);
        }
    }
}

vectorized! {
    fn poison(rows: &mut [Row]) {
        rows.as_flattened_mut().fill(POISON);
    }
}

fn dispatch_data(kernel: &Kernel, dispatch: &Dispatch) -> Vec<u8> {
    // A compiler may round its last load of arguments up, as the segment is padded.
    let mut data = vec![0; ARGUMENTS + dispatch.arguments.len().next_multiple_of(64) + 64];
    let mut put = |offset: usize, bytes: &[u8]| data[offset..][..bytes.len()].copy_from_slice(bytes);
    const KERNEL_DISPATCH: u16 = 2;
    put(0, &KERNEL_DISPATCH.to_le_bytes());
    put(2, &3u16.to_le_bytes());
    for (axis, (size, count)) in dispatch.workgroup.into_iter().zip(dispatch.grid).enumerate() {
        put(4 + 2 * axis, &(size as u16).to_le_bytes());
        put(12 + 4 * axis, &size.wrapping_mul(count).to_le_bytes());
    }
    put(24, &kernel.scratch_bytes().to_le_bytes());
    put(28, &(kernel.static_lds_bytes() + dispatch.dynamic_lds_bytes).to_le_bytes());
    put(40, &(DISPATCH_DATA + ARGUMENTS as u64).to_le_bytes());
    put(QUEUE_APERTURES, &(SHARED_APERTURE >> 32 | PRIVATE_APERTURE).to_le_bytes());
    put(ARGUMENTS, dispatch.arguments);
    data
}

fn user_sgprs(kernel: &Kernel, data: &[u8]) -> [u32; SCALARS] {
    let descriptor = &kernel.descriptor;
    let pointer = |offset: usize| [offset as u32, (DISPATCH_DATA >> 32) as u32];
    let dispatch_id = [0, 0];
    let flat_scratch = [0, 0];
    let kinds: [&[u32]; 7] = [
        &buffer::scratch_resource(),
        &pointer(0),
        &pointer(QUEUE),
        &pointer(ARGUMENTS),
        &dispatch_id,
        &flat_scratch,
        &[descriptor.scratch_bytes],
    ];
    let wanted = kinds.into_iter().enumerate().filter(|(kind, _)| descriptor.user_sgpr_kinds >> kind & 1 == 1);
    let arguments = data[ARGUMENTS..].as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
    let preloaded = arguments.skip(descriptor.preloaded.start).take(descriptor.preloaded.len());
    let mut scalars = [POISON; SCALARS];
    scalars[usize::from(MODE)] = descriptor.mode;
    scalars[usize::from(ZERO)] = 0;
    for (slot, value) in scalars.iter_mut().zip(wanted.flat_map(|(_, words)| words).copied().chain(preloaded)) {
        *slot = value;
    }
    scalars
}

fn work_item_ids(kernel: &Kernel, dispatch: &Dispatch) -> Vec<[Row; 3]> {
    let [width, height, depth] = dispatch.workgroup;
    let lanes = kernel.descriptor.lanes as usize;
    let mut waves = vec![[[POISON; 64]; 3]; ((width * height * depth) as usize).div_ceil(lanes)];
    let packed = kernel.family.packs_work_item_ids().then(|| low_bits(10 * kernel.descriptor.work_item_ids as u32));
    let (mut wave, mut lane) = (0, 0);
    for z in 0..depth {
        for y in 0..height {
            for x in 0..width {
                let rows = &mut waves[wave];
                rows[0][lane] = packed.map_or(x, |wanted| (x | y << 10 | z << 20) & wanted as u32);
                rows[1][lane] = y;
                rows[2][lane] = z;
                (wave, lane) = if lane + 1 == lanes { (wave + 1, 0) } else { (wave, lane + 1) };
            }
        }
    }
    waves
}
