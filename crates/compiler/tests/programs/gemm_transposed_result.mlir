// targets: gfx942
// The GEMM converts an operand as it loads, and its epilogue splits the result into heads.
func.func @main(%x: tensor<256x4096xbf16>, %w: tensor<4096x8192xi8>) -> tensor<64x256x128xbf16> {
  %0 = stablehlo.convert %w : (tensor<4096x8192xi8>) -> tensor<4096x8192xbf16>
  %1 = stablehlo.dot_general %x, %0, contracting_dims = [1] x [0] : (tensor<256x4096xbf16>, tensor<4096x8192xbf16>) -> tensor<256x8192xbf16>
  %2 = stablehlo.reshape %1 : (tensor<256x8192xbf16>) -> tensor<256x64x128xbf16>
  %3 = stablehlo.transpose %2, dims = [1, 0, 2] : (tensor<256x64x128xbf16>) -> tensor<64x256x128xbf16>
  return %3 : tensor<64x256x128xbf16>
}
