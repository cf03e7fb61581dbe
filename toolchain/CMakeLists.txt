kiln_part(kiln_toolchain
  cmdline/arguments.cpp cmdline/compiler.cpp cmdline/cuda_libraries.cpp cmdline/environment.cpp
  cmdline/frameworks.cpp cmdline/invocation.cpp cmdline/response_files.cpp cmdline/shims.cpp
  cmdline/understood_options.cpp
  explain/cause.cpp explain/diagnostics.cpp explain/field_diff.cpp explain/probes.cpp
  explain/refusals.cpp explain/request_diff.cpp explain/source_diff.cpp
  key/movable_directories.cpp key/placeholders.cpp key/plan.cpp key/recipe_command.cpp
  key/target.cpp
  precompile/leading_headers.cpp resident/leading_directives.cpp
  replay/debug_paths.cpp replay/depfile_expansion.cpp replay/dwarf_scan.cpp replay/elf_file.cpp
  replay/elf_relocations.cpp
  runner/outcome.cpp runner/output_gatherer.cpp runner/path_map.cpp runner/path_reach.cpp
  runner/run_protocol.cpp runner/scratch_directory.cpp runner/staging_area.cpp
  trace/batch_stat_check.cpp trace/file_aliases.cpp trace/file_inspector.cpp trace/file_origin.cpp
  trace/ignored_paths.cpp trace/loader_cache.cpp trace/output_bytes.cpp trace/output_state.cpp
  trace/process_memory.cpp trace/script_variables.cpp trace/side_thread.cpp trace/stamp_trust.cpp
  trace/stat_cache.cpp trace/time_macros.cpp trace/trace_checker.cpp trace/trace_paths.cpp
  trace/variable_checker.cpp
  watch/path_watcher.cpp watch/status_table.cpp
  USES kiln_schema)
kiln_precompile(kiln_toolchain <schema/codec.hpp>)

kiln_program(kiln-run libexec/kiln
  package/dependency_scan.cpp package/input_packer.cpp package/pack_job.cpp package/run_packed_job.cpp
  precompile/header_folder.cpp precompile/precompiled_header.cpp precompile/precompiling_run.cpp
  resident/ask_resident.cpp resident/nvrtc_process.cpp resident/resident.cpp
  resident/resident_nvrtc.cpp
  runner/cuda_driver.cpp runner/main.cpp runner/nvrtc.cpp runner/stream_relay.cpp
  runner/supervisor.cpp runner/traced_run.cpp
  trace/call_stops.cpp trace/clock_recorder.cpp trace/descriptor_recorder.cpp trace/output_recorder.cpp
  trace/preload_injection.cpp trace/program_inspection.cpp
  trace/seccomp_filter.cpp trace/system_calls.cpp trace/trace_recorder.cpp trace/trace_writer.cpp
  trace/tracer.cpp trace/user_lookup_recorder.cpp trace/variable_list_watch.cpp
  trace/variable_recorder.cpp trace/write_watch.cpp
  USES kiln_toolchain ${CMAKE_DL_LIBS})
kiln_precompile(kiln-run <schema/codec.hpp>)
target_link_options(kiln-run PRIVATE -static-libstdc++ -static-libgcc)

# This is loaded into other programs, so it must bring no library with it.
add_library(kiln-preload MODULE preload/preload.cpp)
kiln_configure(kiln-preload)
kiln_expose_headers(kiln-preload)
target_compile_options(kiln-preload PRIVATE -fno-exceptions -fno-sanitize=all -fno-builtin)
target_link_options(kiln-preload PRIVATE -fno-sanitize=all)
set_target_properties(kiln-preload PROPERTIES
  PREFIX "" LINKER_LANGUAGE C LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/kiln)
add_dependencies(kiln-run kiln-preload)
