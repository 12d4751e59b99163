// targets: gfx942
// The GEMM writes its result transposed, and converts its operand as it loads.
func.func @main(%arg0: tensor<256x4096xbf16>, %arg1: tensor<4096x8192xi8>) -> (tensor<8192x256xbf16>) {
  %0 = stablehlo.convert %arg1 : (tensor<4096x8192xi8>) -> tensor<4096x8192xbf16>
  %1 = stablehlo.dot_general %arg0, %0, contracting_dims = [1] x [0] : (tensor<256x4096xbf16>, tensor<4096x8192xbf16>) -> tensor<256x8192xbf16>
  %2 = stablehlo.transpose %1, dims = [1, 0] : (tensor<256x8192xbf16>) -> tensor<8192x256xbf16>
  %3 = stablehlo.tanh %2 : tensor<8192x256xbf16>
  return %3 : tensor<8192x256xbf16>
}
