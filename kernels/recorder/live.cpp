// Runs each core of a user's kernel as a coroutine, which stops before every scalar access to
// memory. Python then executes the instructions so far, so that the access meets the right values.
#include <alloca.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstring>
#include <deque>
#include <memory>
#include <string>
#include <unordered_map>

#include "recorder/entry.h"
#include "trace.h"

namespace recorder {
namespace {

constexpr size_t kStackBytes = 4 << 20;
constexpr size_t kWindowBytes = 1 << 20;
constexpr size_t kWatched = 32;
constexpr int64_t kMostBranches = 200'000'000;  // between two records

struct Fiber {
    ucontext_t context;
    Core core;
    std::unique_ptr<char[]> stack{new char[kStackBytes]};
    bool done = false;
};

// A read through a pointer. The compiler does not announce a write to the same place that follows
// with no call between, as in `*p += 1`, so the bytes are watched until the next instruction.
struct Watch {
    char* address;
    std::string bytes;
    Site site;
};

std::deque<Fiber> fibers;
Fiber* running = nullptr;
ucontext_t python;
const Entry* entry = nullptr;
void* const* arguments = nullptr;
std::vector<Watch> watched;
int64_t branches = 0;
bool has_endless_loop = false;
std::unordered_map<uintptr_t, bool> in_library;  // by page

void RunKernel() {
    // The arguments go on the core's stack, where they count as its own.
    void** own = static_cast<void**>(alloca(entry->count * sizeof(void*)));
    for (int64_t i = 0; i < entry->count; ++i) {
        const size_t bytes = entry->parameters[i] >> 8;
        own[i] = alloca(bytes);
        std::memcpy(own[i], arguments[i], bytes);
    }
    entry->call(own);
    BeforeRecord();
    running->done = true;
}

// `address` is the host's. Whatever is not in UB counts as global memory, for the rules to bound.
Operand OperandAt(const char* address) {
    const int64_t at = reinterpret_cast<int64_t>(address), offset = at - recorder_window();
    const bool in_ub = offset >= 0 && offset < static_cast<int64_t>(kWindowBytes);
    return {in_ub ? UB : GM, TypeCode<uint8_t>(), in_ub ? offset : at, INT32_MAX, false};
}

void EmitAccess(const Operand& place, int64_t bytes, bool writes, Site site) {
    std::vector<Watch> kept;
    kept.swap(watched);  // this record is no instruction that ends the watch
    // Not by Emit, which may be in the middle of the record that comes after this one.
    std::vector<int64_t> numbers = {site.line,   1,     place.memory, place.type, place.address,
                                    place.limit, false, bytes,        writes,     true};
    Append("ScalarAccess", site, numbers);
    kept.swap(watched);
}

void EmitSilentWrites() {
    for (size_t i = 0; i < watched.size(); ++i) {
        const Watch watch = watched[i];
        if (std::memcmp(watch.address, watch.bytes.data(), watch.bytes.size()) != 0) {
            watched[i].bytes.assign(watch.address, watch.bytes.size());
            EmitAccess(OperandAt(watch.address), watch.bytes.size(), true, watch.site);
        }
    }
}

// Whether an address is one of the kernel's own variables or constants.
bool IsPrivate(const char* address) {
    if (address >= running->stack.get() && address < running->stack.get() + kStackBytes) {
        return true;
    }
    const uintptr_t page = reinterpret_cast<uintptr_t>(address) >> 12;
    const auto [known, added] = in_library.try_emplace(page);
    if (Dl_info info; added) {
        known->second = dladdr(address, &info);
    }
    return known->second;
}

// The place of code in its library. Python looks up the line only for a fault.
Site SiteOf(const void* code) {
    Dl_info info;
    if (!code || !dladdr(code, &info)) {
        return {"@", 0};
    }
    return {"@", static_cast<int>(static_cast<const char*>(code) - 1 -
                                  static_cast<const char*>(info.dli_fbase))};
}

}  // namespace

void Suspend() {
    if (running) {
        swapcontext(&running->context, &python);
    }
}

// Python never resumes the core.
void StopEndlessLoop(const void* code) {
    has_endless_loop = true;
    Emit("it seems to loop for ever, with no call and no access to memory", SiteOf(code));
    Suspend();
}

void BeforeRecord() {
    branches = 0;
    if (!watched.empty()) {
        EmitSilentWrites();
        watched.clear();
    }
}

bool PointerAccess(const void* pointer, int64_t bytes, bool writes, const void* code) {
    char* address = static_cast<char*>(const_cast<void*>(pointer));
    if (!running || bytes == 0 || IsPrivate(address)) {
        return running;
    }
    EmitSilentWrites();
    const Site site = SiteOf(code);
    EmitAccess(OperandAt(address), bytes, writes, site);
    std::vector<Watch> kept;
    kept.swap(watched);  // other cores may run meanwhile
    Suspend();
    for (Watch& watch : kept) {
        if (watch.address + watch.bytes.size() <= address || address + bytes <= watch.address) {
            watched.push_back(std::move(watch));
        }
    }
    if (!writes) {
        watched.push_back({address, std::string(address, bytes), site});
    }
    if (watched.size() > kWatched) {
        watched.erase(watched.begin());
    }
    return true;
}

extern "C" {

// Where the running core's UB lies in the host's memory. The low 32 bits are 0, so a pointer into
// it is also an offset, as on the chip.
int64_t recorder_window() {
    static const int64_t window = [] {
        for (int64_t wanted = int64_t{16} << 32;; wanted += int64_t{1} << 32) {
            void* got = mmap(reinterpret_cast<void*>(wanted), kWindowBytes, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            if (got == MAP_FAILED || reinterpret_cast<int64_t>(got) == wanted) {
                return reinterpret_cast<int64_t>(got);
            }
            munmap(got, kWindowBytes);
        }
    }();
    return window;
}

int64_t recorder_scalar(const char* file, int64_t line, int64_t kind, int64_t address,
                        int64_t limit, int64_t bits) {
    const Site site{file, static_cast<int>(line)};
    const auto access = ScalarKind::Of(kind);
    if (!running) {
        Emit("only a user's kernel may read or write memory with the scalar unit", site);
        return 0;
    }
    const int64_t bytes = access.type & 0xff;
    Emit("ScalarAccess", site, {{access.memory, access.type, address, limit, false}},
         {bytes, access.writes, access.cached});
    Suspend();
    if (access.memory != GM) {
        address += recorder_window() + (access.memory == SPR ? kWindowBytes / 2 : 0);
    }
    void* place = reinterpret_cast<void*>(address);
    std::memcpy(access.writes ? place : &bits, access.writes ? &bits : place, bytes);
    return bits;
}

void recorder_begin_fibers(const Entry* kernel, void* const* values) {
    fibers.clear();
    watched.clear();
    in_library.clear();
    branches = 0;
    has_endless_loop = false;
    entry = kernel;
    arguments = values;
}

// Makes a coroutine of the core that `recorder_begin_core` has described.
void recorder_add_fiber() {
    Fiber& fiber = fibers.emplace_back();
    fiber.core = core;
    getcontext(&fiber.context);
    fiber.context.uc_stack = {fiber.stack.get(), 0, kStackBytes};
    fiber.context.uc_link = &python;
    makecontext(&fiber.context, RunKernel, 0);
}

// Runs a core to its next stop, with a fresh stream. Returns whether its code has ended.
int64_t recorder_resume(int64_t index) {
    Fiber& fiber = fibers[index];
    core = fiber.core;
    ClearStream();
    if (has_endless_loop) {  // the launch is lost, and each core would take as long to show it
        Emit("another core seems to loop for ever", {"@", 0});
        return false;
    }
    running = &fiber;
    swapcontext(&python, &fiber.context);
    running = nullptr;
    fiber.core = core;
    return fiber.done;
}

// The compiler's address checks call these before each access. Nothing else of them is used.
#define RECORDER_CHECKS(size, bytes, ...)                                   \
    void __asan_load##size##_noabort(const void* address, ##__VA_ARGS__) {  \
        PointerAccess(address, bytes, false, __builtin_return_address(0));  \
    }                                                                       \
    void __asan_store##size##_noabort(const void* address, ##__VA_ARGS__) { \
        PointerAccess(address, bytes, true, __builtin_return_address(0));   \
    }
RECORDER_CHECKS(1, 1)
RECORDER_CHECKS(2, 2)
RECORDER_CHECKS(4, 4)
RECORDER_CHECKS(8, 8)
RECORDER_CHECKS(16, 16)
RECORDER_CHECKS(N, bytes, size_t bytes)

// The compiler calls this at the start of each basic block.
void __sanitizer_cov_trace_pc() {
    if (running && ++branches > kMostBranches) {
        StopEndlessLoop(__builtin_return_address(0));
    }
}

void __asan_handle_no_return() {}
void __asan_before_dynamic_init(const char*) {}
void __asan_after_dynamic_init() {}

// The linker puts these in the place of the C library's.
void* __wrap_memmove(void* target, const void* source, size_t bytes) {
    PointerAccess(source, bytes, false, __builtin_return_address(0));
    PointerAccess(target, bytes, true, __builtin_return_address(0));
    return std::memmove(target, source, bytes);
}
void* __wrap_memcpy(void*, const void*, size_t) __attribute__((alias("__wrap_memmove")));
void* __wrap_memset(void* target, int value, size_t bytes) {
    PointerAccess(target, bytes, true, __builtin_return_address(0));
    return std::memset(target, value, bytes);
}

// These two would end the process. Python never resumes the core.
void __wrap___assert_fail(const char*, const char* file, unsigned line, const char*) {
    Emit("its assertion fails", {file, static_cast<int>(line)});
    Suspend();
}
void __ubsan_handle_divrem_overflow(const Site* site, uintptr_t, uintptr_t) {
    Emit("it divides by zero", *site);
    Suspend();
}
}

}  // namespace recorder
