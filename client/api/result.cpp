#include "client/api/result.hpp"

#include "base/files.hpp"
#include "base/machine.hpp"

namespace kiln {

Result ResultMaker::make(const Request& request, const toolchain::Command& command,
                         client::CommandResult result, const Settings& settings) {
  auto state = std::make_shared<Result::State>();
  state->origin = result.origin;
  if (result.origin == Origin::uncached) state->reason = result.explanation();
  if (result.status != 0 || result.outputs.empty()) {
    state->error = client::describe_failure(request, command, result, settings);
  } else {
    if (command.compiler.family == toolchain::Family::nvrtc) {
      const auto lines = split(result.out, "\n");
      for (size_t i = 0; i < std::min(request.names.size(), lines.size()); ++i) {
        state->lowered_names[request.names[i]] = lines[i];
      }
      result.out.clear();
    }
    client::OutputFile& output = result.outputs.front();
    state->is_module = output.path.ends_with(".so");
    state->executable = output.executable;
    state->module_dir = settings.module_dir;
    state->file = std::move(output.bytes);
    if (descriptors_are_scarce(state->file.get())) {
      state->mapping = new Mapping(Mapping::of_frozen(std::exchange(state->file, {})));
    }
  }
  state->log = result.out + result.err;
  return Result(std::move(state));
}

Result ResultMaker::make_failure(const Request& request, std::string_view cause) {
  auto state = std::make_shared<Result::State>();
  state->error = client::describe_failure(request, cause);
  state->reason = "no compiler ran";
  return Result(std::move(state));
}

std::string_view Result::State::bytes() const {
  if (!error.empty()) throw Error(error);
  const Mapping* known = mapping.load();
  if (known != nullptr) return known->bytes();
  auto fresh = std::make_unique<Mapping>(Mapping::of_frozen(file));
  return (mapping.compare_exchange_strong(known, fresh.get()) ? fresh.release() : known)->bytes();
}

Result::Result(std::shared_ptr<const State> state) : state_(std::move(state)) {}

bool Result::ok() const { return state_->error.empty(); }
const std::string& Result::error() const { return state_->error; }
const std::string& Result::log() const { return state_->log; }
Origin Result::origin() const { return state_->origin; }
const std::string& Result::reason() const { return state_->reason; }

std::span<const std::byte> Result::bytes() const {
  return std::as_bytes(std::span(client::as_public([&] { return state_->bytes(); })));
}

void Result::save(const std::string& path) const {
  client::as_public([&] { save_file(path, state_->bytes(), state_->executable ? 0777 : 0666); });
}

const std::string& Result::lowered_name(const std::string& name) const {
  if (!ok()) throw Error(error());
  const auto found = state_->lowered_names.find(name);
  if (found == state_->lowered_names.end()) {
    throw Error(printable(concat('"', name, "\" was not among the request's names")));
  }
  return found->second;
}

}  // namespace kiln
