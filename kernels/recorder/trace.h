// How the recorder's own sources add to the trace.
#pragma once

#include <cstdarg>
#include <vector>

#include "recorder/record.h"

namespace recorder {

// `numbers` is the line, the number of operands, their fields, and then the values.
// The address of an operand in global memory is kept apart; `gm` is for a record with none.
void Append(const char* name, Site site, std::vector<int64_t>& numbers, int64_t gm = 0);

void ClearStream();

// For a core that runs as a coroutine; see live.cpp. Otherwise these do nothing.
void Suspend();
void BeforeRecord();
// Ends a core whose scalar code, at `code` if that is known, has run too long with no record.
void StopEndlessLoop(const void* code);
// Announces that `code` is about to access memory. Returns whether the core is a coroutine.
bool PointerAccess(const void* pointer, int64_t bytes, bool writes, const void* code);

inline void Take(std::vector<int64_t>& numbers, va_list& arguments, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
        numbers.push_back(va_arg(arguments, int64_t));
    }
}

}  // namespace recorder
