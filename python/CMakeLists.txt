# The Python package. Its install component is the wheel's whole content, and what the tests import.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# kiln_extension(NAME SOURCES... USES LIBRARY): the module kiln.NAME. It uses only Python's stable ABI,
# and the package nanobind-backend has what differs between versions.
function(kiln_extension name)
  cmake_parse_arguments(PARSE_ARGV 1 extension "" USES "")
  nanobind_add_module(${name} NB_DOMAIN kiln BACKEND_MODULE nanobind_backend NB_SUPPRESS_WARNINGS
    ${extension_UNPARSED_ARGUMENTS})
  kiln_configure(${name})
  kiln_join_files(${name})
  kiln_expose_headers(${name})
  target_link_libraries(${name} PRIVATE ${extension_USES})
  # With a RUNPATH in place of an RPATH, the loader would skip the interpreter's own folders. In conda
  # it would then take the system's libstdc++, which is too old for a PyTorch that is imported next.
  target_link_options(${name} PRIVATE LINKER:--disable-new-dtags)
  set_target_properties(${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} INSTALL_RPATH $ORIGIN/lib)
endfunction()

# There are two modules, so that a program that only compiles source does not load the engine.
kiln_extension(_client native/client.cpp native/dlpack.cpp native/gpu.cpp USES kiln)
target_compile_definitions(_client PRIVATE KILN_VERSION="${PROJECT_VERSION}")
kiln_extension(_engine
  native/caller.cpp native/engine.cpp native/nn.cpp native/operations.cpp native/signals.cpp
  native/tensors.cpp USES kiln-engine)

add_custom_target(kiln-python ALL)
add_dependencies(kiln-python _client _engine kiln-launcher)

# The package's folder is an install prefix, so libkiln finds the daemon that came with it.
set(component COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY kiln DESTINATION . ${component} PATTERN __pycache__ EXCLUDE)
install(FILES _kiln_commands.py DESTINATION . ${component})
install(TARGETS _client _engine DESTINATION kiln ${component})
install(TARGETS kiln-launcher kilnd DESTINATION kiln/bin ${component})
install(TARGETS kiln-command kiln-farm kiln-run DESTINATION kiln/libexec/kiln ${component})
install(PROGRAMS $<TARGET_FILE:emulated-gpu> $<TARGET_FILE:kiln-preload>
  DESTINATION kiln/libexec/kiln ${component})
if(SKBUILD)
  foreach(page kiln.1 kiln.toml.5 kilnd.8)
    string(REGEX MATCH ".$" section ${page})
    install(FILES ../packaging/man/${page} DESTINATION ${SKBUILD_DATA_DIR}/share/man/man${section}
      ${component})
  endforeach()
endif()
kiln_install_adapters(kiln/libexec/kiln ${component})
foreach(library kiln kiln-engine)
  install(TARGETS ${library} LIBRARY DESTINATION kiln/lib NAMELINK_SKIP ${component})
  # A wheel holds no symlinks, so the library takes the place of the one that has its soname.
  set(folder "\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/kiln/lib")
  install(CODE "file(RENAME \"${folder}/$<TARGET_FILE_NAME:${library}>\"
                            \"${folder}/$<TARGET_SONAME_FILE_NAME:${library}>\")" ${component})
endforeach()
