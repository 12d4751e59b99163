//! Which register, lane and wave holds each element of a tile.

use kernel::{Builder, Index, Val};
use target::{Axis, Digit, FragmentLayout};

use crate::{Interleave, SLOT_GROUP};

/// The numbers of a register and of a thread are written in mixed radix, least significant digit first, and each digit
/// moves along one axis of the tile. A thread's number is its lane, plus its wave times the size of a wave.
///
/// A thread digit whose step is zero declares that those threads hold copies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub(crate) registers: Vec<Digit>,
    pub(crate) threads: Vec<Digit>,
    /// The threads of the workgroup. See [`Layout::dealt_to`].
    workgroup_size: u32,
    pub(crate) wave_size: u32,
}

impl Layout {
    pub fn new(registers: &[Digit], threads: &[Digit], wave_size: u32) -> Self {
        Self { registers: registers.into(), threads: threads.into(), workgroup_size: count(threads), wave_size }
    }

    /// The layout in one wave of an operand or the result of a matrix instruction.
    pub(crate) fn of_fragment(fragment: &FragmentLayout, wave_size: u32) -> Self {
        Self::new(&fragment.registers, &fragment.lanes, wave_size)
    }

    /// A grid of `threads` repeats over a tile of `shape`, row-major, and each holds runs of `run` columns.
    pub fn blocked(shape: [u32; 2], run: u32, threads: [u32; 2], wave_size: u32) -> Self {
        let [height, width] = [threads[0], threads[1] * run];
        assert!(shape[0].is_multiple_of(height) && shape[1].is_multiple_of(width), "the threads do not divide a tile");
        let registers =
            [Digit::columns(run, 1), Digit::columns(shape[1] / width, width), Digit::rows(shape[0] / height, height)];
        Self::new(&registers, &[Digit::columns(threads[1], run), Digit::rows(threads[0], 1)], wave_size)
    }

    /// One element a thread. Each row is a thread group: `size` threads whose numbers are `spacing` apart.
    pub fn thread_groups(size: u32, spacing: u32, workgroup_size: u32, wave_size: u32) -> Self {
        assert!(workgroup_size.is_multiple_of(size * spacing), "thread groups do not divide a workgroup");
        let outer = Digit::rows(workgroup_size / (size * spacing), spacing);
        Self::new(&[], &[Digit::rows(spacing, 1), Digit::columns(size, 1), outer], wave_size)
    }

    /// The same shares of the tile, dealt in rounds to a workgroup of another size. Each round takes further registers.
    /// In the last, threads that are left over hold copies.
    pub fn dealt_to(self, workgroup_size: u32) -> Self {
        Self { workgroup_size, ..self }
    }

    /// The rows and the columns of the tile.
    pub fn shape(&self) -> [u32; 2] {
        Axis::BOTH.map(|axis| self.registers_along(axis) * self.threads_along(axis))
    }

    pub fn workgroup_size(&self) -> u32 {
        self.workgroup_size
    }

    /// The elements that each thread holds.
    pub fn register_count(&self) -> usize {
        (self.rounds() * count(&self.registers)) as usize
    }

    /// How many positions along `axis` a thread holds in one round.
    pub(crate) fn registers_along(&self, axis: Axis) -> u32 {
        extent_along(&self.registers, axis)
    }

    /// How many threads hold different parts of a line along `axis`.
    fn threads_along(&self, axis: Axis) -> u32 {
        extent_along(&self.threads, axis)
    }

    fn rounds(&self) -> u32 {
        count(&self.threads).div_ceil(self.workgroup_size)
    }

    /// Whether the thread digits count just the threads of the workgroup.
    pub(crate) fn is_one_round(&self) -> bool {
        count(&self.threads) == self.workgroup_size
    }

    /// The row and the column that one register of one thread holds.
    pub fn position(&self, thread: u32, register: usize) -> [u32; 2] {
        let per_round = count(&self.registers);
        let round = register as u32 / per_round;
        let first = offset(&self.threads, thread + round * self.workgroup_size);
        let within = offset(&self.registers, register as u32 % per_round);
        [first[0] + within[0], first[1] + within[1]]
    }

    /// The row and the column of the first register of `thread`.
    pub fn first_position(&self, thread: &Index) -> [Index; 2] {
        let mut position = [Index::zero(), Index::zero()];
        let mut rest = thread % count(&self.threads);
        for digit in &self.threads {
            position[digit.axis as usize] = &position[digit.axis as usize] + &rest % digit.extent * digit.step;
            rest = rest / digit.extent;
        }
        position
    }

    /// The row and the column of each register of the running thread.
    pub fn positions(&self, b: &Builder) -> Vec<[Index; 2]> {
        assert_eq!(b.threads(), self.workgroup_size, "a layout is for a workgroup of another size");
        let mut positions = Vec::with_capacity(self.register_count());
        for round in 0..self.rounds() {
            let [row, column] = self.first_position(&(b.thread() + round * self.workgroup_size));
            for register in 0..count(&self.registers) {
                let within = offset(&self.registers, register);
                positions.push([&row + within[0], &column + within[1]]);
            }
        }
        positions
    }

    /// Whether the running thread is the first of those that hold what it has in `register`.
    pub fn is_owner(&self, b: &Builder, register: usize) -> Val {
        let round = register as u32 / count(&self.registers);
        let number = b.thread() + round * self.workgroup_size;
        let mut is_owner = b.less(&number, count(&self.threads));
        let mut spacing = 1;
        for digit in &self.threads {
            if digit.step == 0 && digit.extent > 1 {
                is_owner = b.and(is_owner, b.equal(&number / spacing % digit.extent, 0));
            }
            spacing *= digit.extent;
        }
        is_owner
    }

