/* A stand-in for the amdgpu kernel driver, for LD_PRELOAD.
 *
 * ROCm's runtime learns of its GPUs from sysfs, which topology.py writes. It then talks to /dev/kfd and
 * /dev/dri/renderD*, which here are empty files, and this library answers in their place:
 *
 *   - A GPU's memory is the host's, at the same addresses.
 *   - One thread plays every GPU. It reads the queues, does the copies, and reports each packet as done.
 *   - It runs no kernel. So a program loads, compiles and dispatches, and its results mean nothing.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/kfd_ioctl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* These three must agree with topology.py. */
#define FIRST_GPU_ID 1001
#define FIRST_RENDER_MINOR 128
#define MEMORY_PER_GPU (2ULL << 30)

#define INTERFACE_MAJOR 1
#define INTERFACE_MINOR 13
#define MOST_BUFFERS 65536
#define MOST_EVENTS 65536
#define MOST_QUEUES 512
#define IDLE_MICROSECONDS 500
#define NANOSECONDS_PER_SECOND 1000000000ULL
#define NANOSECONDS_PER_MILLISECOND 1000000ULL
#define USER_ADDRESS_SPACE (1ULL << 47)

static pthread_mutex_t tables_lock = PTHREAD_MUTEX_INITIALIZER;

static int fail(int error)
{
    errno = error;
    return -1;
}

static _Noreturn void give_up(const char *what, unsigned number)
{
    fprintf(stderr, "mock driver: %s %#x\n", what, number);
    abort();
}

static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_BOOTTIME, &time);
    return time.tv_sec * NANOSECONDS_PER_SECOND + time.tv_nsec;
}

/* Devices */

static bool is_open_on(int fd, const char *path_start)
{
    char link[32], path[64] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && strncmp(path, path_start, strlen(path_start)) == 0;
}

static int open_render_node(int minor)
{
    char path[32];
    snprintf(path, sizeof path, "/dev/dri/renderD%d", minor);
    return open(path, O_RDWR | O_CLOEXEC);
}

/* By sysfs, which also lists those whose render nodes a container was not given. */
static unsigned count_gpus(void)
{
    for (unsigned count = 0;; count++) {
        char node[64];
        snprintf(node, sizeof node, "/sys/class/kfd/kfd/topology/nodes/%u", count + 1);
        if (access(node, F_OK) != 0)
            return count;
    }
}

/* Memory
 *
 * The runtime picks the address of each buffer, and may map it more than once. So all of it lies in one sparse file
 * as large as the address space, each buffer at the offset that is its address.
 */

struct buffer {
    uint64_t gpu_address, size;
    uint64_t host_address; /* if it is memory of the program's own, which the GPU sees at another address */
    bool is_live;
};

static struct buffer buffers[MOST_BUFFERS];
static unsigned buffer_count = 1; /* a handle of 0 means none */
static int memory_file = -1;

static void *system_mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    return (void *)syscall(SYS_mmap, address, size, protection, flags, fd, offset);
}

static void *back_with_memory(uint64_t address, uint64_t size)
{
    int flags = MAP_SHARED | MAP_FIXED | MAP_NORESERVE;
    return system_mmap((void *)address, size, PROT_READ | PROT_WRITE, flags, memory_file, address);
}

void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    bool is_file = memory_file >= 0 && fd >= 0 && !(flags & MAP_ANONYMOUS);
    if (!is_file || !(is_open_on(fd, "/dev/kfd") || is_open_on(fd, "/dev/dri/renderD")))
        return system_mmap(address, size, protection, flags, fd, offset);
    if (address == NULL)
        address = system_mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return back_with_memory((uint64_t)address, size);
}

void *mmap64(void *address, size_t size, int protection, int flags, int fd, off64_t offset)
{
    return mmap(address, size, protection, flags, fd, offset);
}

static void *on_host(uint64_t gpu_address)
{
    for (unsigned handle = buffer_count - 1; handle > 0; handle--) {
        const struct buffer *buffer = &buffers[handle];
        if (buffer->is_live && buffer->host_address && gpu_address - buffer->gpu_address < buffer->size)
            return (void *)(buffer->host_address + gpu_address - buffer->gpu_address);
    }
    return (void *)gpu_address;
}

