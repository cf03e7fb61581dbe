// A convolutional autoencoder for 8x8 pictures of a blob. The way back uses the same weights:
// 1x8x8, 64 filters of 3x3, 3x3 pooling, 128 dense units, and the transpose of each.
#include "training.hpp"

namespace example {

constexpr int side = 8, batch = 32, channels = 64, pool = 3, pooled = 2, units = 128;

Tensor blobs() {
  Tensor images(f32, {batch, 1, side, side});
  float* pixel = images.data<float>();
  for (int each = 0; each < batch; ++each) {
    const float top = 3.5F + 1.5F * normal(), left = 3.5F + 1.5F * normal();
    for (float row = 0; row < side; ++row) {
      for (float column = 0; column < side; ++column) {
        *pixel++ = std::exp(-((row - top) * (row - top) + (column - left) * (column - left)) / 4);
      }
    }
  }
  return images;
}

void autoencoder(int steps) {
  const Value x = input("images", f32, 4), count = dim(x, 0);
  Weights weights;
  const Value filters = weights.add("filters", {channels, 1, 3, 3}, 0.1F);
  const Value dense = weights.add("dense", {channels * pooled * pooled, units}, 0.05F);
  std::printf("%ld weights\n", weights.count());

  const Value peaks = tanh(max_pool2d(conv2d(x, filters), {pool, pool}));
  const Value code = tanh(matmul(reshape(peaks, {count, -1}), dense));

  // Unpooling repeats each element over its window.
  const Value coarse =
      reshape(tanh(matmul(code, transpose(dense))), {count, channels, pooled, 1, pooled, 1});
  const Value fine = reshape(broadcast_to(coarse, {count, channels, pooled, pool, pooled, pool}),
                             {count, channels, pooled * pool, pooled * pool});
  const Value loss = mean(square(conv2d_transpose(fine, filters) - x));

  const Function step =
      compile({x}, {loss}, {.updates = weights.adam(loss, 0.002F), .device = device});
  train(steps, [&] { return step(blobs())[0].item<float>(); });
}

}  // namespace example

int main(int argc, char** argv) { return example::run(argc, argv, 300, example::autoencoder); }
