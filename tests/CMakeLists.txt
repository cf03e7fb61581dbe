find_package(Catch2 2.13 REQUIRED)
include(Catch)

add_library(kiln_test_support STATIC support/lab.cpp support/main.cpp support/shell.cpp)
kiln_configure(kiln_test_support)
kiln_expose_headers(kiln_test_support)
target_link_libraries(kiln_test_support PUBLIC kiln Catch2::Catch2 PRIVATE kiln_base)
target_compile_definitions(kiln_test_support PUBLIC
  KILN_BUILD_DIR="${PROJECT_BINARY_DIR}" KILN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(kiln_test_support PUBLIC -O0)  # Tests wait for compilers, not themselves.
add_dependencies(kiln_test_support kiln-command)

# kiln_test(NAME SOURCES... USES LIBRARIES...): build/tests/NAME_test, with each of its test cases
# as a CTest test and so a process of its own.
function(kiln_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" USES)
  kiln_program(${name}_test tests ${test_UNPARSED_ARGUMENTS} USES kiln_test_support ${test_USES})
  catch_discover_tests(${name}_test TEST_PREFIX "${name}: "
    PROPERTIES TIMEOUT 300 SKIP_REGULAR_EXPRESSION "SKIPPED")
endfunction()

add_subdirectory(engine)
