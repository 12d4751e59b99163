//! A stable merge sort for any comparator.
//!
//! A thread group sorts a tile in LDS: each thread sorts a few elements in its registers, and the runs are then merged
//! in pairs, each thread finding its share of a merge by bisection. Longer lines take one more launch for each
//! doubling. Only the arrays that the comparator reads are moved; the others are gathered at the end.

use ir::{DType, Graph, Op};
use kernel::{Binary, Index, Scalar, Val};

use super::thread_group::ThreadGroups;
use super::tuple::{self, LdsTuples, Tuple};
use crate::analysis::{Lines, counting_type, sort_keys};
use crate::command::Array;
use crate::emit::{EmitContext, KernelBuilder};
use crate::generate::{Variables, select_all};
use crate::plan::SortConfig;
use crate::scalar::{self, Element, Expr};

pub fn emit(cx: &EmitContext, config: &SortConfig) {
    let (lines, less) = lines_and_comparator(cx);
    let dtypes = cx.result_dtypes();
    let keys = sort_keys(less);
    let position = (keys.len() < dtypes.len()).then(|| counting_type(lines.length));
    Sort {
        lines: lines.count(),
        length: lines.length,
        dtypes: &keys.iter().map(|&key| dtypes[key]).chain(position).collect::<Vec<_>>(),
        less: &|k, x, y| compare(k, less, &keys, |place| [x[place], y[place]]),
        read: &|k, line, at| {
            let position = position.map(|dtype| scalar::from_integer(k, k.value(at), dtype));
            keys.iter().map(|&key| k.operand_at(key, lines.place(line, at))).chain(position).collect()
        },
        write: &|k, line, at, sorted| {
            for input in 0..dtypes.len() {
                let element = match keys.binary_search(&input) {
                    Ok(place) => sorted[place],
                    Err(_) => k.operand_at(input, lines.place(line, &sorted[keys.len()].expr(k).below(lines.length))),
                };
                k.write_at(k.bool(true), input, lines.place(line, at), element);
            }
        },
    }
    .run(cx, config);
}

/// Sorts the elements' positions in their arrays.
pub fn emit_indirect(cx: &EmitContext, config: &SortConfig) {
    let (lines, less) = lines_and_comparator(cx);
    let keys = sort_keys(less);
    let dtype = counting_type(lines.elements());
    let fetch = |k: &KernelBuilder, input: usize, moved: &[Element]| {
        k.operand_at(input, moved[0].expr(k).below(lines.elements()))
    };
    Sort {
        lines: lines.count(),
        length: lines.length,
        dtypes: &[dtype],
        less: &|k, x, y| compare(k, less, &keys, |place| [x, y].map(|moved| fetch(k, keys[place], moved))),
        read: &|k, line, at| vec![scalar::from_integer(k, k.value(lines.place(line, at)), dtype)],
        write: &|k, line, at, sorted| {
            for input in 0..cx.node.results.len() {
                k.write_at(k.bool(true), input, lines.place(line, at), fetch(k, input, sorted));
            }
        },
    }
    .run(cx, config);
}

fn lines_and_comparator<'a>(cx: &EmitContext<'a>) -> (Lines, &'a Graph) {
    let Op::Sort { dim, less, .. } = &cx.node.op else { unreachable!("not a sort") };
    (Lines::along(&cx.operand_type(0).shape, *dim), less)
}

/// Applies the comparator. `pair` gives the two elements of a key, by its place among the keys.
fn compare(k: &KernelBuilder, less: &Graph, keys: &[usize], pair: impl Fn(usize) -> [Element; 2]) -> Val {
    let unread = tuple::zeros(k, &k.cx.result_dtypes());
    let arguments = (0..unread.len()).flat_map(|input| keys.binary_search(&input).map_or([unread[input]; 2], &pair));
    k.apply(less, &arguments.collect::<Tuple>())[0].parts()[0]
}

type Less<'a> = &'a dyn Fn(&KernelBuilder, &[Element], &[Element]) -> Val;
type ReadTuple<'a> = &'a dyn Fn(&KernelBuilder, &Index, &Index) -> Tuple;
type WriteTuple<'a> = &'a dyn Fn(&KernelBuilder, &Index, &Index, &[Element]);

/// `read` and `write` take a line and a position in it. A `less` that is no order spoils the result, but no memory.
#[derive(Clone, Copy)]
pub struct Sort<'a> {
    pub lines: u64,
    pub length: u64,
    pub dtypes: &'a [DType],
    pub less: Less<'a>,
    pub read: ReadTuple<'a>,
    pub write: WriteTuple<'a>,
}

/// Two sorted runs, `start..middle` and `middle..end`.
#[derive(Clone, Copy)]
struct Runs<'b> {
    start: Expr<'b>,
    middle: Expr<'b>,
    end: Expr<'b>,
}

impl<'b> Runs<'b> {
    /// The runs of `width` elements from `start`, cut off at `length`.
    fn new(start: Expr<'b>, width: Expr<'b>, length: Expr<'b>) -> Self {
        let [start, middle, end] =
            [start, start + width, start + width + width].map(|x| x.binary(Binary::SMin, length));
        Self { start, middle, end }
    }

