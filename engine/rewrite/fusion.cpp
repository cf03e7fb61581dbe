// Nodes are taken from the outputs backwards, and each joins the group of its reader that runs
// first, or starts a group. A group runs where its last node did. So every other reader runs after
// the group, no cycle can form, and one pass is enough.
#include "engine/rewrite/fusion.hpp"

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

namespace kiln::engine {
namespace {

/// Nodes that will be one. A node that is not a Map is alone in its group.
struct Group {
  /// In reverse order of evaluation.
  std::vector<const Node*> members;
  std::size_t instructions = 0;
};

struct Partition {
  /// In reverse order of evaluation.
  std::vector<Group> groups;
  /// The values that are read from outside their own group, and so must reach memory.
  ValueSet stored;
};

/// For each value, the groups that read it, by index. An output is also read by the caller.
using Readers = ValueMap<std::vector<std::size_t>>;
constexpr std::size_t caller = -1;

const Program& program_of(const Node& node) { return std::get<Map>(node.primitive()).program; }

bool only_converts(const Program& program) {
  return std::ranges::all_of(program.instructions, [](const Program::Instruction& instruction) {
    return instruction.op->rule().gives == TypeRule::Gives::requested;
  });
}

bool can_join(const Node& node, const Group& group, bool is_read_elsewhere) {
  const Node& root = *group.members.front();
  if (root.as<Map>() == nullptr) return false;
  const Program& program = program_of(node);
  if (group.instructions + program.instructions.size() > max_fused_instructions) return false;

  const Type& type = node.types().front();
  if (type.axes == root.types().front().axes) return true;
  // A smaller value cannot be a result of the group, and is computed again wherever it stretches.
  // That is free for a single element, which leaves the loop, and cheap for a conversion.
  return !is_read_elsewhere && (type.is_uniform() || only_converts(program));
}

std::optional<std::size_t> group_to_join(const Node& node, const std::vector<Group>& groups,
                                         Readers& readers) {
  if (node.as<Map>() == nullptr) return std::nullopt;
  std::optional<std::size_t> first;
  std::vector<std::size_t> all;
  for (const Value& result : node.results()) {
    for (const std::size_t reader : readers[result]) {
      if (reader != caller) first = std::max(first.value_or(0), reader);
      all.push_back(reader);
    }
  }
  if (!first) return std::nullopt;
  const bool is_read_elsewhere = std::cmp_less(std::ranges::count(all, *first), all.size());
  return can_join(node, groups[*first], is_read_elsewhere) ? first : std::nullopt;
}

Partition partition(const Graph& graph) {
  Partition result;
  Readers readers;
  for (const Value& output : graph.outputs()) readers[output].push_back(caller);

  for (const Node* node : graph.nodes() | std::views::reverse) {
    const std::size_t own =
        group_to_join(*node, result.groups, readers).value_or(result.groups.size());
    if (own == result.groups.size()) result.groups.emplace_back();
    Group& group = result.groups[own];
    group.members.push_back(node);
    if (const auto* map = node->as<Map>()) group.instructions += map->program.instructions.size();

    for (const Value& value : node->results()) {
      const auto is_other = [&](std::size_t reader) { return reader != own; };
      if (std::ranges::any_of(readers[value], is_other)) result.stored.insert(value);
    }
    for (const Value& operand : node->operands()) readers[operand].push_back(own);
  }
  return result;
}

/// Proposes one Map in place of the group's members.
void fuse(const Group& group, const Partition& whole, Replacements& replacements) {
  Program program;
  std::vector<Value> operands;
  ValueMap<Program::Register> registers;
  for (const Node* member : group.members | std::views::reverse) {
    for (const Value& operand : member->operands()) {
      const bool is_inside = std::ranges::count(group.members, &Node::of(operand)) > 0;
      if (is_inside || !registers.emplace(operand, operands.size()).second) continue;
      operands.push_back(operand);
      program.parameters.push_back(operand.dtype());
    }
  }

  std::vector<Value> replaced;
  for (const Node* member : group.members | std::views::reverse) {
    std::vector<Program::Register> arguments;
    for (const Value& operand : member->operands()) arguments.push_back(registers.at(operand));
    const auto computed = program.append(program_of(*member), arguments);
    for (const Value& value : member->results()) {
      registers[value] = computed[Node::position_of(value)];
      if (!whole.stored.contains(value)) continue;
      program.results.push_back(registers[value]);
      replaced.push_back(value);
    }
  }

  const std::vector<Value> results = Node::apply(Map{std::move(program)}, std::move(operands));
  for (std::size_t each = 0; each < results.size(); ++each) {
    replacements.emplace(replaced[each], results[each]);
  }
}

}  // namespace

Replacements fuse_maps(const Graph& graph) {
  const Partition whole = partition(graph);
  Replacements replacements;
  for (const Group& group : whole.groups) {
    if (group.members.front()->as<Map>() != nullptr) fuse(group, whole, replacements);
  }
  return replacements;
}

}  // namespace kiln::engine
