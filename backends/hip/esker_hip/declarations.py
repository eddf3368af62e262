"""The part of HIP's interface that esker uses, which ROCm 6 and 7 have alike."""

from cffi import FFI

TYPES = """
typedef struct ihipStream_t* hipStream_t;
typedef struct ihipEvent_t* hipEvent_t;
typedef struct ihipModule_t* hipModule_t;
typedef struct ihipModuleSymbol_t* hipFunction_t;
typedef struct ihipGraph* hipGraph_t;
typedef struct hipGraphExec* hipGraphExec_t;
typedef struct _hiprtcProgram* hiprtcProgram;

typedef enum { hipSuccess = 0, hipErrorOutOfMemory = 2, hipErrorNotReady = 600 } hipError_t;
typedef enum { HIPRTC_SUCCESS = 0 } hiprtcResult;
typedef enum { hipStreamCaptureModeRelaxed = 2 } hipStreamCaptureMode;
typedef enum {
  hipMemcpyHostToDevice = 1,
  hipMemcpyDeviceToHost = 2,
  hipMemcpyDeviceToDevice = 3
} hipMemcpyKind;

#define hipStreamNonBlocking 0x1
#define hipEventDisableTiming 0x2
#define hipHostMallocPortable 0x1
#define hipHostMallocMapped 0x2
#define hipHostMallocCoherent 0x40000000

// The suffix names this layout. Fields that esker does not read are left as gaps.
typedef struct {
  char name[256];
  char gap0[52];
  int warpSize;
  char gap1[80];
  int kernelExecTimeoutEnabled;
  int integrated;
  int canMapHostMemory;
  char gap2[756];
  char gcnArchName[256];
  uint64_t gap3[7];
} hipDeviceProp_tR0600;
"""

FUNCTIONS = """
const char* hipGetErrorName(hipError_t);
hipError_t hipRuntimeGetVersion(int*);
hipError_t hipGetDeviceCount(int*);
hipError_t hipGetDevicePropertiesR0600(hipDeviceProp_tR0600*, int card);
hipError_t hipDeviceGetPCIBusId(char*, int length, int card);
hipError_t hipSetDevice(int card);

hipError_t hipMemGetInfo(size_t* free, size_t* total);
hipError_t hipMalloc(void**, size_t);
hipError_t hipFree(void*);
hipError_t hipHostMalloc(void**, size_t, unsigned flags);
hipError_t hipHostFree(void*);
hipError_t hipMemcpyAsync(void* target, const void* source, size_t, hipMemcpyKind, hipStream_t);

hipError_t hipStreamCreateWithFlags(hipStream_t*, unsigned flags);
hipError_t hipStreamQuery(hipStream_t);
hipError_t hipStreamWaitEvent(hipStream_t, hipEvent_t, unsigned flags);
hipError_t hipStreamDestroy(hipStream_t);
hipError_t hipEventCreateWithFlags(hipEvent_t*, unsigned flags);
hipError_t hipEventRecord(hipEvent_t, hipStream_t);
hipError_t hipEventQuery(hipEvent_t);
hipError_t hipEventDestroy(hipEvent_t);

hipError_t hipModuleLoadData(hipModule_t*, const void* code);
hipError_t hipModuleGetFunction(hipFunction_t*, hipModule_t, const char* name);
hipError_t hipModuleLaunchKernel(
    hipFunction_t, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z, unsigned threads_x,
    unsigned threads_y, unsigned threads_z, unsigned shared_bytes, hipStream_t, void** arguments,
    void** extra);

hipError_t hipStreamBeginCapture(hipStream_t, hipStreamCaptureMode);
hipError_t hipStreamEndCapture(hipStream_t, hipGraph_t*);
hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t*, hipGraph_t, unsigned long long flags);
hipError_t hipGraphLaunch(hipGraphExec_t, hipStream_t);
hipError_t hipGraphDestroy(hipGraph_t);
hipError_t hipGraphExecDestroy(hipGraphExec_t);

const char* hiprtcGetErrorString(hiprtcResult);
hiprtcResult hiprtcCreateProgram(
    hiprtcProgram*, const char* text, const char* name, int header_count, const char** headers,
    const char** header_names);
hiprtcResult hiprtcCompileProgram(hiprtcProgram, int option_count, const char** options);
hiprtcResult hiprtcGetProgramLogSize(hiprtcProgram, size_t*);
hiprtcResult hiprtcGetProgramLog(hiprtcProgram, char*);
hiprtcResult hiprtcGetCodeSize(hiprtcProgram, size_t*);
hiprtcResult hiprtcGetCode(hiprtcProgram, char*);
hiprtcResult hiprtcDestroyProgram(hiprtcProgram*);
"""


def declared() -> FFI:
    ffi = FFI()
    ffi.cdef(TYPES + FUNCTIONS)
    return ffi
