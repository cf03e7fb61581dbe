// A convolutional network with dropout tells vertical strokes from horizontal ones, in noise.
#include "training.hpp"

namespace example {

constexpr int side = 16;

/// Images, and whether the stroke in each is vertical.
std::vector<Tensor> strokes(int count) {
  const Tensor images = normals({count, 1, side, side}, 0.5F), labels(f32, {count});
  for (int each = 0; each < count; ++each) {
    const int is_vertical = below(2), row = below(side - 6), column = below(side - 6);
    float* start = images.data<float>() + (each * side + row) * side + column;
    for (int along = 0; along < 6; ++along) start[along * (is_vertical ? side : 1)] += 1.5F;
    labels.data<float>()[each] = static_cast<float>(is_vertical);
  }
  return {images, labels};
}

void convnet(int steps) {
  const Value x = input("images", f32, 4), y = input("labels", f32, 1);
  Weights weights;
  const auto layer = [&](const Value& images, int from, int to) {
    const Value filters = weights.add("filters", {to, from, 3, 3}, 0.4F / std::sqrt(float(from)));
    const Value bias = weights.add("bias", {to, 1, 1}, 0);
    return maximum(max_pool2d(conv2d(images, filters, {.padding = {1, 1}}), {2, 2}) + bias, 0);
  };
  const Value features = reshape(layer(layer(x, 1, 8), 8, 16), {dim(x, 0), -1});
  const Value w = weights.add("w", {side * side}, 0.02F), b = weights.add("b", {}, 0);

  RandomStream random(1);
  const Value dropped = features * random.bernoulli(dims(features), 0.75F) / 0.75;
  // Written the naive way: the engine makes it, and its gradient, safe where p rounds to 0 or 1.
  const Value p = sigmoid(matmul(dropped, w) + b);
  const Value loss = -mean(y * log(p) + (1 - y) * log(1 - p));
  const Function step =
      compile({x, y}, {loss}, {.updates = weights.adam(loss, 0.005F), .device = device});
  train(steps, [&] { return step(strokes(64))[0].item<float>(); });

  const Function accuracy =
      compile({x, y}, {mean(round(sigmoid(matmul(features, w) + b)) == y)}, {.device = device});
  std::printf("accuracy on new images %.3f\n", accuracy(strokes(500))[0].item<double>());
}

}  // namespace example

int main(int argc, char** argv) { return example::run(argc, argv, 300, example::convnet); }
