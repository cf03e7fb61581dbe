// A kernel's source, in the form that lets libkiln build it with others.
#pragma once

#include <string>

namespace kiln::engine {

/// The text must keep the rules of `detail::combinable`. No source that is built with it may have
/// its entry points' names, so each ends with a hash of the text.
struct CombinableSource {
  /// In `generated`, each entry point's name ends with `_ID(`.
  explicit CombinableSource(std::string generated);

  /// What has taken the place of `_ID`.
  std::string suffix;
  std::string text;
};

}  // namespace kiln::engine
