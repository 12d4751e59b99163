//! Between the host's byte for each 4-bit element, and the device's byte for two.

use super::strides::Reader;

/// The bytes of an array as the device has them.
pub struct DeviceBytes<'a> {
    pub reader: Reader<'a>,
    /// The number of its elements, if those are to be packed.
    pub packed: Option<u64>,
}

impl DeviceBytes<'_> {
    pub fn read(&self, offset: u64, into: &mut [u8]) {
        /// The pairs that are read at a time.
        const PIECE: usize = 4096;
        let Some(count) = self.packed else { return self.reader.read(offset, into) };
        for (first, bytes) in (2 * offset..).step_by(2 * PIECE).zip(into.chunks_mut(PIECE)) {
            let mut elements = [0; 2 * PIECE];
            self.reader.read(first, &mut elements[..(2 * bytes.len()).min((count - first) as usize)]);
            for (byte, [low, high]) in bytes.iter_mut().zip(elements.as_chunks().0) {
                *byte = low | high << 4;
            }
        }
    }
}

/// Gives each element its own byte, where the first half of these has them in pairs.
pub fn unpack(elements: &mut [u8]) {
    for place in (0..elements.len()).rev() {
        elements[place] = elements[place / 2] >> (place % 2 * 4) & 15;
    }
}
