// Encoded matrices for tests, and a scalar reader of them.
#pragma once

#include "kernels/encoding.h"
#include "kernels/testing.h"

namespace lockstep::kernels {

struct OwnedEncoded {
  Encoded view() const { return {data, coding}; }

  Owned Decoded(DType dtype) const {
    if (!coding.is_quantized()) return data.To(dtype);
    const Owned values({coding.size});
    for (int64_t i = 0; i < coding.size; ++i) {
      const float level = coding.encoding == WeightEncoding::kInt8
                              ? static_cast<float>(data.as<int8_t>()[i])
                              : kNf4Levels[data.as<uint8_t>()[i / 2] >> i % 2 * 4 & 15];
      values.as<float>()[i] = level * coding.ScalesIn(data.data)[i / coding.group];
    }
    return values.To(dtype);
  }

  Owned data;
  Coding coding;
};

// Each float dtype, and any codes at all, in groups that fill whole vectors and that do not.
inline std::vector<OwnedEncoded> RandomEncoded(int64_t size) {
  std::vector<OwnedEncoded> all;
  for (const DType dtype : kFloatTypes)
    all.push_back({Random({size}, 1, 1, dtype), {.size = size}});
  for (const Coding coding : {Coding{WeightEncoding::kNf4, size, 64},
                              {WeightEncoding::kNf4, size, 11},
                              {WeightEncoding::kInt8, size, 75}}) {
    const Owned words({coding.Words()}, DType::kI64);
    for (int64_t i = 0; i < coding.CodeWords(); ++i) words.as<uint64_t>()[i] = FoldKey(2, i);
    for (int64_t i = 0; i < CeilDiv(size, coding.group); ++i)
      coding.ScalesIn(words.data)[i] = static_cast<float>(UniformAt(3, i) / 16);
    all.push_back({words, coding});
  }
  return all;
}

inline void ExpectEncodedProductsAsPlainOnes(std::span<const DType> dtypes) {
  for (MatMulSizes s :
       {MatMulSizes{1, 3, 5, 0}, {1, 1, 37, 33}, {1, 7, 67, 1101}, {1, 2, 401, 64}}) {
    for (const OwnedEncoded& b : RandomEncoded(s.n * s.k)) {
      for (const DType dtype : dtypes) {
        for (const bool transposed : {false, true}) {
          SCOPED_TRACE(testing::Message() << TraitsOf(b.coding.encoding).name << " to "
                                          << NameOf(dtype) << ", k " << s.k << ", " << transposed);
          s.transpose_b = transposed;
          const Owned a = Random({s.m, s.k}, 4, 1, dtype);
          const Owned bias = Random({s.n}, 5, 1, dtype);
          const Owned plain({s.m, s.n}, dtype);
          const Owned encoded({s.m, s.n}, dtype);
          Tested().matmul(s, a, b.Decoded(dtype), bias, plain);
          RunOnThreads({encoded}, [&] { Tested().encoded_matmul(s, a, b.view(), bias, encoded); });
          ASSERT_TRUE(*encoded.bytes == *plain.bytes);
        }
      }
    }
  }
}

}  // namespace lockstep::kernels
