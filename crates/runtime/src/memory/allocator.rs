//! A caching allocator in the order of one queue.
//!
//! Only the queue touches device memory, so a freed block is handed out again at once. The host touches pinned memory
//! too, so a freed block of that usually *cools* until the queue has passed its last use.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use executable::MemoryKind;
use hip::process::{self, delay_exit};
use hip::{Address, Space};
use parking_lot::{Mutex, MutexGuard};

use super::Policy;
use super::pool::{Block, Packing, Pool};
use crate::error::Bytes;
use crate::queue::Queue;
use crate::{Error, Result, background};

/// Where memory is the system's, a segment goes back after this many sweeps without use: a little over a second.
const IDLE_SWEEPS: u32 = 6;
const SWEEP_INTERVAL: Duration = Duration::from_millis(200);

/// How much pinned memory may cool before the host waits for it instead of pinning more.
const MAX_COOLING: u64 = 64 << 20;

/// How often an allocation that fails empties the cache, which other threads may fill again meanwhile.
const MAX_FLUSHES: usize = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryStats {
    pub bytes_in_use: u64,
    pub peak_bytes_in_use: u64,
    pub allocations: u64,
    pub largest_allocation: u64,
    pub limit: u64,
    /// What is held from HIP, whether in use or cached.
    pub pool_bytes: u64,
    pub peak_pool_bytes: u64,
}

pub struct Allocator {
    queue: Arc<Queue>,
    /// The queue of the device's kernels, which may be `queue` itself.
    compute_queue: Arc<Queue>,
    policy: Policy,
    state: Mutex<State>,
    /// Held while HIP allocates, which is slow and must not hold up the users of the cache.
    growing: Mutex<()>,
    /// Held while HIP frees, which waits for the whole device. Only an allocation that has found no room waits for it.
    releasing: Mutex<()>,
}

struct State {
    pool: Pool<hip::Memory>,
    stats: MemoryStats,
    /// Blocks with the ticks of their last uses, in the order of those.
    cooling: VecDeque<(u64, Block)>,
    cooling_bytes: u64,
    /// What has left the pool, and HIP has not freed yet.
    releasing_bytes: u64,
    has_sweeper: bool,
}

impl Allocator {
    pub fn new(queue: &Arc<Queue>, compute_queue: &Arc<Queue>, policy: Policy) -> Arc<Self> {
        let state = State {
            pool: Pool::new(policy.packing),
            stats: MemoryStats { limit: policy.limit, ..Default::default() },
            cooling: VecDeque::new(),
            cooling_bytes: 0,
            releasing_bytes: 0,
            has_sweeper: false,
        };
        Arc::new(Self {
            queue: Arc::clone(queue),
            compute_queue: Arc::clone(compute_queue),
            policy,
            state: Mutex::new(state),
            growing: Mutex::new(()),
            releasing: Mutex::new(()),
        })
    }

    /// Takes all that the limit allows now, to serve every request from. Nothing has been allocated yet.
    pub fn preallocate(&self) -> Result<()> {
        let first = self.policy.limit.min(self.policy.max_segment);
        let mut arena = Pool::new(Packing::Arena);
        for size in [first, self.policy.limit - first] {
            if size > 0 {
                arena.add(hip::Memory::new(self.queue.device(), self.policy.space, size)?, size, size);
            }
        }
        self.state.lock().pool = arena;
        Ok(())
    }

    pub fn stats(&self) -> MemoryStats {
        if process::check().is_err() {
            return MemoryStats { limit: self.policy.limit, ..Default::default() };
        }
        let State { pool, stats, .. } = &*self.state.lock();
        MemoryStats { pool_bytes: pool.held(), peak_pool_bytes: stats.peak_pool_bytes.max(pool.held()), ..*stats }
    }

    pub fn allocate(self: &Arc<Self>, size: u64) -> Result<Allocation> {
        if size == 0 {
            return Ok(Allocation::default());
        }
        process::check()?;
        let cached = self.take(&mut self.state.lock(), size);
        cached.map_or_else(|| self.grow(size), Ok)
    }

    /// For an array that the host is about to send. The host would stall if a large one got memory that pending work
    /// still uses, so such arrays take turns in two blocks where there is room for both.
    pub fn exchange_for_upload(self: &Arc<Self>, first: Allocation, size: u64) -> Allocation {
        if size <= MAX_COOLING {
            return first;
        }
        self.queue.poll();
        if first.previous_use <= self.queue.completed() || self.would_leave_no_headroom(size) {
            return first;
        }
        let Ok(Some(second)) = self.take_or_add(size, false) else { return first };
        let (sooner, later) = if second.previous_use < first.previous_use { (second, first) } else { (first, second) };
        later.free_unused();
        sooner
    }

