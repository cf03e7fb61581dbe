#include "engine/rewrite/pipeline.hpp"

#include <algorithm>

#include "engine/rewrite/local.hpp"
#include "engine/rewrite/passes.hpp"

namespace kiln::engine {
namespace {

Replacements applying(std::span<const Rule> rules, const Graph& graph,
                      const ValueSet& opaque = {}) {
  const Translation translation = rewrite_locally(graph.nodes(), rules, opaque);

  // All the rest is rebuilt beneath the outputs already.
  Replacements replacements;
  for (const Value& output : graph.outputs()) {
    if (!same(output, translation(output))) replacements.emplace(output, translation(output));
  }
  return replacements;
}

/// Applies the stability rules before constant folding, which would otherwise compute part of an
/// unstable formula of constants before a rule had seen all of it. Few graphs have such a formula,
/// and the others skip this pass.
Replacements stabilize_constants(const Graph& graph) {
  ValueSet constants;
  const auto is_known = [&](const Value& value) { return constants.contains(value); };
  for (const Node* node : graph.nodes()) {
    if (node->as<Input>() || node->as<Shared>() || !std::ranges::all_of(node->operands(), is_known))
      continue;
    const Value value = node->result();
    if (match(value, "exp") || match(value, "log") || match(value, "sigmoid")) {
      return applying(stability_rules(), graph);
    }
    constants.insert(value);
  }
  return {};
}

/// The sparse values that several nodes read. One of those is likely to need the dense form, which
/// is then cheaper for the others too.
ValueSet shared_sparse_values(const Graph& graph) {
  ValueSet read, shared;
  for (const Node* node : graph.nodes()) {
    for (const Value& operand : node->operands()) {
      if (is_sparse(operand) && !read.insert(operand).second) shared.insert(operand);
    }
  }
  return shared;
}

Replacements simplify(const Graph& graph) {
  std::vector<Rule> rules(algebra_rules().begin(), algebra_rules().end());
  rules.insert(rules.end(), stability_rules().begin(), stability_rules().end());
  return applying(rules, graph, shared_sparse_values(graph));
}

constexpr Rewrite pipeline[] = {{"stabilize_constants", stabilize_constants},
                                {"simplify", simplify},
                                {"trim_scans", trim_scans},
                                {"fuse_maps", fuse_maps},
                                {"drop_identities", drop_identities},
                                {"merge_maps", merge_maps},
                                {"fuse_rows", fuse_rows},
                                {"store_common_sources", store_common_sources},
                                {"recompute_results", recompute_results},
                                {"drop_unread_results", drop_unread_results}};

}  // namespace

Graph optimized(const Graph& graph) {
  Graph result = graph;
  for (const Rewrite& rewrite : pipeline) result = rewritten(result, rewrite);
  return result;
}

}  // namespace kiln::engine
