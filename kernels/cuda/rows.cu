// Norms, softmax and cross-entropy. A team takes a row, and its later passes find it in the cache.
#include "kernels/cuda/columns.cuh"
#include "kernels/cuda/dropout.cuh"

namespace lockstep::kernels::cuda {
namespace {

// The sum of what term(column, n) gives, without the lanes past the row's end.
template <typename Term>
__device__ float SumRow(const Team& team, int64_t columns, const Term& term) {
  float sum = 0;
  ForOwnPacks(team, columns, [&](int64_t column, int n) {
    const Pack terms = term(column, n);
#pragma unroll
    for (int i = 0; i < kPack; ++i) sum += i < n ? terms[i] : 0;
  });
  return team.Sum(sum);
}

// `stats` holds each row's mean and reciprocal deviation.
__device__ Pack Normalize(const Pack& x, float mean, float scale) {
  return MakePack([&](int i) { return (x[i] - mean) * scale; });
}

struct NormWriter {
  NormWriter(const NormInputs& norm, const Array& out, const Array& statistics)
      : weight(norm.weight),
        bias(norm.bias),
        y(out),
        stats(statistics.as<float>()),
        columns(out.columns()),
        epsilon(norm.epsilon),
        centered(norm.centered) {}

  // A thread reads only its own packs of the row.
  __device__ void Row(const Data& x, int64_t row, const Team& team) const {
    const auto count = static_cast<float>(columns);
    const auto load = [&](int64_t column, int n) { return x.Load(row * columns + column, n); };
    const float mean = centered ? SumRow(team, columns, load) / count : 0;
    const float squares = SumRow(team, columns, [&](int64_t column, int n) {
      const Pack offset = Normalize(load(column, n), mean, 1);
      return offset * offset;
    });
    const float scale = 1 / sqrtf(squares / count + epsilon);
    ForOwnPacks(team, columns, [&](int64_t column, int n) {
      const Pack unit = Normalize(load(column, n), mean, scale);
      const Pack w = weight.Load(column, n);
      const Pack b = bias ? bias.Load(column, n) : Pack{};
      y.Store(MakePack([&](int i) { return fmaf(unit[i], w[i], b[i]); }), row * columns + column,
              n);
    });
    if (team.rank != 0) return;
    stats[2 * row] = mean;
    stats[2 * row + 1] = scale;
  }

  Data weight;
  Data bias;
  Data y;
  float* stats;
  int64_t columns;
  float epsilon;
  bool centered;
};

void Norm(const Array& in, const NormInputs& norm, const Array& out, const Array& statistics) {
  const Data x(in);
  const NormWriter writer(norm, out, statistics);
  ForTeams(in.rows(), in.columns(),
           [=] __device__(int64_t row, const Team& team) { writer.Row(x, row, team); });
}

void ResidualAdd(const Array& in, const DropoutMask& mask, const Array& stream, const Array& total,
                 const NormInputs& norm, const Array& out, const Array& statistics) {
  if (in.rows() == 0) return;
  const Data x(in);
  const Data residual(stream);
  const Data sum(total);
  const Dropper dropper(mask);
  const NormWriter writer(norm, out, statistics);
  const int64_t columns = in.columns();
  const int64_t sample_rows = RowsOfSample(in);
  ForTeams(in.rows(), columns, [=] __device__(int64_t row, const Team& team) {
    const uint64_t key = dropper.KeyOfRow(row, sample_rows);
    ForOwnPacks(team, columns, [&](int64_t column, int n) {
      const int64_t at = row * columns + column;
      Pack term = x.Load(at, n);
      if (dropper.mask.rate != 0) {
        term = MakePack([&](int i) {
          return x.Rounded(term[i] * dropper.Factor(key, dropper.mask.first + column + i));
        });
      }
      sum.Store(residual.Load(at, n) + term, at, n);
    });
    if (writer.y) writer.Row(sum, row, team);
  });
}

void NormInputGrad(const Array& upstream, const Array& in, const Array& weights,
                   const Array& statistics, bool centered, const Array& earlier, const Array& out) {
  const Data addend(earlier);
  const Data dy(upstream);
  const Data x(in);
  const Data weight(weights);
  const Data dx(out);
  const auto* stats = statistics.as<float>();
  const int64_t columns = in.columns();
  const auto count = static_cast<float>(columns);
  ForTeams(in.rows(), columns, [=] __device__(int64_t row, const Team& team) {
    const float mean = stats[2 * row];
    const float scale = stats[2 * row + 1];
    const auto unit = [&](int64_t column, int n) {
      return Normalize(x.Load(row * columns + column, n), mean, scale);
    };
    const auto dunit = [&](int64_t column, int n) {
      return dy.Load(row * columns + column, n) * weight.Load(column, n);
    };
    const float shift = centered ? SumRow(team, columns, dunit) / count : 0;
    const float along =
        SumRow(team, columns,
               [&](int64_t column, int n) { return dunit(column, n) * unit(column, n); }) /
        count;
    ForOwnPacks(team, columns, [&](int64_t column, int n) {
      const Pack u = unit(column, n);
      const Pack du = dunit(column, n);
      const Pack own = MakePack([&](int i) { return fmaf(-u[i], along, du[i] - shift) * scale; });
      const int64_t at = row * columns + column;
      dx.Store(addend ? own + addend.Load(at, n) : own, at, n);
    });
  });
}

void NormWeightGrad(const Array& upstream, const Array& in, const Array& statistics,
                    const Array& dweight) {
  const Data dy(upstream);
  const Data x(in);
  const auto* stats = statistics.as<float>();
  const int64_t columns = in.columns();
  FoldColumns(Reduction::kSum, 1, in.rows(), columns, dweight,
              [=] __device__(int64_t, int64_t row, int64_t column, int n) {
                const int64_t at = row * columns + column;
                return Normalize(x.Load(at, n), stats[2 * row], stats[2 * row + 1]) *
                       dy.Load(at, n);
              });
}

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
      const Pack values = Normalize(x.Load(row * columns + column, n), all.shift, 1);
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

void InstallRows(Backend& backend) {
  backend.norm = Norm;
  backend.residual_add = ResidualAdd;
  backend.norm_input_grad = NormInputGrad;
  backend.norm_weight_grad = NormWeightGrad;
  backend.softmax = Softmax;
  backend.cross_entropy = CrossEntropy;
  backend.cross_entropy_grad = CrossEntropyGrad;
}

}  // namespace lockstep::kernels::cuda
