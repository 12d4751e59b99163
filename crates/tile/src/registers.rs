//! Tiles in registers, and what a thread does to them with no other's help.

use kernel::{Binary, Builder, Val, Var};
use target::Axis;

use crate::Layout;

/// A tile in registers: the scalars that the running thread holds of it.
#[derive(Clone, Debug)]
pub struct Tile {
    layout: Layout,
    values: Vec<Val>,
}

impl Tile {
    /// `values` come in the order of the layout's registers.
    pub fn new(layout: &Layout, values: Vec<Val>) -> Self {
        assert_eq!(values.len(), layout.register_count(), "a tile does not fill its layout");
        Self { layout: layout.clone(), values }
    }

    pub fn splat(layout: &Layout, value: Val) -> Self {
        Self::new(layout, vec![value; layout.register_count()])
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn values(&self) -> &[Val] {
        &self.values
    }

    /// Applies `function` to each element, row by row.
    pub fn map(&self, function: impl Fn(Val) -> Val) -> Self {
        self.map_registers(|register| function(self.values[register]))
    }

    /// The same, on several tiles of one layout.
    pub fn zip<const N: usize>(tiles: [&Tile; N], function: impl Fn([Val; N]) -> Val) -> Self {
        assert!(tiles.iter().all(|tile| tile.layout == tiles[0].layout), "tiles differ in layout");
        tiles[0].map_registers(|register| function(tiles.map(|tile| tile.values[register])))
    }

    /// Adds, subtracts or multiplies tiles of `F32`s of one layout, two neighbouring registers at a time.
    pub fn in_pairs(&self, b: &Builder, op: Binary, other: &Tile) -> Self {
        let pair = |(x, y): (&[Val], &[Val])| match (x, y) {
            (&[x0, x1], &[y0, y1]) => b.binary_pair(op, [x0, x1], [y0, y1]).to_vec(),
            _ => vec![b.binary(op, x[0], y[0])],
        };
        Self::new(&self.layout, self.values.chunks(2).zip(other.values.chunks(2)).flat_map(pair).collect())
    }

    /// `self * factor + addend`, likewise.
    pub fn fma_in_pairs(&self, b: &Builder, factor: Val, addend: &Tile) -> Self {
        let pair = |(x, y): (&[Val], &[Val])| match (x, y) {
            (&[x0, x1], &[y0, y1]) => b.fma_pair([x0, x1], [factor; 2], [y0, y1]).to_vec(),
            _ => vec![b.fma(x[0], factor, y[0])],
        };
        Self::new(&self.layout, self.values.chunks(2).zip(addend.values.chunks(2)).flat_map(pair).collect())
    }

    fn map_registers(&self, function: impl Fn(usize) -> Val) -> Self {
        let mut values = self.values.clone();
        for register in self.layout.lines(Axis::Column).into_iter().flatten() {
            values[register] = function(register);
        }
        Self::new(&self.layout, values)
    }

    /// Combines what this thread holds of each line along `axis`.
    pub fn reduce_registers(&self, axis: Axis, combine: impl Fn(Val, Val) -> Val) -> Self {
        let mut values = Vec::new();
        for line in self.layout.lines(axis) {
            let rest = line[1..].iter().map(|&register| self.values[register]);
            values.push(rest.fold(self.values[line[0]], &combine));
        }
        Self::new(&self.layout.reduced_in_registers(axis), values)
    }

    /// Likewise, from the values of `start`, which has the layout of the result.
    pub fn fold_registers(&self, axis: Axis, start: &Tile, combine: impl Fn(Val, Val) -> Val) -> Self {
        let fold = |(line, &start): (Vec<usize>, &Val)| {
            line.iter().map(|&register| self.values[register]).fold(start, &combine)
        };
        Self::new(&start.layout, self.layout.lines(axis).into_iter().zip(&start.values).map(fold).collect())
    }

    /// The sums of what this thread holds of each row of `F32`s, two at a time where they are evenly many.
    pub fn add_rows_in_pairs(&self, b: &Builder) -> Self {
        let sum = |line: Vec<usize>| {
            let pairs = line.as_chunks().0.iter().map(|pair: &[usize; 2]| pair.map(|register| self.values[register]));
            let [even, odd] =
                pairs.reduce(|sums, pair| b.binary_pair(Binary::Add, sums, pair)).expect("a row has a pair");
            b.add(even, odd)
        };
        if self.layout.lines(Axis::Column)[0].len() % 2 == 1 {
            return self.reduce_registers(Axis::Column, |x, y| b.add(x, y));
        }
        Self::new(
            &self.layout.reduced_in_registers(Axis::Column),
            self.layout.lines(Axis::Column).into_iter().map(sum).collect(),
        )
    }

    /// Repeats along `axis` a tile that was reduced along it. `layout` must give each thread the same lines.
    pub fn broadcast(&self, axis: Axis, layout: &Layout) -> Self {
        let is_local = self.layout == layout.reduced(axis) || self.layout == layout.reduced_in_registers(axis);
        assert!(is_local, "a broadcast would move values between threads");
        let mut values = vec![self.values[0]; layout.register_count()];
        for (line, &value) in layout.lines(axis).into_iter().zip(&self.values) {
            for register in line {
                values[register] = value;
            }
        }
        Self::new(layout, values)
    }
}

/// A tile in registers that can be assigned again, as one that a loop carries is.
pub struct TileVar {
    layout: Layout,
    /// Each holds a vector of `width` consecutive registers.
    pub(crate) vars: Vec<Var>,
    width: usize,
}

impl TileVar {
    pub fn new(b: &Builder, initial: &Tile) -> Self {
        Self::in_vectors(b, initial, 1)
    }

    pub(crate) fn in_vectors(b: &Builder, initial: &Tile, width: usize) -> Self {
        let vars = initial.values.chunks(width).map(|values| b.var(b.vector(values))).collect();
        Self { layout: initial.layout.clone(), vars, width }
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn get(&self, b: &Builder) -> Tile {
        let vectors: Vec<Val> = self.vars.iter().map(|&var| b.get(var)).collect();
        let mut values = Vec::new();
        for vector in vectors {
            values.extend((0..self.width as u32).map(|lane| b.extract(vector, lane)));
        }
        Tile::new(&self.layout, values)
    }

    pub fn set(&self, b: &Builder, tile: &Tile) {
        assert_eq!(self.layout, tile.layout, "a variable changes its layout");
        for (&var, values) in self.vars.iter().zip(tile.values.chunks(self.width)) {
            b.set(var, b.vector(values));
        }
    }
}
