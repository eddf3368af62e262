#include <algorithm>
#include <any>
#include <cstdint>
#include <cstring>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <sycl/sycl.hpp>
#include <vector>

#include "opencl_loader.h"
#include "opencl_program.h"

#pragma GCC visibility push(default)
extern "C" {
#include "esker_sycl.h"
}
#pragma GCC visibility pop

namespace {

namespace oneapi = sycl::ext::oneapi::experimental;
namespace intel = sycl::ext::intel::info::device;

using Module = std::function<sycl::kernel(const char* symbol)>;
using Graph = oneapi::command_graph<oneapi::graph_state::executable>;

thread_local std::string last_error;

template <typename Work>
int reported(Work work) noexcept {
  try {
    work();
    return 0;
  } catch (const std::exception& error) {
    last_error = error.what();
  } catch (...) {
    last_error = "an unknown exception";
  }
  return 1;
}

template <typename Object>
void* boxed(Object object) {
  return new std::any(std::move(object));
}

template <typename Object>
Object& unboxed(const void* box) {
  return std::any_cast<Object&>(*static_cast<std::any*>(const_cast<void*>(box)));
}

sycl::queue& queue_at(void* reference) { return *static_cast<sycl::queue*>(reference); }

// Drivers throw for queries that they do not know, some even after claiming the aspect.
template <typename Query>
std::optional<typename Query::return_type> ask(const sycl::device& device) {
  try {
    return device.get_info<Query>();
  } catch (const sycl::exception&) {
    return std::nullopt;
  }
}

bool has_integer_dot(const sycl::device& device) {
  if (device.get_backend() == sycl::backend::opencl) {
    const auto names = device.get_info<sycl::info::device::extensions>();
    return std::count(names.begin(), names.end(), "cl_khr_integer_dot_product");
  }
  // Level Zero's list of extensions is made up by the runtime. Intel's GPUs are numbered by
  // generation, with unknown ones last, and DP4A came with Tiger Lake.
  const auto architecture = ask<oneapi::info::device::architecture>(device);
  return architecture && *architecture >= oneapi::architecture::intel_gpu_tgllp;
}

// A driver may hold work back until somebody blocks on it, and nobody here does.
void flush(sycl::queue& queue) {
  if (queue.get_backend() != sycl::backend::opencl) return queue.ext_oneapi_prod();
  // On OpenCL the runtime's own call is clFinish, a wait without a bound.
  const cl_command_queue native = sycl::get_native<sycl::backend::opencl>(queue);
  const cl_int status = OPENCL(clFlush)(native);
  OPENCL(clReleaseCommandQueue)(native);
  check_opencl("flushing a queue", status);
}

void add_launch(sycl::handler& group, const esker_sycl_launch& launch) {
  for (int i = 0; i < launch.argument_count; i++) {
    const esker_sycl_argument& argument = launch.arguments[i];
    if (argument.is_address) {
      group.set_arg(i, reinterpret_cast<void*>(argument.bits));
    } else {
      group.set_arg(i, static_cast<uint32_t>(argument.bits));
    }
  }
  // SYCL's last dimension is SPIR-V's x.
  const sycl::nd_range<2> range({launch.blocks_y, launch.blocks_x * launch.threads},
                                {1, launch.threads});
  group.parallel_for(range, unboxed<sycl::kernel>(launch.kernel));
}

}  // namespace

const char* esker_sycl_error(void) { return last_error.c_str(); }

void esker_sycl_release(void* object) { delete static_cast<std::any*>(object); }

int esker_sycl_describe(void* reference, esker_sycl_facts* facts) {
  return reported([&] {
    const auto& device = *static_cast<sycl::device*>(reference);
    *facts = {};
    ask<intel::pci_address>(device).value_or("").copy(facts->pci_address,
                                                      sizeof facts->pci_address - 1);
    if (const auto uuid = ask<intel::uuid>(device)) {
      std::copy(uuid->begin(), uuid->end(), facts->uuid);
    }
    facts->free_memory = ask<intel::free_memory>(device).value_or(-1);
    facts->integrated = ask<sycl::info::device::host_unified_memory>(device).value_or(false);
    facts->integer_dot = has_integer_dot(device);
    facts->graphs = device.has(sycl::aspect::ext_oneapi_limited_graph);
  });
}

