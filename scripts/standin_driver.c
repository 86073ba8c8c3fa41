// A stand-in for NVIDIA's driver; see scripts/standin-gpu. The GPU's memory is the host's, and
// launches are checked but not run. Whatever a real driver would refuse is named on standard error.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_IMAGE = 200, INVALID_CONTEXT = 201,
       NO_BINARY_FOR_GPU = 209, NOT_SUPPORTED = 801 };
enum { PROCESSORS = 16, MAJOR = 75, MINOR = 76 };  // Attributes of a device.

static int setting(const char *name, int usual) {
    const char *text = getenv(name);
    return text ? atoi(text) : usual;
}

static int refuse(int error, const char *why) {
    fprintf(stderr, "[stand-in] %s\n", why);
    return error;
}

static int version(void) { return setting("STANDIN_VER", 13050); }
static int capability(void) { return setting("STANDIN_CC", 90); }

// The device

int cuInit(unsigned flags) { return OK; }
int cuDriverGetVersion(int *out) { *out = version(); return OK; }
int cuDeviceGetCount(int *out) { *out = 1; return OK; }
int cuDeviceGet(int *out, int ordinal) { *out = ordinal; return OK; }
int cuDeviceGetName(char *out, int size, int device) { snprintf(out, size, "Stand-in"); return OK; }
int cuDeviceGetUuid(char *out, int device) { memset(out, 1, 16); return OK; }

int cuDeviceGetAttribute(int *out, int attribute, int device) {
    *out = attribute == MAJOR ? capability() / 10
         : attribute == MINOR ? capability() % 10
         : attribute == PROCESSORS ? 132 : 1;
    return OK;
}

// Contexts: each thread has a stack of them.

static __thread void *contexts[256];
static __thread int depth;
#define CURRENT (depth ? contexts[depth - 1] : NULL)
#define NEEDS_CONTEXT if (!CURRENT) return refuse(INVALID_CONTEXT, __func__)

int cuDevicePrimaryCtxRetain(void **out, int device) { *out = (void *)0x1000; return OK; }
int cuDevicePrimaryCtxRelease(int device) { return OK; }
int cuCtxGetCurrent(void **out) { *out = CURRENT; return OK; }
int cuCtxGetDevice(int *out) { *out = 0; return CURRENT ? OK : INVALID_CONTEXT; }
int cuCtxSynchronize(void) { NEEDS_CONTEXT; return OK; }
int cuStreamSynchronize(void *stream) { return OK; }
int cuStreamGetCtx(void *stream, void **out) { NEEDS_CONTEXT; *out = CURRENT; return OK; }

int cuCtxPushCurrent(void *context) {
    if (depth == sizeof contexts / sizeof *contexts) return refuse(INVALID_VALUE, "contexts pile up");
    contexts[depth++] = context;
    return OK;
}

int cuCtxPopCurrent(void **out) {
    NEEDS_CONTEXT;
    if (out) *out = CURRENT;
    depth--;
    return OK;
}

int cuCtxSetCurrent(void *context) {
    if (depth) depth--;
    return context ? cuCtxPushCurrent(context) : OK;
}

// Memory

int cuMemGetInfo(size_t *left, size_t *all) { NEEDS_CONTEXT; *left = *all = 8ul << 30; return OK; }
int cuMemFree(void *memory) { NEEDS_CONTEXT; free(memory); return OK; }
int cuMemcpyHtoD(void *to, void *from, size_t n) { NEEDS_CONTEXT; memcpy(to, from, n); return OK; }
int cuMemcpyDtoH(void *to, void *from, size_t n) { NEEDS_CONTEXT; memcpy(to, from, n); return OK; }

int cuMemAlloc(void **out, size_t size) {
    NEEDS_CONTEXT;
    if (!size) return refuse(INVALID_VALUE, "an allocation of no bytes");
    if (size > (size_t)setting("STANDIN_MAXMB", 1 << 20) << 20) return OUT_OF_MEMORY;
    return (*out = calloc(size, 1)) ? OK : OUT_OF_MEMORY;
}

// Kernels

int cuLibraryLoadData(void **out, const unsigned char *elf, ...) {
    if (memcmp(elf, "\177ELF", 4)) return refuse(INVALID_IMAGE, "not a cubin");
    // The architecture is a byte of the header's flags; which one depends on the ABI's version.
    if (elf[elf[8] < 8 ? 48 : 49] != capability()) return refuse(NO_BINARY_FOR_GPU, "another GPU's cubin");
    *out = malloc(1);
    return OK;
}

int cuLibraryUnload(void *library) { free(library); return OK; }
int cuLibraryGetKernel(void **out, void *library, const char *name) { *out = strdup(name); return OK; }
int cuKernelGetFunction(void **out, void *kernel) { NEEDS_CONTEXT; *out = kernel; return OK; }
int cuKernelGetAttribute(int *out, int attribute, void *kernel, int device) { *out = 128; return OK; }
int cuFuncGetAttribute(int *out, int attribute, void *function) { *out = 128; return OK; }

// A test may set this, to see each launch.
void (*standin_on_launch)(const char *symbol, const unsigned *sizes, void **parameters);

int cuLaunchKernelEx(const unsigned *sizes, void *function, void **parameters, void **extra) {
    NEEDS_CONTEXT;
    unsigned threads = sizes[3] * sizes[4] * sizes[5];  // The first three are the grid's.
    if (sizes[0] - 1 >= INT32_MAX || sizes[1] - 1 >= 65535 || sizes[2] - 1 >= 65535 || threads - 1 >= 128)
        return refuse(INVALID_VALUE, "a grid or block of an impossible size");
    if (standin_on_launch) standin_on_launch(function, sizes, parameters);
    return OK;
}

// Errors, and finding the functions above

int cuGetErrorString(int error, const char **out) { *out = "stand-in"; return OK; }

int cuGetErrorName(int error, const char **out) {
    *out = error == OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_UNKNOWN";
    return OK;
}

static int missing(void) { return refuse(NOT_SUPPORTED, "a call that it lacks"); }

int cuGetProcAddress_v2(const char *name, void **out, int wanted, uint64_t flags, int *status) {
    static void *self;
    Dl_info file;
    if (!self && dladdr(cuInit, &file)) self = dlopen(file.dli_fname, RTLD_NOW);
    void *found = strcmp(name, "cuGetProcAddress") ? dlsym(self, name) : (void *)cuGetProcAddress_v2;
    *out = wanted > version() ? NULL : found ? found : (void *)missing;
    if (status) *status = *out ? 0 : 2;  // 2: the driver is too old for it.
    return OK;
}
