// OpenCL's own binaries, which SYCL neither gives nor takes. Intel's driver for CPUs spends seconds
// on a SPIR-V module and, unlike its drivers for cards, forgets the result.
#pragma once
#include <memory>
#include <string>
#include <sycl/sycl.hpp>

#include "opencl_loader.h"

class OpenClProgram {
 public:
  enum Format { SPIRV, BINARY };

  OpenClProgram(const sycl::queue& queue, Format format, const char* bytes, size_t size)
      : context_(queue.get_context()) {
    const cl_context context = sycl::get_native<sycl::backend::opencl>(context_);
    const cl_device_id device = sycl::get_native<sycl::backend::opencl>(queue.get_device());
    auto start = reinterpret_cast<const unsigned char*>(bytes);
    cl_int status;
    const cl_program program = format == SPIRV
                                   ? OPENCL(clCreateProgramWithIL)(context, start, size, &status)
                                   : OPENCL(clCreateProgramWithBinary)(context, 1, &device, &size,
                                                                       &start, nullptr, &status);
    OPENCL(clReleaseContext)(context);
    check_opencl("reading a module", status);
    program_.reset(program, OPENCL(clReleaseProgram));
    status = OPENCL(clBuildProgram)(program, 1, &device, "", nullptr, nullptr);
    if (status) check_opencl("building a module (" + build_log(device) + ")", status);
  }

  std::string binary() const {
    const auto get = OPENCL(clGetProgramInfo);
    size_t size;
    check_opencl("sizing a binary",
                 get(program_.get(), CL_PROGRAM_BINARY_SIZES, sizeof size, &size, nullptr));
    std::string bytes(size, 0);
    char* start = bytes.data();
    check_opencl("saving a binary",
                 get(program_.get(), CL_PROGRAM_BINARIES, sizeof start, &start, nullptr));
    return bytes;
  }

  sycl::kernel kernel(const std::string& symbol) const {
    cl_int status;
    const cl_kernel native = OPENCL(clCreateKernel)(program_.get(), symbol.c_str(), &status);
    check_opencl("finding " + symbol, status);
    const std::shared_ptr<_cl_kernel> owner(native, OPENCL(clReleaseKernel));
    return sycl::make_kernel<sycl::backend::opencl>(native, context_);
  }

 private:
  std::string build_log(cl_device_id device) const {
    const auto get = OPENCL(clGetProgramBuildInfo);
    size_t size = 0;
    get(program_.get(), device, CL_PROGRAM_BUILD_LOG, 0, nullptr, &size);
    std::string log(size, 0);
    get(program_.get(), device, CL_PROGRAM_BUILD_LOG, size, log.data(), nullptr);
    return log.c_str();
  }

  sycl::context context_;
  std::shared_ptr<_cl_program> program_;
};