int esker_sycl_copy(void* reference, uint64_t target, uint64_t source, uint64_t bytes) {
  return reported([&] {
    sycl::queue& queue = queue_at(reference);
    const auto to = reinterpret_cast<void*>(target);
    const auto from = reinterpret_cast<const void*>(source);
    const auto on_device = [&](const void* address) {
      return sycl::get_pointer_type(address, queue.get_context()) == sycl::usm::alloc::device;
    };
    if (on_device(to) || on_device(from)) {
      oneapi::memcpy(queue, to, from, bytes);
    } else {
      // The card's copy engine would carry every byte over the bus twice.
      queue.submit(
          [&](sycl::handler& group) { group.host_task([=] { std::memcpy(to, from, bytes); }); });
    }
  });
}

int esker_sycl_record(void* reference, void** event) {
  return reported([&] {
    sycl::queue& queue = queue_at(reference);
    const sycl::event barrier = queue.ext_oneapi_submit_barrier();
    flush(queue);
    *event = boxed(barrier);
  });
}

// A barrier that is given the event itself blocks this thread while a host task comes before it.
int esker_sycl_after(void* queue, void* event) {
  return reported([&] {
    queue_at(queue).submit([&](sycl::handler& group) {
      group.depends_on(unboxed<sycl::event>(event));
      group.ext_oneapi_barrier();
    });
  });
}

int esker_sycl_is_done(void* event, int32_t* done) {
  return reported([&] {
    const auto status =
        unboxed<sycl::event>(event).get_info<sycl::info::event::command_execution_status>();
    if (static_cast<int>(status) == UR_EVENT_STATUS_ERROR) {
      throw std::runtime_error("the device reports that its work failed");
    }
    *done = status == sycl::info::event_command_status::complete;
  });
}

int esker_sycl_load(void* queue, const char* spirv, uint64_t bytes, void** module) {
  return reported([&] {
    const auto start = reinterpret_cast<const std::byte*>(spirv);
    auto source = oneapi::create_kernel_bundle_from_source(
        queue_at(queue).get_context(), oneapi::source_language::spirv,
        std::vector<std::byte>(start, start + bytes));
    *module = boxed<Module>([bundle = oneapi::build(source)](const char* symbol) mutable {
      return bundle.ext_oneapi_get_kernel(symbol);
    });
  });
}

int esker_sycl_translate(void* queue, const char* spirv, uint64_t bytes, esker_sycl_bytes* binary) {
  return reported([&] {
    thread_local std::string latest;
    latest = OpenClProgram(queue_at(queue), OpenClProgram::SPIRV, spirv, bytes).binary();
    *binary = {latest.data(), latest.size()};
  });
}

int esker_sycl_load_binary(void* queue, const char* binary, uint64_t bytes, void** module) {
  return reported([&] {
    const OpenClProgram program(queue_at(queue), OpenClProgram::BINARY, binary, bytes);
    *module = boxed<Module>([program](const char* symbol) { return program.kernel(symbol); });
  });
}

// The runtime lets a kernel of either origin reach all USM of its context, not only its arguments.
// The kit's tables of addresses need that.
int esker_sycl_find(void* module, const char* symbol, void** kernel) {
  return reported([&] { *kernel = boxed(unboxed<Module>(module)(symbol)); });
}

int esker_sycl_run(void* reference, const esker_sycl_launch* launches, int32_t count) {
  return reported([&] {
    sycl::queue& queue = queue_at(reference);
    for (int i = 0; i < count; i++) {
      oneapi::submit(queue, [&](sycl::handler& group) { add_launch(group, launches[i]); });
    }
    flush(queue);
  });
}

int esker_sycl_capture(void* reference, const esker_sycl_launch* launches, int32_t count,
                       void** graph) {
  return reported([&] {
    // A chain has no cycle, and looking for one at each edge would take quadratic time.
    oneapi::command_graph chain(queue_at(reference), {oneapi::property::graph::no_cycle_check{}});
    std::optional<oneapi::node> last;
    for (int i = 0; i < count; i++) {
      auto node = chain.add([&](sycl::handler& group) { add_launch(group, launches[i]); });
      if (last) chain.make_edge(*last, node);
      last = node;
    }
    *graph = boxed(chain.finalize());
  });
}

int esker_sycl_replay(void* reference, void* graph) {
  return reported([&] {
    sycl::queue& queue = queue_at(reference);
    queue.ext_oneapi_graph(unboxed<Graph>(graph));
    flush(queue);
  });
}
