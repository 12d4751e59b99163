// targets: gfx90a
// Atomics update the donated table in place.
func.func @main(%arg0: tensor<50000x512xf32> {tf.aliasing_output = 0 : i32}, %arg1: tensor<8192x1xi32>, %arg2: tensor<8192x512xf32>) -> (tensor<50000x512xf32>) {
  %0 = "stablehlo.scatter"(%arg0, %arg1, %arg2) <{indices_are_sorted = false, scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>, unique_indices = false}> ({
  ^bb0(%arg3: tensor<f32>, %arg4: tensor<f32>):
    %1 = stablehlo.add %arg3, %arg4 : tensor<f32>
    stablehlo.return %1 : tensor<f32>
  }) : (tensor<50000x512xf32>, tensor<8192x1xi32>, tensor<8192x512xf32>) -> tensor<50000x512xf32>
  return %0 : tensor<50000x512xf32>
}
