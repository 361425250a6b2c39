// Encoded weights (kernels/encoding.h). cuBLASLt reads none, so a product decodes its weight first.
#include <algorithm>

#include "kernels/cuda/arrays.cuh"
#include "kernels/cuda/install.h"
#include "kernels/encoding.h"

namespace lockstep::kernels::cuda {
namespace {

struct Codes {
  __device__ float Level(int64_t at) const {
    if (encoding == WeightEncoding::kInt8) return static_cast<int8_t>(bytes[at]);
    return nf4_levels[bytes[at / 2] >> at % 2 * 4 & 15];
  }

  WeightEncoding encoding;
  const uint8_t* bytes;
  const float* scales;
  int64_t group;
  float nf4_levels[16];
};

void Decode(const Encoded& in, const Array& out) {
  const Coding& coding = in.coding;
  if (!coding.is_quantized()) return BackendFor(Device::kCuda).cast(in.data, out);
  Codes codes{coding.encoding, in.data.as<uint8_t>(), coding.ScalesIn(in.data.data), coding.group};
  std::copy(kNf4Levels.begin(), kNf4Levels.end(), codes.nf4_levels);
  const Data y(out);
  const int64_t size = coding.size;
  ForEach(CeilDiv(size, kPack), [=] __device__(int64_t pack) {
    const int64_t at = pack * kPack;
    const int n = PackSize(at, size);
    const int64_t first = at / codes.group;
    const bool one_group = codes.group % kPack == 0;
    const auto value = [&](int i) {
      if (i >= n) return 0.0F;
      return codes.Level(at + i) * codes.scales[one_group ? first : (at + i) / codes.group];
    };
    y.Store(MakePack(value), at, n);
  });
}

void EncodedMatMul(const MatMulSizes& s, const Array& a, const Encoded& b, const Array& bias,
                   const Array& c) {
  const Scratch decoded(a.dtype, s.transpose_b ? Extents{s.n, s.k} : Extents{s.k, s.n});
  Decode(b, decoded);
  BackendFor(Device::kCuda).matmul(s, a, decoded, bias, c);
}

}  // namespace

void InstallDecode(Backend& backend) {
  backend.decode = Decode;
  backend.encoded_matmul = EncodedMatMul;
}

}  // namespace lockstep::kernels::cuda
