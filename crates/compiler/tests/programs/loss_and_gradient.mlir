// targets: gfx942
// The small sum of the losses does not keep the large roots apart.
func.func @main(%arg0: tensor<2048x32000xf32>, %arg1: tensor<2048xi32>) -> (tensor<f32>, tensor<2048x32000xf32>) {
  %0 = stablehlo.exponential %arg0 : tensor<2048x32000xf32>
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %1 = stablehlo.reduce(%0 init: %cst) applies stablehlo.add across dimensions = [1] : (tensor<2048x32000xf32>, tensor<f32>) -> tensor<2048xf32>
  %2 = stablehlo.broadcast_in_dim %1, dims = [0] : (tensor<2048xf32>) -> tensor<2048x1xf32>
  %3 = stablehlo.iota dim = 1 : tensor<2048x32000xi32>
  %4 = stablehlo.broadcast_in_dim %arg1, dims = [0] : (tensor<2048xi32>) -> tensor<2048x1xi32>
  %5 = stablehlo.broadcast_in_dim %4, dims = [0, 1] : (tensor<2048x1xi32>) -> tensor<2048x32000xi32>
  %6 = stablehlo.compare EQ, %3, %5, SIGNED : (tensor<2048x32000xi32>, tensor<2048x32000xi32>) -> tensor<2048x32000xi1>
  %7 = stablehlo.reshape %2 : (tensor<2048x1xf32>) -> tensor<2048xf32>
  %8 = stablehlo.log %7 : tensor<2048xf32>
  %cst_0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %9 = stablehlo.broadcast_in_dim %cst_0, dims = [] : (tensor<f32>) -> tensor<2048x32000xf32>
  %10 = stablehlo.select %6, %arg0, %9 : tensor<2048x32000xi1>, tensor<2048x32000xf32>
  %cst_1 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %11 = stablehlo.reduce(%10 init: %cst_1) applies stablehlo.add across dimensions = [1] : (tensor<2048x32000xf32>, tensor<f32>) -> tensor<2048xf32>
  %12 = stablehlo.subtract %8, %11 : tensor<2048xf32>
  %cst_2 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %13 = stablehlo.reduce(%12 init: %cst_2) applies stablehlo.add across dimensions = [0] : (tensor<2048xf32>, tensor<f32>) -> tensor<f32>
  %14 = stablehlo.broadcast_in_dim %2, dims = [0, 1] : (tensor<2048x1xf32>) -> tensor<2048x32000xf32>
  %15 = stablehlo.divide %0, %14 : tensor<2048x32000xf32>
  %16 = stablehlo.convert %6 : (tensor<2048x32000xi1>) -> tensor<2048x32000xf32>
  %17 = stablehlo.subtract %15, %16 : tensor<2048x32000xf32>
  return %13, %17 : tensor<f32>, tensor<2048x32000xf32>
}
