kiln_part(kiln_client
  api/c_api.cpp api/client.cpp api/failure_message.cpp api/lookup.cpp api/module.cpp
  api/processors.cpp api/request_translator.cpp api/result.cpp
  build/batch.cpp build/combination.cpp build/command_result.cpp build/run_counts.cpp
  build/runner.cpp build/signal_forwarder.cpp
  lookup/declared_inputs.cpp lookup/lookup_request.cpp lookup/resident_compile.cpp
  session/connection.cpp session/connection_pool.cpp session/daemon_records.cpp
  session/flush.cpp session/fork_safe_channel.cpp session/heartbeat.cpp session/lease.cpp
  session/resident_pool.cpp session/session.cpp session/trace_validator.cpp
  session/wait_notice.cpp
  USES kiln_toolchain ${CMAKE_DL_LIBS})
kiln_precompile(kiln_client <schema/codec.hpp>)
target_include_directories(kiln_client PUBLIC include)

add_library(kiln SHARED $<TARGET_OBJECTS:kiln_client> $<TARGET_OBJECTS:kiln_gpu>)
kiln_configure(kiln)
target_include_directories(kiln PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(kiln PRIVATE kiln_toolchain ${CMAKE_DL_LIBS})
target_link_options(kiln PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,defs)
set_target_properties(kiln PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
add_dependencies(kiln kilnd kiln-run emulated-gpu)

find_package(nlohmann_json 3 REQUIRED)
kiln_program(kiln-command libexec/kiln
  cli/adapters.cpp cli/administer.cpp cli/compile.cpp cli/compiler_routes.cpp cli/config.cpp
  cli/daemon_requests.cpp
  cli/doctor.cpp cli/entries.cpp cli/last_run.cpp cli/main.cpp cli/maintenance.cpp
  cli/miss_explainer.cpp cli/output.cpp cli/python_overlay.cpp cli/report.cpp cli/run.cpp
  cli/shim_home.cpp cli/shims.cpp cli/statistics.cpp cli/tags.cpp cli/tier.cpp cli/top.cpp
  cli/warm.cpp cli/why.cpp
  USES kiln_client nlohmann_json::nlohmann_json)
kiln_precompile(kiln-command <schema/codec.hpp>)
# It is the slowest part to compile, and only waits for the daemon and prints.
target_compile_options(kiln-command PRIVATE $<$<CONFIG:Release>:-O1>)

kiln_program(kiln-launcher bin
  launcher/launch.cpp launcher/main.cpp launcher/replay.cpp launcher/standard_input.cpp
  launcher/trace_order.cpp
  USES kiln_client)
set_target_properties(kiln-launcher PROPERTIES OUTPUT_NAME kiln)
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  # Before glibc 2.34, libstdc++'s weak references bring in only parts of a static libpthread.
  target_link_options(kiln-launcher PRIVATE
    -static LINKER:--whole-archive,-lpthread,--no-whole-archive)
endif()
add_dependencies(kiln-launcher kiln-command kiln-farm kilnd kiln-run)
