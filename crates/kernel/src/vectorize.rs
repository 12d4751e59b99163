//! Merges scalar accesses of one block to neighbouring addresses into aligned vector accesses.
//!
//! A merged load stands where its first member stood, and a merged store where its last one did. Neither moves
//! past a barrier or past another access to the same memory that it could conflict with.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::{Access, Block, Inst, Kernel, MemoryId, Op, Space, Stmt};

const WIDEST_BYTES: u64 = 16;

/// Accesses of one kind that differ only in the constant of their index: each constant with its statement.
struct Group {
    /// The common part, with no constant.
    access: Access,
    stores: bool,
    members: BTreeMap<i64, usize>,
}

#[derive(Default)]
struct Groups {
    all: Vec<Group>,
    /// The groups that may still grow, by their memory.
    open: FxHashMap<MemoryId, FxHashMap<(Access, bool), usize>>,
}

impl Groups {
    /// Closes the groups that cannot move past the given access, but for the one with the key `own`.
    fn conflict(&mut self, memory: MemoryId, writes: bool, own: Option<&(Access, bool)>) {
        if let Some(open) = self.open.get_mut(&memory).filter(|open| writes || open.keys().any(|key| key.1)) {
            open.retain(|key, _| Some(key) == own || !(writes || key.1));
        }
    }

    fn join(&mut self, access: &Access, stores: bool, position: usize) {
        let key = (Access { index: access.index.variable_part(), ..access.clone() }, stores);
        self.conflict(access.buffer.memory, stores, Some(&key));
        let open = self.open.entry(access.buffer.memory).or_default();
        let offset = access.index.offset();
        match open.get(&key).filter(|&&group| !self.all[group].members.contains_key(&offset)) {
            Some(&group) => {
                self.all[group].members.insert(offset, position);
            }
            None => {
                self.all.push(Group { access: key.0.clone(), stores, members: [(offset, position)].into() });
                open.insert(key, self.all.len() - 1);
            }
        }
    }
}

pub(crate) fn merge_accesses(kernel: &mut Kernel) {
    let mut body = std::mem::take(&mut kernel.body);
    merge_block(kernel, &mut body);
    kernel.body = body;
}

fn merge_block(kernel: &mut Kernel, block: &mut Block) {
    for inner in block.iter_mut().flat_map(Stmt::blocks_mut) {
        merge_block(kernel, inner);
    }
    let mut replacements = FxHashMap::default();
    for group in find_groups(kernel, block) {
        let offsets: Vec<(i64, usize)> = group.members.iter().map(|(&offset, &position)| (offset, position)).collect();
        let mut rest = &offsets[..];
        while !rest.is_empty() {
            let run;
            (run, rest) = rest.split_at(widest_run(&group.access, rest));
            if run.len() > 1 {
                merge_run(kernel, block, &group, run, &mut replacements);
            }
        }
    }
    if !replacements.is_empty() {
        let old = std::mem::take(block);
        for (position, stmt) in old.into_iter().enumerate() {
            match replacements.remove(&position) {
                Some(new) => block.extend(new),
                None => block.push(stmt),
            }
        }
    }
}

fn find_groups(kernel: &Kernel, block: &Block) -> Vec<Group> {
    let mut groups = Groups::default();
    for (position, stmt) in block.iter().enumerate() {
        match stmt {
            Stmt::Store(access, value) if kernel.values[*value].ty.lanes == 1 => groups.join(access, true, position),
            Stmt::Define(value) if matches!(&kernel.values[*value], Inst { op: Op::Load(_), ty } if ty.lanes == 1) => {
                groups.join(kernel.access(stmt).expect("a load is an access").0, false, position)
            }
            _ => stmt.walk(&mut |inner| match kernel.access(inner) {
                Some((access, writes)) => groups.conflict(access.buffer.memory, writes, None),
                None if matches!(inner, Stmt::Barrier | Stmt::Fence) => {
                    groups.open.retain(|memory, _| kernel.memories[*memory].space == Space::Input)
                }
                None => {}
            }),
        }
    }
    groups.all
}

/// How many of the first `members`, which ascend, make one aligned vector.
fn widest_run(access: &Access, members: &[(i64, usize)]) -> usize {
    let first = members[0].0;
    let mut lanes = (WIDEST_BYTES / access.buffer.scalar.bytes()) as i64;
    while access.index.stride() % lanes != 0
        || first % lanes != 0
        || members.get(lanes as usize - 1).is_none_or(|last| last.0 != first + lanes - 1)
    {
        lanes /= 2;
    }
    lanes as usize
}

fn merge_run(
    kernel: &mut Kernel,
    block: &Block,
    group: &Group,
    run: &[(i64, usize)],
    replacements: &mut FxHashMap<usize, Vec<Stmt>>,
) {
    let access = Access { index: &group.access.index + run[0].0, ..group.access.clone() };
    let ty = access.buffer.scalar.vector(run.len() as u32);
    let positions = run.iter().map(|&(_, position)| position);
    let values = positions.clone().map(|position| match block[position] {
        Stmt::Store(_, value) | Stmt::Define(value) => value,
        _ => unreachable!("groups hold loads and stores"),
    });
    if group.stores {
        let vector = kernel.values.push(Inst { op: Op::Vector(values.collect()), ty });
        replacements.extend(positions.clone().map(|position| (position, Vec::new())));
        replacements.insert(positions.max().unwrap_or(0), vec![Stmt::Define(vector), Stmt::Store(access, vector)]);
    } else {
        let vector = kernel.values.push(Inst { op: Op::Load(access), ty });
        for (lane, value) in (0..).zip(values) {
            kernel.values[value].op = Op::Extract(vector, lane);
        }
        let first = positions.min().unwrap_or(0);
        replacements.insert(first, vec![Stmt::Define(vector), block[first].clone()]);
    }
}
