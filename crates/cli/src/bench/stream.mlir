func.func @main(%x: tensor<8xSIZExSIZExf32>) -> tensor<8xSIZExSIZExf32> {
  %y = stablehlo.negate %x : tensor<8xSIZExSIZExf32>
  return %y : tensor<8xSIZExSIZExf32>
}
