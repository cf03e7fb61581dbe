#include "engine/cuda/index_source.hpp"

#include "engine/codegen/scalar_source.hpp"

namespace kiln::engine::cuda {
namespace {

std::string alias(const std::string& name, const std::string& type) {
  return "using " + name + " = " + type + ";\n";
}

constexpr const char* search_text = R"(
// How many of some sorted keys are below `key`, or with `or_equal`, not above it. Whatever they are,
// it is from 0 to `count`.
template <class Key>
INLINE i64 count_below(const Key* keys, i64 count, i64 key, bool or_equal = false) {
  i64 low = 0;
  while (low < count) {
    const i64 middle = (low + count) / 2;
    const i64 other = keys[middle];
    if (other < key || (or_equal && other == key)) low = middle + 1; else count = middle;
  }
  return low;
}
)";

}  // namespace

Source iota_source() {
  return {"iota", "kiln_iota", R"(
extern "C" __global__ void __launch_bounds__(block_size)
kiln_iota_ID(u64 count, i64* result) {
  const u64 each = THREAD_NUMBER;
  if (each < count) result[each] = each;
}
)"};
}

Source locate_source(DType index) {
  return {"locate(" + source_name(index) + ")", "kiln_locate",
          alias("Index", source_name(index)) + R"(
// An index that is outside raises the flag, and selects the first position.
extern "C" __global__ void __launch_bounds__(block_size)
kiln_locate_ID(WALK(1) walk, const Index* indices, i64 extent, i64 stride, i64 is_first_axis,
               i64* offsets, u32* flag) {
  const u64 each = THREAD_NUMBER;
  if (each >= walk.count) return;
  i64 at[1] = {};
  advance<1>(walk, each, at);
  i64 position = indices[at[0]];
  if (position < 0 && Index(-1) < Index(1)) position += extent;
  if (u64(position) >= u64(extent)) {
    atomicOr(flag, 1u);
    position = 0;
  }
  offsets[each] = (is_first_axis ? 0 : offsets[each]) + position * stride;
}
)"};
}

Source gather_source(DType dtype) {
  const DType moved = copied_as(dtype);
  return {"gather(" + source_name(moved) + ")", "kiln_gather",
          alias("T", storage_type(moved)) + alias("Element", source_name(moved)) + R"(
extern "C" __global__ void __launch_bounds__(block_size)
kiln_gather_ID(u64 count, WALK(1) part, const i64* offsets, const T* array, T* result) {
  const u64 each = THREAD_NUMBER;
  if (each >= count) return;
  const u64 selected = each / part.count;
  i64 at[1] = {offsets[selected]};
  advance<1>(part, each - selected * part.count, at);
  result[each] = Element(array[at[0]]);
}
)"};
}

