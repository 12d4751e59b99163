//! Which accesses are merged, which kernels may work in place, and how a kernel prints.

use crate::{Atomic, Buffer, Builder, Compare, Index, Kernel, Op, Scalar, Space, Stmt};

/// A kernel of 64 threads from one array to another.
fn kernel(write: impl FnOnce(&Builder, Buffer, Buffer, Index)) -> Kernel {
    let b = Builder::new(1, 64);
    let [input, output] = [Space::Input, Space::Output].map(|space| b.memory(space, Scalar::F32, 1024));
    write(&b, input, output, b.thread());
    b.finish()
}

/// The lanes of each load and of each store.
fn widths(kernel: &Kernel) -> (Vec<u32>, Vec<u32>) {
    let mut loads = Vec::new();
    let mut stores = Vec::new();
    for stmt in &kernel.body {
        stmt.walk(&mut |stmt| match stmt {
            Stmt::Define(value) if matches!(kernel.values[*value].op, Op::Load(_)) => {
                loads.push(kernel.values[*value].ty.lanes)
            }
            Stmt::Store(_, value) => stores.push(kernel.values[*value].ty.lanes),
            _ => {}
        });
    }
    (loads, stores)
}

fn works_in_place(kernel: &Kernel) -> bool {
    let arguments: Vec<_> = kernel.arguments().collect();
    kernel.can_overwrite(arguments[0], arguments[1])
}

#[test]
fn accesses_are_as_wide_as_their_alignment_is_known_to_allow() {
    let copy = |stride: u64, shift: u64| {
        widths(&kernel(|b, input, output, thread| {
            for n in 0..4 {
                b.store(output, &thread * 4 + n, b.load(input, &thread * stride + shift + n));
            }
        }))
    };
    assert_eq!(copy(4, 0), (vec![4], vec![4]));
    assert_eq!(copy(4, 1), (vec![1, 2, 1], vec![4]));
    assert_eq!(copy(6, 0), (vec![2, 2], vec![4]));
    assert_eq!(copy(5, 0), (vec![1; 4], vec![4]));
}

#[test]
fn stores_do_not_merge_past_a_barrier_or_a_load_of_their_memory() {
    let around = |between: fn(&Builder, Buffer) -> crate::Val| {
        widths(&kernel(|b, _, output, thread| {
            b.store(output, &thread * 2, b.float(Scalar::F32, 1.0));
            b.store(output, &thread * 2 + 1, between(b, output));
        }))
    };
    assert_eq!(around(|b, _| b.float(Scalar::F32, 2.0)).1, [2]);
    assert_eq!(around(|b, output| b.load(output, 0)).1, [1, 1]);
    let after_barrier = |b: &Builder, _| {
        b.barrier();
        b.float(Scalar::F32, 2.0)
    };
    assert_eq!(around(after_barrier).1, [1, 1]);
}

#[test]
fn a_kernel_works_in_place_only_if_each_thread_overwrites_all_that_it_reads() {
    assert!(works_in_place(&kernel(|b, input, output, thread| b.store(output, &thread, b.load(input, &thread)))));
    assert!(!works_in_place(&kernel(|b, input, output, thread| b.store(output, &thread, b.load(input, &thread + 1)))));
    assert!(!works_in_place(&kernel(|b, input, output, thread| {
        b.store_if(b.less(&thread, 9), output, &thread, b.load(input, &thread));
    })));
    assert!(!works_in_place(&kernel(|b, input, output, thread| {
        b.store(output, &thread, b.float(Scalar::F32, 0.0));
        b.store(output, &thread + 64, b.load(input, &thread));
    })));
}

#[test]
fn a_grid_too_large_for_one_dispatch_is_a_loop() {
    let b = Builder::new(1 << 26, 256);
    assert_eq!(b.global_thread().max(), (1 << 34) - 1);
    assert_eq!(b.finish().workgroups, 1 << 23);
}

#[test]
fn a_kernel_prints_its_memories_indices_and_control_flow() {
    let b = Builder::new(3, 64);
    let input = b.memory(Space::Input, Scalar::F32, 700);
    let output = b.memory(Space::Output, Scalar::I32, 3);
    let tile = b.shared(Scalar::F32, 64);
    let thread = b.thread();
    let sum = b.var(b.float(Scalar::F32, 0.5));
    b.repeat(2, |step| {
        let first = b.global_thread() * 4 + step * 2;
        let mask = b.less(&first, 700);
        let pair = [0, 1].map(|lane| b.load_if(mask, input, &first + lane));
        b.set(sum, b.fma(pair[0], pair[1], b.get(sum)));
    });
    b.store(tile, &thread % 8 * 8 + &thread / 8, b.get(sum));
    b.barrier();
    b.within(&(-thread + 3), 3, |place| {
        b.atomic(Atomic::Add, output, &place, b.load(tile.view(Scalar::I32), &place));
    });
    let count = b.var(b.int(Scalar::I32, -2));
    b.repeat_while(
        || b.compare(Compare::Lt, b.get(count), b.int(Scalar::I32, 0)),
        || b.set(count, b.add(b.get(count), b.int(Scalar::I32, 1))),
    );
    insta::assert_snapshot!(b.finish(), @r"
    kernel<<<3, 64>>>(in0: f32[700], out1: i32[3]) {
      lds2: f32[64]
      var0: f32
      var1: i32
      var0 = 0.5
      for i0 in 0..2 {
        v0: bool = 128*wg + 2*tid + i0 < 350
        v1: f32x2 = load in0[256*wg + 4*tid + 2*i0] if v0
        v2: f32 = v1[0]
        v3: f32 = v1[1]
        v4: f32 = var0
        v5: f32 = fma v2, v3, v4
        var0 = v5
      }
      v6: f32 = var0
      store f32 lds2[8*(tid%8) + tid/8], v6
      barrier
      v7: bool = tid < 4
      v8: bool = tid >= 1
      v9: bool = and v7, v8
      if v9 {
        v10: i32 = -tid + 3
        v11: i32 = load lds2<i32>[v10{0..=2}]
        v12: i32 = atomic.add out1[v10{0..=2}], v11
      }
      var1 = -2
      loop {
        v13: i32 = var1
        v14: bool = lt v13, 0
        break unless v14
        v15: i32 = var1
        v16: i32 = add v15, 1
        var1 = v16
      }
    }
    ");
}
