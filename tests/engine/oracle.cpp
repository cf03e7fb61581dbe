#include "oracle.hpp"

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <iomanip>
#include <limits>
#include <numeric>
#include <sstream>
#include <stdexcept>

#include "engine/interpreter/interpreter.hpp"
#include "engine/rewrite/pipeline.hpp"
#include "engine/rewrite/rewrite.hpp"
#include "engine/tensor/layout.hpp"
#include "tests/support/shell.hpp"

namespace kiln::test {

using namespace engine;

namespace {

// A refused rewrite fails whichever test caused it.
[[maybe_unused]] const RefusalHandler default_handler =
    set_refusal_handler([](const std::string& message) { throw std::logic_error(message); });

// Read now, since a Lab hides Kiln's variables.
const bool is_long_run = std::getenv("KILN_LONG_TESTS") != nullptr;

Number number_at(const Tensor& tensor, std::int64_t index) {
  return load(element_at(tensor, tensor.shape(), index), tensor.dtype());
}

Number random_number(Random& random, DType dtype) {
  if (dtype == boolean) return Integer{random() % 2};
  if (is_complex(dtype)) {
    const double x = std::get<double>(random_number(random, f64));
    return Complex(x, std::get<double>(random_number(random, f64)));
  }
  const bool is_small = random() % 4 != 0;
  if (!is_real(dtype)) return is_small ? Integer{random() % 25} - 8 : Integer{random()};
  const double small = std::uniform_real_distribution(-4.0, 4.0)(random);
  return is_small ? small : std::ldexp(small, static_cast<int>(random() % 100) - 30);
}

template <class T>
std::vector<Number> edges_of(T) {
  using Limits = std::numeric_limits<T>;
  std::vector<Number> edges;
  if constexpr (is_complex(dtype_of<T>)) {
    const std::vector<Number> parts = edges_of(typename T::value_type{});
    for (std::size_t each = 0; each < parts.size(); ++each) {
      edges.emplace_back(
          Complex(std::get<double>(parts[each]), std::get<double>(parts[each * 5 % parts.size()])));
    }
  } else if constexpr (is_half(dtype_of<T>)) {
    // Zero, the ends of the subnormals of both types, their largest numbers, infinities and NaNs.
    for (const int bits : {0, 1, 0x7F, 0x80, 0x3FF, 0x400, 0x3C00, 0x3F80, 0x7BFF, 0x7C00, 0x7E00,
                           0x7F7F, 0x7F80, 0x7FC0}) {
      for (const int sign : {0, 0x8000})
        edges.emplace_back(double{std::bit_cast<T>(std::uint16_t(bits | sign))});
    }
  } else if constexpr (std::floating_point<T>) {
    edges.emplace_back(double{Limits::quiet_NaN()});
    for (const double size : std::initializer_list<double>{0,
                                                           Limits::denorm_min(),
                                                           Limits::min(),
                                                           0.1,
                                                           std::nextafter(T{0.5}, T{0}),
                                                           0.5,
                                                           1,
                                                           1.5,
                                                           2,
                                                           2.5,
                                                           100,
                                                           127.5,
                                                           256,
                                                           800,
                                                           1 / Limits::epsilon() + 1,
                                                           0x1p31,
                                                           0x1p32,
                                                           0x1p63,
                                                           0x1p64,
                                                           Limits::max(),
                                                           Limits::infinity()}) {
      edges.insert(edges.end(), {size, -size});
    }
  } else {
    const Integer width = 8 * sizeof(T);
    const Integer lowest{Limits::min()};
    const Integer highest{Limits::max()};
    edges = {Integer{-2}, Integer{-1}, Integer{0}, Integer{1}, Integer{2},  Integer{3}, width - 1,
             width,       width + 1,   lowest,     lowest + 1, highest - 1, highest};
  }
  return edges;
}

bool is_close(Number actual, Number expected, DType dtype, int ulps) {
  if (is_complex(dtype)) {
    const Complex a = std::get<Complex>(actual), b = std::get<Complex>(expected);
    return is_close(a.real(), b.real(), part_type(dtype), ulps) &&
           is_close(a.imag(), b.imag(), part_type(dtype), ulps);
  }
  if (!is_real(dtype)) return actual == expected;
  const double a = std::get<double>(actual);
  const double b = std::get<double>(expected);
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) && std::isnan(b);
  if (ulps == 0 || std::isinf(b)) return a == b && std::signbit(a) == std::signbit(b);
  const double epsilon = dtype == f32 ? 0x1p-23 : 0x1p-52;
  const double smallest_normal = dtype == f32 ? 0x1p-126 : 0x1p-1022;
  return std::abs(a - b) <= ulps * epsilon * std::abs(b) + smallest_normal;
}

std::string describe(Number number) {
  std::ostringstream text;
  text << std::setprecision(20);
  std::visit(Overloaded{[&](Integer it) { text << static_cast<long double>(it); },
                        [&](auto it) { text << it; }},
             number);
  return text.str();
}

std::string first_difference(const Tensor& ours, const Tensor& theirs,
                             const std::function<bool(Number, Number)>& agree) {
  const Tensor actual = ours.to(Device::cpu()), expected = theirs.to(Device::cpu());
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return to_string(actual.dtype()) + to_string(actual.shape()) + " instead of " +
           to_string(expected.dtype()) + to_string(expected.shape());
  }
  for (std::int64_t index = 0; index < actual.size(); ++index) {
    const Number found = number_at(actual, index);
    const Number wanted = number_at(expected, index);
    if (!agree(found, wanted)) {
      return "element " + std::to_string(index) + " is " + describe(found) + " instead of " +
             describe(wanted);
    }
  }
  return none;
}

}  // namespace

