#include "client/build/combination.hpp"

#include <array>
#include <map>

#include <kiln/client.hpp>

#include "base/digest.hpp"
#include "base/memory.hpp"
#include "base/text.hpp"
#include "toolchain/replay/elf_file.hpp"

namespace kiln::client {
namespace {

namespace elf = toolchain::elf;

constexpr std::string_view mark = "\n// Kiln may build this with other sources: ";

/// The digest keeps a copy that someone has edited from passing for the engine's.
std::string marked(std::string_view text) {
  return concat(text, mark, Digest::of(text).hex(), '\n');
}

/// A compiler calls these though no source names them, and every process has them.
constexpr std::array<std::string_view, 4> implicit_functions{"memcpy", "memmove", "memset",
                                                             "memcmp"};

/// Whether the linker found each symbol that the module needs.
bool is_linked_fully(std::string_view module) try {
  elf::File file(module);
  const elf::Section* const symbols = file.find(".symtab");
  const elf::Section* const names = file.find(".strtab");
  if (symbols == nullptr || names == nullptr) return false;
  for (size_t at = 0; at < symbols->bytes.size(); at += sizeof(Elf64_Sym)) {
    const auto symbol = elf::load<Elf64_Sym>(symbols->bytes, at);
    if (symbol.st_shndx == SHN_UNDEF && symbol.st_info == ELF64_ST_INFO(STB_GLOBAL, STT_NOTYPE) &&
        !among(elf::string_at(names->bytes, symbol.st_name), implicit_functions))
      return false;
  }
  return true;
} catch (const std::runtime_error&) {
  return false;
}

}  // namespace

bool is_combinable(std::string_view source) {
  const size_t end = source.rfind(mark);
  return end != std::string_view::npos && source == marked(source.substr(0, end));
}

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
    text += concat("namespace kiln_source_", i, " {\n", sources[i], "\n}\n");
  return text;
}

bool serves_each(const toolchain::RunResult& combined) {
  if (combined.outcome.reuse != schema::Reuse::cacheable) return false;
  const auto& report = schema::view<schema::Report>(combined.outcome.report, "report");
  return report.status() == 0 && report.redirect() == schema::Redirect::none &&
         schema::text(report.out()).empty() && schema::text(report.err()).empty() &&
         combined.outputs.size() == 1 &&
         is_linked_fully(Mapping::of_frozen(combined.outputs.front()).bytes());
}

toolchain::RunResult share_of(const toolchain::RunResult& combined, size_t count) {
  toolchain::RunResult share{.outcome = combined.outcome, .outputs = {}};
  share.outcome.milliseconds /= count;
  for (const Fd& output : combined.outputs) share.outputs.push_back(output.reopen());
  return share;
}

}  // namespace kiln::client

std::string kiln::detail::combinable(const std::string& text) { return client::marked(text); }
