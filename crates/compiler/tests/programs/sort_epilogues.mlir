// targets: gfx942
// Each result has an epilogue of its own, and what needs both comes after.
func.func @main(%arg0: tensor<4096x1024xi32>, %arg1: tensor<4096x1024xi32>) -> (tensor<4096x1024xi32>, tensor<4096x1024xi32>, tensor<4096x1024xi32>) {
  %0:2 = "stablehlo.sort"(%arg0, %arg1) <{dimension = 1 : i64, is_stable = true}> ({
  ^bb0(%arg2: tensor<i32>, %arg3: tensor<i32>, %arg4: tensor<i32>, %arg5: tensor<i32>):
    %6 = stablehlo.compare LT, %arg2, %arg3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %6 : tensor<i1>
  }) : (tensor<4096x1024xi32>, tensor<4096x1024xi32>) -> (tensor<4096x1024xi32>, tensor<4096x1024xi32>)
  %c = stablehlo.constant dense<1> : tensor<i32>
  %1 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<4096x1024xi32>
  %2 = stablehlo.add %0#0, %1 : tensor<4096x1024xi32>
  %c_0 = stablehlo.constant dense<2> : tensor<i32>
  %3 = stablehlo.broadcast_in_dim %c_0, dims = [] : (tensor<i32>) -> tensor<4096x1024xi32>
  %4 = stablehlo.multiply %0#1, %3 : tensor<4096x1024xi32>
  %5 = stablehlo.multiply %0#0, %0#1 : tensor<4096x1024xi32>
  return %2, %4, %5 : tensor<4096x1024xi32>, tensor<4096x1024xi32>, tensor<4096x1024xi32>
}
