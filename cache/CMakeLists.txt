kiln_part(kiln_cache
  action_key.cpp attestation.cpp bundle.cpp compression.cpp
  ledger/ledger.cpp ledger/ledger_file.cpp ledger/ledger_tags.cpp ledger/pending_tags.cpp
  sqlite/database.cpp sqlite/salvage.cpp sqlite/vfs.cpp
  store/blob_checksum.cpp store/blobs.cpp store/catalog.cpp store/damage_log.cpp store/entry.cpp store/format1.cpp
  store/index.cpp store/journal.cpp store/memory_cache.cpp store/records.cpp store/store.cpp
  store/store_directory.cpp store/trace_bases.cpp
  USES kiln_schema kiln_base)
kiln_precompile(kiln_cache <schema/codec.hpp>)
target_link_libraries(kiln_cache
  PUBLIC ${CRYPTO_LIBRARY} PRIVATE ${ZSTD_LIBRARY} SQLite::SQLite3)
