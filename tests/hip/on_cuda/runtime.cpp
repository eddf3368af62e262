// For tests only: the HIP calls that esker makes, on NVIDIA's driver. It is compiled against AMD's
// header, so its signatures, structs, flags and statuses are AMD's own.
#include <cuda.h>
#include <hip/hip_runtime_api.h>
#include <hip/hip_version.h>

#include <cstdio>
#include <map>
#include <mutex>

namespace {

struct Status {
  CUresult cuda;
  hipError_t hip;
  const char* name;
};

#define STATUS(cuda, hip) {cuda, hip, #hip}
constexpr Status STATUSES[] = {
    STATUS(CUDA_SUCCESS, hipSuccess),
    STATUS(CUDA_ERROR_INVALID_VALUE, hipErrorInvalidValue),
    STATUS(CUDA_ERROR_OUT_OF_MEMORY, hipErrorOutOfMemory),
    STATUS(CUDA_ERROR_NO_DEVICE, hipErrorNoDevice),
    STATUS(CUDA_ERROR_INVALID_DEVICE, hipErrorInvalidDevice),
    STATUS(CUDA_ERROR_INVALID_IMAGE, hipErrorInvalidImage),
    STATUS(CUDA_ERROR_INVALID_CONTEXT, hipErrorInvalidContext),
    STATUS(CUDA_ERROR_INVALID_HANDLE, hipErrorInvalidHandle),
    STATUS(CUDA_ERROR_NOT_FOUND, hipErrorNotFound),
    STATUS(CUDA_ERROR_NOT_READY, hipErrorNotReady),
    STATUS(CUDA_ERROR_ILLEGAL_ADDRESS, hipErrorIllegalAddress),
    STATUS(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, hipErrorLaunchOutOfResources),
    STATUS(CUDA_ERROR_LAUNCH_FAILED, hipErrorLaunchFailure),
};

hipError_t as_hip(CUresult result) {
  for (const Status& status : STATUSES) {
    if (status.cuda == result) return status.hip;
  }
  std::fprintf(stderr, "CUDA's status %d becomes hipErrorUnknown\n", result);
  return hipErrorUnknown;
}

}  // namespace

#define TRY(call) \
  if (const CUresult result = (call)) return as_hip(result)

const char* hipGetErrorName(hipError_t error) {
  for (const Status& status : STATUSES) {
    if (status.hip == error) return status.name;
  }
  return "hipErrorUnknown";
}

hipError_t hipRuntimeGetVersion(int* version) {
  *version = HIP_VERSION;
  return hipSuccess;
}

hipError_t hipGetDeviceCount(int* count) {
  TRY(cuInit(0));
  return as_hip(cuDeviceGetCount(count));
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int index) {
  hipDeviceProp_t& p = *properties = {};
  CUdevice card;
  TRY(cuInit(0));
  TRY(cuDeviceGet(&card, index));
  TRY(cuDeviceGetName(p.name, sizeof p.name, card));
  const std::pair<int*, CUdevice_attribute> attributes[] = {
      {&p.major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
      {&p.minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
      {&p.warpSize, CU_DEVICE_ATTRIBUTE_WARP_SIZE},
      {&p.kernelExecTimeoutEnabled, CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT},
      {&p.integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED},
      {&p.canMapHostMemory, CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY},
  };
  for (const auto& [field, name] : attributes) TRY(cuDeviceGetAttribute(field, name, card));
  std::snprintf(p.gcnArchName, sizeof p.gcnArchName, "sm_%d%d", p.major, p.minor);
  return hipSuccess;
}

hipError_t hipDeviceGetPCIBusId(char* address, int length, int index) {
  CUdevice card;
  TRY(cuDeviceGet(&card, index));
  return as_hip(cuDeviceGetPCIBusId(address, length, card));
}

// A thread that has not called this has no context, so forgetting it is noticed.
hipError_t hipSetDevice(int index) {
  static std::mutex mutex;
  static std::map<int, CUcontext> contexts;
  const std::lock_guard lock(mutex);
  if (!contexts[index]) {
    CUdevice card;
    TRY(cuInit(0));
    TRY(cuDeviceGet(&card, index));
    TRY(cuDevicePrimaryCtxRetain(&contexts[index], card));
  }
  return as_hip(cuCtxSetCurrent(contexts[index]));
}

hipError_t hipMemGetInfo(size_t* free, size_t* total) { return as_hip(cuMemGetInfo(free, total)); }

hipError_t hipMalloc(void** memory, size_t size) {
  *memory = nullptr;
  return size ? as_hip(cuMemAlloc((CUdeviceptr*)memory, size)) : hipSuccess;
}

hipError_t hipFree(void* memory) {
  return memory ? as_hip(cuMemFree((CUdeviceptr)memory)) : hipSuccess;
}

// NVIDIA's pinned memory is always coherent. AMD's may not be unless asked, so we insist.
hipError_t hipHostMalloc(void** memory, size_t size, unsigned flags) {
  *memory = nullptr;
  if (flags != (hipHostMallocPortable | hipHostMallocMapped | hipHostMallocCoherent)) {
    return hipErrorInvalidValue;
  }
  const unsigned mapped = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
  return size ? as_hip(cuMemHostAlloc(memory, size, mapped)) : hipSuccess;
}

hipError_t hipHostFree(void* memory) { return memory ? as_hip(cuMemFreeHost(memory)) : hipSuccess; }

hipError_t hipMemcpyAsync(void* target, const void* source, size_t size, hipMemcpyKind kind,
                          hipStream_t stream) {
  const auto to = (CUdeviceptr)target, from = (CUdeviceptr)source;
  if (!size) return hipSuccess;
  switch (kind) {
    case hipMemcpyHostToDevice:
      return as_hip(cuMemcpyHtoDAsync(to, source, size, (CUstream)stream));
    case hipMemcpyDeviceToHost:
      return as_hip(cuMemcpyDtoHAsync(target, from, size, (CUstream)stream));
    case hipMemcpyDeviceToDevice:
      return as_hip(cuMemcpyDtoDAsync(to, from, size, (CUstream)stream));
    default:
      return hipErrorInvalidValue;
  }
}

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags) {
  if (flags != hipStreamNonBlocking) return hipErrorInvalidValue;
  return as_hip(cuStreamCreate((CUstream*)stream, CU_STREAM_NON_BLOCKING));
}

hipError_t hipStreamQuery(hipStream_t stream) { return as_hip(cuStreamQuery((CUstream)stream)); }

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) {
  if (flags) return hipErrorInvalidValue;
  return as_hip(cuStreamWaitEvent((CUstream)stream, (CUevent)event, 0));
}

