// Fused attention on the tensor cores, in memory that is linear in the length.
//
// A block takes kTileRows queries of one head, and walks over the keys. The gradient has a second
// kernel, whose blocks take keys and walk over the queries, so no sum is shared between blocks. A
// head that is wider than a tile has a block for each slice of its result, and loads its tiles as
// it needs them. Any other loads the next step's tiles while it computes.
#include "kernels/cuda/dropout.cuh"
#include "kernels/cuda/tiles.cuh"

namespace lockstep::kernels::cuda {
namespace {

// Where each sample's queries, or its keys, lie among the tokens of the whole batch.
struct Tokens {
  Tokens(const Array& array, const SampleStarts& samples, int64_t longest)
      : starts(samples.at),
        count(samples.count),
        total(static_cast<int>(array.extents[0] * array.extents[1])),
        most(static_cast<int>(longest)) {
    Require(total == array.extents[0] * array.extents[1], "the batch is too large for one launch");
  }

  // A sample ends where the next starts. Whatever `starts` holds, none leaves the array.
  __device__ int Start(int64_t sample) const {
    if (starts == nullptr) return static_cast<int>(sample) * most;
    const int64_t start = sample < count ? starts[sample] : total;
    return start < 0 || start > total ? total : static_cast<int>(start);
  }
  __device__ int Length(int64_t sample) const {
    const int length = Start(sample + 1) - Start(sample);
    return length < 0 || length > most ? 0 : length;
  }

  const int64_t* starts;
  int64_t count;
  int total;
  int most;
};

struct Problem {
  explicit Problem(const AttentionInputs& in)
      : query(in.query.data),
        key(in.key.data),
        value(in.value.data),
        key_mask(in.key_mask.as<uint8_t>()),
        bias(in.relative_bias),
        dropper(in.dropout),
        scale(in.scale),
        causal(in.causal),
        samples(in.Samples()),
        queries(in.query, in.query_samples, in.MostQueries()),
        keys(in.key, in.key_samples, in.MostKeys()),
        heads(static_cast<int>(in.query.extents[2])),
        key_heads(static_cast<int>(in.key.extents[2])),
        width(static_cast<int>(in.query.extents[3])),
        query_stride(in.StrideOf(in.query)),
        key_stride(in.StrideOf(in.key)),
        window(in.window < keys.most + queries.most ? static_cast<int>(in.window) : 0) {}

  __device__ int64_t BiasLength() const { return int64_t{queries.most} + keys.most - 1; }

  __device__ uint64_t RowKey(uint64_t sample_key, int head, int i) const {
    return FoldKey(sample_key, ((dropper.mask.first + head) << 32) + i);
  }

  void* query;
  void* key;
  void* value;
  const uint8_t* key_mask;
  Data bias;
  Dropper dropper;
  float scale;
  bool causal;
  int64_t samples;
  Tokens queries, keys;
  int heads, key_heads, width;
  int64_t query_stride, key_stride;
  int window;

  void* y = nullptr;
  float* stats = nullptr;

  void* dy = nullptr;
  float* means = nullptr;  // For each row of scores: the weighted mean of its weights' gradients.
  void* dquery = nullptr;
  void* dkey = nullptr;
  void* dvalue = nullptr;
  float* dbias = nullptr;
  int query_blocks = 0;  // For each head.
};

// The part of a Problem that is one sample's.
struct Sample {
  __device__ Sample(const Problem& problem, int64_t sample)
      : p(problem),
        index(static_cast<int>(sample)),
        first_query(p.queries.Start(sample)),
        first_key(p.keys.Start(sample)),
        queries(p.queries.Length(sample)),
        keys(p.keys.Length(sample)) {}

  template <typename T>
  __device__ Matrix<T> Head(void* array, int64_t stride, int first, int tokens, int head) const {
    return {static_cast<T*>(array) + first * stride + head * p.width, stride, tokens, p.width};
  }

  template <typename T>
  __device__ Matrix<T> LikeQuery(void* array, int head) const {
    return Head<T>(array, p.query_stride, first_query, queries, head);
  }

