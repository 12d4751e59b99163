//! Loops, branches, manual regions and transfers to the host.

use ir::{Axis, Builder, CollectiveKind, DType, Manual, Node, NodeId, Op, Sharding, Value};

use super::axes::{is_even, parts, prefix_where, within, without};
use super::local::{Partitioner, Tile, closed, planned, tiles};
use super::warnings::MIN_LARGE_BYTES;

impl Partitioner<'_> {
    pub(super) fn control_flow(&mut self, id: NodeId, node: &Node) -> Vec<Tile> {
        let results: Vec<Sharding> = node.results.iter().map(|&result| self.planned(result)).collect();
        let context = self.context;
        let manual = self.mesh.manual;
        let plans = self.plan.regions.get(&id).map_or(&[][..], Vec::as_slice);
        let parameters: Vec<Sharding> = match node.op.regions().first() {
            Some(region) => region.parameters().iter().map(|&each| planned(context, &plans[0], region, each)).collect(),
            None => results.clone(),
        };
        let (index, passed) = node.operands.split_at(node.operands.len() - parameters.len());
        let mut operands = self.tiles_of(index, &[Sharding::replicated(0)]);
        operands.extend(self.tiles_of(passed, &parameters));
        let types = self.mesh.b.types(&operands[index.len()..]);

        let mut op = node.op.clone();
        for (number, (region, plan)) in op.regions_mut().into_iter().zip(plans).enumerate() {
            let verdict = [Sharding::replicated(0)];
            let gives = if number == 0 && index.is_empty() { &verdict[..] } else { &results };
            *region = self.mesh.b.region(&types, |b, arguments| {
                Partitioner::new(context, region, plan, b, manual).run(arguments, &parameters, gives).to_vec()
            });
        }
        let types = self.result_types(node, &results);
        tiles(self.mesh.b.emit_many(op, &operands, &types), results)
    }

    pub(super) fn manual(&mut self, id: NodeId, node: &Node, region: &Manual) -> Vec<Tile> {
        let plan = &self.plan.regions[&id][0];
        let body = &region.body;
        let outer = self.mesh.manual;
        let all = [outer, &without(&region.axes, outer)].concat();
        // The shardings on the two sides of the border, which describe the same tiles if those are equal.
        let border = |stated: &Sharding, chosen: &Sharding, shape: &[u64]| {
            let mut outside = within(stated, outer);
            let mut inside = within(chosen, &all);
            for ((outside, inside), &extent) in outside.dims.iter_mut().zip(&mut inside.dims).zip(shape) {
                inside.truncate(prefix_where(inside, |axes| is_even(extent, axes)).len());
                outside.retain(|axis| all.contains(axis));
                outside.extend_from_slice(inside);
            }
            (closed(&outside), inside)
        };
        let input =
            |(stated, &own): (_, &Value)| border(stated, &planned(self.context, plan, body, own), body.shape(own));
        let (inputs, parameters): (Vec<_>, Vec<_>) = region.inputs.iter().zip(body.parameters()).map(input).unzip();
        let output =
            |((stated, &result), &own): ((_, &Value), &Value)| border(stated, &self.planned(result), body.shape(own));
        let (outputs, returned): (Vec<_>, Vec<_>) =
            region.outputs.iter().zip(&node.results).zip(&body.results).map(output).unzip();
        let arguments = self.tiles_of(&node.operands, &inputs);
        tiles(
            Partitioner::new(self.context, body, plan, self.mesh.b, &all).run(&arguments, &parameters, &returned),
            outputs,
        )
    }

    /// Of the partitions that hold the same whole array, only one talks to the host.
    pub(super) fn host_transfer(&mut self, node: &Node, channel: i64) -> Vec<Tile> {
        let whole = |values: &[Value]| {
            values.iter().map(|&each| Sharding::replicated(self.graph.ty(each).rank())).collect::<Vec<_>>()
        };
        let (inputs, outputs) = (whole(&node.operands), whole(&node.results));
        let is_large = |&&data: &&Value| {
            self.graph.ty(data).bytes() >= MIN_LARGE_BYTES && self.held(data).is_some_and(|held| parts(held) > 1)
        };
        for &data in node.operands.iter().filter(is_large) {
            let what = "runs on whole arrays, so every device gathers them";
            self.context.warnings.made_whole("a callback", &node.location, what, self.graph.ty(data));
        }
        let operands = self.tiles_of(&node.operands, &inputs);
        let manual = self.mesh.manual;
        let partitions = self.context.partitions;
        if Axis::count(manual) == partitions.into() {
            return tiles(self.mesh.b.copy_node(self.graph, node, &operands), outputs);
        }
        let named = self.context.channels.iter().find(|each| each.0 == channel).map(|each| each.1);
        let mut sets: Vec<Vec<u32>> = vec![Vec::new(); Axis::count(manual) as usize];
        for each in 0..partitions {
            sets[Axis::position(manual, each as usize) as usize].push(each);
        }
        for set in &mut sets {
            set.sort_by_key(|&partition| Some(partition) != named);
        }
        let idle =
            self.mesh.look_up(DType::I32, |partition| sets.iter().all(|set| set[0] as usize != partition).into());

        let graph = self.graph;
        let b = &mut *self.mesh.b;
        let types = b.types(&operands);
        let skip = |b: &mut Builder, x: &[Value]| {
            let data = node.results[..node.results.len() - 1]
                .iter()
                .map(|&data| b.splat(graph.dtype(data), graph.shape(data), 0));
            data.chain(x.last().copied()).collect()
        };
        let branches = vec![b.region(&types, |b, x| b.copy_node(graph, node, x).to_vec()), b.region(&types, skip)];
        let mut results = b.infer_many(Op::Case { branches }, &[&[idle], &operands[..]].concat());
        if let Op::Receive { .. } = node.op {
            let ty = self.graph.ty(node.results[0]).clone();
            results[0] = self.mesh.collective(CollectiveKind::Broadcast, sets, results[0], ty);
        }
        tiles(results, outputs)
    }
}
