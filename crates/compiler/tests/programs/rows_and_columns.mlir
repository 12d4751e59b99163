// targets: gfx942
// Sums down the columns begin in the kernel that goes through the rows.
func.func @main(%arg0: tensor<16384x1024xf32>) -> (tensor<16384xf32>, tensor<1024xf32>) {
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %0 = stablehlo.reduce(%arg0 init: %cst) applies stablehlo.add across dimensions = [1] : (tensor<16384x1024xf32>, tensor<f32>) -> tensor<16384xf32>
  %cst_0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %1 = stablehlo.reduce(%arg0 init: %cst_0) applies stablehlo.add across dimensions = [0] : (tensor<16384x1024xf32>, tensor<f32>) -> tensor<1024xf32>
  return %0, %1 : tensor<16384xf32>, tensor<1024xf32>
}
