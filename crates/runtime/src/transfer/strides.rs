//! Reading an array in the host's memory in another order.

use std::ops::Range;

use executable::{Array, TensorType, is_permutation};
use smallvec::SmallVec;

use crate::error::require;
use crate::{Error, Result};

/// An array in the host's memory.
#[derive(Clone, Copy)]
pub struct HostArray<'a> {
    /// The bytes that [`host_span`] names.
    pub bytes: &'a [u8],
    /// The step in bytes along each dimension, which may be zero or negative. `None` is dense and row-major.
    pub strides: Option<&'a [i64]>,
}

/// The bytes that an array with these strides lies in, counted from its first element.
pub fn host_span(ty: &TensorType, strides: Option<&[i64]>) -> Result<Range<isize>> {
    let size = bytes_of(ty)?;
    let Some(strides) = strides.filter(|_| size > 0) else { return Ok(0..size as isize) };
    require!(strides.len() == ty.rank(), "an array of {ty} cannot have the strides {strides:?}");
    let mut start = 0;
    let mut end = i128::from(ty.dtype.bytes());
    for (&extent, &stride) in ty.shape.iter().zip(strides) {
        let reach = i128::from(extent - 1) * i128::from(stride);
        *(if reach < 0 { &mut start } else { &mut end }) += reach;
        require!(end - start <= isize::MAX as i128, "the strides {strides:?} are too large for an array of {ty}");
    }
    Ok(start as isize..end as isize)
}

fn bytes_of(ty: &TensorType) -> Result<u64> {
    let grow = |size: u64, &extent: &u64| size.checked_mul(extent.max(1)).filter(|&size| size <= isize::MAX as u64);
    let fits = ty.shape.iter().try_fold(ty.dtype.bytes().max(1), grow);
    fits.map(|_| ty.bytes()).ok_or_else(|| Error::InvalidArgument(format!("an array of {ty} is too large")))
}

/// The size of an array that a frontend describes, if the description makes sense.
pub fn checked_bytes(array: &Array) -> Result<u64> {
    minor_to_major(&array.ty, array.layout.as_deref())?;
    bytes_of(&array.ty).map(|_| array.bytes())
}

fn minor_to_major(ty: &TensorType, layout: Option<&[usize]>) -> Result<SmallVec<[usize; 4]>> {
    let Some(layout) = layout else { return Ok((0..ty.rank()).rev().collect()) };
    require!(is_permutation(layout, ty.rank()), "{layout:?} is not a layout for an array of {ty}");
    Ok(layout.into())
}

/// The strides of a dense array.
pub fn dense_strides(ty: &TensorType, layout: Option<&[usize]>) -> Result<SmallVec<[i64; 4]>> {
    let mut strides = SmallVec::from_elem(0, ty.rank());
    let mut stride = ty.dtype.bytes();
    for dim in minor_to_major(ty, layout)? {
        strides[dim] = stride as i64;
        stride *= ty.shape[dim];
    }
    Ok(strides)
}

#[derive(Clone, Copy)]
struct Axis {
    extent: usize,
    stride: isize,
}

/// Yields the bytes of a host array in the order of a dense layout.
pub struct Reader<'a> {
    bytes: &'a [u8],
    /// Where the first element is.
    origin: isize,
    element: usize,
    /// Minor to major, with those that follow on from one another merged. There is at least one.
    axes: SmallVec<[Axis; 4]>,
    /// The bits of each byte that belong to the value.
    mask: u8,
}

impl<'a> Reader<'a> {
    pub fn new(ty: &TensorType, from: HostArray<'a>, layout: Option<&[usize]>) -> Result<Self> {
        let span = host_span(ty, from.strides)?;
        require!(from.bytes.len() == span.len(), "{} bytes are not an array of {ty}", from.bytes.len());
        let dense = dense_strides(ty, None)?;
        let strides = from.strides.filter(|_| !span.is_empty()).unwrap_or(&dense);

        let element = ty.dtype.bytes() as usize;
        let mut axes = SmallVec::<[Axis; 4]>::new();
        for dim in minor_to_major(ty, layout)?.into_iter().filter(|&dim| ty.shape[dim] != 1) {
            let axis = Axis { extent: ty.shape[dim] as usize, stride: strides[dim] as isize };
            match axes.last_mut() {
                Some(last) if last.stride.checked_mul(last.extent as isize) == Some(axis.stride) => {
                    last.extent *= axis.extent;
                }
                _ => axes.push(axis),
            }
        }
        if axes.is_empty() {
            axes.push(Axis { extent: 1, stride: element as isize });
        }
        // Frontends may extend the sign of a narrow integer, where kernels expect zeros.
        let mask = if (2..8).contains(&ty.dtype.bits()) { (1 << ty.dtype.bits()) - 1 } else { u8::MAX };
        Ok(Self { bytes: from.bytes, origin: -span.start, element, axes, mask })
    }

