// Fused attention on the tensor cores, in memory that is linear in the length.
//
// A block takes kTileRows queries of one head, and walks over the keys. The gradient has a second
// kernel, whose blocks take keys and walk over the queries, so no sum is shared between blocks. A
// head that is wider than a tile has a block for each slice of its result.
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
        window(in.window < keys.most ? static_cast<int>(in.window) : 0) {}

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
  int heads, key_heads, width, window;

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
  __device__ Matrix<T> LikeQuery(void* array, int head) const {
    return {static_cast<T*>(array) + (int64_t{first_query} * p.heads + head) * p.width,
            int64_t{p.heads} * p.width, queries, p.width};
  }

  template <typename T>
  __device__ Matrix<T> LikeKey(void* array, int key_head) const {
    return {static_cast<T*>(array) + (int64_t{first_key} * p.key_heads + key_head) * p.width,
            int64_t{p.key_heads} * p.width, keys, p.width};
  }

  __device__ float* StatsOf(int head, int i) const {
    return p.stats + 2 * (int64_t{first_query} * p.heads + int64_t{head} * queries + i);
  }

  // No key from here on is visible to a query before `end`.
  __device__ int KeysBefore(int end) const {
    return p.causal && end < queries ? end + keys - queries : keys;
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
  Tile<T, kStep, kWidth> k(shared);
  Tile<T, kStep, kWidth> v(shared);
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
  // Steps begin at multiples of kStep, so the sums of a row are the same in any block.
  for (int j = b.sample.FirstKey(b.first) / kStep * kStep;
       j < b.sample.KeysBefore(b.first + kTileRows); j += kStep) {
    Fragments<kStep> s;
    for (int at = 0; at < p.width; at += kWidth) {
      __syncthreads();
      q.Load(b.sample.LikeQuery<T>(p.query, b.head), b.first, at);
      k.Load(b.sample.LikeKey<T>(p.key, b.key_head), j, at);
      v.Load(b.sample.LikeKey<T>(p.value, b.key_head), j, slice);
      __syncthreads();
      q.TimesTransposed(k, s);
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
    v.MultiplyBy(s, y);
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
  StoreFragments(y, b.sample.LikeQuery<T>(p.y, b.head), b.first, slice);
}

// What the gradient needs of one query's row.
struct RowState {
  __device__ static RowState Of(const Sample& sample, uint64_t sample_key, int head, int i) {
    if (i >= sample.queries) return {};
    const Problem& p = sample.p;
    const float* stats = sample.StatsOf(head, i);
    return {p.RowKey(sample_key, head, i), stats[0], stats[1],
            p.means[int64_t{sample.first_query + i} * p.heads + head]};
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
  Tile<T, kStep, kWidth> k(shared);
  Tile<T, kStep, kWidth> v(shared);
  const int slice = static_cast<int>(blockIdx.y) * kWidth;
  for (QueryBlock b(p); b.first < b.sample.queries; b.first += p.query_blocks * kTileRows) {
    const Matrix<T> keys = b.sample.LikeKey<T>(p.key, b.key_head);
    const uint64_t sample_key = p.dropper.SampleKey(b.sample.index);
    const RowState rows[2] = {RowState::Of(b.sample, sample_key, b.head, b.first + FragmentRow(0)),
                              RowState::Of(b.sample, sample_key, b.head, b.first + FragmentRow(2))};
    Fragments<kWidth> dq;
    for (int j = b.sample.FirstKey(b.first) / kStep * kStep;
         j < b.sample.KeysBefore(b.first + kTileRows); j += kStep) {
      Fragments<kStep> s;
      Fragments<kStep> ds;
      for (int at = 0; at < p.width; at += kWidth) {
        __syncthreads();
        q.Load(b.sample.LikeQuery<T>(p.query, b.head), b.first, at);
        dy.Load(b.sample.LikeQuery<T>(p.dy, b.head), b.first, at);
        k.Load(keys, j, at);
        v.Load(b.sample.LikeKey<T>(p.value, b.key_head), j, at);
        __syncthreads();
        q.TimesTransposed(k, s);
        dy.TimesTransposed(v, ds);
      }
      ToScores<false>(b.sample, b.head, b.first, j, s);
      s.ForEach([&](int f, int e) {
        rows[e / 2].template Backward<T>(p, j + FragmentColumn(f, e), s.values[f][e],
                                         ds.values[f][e]);
      });
      if (p.dbias && slice == 0) AddToBias(p, b, j, ds, reinterpret_cast<float*>(shared));
      if (!k.Holds(keys, j, slice)) {
        __syncthreads();
        k.Load(keys, j, slice);
        __syncthreads();
      }
      k.MultiplyBy(ds, dq);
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
  Tile<T, kStep, kWidth> q(shared);
  Tile<T, kStep, kWidth> dy(shared);
  __shared__ RowState rows[kStep];
  const int key_blocks = (p.keys.most + kTileRows - 1) / kTileRows;
  const Sample sample(p, blockIdx.x / key_blocks / p.key_heads);
  const int key_head = static_cast<int>(blockIdx.x / key_blocks % p.key_heads);
  const int first = static_cast<int>(blockIdx.x % key_blocks) * kTileRows;
  const int slice = static_cast<int>(blockIdx.y) * kWidth;
  const int group = p.heads / p.key_heads;
  if (first >= sample.keys) return;
  Fragments<kWidth> dk;
  Fragments<kWidth> dv;
  for (int head = key_head * group; head < (key_head + 1) * group; ++head) {
    for (int i = 0; i < sample.queries && sample.FirstKey(i) < first + kTileRows; i += kStep) {
      if (sample.KeysBefore(i + kStep) <= first) continue;
      Fragments<kStep> s;
      Fragments<kStep> ds;
      for (int at = 0; at < p.width; at += kWidth) {
        __syncthreads();
        k.Load(sample.LikeKey<T>(p.key, key_head), first, at);
        v.Load(sample.LikeKey<T>(p.value, key_head), first, at);
        q.Load(sample.LikeQuery<T>(p.query, head), i, at);
        dy.Load(sample.LikeQuery<T>(p.dy, head), i, at);
        if (threadIdx.x < kStep)
          rows[threadIdx.x] = RowState::Of(sample, p.dropper.SampleKey(sample.index), head,
                                           i + static_cast<int>(threadIdx.x));
        __syncthreads();
        k.TimesTransposed(q, s);
        v.TimesTransposed(dy, ds);
      }
      ToScores<true>(sample, head, i, first, s);
      s.ForEach([&](int f, int e) {
        rows[FragmentColumn(f, e)].template Backward<T>(p, first + FragmentRow(e), s.values[f][e],
                                                        ds.values[f][e]);
      });
      if (!q.Holds(sample.LikeQuery<T>(p.query, head), i, slice)) {
        __syncthreads();
        q.Load(sample.LikeQuery<T>(p.query, head), i, slice);
        dy.Load(sample.LikeQuery<T>(p.dy, head), i, slice);
        __syncthreads();
      }
      dy.MultiplyBy(s, dv);
      q.MultiplyBy(ds, dk);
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
  constexpr size_t kPassing = 2 * Tile<T, kStep, kWidth>::kBytes;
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
  p.stats = out.stats.as<float>();
  p.dy = upstream.data;
  p.means = means.as<float>();
  p.dquery = grads.query.data;
  p.dkey = grads.key.data;
  p.dvalue = grads.value.data;
  p.dbias = grads.relative_bias.as<float>();
  if (p.dbias) BackendFor(Device::kCuda).fill(0, grads.relative_bias);
  // That mean is the product of a row of the output with its gradient.
  const Data y(out.y);
  const Data dy(upstream);
  ForEach(in.query.rows(), [=] __device__(int64_t row) {
    float sum = 0;
    ForOwnPacks({0, 1}, p.width, [&](int64_t column, int n) {
      const Pack a = y.Load(row * p.width + column, n);
      const Pack b = dy.Load(row * p.width + column, n);
#pragma unroll
      for (int i = 0; i < kPack; ++i) sum = fmaf(a[i], b[i], sum);
    });
    p.means[row] = sum;
  });
  LaunchFor(in.query.dtype, p);
}

}  // namespace

void InstallAttention(Backend& backend) {
  backend.attention = Attention;
  backend.attention_grad = AttentionGrad;
}

}  // namespace lockstep::kernels::cuda
