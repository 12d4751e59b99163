//! Lets the transfers of a counted loop overlap a whole iteration.
//!
//! The slot that an iteration reads from host memory is fetched by the one before it, and the slot that it writes is
//! stored by the one after it. In between they are carries.

use rustc_hash::FxHashMap;

use crate::command::{ArrayId, Arrays, Command, Transfer, Window};

#[derive(Default)]
pub struct Pipelined {
    pub before: Vec<Command>,
    pub body: Vec<Command>,
    pub carries: Vec<ArrayId>,
    pub after: Vec<Command>,
}

pub fn sweeping(command: &Command) -> Option<(&Transfer, &Window)> {
    let Command::Transfer { transfer, .. } = command else { return None };
    Some((transfer, transfer.window.as_ref().filter(|window| window.iterations.is_some())?))
}

pub fn pipeline(count: u64, body: Vec<Command>, carries: Vec<ArrayId>, arrays: &Arrays) -> Pipelined {
    if count < 2 || !body.iter().any(|command| sweeping(command).is_some()) {
        return Pipelined { body, carries, ..Pipelined::default() };
    }
    let mut users = FxHashMap::<ArrayId, Vec<(usize, bool)>>::default();
    for (position, command) in body.iter().enumerate() {
        for (id, is_written) in command.footprint() {
            users.entry(id).or_default().push((position, is_written));
        }
    }
    // The carry that a store updates, if nothing else touches it, and the copies that take it and hand it on.
    let stack_of = |updated: ArrayId| {
        let &[(first, _), _, (last, _)] = &users[&updated][..] else { return None };
        let (&Command::Copy { from, .. }, &Command::Copy { to, .. }) = (&body[first], &body[last]) else { return None };
        (from == to && users[&from].len() == 2).then_some((from, [first, last]))
    };

    let mut own = Pipelined { carries, ..Pipelined::default() };
    let mut middle = Vec::from_iter(body.iter().cloned().map(Some));
    let mut handed_on = vec![Vec::new(); body.len()];
    let mut tail = Vec::new();
    for (position, (transfer, window)) in body.iter().enumerate().filter_map(|(n, it)| Some((n, sweeping(it)?))) {
        let &Transfer { from, to, .. } = transfer;
        let shifted = |from, to, by: i64, iterations| {
            let window = Window { offset: window.offset + by * window.stride, iterations, ..*window };
            Command::from(Transfer { from, to, window: Some(window) })
        };
        if window.is_of_source && users[&from].iter().all(|&(_, is_written)| !is_written) {
            let [carry, next] = [to; 2].map(|id| arrays.twin(id));
            own.before.push(shifted(from, carry, 0, None));
            middle[position] = Some(Command::Copy { from: carry, to });
            own.carries.push(carry);
            tail.push((Some(shifted(from, next, 1, Some(0..count - 1))), Command::Copy { from: next, to: carry }));
        } else if let Some((stack, [first, last])) = stack_of(to).filter(|_| !window.is_of_source) {
            let [carry, next] = [from; 2].map(|id| arrays.twin(id));
            own.before.push(Command::Allocate(carry));
            own.body.extend(middle[first].take());
            own.body.push(shifted(carry, to, -1, Some(1..count)));
            middle[position] = None;
            // After its last reader, the slot can become the carry where it lies.
            let readers = users[&from].iter().filter(|user| user.0 >= position).take_while(|user| !user.1);
            handed_on[readers.last().map_or(position, |user| user.0)].push(Command::Copy { from, to: next });
            own.carries.push(carry);
            tail.extend(middle[last].take().map(|copy| (None, copy)));
            tail.push((None, Command::Copy { from: next, to: carry }));
            own.after.push(shifted(carry, stack, count as i64 - 1, None));
        }
    }
    let (fetches, copies): (Vec<_>, Vec<_>) = tail.into_iter().unzip();
    own.body.extend(middle.into_iter().zip(handed_on).flat_map(|(command, copies)| command.into_iter().chain(copies)));
    own.body.extend(fetches.into_iter().flatten().chain(copies));
    own
}

/// A body as it runs in one iteration, outside its loop.
pub fn in_iteration(body: Vec<Command>, iteration: u64) -> Vec<Command> {
    retime(body, |window, [first, end]| {
        window.offset += iteration as i64 * window.stride;
        window.iterations = None;
        (first..end).contains(&iteration)
    })
}

/// A body as it runs in the even or the odd iterations, in a loop of half as many.
pub fn in_every_other(body: Vec<Command>, phase: u64) -> Vec<Command> {
    retime(body, |window, bounds| {
        let [first, end] = bounds.map(|bound| bound.saturating_sub(phase).div_ceil(2));
        window.offset += phase as i64 * window.stride;
        window.stride *= 2;
        window.iterations = Some(first..end);
        first < end
    })
}

/// Changes each window that sweeps, given its iterations. `change` tells whether its transfer still takes place.
fn retime(body: Vec<Command>, change: impl Fn(&mut Window, [u64; 2]) -> bool) -> Vec<Command> {
    let retimed = |mut command: Command| {
        if let Command::Transfer { transfer: Transfer { to, window: Some(window), .. }, .. } = &mut command
            && let Some(iterations) = window.iterations.clone()
            && !change(window, [iterations.start, iterations.end])
        {
            return window.is_of_source.then_some(Command::Allocate(*to));
        }
        Some(command)
    };
    body.into_iter().filter_map(retimed).collect()
}
