#include "daemon/core/finished_build.hpp"

#include <algorithm>

#include "base/channel.hpp"
#include "base/error.hpp"
#include "base/memory.hpp"
#include "schema/outputs.hpp"
#include "schema/trace_generated.h"

namespace kiln::daemon {

std::string short_text(std::string_view text) { return std::string(text.substr(0, 4096)); }

std::string first_error(std::string_view pattern) {
  const size_t at = pattern.find("error");
  if (at != std::string_view::npos) pattern.remove_prefix(pattern.rfind('\n', at) + 1);
  std::string text;
  bool is_placeholder = false;
  for (const std::string_view piece : split(pattern.substr(0, 500), std::string_view("\0", 1)))
    text += std::exchange(is_placeholder, !is_placeholder) ? "..." : piece;
  return text;
}

Description Description::of(schema::RecipeT recipe) {
  constexpr size_t max_outline_bytes = 32 << 10;
  if (!recipe.action) schema::reject("result: it has no action");
  Description description{short_text(recipe.action->label), short_text(recipe.action->tool),
                          schema::encode(recipe)};
  // `kiln why` compares only callers' own requests. Of compiles, only those have paths.
  if (recipe.request ? recipe.paths.empty() : recipe.action->kind.empty()) return description;
  recipe.sources.clear();
  if (recipe.request) recipe.action.reset();
  description.outline = schema::encode(recipe);
  if (description.outline.size() > max_outline_bytes) description.outline.clear();
  return description;
}

Digest Description::key_in(cache::Scope scope) const {
  return cache::key_of(*schema::view<schema::Recipe>(recipe, "recipe").action(), scope);
}

Build Build::check(schema::OutcomeT outcome, std::vector<Fd> outputs, bool may_borrow) {
  // The trace and the report must fit in a frame, with room left for other offers.
  constexpr size_t max_record_bytes = max_frame_bytes - (size_t{2} << 20);
  cache::ActionResult result{std::make_shared<std::string>(std::move(outcome.trace)),
                             std::make_shared<std::string>(std::move(outcome.report)),
                             {}};
  const auto& report = schema::view<schema::Report>(*result.report, "result: its report");
  bool borrows = false;
  if (outcome.reuse == schema::Reuse::cacheable) {
    schema::view<schema::Trace>(*result.trace, "result: its trace");
    if (outputs.size() > schema::max_output_files) {
      fail("oversized result: ", outputs.size(), " files, and the limit is ",
           schema::max_output_files);
    }
    size_t files_needed = 0;
    for (const schema::Output* output : schema::items(report.outputs()))
      files_needed = std::max<size_t>(files_needed, output->file() + size_t{1});
    // In format 1 of the store and of bundles, outputs do not name their files, but each has one.
    if (outputs.size() < files_needed || outputs.size() > schema::items(report.outputs()).size())
      schema::reject("result: its outputs do not match its report");
    if (result.trace->size() + result.report->size() > max_record_bytes)
      fail("oversized result: its trace and report are too large to serve");
    for (Fd& output : outputs) {
      if (!is_sealed(output)) {
        borrows = may_borrow && output.size() > schema::always_published_sealed_bytes;
        if (!borrows) schema::reject("result: an output is not a sealed memfd");
      }
      result.outputs.push_back(std::make_shared<Fd>(std::move(output)));
    }
  }
  outcome.detail = short_text(outcome.detail);
  return {.outcome = std::move(outcome),
          .result = result,
          .has_borrowed_output = borrows,
          .failed = report.status() != 0,
          .redirect = report.redirect() != schema::Redirect::none};
}

}  // namespace kiln::daemon
