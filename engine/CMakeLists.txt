find_package(Threads REQUIRED)
find_package(nlohmann_json 3 REQUIRED)

# The engine with its internal symbols visible, for the tests.
kiln_part(kiln-engine-core
  ops/arrange.cpp ops/axes.cpp ops/complex.cpp ops/control.cpp ops/einsum.cpp ops/elementwise.cpp
  ops/images.cpp ops/linear.cpp ops/loop.cpp ops/ops.cpp ops/random.cpp ops/reduce.cpp ops/shape.cpp
  ops/solve.cpp ops/sort.cpp ops/vmap.cpp
  scalar/number.cpp scalar/program.cpp scalar/table.cpp
  gradient/backward.cpp gradient/gradient.cpp gradient/rules.cpp gradient/scan_rule.cpp
  rewrite/algebra.cpp rewrite/fusion.cpp rewrite/group.cpp rewrite/local.cpp rewrite/merging.cpp
  rewrite/passes.cpp rewrite/pipeline.cpp rewrite/recompute.cpp rewrite/rewrite.cpp rewrite/stability.cpp
  graph/describe.cpp graph/extent.cpp graph/graph.cpp graph/inference.cpp graph/node.cpp
  graph/parameter.cpp graph/parameter_state.cpp graph/shapes.cpp graph/site.cpp graph/value.cpp
  graph/view_op.cpp
  cpu/backend.cpp cpu/compiled_steps.cpp cpu/convolution.cpp cpu/inline_math.cpp
  cpu/kernel_source.cpp cpu/map_loop.cpp
  cpu/map_source.cpp cpu/product_steps.cpp cpu/products.cpp cpu/reduce_loop.cpp
  cpu/reduce_source.cpp cpu/row_loop.cpp cpu/row_source.cpp cpu/sparse.cpp cpu/thread_pool.cpp
  cpu/tile_source.cpp cpu/tiles.cpp cpu/transfer.cpp cpu/vector_math.cpp cpu/vector_products.cpp
  cpu/windows.cpp
  cuda/backend.cpp cuda/blas.cpp cuda/convolution.cpp cuda/index_source.cpp cuda/indexing.cpp
  cuda/launch.cpp cuda/products.cpp cuda/reduce.cpp cuda/rows.cpp cuda/source.cpp
  interpreter/check.cpp interpreter/interpreter.cpp interpreter/rows.cpp
  runtime/backend.cpp runtime/buffer_pool.cpp runtime/iteration.cpp runtime/kernel_batch.cpp
  runtime/machine.cpp runtime/schedule.cpp runtime/steps.cpp
  tensor/device.cpp tensor/dtype.cpp tensor/file.cpp tensor/half.cpp tensor/layout.cpp
  tensor/memory.cpp tensor/npy.cpp tensor/safetensors.cpp tensor/tensor.cpp tensor/text.cpp
  codegen/combinable_source.cpp codegen/row_plan.cpp codegen/scalar_source.cpp
  nn/layers.cpp nn/optimizers.cpp
  function.cpp
  USES kiln Threads::Threads ${CMAKE_DL_LIBS})
kiln_precompile(kiln-engine-core)
target_include_directories(kiln-engine-core PUBLIC include)
target_include_directories(kiln-engine-core SYSTEM PRIVATE ${UTF8CPP_INCLUDE_DIR})
target_link_libraries(kiln-engine-core PRIVATE nlohmann_json::nlohmann_json)
target_compile_options(kiln-engine-core PRIVATE -fopenmp-simd -ffp-contract=off)
# Under a sanitizer no loop is vectorised, and Clang warns of each.
target_compile_options(kiln-engine-core PRIVATE $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)

# The same objects, as the library that programs link.
add_library(kiln-engine SHARED $<TARGET_OBJECTS:kiln-engine-core>)
kiln_configure(kiln-engine)
target_include_directories(kiln-engine PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(kiln-engine PUBLIC kiln PRIVATE Threads::Threads)
# Worker threads and fork handlers run its code until the process ends, so dlclose must leave it.
target_link_options(kiln-engine PRIVATE LINKER:-z,nodelete)
