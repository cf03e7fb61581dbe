#include "python/native/gpu.hpp"

#include <nanobind/stl/array.h>
#include <nanobind/stl/vector.h>

#include <cstdint>

#include <kiln/cuda.hpp>

namespace kiln::python {
namespace {

using Size = std::array<unsigned, 3>;

struct Memory {
  std::shared_ptr<void> bytes;
};

void launch(const GpuKernel& kernel, Size blocks, Size threads, unsigned shared_bytes,
            const std::vector<nb::bytes>& arguments) {
  std::vector<std::span<const std::byte>> spans;
  for (const nb::bytes& each : arguments) {
    spans.push_back(std::as_bytes(std::span(each.c_str(), each.size())));
  }
  const GilRelease release;
  kernel.launch(
      {{blocks[0], blocks[1], blocks[2]}, {threads[0], threads[1], threads[2]}, shared_bytes},
      spans);
}

}  // namespace

void bind_gpu(nb::module_& module) {
  nb::class_<Memory>(module, "Memory").def("address", [](const Memory& it) {
    return as_integer(it.bytes.get());
  });
  nb::class_<GpuKernel>(module, "GpuKernel").def("launch", launch);
  nb::class_<Gpu>(module, "Gpu")
      .def_static("open", &Gpu::open, WithoutGil())
      .def_static("emulated", &Gpu::emulated, WithoutGil())
      .def("is_emulated", &Gpu::is_emulated)
      .def("ordinal", &Gpu::ordinal)
      .def("name", &Gpu::name)
      .def("multiprocessors", &Gpu::multiprocessors)
      .def("stream", [](const Gpu& it) { return as_integer(it.stream()); })
      .def("target", &Gpu::target)
      .def("load", &Gpu::load, WithoutGil())
      .def(
          "allocate", [](const Gpu& it, std::size_t bytes) { return Memory{it.allocate(bytes)}; },
          WithoutGil())
      .def(
          "upload",
          [](const Gpu& it, std::uintptr_t to, std::uintptr_t from, std::size_t bytes) {
            it.upload(as_pointer(to), as_pointer(from), bytes);
          },
          WithoutGil())
      .def(
          "download",
          [](const Gpu& it, std::uintptr_t to, std::uintptr_t from, std::size_t bytes) {
            it.download(as_pointer(to), as_pointer(from), bytes);
          },
          WithoutGil())
      .def("synchronize", &Gpu::synchronize, WithoutGil());
}

}  // namespace kiln::python
