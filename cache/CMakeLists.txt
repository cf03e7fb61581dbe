find_package(SQLite3 3.37 REQUIRED)
find_library(LMDB_LIBRARY lmdb REQUIRED)

kiln_part(kiln_cache
  blobs.cpp entry.cpp hot_set.cpp index.cpp key.cpp ledger.cpp lmdb.cpp store.cpp
  store_directory.cpp
  USES kiln_schema kiln_base)
target_link_libraries(kiln_cache PRIVATE ${LMDB_LIBRARY} SQLite::SQLite3)
