// `lockstep verify` on a user's model with a planted fault, and on jobs that have none.
#include <numeric>

#include "absl/strings/str_join.h"
#include "nn/layers.h"
#include "ops/autodiff/function.h"
#include "ops/custom_op.h"
#include "ops/ops.h"
#include "tests/ranks/layouts.h"
#include "tests/support/weights_hash.h"

namespace lockstep {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

enum class Planted : uint8_t {
  kNothing,
  kInForward,
  kInBackward,
  kInConstant,
  kInExtraOp,
  kInLength
};

// A copy, which past rank 0 is off in one element. Only the second step's rows are long enough.
CustomOp LeakyCopy(const std::string& name) {
  return {name, [](const std::vector<TensorType>& inputs) { return inputs; },
          [](const std::vector<HostArray>& in, const std::vector<HostArray>& out) {
            std::ranges::copy(in[0].as<float>(), out[0].as<float>().begin());
            if (in[0].extents[1] > 5) out[0].as<float>()[0] += 0.25F * static_cast<float>(Rank());
          }};
}

Tensor WithFault(Planted planted, const Tensor& x) {
  static const CustomOp leak = LeakyCopy("leak");
  const auto leaks = [](const FunctionContext&, const Tensors& inputs) { return leak(inputs); };
  const auto passes = [](const FunctionContext&, const Tensors& inputs) { return inputs; };
  if (planted == Planted::kInForward) return Function{"leak", leaks, passes}({x})[0];
  if (planted == Planted::kInBackward) return Function{"leak", passes, leaks}({x})[0];
  if (planted == Planted::kInConstant)
    return x * Tensor::FromFloats({}, {1.5F + 0.25F * static_cast<float>(Rank())});
  return planted == Planted::kInExtraOp && Rank() > 0 ? Tanh(x) : x;
}

// The fault is in a module of its own that has no weight, so no weight's name can give it away.
class SuspectBlock : public nn::Module {
 public:
  SuspectBlock(const nn::Place& place, Planted planted) : Module(place), planted_(planted) {}

  Tensor operator()(const Tensor& x) const {
    return AsBlock([&] {
      const ModuleScope scope = Enter();
      const Tensor inner = Gelu(up_(norm_(x)));
      const auto length = static_cast<double>(inner.dim(-1).value());
      const Tensor y = down_(inner * (planted_ == Planted::kInLength ? 96 / length : 1));
      return x + dropout_(Gate(y));
    });
  }

 private:
  Tensor Gate(const Tensor& x) const {
    const ModuleScope scope(path() + ".gate");
    return WithFault(planted_, x);
  }

  Planted planted_;
  nn::LayerNorm norm_{Child("norm"), 16};
  nn::Linear up_{Child("up"), 16, 96};
  nn::Linear down_{Child("down"), 96, 16};
  nn::Dropout dropout_{Child("dropout"), 0.1};
};

class SuspectModel : public lockstep::Model {
 public:
  SuspectModel(const nn::Place& place, int64_t vocabulary, Planted planted)
      : lockstep::Model(place),
        table_(Child("table"), vocabulary, 16),
        head_(Child("head"), 16, vocabulary) {
    for (int i = 0; i < 4; ++i)
      blocks_.emplace_back(Child(absl::StrCat("blocks.", i)), i == 1 ? planted : Planted::kNothing);
  }

  TensorMap Forward(const TensorMap& batch) const override {
    Tensor x = table_(batch.at("input_ids"));
    for (const SuspectBlock& block : blocks_) x = block(x);
    return {{"logits", head_(x)}};
  }

