//! Starting, choosing a device, and peer access.

use super::{Out, export};
use crate::config;
use crate::error::{Result, ensure};
use crate::machine::machine;

fn version() -> Result<i32> {
    let release = machine().map(|machine| machine.release).or_else(|_| config::release())?;
    Ok(release.packed())
}

export! {
    fn hipInit(flags: u32) {
        ensure!(flags == 0, InvalidValue, "the flags must be 0");
        machine().map(drop)
    }

    fn hipRuntimeGetVersion(result: Out<i32>) {
        result.create(version)
    }

    fn hipDriverGetVersion(result: Out<i32>) {
        result.create(version)
    }

    fn hipGetDeviceCount(count: Out<i32>) {
        let machine = machine();
        count.set(machine.as_ref().map_or(0, |machine| machine.devices.len() as i32))?;
        machine.map(drop)
    }

    fn hipDeviceGet(device: Out<i32>, ordinal: i32) {
        device.set(machine()?.listed(ordinal)?.ordinal as i32)
    }

    fn hipGetDevice(ordinal: Out<i32>) {
        ordinal.set(machine()?.current_ordinal())
    }

    fn hipSetDevice(ordinal: i32) {
        machine()?.set_current(ordinal)
    }

    fn hipDeviceSynchronize() {
        machine()?.current()?.synchronize()
    }

    fn hipDeviceReset() {
        machine()?.reset()
    }

    fn hipDeviceCanAccessPeer(can: Out<i32>, ordinal: i32, peer: i32) {
        let machine = machine()?;
        can.set(machine.device(ordinal)?.is_linked_to(machine.device(peer)?).into())
    }

    fn hipDeviceEnablePeerAccess(peer: i32, flags: u32) {
        ensure!(flags == 0, InvalidValue, "the flags must be 0");
        let machine = machine()?;
        machine.current()?.enable_peer(machine.device(peer)?)
    }

    fn hipDeviceDisablePeerAccess(peer: i32) {
        let machine = machine()?;
        machine.current()?.disable_peer(machine.device(peer)?)
    }
}
