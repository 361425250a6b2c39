// Gather and embedding, and their gradients, which add in a fixed order and use no atomics.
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

// Merges each kWarp sorted runs of `length` tokens, by id and then by place. A warp finds a token's
// new place, and each lane counts the tokens before it in one run. At first, `order` is null.
void MergeRuns(const int64_t* ids, int64_t tokens, int64_t length, const int64_t* order,
               int64_t* merged) {
  ForTeams(tokens, 0, [=] __device__(int64_t place, const Team& team) {
    const int64_t token = order ? order[place] : place;
    const int64_t id = ids[token];
    const int64_t first = place - place % (length * kWarp);
    const int64_t start = first + team.rank * length;
    int64_t low = start;
    for (int64_t high = start + length < tokens ? start + length : tokens; low < high;) {
      const int64_t middle = (low + high) / 2;
      const int64_t other = order ? order[middle] : middle;
      const bool before = ids[other] < id || (ids[other] == id && other < token);
      before ? low = middle + 1 : high = middle;
    }
    const int64_t rank = team.Sum(low - start);
    if (team.rank == 0) merged[first + rank] = token;
  });
}

// The tokens in the order of their ids, cut into pieces so that a frequent id has many threads.
struct SortedTokens {
  static constexpr int64_t kPiece = 64;

  __device__ int64_t IdAt(int64_t place) const { return ids[order[place]]; }
  __device__ bool Repeats(int64_t place) const {
    return place > 0 && IdAt(place) == IdAt(place - 1);
  }

  // Of the gradients of one id's tokens, from `place` to the end of its piece.
  __device__ Pack SumFrom(int64_t place, int64_t column, int n) const {
    Pack sum{};
    do {
      sum = sum + dy.Load(order[place] * columns + column, n);
      ++place;
    } while (place < count && place % kPiece != 0 && Repeats(place));
    return sum;
  }

  Data dy;
  const int64_t* ids;
  const int64_t* order;
  int64_t count;
  int64_t columns;
};

// Calls take(pack, at, n) with the sums of the table's rows that have a token.
template <typename Take>
void ForEachRowSum(const Array& upstream, const Array& tokens, int64_t rows, const Take& take) {
  constexpr int64_t kPiece = SortedTokens::kPiece;
  const Indices ids(tokens, rows, "the id");
  const int64_t count = tokens.size();
  const int64_t columns = upstream.columns();
  const Scratch orders(DType::kI64, {2, count});
  SortedTokens sorted{Data(upstream), ids.values, nullptr, count, columns};
  for (int64_t length = 1, round = 0; round == 0 || length < count; length *= kWarp, ++round) {
    int64_t* merged = orders.as<int64_t>() + round % 2 * count;
    MergeRuns(ids.values, count, length, std::exchange(sorted.order, merged), merged);
  }
  // For each piece but the first, the sum of an id that goes on from the piece before.
  const Scratch continued(DType::kF32, {std::max<int64_t>(0, count - 1) / kPiece, columns});
  const Data rests(continued);
  ForPacks(continued.rows(), columns, [=] __device__(int64_t piece, int64_t column, int n) {
    const int64_t place = (piece + 1) * kPiece;
    if (sorted.Repeats(place))
      rests.Store(sorted.SumFrom(place, column, n), piece * columns + column, n);
  });
  ForPacks(count, columns, [=] __device__(int64_t place, int64_t column, int n) {
    if (sorted.Repeats(place)) return;
    const int64_t id = ids[sorted.order[place]];
    if (id < 0) return;
    Pack sum = sorted.SumFrom(place, column, n);
    for (int64_t piece = place / kPiece;
         (piece + 1) * kPiece < count && sorted.IdAt((piece + 1) * kPiece) == id; ++piece)
      sum = sum + rests.Load(piece * columns + column, n);
    take(sum, id * columns + column, n);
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
