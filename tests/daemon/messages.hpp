// The least that a client can say in each kind of message.
#pragma once

#include <memory>
#include <string>

#include "schema/codec.hpp"
#include "schema/trace_generated.h"

namespace kiln::test {

inline schema::HelloT hello(uint32_t oldest = schema::protocol_version,
                            uint32_t newest = schema::protocol_version) {
  schema::HelloT message;
  message.oldest_version = oldest;
  message.newest_version = newest;
  return message;
}

inline std::unique_ptr<schema::RequestT> request_for(const std::string& signature) {
  auto request = std::make_unique<schema::RequestT>();
  request->signature = signature;
  return request;
}

inline std::unique_ptr<schema::RecipeT> recipe_for(const std::string& signature) {
  auto recipe = std::make_unique<schema::RecipeT>();
  recipe->request = request_for(signature);
  return recipe;
}

/// Under `count` tickets, from `first`.
inline schema::AskT ask_for(const std::string& signature, uint32_t first, uint32_t count = 1) {
  schema::AskT message;
  for (uint32_t ticket = first; ticket < first + count; ++ticket) {
    auto& want = message.wants.emplace_back(std::make_unique<schema::WantT>());
    want->ticket = ticket;
    want->request = request_for(signature);
  }
  return message;
}

/// With a trace that holds for anyone. The caller attaches a descriptor for each output.
inline schema::PublishT result_of(const std::string& signature, size_t outputs,
                                  const std::string& printed = "") {
  schema::ReportT report;
  report.out = printed;
  while (report.outputs.size() < outputs)
    report.outputs.push_back(std::make_unique<schema::OutputT>());
  schema::TraceT trace;
  trace.search_path = std::make_unique<schema::Hash>();
  schema::PublishT message;
  message.recipe = recipe_for(signature);
  message.outcome = std::make_unique<schema::OutcomeT>();
  message.outcome->report = schema::encode(report);
  message.outcome->trace = schema::encode(trace);
  return message;
}

}  // namespace kiln::test
