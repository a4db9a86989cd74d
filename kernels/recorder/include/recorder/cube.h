// Loads into L0A and L0B, and Mmad.
#pragma once

#include "copy.h"

namespace AscendC {

template <typename T>
struct InitConstValueParams {
    InitConstValueParams() {}
    InitConstValueParams(recorder::Field repeatTimes, recorder::Field blockNum,
                         recorder::Field dstGap, T initValue)
        : repeatTimes(repeatTimes), blockNum(blockNum), dstGap(dstGap), initValue(initValue) {}
    recorder::Field repeatTimes = 0;
    recorder::Field blockNum = 0;
    recorder::Field dstGap = 0;
    T initValue = 0;
};

template <typename T>
void Fill(const LocalTensor<T>& dst, const InitConstValueParams<T>& p, RECORDER_SITE) {
    recorder::ChargeFill();
    recorder::Emit("Fill", site, {dst},
                   {p.repeatTimes, p.blockNum, p.dstGap, recorder::Bits(p.initValue)});
}

template <typename T>
void InitConstValue(const LocalTensor<T>& dst, const InitConstValueParams<T>& p, RECORDER_SITE) {
    Fill(dst, p, site);
}

struct LoadData2DParams {
    LoadData2DParams() {}
    LoadData2DParams(recorder::Field startIndex, recorder::Field repeatTimes,
                     recorder::Field srcStride, recorder::Field sid, recorder::Field dstGap,
                     bool ifTranspose, recorder::Field addrMode)
        : startIndex(startIndex),
          dstGap(dstGap),
          srcStride(srcStride),
          ifTranspose(ifTranspose),
          repeatTimes(repeatTimes),
          sid(sid),
          addrMode(addrMode) {}
    recorder::Field startIndex = 0;
    recorder::Field dstGap = 0;
    recorder::Field srcStride = 0;
    bool ifTranspose = false;
    recorder::Field repeatTimes = 0;
    recorder::Field sid = 0;
    recorder::Field addrMode = 0;
};
using LoadData2dParams = LoadData2DParams;

template <typename T, template <typename> class Source>
void LoadData(const LocalTensor<T>& dst, const Source<T>& src, const LoadData2DParams& p,
              RECORDER_SITE) {
    recorder::Emit(
        "Load2D", site, {dst, src},
        {0, p.startIndex, p.repeatTimes, p.srcStride, p.dstGap, p.ifTranspose, p.addrMode});
}

// The form of later chips. CANN declares it for the A2 too, where it loads nothing.
struct LoadData2DParamsV2 {
    uint32_t mStartPosition, kStartPosition, mStep, kStep;
    int32_t srcStride;
    uint32_t dstStride;
    bool ifTranspose;
    uint32_t sid;
};

template <typename T, template <typename> class Source>
void LoadData(const LocalTensor<T>&, const Source<T>&, const LoadData2DParamsV2&, RECORDER_SITE) {
    recorder::Emit("the A2 has no LoadData with LoadData2DParamsV2", site);
}

struct LoadData2dTransposeParams {
    LoadData2dTransposeParams() {}
    LoadData2dTransposeParams(recorder::Field startIndex, recorder::Field repeatTimes,
                              recorder::Field srcStride, recorder::Field dstGap,
                              recorder::Field dstFracGap, recorder::Field addrMode = 0)
        : startIndex(startIndex),
          repeatTimes(repeatTimes),
          srcStride(srcStride),
          dstGap(dstGap),
          dstFracGap(dstFracGap),
          addrMode(addrMode) {}
    recorder::Field startIndex = 0;
    recorder::Field repeatTimes = 0;
    recorder::Field srcStride = 0;
    recorder::Field dstGap = 0;
    recorder::Field dstFracGap = 0;
    recorder::Field addrMode = 0;
};

template <typename T>
void LoadDataWithTranspose(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                           const LoadData2dTransposeParams& p, RECORDER_SITE) {
    recorder::Emit(
        "LoadDataWithTranspose", site, {dst, src},
        {0, p.startIndex, p.repeatTimes, p.srcStride, p.dstGap, true, p.addrMode, p.dstFracGap});
}

template <typename T>
struct LoadData3DParamsV2 {
    LoadData3DParamsV2() {}
    LoadData3DParamsV2(const uint8_t pads[4], recorder::Field l1H, recorder::Field l1W,
                       recorder::Field channelSize, recorder::Field kExtension,
                       recorder::Field mExtension, recorder::Field kStartPt,
                       recorder::Field mStartPt, recorder::Field strideW, recorder::Field strideH,
                       recorder::Field filterW, recorder::Field filterH,
                       recorder::Field dilationFilterW, recorder::Field dilationFilterH,
                       bool enTranspose, bool enSmallK, T padValue, bool filterSizeW = false,
                       bool filterSizeH = false, bool fMatrixCtrl = false)
        : padList{pads[0], pads[1], pads[2], pads[3]},
          l1H(l1H),
          l1W(l1W),
          channelSize(channelSize),
          kExtension(kExtension),
          mExtension(mExtension),
          kStartPt(kStartPt),
          mStartPt(mStartPt),
          strideW(strideW),
          strideH(strideH),
          filterW(filterW),
          filterH(filterH),
          dilationFilterW(dilationFilterW),
          dilationFilterH(dilationFilterH),
          enTranspose(enTranspose),
          enSmallK(enSmallK),
          padValue(padValue),
          filterSizeW(filterSizeW),
          filterSizeH(filterSizeH),
          fMatrixCtrl(fMatrixCtrl) {}
    recorder::Field padList[4] = {};
    recorder::Field l1H = 0;
    recorder::Field l1W = 0;
    recorder::Field channelSize = 0;
    recorder::Field kExtension = 0;
    recorder::Field mExtension = 0;
    recorder::Field kStartPt = 0;
    recorder::Field mStartPt = 0;
    recorder::Field strideW = 1;
    recorder::Field strideH = 1;
    recorder::Field filterW = 1;
    recorder::Field filterH = 1;
    recorder::Field dilationFilterW = 1;
    recorder::Field dilationFilterH = 1;
    bool enTranspose = false;
    bool enSmallK = false;
    T padValue = 0;
    bool filterSizeW = false;
    bool filterSizeH = false;
    bool fMatrixCtrl = false;
};

struct IsResetLoad3dConfig {
    constexpr IsResetLoad3dConfig(bool isSetFMatrix, bool isSetPadding)
        : isSetFMatrix(isSetFMatrix), isSetPadding(isSetPadding) {}
    bool isSetFMatrix;
    bool isSetPadding;
};
inline constexpr IsResetLoad3dConfig IS_RESER_LOAD3D_DEFAULT_CONFIG = {true, true};

enum class FmatrixMode : uint8_t { FMATRIX_LEFT };

template <typename Pad>
void SetFmatrix(recorder::Field l1H, recorder::Field l1W, const Pad padList[4], const FmatrixMode&,
                RECORDER_SITE) {
    recorder::ChargeSetFmatrix();
    recorder::Registers& registers = recorder::core.registers;
    registers.height = l1H;
    registers.width = l1W;
    for (int side = 0; side < 4; ++side) {
        registers.pads[side] = padList[side];
    }
    recorder::Emit("SetFmatrix", site);
}

template <typename T>
void SetLoadDataPaddingValue(T padValue, RECORDER_SITE) {
    recorder::core.registers.pad_bits = recorder::Bits(padValue) * (sizeof(T) == 1 ? 0x101 : 1);
    recorder::Emit("SetLoadDataPaddingValue", site);
}

inline void SetLoadDataBoundary(uint32_t boundaryValue, RECORDER_SITE) {
    recorder::core.registers.boundary = boundaryValue;
    recorder::Emit("SetLoadDataBoundary", site);
}

struct LoadDataRepeatParam {
    LoadDataRepeatParam() {}
    LoadDataRepeatParam(recorder::Field repeatStride, recorder::Field repeatTime,
                        recorder::Field repeatMode)
        : repeatStride(repeatStride), repeatTime(repeatTime), repeatMode(repeatMode) {}
    recorder::Field repeatStride = 0;
    recorder::Field repeatTime = 1;
    recorder::Field repeatMode = 0;
};

// Only a second repeat would need the stride and the mode, and none is simulated.
inline void SetLoadDataRepeat(const LoadDataRepeatParam& p, RECORDER_SITE) {
    recorder::core.load3d_repeats = p.repeatTime;
    recorder::Emit("SetLoadDataRepeat", site);
}

template <typename T, const IsResetLoad3dConfig& config = IS_RESER_LOAD3D_DEFAULT_CONFIG>
void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LoadData3DParamsV2<T>& p,
              RECORDER_SITE) {
    if (config.isSetFMatrix) {
        SetFmatrix(p.l1H, p.l1W, p.padList, FmatrixMode::FMATRIX_LEFT, site);
    }
    if (config.isSetPadding) {
        SetLoadDataPaddingValue(p.padValue, site);
    }
    if (p.enSmallK || p.fMatrixCtrl) {
        recorder::Emit("the A2 has neither enSmallK nor fMatrixCtrl", site);
    }
    if (p.filterW > UINT8_MAX || p.filterH > UINT8_MAX) {
        recorder::Emit("filterW and filterH must be from 0 to 255", site);
    }
    const recorder::Registers& r = recorder::core.registers;
    recorder::Emit("Load3D", site, {dst, src},
                   {0,
                    r.height,
                    r.width,
                    r.pads[0],
                    r.pads[1],
                    r.pads[2],
                    r.pads[3],
                    p.channelSize,
                    p.kExtension,
                    p.mExtension,
                    p.kStartPt,
                    p.mStartPt,
                    p.strideW,
                    p.strideH,
                    p.filterW + 256 * p.filterSizeW,
                    p.filterH + 256 * p.filterSizeH,
                    p.dilationFilterW,
                    p.dilationFilterH,
                    p.enTranspose,
                    r.pad_bits,
                    recorder::core.load3d_repeats,
                    r.boundary});
}

