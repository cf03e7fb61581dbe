// A library that is found at run time, so that Kiln builds and runs without it.
#pragma once

#include <dlfcn.h>

#include <string>

#include "base/error.hpp"

namespace kiln::toolchain {

/// The library stays loaded until the process ends.
class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& path) : handle_(dlopen(path.c_str(), RTLD_NOW)) {
    if (handle_ == nullptr) fail("cannot load ", dlerror());
  }

  [[nodiscard]] bool has(const char* name) const { return dlsym(handle_, name) != nullptr; }

  template <class Function>
  [[nodiscard]] Function* function(const char* name) const {
    void* address = dlsym(handle_, name);
    if (address == nullptr) fail(dlerror());
    return reinterpret_cast<Function*>(address);
  }

  /// Calls a C function. The arguments must have exactly its parameters' types.
  template <class Result = int, class... Arguments>
  Result call(const char* name, Arguments... arguments) const {
    return function<Result(Arguments...)>(name)(arguments...);
  }

 private:
  void* handle_;
};

}  // namespace kiln::toolchain
