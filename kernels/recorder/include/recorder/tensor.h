// Tensors are addresses alone. Only in a user's kernel can scalar code reach their values.
#pragma once

#include "record.h"

namespace AscendC {

enum class TPosition : uint8_t {
    GM,
    A1,
    A2,
    B1,
    B2,
    C1,
    C2,
    CO1,
    CO2,
    VECIN,
    VECOUT,
    VECCALC,
    C2PIPE2GM
};
using QuePosition = TPosition;

enum class CacheMode { CACHE_MODE_DISABLE, CACHE_MODE_NORMAL };
enum class CacheRwMode { READ = 1, WRITE, RW };

constexpr uint16_t ONE_BLK_SIZE = 32;
constexpr int32_t BLOCK_CUBE = 16;

}  // namespace AscendC

namespace recorder {

struct Buffer;

constexpr Memory MemoryOf(AscendC::TPosition position) {
    constexpr Memory memories[] = {GM, L1, L0A, L1, L0B, L1, BT, L0C, GM, UB, UB, UB, FB};
    return memories[static_cast<int>(position)];
}

// A local tensor without its type.
struct Place {
    Memory memory = UB;
    int64_t address = 0;
    int64_t limit = 0;
    Buffer* buffer = nullptr;  // when it comes from a queue
};

}  // namespace recorder

namespace AscendC {

template <typename T>
class LocalTensor {
public:
    LocalTensor() {}
    LocalTensor(TPosition pos, uint32_t addr, uint32_t tileSize)
        : place{recorder::MemoryOf(pos), addr, addr + Bytes(tileSize)} {}
    explicit LocalTensor(const recorder::Place& where) : place(where) {}

    LocalTensor operator[](uint32_t offset) const {
        LocalTensor moved = *this;
        moved.place.address += Bytes(offset);
        return moved;
    }
    template <typename U>
    LocalTensor<U> ReinterpretCast() const {
        return LocalTensor<U>(place);
    }
#ifdef RECORDER_LIVE
    uint64_t GetPhyAddr(uint32_t offset = 0) const {
        const int64_t base = place.memory == recorder::UB ? recorder::recorder_window() : 0;
        return base + place.address + Bytes(offset);
    }
    T& operator()(uint32_t offset) const { return *reinterpret_cast<T*>(GetPhyAddr(offset)); }
#else
    uint64_t GetPhyAddr(uint32_t offset = 0) const { return place.address + Bytes(offset); }
#endif
    T GetValue(uint32_t index, RECORDER_SITE) const {
        return recorder::Read<T>(place.memory, place.address + Bytes(index), place.limit, true,
                                 site);
    }
    template <typename U>
    void SetValue(uint32_t index, U value, RECORDER_SITE) const {
        recorder::Write<T>(place.memory, place.address + Bytes(index), place.limit, true, value,
                           site);
    }
    uint32_t GetLength() const { return place.limit - place.address; }
    uint32_t GetSize() const { return (place.limit - place.address) * kInByte / sizeof(T); }
    void SetSize(uint32_t size) { place.limit = place.address + Bytes(size); }

    operator recorder::Operand() const {
        return {place.memory, recorder::TypeCode<T>(), place.address, place.limit, false};
    }

    recorder::Place place;

private:
    static constexpr int kInByte = std::is_same_v<T, int4b_t> ? 2 : 1;
    static int64_t Bytes(uint32_t count) { return count * sizeof(T) / kInByte; }
};

enum class Hardware : uint8_t { GM, UB, L1, L0A, L0B, L0C, BIAS, FIXBUF };

template <Hardware hard = Hardware::UB>
class LocalMemAllocator {
public:
    template <TPosition pos, typename T>
    LocalTensor<T> Alloc(uint32_t tileSize) {
        static_assert(recorder::MemoryOf(pos) == kMemory);
        return Alloc<T>(tileSize);
    }
    template <TPosition pos, typename T, uint32_t tileSize>
    LocalTensor<T> Alloc() {
        return Alloc<pos, T>(tileSize);
    }
    template <typename T>
    LocalTensor<T> Alloc(uint32_t tileSize) {
        const int64_t start = head_;
        head_ += tileSize * sizeof(T);
        return LocalTensor<T>(recorder::Place{kMemory, start, head_});
    }
    template <typename T, uint32_t tileSize>
    LocalTensor<T> Alloc() {
        return Alloc<T>(tileSize);
    }

private:
    static constexpr auto kMemory = static_cast<recorder::Memory>(hard);
    int64_t head_ = 0;
};

template <typename T>
class GlobalTensor {
public:
    void SetGlobalBuffer(__gm__ T* buffer, uint64_t size = 0) {
        address_ = reinterpret_cast<int64_t>(buffer);
        size_ = size;
    }
    uint64_t GetSize() const { return size_; }
    template <typename U>
    GlobalTensor<U> ReinterpretCast() const {
        GlobalTensor<U> cast;
        cast.SetGlobalBuffer(reinterpret_cast<U*>(address_), size_ * sizeof(T) / sizeof(U));
        return cast;
    }
    T GetValue(uint64_t offset, RECORDER_SITE) const {
        return recorder::Read<T>(recorder::GM, address_ + offset * sizeof(T), 0, true, site);
    }
    void SetValue(uint64_t offset, T value, RECORDER_SITE) {
        recorder::Write(recorder::GM, address_ + offset * sizeof(T), 0, true, value, site);
    }
    T& operator()(uint64_t offset) const { return *GetPhyAddr(offset); }
    GlobalTensor operator[](uint64_t offset) const {
        GlobalTensor moved = *this;
        moved.address_ += offset * sizeof(T);
        moved.size_ -= size_ ? offset : 0;
        return moved;
    }
    const __gm__ T* GetPhyAddr() const { return GetPhyAddr(0); }
    __gm__ T* GetPhyAddr(uint64_t offset) const {
        return reinterpret_cast<__gm__ T*>(address_) + offset;
    }
    template <CacheRwMode = CacheRwMode::RW>
    void SetL2CacheHint(CacheMode mode) {
        bypass_l2_ = mode == CacheMode::CACHE_MODE_DISABLE;
    }

    operator recorder::Operand() const {
        return {recorder::GM, recorder::TypeCode<T>(), address_, 0, bypass_l2_};
    }

private:
    int64_t address_ = 0;
    uint64_t size_ = 0;
    bool bypass_l2_ = false;
};

}  // namespace AscendC
