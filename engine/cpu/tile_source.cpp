#include "engine/cpu/tile_source.hpp"

#include "engine/codegen/scalar_source.hpp"

namespace kiln::engine::cpu {
namespace {

// Multiply-adds double the speed, so a tile allows them, in GCC's way and in Clang's.
constexpr const char* tile_text = R"(
extern "C" __attribute__((optimize("fp-contract=fast")))
void $name(long depth, const T* a, const long* rows, long step, const T* b,
    const long* lines, T* c, long stride, bool adds) {
#pragma clang fp contract(fast)$start
  for (long k = 0, at = 0; k < depth; ++k, at += step) {
    const V* const line = (const V*)(b + lines[k]);$loads$products
  }
  if (adds) {$additions
  }$stores
}
)";

/// Every accumulator is a variable of its own, so that a compiler needs no loop analysis, and
/// little time, to keep it in a register.
std::string tile_definition(TileSize size) {
  std::map<std::string, std::string> parts{{"name", tile_symbol(size) + "_ID"}};
  for (int row = 0; row < size.rows; ++row) {
    std::map<std::string, std::string> names{{"i", std::to_string(row)}};
    parts["start"] += filled_in("\n  const T* const a$i = a + rows[$i];", names);
    parts["start"] += filled_in("\n  __builtin_prefetch(c + $i * stride + 1);", names);
    for (int vector = 0; vector < size.vectors; ++vector) {
      names["j"] = std::to_string(vector);
      if (row == 0) parts["loads"] += filled_in("\n    const V b$j = line[$j];", names);
      parts["start"] += filled_in("\n  V c$i$j = {};", names);
      parts["products"] += filled_in("\n    c$i$j += a$i[at] * b$j;", names);
      parts["additions"] += filled_in("\n    c$i$j += ((V*)(c + $i * stride))[$j];", names);
      parts["stores"] += filled_in("\n  ((V*)(c + $i * stride))[$j] = c$i$j;", names);
    }
  }
  return filled_in(tile_text, parts);
}

}  // namespace

VectorUnit VectorUnit::own() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return {64, 32};
  return {__builtin_cpu_supports("avx") ? 32 : 16, 16};
#else
  return {16, 32};
#endif
}

std::string tile_symbol(TileSize size) {
  return "kiln_tile_" + std::to_string(size.rows) + "_by_" + std::to_string(size.vectors);
}

KernelSource tile_source(DType dtype, VectorUnit unit) {
  std::string source = type_aliases() + "using T = " + source_name(dtype) +
                       ";\ntypedef T V __attribute__((vector_size(" + std::to_string(unit.bytes) +
                       "), aligned(sizeof(T)), may_alias));\n";
  for (const TileSize size : {unit.full(), unit.low(), unit.narrow()})
    source += tile_definition(size);
  return {"product tiles(" + source_name(dtype) + ")", std::move(source)};
}

}  // namespace kiln::engine::cpu
