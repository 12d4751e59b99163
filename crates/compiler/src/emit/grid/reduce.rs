//! A program's reductions and scans.

use ir::{Node, Op, other_dims};
use kernel::{Index, Val, Var};
use tile::{Axis, Combiner, Tile};

use super::{Point, Program};
use crate::emit::tuple;
use crate::generate::{At, Generator, Variables, select_all, zero};
use crate::plan::grid::{Step, Sweep, place};
use crate::scalar::{self, Element};

impl Program<'_, '_> {
    /// Threads combine tuples: a flag that says whether any element has gone in, and the parts of each result.
    pub(super) fn reduce(&self, generator: &Generator, node: &Node, sweep: &Sweep, axes: &[Axis], step: &Step) {
        let k = self.k;
        let Op::Reduce { combine, .. } = &node.op else { unreachable!("the step is a reduction") };
        let (inputs, initial) = node.operands.split_at(node.results.len());
        let dtypes = Vec::from_iter(inputs.iter().map(|&input| generator.graph().dtype(input)));
        // With an identity to stand for no element, the flag is always set, and costs nothing.
        let identity = combine
            .as_binary()
            .and_then(|op| op.identity(dtypes[0]))
            .filter(|_| !dtypes[0].is_complex())
            .map(|number| scalar::from_number(k, dtypes[0], number));
        let tuple = |exists: Val, elements: &[Element]| match identity {
            Some(identity) => scalar::select(k, exists, elements[0], identity).parts().to_vec(),
            None => [tuple::parts(elements), vec![exists]].concat(),
        };
        let flag = |tuple: &[Val]| if identity.is_some() { k.bool(true) } else { tuple[tuple.len() - 1] };
        let merge = |x: &[Val], y: &[Val]| {
            let first = tuple::from_parts(&dtypes, x);
            let second = tuple::from_parts(&dtypes, y);
            let both = k.apply(combine, &[&first[..], &second].concat());
            tuple(k.or(flag(x), flag(y)), &select_all(k, flag(x), &select_all(k, flag(y), &both, &first), &second))
        };
        let combiner = if identity.is_some() { Combiner::commutative(merge) } else { Combiner::new(merge) };

        let results = axes.iter().fold(sweep.clone(), |sweep, &axis| sweep.reduced(axis));
        let inner = Axis::BOTH.map(|axis| if axes.contains(&axis) { sweep.tiles()[axis as usize] } else { 1 });
        let lines = sweep.layout.lines(axes[0]);
        let shape = sweep.layout.shape();
        self.each_tile(&results, |origin| {
            let line_totals = |tile: &Index| {
                let origin = [&origin[0] + tile / inner[1] * shape[0], &origin[1] + tile % inner[1] * shape[1]];
                let terms = self.map(&self.points(sweep, &origin, |_| {}), |point| {
                    tuple(
                        point.exists,
                        &Vec::from_iter(inputs.iter().map(|&input| generator.element(k, input, &point.at))),
                    )
                });
                let total = |line: &Vec<usize>| {
                    line[1..].iter().fold(terms[line[0]].clone(), |total, &register| merge(&total, &terms[register]))
                };
                Vec::from_iter(lines.iter().map(total))
            };
            let totals = match inner[0] * inner[1] {
                1 => line_totals(&Index::zero()),
                tiles => {
                    let nothing = tuple(k.bool(false), &Vec::from_iter(dtypes.iter().map(|&dtype| zero(k, dtype))));
                    let vars: Vec<Vec<Var>> =
                        lines.iter().map(|_| nothing.iter().map(|&part| k.var(part)).collect()).collect();
                    let get = |vars: &Vec<Var>| Vec::from_iter(vars.iter().map(|&var| k.get(var)));
                    k.repeat(tiles, |tile| {
                        for (vars, added) in vars.iter().zip(line_totals(&tile)) {
                            for (&var, part) in vars.iter().zip(merge(&get(vars), &added)) {
                                k.set(var, part);
                            }
                        }
                    });
                    vars.iter().map(get).collect()
                }
            };
            let per_lane = sweep.layout.reduced_in_registers(axes[0]);
            let part = |number: usize| Tile::new(&per_lane, totals.iter().map(|total| total[number]).collect());
            let mut tiles = Vec::from_iter((0..totals[0].len()).map(part));
            for &axis in axes {
                tiles = tile::reduce(k, &Vec::from_iter(&tiles), axis, &combiner);
            }
            let first = Vec::from_iter(initial.iter().map(|&value| generator.element(k, value, &At::scalar(k))));
            let finish = |register: usize| {
                let total =
                    tuple::from_parts(&dtypes, &Vec::from_iter(tiles.iter().map(|tile| tile.values()[register])));
                let is_plain = identity.is_some_and(|identity| identity.parts() == first[0].parts());
                if is_plain { total } else { k.apply(combine, &[&first[..], &total].concat()) }
            };
            let points: Vec<Point> = self.points(&results, origin, |_| {});
            let finished = Vec::from_iter((0..points.len()).map(finish));
            for (number, &(_, slot)) in step.kept.iter().enumerate() {
                self.slots.put(slot, &points, &Vec::from_iter(finished.iter().map(|each| each[number])));
            }
        });
    }

    pub(super) fn scan(&self, generator: &Generator, node: &Node, step: &Step) {
        let k = self.k;
        let Op::Scan { dim, reverse, ref combine } = node.op else { unreachable!("the step is a scan") };
        let shape = generator.graph().shape(node.operands[0]);
        let lines = shape.iter().product::<u64>() / shape[dim];
        k.repeat(lines.div_ceil(k.threads().into()), |round| {
            k.within(&(round * k.threads() + k.thread()), lines, |line| {
                let at = |number: Index| {
                    let mut coordinates = vec![Index::zero(); shape.len()];
                    place(&mut coordinates, shape, &other_dims(shape.len(), &[dim]), &line);
                    coordinates[dim] = if reverse { -number + (shape[dim] - 1) } else { number };
                    At::new(k, k.bool(true), &coordinates, shape)
                };
                let terms =
                    |at: &At| Vec::from_iter(node.operands.iter().map(|&input| generator.element(k, input, at)));
                let give = |at: &At, totals: &[Element]| {
                    for (&(_, slot), &total) in step.kept.iter().zip(totals) {
                        let (array, start) = self.slots.array(slot).expect("a scan's results are in memory");
                        array.store(k, start + &at.position, total);
                    }
                };
                let first = terms(&at(Index::zero()));
                give(&at(Index::zero()), &first);
                let totals = Variables::new(k, &first);
                k.repeat(shape[dim] - 1, |number| {
                    let at = at(number + 1);
                    let next = k.apply(combine, &[totals.get(k), terms(&at)].concat());
                    totals.set(k, &next);
                    give(&at, &next);
                });
            });
        });
    }
}