static int allocate_memory(struct kfd_ioctl_alloc_memory_of_gpu_args *args)
{
    struct buffer buffer = {.gpu_address = args->va_addr, .size = args->size, .is_live = args->va_addr != 0};
    if (args->flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR) {
        buffer.host_address = args->mmap_offset;
    } else {
        args->mmap_offset = args->va_addr;
        if (buffer.is_live)
            back_with_memory(args->va_addr, args->size);
    }
    pthread_mutex_lock(&tables_lock);
    unsigned handle = buffer_count;
    if (handle == MOST_BUFFERS)
        give_up("too many buffers:", handle);
    buffers[handle] = buffer;
    buffer_count++;
    pthread_mutex_unlock(&tables_lock);
    args->handle = (uint64_t)args->gpu_id << 32 | handle;
    return 0;
}

static int free_memory(const struct kfd_ioctl_free_memory_of_gpu_args *args)
{
    struct buffer *buffer = &buffers[(uint32_t)args->handle];
    buffer->is_live = false;
    if (!buffer->host_address)
        fallocate(memory_file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, buffer->gpu_address, buffer->size);
    return 0;
}

static int describe_apertures(struct kfd_ioctl_get_process_apertures_new_args *args)
{
    const uint64_t local_base = 1ULL << 48, scratch_base = 2ULL << 48, aperture_size = 1ULL << 32;
    struct kfd_process_device_apertures *apertures = (void *)args->kfd_process_device_apertures_ptr;
    unsigned gpus = count_gpus();
    for (unsigned gpu = 0; apertures && gpu < gpus && gpu < args->num_of_nodes; gpu++)
        apertures[gpu] = (struct kfd_process_device_apertures){
            .lds_base = local_base,
            .lds_limit = local_base + aperture_size - 1,
            .scratch_base = scratch_base,
            .scratch_limit = scratch_base + aperture_size - 1,
            .gpuvm_base = 0x10000,
            .gpuvm_limit = USER_ADDRESS_SPACE - 1,
            .gpu_id = FIRST_GPU_ID + gpu,
        };
    args->num_of_nodes = gpus;
    return 0;
}

/* Events, by which a GPU wakes a thread that waits for it */

/* The top bits of an mmap offset say what is mapped. Here it makes no difference, but the runtime passes them on. */
#define OFFSET_OF_EVENTS (2ULL << 62)
#define OFFSET_OF_DOORBELLS (3ULL << 62)
#define OFFSET_GPU_SHIFT 46

static struct {
    atomic_bool is_set;
    bool resets_itself;
} events[MOST_EVENTS];
static atomic_uint event_count = 1;

static int set_event(uint32_t id, bool value)
{
    if (id < MOST_EVENTS)
        events[id].is_set = value;
    return 0;
}

static int create_event(struct kfd_ioctl_create_event_args *args)
{
    unsigned id = event_count++;
    if (id >= MOST_EVENTS)
        return fail(ENOMEM);
    events[id].resets_itself = args->auto_reset;
    args->event_id = args->event_slot_index = args->event_trigger_data = id;
    args->event_page_offset = OFFSET_OF_EVENTS;
    return 0;
}

/* It returns at the first event that is set. The runtime looks at its signals again after any wait. */
static int wait_for_events(struct kfd_ioctl_wait_events_args *args)
{
    const struct kfd_event_data *awaited = (void *)args->events_ptr;
    uint64_t deadline = now() + args->timeout * NANOSECONDS_PER_MILLISECOND;
    do {
        for (unsigned i = 0; i < args->num_events; i++) {
            uint32_t id = awaited[i].event_id;
            if (events[id].is_set) {
                events[id].is_set = !events[id].resets_itself;
                args->wait_result = KFD_IOC_WAIT_RESULT_COMPLETE;
                return 0;
            }
        }
    } while (now() < deadline && usleep(IDLE_MICROSECONDS) == 0);
    args->wait_result = KFD_IOC_WAIT_RESULT_TIMEOUT;
    return 0;
}

/* Compute queues, whose packets are in HSA's Architected Queuing Language */

struct queue {
    bool is_live, is_compute;
    char *ring;
    uint64_t size;
    _Atomic uint64_t *read_index, *write_index; /* in packets for a compute queue, and in bytes for a copy queue */
};

struct signal {
    uint64_t kind;
    _Atomic int64_t value;
    uint64_t event_mailbox;
    uint32_t event_id, reserved;
    uint64_t started, ended;
};

enum packet_type { VENDOR_SPECIFIC = 0, NOT_WRITTEN_YET = 1, KERNEL_DISPATCH = 2, BARRIER_AND = 3 };
enum comparison { EQUAL, NOT_EQUAL, LESS, GREATER_OR_EQUAL };
#define PACKET_TYPE_MASK 0xff
#define AMD_BARRIER_VALUE 2
#define SIGNALS_PER_BARRIER 5

