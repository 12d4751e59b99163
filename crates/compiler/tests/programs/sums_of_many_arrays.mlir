// targets: gfx942
// These are not all left to one workgroup, and their launches share a dispatch.
func.func @main(%arg0: tensor<256x256xf32>, %arg1: tensor<256x256xf32>, %arg2: tensor<256x256xf32>, %arg3: tensor<256x256xf32>, %arg4: tensor<256x256xf32>, %arg5: tensor<256x256xf32>) -> (tensor<f32>) {
  %0 = stablehlo.multiply %arg0, %arg0 : tensor<256x256xf32>
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %1 = stablehlo.reduce(%0 init: %cst) applies stablehlo.add across dimensions = [0, 1] : (tensor<256x256xf32>, tensor<f32>) -> tensor<f32>
  %cst_0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %2 = stablehlo.add %cst_0, %1 : tensor<f32>
  %3 = stablehlo.multiply %arg1, %arg1 : tensor<256x256xf32>
  %cst_1 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %4 = stablehlo.reduce(%3 init: %cst_1) applies stablehlo.add across dimensions = [0, 1] : (tensor<256x256xf32>, tensor<f32>) -> tensor<f32>
  %5 = stablehlo.add %2, %4 : tensor<f32>
  %6 = stablehlo.multiply %arg2, %arg2 : tensor<256x256xf32>
  %cst_2 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %7 = stablehlo.reduce(%6 init: %cst_2) applies stablehlo.add across dimensions = [0, 1] : (tensor<256x256xf32>, tensor<f32>) -> tensor<f32>
  %8 = stablehlo.add %5, %7 : tensor<f32>
  %9 = stablehlo.multiply %arg3, %arg3 : tensor<256x256xf32>
  %cst_3 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %10 = stablehlo.reduce(%9 init: %cst_3) applies stablehlo.add across dimensions = [0, 1] : (tensor<256x256xf32>, tensor<f32>) -> tensor<f32>
  %11 = stablehlo.add %8, %10 : tensor<f32>
  %12 = stablehlo.multiply %arg4, %arg4 : tensor<256x256xf32>
  %cst_4 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %13 = stablehlo.reduce(%12 init: %cst_4) applies stablehlo.add across dimensions = [0, 1] : (tensor<256x256xf32>, tensor<f32>) -> tensor<f32>
  %14 = stablehlo.add %11, %13 : tensor<f32>
  %15 = stablehlo.multiply %arg5, %arg5 : tensor<256x256xf32>
  %cst_5 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %16 = stablehlo.reduce(%15 init: %cst_5) applies stablehlo.add across dimensions = [0, 1] : (tensor<256x256xf32>, tensor<f32>) -> tensor<f32>
  %17 = stablehlo.add %14, %16 : tensor<f32>
  return %17 : tensor<f32>
}
