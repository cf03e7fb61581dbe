#include "client/completion.hpp"

#include "base/memory.hpp"
#include "toolchain/depfile.hpp"
#include "toolchain/places.hpp"

namespace kiln::client {

using schema::items;
using schema::Role;
using toolchain::expand;

void Completion::read_report(const schema::Report& report, std::span<Fd> files,
                             const toolchain::Command& command, const toolchain::Plan& plan) {
  if (items(report.outputs()).size() != files.size()) schema::reject("report");
  needs_bare = report.verdict() == schema::Verdict::needs_bare;
  if (needs_bare) reason = schema::text(report.reason());
  status = report.status();
  signal = report.signal();
  out = expand(schema::text(report.out()), plan.paths);
  err = expand(schema::text(report.err()), plan.paths);

  for (const schema::Output* output : items(report.outputs())) {
    const size_t place = output->place();
    const Role role = place < plan.paths.size() ? plan.request.places[place]->role : Role::working;
    if (role != Role::output && role != Role::depfile) schema::reject("report");
    Fd file = std::move(files[outputs.size()]);
    if (role == Role::depfile && plan.request.directory.empty()) {
      file = make_sealed_file(toolchain::expand_depfile(Mapping::of_sealed(file).bytes(),
                                                        plan.paths, command.compiler.family));
    }
    outputs.push_back({plan.paths[place], std::move(file), output->executable(), output->fate(),
                       role == Role::depfile});
  }
}

}  // namespace kiln::client
