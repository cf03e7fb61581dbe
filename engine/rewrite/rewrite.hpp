// The one place where graphs change. A rewrite only proposes; this checks, and carries it out.
#pragma once

#include <string>
#include <string_view>

#include "engine/graph/graph.hpp"

namespace kiln::engine {

/// For some values of a graph, another way to compute them. The new ways are written in terms of
/// the old graph's values, including those that are themselves replaced.
using Replacements = ValueMap<Value>;

struct Rewrite {
  std::string_view name;
  Replacements (*propose)(const Graph& graph);
};

/// `graph` with the rewrite's replacements made.
///
/// If one has another type than the value it replaces, depends on itself or needs an input that the
/// graph lacks, none is made: the refusal is reported, and `graph` comes back as it was.
Graph rewritten(const Graph& graph, const Rewrite& rewrite);

/// Throws Error unless the two have the same type.
void check_replacement(const Value& old, const Value& replacement);

/// A refusal is a bug in the engine, but it costs only speed, so the default handler prints a
/// warning. The tests install one that throws. Returns the previous handler.
using RefusalHandler = void (*)(const std::string& message);
RefusalHandler set_refusal_handler(RefusalHandler handler);

}  // namespace kiln::engine
