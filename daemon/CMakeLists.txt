# The core links no toolchain, and so cannot include anything that knows a compiler.
kiln_part(kiln_core
  core/action_cache.cpp core/activity.cpp core/async_store.cpp core/finished_build.cpp core/groups.cpp core/policy.cpp
  core/scheduler.cpp core/single_flight.cpp stats/stats_recorder.cpp log.cpp systemd.cpp
  USES kiln_cache)
kiln_precompile(kiln_core <schema/codec.hpp>)
target_link_libraries(kiln_core PRIVATE ${SPDLOG_LIBRARY})

# The farm's workers use the sandbox too.
kiln_part(kiln_sandbox exec/sandbox.cpp exec/sandbox_mounts.cpp USES kiln_core kiln_toolchain)

# All the rest but sockets and threads, so that tests can drive it.
kiln_part(kiln_daemon
  admin/import.cpp admin/maintenance.cpp admin/near_misses.cpp admin/pins.cpp admin/queries.cpp
  admin/store_caps.cpp admin/streaming_request.cpp admin/tags.cpp admin/tier_requests.cpp
  exec/executors.cpp server/client_tiers.cpp server/daemon_parts.cpp server/session.cpp
  server/stat_caches.cpp server/watched_paths.cpp stats/history.cpp stats/host_names.cpp
  stats/metrics.cpp stats/status_page.cpp
  USES kiln_sandbox kiln_farm kiln_tier)
kiln_precompile(kiln_daemon <schema/codec.hpp>)

kiln_program(kilnd bin main.cpp server/server.cpp stats/http_listener.cpp stats/status_server.cpp
  USES kiln_daemon Boost::headers)
add_dependencies(kilnd kiln-run)
