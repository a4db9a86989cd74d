// Hands each launch to the stand-in for `acl`, and keeps its answer as the thread's last error.
#include <utility>

#include "acl/acl.h"
#include "recorder/record.h"

static thread_local aclError last_error = 0;

extern "C" {

aclError (*on_launch)(const char*, void*, uint32_t, aclrtStream, uint8_t*, const void*, size_t);

int last_error_reads = 0;

void set_last_error(aclError code) {
    last_error = code;
}

// Leaves the core that is about to run as another library's kernel might have.
void leave_registers(uint64_t flipped_control, int load3d_repeats) {
    recorder::core.control ^= flipped_control;
    recorder::core.load3d_repeats = load3d_repeats;
}

aclError aclrtGetLastError(aclrtLastErrLevel) {
    ++last_error_reads;
    return std::exchange(last_error, 0);
}

void stand_in_launch(const char* kernel, void* code, uint32_t blocks, aclrtStream stream,
                     uint8_t* arena, const void* tiling, size_t size) {
    if (const aclError error = on_launch(kernel, code, blocks, stream, arena, tiling, size)) {
        set_last_error(error);
    }
}
}
