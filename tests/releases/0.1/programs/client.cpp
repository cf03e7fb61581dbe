// A program of this release, against <kiln/client.hpp> and <kiln/cuda.hpp>.
#include <iostream>

#include <kiln/client.hpp>
#include <kiln/cuda.hpp>

int main() try {
  const kiln::Client client({{"tag", "release"}});
  const kiln::Request request{.signature = "twice",
                              .source = "extern \"C\" int f(int x) { return N * x; }",
                              .file = "",
                              .flags = {"-DN=2"},
                              .language = kiln::Language::cpp,
                              .compiler = "c++",
                              .arch = "native",
                              .format = kiln::Format::module,
                              .names = {}};
  const kiln::Result result = client.compile(request);
  const kiln::Module module = result.load();
  result.save("twice.so");
  std::cout << module.function<int(int)>("f")(21) << ' '
            << (result.origin() == kiln::Origin::compiled) << ' ' << result.bytes().empty() << " ["
            << result.log() << result.reason() << "]\n";

  const auto results = client.compile_all(std::array{request, kiln::Request{"bad", "?"}});
  std::cout << (results[0].origin() == kiln::Origin::hit) << ' ' << results[1].ok() << ' '
            << results[1].error().substr(0, 4) << '\n';
  kiln::Pending pending = client.compile_async(request);
  std::cout << pending.get().ok() << ' ' << pending.ready() << '\n';

  const kiln::Gpu gpu = kiln::Gpu::emulated();
  const std::string text =
      "extern \"C\" __global__ void add(int* x, int y) { x[threadIdx.x] += y; }";
  const kiln::GpuKernel add = gpu.load(client.compile(gpu.target({.source = text})), "add");
  std::array numbers{1, 2};
  const std::shared_ptr<void> memory = gpu.allocate(sizeof numbers);
  gpu.upload(memory.get(), numbers.data(), sizeof numbers);
  add({.blocks = {1}, .threads = {2}}, memory.get(), 10);
  gpu.download(numbers.data(), memory.get(), sizeof numbers);
  std::cout << numbers[0] << ' ' << numbers[1] << '\n';
  try {
    add({.threads = {1024}}, memory.get(), 10);
    gpu.synchronize();
  } catch (const kiln::GpuFault&) {
    std::cout << "fault\n";
  }
} catch (const kiln::Error& error) {
  std::cout << error.what() << '\n';
}
