/* A PluggableDevice of type "GPU" whose memory is the host's.
 *
 * TensorFlow places ops on it by its real registry of GPU kernels, and copies tensors to and from
 * it. A kernel that launches CUDA cannot run.
 */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/experimental/stream_executor/stream_executor.h"

typedef const SP_Device* Device;
typedef SP_DeviceMemoryBase Memory;

static void do_nothing(void) {}

static void* host_allocate(Device device, uint64_t size) {
  void* memory = NULL;
  return posix_memalign(&memory, 256, size) ? NULL : memory;
}

static void host_free(Device device, void* memory) { free(memory); }

static void allocate(Device device, uint64_t size, int64_t space, Memory* memory) {
  *memory = (Memory){SP_DEVICE_MEMORY_BASE_STRUCT_SIZE, NULL, host_allocate(device, size), size};
}

static void deallocate(Device device, Memory* memory) { free(memory->opaque); }

static TF_Bool no_statistics(Device device, SP_AllocatorStats* statistics) { return false; }

static TF_Bool memory_usage(Device device, int64_t* unused, int64_t* total) {
  *unused = *total = INT32_MAX;
  return true;
}

static void new_handle(Device device, void** handle, TF_Status* status) { *handle = malloc(1); }

static SE_EventStatus event_status(Device device, SP_Event event) { return SE_EVENT_COMPLETE; }

/* Each copy is done at once, so the form that takes a stream is the one that takes none. */
#define COPY(name, To, From, to, from)                                                           \
  static void sync_##name(Device device, To a, From b, uint64_t size, TF_Status* status) {       \
    memcpy(to, from, size);                                                                      \
  }                                                                                              \
  static void name(Device device, SP_Stream s, To a, From b, uint64_t size, TF_Status* status) { \
    memcpy(to, from, size);                                                                      \
  }
COPY(download, void*, const Memory*, a, b->opaque)
COPY(upload, Memory*, const void*, a->opaque, b)
COPY(duplicate, Memory*, const Memory*, a->opaque, b->opaque)

static TF_Bool call_now(Device device, SP_Stream stream, SE_StatusCallbackFn f, void* argument) {
  TF_Status* status = TF_NewStatus();
  f(argument, status);
  TF_DeleteStatus(status);
  return true;
}

static void create_executor(const SP_Platform* platform, SE_CreateStreamExecutorParams* params,
                            TF_Status* status) {
  void* nothing = do_nothing;
  *params->stream_executor = (SP_StreamExecutor){
      .struct_size = SP_STREAMEXECUTOR_STRUCT_SIZE,
      .allocate = allocate, .deallocate = deallocate,
      .host_memory_allocate = host_allocate, .host_memory_deallocate = host_free,
      .get_allocator_stats = no_statistics, .device_memory_usage = memory_usage,
      .create_stream = (void*)new_handle, .destroy_stream = nothing,
      .create_stream_dependency = nothing, .get_stream_status = nothing,
      .create_event = (void*)new_handle, .destroy_event = nothing,
      .get_event_status = event_status, .record_event = nothing, .wait_for_event = nothing,
      .create_timer = (void*)new_handle, .destroy_timer = nothing,
      .start_timer = nothing, .stop_timer = nothing,
      .memcpy_dtoh = download, .memcpy_htod = upload, .memcpy_dtod = duplicate,
      .sync_memcpy_dtoh = sync_download, .sync_memcpy_htod = sync_upload,
      .sync_memcpy_dtod = sync_duplicate,
      .block_host_for_event = nothing, .synchronize_all_activity = nothing,
      .mem_zero = nothing, .memset = nothing, .memset32 = nothing,
      .host_callback = call_now,
  };
}

static void count_devices(const SP_Platform* platform, int* count, TF_Status* status) {
  *count = 1;
}

static void create_device(const SP_Platform* platform, SE_CreateDeviceParams* params,
                          TF_Status* status) {
  *params->device = (SP_Device){.struct_size = SP_DEVICE_STRUCT_SIZE, .ordinal = params->ordinal};
}

static void create_functions(const SP_Platform* platform, SE_CreateDeviceFnsParams* params,
                             TF_Status* status) {
  params->device_fns->struct_size = SP_DEVICE_FNS_STRUCT_SIZE;
}

void SE_InitPlugin(SE_PlatformRegistrationParams* params, TF_Status* status) {
  void* nothing = do_nothing;
  *params->platform = (SP_Platform){
      .struct_size = SP_PLATFORM_STRUCT_SIZE, .name = "HOST_MEMORY", .type = "GPU",
      .use_bfc_allocator = true, .force_memory_growth = true,
  };
  *params->platform_fns = (SP_PlatformFns){
      .struct_size = SP_PLATFORM_FNS_STRUCT_SIZE, .get_device_count = count_devices,
      .create_device = create_device, .destroy_device = nothing,
      .create_device_fns = create_functions, .destroy_device_fns = nothing,
      .create_stream_executor = create_executor, .destroy_stream_executor = nothing,
      .create_timer_fns = nothing, .destroy_timer_fns = nothing,
  };
  params->destroy_platform = nothing;
  params->destroy_platform_fns = nothing;
}
