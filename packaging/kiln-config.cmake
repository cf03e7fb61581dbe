# Defines kiln::kiln, the client library, and kiln::engine.
include("${CMAKE_CURRENT_LIST_DIR}/kiln-targets.cmake")
