// From a graph to a cubin that no cache holds, beside `nvcc -cubin` on the same text. Needs no GPU.
//
// Kiln's time has all of a miss in it: generating the text, the daemon, a resident NVRTC, tracing
// that, and storing the result. Each sample's text ends in a variable of its own.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include <kiln/engine.hpp>

#include "base/machine.hpp"
#include "base/process.hpp"
#include "figure.hpp"
#include "timing.hpp"
#include "toolchain/cmdline/compiler.hpp"

namespace {

using namespace kiln;

constexpr int samples = 15;
constexpr double target = 8;
constexpr const char* arch = "sm_90";
constexpr const char* nvcc_command = "nvcc -cubin -std=c++17 --fmad=false -arch=sm_90";

void make_new(Request& request) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  request.source = detail::combinable(
      request.source + "__device__ long long sample = " + std::to_string(now.count()) + ";\n");
}

void require_compiled(const Result& result) {
  if (result.bytes().empty() || result.origin() != Origin::compiled)
    throw Error("the kernel was not compiled and stored: " + result.reason());
}

void run_fresh_nvrtc(const Request& request, const std::string& file) {
  static const std::string runner = "'" + find_own_program("libexec/kiln/kiln-run") +
                                    "' --nvrtc '" + toolchain::Compiler::find("nvrtc", {}).path +
                                    "'";
  std::string words = "exec " + runner + " -arch=" + arch;
  for (const std::string& flag : request.flags) words += " '" + flag + "'";
  words += " '" + file + "' -o '" + file + ".cubin'";
  if (std::system(words.c_str()) != 0) throw Error("NVRTC failed");
}

void compare(const std::string& name, const std::function<Request()>& make_request) {
  const Client client;
  const std::string file =
      std::filesystem::temp_directory_path() / ("kiln-bench-" + std::to_string(getpid()) + ".cu");
  Request request;
  const auto through_kiln = [&] {
    request = make_request();
    make_new(request);
    require_compiled(client.compile(request));
  };
  const std::string command = nvcc_command + (" '" + file) + "' -o '" + file + ".cubin'";
  const auto through_nvcc = [&] {
    std::ofstream(file) << request.source;
    if (std::system(command.c_str()) != 0) throw Error("nvcc failed");
  };
  const auto through_nvrtc = [&] { run_fresh_nvrtc(request, file); };
  const auto times = bench::race(samples, 1, {through_kiln, through_nvcc, through_nvrtc});
  bench::print(
      {.kiln = {name, times[0]}, .against = {"`nvcc -cubin`", times[1]}, .at_least = target});
  bench::print({.kiln = {name + ", beside NVRTC", times[0]},
                .against = {"a fresh NVRTC, untraced", times[2]},
                .at_least = 1});
  std::filesystem::remove(file);
  std::filesystem::remove(file + ".cubin");
}

void compare(const char* expression, const std::vector<Value>& inputs, const Value& output) {
  // The first request only copies results.
  compare(std::string("cold cubin of `") + expression + '`',
          [&] { return cuda_requests(inputs, {output}, arch).at(1); });
}

/// From the third sample on, the resident has the header precompiled.
void compare_with_cub() {
  const auto nvcc = std::filesystem::canonical(toolchain::Compiler::find("nvcc", {}).path);
  const std::string headers = nvcc.parent_path().parent_path() / "include";
  compare("cold cubin of a sum with CUB", [&] {
    return Request{.source = R"(#include <cub/block/block_reduce.cuh>
extern "C" __global__ void sum(float* x) {
  using Reduce = cub::BlockReduce<float, 128>;
  __shared__ Reduce::TempStorage storage;
  x[0] = Reduce(storage).Sum(x[threadIdx.x]);
}
)",
                   .flags = {"-I" + headers, "-I" + headers + "/cccl"},
                   .compiler = "nvrtc",
                   .arch = arch};
  });
}

/// All the kernels of a small classifier's training step. nvcc has as many processors as Kiln.
void compare_model() {
  const Value x = input("x", f32, 2), labels = input("labels", i32, 1);
  const std::vector<Parameter> weights{
      parameter(Tensor(f32, {20, 32})), parameter(Tensor(f32, {32})),
      parameter(Tensor(f32, {32, 4})), parameter(Tensor(f32, {4}))};
  const Value hidden = tanh(matmul(x, weights[0]) + weights[1]);
  const Value loss = nn::cross_entropy(matmul(hidden, weights[2]) + weights[3], labels);
  CompileOptions options;
  for (const Parameter& it : weights) options.updates.push_back({it, it - 0.1f * grad(loss, it)});

  const Client client;
  const std::string folder =
      std::filesystem::temp_directory_path() / ("kiln-bench-" + std::to_string(getpid()));
  std::filesystem::create_directory(folder);
  std::vector<Request> requests;
  const auto build_with = [&](const char* compiler) {
    options.cuda_compiler = compiler;
    requests = cuda_requests({x, labels}, {loss}, arch, options);
    for (Request& request : requests) make_new(request);
    for (const Result& result : client.compile_all(requests)) require_compiled(result);
  };
  const std::string command = "cd '" + folder + "' && ls *.cu | xargs -n 1 -P " +
                              std::to_string(Allocation::own().processors) + ' ' + nvcc_command;
  const auto through_nvcc = [&] {
    for (size_t i = 0; i < requests.size(); ++i)
      std::ofstream(folder + '/' + std::to_string(i) + ".cu") << requests[i].source;
    if (std::system(command.c_str()) != 0) throw Error("nvcc failed");
  };
  const auto times = bench::race(
      samples, 1, {[&] { build_with("nvrtc"); }, through_nvcc, [&] { build_with("nvcc"); }});
  const std::string name = "cold cubins of an MLP's step, all " + std::to_string(requests.size());
  bench::print({.kiln = {name, times[0]},
                .against = {"`nvcc -cubin` of each", times[1]},
                .at_least = target});
  bench::print({.kiln = {name + ", beside batches", times[0]},
                .against = {"Kiln with nvcc, several to a run", times[2]},
                .at_least = 1});
  std::filesystem::remove_all(folder);
}

}  // namespace

int main() try {
  if (std::system("command -v nvcc >/dev/null") != 0) {
    std::fputs("Cold cubins are not timed, since nvcc is not installed.\n", stderr);
    return 0;
  }
  const Value a = input("a", f32, 2), b = input("b", f32, 2), c = input("c", f32, 2);
  compare("a-0.1*b", {a, b}, a - 0.1 * b);
  compare("a-b+sqrt(c)", {a, b, c}, a - b + sqrt(c));
  compare("round(sigmoid(a+b))", {a, b}, round(sigmoid(a + b)));
  compare("sum(a)", {a}, sum(a));
  compare_with_cub();
  compare_model();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench-cubins: %s\n", error.what());
  return 1;
}
