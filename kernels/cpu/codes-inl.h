// Between values and the codes of kernels/encoding.h. Included once for each target.
#if defined(LOCKSTEP_CODES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_CODES_INL_H_
#undef LOCKSTEP_CODES_INL_H_
#else
#define LOCKSTEP_CODES_INL_H_
#endif

#include "kernels/cpu/simd-inl.h"
#include "kernels/encoding.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {

struct Int8Codes {
  // Writes the codes of n values whose largest magnitude is `most`, and returns their scale.
  static float Encode(const float* values, int64_t n, float most, uint8_t* codes) {
    const V factor = Splat(127 / std::max(most, 1e-36F));
    ForBlocks(n, [&](auto block) HWY_ATTR {
      const auto nearest = hn::NearestInt(block.Load(values) * factor);
      block.Store(hn::DemoteTo(hn::Rebind<int8_t, D>(), nearest), reinterpret_cast<int8_t*>(codes));
    });
    return most / 127;
  }

  // Writes n values of one group, from code `at` on.
  static HWY_INLINE void Decode(const uint8_t* codes, int64_t at, int64_t n, float scale,
                                float* to) {
    const auto* const from = reinterpret_cast<const int8_t*>(codes) + at;
    ForBlocks(n, [&](auto block) HWY_ATTR {
      const auto levels = hn::PromoteTo(hn::RebindToSigned<D>(), block.Load(from));
      block.Store(hn::ConvertTo(kD, levels) * Splat(scale), to);
    });
  }
};

struct Nf4Codes {
  // It takes the nearest level, and the lower one of two that are as near.
  static float Encode(const float* values, int64_t n, float most, uint8_t* codes) {
    const hn::RebindToSigned<D> d;
    const V factor = Splat(1 / std::max(most, 1e-38F));
    int32_t wide[TraitsOf(WeightEncoding::kNf4).group] = {};
    ForBlocks(n, [&](auto block) HWY_ATTR {
      const V scaled = block.Load(values) * factor;
      auto code = hn::Zero(d);
      Unrolled<kNf4Levels.size() - 1>([&](int i) HWY_ATTR {
        const V midpoint = Splat((kNf4Levels[i] + kNf4Levels[i + 1]) / 2);
        code -= hn::VecFromMask(d, hn::RebindMask(d, scaled > midpoint));
      });
      block.Store(code, wide);
    });
    for (int64_t i = 0; i < n; i += 2) codes[i / 2] = wide[i] | wide[i + 1] << 4;
    return most;
  }

  static HWY_INLINE void Decode(const uint8_t* codes, int64_t at, int64_t n, float scale,
                                float* to) {
    const int64_t end = at + n;
    const auto one = [&] { *to++ = kNf4Levels[codes[at / 2] >> at % 2 * 4 & 15] * scale; };
#if HWY_MAX_BYTES >= 32
    // Eight codes are one word, and the levels fill two vectors.
    const hn::FixedTag<float, 8> floats;
    const hn::RebindToUnsigned<decltype(floats)> d;
    const auto low = hn::LoadU(floats, kNf4Levels.data()) * hn::Set(floats, scale);
    const auto high = hn::LoadU(floats, kNf4Levels.data() + 8) * hn::Set(floats, scale);
    const auto shifts = hn::ShiftLeft<2>(hn::Iota(d, 0));
    for (; at % 2 != 0 && at < end; ++at) one();
    for (const uint8_t* from = codes + at / 2; at + 8 <= end; at += 8, from += 4, to += 8) {
      uint32_t word = 0;
      std::memcpy(&word, from, sizeof(word));
      const auto shifted = hn::Set(d, word) >> shifts;
      const auto index = hn::IndicesFromVec(floats, hn::And(shifted, hn::Set(d, 7)));
      hn::StoreU(hn::IfNegativeThenElse(hn::BitCast(floats, hn::ShiftLeft<28>(shifted)),
                                        hn::TableLookupLanes(high, index),
                                        hn::TableLookupLanes(low, index)),
                 floats, to);
    }
#endif
    for (; at < end; ++at) one();
  }
};

// Calls body(Codes()) with those of a quantized encoding.
template <typename Body>
HWY_INLINE void WithCodes(WeightEncoding encoding, const Body& body) {
  encoding == WeightEncoding::kInt8 ? body(Int8Codes()) : body(Nf4Codes());
}

inline void DecodeToFloats(const Encoded& x, int64_t offset, int64_t n, float* to) {
  if (!x.coding.is_quantized()) return CopyToFloats(x.data, offset, n, to);
  const int64_t group = x.coding.group;
  const float* scale = x.coding.ScalesIn(x.data.data) + offset / group;
  const uint8_t* const bytes = x.data.as<uint8_t>();
  WithCodes(x.coding.encoding, [&](auto codes) HWY_ATTR {
    for (int64_t done = 0, room = group - offset % group; done < n; done += room, room = group)
      codes.Decode(bytes, offset + done, std::min(room, n - done), *scale++, to + done);
  });
}

// Rounds n values, from `offset` on, into the elements of `y` from `at` on.
inline void DecodeRun(const Encoded& x, int64_t offset, int64_t n, const Array& y, int64_t at) {
  float scratch[kRun];
  for (int64_t done = 0; done < n; done += kRun) {
    const int64_t count = std::min(kRun, n - done);
    float* const values = Target(y, at + done, scratch);
    DecodeToFloats(x, offset + done, count, values);
    Write(values, count, y, at + done);
  }
}

}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
