find_package(Threads REQUIRED)

# The engine with its internals in reach, for the tests.
kiln_part(kiln-engine-core
  tensor/layout.cpp tensor/memory.cpp tensor/tensor.cpp
  scalar/number.cpp scalar/program.cpp scalar/table.cpp
  graph/elementwise.cpp graph/graph.cpp graph/node.cpp graph/ops.cpp graph/shapes.cpp
  graph/value.cpp
  interpreter/interpreter.cpp
  rewrite/fusion.cpp rewrite/pipeline.cpp rewrite/rewrite.cpp
  codegen/scalar_source.cpp
  runtime/iteration.cpp runtime/kernel_batch.cpp runtime/machine.cpp
  cpu/buffer_pool.cpp cpu/device.cpp cpu/map_loop.cpp cpu/map_source.cpp cpu/thread_pool.cpp
  function.cpp
  USES kiln Threads::Threads)
target_include_directories(kiln-engine-core PUBLIC include)
# GCC vectorises the loops that pack strided operands only at this level.
set_source_files_properties(cpu/map_loop.cpp PROPERTIES
  COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O3>)

# The same objects, as the library that programs link.
add_library(kiln-engine SHARED $<TARGET_OBJECTS:kiln-engine-core>)
kiln_configure(kiln-engine)
target_include_directories(kiln-engine PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(kiln-engine PUBLIC kiln PRIVATE Threads::Threads)
# Worker threads and fork handlers run its code until the process ends, so dlclose must leave it.
target_link_options(kiln-engine PRIVATE LINKER:-z,nodelete)
