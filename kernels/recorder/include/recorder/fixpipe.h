// Stores out of L0C, and the registers that they read.
#pragma once

#include "copy.h"
#include "sync.h"

namespace AscendC {

enum class CO2Layout : uint8_t { NZ, ROW_MAJOR };
struct FixpipeConfig {
    CO2Layout format;
    bool isToUB = false;  // which CANN drops on the A2
};
inline constexpr FixpipeConfig CFG_NZ = {CO2Layout::NZ};
inline constexpr FixpipeConfig CFG_ROW_MAJOR = {CO2Layout::ROW_MAJOR};

struct FixpipeParamsV220 {
    FixpipeParamsV220() {}
    FixpipeParamsV220(recorder::Field nSize, recorder::Field mSize, recorder::Field srcStride,
                      uint32_t dstStride, bool reluEn, QuantMode_t quantPre = NoQuant,
                      int64_t deqScalar = 0, recorder::Field ndNum = 1,
                      recorder::Field srcNdStride = 0, recorder::Field dstNdStride = 0,
                      recorder::Field unitFlag = 0, bool isChannelSplit = false)
        : nSize(nSize),
          mSize(mSize),
          srcStride(srcStride),
          dstStride(dstStride),
          quantPre(quantPre),
          deqScalar(deqScalar),
          ndNum(ndNum),
          srcNdStride(srcNdStride),
          dstNdStride(dstNdStride),
          reluEn(reluEn),
          unitFlag(unitFlag),
          isChannelSplit(isChannelSplit) {}
    recorder::Field nSize = 0;
    recorder::Field mSize = 0;
    recorder::Field srcStride = 0;
    uint32_t dstStride = 0;
    QuantMode_t quantPre = NoQuant;
    uint64_t deqScalar = 0;
    recorder::Field ndNum = 1;
    recorder::Field srcNdStride = 0;
    recorder::Field dstNdStride = 0;
    bool reluEn = false;
    recorder::Field unitFlag = 0;
    bool isChannelSplit = false;
};

inline void SetFixpipePreQuantFlag(uint64_t config, RECORDER_SITE) {
    recorder::core.registers.quant_pre = config;
    recorder::Emit("SetFixpipePreQuantFlag", site);
}

template <typename T>
void SetFixPipeConfig(const LocalTensor<T>& preData, RECORDER_SITE) {
    static_assert(std::is_same_v<T, uint64_t>);
    recorder::core.registers.table = preData.GetPhyAddr();
    recorder::Emit("SetFixPipeConfig", site, {preData});
}

inline void SetFixpipeNz2ndFlag(recorder::Field ndNum, recorder::Field srcNdStride,
                                recorder::Field dstNdStride, RECORDER_SITE) {
    recorder::Registers& registers = recorder::core.registers;
    registers.matrices = ndNum;
    registers.src_matrix_stride = srcNdStride;
    registers.dst_matrix_stride = dstNdStride;
    recorder::Emit("SetFixpipeNz2ndFlag", site);
}

}  // namespace AscendC

namespace recorder {

inline void Store(const Operand& dst, const Operand& src, const AscendC::FixpipeParamsV220& p,
                  bool row_major, bool drains, Site site) {
    Emit("Fixpipe", site, {dst, src},
         {Atomic(dst), p.nSize, p.mSize, p.srcStride, p.dstStride, p.quantPre, p.reluEn, row_major,
          p.ndNum, p.srcNdStride, p.dstNdStride, p.unitFlag, p.isChannelSplit, drains,
          !(core.control & kKeepsInfinities), core.registers.quant_pre, core.registers.table});
}

}  // namespace recorder

namespace AscendC {

template <typename T, typename U, const FixpipeConfig& config = CFG_ROW_MAJOR,
          template <typename> class Target>
void Fixpipe(const Target<T>& dst, const LocalTensor<U>& src, const FixpipeParamsV220& p,
             RECORDER_SITE) {
    if constexpr (sizeof(T) == 1 || (std::is_same_v<U, int32_t> && sizeof(T) == 2)) {
        SetFixpipePreQuantFlag(p.deqScalar, site);
    }
    recorder::Store(dst, src, p, config.format == CO2Layout::ROW_MAJOR, true, site);
}

// Fixpipe in the modes with a parameter for each column. As CANN does, every call copies the
// parameters from L1 to the start of the Fixpipe buffer, and drains the pipe.
template <typename T, typename U, const FixpipeConfig& config = CFG_ROW_MAJOR,
          template <typename> class Target>
void Fixpipe(const Target<T>& dst, const LocalTensor<U>& src,
             const LocalTensor<uint64_t>& cbufWorkspace, const FixpipeParamsV220& p,
             RECORDER_SITE) {
    if (p.quantPre != VDEQF16 && p.quantPre != VQF322B8_PRE && p.quantPre != VREQ8) {
        recorder::Emit("with a tensor of parameters, Fixpipe stores nothing in this mode", site);
    }
    const uint32_t entries = p.nSize < 256 ? (p.nSize + 15) / 16 * 16 : 256;
    const LocalTensor<uint64_t> table(TPosition::C2PIPE2GM, 0, entries);
    DataCopy(table, cbufWorkspace, entries, site);
    SetFixPipeConfig(table, site);
    PipeBarrier<PIPE_FIX>(site);
    recorder::Store(dst, src, p, config.format == CO2Layout::ROW_MAJOR, true, site);
}

struct DataCopyCO12DstParams {
    DataCopyCO12DstParams() {}
    DataCopyCO12DstParams(recorder::Field nSize, recorder::Field mSize, uint32_t dstStride,
                          recorder::Field srcStride, QuantMode_t quantPre, bool reluPre,
                          bool channelSplit, bool nz2ndEn)
        : nSize(nSize),
          mSize(mSize),
          dstStride(dstStride),
          srcStride(srcStride),
          quantPre(quantPre),
          reluPre(reluPre),
          channelSplit(channelSplit),
          nz2ndEn(nz2ndEn) {}
    recorder::Field nSize = 0;
    recorder::Field mSize = 0;
    uint32_t dstStride = 0;
    recorder::Field srcStride = 0;
    recorder::Field unitFlag = 0;
    QuantMode_t quantPre = NoQuant;
    bool reluPre = false;
    bool channelSplit = false;
    bool nz2ndEn = false;
};

// The store from L0C without the PIPE_FIX barrier that CANN's Fixpipe puts before it. The caller
// sets the registers.
template <typename T, typename U, template <typename> class Target>
void DataCopy(const Target<T>& dst, const LocalTensor<U>& src, const DataCopyCO12DstParams& p,
              RECORDER_SITE) {
    const recorder::Registers& r = recorder::core.registers;
    recorder::Store(
        dst, src,
        {p.nSize, p.mSize, p.srcStride, p.dstStride, p.reluPre, p.quantPre, 0, r.matrices,
         r.src_matrix_stride, r.dst_matrix_stride, p.unitFlag, p.channelSplit},
        p.nz2ndEn, false, site);
}

struct AscendCUtils {
    // Bit 48 of CTRL. With 1, a float that overflows becomes infinite; with 0, it saturates.
    static void SetOverflow(uint64_t ctrlValue, RECORDER_SITE) {
        const uint64_t others = get_ctrl() & ~recorder::kKeepsInfinities;
        set_ctrl(others | (ctrlValue == 1 ? recorder::kKeepsInfinities : 0), site);
    }
};

}  // namespace AscendC
