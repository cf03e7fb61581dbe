// Calls on a GPU: where things live, when the host waits, and what a failure does.
#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include <catch2/catch.hpp>

#include "engine/graph/shapes.hpp"
#include "engine/runtime/buffer_pool.hpp"
#include "oracle.hpp"
#include "tests/support/gpu.hpp"
#include "tests/support/lab.hpp"

namespace kiln::test {
namespace {

using namespace engine;
using Catch::Contains;
using Catch::StartsWith;

/// What an emulator is asked for while `work` runs.
std::string requests_during(const Gpu& gpu, const std::function<void()>& work) {
  const std::array names{"launches", "waits", "allocations", "bytes up", "bytes down"};
  const auto counts = [&] {
    std::array<long, names.size()> now{};
    const Gpu::Scope scope(gpu);
    reinterpret_cast<int (*)(long*)>(gpu.driver_function("kilnEmulatorCounts"))(now.data());
    return now;
  };
  const auto before = counts();
  work();
  const auto after = counts();
  std::vector<std::string> parts;
  for (std::size_t each = 0; each < names.size(); ++each) {
    if (after[each] == before[each]) continue;
    parts.push_back(std::to_string(after[each] - before[each]) + " " + names[each]);
  }
  return join(parts, ", ");
}

TEST_CASE("each example takes a few steps on the GPU, and matches the CPU", "[gpu]") {
  Lab lab;
  const std::string device = test_gpu().is_emulated() ? "emulated" : "cuda";
  const std::string name =
      GENERATE("mlp", "convnet", "gru", "ctc", "autoencoder", "gpt", "resnet", "lstm");
  const std::string command = example_command(name) + " --steps 3 --device ";
  const std::string here = must(command + "cpu"), there = must(command + device);
  const std::vector<double> expected = losses_in(here), actual = losses_in(there);
  CAPTURE(here, there);
  REQUIRE(expected.size() == 3);
  CHECK_THAT(actual, Catch::Matchers::Approx(expected).epsilon(1e-4));
  CHECK(there.substr(there.find('\n', there.rfind("loss"))) ==
        here.substr(here.find('\n', here.rfind("loss"))));
}

TEST_CASE("devices have names, and a missing one says what is missing") {
  CHECK(Device::named("cpu") == Device::cpu());
  CHECK(Device::named("emulated") == Device(Gpu::emulated()));
  CHECK(Device::named("emulated:3").name() == "emulated:3");
  for (const char* name : {"", "gpu", "cuda:", "cuda:x", "emulated:1 ", "cpu:0"}) {
    CHECK_THROWS_WITH(Device::named(name), Contains("the devices are cpu, cuda"));
  }
  CHECK_THROWS_WITH(Device::named("emulated:999"), StartsWith("there is no GPU 999"));
  if (dlopen("libcuda.so.1", RTLD_NOW) != nullptr) return skip("this machine has a driver");
  const Ran ran = run(example("mlp") + " --device cuda");
  CHECK(ran.status == 1);
  CHECK(ran.out.empty());
  CHECK_THAT(ran.err, Contains("CUDA needs NVIDIA's driver, which is missing: libcuda.so.1"));
}

TEST_CASE("tensors and parameters move between devices", "[gpu]") {
  Lab lab;
  const Device gpu = test_gpu(), other = fresh_emulator();
  const Tensor there = vector_of({1, 2, 3}).to(gpu);
  CHECK(there.device() == gpu);
  CHECK(there.to(gpu).address() == there.address());
  CHECK_THROWS_WITH(there.data(), Contains("the elements are on " + gpu.name()));
  CHECK_THROWS_WITH(Tensor::scalar(1).to(gpu).item<float>(), Contains("are i32, not f32"));
  save_npy("there.npy", there.to(other));
  CHECK(elements<int>(load_npy("there.npy")) == std::vector{1, 2, 3});

  const Value x = input("x", i32, 1);
  const Parameter total = parameter(there);
  for (const Device& device : {gpu, Device::cpu(), other, gpu}) {
    const Function add = kiln::compile({x}, {dim(x, 0), constant(there)},
                                       {.updates = {{total, total + x}}, .device = device});
    for (const Tensor& result : add(there)) CHECK(result.device() == device);
  }
  CHECK(total.get().device() == Device::cpu());
  CHECK(elements<int>(total.get()) == std::vector{5, 10, 15});
  CHECK(elements<int>(there) == std::vector{1, 2, 3});
}

TEST_CASE("a call has finished with the host's arrays when it returns", "[gpu]") {
  Lab lab;
  const Device gpu = test_gpu();
  const Value x = input("x", i32, 1);
  const Function twice = compile({x}, {x + x}, {.device = gpu});
  std::vector numbers(GENERATE(3, 400'000), 1);
  const Tensor wrapped = Tensor::wrap(numbers.data(), {std::ssize(numbers)});
  const Tensor moved = wrapped.to(gpu), result = twice(wrapped)[0];
  std::ranges::fill(numbers, 5);
  CHECK(std::ranges::count(elements<int>(moved), 1) == std::ssize(numbers));
  CHECK(std::ranges::count(elements<int>(result), 2) == std::ssize(numbers));
}

TEST_CASE("a steady training step allocates nothing, moves no parameter and does not wait") {
  const Value x = input("x", f32, 2), rate = input("rate", f32, 0), at = input("at", i32, 1);
  const Parameter w = parameter(Tensor(f32, {5, 4}));
  const Value kept = tanh(matmul(x, w)) * RandomStream(1).bernoulli({4}, 0.5F);
  Lab lab;
  const Gpu gpu = fresh_emulator();
  const Tensors arguments{Tensor(f32, {8, 5}).to(gpu), Tensor::scalar(0.1F), vector_of({1, 2, 1})};
  const auto steady = [&](const Value& loss) {
    const Function step =
        compile({x, rate, at}, {loss}, {.updates = {{w, w - rate * grad(loss, w)}}, .device = gpu});
    for (int call = 0; call < 2; ++call) step(arguments);
    const std::string requests = requests_during(gpu, [&] { step(arguments); });
    return requests.substr(requests.find("launches"));
  };
  CHECK(steady(mean(square(kept))) == "launches");
  // The uploads are the indices and three fill constants. The one download is the index check's
  // flag.
  CHECK(steady(sum(gather(kept, {at})) + sum(gather(w, {at}))) ==
        "launches, 1 waits, 24 bytes up, 4 bytes down");
}

TEST_CASE("branches and loops wait only for what the GPU computed to steer them") {
  const Value x = input("x", f64, 2), go = input("go", boolean, 0);
  const auto step = [&](const Values& slices, const Values& states) {
    return Scanned{{if_else(go, states[0] + slices[0], states[0])}};
  };
  Lab lab;
  const Gpu gpu = fresh_emulator();
  const Tensors arguments{view(vector_of({1.0, 2.0, 3.0, 4.0}), {2, 2}, {}).to(gpu),
                          Tensor::scalar(true)};
  const auto requests = [&](const Value& output, const std::vector<double>& expected) {
    const Function function = compile({x, go}, {output}, {.device = gpu});
    CHECK(numbers(function(arguments)[0]) == expected);
    return requests_during(gpu, [&] { function(arguments); });
  };
  CHECK(requests(scan({{x}, {slice(x, {0})}}, step).states[0], {5, 8}) == "2 launches");
  CHECK(requests(if_else(max(x) > 3, -x, x), {-1, -2, -3, -4}) ==
        "3 launches, 1 waits, 1 bytes down");
  const auto twice = [](const Values&, const Values& states) { return Scanned{{states[0] * 2}}; };
  CHECK(requests(scan({.states = {x}, .steps = astype(max(x), i64)}, twice).states[0],
                 {16, 32, 48, 64}) == "6 launches, 1 waits, 8 bytes down");
}

TEST_CASE("an index that the GPU finds to be bad fails the call in the CPU's words", "[gpu]") {
  const Value x = input("x", f32, 2), at = input("at", i64, 1), starts = input("starts", u64, 1);
  const Parameter calls = parameter(vector_of({0, 0}));
  const Value ones = broadcast_to(astype(1, f32), dims(at));
  const Values outputs{gather(x, {at * 2}), sparse_matmul({ones, at, starts}, x)};
  Lab lab;
  const CompileOptions options{.updates = {{calls, calls + 1}}};
  const Function here = kiln::compile({x, at, starts}, outputs, options);
  const Function there =
      compile({x, at, starts}, outputs, {.updates = options.updates, .device = test_gpu()});
  const auto error_of = [](const Function& function, const Tensors& arguments) -> std::string {
    try {
      function(arguments);
      return "none";
    } catch (const Error& error) {
      return error.what();
    }
  };
  using Indices = std::initializer_list<std::int64_t>;
  using Starts = std::initializer_list<std::uint64_t>;
  const auto check = [&](std::int64_t rows, Indices indices, Starts row_starts, const char* cause) {
    const Tensors arguments{Tensor(f32, {rows, 2}), vector_of(indices), vector_of(row_starts)};
    CHECK_THAT(error_of(there, arguments),
               Contains(cause) && Catch::Equals(error_of(here, arguments)));
  };
  check(3, {0, 2, 5}, {0, 3}, "the index 4 is outside");
  check(3, {0, -2}, {}, "the index -4 is outside");
  check(0, {0, 0}, {0, 2}, "of extent 0");
  check(3, {0, -1}, {0, 2}, "an entry in column -1");
  check(3, {0, 1}, {0, ~0ULL, 2}, "must rise");
  check(3, {0, 1}, {1, 2}, "must rise");
  check(3, {0, 1}, {0, 1}, "must rise");
  check(3, {0, 1}, {0}, "must rise");
  CHECK(elements<int>(calls.get()) == std::vector{0, 0});
  check(3, {0, 1}, {0, 0, 2}, "none");
  CHECK(elements<int>(calls.get()) == std::vector{2, 2});
}

TEST_CASE("threads share a function on a GPU, and a bad index fails only its own call", "[gpu]") {
  const Value x = input("x", i32, 1), at = input("at", i32, 1);
  Lab lab;
  const Function function = compile({x, at}, {gather(x * x, {at})}, {.device = test_gpu()});
  std::atomic<int> right = 0;
  std::vector<std::jthread> callers;
  for (const int index : {0, 1, 2}) {
    callers.emplace_back([&, index] {
      for (int call = 0; call < 50; ++call) {
        try {
          const Tensor result = function(vector_of({3, 4}), vector_of({index, index}))[0];
          right += elements<int>(result) == std::vector(2, index == 0 ? 9 : 16) && index < 2;
        } catch (const Error&) {
          right += index == 2;
        }
      }
    });
  }
  callers.clear();
  CHECK(right == 150);
}

TEST_CASE("a full GPU takes back the idle memory of every function") {
  const Gpu gpu = fresh_emulator();
  constexpr std::int64_t most_of_it = std::int64_t{40} << 30;
  const auto first = std::make_shared<BufferPool>(gpu), second = std::make_shared<BufferPool>(gpu);
  first->allocate(u8, {most_of_it});
  CHECK(first->idle_bytes() == most_of_it);
  const Tensor held = second->allocate(u8, {most_of_it});
  CHECK(first->idle_bytes() == 0);
  CHECK_THROWS_MATCHES(first->allocate(u8, {most_of_it}), std::bad_alloc,
                       Catch::Message("the GPU is out of memory"));
}

TEST_CASE("compiling forks no process that holds a GPU, and a child may drop it all", "[gpu]") {
  static std::atomic<int> forks = 0;
  Lab lab;
  const Value x = input("x", f32, 1);
  const Gpu gpu = test_gpu();
  std::optional argument = vector_of({1.0F, 2.0F}).to(gpu);
  pthread_atfork([] { ++forks; }, nullptr, nullptr);
  std::optional function = kiln::compile({x}, {-x}, {.device = gpu});
  (*function)(*argument);
  CHECK(forks == 0);
  CHECK(lab.stat("compiles") > 0);

  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    try {
      (*function)(*argument);
    } catch (const Error& error) {
      function.reset();
      argument.reset();
      _exit(Contains("does not survive fork").match(error.what()) ? 0 : 2);
    }
    _exit(1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(forks == 1);
  CHECK(numbers((*function)(*argument)[0]) == std::vector{-1.0, -2.0});
}

/// A stray write, and then a correct node that needs more memory than there is.
void call_faulty(bool check) {
  const CustomOp stray{.name = "stray", .source = "unused", .cuda_source = R"(
    extern "C" __global__ void stray(void* const* data, const long* const*) {
      if (threadIdx.x == 0) ((float*)data[1])[1L << 40] = 1;
    })"};
  const Value x = input("x", f32, 1), y = input("y", f32, 2);
  const Function function = compile({x, y}, {exp(custom(stray, {x}, f32, {}) + y)},
                                    {.check = check, .device = test_gpu()});
  function(Tensor(f32, {4}), view(Tensor::scalar(0.0F), {1 << 20, 1 << 20}, {0, 0}));
}

TEST_CASE("a GPU fault is reported as a fault, and not as a later node's lack of memory",
          "[fault]") {
  Lab lab;
  CHECK_THROWS_MATCHES(
      call_faulty(false), GpuFault, Catch::Predicate<GpuFault>([](const GpuFault& fault) {
        return (StartsWith("the GPU faulted") && Contains("stray") && !Contains("add_exp"))
            .match(fault.what());
      }));
}

TEST_CASE("the checking mode names the node whose kernel faulted", "[fault]") {
  Lab lab;
  CHECK_THROWS_WITH(call_faulty(true), StartsWith("stray: the GPU faulted") &&
                                           Contains("made by custom at ") &&
                                           Contains("cuda_runtime_test.cpp:"));
}

}  // namespace
}  // namespace kiln::test
