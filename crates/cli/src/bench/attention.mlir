func.func @main(%q: tensor<16xSIZEx128xbf16>, %k: tensor<16xSIZEx128xbf16>, %v: tensor<16xSIZEx128xbf16>)
    -> tensor<16xSIZEx128xbf16> {
  %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %scores = stablehlo.dot_general %q, %k, batching_dims = [0] x [0], contracting_dims = [2] x [2]
      : (tensor<16xSIZEx128xbf16>, tensor<16xSIZEx128xbf16>) -> tensor<16xSIZExSIZExf32>
  %max = stablehlo.reduce(%scores init: %lowest) applies stablehlo.maximum across dimensions = [2]
      : (tensor<16xSIZExSIZExf32>, tensor<f32>) -> tensor<16xSIZExf32>
  %maxes = stablehlo.broadcast_in_dim %max, dims = [0, 1] : (tensor<16xSIZExf32>) -> tensor<16xSIZExSIZExf32>
  %shifted = stablehlo.subtract %scores, %maxes : tensor<16xSIZExSIZExf32>
  %exp = stablehlo.exponential %shifted : tensor<16xSIZExSIZExf32>
  %sum = stablehlo.reduce(%exp init: %zero) applies stablehlo.add across dimensions = [2]
      : (tensor<16xSIZExSIZExf32>, tensor<f32>) -> tensor<16xSIZExf32>
  %sums = stablehlo.broadcast_in_dim %sum, dims = [0, 1] : (tensor<16xSIZExf32>) -> tensor<16xSIZExSIZExf32>
  %quotients = stablehlo.divide %exp, %sums : tensor<16xSIZExSIZExf32>
  %weights = stablehlo.convert %quotients : (tensor<16xSIZExSIZExf32>) -> tensor<16xSIZExSIZExbf16>
  %y = stablehlo.dot_general %weights, %v, batching_dims = [0] x [0], contracting_dims = [2] x [1]
      : (tensor<16xSIZExSIZExbf16>, tensor<16xSIZEx128xbf16>) -> tensor<16xSIZEx128xbf16>
  return %y : tensor<16xSIZEx128xbf16>
}