    /// The size of the largest block that there is room for. What lies between blocks that share a segment is free too,
    /// but serves only others as small.
    pub fn usable_bytes(&self) -> u64 {
        let unallocated = match self.policy.space {
            Space::Device => self.queue.device().free_bytes().unwrap_or(u64::MAX),
            Space::Pinned => u64::MAX,
        };
        let pool = &self.state.lock().pool;
        (unallocated.min(self.policy.limit - pool.held()) + pool.returnable()).max(pool.largest_hole())
    }

    fn take(self: &Arc<Self>, state: &mut State, size: u64) -> Option<Allocation> {
        state.reclaim(&self.queue);
        let State { pool, stats, .. } = state;
        let block = pool.take(pool.block_size(size))?;
        stats.allocations += 1;
        stats.bytes_in_use += block.size;
        stats.peak_bytes_in_use = stats.peak_bytes_in_use.max(stats.bytes_in_use);
        stats.largest_allocation = stats.largest_allocation.max(block.size);
        let address = pool.storage(block).address().offset(block.offset);
        let previous_use = pool.last_use(block);
        Some(Allocation { address, previous_use, owner: Some((Arc::clone(self), block)) })
    }

    #[cold]
    fn grow(self: &Arc<Self>, size: u64) -> Result<Allocation> {
        self.cool_down_to(MAX_COOLING)?;
        let has_idle = self.state.lock().pool.returnable() > 0;
        if !(has_idle && self.would_leave_no_headroom(size))
            && let Some(found) = self.take_or_add(size, false)?
        {
            return Ok(found);
        }
        for _ in 0..MAX_FLUSHES {
            self.cool_down_to(0)?;
            self.release(Pool::drain);
            for tightly in [false, true] {
                if let Some(found) = self.take_or_add(size, tightly)? {
                    return Ok(found);
                }
            }
            let state = self.state.lock();
            if state.pool.returnable() + state.releasing_bytes == 0 {
                break;
            }
        }
        Err(self.exhausted(size))
    }

    fn would_leave_no_headroom(&self, size: u64) -> bool {
        let headroom = self.policy.headroom;
        headroom > 0 && self.queue.device().free_bytes().is_ok_and(|free| free.saturating_sub(size) < headroom)
    }

    /// Gives HIP the segments that `remove` takes from the pool. Those of earlier calls are back by then too.
    fn release(&self, remove: impl FnOnce(&mut Pool<hip::Memory>) -> Vec<hip::Memory>) {
        let _releasing = self.releasing.lock();
        let mut state = self.state.lock();
        state.reclaim(&self.queue);
        let held = state.pool.held();
        let segments = remove(&mut state.pool);
        state.releasing_bytes = held - state.pool.held();
        MutexGuard::unlocked(&mut state, || drop(segments));
        state.releasing_bytes = 0;
    }

    /// `None` if there is no room for a new segment, which is `tightly` no larger than the block.
    fn take_or_add(self: &Arc<Self>, size: u64, tightly: bool) -> Result<Option<Allocation>> {
        let _growing = self.growing.lock();
        let mut state = self.state.lock();
        if let Some(found) = self.take(&mut state, size) {
            return Ok(Some(found));
        }
        let block_size = state.pool.block_size(size);
        let segment_size = if tightly { block_size } else { state.pool.segment_size(block_size) };
        if segment_size > self.policy.limit - state.pool.held() - state.releasing_bytes {
            return Ok(None);
        }
        drop(state);
        let memory = match hip::Memory::new(self.queue.device(), self.policy.space, segment_size) {
            Err(error) if error.is_out_of_memory() => return Ok(None),
            memory => memory?,
        };
        let state = &mut *self.state.lock();
        state.pool.add(memory, segment_size, block_size);
        state.stats.peak_pool_bytes = state.stats.peak_pool_bytes.max(state.pool.held());
        Ok(self.take(state, size))
    }

    /// Waits until no more than this many bytes are cooling.
    fn cool_down_to(&self, bytes: u64) -> Result<()> {
        let mut polled = false;
        loop {
            let mut state = self.state.lock();
            state.reclaim(&self.queue);
            let Some(&(tick, _)) = state.cooling.front() else { return Ok(()) };
            let too_many = state.cooling_bytes > bytes;
            drop(state);
            if !std::mem::replace(&mut polled, true) {
                self.queue.poll();
            } else if too_many {
                hip::process::check()?;
                // A failed tick is over too.
                let _ = self.queue.wait(tick);
            } else {
                return Ok(());
            }
        }
    }

