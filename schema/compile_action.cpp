#include "schema/compile_action.hpp"

#include "base/files.hpp"
#include "base/text.hpp"

namespace kiln::schema {
namespace {

/// The signature, or else the name of the first input unless a placeholder stands for that.
std::string_view label_of(const CompileRequestT& request) {
  if (!request.signature.empty() || request.inputs.empty()) return request.signature;
  const std::string_view name = base_name(request.inputs.front()->path);
  return name.find('\0') == std::string_view::npos ? name : "";
}

}  // namespace

flatbuffers::Offset<Action> pack_action(flatbuffers::FlatBufferBuilder& builder,
                                        const CompileRequestT& request) {
  std::vector<flatbuffers::Offset<KeyField>> fields;
  std::vector<flatbuffers::Offset<flatbuffers::String>> values;
  fields.reserve(8);
  values.reserve(32);
  auto add = [&](std::string_view value) { values.push_back(builder.CreateString(value)); };
  auto end_field = [&](const char* name) {
    if (!values.empty()) fields.push_back(CreateKeyFieldDirect(builder, name, &values));
    values.clear();
  };

  for (const std::string_view value : {std::string_view(request.signature),
                                       {request.compiler},
                                       {request.target},
                                       {request.directory},
                                       {request.from_launcher ? "launcher" : "library"},
                                       {request.fixed_names ? "fixed" : "real"}})
    add(value);
  end_field("command");
  std::ranges::for_each(request.arguments, add);
  end_field("arguments");
  std::ranges::for_each(request.environment, add);
  end_field("environment");
  for (const auto& each : request.placeholders) add(static_cast<char>(each->role) + each->name);
  end_field("placeholders");
  for (const auto& input : request.inputs) {
    add(input->path);
    add(bytes_of(input->hash));
  }
  end_field("inputs");
  if (!request.standard_input.empty()) add(request.standard_input);
  end_field("standard input");
  return CreateAction(builder, builder.CreateString(compile_kind), request.generation,
                      builder.CreateVector(fields),
                      builder.CreateString(label_of(request).substr(0, 4096)),
                      builder.CreateString(request.compiler));
}

void add_action(RecipeT& recipe) {
  if (recipe.action) return;
  if (!recipe.request) reject("recipe: it has no action");
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(pack_action(builder, *recipe.request));
  recipe.action.reset(flatbuffers::GetRoot<Action>(builder.GetBufferPointer())->UnPack());
}

}  // namespace kiln::schema
