// Sums and maxima over any set of axes.
#include "kernels/cuda/columns.cuh"

namespace lockstep::kernels::cuda {
namespace {

// A team takes so many terms of one output, and further launches join the teams' results.
constexpr int64_t kSpan = 1 << 14;

void ReduceRuns(Reduction kind, const Array& in, const Strided<1>& kept, const Strided<1>& reduced,
                const Array& out) {
  const int64_t terms = reduced.rows * reduced.columns;
  const int64_t spans = std::max<int64_t>(1, CeilDiv(terms, kSpan));
  const Scratch partials(IsFloat(in.dtype) ? DType::kF32 : in.dtype,
                         {out.size(), spans > 1 ? spans : 0});
  const Data x(in);
  const Data y(spans > 1 ? partials : out);
  ForTeams(out.size() * spans, terms, [=] __device__(int64_t task, const Team& team) {
    const int64_t start = kept.At(task / spans)[0];
    const int64_t first = task % spans * kSpan;
    const int64_t end = first + kSpan < terms ? first + kSpan : terms;
    if (x.dtype == DType::kI64) {
      uint64_t sum = 0;
      for (int64_t i = first + team.rank; i < end; i += team.size)
        sum += x.as<uint64_t>()[start + reduced.At(i)[0]];
      sum = team.Sum(sum);
      if (team.rank == 0) y.as<uint64_t>()[task] = sum;
      return;
    }
    float total = IdentityOf(kind);
    for (int64_t i = first + team.rank; i < end; i += team.size)
      total = Fold(kind, total, x.Get(start + reduced.At(i)[0]));
    total = team.Reduce(total, [&](float a, float b) { return Fold(kind, a, b); });
    if (team.rank == 0) y.Set(task, total);
  });
  if (spans == 1) return;
  ReduceRuns(kind, partials, {{out.size()}, {Layout{0, {spans}}}}, {{spans}, {Layout{0, {1}}}},
             out);
}

void Reduce(Reduction kind, const Array& in, const Extents& shape, const Array& out) {
  if (out.size() == 0) return;
  Extents kept_extents = shape;
  kept_extents.insert(kept_extents.begin(), in.extents.size() - shape.size(), 1);
  Extents reduced_extents = in.extents;
  for (size_t axis = 0; axis < in.extents.size(); ++axis) {
    if (kept_extents[axis] == in.extents[axis]) reduced_extents[axis] = 1;
  }
  const Strided<1> kept(kept_extents, {DenseLayout(in.extents)});
  const Strided<1> reduced(reduced_extents, {DenseLayout(in.extents)});
  const int64_t terms = reduced.rows * reduced.columns;
  // A copy keeps the sign of a zero, so a sum over nothing but named lengths of 1, which only
  // static mode runs, changes no bit.
  if (terms == 1) return BackendFor(Device::kCuda).cast(in, out);
  if (!IsFloat(in.dtype) || kept.steps[0] != 1) return ReduceRuns(kind, in, kept, reduced, out);
  const Data x(in);
  FoldColumns(kind, kept.rows, terms, kept.columns, out,
              [=] __device__(int64_t group, int64_t row, int64_t column, int n) {
                return x.Load(kept.At(group, column)[0] + reduced.At(row)[0], n);
              });
}

// A team takes one pack of one group's columns.
struct BandFolder {
  __device__ void operator()(int64_t task, const Team& team) const {
    const int64_t packs = (columns + kPack - 1) / kPack;
    const int64_t group = task / packs;
    const int64_t column = task % packs * kPack;
    const int n = PackSize(column, columns);
    const auto fold = [&](float a, float b) { return Fold(kind, a, b); };
    Pack total = MakePack([&](int) { return IdentityOf(kind); });
#pragma unroll 4
    for (int64_t band = team.rank; band < bands; band += team.size) {
      const Pack next = partials.Load((group * bands + band) * columns + column, n);
      total = MakePack([&](int i) { return fold(total[i], next[i]); });
    }
    if (team.size > 1) total = MakePack([&](int i) { return team.Reduce(total[i], fold); });
    if (team.rank != 0) return;
    last&& group + 1 == groups ? last.Store(total, column, n)
                               : y.Store(total, group * columns + column, n);
  }

  Reduction kind;
  Data partials;
  Data y;
  Data last;
  int64_t groups;
  int64_t bands;
  int64_t columns;
};

void ArgMax(const Array& in, const Array& out) {
  const Data x(in);
  auto* index = out.as<int64_t>();
  const int64_t columns = in.columns();
  ForTeams(in.rows(), columns, [=] __device__(int64_t row, const Team& team) {
    float best = -INFINITY;
    int64_t place = 0;
    for (int64_t i = team.rank; i < columns; i += team.size) {
      const float value = x.Get(row * columns + i);
      if (value > best) place = i;
      best = fmaxf(best, value);
    }
    if (best != team.Max(best)) place = INT64_MAX;
    place = team.Reduce(place, [](int64_t a, int64_t b) { return a < b ? a : b; });
    if (team.rank == 0) index[row] = place;
  });
}

}  // namespace

void FoldBands(Reduction kind, const Array& partials, const Array& y, const Array& last) {
  const BandFolder folder{kind,
                          Data(partials),
                          Data(y),
                          Data(last),
                          partials.extents[0],
                          partials.extents[1],
                          partials.columns()};
  const int64_t packs = folder.groups * CeilDiv(folder.columns, kPack);
  if (folder.bands > kBand) return ForTeams(packs, folder.bands, folder);
  ForEach(packs, [=] __device__(int64_t pack) { folder(pack, {0, 1}); });
}

void InstallReduce(Backend& backend) {
  backend.reduce = Reduce;
  backend.arg_max = ArgMax;
}

}  // namespace lockstep::kernels::cuda
