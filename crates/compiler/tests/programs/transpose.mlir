// targets: gfx1201
// A transposed input is read in tiles, and the result takes the donated argument's place.
func.func @main(%arg0: tensor<4096x8192xf32>, %arg1: tensor<8192x4096xf32> {tf.aliasing_output = 0 : i32}) -> (tensor<8192x4096xf32>) {
  %0 = stablehlo.transpose %arg0, dims = [1, 0] : (tensor<4096x8192xf32>) -> tensor<8192x4096xf32>
  %1 = stablehlo.add %0, %arg1 : tensor<8192x4096xf32>
  return %1 : tensor<8192x4096xf32>
}