// The same load, with its fields packed as the instruction takes them. It sets no register.
struct LoadData3DParamsV2Pro {
    recorder::Field channelSize = 0;
    bool enTranspose = false;
    bool enSmallK = false;
    bool filterSizeW = false;
    bool filterSizeH = false;
    bool fMatrixCtrl = false;
    uint64_t extConfig = 0;
    uint64_t filterConfig = 0x010101010101;

    LoadData3DParamsV2Pro() {}
    LoadData3DParamsV2Pro(recorder::Field channelSize, bool enTranspose, bool enSmallK,
                          bool filterSizeW, bool filterSizeH, bool fMatrixCtrl, uint64_t extConfig,
                          uint64_t filterConfig)
        : channelSize(channelSize),
          enTranspose(enTranspose),
          enSmallK(enSmallK),
          filterSizeW(filterSizeW),
          filterSizeH(filterSizeH),
          fMatrixCtrl(fMatrixCtrl),
          extConfig(extConfig),
          filterConfig(filterConfig) {}
};

template <typename T>
void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LoadData3DParamsV2Pro& p,
              RECORDER_SITE) {
    static constexpr IsResetLoad3dConfig kSetsNothing = {false, false};
    const uint64_t e = p.extConfig, f = p.filterConfig;
    const uint8_t unused[4] = {};
    LoadData<T, kSetsNothing>(
        dst, src,
        LoadData3DParamsV2<T>(unused, 0, 0, p.channelSize, uint16_t(e), uint16_t(e >> 16),
                              uint16_t(e >> 32), uint16_t(e >> 48), uint8_t(f), uint8_t(f >> 8),
                              uint8_t(f >> 16), uint8_t(f >> 24), uint8_t(f >> 32),
                              uint8_t(f >> 40), p.enTranspose, p.enSmallK, T{}, p.filterSizeW,
                              p.filterSizeH, p.fMatrixCtrl),
        site);
}

