// A list of tensors behind one pointer. Its words of 64 bits are the offset of the addresses; for
// each tensor its rank and index in one word, and its shape; and then the addresses.
#pragma once

#include "tensor.h"

namespace AscendC {

template <typename T>
class TensorDesc {
public:
    void SetShapeAddr(uint64_t* shapePtr) { shape_ = shapePtr; }
    uint64_t GetDim() { return rank_; }
    uint64_t GetIndex() { return index_; }
    uint64_t GetShape(uint32_t offset, RECORDER_SITE) {
        if (offset >= rank_) {
            recorder::Emit("the tensor has no such axis", site);
            return 0;
        }
        return shape_[offset];
    }
    __gm__ T* GetDataPtr() { return data_; }
    // CANN gives it a size in bytes, where any other tensor's is in elements.
    GlobalTensor<T> GetDataObj() {
        uint32_t size = sizeof(T);
        for (uint32_t axis = 0; axis < rank_; ++axis) {
            size *= shape_[axis];
        }
        GlobalTensor<T> tensor;
        tensor.SetGlobalBuffer(data_, size);
        return tensor;
    }

private:
    friend class ListTensorDesc;
    uint32_t rank_ = 0;
    uint32_t index_ = 0;
    uint64_t* shape_ = nullptr;
    __gm__ T* data_ = nullptr;
};

class ListTensorDesc {
    static constexpr uint32_t kUnchecked = UINT32_MAX;

public:
    ListTensorDesc() {}
    ListTensorDesc(__gm__ void* data, uint32_t length = kUnchecked, uint32_t shapeSize = kUnchecked,
                   RECORDER_SITE) {
        Init(data, length, shapeSize, site);
    }
    void Init(__gm__ void* data, uint32_t length = kUnchecked, uint32_t shapeSize = kUnchecked,
              RECORDER_SITE) {
        words_.SetGlobalBuffer(static_cast<__gm__ uint64_t*>(data));
        addresses_ = words_.GetValue(0, site) / sizeof(uint64_t);
        rank_ = static_cast<uint32_t>(words_.GetValue(1, site));
        count_ = addresses_ ? (addresses_ - 1) / (1 + rank_) : 0;
        const bool agrees = shapeSize == count_ && length == (addresses_ + count_) * 8;
        if (length != kUnchecked && shapeSize != kUnchecked && !agrees) {
            recorder::Emit("the list has another length or number of tensors", site);
        }
    }
    uint32_t GetSize() { return count_; }

    template <typename T>
    __gm__ T* GetDataPtr(uint32_t index, RECORDER_SITE) {
        if (index >= count_) {
            recorder::Emit("the list has no such tensor", site);
            return nullptr;
        }
        return reinterpret_cast<__gm__ T*>(words_.GetValue(addresses_ + index, site));
    }
    template <typename T>
    void GetDesc(TensorDesc<T>& desc, uint32_t index, RECORDER_SITE) {
        if (!desc.shape_) {
            return recorder::Emit("GetDesc needs SetShapeAddr first", site);
        }
        desc.data_ = GetDataPtr<T>(index, site);
        desc.index_ = index;
        desc.rank_ = desc.data_ ? rank_ : 0;
        for (uint32_t axis = 0; axis < desc.rank_; ++axis) {
            desc.shape_[axis] = words_.GetValue(2 + index * (1 + rank_) + axis, site);
        }
    }

private:
    GlobalTensor<uint64_t> words_;
    uint64_t addresses_ = 0;  // the word at which they start
    uint64_t rank_ = 0;
    uint32_t count_ = 0;
};

}  // namespace AscendC
