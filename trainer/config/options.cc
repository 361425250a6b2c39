#include "trainer/config/options.h"

#include "absl/strings/str_cat.h"
#include "ops/placement/leaves.h"

namespace lockstep::trainer {

std::string Options::RoundingNote() const {
  const int64_t tensor = layout.tensor_parallel_degree;
  if (execution.device != "cpu" && StageRanks() > 1)
    return "With tensor or context ranks on a GPU, the result is one process's only within "
           "rounding";
  if (execution.gradient_sum == "fast" && layout.nproc > 1)
    return "With --gradient_sum=fast, the result is one process's only within rounding";
  if (TensorDegreeKeepsBits(tensor)) return "";
  return absl::StrCat("At --tensor_parallel_degree=", tensor,
                      " the result is one process's only within rounding. "
                      "Only degrees 2, 4 and 8 on a CPU can give its bits");
}

}  // namespace lockstep::trainer
