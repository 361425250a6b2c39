#include "kernels/cpu/products/amx_unit.h"

#include "kernels/cpu/inference/amx_blocks.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace lockstep::kernels::cpu {

#ifdef __x86_64__
namespace {

struct alignas(64) Shapes {
  uint8_t palette_and_reserved[16];
  uint16_t bytes_in_a_row[16];
  uint8_t rows[16];
};

constexpr Shapes kSquares = {
    {1}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
constexpr Shapes kBlocks = {{1}, {64, 64, 64, 64, 32, 32, 64, 64}, {16, 16, 16, 16, 16, 16, 8, 8}};

// The instructions, in assembly: GCC's intrinsics do not declare the memory that they use.
// The registers are set up for each block, since other code on the thread may use them too.
template <const Shapes& kShapes>
class Tiles {
 public:
  Tiles() { asm volatile("ldtilecfg %0" : : "m"(kShapes)); }
  ~Tiles() { asm volatile("tilerelease"); }

  Tiles(const Tiles&) = delete;
  Tiles& operator=(const Tiles&) = delete;

  template <int kTile>
  void Zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
  }

  template <int kTile>
  void Load(const float* from, int64_t row) {
    asm volatile("tileloadd (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(row), "i"(kTile) : "memory");
  }

  // A load that spares the first cache.
  template <int kTile>
  void Stream(const float* from, int64_t row) {
    asm volatile("tileloaddt1 (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(row), "i"(kTile) : "memory");
  }

  template <int kTile>
  void Store(float* to, int64_t row) {  // NOLINT(readability-non-const-parameter)
    asm volatile("tilestored %%tmm%c2, (%0,%1,4)" : : "r"(to), "r"(row), "i"(kTile) : "memory");
  }

  template <int kSum, int kA, int kB>
  void Multiply() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSum), "i"(kA), "i"(kB));
  }

  // A is signed, and B unsigned.
  template <int kSum, int kA, int kB>
  void MultiplyBytes() {
    asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSum), "i"(kA), "i"(kB));
  }
};

bool CpuHasAmx() {
  constexpr unsigned kBf16TilesAndInt8 = 1U << 22 | 1U << 24 | 1U << 25;
  unsigned unused = 0;
  unsigned features = 0;
  return __get_cpuid_count(7, 0, &unused, &unused, &unused, &features) != 0 &&
         (features & kBf16TilesAndInt8) == kBf16TilesAndInt8;
}

bool LinuxGrantsAmx() {
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

}  // namespace
#endif

std::optional<Unit> AmxUnit() {
#ifdef __x86_64__
  if (CpuHasAmx() && LinuxGrantsAmx()) return amx::UnitOf<Tiles<kSquares>>();
#endif
  return std::nullopt;
}

BlockUnit AmxBlockUnit() {
#ifdef __x86_64__
  return amx::BlockUnitOf<Tiles<kBlocks>>();
#else
  return VectorBlockUnit();
#endif
}

}  // namespace lockstep::kernels::cpu
