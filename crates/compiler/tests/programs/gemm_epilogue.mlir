// targets: gfx906 gfx942 gfx942/38 gfx950 gfx1151
// The tile follows the target and its compute units.
func.func @main(%arg0: tensor<2048x4096xbf16>, %arg1: tensor<4096x2048xbf16>, %arg2: tensor<2048xbf16>) -> (tensor<2048x2048xbf16>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<2048x4096xbf16>, tensor<4096x2048xbf16>) -> tensor<2048x2048xbf16>
  %1 = stablehlo.broadcast_in_dim %arg2, dims = [1] : (tensor<2048xbf16>) -> tensor<1x2048xbf16>
  %2 = stablehlo.broadcast_in_dim %1, dims = [0, 1] : (tensor<1x2048xbf16>) -> tensor<2048x2048xbf16>
  %3 = stablehlo.add %0, %2 : tensor<2048x2048xbf16>
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<bf16>
  %4 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<bf16>) -> tensor<2048x2048xbf16>
  %5 = stablehlo.maximum %3, %4 : tensor<2048x2048xbf16>
  return %5 : tensor<2048x2048xbf16>
}
