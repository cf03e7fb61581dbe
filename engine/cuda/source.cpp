#include "engine/cuda/source.hpp"

#include <algorithm>
#include <map>

#include "engine/codegen/scalar_source.hpp"

namespace kiln::engine::cuda {
namespace {

constexpr const char* inline_specifiers = "INLINE";

// Positions and offsets have 64 bits throughout. Only division would be slow at that width, and the
// host turns that into multiplication. A dense array needs none.
constexpr const char* common_text = R"(
#define INLINE static __device__ __forceinline__
#define THREAD_NUMBER (u64(blockIdx.x) * block_size + threadIdx.x)
#define WALK(N) const __grid_constant__ Walk<N>

// CUDA's hypot gives infinity for the largest f64, however small the other operand is.
#undef hypot
template <class T>
INLINE T guarded_hypot(T a, T b) {
  const T x = fabs(a), y = fabs(b), both = hypot(a, b), negligible = T(0x1p-27);
  return y < x * negligible ? x : x < y * negligible ? y : both;
}
#define hypot guarded_hypot

// Nested loops over N arrays, as a count of packs. A pack is a few turns of the innermost loop.
template <int N>
struct Walk {
  u64 count;
  i64 length, steps[N];
  i64 outer_loops;
  struct { u64 packs_per_turn, reciprocal, shift; i64 strides[N]; } outer[depth - 1];
};

// Moves offsets on to a pack, and returns how many elements it has.
template <int Width, int N>
INLINE int advance(const Walk<N>& walk, u64 pack, i64 (&at)[N]) {
#pragma unroll 1
  for (int loop = 0; loop < int(walk.outer_loops); ++loop) {
    const auto& it = walk.outer[loop];
    const u64 turn = __umul64hi(2 * pack, it.reciprocal) >> u32(it.shift);
    pack -= turn * it.packs_per_turn;
#pragma unroll
    for (int n = 0; n < N; ++n) at[n] += i64(turn) * it.strides[n];
  }
  const i64 first = pack * Width;
#pragma unroll
  for (int n = 0; n < N; ++n) at[n] += first * walk.steps[n];
  return walk.length - first < Width ? int(walk.length - first) : Width;
}

template <class T, int Width>
struct alignas(sizeof(T) * Width) Pack { T at[Width]; };

template <int Width, class T>
INLINE bool is_vector(const T* data, i64 step, int count) {
  return (step == 1) & (count == Width) & (u64(data) % sizeof(Pack<T, Width>) == 0);
}

// A short pack ends in zeros, on which every op is defined.
template <int Width, class T>
INLINE Pack<T, Width> load(const T* data, i64 step, int count) {
  if (is_vector<Width>(data, step, count)) return *(const Pack<T, Width>*)data;
  Pack<T, Width> pack = {};
#pragma unroll
  for (int i = 0; i < Width; ++i) {
    if (i < count) pack.at[i] = data[i * step];
  }
  return pack;
}

template <int Width, class T>
INLINE void store(T* data, i64 step, int count, const Pack<T, Width>& pack) {
  if (is_vector<Width>(data, step, count)) {
    *(Pack<T, Width>*)data = pack;
    return;
  }
#pragma unroll
  for (int i = 0; i < Width; ++i) {
    if (i < count) data[i * step] = pack.at[i];
  }
}

// One element, which is in memory or else comes with the launch.
template <class T>
struct Single { const T* data; T value; };

template <class T>
INLINE T read(Single<T> single) {
  if (single.data) return *single.data;
  return single.value;
}
)";

constexpr const char* map_text = R"(
extern "C" __global__ void __launch_bounds__(block_size)
$entry(WALK(arrays) walk$parameters) {
  const u64 pack = THREAD_NUMBER;
  if (pack >= walk.count) return;
  i64 at[arrays] = {};
  const int count = advance<width>(walk, pack, at);$singles$loads$packs
#pragma unroll
  for (int i = 0; i < width; ++i) {$element
  }$stores
}
)";

// A team that lies within one warp needs only shuffles. A wider one then has a total in each warp,
// or in each thread if those are a warp apart, and its first thread collects them.
constexpr const char* reduce_text = R"(
extern "C" __global__ void __launch_bounds__(block_size)
$entry(WALK(arrays) kept, WALK(arrays) walk, u64 log_spacing, u64 log_workers,
    Single<T> identity$parameters, T* totals) {
  const u32 spacing = 1 << u32(log_spacing), workers = 1 << u32(log_workers);
  const u32 thread = threadIdx.x, span = spacing * workers;
  const u32 worker = thread >> u32(log_spacing) & (workers - 1);
  const u64 which = ((THREAD_NUMBER & -u64(span)) >> u32(log_workers)) + (thread & (spacing - 1));
  T total = identity.value;$singles
  if (which < kept.count) {
    i64 start[arrays] = {};
    advance<1>(kept, which, start);
#pragma unroll 1
    for (u64 pack = blockIdx.y * workers + worker; pack < walk.count; pack += gridDim.y * workers) {
      i64 at[arrays];
#pragma unroll
      for (int n = 0; n < arrays; ++n) at[n] = start[n];
      const int count = advance<width>(walk, pack, at);$loads
#pragma unroll
      for (int i = 0; i < width; ++i) {$element
        if (i < count) total = combine(total, $term);
      }
    }
  }
#pragma unroll 1
  for (u32 distance = spacing; distance < span && distance < 32; distance *= 2) {
    total = combine(total, T(__shfl_xor_sync(~0u, +total, distance)));
  }
  if (span > 32) {
    __shared__ T partial[block_size];
    partial[thread] = total;
    __syncthreads();
    const u32 gap = spacing > 32 ? spacing : 32;
#pragma unroll 1
    for (u32 other = gap; worker == 0 && other < span; other += gap) {
      total = combine(total, partial[thread + other]);
    }
  }
  if (worker == 0 && which < kept.count) totals[blockIdx.y * kept.count + which] = total;
}
)";

