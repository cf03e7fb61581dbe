#include "client/build/combination.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/memory.hpp"
#include "base/text.hpp"
#include "toolchain/replay/elf_file.hpp"

namespace kiln::client {
namespace {

namespace elf = toolchain::elf;

/// These affect only a part of their own source.
constexpr std::array<std::string_view, 9> local_directives{"#if",
                                                           "#elif",
                                                           "#else",
                                                           "#endif",
                                                           "#pragma omp simd",
                                                           "#pragma GCC unroll",
                                                           "#pragma GCC ivdep",
                                                           "#pragma unroll",
                                                           "#pragma nounroll"};

/// A compiler calls these though no source names them, and every process has them.
constexpr std::array<std::string_view, 4> implicit_functions{"memcpy", "memmove", "memset",
                                                             "memcmp"};

bool is_local_directive(std::string_view before, std::string_view directive) {
  // At the start of a function's body, this lasts to its end.
  if (directive.starts_with("#pragma clang fp ")) return trim(before).ends_with(") {");
  return std::ranges::any_of(local_directives,
                             [&](std::string_view it) { return directive.starts_with(it); });
}

bool has_word(std::string_view text, std::string_view word) {
  const auto is_in_name = [&](size_t at) {
    return at < text.size() && is_word_character(text[at]);
  };
  for (size_t at = 0; (at = text.find(word, at)) != std::string_view::npos; ++at) {
    if (!is_in_name(at - 1) && !is_in_name(at + word.size())) return true;
  }
  return false;
}

bool keeps_sources_apart(std::string_view module, std::span<const std::string_view> sources) try {
  elf::File file(module);
  const elf::Section* const symbols = file.find(".symtab");
  const elf::Section* const names = file.find(".strtab");
  if (symbols == nullptr || names == nullptr) return false;
  std::set<std::string_view> defined;
  for (size_t at = 0; at < symbols->bytes.size(); at += sizeof(Elf64_Sym)) {
    const auto symbol = elf::load<Elf64_Sym>(symbols->bytes, at);
    const std::string_view name = elf::string_at(names->bytes, symbol.st_name);
    const bool has_type = ELF64_ST_TYPE(symbol.st_info) != STT_NOTYPE;
    if (symbol.st_shndx != SHN_UNDEF) {
      if (has_type && !name.empty()) defined.insert(name);
    } else if (!has_type && ELF64_ST_BIND(symbol.st_info) == STB_GLOBAL &&
               !among(name, implicit_functions)) {
      return false;  // The linker found it in no library.
    }
  }
  // GCC's own start-up file adds one function to each of these arrays.
  const size_t usual_size = defined.contains("frame_dummy") ? sizeof(Elf64_Addr) : 0;
  for (const std::string_view array : {".init_array", ".fini_array"}) {
    const elf::Section* const section = file.find(array);
    if (section != nullptr && section->bytes.size() > usual_size) return false;
  }
  return std::ranges::none_of(defined, [&](std::string_view name) {
    return among(name, implicit_functions) ||
           std::ranges::count_if(sources, [&](auto text) { return has_word(text, name); }) > 1;
  });
} catch (const std::runtime_error&) {
  return false;
}

}  // namespace

bool is_self_contained(std::string_view source) {
  // The last four can spell a `#`, or join two lines.
  for (const std::string_view word : {"_Pragma", "__COUNTER__", "%:", "??", "\\\n", "\\\r"}) {
    if (contains(source, word)) return false;
  }
  for (size_t at = 0; (at = source.find('#', at)) != std::string_view::npos; ++at) {
    if (!is_local_directive(source.substr(0, at), source.substr(at))) return false;
  }
  return true;
}

std::vector<uint32_t> groups_of(std::span<const toolchain::Command> commands) {
  std::map<std::pair<std::string, std::vector<std::string>>, uint32_t> numbers;
  std::vector<uint32_t> groups;
  groups.reserve(commands.size());
  for (const toolchain::Command& command : commands) {
    uint32_t& group = groups.emplace_back();
    if (!command.is_combinable || !is_self_contained(command.source.value().text)) continue;
    group = numbers.try_emplace({command.compiler.path, command.words}, numbers.size() + 1)
                .first->second;
  }
  return groups;
}

std::string combined_source(std::span<const std::string_view> sources) {
  std::string text;
  // These fail if a comment, a brace or an `#if` that one source left open takes in the next.
  std::string checks;
  for (size_t i = 0; i < sources.size(); ++i) {
    text += concat("namespace kiln_source_", i, " {\n#line 1\n", sources[i], "\n\nstruct kiln_end_",
                   i, ";\n}\n");
    checks += concat("using ::kiln_source_", i, "::kiln_end_", i, ";\n");
  }
  return text + checks;
}

bool serves_each(const toolchain::RunResult& combined, std::span<const std::string_view> sources) {
  if (combined.outcome.reuse != schema::Reuse::cacheable) return false;
  const auto& report = schema::view<schema::Report>(combined.outcome.report, "report");
  return report.status() == 0 && report.redirect() == schema::Redirect::none &&
         schema::text(report.out()).empty() && schema::text(report.err()).empty() &&
         combined.outputs.size() == 1 &&
         keeps_sources_apart(Mapping::of_sealed(combined.outputs.front()).bytes(), sources);
}

toolchain::RunResult share_of(const toolchain::RunResult& combined, size_t count) {
  toolchain::RunResult share{.outcome = combined.outcome, .outputs = {}};
  share.outcome.milliseconds /= count;
  for (const Fd& output : combined.outputs) share.outputs.push_back(output.reopen());
  return share;
}

}  // namespace kiln::client
