// How two requests differ, in words.
#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "schema/entry_generated.h"
#include "toolchain/explain/cause.hpp"

namespace kiln::toolchain {

/// A request, taken apart to be compared with many others.
class RequestSummary {
 public:
  /// Throws if the recipe is malformed. The recipe needs no sources.
  explicit RequestSummary(const schema::RecipeT& recipe);

  /// Whether it is a build tool's test of the compiler.
  [[nodiscard]] bool is_probe() const;
  /// Whether two requests are likely versions of one kernel: they share an input or a signature,
  /// or link objects with the same names.
  [[nodiscard]] bool is_related(const RequestSummary& other) const;
  /// Smaller is nearer. The same command on the same files is nearest, and then the same inputs.
  using Distance = std::tuple<bool, size_t, size_t>;
  [[nodiscard]] Distance distance_from(const RequestSummary& earlier) const;
  /// The differences, such as "-O2 became -O3". There is always at least one.
  [[nodiscard]] std::vector<Cause> changes_from(const RequestSummary& earlier) const;

  /// `difference` is a trace checker's text about `path`, in this request's paths. If `earlier`,
  /// which has the same key, had another directory there, the result says that first.
  [[nodiscard]] std::string restate(const std::string& difference, std::string_view path,
                                    const RequestSummary& earlier) const;

 private:
  struct Item {
    std::string keyed;  ///< The text without the directories that are left out of the key.
    std::string shown;

    auto operator<=>(const Item&) const = default;
  };
  using Items = std::vector<Item>;

  static Items unmatched(const Items& items, const Items& others);
  static void compare_options(Items before, const Items& now, std::vector<Cause>& changes);
  [[nodiscard]] std::vector<Cause> changes_of_inputs(const RequestSummary& earlier) const;
  [[nodiscard]] std::vector<Cause> changes_of_setting(const RequestSummary& earlier) const;
  /// For requests that have the same options, inputs and setting.
  [[nodiscard]] Cause remaining_change_from(const RequestSummary& earlier) const;

  schema::CompileRequestT request_;
  std::string ran_in_;           ///< The working directory, keyed or not.
  std::string unlisted_option_;  ///< The first that has kept its directories in the key.
  std::vector<std::string> paths_;
  std::vector<std::string> files_;  ///< The paths of the inputs.
  Items options_in_order_;
  Items inputs_in_order_;  ///< As `files_` is.
  // These two are sorted.
  Items options_;
  Items inputs_;  ///< Keyed by their digests.
};

}  // namespace kiln::toolchain
