// A wrapper's script, which is read for the variables that it can consult.

#include "fuzz/support.hpp"
#include "toolchain/trace/script_variables.hpp"

namespace kiln::fuzz {

void try_input(std::string_view input) {
  using namespace toolchain;
  for (const std::string& word : words_in(input))
    expect(input.find(word) != std::string_view::npos, "a word is the script's");
  names_user_entry(input);
  for (const auto read :
       {commands_in_shell, variables_in_shell, variables_in_python, variables_in_perl})
    read(input);
}

}  // namespace kiln::fuzz
