# For scripts/fuzz each target is linked with libFuzzer. Otherwise it is a test that runs its seeds.
option(KILN_FUZZ "Link the fuzz targets with libFuzzer" OFF)

add_library(kiln_fuzz_support STATIC support.cpp $<$<NOT:$<BOOL:${KILN_FUZZ}>>:replay.cpp>)
kiln_configure(kiln_fuzz_support)
kiln_expose_headers(kiln_fuzz_support)
target_link_libraries(kiln_fuzz_support PUBLIC kiln_base $<$<BOOL:${KILN_FUZZ}>:-fsanitize=fuzzer>)

function(kiln_fuzzer name)
  kiln_program(fuzz-${name} tests ${name}.cpp USES kiln_fuzz_support ${ARGN})
  add_test(NAME "fuzz: ${name}" COMMAND fuzz-${name} ${CMAKE_CURRENT_SOURCE_DIR}/seeds/${name})
endfunction()

kiln_fuzzer(bundles kiln_daemon ${ZSTD_LIBRARY})
kiln_fuzzer(commands kiln_toolchain)
kiln_fuzzer(diagnostics kiln_toolchain)
kiln_fuzzer(elf kiln_toolchain)
kiln_fuzzer(frames kiln_daemon)
kiln_fuzzer(headers kiln_toolchain)
kiln_fuzzer(npy kiln-engine)
kiln_fuzzer(safetensors kiln-engine)
kiln_fuzzer(scripts kiln_toolchain)
kiln_fuzzer(store kiln_daemon)
kiln_fuzzer(tier kiln_tier)