    /// Fills `into` with the dense array's bytes from `offset` on. Both hold whole elements.
    pub fn read(&self, offset: u64, into: &mut [u8]) {
        let inner = self.axes[0];
        let mut done = 0;
        while done < into.len() {
            let position = (offset as usize + done) / self.element;
            let run = ((inner.extent - position % inner.extent) * self.element).min(into.len() - done);
            let start = self.locate(position);
            let row = &mut into[done..done + run];
            match self.element {
                size if inner.stride == size as isize => row.copy_from_slice(&self.bytes[start..start + run]),
                1 => self.gather::<1>(start, row),
                2 => self.gather::<2>(start, row),
                4 => self.gather::<4>(start, row),
                8 => self.gather::<8>(start, row),
                _ => self.gather::<16>(start, row),
            }
            done += run;
        }
        if self.mask != u8::MAX {
            for byte in into.iter_mut() {
                *byte &= self.mask;
            }
        }
    }

    fn locate(&self, mut position: usize) -> usize {
        let mut place = self.origin;
        for axis in &self.axes {
            place += (position % axis.extent) as isize * axis.stride;
            position /= axis.extent;
        }
        place as usize
    }

    fn gather<const SIZE: usize>(&self, start: usize, row: &mut [u8]) {
        for (index, element) in row.as_chunks_mut::<SIZE>().0.iter_mut().enumerate() {
            let place = start.wrapping_add_signed(index as isize * self.axes[0].stride);
            element.copy_from_slice(&self.bytes[place..place + SIZE]);
        }
    }
}

#[cfg(test)]
mod tests {
    use executable::DType;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_strides_are_read_in_any_layout_in_pieces(
            dtype in prop::sample::select(vec![DType::U8, DType::F16, DType::F32, DType::F64]),
            axes in prop::collection::vec((1..4u64, -4..5i64), 3),
            layout in Just(vec![0, 1, 2]).prop_shuffle(),
            piece in 1..9usize,
        ) {
            let element = dtype.bytes() as usize;
            let (shape, strides): (Vec<_>, Vec<_>) = axes.iter().map(|&(n, step)| (n, step * element as i64)).unzip();
            let ty = TensorType::new(dtype, &shape);
            let span = host_span(&ty, Some(&strides)).unwrap();
            let bytes: Vec<u8> = (0..span.len()).map(|byte| byte as u8).collect();

            let mut expected = Vec::new();
            for mut position in 0..ty.elements() {
                let mut place = -span.start as i64;
                for &dim in &layout {
                    place += (position % shape[dim]) as i64 * strides[dim];
                    position /= shape[dim];
                }
                expected.extend_from_slice(&bytes[place as usize..][..element]);
            }

            let reader = Reader::new(&ty, HostArray { bytes: &bytes, strides: Some(&strides) }, Some(&layout)).unwrap();
            let mut actual = vec![0; expected.len()];
            for (index, into) in actual.chunks_mut(piece * element).enumerate() {
                reader.read((index * piece * element) as u64, into);
            }
            prop_assert_eq!(actual, expected);
        }
    }

    #[test]
    fn an_extended_sign_is_cut_off() {
        let from = HostArray { bytes: &[-3i8 as u8, 5], strides: None };
        let mut into = [0; 2];
        Reader::new(&TensorType::new(DType::I4, &[2]), from, None).unwrap().read(0, &mut into);
        assert_eq!(into, [0xd, 5]);
    }

    #[test]
    fn sizes_beyond_the_address_space_are_refused() {
        assert!(host_span(&TensorType::new(DType::F32, &[1 << 31, 1 << 31]), None).is_err());
        assert!(host_span(&TensorType::new(DType::F32, &[3]), Some(&[i64::MIN])).is_err());
    }
}
