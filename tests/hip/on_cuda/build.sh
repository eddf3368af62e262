#!/bin/sh
# Builds libraries that stand in for ROCm 6, so that esker_hip's host code runs on an NVIDIA card.
#
# usage: build.sh OUT INCLUDE...    (folders with ROCm 6's hip/, and CUDA 13's cuda.h and nvrtc.h)
#
# Then, with libnvrtc.so.13 on the loader's path:
#   ROCM_PATH=OUT CUDA_DIALECT=backends/cuda/esker_cuda/kernels \
#     pytest --pyargs esker_conformance --backend hip
set -eu
here=$(dirname "$0") out=${1:?usage: build.sh OUT INCLUDE...}
shift
for folder; do set -- "$@" -isystem "$folder" && shift; done
empty=$(mktemp -d)
trap 'rm -r "$empty"' EXIT
mkdir -p "$out/lib"

build() {
  source=$1 library=$2 needs=$3
  shift 3
  # Linking to an empty library of the same name needs no driver here.
  c++ -shared -xc++ /dev/null -Wl,-soname,"$needs" -o "$empty/$needs"
  c++ -std=c++17 -O1 -Wall -Werror -shared -fPIC -D__HIP_PLATFORM_AMD__ "$@" "$here/$source" \
    -Wl,--no-as-needed,-z,now "$empty/$needs" -o "$out/lib/$library"
}

build runtime.cpp libamdhip64.so.6 libcuda.so.1 "$@"
build compiler.cpp libhiprtc.so.6 libnvrtc.so.13 "$@"
