// The parts of a product in one tile of vector registers: its way along the operands, and its sums
// that wait in the first cache. Included once for each target.
#if defined(LOCKSTEP_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_TILE_INL_H_
#undef LOCKSTEP_TILE_INL_H_
#else
#define LOCKSTEP_TILE_INL_H_
#endif

#include <bit>

#include "kernels/cpu/products/unit.h"
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {

// Calls body(row, vector).
template <int kRows, int kVectors, typename Body>
HWY_INLINE void ForTile(const Body& body) {
  Unrolled<kRows * kVectors>([&](int at) HWY_ATTR { body(at / kVectors, at % kVectors); });
}

// The compiler would move the loads that branches share above them, and spill the sums.
HWY_INLINE void KeepLoadsBelow() { asm volatile("" ::: "memory"); }

// The way of a tile along the summed axis.
template <typename Step, int kRows, int kVectors>
class OperandCursor {
 public:
  using Sums = V[kRows][kVectors];

  HWY_INLINE explicit OperandCursor(const Product& p)
      : upper_(p.a.data),
        lower_(p.a.data + 3 * p.a.row),
        b_(p.b.data),
        a_row_(p.a.row),
        a_step_(p.a.step),
        b_row_(p.b.width) {}

  // Takes one word, and begins new sums with it. Just before, retire(row, vector) gets to read
  // each old one, so its stores mingle with the products and cost almost nothing.
  template <typename Retire>
  HWY_INLINE void Begin(Sums& sums, const Retire& retire) {
    Take(sums, [&](int i, int j) HWY_ATTR {
      retire(i, j);
      return hn::Zero(kD);
    });
  }

  HWY_INLINE void Add(Sums& sums) {
    Take(sums, [&](int i, int j) HWY_ATTR { return sums[i][j]; });
  }

  // Goes to a leaf's part of a section.
  HWY_INLINE void Seek(const Product& p, int leaf, int section) {
    upper_ = p.a.data + (leaf * p.depth + section * p.tree.a_section) * a_step_;
    lower_ = upper_ + 3 * a_row_;
    b_ = p.b.data + (leaf * p.depth + section * p.tree.b_section) * b_row_;
  }

  // Requests the next block's kFetchWords from this place on.
  HWY_INLINE void Fetch(const Product& p, Ahead& ahead) const {
    const int64_t line = a_step_ == 1 ? a_row_ : 16;
    for (int64_t w = 0; ahead.a != nullptr && w < kFetchWords; w += 16) {
      const float* const from = ahead.a + (upper_ - p.a.data) + w * a_step_;
      HWY_UNROLL(8)
      for (int i = 0; i < kVectorTileRows; ++i) __builtin_prefetch(from + i * line, 0, 2);
    }
    ahead.b.Advance();
    ahead.c.Advance();
  }

 private:
  template <typename Before>
  HWY_INLINE void Take(Sums& sums, const Before& before) {
    V row[kVectors];
    Unrolled<kVectors>([&](int j) HWY_ATTR { row[j] = hn::LoadU(kD, b_ + j * kLanes); });
    Unrolled<kRows>([&](int i) HWY_ATTR {
      Unrolled<kVectors>([&](int j) HWY_ATTR { sums[i][j] = before(i, j); });
      const V a = Splat((i < 3 ? upper_ : lower_)[i % 3 * a_row_]);
      Unrolled<kVectors>([&](int j) HWY_ATTR { sums[i][j] = Step::Add(a, row[j], sums[i][j]); });
    });
    upper_ += a_step_;
    lower_ += a_step_;
    b_ += b_row_;
  }

  // Two bases and one stride address six rows without spilling a register.
  const float* upper_;
  const float* lower_;
  const float* b_;
  const int64_t a_row_, a_step_, b_row_;
};

// A tile's worth of vectors that wait in the first cache. The compiler cannot see that loads find
// what was stored, or it would keep them in registers and spill the sums.
template <int kRows, int kVectors>
class Waiting {
 public:
  using Memory = float[kLanes * kRows * kVectors];

  HWY_INLINE explicit Waiting(Memory& memory) : to_(memory), from_(memory) {
    asm("" : "+r"(from_));
  }

  HWY_INLINE void Set(int i, int j, V v) const {
    hn::Store(v, kD, to_ + (i * kVectors + j) * kLanes);
  }

  // From this tile, or from one that lies so many tiles later in memory.
  HWY_INLINE V Get(int i, int j, int later = 0) const {
    return hn::Load(kD, from_ + ((later * kRows + i) * kVectors + j) * kLanes);
  }

 private:
  float* const to_;
  const float* from_;
};

// The sums of a tile that wait for later ones: those of finished subtrees, and on top the current
// leaf's.
template <int kRows, int kVectors>
class WaitingSums {
 public:
  using Sums = V[kRows][kVectors];
  using Memory = Waiting<kRows, kVectors>::Memory;
  static constexpr int kMost = std::bit_width(unsigned{Leaves::kMost});

  HWY_INLINE explicit WaitingSums(Memory (&memory)[kMost]) : end_(memory) {}

  // The free place above the top, where Pop leaves what it takes.
  HWY_INLINE Memory& Above() const { return *end_; }
  HWY_INLINE Memory& Pop() { return *--end_; }

  // Begins new sums. Meanwhile it adds `joins` from the top to each old(row, vector, sum), and
  // leaves the result in their place.
  template <int kMostJoins, int kJoins = 0, typename Cursor, typename Old>
  HWY_INLINE void Retire(int joins, Cursor& walk, Sums& sums, const Old& old) {
    if constexpr (kJoins < kMostJoins) {
      if (joins != kJoins) return Retire<kMostJoins, kJoins + 1>(joins, walk, sums, old);
    }
    KeepLoadsBelow();
    end_ -= kJoins;
    const Waiting<kRows, kVectors> lowest(*end_++);
    walk.Begin(sums, [&](int i, int j) HWY_ATTR {
      V sum = old(i, j, sums[i][j]);
      Unrolled<kJoins>([&](int n) HWY_ATTR { sum = lowest.Get(i, j, kJoins - 1 - n) + sum; });
      lowest.Set(i, j, sum);
    });
  }

  // Adds so many from the top to `sums`.
  HWY_INLINE void Join(int joins, Sums& sums) {
    for (; joins > 0; --joins) {
      const Waiting<kRows, kVectors> top(Pop());
      ForTile<kRows, kVectors>([&](int i, int j)
                                   HWY_ATTR { sums[i][j] = top.Get(i, j) + sums[i][j]; });
    }
  }

 private:
  Memory* end_;
};

// A tile's place among the leaves and sections of a Tree.
struct TreePlace {
  // How many subtrees the sum so far joins at the end of this section.
  HWY_INLINE int Joins(const Tree& tree) const {
    return section + 1 == tree.sections ? std::countr_one(static_cast<unsigned>(leaf)) : 0;
  }

  // False at the end.
  HWY_INLINE bool Advance(const Tree& tree) {
    if (++section < tree.sections) return true;
    section = 0;
    return ++leaf < tree.leaves;
  }

  int leaf = 0;
  int section = 0;
};

}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
