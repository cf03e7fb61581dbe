// Whole models, and the loops that only large arrays reach.
#include <cmath>
#include <map>
#include <set>

#include <catch2/catch.hpp>

#include "engine/interpreter/interpreter.hpp"
#include "oracle.hpp"
#include "tests/support/lab.hpp"

namespace kiln::test {
namespace {

using namespace engine;
using Catch::Contains;

TEST_CASE("each example at least halves its loss, and compiles nothing the second time") {
  Lab lab;
  std::map<std::string, std::string> outputs;
  for (const std::string name :
       {"mlp", "convnet", "gru", "ctc", "autoencoder", "gpt", "resnet", "lstm"}) {
    const std::string program = example_command(name);
    const std::string output = outputs[name] = must(program);
    const std::vector<double> losses = losses_in(output);
    CAPTURE(name, output);
    REQUIRE(losses.size() == 11);
    CHECK(losses.back() > 0);
    CHECK(losses.back() <= losses.front() / 2);

    const std::int64_t compiles = lab.stat("compiles");
    const std::string again = must(program + " --steps 23 --device cpu");
    CHECK(losses_in(again).front() == losses.front());
    CHECK_THAT(again, Contains("step 0 loss") && Contains("step 22 loss"));
    CHECK(lab.stat("compiles") == compiles);
    CHECK_THAT(run(program + " --steps many").err,
               Contains("--steps takes a positive whole number"));
  }
  CHECK_THAT(outputs["autoencoder"], Contains("33344 weights"));
  CHECK_THAT(outputs["convnet"], Contains("images 0.9") || Contains("images 1.0"));
}

TEST_CASE("renaming, a new batch size, new widths or a new learning rate compile nothing",
          "[devices]") {
  Random random(1);
  const auto train = [&](const std::string& name, std::int64_t batch, std::int64_t width,
                         double rate) {
    const Value x = input(name, f32, 2), y = input(name + " labels", i32, 1);
    const Parameter w = parameter(random_reals(random, {5, width}, -1, 1, f32), name + " weights");
    const Parameter b = parameter(Tensor(f32, {width}), name + " bias");
    const Value logits = tanh(matmul(x, w) + b) * RandomStream(batch).bernoulli({width}, 0.9F);
    const Value loss =
        -mean(gather(log_softmax(logits), {arange(batch), y})) + 0.5 * sum(square(w));
    const Values slopes = gradients(loss, {w, b});
    const Function step = compile(
        {x, y}, {loss}, {.updates = {{w, w - rate * slopes[0]}, {b, b - rate * slopes[1]}}});
    const Tensor data = random_reals(random, {batch, 5}, -1, 1, f32), labels(i32, {batch});
    const float first = step(data, labels)[0].item<float>();
    CHECK(step(data, labels)[0].item<float>() < first);
  };
  Lab lab;
  train("x", 8, 3, 0.1);
  const std::int64_t compiles = lab.stat("compiles");
  CHECK(compiles > 0);
  train("images", 8, 3, 0.1);
  train("x", 5000, 3, 0.1);
  train("x", 1, 3, 0.1);
  train("x", 8, 40, 0.1);
  train("x", 8, 3, 0.5);
  train("x", 8, 3, 1);
  CHECK(lab.stat("compiles") == compiles);
}

TEST_CASE("reductions of any layout match the interpreter, with any number of threads",
          "[devices]") {
  const Value n = input("n", i32, 3), row = input("row", i32, 1), x = input("x", f32, 3);
  Values outputs;
  for (const std::vector<int>& axes :
       {std::vector{0}, {1}, {2}, {0, 1}, {0, 2}, {1, 2}, {0, 1, 2}}) {
    outputs.insert(outputs.end(),
                   {sum(n * row + axes.front() + 3 * axes.size(), {axes}), sum(x, {axes})});
  }
  Lab lab;
  const Function alone = compile({n, row, x}, outputs, {.threads = 1});
  const Function together = compile({n, row, x}, outputs, {.threads = 3});
  Random random(1);
  for (const Shape& shape : {Shape{3, 50, 900}, {2100, 9, 7}, {5, 1, 67}, {7, 33, 2}, {2, 0, 3}}) {
    const Tensor reals = random_reals(random, shape, -1, 1, f32);
    const Strides reversed{1, shape[0], shape[0] * shape[1]};
    const Tensors arguments{random_strided_tensor(random, i32, shape),
                            random_tensor(random, i32, {shape[2]}),
                            shape[0] == 7 ? view(reals, shape, reversed) : reals};
    const Tensors expected = interpret({{n, row, x}, outputs}, arguments);
    const Tensors one = alone(arguments), three = together(arguments);
    for (std::size_t each = 0; each < outputs.size(); ++each) {
      CAPTURE(shape, each);
      CHECK(deviation(one[each], expected[each], 1e-7) == none);
      CHECK(difference(three[each], one[each]) == none);
    }
  }
}

TEST_CASE("large products and copies are cut up among threads correctly", "[devices]") {
  const Value a = input("a", f64, 3), b = input("b", f64, 3);
  const Value first = slice(a, {0});
  const Value picks = arange(3000) * 7 % dim(first, 0);
  const CsrMatrix sparse{reshape(slice(a, {Range{}, Range{0, 30}, Range{0, 50}}), {-1}), picks,
                         arange(301) * 10};
  const Values outputs{matmul(a, b), transpose(matmul(transpose(b), transpose(a))),
                       gather(first, {picks}), sparse_matmul(sparse, first),
                       add_slice(concatenate({a, a, a}, 0), {Range{.step = 2}}, first)};
  // Whole numbers, so that sums are exact in any order.
  Random random(1);
  const auto whole = [&](const Shape& shape) {
    return evaluate(round(constant(random_reals(random, shape, -9, 9))));
  };
  const Tensors arguments{whole({2, 401, 130}), whole({2, 130, 150})};
  Lab lab;
  const Tensors actual = compile({a, b}, outputs, {.threads = 3})(arguments);

  const Tensor plain(f64, {2, 401, 150});
  const double *left = arguments[0].data<double>(), *right = arguments[1].data<double>();
  double* sum = plain.data<double>();
  for (int row = 0; row < 2 * 401; ++row) {
    for (int column = 0; column < 150; ++column, ++sum) {
      const double* matrix = right + std::ptrdiff_t{row / 401} * 130 * 150;
      for (int inner = 0; inner < 130; ++inner)
        *sum += left[row * 130 + inner] * matrix[inner * 150 + column];
    }
  }
  Tensors expected = interpret({{a, b}, {outputs.begin() + 2, outputs.end()}}, arguments);
  expected.insert(expected.begin(), 2, plain);
  for (std::size_t each = 0; each < outputs.size(); ++each) {
    CAPTURE(each);
    CHECK(deviation(actual[each], expected[each], 0) == none);
  }
}

TEST_CASE("random arrays have their distributions, and are independent", "[devices]") {
  constexpr int count = 200'000;
  const DType dtype = GENERATE(f32, f64);
  RandomStream random(7);
  const Value u = random.uniform({count}, dtype), v = random.uniform({count}, dtype);
  const Value z = random.normal({count}, dtype), coin = random.bernoulli({count}, 0.3);
  const Value neighbours = (slice(u, {Range{1}}) - 0.5) * (slice(u, {Range{0, -1}}) - 0.5);
  Lab lab;
  std::vector<std::vector<double>> drawn;
  for (const Tensor& each : compile({}, {u, (u - 0.5) * (v - 0.5), neighbours, z, coin})()) {
    drawn.push_back(numbers(each));
  }
  // Each bound is five standard errors.
  const auto check_mean = [&](std::size_t which, double (*of)(double), double mean, double spread) {
    double total = 0;
    for (const double each : drawn[which]) total += of(each);
    CAPTURE(which, mean);
    CHECK(std::abs(total / count - mean) < 5 * spread / std::sqrt(count));
  };
  const auto itself = [](double x) { return x; };
  check_mean(0, itself, 0.5, 0.29);
  check_mean(0, [](double x) { return x < 0.1 ? 1.0 : 0; }, 0.1, 0.3);
  check_mean(1, itself, 0, 1.0 / 12);
  check_mean(2, itself, 0, 1.0 / 12);
  check_mean(3, itself, 0, 1);
  check_mean(3, [](double x) { return x * x; }, 1, 1.42);
  check_mean(3, [](double x) { return x > 2 ? 1.0 : 0; }, 0.02275, 0.15);
  check_mean(4, itself, 0.3, 0.46);
  CHECK(std::ranges::min(drawn[0]) >= 0);
  CHECK(std::ranges::max(drawn[0]) < 1);
}

TEST_CASE("random arrays follow from the seed, and move on with each call and each step",
          "[devices]") {
  const auto sampler = [](std::uint64_t seed) {
    RandomStream random(seed);
    const auto step = [&](const Values&, const Values&) {
      return Scanned{{}, {random.uniform({3}, f64)}};
    };
    return compile({}, scan({.steps = 4}, step).outputs);
  };
  Lab lab;
  const Function one = sampler(1), same_seed = sampler(1), other = sampler(2);
  std::set<double> seen;
  for (int call = 0; call < 3; ++call) {
    const std::vector<double> peeked = numbers(one({}, {.update = false})[0]);
    CHECK(numbers(one()[0]) == peeked);
    CHECK(numbers(same_seed()[0]) == peeked);
    seen.insert(peeked.begin(), peeked.end());
    for (const double each : numbers(other()[0])) seen.insert(each);
  }
  CHECK(seen.size() == 2 * 3 * 4 * 3);
}

}  // namespace
}  // namespace kiln::test
