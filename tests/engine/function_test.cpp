// Compiled functions, against a real daemon and compiler.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <thread>

#include <catch2/catch.hpp>

#include "engine/cpu/thread_pool.hpp"
#include "engine/interpreter/interpreter.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/runtime/buffer_pool.hpp"
#include "oracle.hpp"
#include "tests/support/lab.hpp"

namespace kiln::test {
namespace {

using namespace engine;
using Catch::Contains;
using Catch::StartsWith;

/// A graph of ops whose results are exactly defined, so that no error can grow through it.
Graph random_graph(Random& random) {
  const std::vector<std::string_view> ops{
      "add",     "subtract", "multiply", "divide", "remainder",   "negative",    "abs",  "minimum",
      "maximum", "less",     "equal",    "round",  "bitwise_xor", "right_shift", "sqrt", "where"};
  const auto pick = [&](const auto& items) { return items[random() % items.size()]; };

  std::vector<Value> inputs;
  for (const char* name : {"a", "b", "c", "d"}) {
    std::vector<Axis> axes(pick(std::array{0, 1, 2, 3, 3, 3}));
    for (Axis& axis : axes) axis = random() % 4 == 0 ? Axis::broadcast : Axis::any;
    inputs.push_back(input(name, pick(all_dtypes), axes));
  }

  std::vector<Value> values = inputs;
  values.emplace_back(3);
  while (values.size() < 30) {
    const ScalarOp& op = scalar_op(pick(ops));
    std::vector<Value> operands{random() % 2 == 0 ? values.back() : pick(values)};
    while (operands.size() < op.arity()) operands.push_back(pick(values));
    for (Value& operand : operands) {
      if (is_complex(operand.dtype()) && op.name() != "add" && op.name() != "multiply")
        operand = imag(operand);
      if (!op.rule().operand_type(operand.dtype())) operand = astype(operand, i16);
      // With a signed integer this would promote to a real, which has no bits.
      if (operand.dtype() == u64 && !op.rule().computes_in(f64)) operand = astype(operand, i64);
    }
    values.push_back(elementwise(op.name(), operands));
  }
  return {inputs, {values.back(), pick(values), pick(values)}};
}

std::vector<Tensor> random_arguments(Random& random, const Graph& graph, const Shape& whole) {
  std::vector<Tensor> arguments;
  for (const Value& input : graph.inputs()) {
    Shape shape(whole.end() - input.rank(), whole.end());
    for (int axis = 0; axis < input.rank(); ++axis) {
      if (input.axes()[axis] == Axis::broadcast || random() % 6 == 0) shape[axis] = 1;
    }
    const auto make = random() % 2 == 0 ? random_tensor : random_strided_tensor;
    arguments.push_back(make(random, input.dtype(), shape));
  }
  return arguments;
}

TEST_CASE("random graphs, fused and compiled, match the interpreter", "[devices]") {
  Lab lab;
  for (unsigned seed = 0; seed < seed_count(16); ++seed) {
    Random random(seed);
    const Graph graph = random_graph(random);
    const Function function = compile(graph.inputs(), graph.outputs(), {.client = lab.client()});
    for (const Shape& shape : {Shape{3, 4, 5}, Shape{2, 3, 200}, Shape{1, 7, 1}, Shape{2, 0, 3}}) {
      const std::vector<Tensor> arguments = random_arguments(random, graph, shape);
      const std::vector<Tensor> actual = function(arguments);
      const std::vector<Tensor> expected = interpret(graph, arguments);
      for (std::size_t each = 0; each < expected.size(); ++each) {
        CAPTURE(seed, shape, each);
        CHECK(difference(actual[each], expected[each]) == none);
      }
    }
  }
}

TEST_CASE("large tensors of any layout are cut up among threads correctly", "[devices]") {
  const Shape shape =
      GENERATE(Shape{1, 1, 150'001}, Shape{3, 70, 700}, Shape{5000, 10, 3}, Shape{2, 15, 5000});
  const Value a = input("a", f32, 3), b = input("b", i8, 3);
  const Value row = input("row", f64, 1),
              column = input("column", u16, {Axis::any, Axis::broadcast});
  const Graph graph({a, b, row, column}, {(a - b) * row + column});
  Lab lab;
  const Function function =
      compile(graph.inputs(), graph.outputs(), {.client = lab.client(), .threads = 3});

  Random random(shape.back());
  for (int layout = 0; layout < 3; ++layout) {
    const std::vector<Tensor> arguments = random_arguments(random, graph, shape);
    CAPTURE(shape, arguments[0].strides(), arguments[1].strides());
    CHECK(difference(function(arguments)[0], interpret(graph, arguments)[0]) == none);
  }
}

TEST_CASE("a transposed operand is read whole, whether or not it divides into tiles", "[devices]") {
  const DType dtype = GENERATE(i8, f32, f64);
  const Value a = input("a", dtype, 3), b = input("b", dtype, 3);
  const Graph graph({a, b}, {dimshuffle(a, {2, 1, 0}) - b});
  Lab lab;
  const Function function = compile(graph.inputs(), graph.outputs(), {.client = lab.client()});

  Random random(1);
  for (const Shape& shape :
       {Shape{128, 1, 48}, {24, 3, 32}, {8, 1, 16}, {12, 2, 16}, {64, 1, 20}}) {
    const std::vector arguments{random_tensor(random, dtype, {shape[2], shape[1], shape[0]}),
                                random_tensor(random, dtype, shape)};
    CAPTURE(shape);
    CHECK(difference(function(arguments)[0], interpret(graph, arguments)[0]) == none);
  }
}

TEST_CASE("values of any type live across a kernel's library calls", "[devices]") {
  const Value x = input("x", f32, 1), scale = input("scale", f32, 0);
  const Value is_positive = x > 0;
  const Value inner = sigmoid(x);
  const Value outer = where(is_positive, exp2(inner), atan(inner) + inner) * exp(scale) + abs(x);
  const Graph graph({x, scale}, {outer, is_positive, inner});
  Lab lab;
  const Function function = compile(graph.inputs(), graph.outputs(), {.client = lab.client()});
  if (!test_device().gpu()) CHECK(lab.stat("compiles") == 1);

  Random random(2);
  for (const std::int64_t length : {1, 127, 128, 129, 1000}) {
    const std::array arguments{random_tensor(random, f32, {length}), Tensor::scalar(0.5F)};
    const std::vector<Tensor> actual = function(arguments);
    const std::vector<Tensor> expected = interpret(graph, arguments);
    CAPTURE(length);
    CHECK(difference(actual[0], expected[0], 16) == none);
    CHECK(difference(actual[1], expected[1]) == none);
    CHECK(difference(actual[2], expected[2], 4) == none);
  }
}

TEST_CASE("results do not depend on the number of threads") {
  const Value x = input("x", f32, 1);
  Random random(1);
  const Tensor argument = random_tensor(random, f32, {500'003});
  Lab lab;
  const auto with = [&](int threads) {
    return compile({x}, {tanh(x)}, {.client = lab.client(), .threads = threads})(argument)[0];
  };
  CHECK(difference(with(5), with(1)) == none);
}

TEST_CASE("round(sigmoid(a + b)) is one kernel, and ties go to even", "[devices]") {
  const Value a = input("a", f32, 1), b = input("b", f32, 1);
  Lab lab;
  const Function classify = compile({a, b}, {round(sigmoid(a + b))}, {.client = lab.client()});
  CHECK(kernels_of({a, b}, {round(sigmoid(a + b))}) == "add_sigmoid_round");
  if (!test_device().gpu()) CHECK(lab.stat("compiles") == 1);

  // Long enough for the vectorised loop and for its remainder.
  const auto repeated = [](float number) { return view(Tensor::scalar(number), {67}, {0}); };
  CHECK(difference(classify(repeated(3), repeated(-3))[0], repeated(0)) == none);
  CHECK(difference(classify(repeated(3), repeated(-2.99F))[0], repeated(1)) == none);
}

TEST_CASE("new names, sizes, ranks, strides and constants compile nothing") {
  Lab lab;
  const auto step = [&](const std::string& name, const Tensor& argument, double rate,
                        double decay) {
    const Value w = input(name, f32, argument.rank());
    const Value g = input(name + "_gradient", f32, argument.rank());
    const Function function = compile({w, g}, {decay * w - rate * g}, {.client = lab.client()});
    return elements<float>(function(argument, argument)[0]);
  };
  const Tensor data = vector_of({1.0F, 2.0F, 4.0F, 8.0F});

  CHECK(step("w", data, 0.5, 1) == std::vector{0.5F, 1.0F, 2.0F, 4.0F});
  CHECK(step("bias", view(data, {1}, {}), 0.25, 1) == std::vector{0.75F});
  CHECK(step("w", view(data, {2, 2}, {1, 2}), 0, 1) == std::vector{1.0F, 4.0F, 2.0F, 8.0F});
  CHECK(step("w", view(data, {2}, {2}), 3, 3) == std::vector{0.0F, 0.0F});
  CHECK(lab.stat("compiles") == 1);
  CHECK(lab.stat("hits") == 3);
  CHECK(lab.stat("uncached") == 0);
}

TEST_CASE("a deep graph runs, and asks for each distinct kernel once") {
  const Value x = input("x", i32, 1);
  Value sum = -x;
  for (int each = 1; each < 64'000; ++each) sum = sum + x;
  Lab lab;
  const Function function = compile({x}, {sum}, {.client = lab.client()});
  CHECK(elements<int>(function(vector_of({1, -2}))[0]) == std::vector{63'998, -127'996});
  CHECK(lab.stat("compiles") == 2);
  CHECK(lab.stat("hits") + lab.stat("joined") == 0);
}

TEST_CASE("each result has memory of its own, and outlives the function") {
  const Value x = input("x", i32, 1), unused = input("unused", f64, 0);
  const Value next = x + 1;
  const Tensor argument = vector_of({1, 2});
  Lab lab;
  std::vector<Tensor> results;
  {
    const Function function = compile({x, unused}, {x, next, next, constant(vector_of({5, 6}))},
                                      {.client = lab.client()});
    for (const Tensor& result : function(argument, Tensor::scalar(0.0))) result.data<int>()[0] = 99;
    results = function(argument, Tensor::scalar(0.0));
    function(vector_of({7, 8}), Tensor::scalar(0.0));
  }
  results[1].data<int>()[0] = 99;
  CHECK(elements<int>(results[0]) == std::vector{1, 2});
  CHECK(elements<int>(results[2]) == std::vector{2, 3});
  CHECK(elements<int>(results[3]) == std::vector{5, 6});
}

TEST_CASE("any non-zero byte of a wrapped boolean is true", "[devices]") {
  const Value flags = input("flags", boolean, 1);
  std::array<std::uint8_t, 3> bytes{0, 2, 255};
  Lab lab;
  const Function function = compile({flags}, {flags + 0}, {.client = lab.client()});
  CHECK(elements<std::int64_t>(function(Tensor::wrap(boolean, bytes.data(), {3}))[0]) ==
        std::vector<std::int64_t>{0, 1, 1});
}

TEST_CASE("steady calls take no page faults") {
  if (skip_if_sanitized("a count of page faults, to which it adds")) return;
  const Value x = input("x", f32, 1);
  // Beyond the size that malloc would keep for reuse itself.
  const Tensor argument(f32, {10'000'000});
  Lab lab;
  const Function function = compile({x}, {-x}, {.client = lab.client(), .threads = 1});
  const auto faults = [] {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt;
  };

  function(argument);
  const long before = faults();
  for (int call = 0; call < 20; ++call) function(argument);
  CHECK(faults() - before < 20);
}

TEST_CASE("buffers that calls no longer use are freed") {
  const auto pool = std::make_shared<BufferPool>(Device::cpu());
  pool->allocate(u8, {1 << 20});
  for (std::uint64_t call = 0; call <= BufferPool::max_idle_calls; ++call) {
    CHECK(pool->idle_bytes() >= 1 << 20);
    pool->allocate(u8, {1024});
    pool->finish_call();
  }
  CHECK(pool->idle_bytes() == 1024);
}

TEST_CASE("threads share a function, and so does a child forked meanwhile") {
  if (skip_if_sanitized("a fork while another thread is in its allocator")) return;
  const Value x = input("x", i32, 1);
  Lab lab;
  const Function function = compile({x}, {x * x}, {.client = lab.client(), .threads = 3});
  const auto squares = [&](int number) {
    constexpr int count = 300'000;
    const Tensor result = function(view(Tensor::scalar(number), {count}, {0}))[0];
    return std::count(result.data<int>(), result.data<int>() + count, number * number) == count;
  };

  std::atomic<int> wrong = 0;
  std::vector<std::jthread> callers;
  for (const int number : {2, 3, 4}) {
    callers.emplace_back([&, number](const std::stop_token& stop) {
      do {
        wrong += squares(number) ? 0 : 1;
      } while (!stop.stop_requested());
    });
  }
  for (int each = 0; each < 20; ++each) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(30);
      _exit(squares(5) && squares(6) ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    CHECK(status == 0);
  }
  callers.clear();
  CHECK(wrong == 0);
}

TEST_CASE("workers join a job, and their failures reach its caller") {
  std::atomic<int> arrived = 0;
  const auto meet_then_fail = [&, caller = std::this_thread::get_id()] {
    ++arrived;
    while (arrived < 3) std::this_thread::yield();
    if (std::this_thread::get_id() != caller) throw Error("from a worker");
  };
  CHECK_THROWS_WITH(cpu::run_together(3, meet_then_fail), "from a worker");
  CHECK(arrived == 3);
}

TEST_CASE("the thread count comes from the option, then the environment") {
  setenv("KILN_THREADS", "7", 1);
  CHECK(cpu::thread_count(2) == 2);
  CHECK(cpu::thread_count(0) == 7);
  setenv("KILN_THREADS", "7x", 1);
  CHECK_THROWS_WITH(cpu::thread_count(0), Contains("KILN_THREADS is '7x'"));
  unsetenv("KILN_THREADS");
  CHECK(cpu::thread_count(0) >= 1);
  CHECK_THROWS_WITH(cpu::thread_count(-1), Contains("negative"));
}

TEST_CASE("compile and call name what does not fit") {
  const Value a = input("a", f32, 2), b = input("b", f32, 2);
  const Value row = input("row", f32, {Axis::broadcast, Axis::any});
  Lab lab;
  const CompileOptions options{.client = lab.client()};
  CHECK_THROWS_WITH(compile({a}, {a + b}, options), Contains("'b', which is not listed"));
  CHECK_THROWS_WITH(compile({a, a}, {-a}, options), Contains("'a' is listed twice"));
  CHECK_THROWS_WITH(compile({a, -b}, {-a}, options), Contains("inputs[1] (negative)"));

  const Function function = compile({a, b, row}, {a + b * row}, options);
  const Tensor matrix(f32, {2, 3});
  const Tensor flat(f32, {1, 3});
  CHECK_THROWS_WITH(function(matrix), Contains("takes (a, b, row)"));
  CHECK_THROWS_WITH(function(matrix, Tensor(f64, {2, 3}), flat),
                    Contains("'b' is f32[?, ?], but its argument is f64"));
  CHECK_THROWS_WITH(function(matrix, matrix, matrix), Contains("'row' is f32[1, ?]"));
  CHECK_THROWS_WITH(function(matrix, Tensor(f32, {2, 4}), flat),
                    StartsWith("multiply_add: the shapes do not match"));
  CHECK(function(matrix, flat, flat)[0].shape() == matrix.shape());
  CHECK(function(matrix, matrix, flat)[0].shape() == matrix.shape());
}

TEST_CASE("a kernel that does not compile is reported by its op") {
  static constexpr ScalarOp broken{"broken", rule::real, [](double a) { return a; },
                                   "return undeclared(a);",
                                   [](const auto&...) { return Gradients(1); }};
  const Value x = input("x", f32, 1);
  const Map map{{.parameters = {f32}, .instructions = {{&broken, f32, {0}}}, .results = {1}}};
  Lab lab;
  CHECK_THROWS_WITH(compile({x}, Node::apply(map, {x}), {.client = lab.client()}),
                    Catch::Matches(R"(.*broken\(f32\) -> f32[\s\S]*undeclared[\s\S]*)"));
}

TEST_CASE("a stop token cancels the compiling of a function, and of any request") {
  const Lab lab({{"jobs", "2"}});
  const Gate gate("c++");
  const Variable path("PATH", lab.path("") + ':' + std::getenv("PATH"));
  std::stop_source stop;
  const Client client, stoppable = client.with_stop_token(stop.get_token());
  Pending pending = stoppable.compile_async({.source = kernel("1")});
  gate.wait_for_waiters(1);
  std::vector<pid_t> compilers;
  std::jthread stopper([&] {
    compilers = gate.wait_for_waiters(2);
    stop.request_stop();
  });
  const Value x = input("x", f32, 1);
  CHECK_THROWS_AS(compile({x}, {x + x}, {.client = stoppable}), Cancelled);
  CHECK_THROWS_AS(pending.get(), Cancelled);
  stopper.join();
  CHECK(std::ranges::none_of(compilers, is_running));
  gate.open();
  CHECK_THROWS_AS(stoppable.compile({.source = kernel("1")}), Cancelled);
  CHECK(value_of(client.compile({.source = kernel("1")})) == 1);
}

}  // namespace
}  // namespace kiln::test
