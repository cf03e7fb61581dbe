#include "toolchain/explain/request_diff.hpp"

#include <algorithm>
#include <map>

#include "base/files.hpp"
#include "base/text.hpp"
#include "schema/codec.hpp"
#include "schema/compile_action.hpp"
#include "toolchain/cmdline/understood_options.hpp"
#include "toolchain/explain/probes.hpp"
#include "toolchain/key/placeholders.hpp"

namespace kiln::toolchain {
namespace {

using schema::PathRole;
using Words = std::vector<std::string>;
using Causes = std::vector<Cause>;

/// What stays when only an option's value changes: "-DN" of "-DN=3", and "-O" of "-O2".
std::string_view stem_of(std::string_view word) {
  const bool is_assignment = word.starts_with("-D") || word.starts_with("--param");
  const size_t end = word.find_first_of(is_assignment ? "=" : "= ");
  if (end != std::string_view::npos || is_assignment) return word.substr(0, end);
  if (!word.starts_with('-')) return "";
  return word.find_first_of("OgIL") == 1 ? word.substr(0, 2) : word;
}

std::string_view unusable_directory_of(const schema::CompileRequestT& request) {
  if (request.placeholders.size() <= tmp_placeholder) return "";
  return request.placeholders[tmp_placeholder]->name;
}

/// The name of the first key field that differs, if one does.
std::optional<std::string> first_differing_field(const schema::CompileRequestT& one,
                                                 const schema::CompileRequestT& other) {
  auto fields_of = [](const schema::CompileRequestT& request) {
    schema::RecipeT recipe;
    recipe.request = std::make_unique<schema::CompileRequestT>(request);
    schema::add_action(recipe);
    std::map<std::string, Words> fields;
    for (const auto& field : recipe.action->fields) fields[field->name] = field->values;
    return fields;
  };
  std::map<std::string, Words> differing;
  std::ranges::set_symmetric_difference(fields_of(one), fields_of(other),
                                        inserter(differing, differing.end()));
  return differing.empty() ? std::nullopt : std::optional(differing.begin()->first);
}

}  // namespace

RequestSummary::RequestSummary(const schema::RecipeT& recipe) {
  if (!recipe.request || recipe.request->arguments.empty()) schema::reject("recipe");
  request_ = *recipe.request;
  ran_in_ = recipe.directory;
  paths_ = recipe.paths;

  Words roles;
  for (const auto& placeholder : request_.placeholders)
    roles.push_back(
        concat('<', schema::EnumNamePathRole(placeholder->role), ' ', placeholder->name, '>'));
  Family family = family_by_name(request_.compiler).value_or(Family::gcc);
  if (contains(base_name(request_.compiler), "nvrtc")) family = Family::nvrtc;
  const auto arguments = parse_arguments(std::span(request_.arguments).subspan(1), family);
  const Argument* unlisted = request_.directory.empty() || !family_by_name(request_.compiler)
                                 ? nullptr
                                 : first_unlisted(arguments, family == Family::nvcc);
  for (const Argument& argument : arguments) {
    Words words;
    argument.write(words, argument.value);
    const std::string pattern = join(words, " ");
    options_.push_back({expand(pattern, roles), expand(pattern, recipe.paths)});
    if (&argument == unlisted) unlisted_option_ = options_.back().shown;
  }
  for (const auto& input : request_.inputs) {
    const auto leading = leading_placeholder(input->path);
    const bool is_text = !request_.from_launcher && leading &&
                         request_.placeholders.at(leading->placeholder)->role == PathRole::text;
    inputs_.push_back({schema::hash_cast<Digest>(input->hash).hex(),
                       is_text ? "the source text" : expand(input->path, recipe.paths)});
    const std::string& path = inputs_.back().shown;
    // Source text is identified by its signature, so all unnamed text counts as one file.
    files_.push_back(
        is_text ? '<' + request_.signature
                : normalize_path(path.starts_with('/') ? path : concat(ran_in_, '/', path)));
  }
  options_in_order_ = options_;
  inputs_in_order_ = inputs_;
  for (Items* items : {&options_, &inputs_}) std::ranges::sort(*items);
}

bool RequestSummary::is_probe() const {
  return is_probe_path(ran_in_ + '/') || std::ranges::any_of(paths_, is_probe_path) ||
         std::ranges::any_of(files_, is_probe_path);
}

bool RequestSummary::is_related(const RequestSummary& other) const {
  if (!request_.from_launcher && !other.request_.from_launcher && !request_.signature.empty() &&
      request_.signature == other.request_.signature)
    return true;
  auto is_same_object = [](const std::string& one, const std::string& another) {
    return matches(extension(one), ".o .a .so") && base_name(one) == base_name(another);
  };
  return (!files_.empty() && std::ranges::equal(files_, other.files_, is_same_object)) ||
         std::ranges::find_first_of(files_, other.files_) != files_.end() ||
         std::ranges::find_first_of(inputs_, other.inputs_, {}, &Item::keyed, &Item::keyed) !=
             inputs_.end();
}

RequestSummary::Distance RequestSummary::distance_from(const RequestSummary& earlier) const {
  auto apart = [&](Items RequestSummary::* items) {
    return std::max(unmatched(this->*items, earlier.*items).size(),
                    unmatched(earlier.*items, this->*items).size());
  };
  // The same command in another setting is nearer than a different command.
  const size_t words =
      apart(&RequestSummary::options_) +
      (request_.from_launcher != earlier.request_.from_launcher ? options_.size() : 0);
  const size_t rest = 2 * words + changes_of_setting(earlier).size();
  const bool is_edit = rest == 0 && files_ == earlier.files_ && files_ != Words{"<"};
  return {!is_edit, apart(&RequestSummary::inputs_), rest};
}

Causes RequestSummary::changes_from(const RequestSummary& earlier) const {
  if (request_.generation != earlier.request_.generation) {
    return {{CauseKind::version,
             concat("it was last built by ",
                    earlier.request_.generation < request_.generation ? "an earlier" : "a later",
                    " version of Kiln, whose results are not served")}};
  }
  Causes changes = changes_of_inputs(earlier);
  // Options cannot be compared across front ends or keyings, which spell every path differently.
  if (request_.from_launcher == earlier.request_.from_launcher &&
      request_.directory.empty() == earlier.request_.directory.empty()) {
    compare_options(unmatched(earlier.options_, options_), unmatched(options_, earlier.options_),
                    changes);
  }
  if (request_.standard_input != earlier.request_.standard_input)
    changes.push_back({CauseKind::source, "the source on standard input changed"});
  for (Cause& change : changes_of_setting(earlier)) changes.push_back(std::move(change));
  return changes.empty() ? Causes{remaining_change_from(earlier)} : changes;
}

// An input is said to have changed only if the earlier request read that very file.
Causes RequestSummary::changes_of_inputs(const RequestSummary& earlier) const {
  Causes changes;
  const Items& before = earlier.inputs_in_order_;
  for (size_t at = 0; at < files_.size(); ++at) {
    const Item& input = inputs_in_order_[at];
    size_t twin = std::ranges::find(earlier.files_, files_[at]) - earlier.files_.begin();
    const bool is_same_file = twin < before.size();
    if (!is_same_file) {
      auto has_its_name = [&](const Item& other) {
        return base_name(other.shown) == base_name(input.shown);
      };
      const bool has_its_place =
          files_.size() == before.size() && (files_.size() == 1 || has_its_name(before[at]));
      twin = has_its_place ? at : std::ranges::find_if(before, has_its_name) - before.begin();
    }
    if (twin == before.size() || before[twin].keyed == input.keyed) continue;
    const bool is_edit = is_same_file || files_[at].starts_with('<');
    const std::string& other =
        earlier.files_[twin].starts_with('<') ? before[twin].shown : earlier.files_[twin];
    changes.push_back(
        {CauseKind::source, input.shown + (is_edit ? " changed" : " differs from " + other)});
  }
  return changes;
}

Cause RequestSummary::remaining_change_from(const RequestSummary& earlier) const {
  const Words &words = request_.arguments, &old_words = earlier.request_.arguments;
  if (words[0] != old_words[0])
    return {CauseKind::compiler,
            concat("the compiler was called ", old_words[0], ", and now ", words[0])};
  const auto [now, before] = std::ranges::mismatch(options_in_order_, earlier.options_in_order_, {},
                                                   &Item::keyed, &Item::keyed);
  if (now != options_in_order_.end() && before != earlier.options_in_order_.end())
    return {CauseKind::options, concat(now->shown, " now comes before ", before->shown)};
  // The launcher names a request after its source, or for a link after its output.
  if (request_.signature != earlier.request_.signature) {
    return {CauseKind::signature, concat("its name ", earlier.request_.signature, " became ",
                                         request_.signature, ", which counts")};
  }
  if (const auto field = first_differing_field(request_, earlier.request_))
    return {CauseKind::unknown,
            concat("its key differs in \"", *field, "\", and Kiln cannot say how")};
  return {CauseKind::unknown, "the same request had another key, and Kiln does not know why"};
}

std::string RequestSummary::restate(const std::string& difference, std::string_view path,
                                    const RequestSummary& earlier) const {
  size_t deepest = SIZE_MAX;
  for (size_t at = tmp_placeholder + 1; at < std::min(paths_.size(), earlier.paths_.size()); ++at) {
    const bool is_deeper = deepest == SIZE_MAX || paths_[at].size() > paths_[deepest].size();
    if (is_deeper && path.starts_with(paths_[at] + '/')) deepest = at;
  }
  const std::string effect = ", and so " + difference;
  if (deepest != SIZE_MAX && paths_[deepest] != earlier.paths_[deepest])
    return concat("the directory ", earlier.paths_[deepest], " became ", paths_[deepest], effect);
  if (!path.empty() && !path.starts_with('/') && ran_in_ != earlier.ran_in_)
    return concat("the working directory ", earlier.ran_in_, " became ", ran_in_, effect);
  return difference;
}

Causes RequestSummary::changes_of_setting(const RequestSummary& earlier) const {
  const schema::CompileRequestT &now = request_, &old = earlier.request_;
  Causes changes;
  auto add = [&](CauseKind kind, const auto&... parts) {
    changes.push_back({kind, concat(parts...)});
  };
  if (now.compiler != old.compiler)
    add(CauseKind::compiler, "the compiler ", old.compiler, " became ", now.compiler);
  if (now.signature != old.signature && !now.from_launcher && !old.from_launcher)
    add(CauseKind::signature, "the signature \"", old.signature, "\" became \"", now.signature,
        '"');
  if (now.target != old.target && !now.target.empty() && !old.target.empty()) {
    const bool says_native = std::ranges::any_of(
        now.arguments, [](const auto& word) { return word.ends_with("native"); });
    add(CauseKind::processor, says_native ? "\"native\" means" : "it ran on",
        " another processor than last time");
  }
  if (const auto unusable = unusable_directory_of(now); unusable != unusable_directory_of(old)) {
    add(CauseKind::variable, "the temporary directory ",
        unusable.empty() ? concat(unusable_directory_of(old), " could not be written last time")
                         : concat(unusable, " cannot be written"));
  }
  if (now.from_launcher != old.from_launcher) {
    add(CauseKind::front_end, "it came from the ", now.from_launcher ? "launcher" : "library",
        ", which shares no entries with the ", now.from_launcher ? "library" : "launcher");
  }
  if (now.directory.empty() != old.directory.empty()) {
    add(CauseKind::options, now.directory.empty() ? "its directories left the key"
                                                  : "its directories became part of the key");
  } else if (now.fixed_names != old.fixed_names) {
    add(CauseKind::options,
        now.fixed_names ? "its paths became portable" : "its paths ceased to be portable");
  } else if (now.directory != old.directory) {
    add(CauseKind::directory, "the working directory ", old.directory, " became ", now.directory,
        ", which counts with ", unlisted_option_.empty() ? "exact paths" : unlisted_option_);
  }
  return changes;
}

// The `items` that `others` lack. Among items with one key, it picks those that look different.
RequestSummary::Items RequestSummary::unmatched(const Items& items, const Items& others) {
  Items own;
  Items theirs;
  std::ranges::set_difference(items, others, back_inserter(own));
  std::ranges::set_difference(others, items, back_inserter(theirs));
  Items left;
  std::ranges::set_difference(own, theirs, back_inserter(left), {}, &Item::keyed, &Item::keyed);
  return left;
}

void RequestSummary::compare_options(Items before, const Items& now, Causes& changes) {
  constexpr CauseKind kind = CauseKind::options;
  const bool is_one_for_one = before.size() == 1 && now.size() == 1;
  for (const Item& item : now) {
    const auto twin = std::ranges::find_if(before, [&](const Item& other) {
      return stem_of(other.shown) == stem_of(item.shown) ||
             (is_one_for_one && item.shown.find_first_of("Wfm") == 1 &&
              item.shown.starts_with(other.shown.substr(0, 2)));
    });
    changes.push_back({kind, twin == before.end() ? concat(item.shown, " was added")
                                                  : concat(twin->shown, " became ", item.shown)});
    if (twin != before.end()) before.erase(twin);
  }
  for (const Item& item : before) changes.push_back({kind, concat(item.shown, " was dropped")});
}

}  // namespace kiln::toolchain