 private:
  nn::Embedding table_;
  nn::Linear head_;
  std::vector<SuspectBlock> blocks_;
};

Verdict VerifySuspect(Planted planted, const std::string& flags) {
  TrainerSpec spec;
  spec.task = "causal_lm";
  spec.model = [=](const nn::Place& place, const ModelConfig& config) {
    return std::make_unique<SuspectModel>(place, config.Size("vocab_size", 50), planted);
  };
  spec.sharding = [](const ModelConfig&) {
    return nn::TensorPlan{{"up.weight", 0}, {"up.bias", 0}, {"down.weight", 1}};
  };
  spec.read = [](const std::string&, const std::function<void(const Sample&)>& add) {
    for (int row = 0; row < 36; ++row) {
      std::vector<double> ids(row / 12 == 1 ? 8 : 4);
      std::iota(ids.begin(), ids.end(), row);
      add({{"input_ids", ids}});
    }
  };
  spec.callbacks.after_step = [](const Metrics&) {
    ADD_FAILURE() << "a callback may write files";
    return Callbacks::kContinue;
  };
  return VerifyOnAllRanks(
      "--train_file=own --shuffle=false --per_device_train_batch_size=1 --global_batch_size=12 " +
          flags,
      spec);
}

// The second block is on rank 1.
std::string StagesOfSuspect() {
  std::vector<std::string> starts;
  for (int stage = 1; stage < Ranks(); ++stage) starts.push_back(absl::StrCat("blocks.", stage));
  return absl::StrCat("--pipeline_parallel_degree=", Ranks(),
                      " --pipeline_split=", absl::StrJoin(starts, ","));
}

void ExpectReport(const Verdict& verdict, absl::StatusCode code,
                  const testing::Matcher<std::string>& report) {
  EXPECT_EQ(verdict.status.code(), code) << verdict.status << "\n" << verdict.report;
  if (Rank() == 0) {
    EXPECT_THAT(verdict.report, report);
  }
}

constexpr auto kSame = absl::StatusCode::kOk;
constexpr auto kDiffers = absl::StatusCode::kFailedPrecondition;

TEST(Verify, NamesTheStepAndTheModuleOfAnOpThatDependsOnTheRank) {
  for (const std::string& layout :
       {std::string(), std::string("--mode=eager --sharding=stage2 --recompute"),
        std::string("--sharding=stage3 --optimize_offload --bf16 --fp16_opt_level=O2"),
        StagesOfSuspect(), StagesOfSuspect() + " --pipeline_schedule=ZBH1 --recompute --bf16",
        absl::StrCat("--tensor_parallel_degree=", Ranks())}) {
    SCOPED_TRACE(layout);
    ExpectReport(VerifySuspect(Planted::kNothing, layout), kSame,
                 AllOf(HasSubstr("step 3  same"), HasSubstr("Nothing differs")));
    for (const auto& [planted, pass] :
         {std::pair(Planted::kInForward, "forward"), std::pair(Planted::kInBackward, "backward")}) {
      ExpectReport(VerifySuspect(planted, layout), kDiffers,
                   AllOf(HasSubstr("step 1  same"),
                         HasSubstr("step 2  DIFFERS\n  module     'blocks.1.gate'"),
                         HasSubstr(absl::StrCat("custom.leak, in the ", pass, " pass on rank 1")),
                         HasSubstr("for the same inputs"), HasSubstr("should have the same bits")));
    }
  }
}

TEST(Verify, NamesTheModuleOfHostCodeThatDependsOnTheRank) {
  const auto names_gate = HasSubstr("step 1  DIFFERS\n  module     'blocks.1.gate'");
  for (const std::string& layout : {std::string(), StagesOfSuspect()}) {
    ExpectReport(VerifySuspect(Planted::kInConstant, layout), kDiffers,
                 AllOf(names_gate, HasSubstr("such as a constant")));
  }
  ExpectReport(VerifySuspect(Planted::kInExtraOp, ""), kDiffers,
               AllOf(names_gate, HasSubstr("does not call it so")));
  // The reference has the same fault, but the ranks' copies of a weight drift apart.
  ExpectReport(
      VerifySuspect(Planted::kInConstant, absl::StrCat("--tensor_parallel_degree=", Ranks())),
      kDiffers, AllOf(HasSubstr("drifted apart"), HasSubstr("nothing was compared with one")));
}

TEST(Verify, BlamesTheTensorDegreeForCodeThatTakesTheLengthOfItsPart) {
  testing::internal::CaptureStderr();
  const Verdict verdict =
      VerifySuspect(Planted::kInLength, absl::StrCat("--tensor_parallel_degree=", Ranks()));
  EXPECT_THAT(testing::internal::GetCapturedStderr(), Not(HasSubstr("within rounding")));
  if (Ranks() == 3) return ExpectReport(verdict, kSame, HasSubstr("rounds in its own way"));
  ExpectReport(verdict, kDiffers,
               AllOf(HasSubstr("step 1  DIFFERS"), HasSubstr("the tensor degree alone"),
                     HasSubstr("on the length of its part")));
}

TEST(Verify, TellsTheRoundingOfFastSumsFromAFault) {
  ExpectReport(VerifySuspect(Planted::kNothing, "--gradient_sum=fast"), kDiffers,
               AllOf(HasSubstr("no op of the forward or backward pass differs"),
                     HasSubstr("may be only rounding")));
  ExpectReport(VerifySuspect(Planted::kInConstant, "--gradient_sum=fast"), kDiffers,
               AllOf(HasSubstr("'blocks.1.gate'"), Not(HasSubstr("only rounding"))));
}

// Each file and folder, with the time of its last change.
std::string FolderState(const std::string& folder) {
  std::string state;
  const auto add = [&](const std::filesystem::path& path) {
    absl::StrAppend(&state, path.string(), " ", last_write_time(path).time_since_epoch().count());
  };
  add(folder);
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) add(entry);
  return state;
}

