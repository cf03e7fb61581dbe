#include "daemon/build.hpp"

#include "base/channel.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/memory.hpp"
#include "schema/trace_generated.h"

namespace kiln::daemon {

std::string short_text(std::string_view text) { return std::string(text.substr(0, 4096)); }

std::string first_error(std::string_view pattern) {
  const size_t at = pattern.find("error");
  if (at != std::string_view::npos) pattern.remove_prefix(pattern.rfind('\n', at) + 1);
  std::string text;
  bool is_mark = false;
  for (const std::string_view piece : split(pattern.substr(0, 500), std::string_view("\0", 1))) {
    text += std::exchange(is_mark, !is_mark) ? "..." : piece;
  }
  return text;
}

std::string label_of(const schema::Request& request) {
  const std::string_view signature = schema::text(request.signature());
  if (!signature.empty() || schema::items(request.inputs()).size() == 0)
    return short_text(signature);
  const std::string_view name = base_name(schema::text(request.inputs()->Get(0)->path()));
  return name.find('\0') == std::string_view::npos ? short_text(name)
                                                   : "";  // Or it is only a mark.
}

Subject Subject::of(const schema::RecipeT& recipe) {
  if (!recipe.request) schema::reject("result: it has no request");
  constexpr size_t max_outline_bytes = 32 << 10;
  schema::RecipeT outline;
  outline.request = std::make_unique<schema::RequestT>(*recipe.request);
  outline.paths = recipe.paths;
  outline.directory = recipe.directory;
  Subject subject{"", short_text(recipe.request->compiler), schema::encode(recipe),
                  schema::encode(outline)};
  subject.signature = label_of(*schema::view<schema::Recipe>(subject.outline, "recipe").request());
  if (recipe.paths.empty() || subject.outline.size() > max_outline_bytes) subject.outline.clear();
  return subject;
}

Build Build::check(schema::OutcomeT outcome, std::vector<Fd> outputs) {
  constexpr size_t max_record_bytes =
      max_frame_bytes - (size_t{2} << 20);  // Room for other offers.
  cache::Parcel parcel{std::make_shared<std::string>(std::move(outcome.trace)),
                       std::make_shared<std::string>(std::move(outcome.report)),
                       {}};
  const auto& report = schema::view<schema::Report>(*parcel.report, "result: its report");
  if (outcome.reuse == schema::Reuse::cacheable) {
    schema::view<schema::Trace>(*parcel.trace, "result: its trace");
    if (outputs.size() > cache::max_outputs) {
      fail("oversized result: ", outputs.size(), " outputs, and the limit is ", cache::max_outputs);
    }
    if (outputs.size() != schema::items(report.outputs()).size()) {
      schema::reject("result: its outputs do not match its report");
    }
    if (parcel.trace->size() + parcel.report->size() > max_record_bytes) {
      fail("oversized result: its trace and report could not be served");
    }
    for (Fd& output : outputs) {
      if (!is_sealed(output)) schema::reject("result: an output is not a sealed memfd");
      parcel.outputs.push_back(std::make_shared<Fd>(std::move(output)));
    }
  }
  for (std::string* text : {&outcome.reason, &outcome.detail}) *text = short_text(*text);
  return {.outcome = std::move(outcome),
          .parcel = parcel,
          .failed = report.status() != 0,
          .redirect = report.verdict() != schema::Verdict::finished};
}

}  // namespace kiln::daemon
