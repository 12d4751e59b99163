//! The transport whose kernels move device memory themselves, and that has collectives of its own.

use std::collections::HashMap;
use std::sync::Arc;

use executable::{DType, Exchange};
use parking_lot::Mutex;
use transport::rccl::{self, Communicator, Element, Operation, UniqueId};

use super::link::Link;
use super::transport::{Announcement, Flight, Header, Message, Part, Transport};
use super::wait::{Progress, Wait};
use crate::fence::Fence;
use crate::memory::Staging;
use crate::profiler::Route;
use crate::queue::StreamKind;
use crate::{Device, Error, Result};

const HEADER_BYTES: u64 = size_of::<Header>() as u64;

pub struct Rccl {
    library: &'static rccl::Rccl,
    /// By the IDs of their devices, in the order of their ranks. That of all the link's devices carries the messages.
    communicators: Mutex<HashMap<Vec<u32>, Arc<Communicator>>>,
    /// On each device of this process, room for the headers of all ranks and then for its own. It is not from the pool,
    /// whose blocks are free only in the order of the compute queue.
    mailboxes: Vec<(Device, hip::Memory)>,
}

impl Rccl {
    pub fn new(link: &Link, library: &'static rccl::Rccl) -> Result<Self> {
        let size = (link.ids().len() as u64 + 1) * HEADER_BYTES;
        let mailbox = |device: &Device| Ok((device.clone(), hip::Memory::new(device.hip(), hip::Space::Device, size)?));
        let mailboxes = link.local_devices().map(mailbox).collect::<Result<_>>()?;
        Ok(Self { library, communicators: Mutex::default(), mailboxes })
    }

    /// Makes the communicator of these devices.
    pub fn connect(&self, link: &Link, ids: &[u32], unique: &[u8], wait: &mut Wait) -> Result<Arc<Communicator>> {
        let unique = UniqueId::try_from(unique).map_err(|_| Error::Internal("RCCL's ID has the wrong size".into()))?;
        let local = |(rank, &id): (usize, &u32)| Some((link.local_device(id)?.hip(), rank));
        let ranks = Vec::from_iter(ids.iter().enumerate().filter_map(local));
        let communicator = Arc::new(Communicator::start(self.library, &unique, ids.len(), &ranks)?);
        self.communicators.lock().insert(ids.to_vec(), Arc::clone(&communicator));
        settle(&communicator, wait)?;
        Ok(communicator)
    }

    fn communicator(&self, link: &Link, ids: &[u32], wait: &mut Wait) -> Result<Arc<Communicator>> {
        if let Some(known) = self.communicators.lock().get(ids) {
            return Ok(Arc::clone(known));
        }
        let coordinator = &link.shared().coordinator;
        let processes = link.processes_of(ids);
        let own = if processes[0] == coordinator.process() { self.library.unique_id()?.to_vec() } else { Vec::new() };
        let topic = link.key(&format!("group-{:x}", super::hash(&ids)));
        let unique: Vec<Vec<u8>> = coordinator.gather(&topic, &processes, &own, "reach a collective")?;
        self.connect(link, ids, &unique[0], wait)
    }

    fn enqueue(
        &self,
        link: &Link,
        ids: &[u32],
        operations: &[(&Device, Operation)],
        wait: &mut Wait,
    ) -> Result<Kernels> {
        // Peers that have given up on this process may have left it bytes that mean nothing.
        wait.check()?;
        let communicator = self.communicator(link, ids, wait)?;
        let mut devices = Vec::from_iter(operations.iter().map(|&(device, _)| device));
        devices.sort_by_key(|device| device.id());
        devices.dedup();
        let tick = |device: &&Device| Fence::submit(device.collective_queue(), device.collective_queue().end());
        let before = Vec::from_iter(devices.iter().map(tick));
        let on_stream = |&(device, operation): &(_, _)| Ok((Device::collective_queue(device).stream()?, operation));
        communicator.enqueue(&operations.iter().map(on_stream).collect::<Result<Vec<_>>>()?)?;
        settle(&communicator, wait)?;
        Ok(Kernels { communicator, spans: before.into_iter().zip(devices.iter().map(tick)).collect() })
    }
}

/// Waits until the communicator's last call has taken effect.
fn settle(communicator: &Communicator, wait: &mut Wait) -> Result<()> {
    wait.until(|| Ok(if communicator.is_ready()? { Progress::Done } else { Progress::Peers }))
}

/// `F16` is missing, because RCCL would keep partial sums in it, and those can overflow where the total does not.
fn element(dtype: DType) -> Option<Element> {
    Some(match dtype {
        DType::I8 => Element::I8,
        DType::U8 => Element::U8,
        DType::I32 => Element::I32,
        DType::U32 => Element::U32,
        DType::I64 => Element::I64,
        DType::U64 => Element::U64,
        DType::BF16 => Element::BF16,
        DType::F32 => Element::F32,
        DType::F64 => Element::F64,
        _ => return None,
    })
}

