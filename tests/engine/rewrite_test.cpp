// What each rewrite makes of a graph, and that together they change no result.
#include <pthread.h>

#include <cmath>

#include <catch2/catch.hpp>

#include "engine/interpreter/interpreter.hpp"
#include "engine/rewrite/pipeline.hpp"
#include "oracle.hpp"
#include "tests/support/lab.hpp"

namespace kiln::test {
namespace {

using namespace engine;
using Catch::Contains;

struct Inputs {
  Value a = input("a", f32, 2), b = input("b", f32, 2), c = input("c", f32, 2);
  Value row = input("row", f32, 1), rate = input("rate", f32, 0), at = input("at", i32, 1);

  [[nodiscard]] std::string kernels(const Values& outputs) const {
    return kernels_of({a, b, c, row, rate, at}, outputs);
  }
};

TEST_CASE_METHOD(Inputs, "equal work is merged, and constant work is folded") {
  CHECK(kernels({matmul(a, b) * matmul(a, b)}) == "matmul multiply");
  CHECK(kernels({exp(a * 2), exp(a * 2)}) == "multiply_exp");
  CHECK(kernels({a * 0.0, a * -0.0}) == "multiply multiply");
  CHECK(kernels({a + exp(array({1.0F, 2.0F})) * sum(array({3.0F, 4.0F}))}) == "add");
  CHECK(kernels({if_else(Value(1) > 2, exp(a), sin(a))}) == "sin");
  CHECK(kernels({dim(tanh(matmul(a, b)), 1)}).empty());
}

TEST_CASE_METHOD(Inputs, "algebra removes work, but nothing that could be NaN") {
  CHECK(kernels({b + -(-(-a))}) == "subtract");
  CHECK(kernels({pow(a, 2) + pow(b, 1)}) == "square_add");
  CHECK(kernels({astype(astype(a, f64), f32), b * 1, c / 1, row - 0}).empty());
  CHECK(kernels({astype(astype(at, i8), i32)}) == "cast");
  CHECK(kernels({a - a, 0 * b, c + 0}) == "subtract multiply add");
  CHECK(kernels({exp(zeros(dims(a), f32) + rate)}).empty());
  CHECK_THAT(describe({grad(sum(sin(a)), a)}), Contains("stretch"));
  CHECK_THAT(describe(optimized({{a}, {grad(sum(sin(a)), a)}}).outputs()), !Contains("stretch"));
}

TEST_CASE_METHOD(Inputs, "a kernel stores one array for its gradient, which computes the rest") {
  const Value x = matmul(a, b) + row;
  const Value loss = sum(matmul(0.5 * x * (1 + tanh(x * x)), c));
  const Graph graph = optimized({{a, b, c, row}, {loss, grad(loss, a)}});
  const auto has_tanh = [](const Node* it) { return it->name().find("tanh") != std::string::npos; };
  const auto forward = std::ranges::find_if(graph.nodes(), has_tanh);
  REQUIRE(forward != graph.nodes().end());
  CHECK((*forward)->result_count() == 2);
}

TEST_CASE_METHOD(Inputs, "unstable formulas become stable ones") {
  CHECK(kernels({log(1 + a), exp(b) - 1}) == "log1p expm1");
  CHECK(kernels({log(exp(a) + 1), 1 / (1 + exp(-b))}) == "softplus sigmoid");
  CHECK(kernels({log(1 - sigmoid(a))}) == "softplus_negative");
  CHECK(kernels({log(softmax(a))}) == kernels({log_softmax(a)}));

  const Value x = input("x", f64, 1);
  const auto at_extremes = [&](const Value& value, const Tensor& argument) {
    return numbers(interpret(optimized({{x}, {value}}), std::array{argument}).front());
  };
  const Tensor extremes = vector_of({-800.0, 800.0});
  CHECK(at_extremes(log(sigmoid(x)), extremes) == std::vector{-800.0, 0.0});
  CHECK(at_extremes(exp(x) / (1 + exp(x)), extremes) == std::vector{0.0, 1.0});
  CHECK(at_extremes(log(exp(x) / sum(exp(x), {.keep_axes = true})), extremes) ==
        std::vector{-1600.0, 0.0});
  CHECK(at_extremes(log(sum(exp(x))), extremes) == std::vector{800.0});
  CHECK(at_extremes(log(sum(exp(x))), Tensor(f64, {0})) == std::vector{-HUGE_VAL});
  CHECK(at_extremes(logsumexp(x), vector_of({-HUGE_VAL, -HUGE_VAL})) == std::vector{-HUGE_VAL});
  CHECK(at_extremes(log(1 + x), vector_of({1e-30})) == std::vector{1e-30});

  INFO("before constants are folded");
  const Value fixed = constant(extremes);
  CHECK(at_extremes(log(1 + exp(fixed)), extremes) == std::vector{0.0, 800.0});
  CHECK(at_extremes(log(sigmoid(fixed)), extremes) == std::vector{-800.0, 0.0});
  CHECK(at_extremes(log(1 + array({1e-30})), extremes) == std::vector{1e-30});
}

TEST_CASE_METHOD(Inputs, "chains fuse into reductions, unless something else reads them") {
  CHECK(kernels({sum(square(a - b))}) == "subtract_square_cast_sum");
  CHECK(kernels({max(a * rate + row, {.axes = {1}})}) == "multiply_add_max");
  CHECK(kernels({sum(exp(a)), exp(a)}) == "exp cast_sum");
  CHECK(kernels({sum(a), sum(a, {.axes = {0}, .dtype = f64})}) == "cast_sum cast_sum");
}

TEST_CASE_METHOD(Inputs, "nothing shares a kernel with a branch that it is needed without") {
  const Value shared = exp(a);
  CHECK(kernels({shared, shared * b}) == "exp_multiply");
  CHECK(kernels({shared, if_else(rate, shared * b, c)}) == "exp multiply");
  CHECK(kernels({if_else(rate, shared * b, shared + c)}) == "exp multiply add");
  CHECK(kernels({if_else(rate, shared * b + shared, c)}) == "exp_multiply_add");
}

TEST_CASE_METHOD(Inputs, "small powers are products, in their gradients too") {
  CHECK(kernels({pow(a, 3)}) == "square_multiply");
  CHECK(kernels({pow(a, -2)}) == "square_divide");
  CHECK(kernels({pow(a, 9), pow(b, 2.5)}) == "power power");
  CHECK(kernels({grad(sum(pow(a, 3)), a)}) == "square_multiply");
}

TEST_CASE_METHOD(Inputs, "a softmax or a normalisation is one kernel, and so is its gradient") {
  const Value x = input("x", f32, {any_extent, 8, any_extent}),
              w = input("w", f32, {any_extent, 8, 5});
  const Value fixed = input("fixed", f32, {any_extent, 8, 5});
  const Parameter scale = parameter(Tensor(f32, {8})), last = parameter(Tensor(f32, {5}));
  CHECK(kernel_count({x}, {softmax(x * 0.5)}) == 1);
  CHECK(kernel_count({x}, {log_softmax(x)}) == 1);
  CHECK(kernel_count({fixed}, {nn::relu(nn::layer_norm(fixed, last, last))}) == 1);
  CHECK(kernel_count({x}, {nn::batch_norm(x, scale, scale, {scale, scale}).value}) == 1);
  for (const Value& y : {softmax(fixed), nn::layer_norm(fixed, last, 0)}) {
    CHECK(kernel_count({fixed}, {grad(sum(sin(y)), fixed)}) <= 2);
  }
  // Along another axis, and with no element that needs its row's total, a Reduce does better.
  CHECK(kernels({softmax(a, 0)}) == "max subtract_exp cast_sum cast_divide");
  CHECK(kernels({mean(square(a), {.axes = {1}})}) == "square_cast_sum cast_divide");
}

TEST_CASE_METHOD(Inputs, "the gradient of a few rows stays sparse in an update") {
  const Value loss = sum(square(gather(a, {at})));
  CHECK(kernels({a - 0.1 * grad(loss, a)}) == "gather multiply_negative scatter_add");
}

TEST_CASE("the gradient of a scan repeats no product, and takes its weights' in one") {
  const Value x = input("x", f32, 3);
  const Parameter u = parameter(Tensor(f32, {4, 4}));
  const auto step = [&](const Values& slices, const Values& states) {
    return Scanned{{tanh(slices[0] + matmul(states[0], u))}};
  };
  const Value last = scan({{x}, {zeros({dim(x, 1), 4}, f32)}}, step).states[0];
  const Graph graph = optimized({{x}, {grad(sum(last), u)}});
  const auto products_in = [](const Graph& it) {
    return std::ranges::count_if(it.nodes(), [](const Node* node) { return node->as<MatMul>(); });
  };
  std::vector<std::ptrdiff_t> products{products_in(graph)};
  for (const Node* node : graph.nodes()) {
    if (const auto* loop = node->as<Scan>()) products.push_back(products_in(*loop->body));
  }
  CHECK(products == std::vector<std::ptrdiff_t>{1, 1, 1});
}

TEST_CASE_METHOD(Inputs, "no rewrite lets a gradient meet an array of another shape") {
  const Tensors arguments{Tensor(f32, {2, 3}), Tensor(f32, {4, 3}), vector_of({1})};
  for (const Value& cost : {sum(a), sum(gather(a, {at}))}) {
    const Graph graph = optimized({{a, b, at}, {b - 0.1 * grad(cost, a)}});
    CHECK_THROWS_WITH(interpret(graph, arguments), Contains("an extent of 4 meets one of 2"));
  }
}

TEST_CASE_METHOD(Inputs, "a scan keeps only what is read, and what is constant leaves it") {
  const Scanned loop = scan({{a}, {row, row}}, [&](const Values& slices, const Values& states) {
    return Scanned{{states[0] + slices[0] * exp(row), tanh(states[1])}, {sin(slices[0])}};
  });
  const Graph graph = optimized({{a, row}, {loop.states[0]}});
  const Node& node = Node::of(graph.outputs().front());
  CHECK(kernels({loop.states[0]}) == "exp scan");
  CHECK(node.result_count() == 1);
  CHECK(kernels_of(node.as<Scan>()->body->inputs(), node.as<Scan>()->body->outputs()) ==
        "multiply_add");

  // The loss and its gradient share the forward loop.
  const Value loss = sum(log(1 + exp(loop.states[1])));
  const std::string training = kernels({loss, grad(loss, row)});
  CHECK(training.find("scan") != training.rfind("scan"));
  CHECK(training.find("scan", training.find("scan") + 1) == training.rfind("scan"));
}

TEST_CASE("constant work leaves a scan whole, numbers and all, and so can be made stable") {
  const Value x = input("x", f64, 1), w = input("w", f64, 1);
  const auto step = [&](const Values& slices, const Values& states) {
    return Scanned{{states[0] + slices[0] * sum(log(1 + exp(slice(w, {Range{1}}))))}};
  };
  const Value total = scan({{x}, {0.0}}, step).states[0];
  CHECK(kernels_of({x, w}, {total}) == "softplus_sum scan");
  const Tensors results = interpret(optimized({{x, w}, {total, grad(total, w)}}),
                                    std::array{vector_of({1.0, 2.0}), vector_of({0.0, 800.0})});
  CHECK(numbers(results[0]) == std::vector{2400.0});
  CHECK(numbers(results[1]) == std::vector{0.0, 3.0});
}

void with_stack_of(std::size_t bytes, void (*work)()) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, bytes);
  const auto start = [](void* function) -> void* {
    CHECK_NOTHROW((*static_cast<void (**)()>(function))());
    return nullptr;
  };
  pthread_t thread{};
  const int error = pthread_create(&thread, &attributes, start, static_cast<void*>(&work));
  if (error == 0) pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  REQUIRE(error == 0);  // Only now, since Catch takes assertions from one thread at a time.
}

