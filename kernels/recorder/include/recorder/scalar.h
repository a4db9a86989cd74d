// Counts of the scalar unit's operations. count.py puts the counters into a kernel's own code.
#pragma once

#include "types.h"

namespace recorder {

// The machine instructions on one way from a mark to the next.
struct Segment {
    int32_t operations;
    int32_t divisions;  // by a variable; they are among the operations
    int32_t stack;      // loads and stores of the stack, which are too
    const char* place;
    const Segment* after = nullptr;  // the mark that this way comes from
    int64_t visits = 0;              // in this launch
    int64_t last_core = 0;
};

extern "C" void recorder_count(Segment* segment);

// What CANN's inline code executes for a call, beyond the call's one operation and the code in
// these headers. docs/cycle-model.md says how these were counted.
#define RECORDER_COST(name, operations)                  \
    inline void Charge##name() {                         \
        static Segment segment{operations, 0, 0, #name}; \
        recorder_count(&segment);                        \
    }
RECORDER_COST(TPipe, 100)
RECORDER_COST(Destroy, 10)
RECORDER_COST(Reset, 20)
RECORDER_COST(ResetBuffer, 5)  // each buffer that Reset or Destroy looks at
RECORDER_COST(FreedBuffer, 8)  // each buffer that they wait for
RECORDER_COST(InitBuffer, 18)  // each buffer
RECORDER_COST(InitQueue, 4)
RECORDER_COST(EventID, 4)
RECORDER_COST(AllocTensor, 20)
RECORDER_COST(EnQue, 8)
RECORDER_COST(DeQue, 7)
RECORDER_COST(FreeTensor, 8)
RECORDER_COST(CountForm, 4)
RECORDER_COST(GatherCount, 12)
RECORDER_COST(Mask, 12)  // from a number of lanes that is not a constant
RECORDER_COST(Fill, 3)
RECORDER_COST(SetFmatrix, 5)
RECORDER_COST(AddressLists, 36)  // TransDataTo5HD: four calls, and a load of each address
RECORDER_COST(TensorLists, 64)   // copying those addresses out of 32 tensors
#undef RECORDER_COST

}  // namespace recorder
