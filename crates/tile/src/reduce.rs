//! Reductions along an axis: in each thread's registers, then across lanes by shuffles, then across waves through LDS.

use kernel::{Builder, Index, Val};
use target::Axis;

use crate::convert::Scratch;
use crate::{Layout, Tile};

/// With no more waves than this, each lane combines all their results itself.
const MAX_SERIAL_WAVES: u32 = 4;

type Function<'a> = dyn Fn(&[Val], &[Val]) -> Vec<Val> + 'a;

/// Combines two tuples of scalars into one. A reduction applies it in a fixed order, but not from left to right.
pub struct Combiner<'a> {
    function: Box<Function<'a>>,
    is_commutative: bool,
}

impl<'a> Combiner<'a> {
    /// Any function. One lane's result is handed to the others, so that all have the same bits.
    pub fn new(function: impl Fn(&[Val], &[Val]) -> Vec<Val> + 'a) -> Self {
        Self { function: Box::new(function), is_commutative: false }
    }

    /// A function that gives the same bits whichever tuple comes first, which saves a shuffle.
    pub fn commutative(function: impl Fn(&[Val], &[Val]) -> Vec<Val> + 'a) -> Self {
        Self { function: Box::new(function), is_commutative: true }
    }
}

/// One thread's part of one reduction.
pub struct Partial<'a> {
    pub values: Vec<Val>,
    pub combiner: &'a Combiner<'a>,
}

/// Reduces tiles of one layout together, as a tile of tuples. Every thread that held a part of a line along `axis`
/// ends with the same bits for it.
pub fn reduce(b: &Builder, tiles: &[&Tile], axis: Axis, combiner: &Combiner) -> Vec<Tile> {
    let layout = tiles[0].layout();
    assert!(tiles.iter().all(|tile| tile.layout() == layout), "tiles differ in layout");
    let tuple = |register: usize| -> Vec<Val> { tiles.iter().map(|tile| tile.values()[register]).collect() };
    let mut partials = Vec::new();
    for line in layout.lines(axis) {
        let mut values = tuple(line[0]);
        for &register in &line[1..] {
            values = (combiner.function)(&values, &tuple(register));
        }
        partials.push(Partial { values, combiner });
    }
    reduce_threads(b, layout, axis, &mut partials);
    if layout.spans_waves(axis) {
        // In a loop, the next iteration stores to the same LDS.
        b.barrier();
    }
    let reduced = layout.reduced(axis);
    let result = |number: usize| Tile::new(&reduced, partials.iter().map(|partial| partial.values[number]).collect());
    (0..tiles.len()).map(result).collect()
}

impl Tile {
    /// [`reduce`] for one tile and a commutative function.
    pub fn reduce(&self, b: &Builder, axis: Axis, combine: impl Fn(Val, Val) -> Val) -> Tile {
        let combiner = Combiner::commutative(|x, y| vec![combine(x[0], y[0])]);
        reduce(b, &[self], axis, &combiner).remove(0)
    }
}

impl Layout {
    /// Whether a line along `axis` is held by several waves, so that reducing it takes a barrier.
    pub fn spans_waves(&self, axis: Axis) -> bool {
        LineThreads::along(self, axis).size(Role::Wave) > 1
    }

    /// How many arrays in LDS such a reduction then takes for each scalar, and their length.
    pub fn exchanged(&self, axis: Axis) -> [u32; 2] {
        [self.lines(axis).len() as u32, self.workgroup_size() / LineThreads::along(self, axis).size(Role::Lane)]
    }
}

/// Combines each partial with those of the other threads along `axis`, and gives all of them the result.
///
/// All the partials share one barrier. Before the same code runs again there must be another, if the layout
/// [spans waves](Layout::spans_waves).
pub fn reduce_threads(b: &Builder, layout: &Layout, axis: Axis, partials: &mut [Partial]) {
    let group = LineThreads::along(layout, axis);
    let distances = group.lane_distances();
    for partial in partials.iter_mut() {
        butterfly(b, partial, &distances, layout.wave_size);
    }
    let waves = group.size(Role::Wave);
    if waves == 1 || partials.is_empty() {
        return;
    }

    let slots = b.threads() / group.size(Role::Lane);
    let declare = |&value: &Val| Scratch::new(b, b.scalar(value), slots);
    let scratches: Vec<Vec<Scratch>> = partials.iter().map(|each| each.values.iter().map(declare).collect()).collect();
    let lane = group.number(b, Role::Lane);
    b.when(b.equal(&lane, 0), || {
        let slot = group.slot(b, &group.number(b, Role::Wave));
        let values = partials.iter().flat_map(|partial| &partial.values);
        for (scratch, &value) in scratches.iter().flatten().zip(values) {
            scratch.store_if(b, b.bool(true), slot.clone(), value);
        }
    });
    b.barrier();

    // Each lane takes a few of the waves' results, and the lanes combine theirs once more.
    let lanes = if waves > MAX_SERIAL_WAVES { group.size(Role::Lane).min(waves) } else { 1 };
    for (partial, scratches) in partials.iter_mut().zip(scratches) {
        let load = |round: u32| -> Vec<Val> {
            let slot = group.slot(b, &(&lane % lanes + round * lanes));
            scratches.iter().map(|scratch| scratch.load(b, slot.clone())).collect()
        };
        partial.values = load(0);
        for round in 1..waves / lanes {
            partial.values = (partial.combiner.function)(&partial.values, &load(round));
        }
        butterfly(b, partial, &distances[..lanes.ilog2() as usize], layout.wave_size);
    }
}

