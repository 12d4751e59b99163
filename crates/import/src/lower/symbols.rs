//! The functions and meshes of a module, by name.

use rustc_hash::FxHashMap;

use crate::error::{Result, ensure, invalid};
use crate::limits;
use crate::syntax::{Attribute, Mesh, Operation, Program, Region};

pub(super) struct Symbols<'a> {
    program: &'a Program,
    functions: FxHashMap<&'a str, &'a Operation>,
    meshes: FxHashMap<&'a str, &'a Mesh>,
}

/// What a function comes to with all its calls inlined.
#[derive(Clone, Copy, Default)]
struct Size {
    operations: u64,
    values: u64,
    depth: u64,
}

impl<'a> Symbols<'a> {
    pub fn collect(program: &'a Program) -> Result<Self> {
        let mut symbols = Self { program, functions: FxHashMap::default(), meshes: FxHashMap::default() };
        for op in program.module.regions.iter().flat_map(|region| &region.operations) {
            let name = op.attributes.text("sym_name")?;
            let repeated = match (op.kind(), op.attributes.get("mesh")) {
                ("func", _) => symbols.functions.insert(name, op).is_some(),
                ("sdy.mesh", Some(Attribute::Mesh(mesh))) => symbols.meshes.insert(name, mesh).is_some(),
                _ => return Err(invalid!("a module cannot hold `{}`", op.name).at(&op.name, &op.location)),
            };
            ensure!(!repeated, "`{name}` is defined twice");
        }
        Ok(symbols)
    }

    /// The function named `main`, or else the only one that is public.
    pub fn main(&self) -> Result<&'a Operation> {
        let mut public =
            self.functions.values().filter(|op| !matches!(op.attributes.text("sym_visibility"), Ok("private")));
        let only = public.next().filter(|_| public.next().is_none());
        self.functions.get("main").or(only).copied().ok_or_else(|| invalid!("the module has no function `main`"))
    }

    pub fn body(&self, name: &str) -> Result<&'a Region> {
        let body = self.functions.get(name).and_then(|function| function.regions.first());
        body.filter(|body| !body.operations.is_empty()).ok_or_else(|| invalid!("the function `{name}` is not defined"))
    }

    pub fn meshes(&self) -> impl Iterator<Item = &'a Mesh> {
        self.meshes.values().copied()
    }

    /// The mesh that an attribute holds or names.
    pub fn mesh<'b>(&'b self, attribute: &'b Attribute) -> Result<&'b Mesh> {
        match attribute {
            Attribute::Mesh(mesh) => Ok(mesh),
            Attribute::Text(name) => {
                self.meshes.get(&**name).copied().ok_or_else(|| invalid!("no mesh is named `{name}`"))
            }
            _ => Err(invalid!("expected a mesh")),
        }
    }

    /// Refuses recursion, and calls that multiply beyond the limits, before any time is spent on inlining them.
    pub fn check_inlined_size(&self, function: &'a Operation) -> Result<()> {
        self.measure(&function.regions, 0, &mut FxHashMap::default()).map(drop)
    }

    fn measure(&self, regions: &'a [Region], depth: u64, known: &mut FxHashMap<&'a str, Option<Size>>) -> Result<Size> {
        limits::CALL_DEPTH.check(depth)?;
        let mut total = Size::default();
        let count = |ids: &[usize]| ids.iter().map(|&id| self.program.types[id].size() as u64).sum::<u64>();
        for region in regions {
            total.values += count(&region.arguments);
            for op in &region.operations {
                let own = self.measure(&op.regions, depth + 1, known)?;
                let called = self.callee(op, depth + 1, known)?;
                total.operations += 1 + own.operations + called.operations;
                total.values += count(&op.operands) + count(&op.results) + own.values + called.values;
                total.depth = total.depth.max(1 + own.depth.max(called.depth));
                limits::OPERATIONS.check(total.operations)?;
                limits::VALUES.check(total.values)?;
                limits::CALL_DEPTH.check(total.depth)?;
            }
        }
        Ok(total)
    }

    fn callee(&self, op: &'a Operation, depth: u64, known: &mut FxHashMap<&'a str, Option<Size>>) -> Result<Size> {
        let Some((&name, function)) = op.callee().and_then(|name| self.functions.get_key_value(name)) else {
            return Ok(Size::default());
        };
        if let Some(size) = known.get(name) {
            return size.ok_or_else(|| invalid!("the function `{name}` calls itself"));
        }
        known.insert(name, None);
        let size = self.measure(&function.regions, depth, known)?;
        known.insert(name, Some(size));
        Ok(size)
    }
}
