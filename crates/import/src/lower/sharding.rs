//! Shardy's meshes, shardings and operations.

use std::rc::Rc;

use ir::{Axes, Axis, Manual, Op, Sharding, Spmd, TensorType, Value, Values};

use super::{Lowering, Site, captures, gspmd, one};
use crate::error::{Error, Result, ensure, invalid};
use crate::limits;
use crate::syntax::{Attribute, Attributes, AxisName, Mesh, NamedSharding, Operation, device_count, permutation};

/// A mesh whose sizes and devices have been checked.
pub(super) struct DeviceMesh {
    /// Names and sizes, major to minor.
    sizes: Vec<(Rc<str>, u32)>,
    /// The partition at each position of the mesh.
    pub devices: Vec<u32>,
}

impl DeviceMesh {
    fn new(mesh: &Mesh) -> Result<Self> {
        let count = device_count(&mesh.axes.iter().map(|(_, size)| *size).collect::<Vec<_>>())?;
        let devices = match mesh.axes.is_empty() || mesh.devices.is_empty() {
            true => (0..count as u32).collect(),
            false => permutation(&mesh.devices, count)?,
        };
        Ok(Self { sizes: mesh.axes.iter().map(|(name, size)| (name.clone(), *size as u32)).collect(), devices })
    }

    pub fn axes(&self, names: &[AxisName]) -> Result<Axes> {
        let mut axes = Axes::new();
        for AxisName { name, part } in names {
            let number = self.sizes.iter().position(|(each, _)| each == name);
            let number = number.ok_or_else(|| invalid!("the mesh has no axis `{name}`"))?;
            let whole = i64::from(self.sizes[number].1);
            let (before, size) = part.unwrap_or((1, whole));
            let fits = before > 0 && size > 0 && before.checked_mul(size).is_some_and(|both| whole % both == 0);
            ensure!(fits, "the axis `{name}` has no part ({before}){size}");
            let minor: u32 = self.sizes[number + 1..].iter().map(|(_, size)| size).product();
            axes.extend(strided_axes(&self.devices, size as u32, minor * (whole / before / size) as u32));
        }
        Ok(axes)
    }
}

/// The axes that run over `size` positions, `stride` apart, in a list of all the partitions.
pub(super) fn strided_axes(devices: &[u32], size: u32, stride: u32) -> Axes {
    let mut coordinates = vec![0; devices.len()];
    for (position, &device) in (0..).zip(devices) {
        coordinates[device as usize] = position / stride % size;
    }
    Axis::factors(size, &coordinates)
}

impl<'a> Lowering<'a> {
    pub(super) fn mesh(&mut self, attribute: &Attribute) -> Result<DeviceMesh> {
        let mesh = DeviceMesh::new(self.symbols.mesh(attribute)?)?;
        for (name, _) in &mesh.sizes {
            let axes = mesh.axes(&[AxisName { name: name.clone(), part: None }])?;
            if !axes.is_empty() && !self.module.named_axes.contains(&axes) {
                limits::NAMED_AXES.check(self.module.named_axes.len())?;
                self.module.named_axes.push(axes);
            }
        }
        Ok(mesh)
    }

    fn named_sharding(&mut self, attribute: &Attribute, ty: &TensorType) -> Result<Sharding> {
        let NamedSharding { mesh, dims, unreduced, reduction } = as_sharding(attribute)?;
        let mesh = self.mesh(mesh)?;
        let mut sharding = Sharding {
            dims: dims.iter().map(|(names, _)| mesh.axes(names)).collect::<Result<_>>()?,
            open: (0..dims.len()).filter(|&dim| dims[dim].1).collect(),
            unreduced: mesh.axes(unreduced)?,
            reduction: *reduction,
        };
        // A sharding onto one device names no dimensions, and that of a token may name one.
        if sharding.axes().next().is_none() && dims.len() != ty.rank() {
            sharding = Sharding::replicated(ty.rank());
        }
        ir::check_sharding(&sharding, ty).map_err(Error::Invalid)?;
        Ok(sharding)
    }

    fn named_shardings(&mut self, list: &Attribute, types: &[TensorType]) -> Result<Vec<Sharding>> {
        let list = if let Attribute::Array(list) = list { list } else { std::slice::from_ref(list) };
        ensure!(list.len() == types.len(), "there are {} shardings for {} arrays", list.len(), types.len());
        list.iter().zip(types).map(|(each, ty)| self.named_sharding(each, ty)).collect()
    }

    /// The sharding that `attributes` ask of each of these arrays, if any.
    pub(super) fn stated_shardings(
        &mut self,
        attributes: &Attributes,
        types: &[TensorType],
    ) -> Result<Vec<Option<Sharding>>> {
        match attributes.get("sdy.sharding") {
            Some(list) => Ok(self.named_shardings(list, types)?.into_iter().map(Some).collect()),
            None => {
                let all = gspmd::parse(attributes.text("mhlo.sharding")?, self.partitions()?)?;
                ensure!(
                    all.len() == 1 || all.len() == types.len(),
                    "there are {} shardings for {} arrays",
                    all.len(),
                    types.len()
                );
                all.into_iter().cycle().zip(types).map(|(tiles, ty)| tiles.sharding(ty)).collect()
            }
        }
    }

