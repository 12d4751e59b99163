//! Where a program keeps values: in its threads' registers, in LDS or in its workspace.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use ir::Value;
use kernel::Index;
use rustc_hash::FxHashMap;

use super::Point;
use crate::command::Array;
use crate::emit::KernelBuilder;
use crate::generate::{ArrayView, Generator, Variables, zero};
use crate::plan::grid::{GridConfig, Home, Sweep, within};
use crate::scalar::{Element, storage};

/// A thread's elements of a slot, by where the first thread has them in the tile.
type Registers = Rc<FxHashMap<[u32; 2], Element>>;

pub struct Slots<'a, 'cx> {
    k: &'a KernelBuilder<'cx>,
    config: &'a GridConfig,
    /// For those that are not in registers: the array, and where they start in it.
    arrays: Vec<Option<(ArrayView, Index)>>,
    registers: RefCell<FxHashMap<usize, Registers>>,
    /// The point whose element is being computed.
    point: Rc<Cell<[u32; 2]>>,
}

impl<'a, 'cx> Slots<'a, 'cx> {
    pub fn new(k: &'a KernelBuilder<'cx>, config: &'a GridConfig, workspace: Option<Array>) -> Self {
        let arrays = config.slots.iter().map(|slot| match slot.home {
            Home::Registers => None,
            Home::Lds => Some((k.shared_elements(slot.ty.dtype, slot.ty.elements()), Index::zero())),
            Home::Workspace(offset) => {
                let dtype = slot.ty.dtype;
                let buffer = k.output(workspace.expect("there is a workspace")).buffer.view(storage(dtype).0);
                Some((ArrayView { buffer, dtype }, (k.workgroup() * config.workspace + offset) / dtype.bytes()))
            }
        });
        Self { k, config, arrays: arrays.collect(), registers: RefCell::default(), point: Rc::default() }
    }

    pub fn sweep(&self, slot: usize) -> &'a Sweep {
        &self.config.slots[slot].sweep
    }

    pub fn array(&self, slot: usize) -> Option<&(ArrayView, Index)> {
        self.arrays[slot].as_ref()
    }

    pub fn is_in_registers(&self, slot: usize) -> bool {
        self.arrays[slot].is_none()
    }

    pub fn point_at(&self, offset: [u32; 2]) {
        self.point.set(offset);
    }

    /// Gives a slot its elements at these points. One in registers gets all of them at once.
    pub fn put(&self, slot: usize, points: &[Point], elements: &[Element]) {
        let Some((array, start)) = self.array(slot) else {
            return self.put_registers(slot, points.iter().map(|point| point.offset), elements);
        };
        for (point, &element) in points.iter().zip(elements) {
            array.store_if(self.k, point.is_own, start + &point.at.position, element);
        }
    }

    fn put_registers(&self, slot: usize, offsets: impl Iterator<Item = [u32; 2]>, elements: &[Element]) {
        let sweep = self.sweep(slot);
        if sweep.extents() == [1, 1] {
            for &part in elements[0].parts() {
                self.k.assume_uniform(part);
            }
        }
        let own = offsets.map(|offset| within(sweep, offset)).zip(elements.iter().copied());
        self.registers.borrow_mut().insert(slot, Rc::new(own.collect()));
    }

    /// From now on a value's elements are those that the slot has been given.
    pub fn hold(&self, generator: &Generator, value: Value, slot: usize) {
        match self.array(slot).cloned() {
            Some((array, start)) => {
                generator
                    .hold(value, move |kernel, at| array.load_if(kernel.builder(), at.mask, &start + &at.position));
            }
            None => {
                let registers = self.registers.borrow()[&slot].clone();
                let point = self.point.clone();
                let sweep = self.sweep(slot).clone();
                generator.hold(value, move |_, _| registers[&within(&sweep, point.get())]);
            }
        }
    }

    fn offsets(&self, slot: usize) -> impl Iterator<Item = [u32; 2]> {
        let layout = &self.sweep(slot).layout;
        (0..if self.is_in_registers(slot) { layout.register_count() } else { 0 })
            .map(|register| layout.position(0, register))
    }

    /// What carries a slot's registers out of a loop or a branch. A slot in memory needs nothing.
    pub fn variables(&self, slot: usize) -> Variables {
        let nothing = zero(self.k, self.config.slots[slot].ty.dtype);
        Variables::new(self.k, &Vec::from_iter(self.offsets(slot).map(|_| nothing)))
    }

    pub fn save(&self, slot: usize, variables: &Variables) {
        let registers = self.registers.borrow();
        variables.set(self.k, &Vec::from_iter(self.offsets(slot).map(|offset| registers[&slot][&offset])));
    }

    pub fn restore(&self, slot: usize, variables: &Variables) {
        if self.is_in_registers(slot) {
            self.put_registers(slot, self.offsets(slot), &variables.get(self.k));
        }
    }
}
