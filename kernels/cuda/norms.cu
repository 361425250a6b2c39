// Norms and their gradients. A team takes a row, and its later passes find it in the cache.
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

// The gradients of a norm's input, and of the branch that joined it.
struct InputGradWriter {
  InputGradWriter(const NormGradInputs& in, const Array& out, const Array& for_branch)
      : dy(in.dy),
        x(in.x),
        weight(in.weight),
        addend(in.addend),
        dx(out),
        branch(for_branch),
        stats(in.stats.as<float>()),
        dropper(in.mask),
        columns(in.x.columns()),
        sample_rows(in.x.size() == 0 ? 1 : RowsOfSample(in.x)),
        centered(in.centered) {}

  __device__ Pack Unit(int64_t row, int64_t column, int n) const {
    return Normalize(x.Load(row * columns + column, n), stats[2 * row], stats[2 * row + 1]);
  }

  __device__ void Row(int64_t row, const Team& team) const {
    const auto count = static_cast<float>(columns);
    const auto dunit = [&](int64_t column, int n) {
      return dy.Load(row * columns + column, n) * weight.Load(column, n);
    };
    const float shift = centered ? SumRow(team, columns, dunit) / count : 0;
    const float along =
        SumRow(team, columns,
               [&](int64_t column, int n) { return dunit(column, n) * Unit(row, column, n); }) /
        count;
    const float scale = stats[2 * row + 1];
    const bool drops = dropper.mask.rate != 0;
    const uint64_t key = drops ? dropper.KeyOfRow(row, sample_rows) : 0;
    ForOwnPacks(team, columns, [&](int64_t column, int n) {
      const Pack u = Unit(row, column, n);
      const Pack du = dunit(column, n);
      Pack total = MakePack([&](int i) { return fmaf(-u[i], along, du[i] - shift) * scale; });
      const int64_t at = row * columns + column;
      if (addend) total = total + addend.Load(at, n);
      dx.Store(total, at, n);
      if (!branch) return;
      branch.Store(MakePack([&](int i) {
                     const float cast = branch.Rounded(dx.Rounded(total[i]));
                     return drops ? cast * dropper.Factor(key, dropper.mask.first + column + i)
                                  : cast;
                   }),
                   at, n);
    });
  }

  Data dy, x, weight, addend, dx, branch;
  const float* stats;
  Dropper dropper;
  int64_t columns;
  int64_t sample_rows;
  bool centered;
};

struct BandOfNorms {
  InputGradWriter writer;
  int64_t rows;
  int team;
  Data for_weight;  // f32 [bands, columns]
  Data for_bias;
};

// A block takes a band, a few rows at a time. It adds them to the columns' sums, in the order of
// FoldColumns, and then finds them in the cache for the rows' own gradients.
__global__ void __launch_bounds__(kThreads, 2)
    NormGradKernel(const __grid_constant__ BandOfNorms args) {
  constexpr int kRowsAtOnce = kThreads / kWarp;
  const InputGradWriter& writer = args.writer;
  const auto thread = static_cast<int>(threadIdx.x);
  const int64_t begin = blockIdx.x * kBand;
  for (int64_t first = begin; first < begin + kBand && first < args.rows; first += kRowsAtOnce) {
    const int64_t end = first + kRowsAtOnce < args.rows ? first + kRowsAtOnce : args.rows;
    if (args.for_weight || args.for_bias) {
      ForOwnPacks({thread, kThreads}, writer.columns, [&](int64_t column, int n) {
        const int64_t at = blockIdx.x * writer.columns + column;
        Pack dweight = args.for_weight && first > begin ? args.for_weight.Load(at, n) : Pack{};
        Pack dbias = args.for_bias && first > begin ? args.for_bias.Load(at, n) : Pack{};
#pragma unroll 2
        for (int64_t row = first; row < end; ++row) {
          const Pack dy = writer.dy.Load(row * writer.columns + column, n);
          dweight = dweight + writer.Unit(row, column, n) * dy;
          dbias = dbias + dy;
        }
        if (args.for_weight) args.for_weight.Store(dweight, at, n);
        if (args.for_bias) args.for_bias.Store(dbias, at, n);
      });
      __syncthreads();  // The gradient may take the place of `dy`.
    }
    for (int64_t row = first + thread / args.team; row < end; row += kThreads / args.team)
      writer.Row(row, {thread % args.team, args.team});
  }
}

void LaunchNormGrad(const NormGradInputs& in, const NormGradients& grads) {
  const int64_t rows = in.x.rows();
  const int64_t columns = in.x.columns();
  const int64_t bands = CeilDiv(rows, kBand);
  const int64_t sums = bands == 1 ? 0 : (grads.weight ? 1 : 0) + (grads.bias ? 1 : 0);
  const Scratch partials(DType::kF32, {sums, bands, columns});
  const auto sums_of = [&](const Array& out, int64_t group) {
    return Data(out && sums > 0 ? Array{partials.as<float>() + group * bands * columns} : out);
  };
  Launch(NormGradKernel, static_cast<unsigned>(bands), kThreads,
         {InputGradWriter(in, grads.x, grads.branch), rows, TeamSizeFor(columns),
          sums_of(grads.weight, 0), sums_of(grads.bias, sums - 1)});
  if (sums > 0) FoldBands(Reduction::kSum, partials, grads.weight, grads.bias);
}

void NormInputGrad(const Array& dy, const Array& x, const Array& weight, const Array& stats,
                   bool centered, const Array& addend, const Array& dx) {
  const Array none;
  LaunchNormGrad({dy, x, weight, stats, centered, addend}, {dx, none, none, none});
}

void NormGrad(const NormGradInputs& in, const NormGradients& grads) {
  // For these, `reduce` adds in another order.
  if (in.x.rows() < 2 || in.x.columns() < 2)
    return NormGradInSteps(BackendFor(Device::kCuda), in, grads);
  LaunchNormGrad(in, grads);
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

}  // namespace

void InstallNorms(Backend& backend) {
  backend.norm = Norm;
  backend.residual_add = ResidualAdd;
  backend.norm_input_grad = NormInputGrad;
  backend.norm_weight_grad = NormWeightGrad;
  backend.norm_grad = NormGrad;
}

}  // namespace lockstep::kernels::cuda
