// Rewrites CUDA requests so that the host compiler builds them for the emulated GPU.

#include <algorithm>
#include <cctype>
#include <set>

#include "base/error.hpp"
#include "base/files.hpp"
#include "gpu/context.hpp"

namespace kiln {
namespace {

/// The text of emulator/interface.hpp and emulator/shim.cuh.
constexpr std::string_view shim =
#include "emulator_shim.inc"
    ;

bool is_letter(unsigned char it) { return std::isalnum(it) != 0 || it == '_'; }

/// The words and punctuation of C++ text, without its comments and directives.
std::vector<std::string_view> tokens_of(std::string_view text) {
  const auto through = [&](std::string_view end) {
    const std::size_t at = text.find(end, 1);
    return at == std::string_view::npos ? text.size() : at + end.size();
  };
  std::vector<std::string_view> tokens;
  for (std::size_t length = 0; !text.empty(); text.remove_prefix(length)) {
    if (text.starts_with("/*")) {
      length = through("*/");
    } else if (text.starts_with("//") || text.starts_with('#')) {
      length = through("\n");
    } else {
      length = std::max<std::size_t>(std::ranges::find_if_not(text, is_letter) - text.begin(), 1);
      if (std::isspace(static_cast<unsigned char>(text[0])) == 0) {
        tokens.push_back(text.substr(0, length));
      }
    }
  }
  return tokens;
}

/// The names of what look like non-template kernels. The preprocessor may yet drop some.
std::set<std::string_view> kernel_names(std::string_view source) {
  std::set<std::string_view> names;
  bool is_template = false, is_kernel = false;
  int depth = 0;
  std::string_view previous;
  for (const std::string_view token : tokens_of(source)) {
    if (token == "__shared__" && previous == "extern") {
      fail("an emulated GPU has no dynamic shared memory; give the __shared__ array a size");
    }
    if (token == ";" || token == "{") is_template = is_kernel = false;
    is_template |= token == "template";
    if (token == "__global__") {
      is_kernel = !is_template;
      depth = 0;
    }
    // Attributes such as __launch_bounds__ come before the name, and have brackets of their own.
    if (token == "(" && depth++ == 0 && is_kernel && !previous.starts_with("__")) {
      if (is_letter(previous.front())) names.insert(previous);
      is_kernel = false;
    }
    if (token == ")") --depth;
    previous = token;
  }
  return names;
}

/// The table of a source's kernels, as text to append to it.
std::string image_of(std::string_view source) {
  std::string fallbacks, rows;
  for (const std::string_view name : kernel_names(source)) {
    fallbacks += concat("KILN_FALLBACK(", name, ") ");
    rows += concat("KILN_KERNEL(", name, "), ");
  }
  return concat('\n', fallbacks, "\nKILN_IMAGE(", image_symbol, ", ", rows, ")\n");
}

}  // namespace

Request emulated_request(const Request& request) {
  if (!request.names.empty()) fail("an emulated GPU runs extern \"C\" kernels, and takes no names");
  if (request.source.empty() == request.file.empty()) {
    fail("a request needs source text or a file, and not both");
  }
  const std::string source = request.file.empty() ? request.source : read_file(request.file);

  // The sanitizers' libraries are left out, so their instrumentation calls the shim at each memory
  // access. -Og keeps the accesses that the source makes. With -fwrapv, only a division is checked
  // for overflow. Symbols bind within the module, or a kernel named `select` would be libc's.
  constexpr std::string_view own_flags =
      "-Og -std=gnu++20 -fsanitize=thread,alignment,bounds,integer-divide-by-zero "
      "-fsanitize=signed-integer-overflow -fwrapv --param=tsan-instrument-func-entry-exit=0 "
      "-ffp-contract=off -fno-exceptions -fno-strict-aliasing -fno-stack-protector -fno-gnu-unique "
      "-w -pipe -nostdlib -Wl,-Bsymbolic";
  std::vector<std::string> flags;
  for (const std::string_view flag : split(own_flags, " ")) flags.emplace_back(flag);
  if (!request.file.empty())
    flags.push_back(concat("-I", directory_name(absolute_path(request.file))));
  bool is_value = false;
  for (const std::string& flag : request.flags) {
    const bool is_kept = flag.starts_with("-D") || flag.starts_with("-U") || flag.starts_with("-I");
    if (is_kept || is_value) flags.push_back(flag);
    is_value = is_kept && flag.size() == 2;
  }
  return {.signature = request.signature,
          .source = concat(shim, "#line 1 \"kernel.cu\"\n", source, image_of(source)),
          .flags = std::move(flags),
          .language = Language::cpp,
          .compiler = "g++"};
}

}  // namespace kiln