/// Fills in a kernel that runs a program on a pack of elements.
class Elementwise {
 public:
  /// `indent` is that of the statements on a whole pack.
  Elementwise(const Program& program, const std::vector<bool>& is_uniform, int indent)
      : program_(program), line_("\n" + std::string(indent, ' ')) {
    for (Program::Register each = 0; each < program.register_count(); ++each) {
      const std::string value = each >= is_uniform.size() ? computation(program, each)
                                : is_uniform[each]        ? add_single(each)
                                                          : add_array(each);
      substitutions_["element"] += line_ + "  " + definition(program, each, value);
    }
  }

  void add_result(Program::Register which) {
    const std::string n = std::to_string(arrays_);
    substitutions_["parameters"] += ",\n    " + type_of(which) + "* r" + n;
    substitutions_["packs"] += line_ + "Pack<" + type_of(which) + ", width> y" + n + ";";
    substitutions_["element"] += line_ + "  y" + n + ".at[i] = " + variable(which) + ";";
    substitutions_["stores"] += line_ + "store(r" + n + next_access(which) + ", y" + n + ");";
  }

  /// The kernel that `text` is once each $name is replaced. `definitions` go ahead of it.
  Source fill(const std::string& signature, const std::string& symbol,
              const std::string& definitions, std::string_view text) {
    substitutions_["entry"] = symbol + "_ID";
    substitutions_["term"] = variable(program_.results.front());
    return {signature, symbol,
            op_definitions(program_, inline_specifiers) + definitions +
                "\nconstexpr int arrays = " + std::to_string(arrays_) +
                ", width = " + std::to_string(width_) + ";\n" + filled_in(text, substitutions_),
            width_};
  }

 private:
  [[nodiscard]] std::string type_of(Program::Register which) const {
    return storage_type(program_.dtype(which));
  }

  // add_single() and add_array() return the operand's value at an element.

  std::string add_single(Program::Register which) {
    const std::string n = std::to_string(which);
    substitutions_["parameters"] += ",\n    Single<" + type_of(which) + "> p" + n;
    substitutions_["singles"] += "\n  const auto x" + n + " = read(p" + n + ");";
    return "x" + n;
  }

  std::string add_array(Program::Register which) {
    const std::string n = std::to_string(which);
    substitutions_["parameters"] += ",\n    const " + type_of(which) + "* p" + n;
    substitutions_["loads"] +=
        line_ + "const auto x" + n + " = load<width>(p" + n + next_access(which) + ");";
    return "x" + n + ".at[i]";
  }

  /// What follows the pointer in a load or a store of the walk's next array.
  std::string next_access(Program::Register which) {
    width_ = std::min(width_, pack_width(program_.dtype(which)));
    const std::string n = std::to_string(arrays_++);
    return " + at[" + n + "], walk.steps[" + n + "], count";
  }

  const Program& program_;
  std::string line_;
  int arrays_ = 0;
  int width_ = 4;
  std::map<std::string, std::string> substitutions_;
};

}  // namespace

std::string prelude(int depth) {
  return type_aliases() + "constexpr int block_size = " + std::to_string(block_size) +
         ", depth = " + std::to_string(depth) + ";\n" + common_text;
}

Source map_source(const Program& program, const std::vector<bool>& is_uniform) {
  Elementwise body(program, is_uniform, 2);
  for (const Program::Register result : program.results) body.add_result(result);
  const std::string copy = program.instructions.empty() ? "copy" : "";
  return body.fill(copy + signature(program), "kiln_" + copy + program.name(), "", map_text);
}

Source reduce_source(const Program& terms, const ScalarOp& combine,
                     const std::vector<bool>& is_uniform) {
  const std::string fold = "fold_" + std::string(combine.name());
  const std::string symbol =
      "kiln_" + terms.name() + (terms.instructions.empty() ? "" : "_") + fold;
  return Elementwise(terms, is_uniform, 6)
      .fill(fold + " " + signature(terms), symbol,
            combine_definition(combine, terms.dtype(terms.results.front())), reduce_text);
}

int pack_width(DType dtype) { return std::min(4, static_cast<int>(16 / size_of(dtype))); }

Program binary_program(const ScalarOp& op, DType dtype) {
  return {{dtype, dtype}, {{&op, dtype, {0, 1}}}, {2}};
}

std::string combine_definition(const ScalarOp& combine, DType dtype) {
  const Program program = binary_program(combine, dtype);
  // In a namespace, since the kernel's own program may define the same op.
  return "\nnamespace combining {" + op_definitions(program, inline_specifiers) +
         "}\nusing T = " + storage_type(dtype) +
         ";\nINLINE T combine(T v0, T v1) { return combining::" + computation(program, 2) + "; }\n";
}

DType copied_as(DType dtype) {
  if (dtype == boolean || dtype == c128) return dtype;
  return size_of(dtype) == 1 ? u8 : size_of(dtype) == 2 ? u16 : size_of(dtype) == 4 ? u32 : u64;
}

}  // namespace kiln::engine::cuda