/// Combines the lanes whose numbers differ in the given bits, which ascend.
fn butterfly(b: &Builder, partial: &mut Partial, distances: &[u32], wave_size: u32) {
    for (step, &distance) in distances.iter().enumerate() {
        // Where each four lanes agree already, the partner may as well be the mirrored one, which DPP reaches.
        let bits = if step == 2 && distance == 4 { 7 } else { distance };
        let others: Vec<Val> = partial.values.iter().map(|&value| b.shuffle_xor(value, bits)).collect();
        partial.values = (partial.combiner.function)(&partial.values, &others);
    }
    if partial.combiner.is_commutative || distances.is_empty() {
        return;
    }
    // Each lane combined in an order of its own, so all take the first one's result.
    let lane = b.thread() % wave_size;
    let mut first = Index::zero();
    let mut kept_from = 1;
    for &distance in distances {
        first = first + &lane / kept_from % (distance / kept_from) * kept_from;
        kept_from = 2 * distance;
    }
    first = first + &lane / kept_from * kept_from;
    for value in &mut partial.values {
        *value = b.shuffle(*value, &first);
    }
}

/// What a digit of a thread's number tells apart.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// The lanes of one wave of a group.
    Lane,
    /// The waves of a group.
    Wave,
    /// Groups.
    Group,
}

struct Field {
    role: Role,
    extent: u32,
    /// What one unit of it adds to the thread's number.
    spacing: u32,
}

/// The threads that share a line, as the fields of a thread's number, least significant first.
struct LineThreads(Vec<Field>);

impl LineThreads {
    fn along(layout: &Layout, axis: Axis) -> Self {
        assert!(layout.is_one_round(), "a tile that is dealt in rounds is reduced");
        let mut fields = Vec::new();
        let mut spacing = 1;
        for digit in &layout.threads {
            if digit.moves_along(axis) {
                assert!((digit.extent * spacing).is_power_of_two(), "threads are reduced in powers of two");
                let lanes = digit.extent.min((layout.wave_size / spacing).max(1));
                fields.push(Field { role: Role::Lane, extent: lanes, spacing });
                fields.push(Field { role: Role::Wave, extent: digit.extent / lanes, spacing: spacing * lanes });
            } else {
                fields.push(Field { role: Role::Group, extent: digit.extent, spacing });
            }
            spacing *= digit.extent;
        }
        Self(fields)
    }

    fn fields(&self, role: Role) -> impl DoubleEndedIterator<Item = &Field> {
        self.0.iter().filter(move |field| field.role == role)
    }

    fn size(&self, role: Role) -> u32 {
        self.fields(role).map(|field| field.extent).product()
    }

    /// The running thread's number among those that `role` tells apart.
    fn number(&self, b: &Builder, role: Role) -> Index {
        let mut number = Index::zero();
        for field in self.fields(role).rev() {
            number = number * field.extent + b.thread() / field.spacing % field.extent;
        }
        number
    }

    fn lane_distances(&self) -> Vec<u32> {
        let mut distances = Vec::new();
        for field in self.fields(Role::Lane) {
            distances.extend((0..field.extent.ilog2()).map(|bit| field.spacing << bit));
        }
        distances
    }

    /// Where one wave of the running thread's group leaves its result.
    fn slot(&self, b: &Builder, wave: &Index) -> Index {
        let mut slot = Index::zero();
        let mut stride = 1;
        let mut wave = wave.clone();
        for field in &self.0 {
            match field.role {
                Role::Lane => continue,
                Role::Group => slot = slot + b.thread() / field.spacing % field.extent * stride,
                Role::Wave => {
                    slot = slot + &wave % field.extent * stride;
                    wave = wave / field.extent;
                }
            }
            stride *= field.extent;
        }
        slot
    }
}
