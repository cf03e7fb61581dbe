find_package(Boost 1.81 REQUIRED)
find_package(spdlog REQUIRED)

# Everything but sockets and threads, so that tests can drive it.
kiln_part(kiln_daemon
  accounts.cpp broker.cpp conversation.cpp keeper.cpp log.cpp memos.cpp scheduler.cpp
  USES kiln_cache kiln_toolchain)
target_link_libraries(kiln_daemon PRIVATE spdlog::spdlog)

kiln_program(kilnd bin main.cpp server.cpp USES kiln_daemon Boost::headers)
