//! How a kernel stops in the middle of nested open loops, and how the next launch goes on from there.
//!
//! Each iteration of an open loop uses up fuel. The loop that finds none *stalls*: it and the loops around it end, without
//! taking over the results of their unfinished iterations. Every open loop saves its carries whenever it ends.
//!
//! The next launch *replays* the way to the stalled loop. Each loop on that way starts from its saved carries, so that one
//! which had finished ends at once, and one which was interrupted repeats only the start of its iteration.

use ir::DType;
use kernel::{Compare, Index, Scalar, Val, Var};
use rustc_hash::FxHashMap;

use crate::command::Array;
use crate::emit::{EmitContext, KernelBuilder};
use crate::fuse::device_loop::{DeviceLoop, Loop};
use crate::generate::ArrayView;
use crate::scalar::Element;

/// The memory that lasts from one launch to the next.
pub struct SaveArea {
    /// For each row, the loop to go on in.
    places: Array,
    arrays: FxHashMap<DType, Array>,
    /// By a loop's number and a carry's, where the rows of that carry begin in the array of its type.
    offsets: FxHashMap<(usize, usize), u64>,
}

impl SaveArea {
    /// `None` if the kernel stops only between iterations of the outermost loop.
    pub fn new(cx: &EmitContext, plan: &DeviceLoop) -> Option<Self> {
        let inner = Some(plan.outer.body.open_loops()).filter(|loops| !loops.is_empty())?;
        let rows = plan.split.rows;
        let mut lengths = FxHashMap::<DType, u64>::default();
        let mut offsets = FxHashMap::default();
        for Loop { body, .. } in inner.into_iter().chain([&plan.outer]) {
            for carry in (0..body.graph.results.len()).filter(|&carry| !body.is_in_place(carry)) {
                let ty = body.graph.ty(body.parameter(carry));
                let length = lengths.entry(ty.dtype).or_default();
                offsets.insert((body.number, carry), *length);
                *length += ty.elements() / plan.split.or_whole(body, body.parameter(carry)).rows * rows;
            }
        }
        let arrays = lengths.into_iter().map(|(dtype, length)| (dtype, cx.scratch(dtype, length))).collect();
        Some(Self { places: cx.scratch(DType::I32, rows), arrays, offsets })
    }
}

/// The state of one row. A loop is named by its body's number, and zero names none.
pub struct Suspension<'a> {
    k: &'a KernelBuilder<'a>,
    area: &'a SaveArea,
    row: Index,
    fuel: Var,
    stalled: Var,
    /// The loop at which replaying ends.
    goal: Var,
}

impl<'a> Suspension<'a> {
    /// `is_resumed` holds one `Bool`.
    pub fn new(k: &'a KernelBuilder<'a>, area: &'a SaveArea, row: &Index, is_resumed: Array, fuel: u64) -> Self {
        let is_resumed = k.input(is_resumed).load(k, 0).parts()[0];
        let goal = k.var(k.output(area.places).load_if(k, is_resumed, row).parts()[0]);
        let [fuel, stalled] = [fuel as i64, 0].map(|first| k.var(k.int(Scalar::I32, first)));
        Self { k, area, row: row.clone(), fuel, stalled, goal }
    }

    fn name(&self, open: &Loop) -> Val {
        self.k.int(Scalar::I32, open.body.number as i64)
    }

    fn compare_to_zero(&self, compare: Compare, variable: Var) -> Val {
        self.k.compare(compare, self.k.get(variable), self.k.int(Scalar::I32, 0))
    }

    pub fn is_running(&self) -> Val {
        self.compare_to_zero(Compare::Eq, self.stalled)
    }

    /// The array that a carry is saved in, and where this row's `share` begins.
    pub fn place(&self, open: &Loop, carry: usize, share: u64) -> (ArrayView, Index) {
        let dtype = open.body.graph.dtype(open.body.parameter(carry));
        (self.k.output(self.area.arrays[&dtype]), &self.row * share + self.area.offsets[&(open.body.number, carry)])
    }

    /// Comes to a loop, and tells whether that is to start from its saved carries.
    pub fn enter(&self, open: &Loop) -> Val {
        let k = self.k;
        let replays = self.compare_to_zero(Compare::Ne, self.goal);
        let has_arrived = k.compare(Compare::Eq, k.get(self.goal), self.name(open));
        k.set(self.goal, k.select(has_arrived, k.int(Scalar::I32, 0), k.get(self.goal)));
        replays
    }

    /// Whether a loop whose condition is `goes_on` takes another iteration now.
    pub fn permits(&self, open: &Loop, goes_on: Val) -> Val {
        let k = self.k;
        let stalls = k.and(k.and(goes_on, self.is_running()), self.compare_to_zero(Compare::Le, self.fuel));
        k.set(self.stalled, k.select(stalls, self.name(open), k.get(self.stalled)));
        k.and(goes_on, self.is_running())
    }

    pub fn use_fuel(&self) {
        self.k.set(self.fuel, self.k.add(self.k.get(self.fuel), self.k.int(Scalar::I32, -1)));
    }

    /// Notes where to go on, and tells whether the row is unfinished. Other rows may need a launch even if it is not.
    pub fn finish(&self, outermost: &Loop, is_writer: Val) -> Val {
        let k = self.k;
        let place = k.select(self.is_running(), self.name(outermost), k.get(self.stalled));
        k.output(self.area.places).store_if(k, is_writer, &self.row, Element::from_parts(DType::I32, &[place]));
        self.compare_to_zero(Compare::Ne, self.stalled)
    }
}
