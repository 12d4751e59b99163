//! Runs a counted loop without copying its carries.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::command::{Array, ArrayId, Arrays, Command};

/// Runs `body`, which ends by copying to the `carries`, `count` times.
///
/// A carry that is still read while its next value is written needs two arrays. Two iterations at a time, the second of
/// which writes where the first one read, swap their roles instead of copying one to the other.
pub fn repeat(count: u64, body: Vec<Command>, carries: &[Array], arrays: &Arrays) -> Vec<Command> {
    let carries: FxHashSet<ArrayId> = carries.iter().map(|carry| carry.id).collect();
    let is_flat = body.iter().all(|command| matches!(command, Command::Launch(_) | Command::Copy { .. }));
    if count < 2 || !is_flat {
        return if count == 0 { Vec::new() } else { vec![Command::Repeat { count, body }] };
    }
    let iteration = |from: &FxHashMap<ArrayId, ArrayId>, is_last: bool| {
        let mut names = from.clone();
        let mut copy = body.clone();
        for command in &mut copy {
            // The copies to the carries come last, after every read of them.
            command.rename(|id, is_written| match names.get(&id) {
                _ if is_written && carries.contains(&id) && is_last => id,
                _ if is_written && carries.contains(&id) => *names.entry(id).insert_entry(arrays.twin(id)).get(),
                Some(&name) => name,
                None if is_written => *names.entry(id).or_insert(arrays.twin(id)),
                None => id,
            });
        }
        names.retain(|id, _| carries.contains(id));
        (copy, names)
    };
    // Each iteration stays a list of its own, so that its launches are fused alike and share their kernels.
    let once = |body| Command::Repeat { count: 1, body };
    let (first, between) = iteration(&FxHashMap::default(), false);
    let mut commands =
        vec![Command::Repeat { count: count / 2, body: vec![once(first), once(iteration(&between, true).0)] }];
    if count % 2 == 1 {
        commands.push(once(body));
    }
    commands
}
