// Whose a real path is: a place's, and so different for the next caller, or an anchor's, and so the
// same for everyone with this key. The deepest directory that holds the path decides.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "toolchain/run/stage.hpp"

namespace kiln::toolchain {

class Territory {
 public:
  explicit Territory(const Stage& stage);

  void add_anchor(const std::string& directory);

  [[nodiscard]] bool is_anchored(std::string_view path) const;
  /// Whether resolving a place's symlinks passes through this directory, which no anchor holds.
  [[nodiscard]] bool leads_to_place(std::string_view directory) const;
  /// The path as below the place that holds it; unchanged if none does.
  [[nodiscard]] std::string pattern_of(const std::string& path) const;
  /// Whether `bytes` mention a place's real path.
  [[nodiscard]] bool shows_in(std::string_view bytes) const;

 private:
  [[nodiscard]] size_t anchor_depth(std::string_view path) const;
  [[nodiscard]] const Spelling* place_of(std::string_view path) const;

  std::string scratch_;
  std::vector<std::string> anchors_;
  std::vector<Spelling> places_;
};

}  // namespace kiln::toolchain
