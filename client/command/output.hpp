// Printing for people and for scripts. Whatever a user wrote is shown, and never obeyed.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace kiln::command {

using Value = std::variant<std::string, uint64_t, bool, std::vector<std::string>, std::nullptr_t>;
using Record = std::vector<std::pair<std::string, Value>>;
/// Fields, and then lists of records.
void print_json(const Record& record,
                const std::vector<std::pair<std::string, std::vector<Record>>>& lists = {});

enum class Style { plain, strong, faint, good, doubtful, bad };
/// On one line, and in colour if standard output is a terminal and NO_COLOR is not set.
std::string styled(std::string_view text, Style style);
/// Whether the stream is a terminal that can be redrawn.
bool is_screen(int descriptor);

class Table {
 public:
  struct Cell {
    // NOLINTNEXTLINE(google-explicit-constructor)
    Cell(std::string words, Style look = Style::plain) : text(std::move(words)), style(look) {}
    std::string text;
    Style style;
  };

  /// A heading that begins with '>' is set to the right, with its column.
  explicit Table(const std::vector<std::string>& headings);
  void add(std::vector<Cell> row) { rows_.push_back(std::move(row)); }
  /// Lines are cut to `width`, if that is not zero.
  [[nodiscard]] std::string render(size_t width = 0) const;

 private:
  std::vector<bool> to_the_right_;
  std::vector<std::vector<Cell>> rows_;
};

/// A line on standard error that shows how far long work has come, if that is a terminal.
class Meter {
 public:
  Meter() = default;
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;
  ~Meter();

  void show(uint64_t done, uint64_t total);

 private:
  std::chrono::steady_clock::time_point next_ =
      std::chrono::steady_clock::now() + std::chrono::milliseconds(300);
  bool is_shown_ = false;
};

/// Or "uid 1234".
std::string user_name(uint32_t user);
/// "today at 14:03", "on Tuesday at 09:12" or "on 2026-03-01", from milliseconds since 1970.
std::string when(uint64_t time);

}  // namespace kiln::command
