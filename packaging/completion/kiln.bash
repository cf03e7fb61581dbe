# Completion of kiln and kilnd for bash. It reads their --help, and so never falls behind.

_kiln() {
  local program=${COMP_WORDS[0]} current=${COMP_WORDS[COMP_CWORD]} word
  local previous=${COMP_WORDS[COMP_CWORD - 1]} help subcommands words
  COMPREPLY=()
  help=$("$program" --help 2>/dev/null) || return
  subcommands=$(sed -n '/^Subcommands:/,/^$/s/^  \([a-z]*\) .*/\1/p' <<<"$help")
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    [[ $word != -- ]] || return
    if [[ -n $subcommands ]] && grep -qxF -- "$word" <<<"$subcommands"; then
      help+=$'\n'$("$program" "$word" --help)
      subcommands=
    elif [[ $word == "${COMP_WORDS[1]}" && $word != -* ]]; then
      return # A compiler's own command line.
    fi
  done

  if [[ $previous =~ ^-[-a-z]+$ && $help =~ [\ ,]$previous\ ([^\ $'\n']+) ]]; then
    words=${BASH_REMATCH[1]}
    [[ $words == *[\|\{]* ]] || return # Not a choice, so perhaps a file.
    words=${words#*\{}
    words=${words//[|,\}]/ }
  elif [[ $current == -* ]]; then
    words=$(sed -n 's/^  \(-.,\)\?\(--[-a-z]*\).*/\2/p' <<<"$help" | sort -u)
  elif [[ -n $subcommands ]]; then
    words="$subcommands cc c++ gcc g++ clang clang++ nvcc gfortran hipcc"
  fi
  mapfile -t COMPREPLY < <(compgen -W "${words:-}" -- "$current")
}

complete -o default -F _kiln kiln kilnd