template <typename T = int8_t, typename U = uint8_t>
void LoadDataWithSparse(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                        const LocalTensor<U>& idx, const LoadData2DParams& p, RECORDER_SITE) {
    static_assert(std::is_same_v<T, int8_t> && std::is_same_v<U, uint8_t>);
    recorder::Emit("LoadDataWithSparse", site, {dst, src, idx},
                   {0, p.startIndex, p.repeatTimes, 1, 0, false, false});
}

struct MmadParams {
    MmadParams() {}
    MmadParams(recorder::Field m, recorder::Field n, recorder::Field k, recorder::Field unitFlag,
               bool cmatrixSource, bool cmatrixInitVal)
        : m(m),
          n(n),
          k(k),
          unitFlag(unitFlag),
          cmatrixSource(cmatrixSource),
          cmatrixInitVal(cmatrixInitVal) {}
    // The form of earlier chips. The A2 ignores all that follows `isBias`.
    MmadParams(recorder::Field m, recorder::Field n, recorder::Field k, bool isBias, int32_t, bool,
               bool, bool)
        : m(m), n(n), k(k), isBias(isBias) {}
    recorder::Field m = 0;
    recorder::Field n = 0;
    recorder::Field k = 0;
    bool isBias = false;
    recorder::Field unitFlag = 0;
    bool kDirectionAlign = false;
    bool cmatrixSource = false;
    bool cmatrixInitVal = true;
};

template <typename T, typename U, typename S, typename V>
void Mmad(const LocalTensor<T>& dst, const LocalTensor<U>& fm, const LocalTensor<S>& filter,
          const LocalTensor<V>& bias, const MmadParams& p, RECORDER_SITE) {
    recorder::Emit("Mmad", site, {dst, fm, filter, bias},
                   {p.m, p.n, p.k, p.unitFlag, p.kDirectionAlign, p.cmatrixInitVal, get_ctrl()});
}

// Without a bias tensor, `cmatrixSource` reads the bias table from its start.
template <typename T, typename U, typename S>
void Mmad(const LocalTensor<T>& dst, const LocalTensor<U>& fm, const LocalTensor<S>& filter,
          MmadParams p, RECORDER_SITE) {
    p.cmatrixInitVal = p.cmatrixInitVal && !p.isBias;
    Mmad(dst, fm, filter, p.cmatrixSource ? LocalTensor<T>(TPosition::C2, 0, UINT16_MAX) : dst, p,
         site);
}

template <typename T = int32_t, typename U = int8_t>
void MmadWithSparse(const LocalTensor<T>& dst, const LocalTensor<U>& fm,
                    const LocalTensor<U>& filter, const MmadParams& p, RECORDER_SITE) {
    static_assert(std::is_same_v<T, int32_t> && std::is_same_v<U, int8_t>);
    const LocalTensor<T> start =
        p.cmatrixSource ? LocalTensor<T>(TPosition::C2, 0, UINT16_MAX) : dst;
    recorder::Emit(
        "MmadWithSparse", site, {dst, fm, filter, start},
        {p.m, p.n, p.k, p.unitFlag, p.kDirectionAlign, p.cmatrixInitVal && !p.isBias, get_ctrl()});
}

}  // namespace AscendC
