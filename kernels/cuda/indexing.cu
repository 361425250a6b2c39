// Gather and embedding, and their gradients, which add in index order and use no atomics.
#include "kernels/cuda/gradient_sum.cuh"

namespace lockstep::kernels::cuda {
namespace {

struct Indices {
  Indices(const Array& array, int64_t bound, std::string_view what)
      : values(array.as<int64_t>()),
        limit(bound),
        site(SiteFor(absl::StrCat(what, " $0 is out of range: it must be from 0 to $1"))) {}

  // A bad one is reported, and gives -1.
  __device__ int64_t operator[](int64_t at) const {
    const int64_t index = values[at];
    if (index >= 0 && index < limit) return index;
    Report(site, index, limit - 1);
    return -1;
  }

  const int64_t* values;
  int64_t limit;
  FaultSite site;
};

int64_t ElementsAfter(const Extents& extents, int axis) {
  return NumElements(Extents(extents.begin() + axis + 1, extents.end()));
}

void Gather(const Array& in, const Array& index, int axis, const Array& out) {
  const Data x(in);
  const Data y(out);
  const Indices indices(index, in.extents[axis], "the index");
  const int64_t inner = ElementsAfter(in.extents, axis);
  const int64_t slab = index.extents[axis] * inner;
  ForEach(index.size(), [=] __device__(int64_t i) {
    const int64_t pick = indices[i];
    WithBits(x.bytes, [&](auto zero) {
      using T = decltype(zero);
      y.as<T>()[i] =
          pick < 0 ? zero : x.as<T>()[(i / slab * indices.limit + pick) * inner + i % inner];
    });
  });
}

// A thread owns one line along the axis.
void GatherGrad(const Array& upstream, const Array& index, int axis, const Array& out) {
  BackendFor(Device::kCuda).fill(0, out);
  if (index.size() == 0) return;
  const Data dy(upstream);
  auto* dx = out.as<float>();
  const Indices indices(index, out.extents[axis], "the index");
  const int64_t inner = ElementsAfter(out.extents, axis);
  const int64_t picks = index.extents[axis];
  ForEach(index.size() / picks, [=] __device__(int64_t line) {
    for (int64_t j = 0; j < picks; ++j) {
      const int64_t at = (line / inner * picks + j) * inner + line % inner;
      const int64_t pick = indices[at];
      if (pick >= 0) dx[(line / inner * indices.limit + pick) * inner + line % inner] += dy.Get(at);
    }
  });
}

void Embedding(const Array& in, const Array& tokens, const Array& out) {
  const Data table(in);
  const Data y(out);
  const Indices ids(tokens, in.rows(), "the id");
  const int64_t columns = in.columns();
  ForPacks(tokens.size(), columns, [=] __device__(int64_t token, int64_t column, int n) {
    const int64_t id = ids[token];
    WithBits(table.bytes, [&](auto bits) {
      using T = decltype(bits);
      StoreVector(id < 0 ? Vector<T>{} : LoadVector(table.as<T>() + id * columns + column, n), n,
                  y.as<T>() + token * columns + column);
    });
  });
}

// Writes the tokens in the order of their ids, and for each place how many of one id begin there.
// Counting is quadratic, but for a micro-batch it is cheaper than the launches of a sort.
void SortTokens(const Indices& ids, int64_t tokens, int64_t* order, int64_t* runs) {
  ForTeams(tokens, 0, [=] __device__(int64_t token, const Team& team) {
    const int64_t id = ids.values[token];
    int64_t smaller = 0;
    int64_t earlier = 0;
    int64_t equal = 0;
    for (int64_t other = team.rank; other < tokens; other += team.size) {
      smaller += ids.values[other] < id;
      equal += ids.values[other] == id;
      earlier += ids.values[other] == id && other < token;
    }
    earlier = team.Sum(earlier);
    equal = team.Sum(equal);
    const int64_t place = team.Sum(smaller) + earlier;
    if (team.rank != 0) return;
    order[place] = token;
    runs[place] = earlier == 0 && ids[token] >= 0 ? equal : 0;
  });
}

// Calls take(pack, at, n) with the sums of the table's rows that have a token.
template <typename Take>
void ForEachRowSum(const Array& upstream, const Array& tokens, int64_t rows, const Take& take) {
  const Data dy(upstream);
  const Indices ids(tokens, rows, "the id");
  const int64_t columns = upstream.columns();
  const Scratch sorted(DType::kI64, {2, tokens.size()});
  auto* order = sorted.as<int64_t>();
  int64_t* runs = order + tokens.size();
  SortTokens(ids, tokens.size(), order, runs);
  ForPacks(tokens.size(), columns, [=] __device__(int64_t place, int64_t column, int n) {
    const int64_t count = runs[place];
    if (count == 0) return;
    Pack sum{};
#pragma unroll 4
    for (int64_t j = place; j < place + count; ++j) {
      const Pack next = dy.Load(order[j] * columns + column, n);
      sum = MakePack([&](int i) { return sum[i] + next[i]; });
    }
    take(sum, ids.values[order[place]] * columns + column, n);
  });
}

void EmbeddingGrad(const Array& dy, const Array& ids, const Array& out) {
  BackendFor(Device::kCuda).fill(0, out);
  const Data dtable(out);
  ForEachRowSum(dy, ids, out.rows(),
                [=] __device__(const Pack& sum, int64_t at, int n) { dtable.Store(sum, at, n); });
}

void AccumulateRows(const Array& dy, const Array& ids, const Contribution& how,
                    const SummedGradient& into) {
  BackendFor(Device::kCuda).begin_term(into);
  if (dy.columns() == 0) return;
  const Sum sum(into);
  ForEachRowSum(
      dy, ids, into.sum.size() / dy.columns(),
      [=] __device__(const Pack& terms, int64_t at, int n) { sum.Add(terms, at, n, how, false); });
}

}  // namespace

void InstallIndexing(Backend& backend) {
  backend.gather = Gather;
  backend.gather_grad = GatherGrad;
  backend.embedding = Embedding;
  backend.embedding_grad = EmbeddingGrad;
  backend.accumulate_rows = AccumulateRows;
}

}  // namespace lockstep::kernels::cuda
