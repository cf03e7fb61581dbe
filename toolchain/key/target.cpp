#include "toolchain/key/target.hpp"

#include <sys/auxv.h>

#include <algorithm>
#include <atomic>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "base/descriptor.hpp"
#include "base/digest.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "base/text.hpp"

namespace kiln::toolchain {
namespace {

/// Remembers the latest answer to a question. Unlike a function-local static or a map, it has no
/// lock that a fork could leave held, so an answer that is replaced is never freed.
class LatestAnswer {
 public:
  template <class Ask>
  std::string get(const std::string& question, const Ask& ask) {
    const Answer* known = latest_.load();
    if (known != nullptr && known->question == question) return known->text;
    auto* fresh = new Answer{question, ask(), nullptr};
    fresh->earlier = latest_.exchange(fresh);
    return fresh->text;
  }

 private:
  struct Answer {
    std::string question;
    std::string text;
    const Answer* earlier;
  };
  std::atomic<const Answer*> latest_ = nullptr;
};

#if defined(__x86_64__)
std::string identify_processor() {
  return describe_x86_processor([](uint32_t leaf, uint32_t subleaf) {
    std::array<uint32_t, 4> registers{};
    __cpuid_count(leaf, subleaf, registers[0], registers[1], registers[2], registers[3]);
    return registers;
  });
}
#else
std::string identify_processor() {
  const char* model = "/sys/devices/system/cpu/cpu0/regs/identification/midr_el1";
  return concat(trim(try_read_file(model).value_or("")), ' ', getauxval(AT_HWCAP), ' ',
                getauxval(AT_HWCAP2));
}
#endif

std::string ask_for_gpus(const Environment& environment) {
  const std::string runner = find_own_program("libexec/kiln/kiln-run");
  const auto variables = environment.variables();
  Pipe output;
  Child child({.program = runner,
               .arguments = {runner, "--gpus"},
               .environment = {variables.begin(), variables.end()},
               .descriptors = {-1, output.writer.get(), -1}});
  output.writer = Fd();
  return read_all(output.reader);
}

/// A command's words and those that variables add, with lists such as -Xcompiler=a,b taken apart.
std::vector<std::string_view> options_in(std::span<const std::string> words,
                                         const Environment& environment) {
  std::vector<std::string_view> options;
  auto add = [&](std::string_view text) {
    for (std::string_view option : split(text, ", \t\"'")) {
      if (matches(option, "-Xcompiler=* --compiler-options=*"))
        option.remove_prefix(option.find('=') + 1);
      if (!option.empty()) options.push_back(option);
    }
  };
  // Few commands have any of these, and looking for them is much quicker than splitting each word.
  auto is_present = [all = join(words, " ")](const char* part) { return contains(all, part); };
  const bool may_matter =
      std::ranges::any_of(std::array{"native", "@", "specs", "config", "opt"}, is_present);
  for (const std::string& word : words) {
    if (may_matter && !matches(word, "-D* -I* -L*")) add(word);
  }
  for (const std::string_view variable : environment.known()) {
    if (matches(variable, "NVCC_* CCC_*")) add(variable.substr(variable.find('=') + 1));
  }
  return options;
}

/// Option files count because Kiln has not read them. CCC_OVERRIDE_OPTIONS prefixes "+" or "^".
bool may_name_processor(std::string_view option) {
  option.remove_prefix(option.find_first_of("+^") == 0 ? 1 : 0);
  return matches(option,
                 "-march=native* -mtune=native -mcpu=native* -mfpu=native @* -specs -specs=* "
                 "--specs --specs=* --config --config=* -optf* --options-file*");
}

}  // namespace

std::string describe_x86_processor(const Cpuid& cpuid) {
  struct Leaf {
    uint32_t number;
    uint32_t subleaf;
    std::array<uint32_t, 4> masks;  // These hide the bits that differ from core to core.
  };
  constexpr uint32_t all = ~0U;
  constexpr std::array<uint32_t, 4> cache_shape{0x3fff, all, all, 0};
  constexpr auto leaves = std::to_array<Leaf>({
      {0x0, 0, {all, all, all, all}},  // Vendor.
      {0x1, 0, {all, 0, all, all}},    // Model and features.
      {0x7, 0, {all, all, all, all}},
      {0x7, 1, {all, all, all, all}},
      {0xd, 0, {all, all, 0, all}},  // The register state that the kernel enables.
      {0xd, 1, {all, 0, 0, 0}},
      {0x14, 0, {0, all, 0, 0}},
      {0x19, 0, {0, all, 0, 0}},
      {0x24, 0, {0, all, 0, 0}},
      {0x80000001, 0, {0, 0, all, all}},
      {0x80000008, 0, {0, all, 0, 0}},
      // Cache sizes, which GCC tunes for. They differ among processors of one model.
      {0x2, 0, {all, all, all, all}},
      {0x4, 0, cache_shape},
      {0x4, 1, cache_shape},
      {0x4, 2, cache_shape},
      {0x4, 3, cache_shape},
      {0x80000005, 0, {0, 0, all, 0}},
      {0x80000006, 0, {0, 0, all, 0}},
  });
  const std::array highest{cpuid(0, 0)[0], cpuid(0x80000000, 0)[0]};
  Hasher hasher;
  for (const auto& [number, subleaf, masks] : leaves) {
    const auto words =
        number <= highest[number >> 31] ? cpuid(number, subleaf) : std::array<uint32_t, 4>{};
    for (size_t i = 0; i < words.size(); ++i) hasher.field('w', concat(words[i] & masks[i]));
  }
  return "x86-64 " + hasher.finish().hex().substr(0, 32);
}

std::string native_processor() {
  static constinit LatestAnswer processor;
  return processor.get("", identify_processor);
}

std::vector<std::string> native_gpus(const Environment& environment) {
  static constinit LatestAnswer gpus;
  const std::string question = Digest::of(environment.text()).hex();  // Any variable may matter.
  const std::string lines = gpus.get(question, [&] { return ask_for_gpus(environment); });
  std::vector<std::string> capabilities;
  for (std::string_view line : split(lines, "\n")) {
    if (!line.empty() && std::ranges::find(capabilities, line) == capabilities.end()) {
      capabilities.emplace_back(line);
    }
  }
  return capabilities;
}

bool is_native_gpu(const Argument& argument) {
  const std::string whole = concat(argument.option, argument.separate ? "=" : "", argument.value);
  return whole == "-arch=native" || whole == "--gpu-architecture=native";
}

std::string target_of(const Compiler& compiler, std::span<const std::string> words,
                      const Environment& environment) {
  const std::vector<std::string_view> options = options_in(words, environment);
  std::string target = compiler.wrapper || std::ranges::any_of(options, may_name_processor)
                           ? native_processor()
                           : "";
  if (!compiler.is_cuda()) return target;
  const std::vector<std::string> copies(options.begin(), options.end());
  if (std::ranges::none_of(parse_arguments(copies, Family::nvcc), is_native_gpu)) return target;
  return concat(target, " with the GPUs [", join(native_gpus(environment), " "), ']');
}

}  // namespace kiln::toolchain
