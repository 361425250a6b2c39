#include "trainer/verify/verify_flags.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "trainer/config/flag_table.h"
#include "trainer/config/flags.h"
#include "trainer/files/cache_folder.h"

namespace lockstep::trainer {

void KeepOnlyTraining(Options& options) {
  std::vector<std::string_view> idle = {"profile", "trace_file", "dump_passes", "max_restarts",
                                        "test_file"};
  for (const Flag& flag : AllFlags()) {
    if (flag.heading == "output") idle.push_back(flag.name);
  }
  const bool finds_checkpoint = options.output.resume_from_checkpoint == "latest";
  std::erase_if(idle, [&](std::string_view name) {
    return !options.Given(name) || name == "resume_from_checkpoint" || name == "do_train" ||
           (name == "output_dir" && finds_checkpoint);
  });
  if (!idle.empty()) {
    options.notes.push_back(absl::StrCat("No effect: --", absl::StrJoin(idle, " --"),
                                         " (`verify` only trains, and saves nothing)"));
  }
  Require(!finds_checkpoint || !options.output.output_dir.empty(),
          "--resume_from_checkpoint needs --output_dir to look in, or a checkpoint's folder");
  options.execution.profile = false;
  options.execution.dump_passes.clear();
  options.layout.max_restarts = 0;
  if (options.memory.offload_dir.empty()) options.memory.offload_dir = CacheFolder(options.data);
}

Options ReferenceOptions(Options options, int64_t ranks) {
  options.loop.global_batch_size =
      options.loop.per_device_train_batch_size * options.MicroBatches() * options.DataRanks();
  options.execution.mode = "eager";
  const int64_t context =
      ranks == options.StageRanks() ? options.layout.context_parallel_degree : 1;
  options.layout = {.nproc = ranks,
                    .tensor_parallel_degree = ranks / context,
                    .context_parallel_degree = context,
                    .ddp_timeout = options.layout.ddp_timeout};
  options.memory.recompute = false;
  options.memory.optimize_offload = false;
  SetFlag(options, "optimize_cast", "false");
  return options;
}

}  // namespace lockstep::trainer
