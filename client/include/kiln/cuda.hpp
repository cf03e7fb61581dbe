// Load a cached cubin onto a GPU, and launch it. The driver is found at run time.
//
//   const kiln::Gpu gpu = kiln::Gpu::open();
//   const kiln::GpuKernel fill = gpu.load(client.compile(gpu.target({.source = text})), "fill");
//   const std::shared_ptr<void> x = gpu.allocate(256 * sizeof(float));
//   fill({.blocks = {1}, .threads = {256}}, x.get(), 1.5f);
//   gpu.download(floats, x.get(), 256 * sizeof(float));
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <type_traits>

#include <kiln/client.hpp>
#include <kiln/export.h>

namespace kiln {

/// A kernel did something illegal. Kernels run in the background, so a later call throws this, and
/// so does every one after that: the GPU is lost to this process, with all that its memory held.
class KILN_EXPORT GpuFault : public Error {
 public:
  using Error::Error;
};

/// The threads of one launch.
struct Grid {
  struct Size {
    unsigned x = 1;
    unsigned y = 1;
    unsigned z = 1;
  };

  Size blocks{};
  /// The threads in each block.
  Size threads{};
  /// The size of each block's `extern __shared__` array. It may exceed 48 KiB, if the GPU allows.
  unsigned shared_bytes = 0;
};

/// A kernel on a GPU. Copies share it, and any thread may launch it.
class KILN_EXPORT GpuKernel {
 public:
  /// Queues a run on the GPU's stream. `arguments` has the bytes of each parameter, which are
  /// copied now. Their number and sizes must be the kernel's. With a driver for CUDA 12.4 or
  /// later, this throws Error if they are not.
  void launch(const Grid& grid, std::span<const std::span<const std::byte>> arguments) const;

  /// The same, from values of the parameters' own types.
  template <class... Arguments>
    requires(std::is_trivially_copyable_v<Arguments> && ...)
  void operator()(const Grid& grid, const Arguments&... arguments) const {
    launch(grid, std::array<std::span<const std::byte>, sizeof...(arguments)>{
                     std::as_bytes(std::span(&arguments, 1))...});
  }

  /// Another kernel of the module that this one was loaded from, with the same `__device__`
  /// variables. Throws Error if there is none.
  [[nodiscard]] GpuKernel sibling(const std::string& symbol) const;

 private:
  friend class Gpu;
  struct State;
  explicit GpuKernel(std::shared_ptr<const State> state);
  std::shared_ptr<const State> state_;
};

/// A handle to a GPU's primary context, and to the one stream on which Kiln queues all its work
/// there. Both last until the process ends. The stream keeps in step with the legacy default one.
///
/// Thread-safe. CUDA does not survive `fork`: in the child of a process that has opened a GPU,
/// using one throws Error, and dropping its memory or kernels does nothing.
class KILN_EXPORT Gpu {
  struct State;

 public:
  /// An NVIDIA GPU. Throws Error, saying what is missing, if there is no driver or no such device.
  [[nodiscard]] static Gpu open(int ordinal = 0);
  /// A GPU that this process emulates, slowly, to test kernels on any machine. A race, a divergent
  /// barrier or an access out of bounds is a GpuFault there. Each ordinal is a separate one.
  [[nodiscard]] static Gpu emulated(int ordinal = 0);

  bool operator==(const Gpu&) const = default;

  [[nodiscard]] bool is_emulated() const;
  [[nodiscard]] int ordinal() const;
  /// The product's name.
  [[nodiscard]] const std::string& name() const;
  [[nodiscard]] int multiprocessors() const;

  /// Completes a request for CUDA source, so that its result suits load(). The compiler is NVRTC
  /// and the architecture is this GPU's, unless the request names others. For an emulated GPU the
  /// same text is built for the host, with only those flags that are `-D`, `-U` or `-I`.
  [[nodiscard]] Request target(Request request) const;

  /// A kernel of a cubin, a fatbin or PTX, by its symbol. Declare it `extern "C"`, or see
  /// Result::lowered_name. Throws Error if the build failed, or does not suit this GPU.
  [[nodiscard]] GpuKernel load(const Result& result, const std::string& symbol) const;

  /// Uninitialised memory, which the host cannot read. The last copy frees it, once the work that
  /// is queued has run. Throws std::bad_alloc if the GPU has too little.
  [[nodiscard]] std::shared_ptr<void> allocate(std::size_t bytes) const;

  /// Queues a copy from the host, whose memory is free to change when this returns.
  void upload(void* to, const void* from, std::size_t bytes) const;
  /// Waits for the work that is queued, and copies to the host.
  void download(void* to, const void* from, std::size_t bytes) const;
  /// Waits for the work that is queued.
  void synchronize() const;

  // For CUDA's other calls and libraries.

  /// The `CUstream`.
  [[nodiscard]] void* stream() const;
  /// The address of one of the driver's functions. Throws Error if it has none of that name. Where
  /// <cuda.h> renames a function, give that name: "cuMemAlloc" is an older one than
  /// "cuMemAlloc_v2".
  [[nodiscard]] void* driver_function(const std::string& symbol) const;
  /// The same for a cuBLAS that suits the driver. The Error says where it was looked for.
  [[nodiscard]] void* cublas_function(const std::string& symbol) const;

  /// While it lives, the GPU's context is this thread's current one.
  class KILN_EXPORT Scope {
   public:
    explicit Scope(const Gpu& gpu);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    State* state_;
  };

 private:
  friend class GpuKernel;
  explicit Gpu(State* state) : state_(state) {}
  State* state_;
};

}  // namespace kiln
