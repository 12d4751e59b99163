//! Runs the workgroups of one launch.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use parking_lot::Mutex;

use crate::memory::{Global, GlobalShadow, Timeline};
use crate::startup::Startup;
use crate::wave::{Violation, Wave};
use crate::workgroup::{Scheduler, Workgroup, Workspace};
use crate::{AddressSpace, Fault, FaultKind, Kernel, Order};

/// The instructions that make a thread worth starting: about half a millisecond.
const INSTRUCTIONS_A_THREAD: u64 = 40_000;

static CORES: LazyLock<u64> = LazyLock::new(|| thread::available_parallelism().map_or(1, |cores| cores.get() as u64));

static IDLE_WORKSPACES: Mutex<Vec<Workspace>> = Mutex::new(Vec::new());

/// One launch. The caller has checked its sizes against the device's limits.
#[derive(Clone, Copy)]
pub struct Dispatch<'a> {
    /// Workgroups in each dimension.
    pub grid: [u32; 3],
    /// Work-items of a workgroup in each dimension.
    pub workgroup: [u32; 3],
    /// The whole kernel argument segment, hidden arguments included.
    pub arguments: &'a [u8],
    pub dynamic_lds_bytes: u32,
    pub memory: &'a dyn AddressSpace,
    /// Whether to look for races and divergent barriers, and to count bank conflicts. Bounds and lifetimes are
    /// always checked.
    pub check_races: bool,
    pub order: Order,
    /// Stops the dispatch soon after it is set.
    pub cancel: &'a AtomicBool,
}

/// What a dispatch did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// 32 bytes for each distinct sector that each instruction of each wave read, kernel arguments aside.
    pub global_bytes_read: u64,
    /// The same for writes. An atomic both reads and writes.
    pub global_bytes_written: u64,
    /// The bytes that lanes read from other devices' memory, not rounded to sectors.
    pub peer_bytes_read: u64,
    pub matrix_instructions: u64,
    /// Instructions of every kind, counted once a wave.
    pub instructions: u64,
    /// The cycles that LDS accesses lost to bank conflicts. Counted only with `check_races`.
    pub lds_bank_conflicts: u64,
}

impl std::ops::AddAssign for Counters {
    fn add_assign(&mut self, other: Self) {
        self.global_bytes_read += other.global_bytes_read;
        self.global_bytes_written += other.global_bytes_written;
        self.peer_bytes_read += other.peer_bytes_read;
        self.matrix_instructions += other.matrix_instructions;
        self.instructions += other.instructions;
        self.lds_bank_conflicts += other.lds_bank_conflicts;
    }
}

impl Kernel {
    /// Executes a dispatch to its end, on the calling thread and, if it is long enough, on all cores.
    pub fn run(&self, dispatch: &Dispatch) -> Result<Counters, Box<Fault>> {
        let startup = Startup::new(self, dispatch);
        let workgroups = dispatch.grid.iter().map(|&count| u64::from(count)).product();
        let can_race = workgroups > 1 || startup.waves() > 1;
        let launch = Launch {
            kernel: self,
            dispatch,
            startup,
            shadow: (dispatch.check_races && can_race).then(|| GlobalShadow::new(dispatch.grid)),
            workgroups,
            next: AtomicU64::new(0),
            failed: AtomicBool::new(false),
            outcome: Mutex::new(Ok(Counters::default())),
        };
        thread::scope(|scope| {
            let mut helpers = 0;
            let mut next_review = INSTRUCTIONS_A_THREAD;
            launch.work(&mut |counters| {
                if counters.instructions >= next_review {
                    next_review *= 2;
                    // A helper that cannot start only makes the work take longer.
                    let start =
                        |_: &u64| thread::Builder::new().spawn_scoped(scope, || launch.work(&mut |_| {})).is_ok();
                    helpers += (helpers..launch.useful_helpers(counters)).filter(start).count() as u64;
                }
            });
        });
        launch.outcome.into_inner()
    }
}

