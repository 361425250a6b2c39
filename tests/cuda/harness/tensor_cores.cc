// mma and ldmatrix. In the manual's words, a lane has groupID = lane / 4, and threadID_in_group =
// lane % 4.
#include <bit>

#include "tests/cuda/harness/blocks.h"
#include "tests/cuda/harness/truncation.h"

namespace lockstep::harness {
namespace {

uint32_t HalfOf(uint32_t word, unsigned which) { return word >> (16 * which) & 0xffff; }

float Widen(MmaType type, uint32_t bits) {
  if (type == MmaType::kBF16) return std::bit_cast<float>(bits << 16);
  const uint32_t sign = bits >> 15 << 31;
  const uint32_t rest = (bits & 0x7fff) << 13;
  if ((bits & 0x7c00) == 0x7c00) return std::bit_cast<float>(sign | 0x7f800000 | rest);
  return std::bit_cast<float>(sign | rest) * 0x1p112F;
}

float Tf32(uint32_t bits) { return std::bit_cast<float>(bits & 0xffffe000); }

// A lane offers a0 to a3, and then b0 and b1.
float ElementOfA(MmaType type, const Offer* lanes, unsigned row, unsigned k) {
  if (type == MmaType::kTf32) return Tf32(lanes[row % 8 * 4 + k % 4].words[k / 4 * 2 + row / 8]);
  return Widen(type, HalfOf(lanes[row % 8 * 4 + k % 8 / 2].words[k / 8 * 2 + row / 8], k % 2));
}

float ElementOfB(MmaType type, const Offer* lanes, unsigned k, unsigned column) {
  if (type == MmaType::kTf32) return Tf32(lanes[column * 4 + k % 4].words[4 + k / 4]);
  return Widen(type, HalfOf(lanes[column * 4 + k % 8 / 2].words[4 + k / 8], k % 2));
}

}  // namespace

void Mma(MmaType type, float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  const Offer* lanes = MeetWarp({{a[0], a[1], a[2], a[3], b0, b1}});
  const unsigned lane = threadIdx.x % 32;
  const unsigned depth = type == MmaType::kTf32 ? 8 : 16;
  double products[4][16];
  for (unsigned k = 0; k < depth; ++k) {
    const double rows[2] = {ElementOfA(type, lanes, lane / 4, k),
                            ElementOfA(type, lanes, lane / 4 + 8, k)};
    const double columns[2] = {ElementOfB(type, lanes, k, lane % 4 * 2),
                               ElementOfB(type, lanes, k, lane % 4 * 2 + 1)};
    for (int i = 0; i < 4; ++i) products[i][k] = rows[i / 2] * columns[i % 2];
  }
  for (int i = 0; i < 4; ++i) c[i] = TruncatedSum(c[i], {products[i], depth});
}

void LoadMatrices(bool transposed, const uint32_t (&own_row)[4], uint32_t (&out)[4]) {
  const Offer* lanes = MeetWarp({{own_row[0], own_row[1], own_row[2], own_row[3]}});
  const unsigned group = threadIdx.x % 32 / 4;
  const unsigned place = threadIdx.x % 4;
  for (size_t matrix = 0; matrix < 4; ++matrix) {
    const auto element = [&](unsigned row, unsigned column) {
      return HalfOf(lanes[8 * matrix + row].words[column / 2], column % 2);
    };
    out[matrix] = transposed ? element(2 * place, group) | element(2 * place + 1, group) << 16
                             : element(group, 2 * place) | element(group, 2 * place + 1) << 16;
  }
}

}  // namespace lockstep::harness
