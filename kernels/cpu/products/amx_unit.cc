#include "kernels/cpu/products/amx_unit.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace lockstep::kernels::cpu {

#ifdef __x86_64__
namespace {

// The instructions, in assembly: GCC's intrinsics do not declare the memory that they use.
// The registers are set up for each block, since other code on the thread may use them too.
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

 private:
  struct alignas(64) Shapes {
    uint8_t palette_and_reserved[16];
    uint16_t bytes_in_a_row[16];
    uint8_t rows[16];
  };

  static constexpr Shapes kShapes = {
      {1}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
};

bool CpuHasAmx() {
  constexpr unsigned kBf16AndTiles = 1U << 22 | 1U << 24;
  unsigned unused = 0;
  unsigned features = 0;
  return __get_cpuid_count(7, 0, &unused, &unused, &unused, &features) != 0 &&
         (features & kBf16AndTiles) == kBf16AndTiles;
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
  if (CpuHasAmx() && LinuxGrantsAmx()) return amx::UnitOf<Tiles>();
#endif
  return std::nullopt;
}

}  // namespace lockstep::kernels::cpu
