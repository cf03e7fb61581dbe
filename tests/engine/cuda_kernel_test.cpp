// What only the GPU's kernels can get wrong. The tests that are tagged [devices] check their ops.
#include <catch2/catch.hpp>

#include "engine/cuda/backend.hpp"
#include "engine/interpreter/interpreter.hpp"
#include "engine/rewrite/pipeline.hpp"
#include "engine/runtime/machine.hpp"
#include "oracle.hpp"
#include "tests/support/gpu.hpp"
#include "tests/support/lab.hpp"
#include "toolchain/replay/elf_file.hpp"

namespace kiln::test {
namespace {

using namespace engine;
using Catch::Contains;
using Catch::StartsWith;

/// Requires the very bits that the interpreter gives.
void check_exact(const Graph& graph, const Function& function, const Tensors& arguments) {
  const Tensors actual = function(arguments), expected = interpret(graph, arguments);
  for (std::size_t each = 0; each < expected.size(); ++each) {
    CAPTURE(each, arguments[0].shape());
    REQUIRE(difference(actual[each], expected[each]) == none);
  }
}

Function on_gpu(const Graph& graph) {
  return compile(graph.inputs(), graph.outputs(), {.device = test_gpu()});
}

TEST_CASE("reductions are right and free of races for teams of every size", "[gpu]") {
  const Value x = input("x", i32, 2);
  const Graph graph({x}, {sum(x, {.axes = {0}}), sum(x, {.axes = {1}}), sum(x, {.dtype = i8})});
  Lab lab;
  const Function function = on_gpu(graph);
  Random random(1);
  for (const std::int64_t few : {1, 2, 3, 9, 33}) {
    for (const std::int64_t many : {1, 5, 12, 31, 64, 130, 300, 1100, 2500, 9001}) {
      if (few * many > 40'000) continue;
      check_exact(graph, function, {random_tensor(random, i32, {few, many})});
      check_exact(graph, function, {random_tensor(random, i32, {many, few})});
    }
  }
}

/// Runs a graph on a fresh emulator, after `edit` has seen each kernel. Returns the fault, if any.
std::string fault_when_edited(const Graph& graph, const Tensor& argument,
                              const std::function<void(std::string&)>& edit) {
  KernelBatch written, edited;
  cuda::GpuBackend backend(graph, {.device = fresh_emulator()}, "", written);
  Machine machine(graph, {backend, written, false, false, nullptr});
  for (Request request : written.requests()) {
    edit(request.source);
    edited.add(request);
  }
  edited.fetch(Client());
  backend.load(edited);
  machine.load(edited);
  try {
    Machine::Call call(machine);
    call.bind(0, backend.admit(argument));
    call.take(0);
    backend.gpu().synchronize();
    return "none";
  } catch (const GpuFault& fault) {
    return fault.what();
  }
}

TEST_CASE("the emulator catches the engine's reductions without any one of their barriers") {
  const Value x = input("x", f32, 2);
  // Each is large enough that its second launch needs a team of several warps too.
  const auto [axes, shape] =
      GENERATE(table<std::vector<int>, Shape>({{{0, 1}, {1, 2'100'000}}, {{0}, {8200, 32}}}));
  const Graph graph = optimized({{x}, {sum(x, {axes})}});
  const Tensor argument(f32, shape);
  Lab lab;

  const std::string barrier = "__syncthreads();";
  int barriers = 0;
  const auto without = [&](int removed) {
    barriers = 0;
    return fault_when_edited(graph, argument, [&](std::string& source) {
      for (auto at = source.find(barrier); at != std::string::npos;
           at = source.find(barrier, at + 1)) {
        if (barriers++ == removed) source.replace(at, barrier.size(), ";");
      }
    });
  };
  CHECK(without(-1) == "none");
  REQUIRE(barriers >= 2);
  for (int removed = 0; removed < barriers; ++removed) {
    CAPTURE(axes, removed);
    CHECK_THAT(without(removed), Contains("a race in kiln_") && Contains("of shared memory"));
  }
}

TEST_CASE("kernels load vectors, and the emulator catches a misaligned one") {
  const Value x = input("x", f32, 1);
  const Graph graph({x}, {-slice(x, {Range{1}})});
  const std::string test = "u64(data) % sizeof(Pack<T, Width>) == 0";
  Lab lab;
  CHECK(fault_when_edited(graph, Tensor(f32, {9}), [](std::string&) {}) == "none");
  const auto always = [&](std::string& text) {
    text.replace(text.find(test), test.size(), "true");
  };
  CHECK_THAT(fault_when_edited(graph, Tensor(f32, {9}), always),
             Contains("a misaligned access") && Contains("a multiple of 16"));
}

TEST_CASE("offsets and counts go beyond 32 bits", "[gpu]") {
  Lab lab;
  const Gpu gpu = test_gpu();
  constexpr std::int64_t far = (std::int64_t{1} << 31) + 3;
  const std::shared_ptr<void> memory = gpu.allocate(2 * far + 2);
  for (std::int64_t row = 0; row < 3; ++row) {
    const std::array pair{std::uint8_t(row + 1), std::uint8_t(10 * row)};
    gpu.upload(static_cast<char*>(memory.get()) + row * far, pair.data(), 2);
  }
  const Value x = input("x", u8, 2);
  const Graph graph({x}, {x + 1, sum(x, {.axes = {0}}), gather(x, {array({2, 0})})});
  const Function function = compile({x}, graph.outputs(), {.device = gpu});
  const Tensor spread = Tensor::wrap(gpu, u8, memory.get(), {3, 2}, {far, 1}, memory);
  const Tensors actual = function(spread);
  CHECK(numbers(spread) == std::vector<double>{1, 0, 2, 10, 3, 20});
  CHECK(numbers(actual[0]) == std::vector<double>{2, 1, 3, 11, 4, 21});
  CHECK(numbers(actual[1]) == std::vector<double>{6, 30});
  CHECK(numbers(actual[2]) == std::vector<double>{3, 20, 1, 0});

  // The emulator would take hours on this many elements.
  const std::int64_t repeats = gpu.is_emulated() ? 1000 : 8 * far;
  const Tensor stretched = Tensor::wrap(gpu, u8, memory.get(), {3, repeats}, {far, 0}, memory);
  CHECK(compile({x}, {sum(x)}, {.device = gpu})(stretched)[0].item<std::uint64_t>() ==
        6 * std::uint64_t(repeats));
}

TEST_CASE("a kernel's multiplication divides exactly, at any size") {
  Random random(1);
  constexpr std::int64_t largest = std::numeric_limits<std::int64_t>::max();
  int wrong = 0;
  for (int trial = 0; trial < 6300; ++trial) {
    const std::int64_t top = largest >> trial % 63;
    const std::int64_t divisor = trial < 63    ? top
                                 : trial < 126 ? top / 2 + 1
                                               : std::int64_t(random() & top) | 1;
    const auto [factor, shift] = cuda::reciprocal_of(divisor);
    const std::int64_t multiple = largest - largest % divisor;
    for (const std::int64_t n : {divisor - 1, divisor, multiple - 1, multiple, largest}) {
      wrong += Integer{n} * factor >> (63 + shift) != n / divisor;
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("arrays on the GPU may have any rank, strides and alignment", "[gpu]") {
  const int rank = GENERATE(3, 11);
  const Value a = input("a", i16, rank), b = input("b", i16, rank);
  const Graph graph({a, b}, {a * b, sum(a - b, {.axes = {0, 2}}), reshape(a, {-1})});
  Lab lab;
  const Gpu gpu = test_gpu();
  const Function function = compile({a, b}, graph.outputs(), {.device = gpu});
  Random random(rank);
  for (int trial = 0; trial < 12; ++trial) {
    const Shape shape = rank == 3 ? Shape{3, 2, 5 + trial} : Shape{2, 2, 2, 1, 2, 2, 2, 2, 2, 2, 2};
    Tensors here, there;
    for (int each = 0; each < 2; ++each) {
      // The arrays are uploaded directly, since the engine would make them dense.
      const Tensor tensor = here.emplace_back(random_strided_tensor(random, i16, shape));
      const MemorySpan span = memory_span(tensor);
      const Tensor all = view(tensor, {span.count}, {}, span.first).to(gpu);
      there.push_back(Tensor::wrap(gpu, i16, static_cast<std::int16_t*>(all.address()) - span.first,
                                   shape, tensor.strides(), std::make_shared<Tensor>(all)));
    }
    const Tensors actual = function(there), expected = interpret(graph, here);
    CAPTURE(trial, here[0].strides(), here[1].strides());
    CHECK(difference(there[0], here[0]) == none);
    for (std::size_t each = 0; each < 3; ++each)
      CHECK(difference(actual[each], expected[each]) == none);
  }
}

TEST_CASE("scatters with many repeats keep the CPU's order", "[gpu]") {
  const DType dtype = GENERATE(f32, i8);
  const Value values = input("values", dtype, 2), at = input("at", i16, 1),
              x = input("x", dtype, 2);
  const Graph graph({values, at, x}, {scatter_add(x, {at}, values), scatter(x, {at}, values)});
  Lab lab;
  const Function function = on_gpu(graph);
  Random random(1);
  for (const std::int64_t count : {0, 1, 256, 257, 2500}) {
    const Tensor places = evaluate(constant(random_tensor(random, i16, {count})) % 40 - 20);
    check_exact(
        graph, function,
        {random_tensor(random, dtype, {count, 3}), places, random_tensor(random, dtype, {20, 3})});
  }
}

TEST_CASE("a batch of products may be longer than a grid's short axes", "[gpu]") {
  const Value a = input("a", f32, 3);
  const Value counts = reshape(astype(arange(70'000) % 100, f32), {-1, 1, 1});
  const Graph graph({a}, {matmul(a, transpose(a))});
  Lab lab;
  check_exact(graph, on_gpu(graph), {evaluate(counts + array({0.0F, 1.0F}))});
}

TEST_CASE("random arrays have the CPU's bits", "[gpu]") {
  const auto sampler = [](const Device& device) {
    RandomStream random(5);
    const auto step = [&](const Values&, const Values&) {
      return Scanned{{}, {random.uniform({9}, f32)}};
    };
    return kiln::compile(
        {},
        {random.uniform({3, 333}, f32), random.uniform({777}, f64), random.bernoulli({500}, 0.3),
         scan({.steps = 3}, step).outputs[0], random.normal({500}, f32)},
        {.device = device});
  };
  Lab lab;
  const Function here = sampler(Device::cpu()), there = sampler(test_gpu());
  for (int call = 0; call < 2; ++call) {
    const Tensors expected = here(), actual = there();
    for (int each = 0; each < 4; ++each) CHECK(difference(actual[each], expected[each]) == none);
    CHECK(deviation(actual[4], expected[4], 1e-5) == none);
  }
}

TEST_CASE("a custom op brings a kernel for the GPU", "[gpu]") {
  CustomOp outer{.name = "outer",
                 .source = "unused",
                 .cuda_source = R"(
    extern "C" __global__ void outer(void* const* data, const long* const* shapes) {
      const long i = blockIdx.x * BLOCK + threadIdx.x, columns = shapes[1][0];
      if (i >= shapes[2][0] * shapes[2][1]) return;
      ((int*)data[2])[i] += ((int*)data[0])[i / columns] * ((short*)data[1])[i % columns];
    })",
                 .cuda_flags = {"-DBLOCK=256L"}};
  const Value a = input("a", i32, 1), b = input("b", i16, 1);
  const auto product = [&] {
    const Value backwards = slice(b, {Range{.step = -1}});
    return on_gpu({{a, b}, {custom(outer, {a, backwards}, i32, {dim(a, 0), dim(b, 0)})}});
  };
  Lab lab;
  CHECK(elements<int>(product()(vector_of({1, 10}), vector_of<short>({1, 2, 3}))[0]) ==
        std::vector{3, 2, 1, 30, 20, 10});
  outer.cuda_source.clear();
  CHECK_THROWS_WITH(product(), Contains("'outer' has no cuda_source"));
}

TEST_CASE("custom ops whose code is the same have variables of their own", "[gpu]") {
  const std::string text = R"(
    __device__ float kept;
    extern "C" __global__ void put(void* const* data, const long* const*) {
      if (threadIdx.x == 0) *(float*)data[1] = kept = *(float*)data[0];
    }
    extern "C" __global__ void get(void* const* data, const long* const*) {
      if (threadIdx.x == 0) *(float*)data[1] = kept;
    })";
  const CustomOp put{.name = "put", .source = "unused", .cuda_source = text};
  const CustomOp get{.name = "get", .source = "unused", .cuda_source = text + "// Another op."};
  const Value x = input("x", f32, 1);
  const Value got = custom(get, {custom(put, {x}, f32, {dim(x, 0)})}, f32, {dim(x, 0)});
  const Lab lab;
  CHECK(elements<float>(on_gpu({{x}, {got}})(vector_of({7.0f}))[0]) == std::vector{0.0f});
}

TEST_CASE("every kind of kernel compiles for three architectures, with no GPU") {
  if (skip_without("nvcc")) return;
  const Value x = input("x", f32, 2), at = input("at", i32, 1), values = input("values", f32, 1);
  const Value product = sparse_matmul({values, at, at}, gather(x, {at}));
  const Value cost = sum(round(sigmoid(product)) * product * arange(dim(x, 1)), {.dtype = f32});
  const Values inputs{x, at, values}, outputs = gradients(cost, {x, values});
  Lab lab;
  CHECK_NOTHROW(check_cubins(inputs, outputs, {}, 1));
  CHECK(lab.stat("compiles") == 3 * std::ssize(cuda_requests(inputs, outputs, "sm_90")));

  const Values fused{sum(round(sigmoid(x + x)))};
  for (const Result& result :
       Client().compile_all(cuda_requests({x}, fused, "sm_80", {.cuda_compiler = "nvcc"}))) {
    REQUIRE(result.error().empty());
    const std::string cubin(reinterpret_cast<const char*>(result.bytes().data()),
                            result.bytes().size());
    CHECK_THAT(cubin, StartsWith("\177ELF") && Contains("sm_80") && Contains("kiln_"));
  }
  CHECK_THROWS_WITH(cuda_requests({x}, fused, "90"), Contains("such as sm_90"));
}

/// Each kernel's instructions, by the name of their section.
std::map<std::string, std::string> machine_code_of(const Result& cubin) {
  toolchain::elf::File file(
      {reinterpret_cast<const char*>(cubin.bytes().data()), cubin.bytes().size()});
  std::map<std::string, std::string> code;
  for (const toolchain::elf::Section& section : file.sections()) {
    if (section.name.starts_with(".text.kiln_")) code.emplace(section.name, section.bytes);
  }
  return code;
}

TEST_CASE("a function's cubins are built together, with the instructions that each has alone") {
  if (skip_without("nvcc")) return;
  const std::string compiler = GENERATE("nvrtc", "nvcc");
  const Value x = input("x", f32, 2), at = input("at", i32, 1);
  const Value cost = sum(round(sigmoid(gather(x, {at}))) * tanh(x));
  std::vector<Request> requests =
      cuda_requests({x, at}, {cost, grad(cost, x)}, "sm_90", {.cuda_compiler = compiler});
  const Lab lab({{"jobs", "1"}});
  const std::vector<Result> together = Client().compile_all(requests);
  CHECK(lab.stat("compiles") == std::ssize(requests));

  for (Request& request : requests) request.source += "// Not combinable.\n";
  std::map<std::string, std::string> alone;
  for (const Result& result : Client().compile_all(requests)) alone.merge(machine_code_of(result));
  REQUIRE(alone.size() == requests.size());
  for (const Result& result : together) CHECK((machine_code_of(result) == alone));
}

TEST_CASE("a GPU asks for the very cubins that a machine without one can cache for it") {
  if (skip_without("nvcc")) return;
  Lab lab;
  // What the example compiles first.
  const Value x = input("x", f32, 2), best = argmax(matmul(x, constant(Tensor(f32, {20, 4}))));
  const auto count = std::ssize(Client().compile_all(cuda_requests({x}, {best}, "sm_75")));

  // Under the driver's name, the emulator is asked for its architecture, and then refuses a cubin.
  must("ln -s $BUILD_DIR/libexec/kiln/emulated-gpu.so libcuda.so.1");
  const Ran ran =
      run("$(ldd " + example("mlp") + " | grep -o '/.*/ld-[^ ]*') --library-path $PWD " +
          example("mlp") + " --device cuda");
  CHECK_THAT(ran.err, Contains("(CUDA error 200). This GPU needs code for sm_75"));
  CHECK(lab.stat("compiles") == count);
  CHECK(lab.stat("hits") == count);
}

TEST_CASE("the toolkit's stub exports what Kiln calls, and is not taken for a driver") {
  if (skip_without("nvcc")) return;
  Lab lab;
  const Ran found =
      run("ln -s $(ls ${CUDA_HOME:-/usr/local/cuda}/lib64/stubs/libcuda.so) libcuda.so.1 && test "
          "-e libcuda.so.1");
  if (found.status != 0) return skip("the toolkit has no stub of the driver");
  CHECK_THAT(run("LD_LIBRARY_PATH=$PWD " + example("mlp") + " --device cuda").err,
             Contains("is the toolkit's stub"));
}

}  // namespace
}  // namespace kiln::test