  template <typename T>
  __device__ Matrix<T> LikeOutput(void* array, int head) const {
    return Head<T>(array, p.heads * p.width, first_query, queries, head);
  }

  template <typename T>
  __device__ Matrix<T> LikeKey(void* array, int key_head) const {
    return Head<T>(array, p.key_stride, first_key, keys, key_head);
  }

  __device__ float* MeanOf(int head, int i) const {
    return p.means + int64_t{first_query + i} * p.heads + head;
  }

  __device__ float* StatsOf(int head, int i) const {
    return p.stats + 2 * (int64_t{first_query} * p.heads + int64_t{head} * queries + i);
  }

  // No key from here on is visible to a query before `end`.
  __device__ int KeysBefore(int end) const {
    if (!p.causal && p.window == 0) return keys;
    const int last = p.causal ? end : end + p.window - 1;
    return last < queries ? last + keys - queries : keys;
  }

  // No key before this one is visible to a query from `i` on.
  __device__ int FirstKey(int i) const {
    const int first = i + 1 + keys - queries - p.window;
    return p.window != 0 && first > 0 ? first : 0;
  }

  // True if all of a rectangle of scores are plain products.
  __device__ bool IsPlain(int i, int rows, int j, int columns) const {
    return !p.key_mask && !p.bias && i + rows <= queries && j + columns <= KeysBefore(i + 1) &&
           j >= FirstKey(i + rows - 1);
  }

  __device__ float Score(float product, int head, int i, int j) const {
    if (i >= queries || j >= KeysBefore(i + 1) || j < FirstKey(i) ||
        (p.key_mask && p.key_mask[first_key + j] == 0))
      return -INFINITY;
    return p.bias
               ? product * p.scale + p.bias.Get(head * p.BiasLength() + j - i + p.queries.most - 1)
               : product * p.scale;
  }

  const Problem& p;
  int index, first_query, first_key, queries, keys;
};

// A weight that is rounded to 16 bits needs no better.
template <typename T>
__device__ float Exp(float x) {
  return sizeof(T) == 2 ? FastExp2(x * 1.44269504F) : expf(x);
}

// Turns products into scores. Rows are queries from `i` on and columns keys from `j` on, or the
// other way round.
template <bool kRowsAreKeys, int kColumns>
__device__ void ToScores(const Sample& sample, int head, int i, int j, Fragments<kColumns>& s) {
  if (sample.IsPlain(i, kRowsAreKeys ? kColumns : kTileRows, j,
                     kRowsAreKeys ? kTileRows : kColumns)) {
    return s.ForEach([&](int f, int e) { s.values[f][e] *= sample.p.scale; });
  }
  s.ForEach([&](int f, int e) {
    const int row = FragmentRow(e);
    const int column = FragmentColumn(f, e);
    s.values[f][e] = sample.Score(s.values[f][e], head, i + (kRowsAreKeys ? column : row),
                                  j + (kRowsAreKeys ? row : column));
  });
}

// Which queries a block has. The last ones, which see the most keys, go first.
struct QueryBlock {
  __device__ explicit QueryBlock(const Problem& p)
      : sample(p, blockIdx.x / p.query_blocks / p.heads),
        head(static_cast<int>(blockIdx.x / p.query_blocks % p.heads)),
        key_head(head / (p.heads / p.key_heads)),
        first(static_cast<int>(p.query_blocks - 1 - blockIdx.x % p.query_blocks) * kTileRows) {}

  // Steps begin at multiples of `step`, so the sums of a row are the same in any block.
  __device__ int FirstKey(int step) const { return sample.FirstKey(first) / step * step; }
  __device__ int EndOfKeys() const { return sample.KeysBefore(first + kTileRows); }

  // The keys and the values from `j` on, each from a column of its own.
  template <typename T, int kStep, int kWidth>
  __device__ void StartLoad(PassingTiles<T, kStep, kWidth>& tiles, int j, int key_column,
                            int value_column) const {
    tiles.first.StartLoad(sample.LikeKey<T>(sample.p.key, key_head), j, key_column);
    tiles.second.StartLoad(sample.LikeKey<T>(sample.p.value, key_head), j, value_column);
  }

