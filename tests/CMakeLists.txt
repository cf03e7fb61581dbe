add_library(kiln_test_support STATIC
  support/lab.cpp support/machine.cpp support/main.cpp support/shell.cpp)
kiln_configure(kiln_test_support)
kiln_expose_headers(kiln_test_support)
target_link_libraries(kiln_test_support PUBLIC kiln kiln_base Catch2::Catch2)
if(Catch2_VERSION VERSION_GREATER_EQUAL 3)
  target_include_directories(kiln_test_support SYSTEM BEFORE PUBLIC support/catch2-3)
endif()
target_compile_definitions(kiln_test_support PUBLIC KILN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# Tests wait for compilers, not themselves. They share its precompiled headers, and so its -fPIC.
target_compile_options(kiln_test_support PUBLIC -O0 -fPIC)
kiln_precompile(kiln_test_support <catch2/catch.hpp>)
set_source_files_properties(support/main.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
kiln_program(unpack-store tests support/unpack_store.cpp USES kiln_cache)
add_dependencies(kiln_test_support kiln-launcher unpack-store)

include(verdicts.cmake)
add_subdirectory(commands)

# kiln_add_cases(PROGRAM OPTION...): as catch_discover_tests. Without SKIP_IS_FAILURE, which Catch2 2
# ignores, Catch2 3 would put its own status for a skip in place of that in verdicts.cmake.
function(kiln_add_cases program)
  catch_discover_tests(${program} SKIP_IS_FAILURE PROPERTIES ${test_properties} ${ARGN})
endfunction()

# kiln_test(NAME SOURCES... USES LIBRARIES...): build/tests/NAME_test, with each of its test cases
# as a CTest test and so a process of its own.
function(kiln_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" USES)
  kiln_program(${name}_test tests ${test_UNPARSED_ARGUMENTS} USES kiln_test_support ${test_USES})
  target_precompile_headers(${name}_test REUSE_FROM kiln_test_support)
  kiln_add_cases(${name}_test TEST_PREFIX "${name}: ")
endfunction()

kiln_test(base base/settings_test.cpp USES kiln_base)
kiln_test(toolchain toolchain/debug_paths_test.cpp toolchain/text_test.cpp USES kiln_toolchain)
kiln_test(cache
  cache/compression_test.cpp cache/crash_test.cpp cache/damage_test.cpp cache/model_test.cpp
  cache/store_test.cpp
  USES kiln_cache)
kiln_test(core daemon/core/extension_test.cpp daemon/core/single_flight_test.cpp USES kiln_core)
kiln_test(session client/session_test.cpp USES kiln_client)
kiln_test(daemon
  daemon/caps_test.cpp daemon/jobs_test.cpp daemon/ledger_test.cpp daemon/limits_test.cpp
  daemon/protocol_test.cpp daemon/recovery_test.cpp daemon/scheduling_test.cpp
  daemon/storage_test.cpp
  USES kiln_daemon)
kiln_test(system
  daemon/fairness_test.cpp daemon/service_test.cpp daemon/sharing_test.cpp daemon/raw_client.cpp
  daemon/trust_test.cpp
  USES kiln_toolchain)
kiln_test(farm farm/building_test.cpp farm/farm.cpp farm/faults_test.cpp
  daemon/status_test.cpp
  USES kiln_daemon)
kiln_test(command
  client/cli/completeness_test.cpp client/cli/inspect_test.cpp
  client/cli/tags_test.cpp client/cli/why_test.cpp
  USES kiln_cache)
kiln_test(packaging packaging/install_test.cpp USES kiln_base)
add_dependencies(packaging_test kiln-engine)
add_test(NAME "packaging: the commands of the manual" COMMAND sh -c
  "PATH=\"$0:$PATH\" exec \"$1\"" ${PROJECT_BINARY_DIR}/bin ${CMAKE_CURRENT_SOURCE_DIR}/packaging/manual_commands.sh)
# scripts/release-check builds this for itself. It is here so that the linter has its flags.
kiln_program(across-the-api tests packaging/across_the_api.cpp USES kiln-engine)
set_target_properties(across-the-api PROPERTIES EXCLUDE_FROM_ALL ON)
kiln_test(client
  client/api_test.cpp client/combining_test.cpp client/cuda_test.cpp client/errors_test.cpp
  client/flight_test.cpp client/loading_test.cpp client/lookup_test.cpp client/paths_test.cpp
  client/resident_test.cpp client/staleness_test.cpp)
foreach(name client command daemon)
  kiln_add_cases(${name}_test TEST_SPEC [either] TEST_PREFIX "launcher: "
    PROPERTIES ENVIRONMENT THROUGH_LAUNCHER=1)
endforeach()
add_subdirectory(client/launcher)
kiln_test(gpu gpu/drivers_test.cpp gpu/emulator_test.cpp gpu/gpu_test.cpp)
add_subdirectory(engine)
add_subdirectory(fuzz)

kiln_program(soak-client tests soak/client.cpp USES kiln kiln_base)
add_dependencies(soak-client kiln-launcher)
if(KILN_PYTHON)
  add_subdirectory(python)
  add_subdirectory(tier)
endif()
add_subdirectory(releases)