/// The coordinates of a workgroup, from its place in ascending order.
pub(crate) fn workgroup_id(index: u32, [width, height, _]: [u32; 3]) -> [u32; 3] {
    [index % width, index / width % height, index / width / height]
}

/// A dispatch in progress. Threads take its workgroups in its order, so one may wait for an earlier one.
struct Launch<'a> {
    kernel: &'a Kernel,
    dispatch: &'a Dispatch<'a>,
    startup: Startup<'a>,
    shadow: Option<GlobalShadow>,
    workgroups: u64,
    next: AtomicU64,
    failed: AtomicBool,
    outcome: Mutex<Result<Counters, Box<Fault>>>,
}

impl Launch<'_> {
    /// How many more threads the remaining workgroups would keep busy, judging by what the first thread has done.
    fn useful_helpers(&self, done: &Counters) -> u64 {
        let started = self.next.load(Ordering::Relaxed).clamp(1, self.workgroups);
        let remaining = self.workgroups - started;
        let instructions = (done.instructions / started).saturating_mul(remaining);
        (instructions / INSTRUCTIONS_A_THREAD).min(remaining).min(*CORES - 1)
    }

    /// Runs workgroups until none is left, and records the outcome.
    fn work(&self, report_progress: &mut dyn FnMut(&Counters)) {
        let mut workspace = IDLE_WORKSPACES.lock().pop().unwrap_or_default();
        let result = catch_unwind(AssertUnwindSafe(|| self.run_workgroups(&mut workspace, report_progress)));
        IDLE_WORKSPACES.lock().push(workspace);
        let result = result.unwrap_or_else(|panic| {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            let detail = format!("the simulator failed somewhere in this kernel: {}", message.unwrap_or("a panic"));
            let violation = Violation { kind: FaultKind::Unsupported, lane: 0, detail };
            Err(self.kernel.fault([0; 3], 0, self.kernel.entry, violation))
        });
        let mut outcome = self.outcome.lock();
        match (&mut *outcome, result) {
            (Ok(total), Ok(counters)) => *total += counters,
            (Ok(_), Err(fault)) => {
                *outcome = Err(fault);
                self.failed.store(true, Ordering::Relaxed);
            }
            (Err(_), _) => {}
        }
    }

    fn run_workgroups(
        &self,
        workspace: &mut Workspace,
        report_progress: &mut dyn FnMut(&Counters),
    ) -> Result<Counters, Box<Fault>> {
        let Self { kernel, dispatch, startup, .. } = self;
        let Workspace { waves, lds } = workspace;
        waves.resize_with(waves.len().max(startup.waves()), Wave::new);
        lds.configure(kernel.static_lds_bytes() + dispatch.dynamic_lds_bytes, dispatch.check_races);
        let timeline = Timeline::new(kernel.descriptor.is_wgp_mode);
        let global = Global::new(dispatch.memory, &startup.data, self.shadow.as_ref(), timeline);
        let mut scheduler = Scheduler {
            kernel,
            startup,
            waves: &mut waves[..startup.waves()],
            workgroup: Workgroup { global, lds, counters: Counters::default() },
            check_barriers: dispatch.check_races,
        };
        let mut proceed = |counters: &Counters| {
            report_progress(counters);
            !dispatch.cancel.load(Ordering::Relaxed) && !self.failed.load(Ordering::Relaxed)
        };
        loop {
            let position = self.next.fetch_add(1, Ordering::Relaxed);
            if position >= self.workgroups {
                return Ok(scheduler.workgroup.counters);
            }
            let index = dispatch.order.item(position, self.workgroups) as u32;
            scheduler.workgroup.global.timeline.start_workgroup(index);
            scheduler.run(workgroup_id(index, dispatch.grid), dispatch.order.varied(position), &mut proceed)?;
        }
    }
}
