kiln_part(kiln_toolchain
  cmdline/arguments.cpp cmdline/compiler.cpp cmdline/environment.cpp cmdline/frameworks.cpp
  cmdline/invocation.cpp cmdline/neutral_options.cpp cmdline/response_files.cpp cmdline/shims.cpp
  explain/diagnostics.cpp key/recipe_command.cpp explain/request_diff.cpp
  explain/cause.cpp explain/probes.cpp explain/source_diff.cpp
  key/placeholders.cpp key/plan.cpp key/target.cpp
  runner/depfile_expansion.cpp runner/outcome.cpp runner/path_classifier.cpp runner/path_reach.cpp
  runner/run_protocol.cpp runner/scratch_directory.cpp runner/staging_area.cpp
  trace/batch_stat_check.cpp trace/file_aliases.cpp trace/file_inspector.cpp trace/ignored_paths.cpp
  trace/loader_cache.cpp trace/side_thread.cpp trace/stamp_trust.cpp trace/stat_cache.cpp
  trace/time_macros.cpp trace/trace_checker.cpp
  USES kiln_schema)
kiln_precompile(kiln_toolchain <schema/codec.hpp>)

kiln_program(kiln-run libexec/kiln
  package/dependency_scan.cpp package/input_packer.cpp package/pack_job.cpp package/run_packed_job.cpp
  runner/cuda_driver.cpp runner/main.cpp runner/nvrtc.cpp runner/supervisor.cpp runner/traced_run.cpp
  trace/program_inspection.cpp trace/seccomp_filter.cpp trace/system_calls.cpp trace/trace_recorder.cpp
  trace/trace_writer.cpp trace/tracer.cpp
  USES kiln_toolchain ${CMAKE_DL_LIBS})
kiln_precompile(kiln-run <schema/codec.hpp>)
target_link_options(kiln-run PRIVATE -static-libstdc++ -static-libgcc)
