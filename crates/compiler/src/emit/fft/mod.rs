//! Fourier transforms of any length, one dimension at a time.
//!
//! A length with small prime factors takes Stockham's stages, as many in one launch as fit in LDS. Any other
//! becomes a convolution of such a length, by Bluestein's method. Only forward complex transforms are computed: the
//! other kinds differ in how values are read and written.

mod butterfly;
mod pass;

use ir::{DType, FftKind, Op};
use kernel::{Binary, Index, Scalar};
use pass::Pass;

use crate::analysis::{FourierPass, Lines, fourier_passes};
use crate::command::Array;
use crate::emit::{EmitContext, KernelBuilder};
use crate::plan::{FftConfig, PassConfig, TransformConfig};
use crate::scalar::{self, Complex, Expr};

pub fn emit(cx: &EmitContext, config: &FftConfig) {
    let result = cx.result_type(0);
    let dtype = result.dtype.complex().expect("the rule checks the type");
    let is_inverse = matches!(cx.node.op, Op::Fft { kind: FftKind::Inverse | FftKind::RealInverse, .. });
    let dims = fourier_passes(cx.graph, cx.node);
    let mut from: Option<Array> = None;
    for (step, &FourierPass { lines, source, target }) in dims.iter().enumerate() {
        let length = lines.length;
        let to = (step + 1 < dims.len()).then(|| cx.scratch(dtype, target.elements()));
        Transform {
            lines,
            dtype,
            read: &|k, line, at| {
                // The upper half of a real signal's spectrum mirrors the lower.
                let mirrored = Expr::new(k, k.less(source.length - 1, at));
                let at = if source.length < length { k.min_index(at, -at + length) } else { at.clone() };
                let place = source.place(line, &at);
                let element = from.map_or_else(|| k.operand_at(0, &place), |from| k.input(from).load(k, &place));
                let z = Complex::of(k, scalar::convert(k, element, dtype));
                let z = z.unless(mirrored, z.conj());
                if is_inverse { z.swapped() } else { z }
            },
            write: &|k, line, at, z| {
                let z = if is_inverse { z.swapped().map(|part| part * (1.0 / length as f64)) } else { z };
                let is_kept = k.less(at, target.length);
                let place = target.place(line, at);
                match to {
                    Some(to) => k.output(to).store_if(k, is_kept, place, z.element(dtype)),
                    None => k.write_at(is_kept, 0, place, z.element(result.dtype)),
                }
            },
        }
        .run(cx, &config.transforms[step]);
        from = to;
    }
}

type ReadComplex<'a> = &'a dyn for<'k> Fn(&'k KernelBuilder, &Index, &Index) -> Complex<'k>;
type WriteComplex<'a> = &'a dyn for<'k> Fn(&'k KernelBuilder, &Index, &Index, Complex<'k>);

/// Forward transforms of lines. `read` and `write` take a line and a position in it.
#[derive(Clone, Copy)]
struct Transform<'a> {
    lines: Lines,
    dtype: DType,
    read: ReadComplex<'a>,
    write: WriteComplex<'a>,
}

/// Lines of complex numbers in a temporary array.
#[derive(Clone, Copy)]
struct DeviceLines {
    array: Array,
    lines: Lines,
}

impl DeviceLines {
    fn new(cx: &EmitContext, dtype: DType, lines: Lines) -> Self {
        Self { array: cx.scratch(dtype, lines.elements()), lines }
    }

    fn read<'k>(self, k: &'k KernelBuilder, line: &Index, at: &Index) -> Complex<'k> {
        Complex::of(k, k.input(self.array).load(k, self.lines.place(line, at)))
    }

    fn write(self, k: &KernelBuilder, line: &Index, at: &Index, z: Complex) {
        k.output(self.array).store(k, self.lines.place(line, at), z.element(self.array.dtype));
    }
}

impl Transform<'_> {
    fn run(self, cx: &EmitContext, config: &TransformConfig) {
        match config {
            TransformConfig::Stockham(passes) => self.run_passes(cx, 1, passes),
            TransformConfig::Bluestein { padded, filter, lines } => self.convolve(cx, *padded, filter, lines),
        }
    }

    /// From sub-transforms of the length `done`.
    fn run_passes(self, cx: &EmitContext, done: u64, passes: &[PassConfig]) {
        let (first, rest) = passes.split_first().expect("a transform has a pass");
        if rest.is_empty() {
            return Pass::new(self, done, first).launch(cx);
        }
        let between = DeviceLines::new(cx, self.dtype, self.lines);
        let writing = Transform { write: &|k, line, at, z| between.write(k, line, at, z), ..self };
        Pass::new(writing, done, first).launch(cx);
        let reading = Transform { read: &|k, line, at| between.read(k, line, at), ..self };
        reading.run_passes(cx, done * first.size, rest);
    }

    /// Bluestein's method: with `c(j) = exp(-pi i j^2 / n)`, the transform of `x` is `c` times the convolution of
    /// `x c` with the conjugate of `c`.
    fn convolve(self, cx: &EmitContext, padded: u64, filter_passes: &[PassConfig], passes: &[PassConfig]) {
        let length = self.lines.length;
        let padded = Lines { length: padded, ..self.lines };
        let filter = DeviceLines::new(cx, self.dtype, Lines { outer: 1, inner: 1, ..padded });
        let spectrum = DeviceLines::new(cx, self.dtype, padded);
        Transform {
            lines: filter.lines,
            read: &|k, _, at| {
                let distance = k.min_index(at, -at + padded.length);
                self.chirp(k, &distance).conj().map(|part| part.unless(part.with(k.less(length - 1, &distance)), 0.0))
            },
            write: &|k, line, at, z| filter.write(k, line, at, z.map(|part| part / padded.length as f64)),
            ..self
        }
        .run_passes(cx, 1, filter_passes);
        Transform {
            lines: padded,
            read: &|k, line, at| {
                let z = (self.read)(k, line, &k.min_index(at, length - 1)) * self.chirp(k, at);
                z.map(|part| part.unless(part.with(k.less(length - 1, at)), 0.0))
            },
            write: &|k, line, at, z| spectrum.write(k, line, at, (z * filter.read(k, &Index::zero(), at)).swapped()),
            ..self
        }
        .run_passes(cx, 1, passes);
        Transform {
            lines: padded,
            read: &|k, line, at| spectrum.read(k, line, at),
            write: &|k, line, at, z| {
                k.when(k.less(at, length), || (self.write)(k, line, at, z.swapped() * self.chirp(k, at)));
            },
            ..self
        }
        .run_passes(cx, 1, passes);
    }

    fn chirp<'k>(self, k: &'k KernelBuilder, at: &Index) -> Complex<'k> {
        let period = 2 * self.lines.length;
        let at = Expr::of(k, at, if at.max() < 1 << 15 && period < 1 << 31 { Scalar::I32 } else { Scalar::I64 });
        let step = (at * at).binary(Binary::URem, period as i64).below(period);
        butterfly::root(k, scalar::register(self.dtype).0, &step, period)
    }
}
