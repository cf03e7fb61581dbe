kiln_test(engine
  oracle.cpp cuda_kernel_test.cpp cuda_runtime_test.cpp
  function_test.cpp gradient_test.cpp graph_test.cpp kernels_test.cpp machine_test.cpp
  numpy_test.cpp rewrite_test.cpp state_test.cpp table_test.cpp training_test.cpp vector_math_test.cpp
  USES kiln-engine-core kiln_toolchain)
add_dependencies(engine_test mlp convnet gru ctc autoencoder gpt resnet lstm)
kiln_add_cases(engine_test TEST_SPEC [devices] TEST_PREFIX "emulated: "
  PROPERTIES ENVIRONMENT TEST_DEVICE=emulated)
