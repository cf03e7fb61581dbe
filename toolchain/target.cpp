#include "toolchain/target.hpp"

#include <sys/auxv.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>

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

/// Like a function-local static, but with no lock that a fork could leave held.
template <std::string (*Make)()>
const std::string& once() {
  static constinit std::atomic<const std::string*> made = nullptr;
  const std::string* value = made.load();
  if (value != nullptr) return *value;
  auto fresh = std::make_unique<const std::string>(Make());
  return made.compare_exchange_strong(value, fresh.get()) ? *fresh.release() : *value;
}

#if defined(__x86_64__)
std::string identify_processor() {
  struct Leaf {
    unsigned number;
    unsigned subleaf;
    std::array<unsigned, 4> masks;  // They hide what differs from core to core.
  };
  constexpr unsigned all = ~0U;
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
  });
  const std::array<unsigned, 2> highest{__get_cpuid_max(0, nullptr),
                                        __get_cpuid_max(0x80000000, nullptr)};
  Hasher hasher;
  for (const auto& [number, subleaf, masks] : leaves) {
    std::array<unsigned, 4> words{};
    if (number <= highest[number >> 31]) {
      __cpuid_count(number, subleaf, words[0], words[1], words[2], words[3]);
    }
    for (size_t i = 0; i < words.size(); ++i) hasher.field('w', concat(words[i] & masks[i]));
  }
  return "x86-64 " + hasher.finish().hex().substr(0, 32);
}
#else
std::string identify_processor() {
  const char* model = "/sys/devices/system/cpu/cpu0/regs/identification/midr_el1";
  return concat(trim(try_read_file(model).value_or("")), ' ', getauxval(AT_HWCAP), ' ',
                getauxval(AT_HWCAP2));
}
#endif

std::string ask_for_gpus() {
  const std::string runner = find_own_program("libexec/kiln/kiln-run");
  Pipe output;
  Child child({.program = runner,
               .arguments = {runner, "--gpus"},
               .descriptors = {-1, output.writer.get(), -1}});
  output.writer = Fd();
  return read_all(output.reader);
}

}  // namespace

std::string native_processor() { return once<identify_processor>(); }

std::vector<std::string> native_gpus() {
  std::vector<std::string> capabilities;
  for (std::string_view line : split(once<ask_for_gpus>(), "\n")) {
    if (!line.empty() && std::ranges::find(capabilities, line) == capabilities.end()) {
      capabilities.emplace_back(line);
    }
  }
  return capabilities;
}

}  // namespace kiln::toolchain
