/* Stands in for NVIDIA's libcuda.so.1. Its one GPU does nothing for a given time, in the background. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { SUCCESS = 0, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101, CAPTURE = 906 };

static pid_t started_in;
static int has_context, capturing, capture_failed;
static double busy_until;

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

static int status(void) { return started_in == getpid() ? SUCCESS : NOT_INITIALIZED; }

int cuInit(unsigned flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && !strcmp(visible, "-1")) return NO_DEVICE;
    if (!started_in) started_in = getpid(); /* as with the real one, a fork cannot start again */
    return status();
}
int cuDeviceGetCount(int *count) { *count = 1; return status(); }
int cuDeviceGet(int *device, int ordinal) { *device = 0; return ordinal ? INVALID_DEVICE : status(); }
int cuDeviceGetName(char *name, int size, int device) { strncpy(name, "Stand-in", size); return status(); }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { *active = has_context; return status(); }
int cuDevicePrimaryCtxRetain(void **context, int device) {
    if (!has_context) mmap(0, 4096, PROT_READ, MAP_SHARED, open(UVM, O_RDONLY), 0);
    has_context = 1;
    return status();
}
int cuDevicePrimaryCtxRelease(int device) { return status(); }
int cuCtxPushCurrent_v2(void *context) { return status(); }
int cuCtxPopCurrent_v2(void **context) { return status(); }
int cuStreamIsCapturing(void *stream, int *state) { return capturing ? CAPTURE : status(); }
int cuCtxSynchronize(void) {
    capture_failed |= capturing;
    while (now() < busy_until) usleep(100);
    return status();
}

int launch(int microseconds) {
    void *context;
    busy_until = (busy_until > now() ? busy_until : now()) + microseconds / 1e6;
    return cuDevicePrimaryCtxRetain(&context, 0);
}
int capture(int on) { capturing = on; return capture_failed; }
