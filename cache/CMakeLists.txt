find_package(SQLite3 3.37 REQUIRED)
find_library(LMDB_LIBRARY lmdb REQUIRED)
find_library(ZSTD_LIBRARY zstd REQUIRED)
# The daemon loads this anyway, for TLS, and must not have a second copy.
find_library(CRYPTO_LIBRARY crypto REQUIRED)

kiln_part(kiln_cache
  attestation.cpp blobs.cpp bundle.cpp entry.cpp hot_set.cpp index.cpp key.cpp ledger.cpp lmdb.cpp
  sqlite.cpp store.cpp store_directory.cpp
  USES kiln_schema kiln_base)
kiln_precompile(kiln_cache <schema/codec.hpp>)
target_link_libraries(kiln_cache
  PUBLIC ${CRYPTO_LIBRARY} PRIVATE ${LMDB_LIBRARY} ${ZSTD_LIBRARY} SQLite::SQLite3)