    /// The results of any operation, under the shardings that its annotations ask for.
    pub(super) fn annotated(&mut self, site: &Site, mut results: Values) -> Result<Values> {
        if site.types.is_empty() || matches!(site.op.kind(), "send" | "recv") {
            return Ok(results);
        }
        for attributes in [&site.op.annotations, site.attributes] {
            if attributes.get("sdy.sharding").or(attributes.get("mhlo.sharding")).is_some() {
                for (result, sharding) in results.iter_mut().zip(self.stated_shardings(attributes, &site.types)?) {
                    let Some(mut sharding) = sharding else { continue };
                    sharding.open.extend(gspmd::unspecified_dims(site.attributes)?);
                    *result = self.constrain(*result, sharding);
                }
            }
        }
        Ok(results)
    }

    fn constrain(&mut self, x: Value, sharding: Sharding) -> Value {
        match self.builder.dtype(x) {
            ir::DType::Token => x,
            _ => self.builder.infer(Op::Spmd(Spmd::Constrain(sharding).into()), &[x]),
        }
    }

    /// The one partition that an operation is assigned to, if it is.
    pub(super) fn sole_partition(&self, op: &Operation) -> Result<Option<u32>> {
        let Some(first) = op.annotation("sdy.sharding").and_then(|list| list.as_array().ok()?.first()) else {
            let Some(text) = op.annotation("mhlo.sharding") else { return Ok(None) };
            return Ok(gspmd::parse(text.as_text()?, self.partitions()?)?.first().and_then(|tiles| tiles.device));
        };
        let mesh = self.symbols.mesh(&as_sharding(first)?.mesh)?;
        Ok(mesh.devices.first().filter(|_| mesh.axes.is_empty()).and_then(|&device| device.try_into().ok()))
    }

    /// `None` for an operation that is not known.
    pub(super) fn shardy(&mut self, kind: &str, site: &Site<'a>) -> Result<Option<Values>> {
        let name = match kind {
            "manual_computation" => return self.manual(site).map(Some),
            "propagation_barrier" | "data_flow_edge" => return Ok(Some(site.operands.clone())),
            "sharding_group" => {
                let op = Op::Spmd(Spmd::Alike(site.attributes.int("group_id")?).into());
                let [member] = site.exactly()?;
                let grouped = one(self.builder.infer(op, &[member]))?;
                // Later operations read the grouped array.
                let own = site.op.operands.first().copied();
                let source = own.and_then(|id| self.cast_sources.get(&id).copied());
                for id in own.into_iter().chain(source) {
                    if self.values[id][..] == [member] {
                        self.values[id] = grouped.clone();
                    }
                }
                return Ok(Some(Values::new()));
            }
            "sharding_constraint" | "reshard" => "sharding",
            // Each of these changes a sharding and no value, and the partitioner finds the same collective.
            "all_gather"
            | "all_reduce"
            | "all_slice"
            | "all_to_all"
            | "collective_permute"
            | "reduce_scatter"
            | "replicated_to_unreduced"
            | "sharded_to_unreduced" => "out_sharding",
            _ => return Ok(None),
        };
        let sharding = self.named_sharding(site.attributes.require(name)?, site.ty()?)?;
        one(self.constrain(site.exactly::<1>()?[0], sharding)).map(Some)
    }

    fn manual(&mut self, site: &Site<'a>) -> Result<Values> {
        let (inputs, outputs) = (site.attributes.require("in_shardings")?, site.attributes.require("out_shardings")?);
        let name = |name: &Attribute| Ok(AxisName { name: name.as_text()?.clone(), part: None });
        let names: Vec<_> =
            site.attributes.require("manual_axes")?.as_array()?.iter().map(name).collect::<Result<_>>()?;
        // Tokens are sharded over an empty mesh, so the mesh is that of any sharding that has the axes.
        let mut axes = None;
        for sharding in inputs.as_array()?.iter().chain(outputs.as_array()?) {
            axes = axes.or(self.mesh(&as_sharding(sharding)?.mesh)?.axes(&names).ok());
        }
        let axes =
            axes.or_else(|| self.symbols.meshes().find_map(|mesh| DeviceMesh::new(mesh).ok()?.axes(&names).ok()));
        let axes = axes.ok_or_else(|| invalid!("no mesh has the manual axes"))?;
        let inputs = self.named_shardings(inputs, &self.builder.types(&site.operands))?;
        let outputs = self.named_shardings(outputs, &site.types)?;
        let [region] = site.regions()?;
        ensure!(captures(&site.op.regions).is_empty(), "its region must not read values from outside");
        let body = self.closed(region)?;
        self.emit(Op::Spmd(Spmd::Manual(Manual { axes, inputs, outputs, body }).into()), site)
    }
}

fn as_sharding(attribute: &Attribute) -> Result<&NamedSharding> {
    match attribute {
        Attribute::Sharding(sharding) => Ok(sharding),
        _ => Err(invalid!("expected a sharding")),
    }
}