  Sample sample;
  int head;
  int key_head;
  int first;
};

// Tiles are kWidth wide, and a step of a walk takes kStep keys or queries.
template <typename T, int kWidth, int kStep>
__global__ void __launch_bounds__(kTileThreads) ForwardKernel(const __grid_constant__ Problem p) {
  std::byte* shared = DynamicShared();
  Tile<T, kTileRows, kWidth> q(shared);
  PassingTiles<T, kStep, kWidth> kv(shared);
  const QueryBlock b(p);
  if (b.first >= b.sample.queries) return;
  const int slice = static_cast<int>(blockIdx.y) * kWidth;
  const uint64_t sample_key = p.dropper.SampleKey(b.sample.index);
  const uint64_t row_keys[2] = {p.RowKey(sample_key, b.head, b.first + FragmentRow(0)),
                                p.RowKey(sample_key, b.head, b.first + FragmentRow(2))};
  float top[2] = {-INFINITY, -INFINITY};
  float shift[2] = {};
  float sum[2] = {};
  Fragments<kWidth> y;
  const bool wide = p.width > kWidth;
  const int begin = b.FirstKey(kStep);
  const int end = b.EndOfKeys();
  for (int j = begin; j < end; j += kStep, kv = kv.Next()) {
    Fragments<kStep> s;
    for (int at = 0; at < p.width; at += kWidth) {
      if (wide || j == begin) {
        __syncthreads();
        q.StartLoad(b.sample.LikeQuery<T>(p.query, b.head), b.first, at);
        b.StartLoad(kv, j, at, slice);
      }
      AwaitTiles();
      if (auto next = kv.Next(); !wide && j + kStep < end) b.StartLoad(next, j + kStep, 0, 0);
      q.TimesTransposed(kv.first, s);
    }
    ToScores<false>(b.sample, b.head, b.first, j, s);
    // What has been summed so far is scaled to the new maximum.
    float decay[2] = {top[0], top[1]};
    s.ForEach([&](int f, int e) { top[e / 2] = fmaxf(top[e / 2], s.values[f][e]); });
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      top[r] = FoldRow(top[r], [](float one, float other) { return fmaxf(one, other); });
      shift[r] = top[r] == -INFINITY ? 0 : top[r];
      decay[r] = Exp<T>(decay[r] - shift[r]);
      sum[r] *= decay[r];
    }
    y.ForEach([&](int f, int e) { y.values[f][e] *= decay[e / 2]; });
    s.ForEach([&](int f, int e) {
      sum[e / 2] += s.values[f][e] = Exp<T>(s.values[f][e] - shift[e / 2]);
    });
    if (p.dropper.mask.rate != 0) {
      s.ForEach([&](int f, int e) {
        s.values[f][e] *= p.dropper.Factor(row_keys[e / 2], j + FragmentColumn(f, e));
      });
    }
    kv.second.MultiplyBy(s, y);
  }
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    sum[r] = FoldRow(sum[r], [](float one, float other) { return one + other; });
    sum[r] = sum[r] == 0 ? 0 : 1 / sum[r];
    const int i = b.first + FragmentRow(2 * r);
    if (i >= b.sample.queries || slice != 0 || threadIdx.x % 4 != 0) continue;
    b.sample.StatsOf(b.head, i)[0] = shift[r];
    b.sample.StatsOf(b.head, i)[1] = sum[r];
  }
  y.ForEach([&](int f, int e) { y.values[f][e] *= sum[e / 2]; });
  StoreFragments(y, b.sample.LikeOutput<T>(p.y, b.head), b.first, slice);
}

