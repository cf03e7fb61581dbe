kiln_part(kiln_toolchain
  arguments.cpp comparison.cpp compiler.cpp depfile.cpp diagnostics.cpp environment.cpp
  invocation.cpp places.cpp plan.cpp response_files.cpp revival.cpp shims.cpp target.cpp
  time_macros.cpp
  run/errand.cpp run/outcome.cpp run/stage.cpp run/territory.cpp
  trace/checker.cpp trace/inspector.cpp trace/likeness.cpp trace/loader_cache.cpp trace/memo.cpp
  trace/side_thread.cpp trace/survey.cpp
  USES kiln_schema kiln_base)
kiln_precompile(kiln_toolchain <schema/codec.hpp>)

kiln_program(kiln-run libexec/kiln
  order/fill.cpp order/make.cpp order/packer.cpp order/rehearsals.cpp
  run/cuda_driver.cpp run/main.cpp run/nvrtc.cpp run/supervisor.cpp run/traced_run.cpp
  trace/assemble.cpp trace/ignored.cpp trace/programs.cpp trace/ptrace.cpp trace/recorder.cpp
  trace/seccomp.cpp trace/system_calls.cpp
  USES kiln_toolchain ${CMAKE_DL_LIBS})
kiln_precompile(kiln-run <schema/codec.hpp>)
target_link_options(kiln-run PRIVATE -static-libstdc++ -static-libgcc)