TEST(Verify, TakesAJobsOwnCommandLineAndLeavesItsFolderAlone) {
  if (Ranks() != 2) GTEST_SKIP() << "More ranks would only repeat it";
  const std::string out = ScratchPath("out");
  const std::string flags = TrainFlags(kRecipes[5], out) +
                            "--sharding=stage1 --optimize_offload --save_steps=3 --profile "
                            "--log_weights_hash --warmup_ratio=0.5 --trace_file=" +
                            ScratchPath("out/trace.json");
  ExpectReport(VerifyOnAllRanks(flags + " --verify_steps=1"), kSame, Not(HasSubstr("step 2")));
  ExpectReport(VerifyOnAllRanks(flags + " --verify_steps=9"), kSame,
               HasSubstr("short of --verify_steps"));
  EXPECT_FALSE(IsFolder(out));
  AwaitAllRanks();
  Lockstep("train ", flags);
  AwaitAllRanks();
  const std::string before = FolderState(out);
  const std::string last = "weights_hash " + HashOfSavedWeights(out);
  // Its steps are those of `train`, with the whole run's schedule.
  ExpectReport(VerifyOnAllRanks(flags), kSame,
               AllOf(HasSubstr(JsonLines(out + "/metrics.jsonl")[2]["weights_hash"].AsString()),
                     Not(HasSubstr(last))));
  ExpectReport(VerifyOnAllRanks(flags + " --resume_from_checkpoint=latest"), kSame,
               AllOf(testing::StartsWith("step 4  same"), HasSubstr(last)));
  EXPECT_EQ(FolderState(out), before);
}

TEST(Verify, HoldsAStoredProgramAgainstTheModelsCode) {
  if (Ranks() != 2) GTEST_SKIP() << "The program is compiled for two ranks";
  const std::string program = ScratchPath("program");
  if (Rank() == 0) {
    Shell("env -i trainer/lockstep compile --for=training --nproc=2 --pipeline_parallel_degree=2 ",
          "--gradient_accumulation_steps=2 ", TrainFlags(kRecipes[4], program));
  }
  AwaitAllRanks();
  ExpectReport(VerifyOnAllRanks("--program=" + program), kSame, HasSubstr("Nothing differs"));
}

TEST(Verify, KeepsRecomputeInAReferenceThatWouldNotFitWithout) {
  if (Ranks() != 2) GTEST_SKIP() << "The memory budget is that of two ranks";
  const Recipe deep{
      "gpt2",
      R"({"model_type": "gpt2", "vocab_size": 301, "n_positions": 64, "n_embd": 16, "n_head": 2, "n_layer": 12, "n_inner": 512})",
      ""};
  const std::string flags = TrainFlags(deep, ScratchPath("out")) +
                            "--verify_steps=1 --per_device_train_batch_size=23 --recompute";
  ExpectReport(VerifyOnAllRanks(flags), kSame, HasSubstr("one eager process:"));
  // A rank of the job needs about 50 MiB, and a plain process 80.
  ExpectReport(VerifyOnAllRanks(flags + " --memory_budget=64MiB"), kSame,
               HasSubstr("process with --recompute:"));
}

TEST(Verify, StartsItsOwnRanksAndExitsWithTheVerdict) {
  if (Ranks() != 2) GTEST_SKIP() << "It starts its own ranks, so one launch is enough";
  if (Rank() == 0) {
    const std::string command = absl::StrCat(
        "env -i PATH=\"$PATH\" HOME=", ScratchPath(""), " trainer/lockstep verify --nproc=2 ",
        TrainFlags(kRecipes[4], ScratchPath("out")),
        "--per_device_train_batch_size=2 --global_batch_size=12");
    Shell(command);
    EXPECT_THAT(ReadFile(ScratchPath("shell.log")),
                AllOf(HasSubstr("Nothing differs from one eager process"),
                      HasSubstr("No effect: --output_dir --overwrite_output_dir --logging_steps")));
    EXPECT_FAILS(Shell(command, " --gradient_sum=fast"),
                 "the job differs from one eager process at step 1");
  }
  AwaitAllRanks();
}

}  // namespace
}  // namespace lockstep
