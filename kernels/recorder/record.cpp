// Keeps each distinct instruction once, as a line of JSON, and each core's stream as indices.
#include "recorder/record.h"

#include <string>
#include <unordered_map>
#include <vector>

#include "recorder/copy.h"
#include "trace.h"

namespace recorder {

Core core;

namespace {

constexpr int64_t kCacheLine = 64;
constexpr int32_t kMostOperations = 1'000'000'000;  // between two records

// What the scalar unit did since the record before. Python's `SCALAR_WORK` has the same fields.
struct ScalarWork {
    int32_t operations;
    int32_t divisions;
    int32_t stack;
    int32_t first_run;  // operations that this core had not run before
};

int64_t cores_begun = 0;

struct Recording {
    int64_t arena = 0;
    int64_t arena_bytes = 0;
    size_t room = 0;  // records left before the limit
    size_t distinct_limit = 0;
    std::unordered_map<std::string, int32_t> known;
    std::string table;
    std::vector<int32_t> ids;
    std::vector<int64_t> gm;
    std::vector<ScalarWork> scalar;
    ScalarWork pending = {};
    int64_t last_line = -1;          // the line of GM that the scalar unit read last
    std::vector<Segment*> segments;  // the segments that the launch has run
    std::string places;
} recording;

void AppendString(std::string& json, const char* text) {
    json += '"';
    for (; *text; ++text) {
        json += *text == '"' || *text == '\\' ? "\\" : "";
        json += static_cast<unsigned char>(*text) < ' ' ? '?' : *text;  // as in a file's name
    }
    json += "\",";
}

void AppendLine(const char* name, const char* file, const std::vector<int64_t>& numbers) {
    std::string& json = recording.table;
    json += '[';
    AppendString(json, name);
    AppendString(json, file);
    for (int64_t number : numbers) {
        json += std::to_string(number) + ',';
    }
    json.back() = ']';
    json += '\n';
}

void AppendBytes(std::string& key, const void* data, size_t size) {
    key.append(static_cast<const char*>(data), size);
}

void AppendAddress(const char* name, Site site, int64_t gm) {
    std::vector<int64_t> numbers = {site.line, 0};
    Append(name, site, numbers, gm);
}

void Count(Segment* mark, Segment* way) {
    recording.pending.operations += way->operations;
    if (recording.pending.operations > kMostOperations) {
        StopEndlessLoop(nullptr);
    }
    recording.pending.divisions += way->divisions;
    recording.pending.stack += way->stack;
    if (std::exchange(mark->last_core, core.serial) != core.serial) {
        recording.pending.first_run += way->operations;
    }
    if (way->visits++ == 0) {
        recording.segments.push_back(way);
    }
}

}  // namespace

void Append(const char* name, Site site, std::vector<int64_t>& numbers, int64_t gm) {
    BeforeRecord();
    if (recording.room == 0) {
        return Suspend();
    }
    for (int64_t i = 0; i < numbers[1]; ++i) {
        if (int64_t* fields = &numbers[2 + i * kOperandFields]; fields[0] == GM) {
            gm = std::exchange(fields[2], 0) - recording.arena;
        }
    }
    static std::string key;
    key.clear();
    AppendBytes(key, &name, sizeof name);
    AppendBytes(key, &site.file, sizeof site.file);
    AppendBytes(key, numbers.data(), numbers.size() * sizeof(int64_t));
    const auto [entry, added] = recording.known.try_emplace(key, recording.known.size());
    if (added) {
        AppendLine(name, site.file, numbers);
    }
    recording.ids.push_back(entry->second);
    recording.gm.push_back(gm);
    recording.scalar.push_back(std::exchange(recording.pending, {}));
    recording.room = recording.known.size() > recording.distinct_limit ? 0 : recording.room - 1;
}

void ClearStream() {
    recording.ids.clear();
    recording.gm.clear();
    recording.scalar.clear();
    recording.pending = {};
    recording.last_line = -1;
}

void Preload(int64_t address, int64_t offset, Site site) {
    AppendAddress("DataCachePreload", site, address + offset - recording.arena);
}

extern "C" {

void recorder_emit(const char* name, Site site, int64_t operands, int64_t values, ...) {
    static std::vector<int64_t> numbers;
    numbers = {site.line, operands};
    va_list rest;
    va_start(rest, values);
    Take(numbers, rest, operands * kOperandFields + values);
    va_end(rest);
    Append(name, site, numbers);
}

int64_t recorder_is_cube() {
    return core.cube;
}

void recorder_count(Segment* segment) {
    Count(segment, segment);
}

// A mark is the segments that lead to it, ended by one with no place. The first is the shortest,
// and serves after a call or a return.
void recorder_reach(Segment* mark) {
    const Segment* before = std::exchange(core.last_mark, mark);
    Segment* way = mark;
    while (way->place && way->after != before) {
        ++way;
    }
    Count(mark, way->place ? way : mark);
}

// Counted code calls this before each load that may be from global memory.
void recorder_load(int64_t address, int64_t bytes) {
    if (PointerAccess(reinterpret_cast<void*>(address), bytes, false, nullptr)) {
        return;
    }
    const int64_t start = address - recording.arena;
    if (start < 0 || start >= recording.arena_bytes) {
        return;
    }
    for (int64_t line = start / kCacheLine; line * kCacheLine < start + bytes; ++line) {
        if (std::exchange(recording.last_line, line) != line) {
            AppendAddress("ScalarLoad", {"", 0}, line * kCacheLine);
        }
    }
}

// A user's counted code calls this too, before each store.
void recorder_store(const void* address, int64_t bytes) {
    PointerAccess(address, bytes, true, nullptr);
}

void recorder_begin_launch(int64_t arena, int64_t arena_bytes, int64_t room,
                           int64_t distinct_limit) {
    for (Segment* segment : recording.segments) {
        segment->visits = 0;
    }
    recording = {};
    recording.arena = arena;
    recording.arena_bytes = arena_bytes;
    recording.room = room;
    recording.distinct_limit = distinct_limit;
}

void recorder_begin_core(int64_t cube, int64_t block, int64_t blocks, int64_t sub_block,
                         int64_t sub_blocks) {
    core = {cube != 0, block, blocks, sub_block, sub_blocks, ++cores_begun};
    ClearStream();
}

// The length of the core's stream, or -1 once the launch has reached a limit.
int64_t recorder_stream(const int32_t** ids, const int64_t** gm, const void** scalar) {
    *scalar = recording.scalar.data();
    *ids = recording.ids.data();
    *gm = recording.gm.data();
    return recording.room == 0 ? -1 : static_cast<int64_t>(recording.ids.size());
}

const char* recorder_table() {
    return recording.table.c_str();
}

// For each segment of the last launch, a line of its visits, its three counts and its place.
const char* recorder_places() {
    recording.places.clear();
    for (const Segment* segment : recording.segments) {
        for (int64_t number : std::initializer_list<int64_t>{segment->visits, segment->operations,
                                                             segment->divisions, segment->stack}) {
            recording.places += std::to_string(number) + ',';
        }
        recording.places += std::string(segment->place) + '\n';
    }
    return recording.places.c_str();
}
}

}  // namespace recorder