// What the gradient needs of one query's row.
struct RowState {
  // For the four lanes that share the row. The first slice's block also keeps the mean.
  template <typename T>
  __device__ static RowState Of(const Sample& sample, uint64_t sample_key, int head, int i) {
    const Problem& p = sample.p;
    const auto row_of = [&](void* array) {
      const Matrix<T> all = sample.LikeOutput<T>(array, head);
      return all.data + i * all.stride;
    };
    // The mean is the product of the output's row with its gradient.
    const Team lanes{static_cast<int>(threadIdx.x % 4), 4};
    float mean = 0;
    ForOwnPacks(lanes, i < sample.queries ? p.width : 0, [&](int64_t column, int n) {
      const Vector<T> y = LoadVector(row_of(p.y) + column, n);
      const Vector<T> dy = LoadVector(row_of(p.dy) + column, n);
#pragma unroll
      for (int k = 0; k < kPack; ++k)
        mean = fmaf(static_cast<float>(y.values[k]), static_cast<float>(dy.values[k]), mean);
    });
    mean = FoldRow(mean, [](float one, float other) { return one + other; });
    if (i >= sample.queries) return {};
    if (lanes.rank == 0 && blockIdx.y == 0) *sample.MeanOf(head, i) = mean;
    const float* stats = sample.StatsOf(head, i);
    return {p.RowKey(sample_key, head, i), stats[0], stats[1], mean};
  }

  // The same from the kept mean, into shared memory. AwaitTiles ends it.
  __device__ void StartLoad(const Sample& sample, int head, int i) {
    const bool real = i < sample.queries;
    const float* stats = sample.StatsOf(head, real ? i : 0);
    StartCopy<4>(&shift, stats, real);
    StartCopy<4>(&scale, stats + 1, real);
    StartCopy<4>(&mean, sample.MeanOf(head, real ? i : 0), real);
    if (sample.p.dropper.mask.rate != 0)
      key = sample.p.RowKey(sample.p.dropper.SampleKey(sample.index), head, i);
  }

  // Turns a score into the weight after dropout, and that weight's gradient into the score's.
  template <typename T>
  __device__ void Backward(const Problem& p, int j, float& score, float& gradient) const {
    const float weight = Exp<T>(score - shift) * scale;
    score = p.dropper.mask.rate == 0 ? weight : weight * p.dropper.Factor(key, j);
    gradient = fmaf(score, gradient, -weight * mean);
  }

  uint64_t key;
  float shift;
  float scale;
  float mean;
};

// Adds up the diagonals of a block's score gradients, through `square`.
template <int kStep>
__device__ void AddToBias(const Problem& p, const QueryBlock& b, int j, const Fragments<kStep>& ds,
                          float* square) {
  ds.ForEach([&](int f, int e) {
    square[FragmentRow(e) * kStep + FragmentColumn(f, e)] = ds.values[f][e];
  });
  __syncthreads();
  static_assert(kTileRows + kStep - 1 <= kTileThreads);
  const int diagonal = static_cast<int>(threadIdx.x) - (kTileRows - 1);
  const int64_t at = int64_t{diagonal} + j - b.first + p.queries.most - 1;
  if (diagonal >= kStep || at < 0 || at >= p.BiasLength()) return;
  float sum = 0;
  for (int row = 0; row < kTileRows; ++row) {
    if (row + diagonal >= 0 && row + diagonal < kStep) sum += square[row * kStep + row + diagonal];
  }
  p.dbias[(int64_t{b.sample.index} * p.heads + b.head) * p.BiasLength() + at] += sum;
}

