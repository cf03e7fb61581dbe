// Test data, and the comparison of compiled functions with the interpreter.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <random>
#include <string>
#include <vector>

#include <kiln/engine.hpp>

namespace kiln::test {

using Random = std::mt19937_64;

/// The one that TEST_DEVICE names, or else the CPU. Tests that are tagged [devices] hold on each.
Device test_device();

/// kiln::compile, for the test device. On the emulator it also has NVRTC build a sample of the
/// kernels for three architectures, or all of them in a long run. An object hides the function.
inline constexpr struct CompileForTest {
  Function operator()(const std::vector<Value>& inputs, const std::vector<Value>& outputs,
                      CompileOptions options = {}) const;
} compile;

/// Requires that NVRTC builds one in `share` of a function's kernels for each of those three.
void check_cubins(const std::vector<Value>& inputs, const std::vector<Value>& outputs,
                  const CompileOptions& options, unsigned share);

/// The path of an example program, wherever the build has been moved.
std::string example(const std::string& name);
/// A command that runs it. TSan's search for deadlocks is off, since it aborts when a thread holds
/// 64 locks, and a call holds one for each parameter.
std::string example_command(const std::string& name);
/// The losses in an example's `step N loss X` lines.
std::vector<double> losses_in(const std::string& output);

template <class T>
Tensor vector_of(std::initializer_list<T> elements) {
  Tensor tensor(dtype_of<T>, {std::ssize(elements)});
  std::copy(elements.begin(), elements.end(), tensor.data<T>());
  return tensor;
}

template <class T>
Value array(std::initializer_list<T> values) {
  return constant(vector_of(values));
}

/// The elements of a dense tensor.
template <class T>
std::vector<T> elements(const Tensor& tensor) {
  const Tensor here = tensor.to(Device::cpu());
  return {here.data<T>(), here.data<T>() + here.size()};
}

/// A mix of small numbers, where ops are well behaved, and numbers from the type's whole range.
Tensor random_tensor(Random& random, DType dtype, const Shape& shape);

/// The same, with its axes in a random order in memory, and some reversed, gapped or repeating.
Tensor random_strided_tensor(Random& random, DType dtype, const Shape& shape);

/// A vector of the values where ops go wrong: limits, zeros, ties, infinities and NaN.
Tensor edge_values(DType dtype);

/// A view of the memory of `tensor`, starting `offset` elements in.
Tensor view(const Tensor& tensor, Shape shape, Strides strides, std::int64_t offset = 0);

inline constexpr const char* none = "no difference";

/// Describes the first difference, or returns `none`. Reals may be `ulps` units in the last place
/// apart. With none allowed, even the signs of zeros must agree.
std::string difference(const Tensor& actual, const Tensor& expected, int ulps = 0);

/// What the interpreter makes of a value that needs no inputs.
Tensor evaluate(const Value& value);

/// The nodes that touch elements after rewriting, in order: "matmul add_tanh". Those on single
/// elements are left out.
std::string kernels_of(const std::vector<Value>& inputs, const std::vector<Value>& outputs);
/// The number of those nodes.
int kernel_count(const std::vector<Value>& inputs, const std::vector<Value>& outputs);

/// Reals from `low` to `high`, where ops are smooth and sums lose little.
Tensor random_reals(Random& random, const Shape& shape, double low = -1, double high = 1,
                    DType dtype = f64);

/// Like difference(), but reals may be `tolerance` times (1 + their size) apart.
std::string deviation(const Tensor& actual, const Tensor& expected, double tolerance);

/// Every value as a vector of doubles, in row-major order.
std::vector<double> numbers(const Tensor& tensor);

/// `quick`, or on the CPU 20 times that if KILN_LONG_TESTS is set when the process starts.
unsigned seed_count(unsigned quick);

}  // namespace kiln::test