    /// The position in each run that a merge has reached after `taken` elements, or after all of them.
    fn split(self, taken: Expr<'b>, second_is_less: impl FnOnce(Expr<'b>, Expr<'b>) -> Val) -> [Expr<'b>; 2] {
        let b = taken.b;
        let sum = self.middle + (self.start + taken).binary(Binary::SMin, self.end);
        let low = b.var((sum - self.end).binary(Binary::SMax, self.start).val);
        let high = b.var((sum - self.middle).binary(Binary::SMin, self.middle).val);
        let get = |var| taken.with(b.get(var));
        b.repeat_while(
            || get(low).lt(get(high)).val,
            || {
                let probe = (get(low) + get(high)) >> 1;
                let too_far = probe.with(second_is_less(probe, sum - probe - 1));
                b.set(high, get(high).unless(too_far, probe).val);
                b.set(low, (probe + 1).unless(too_far, get(low)).val);
            },
        );
        [get(low), sum - get(low)]
    }
}

impl Sort<'_> {
    pub fn run(self, cx: &EmitContext, config: &SortConfig) {
        if config.merges == 0 {
            return self.sort_tiles(cx, config, &|_| {});
        }
        // The width of the runs is kept beside them, so that all passes but the last are the same kernel.
        let halves = [(); 2].map(|()| Half {
            arrays: cx.scratch_tuples(self.dtypes, self.lines * self.length),
            tiles_per_run: cx.scratch(counting_type(self.length), 1),
            length: self.length,
        });
        let start_counting = |k: &KernelBuilder| halves[0].set_tiles_per_run(k, k.int(Scalar::I32, 1));
        let first = Sort { write: &|k, line, at, tuple| halves[0].write(k, line, at, tuple), ..self };
        first.sort_tiles(cx, config, &start_counting);
        let passes = config.merges as usize;
        for pass in 0..passes - 1 {
            let from = &halves[pass % 2];
            let to = &halves[1 - pass % 2];
            let merge = Sort { write: &|k, line, at, tuple| to.write(k, line, at, tuple), ..self };
            merge.merge_tiles(cx, config, from, Some(to));
        }
        self.merge_tiles(cx, config, &halves[(passes - 1) % 2], None);
    }

    fn sort_tiles(self, cx: &EmitContext, config: &SortConfig, prologue: &dyn Fn(&KernelBuilder)) {
        let run = config.run;
        let tile = config.tile();
        let tiles = self.length.div_ceil(tile);
        let groups = ThreadGroups::new(self.lines * tiles, config.group_size, config.threads);
        groups.launch(cx, |group| {
            let k = group.k;
            prologue(k);

            let line = &group.task / tiles;
            let first = &group.task % tiles * tile;
            let base = &group.slot * tile;
            let count = k.min_index(-&first + self.length, tile);
            let shared = LdsTuples::new(k, self.dtypes, tile * groups.per_workgroup);
            let read = |at: &Index| (self.read)(k, &line, &k.min_index(&first + at, self.length - 1));
            group.each_deep([Index::zero(), tile.into()], config.loads, read, |at, tuple| {
                shared.set(&base + at, &tuple)
            });
            k.barrier();
            let own = &base + &group.lane * run;
            let put = |tuples: &[Tuple]| {
                for (i, tuple) in tuples.iter().enumerate() {
                    shared.set(&own + i, tuple);
                }
            };
            let unsorted: Vec<_> = (0..run).map(|i| shared.get(&own + i)).collect();
            put(&self.sort_registers(k, &unsorted, &count - &group.lane * run));
            k.barrier();
            k.repeat(config.group_size.next_power_of_two().ilog2(), |level| {
                let [level, lane, count] = [&level, &group.lane, &count].map(|x| Expr::of(k, x, Scalar::I32));
                let rank = lane & ((level.constant(2) << level) - 1);
                let runs = Runs::new((lane - rank) * run as i64, level.constant(run as i64) << level, count);
                let merged = self.merge(k, runs, rank * run as i64, config, |at| shared.get(&base + at));
                k.barrier();
                put(&merged);
                k.barrier();
            });
            k.when(group.is_needed, || {
                group.each(0, &count, |at| (self.write)(k, &line, &(&first + &at), &shared.get(&base + &at)));
            });
        });
    }

    /// Sorts the first `count` tuples by exchanging neighbours.
    fn sort_registers(self, k: &KernelBuilder, tuples: &[Tuple], count: Index) -> Vec<Tuple> {
        let variables: Vec<_> = tuples.iter().map(|tuple| Variables::new(k, tuple)).collect();
        k.repeat(tuples.len().div_ceil(2), |_| {
            for i in (1..tuples.len()).step_by(2).chain((2..tuples.len()).step_by(2)) {
                let x = variables[i - 1].get(k);
                let y = variables[i].get(k);
                let swap = k.and(k.less(i, &count), (self.less)(k, &y, &x));
                variables[i - 1].set(k, &select_all(k, swap, &y, &x));
                variables[i].set(k, &select_all(k, swap, &x, &y));
            }
        });
        variables.iter().map(|variables| variables.get(k)).collect()
    }

    /// One thread's share of the merge of two runs of a tile, after `taken` elements.
    fn merge(
        self,
        k: &KernelBuilder,
        runs: Runs,
        taken: Expr,
        config: &SortConfig,
        get: impl Fn(Index) -> Tuple,
    ) -> Vec<Tuple> {
        let tile = config.tile();
        let [mut i, mut j] = runs.split(taken, |i, j| (self.less)(k, &get(j.below(tile)), &get(i.below(tile))));
        let peek = |at: Expr| get(at.binary(Binary::SMin, tile as i64 - 1).below(tile));
        let mut x = peek(i);
        let mut y = peek(j);
        let mut step = || {
            let second = j.lt(runs.end) & (i.ge(runs.middle) | i.with((self.less)(k, &y, &x)));
            let least = select_all(k, second.val, &y, &x);
            (i, j) = ((i + 1).unless(second, i), j.unless(second, j + 1));
            let next = peek(i.unless(second, j));
            (x, y) = (select_all(k, second.val, &x, &next), select_all(k, second.val, &next, &y));
            least
        };
        (0..config.run).map(|_| step()).collect()
    }

    /// Merges neighbouring runs of `from`. Each workgroup makes one tile of the result.
    fn merge_tiles(self, cx: &EmitContext, config: &SortConfig, from: &Half, to: Option<&Half>) {
        let run = config.run;
        let tile = config.tile();
        let tiles = self.length.div_ceil(tile);
        let groups = ThreadGroups::new(self.lines * tiles, config.group_size, 1);
        groups.launch(cx, |group| {
            let k = group.k;

            let line = &group.task / tiles;
            let number = &group.task % tiles;
            let first = &number * tile;
            let tiles_per_run = k.input(from.tiles_per_run).load(k, 0).expr(k);
            to.inspect(|to| to.set_tiles_per_run(k, (tiles_per_run * 2).val));
            let wide = |index: &Index| Expr::of(k, index, tiles_per_run.scalar());
            let get = |at: Expr| k.load_tuple(&from.arrays, &(&line * self.length + at.below(self.length)));

            // The first two threads find where the tile's elements begin and end in the two runs.
            let rank = wide(&number) & (tiles_per_run * 2 - 1);
            let start = (wide(&number) - rank) * tile as i64;
            let runs = Runs::new(start, tiles_per_run * tile as i64, start.constant(self.length as i64));
            let bounds = k.shared(start.scalar(), 4);
            k.when(k.less(&group.lane, 2), || {
                let taken = (rank + wide(&group.lane)) * tile as i64;
                let split = runs.split(taken, |i, j| (self.less)(k, &get(j), &get(i)));
                for (side, at) in split.iter().enumerate() {
                    k.store(bounds, &group.lane * 2 + side, at.val);
                }
            });
            k.barrier();
            let [i, j, i_end] = [0, 1, 2].map(|bound| start.with(k.load(bounds, bound)));
            let count = k.min_index(-&first + self.length, tile);
            let from_first = (i_end - i).binary(Binary::SMax, 0).binary(Binary::SMin, wide(&count));

            let shared = LdsTuples::new(k, self.dtypes, tile);
            let read = |at: &Index| {
                let source = (j - from_first).unless(wide(at).lt(from_first), i) + wide(at);
                get(source.binary(Binary::SMin, self.length as i64 - 1))
            };
            group.each_deep([Index::zero(), tile.into()], config.loads, read, |at, tuple| shared.set(at, &tuple));
            k.barrier();
            let narrow = |index: &Index| Expr::of(k, index, Scalar::I32);
            let [start, middle, end] = [&Index::zero(), &from_first.below(tile + 1), &count].map(narrow);
            let own = &group.lane * run;
            let merged = self.merge(k, Runs { start, middle, end }, narrow(&own), config, |at| shared.get(at));
            k.barrier();
            for (item, tuple) in merged.iter().enumerate() {
                shared.set(&own + item, tuple);
            }
            k.barrier();
            group.each(0, &count, |at| (self.write)(k, &line, &(&first + &at), &shared.get(&at)));
        });
    }
}

/// One of the two places that the passes of a long sort go back and forth between.
struct Half {
    arrays: Vec<Array>,
    tiles_per_run: Array,
    length: u64,
}

impl Half {
    fn write(&self, k: &KernelBuilder, line: &Index, at: &Index, tuple: &[Element]) {
        k.store_tuple(k.bool(true), &self.arrays, &(line * self.length + at), tuple);
    }

    fn set_tiles_per_run(&self, k: &KernelBuilder, count: Val) {
        let count = scalar::from_integer(k, count, self.tiles_per_run.dtype);
        k.when(k.equal(k.global_thread(), 0), || k.output(self.tiles_per_run).store(k, 0, count));
    }
}