    pub fn exhausted(&self, size: u64) -> Error {
        let stats = self.stats();
        let asked = Bytes(size);
        let in_use = Bytes(stats.bytes_in_use);
        let limit = Bytes(stats.limit);
        let id = self.queue.device().ordinal();
        if self.policy.space == Space::Pinned {
            let bound =
                if stats.limit < u64::MAX { format!(" of the {limit} that may be spilled") } else { String::new() };
            return Error::OutOfMemory(format!(
                "Out of pinned host memory for device {id}: asked for {asked}, with {in_use} in use{bound}"
            ));
        }
        let free = Bytes(self.usable_bytes());
        let mut message = format!(
            "Out of memory on device {id}: asked for {asked}, with {in_use} in use and {free} free of a limit of {limit}"
        );
        let gaps = stats.pool_bytes.saturating_sub(stats.bytes_in_use);
        if free.0 < size && free.0 + gaps >= size {
            message += &format!("; another {} lie in gaps between arrays, each too small for this", Bytes(gaps));
        }
        if self.policy.max_segment < size && size <= stats.limit {
            message += &format!("; this release of HIP allocates at most {} at once", Bytes(self.policy.max_segment));
        }
        Error::OutOfMemory(message)
    }

    fn free(self: &Arc<Self>, block: Block, may_be_in_use: bool) {
        if process::check().is_err() {
            return;
        }
        let mut state = self.state.lock();
        state.stats.bytes_in_use -= block.size;
        let last_use = if may_be_in_use { self.queue.end() } else { 0 };
        if self.policy.cools && last_use > self.queue.completed() {
            state.cooling.push_back((last_use, block));
            state.cooling_bytes += block.size;
        } else {
            state.pool.give_back(block, last_use);
        }
        if !state.has_sweeper && self.has_surplus(&state) {
            state.has_sweeper = background::spawn("memory", self, Self::sweep).is_ok();
        }
    }

    fn has_surplus(&self, state: &State) -> bool {
        let returnable = state.pool.returnable() + state.cooling_bytes;
        self.policy.kept_idle.is_some_and(|kept| returnable > kept)
    }

    /// Gives idle memory back to the system for as long as there is too much.
    fn sweep(&self) {
        let compute = &self.compute_queue;
        let mut completed = compute.completed();
        loop {
            std::thread::sleep(SWEEP_INTERVAL);
            let go_on = delay_exit(|| {
                self.queue.poll();
                compute.poll();
                let before = std::mem::replace(&mut completed, compute.completed());
                // The time that one long run takes does not count, since a loop of such runs will want its memory again.
                let is_in_one_run = before == completed && completed < compute.end();
                is_in_one_run || self.sweep_once()
            });
            if !go_on.unwrap_or(false) {
                return;
            }
        }
    }

    /// Tells whether there is still too much.
    fn sweep_once(&self) -> bool {
        let kept = self.policy.kept_idle.unwrap_or_default();
        self.release(|pool| pool.sweep(self.queue.completed(), IDLE_SWEEPS, kept));
        let mut state = self.state.lock();
        state.has_sweeper = self.has_surplus(&state);
        state.has_sweeper
    }
}

/// Freeing waits for the device, and an exit should not wait for work that nobody will look at.
impl Drop for Allocator {
    fn drop(&mut self) {
        if process::check().is_ok() {
            self.compute_queue.poll();
            let pool = std::mem::replace(&mut self.state.get_mut().pool, Pool::new(self.policy.packing));
            self.compute_queue.retire(pool);
        }
    }
}

impl State {
    fn reclaim(&mut self, queue: &Queue) {
        while let Some(&(tick, block)) = self.cooling.front().filter(|(tick, _)| *tick <= queue.completed()) {
            self.cooling.pop_front();
            self.cooling_bytes -= block.size;
            self.pool.give_back(block, tick);
        }
    }
}

/// A block, which goes back to its allocator when dropped. Work that uses it must have been submitted by then.
#[derive(Default)]
pub struct Allocation {
    address: Address,
    previous_use: u64,
    owner: Option<(Arc<Allocator>, Block)>,
}

impl Allocation {
    pub fn address(&self) -> Address {
        self.address
    }

    /// At least what was asked for.
    pub fn size(&self) -> u64 {
        self.owner.as_ref().map_or(0, |(_, block)| block.size)
    }

    #[inline]
    pub fn memory(&self) -> MemoryKind {
        match &self.owner {
            Some((allocator, _)) if allocator.policy.space == Space::Pinned => MemoryKind::PinnedHost,
            _ => MemoryKind::Device,
        }
    }

    /// The tick after which no work of an earlier owner touches it.
    pub fn previous_use(&self) -> u64 {
        self.previous_use
    }

    /// Frees a block that the queue is known not to be using.
    pub fn free_unused(mut self) {
        if let Some((allocator, block)) = self.owner.take() {
            allocator.free(block, false);
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some((allocator, block)) = &self.owner {
            allocator.free(*block, true);
        }
    }
}