Device test_device() {
  const char* name = std::getenv("TEST_DEVICE");
  return Device::named(name != nullptr ? name : "cpu");
}

Function CompileForTest::operator()(const std::vector<Value>& inputs,
                                    const std::vector<Value>& outputs,
                                    CompileOptions options) const {
  if (!options.device.gpu()) options.device = test_device();
  Function function = kiln::compile(inputs, outputs, options);
  if (options.device.gpu() && options.device.gpu()->is_emulated()) {
    static const bool has_toolkit = run("command -v nvcc").status == 0;
    if (has_toolkit) check_cubins(inputs, outputs, options, is_long_run ? 1 : 24);
  }
  return function;
}

void check_cubins(const std::vector<Value>& inputs, const std::vector<Value>& outputs,
                  const CompileOptions& options, unsigned share) {
  std::vector<Request> sample;
  for (const std::string arch : {"sm_75", "sm_90", "sm_120"}) {
    for (const Request& request : cuda_requests(inputs, outputs, arch, options)) {
      if (std::hash<std::string>()(arch + request.source) % share == 0) sample.push_back(request);
    }
  }
  for (const Result& result : Client().compile_all(sample)) {
    if (!result) throw std::logic_error(result.error());
  }
}

std::string example(const std::string& name) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / "../examples" / name;
}

std::string example_command(const std::string& name) {
  return "TSAN_OPTIONS=$TSAN_OPTIONS:detect_deadlocks=0 " + example(name);
}

std::vector<double> losses_in(const std::string& output) {
  std::vector<double> losses;
  std::istringstream lines(output);
  for (std::string line; std::getline(lines, line);) {
    double loss = 0;
    if (std::sscanf(line.c_str(), "step %*d loss %lf", &loss) == 1) losses.push_back(loss);
  }
  return losses;
}

Tensor random_tensor(Random& random, DType dtype, const Shape& shape) {
  Tensor tensor(dtype, shape);
  for (std::int64_t index = 0; index < tensor.size(); ++index) {
    store(random_number(random, dtype), element_at(tensor, shape, index), dtype);
  }
  return tensor;
}

