#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "base/channel.hpp"
#include "base/files.hpp"
#include "base/memory.hpp"
#include "base/process.hpp"
#include "schema/codec.hpp"
#include "toolchain/cmdline/arguments.hpp"
#include "toolchain/runner/nvrtc_and_gpus.hpp"
#include "toolchain/runner/run_protocol.hpp"
#include "toolchain/runner/shared_library.hpp"

namespace kiln::toolchain {
namespace {

class Nvrtc : public SharedLibrary {
 public:
  explicit Nvrtc(const std::string& path) : SharedLibrary(path) {
    check("nvrtcVersion", &version_.first, &version_.second);
    // NVRTC loads its builtins by name alone, which fails unless they are on the loader's path.
    const std::string directory(directory_name(real_path(path).value_or(path)));
    const auto [major, minor] = version_;
    dlopen(concat(directory, "/libnvrtc-builtins.so.", major, '.', minor).c_str(), RTLD_NOW);
  }

  [[nodiscard]] bool has_own_cache() const { return version_ >= std::pair(12, 9); }

  template <class... Arguments>
  void check(const char* function, Arguments... arguments) const {
    if (int result = call(function, arguments...); result != 0)
      fail(function, ": ", call<const char*>("nvrtcGetErrorString", result));
  }

 private:
  std::pair<int, int> version_;
};

class Program {
 public:
  Program(const Nvrtc& nvrtc, const std::string& name, const std::string& source) : nvrtc_(nvrtc) {
    nvrtc_.check("nvrtcCreateProgram", &handle_, source.c_str(), name.c_str(), 0, nullptr, nullptr);
  }
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program() { destroy_(&handle_); }

  bool compile(std::vector<std::string> options, const std::vector<std::string>& expressions) {
    for (const std::string& expression : expressions)
      nvrtc_.check("nvrtcAddNameExpression", handle_, expression.c_str());
    // NVRTC's own cache would start the driver and hide the headers from the trace.
    const auto turns_it_off = [](const auto& it) { return matches(it, "--no-cache -no-cache"); };
    if (nvrtc_.has_own_cache() && std::ranges::none_of(options, turns_it_off))
      options.emplace_back("--no-cache");
    return nvrtc_.call("nvrtcCompileProgram", handle_, static_cast<int>(options.size()),
                       exec_list(options).data()) == 0;
  }

  /// What `nvrtcGetWHAT` gives, such as the "CUBIN". Nothing if this NVRTC has no such product.
  [[nodiscard]] std::optional<std::string> product(std::string_view what) const {
    const std::string get = concat("nvrtcGet", what);
    size_t size = 0;
    if (!nvrtc_.has(get.c_str()) || nvrtc_.call((get + "Size").c_str(), handle_, &size) != 0)
      return std::nullopt;
    std::string bytes(size, '\0');
    if (size != 0) nvrtc_.check(get.c_str(), handle_, bytes.data());
    return bytes;
  }

  [[nodiscard]] std::string text(std::string_view what) const {
    std::string bytes = product(what).value_or("");
    if (bytes.ends_with('\0')) bytes.pop_back();
    return bytes;
  }

  [[nodiscard]] std::string lowered_name(const std::string& expression) const {
    const char* name = nullptr;
    nvrtc_.check("nvrtcGetLoweredName", handle_, expression.c_str(), &name);
    return name;
  }

 private:
  const Nvrtc& nvrtc_;
  int (*destroy_)(void**) = nvrtc_.function<int(void**)>("nvrtcDestroyProgram");
  void* handle_ = nullptr;
};

std::string all_products(const Program& program, const std::vector<std::string>& expressions) {
  schema::NvrtcProductsT all;
  const auto add = [&](std::string name, std::string bytes) {
    all.products.push_back(std::make_unique<schema::NvrtcProductT>(
        schema::NvrtcProductT{{}, std::move(name), std::move(bytes)}));
  };
  for (const char* name : {"PTX", "CUBIN", "LTOIR", "OptiXIR", "TileIR", "ProgramLog"}) {
    if (auto bytes = program.product(name)) add(name, *std::move(bytes));
  }
  for (size_t i = 0; i < expressions.size(); ++i)
    add(concat("name ", i), program.lowered_name(expressions[i]));
  return schema::encode(all);
}

/// `words` are those after the library.
int compile(const Nvrtc& nvrtc, std::span<const std::string> words) {
  if (words.size() < 3) fail("--nvrtc needs a library, a source and an output");
  const std::string& source = words[words.size() - 3];
  const std::string& output = words.back();
  std::string name = source;
  std::vector<std::string> options;
  std::vector<std::string> expressions;
  for (const std::string& word : words.first(words.size() - 3)) {
    if (is_name_expression(word)) {
      expressions.push_back(word.substr(word.find('=') + 1));
    } else if (word.starts_with("--program-name=")) {
      name = word.substr(word.find('=') + 1);
    } else {
      options.push_back(word);
    }
  }

  Program program(nvrtc, name, read_file(source));
  const bool compiled = program.compile(options, expressions);
  write_all(STDERR_FILENO, program.text("ProgramLog"));
  if (!compiled) return 1;
  if (std::ranges::find(options, "--fdevice-syntax-only") != options.end()) return 0;
  const std::string bytes = output.ends_with(".ptx")        ? program.text("PTX")
                            : output.ends_with(".products") ? all_products(program, expressions)
                                                            : program.product("CUBIN").value_or("");
  if (bytes.empty()) fail("a cubin needs a real architecture, such as sm_90; or ask for PTX");
  replace_file(output, bytes, 0666);
  for (const std::string& expression : expressions)
    write_all(STDOUT_FILENO, program.lowered_name(expression) + '\n');
  return 0;
}

Nvrtc load(const std::string& library) {
  prepare_heap(30 << 20, MADV_HUGEPAGE);
  return Nvrtc(library);
}

}  // namespace

int run_nvrtc(const std::string& library, std::span<const std::string> words) {
  return compile(load(library), words);
}

void serve_nvrtc(const std::string& library, Channel& resident) {
  const Nvrtc nvrtc = load(library);
  resident.send({});
  while (const std::optional<Frame> command = resident.receive()) {
    const std::vector<Fd>& files = command->descriptors;
    dup2(files.at(0).get(), STDOUT_FILENO);
    dup2(files.at(1).get(), STDERR_FILENO);
    std::vector<std::string> words;
    if (files.size() > 2) words.push_back(concat("--use-pch=/proc/self/fd/", files[2].get()));
    for (const std::string_view word : split(command->payload, std::string_view("\0", 1)))
      words.emplace_back(word);
    resident.send({concat(compile(nvrtc, words))});
  }
}

}  // namespace kiln::toolchain
