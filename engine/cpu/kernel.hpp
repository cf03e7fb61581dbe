// What the CPU's steps are made of.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "engine/cpu/kernel_source.hpp"
#include "engine/runtime/backend.hpp"

namespace kiln::engine::cpu {

/// What every CPU step needs besides its primitive. Each step keeps a copy.
struct StepContext {
  const Node& node;
  Backend& backend;
  int threads;
};

/// A compiled function. It is requested when its step is made, and can be called after load().
template <class Signature>
class Kernel {
 public:
  Kernel(KernelBatch& kernels, Request request, std::string name)
      : id_(kernels.add(std::move(request))), name_(std::move(name)) {}
  Kernel(KernelBatch& kernels, const KernelSource& source, std::string name)
      : id_(kernels.add(source.request)), name_(std::move(name)), suffix_(source.suffix) {}

  /// Another function of the same source.
  [[nodiscard]] Kernel beside(std::string name) const {
    Kernel other = *this;
    other.name_ = std::move(name);
    return other;
  }

  void load(KernelBatch& kernels) {
    module_ = kernels.module(id_);
    function_ = module_->function<Signature>(name_ + suffix_);
  }

  [[nodiscard]] Signature* get() const { return function_; }

 private:
  KernelBatch::Id id_;
  std::string name_;
  std::string suffix_;
  std::optional<Module> module_;
  Signature* function_ = nullptr;
};

}  // namespace kiln::engine::cpu
