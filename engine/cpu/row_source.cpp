// Each pass is a vectorised loop over blocks of the row. A fold has an accumulator for each
// position in a block, so that no iteration waits for another, and combines those at the end.
#include "engine/cpu/row_source.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "engine/codegen/scalar_source.hpp"
#include "engine/tensor/text.hpp"

namespace kiln::engine::cpu {
namespace {

constexpr const char* fold_text = R"(
__attribute__((noinline)) static void fill($type* lanes, $type identity) {
#pragma omp simd
  for (int i = 0; i < block; ++i) lanes[i] = identity;
}
)";

constexpr const char* total_text = R"(
__attribute__((noinline)) static $type total_$name($type* lanes) {
  $type quarter[block / 4], last[4];
#pragma omp simd
  for (int i = 0; i < block / 4; ++i) {
    quarter[i] = $name($name(lanes[i], lanes[i + block / 4]),
                       $name(lanes[i + block / 2], lanes[i + 3 * block / 4]));
  }
#pragma omp simd
  for (int i = 0; i < 4; ++i) {
    last[i] = $name($name(quarter[i], quarter[i + 4]), $name(quarter[i + 8], quarter[i + 12]));
  }
  return $name($name(last[0], last[1]), $name(last[2], last[3]));
}
)";

constexpr const char* folding_pass_text = R"(  for (long run = 0; run < runs; ++run) {$pointers
    for (long first = 0; first < length; first += block) {
      const long count = length - first < block ? length - first : block;
#pragma omp simd
      for (long i = 0; i < count; ++i) {$element
      }
    }
  }
)";

constexpr const char* plain_pass_text = R"(  for (long run = 0; run < runs; ++run) {$pointers
    constexpr long first = 0;
#pragma omp simd
    for (long i = 0; i < length; ++i) {$element
    }
  }
)";

class RowWriter {
 public:
  explicit RowWriter(const RowPlan& plan)
      : plan_(plan),
        program_(plan.program),
        first_result_(program_.parameters.size()),
        passes_(plan.passes.size()) {
    for (Register each = 0; each < first_result_; ++each) homes_[each] = each;
    for (; pass_ < passes_.size(); ++pass_) add_elements(plan.passes[pass_]);
  }

  [[nodiscard]] std::string text(const std::string& symbol) const {
    std::string body;
    for (Register each = 0; each < first_result_; ++each) {
      if (plan_.is_per_row[each])
        body += "  " + definition(program_, each, single(each, each)) + "\n";
    }
    for (std::size_t each = 0; each < passes_.size(); ++each) body += pass_source(each);
    for (std::size_t each = 0; each < program_.results.size(); ++each) {
      const Register result = program_.results[each];
      if (!plan_.is_per_row[result]) continue;
      body += "  " + single(first_result_ + each, result) + " = " + variable(result) + ";\n";
    }
    return "constexpr int block = 64;\n" + helpers() + "\nextern \"C\" void " + symbol +
           "_ID(long runs, long length, void* const* data, const long* strides) {\n" + body + "}\n";
  }

  std::vector<DType> buffers;

 private:
  using Register = Program::Register;

  struct PassText {
    /// The position in `data` of each array that it uses, and the register that is there.
    std::map<std::size_t, Register> arrays;
    std::set<Register> defined;
    std::string element;
  };

  [[nodiscard]] std::string type_of(Register which) const {
    return storage_type(program_.dtype(which));
  }

  [[nodiscard]] std::string single(std::size_t position, Register which) const {
    return "*(" + type_of(which) + "*)data[" + std::to_string(position) + "]";
  }

  static std::string lanes(Register fold) { return variable(fold) + "_lanes"; }

  /// The name of the function that a fold combines with.
  [[nodiscard]] std::string combine(Register fold) const {
    return function_name(program_, plan_.instruction(fold));
  }

  void add_statement(std::size_t pass, const std::string& statement) {
    passes_[pass].element += "\n        " + statement;
  }

  std::string element_of(std::size_t pass, std::size_t position, Register which) {
    passes_[pass].arrays[position] = which;
    return "p" + std::to_string(position) + "[first + i]";
  }

  void add_store(std::size_t pass, std::size_t position, Register which) {
    add_statement(pass, element_of(pass, position, which) + " = " + variable(which) + ";");
    homes_.emplace(which, position);
  }

