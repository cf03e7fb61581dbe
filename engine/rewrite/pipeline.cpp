#include "engine/rewrite/pipeline.hpp"

#include "engine/rewrite/local.hpp"
#include "engine/rewrite/passes.hpp"

namespace kiln::engine {
namespace {

Replacements simplify(const Graph& graph) {
  std::vector<Rule> rules(algebra_rules().begin(), algebra_rules().end());
  rules.insert(rules.end(), stability_rules().begin(), stability_rules().end());
  const Translation translation = rewrite_locally(graph.nodes(), rules);

  // All the rest is rebuilt beneath the outputs already.
  Replacements replacements;
  for (const Value& output : graph.outputs()) {
    if (!same(output, translation(output))) replacements.emplace(output, translation(output));
  }
  return replacements;
}

constexpr Rewrite pipeline[] = {{"simplify", simplify},
                                {"trim_scans", trim_scans},
                                {"form_gemms", form_gemms},
                                {"fuse_maps", fuse_maps},
                                {"drop_identities", drop_identities}};

}  // namespace

Graph optimized(const Graph& graph) {
  Graph result = graph;
  for (const Rewrite& rewrite : pipeline) result = rewritten(result, rewrite);
  return result;
}

}  // namespace kiln::engine
