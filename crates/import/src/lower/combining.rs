//! The operations that apply a region to elements.

use ir::{Op, Values, WindowDim};

use super::{Lowering, Site, movement};
use crate::error::{Result, ensure, invalid, unsupported};
use crate::syntax::{Attributes, SCATTER_DIMS};

impl<'a> Lowering<'a> {
    pub(super) fn map(&mut self, site: &Site<'a>) -> Result<Values> {
        let region = self.closed(&site.regions::<1>()?[0])?;
        let scalars = self.builder.types(&site.operands).into_iter().map(|ty| ty.with_shape(&[]));
        let takes = region.parameters().iter().map(|&parameter| region.ty(parameter).clone());
        ensure!(takes.eq(scalars), "the region must take a scalar of each input");
        let results = self.builder.map(&region, &site.operands);
        Ok(results.ok_or_else(|| unsupported!("a map whose region is not elementwise"))?.into())
    }

    /// The region of a reduction, and its inputs and initial values in the region's types.
    fn reduction(&mut self, site: &Site<'a>) -> Result<(ir::Region, Values)> {
        let combine = self.closed(&site.regions::<1>()?[0])?;
        let (inputs, initial) = site.operands.split_at(site.operands.len() / 2);
        let mut operands = self.promote(inputs, &combine)?;
        operands.extend(self.promote(initial, &combine)?);
        Ok((combine, operands))
    }

    pub(super) fn reduce(&mut self, site: &Site<'a>) -> Result<Values> {
        let (combine, operands) = self.reduction(site)?;
        let mut dims = site.attributes.dims("dimensions")?;
        dims.sort_unstable();
        Ok(self.builder.try_node(Op::Reduce { dims, combine }, &operands, None)?)
    }

    pub(super) fn reduce_window(&mut self, site: &Site<'a>) -> Result<Values> {
        let (combine, operands) = self.reduction(site)?;
        let window = self.pooling_window(site, &site.ty()?.shape)?;
        Ok(self.builder.try_node(Op::ReduceWindow { window, combine }, &operands, Some(&site.types))?)
    }

    pub(super) fn select_and_scatter(&mut self, site: &Site<'a>) -> Result<Values> {
        let [operand, source, initial] = site.exactly()?;
        let [select, scatter] = site.regions()?;
        let (select, scatter) = (self.closed(select)?, self.closed(scatter)?);
        let window = self.pooling_window(site, self.builder.shape(source))?;
        let operands = [operand, self.promote(&[source], &scatter)?[0], self.promote(&[initial], &scatter)?[0]];
        Ok(self.builder.try_node(Op::SelectAndScatter { window, select, scatter }, &operands, None)?)
    }

    fn pooling_window(&self, site: &Site, output: &[u64]) -> Result<Vec<WindowDim>> {
        let input = self.builder.shape(site.first()?);
        let sizes = site.attributes.list_or("window_dimensions", input.len(), 1)?;
        window(site.attributes, ["base_dilations", "window_dilations"], &sizes, input, output)
    }

    pub(super) fn scatter(&mut self, site: &Site<'a>) -> Result<Values> {
        let combine = self.closed(&site.regions::<1>()?[0])?;
        let (inputs, rest) = site.operands.split_at(site.operands.len() / 2);
        let (&indices, updates) = rest.split_first().ok_or_else(|| invalid!("it takes indices"))?;
        let (dims, indices) = movement::indexed(&mut self.builder, site.attributes, SCATTER_DIMS, indices)?;
        let operands = [&self.promote(inputs, &combine)?[..], &[indices], &self.promote(updates, &combine)?].concat();
        let unique_indices = site.attributes.flag("unique_indices")?;
        Ok(self.builder.try_node(Op::Scatter { dims, unique_indices, combine }, &operands, None)?)
    }

    pub(super) fn sort(&mut self, site: &Site<'a>) -> Result<Values> {
        let less = self.closed(&site.regions::<1>()?[0])?;
        let dim: i64 = site.attributes.int_or("dimension", -1)?;
        let from_start = if dim < 0 { dim + site.ty()?.rank() as i64 } else { dim };
        let dim = usize::try_from(from_start).map_err(|_| invalid!("it cannot sort dimension {dim}"))?;
        self.emit(Op::Sort { dim, stable: site.attributes.flag("is_stable")?, less }, site)
    }
}

/// A window of these sizes, with the dilations that the named attributes give. It must slide over `input` to `output`.
pub(super) fn window(
    attributes: &Attributes,
    [base_dilations, window_dilations]: [&str; 2],
    sizes: &[u64],
    input: &[u64],
    output: &[u64],
) -> Result<Vec<WindowDim>> {
    let rank = sizes.len();
    ensure!(input.len() == rank && output.len() == rank, "the window has the wrong rank");
    let strides: Vec<u64> = attributes.list_or("window_strides", rank, 1)?;
    let padding: Vec<i64> = attributes.list_or("padding", 2 * rank, 0)?;
    let base: Vec<u64> = attributes.list_or(base_dilations, rank, 1)?;
    let dilations: Vec<u64> = attributes.list_or(window_dilations, rank, 1)?;
    let span = |count: u64, step: u64| if count == 0 { 0 } else { i128::from(count - 1) * i128::from(step) + 1 };
    let each = |dim: usize| {
        let padded = span(input[dim], base[dim]) + i128::from(padding[2 * dim]) + i128::from(padding[2 * dim + 1]);
        let room = padded - span(sizes[dim], dilations[dim]);
        let count = if padded <= 0 || room < 0 { 0 } else { room / i128::from(strides[dim].max(1)) + 1 };
        ensure!(count == output[dim].into(), "the window fits {count} times along {dim}, not {}", output[dim]);
        Ok(WindowDim {
            size: sizes[dim],
            stride: strides[dim],
            pad_low: padding[2 * dim],
            base_dilation: base[dim],
            window_dilation: dilations[dim],
        })
    };
    (0..rank).map(each).collect()
}