struct packet {
    _Atomic uint16_t header;
    uint8_t vendor_format, reserved[5];
    union {
        struct signal *awaited[SIGNALS_PER_BARRIER];
        struct {
            struct signal *signal;
            int64_t value, mask;
            uint32_t comparison;
        } until;
        char kernel[48];
    };
    struct signal *completion;
};
_Static_assert(sizeof(struct packet) == 64, "HSA fixes a packet's size");

static bool holds(enum comparison comparison, int64_t left, int64_t right)
{
    switch (comparison) {
    case EQUAL: return left == right;
    case NOT_EQUAL: return left != right;
    case LESS: return left < right;
    default: return left >= right;
    }
}

static bool must_wait(const struct packet *packet)
{
    switch (packet->header & PACKET_TYPE_MASK) {
    case NOT_WRITTEN_YET:
        return true;
    case BARRIER_AND:
        for (int i = 0; i < SIGNALS_PER_BARRIER; i++)
            if (packet->awaited[i] && packet->awaited[i]->value != 0)
                return true;
        return false;
    case VENDOR_SPECIFIC:
        if (packet->vendor_format != AMD_BARRIER_VALUE || !packet->until.signal)
            return false;
        return !holds(packet->until.comparison, packet->until.signal->value & packet->until.mask, packet->until.value);
    default:
        return false;
    }
}

static void complete(struct signal *signal, uint64_t started)
{
    /* The program may free the signal as soon as it sees the new value, so all else is read first. */
    bool has_event = signal->event_mailbox != 0;
    uint32_t event = signal->event_id;
    signal->started = started;
    signal->ended = now();
    signal->value--;
    if (has_event)
        set_event(event, true);
}

/* Tests count the bytes of this file to see that kernels reached a GPU. */
static void count_kernel(void)
{
    const char *path = getenv("MOCK_KERNEL_LOG");
    FILE *log = path ? fopen(path, "a") : NULL;
    if (log) {
        fputc('.', log);
        fclose(log);
    }
}

static bool serve_compute_queue(const struct queue *queue)
{
    uint64_t index = *queue->read_index, started = now();
    struct packet *packet = (struct packet *)(queue->ring + index * sizeof *packet % queue->size);
    if (index >= *queue->write_index || must_wait(packet))
        return false;
    if ((packet->header & PACKET_TYPE_MASK) == KERNEL_DISPATCH)
        count_kernel();
    struct signal *completion = packet->completion;
    packet->header = NOT_WRITTEN_YET;
    *queue->read_index = index + 1;
    if (completion)
        complete(completion, started);
    return true;
}

/* Copy queues, whose packets are for the SDMA engine: 32-bit words, of which the first says what to do */

enum sdma_operation {
    SDMA_NOP = 0,
    SDMA_COPY = 1,
    SDMA_FENCE = 5,
    SDMA_TRAP = 6,
    SDMA_POLL = 8,
    SDMA_ATOMIC_ADD = 10,
    SDMA_FILL = 11,
    SDMA_TIMESTAMP = 13,
    SDMA_FLUSH_CACHES = 17,
};
#define SDMA_OPERATION_MASK 0xff
#define SDMA_POLLS_MEMORY (1U << 31) /* and not a register */
#define SDMA_NOT_READY 0

static uint64_t two_words(const uint32_t *words) { return words[0] | (uint64_t)words[1] << 32; }
static void *address_in(const uint32_t *words) { return on_host(two_words(words)); }
static size_t bytes_in(uint32_t word) { return (word & 0x3fffffff) + 1; }

