// The squared distance of each row of x from a centre, as a share of the greatest.
func.func @main(%x: tensor<4096x128xf32>, %centre: tensor<128xf32>) -> tensor<4096xf32> {
  %centres = stablehlo.broadcast_in_dim %centre, dims = [1] : (tensor<128xf32>) -> tensor<4096x128xf32>
  %difference = stablehlo.subtract %x, %centres : tensor<4096x128xf32>
  %two = stablehlo.constant dense<2.0> : tensor<4096x128xf32>
  %square = stablehlo.power %difference, %two : tensor<4096x128xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %distance = stablehlo.reduce(%square init: %zero) applies stablehlo.add across dimensions = [1]
      : (tensor<4096x128xf32>, tensor<f32>) -> tensor<4096xf32>
  %greatest = stablehlo.reduce(%distance init: %zero) applies stablehlo.maximum across dimensions = [0]
      : (tensor<4096xf32>, tensor<f32>) -> tensor<f32>
  %divisor = stablehlo.broadcast_in_dim %greatest, dims = [] : (tensor<f32>) -> tensor<4096xf32>
  %share = stablehlo.divide %distance, %divisor : tensor<4096xf32>
  return %share : tensor<4096xf32>
}
