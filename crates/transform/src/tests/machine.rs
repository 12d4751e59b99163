//! Interprets a partitioned program on all its devices in step.

use ir::{Exchange, Graph, Literal, Op, TensorType, Tiling};

/// One array on each device.
pub type Spread = Vec<Literal>;

pub fn run(graph: &Graph, arguments: &[Spread], devices: usize) -> Vec<Spread> {
    let mut values: Vec<Spread> = Vec::new();
    for (_, node) in graph.nodes() {
        let mut operands: Vec<Spread> = node.operands.iter().map(|x| values[x.as_u32() as usize].clone()).collect();
        let types = graph.types(&node.results);
        values.extend(match &node.op {
            Op::Parameter(number) => vec![arguments[*number].clone()],
            Op::DeviceIndex => {
                vec![(0..devices as u32).map(|device| Literal::splat(types[0].clone(), device)).collect()]
            }
            Op::Exchange(exchange) if exchange.summed().is_some() => vec![summed(exchange, &operands[0], &types[0])],
            Op::Exchange(exchange) => vec![moved(exchange, &operands[0], &types[0])],
            Op::While { condition, body } => {
                while unanimous(&run(condition, &operands, devices)[0]) != 0 {
                    let carries = run(body, &operands, devices);
                    operands.splice(..types.len(), carries);
                }
                operands[..types.len()].to_vec()
            }
            Op::Case { branches } => {
                let taken = unanimous(&operands[0]).min(branches.len() - 1);
                run(&branches[taken], &operands[1..], devices)
            }
            op => {
                let local = |device: usize| {
                    let operands: Vec<_> = operands.iter().map(|operand| &operand[device]).collect();
                    ir::evaluate(op, &operands, &types).expect("the interpreter has the operation")
                };
                let all: Vec<_> = (0..devices).map(local).collect();
                (0..types.len()).map(|result| all.iter().map(|own| own[result].clone()).collect()).collect()
            }
        });
    }
    graph.results.iter().map(|result| values[result.as_u32() as usize].clone()).collect()
}

fn moved(exchange: &Exchange, x: &Spread, ty: &TensorType) -> Spread {
    let receive = |device: u32| {
        let (sources, row) = match exchange {
            Exchange::Permute { pairs } => {
                (pairs.iter().filter(|pair| pair.1 == device).map(|pair| pair.0).collect(), 0)
            }
            _ => {
                let group =
                    exchange.groups().iter().find(|group| group.contains(&device)).expect("each device is in a group");
                let rank = group.iter().position(|&member| member == device).unwrap() as u64;
                (group.clone(), if matches!(exchange, Exchange::AllToAll { .. }) { rank } else { 0 })
            }
        };
        let Some(each) = ty.elements().checked_div(sources.len() as u64) else {
            return Literal::splat(ty.clone(), 0);
        };
        let part =
            |&source: &u32| (row * each..(row + 1) * each).map(move |position| x[source as usize].bits(position));
        Literal::from_bits(ty.clone(), sources.iter().flat_map(part))
    };
    (0..x.len() as u32).map(receive).collect()
}

fn summed(exchange: &Exchange, x: &Spread, ty: &TensorType) -> Spread {
    let add = |total: Literal, term: Literal| {
        let types = [total.ty.clone()];
        ir::evaluate(&Op::Binary(ir::BinaryOp::Add), &[&total, &term], &types).unwrap().remove(0)
    };
    let receive = |device: u32| {
        let group = exchange.groups().iter().find(|group| group.contains(&device)).expect("each device is in a group");
        let total = group.iter().map(|&member| x[member as usize].clone()).reduce(add).unwrap();
        let rank = group.iter().position(|&member| member == device).unwrap() as u64;
        let start = if matches!(exchange, Exchange::ReduceScatter { .. }) { rank * ty.elements() } else { 0 };
        Literal::from_bits(ty.clone(), (start..start + ty.elements()).map(|position| total.bits(position)))
    };
    (0..x.len() as u32).map(receive).collect()
}

fn unanimous(choices: &Spread) -> usize {
    assert!(choices.iter().all(|choice| choice.bits(0) == choices[0].bits(0)), "the devices disagree");
    choices[0].bits(0) as usize
}

/// Each device's tile of an array.
pub fn scatter(whole: &Literal, tiling: &Tiling) -> Spread {
    let shape: Vec<u64> = whole.ty.shape.iter().zip(&tiling.tiles).map(|(extent, count)| extent / count).collect();
    let copies = tiling.devices.len() as u64 / tiling.tiles.iter().product::<u64>();
    let tile = |device: u32| {
        let number = tiling.devices.iter().position(|&each| each == device).unwrap() as u64 / copies;
        let strides = ir::strides(&tiling.tiles);
        let starts = (0..shape.len()).map(|dim| number / strides[dim] % tiling.tiles[dim] * shape[dim]).collect();
        let slice = Op::Slice { starts, strides: vec![1; shape.len()] };
        ir::evaluate(&slice, &[whole], &[whole.ty.with_shape(&shape)]).unwrap().remove(0)
    };
    (0..tiling.devices.len() as u32).map(tile).collect()
}

pub fn elements(literal: &Literal) -> (TensorType, Vec<u128>) {
    (literal.ty.clone(), (0..literal.ty.elements()).map(|position| literal.bits(position)).collect())
}
