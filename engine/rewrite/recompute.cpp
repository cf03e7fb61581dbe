// A gradient reads many of the values inside a forward kernel, and fusion makes each a result. Most
// are a few instructions away from another, and those take less time than a store and a load.
#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "engine/codegen/scalar_source.hpp"
#include "engine/rewrite/passes.hpp"

namespace kiln::engine {
namespace {

using Register = Program::Register;

constexpr std::size_t max_recomputed_instructions = 12;

/// A copy of a Map, a Reduce or a RowMap with another program and operands.
Values with_map(const Node& node, Map map, Values operands) {
  const SourceScope scope(node.site());
  Primitive primitive = node.primitive();
  std::visit(Overloaded{[&](Map& it) { it = std::move(map); },
                        [&](Reduce& it) { it.map = std::move(map); },
                        [&](RowMap& it) { it.map = std::move(map); }, [](auto&) {}},
             primitive);
  return Node::apply(std::move(primitive), std::move(operands));
}

/// Builds a Map from parts of others.
class MapBuilder {
 public:
  /// Says that a register of `node` is `value`, which becomes an operand. Every operand must be
  /// bound before the first copy().
  void bind(const Node& node, Register which, const Value& value) {
    if (copies_.contains({&node, which})) return;
    // As in fusion, each use of a scalar constant has a parameter of its own.
    const bool is_scalar = made_by<Constant>(value) != nullptr && type_of(value).is_uniform();
    const auto known = std::ranges::find_if(
        operands, [&](const Value& it) { return !is_scalar && same(it, value); });
    copies_[{&node, which}] = known - operands.begin();
    if (known != operands.end()) return;
    operands.push_back(value);
    map.program.parameters.push_back(value.dtype());
  }

  /// Says that a register of `node` is one of the new Map's.
  void alias(const Node& node, Register which, Register own) { copies_[{&node, which}] = own; }

  /// The new Map's register for one of `node`, after the instructions that it needs.
  Register copy(const Node& node, Register which) {
    if (const auto known = copies_.find({&node, which}); known != copies_.end())
      return known->second;
    const Map& from = *map_of(node);
    const std::size_t position = which - from.program.parameters.size();
    Program::Instruction instruction = from.program.instructions[position];
    for (Register& operand : instruction.operands) operand = copy(node, operand);
    map.program.instructions.push_back(std::move(instruction));
    map.sites.push_back(position < from.sites.size() ? from.sites[position] : node.site());
    return copies_[{&node, which}] = map.program.register_count() - 1;
  }

  Map map;
  Values operands;

