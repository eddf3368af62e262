// What dpctl lacks, for cffi, which reads this file too. A function that returns an int gives 0,
// or else leaves its cause for esker_sycl_error. `device` and `queue` are dpctl's references.

typedef struct {
  char pci_address[32];  // empty if unknown
  uint8_t uuid[16];      // zeros if unknown
  int64_t free_memory;   // -1 if unknown
  int32_t integrated, integer_dot, graphs;
} esker_sycl_facts;

typedef struct {
  int32_t is_address;
  uint64_t bits;  // of an address, an int32 or a float32
} esker_sycl_argument;

typedef struct {
  const void* kernel;
  uint64_t blocks_x, blocks_y, threads;
  int32_t argument_count;
  const esker_sycl_argument* arguments;
} esker_sycl_launch;

typedef struct {
  const char* start;
  uint64_t size;
} esker_sycl_bytes;

const char* esker_sycl_error(void);

// Ends anything that came through a `void**`.
void esker_sycl_release(void* object);

int esker_sycl_describe(void* device, esker_sycl_facts* facts);

int esker_sycl_copy(void* queue, uint64_t target, uint64_t source, uint64_t bytes);
int esker_sycl_record(void* queue, void** event);
int esker_sycl_after(void* queue, void* event);
int esker_sycl_is_done(void* event, int32_t* done);

int esker_sycl_load(void* queue, const char* spirv, uint64_t bytes, void** module);
// These two are for OpenCL alone. The binary lasts until this thread's next translation.
int esker_sycl_translate(void* queue, const char* spirv, uint64_t bytes, esker_sycl_bytes* binary);
int esker_sycl_load_binary(void* queue, const char* binary, uint64_t bytes, void** module);
int esker_sycl_find(void* module, const char* symbol, void** kernel);

int esker_sycl_run(void* queue, const esker_sycl_launch* launches, int32_t count);
int esker_sycl_capture(void* queue, const esker_sycl_launch* launches, int32_t count, void** graph);
int esker_sycl_replay(void* queue, void* graph);
