// targets: gfx942 gfx1100
// No scores are stored.
func.func @main(%arg0: tensor<64x4096x64xf16>, %arg1: tensor<64x4096x64xf16>, %arg2: tensor<64x4096x64xf16>) -> (tensor<64x4096x64xf16>) {
  %0 = stablehlo.dot_general %arg0, %arg1, batching_dims = [0] x [0], contracting_dims = [2] x [2] : (tensor<64x4096x64xf16>, tensor<64x4096x64xf16>) -> tensor<64x4096x4096xf16>
  %cst = stablehlo.constant dense<1.250000e-01> : tensor<f16>
  %1 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f16>) -> tensor<64x4096x4096xf16>
  %2 = stablehlo.multiply %0, %1 : tensor<64x4096x4096xf16>
  %cst_0 = stablehlo.constant dense<0xFC00> : tensor<f16>
  %3 = stablehlo.reduce(%2 init: %cst_0) applies stablehlo.maximum across dimensions = [2] : (tensor<64x4096x4096xf16>, tensor<f16>) -> tensor<64x4096xf16>
  %4 = stablehlo.broadcast_in_dim %3, dims = [0, 1] : (tensor<64x4096xf16>) -> tensor<64x4096x1xf16>
  %5 = stablehlo.broadcast_in_dim %4, dims = [0, 1, 2] : (tensor<64x4096x1xf16>) -> tensor<64x4096x4096xf16>
  %6 = stablehlo.subtract %2, %5 : tensor<64x4096x4096xf16>
  %7 = stablehlo.exponential %6 : tensor<64x4096x4096xf16>
  %8 = stablehlo.convert %7 : (tensor<64x4096x4096xf16>) -> tensor<64x4096x4096xf32>
  %cst_1 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %9 = stablehlo.reduce(%8 init: %cst_1) applies stablehlo.add across dimensions = [2] : (tensor<64x4096x4096xf32>, tensor<f32>) -> tensor<64x4096xf32>
  %10 = stablehlo.broadcast_in_dim %9, dims = [0, 1] : (tensor<64x4096xf32>) -> tensor<64x4096x1xf32>
  %11 = stablehlo.convert %10 : (tensor<64x4096x1xf32>) -> tensor<64x4096x1xf16>
  %12 = stablehlo.broadcast_in_dim %11, dims = [0, 1, 2] : (tensor<64x4096x1xf16>) -> tensor<64x4096x4096xf16>
  %13 = stablehlo.divide %7, %12 : tensor<64x4096x4096xf16>
  %14 = stablehlo.dot_general %13, %arg2, batching_dims = [0] x [0], contracting_dims = [2] x [1] : (tensor<64x4096x4096xf16>, tensor<64x4096x64xf16>) -> tensor<64x4096x64xf16>
  return %14 : tensor<64x4096x64xf16>
}