/// A graph of square f64 matrices that stay near 1 in size, so that rounding errors stay small.
Graph random_graph(Random& random) {
  const Values inputs{input("a", f64, 2), input("b", f64, 2), input("row", f64, 1),
                      input("s", f64, 0), input("at", i32, 1)};
  const Value &row = inputs[2], &s = inputs[3], &at = inputs[4];
  Values values{inputs[0], inputs[1]};
  const auto pick = [&] {
    return random() % 2 == 0 ? values.back() : values[random() % values.size()];
  };
  const auto next = [&](const Value& x, const Value& y) -> Value {
    const int axis = static_cast<int>(random() % 2);
    switch (random() % 24) {
      case 20: return softmax(x * y) - nn::layer_norm(x, row, s) / 4;
      case 21: return x - slice(y, {Range{}, Range{0, 1}}) * slice(x, {Range{-1}});
      case 22: return cumsum(sort(x, {axis}), 1 - axis) / 4;
      case 23: return vmap([&](const Values& it) { return Values{sin(matmul(y, it[0]))}; }, {x})[0];
      case 0: return x + -y * row;
      case 1: return tanh(x * y) * 1;
      case 2: return y - s * matmul(x, transpose(y)) / 4;
      case 3: return matmul(x, y) * 0.25 + row;
      case 4: return log(1 + exp(x)) - 1;
      case 5: return log(1 - sigmoid(3 * sin(x))) / 2;
      case 6: return 1 / (1 + exp(-x)) + exp(tanh(y)) - 1;
      case 7: return log(softmax(x, axis)) / 2;
      case 8: return y - log(sum(exp(x), {.axes = {axis}, .keep_axes = true}));
      case 9: return x - mean(pow(sin(y), 2), {.axes = {axis}});
      case 10: return transpose(slice(x, {Range{.step = -1}}));
      case 11: return reshape(reshape(transpose(x), {-1}), dims(y));
      case 12: return set_slice(x, {Range{1}}, slice(y, {Range{.stop = -1}}));
      case 13: return gather(x, {at});
      case 14: return scatter_add(x, {at}, y / 2);
      case 15: return if_else(mean(x) > 0.0123, sin(x), x * y);
      case 16: return y + exp(broadcast_to(s, dims(x))) * sum(array({0.25, -0.5}));
      case 17: return x * eye(dim(x, 0), dim(x, 1), axis, f64) - y;
      case 18: return sin(y - 0.5 * grad(sum(sin(gather(y, {at})) * x), y));
      default:
        return scan({.sequences = {x}, .states = {row}, .reverse = axis == 1},
                    [&](const Values& slices, const Values& states) {
                      const Value state = tanh(slices[0] + matmul(states[0], y));
                      return Scanned{{state}, {state * s}};
                    })
            .outputs[0];
    }
  };
  while (values.size() < 10) {
    const Value x = pick();
    values.push_back(next(x, pick()));
  }
  Values outputs = gradients(mean(sin(values.back() + pick())), {inputs.begin(), inputs.end() - 1});
  outputs.insert(outputs.end(), {values.back(), pick()});
  return {inputs, outputs};
}

