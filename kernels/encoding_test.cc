// Decoding against a scalar reader, and products with encoded weights against plain ones.
#include "kernels/encoded_testing.h"

namespace lockstep::kernels {
namespace {

ON_EACH_BACKEND(Encodings);

TEST_P(Encodings, DecodeGivesTheScalarReadersBytes) {
  for (const int64_t size : {1, 9, 64, 2 * 1024 + 77}) {
    for (const OwnedEncoded& x : RandomEncoded(size)) {
      for (const DType dtype : kFloatTypes) {
        const Owned y({size}, dtype);
        RunOnThreads({y}, [&] { Tested().decode(x.view(), y); });
        EXPECT_TRUE(*y.bytes == *x.Decoded(dtype).bytes)
            << TraitsOf(x.coding.encoding).name << " to " << NameOf(dtype) << ", size " << size;
      }
    }
  }
}

TEST_P(Encodings, ProductsGiveTheBytesOfThoseWithTheDecodedWeight) {
  ExpectEncodedProductsAsPlainOnes(kFloatTypes);
}

}  // namespace
}  // namespace lockstep::kernels
