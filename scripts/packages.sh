# What the scripts need of the system. On Debian and Ubuntu it is installed, and anywhere else all
# that is missing is named. For common.sh to source.
# shellcheck disable=SC2154 # It sets $checkout.

os_release() { sed -n "s/^$1=\"\?\([^\"]*\).*/\1/p" /etc/os-release; }
system="$(os_release ID) $(os_release VERSION_ID)"

is_known_system() { [[ $system =~ ^(debian\ 1[23]|ubuntu\ 2[24]\.04)$ ]]; }

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

# install_packages PACKAGE...: with apt-get. An unknown system is only told of them.
install_packages() {
  local missing=() package
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ! is_known_system; then
    echo "Nothing is installed on $system. This needs what Debian calls: ${missing[*]}" >&2
    return
  fi
  echo "Installing ${missing[*]}"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# The address from which this system takes its own release's packages.
apt_mirror() {
  local vendor=${system%% *}
  as_root apt-get update -qq >&2
  # shellcheck disable=SC2016
  apt-get indextargets --format '$(REPO_URI)' "Label: ${vendor^}" \
    "Release: $(os_release VERSION_CODENAME)" | sed -n 1p
}

is_at_least() { [[ $1 ]] && printf '%s\n' "$2" "$1" | sort --version-sort --check=quiet; }

# has_program NAME [VERSION]
has_program() {
  command -v "$1" >/dev/null || return
  (($# == 1)) || is_at_least "$("$1" --version | grep -oE '[0-9]+\.[0-9.]+' | sed -n 1p)" "$2"
}

# find_installed KIND NAME: a file in the folders that CMake searches, or in a folder of one of them.
# KIND is include or lib.
find_installed() {
  local prefixes prefix file
  IFS=: read -ra prefixes <<<"${CMAKE_PREFIX_PATH:+$CMAKE_PREFIX_PATH:}/usr/local:/usr"
  for prefix in "${prefixes[@]}"; do
    for file in "$prefix/$1"{,64}/{,*/}"$2"; do
      if [[ -e $file ]]; then echo "$file" && return; fi
    done
  done
  false
}

# has_header NAME [MACRO VERSION]: the macros whose names match MACRO give the parts of its version.
has_header() {
  local file
  file=$(find_installed include "$1") || return
  (($# == 1)) ||
    is_at_least "$(sed -nE "s/^# *define +$2 +\"?([0-9.]+).*/\1/p" "$file" | paste -sd.)" "$3"
}

has_library() { find_installed lib "$1" >/dev/null; }
has_compiler_library() { [[ $("${CXX:-g++}" -print-file-name="$1" 2>/dev/null) == /* ]]; }

# need DESCRIPTION TEST...: remembers DESCRIPTION unless the test passes.
lacking=()
need() { "${@:2}" || lacking+=("$1"); }

check_build_needs() {
  need 'g++ 12 or later, or another compiler in CXX' has_program "${CXX:-g++}" 12
  need 'the static C library, libc.a' has_compiler_library libc.a
  need 'the static C++ library, libstdc++.a' has_compiler_library libstdc++.a
  need 'CMake 3.22 or later' has_program cmake 3.22
  need 'Ninja' has_program ninja
  need 'Python 3.10 or later' has_program python3 3.10
  need "Python's venv and ensurepip modules" python3 -c 'import ensurepip, venv' 2>/dev/null
  need "FlatBuffers' flatc, 2.0 or later" has_program flatc 2.0
  need "FlatBuffers' headers" has_header flatbuffers/flatbuffers.h
  need "Boost's headers, 1.81 or later" has_header boost/version.hpp BOOST_VERSION 108100
  need 'the static Boost.Context, libboost_context.a' has_library libboost_context.a
  need 'Catch2 2.13 or 3' eval 'has_header catch2/catch.hpp || has_header catch2/catch_all.hpp'
  need 'CLI11 2' has_header CLI/Version.hpp CLI11_VERSION 2
  need 'libcurl 7.88 or later' has_header curl/curlver.h LIBCURL_VERSION 7.88
  need 'libnats (nats.c) 3.4 or later' has_header nats/version.h NATS_VERSION_STRING 3.4
  need "nlohmann's JSON" has_header nlohmann/json.hpp
  need 'OpenSSL 3' has_header openssl/opensslv.h OPENSSL_VERSION_MAJOR 3
  need "OpenSSL's static libcrypto.a" has_library libcrypto.a
  need 'spdlog' has_header spdlog/spdlog.h
  need 'SQLite 3.37 or later' has_header sqlite3.h SQLITE_VERSION 3.37
  need 'toml++ 3' has_header toml++/toml.h
  need 'UTF8-CPP' has_header utf8.h
  need 'xxHash 0.8 or later' has_header xxhash.h 'XXH_VERSION_M[A-Z]+' 0.8
  need 'zstd' has_header zstd.h
  ((${#lacking[@]})) || return 0
  {
    echo "Kiln installs packages only on Debian 12 and 13 and on Ubuntu 22.04 and 24.04. This $system lacks:"
    printf '  %s\n' "${lacking[@]}"
    echo "Libraries need their headers. For any outside /usr and /usr/local, set CMAKE_PREFIX_PATH."
  } >&2
  exit 1
}

# Ubuntu 22.04 has no toml++, and its Boost, FlatBuffers, libcurl and libnats are too old.
provide_newer_libraries() {
  local folder=$checkout/build/newer
  unpack_newer "$folder" libboost{,-context}1.83-dev libtomlplusplus-dev
  CC=gcc-12 CXX=g++-12 build_newer "$folder/usr" curl flatbuffers nats.c
  build_options+=(-DCMAKE_C_COMPILER=gcc-12 -DCMAKE_CXX_COMPILER=g++-12
    "-DCMAKE_PREFIX_PATH=$folder/usr")
}

install_build_packages() {
  is_known_system || { check_build_needs && return; }
  local packages=(g++ cmake ninja-build catch2 libcli11-dev libspdlog-dev
    libsqlite3-dev libssl-dev libutfcpp-dev libxxhash-dev libzstd-dev nlohmann-json3-dev python3-dev
    python3-venv)
  local recent=(flatbuffers-compiler libcurl4-openssl-dev libflatbuffers-dev libnats-dev
    libtomlplusplus-dev)
  case $system in
  'ubuntu 22.04')
    install_packages "${packages[@]}" g++-12
    provide_newer_libraries
    ;;
  'debian 12') install_packages "${packages[@]}" "${recent[@]}" libboost{,-context}1.81-dev ;;
  *) install_packages "${packages[@]}" "${recent[@]}" libboost{,-context}1.83-dev ;;
  esac
}

# provide PROGRAM PACKAGE: puts a server's program on PATH. The package is only unpacked, since
# installing it would start the server.
provide() {
  local folder=$checkout/build/unpacked/$2
  PATH=$PATH:/usr/sbin:$folder/usr/sbin:$folder/usr/bin
  if has_program "$1" || ! is_known_system; then return; fi
  if [[ $system == 'ubuntu 22.04' ]]; then
    unpack_newer "$folder" "$2"
    return
  fi
  mkdir -p "$folder"
  (cd "$folder" && apt-get download -qq "$2" 2>/dev/null && dpkg -x ./*.deb .) || install_packages "$2"
}

# Each is PACKAGE:PROGRAM, or one name for both.
test_tools=(bindfs bsdutils:script btrfs-progs:mkfs.btrfs bubblewrap:bwrap clang curl
  e2fsprogs:mkfs.ext4 erofs-utils:mkfs.erofs gdb gfortran git graphviz:dot lld llvm:llvm-dwarfdump
  make man-db:man pkgconf:pkg-config procps:ps python3-dev:python3-config socat sqlite3
  squashfs-tools:mksquashfs squashfuse strace systemd:systemd-analyze tcc valgrind zsh)

provide_test_tools() {
  provide nats-server nats-server
  if [[ $system == 'debian 13' ]]; then provide promtool promtool; else provide promtool prometheus; fi
  if is_known_system; then
    install_packages "${test_tools[@]%:*}" python3-numpy
    [[ $system != 'debian 13' ]] || install_packages binutils-gold # Elsewhere g++ brings it.
    [[ $system == ubuntu* ]] || install_packages chromium # Ubuntu has it only as a snap.
    return
  fi
  local program
  for program in "${test_tools[@]#*:}" ld.gold nats-server promtool; do
    need "$program, for the tests" has_program "$program"
  done
  need 'NumPy, for the tests' python3 -c 'import numpy' 2>/dev/null
}
