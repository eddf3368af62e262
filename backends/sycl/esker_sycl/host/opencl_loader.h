// OpenCL's functions, from the loader that the SYCL runtime opened.
#pragma once
#include <dlfcn.h>

#include <stdexcept>
#include <string>
#include <sycl/backend/opencl.hpp>

// Not linked, since a machine with Level Zero alone has no such library.
#define OPENCL(name) reinterpret_cast<decltype(&name)>(opencl_symbol(#name))

inline void* opencl_symbol(const char* name) {
  static void* const loader = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_NOLOAD);
  void* const symbol = loader ? dlsym(loader, name) : nullptr;
  if (!symbol) throw std::runtime_error(std::string("OpenCL's loader lacks ") + name);
  return symbol;
}

inline void check_opencl(const std::string& work, cl_int status) {
  if (status) throw std::runtime_error(work + " gave OpenCL's error " + std::to_string(status));
}
