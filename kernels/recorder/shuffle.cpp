#include "recorder/shuffle.h"

#include "trace.h"

namespace recorder {
namespace {

constexpr int kList = AscendC::NCHW_CONV_ADDR_LIST_SIZE;

template <typename PlaceAt>
void Record(int64_t type, PlaceAt place_at, const AscendC::TransDataTo5HDParams& p, Site site) {
    ChargeAddressLists();
    std::vector<int64_t> numbers = {site.line, 2 * kList};
    for (int i = 0; i < 2 * kList; ++i) {
        const Place place = place_at(i);
        numbers.insert(numbers.end(), {place.memory, type, place.address, place.limit, false});
    }
    numbers.insert(numbers.end(),
                   {p.dstHighHalf, p.srcHighHalf, p.repeatTimes, p.dstRepStride, p.srcRepStride});
    Append("TransDataTo5HD", site, numbers);
}

}  // namespace

void TransData(int64_t type, const Place* dst, const Place* src,
               const AscendC::TransDataTo5HDParams& p, Site site) {
    ChargeTensorLists();
    Record(type, [&](int i) { return (i < kList ? dst : src)[i % kList]; }, p, site);
}

// A bare address belongs to no buffer, so only the size of UB bounds it.
void TransData(int64_t type, const uint64_t* dst, const uint64_t* src,
               const AscendC::TransDataTo5HDParams& p, Site site) {
    const auto place_at = [&](int i) {
        return Place{UB, static_cast<uint32_t>((i < kList ? dst : src)[i % kList]), INT32_MAX};
    };
    Record(type, place_at, p, site);
}

}  // namespace recorder
