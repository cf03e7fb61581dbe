find_package(Boost 1.81 REQUIRED)
find_package(spdlog REQUIRED)
find_library(SYSTEMD_LIBRARY systemd REQUIRED)

# Everything but sockets and threads, so that tests can drive it.
kiln_part(kiln_daemon
  accounts.cpp broker.cpp build.cpp conversation.cpp detour.cpp keeper.cpp log.cpp memos.cpp
  policy.cpp sandbox/sandbox.cpp sandbox/view.cpp scheduler.cpp service_manager.cpp services.cpp
  workshop.cpp
  USES kiln_cache kiln_toolchain)
target_link_libraries(kiln_daemon PRIVATE spdlog::spdlog ${SYSTEMD_LIBRARY})

kiln_program(kilnd bin main.cpp server.cpp USES kiln_daemon Boost::headers)
add_dependencies(kilnd kiln-run)
