// Prints 42, half from a kernel of its own and half from the engine.

#include <cstdio>

#include <kiln/client.hpp>
#include <kiln/engine.hpp>

int main() {
  using namespace kiln;
  const Module module =
      Client().compile({.source = "extern \"C\" float half() { return 21; }"}).load();
  float half = module.function<float()>("half")();

  const auto x = input("x", f32, 1);
  auto twice = compile({x}, {x + x});
  std::printf("%g\n", twice(Tensor::wrap(&half, {1}))[0].item<float>());
}
