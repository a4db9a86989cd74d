// DumpTensor by pointer.
#pragma once

#include "kernel_operator.h"

#define RECORDER_DUMP(name, memory)                                                              \
    template <typename T>                                                                        \
    void name(T* input, uint32_t desc, uint32_t dumpSize, RECORDER_SITE) {                       \
        const int64_t address = reinterpret_cast<int64_t>(input);                                \
        recorder::Dump({memory, recorder::TypeCode<T>(),                                         \
                        memory == recorder::GM ? address : uint32_t(address), INT32_MAX, false}, \
                       desc, dumpSize, site);                                                    \
    }
RECORDER_DUMP(asc_dump_gm, recorder::GM)
RECORDER_DUMP(asc_dump_ubuf, recorder::UB)
RECORDER_DUMP(asc_dump_l1buf, recorder::L1)
RECORDER_DUMP(asc_dump_cbuf, recorder::L0C)
#undef RECORDER_DUMP