/* Gives the packet's length in words. */
static unsigned run_copy_packet(const uint32_t *words)
{
    switch (words[0] & SDMA_OPERATION_MASK) {
    case SDMA_NOP: /* with the number of words to skip in its upper half */
        return 1 + (words[0] >> 16 & 0x3fff);
    case SDMA_COPY: /* size, options, source, destination */
        memmove(address_in(words + 5), address_in(words + 3), bytes_in(words[1]));
        return 7;
    case SDMA_FENCE: /* address, value */
        *(_Atomic uint32_t *)address_in(words + 1) = words[3];
        return 4;
    case SDMA_TRAP: /* event */
        set_event(words[1] & 0xfffffff, true);
        return 2;
    case SDMA_POLL: /* address, value, mask, interval */
        if (words[0] & SDMA_POLLS_MEMORY && (*(_Atomic uint32_t *)address_in(words + 1) & words[4]) != words[3])
            return SDMA_NOT_READY;
        return 6;
    case SDMA_ATOMIC_ADD: /* address, value, and three words that are for other operations */
        *(_Atomic uint64_t *)address_in(words + 1) += two_words(words + 3);
        return 8;
    case SDMA_FILL: { /* address, value, size */
        uint32_t *filled = address_in(words + 1);
        for (size_t byte = 0; byte < bytes_in(words[4]); byte += sizeof *filled)
            *filled++ = words[3];
        return 5;
    }
    case SDMA_TIMESTAMP: /* address */
        *(uint64_t *)address_in(words + 1) = now();
        return 3;
    case SDMA_FLUSH_CACHES:
        return 5;
    default:
        give_up("unknown SDMA packet", words[0]);
    }
}

static bool serve_copy_queue(const struct queue *queue)
{
    uint64_t offset = *queue->read_index;
    if (offset >= *queue->write_index)
        return false;
    unsigned words = run_copy_packet((const uint32_t *)(queue->ring + offset % queue->size));
    *queue->read_index = offset + words * sizeof(uint32_t);
    return words != SDMA_NOT_READY;
}

/* The thread that plays the GPUs. It polls, and so has no use for the doorbells. */

static struct queue queues[MOST_QUEUES];
static unsigned queue_count;
static pthread_mutex_t queues_lock = PTHREAD_MUTEX_INITIALIZER;

static void *serve_queues(void *unused)
{
    for (;;) {
        bool did_work = false;
        pthread_mutex_lock(&queues_lock);
        for (const struct queue *queue = queues; queue < queues + queue_count; queue++)
            if (queue->is_live)
                did_work |= queue->is_compute ? serve_compute_queue(queue) : serve_copy_queue(queue);
        pthread_mutex_unlock(&queues_lock);
        if (!did_work)
            usleep(IDLE_MICROSECONDS);
    }
    return unused;
}

static int create_queue(struct kfd_ioctl_create_queue_args *args)
{
    pthread_mutex_lock(&queues_lock);
    unsigned id = queue_count++;
    if (id == MOST_QUEUES)
        give_up("too many queues:", id);
    queues[id] = (struct queue){
        .is_live = true,
        .is_compute = args->queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE_AQL,
        .ring = (char *)args->ring_base_address,
        .size = args->ring_size,
        .read_index = (void *)args->read_pointer_address,
        .write_index = (void *)args->write_pointer_address,
    };
    pthread_mutex_unlock(&queues_lock);
    args->queue_id = id;
    args->doorbell_offset = OFFSET_OF_DOORBELLS | (uint64_t)args->gpu_id << OFFSET_GPU_SHIFT | id * sizeof(uint64_t);
    pthread_t thread;
    return id == 0 ? pthread_create(&thread, NULL, serve_queues, NULL) : 0;
}

static int destroy_queue(const struct kfd_ioctl_destroy_queue_args *args)
{
    pthread_mutex_lock(&queues_lock); /* so that its ring is not being read when the runtime frees it */
    queues[args->queue_id].is_live = false;
    pthread_mutex_unlock(&queues_lock);
    return 0;
}

/* The driver's interface */

static int get_version(struct kfd_ioctl_get_version_args *args)
{
    args->major_version = INTERFACE_MAJOR;
    args->minor_version = INTERFACE_MINOR;
    if (memory_file >= 0)
        return 0;
    memory_file = memfd_create("GPU memory", MFD_CLOEXEC); /* this is the runtime's first call */
    return ftruncate(memory_file, USER_ADDRESS_SPACE);
}

static int get_clocks(struct kfd_ioctl_get_clock_counters_args *args)
{
    args->gpu_clock_counter = args->cpu_clock_counter = args->system_clock_counter = now();
    args->system_clock_freq = NANOSECONDS_PER_SECOND;
    return 0;
}

/* Retrying after a page fault is off, and cannot be turned on. A negative value only asks. */
static int set_xnack_mode(struct kfd_ioctl_set_xnack_mode_args *args)
{
    if (args->xnack_enabled > 0)
        return fail(EPERM);
    args->xnack_enabled = 0;
    return 0;
}

