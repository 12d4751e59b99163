//! How the threads that share a reduction combine what each has found: across lanes, and then through LDS.

use ir::{BinaryOp, DType};
use kernel::Index;

use super::Code;
use crate::generate::{View, map_parts};
use crate::scalar::{Element, in_registers};

/// A team is `size` threads, `spacing` apart. Both are powers of two, and the teams of a workgroup do not overlap.
#[derive(Clone, Copy, Debug)]
pub struct Seating {
    pub size: u64,
    pub spacing: u64,
}

type Combiner<'a> = Box<dyn Fn(&[Element], &[Element]) -> Vec<Element> + 'a>;

/// One thread's part of a reduction.
pub struct Partial<'a> {
    pub elements: Vec<Element>,
    combine: Combiner<'a>,
    /// Whether the order of two operands changes no bit of their combination.
    is_symmetric: bool,
}

impl<'a> Partial<'a> {
    /// `combine` has to be commutative, to the bit.
    pub fn new(elements: Vec<Element>, combine: impl Fn(&[Element], &[Element]) -> Vec<Element> + 'a) -> Self {
        Self { elements, combine: Box::new(combine), is_symmetric: true }
    }

    pub fn of_region(k: &'a Code, elements: Vec<Element>, region: &'a ir::Graph) -> Self {
        // A complex product fuses one of its two multiplications, and which one depends on the order.
        let is_symmetric = region.as_binary().is_some_and(|op| op == BinaryOp::Add || !elements[0].dtype.is_complex());
        Self { is_symmetric, ..Self::new(elements, move |x, y| k.apply(region, &[x, y].concat())) }
    }
}

impl Seating {
    /// This thread's number in its team.
    pub fn member(self, k: &Code) -> Index {
        k.thread() / self.spacing % self.size
    }

    /// The number of this thread's team in the grid.
    pub fn number(self, k: &Code) -> Index {
        let in_workgroup = k.thread() / (self.size * self.spacing) * self.spacing + k.thread() % self.spacing;
        k.workgroup() * (u64::from(k.threads()) / self.size) + in_workgroup
    }

    /// Whether the team is in several waves. It then needs barriers, which the whole workgroup has to reach.
    pub fn spans_waves(self, wave_size: u32) -> bool {
        self.size > 1 && self.size * self.spacing > wave_size.into()
    }

    /// Gives every member the combination of all members' elements.
    pub fn combine(self, k: &Code, partials: &mut [Partial]) {
        let wave_size = k.job.target.wave_size;
        let in_wave = self.size.min((u64::from(wave_size) / self.spacing).max(1));
        partials.iter_mut().for_each(|partial| self.butterfly(k, partial, in_wave));
        if !self.spans_waves(wave_size) || partials.is_empty() {
            return;
        }
        let (waves, member) = (self.size / in_wave, self.member(k));
        let slots = u64::from(k.threads()) / in_wave;
        let slot = |wave: &Index| {
            (k.thread() / (self.size * self.spacing) * waves + wave) * self.spacing + k.thread() % self.spacing
        };
        let share = |element: &Element| k.shared_elements(in_registers(element.dtype), slots);
        let views: Vec<Vec<View>> = partials.iter().map(|each| each.elements.iter().map(share).collect()).collect();
        k.when(k.equal(&member % in_wave, 0), || {
            let stores = views.iter().flatten().zip(partials.iter().flat_map(|each| &each.elements));
            stores.for_each(|(view, &element)| {
                view.store(k, slot(&(&member / in_wave)), Element::from_parts(view.dtype, element.parts()))
            });
        });
        k.barrier();
        // Each lane takes a few of the waves' results, and the lanes combine theirs once more.
        let lanes = if waves > 4 { in_wave.min(waves) } else { 1 };
        for (partial, views) in partials.iter_mut().zip(views) {
            let dtypes: Vec<DType> = partial.elements.iter().map(|element| element.dtype).collect();
            let load = |n: u64| -> Vec<Element> {
                let stored = views.iter().map(|view| view.load(k, slot(&(&member % lanes + n * lanes))));
                stored.zip(&dtypes).map(|(element, &dtype)| Element::from_parts(dtype, element.parts())).collect()
            };
            partial.elements = (1..waves / lanes).fold(load(0), |total, n| (partial.combine)(&total, &load(n)));
            self.butterfly(k, partial, lanes);
        }
    }

    pub fn combine_one(self, k: &Code, mut partial: Partial) -> Vec<Element> {
        self.combine(k, std::slice::from_mut(&mut partial));
        partial.elements
    }

    /// Combines each run of `members` members within a wave.
    fn butterfly(self, k: &Code, Partial { elements, combine, is_symmetric }: &mut Partial, members: u64) {
        for step in 0..members.trailing_zeros() {
            let distance = (self.spacing as u32) << step;
            // The lanes below `distance` agree already, so the partner may as well be the mirrored one, which is
            // nearer on AMD's hardware.
            let bits = if self.spacing == 1 && distance == 4 { 7 } else { distance };
            let others = elements.iter().map(|&element| map_parts(element, |part| k.shuffle_xor(part, bits)));
            *elements = combine(elements, &others.collect::<Vec<_>>());
        }
        // Each member combined in an order of its own, and all have to end with the same bits.
        if !*is_symmetric && members > 1 {
            let (lane, span) = (k.thread() % k.job.target.wave_size, members * self.spacing);
            let first = &lane / span * span + &lane % self.spacing;
            for element in elements {
                *element = map_parts(*element, |part| k.shuffle(part, &first));
            }
        }
    }
}
