// For tests only: hipRTC's interface on NVRTC. The dialect.h in the folder CUDA_DIALECT takes the
// place of HIP's.
#include <hip/hiprtc.h>
#include <nvrtc.h>

#include <cstdlib>
#include <string>
#include <vector>

namespace {

hiprtcResult as_hip(nvrtcResult result) {
  switch (result) {
    case NVRTC_SUCCESS:
      return HIPRTC_SUCCESS;
    case NVRTC_ERROR_INVALID_OPTION:
      return HIPRTC_ERROR_INVALID_OPTION;
    case NVRTC_ERROR_COMPILATION:
      return HIPRTC_ERROR_COMPILATION;
    default:
      return HIPRTC_ERROR_INTERNAL_ERROR;
  }
}

// Empty for what NVRTC does anyway. The rest passes through, and NVRTC refuses what it lacks.
std::string as_nvrtc(const std::string& option) {
  const std::string architecture = "--offload-arch=";
  if (option.rfind(architecture, 0) == 0) return "-arch=" + option.substr(architecture.size());
  if (option == "-ffp-contract=off") return "--fmad=false";
  return option == "-O3" || option == "-mno-wavefrontsize64" ? "" : option;
}

}  // namespace

const char* hiprtcGetErrorString(hiprtcResult result) {
  if (result == HIPRTC_SUCCESS) return "HIPRTC_SUCCESS";
  if (result == HIPRTC_ERROR_COMPILATION) return "HIPRTC_ERROR_COMPILATION";
  if (result == HIPRTC_ERROR_INVALID_OPTION) return "HIPRTC_ERROR_INVALID_OPTION";
  if (result == HIPRTC_ERROR_INVALID_INPUT) return "CUDA_DIALECT is not set";
  return "HIPRTC_ERROR_INTERNAL_ERROR";
}

hiprtcResult hiprtcCreateProgram(hiprtcProgram* program, const char* text, const char* name,
                                 int count, const char** headers, const char** header_names) {
  return as_hip(
      nvrtcCreateProgram((nvrtcProgram*)program, text, name, count, headers, header_names));
}

hiprtcResult hiprtcCompileProgram(hiprtcProgram program, int count, const char** options) {
  const char* dialect = std::getenv("CUDA_DIALECT");
  if (!dialect) return HIPRTC_ERROR_INVALID_INPUT;
  std::vector<std::string> translated = {std::string("-I") + dialect};
  for (int i = 0; i < count; i++) translated.push_back(as_nvrtc(options[i]));
  std::vector<const char*> given;
  for (const std::string& option : translated) {
    if (!option.empty()) given.push_back(option.c_str());
  }
  return as_hip(nvrtcCompileProgram((nvrtcProgram)program, given.size(), given.data()));
}

hiprtcResult hiprtcGetProgramLogSize(hiprtcProgram program, size_t* size) {
  return as_hip(nvrtcGetProgramLogSize((nvrtcProgram)program, size));
}

hiprtcResult hiprtcGetProgramLog(hiprtcProgram program, char* log) {
  return as_hip(nvrtcGetProgramLog((nvrtcProgram)program, log));
}

hiprtcResult hiprtcGetCodeSize(hiprtcProgram program, size_t* size) {
  return as_hip(nvrtcGetCUBINSize((nvrtcProgram)program, size));
}

hiprtcResult hiprtcGetCode(hiprtcProgram program, char* code) {
  return as_hip(nvrtcGetCUBIN((nvrtcProgram)program, code));
}

hiprtcResult hiprtcDestroyProgram(hiprtcProgram* program) {
  return as_hip(nvrtcDestroyProgram((nvrtcProgram*)program));
}