void check_random_graph(unsigned seed,
                        const std::function<Tensors(const Graph&, TensorSpan)>& run) {
  Random random(seed);
  const Graph graph = random_graph(random);
  const Tensors arguments{
      random_reals(random, {4, 4}), view(random_reals(random, {16}), {4, 4}, {1, 4}),
      random_reals(random, {4}), random_reals(random, {}), vector_of({2, 0, 2, -1})};
  const Tensors expected = interpret(graph, arguments);
  const Tensors actual = run(graph, arguments);
  for (std::size_t each = 0; each < expected.size(); ++each) {
    CAPTURE(seed, each);
    CHECK(deviation(actual[each], expected[each], 1e-9) == none);
  }
}

TEST_CASE("random graphs and their gradients mean the same after rewriting") {
  for (unsigned seed = 0; seed < seed_count(400); ++seed) {
    check_random_graph(seed, [](const Graph& graph, TensorSpan arguments) {
      return interpret(optimized(graph), arguments);
    });
  }
}

TEST_CASE("random graphs and their gradients compile to the same with and without rewrites",
          "[devices]") {
  Lab lab;
  const auto compiled = [](bool rewrite) {
    return [=](const Graph& graph, TensorSpan arguments) {
      const Function function = compile(graph.inputs(), graph.outputs(), {.rewrite = rewrite});
      function(arguments);  // An argument or a constant that this overwrote would show next time.
      return function(arguments);
    };
  };
  for (unsigned seed = 0; seed < seed_count(8); ++seed) {
    check_random_graph(seed, compiled(true));
    check_random_graph(seed, compiled(false));
  }
}

TEST_CASE("a deep graph with branches is differentiated, rewritten, printed and run") {
  constexpr int depth = 3000;
  Lab lab;
  // A frame for each of its 10,000 levels would not fit.
  with_stack_of(128 << 10, [] {
    const Value x = input("x", f64, 1), go = input("go", boolean, 0);
    Value y = x;
    for (int each = 1; each < depth; ++each) y = slice(if_else(go, y + x, x), {Range{.step = -1}});
    const Value slope = grad(sum(y), x);
    CHECK(describe({slope}).find("%20000") != std::string::npos);
    const Function function = compile({x, go}, {slope});
    const Tensor argument = vector_of({1.0, 2.0});
    CHECK(numbers(function(argument, Tensor::scalar(true))[0]) == std::vector<double>(2, depth));
    CHECK(numbers(function(argument, Tensor::scalar(false))[0]) == std::vector<double>(2, 1));
  });
}

}  // namespace
}  // namespace kiln::test
