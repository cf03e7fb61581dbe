// Operations that combine the elements along some axes. A negative axis counts from the end.
#pragma once

#include <optional>
#include <vector>

#include <kiln/export.h>
#include <kiln/value.hpp>

namespace kiln {

struct ReduceOptions {
  /// None means all.
  std::vector<int> axes{};
  /// Whether they stay, as broadcast axes.
  bool keep_axes = false;
  /// The result's type. The default is NumPy's: sum and prod widen booleans and integers to 64
  /// bits, and their mean is f64.
  std::optional<DType> dtype{};
  /// The type that each element is converted to and combined in. The default is the result's, but
  /// sum, prod and mean use f64 for f32.
  std::optional<DType> accumulator{};
};

KILN_EXPORT Value sum(const Operand& a, const ReduceOptions& options = {});
KILN_EXPORT Value prod(const Operand& a, const ReduceOptions& options = {});
KILN_EXPORT Value mean(const Operand& a, const ReduceOptions& options = {});
/// NaN if any element is. An empty axis fails the call. Ties share the gradient equally.
KILN_EXPORT Value min(const Operand& a, const ReduceOptions& options = {});
KILN_EXPORT Value max(const Operand& a, const ReduceOptions& options = {});
/// Whether any element, or every one, is not zero.
KILN_EXPORT Value any(const Operand& a, const ReduceOptions& options = {});
KILN_EXPORT Value all(const Operand& a, const ReduceOptions& options = {});

/// The position, as an i64, of the first NaN or else of the first greatest or least element.
KILN_EXPORT Value argmax(const Operand& a, int axis = -1);
KILN_EXPORT Value argmin(const Operand& a, int axis = -1);

// These shift the elements by their maximum, so no finite one overflows.

/// log(sum(exp(a)))
KILN_EXPORT Value logsumexp(const Operand& a, const ReduceOptions& options = {});
/// exp(a) / sum(exp(a))
KILN_EXPORT Value softmax(const Operand& a, int axis = -1);
KILN_EXPORT Value log_softmax(const Operand& a, int axis = -1);

}  // namespace kiln
