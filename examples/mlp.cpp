// A two-layer perceptron learns which of four linear scores is the highest. The learning rate is an
// input, and an if_else halves it once the loss is low.
#include "training.hpp"

namespace example {

void mlp(int steps) {
  constexpr int samples = 256, features = 20, hidden = 32, classes = 4;
  const Tensor data = normals({samples, features}, 1);
  const Value x = input("x", f32, 2), y = input("y", i64, 1), rate = input("rate", f32, 0);
  const Value truth = constant(normals({features, classes}, 1));
  const Tensor labels = compile({x}, {argmax(matmul(x, truth))}, {.device = device})(data)[0];

  Weights weights;
  const Value w1 = weights.add("w1", {features, hidden}, 0.1F), b1 = weights.add("b1", {hidden}, 0);
  const Value w2 = weights.add("w2", {hidden, classes}, 0.1F), b2 = weights.add("b2", {classes}, 0);
  const Value logits = matmul(tanh(matmul(x, w1) + b1), w2) + b2;
  const Value likelihoods = gather(log_softmax(logits), {arange(dim(y, 0)), y});
  const Value loss = -mean(likelihoods) + 1e-4 * sum(square(w1));

  const Value size = if_else(loss > 0.5, rate, rate * 0.5);
  const Function step =
      compile({x, y, rate}, {loss}, {.updates = weights.descend(loss, size), .device = device});
  train(steps, [&] { return step(data, labels, Tensor::scalar(0.5F))[0].item<float>(); });

  const Function correct =
      compile({x, y}, {sum(argmax(logits) == y, {.dtype = i32})}, {.device = device});
  std::printf("correct %d/%d\n", correct(data, labels)[0].item<int>(), samples);
}

}  // namespace example

int main(int argc, char** argv) { return example::run(argc, argv, 500, example::mlp); }
