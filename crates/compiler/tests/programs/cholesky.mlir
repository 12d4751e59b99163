// targets: gfx942
// A batch of small matrices is one launch, and one large matrix advances by panels.
func.func @main(%small: tensor<4096x32x32xf32>, %large: tensor<2048x2048xf32>) -> (tensor<4096x32x32xf32>, tensor<2048x2048xf32>) {
  %0 = stablehlo.cholesky %small, lower = true : tensor<4096x32x32xf32>
  %1 = stablehlo.cholesky %large, lower = true : tensor<2048x2048xf32>
  return %0, %1 : tensor<4096x32x32xf32>, tensor<2048x2048xf32>
}
