// Sorting. A record is 8 bytes: a score, and in the upper half its index.
#pragma once

#include "tensor.h"

namespace AscendC {

constexpr int32_t MRG_SORT_ELEMENT_LEN = 4;

template <typename T>
void Sort32(const LocalTensor<T>& dst, const LocalTensor<T>& src0,
            const LocalTensor<uint32_t>& src1, int32_t repeatTime, RECORDER_SITE) {
    recorder::Emit("Sort32", site, {dst, src0, src1}, {repeatTime});
}

struct MrgSort4Info {
    MrgSort4Info() {}
    MrgSort4Info(const uint16_t lengths[MRG_SORT_ELEMENT_LEN], bool ifExhaustedSuspension,
                 recorder::Field validBit, recorder::Field repeatTimes)
        : elementLengths{lengths[0], lengths[1], lengths[2], lengths[3]},
          ifExhaustedSuspension(ifExhaustedSuspension),
          validBit(validBit),
          repeatTimes(repeatTimes) {}
    recorder::Field elementLengths[MRG_SORT_ELEMENT_LEN] = {};
    bool ifExhaustedSuspension = false;
    recorder::Field validBit = 0;
    recorder::Field repeatTimes = 1;
};

template <typename T>
struct MrgSortSrcList {
    LocalTensor<T> src1, src2, src3, src4;
    MrgSortSrcList() {}
    MrgSortSrcList(const LocalTensor<T>& a, const LocalTensor<T>& b, const LocalTensor<T>& c,
                   const LocalTensor<T>& d)
        : src1(a), src2(b), src3(c), src4(d) {}
};

template <typename T>
void MrgSort(const LocalTensor<T>& dst, const MrgSortSrcList<T>& src, const MrgSort4Info& p,
             RECORDER_SITE) {
    const recorder::Field* lengths = p.elementLengths;
    recorder::Emit("MrgSort", site, {dst, src.src1, src.src2, src.src3, src.src4},
                   {p.ifExhaustedSuspension, p.validBit, p.repeatTimes, lengths[0], lengths[1],
                    lengths[2], lengths[3]});
}

}  // namespace AscendC