 private:
  std::map<std::pair<const Node*, Register>, Register> copies_;
};

/// How to compute a result of a node again.
struct Recipe {
  /// The registers that it starts from, and the value that each is.
  std::map<Register, Value> sources{};
  std::set<Register> instructions{};
};

/// Whether an instruction is quick, and gives the same bits in any kernel.
bool is_repeatable(const Program& program, const Program::Instruction& instruction) {
  const std::string_view op = instruction.op->name();
  if (op == "exp" || op == "tanh" || op == "sigmoid") return true;
  return !instruction.folds && is_exact(program, instruction) && op != "threefry";
}

/// Adds what a register needs, down to the node's operands and the results that are `kept`.
bool add_to_recipe(Recipe& recipe, const Node& node, Register which,
                   const std::map<Register, Value>& kept) {
  const Program& program = map_of(node)->program;
  if (which < program.parameters.size() || kept.contains(which)) {
    recipe.sources.emplace(which, kept.contains(which) ? kept.at(which) : node.operands()[which]);
    return true;
  }
  if (!recipe.instructions.insert(which).second) return true;
  const Program::Instruction& instruction = program.instructions[which - program.parameters.size()];
  return recipe.instructions.size() <= max_recomputed_instructions &&
         is_repeatable(program, instruction) &&
         std::ranges::all_of(instruction.operands,
                             [&](Register it) { return add_to_recipe(recipe, node, it, kept); });
}

/// A recipe for a result whose only array of that size is one of `kept`.
std::optional<Recipe> recipe_for(const Value& result, const std::map<Register, Value>& kept) {
  const Node& node = Node::of(result);
  Recipe recipe;
  if (type_of(result).is_uniform() ||
      !add_to_recipe(recipe, node, map_of(node)->program.results[Node::position_of(result)],
                     kept)) {
    return std::nullopt;
  }
  std::size_t large = 0, large_operands = 0;
  for (const auto& [source, value] : recipe.sources) {
    if (value.axes() == result.axes()) ++(kept.contains(source) ? large : large_operands);
  }
  return large == 1 && large_operands == 0 ? std::optional(std::move(recipe)) : std::nullopt;
}

/// The values that something other than a program reads.
ValueSet values_in_memory(const Graph& graph) {
  ValueSet values(graph.outputs().begin(), graph.outputs().end());
  for (const Node* node : graph.nodes()) {
    if (map_of(*node) == nullptr) values.insert(node->operands().begin(), node->operands().end());
  }
  return values;
}

/// The register of a Map that determines the most results, if that is several and it is not one.
std::optional<Register> common_source(const Node& node, const ValueSet& must_exist) {
  const Program& program = map_of(node)->program;
  const Values results = node.results();
  std::optional<Register> best;
  std::ptrdiff_t most = 1;
  for (Register each = program.register_count(); each-- > program.parameters.size();) {
    const auto count = std::ranges::count_if(results, [&](const Value& it) {
      return !must_exist.contains(it) && recipe_for(it, {{each, it}});
    });
    if (count > most) std::tie(best, most) = std::pair(each, count);
  }
  return best && std::ranges::count(program.results, *best) == 0 ? best : std::nullopt;
}

/// Finds the results of a node that only programs read, and that one other result determines.
void find_recipes(const Node& node, const ValueSet& must_exist, ValueMap<Recipe>& recipes) {
  const Program& program = map_of(node)->program;
  std::map<Register, Value> results, kept;
  for (const Value& it : node.results())
    results.emplace(program.results[Node::position_of(it)], it);
  for (const auto& [which, result] : results) {
    if (auto recipe = must_exist.contains(result) ? std::nullopt : recipe_for(result, kept)) {
      recipes.emplace(result, *std::move(recipe));
    } else {
      kept.emplace(which, result);
    }
  }
}

/// The results of `node`, from a program that computes each operand that has a recipe.
std::optional<Values> with_recipes(const Node& node, const ValueMap<Recipe>& recipes) {
  const Values& operands = node.operands();
  MapBuilder builder;
  for (Register each = 0; each < operands.size(); ++each) {
    const auto recipe = recipes.find(operands[each]);
    if (recipe == recipes.end()) {
      builder.bind(node, each, operands[each]);
      continue;
    }
    for (const auto& [which, value] : recipe->second.sources)
      builder.bind(Node::of(operands[each]), which, value);
  }
  for (Register each = 0; each < operands.size(); ++each) {
    if (!recipes.contains(operands[each])) continue;
    const Node& maker = Node::of(operands[each]);
    builder.alias(
        node, each,
        builder.copy(maker, map_of(maker)->program.results[Node::position_of(operands[each])]));
  }
  const Program& program = map_of(node)->program;
  for (Register each = operands.size(); each < program.register_count(); ++each)
    builder.copy(node, each);
  for (const Register result : program.results)
    builder.map.program.results.push_back(builder.copy(node, result));

  const auto is_array = [](const Value& it) { return !type_of(it).is_uniform(); };
  if (builder.map.program.instructions.size() >
          max_fused_instructions + max_recomputed_instructions ||
      std::ranges::count_if(builder.operands, is_array) + node.result_count() > max_merged_arrays) {
    return std::nullopt;
  }
  return with_map(node, std::move(builder.map), std::move(builder.operands));
}

}  // namespace

Replacements store_common_sources(const Graph& graph) {
  const ValueSet must_exist = values_in_memory(graph);
  Replacements replacements;
  for (const Node* node : graph.nodes()) {
    if (node->as<Map>() == nullptr || node->result_count() < 2) continue;
    const std::optional<Register> source = common_source(*node, must_exist);
    if (!source) continue;
    Map map = *node->as<Map>();
    map.program.results.push_back(*source);
    const Values results = with_map(*node, std::move(map), node->operands());
    for (const Value& it : node->results())
      replacements.emplace(it, results[Node::position_of(it)]);
  }
  return replacements;
}

Replacements recompute_results(const Graph& graph) {
  const ValueSet must_exist = values_in_memory(graph);
  ValueMap<Recipe> recipes;
  Replacements replacements;
  for (const Node* node : graph.nodes()) {
    if (map_of(*node) == nullptr) continue;
    if (node->result_count() > 1) find_recipes(*node, must_exist, recipes);
    if (std::ranges::none_of(node->operands(),
                             [&](const Value& it) { return recipes.contains(it); }))
      continue;
    const Values results = with_recipes(*node, recipes).value_or(Values{});
    for (std::size_t each = 0; each < results.size(); ++each)
      replacements.emplace(node->result(each), results[each]);
  }
  return replacements;
}

Replacements drop_unread_results(const Graph& graph) {
  ValueSet read(graph.outputs().begin(), graph.outputs().end());
  for (const Node* node : graph.nodes())
    read.insert(node->operands().begin(), node->operands().end());
  Replacements replacements;
  for (const Node* node : graph.nodes()) {
    if (map_of(*node) == nullptr || node->result_count() == 1) continue;
    Values results = node->results();
    if (std::erase_if(results, [&](const Value& it) { return !read.contains(it); }) == 0) continue;

    const Program& program = map_of(*node)->program;
    MapBuilder builder;
    std::set<Register> needed;
    for (const Value& result : results) {
      const std::vector<bool> is_behind =
          program.parameters_behind(program.results[Node::position_of(result)]);
      for (Register each = 0; each < is_behind.size(); ++each) {
        if (is_behind[each]) needed.insert(each);
      }
    }
    for (const Register each : needed) builder.bind(*node, each, node->operands()[each]);
    for (const Value& result : results) {
      const Register own = builder.copy(*node, program.results[Node::position_of(result)]);
      builder.map.program.results.push_back(own);
    }
    const Values fewer = with_map(*node, std::move(builder.map), std::move(builder.operands));
    for (std::size_t each = 0; each < fewer.size(); ++each)
      replacements.emplace(results[each], fewer[each]);
  }
  return replacements;
}

}  // namespace kiln::engine
