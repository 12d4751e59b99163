// targets: gfx942
// A cheap value is computed again by each reader, and a costly one is stored.
func.func @main(%arg0: tensor<8192xf32>, %arg1: tensor<8192x8192xf32>) -> (tensor<8192x8192xf32>, tensor<8192x8192xf32>) {
  %cst = stablehlo.constant dense<1.000000e+00> : tensor<f32>
  %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<8192xf32>
  %1 = stablehlo.add %arg0, %0 : tensor<8192xf32>
  %2 = stablehlo.broadcast_in_dim %1, dims = [0] : (tensor<8192xf32>) -> tensor<8192x1xf32>
  %3 = stablehlo.broadcast_in_dim %2, dims = [0, 1] : (tensor<8192x1xf32>) -> tensor<8192x8192xf32>
  %4 = stablehlo.multiply %3, %arg1 : tensor<8192x8192xf32>
  %5 = stablehlo.power %arg0, %arg0 : tensor<8192xf32>
  %6 = stablehlo.broadcast_in_dim %5, dims = [0] : (tensor<8192xf32>) -> tensor<8192x1xf32>
  %7 = stablehlo.broadcast_in_dim %6, dims = [0, 1] : (tensor<8192x1xf32>) -> tensor<8192x8192xf32>
  %8 = stablehlo.add %7, %arg1 : tensor<8192x8192xf32>
  return %4, %8 : tensor<8192x8192xf32>, tensor<8192x8192xf32>
}
