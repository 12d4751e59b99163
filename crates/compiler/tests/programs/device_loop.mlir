// targets: gfx942
// Rows that never read each other stay in one kernel.
func.func @main(%arg0: tensor<1048576xf32>, %arg1: tensor<1048576xf32>) -> (tensor<1048576xf32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:3 = stablehlo.while(%iterArg = %arg1, %iterArg_0 = %c, %iterArg_1 = %arg0) : tensor<1048576xf32>, tensor<i32>, tensor<1048576xf32>
  cond {
    %c_2 = stablehlo.constant dense<1000> : tensor<i32>
    %3 = stablehlo.compare LT, %iterArg_0, %c_2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %3 : tensor<i1>
  } do {
    %c_2 = stablehlo.constant dense<1> : tensor<i32>
    %3 = stablehlo.add %iterArg_0, %c_2 : tensor<i32>
    %4 = stablehlo.sine %iterArg_1 : tensor<1048576xf32>
    %5 = stablehlo.exponential %iterArg : tensor<1048576xf32>
    %6 = stablehlo.multiply %4, %5 : tensor<1048576xf32>
    stablehlo.return %iterArg, %3, %6 : tensor<1048576xf32>, tensor<i32>, tensor<1048576xf32>
  }
  %cst = stablehlo.constant dense<2.000000e+00> : tensor<f32>
  %1 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<1048576xf32>
  %2 = stablehlo.multiply %0#2, %1 : tensor<1048576xf32>
  return %2 : tensor<1048576xf32>
}
