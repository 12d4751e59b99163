//! Lists of devices.

use crate::error::{Result, ensure};
use crate::limits;

/// Checks that `numbers` holds each one below `count` once.
pub(crate) fn permutation(numbers: &[i64], count: u64) -> Result<Vec<u32>> {
    let mut sorted = numbers.to_vec();
    sorted.sort_unstable();
    ensure!(sorted.into_iter().eq(0..count as i64), "a list must hold each number below {count} once");
    Ok(numbers.iter().map(|&number| number as u32).collect())
}

/// The number of devices in an array of them with this shape.
pub(crate) fn device_count(shape: &[i64]) -> Result<u64> {
    limits::RANK.check(shape.len())?;
    ensure!(shape.iter().all(|&extent| extent > 0), "an array of devices has the shape {shape:?}");
    let count = shape.iter().fold(1u64, |count, &extent| count.saturating_mul(extent as u64));
    limits::DEVICES.check(count).map(|()| count)
}

/// The devices 0, 1, 2 and so on, given this shape and then transposed.
pub(crate) fn transposed_devices(shape: &[i64], order: &[i64]) -> Result<Vec<i64>> {
    let count = device_count(shape)?;
    let order = permutation(order, shape.len() as u64)?;
    let device = |mut position: i64| {
        let digit = |&dim: &u32| {
            let extent = shape[dim as usize];
            let minor = &shape[dim as usize + 1..];
            let digit = position % extent;
            position /= extent;
            digit * minor.iter().product::<i64>()
        };
        order.iter().rev().map(digit).sum()
    };
    Ok((0..count as i64).map(device).collect())
}