    /// A thread's registers, sorted into lines along `axis`. Positions ascend in each line.
    pub fn lines(&self, axis: Axis) -> Vec<Vec<usize>> {
        let per_round = count(&self.registers) as usize;
        let offsets: Vec<[u32; 2]> = (0..per_round).map(|register| offset(&self.registers, register as u32)).collect();
        let across = |register: usize| offsets[register][axis.other() as usize];
        let mut first_round: Vec<Vec<usize>> = Vec::new();
        for register in 0..per_round {
            match first_round.iter_mut().find(|line| across(line[0]) == across(register)) {
                Some(line) => line.push(register),
                None => first_round.push(vec![register]),
            }
        }
        for line in &mut first_round {
            line.sort_by_key(|&register| offsets[register][axis as usize]);
        }
        let mut lines = Vec::new();
        for round in 0..self.rounds() as usize {
            for line in &first_round {
                lines.push(line.iter().map(|register| round * per_round + register).collect());
            }
        }
        lines
    }

    /// The length of the aligned runs of neighbours along `axis` that a thread holds.
    pub(crate) fn run_along(&self, axis: Axis) -> u32 {
        let mut run = 1;
        while let Some(digit) = self.registers.iter().find(|digit| digit.moves_along(axis) && digit.step == run) {
            run *= digit.extent;
        }
        run
    }

    /// The layout of one value from each thread for each of its lines along `axis`.
    pub fn reduced_in_registers(&self, axis: Axis) -> Self {
        assert!(self.is_one_round(), "a tile that is dealt in rounds is reduced");
        let mut layout = self.clone();
        layout.registers.retain(|digit| digit.moves_along(axis.other()));
        layout.threads.retain(|digit| digit.extent > 1);
        let mut step = 1;
        for digit in layout.threads.iter_mut().filter(|digit| digit.moves_along(axis)) {
            digit.step = step;
            step *= digit.extent;
        }
        layout
    }

    /// The layout of one value for each line along `axis`, of which all threads that held the line have a copy.
    pub fn reduced(&self, axis: Axis) -> Self {
        let mut layout = self.reduced_in_registers(axis);
        for digit in layout.threads.iter_mut().filter(|digit| digit.moves_along(axis)) {
            *digit = Digit::copies(digit.extent);
        }
        layout
    }

    /// The layout of the transposed tile, in which every register holds the same element.
    pub fn transposed(&self) -> Self {
        let turn = |digits: &[Digit]| digits.iter().map(|digit| Digit { axis: digit.axis.other(), ..*digit }).collect();
        Self { registers: turn(&self.registers), threads: turn(&self.threads), ..*self }
    }

    /// The layout in rows of one that is in slots along `axis`.
    pub(crate) fn interleaved(mut self, axis: Axis, interleave: Interleave) -> Self {
        let Interleave { ways, unit } = interleave;
        if ways == 1 {
            return self;
        }
        for digits in [&mut self.registers, &mut self.threads] {
            for step in [unit, SLOT_GROUP, interleave.span()] {
                split_at_step(digits, axis, step);
            }
            for digit in digits.iter_mut().filter(|digit| digit.moves_along(axis)) {
                if (unit..SLOT_GROUP).contains(&digit.step) {
                    digit.step *= ways;
                } else if (SLOT_GROUP..interleave.span()).contains(&digit.step) {
                    digit.step = digit.step / SLOT_GROUP * unit;
                }
            }
        }
        self
    }

    /// For each register of `other`, the one of this layout that holds its element, if every thread has its own.
    pub fn registers_for(&self, other: &Layout) -> Option<Vec<usize>> {
        let has_same_threads =
            (0..self.workgroup_size).all(|thread| self.position(thread, 0) == other.position(thread, 0));
        if self.workgroup_size != other.workgroup_size
            || !self.is_one_round()
            || !other.is_one_round()
            || !has_same_threads
        {
            return None;
        }
        let held: Vec<[u32; 2]> = (0..self.register_count()).map(|register| self.position(0, register)).collect();
        let find = |register| held.iter().position(|&position| position == other.position(0, register));
        (0..other.register_count()).map(find).collect()
    }
}

/// How many numbers these digits write.
pub(crate) fn count(digits: &[Digit]) -> u32 {
    digits.iter().map(|digit| digit.extent).product()
}

/// How many positions along `axis` these digits reach.
pub(crate) fn extent_along(digits: &[Digit], axis: Axis) -> u32 {
    digits.iter().filter(|digit| digit.moves_along(axis)).map(|digit| digit.extent).product()
}

fn offset(digits: &[Digit], mut number: u32) -> [u32; 2] {
    let mut offset = [0, 0];
    for digit in digits {
        offset[digit.axis as usize] += number % digit.extent * digit.step;
        number /= digit.extent;
    }
    offset
}

/// Cuts in two the digit, if there is one, that has steps both below and from `step` on.
fn split_at_step(digits: &mut Vec<Digit>, axis: Axis, step: u32) {
    let straddles = |digit: &Digit| digit.axis == axis && digit.step < step && step < digit.step * digit.extent;
    let Some(place) = digits.iter().position(straddles) else { return };
    let whole = digits[place];
    let low = step / whole.step;
    assert!(step.is_multiple_of(whole.step) && whole.extent.is_multiple_of(low), "{whole:?} cannot be cut at {step}");
    digits[place].extent = low;
    digits.insert(place + 1, Digit { extent: whole.extent / low, axis, step });
}