Source merge_source() {
  return {"merge", "kiln_merge", search_text + std::string(R"(
// In each row, merges sorted runs of length `run` into runs of length `merged`. Each key counts
// those that go ahead of it. `order` says where each key first was, and is null if it is still there.
extern "C" __global__ void __launch_bounds__(block_size)
kiln_merge_ID(i64 size, i64 count, i64 run, i64 merged, const i64* keys, const i64* order,
              i64* next_keys, i64* next_order) {
  if (THREAD_NUMBER >= size) return;
  const i64 each = THREAD_NUMBER % count, row = THREAD_NUMBER - each;
  keys += row;
  const i64 key = keys[each], own = each - each % run, start = each - each % merged;
  const i64 end = start + merged < count ? start + merged : count;
  i64 place = row + start + each - own;
#pragma unroll 1
  for (i64 other = start; other < end; other += run) {
    const i64 length = other + run < end ? run : end - other;
    if (other != own) place += count_below(keys + other, length, key, other < own);
  }
  next_keys[place] = key;
  next_order[place] = order ? order[row + each] : each;
}
)")};
}

Source running_sum_source(DType dtype) {
  return {"running sum(" + source_name(dtype) + ")", "kiln_running_sum",
          alias("T", dtype == f64 ? "f64" : "u64") + R"(
// A thread takes one piece of a row. It writes the piece's total to `totals`. If that is null, it
// writes the running sums over the terms, starting from what `carries` has for the piece before.
extern "C" __global__ void __launch_bounds__(block_size)
kiln_running_sum_ID(u64 count, u64 pieces, u64 length, u64 piece_length, const T* carries, T* totals,
                    T* terms) {
  const u64 each = THREAD_NUMBER;
  if (each >= count) return;
  const u64 piece = each % pieces, first = piece * piece_length;
  const u64 end = first + piece_length < length ? first + piece_length : length;
  terms += each / pieces * length;
  T total = terms[first];
  if (carries && piece > 0) total += carries[each - 1];
#pragma unroll 1
  for (u64 at = first; at < end; ++at) {
    if (at > first) total += terms[at];
    if (!totals) terms[at] = total;
  }
  if (totals) totals[each] = total;
}
)"};
}

Source scatter_source(DType dtype, bool adds) {
  const DType moved = adds ? dtype : copied_as(dtype);
  const std::string combine = adds ? combine_definition(scalar_op("add"), moved)
                                   : alias("T", storage_type(moved)) +
                                         "INLINE T combine(T, T value) { return " +
                                         source_name(moved) + "(value); }\n";
  return {(adds ? "scatter_add(" : "scatter(") + source_name(moved) + ")", "kiln_scatter",
          combine + R"(
// `selection` walks the values by index, and `part` walks the array and the values at one index.
extern "C" __global__ void __launch_bounds__(block_size)
kiln_scatter_ID(WALK(1) selection, WALK(2) part, const i64* sorted_offsets, const i64* order,
                const T* values, T* array) {
  const u64 each = THREAD_NUMBER, first = each / part.count;
  if (first >= selection.count) return;
  const i64 offset = sorted_offsets[first];
  if (first > 0 && sorted_offsets[first - 1] == offset) return;
  i64 at[2] = {offset, 0};
  advance<1>(part, each - first * part.count, at);
  T total = array[at[0]];
#pragma unroll 1
  for (u64 next = first; next < selection.count && sorted_offsets[next] == offset; ++next) {
    i64 from[1] = {at[1]};
    advance<1>(selection, order[next], from);
    total = combine(total, values[from[0]]);
  }
  array[at[0]] = total;
}
)"};
}

Source entries_source(DType column, DType row_start) {
  return {
      "sparse entries(" + source_name(column) + ", " + source_name(row_start) + ")", "kiln_entries",
      alias("Column", source_name(column)) + alias("Start", source_name(row_start)) + search_text +
          R"(
// An unsound matrix raises the flag, and its entries still lie inside it.
extern "C" __global__ void __launch_bounds__(block_size)
kiln_entries_ID(i64 entries, i64 rows, u64 width, const Column* columns, const Start* starts,
                i64* entry_rows, i64* entry_columns, u32* flag) {
  const i64 each = THREAD_NUMBER;
  bool is_sound = true;
  if (each <= rows) {
    const i64 start = starts[each];
    is_sound = (each > 0 || start == 0) &&
               (each < rows ? start <= i64(starts[each + 1]) : start == entries);
  }
  if (each < entries) {
    const u64 column = columns[each];
    is_sound &= column < width;
    entry_columns[each] = column < width ? column : 0;
    entry_rows[each] = count_below(starts + 1, rows - 1, each + 1);
  }
  if (!is_sound) atomicOr(flag, 1u);
}
)"};
}

Source sparse_product_source(DType dtype) {
  return {"sparse product(" + source_name(dtype) + ")", "kiln_sparse_product",
          alias("T", source_name(dtype)) + search_text + R"(
// Each entry adds a multiple of the row `from` of `dense` to the row `to` of the result. `to` is
// sorted, and unless `order` is null, that says which entry each is.
extern "C" __global__ void __launch_bounds__(block_size)
kiln_sparse_product_ID(u64 count, u64 width, i64 entries, const i64* to, const i64* order,
                       const i64* from, const T* values, const T* dense, T* result) {
  const u64 each = THREAD_NUMBER;
  if (each >= count) return;
  const i64 row = each / width, column = each % width;
  T total = 0;
#pragma unroll 1
  for (i64 next = count_below(to, entries, row); next < entries && to[next] == row; ++next) {
    const i64 entry = order ? order[next] : next;
    total += values[entry] * dense[from[entry] * width + column];
  }
  result[each] = total;
}
)"};
}

Source sampled_product_source(DType dtype) {
  return {"sampled product(" + source_name(dtype) + ")", "kiln_sampled_product",
          alias("T", source_name(dtype)) + R"(
extern "C" __global__ void __launch_bounds__(block_size)
kiln_sampled_product_ID(u64 entries, i64 width, const i64* rows, const i64* columns,
                        const T* first, const T* second, T* result) {
  const u64 each = THREAD_NUMBER;
  if (each >= entries) return;
  first += rows[each] * width;
  second += columns[each] * width;
  T total = 0;
  for (i64 across = 0; across < width; ++across) total += first[across] * second[across];
  result[each] = total;
}
)"};
}

}  // namespace kiln::engine::cuda
