// targets: gfx942
// An implicit GEMM, and a depthwise convolution that has no tiles.
func.func @main(%arg0: tensor<32x56x56x64xbf16>, %arg1: tensor<3x3x64x128xbf16>, %arg2: tensor<3x3x1x128xbf16>) -> (tensor<32x56x56x128xbf16>) {
  %0 = stablehlo.convolution(%arg0, %arg1) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {stride = [1, 1], pad = [[1, 1], [1, 1]], lhs_dilate = [1, 1], rhs_dilate = [1, 1], reverse = [false, false]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<32x56x56x64xbf16>, tensor<3x3x64x128xbf16>) -> tensor<32x56x56x128xbf16>
  %1 = stablehlo.convolution(%0, %arg2) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {stride = [1, 1], pad = [[1, 1], [1, 1]], lhs_dilate = [1, 1], rhs_dilate = [1, 1], reverse = [false, false]} {batch_group_count = 1 : i64, feature_group_count = 128 : i64} : (tensor<32x56x56x128xbf16>, tensor<3x3x1x128xbf16>) -> tensor<32x56x56x128xbf16>
  return %1 : tensor<32x56x56x128xbf16>
}