/* By the request's number alone: its size is part of it too, and has grown between releases. */
static int answer(unsigned long request, void *args)
{
    switch (_IOC_NR(request)) {
    case _IOC_NR(AMDKFD_IOC_GET_VERSION): return get_version(args);
    case _IOC_NR(AMDKFD_IOC_GET_CLOCK_COUNTERS): return get_clocks(args);
    case _IOC_NR(AMDKFD_IOC_GET_PROCESS_APERTURES_NEW): return describe_apertures(args);
    case _IOC_NR(AMDKFD_IOC_SET_XNACK_MODE): return set_xnack_mode(args);
    case _IOC_NR(AMDKFD_IOC_ALLOC_MEMORY_OF_GPU): return allocate_memory(args);
    case _IOC_NR(AMDKFD_IOC_FREE_MEMORY_OF_GPU): return free_memory(args);
    case _IOC_NR(AMDKFD_IOC_CREATE_QUEUE): return create_queue(args);
    case _IOC_NR(AMDKFD_IOC_DESTROY_QUEUE): return destroy_queue(args);
    case _IOC_NR(AMDKFD_IOC_CREATE_EVENT): return create_event(args);
    case _IOC_NR(AMDKFD_IOC_WAIT_EVENTS): return wait_for_events(args);
    case _IOC_NR(AMDKFD_IOC_SET_EVENT): return set_event(((struct kfd_ioctl_set_event_args *)args)->event_id, true);
    case _IOC_NR(AMDKFD_IOC_RESET_EVENT):
        return set_event(((struct kfd_ioctl_reset_event_args *)args)->event_id, false);
    case _IOC_NR(AMDKFD_IOC_AVAILABLE_MEMORY):
        ((struct kfd_ioctl_get_available_memory_args *)args)->available = MEMORY_PER_GPU;
        return 0;
    case _IOC_NR(AMDKFD_IOC_MAP_MEMORY_TO_GPU):
    case _IOC_NR(AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU): { /* every GPU sees all memory already */
        struct kfd_ioctl_map_memory_to_gpu_args *mapping = args;
        mapping->n_success = mapping->n_devices;
        return 0;
    }
    case _IOC_NR(AMDKFD_IOC_SVM):
    case _IOC_NR(AMDKFD_IOC_SMI_EVENTS):
    case _IOC_NR(AMDKFD_IOC_EXPORT_DMABUF): /* the runtime does without these */
        return fail(EINVAL);
    default: /* settings that mean nothing without hardware */
        return 0;
    }
}

int ioctl(int fd, unsigned long request, ...)
{
    va_list rest;
    va_start(rest, request);
    void *args = va_arg(rest, void *);
    va_end(rest);
    if (_IOC_TYPE(request) == AMDKFD_IOCTL_BASE && is_open_on(fd, "/dev/kfd"))
        return answer(request, args);
    return syscall(SYS_ioctl, fd, request, args);
}

/* The few calls of libdrm that the runtime makes. A device's handle is its file descriptor. */

#define DRM_INTERFACE_MAJOR 3
#define DRM_INTERFACE_MINOR 57
#define FAMILY_OF_RDNA3 145
#define COUNTER_KILOHERTZ 100000
#define QUERY_DEVICE_INFO 0x16

/* The first fields of libdrm's struct amdgpu_gpu_info, and of the kernel's struct drm_amdgpu_info_device. */
struct gpu_info {
    uint32_t ids[3], family, others[8], counter_kilohertz, more[3];
};
struct device_info {
    uint32_t others[7], counter_kilohertz;
};

int drmOpenRender(int minor) { return open_render_node(minor); }
int amdgpu_device_deinitialize(void *device) { return close((intptr_t)device); }
int amdgpu_device_get_fd(void *device) { return (intptr_t)device; }
const char *amdgpu_get_marketing_name(void *device) { return "Made-up Radeon"; }

int amdgpu_device_initialize(int fd, uint32_t *major, uint32_t *minor, void **device)
{
    *major = DRM_INTERFACE_MAJOR;
    *minor = DRM_INTERFACE_MINOR;
    *device = (void *)(intptr_t)dup(fd);
    return 0;
}

int amdgpu_query_gpu_info(void *device, struct gpu_info *info)
{
    *info = (struct gpu_info){.family = FAMILY_OF_RDNA3, .counter_kilohertz = COUNTER_KILOHERTZ};
    return 0;
}

int amdgpu_query_info(void *device, unsigned query, unsigned size, void *result)
{
    memset(result, 0, size);
    if (query == QUERY_DEVICE_INFO && size >= sizeof(struct device_info))
        ((struct device_info *)result)->counter_kilohertz = COUNTER_KILOHERTZ;
    return 0;
}
