// Has a resident build an in-process NVRTC's program, where its precompiled headers are quicker.
#pragma once

#include <optional>

#include <kiln/client.hpp>

#include "client/session/connection_pool.hpp"

namespace kiln::client {

/// A program that has no headers in memory.
struct NvrtcProgram {
  std::string library;
  std::string name;
  std::string source;
  std::vector<std::string> options;
  std::vector<std::string> name_expressions;
};

struct ResidentCompile {
  NamedBytes products;  ///< As in schema::NvrtcProducts.
  std::string trace;    ///< It leaves out the library.
};

/// Nothing unless the resident has the program's leading headers precompiled, and builds it with no
/// message. Asking is what makes the resident precompile them, which it does without the caller. So
/// ask only if an earlier program that began with them was slow.
std::optional<ResidentCompile> compile_in_resident(const NvrtcProgram& program,
                                                   ConnectionPool& pool, Connection& connection);

}  // namespace kiln::client