impl Transport for Rccl {
    fn is_host_driven(&self) -> bool {
        false
    }

    fn announce(&self, link: &Link, _: u64, header: &Header, wait: &mut Wait) -> Result<Box<dyn Announcement>> {
        let size = link.ids().len() as u64 * HEADER_BYTES;
        let mut operations = Vec::new();
        for (device, mailbox) in &self.mailboxes {
            let from = mailbox.address().offset(size);
            let mut staging = Staging::new(device.collective_staging(), HEADER_BYTES)?;
            staging.bytes().copy_from_slice(header);
            device.copy_on(StreamKind::Collective, from, staging.address(), HEADER_BYTES, Route::Upload)?;
            device.collective_queue().submit(device.collective_queue().end());
            operations.push((device, Operation::AllGather { from, to: mailbox.address(), bytes: HEADER_BYTES }));
        }
        let kernels = self.enqueue(link, link.ids(), &operations, wait)?;

        let (device, mailbox) = &self.mailboxes[0];
        let inbox = Staging::new(device.collective_staging(), size)?;
        let begun = device.collective_queue().end();
        device.copy_on(StreamKind::Collective, inbox.address(), mailbox.address(), size, Route::Download)?;
        let arrived = Fence::submit(device.collective_queue(), begun);
        let first_rank = |&process: &u32| link.ids().partition_point(|&id| link.process_of(id) < process);
        Ok(Box::new(Headers { kernels, inbox, arrived, ranks: link.processes().iter().map(first_rank).collect() }))
    }

    fn transfer(
        &self,
        link: &Link,
        sends: &[Message],
        receives: &[Message],
        wait: &mut Wait,
    ) -> Result<Box<dyn Flight>> {
        let rank = |message: &Message| link.ids().partition_point(|&id| id < message.peer);
        let mut operations = Vec::new();
        for each in sends {
            operations.push((&each.device, Operation::Send { from: each.address, bytes: each.size, peer: rank(each) }));
        }
        for each in receives {
            operations
                .push((&each.device, Operation::Receive { to: each.address, bytes: each.size, peer: rank(each) }));
        }
        Ok(Box::new(self.enqueue(link, link.ids(), &operations, wait)?))
    }

    fn collective(
        &self,
        link: &Link,
        exchange: &Exchange,
        ids: &[u32],
        size: u64,
        parts: &[Part],
        wait: &mut Wait,
    ) -> Result<Option<Box<dyn Flight>>> {
        let operation = |&Part { from, to, .. }: &Part| match *exchange {
            Exchange::AllGather { .. } => Some(Operation::AllGather { from, to, bytes: size }),
            Exchange::AllReduce { dtype, .. } => {
                element(dtype).map(|element| Operation::AllReduce { from, to, count: size / dtype.bytes(), element })
            }
            Exchange::ReduceScatter { dtype, .. } => element(dtype).map(|element| Operation::ReduceScatter {
                from,
                to,
                count: size / dtype.bytes() / ids.len() as u64,
                element,
            }),
            _ => None,
        };
        match parts.iter().map(|part| Some((&part.device, operation(part)?))).collect::<Option<Vec<_>>>() {
            Some(operations) => Ok(Some(Box::new(self.enqueue(link, ids, &operations, wait)?))),
            None => Ok(None),
        }
    }

    fn abort(&self) {
        let communicators = Vec::from_iter(self.communicators.lock().values().cloned());
        Communicator::abort(communicators.iter().map(Arc::as_ref));
    }
}

/// RCCL's kernels on the collective queues.
#[derive(Clone)]
struct Kernels {
    communicator: Arc<Communicator>,
    /// For each device, the work before them and the work up to their end.
    spans: Vec<(Fence, Fence)>,
}

impl Flight for Kernels {
    fn poll(&mut self) -> Result<Progress> {
        self.communicator.is_ready()?;
        let mut progress = Progress::Done;
        for (before, after) in &self.spans {
            if after.poll().transpose()?.is_none() {
                progress = progress.max(if before.poll().is_some() { Progress::Peers } else { Progress::Device });
            }
        }
        Ok(progress)
    }
}

struct Headers {
    kernels: Kernels,
    inbox: Staging,
    arrived: Fence,
    /// The rank of a device of each process.
    ranks: Vec<usize>,
}

impl Flight for Headers {
    fn poll(&mut self) -> Result<Progress> {
        Ok(match self.kernels.poll()? {
            Progress::Done if self.arrived.poll().transpose()?.is_none() => Progress::Device,
            progress => progress,
        })
    }
}

impl Announcement for Headers {
    fn headers(&mut self) -> Vec<Header> {
        let headers = self.inbox.bytes().as_chunks().0;
        self.ranks.iter().map(|&rank| headers[rank]).collect()
    }

    fn on_devices(&self) -> Option<Box<dyn Flight>> {
        Some(Box::new(self.kernels.clone()))
    }
}
