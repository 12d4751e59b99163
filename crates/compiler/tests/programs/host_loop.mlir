// targets: gfx942
// Each iteration is a GEMM, and the carry alternates between two arrays.
func.func @main(%arg0: tensor<1024x2048xbf16>, %arg1: tensor<2048x2048xbf16>) -> (tensor<1024x2048xbf16>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:3 = stablehlo.while(%iterArg = %arg1, %iterArg_0 = %c, %iterArg_1 = %arg0) : tensor<2048x2048xbf16>, tensor<i32>, tensor<1024x2048xbf16>
  cond {
    %c_2 = stablehlo.constant dense<101> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg_0, %c_2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_2 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg_0, %c_2 : tensor<i32>
    %2 = stablehlo.dot_general %iterArg_1, %iterArg, contracting_dims = [1] x [0] : (tensor<1024x2048xbf16>, tensor<2048x2048xbf16>) -> tensor<1024x2048xbf16>
    %3 = stablehlo.tanh %2 : tensor<1024x2048xbf16>
    stablehlo.return %iterArg, %1, %3 : tensor<2048x2048xbf16>, tensor<i32>, tensor<1024x2048xbf16>
  }
  return %0#2 : tensor<1024x2048xbf16>
}