  void add_elements(const RowPlan::Pass& pass) {
    for (const Register fold : pass.folds) {
      const Register term = plan_.instruction(fold).operands[1];
      define(term);
      const std::string lane = lanes(fold) + "[i]";
      add_statement(pass_,
                    lane + " = " + combine(fold) + "(" + lane + ", " + variable(term) + ");");
    }
    for (const std::size_t result : pass.results) {
      define(program_.results[result]);
      add_store(pass_, first_result_ + result, program_.results[result]);
    }
  }

  /// Makes a register's variable visible in the current pass. One that an earlier pass computed at
  /// some cost is kept in a buffer, and any other is computed again.
  void define(Register which) {
    if (plan_.is_per_row[which] || passes_[pass_].defined.contains(which)) return;
    const auto has_it = [&](const PassText& pass) { return pass.defined.contains(which); };
    const auto earlier = std::ranges::find_if(passes_, has_it);
    if (!homes_.contains(which) && earlier != passes_.end() &&
        is_costly(plan_.instruction(which))) {
      add_store(earlier - passes_.begin(), first_result_ + program_.results.size() + buffers.size(),
                which);
      buffers.push_back(program_.dtype(which));
    }
    const auto home = homes_.find(which);
    if (home == homes_.end()) {
      for (const Register operand : plan_.instruction(which).operands) define(operand);
    }
    add_statement(pass_, definition(program_, which,
                                    home != homes_.end() ? element_of(pass_, home->second, which)
                                                         : computation(program_, which)));
    passes_[pass_].defined.insert(which);
  }

  [[nodiscard]] bool is_costly(const Program::Instruction& instruction) const {
    const std::string_view op = instruction.op->name();
    return !is_exact(program_, instruction) || op == "divide" || op == "sqrt" || op == "threefry";
  }

  [[nodiscard]] std::string pass_source(std::size_t which) const {
    const RowPlan::Pass& pass = plan_.passes[which];
    std::string text, pointers;
    for (const Register each : pass.ahead) {
      text += "  " + definition(program_, each, computation(program_, each)) + "\n";
    }
    if (!pass.has_elements()) return text;
    for (const Register fold : pass.folds) {
      text += "  alignas(64) " + type_of(fold) + " " + lanes(fold) + "[block];\n  fill(" +
              lanes(fold) + ", " + variable(plan_.instruction(fold).operands[0]) + ");\n";
    }
    for (const auto& [position, held] : passes_[which].arrays) {
      pointers += filled_in("\n    $type* const p$n = ($type*)data[$n] + run * strides[$n];",
                            {{"type", type_of(held)}, {"n", std::to_string(position)}});
    }
    text += filled_in(pass.folds.empty() ? plain_pass_text : folding_pass_text,
                      {{"pointers", pointers}, {"element", passes_[which].element}});
    for (const Register fold : pass.folds) {
      text += "  " +
              definition(program_, fold, "total_" + combine(fold) + "(" + lanes(fold) + ")") + "\n";
    }
    return text;
  }

  [[nodiscard]] std::string helpers() const {
    std::set<std::string> definitions;
    for (const RowPlan::Pass& pass : plan_.passes) {
      for (const Register fold : pass.folds) {
        for (const char* text : {fold_text, total_text}) {
          definitions.insert(filled_in(text, {{"type", type_of(fold)}, {"name", combine(fold)}}));
        }
      }
    }
    return join(definitions, "");
  }

  const RowPlan& plan_;
  const Program& program_;
  /// The position in `data` of the first result.
  std::size_t first_result_;
  std::vector<PassText> passes_;
  std::size_t pass_ = 0;
  /// For each register that is in memory, its position in `data`.
  std::map<Register, std::size_t> homes_;
};

}  // namespace

RowSource::RowSource(const RowPlan& plan)
    : symbol("kiln_rows_" + plan.program.name()),
      operand_count(plan.program.parameters.size()),
      is_per_row(plan.is_per_row) {
  const RowWriter writer(plan);
  kernel = {plan.program, writer.text(symbol)};
  buffers = writer.buffers;
  is_per_row.resize(operand_count);
  for (const Program::Register result : plan.program.results) {
    is_per_row.push_back(plan.is_per_row[result]);
  }
}

}  // namespace kiln::engine::cpu
