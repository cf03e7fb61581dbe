#compdef kiln kilnd
# Completion for zsh. It reads the programs' --help, and so never falls behind.

local help=$($words[1] --help 2>/dev/null)
local -a subcommands=(${(f)"$(sed -n '/^Subcommands:/,/^$/s/^  \([a-z]*\)  *\(.*\)/\1:\2/p' <<<$help)"})
local dashes=$words[(i)--]

if ((dashes < CURRENT)); then
  if [[ $words[2] != run ]]; then _files; return; fi
  shift $dashes words && ((CURRENT -= dashes)) && _normal
elif ((CURRENT > 2)) && [[ $words[2] != -* && -z ${(M)subcommands:#$words[2]:*} ]]; then
  shift words && ((CURRENT--)) && _normal # A compiler's own command line.
elif [[ $PREFIX == -* ]]; then
  [[ $words[2] == -* ]] || help+=$'\n'$($words[1] $words[2] --help)
  compadd -- ${(u)${(f)"$(sed -n 's/^  \(-.,\)\?\(--[-a-z]*\).*/\2/p' <<<$help)"}}
elif ((CURRENT == 2 && $#subcommands)); then
  _describe subcommand subcommands
  compadd -- cc c++ gcc g++ clang clang++ nvcc
else
  _files
fi
