// targets: gfx942 gfx942/38
// One long row is reduced in pieces, as many as the device's compute units ask for.
func.func @main(%arg0: tensor<67108864xf32>) -> (tensor<f32>) {
  %0 = stablehlo.multiply %arg0, %arg0 : tensor<67108864xf32>
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %1 = stablehlo.reduce(%0 init: %cst) applies stablehlo.add across dimensions = [0] : (tensor<67108864xf32>, tensor<f32>) -> tensor<f32>
  return %1 : tensor<f32>
}
