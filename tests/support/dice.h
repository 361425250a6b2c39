// Seeded draws for property tests. --test_env=TRIALS=N makes one longer, and SEED=N another.
#pragma once

#include <cstdlib>
#include <string>
#include <vector>

#include "core/math/random.h"

namespace lockstep {

inline int64_t Setting(const char* name, int64_t fallback) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoll(text) : fallback;
}

class Dice {
 public:
  explicit Dice(uint64_t trial) : key_(FoldKey(Setting("SEED", 1), trial)) {}

  int64_t From(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(FoldKey(key_, ++draws_) % (most - least + 1));
  }

  bool OneIn(int64_t count) { return From(1, count) == 1; }

  template <typename T>
  T Among(const std::vector<T>& choices) {
    return choices[From(0, std::ssize(choices) - 1)];
  }

  std::string Word(const std::vector<std::string>& choices) { return Among(choices); }

  int64_t DivisorOf(int64_t number) {
    for (;;) {
      if (const int64_t divisor = From(1, number); number % divisor == 0) return divisor;
    }
  }

 private:
  uint64_t key_;
  uint64_t draws_ = 0;
};

// Flags that change no bit, for a pipeline of `stages` ranks, `data_ranks` times over.
inline std::string RandomLayout(Dice& dice, int64_t stages, int64_t data_ranks,
                                bool mixed_precision) {
  std::string flags = " --threads=" + dice.Word({"1", "1", "1", "2", "3"});
  if (stages > 1) {
    flags += " --pipeline_parallel_degree=" + std::to_string(stages);
    flags += " --pipeline_schedule=" +
             dice.Word({"1F1B", "FThenB", "ZBH1", "VPP", "VPP --virtual_pp_degree=3"});
  } else if (dice.OneIn(2)) {
    flags += " --mode=eager";
  }
  if (!dice.OneIn(3)) {
    flags += " --sharding=stage" + std::to_string(dice.From(1, 3));
    if (dice.OneIn(3))
      flags += " --sharding_parallel_degree=" + std::to_string(dice.DivisorOf(data_ranks));
  }
  if (dice.OneIn(2)) flags += " --recompute";
  if (dice.OneIn(3)) flags += " --optimize_offload";
  if (mixed_precision) flags += dice.Word({" --optimize_cast", " --optimize_cast=false"});
  return flags;
}

inline std::string RandomLayout(Dice& dice, int64_t ranks, bool mixed_precision) {
  const int64_t stages = dice.DivisorOf(ranks);
  const int64_t context = dice.OneIn(3) ? dice.DivisorOf(ranks / stages) : 1;
  return RandomLayout(dice, stages, ranks / stages / context, mixed_precision) +
         " --context_parallel_degree=" + std::to_string(context);
}

}  // namespace lockstep
