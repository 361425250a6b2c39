#include "parallel/tensor/quantized_part.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace lockstep {
namespace {

// The same cut, of the matrix with its axes swapped.
Division OfTranspose(Division division) {
  const int64_t other = division.whole[1 - division.axis].value();
  const int64_t sections = division.whole[division.axis].value() / division.length;
  division.outer = division.axis == 0 ? other * sections : sections;
  division.inner = division.axis == 0 ? 1 : other;
  return division;
}

// The codes of `to` start as zeros.
void CopyCodes(int64_t bits, const uint8_t* from, int64_t start, int64_t n, uint8_t* to,
               int64_t at) {
  if ((start | n | at) * bits % 8 == 0) {
    std::memcpy(to + at * bits / 8, from + start * bits / 8, n * bits / 8);
    return;
  }
  for (int64_t in = start * bits, out = at * bits; n > 0; --n, in += bits, out += bits)
    to[out / 8] |= (from[in / 8] >> in % 8 & ((1 << bits) - 1)) << out % 8;
}

}  // namespace

QuantizedPart::QuantizedPart(const EncodedForm& whole, const Division& division, int rank)
    : whole_(whole.coding), form_(whole) {
  int64_t group = whole_.group;
  bool crosses = false;
  (whole.transposed ? OfTranspose(division) : division)
      .ForEachRun(rank, [&](int64_t start, int64_t /*at*/, int64_t count) {
        starts_.push_back(start);
        run_ = count;
        group = std::gcd(group, std::gcd(start, count));
        crosses = crosses || start % whole_.group + count > whole_.group;
      });
  form_.coding.size = std::ssize(starts_) * run_;
  form_.coding.group = crosses ? group : run_;
  form_.stored.shape = {form_.coding.Words()};
}

void QuantizedPart::Copy(void* whole_words, void* part_words) const {
  const kernels::Coding& part = form_.coding;
  std::memset(part_words, 0, form_.stored.bytes());
  float* scale = part.ScalesIn(part_words);
  int64_t at = 0;
  for (const int64_t start : starts_) {
    CopyCodes(part.bits(), static_cast<uint8_t*>(whole_words), start, run_,
              static_cast<uint8_t*>(part_words), at);
    at += run_;
    for (int64_t i = start; i < start + run_; i += part.group)
      *scale++ = whole_.ScalesIn(whole_words)[i / whole_.group];
  }
}

}  // namespace lockstep
