// Softmax and cross-entropy. A team takes a row, and its later passes find it in the cache.
#include <cmath>

#include "kernels/cuda/arrays.cuh"

namespace lockstep::kernels::cuda {
namespace {

// The sum of e^(x - shift) over a row. The shift is its maximum, or zero if all is -infinity.
struct Exponentials {
  __device__ float Log() const { return sum == 0 ? 0 : logf(sum); }

  float shift;
  float sum;
};

__device__ float ShiftFor(float top) { return top == -INFINITY ? 0 : top; }

// In one pass: a thread scales its sum whenever its maximum rises.
__device__ Exponentials SumExponentials(const Data& x, int64_t start, int64_t columns,
                                        const Team& team) {
  float top = -INFINITY;
  float sum = 0;
  ForOwnPacks(team, columns, [&](int64_t column, int n) {
    const Pack values = x.Load(start + column, n);
    const float before = top;
#pragma unroll
    for (int i = 0; i < kPack; ++i) top = i < n ? fmaxf(top, values[i]) : top;
    float part = 0;
#pragma unroll
    for (int i = 0; i < kPack; ++i) part += i < n ? expf(values[i] - ShiftFor(top)) : 0;
    sum = fmaf(sum, expf(before - ShiftFor(top)), part);
  });
  const float shift = ShiftFor(team.Max(top));
  return {shift, team.Sum(sum * expf(top - shift))};
}

void Softmax(const Array& in, bool log, const Array& out) {
  const Data x(in);
  const Data y(out);
  const int64_t columns = in.columns();
  ForTeams(in.rows(), columns, [=] __device__(int64_t row, const Team& team) {
    const Exponentials all = SumExponentials(x, row * columns, columns, team);
    const float rest = all.Log();
    const float scale = all.sum == 0 ? 0 : 1 / all.sum;
    ForOwnPacks(team, columns, [&](int64_t column, int n) {
      const Pack given = x.Load(row * columns + column, n);
      const Pack values = MakePack([&](int i) { return given[i] - all.shift; });
      y.Store(MakePack([&](int i) { return log ? values[i] - rest : expf(values[i]) * scale; }),
              row * columns + column, n);
    });
  });
}

FaultSite LabelSite() {
  return SiteFor(
      absl::StrCat("the label $0 is out of range: it must be from 0 to $1, or ", kIgnoredLabel));
}

// A bad one is reported, and then ignored.
__device__ int64_t CheckedLabel(int64_t label, int64_t classes, const FaultSite& site) {
  if (label == kIgnoredLabel || label == kForeignLabel || (label >= 0 && label < classes))
    return label;
  Report(site, label, classes - 1);
  return kIgnoredLabel;
}

// `log_sum` holds each row's shift, and the logarithm of the rest.
void CrossEntropy(const Array& in, const Array& targets, const Array& losses,
                  const Array& log_sums) {
  const Data logits(in);
  const auto* labels = targets.as<int64_t>();
  auto* loss = losses.as<float>();
  auto* log_sum = log_sums.as<float>();
  const int64_t columns = in.columns();
  const FaultSite site = LabelSite();
  ForTeams(targets.size(), columns, [=] __device__(int64_t row, const Team& team) {
    const int64_t label = CheckedLabel(labels[row], columns, site);
    const Exponentials all = label == kIgnoredLabel
                                 ? Exponentials{}
                                 : SumExponentials(logits, row * columns, columns, team);
    if (team.rank != 0) return;
    loss[row] = label < 0 ? 0 : all.Log() - (logits.Get(row * columns + label) - all.shift);
    log_sum[2 * row] = all.shift;
    log_sum[2 * row + 1] = all.Log();
  });
}

void CrossEntropyGrad(const Array& upstream, const Array& in, const Array& targets,
                      const Array& log_sums, const Array& out) {
  const Data logits(in);
  const Data dlogits(out);
  const auto* dloss = upstream.as<float>();
  const auto* labels = targets.as<int64_t>();
  const auto* log_sum = log_sums.as<float>();
  const int64_t columns = in.columns();
  const FaultSite site = LabelSite();
  ForTeams(targets.size(), columns, [=] __device__(int64_t row, const Team& team) {
    const int64_t label = CheckedLabel(labels[row], columns, site);
    const float shift = log_sum[2 * row];
    const float rest = log_sum[2 * row + 1];
    const float scale = dloss[row];
    ForOwnPacks(team, columns, [&](int64_t column, int n) {
      const int64_t at = row * columns + column;
      if (label == kIgnoredLabel) return dlogits.Store({}, at, n);
      const Pack values = logits.Load(at, n);
      dlogits.Store(MakePack([&](int i) {
                      return expf(values[i] - shift - rest) * scale -
                             (column + i == label ? scale : 0);
                    }),
                    at, n);
    });
  });
}

}  // namespace

void InstallSoftmax(Backend& backend) {
  backend.softmax = Softmax;
  backend.cross_entropy = CrossEntropy;
  backend.cross_entropy_grad = CrossEntropyGrad;
}

}  // namespace lockstep::kernels::cuda
