find_path(UTF8CPP_INCLUDE_DIR utf8.h PATH_SUFFIXES utf8cpp REQUIRED)
find_path(TOMLPLUSPLUS_INCLUDE_DIR toml++/toml.h REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

kiln_part(kiln_base
  channel.cpp descriptor.cpp digest.cpp files.cpp machine.cpp memory.cpp mounts.cpp process.cpp
  process_table.cpp quick_hasher.cpp setting_table.cpp settings.cpp settings_file.cpp socket.cpp
  text.cpp units.cpp
  USES Threads::Threads)
kiln_precompile(kiln_base)
target_link_libraries(kiln_base PRIVATE ${STATIC_CRYPTO_LIBRARY})
target_include_directories(kiln_base SYSTEM PRIVATE
  ${OPENSSL_INCLUDE_DIR} ${TOMLPLUSPLUS_INCLUDE_DIR} ${UTF8CPP_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})
target_compile_definitions(kiln_base PUBLIC KILN_VERSION="${PROJECT_VERSION}")
target_compile_definitions(kiln_base PRIVATE
  KILN_INSTALL_PREFIX="${CMAKE_INSTALL_PREFIX}" XXH_INLINE_ALL)
