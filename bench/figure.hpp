// One row of the table that scripts/bench prints. figure.py describes the fields.
#pragma once

#include <cstdio>
#include <string>

namespace kiln::bench {

struct Measure {
  std::string name{};
  double value = 0;
};

struct Figure {
  Measure kiln;
  Measure against;
  Measure floor{};
  double at_most = 0;
  double at_least = 0;
  const char* unit = "s";
};

inline void print(const Figure& figure) {
  for (const Measure& each : {figure.kiln, figure.against, figure.floor})
    std::printf("%s\t%g\t", each.name.c_str(), each.value);
  std::printf("%g\t%g\t%s\n", figure.at_most, figure.at_least, figure.unit);
  std::fflush(stdout);
}

}  // namespace kiln::bench
