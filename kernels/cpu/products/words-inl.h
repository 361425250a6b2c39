// An operand of a product, read as the words of a unit's Packing. Included once for each target.
#if defined(LOCKSTEP_WORDS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_WORDS_INL_H_
#undef LOCKSTEP_WORDS_INL_H_
#else
#define LOCKSTEP_WORDS_INL_H_
#endif

#include "kernels/cpu/products/unit.h"
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {

// How the lines of a patch lie to the summed axis.
enum class Lines : uint8_t { kAlong, kAcross };

// Lines along the summed axis keep their count, and lines across it their length.
class Words {
 public:
  Words(Packing packing, const Patch& patch, Lines lines)
      : packing_(packing), patch_(patch), along_(lines == Lines::kAlong) {}

  int64_t lines() const { return along_ ? patch_.lines : WordsFor(packing_, patch_.lines); }
  int64_t length() const { return along_ ? WordsFor(packing_, patch_.length) : patch_.length; }

  // Writes n words of a line, from `at` on. Along the summed axis, they are whole runs.
  HWY_INLINE void Copy(int64_t line, int64_t at, int64_t n, float* to) const {
    if (packing_ == Packing::kFloats) return CopyToFloats(*patch_.array, Offset(line) + at, n, to);
    if (!along_) return CopyAcross(line, at, n, to);
    if (packing_ == Packing::kChains) return CopyAlong<Packing::kChains>(line, at, n, to);
    if (packing_ == Packing::kPairs) return CopyAlong<Packing::kPairs>(line, at, n, to);
    CopyAlong<Packing::kChainPairs>(line, at, n, to);
  }

  // The same words: in place if they are f32, and else in `scratch`.
  HWY_INLINE const float* Read(int64_t line, int64_t at, int64_t n, float* scratch) const {
    if (patch_.array->dtype == DType::kF32) return patch_.array->as<float>() + Offset(line) + at;
    Copy(line, at, n, scratch);
    return scratch;
  }

  // Requests what Copy will read, if there is such a line. Lines across the summed axis are
  // taken several at a time, and in bf16 out of order, so the processor does not see them coming.
  HWY_INLINE void Prefetch(int64_t line, int64_t at, int64_t n) const {
    if (along_) return;
    if (packing_ == Packing::kFloats) {
      const int64_t size = SizeOf(patch_.array->dtype);
      const char* const from = patch_.array->as<char>() + (Offset(line) + at) * size;
      for (int64_t i = 0; line < patch_.lines && i < n * size; i += 64)
        __builtin_prefetch(from + i);
      return;
    }
    const auto [high, low] = LinesOf(line);
    for (const int64_t source : {high, low}) {
      for (int64_t i = 0; source < patch_.lines && i < n; i += 32)
        __builtin_prefetch(Line(source) + at + i, 0, 2);
    }
  }

 private:
  int64_t Offset(int64_t line) const { return patch_.offset + line * patch_.stride; }
  const uint16_t* Line(int64_t line) const { return patch_.array->as<uint16_t>() + Offset(line); }

  template <Packing kPacking>
  static HWY_INLINE void PackRun(const uint16_t* run, float* to) {
    // A vector of words never spans two chains.
    const hn::CappedTag<uint32_t, kPacking == Packing::kChainPairs ? 8 : 16> d;
    const hn::RebindToFloat<decltype(d)> floats;
    constexpr int64_t kStep = hn::MaxLanes(d);
    constexpr int64_t kChain = WordsFor(kPacking, kBf16Run) / 2;
    const auto load = [&](int64_t pair) HWY_ATTR {
      return hn::BitCast(d, hn::LoadU(hn::Repartition<uint16_t, decltype(d)>(), run + 2 * pair));
    };
    const auto store = [&](auto words, int64_t at)
                           HWY_ATTR { hn::StoreU(hn::BitCast(floats, words), floats, to + at); };
    const auto high = hn::Set(d, 0xffff0000);
    if constexpr (kPacking == Packing::kPairs) {
      std::memcpy(to, run, kBf16Run * sizeof(uint16_t));
    } else {
      HWY_UNROLL(4)
      for (int64_t i = 0; i < kChain; i += kStep) {
        if constexpr (kPacking == Packing::kChains) {
          store(hn::ShiftLeft<16>(load(i)), i);
          store(hn::And(load(i), high), kChain + i);
        } else {
          const auto first = hn::ConcatEven(d, load(2 * i + kStep), load(2 * i));
          const auto second = hn::ConcatOdd(d, load(2 * i + kStep), load(2 * i));
          store(hn::Or(hn::ShiftLeft<16>(first), hn::AndNot(high, second)), i);
          store(hn::OrAnd(hn::ShiftRight<16>(second), first, high), kChain + i);
        }
      }
    }
  }

  template <Packing kPacking>
  void CopyAlong(int64_t line, int64_t at, int64_t n, float* to) const {
    constexpr int64_t kWords = WordsFor(kPacking, kBf16Run);
    const uint16_t* const from = Line(line);
    const int64_t end = std::min(patch_.length, (at + n) / kWords * kBf16Run);
    int64_t k = at / kWords * kBf16Run;
    for (; k + kBf16Run <= end; k += kBf16Run, to += kWords) PackRun<kPacking>(from + k, to);
    if (k < end) {
      uint16_t filled[kBf16Run] = {};
      std::copy(from + k, from + end, filled);
      PackRun<kPacking>(filled, to);
    }
  }

  // The lines of the patch that give the high and the low halves of a line of words.
  std::pair<int64_t, int64_t> LinesOf(int64_t word) const {
    if (packing_ == Packing::kPairs) return {2 * word + 1, 2 * word};
    if (packing_ == Packing::kChains)
      return {word / 32 * kBf16Run + word % 16 * 2 + word / 16 % 2, patch_.lines};
    const int64_t high = word / 16 * kBf16Run + word % 8 * 4 + word / 8 % 2;
    return {high, high + 2};
  }

  void CopyAcross(int64_t word, int64_t at, int64_t n, float* to) const {
    const hn::RebindToUnsigned<D> d;
    const auto [high_line, low_line] = LinesOf(word);
    const uint16_t* const high = high_line < patch_.lines ? Line(high_line) + at : nullptr;
    const uint16_t* const low = low_line < patch_.lines ? Line(low_line) + at : nullptr;
    ForBlocks(n, [&](auto block) HWY_ATTR {
      auto words = low ? hn::PromoteTo(d, block.Load(low)) : hn::Zero(d);
      if (high) words = hn::Or(words, hn::ShiftLeft<16>(hn::PromoteTo(d, block.Load(high))));
      block.Store(hn::BitCast(kD, words), to);
    });
  }

  const Packing packing_;
  const Patch patch_;
  const bool along_;
};

}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
