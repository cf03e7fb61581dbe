#include "toolchain/compiler.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <vector>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "toolchain/trace/inspector.hpp"

namespace kiln::toolchain {
namespace {

bool is_runnable(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
         access(path.c_str(), X_OK) == 0;
}

bool is_elf(const std::string& path) {
  std::array<char, 4> magic{};
  Fd file = try_open(path, O_RDONLY);
  return file && read(file.get(), magic.data(), magic.size()) == 4 &&
         std::string_view(magic.data(), magic.size()) == "\177ELF";
}

/// Follows the last component only, which takes fewer system calls than `realpath`.
std::string final_name(std::string path) {
  for (int hops = 0; hops < 40; ++hops) {
    auto target = link_target(path);
    if (!target) break;
    path = target->starts_with('/') ? *target : concat(directory_name(path), '/', *target);
  }
  return std::string(base_name(path));
}

std::string find_nvrtc(const Environment& environment) {
  std::vector<std::string> directories;
  auto add_toolkit = [&](std::string_view root) {
    if (root.empty()) return;
    directories.push_back(concat(root, "/lib64"));
    directories.push_back(concat(root, "/lib"));
  };
  add_toolkit(environment.value("CUDA_HOME"));
  add_toolkit(environment.value("CUDA_PATH"));
  size_t searched = 0;
  auto search = [&]() -> std::string {
    for (; searched < directories.size(); ++searched) {
      for (const char* suffix : {"", ".13", ".12", ".11.2"}) {
        std::string path = concat(directories[searched], "/libnvrtc.so", suffix);
        if (access(path.c_str(), R_OK) == 0) return path;
      }
    }
    return "";
  };
  if (std::string path = search(); !path.empty()) return path;

  for (std::string_view directory : split(environment.value("LD_LIBRARY_PATH"), ":")) {
    if (!directory.empty()) directories.emplace_back(directory);
  }
  if (auto nvcc = find_program("nvcc", environment.search_path())) {
    add_toolkit(installation_of(*nvcc));
  }
  add_toolkit("/usr/local/cuda");
  directories.insert(directories.end(),
                     {"/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64"});
  if (std::string path = search(); !path.empty()) return path;
  fail("cannot find NVRTC: there is no libnvrtc.so in ", join(directories, ", "),
       ". Install the CUDA toolkit, or set CUDA_HOME");
}

}  // namespace

Compiler Compiler::find(const std::string& name, const Environment& environment,
                        const std::optional<Compiler>& before) {
  if (name == "nvrtc") return {name, find_nvrtc(environment), Family::nvrtc};

  auto path = find_program(name, environment.search_path());
  if (!path && !contains(name, "/")) fail("cannot find the compiler \"", name, "\" on PATH");
  if (!path) {
    fail("cannot run the compiler ", name,
         access(name.c_str(), F_OK) == 0 ? ": it is not an executable file" : ": no such file");
  }
  const Stamp stamp = status_of(*path).stamp;
  if (before && before->path == *path && before->stamp == stamp) return *before;
  auto family = family_by_name(final_name(*path));
  if (family && is_elf(*path)) return {name, *path, *family, false, stamp};
  return {name, *path, contains(base_name(name), "nvcc") ? Family::nvcc : Family::gcc, true, stamp};
}

std::string Compiler::prefix() const { return wrapper ? "" : installation_of(path); }

std::optional<Family> family_by_name(std::string_view program) {
  auto words = split(base_name(program), "-");
  if (words.size() > 1 && words.back().find_first_not_of("0123456789.") == std::string::npos) {
    words.pop_back();
  }
  const std::string_view name = words.back();
  if (name == "gcc" || name == "g++" || name == "cc" || name == "c++") return Family::gcc;
  if (name == "clang" || name == "clang++") return Family::clang;
  if (name == "nvcc") return Family::nvcc;
  return std::nullopt;
}

std::optional<std::string> find_program(std::string_view name, std::string_view search_path) {
  std::string path(name);
  if (contains(name, "/")) return is_runnable(path) ? std::optional(path) : std::nullopt;
  for (std::string_view directory : split(search_path, ":")) {
    path.assign(directory.empty() ? "." : directory).append("/").append(name);
    if (is_runnable(path)) return path;
  }
  return std::nullopt;
}

std::string installation_of(const std::string& program) {
  const std::string real = real_path(program).value_or(program);
  const std::string_view directory = directory_name(real);
  const std::string_view name = base_name(directory);
  const bool nested =
      (name == "bin" || name.starts_with("lib")) && directory_name(directory) != "/";
  return std::string(nested ? directory_name(directory) : directory);
}

}  // namespace kiln::toolchain