// With a bias, one block takes all queries of a head in turn, since they share its gradient.
template <typename T, int kWidth, int kStep>
__global__ void __launch_bounds__(kTileThreads, 2)
    QueryGradKernel(const __grid_constant__ Problem p) {
  std::byte* shared = DynamicShared();
  Tile<T, kTileRows, kWidth> q(shared);
  Tile<T, kTileRows, kWidth> dy(shared);
  PassingTiles<T, kStep, kWidth> kv(shared);
  const int slice = static_cast<int>(blockIdx.y) * kWidth;
  const bool wide = p.width > kWidth;
  for (QueryBlock b(p); b.first < b.sample.queries; b.first += p.query_blocks * kTileRows) {
    const uint64_t sample_key = p.dropper.SampleKey(b.sample.index);
    const RowState rows[2] = {
        RowState::Of<T>(b.sample, sample_key, b.head, b.first + FragmentRow(0)),
        RowState::Of<T>(b.sample, sample_key, b.head, b.first + FragmentRow(2))};
    Fragments<kWidth> dq;
    const int begin = b.FirstKey(kStep);
    const int end = b.EndOfKeys();
    for (int j = begin; j < end; j += kStep, kv = kv.Next()) {
      Fragments<kStep> s;
      Fragments<kStep> ds;
      for (int at = 0; at < p.width; at += kWidth) {
        if (wide || j == begin) {
          __syncthreads();
          q.StartLoad(b.sample.LikeQuery<T>(p.query, b.head), b.first, at);
          dy.StartLoad(b.sample.LikeOutput<T>(p.dy, b.head), b.first, at);
          b.StartLoad(kv, j, at, at);
        }
        AwaitTiles();
        if (auto next = kv.Next(); !wide && j + kStep < end) b.StartLoad(next, j + kStep, 0, 0);
        q.TimesTransposed(kv.first, s);
        dy.TimesTransposed(kv.second, ds);
      }
      ToScores<false>(b.sample, b.head, b.first, j, s);
      s.ForEach([&](int f, int e) {
        rows[e / 2].template Backward<T>(p, j + FragmentColumn(f, e), s.values[f][e],
                                         ds.values[f][e]);
      });
      if (p.dbias && slice == 0) AddToBias(p, b, j, ds, reinterpret_cast<float*>(shared));
      if (slice + kWidth < p.width) {
        __syncthreads();
        kv.first.StartLoad(b.sample.LikeKey<T>(p.key, b.key_head), j, slice);
        AwaitTiles();
      }
      kv.first.MultiplyBy(ds, dq);
    }
    dq.ForEach([&](int f, int e) { dq.values[f][e] *= p.scale; });
    StoreFragments(dq, b.sample.LikeQuery<T>(p.dquery, b.head), b.first, slice);
  }
}

template <typename T, int kWidth, int kStep>
__global__ void __launch_bounds__(kTileThreads, 2)
    KeyGradKernel(const __grid_constant__ Problem p) {
  std::byte* shared = DynamicShared();
  Tile<T, kTileRows, kWidth> k(shared);
  Tile<T, kTileRows, kWidth> v(shared);
  PassingTiles<T, kStep, kWidth> q_dy(shared);
  __shared__ RowState rows[2][kStep];
  const int key_blocks = (p.keys.most + kTileRows - 1) / kTileRows;
  const Sample sample(p, blockIdx.x / key_blocks / p.key_heads);
  const int key_head = static_cast<int>(blockIdx.x / key_blocks % p.key_heads);
  const int first = static_cast<int>(blockIdx.x % key_blocks) * kTileRows;
  const int slice = static_cast<int>(blockIdx.y) * kWidth;
  const int group = p.heads / p.key_heads;
  if (first >= sample.keys) return;
  Fragments<kWidth> dk;
  Fragments<kWidth> dv;
  const auto start_load = [&](PassingTiles<T, kStep, kWidth>& tiles, int head, int i, int column) {
    tiles.first.StartLoad(sample.LikeQuery<T>(p.query, head), i, column);
    tiles.second.StartLoad(sample.LikeOutput<T>(p.dy, head), i, column);
    if (threadIdx.x < kStep)
      rows[tiles.half][threadIdx.x].StartLoad(sample, head, i + static_cast<int>(threadIdx.x));
  };
  const auto sees_keys = [&](int i) {
    return i < sample.queries && sample.FirstKey(i) < first + kTileRows;
  };
  const bool wide = p.width > kWidth;
  int begin = 0;
  while (sample.KeysBefore(begin + kStep) <= first) begin += kStep;
  for (int head = key_head * group; head < (key_head + 1) * group; ++head) {
    for (int i = begin; sees_keys(i); i += kStep, q_dy = q_dy.Next()) {
      Fragments<kStep> s;
      Fragments<kStep> ds;
      for (int at = 0; at < p.width; at += kWidth) {
        if (wide || i == begin) {
          __syncthreads();
          k.StartLoad(sample.LikeKey<T>(p.key, key_head), first, at);
          v.StartLoad(sample.LikeKey<T>(p.value, key_head), first, at);
          start_load(q_dy, head, i, at);
        }
        AwaitTiles();
        if (auto next = q_dy.Next(); !wide && sees_keys(i + kStep))
          start_load(next, head, i + kStep, 0);
        k.TimesTransposed(q_dy.first, s);
        v.TimesTransposed(q_dy.second, ds);
      }
      ToScores<true>(sample, head, i, first, s);
      s.ForEach([&](int f, int e) {
        rows[q_dy.half][FragmentColumn(f, e)].template Backward<T>(p, first + FragmentRow(e),
                                                                   s.values[f][e], ds.values[f][e]);
      });
      if (slice + kWidth < p.width) {
        __syncthreads();
        start_load(q_dy, head, i, slice);
        AwaitTiles();
      }
      q_dy.second.MultiplyBy(s, dv);
      q_dy.first.MultiplyBy(ds, dk);
    }
  }
  dk.ForEach([&](int f, int e) { dk.values[f][e] *= p.scale; });
  StoreFragments(dk, sample.LikeKey<T>(p.dkey, key_head), first, slice);
  StoreFragments(dv, sample.LikeKey<T>(p.dvalue, key_head), first, slice);
}

