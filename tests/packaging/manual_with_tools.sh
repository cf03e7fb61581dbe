#!/usr/bin/env bash
# Runs the manual's commands that need others' tools, with the `kiln` on PATH: make, CMake, Clang,
# nvcc, NVRTC, perf, man, torchrun, and a python3 with pip, setuptools and PyTensor.
train=$(realpath "$(dirname "$0")/train.py")
# shellcheck source=tests/packaging/new_home.sh
source "$(dirname "$0")/new_home.sh"

says 'compile each kernel once' man kiln

echo "Make and CMake"
echo 'int main(void) { return 0; }' >main.c
echo "test: main.o; \$(CC) main.o -o main && ./main && rm main main.o" >Makefile
says '0 hits, 2 compiles' kiln run -- make test
says '2 hits, 0 compiles' kiln run -- make test
new_store
for _ in cold warm; do make test CC="kiln gcc" >/dev/null; done
[[ $(counts) == '2 0 2' ]]
new_store
echo 'int main() {}' >main.cpp
printf 'cmake_minimum_required(VERSION 3.22)\nproject(p CXX)\nadd_executable(p main.cpp)\n' >CMakeLists.txt
cmake -B build -DCMAKE_CXX_COMPILER_LAUNCHER=kiln -DCMAKE_CXX_LINKER_LAUNCHER=kiln >/dev/null
for _ in cold warm; do cmake --build build --clean-first >/dev/null; done
[[ $(counts) == '2 0 2' ]]

echo "pip, torchrun and PyTensor"
mkdir package
echo 'void* PyInit_p(void) { return 0; }' >package/p.c
echo 'from setuptools import *; setup(name="p", ext_modules=[Extension("p", ["p.c"])])' >package/setup.py
for expected in '0 hits, 2 compiles' '2 hits, 0 compiles'; do (
  cd package && rm -rf build
  says "$expected" kiln run -- pip install --quiet --no-build-isolation --upgrade --target ../site .
); done
new_store
says '21 hits, 3 compiles' kiln run -- torchrun --nproc-per-node 8 "$train"
new_store
kiln shims ~/.kiln-shims >/dev/null
pytensor() {
  PYTENSOR_FLAGS=linker=cvm,cxx=$HOME/.kiln-shims/g++,base_compiledir=$1 python3 -c '
import pytensor, pytensor.tensor as pt
x = pt.vector()
print(pytensor.function([x], 2 * x)([21]))'
}
says '\[42\.\]' pytensor ~/first
read -r compiles _ <<<"$(counts)"
says '\[42\.\]' pytensor ~/second
[[ $compiles != 0 && $(counts) == "$compiles 0 "* ]]

echo "Other targets"
new_store
echo '__global__ void k(float* x) { x[0] = 1; }' >k.cu
KILN_TAG=training kiln g++ -c main.cpp
KILN_TAG=training kiln nvcc -arch=sm_80 -cubin k.cu
says '1 built, 1 already warm' kiln warm --tag training --compiler clang++ --as training-clang
says '1 built, 1 already warm' kiln warm --tag training --arch sm_90 --as training-h100
kiln clang++ -c main.cpp
kiln nvcc -arch=sm_90 -cubin k.cu
[[ $(counts) == '4 0 4' ]]
echo 'template <class T> __global__ void k(T* x) { x[0] = 1; }' >template.cu
says '_Z1kIfEvPT_' kiln compile template.cu -o k.out --compiler nvrtc --arch sm_90 --format ptx --name 'k<float>'
says 'target sm_90' cat k.out

echo "Profiling a module"
kernel='void spin() { for (volatile long i = 0; i < 300000000; i = i + 1) {} }'
if python3 -c 'import kiln' 2>/dev/null; then
  program=(python3 -c "import kiln
kiln.compile('extern \"C\" $kernel').load().function('void spin()')()")
else
  prefix=$(dirname "$(type -P kiln)")/..
  g++ -std=c++20 -x c++ - -o program -I"$prefix/include" -L"$prefix/lib" -Wl,-rpath,"$prefix/lib" -lkiln <<END
#include <kiln/client.hpp>
int main() {
  kiln::Client().compile({.source = R"(extern "C" $kernel)"}).load().function<void()>("spin")();
}
END
  program=(./program)
fi
KILN_MODULE_DIR=$HOME/modules perf record --quiet --output perf.data "${program[@]}"
says '\[\.\] spin' perf report --input perf.data
echo "The manual's commands work with others' tools."
