// Symbolic values: what a computation is written in. Operations on them are in <kiln/ops.hpp>.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <kiln/export.h>
#include <kiln/tensor.hpp>

namespace kiln {

namespace engine {
class Node;
}

/// What is known about an axis before the call.
enum class Axis : std::uint8_t {
  any,        ///< Any extent, which must equal that of the axes it is combined with.
  broadcast,  ///< Extent 1, which stretches to match the axes it is combined with.
};

/// An array that is not computed yet. Its dtype and axes are known; its extents come with each
/// call. Immutable, cheap to copy and thread-safe. It keeps alive everything it is computed from.
class KILN_EXPORT Value {
 public:
  /// A plain number. Like a Python number in NumPy, it takes the type of the array that it is
  /// combined with if that is of its kind or a higher one: `x * 0.5` is f32 when `x` is.
  template <Element T>
  Value(T number) : Value(literal(Tensor::scalar(number))) {}

  [[nodiscard]] DType dtype() const;
  [[nodiscard]] int rank() const;
  [[nodiscard]] const std::vector<Axis>& axes() const;

 private:
  friend class engine::Node;
  Value(std::shared_ptr<const engine::Node> node, int position);
  static Value literal(const Tensor& number);

  std::shared_ptr<const engine::Node> node_;
  int position_;
};

/// A place in the caller's source, which errors name. As a default argument it is that of the call.
struct Location {
  Location(const char* in_file = __builtin_FILE(), int at_line = __builtin_LINE())
      : file(in_file), line(at_line) {}

  const char* file;
  int line;
};

/// An operation's first operand. Pass a Value or a number: converting it notes the place of the
/// call, which an operator could learn in no other way.
struct Operand : Value {
  Operand(const Value& value, Location at = {}) : Value(value), location(at) {}
  template <Element T>
  Operand(T number, Location at = {}) : Value(number), location(at) {}

  Location location;
};

/// A value that keeps its elements from call to call, for every function that uses it. Its dtype
/// and shape never change. Copies share the elements.
class KILN_EXPORT Parameter : public Value {
 public:
  /// A copy of the elements as they are now, on the CPU.
  [[nodiscard]] Tensor get() const;
  /// Copies `tensor` in, from any device. Throws Error unless it has the parameter's dtype and
  /// shape.
  void set(const Tensor& tensor) const;

 private:
  friend Parameter parameter(const Tensor& initial, std::string name);
  explicit Parameter(const Value& value) : Value(value) {}
};

/// An argument of a function, with `rank` axes of any extent. The name is for error messages.
[[nodiscard]] KILN_EXPORT Value input(std::string name, DType dtype, int rank);
/// The same, axis by axis: `{Axis::any, Axis::broadcast}` is a column.
[[nodiscard]] KILN_EXPORT Value input(std::string name, DType dtype, std::vector<Axis> axes);

/// A copy of `tensor` as it is now. Its axes of extent 1 broadcast.
[[nodiscard]] KILN_EXPORT Value constant(const Tensor& tensor);

/// A parameter that starts as a copy of `initial`. Its axes of extent 1 broadcast.
[[nodiscard]] KILN_EXPORT Parameter parameter(const Tensor& initial, std::string name = "");

}  // namespace kiln