Tensor random_strided_tensor(Random& random, DType dtype, const Shape& shape) {
  std::vector<std::size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);

  Strides strides(shape.size());
  std::int64_t span = 1;
  std::int64_t offset = 0;
  for (const std::size_t axis : order) {
    const std::int64_t step = std::array{1, 1, 1, 1, 2, -1, -3, 0}[random() % 8];
    const std::int64_t extent = std::max<std::int64_t>(shape[axis], 1);
    strides[axis] = step * span;
    if (step < 0) offset -= strides[axis] * (extent - 1);
    if (step != 0) span *= std::abs(step) * extent;
  }
  return view(random_tensor(random, dtype, {span}), shape, strides, offset);
}

Tensor edge_values(DType dtype) {
  const std::vector<Number> edges = visit_dtype(dtype, [](auto zero) { return edges_of(zero); });
  Tensor tensor(dtype, {std::ssize(edges)});
  for (std::int64_t index = 0; index < tensor.size(); ++index) {
    store(edges[index], element_at(tensor, tensor.shape(), index), dtype);
  }
  return tensor;
}

Tensor view(const Tensor& tensor, Shape shape, Strides strides, std::int64_t offset) {
  std::byte* first = static_cast<std::byte*>(tensor.data()) + offset * size_of(tensor.dtype());
  return Tensor::wrap(tensor.dtype(), first, std::move(shape), std::move(strides),
                      std::make_shared<Tensor>(tensor));
}

std::string difference(const Tensor& actual, const Tensor& expected, int ulps) {
  return first_difference(actual, expected, [&](Number found, Number wanted) {
    return is_close(found, wanted, actual.dtype(), ulps);
  });
}

Tensor evaluate(const Value& value) { return interpret({{}, {value}}, {}).front(); }

std::string kernels_of(const std::vector<Value>& inputs, const std::vector<Value>& outputs) {
  const Graph graph = optimized({inputs, outputs});
  std::vector<std::string> names;
  for (const Node* node : graph.nodes()) {
    const bool is_free = node->operands().empty() || node->as<Dim>() || node->as<View>() ||
                         node->as<Reshape>() || node->as<If>() ||
                         (node->as<Map>() && node->type().is_uniform());
    if (!is_free) names.push_back(node->name());
  }
  return join(names, " ");
}

int kernel_count(const std::vector<Value>& inputs, const std::vector<Value>& outputs) {
  const std::string names = kernels_of(inputs, outputs);
  return names.empty() ? 0 : 1 + static_cast<int>(std::ranges::count(names, ' '));
}

Tensor random_reals(Random& random, const Shape& shape, double low, double high, DType dtype) {
  Tensor tensor(dtype, shape);
  for (std::int64_t index = 0; index < tensor.size(); ++index) {
    std::uniform_real_distribution part(low, high);
    const double x = part(random);
    store(Complex(x, is_complex(dtype) ? part(random) : 0), element_at(tensor, shape, index),
          dtype);
  }
  return tensor;
}

std::string deviation(const Tensor& actual, const Tensor& expected, double tolerance) {
  return first_difference(actual, expected, [&](Number found, Number wanted) {
    if (is_close(found, wanted, actual.dtype(), 0)) return true;
    if (!is_inexact(actual.dtype())) return false;
    const auto a = std::get<Complex>(narrow(found, c128)),
               b = std::get<Complex>(narrow(wanted, c128));
    return std::isfinite(std::abs(b)) && std::abs(a - b) <= tolerance * (1 + std::abs(b));
  });
}

std::vector<double> numbers(const Tensor& tensor) {
  if (tensor.device().gpu()) return numbers(tensor.to(Device::cpu()));
  std::vector<double> all;
  for (std::int64_t index = 0; index < tensor.size(); ++index) {
    all.push_back(std::get<double>(narrow(number_at(tensor, index), f64)));
  }
  return all;
}

unsigned seed_count(unsigned quick) {
  return is_long_run && !test_device().gpu() ? 20 * quick : quick;
}

}  // namespace kiln::test
