// targets: gfx942 gfx1151
// Two reductions and what lies between them are one kernel, which keeps each row in registers.
func.func @main(%arg0: tensor<8192x4096xf32>) -> (tensor<8192x4096xf32>) {
  %cst = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %0 = stablehlo.reduce(%arg0 init: %cst) applies stablehlo.maximum across dimensions = [1] : (tensor<8192x4096xf32>, tensor<f32>) -> tensor<8192xf32>
  %1 = stablehlo.broadcast_in_dim %0, dims = [0] : (tensor<8192xf32>) -> tensor<8192x1xf32>
  %2 = stablehlo.broadcast_in_dim %1, dims = [0, 1] : (tensor<8192x1xf32>) -> tensor<8192x4096xf32>
  %3 = stablehlo.subtract %arg0, %2 : tensor<8192x4096xf32>
  %4 = stablehlo.exponential %3 : tensor<8192x4096xf32>
  %cst_0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %5 = stablehlo.reduce(%4 init: %cst_0) applies stablehlo.add across dimensions = [1] : (tensor<8192x4096xf32>, tensor<f32>) -> tensor<8192xf32>
  %6 = stablehlo.broadcast_in_dim %5, dims = [0] : (tensor<8192xf32>) -> tensor<8192x1xf32>
  %7 = stablehlo.broadcast_in_dim %6, dims = [0, 1] : (tensor<8192x1xf32>) -> tensor<8192x4096xf32>
  %8 = stablehlo.divide %4, %7 : tensor<8192x4096xf32>
  return %8 : tensor<8192x4096xf32>
}
