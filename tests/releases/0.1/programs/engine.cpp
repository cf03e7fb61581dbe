// A program of this release, against <kiln/engine.hpp>.
#include <algorithm>
#include <iostream>

#include <kiln/engine.hpp>

int main() try {
  using namespace kiln;
  const Tensor points(f64, {2, 2}), targets(f64, {2, 1});
  std::ranges::copy(std::array{1.0, 0.0, 1.0, 1.0}, points.data<double>());
  std::ranges::copy(std::array{3.0, 7.0}, targets.data<double>());
  save_npy("points.npy", points);

  for (const Device& device : {Device::cpu(), Device(Gpu::emulated())}) {
    const Value x = input("x", f64, 2), y = input("y", f64, 2);
    const Parameter w = parameter(Tensor(f64, {2, 1}), "w");
    const Value loss = mean(square(matmul(x, w) - y));
    const Function step = compile({x, y}, {loss, if_else(loss < 1, sum(w), -loss)},
                                  {.updates = {{w, w - 0.5 * grad(loss, w)}}, .device = device});
    std::cout << step(load_npy("points.npy"), targets)[1].item<double>() << ' ';
    for (int count = 0; count < 100; ++count) step(points, targets);
    std::cout << step(points, targets)[1].item<double>() << '\n';
  }
  std::ignore = matmul(input("a", f32, 2), input("b", f32, 0));
} catch (const kiln::Error& error) {
  std::cout << std::string(error.what()).starts_with("matmul") << '\n';
}
