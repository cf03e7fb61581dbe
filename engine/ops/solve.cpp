// Factorisations and linear systems. Each is a scan over the columns or the rows, so it runs on any
// device and in any type. Each has a rule for its gradient, since that of the scan would keep a
// copy of the matrix for every step.
#include <algorithm>
#include <utility>

#include <kiln/arrange.hpp>
#include <kiln/control.hpp>
#include <kiln/linear.hpp>
#include <kiln/ops.hpp>
#include <kiln/reduce.hpp>

#include "engine/graph/inference.hpp"
#include "engine/ops/axes.hpp"
#include "engine/ops/elementwise.hpp"

namespace kiln {

using namespace engine;

namespace {

using Arguments = std::span<const Value>;

/// The subscripts of some rows and columns in each matrix of a batch.
Subscripts block_of(const Value& matrices, const Range& rows, const Range& columns) {
  Subscripts subscripts(matrices.rank() - 2, Range{});
  subscripts.insert(subscripts.end(), {rows, columns});
  return subscripts;
}

Value block(const Value& matrices, const Range& rows, const Range& columns) {
  return slice(matrices, block_of(matrices, rows, columns));
}

Range only(const Value& position) { return {position, position + 1}; }

Value adjoint(const Value& matrices) { return conj(transpose(matrices)); }

/// A scan with a step for each row of `a`. `step` gets the row's number and the states.
Scanned for_each_row(const Value& a, const Values& states, bool reverse, const auto& step) {
  return scan({.sequences = {arange(dim(a, -1))}, .states = states, .reverse = reverse},
              [&](const Values& row, const Values& now) { return step(row[0], now); });
}

Value factor(const Value& a) {
  const auto add_column = [&](const Value& j, const Values& states) {
    const Value& lower = states[0];
    const Range rest{j}, done{.stop = j};
    const Value column = block(a, rest, only(j)) -
                         matmul(block(lower, rest, done), adjoint(block(lower, only(j), done)));
    const Value diagonal = sqrt(real(block(column, only(0), {})));
    return Scanned{{set_slice(lower, block_of(a, rest, only(j)), column / diagonal)}};
  };
  return for_each_row(a, {zeros_like(a)}, false, add_column).states[0];
}

Value substitute(const Value& a, const Value& b, bool is_lower) {
  const auto add_row = [&](const Value& j, const Values& states) {
    const Value& x = states[0];
    const Range done = is_lower ? Range{.stop = j} : Range{j + 1};
    const Value row = block(b, only(j), {}) - matmul(block(a, only(j), done), block(x, done, {}));
    return Scanned{{set_slice(x, block_of(x, only(j), {}), row / block(a, only(j), only(j)))}};
  };
  return for_each_row(a, {zeros_like(b)}, !is_lower, add_row).states[0];
}

/// Gaussian elimination of `a` with `b` beside it. The rows stay where they are, and are put in the
/// order of their pivots at the end.
Value eliminate(const Value& a, const Value& b) {
  const int rows = a.rank() - 2;
  const Value size = dim(a, -1), row_numbers = positions_along(size, rows, a.rank());
  const auto clear_column = [&](const Value& j, const Values& states) {
    const Value &both = states[0], &is_used = states[1], &pivots = states[2];
    const Value column = with_new_axis(without_axis(block(both, {}, only(j)), rows + 1), rows + 1);
    const Value pivot = with_new_axis(argmax(where(is_used, -1, abs(column)), rows), rows);
    const Value pivot_row = take_along_axis(block(both, {}, {j}), pivot, rows);
    const Value stays = is_used | (row_numbers == pivot);
    const Value change = where(stays, 0, -column / block(pivot_row, {}, only(0)) * pivot_row);
    return Scanned{{add_slice(both, block_of(both, {}, {j}), change), stays,
                    set_slice(pivots, block_of(pivots, only(j), {}), pivot)}};
  };
  Extents one_column = dims(a);
  one_column.back() = 1;
  // As an output of the scan, the pivots would need a step even for a matrix with no rows.
  const Values start{concatenate({a, b}, -1), zeros(one_column, boolean), zeros(one_column, i64)};
  const Values done = for_each_row(a, start, false, clear_column).states;
  const Value ordered = take_along_axis(done[0], done[2], rows);
  return substitute(block(ordered, {}, {.stop = size}), block(ordered, {}, {size}), false);
}

/// Murray (2016), with a conjugate on each side for the engine's convention.
Gradients cholesky_gradient(const Value& g, const Value& lower, Arguments) {
  const Value inner = matmul(adjoint(lower), conj(g)), upper = adjoint(lower);
  const Value halved = 0.5 * (tril(inner) + tril(inner, -1));
  const Value whole =
      solve_triangular(upper, adjoint(solve_triangular(upper, halved, false)), false);
  return {conj(0.5 * (whole + adjoint(whole)))};
}

Gradients solve_gradient(const Value& g, const Value& x, Arguments arguments) {
  const Value for_b = solve(transpose(arguments[0]), g);
  return {-matmul(for_b, transpose(x)), for_b};
}

template <bool IsLower>
Gradients substitution_gradient(const Value& g, const Value& x, Arguments arguments) {
  const Value for_b = solve_triangular(transpose(arguments[0]), g, !IsLower);
  return {(IsLower ? tril : triu)(-matmul(for_b, transpose(x)), 0), for_b};
}

Value with_gradient(OwnGradient::Rule rule, const Value& value, const Values& arguments) {
  Value like_last = with_axes(value, arguments.back().axes());
  for (int axis = 0; axis < value.rank(); ++axis) {
    like_last = with_extent(like_last, axis, dim(arguments.back(), axis));
  }
  return make(OwnGradient{rule}, joined({{like_last}, arguments}));
}

DType solution_type(const Values& operands) {
  const DType dtype = common_type(operands);
  return is_inexact(dtype) ? dtype : f64;
}

/// `a` in the type that a result of `dtype` is computed in.
Value as_square(const Value& a, DType dtype) {
  const Shape shape = a.shape();
  const bool is_known =
      a.rank() >= 2 && shape.back() != any_extent && shape.end()[-2] != any_extent;
  if (a.rank() < 2 || (is_known && shape.back() != shape.end()[-2])) {
    refuse("the matrix must be square, and is " + type_text(a));
  }
  return with_extent(converted(a, promote(dtype, f32)), a.rank() - 2, dim(a, -1),
                     "the matrix must be square");
}

/// Gives `a` and `b` one dtype and one batch, and `b` a column if it is a vector, for `method`.
Value solved(const Value& a, const Value& b, OwnGradient::Rule rule, const auto& method) {
  if (b.rank() == 0) refuse("the right side is a scalar");
  if (b.rank() == 1) {
    const Value x = solved(a, with_new_axis(b, 1), rule, method);
    return without_axis(x, x.rank() - 1);
  }
  const DType dtype = solution_type({a, b});
  const Value square = as_square(a, dtype);
  const Value sides = with_extent(converted(b, square.dtype()), b.rank() - 2, dim(square, -1),
                                  "the right side needs a row for each row of the matrix");
  const Extents extents = dims(matmul(square, sides));
  Extents square_extents = extents;
  square_extents.back() = dim(square, -1);
  const Values arguments{broadcast_to(square, square_extents), broadcast_to(sides, extents)};
  return converted(with_gradient(rule, method(arguments[0], arguments[1]), arguments), dtype);
}

}  // namespace

Value cholesky(const Operand& a) {
  const SourceScope scope("cholesky", a.location);
  const DType dtype = solution_type({a});
  const Value square = as_square(a, dtype);
  return converted(with_gradient(cholesky_gradient, factor(square), {square}), dtype);
}

Value solve(const Operand& a, const Value& b) {
  const SourceScope scope("solve", a.location);
  return solved(a, b, solve_gradient, eliminate);
}

Value solve_triangular(const Operand& a, const Value& b, bool is_lower) {
  const SourceScope scope("solve_triangular", a.location);
  return solved(
      a, b, is_lower ? substitution_gradient<true> : substitution_gradient<false>,
      [&](const Value& it, const Value& sides) { return substitute(it, sides, is_lower); });
}

}  // namespace kiln
