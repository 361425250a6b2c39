// The product for sizes that cuBLASLt offers no algorithm for.
#include "kernels/cuda/arrays.cuh"

namespace lockstep::kernels::cuda {

void PlainProduct(const MatMulSizes& sizes, const Array& a, const Array& b, const Array& bias,
                  const Array& c) {
  const Data left(a);
  const Data right(b);
  const Data addend(bias);
  const Data out(c);
  const MatMulSizes s = sizes;
  ForEach(s.batch * s.m * s.n, [=] __device__(int64_t at) {
    const int64_t batch = at / s.n / s.m;
    const int64_t i = at / s.n % s.m;
    const int64_t j = at % s.n;
    float sum = 0;
    for (int64_t k = 0; k < s.k; ++k) {
      sum = fmaf(left.Get(batch * s.m * s.k + (s.transpose_a ? k * s.m + i : i * s.k + k)),
                 right.Get(batch * s.k * s.n + (s.transpose_b ? j * s.k + k : k * s.n + j)), sum);
    }
    out.Set(at, addend ? sum + addend.Get(j) : sum);
  });
}

}  // namespace lockstep::kernels::cuda
