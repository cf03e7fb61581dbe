kiln_test(launcher
  directories_test.cpp fidelity_test.cpp identity_test.cpp launcher_test.cpp native_test.cpp
  precompile_test.cpp property_test.cpp refusals_test.cpp run_test.cpp shell_test.cpp
  tracing_test.cpp waiting_test.cpp watch_test.cpp
  USES kiln_toolchain)
