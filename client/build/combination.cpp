#include "client/build/combination.hpp"

#include <map>

#include "base/text.hpp"

namespace kiln::client {

std::vector<uint32_t> groups_of(std::span<const toolchain::Command> commands) {
  std::map<std::pair<std::string, std::vector<std::string>>, uint32_t> numbers;
  std::vector<uint32_t> groups;
  groups.reserve(commands.size());
  for (const toolchain::Command& command : commands) {
    uint32_t& group = groups.emplace_back();
    if (!command.is_combinable) continue;
    group = numbers.try_emplace({command.compiler.path, command.words}, numbers.size() + 1)
                .first->second;
  }
  return groups;
}

std::string combined_source(std::span<const std::string_view> sources) {
  std::string text;
  for (size_t i = 0; i < sources.size(); ++i)
    text += concat("namespace kiln_source_", i, " {\n#line 1\n", sources[i], "\n\n}\n");
  return text;
}

bool serves_each(const toolchain::RunResult& combined) {
  if (combined.outcome.reuse != schema::Reuse::cacheable) return false;
  const auto& report = schema::view<schema::Report>(combined.outcome.report, "report");
  return report.status() == 0 && report.redirect() == schema::Redirect::none &&
         schema::text(report.out()).empty() && schema::text(report.err()).empty();
}

toolchain::RunResult share_of(const toolchain::RunResult& combined, size_t count) {
  toolchain::RunResult share{.outcome = combined.outcome, .outputs = {}};
  share.outcome.milliseconds /= count;
  for (const Fd& output : combined.outputs) share.outputs.push_back(output.reopen());
  return share;
}

}  // namespace kiln::client
