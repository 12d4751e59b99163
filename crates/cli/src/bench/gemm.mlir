func.func @main(%a: tensor<ROWSxSIZExELEMENT>, %b: tensor<SIZExSIZExELEMENT>) -> tensor<ROWSxSIZExELEMENT> {
  %c = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0]
      : (tensor<ROWSxSIZExELEMENT>, tensor<SIZExSIZExELEMENT>) -> tensor<ROWSxSIZExELEMENT>
  return %c : tensor<ROWSxSIZExELEMENT>
}