template <typename T, int kWidth, int kStep>
void LaunchAs(Problem p) {
  const auto grid = [&](int64_t blocks) {
    Require(blocks <= INT32_MAX, "the batch is too large for one launch");
    return dim3(static_cast<unsigned>(blocks),
                static_cast<unsigned>(std::max<int64_t>(1, CeilDiv(p.width, kWidth))));
  };
  constexpr size_t kOwn = Tile<T, kTileRows, kWidth>::kBytes;
  constexpr size_t kPassing = PassingTiles<T, kStep, kWidth>::kBytes;
  p.query_blocks = p.dbias ? 1 : static_cast<int>(CeilDiv(p.queries.most, kTileRows));
  const dim3 by_queries = grid(p.samples * p.heads * p.query_blocks);
  if (p.dy == nullptr)
    return Launch(ForwardKernel<T, kWidth, kStep>, by_queries, kTileThreads, p, kOwn + kPassing);
  const size_t square = p.dbias ? sizeof(float) * kTileRows * kStep : 0;
  Launch(QueryGradKernel<T, kWidth, kStep>, by_queries, kTileThreads, p,
         2 * kOwn + kPassing + square);
  Launch(KeyGradKernel<T, kWidth, kStep>,
         grid(p.samples * p.key_heads * CeilDiv(p.keys.most, kTileRows)), kTileThreads, p,
         2 * kOwn + kPassing);
}

// The steps are the longest whose sums fit the registers.
void LaunchFor(DType dtype, const Problem& p) {
  if (dtype == DType::kF32) return LaunchAs<float, 64, 16>(p);
  if (dtype == DType::kF16)
    return p.width <= 64 ? LaunchAs<__half, 64, 64>(p) : LaunchAs<__half, 128, 32>(p);
  p.width <= 64 ? LaunchAs<__nv_bfloat16, 64, 64>(p) : LaunchAs<__nv_bfloat16, 128, 32>(p);
}

void Attention(const AttentionInputs& in, const AttentionOutputs& out) {
  Problem p(in);
  p.y = out.y.data;
  p.stats = out.stats.as<float>();
  LaunchFor(in.query.dtype, p);
}

void AttentionGrad(const AttentionInputs& in, const AttentionOutputs& out, const Array& upstream,
                   const AttentionGradients& grads) {
  const Scratch means(DType::kF32, {in.query.rows()});
  Problem p(in);
  p.y = out.y.data;
  p.stats = out.stats.as<float>();
  p.dy = upstream.data;
  p.means = means.as<float>();
  p.dquery = grads.query.data;
  p.dkey = grads.key.data;
  p.dvalue = grads.value.data;
  p.dbias = grads.relative_bias.as<float>();
  if (p.dbias) BackendFor(Device::kCuda).fill(0, grads.relative_bias);
  LaunchFor(in.query.dtype, p);
}

}  // namespace

void InstallAttention(Backend& backend) {
  backend.attention = Attention;
  backend.attention_grad = AttentionGrad;
}

}  // namespace lockstep::kernels::cuda