hipError_t hipStreamDestroy(hipStream_t stream) {
  return as_hip(cuStreamDestroy((CUstream)stream));
}

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned flags) {
  if (flags != hipEventDisableTiming) return hipErrorInvalidValue;
  return as_hip(cuEventCreate((CUevent*)event, CU_EVENT_DISABLE_TIMING));
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  return as_hip(cuEventRecord((CUevent)event, (CUstream)stream));
}

hipError_t hipEventQuery(hipEvent_t event) { return as_hip(cuEventQuery((CUevent)event)); }
hipError_t hipEventDestroy(hipEvent_t event) { return as_hip(cuEventDestroy((CUevent)event)); }

hipError_t hipModuleLoadData(hipModule_t* module, const void* code) {
  return as_hip(cuModuleLoadData((CUmodule*)module, code));
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
  return as_hip(cuModuleGetFunction((CUfunction*)function, (CUmodule)module, name));
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned blocks_x, unsigned blocks_y,
                                 unsigned blocks_z, unsigned threads_x, unsigned threads_y,
                                 unsigned threads_z, unsigned shared_bytes, hipStream_t stream,
                                 void** arguments, void** extra) {
  if (extra) return hipErrorInvalidValue;
  return as_hip(cuLaunchKernel((CUfunction)function, blocks_x, blocks_y, blocks_z, threads_x,
                               threads_y, threads_z, shared_bytes, (CUstream)stream, arguments,
                               nullptr));
}

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) {
  if (mode != hipStreamCaptureModeRelaxed) return hipErrorInvalidValue;
  return as_hip(cuStreamBeginCapture((CUstream)stream, CU_STREAM_CAPTURE_MODE_RELAXED));
}

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* graph) {
  return as_hip(cuStreamEndCapture((CUstream)stream, (CUgraph*)graph));
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* executable, hipGraph_t graph,
                                        unsigned long long flags) {
  if (flags) return hipErrorInvalidValue;
  return as_hip(cuGraphInstantiateWithFlags((CUgraphExec*)executable, (CUgraph)graph, 0));
}

hipError_t hipGraphLaunch(hipGraphExec_t executable, hipStream_t stream) {
  return as_hip(cuGraphLaunch((CUgraphExec)executable, (CUstream)stream));
}

hipError_t hipGraphDestroy(hipGraph_t graph) { return as_hip(cuGraphDestroy((CUgraph)graph)); }

hipError_t hipGraphExecDestroy(hipGraphExec_t executable) {
  return as_hip(cuGraphExecDestroy((CUgraphExec)executable));
}
