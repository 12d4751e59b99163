// targets: gfx942
// Few tiles and a long K.
func.func @main(%arg0: tensor<32x65536xbf16>, %arg1: tensor<65536x64xbf16>) -> (tensor<32x64xbf16>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<32x65536xbf16>, tensor<65536x64xbf16>) -> tensor<32x64xbf16>
  %cst = stablehlo.constant dense<2.000000e+00> : tensor<bf16>
  %1 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<bf16>) -> tensor<32x64xbf16>
  %2 = stablehlo.multiply %0, %1 : tensor<32x64xbf16>
  return %2 : tensor<32x64xbf16>
}
