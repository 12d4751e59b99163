//! Several processes as one machine.
//!
//! The frontend lends us a key-value [`Store`] that all processes share. Through it they list their devices, choose a
//! transport and tell each other of failures; no array passes through it. The devices of a program have a [`Link`], over
//! which each run is a [`Session`].

mod coordinator;
mod device_put;
mod link;
mod placement;
mod rccl;
mod session;
mod settings;
mod setup;
mod transport;
mod ucx;
mod wait;

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use target::DeviceTarget;

use self::coordinator::Coordinator;
pub use self::coordinator::Store;
use self::link::Link;
pub use self::placement::Placement;
pub(crate) use self::session::Session;
use self::settings::Settings;
pub(crate) use self::transport::{Flight, Message, Part};
pub(crate) use self::wait::Progress;
use crate::error::require;
use crate::{Device, Error, Result, Runtime};

/// How a process joins the others.
pub struct Membership {
    pub process: u32,
    pub processes: u32,
    /// The number of its part of the network, if the user has given one. Otherwise each host is a part.
    pub partition: Option<i64>,
    /// All processes must have the same.
    pub version: String,
    pub store: Arc<dyn Store>,
}

/// A GPU of any process. Its ID is its position in [`Cluster::devices`].
#[derive(Clone)]
pub struct GlobalDevice {
    pub process: u32,
    pub partition: i64,
    pub name: String,
    pub target: DeviceTarget,
    pub multiprocessors: u32,
    /// Present if it is of this process.
    pub local: Option<Device>,
}

/// What a process tells the others at the start.
#[derive(Serialize, Deserialize)]
struct Card {
    host: String,
    partition: Option<i64>,
    devices: Vec<DeviceCard>,
}

#[derive(Serialize, Deserialize)]
struct DeviceCard {
    name: String,
    target: String,
    compute_units: u32,
    multiprocessors: u32,
}

pub struct Cluster {
    shared: Arc<Shared>,
    /// By the sorted IDs of their devices.
    links: Mutex<HashMap<Vec<u32>, Arc<Link>>>,
}

/// What all links have in common.
struct Shared {
    coordinator: Coordinator,
    settings: Settings,
    hip: &'static hip::Library,
    devices: Vec<GlobalDevice>,
    worker: OnceLock<Result<Arc<::transport::ucx::Worker>>>,
}

impl Cluster {
    /// Waits for all processes, and lists their devices. If this process has failed to start, it tells them and returns.
    pub fn join(membership: Membership, runtime: std::result::Result<&Runtime, Error>) -> Result<Self> {
        let Membership { process, processes, partition, version, store } = membership;
        require!(process < processes, "there is no process {process} among {processes}");
        let settings = Settings::from_environment();
        let timeout = settings.as_ref().map_or(Settings::DEFAULT_TIMEOUT, |settings| settings.timeout);
        let coordinator = Coordinator::new(store, process, timeout);
        let everyone = Vec::from_iter(0..processes);
        let (runtime, settings) = runtime.and_then(|runtime| Ok((runtime, settings?))).inspect_err(|why| {
            coordinator.withdraw("start", &everyone, &format!("process {process} failed to start: {why}"));
        })?;

        // The version stands apart from the card, so that every release can read it.
        let card = coordinator::encode(&Card::new(runtime, partition));
        let cards = coordinator.gather("start", &everyone, &(&version, card), "start")?;
        let mut hosts = Vec::new();
        let mut devices = Vec::new();
        for (owner, (their_version, card)) in (0..).zip::<Vec<(String, Vec<u8>)>>(cards) {
            if their_version != version {
                return Err(Error::Peer(format!(
                    "process {owner} has {their_version}, and process {process} has {version}; all must have the same"
                )));
            }
            let card: Card = coordinator::decode(&card)?;
            let host = hosts.iter().position(|host| *host == card.host).unwrap_or(hosts.len());
            if host == hosts.len() {
                hosts.push(card.host);
            }
            for (position, device) in card.devices.into_iter().enumerate() {
                let id = device.target.parse().map_err(|why| Error::Peer(format!("in process {owner}, {why}")))?;
                devices.push(GlobalDevice {
                    process: owner,
                    partition: card.partition.unwrap_or(host as i64),
                    name: device.name,
                    target: DeviceTarget { id, compute_units: Some(device.compute_units) },
                    multiprocessors: device.multiprocessors,
                    local: runtime.devices().get(position).filter(|_| owner == process).cloned(),
                });
            }
        }
        let shared = Shared { coordinator, settings, hip: runtime.library(), devices, worker: OnceLock::new() };
        Ok(Self { shared: Arc::new(shared), links: Mutex::default() })
    }

    pub fn process(&self) -> u32 {
        self.shared.coordinator.process()
    }

    /// In the order of their processes.
    pub fn devices(&self) -> &[GlobalDevice] {
        &self.shared.devices
    }

    /// Takes the frontend's word that a process has died. Whatever waits for it then fails.
    pub fn report_death(&self, process: u32, why: &str) {
        self.shared.coordinator.report_death(process, why);
    }

    fn device(&self, id: u32) -> Result<&GlobalDevice> {
        self.devices().get(id as usize).ok_or_else(|| Error::InvalidArgument(format!("there is no device {id}")))
    }

    fn link(&self, ids: &[u32]) -> Arc<Link> {
        let mut ids = ids.to_vec();
        ids.sort_unstable();
        let mut links = self.links.lock();
        Arc::clone(links.entry(ids).or_insert_with_key(|ids| Arc::new(Link::new(&self.shared, ids.clone()))))
    }
}

impl Card {
    fn new(runtime: &Runtime, partition: Option<i64>) -> Self {
        let describe = |device: &Device| DeviceCard {
            name: device.properties().name.clone(),
            target: device.target().to_string(),
            compute_units: device.compute_units(),
            multiprocessors: device.properties().multiprocessors,
        };
        let host = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        Self { host, partition, devices: runtime.devices().iter().map(describe).collect() }
    }
}

/// A hash that is the same in every process.
pub(crate) fn hash(value: &impl Hash) -> u64 {
    let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// `process 1`, or `processes 1, 2`.
fn name_processes(processes: &[u32]) -> String {
    let list = Vec::from_iter(processes.iter().map(u32::to_string)).join(", ");
    format!("process{} {list}", if processes.len() == 1 { "" } else { "es" })
}
