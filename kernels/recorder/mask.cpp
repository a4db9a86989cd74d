#include "recorder/mask.h"

#include <algorithm>

#include "trace.h"

namespace recorder {
namespace {

int64_t Ones(int64_t count) {
    return count >= 64 ? -1 : count <= 0 ? 0 : (uint64_t{1} << count) - 1;
}

}  // namespace

void Mask::Write(int64_t low, int64_t high, int64_t is_number, size_t element_bytes, Site site) {
    Registers& registers = core.registers;
    const bool as_bits = is_number && !registers.mask_counts;
    if (as_bits && (low < 0 || low * element_bytes > 256)) {
        Emit("the mask is longer than a repeat", site);
    }
    registers.mask_low = as_bits ? Ones(low) : low;
    registers.mask_high = as_bits ? Ones(low - 64) : high;
}

void recorder_vector(const char* name, Site site, int64_t operands, int64_t counts, ...) {
    static std::vector<int64_t> numbers;
    va_list rest;
    va_start(rest, counts);
    numbers = {site.line, operands};
    Take(numbers, rest, operands * kOperandFields);
    const int64_t size = va_arg(rest, int64_t);
    Registers& r = core.registers;
    numbers.push_back(get_ctrl());
    if (counts) {
        numbers.insert(numbers.end(), {true, size, 0, 1});
        Take(numbers, rest, 2);
        const auto bits = [](int64_t i) {
            const int64_t type = numbers[3 + i * kOperandFields];
            return type == TypeCode<AscendC::int4b_t>() ? 4 : 8 * (type & 0xff);
        };
        const int64_t widest = std::max({bits(0), bits(1 % operands), bits(2 % operands)});
        for (int64_t i = 0; i < operands; ++i) {
            numbers.insert(numbers.end(), {1, 8 * bits(i) / widest});
        }
        r.mask_counts = false;
        r.mask_low = r.mask_high = -1;
        ChargeCountForm();
    } else {
        numbers.insert(numbers.end(), {r.mask_counts, r.mask_low, r.mask_high, size});
        Take(numbers, rest, 2 + 2 * operands);
    }
    va_end(rest);
    Append(name, site, numbers);
}

}  // namespace recorder
